//! The thread that keeps communication going while the program computes or sleeps.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::Progress;
use super::handover::Bell;

/// How long the program must have been away before the progress thread takes over.
const WATCH: Duration = Duration::from_millis(1);

/// With work under way that raises no event, the progress thread polls for this long, and then after each nap.
const LINGER: Duration = Duration::from_micros(200);
const NAP: Duration = Duration::from_micros(200);

#[derive(Clone)]
pub(crate) struct EventBell(Arc<OwnedFd>);

impl EventBell {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    /// Sleeps until the bell rings, `other` is readable or the time is up, and says whether it rang.
    fn sleep(&self, other: BorrowedFd<'_>, limit: Duration) -> bool {
        let mut watched = [self.0.as_fd(), other].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        // Any failure is an early return, after which the caller looks again.
        let _ = poll(&mut watched, Timespec::try_from(limit).ok().as_ref());
        !watched[0].revents().is_empty() && rustix::io::read(&self.0, &mut [0; 8]).is_ok()
    }
}

impl Bell for EventBell {
    fn ring(&self) {
        // It fails only when the count is full, and then it is ringing already.
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }
}

pub(crate) struct ProgressThread {
    progress: Arc<Progress>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl ProgressThread {
    pub(crate) fn start(progress: &Arc<Progress>) -> io::Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let (theirs, stopped, events) = (Arc::clone(progress), Arc::clone(&stop), progress.peek().events());
        let thread = crate::base::threads::spawn("persica-worker", move || {
            let mut seen = theirs.activity();
            while !stopped.load(Ordering::Acquire) {
                let is_summoned = || theirs.summoned.load(Ordering::Relaxed);
                if !is_summoned() {
                    thread::park_timeout(WATCH);
                }
                if std::mem::replace(&mut seen, theirs.activity()) == seen || is_summoned() {
                    take_over(&theirs, events.as_fd(), || {
                        theirs.activity() == seen && !stopped.load(Ordering::Acquire)
                    });
                    theirs.is_attending.store(false, Ordering::Relaxed);
                }
            }
        })?;
        progress.progress_thread.get_or_init(|| thread.thread().clone());
        Ok(Self { progress: Arc::clone(progress), stop, thread: Some(thread) })
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Release);
        self.progress.bell.ring();
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

/// Runs the worker until the program shows up again.
fn take_over(progress: &Progress, events: BorrowedFd<'_>, is_alone: impl Fn() -> bool) {
    let mut last_work = Instant::now();
    // A summons is taken even if the program is there, so that it does not stand for ever.
    while is_alone() || progress.summoned.load(Ordering::Relaxed) {
        let (now, mut is_attending) = (Instant::now(), false);
        let mut deferred = None;
        let sleep = progress.run_in_background(|worker| {
            if progress.summoned.load(Ordering::Relaxed) {
                progress.summoned.store(false, Ordering::Relaxed);
                worker.expect_request(now);
            }
            is_attending = worker.expects_request(now);
            progress.is_attending.store(is_attending, Ordering::Relaxed);
            let has_worked = worker.poll_everything(now);
            deferred = worker.take_deferred();
            if has_worked || deferred.is_some() {
                last_work = now;
                return None;
            }
            worker.prepare_to_sleep(now)
        });
        if let Some(deferred) = deferred {
            progress.run_deferred(deferred);
        }
        match sleep {
            Some(limit) if progress.bell.sleep(events, limit) => return,
            Some(_) => last_work = Instant::now(),
            None if last_work == now => {}
            None if is_attending || now - last_work < LINGER => thread::yield_now(),
            None => thread::park_timeout(NAP),
        }
    }
}
