//! The thread that gets published copies carried out: by the GPU's copy engines, or by a finite kernel.
//!
//! A CUDA call can block for as long as someone's kernel runs. Here that holds up only copies, and not even
//! those in the mailbox if that kernel is waiting for them.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use persica_kernel_shim::cuda::{self, Event, Gpu, Kernel, Stream};

use super::mailbox::{self, COPY_COUNT, Mailbox};
use super::ring::CopyRing;
use crate::{Error, Result};

/// How many copies are with the copy engines at once.
const IN_FLIGHT: u64 = 16;

/// How long the thread stays awake after its last work. Waking it costs more than a small copy.
const LINGER: Duration = Duration::from_micros(500);

/// How often it looks at a copy that has taken longer than that.
const NAP: Duration = Duration::from_micros(50);

/// How long a copy is left to a kernel that is waiting anyway, which spares a launch.
const HEAD_START: Duration = Duration::from_micros(20);

/// The most blocks in a launch, each of which takes one copy at a time, and the most copies that one takes.
const BLOCKS: u64 = 128;
const COPIES_A_BLOCK: u64 = 256;

/// The target, the source and the length.
type Plain<'a> = CopyRing<'a, 3>;

/// A copy's number among those of its kind.
#[derive(Clone, Copy)]
pub(super) enum Receipt {
    Engines(u64),
    Kernels(u64),
}

struct Shared {
    plain: Box<[AtomicU64]>,
    mailbox: Arc<Mailbox>,
    /// How many copies have been published in the mailbox, and whether the latest is likely to be claimed.
    for_kernels: AtomicU64,
    is_awaited: AtomicBool,
    failure: OnceLock<String>,
    stop: AtomicBool,
}

impl Shared {
    fn plain(&self) -> Plain<'_> {
        CopyRing(&self.plain)
    }
}

pub(super) struct Copier {
    shared: Arc<Shared>,
    for_engines: u64,
    thread: Option<JoinHandle<()>>,
}

impl Copier {
    pub(super) fn start(gpu: &Arc<Gpu>, mailbox: &Arc<Mailbox>, drain: Kernel) -> Result<Self> {
        let refused = |error: &dyn std::fmt::Display| Error::system("start the thread for GPU copies", error);
        let lanes = || Ok((Engines::new(gpu)?, Kernels::new(gpu, drain)?));
        let (mut engines, mut kernels) = lanes().map_err(|error: cuda::Error| refused(&error))?;
        let shared = Arc::new(Shared {
            plain: (0..COPY_COUNT * Plain::ENTRY_WORDS).map(|_| AtomicU64::new(0)).collect(),
            mailbox: Arc::clone(mailbox),
            for_kernels: AtomicU64::new(0),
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
        Ok(Self { shared, for_engines: 0, thread: Some(thread.map_err(|error| refused(&error))?) })
    }

    /// # Safety
    /// Both ranges stay valid until the copy is done, the copier has failed, or it is dropped.
    pub(super) unsafe fn give_to_engines(&mut self, to: u64, from: u64, len: usize) -> Receipt {
        self.for_engines += 1;
        self.shared.plain().publish(self.for_engines, [to, from, len as u64]);
        self.wake();
        Receipt::Engines(self.for_engines)
    }

    /// # Safety
    /// As above, for the memory that `copy` names.
    pub(super) unsafe fn give_to_kernels(&mut self, copy: mailbox::Copy, is_awaited: bool) -> Receipt {
        let number = self.shared.for_kernels.load(Ordering::Relaxed) + 1;
        self.shared.mailbox.publish(number, copy);
        self.shared.is_awaited.store(is_awaited, Ordering::Relaxed);
        self.shared.for_kernels.store(number, Ordering::Release);
        self.wake();
        Receipt::Kernels(number)
    }

    fn wake(&self) {
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }

    pub(super) fn is_done(&self, receipt: Receipt) -> bool {
        match receipt {
            Receipt::Engines(number) => self.shared.plain().is_done(number),
            Receipt::Kernels(number) => self.shared.mailbox.copies().is_done(number),
        }
    }

    /// After a failure: keeps later kernels from claiming copies whose memory is about to be let go.
    pub(super) fn withdraw(&self) {
        self.shared.mailbox.copies().withdraw();
    }

    pub(super) fn failure(&self) -> Option<&str> {
        self.shared.failure.get().map(String::as_str)
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        // A waiting kernel could hold up the thread for ever.
        self.shared.mailbox.close();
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
    // Otherwise a graph capture on any other thread would forbid the calls below.
    cuda::relax_capture_mode()?;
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
    /// How many copies are known to be done, and since when the next has been.
    finished: u64,
    since: Option<Instant>,
}

impl Kernels {
    fn new(gpu: &Arc<Gpu>, drain: Kernel) -> cuda::Result<Self> {
        Ok(Self { stream: Stream::new(gpu)?, drain, is_running: false, finished: 0, since: None })
    }

    fn step(&mut self, shared: &Shared) -> cuda::Result<State> {
        let published = shared.for_kernels.load(Ordering::Acquire);
        if self.finished == published {
            return Ok(State::Idle);
        }
        if shared.mailbox.copies().is_done(self.finished + 1) {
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
        let [mailbox, counters] = shared.mailbox.addresses();
        // SAFETY: that is the kernel's parameter, and whoever published a copy keeps its memory valid.
        unsafe {
            self.drain.launch(&self.stream, blocks, super::THREADS, &[mailbox, counters, COPIES_A_BLOCK])
        }?;
        self.is_running = true;
        Ok(State::Waiting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_withdrawn_copy_is_neither_offered_nor_done() {
        let words: [_; 12] = std::array::from_fn(|_| AtomicU64::new(0));
        let ring = CopyRing::<1>(&words);
        (1..=4).for_each(|copy| ring.publish(copy, [copy]));
        ring.finish(1);
        ring.withdraw();
        assert!((1..=4).all(|copy| ring.description(copy).is_none() && ring.is_done(copy) == (copy == 1)));
    }
}
