//! Puts, gets and signals that are checked and planned once, and started many times.

mod builder;
mod choice;
mod lowering;
mod merge;
pub(crate) mod overlap;
mod planner;
mod tiles;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use self::builder::ChainBuilder;
use crate::api::queue::wait_for_points;
use crate::api::runtime::Runtime;
use crate::api::stream::Launch;
use crate::base::clock::Deadline;
use crate::gpu::layout::{Request, kind};
use crate::protocol::Completion;
use crate::worker::Worker;
use crate::{Error, Result, Signals, Stream, twin};

/// A prepared list of puts, gets, signals and fences, to any ranks. Printing it shows its plan.
///
/// Starts run in order, whether they come from threads, streams or kernels: each byte ends up with what the
/// latest start put there, and a signal covers the earlier starts too. The signals of different chains
/// land on a rank in the order of their starts, so chains that take turns can share signals. Otherwise a
/// chain is not ordered with queues or other chains.
///
/// It keeps its handles attached. Once one of its regions is dropped or one of its ranks has gone, it can no
/// longer be started. Dropping it lets the starts so far complete.
///
/// ```
/// use persica::{Block, Chain, Job, Memory, Update};
///
/// let job = Job::join()?;
/// let (matrix, arrived) = (job.alloc(64, Memory::Host)?, job.signals(1)?);
/// let (matrices, next) = (job.exchange(&matrix)?, (job.rank() + 1) % job.size());
/// let column = |index| Block::new(index, 1).rows(8, 8);
///
/// let mut chain = Chain::builder(&job);
/// chain.put(matrix.block(column(6)), matrices[next].block(column(0)));
/// chain.signal(arrived.on(next, 0)?, Update::Add(1));
/// let chain = chain.prepare()?;
///
/// chain.start()?;
/// arrived.wait_next()?;
/// # Ok::<(), persica::Error>(())
/// ```
pub struct Chain {
    number: u64,
    plan: String,
    /// Whether the CPU does all of it by loads and stores, which leaves the progress thread nothing to do.
    is_immediate: bool,
    /// What has to be complete for its sources to be read and its gets to have landed.
    local: Completion,
    on_gpu: Option<OnGpu>,
    twin: OnceLock<u64>,
    runtime: Arc<Runtime>,
}

/// What a launch has to know of the part of a chain that a GPU runs by itself.
#[derive(Clone, Copy)]
struct OnGpu {
    gpu: usize,
    blocks: usize,
    has_rest: bool,
}

impl Chain {
    /// The most entries in one chain.
    pub const MAX_ENTRIES: usize = crate::base::limits::MAX_CHAIN_ENTRIES;

    /// Starts the chain from this thread. It allocates nothing, and waits only while its signals could
    /// overtake another chain's.
    ///
    /// The sources must stay unchanged until [`wait_local`](Self::wait_local), or until a rank has shown
    /// that it has the data.
    pub fn start(&self) -> Result<()> {
        self.runtime.check_process()?;
        let progress = &self.runtime.progress;
        let lock = || if self.is_immediate { progress.peek() } else { progress.enter() };
        let start = |worker: &mut Worker| {
            let started = worker.start_chain(self.number, false)?;
            Some(started.map(|_| worker.take_long_copies(self.number)))
        };
        if !self.is_immediate {
            progress.expect_work();
        }
        let at_once = start(&mut lock());
        let awaited = || "the signals of an earlier chain to land".into();
        let mut next = at_once.unwrap_or_else(|| progress.wait_for(awaited, start))?;
        while let Some(copies) = next {
            copies.run();
            let mut worker = lock();
            worker.finish_long_copies(self.number)?;
            next = worker.take_long_copies(self.number);
        }
        Ok(())
    }

    /// Enqueues a start. Later work on `stream` runs once the sources are read and the gets have landed.
    pub fn start_on(&self, stream: &Stream) -> Result<()> {
        stream.enqueue(self.launch_on(stream)?)
    }

    /// Enqueues a [start](Self::start_on) and a wait for the [next round](Signals::wait_next_on) of `arrived`, as one
    /// launch. That is a whole step of a halo exchange.
    pub fn exchange_on(&self, arrived: &Signals, stream: &Stream) -> Result<()> {
        let start = self.launch_on(stream)?;
        let needs_proxy = stream.check_wait(&arrived.region)? || start.needs_proxy;
        stream.enqueue(Launch { arrivals: Some(arrived.twin()), needs_proxy, ..start })
    }

    fn launch_on(&self, stream: &Stream) -> Result<Launch> {
        stream.check_job(&self.runtime)?;
        let request = Request {
            kind: kind::START,
            local: twin::Region { id: self.twin().id, offset: 0 },
            ..Request::default()
        };
        Ok(match self.on_gpu.filter(|part| part.gpu == stream.gpu()) {
            Some(OnGpu { blocks, has_rest, .. }) => Launch { blocks, ..Launch::new(request, has_rest) },
            None => Launch::new(request, true),
        })
    }

