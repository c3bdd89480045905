//! Gets one GPU's copies and other jobs carried out: by its copy engines, or by kernels.
//!
//! A CUDA call can block for as long as someone's kernel runs, so a thread makes them. There that holds up only
//! copies, and not even those in the mailbox if that kernel is waiting for them.
//!
//! A copy cannot be taken back from the copy engines, and CUDA may queue it behind a kernel that is waiting for it.
//! So while the GPU has streams, the engines get a copy only if no wait is known of, and if they have just finished
//! another or else a probe.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use persica_kernel_shim::cuda::{self, Event, Gpu, Kernel, Stream};

use super::mailbox::JOB_COUNT;
use super::ring::JobRing;
use super::{Job, Mailbox};
use crate::{Error, Result};

/// For how long the copy engines count as free after a copy, and a kernel as waiting after its last sign.
const FRESH_FOR: Duration = Duration::from_micros(200);

/// How many copies are with the copy engines at once.
const IN_FLIGHT: u64 = 16;

/// How long the thread stays awake after its last work. Waking it costs more than a small copy.
const LINGER: Duration = Duration::from_micros(500);

/// How often it looks at a copy that has taken longer than that.
const NAP: Duration = Duration::from_micros(50);

/// How long a copy is left to a kernel that is waiting anyway, which spares a launch.
const HEAD_START: Duration = Duration::from_micros(20);

/// The most blocks in a launch, each of which takes one job at a time, and the most jobs that one takes.
const BLOCKS: u64 = 128;
const JOBS_A_BLOCK: u64 = 256;

/// The target, the source and the length.
type Plain<'a> = JobRing<'a, 3>;

/// Who carries out a copy with no gaps.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lane {
    Engines,
    Kernels,
}

/// A job's number among those of its lane.
#[derive(Clone, Copy)]
pub(super) struct Receipt(pub(super) Lane, pub(super) u64);

struct Shared {
    plain_published: AtomicU64,
    plain: Box<[AtomicU64]>,
    mailbox: Arc<Mailbox>,
    /// Whether the latest job in the mailbox is likely to be claimed.
    is_awaited: AtomicBool,
    failure: OnceLock<String>,
    stop: AtomicBool,
}

impl Shared {
    fn plain(&self) -> Plain<'_> {
        JobRing { published: &self.plain_published, entries: &self.plain }
    }
}

pub(super) struct Copier {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    pub(super) streams: usize,
    /// Whether a kernel is waiting for a reply, and so looking for jobs.
    pub(super) has_asker: bool,
    /// Whether a call that may wait is enqueued on a stream. The program may have put a copy of its own behind it.
    pub(super) has_launch: bool,
    /// When a kernel that waits for a signal in GPU memory last gave a sign, and when the engines last finished a
    /// copy. Each is forgotten once it is no longer fresh.
    watcher_seen: Option<Instant>,
    engines_seen: Option<Instant>,
    probe: Option<Receipt>,
    /// Whether CUDA has been told to run everything in one line, so that no copy can pass a kernel.
    is_serial: bool,
}

fn cuda_is_serial() -> bool {
    let is_one = |name: &&str| std::env::var(name).is_ok_and(|value| value.trim() == "1");
    ["CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_DEVICE_MAX_COPY_CONNECTIONS", "CUDA_LAUNCH_BLOCKING"]
        .iter()
        .any(is_one)
}

