//! The thread that keeps communication going while the program computes or sleeps.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use persica_kernel_shim::process::prefer_short_slices;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::Progress;
use super::handover::Bell;
use crate::base::settings::Waiting;

/// How long the program must have been away before the progress thread takes over.
const WATCH: Duration = Duration::from_millis(1);

/// With work under way that raises no event, the progress thread polls for this long, and then after each nap.
const LINGER: Duration = Duration::from_micros(200);
pub(super) const NAP: Duration = Duration::from_micros(200);

/// Watching closely is worth so many arrivals that a waiter would have taken anyway, for each that it would not have.
const WORTH_OF_AN_ARRIVAL: u32 = 3;
const MOST_WORTH: u32 = 8;

/// How long such a waiter is given to take what has arrived.
const STEP_ASIDE: Duration = Duration::from_micros(20);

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
            serve(&theirs, events.as_fd(), || !stopped.load(Ordering::Acquire));
        })?;
        progress.progress_thread.get_or_init(|| thread.thread().clone());
        Ok(Self { progress: Arc::clone(progress), stop, thread: Some(thread) })
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Release);
        self.progress.bell.ring();
        // A waker that this thread runs may drop the last object, and a thread cannot wait for itself.
        if let Some(thread) = self.thread.take().filter(|it| it.thread().id() != thread::current().id()) {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

/// The thread's life: it looks whether the program is away, and works if so.
fn serve(progress: &Progress, events: BorrowedFd<'_>, is_running: impl Fn() -> bool) {
    // Where ranks take turns on the cores, it would interrupt others than its own program.
    if !progress.crowded {
        prefer_short_slices();
    }
    let is_summoned = || progress.summoned.load(Ordering::Relaxed);
    let is_wanted = || is_summoned() || progress.is_handed_over.load(Ordering::SeqCst);
    let (mut seen, mut will_watch) = (progress.activity(), false);
    while is_running() {
        let has_watched = std::mem::take(&mut will_watch);
        if has_watched {
            watch_closely(progress, events, || is_running() && !is_wanted());
        } else if !is_wanted() {
            thread::park_timeout(WATCH);
        }
        let is_called = progress.is_handed_over.swap(false, Ordering::Relaxed) || is_summoned();
        if std::mem::replace(&mut seen, progress.activity()) != seen && !is_called {
            continue;
        }
        will_watch = !is_called && !has_watched && finds_work_overdue(progress);
        if !will_watch {
            take_over(progress, events, || progress.activity() == seen && is_running());
            progress.is_attending.store(false, Ordering::Relaxed);
        }
    }
}

/// Whether puts or arrivals have had to wait for this look, as those of a program that spins on its own memory do.
fn finds_work_overdue(progress: &Progress) -> bool {
    progress.waiting == Waiting::Auto && progress.run_awake(|worker| worker.catch_up(Instant::now()))
}

/// Wakes for each arrival, even while the program comes and goes, for as long as that pays and all work raises events.
/// The program's calls ring no bell meanwhile, so it also looks after each [`WATCH`].
fn watch_closely(progress: &Progress, events: BorrowedFd<'_>, may_go_on: impl Fn() -> bool) {
    progress.is_watching.store(true, Ordering::SeqCst);
    let mut worth = WORTH_OF_AN_ARRIVAL;
    while worth > 0 && may_go_on() {
        if progress.is_driven.load(Ordering::Relaxed) {
            worth -= 1;
            thread::park_timeout(STEP_ASIDE);
        } else {
            let (has_worked, sleep) = progress.run_awake(|worker| {
                let now = Instant::now();
                (worker.catch_up(now), worker.prepare_to_sleep(now))
            });
            worth = if has_worked { (worth + WORTH_OF_AN_ARRIVAL).min(MOST_WORTH) } else { worth - 1 };
            if sleep.is_none() {
                break;
            }
        }
        if worth > 0 && progress.bell.sleep(events, WATCH) {
            break;
        }
    }
    progress.is_watching.store(false, Ordering::Relaxed);
}

/// Runs the worker until the program shows up again.
fn take_over(progress: &Progress, events: BorrowedFd<'_>, is_alone: impl Fn() -> bool) {
    let mut last_work = Instant::now();
    // On its program's only core, it would take the time that the setting is meant to save.
    let spins =
        progress.waiting == Waiting::Spin && thread::available_parallelism().is_ok_and(|cpus| cpus.get() > 1);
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
            progress.eager.store(worker.wants_polling(now), Ordering::Relaxed);
            deferred = worker.take_deferred();
            if has_worked || deferred.is_some() {
                last_work = now;
                return None;
            }
            worker.prepare_to_sleep(now).filter(|_| !spins)
        });
        if let Some(deferred) = deferred {
            progress.run_deferred(deferred);
        }
        match sleep {
            // A ring may be left over from an earlier sleep. The program is back only if it has taken the lock.
            Some(limit) if progress.bell.sleep(events, limit) && !progress.is_thread_asleep() => return,
            Some(_) => last_work = Instant::now(),
            None if last_work == now => {}
            None if is_attending || spins => thread::yield_now(),
            None if progress.waiting != Waiting::Sleep && now - last_work < LINGER => thread::yield_now(),
            None => thread::park_timeout(NAP),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::Settings;
    use crate::worker::progress::Patience;
    use crate::worker::tests::worker;

    /// This thread plays the progress thread.
    fn progress() -> Progress {
        let progress = Progress::new(worker(1), false, Waiting::Auto, Patience::new(0, &Settings::default()));
        progress.progress_thread.get_or_init(thread::current);
        progress
    }

    #[test]
    fn a_ring_from_no_caller_does_not_send_the_thread_away() {
        let (progress, turns) = (progress(), Cell::new(0));
        let events = progress.peek().events();
        take_over(&progress, events.as_fd(), || {
            progress.bell.ring();
            turns.replace(turns.get() + 1) < 10
        });
        assert_eq!(turns.get(), 11);
    }

    #[test]
    fn the_progress_threads_own_waits_go_on_polling() {
        let (progress, limit) = (progress(), Some(Duration::from_secs(5)));
        let is_polled_late = || {
            let (started, mut seen, progress) = (Instant::now(), 0, &progress);
            move |_: &mut _| {
                let is_polled = std::mem::replace(&mut seen, progress.activity()) != seen;
                (is_polled && started.elapsed() > Duration::from_millis(50)).then_some(())
            }
        };
        assert_eq!(progress.wait(limit, String::new, is_polled_late()), Some(()));
        assert_eq!(progress.wait_for_news(limit, is_polled_late()), Some(()));
    }

    #[test]
    fn a_thread_that_watches_closely_hears_a_hand_over() {
        let progress = progress();
        let events = progress.peek().events();
        watch_closely(&progress, events.as_fd(), || {
            progress.hand_over();
            false
        });
        assert!(progress.bell.sleep(events.as_fd(), Duration::ZERO));
    }
}