    /// The twin by which a kernel starts the chain.
    pub fn twin(&self) -> twin::Chain {
        twin::Chain {
            id: *self.twin.get_or_init(|| self.runtime.name_twin(|worker| worker.twin_of_chain(self.number))),
        }
    }

    /// Waits until the starts so far are complete: puts are in their targets' memory, and gets in ours.
    ///
    /// A start on a stream counts from when it runs.
    pub fn wait(&self) -> Result<()> {
        self.complete(Completion::Remote, None)
    }

    /// Like [`wait`](Self::wait), but gives up after `timeout`. The work goes on.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.complete(Completion::Remote, Some(timeout))
    }

    /// Waits only until the sources may be written again, and the gets have landed.
    pub fn wait_local(&self) -> Result<()> {
        self.complete(self.local, None)
    }

    fn complete(&self, completion: Completion, limit: Option<Duration>) -> Result<()> {
        self.runtime.check_process()?;
        // Stores to shared memory are in place only once they have left this core.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        let (progress, deadline, mut starts) = (&self.runtime.progress, limit.map(Deadline::after), None);
        let points = progress.wait(
            limit,
            || "a chain's ranks to take its work".into(),
            |worker| {
                // A GPU that runs part of the chain has the worker start the rest, as a chain of its own.
                let chains = [self.number, worker.rest_of_chain(self.number)];
                let starts = *starts.get_or_insert_with(|| chains.map(|chain| worker.chain_starts(chain)));
                let mut points = Vec::new();
                for (chain, start) in chains.into_iter().zip(starts).filter(|&(_, start)| start > 0) {
                    match worker.chain_points(chain, start)? {
                        Ok(more) => points.extend(more),
                        Err(error) => return Some(Err(error)),
                    }
                }
                for &(rank, operation) in &points {
                    worker.request_completion(rank, operation, completion);
                }
                Some(Ok(points))
            },
        );
        let timed_out =
            || Error::TimedOut { what: "a chain to complete".into(), waited: limit.unwrap_or_default() };
        let points = points.ok_or_else(timed_out)??;
        if points.is_empty() {
            return Ok(());
        }
        let left = deadline.map(Deadline::left);
        wait_for_points(progress, || points.iter().copied(), completion, left).map_err(|_| timed_out())?
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        if self.runtime.is_inherited() {
            return;
        }
        self.runtime.progress.enter().drop_chain(self.number);
        if let Some(&twin) = self.twin.get() {
            self.runtime.wait_for_erasure(twin);
        }
    }
}

/// One line for each step, for people. The wording may change.
impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.plan.trim_end())
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chain").field("steps", &self.plan.lines().count()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::counters::Totals;
    use crate::{Block, Job, Memory, Settings};

    const MIB: usize = 1 << 20;

    fn bytes_stored(worker: &mut Worker) -> usize {
        let mut totals = Totals::default();
        worker.count_into(&mut totals);
        totals.into_list().iter().map(|counters| counters.bytes as usize).sum()
    }

    /// Heartbeats and other threads' calls wait for the lock, and heartbeats also for the progress thread.
    #[test]
    fn a_long_chain_is_copied_a_bounded_part_at_a_time() {
        let job = Job::join_with(Settings::default().set("size", "1").unwrap()).unwrap();
        let [from, to] = [12 * MIB, 24 * MIB].map(|len| job.alloc(len, Memory::Host).unwrap());
        let to = job.attach(&to.handle()).unwrap();
        let (mut many_short, mut one_long) = (Chain::builder(&job), Chain::builder(&job));
        for _ in 0..384 {
            many_short.put(from.span(..MIB / 32), to.at(0)).fence();
        }
        one_long.put(from.span(..), to.block(Block::new(0, 8).rows(12 * MIB / 8, 16)));
        for builder in [many_short, one_long] {
            let chain = builder.prepare().unwrap();
            let mut worker = job.runtime.progress.enter();
            let mut stored = vec![bytes_stored(&mut worker)];
            assert_eq!(worker.start_chain(chain.number, false), Some(Ok(1)));
            stored.push(bytes_stored(&mut worker));
            while let Some(copies) = worker.take_long_copies(chain.number) {
                worker.finish_long_copies(copies.run()).unwrap();
                stored.push(bytes_stored(&mut worker));
            }
            drop(worker);
            assert_eq!(stored[stored.len() - 1] - stored[0], 12 * MIB);
            assert!(stored.windows(2).all(|pair| pair[1] - pair[0] <= 4 * MIB), "{stored:?}");
        }
    }
}