impl Copier {
    pub(super) fn start(gpu: &Arc<Gpu>, mailbox: &Arc<Mailbox>, drain: Kernel) -> Result<Self> {
        const ACTION: &str = "start the thread for GPU copies";
        let lanes = || Ok((Engines::new(gpu)?, Kernels::new(gpu, drain)?));
        let (mut engines, mut kernels) =
            lanes().map_err(|error: cuda::Error| Error::system(ACTION, error))?;
        let shared = Arc::new(Shared {
            plain_published: AtomicU64::new(0),
            plain: (0..JOB_COUNT * Plain::ENTRY_WORDS).map(|_| AtomicU64::new(0)).collect(),
            mailbox: Arc::clone(mailbox),
            is_awaited: AtomicBool::new(false),
            failure: OnceLock::new(),
            stop: AtomicBool::new(false),
        });
        let theirs = Arc::clone(&shared);
        let thread = crate::base::threads::spawn("persica-copier", move || {
            let outcome = run(&theirs, &mut engines, &mut kernels);
            // Whatever happened, no copy may outlive the memory that is held for it.
            if let Err(error) = outcome.and(engines.stream.synchronize()).and(kernels.stream.synchronize()) {
                let _ = theirs.failure.set(error.to_string());
            }
        });
        Ok(Self {
            shared,
            thread: Some(thread.map_err(|error| Error::io(ACTION, &error))?),
            streams: 0,
            has_asker: false,
            has_launch: false,
            watcher_seen: None,
            engines_seen: None,
            probe: None,
            is_serial: cuda_is_serial(),
        })
    }

    pub(super) fn gpu(&self) -> usize {
        self.shared.mailbox.gpu()
    }

    fn has_waiter(&self) -> bool {
        self.has_asker || self.watcher_seen.is_some()
    }

    /// `None` until a probe has come back, or a kernel has turned up that could be holding it.
    pub(super) fn lane(&mut self) -> Option<Lane> {
        if self.streams > 0 && (self.is_serial || self.has_launch || self.has_waiter()) {
            return Some(Lane::Kernels);
        }
        if self.streams == 0 || self.engines_seen.is_some() {
            return Some(Lane::Engines);
        }
        if self.probe.is_none() {
            let [from, to] = self.shared.mailbox.probe_addresses();
            // SAFETY: the mailbox outlives the thread, and nothing else uses the target.
            self.probe = Some(unsafe { self.give_to_engines(to, from, size_of::<u64>()) });
        }
        None
    }

    /// Brings what [`Self::lane`] goes by up to date.
    pub(super) fn look(&mut self, now: Instant) {
        if self.shared.mailbox.take_sign_of_waiter() {
            self.watcher_seen = Some(now);
        }
        for seen in [&mut self.watcher_seen, &mut self.engines_seen] {
            seen.take_if(|seen| now - *seen > FRESH_FOR);
        }
        if self.probe.is_some_and(|probe| self.collect(probe, now)) {
            self.probe = None;
        }
    }

    /// # Safety
    /// Both ranges stay valid until the copy is done, the copier has failed, or it is dropped.
    pub(super) unsafe fn give_to_engines(&mut self, to: u64, from: u64, len: usize) -> Receipt {
        let number = self.shared.plain().publish([to, from, len as u64]);
        self.wake();
        Receipt(Lane::Engines, number)
    }

    /// A job that `is_short` is left for a while to a kernel that is waiting anyway.
    ///
    /// # Safety
    /// As above, for the memory that `job` names.
    pub(super) unsafe fn give_to_kernels(&mut self, job: Job, is_short: bool) -> Receipt {
        self.shared.is_awaited.store(is_short && self.has_waiter(), Ordering::Relaxed);
        let number = self.shared.mailbox.jobs().publish(job.0);
        self.wake();
        Receipt(Lane::Kernels, number)
    }

    fn wake(&self) {
        if let Some(thread) = &self.thread {
            thread.thread().unpark();
        }
    }

    /// Whether the job is done.
    pub(super) fn collect(&mut self, Receipt(lane, number): Receipt, now: Instant) -> bool {
        match lane {
            Lane::Engines if self.shared.plain().is_done(number) => self.engines_seen = Some(now),
            Lane::Kernels if self.shared.mailbox.jobs().is_done(number) => self.shared.mailbox.count_done(),
            _ => return false,
        }
        true
    }

    pub(super) fn failure(&self) -> Option<&str> {
        self.shared.failure.get().map(String::as_str)
    }

