//! One exchange of the six faces of a block of doubles, by a prepared chain.
//!
//! Each face has its own signal, since a fast neighbour could fill a shared count. Two blocks take turns,
//! since a neighbour that is a step ahead would overwrite ghosts that a stencil is still reading.

use persica::{Chain, Signals, Update};

use super::Benchmark;
use crate::grid::{BLOCKS, Face, Grid};
use crate::issuer::Issuer;
use crate::kernels::Exchange;
use crate::payload::Payload;
use crate::stopwatch::Stopwatch;
use crate::team::Team;
use crate::{Plan, Result};

pub(super) struct Halo {
    issuer: Issuer,
    chains: [Chain; BLOCKS],
    arrived: Signals,
    grid: Grid,
    /// The exchanges so far.
    step: u64,
}

impl Halo {
    pub(super) fn new(team: &Team, plan: &Plan, edge: usize) -> Result<Self> {
        let job = team.job;
        let grid = Grid::new(job, plan.memory.like_rank(job, job.rank() % 2)?, edge)?;
        let arrived = job.signals_in(Face::COUNT, plan.signals_for(grid.cells.memory()))?;
        let prepare = |block| {
            let mut chain = Chain::builder(job);
            for face in Face::all() {
                let (neighbour, theirs) = (grid.beyond(face), face.opposite());
                chain.put(
                    grid.cells.block(grid.inner(block, face)),
                    neighbour.block(grid.ghosts(block, theirs)),
                );
                chain.signal(arrived.on(neighbour.rank(), theirs.index())?, Update::Add(1));
            }
            chain.prepare()
        };
        let chains = [prepare(0)?, prepare(1)?];
        Ok(Self { issuer: Issuer::new(job, plan.from)?, chains, arrived, grid, step: 0 })
    }
}

impl Benchmark for Halo {
    fn payload(&self) -> &dyn Payload {
        &self.grid
    }

    fn run(&mut self, stopwatch: &mut Stopwatch) -> Result<()> {
        let Self { ref issuer, ref chains, ref arrived, ref mut step, .. } = *self;
        let mut next_chain = || {
            let chain = &chains[*step as usize % BLOCKS];
            *step += 1;
            chain
        };
        match issuer {
            Issuer::Host => {
                stopwatch.time(|| {
                    next_chain().start()?;
                    arrived.wait_next().map(drop)
                })?;
                Ok(chains.iter().try_for_each(Chain::wait)?)
            }
            Issuer::Stream(stream) => {
                stream.time(stopwatch, |stream| next_chain().exchange_on(arrived, stream))
            }
            Issuer::Kernel(kernel) => {
                let exchange =
                    Exchange { chains: chains.each_ref().map(Chain::twin), arrived: arrived.twin() };
                kernel.time(stopwatch, step, exchange)
            }
        }
    }

    fn figure(&self, seconds: f64) -> f64 {
        seconds * 1e6
    }
}
