//! Words that tell a rank that data has arrived.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::gpu_signal;
use super::stream::Launch;
use crate::api::runtime::Runtime;
use crate::base::clock::Deadline;
use crate::base::signal::SPACING;
use crate::gpu::layout::{ROUNDS_LEN, Request, kind};
use crate::worker::Worker;
use crate::worker::progress::name_ranks;
use crate::{Atomic, Error, Handle, Memory, Place, Region, Result, Stream, Until, twin};

/// Limits on a wait. By default it has no deadline, and any rank may be the sender.
///
/// A wait during which the process is stopped goes on afterwards for about the time that it had left.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wait<'a> {
    pub(crate) timeout: Option<Duration>,
    pub(crate) deadline: Option<Instant>,
    pub(crate) senders: Option<&'a [usize]>,
}

impl<'a> Wait<'a> {
    /// A wait with no limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives up with [`Error::TimedOut`] after `timeout`.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Gives up with [`Error::TimedOut`] at `deadline`.
    #[must_use]
    pub fn deadline(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Names the ranks that the signal is expected from, so that the loss of another does not end the wait.
    #[must_use]
    pub fn senders(self, senders: &'a [usize]) -> Self {
        Self { senders: Some(senders), ..self }
    }

    #[inline]
    pub(crate) fn check(&self, runtime: &Runtime) -> Result<()> {
        runtime.check_process()?;
        self.senders.into_iter().flatten().try_for_each(|&rank| runtime.check_rank(rank))
    }

    /// Does any pending work once, and says why a signal from the senders may never come.
    pub(crate) fn poll(&self, runtime: &Runtime) -> Result<Option<Error>> {
        self.check(runtime)?;
        Ok(runtime.progress.poll(|worker| worker.sender_error(self.senders)))
    }

    /// Waits for `condition`, which `describe` names if the time runs out.
    #[inline]
    pub(crate) fn until<T>(
        &self,
        runtime: &Runtime,
        condition: impl Fn() -> Option<T>,
        describe: impl Fn() -> String,
    ) -> Result<T> {
        self.check(runtime)?;
        let limit = self.limit();
        let awaited = || format!("{} (from {})", describe(), name_ranks(self.senders));
        // The condition may be the caller's own code, so it never runs under the worker's lock.
        let inspect = |worker: &mut Worker| worker.sender_error(self.senders).map(Err);
        let error = match runtime.progress.watch(limit, awaited, || condition().map(Ok), inspect) {
            Some(Ok(answer)) => return Ok(answer),
            Some(Err(error)) => Some(error),
            None => None,
        };
        // What a sender has written before it went, or before the deadline, is never missed.
        let timed_out = || Error::TimedOut { what: describe(), waited: limit.unwrap_or_default() };
        condition().ok_or_else(|| error.unwrap_or_else(timed_out))
    }

    #[inline]
    pub(crate) fn limit(&self) -> Option<Duration> {
        let until_deadline = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        [self.timeout, until_deadline].into_iter().flatten().min()
    }
}

/// An aligned 64-bit word of one of this rank's host regions, or one of its signals [on a GPU](crate::Job::signals_in).
///
/// Whoever sees a value that an operation gave it also sees every earlier put of that queue to this rank.
#[derive(Clone, Copy)]
pub struct Signal<'a> {
    region: &'a Region,
    offset: usize,
    /// There is none on a GPU.
    word: Option<&'a AtomicU64>,
}

impl<'a> Signal<'a> {
    #[inline]
    pub(crate) fn new(region: &'a Region, offset: usize, word: Option<&'a AtomicU64>) -> Self {
        Self { region, offset, word }
    }

    /// The value now. On a GPU it takes a copy, and is 0 if that GPU has failed: [`test`](Self::test) gives the error.
    #[inline]
    pub fn value(self) -> u64 {
        self.read().unwrap_or(0)
    }

    #[inline]
    fn read(self) -> Result<u64> {
        match self.word {
            Some(word) => Ok(word.load(Ordering::Acquire)),
            None => gpu_signal::value(self.region, self.offset, None),
        }
    }

    /// Waits until the value is as wanted, and returns it.
    ///
    /// Fails if any rank is lost, or once all the others have left. For the signals and heaps of a
    /// [team](crate::Team::signals), only its members count.
    #[inline]
    pub fn wait(self, until: Until) -> Result<u64> {
        self.wait_with(until, Wait::new())
    }

    /// Like [`wait`](Self::wait), within limits. Fails if a sender is lost, or once all senders have left.
    #[inline]
    pub fn wait_with(self, until: Until, wait: Wait<'_>) -> Result<u64> {
        let wait = Wait { senders: wait.senders.or(self.region.senders.as_deref()), ..wait };
        let Some(word) = self.word else { return gpu_signal::wait(self.region, self.offset, until, wait) };
        let value = || word.load(Ordering::Acquire);
        let arrived = || Some(value()).filter(|&value| until.holds(value));
        wait.until(self.region.runtime(), arrived, || format!("a signal to be {until:?}; it is {}", value()))
    }

    /// Enqueues a wait, within the [stream's limits](Stream::limit_waits). Later work on it sees the data.
    pub fn wait_on(self, until: Until, stream: &Stream) -> Result<()> {
        let (needs_proxy, (how, value)) = (stream.check_wait(self.region)?, until.encode());
        let request = Request { kind: kind::WAIT, local: self.twin(), how, value, ..Request::default() };
        stream.enqueue(Launch::new(request, needs_proxy))
    }