    /// Ends every wait on this GPU, and keeps kernels from claiming further jobs.
    pub(super) fn close(&self) {
        self.shared.mailbox.close();
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        // A waiting kernel could hold up the thread for ever.
        self.close();
        self.shared.stop.store(true, Ordering::Relaxed);
        self.wake();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Idle,
    Waiting,
    Moved,
}

fn run(shared: &Shared, engines: &mut Engines, kernels: &mut Kernels) -> cuda::Result<()> {
    let mut last_work = Instant::now();
    while !shared.stop.load(Ordering::Relaxed) {
        match engines.step(shared.plain())?.max(kernels.step(shared)?) {
            State::Moved => last_work = Instant::now(),
            _ if last_work.elapsed() < LINGER => thread::yield_now(),
            State::Waiting => thread::park_timeout(NAP),
            State::Idle => thread::park(),
        }
    }
    Ok(())
}

struct Engines {
    stream: Stream,
    events: Vec<Event>,
    started: u64,
    finished: u64,
}

impl Engines {
    fn new(gpu: &Arc<Gpu>) -> cuda::Result<Self> {
        let events = (0..IN_FLIGHT).map(|_| Event::new(gpu)).collect::<cuda::Result<_>>()?;
        Ok(Self { stream: Stream::new(gpu)?, events, started: 0, finished: 0 })
    }

    fn step(&mut self, ring: Plain<'_>) -> cuda::Result<State> {
        let (event, in_flight) =
            (|copy: u64| &self.events[(copy % IN_FLIGHT) as usize], self.started - self.finished);
        if in_flight > 0 && event(self.finished + 1).is_done()? {
            self.finished += 1;
            ring.finish(self.finished);
        } else if let Some([to, from, len]) =
            ring.description(self.started + 1).filter(|_| in_flight < IN_FLIGHT)
        {
            self.started += 1;
            // SAFETY: whoever published the copy keeps both ranges valid.
            unsafe { self.stream.copy(to, from, len as usize) }?;
            self.stream.record(event(self.started))?;
        } else {
            return Ok(if in_flight > 0 { State::Waiting } else { State::Idle });
        }
        Ok(State::Moved)
    }
}

struct Kernels {
    stream: Stream,
    drain: Kernel,
    is_running: bool,
    /// How many jobs are known to be done, and since when the next has been.
    finished: u64,
    since: Option<Instant>,
}

impl Kernels {
    fn new(gpu: &Arc<Gpu>, drain: Kernel) -> cuda::Result<Self> {
        Ok(Self {
            stream: Stream::with_highest_priority(gpu)?,
            drain,
            is_running: false,
            finished: 0,
            since: None,
        })
    }

    fn step(&mut self, shared: &Shared) -> cuda::Result<State> {
        let published = shared.mailbox.jobs().count();
        if self.finished >= published {
            return Ok(State::Idle);
        }
        if shared.mailbox.jobs().is_done(self.finished + 1) {
            (self.finished, self.since) = (self.finished + 1, None);
            return Ok(State::Moved);
        }
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if (shared.is_awaited.load(Ordering::Relaxed) && waited < HEAD_START)
            || (self.is_running && !self.stream.is_idle()?)
        {
            return Ok(State::Waiting);
        }
        // More copies are likely to follow while it starts.
        let blocks = (2 * (published - self.finished)).clamp(8, BLOCKS) as u32;
        let [mailbox, state] = shared.mailbox.addresses();
        let drain = [mailbox, state, self.finished + 1, JOBS_A_BLOCK];
        // SAFETY: that is the kernel's parameter, and whoever published a copy keeps its memory valid.
        unsafe { self.drain.launch(&self.stream, blocks, super::THREADS, &drain) }?;
        self.is_running = true;
        Ok(State::Waiting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_ring_offers_no_job_and_finishes_none() {
        let (published, words): (_, [_; 12]) =
            (AtomicU64::new(0), std::array::from_fn(|_| AtomicU64::new(0)));
        let ring = JobRing::<1> { published: &published, entries: &words };
        assert_eq!([1, 2, 3].map(|job| ring.publish([job])), [1, 2, 3]);
        ring.finish(1);
        ring.close();
        let late = ring.publish([4]);
        assert!(
            [1, 2, 3, late]
                .iter()
                .all(|&job| ring.description(job).is_none() && ring.is_done(job) == (job == 1))
        );
    }
}
