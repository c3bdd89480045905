//! Ending the whole job, whatever the other PEs are doing and whichever launcher started them.
//!
//! A PE that ends the job leaves the status in a word on every PE, and only then exits. Each of the others
//! notices the loss, in a call or on its watcher's thread, and exits with that status. A loss with no such
//! notice is reported.

use std::ptr;
use std::sync::atomic::{AtomicI32, AtomicI64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use persica::{Atomic, Job, Result, Signals, Until};
use persica_kernel_shim::limits::explain;
use persica_kernel_shim::process::without_signals;

use crate::call::Call;
use crate::kernels::{IN_A_KERNEL, Kernels};
use crate::world::World;

/// Looking more often would be most of what an idle PE costs, so that is only done once the end has come.
const WATCH_EVERY: Duration = Duration::from_millis(250);
const AT_THE_END: Duration = Duration::from_millis(50);

/// How long a PE that is in no call has to end by itself after a loss, and to say why.
const GRACE: Duration = Duration::from_secs(1);

/// How long leaving the notices, or flushing streams that another thread may hold, can delay the end.
const PATIENCE: Duration = Duration::from_secs(5);

/// Set in a notice, above its status.
const POSTED: u64 = 1 << 32;

/// The thread that is ending this process, and the status that it gives.
static ENDER: AtomicI64 = AtomicI64::new(0);
static STATUS: AtomicI32 = AtomicI32::new(1);

pub(crate) struct Notices(Signals);

impl Notices {
    pub(crate) fn new(job: &Job) -> Result<Self> {
        job.signals(1).map(Self)
    }

    fn status(&self) -> Option<i32> {
        Some(self.0.get(0).ok()?.value()).filter(|&word| word != 0).map(|word| word as i32)
    }

    /// PEs that have gone need no notice, so errors are ignored.
    fn post(&self, job: &Job, status: i32) {
        let (mut queue, new) = (job.queue(), POSTED | u64::from(status as u32));
        // The first pass only connects. Once one PE has its notice, the others have a second to get theirs.
        for atomic in [Atomic::Or(0), Atomic::CompareSwap { expected: 0, new }] {
            for place in (0..job.size()).flat_map(|pe| self.0.on(pe, 0)) {
                let _ = queue.atomic(place, atomic);
            }
        }
        let _ = queue.flush_timeout(PATIENCE);
    }
}

/// Lets one thread end the process. It may come back through an exit handler, and then ends it at once.
fn claim(status: i32) {
    // SAFETY: the call has no arguments, and cannot fail.
    let me = i64::from(unsafe { libc::gettid() });
    match ENDER.compare_exchange(0, me, Ordering::AcqRel, Ordering::Acquire) {
        Ok(_) => STATUS.store(status, Ordering::Relaxed),
        Err(ender) if ender == me => flush_and_vanish(),
        Err(_) => {
            // The other thread's exit handlers may be waiting for this one.
            thread::sleep(2 * PATIENCE);
            flush_and_vanish()
        }
    }
}

pub(crate) fn global_exit(status: i32, call: Call) -> ! {
    let world = call.world();
    claim(status);
    world.notices.post(&world.job, status);
    exit()
}

/// Ends the job. `report` says why, unless another PE has ended it already.
pub(crate) fn after_failure(report: impl FnOnce(), is_loss: bool) -> ! {
    let world = World::get();
    let notice = world.and_then(|world| world.notices.status());
    claim(notice.unwrap_or(1));
    if notice.is_none() {
        report();
        if let Some(world) = world.filter(|_| !is_loss) {
            world.notices.post(&world.job, 1);
        }
    }
    exit()
}

fn exit() -> ! {
    // Exit handlers must not wait for other PEs, or for a lock that this thread holds.
    World::withdraw();
    std::process::exit(STATUS.load(Ordering::Relaxed))
}

/// Exits without the handlers, which are not safe while the program's threads run.
fn flush_and_vanish() -> ! {
    // SAFETY: it only ends the process.
    let vanish = || unsafe { libc::_exit(STATUS.load(Ordering::Relaxed)) };
    let _ = thread::Builder::new().spawn(move || {
        thread::sleep(GRACE);
        vanish()
    });
    // SAFETY: null means every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
    vanish()
}

/// The thread that ends a PE that is computing, or spinning on its own memory.
pub(crate) struct Watcher {
    alive: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

static WATCHER: Mutex<Option<Watcher>> = Mutex::new(None);

impl Watcher {
    pub(crate) fn start(call: Call) {
        let (alive, stopped) = mpsc::channel();
        let builder = thread::Builder::new().name("shmem-watcher".into());
        let thread = without_signals(|| builder.spawn(move || watch(&stopped)));
        let thread = thread.unwrap_or_else(|error| call.fail(explain("start a thread", error)));
        *WATCHER.lock() = Some(Self { alive, thread });
    }

    pub(crate) fn stop() {
        if let Some(Self { alive, thread }) = WATCHER.lock().take() {
            drop(alive);
            let _ = thread.join();
        }
    }
}

fn watch(stopped: &mpsc::Receiver<()>) {
    let mut since = None;
    while stopped.recv_timeout(since.map_or(WATCH_EVERY, |_| AT_THE_END)) == Err(RecvTimeoutError::Timeout) {
        let Some(world) = World::get() else { return };
        let problem = world.kernels.get().and_then(Kernels::problem);
        if let Some(problem) = problem.filter(|_| ENDER.load(Ordering::Acquire) == 0) {
            claim(1);
            IN_A_KERNEL.say(problem);
            world.notices.post(&world.job, 1);
            flush_and_vanish()
        }
        // No notice has this value, so the test only tells of a loss.
        let loss = world.notices.0.get(0).and_then(|word| word.test(Until::Equal(1))).err();
        let notice = world.notices.status();
        if loss.is_none() && notice.is_none() {
            continue;
        }
        // A thread that is in a call gets the first chance, since it can run the exit handlers.
        let patience = if loss.is_some() && notice.is_some() { 2 * AT_THE_END } else { GRACE };
        if since.get_or_insert_with(Instant::now).elapsed() >= patience && ENDER.load(Ordering::Acquire) == 0
        {
            claim(notice.unwrap_or(1));
            if let (None, Some(loss)) = (notice, loss) {
                Call::named(c"OpenSHMEM").say(loss);
            }
            flush_and_vanish()
        }
    }
}