    /// The twin on which a kernel waits.
    pub fn twin(self) -> twin::Region {
        self.region.twin(self.offset)
    }

    /// Does any pending work once, and returns the value if it is as wanted. For loops that poll.
    pub fn test(self, until: Until) -> Result<Option<u64>> {
        self.test_with(until, Wait { senders: self.region.senders.as_deref(), ..Wait::new() })
    }

    /// Like [`test`](Self::test), for a signal that is expected from `senders`. The loss of another rank is no error.
    pub fn test_from(self, until: Until, senders: &[usize]) -> Result<Option<u64>> {
        self.test_with(until, Wait::new().senders(senders))
    }

    fn test_with(self, until: Until, wait: Wait<'_>) -> Result<Option<u64>> {
        let sender_error = wait.poll(self.region.runtime())?;
        match (self.read()?, sender_error) {
            (value, _) if until.holds(value) => Ok(Some(value)),
            (_, sender_error) => sender_error.map_or(Ok(None), Err),
        }
    }
}

impl std::fmt::Debug for Signal<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Signal").field(&self.value()).finish()
    }
}

/// Some signals on every rank, from [`Job::signals`](crate::Job::signals) or
/// [`Job::signals_in`](crate::Job::signals_in), or on every member of a [team](crate::Team::signals).
#[derive(Debug)]
pub struct Signals {
    handles: Vec<Handle>,
    pub(crate) region: Region,
}

impl Signals {
    pub(crate) fn new(region: Region, handles: Vec<Handle>) -> Self {
        Self { handles, region }
    }

    /// The region for one rank's signals.
    pub(crate) fn allocate(runtime: &Arc<Runtime>, count: usize, memory: Memory) -> Result<Region> {
        let len = count.saturating_mul(SPACING);
        match memory {
            Memory::Host => Region::allocate(runtime, len, memory),
            Memory::Gpu(gpu) => Region::of_gpu_signals(runtime, len.saturating_add(ROUNDS_LEN), gpu),
        }
    }

    /// This rank's signal `index`, to wait on.
    #[inline]
    pub fn get(&self, index: usize) -> Result<Signal<'_>> {
        let offset = offset(index, self.region.len(), self.region.runtime().directory.rank())?;
        match self.region.memory() {
            Memory::Host => self.region.signal(offset),
            Memory::Gpu(_) => Ok(Signal::new(&self.region, offset, None)),
        }
    }

    /// Signal `index` of `rank`, to set or add to.
    #[inline]
    pub fn on(&self, rank: usize, index: usize) -> Result<Place<'_>> {
        let handle = self.handles.get(rank).ok_or(Error::NoSuchRank { rank, size: self.handles.len() })?;
        Ok(handle.at(offset(index, handle.len(), handle.rank())?))
    }

    /// Waits for the next round: the nth such wait returns n, once all this rank's signals are n or more.
    ///
    /// Waits from threads, streams and kernels share the count.
    pub fn wait_next(&self) -> Result<u64> {
        self.wait_next_with(Wait::new())
    }

    /// Like [`wait_next`](Self::wait_next), within limits. A wait that fails here does not count.
    pub fn wait_next_with(&self, wait: Wait<'_>) -> Result<u64> {
        // One timeout holds for all of them together.
        let deadline = wait.limit().map(Deadline::after);
        // A round is counted only once it has come, since one that was taken could not be given back after later ones.
        let mut counted = self.count_rounds(Atomic::Fetch)?;
        loop {
            let round = counted + 1;
            for index in 0..self.region.len() / SPACING {
                let wait = Wait { timeout: deadline.map(Deadline::left), deadline: None, ..wait };
                self.get(index)?.wait_with(Until::AtLeast(round), wait)?;
            }
            let found = self.count_rounds(Atomic::CompareSwap { expected: counted, new: round })?;
            if found == counted {
                return Ok(round);
            }
            counted = found;
        }
    }

    /// Fetches or swaps the count of waits for the next round, and returns what it was.
    fn count_rounds(&self, atomic: Atomic<u64>) -> Result<u64> {
        let rounds = &self.region.storage().rounds;
        match (self.region.memory(), atomic) {
            (Memory::Gpu(_), _) => gpu_signal::count_rounds(&self.region, atomic),
            (Memory::Host, Atomic::CompareSwap { expected, new }) => {
                let swapped = rounds.compare_exchange(expected, new, Ordering::Relaxed, Ordering::Relaxed);
                Ok(swapped.unwrap_or_else(|found| found))
            }
            (Memory::Host, _) => Ok(rounds.load(Ordering::Relaxed)),
        }
    }

    /// Enqueues a wait for the next round. It is counted as it runs, so a graph that holds it can be replayed.
    pub fn wait_next_on(&self, stream: &Stream) -> Result<()> {
        let needs_proxy = stream.check_wait(&self.region)?;
        stream.enqueue(Launch::new(
            Request { kind: kind::WAIT_NEXT, local: self.twin(), ..Request::default() },
            needs_proxy,
        ))
    }

    /// The twin with which a kernel waits for the next round.
    pub fn twin(&self) -> twin::Region {
        self.region.twin(0)
    }
}

#[inline]
fn offset(index: usize, region_len: usize, rank: usize) -> Result<usize> {
    let count = region_len / SPACING;
    if index < count { Ok(index * SPACING) } else { Err(Error::NoSuchSignal { rank, index, count }) }
}
