//! Latency: half a round trip of puts with signals, or one get and its flush.

use persica::{Queue, Signals, Until, Update};

use super::Benchmark;
use crate::Result;
use crate::buffers::{Buffers, Flow};
use crate::issuer::Issuer;
use crate::kernels::{Rally, Window};
use crate::payload::Payload;
use crate::placement::Placement;
use crate::plan::{Op, Origin, Plan};
use crate::stopwatch::Stopwatch;
use crate::team::Team;

const CACHE_LINE: usize = 64;
const WORD: usize = size_of::<u64>();

pub(super) struct PingPong {
    issuer: Issuer,
    op: Op,
    rank: usize,
    /// The operations of an iteration. A lone rank answers nothing.
    hops: usize,
    placement: Placement,
    buffers: Buffers,
    /// For a target on a GPU. One in host memory starts with its own signal.
    signals: Signals,
    queue: Queue,
    /// The iterations so far, which is what the signals hold.
    turn: u64,
}

impl PingPong {
    pub(super) fn new(team: &Team, plan: &Plan, op: Op, size: usize) -> Result<Self> {
        // A small message travels in its signal's cache line. A larger one is copied faster if aligned.
        let start = if WORD + size <= CACHE_LINE { WORD } else { CACHE_LINE };
        let flow = if op == Op::Put { Flow::BothWays } else { Flow::OneWay(Op::Get) };
        let origin = if team.partner().is_some() { plan.from } else { Origin::Host };
        let buffers = Buffers::new(team, plan.memory, flow, start..start + size)?;
        Ok(Self {
            issuer: Issuer::new(team.job, origin)?,
            op,
            rank: team.job.rank(),
            hops: if op == Op::Put { team.job.size().min(2) } else { 1 },
            placement: plan.memory,
            signals: team.job.signals_in(1, plan.signals_for(buffers.target.memory()))?,
            buffers,
            queue: team.job.queue(),
            turn: 0,
        })
    }

    fn put(&mut self, stopwatch: &mut Stopwatch) -> Result<()> {
        let Self { rank, placement, ref buffers, ref signals, ref mut queue, ref mut turn, .. } = *self;
        let Buffers { source, target, far_target, payload, .. } = buffers;
        let (from, to, partner) =
            (source.span(payload.clone()), far_target.at(payload.start), far_target.rank());
        let mine = if placement.on_gpu(rank) { signals.get(0)? } else { target.signal(0)? };
        let theirs = if placement.on_gpu(partner) { signals.on(partner, 0)? } else { far_target.at(0) };
        match (&self.issuer, rank) {
            (Issuer::Host, 0) => stopwatch.time(|| {
                *turn += 1;
                queue.put_signal(from, to, theirs, Update::Set(*turn))?;
                mine.wait(Until::AtLeast(*turn)).map(drop)
            }),
            (Issuer::Host, _) => stopwatch.time(|| {
                *turn += 1;
                mine.wait(Until::AtLeast(*turn))?;
                queue.put_signal(from, to, theirs, Update::Set(*turn))
            }),
            (Issuer::Stream(stream), 0) => stream.time(stopwatch, |stream| {
                *turn += 1;
                stream.put_signal(from, to, theirs, Update::Set(*turn))?;
                mine.wait_on(Until::AtLeast(*turn), stream)
            }),
            (Issuer::Stream(stream), _) => stream.time(stopwatch, |stream| {
                *turn += 1;
                mine.wait_on(Until::AtLeast(*turn), stream)?;
                stream.put_signal(from, to, theirs, Update::Set(*turn))
            }),
            (Issuer::Kernel(kernel), _) => {
                let (from, to, len) = (source.twin(payload.start), to.twin()?, payload.len() as u64);
                let (mine, theirs, serves) = (mine.twin(), theirs.twin()?, (rank == 0).into());
                kernel.time(stopwatch, turn, Rally { from, to, len, mine, theirs, serves })
            }
        }?;
        Ok(queue.flush()?)
    }

    fn get(&mut self, stopwatch: &mut Stopwatch) -> Result<()> {
        let Buffers { target, far_source, payload, .. } = &self.buffers;
        let (from, into) = (far_source.at(payload.start), target.span(payload.clone()));
        match &self.issuer {
            Issuer::Host => stopwatch.time(|| {
                self.queue.get(from, into)?;
                self.queue.flush()
            }),
            // Later work on a stream waits for its gets, so these need no flush.
            Issuer::Stream(stream) => stream.time(stopwatch, |stream| stream.get(from, into)),
            Issuer::Kernel(kernel) => {
                let fetch = Window::of_one(target.twin(payload.start), from.twin()?, payload.len(), true);
                kernel.time(stopwatch, &mut self.turn, fetch)
            }
        }
    }
}

impl Benchmark for PingPong {
    fn payload(&self) -> &dyn Payload {
        &self.buffers
    }

    fn run(&mut self, stopwatch: &mut Stopwatch) -> Result<()> {
        match (self.op, self.rank) {
            (Op::Put, 0 | 1) => self.put(stopwatch),
            (Op::Get, 0) => self.get(stopwatch),
            _ => Ok(()),
        }
    }

    fn figure(&self, seconds: f64) -> f64 {
        seconds * 1e6 / self.hops as f64
    }
}
