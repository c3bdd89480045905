//! The one loop in which the program's threads wait: it spins, then yields, then naps.

use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::handover::{Bell, Handover};
use super::polls::Polls;
use super::{EventBell, Patience};
use crate::base::clock::Deadline;
use crate::worker::{Deferred, Worker};

/// How often a word is read between polls of the worker, while nothing is arriving through a pipe.
const GLANCES: u32 = 128;

/// After so long without progress, other threads get the core whenever they want it.
const SPIN_FOR: Duration = Duration::from_micros(100);

/// After so long, the progress thread is left to serve and the waiter naps: sooner where cores are short.
const POLL_FOR: Duration = Duration::from_millis(20);
const POLL_FOR_WHEN_CROWDED: Duration = Duration::from_millis(1);

/// A store to shared memory wakes nobody, so naps are short: this fraction of the wait so far, up to a limit.
const NAP_FRACTION: u32 = 32;
const LONGEST_NAP: Duration = Duration::from_millis(8);

pub(crate) struct Progress {
    handover: Handover<Worker, EventBell>,
    /// Whether the worker is likely to have work. Only a hint, so relaxed.
    eager: AtomicBool,
    /// Whether ranks outnumber cores.
    crowded: bool,
    patience: Patience,
    polls: Polls,
    pub(super) progress_thread: OnceLock<thread::Thread>,
    /// Whether a stream has been given work since the progress thread last looked, and whether it is looking often.
    pub(super) summoned: AtomicBool,
    pub(super) is_attending: AtomicBool,
}

impl Deref for Progress {
    type Target = Handover<Worker, EventBell>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.handover
    }
}

impl Progress {
    pub(crate) fn new(worker: Worker, crowded: bool, patience: Patience) -> Self {
        let bell = worker.bell();
        Self {
            handover: Handover::new(worker, bell),
            eager: AtomicBool::new(false),
            crowded,
            patience,
            polls: Polls::new(Instant::now()),
            progress_thread: OnceLock::new(),
            summoned: AtomicBool::new(false),
            is_attending: AtomicBool::new(false),
        }
    }

    /// Makes the next wait go to the worker at once.
    #[inline]
    pub(crate) fn expect_work(&self) {
        self.eager.store(true, Ordering::Relaxed);
    }

    /// Has the progress thread watch the mailbox from now on. Only for speed: it looks every millisecond anyway.
    pub(crate) fn wake_proxy(&self) {
        if !self.summoned.swap(true, Ordering::Relaxed) && !self.is_attending.load(Ordering::Relaxed) {
            self.bell.ring();
            if let Some(thread) = self.progress_thread.get() {
                thread.unpark();
            }
        }
    }

    /// For a thread that waits for something outside the worker.
    pub(crate) fn poll_once(&self) {
        let Some(mut worker) = self.try_drive() else { return thread::yield_now() };
        let has_worked = worker.poll(Instant::now());
        let deferred = worker.take_deferred();
        drop(worker);
        match deferred {
            Some(deferred) => self.run_deferred(deferred),
            None if has_worked => {}
            None => thread::yield_now(),
        }
    }

    /// For a thread that does not hold the lock.
    pub(super) fn run_deferred(&self, deferred: Deferred) {
        let finished = deferred.run();
        self.enter().finish_deferred(finished);
    }

    pub(crate) fn give_way_if_crowded(&self) {
        if self.crowded {
            thread::yield_now();
        }
    }

    /// Does any pending work once, and then lets `inspect` look.
    pub(crate) fn look<T>(&self, inspect: impl FnMut(&mut Worker) -> Option<T>) -> Option<T> {
        self.drive(Instant::now(), Some(Duration::ZERO), &String::new, || None, inspect)
    }

    /// The same for the program's own polls, which must not take work from a progress thread that would do it sooner.
    pub(crate) fn poll<T>(&self, mut inspect: impl FnMut(&mut Worker) -> Option<T>) -> Option<T> {
        let now = Instant::now();
        let (answer, has_worked) = if self.polls.begin(now) {
            let answer = self.drive(now, Some(Duration::ZERO), &String::new, || None, inspect);
            (answer, self.eager.load(Ordering::Relaxed))
        } else {
            let mut worker = self.peek();
            let is_thread_asleep = worker.is_thread_asleep();
            let has_worked = if is_thread_asleep { worker.poll_memory(now) } else { worker.poll(now) };
            let answer = inspect(&mut worker);
            drop(worker);
            if answer.is_some() && is_thread_asleep {
                drop(self.enter());
            }
            (answer, has_worked)
        };
        if has_worked {
            self.polls.end(Instant::now());
        }
        answer
    }

    /// Drives the worker until `inspect` has an answer. `None` means that the time is up.
    ///
    /// `inspect` may give the worker work only when it answers. `awaited` says for what and for whom, in case
    /// that takes long.
    pub(crate) fn wait<T>(
        &self,
        limit: Option<Duration>,
        awaited: impl Fn() -> String,
        inspect: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Option<T> {
        match limit {
            Some(Duration::ZERO) => self.poll(inspect),
            _ => self.drive(Instant::now(), limit, &awaited, || None, inspect),
        }
    }

    /// The same with no limit, for an answer that the loss of a peer also gives.
    pub(crate) fn wait_for<T>(
        &self,
        awaited: impl Fn() -> String,
        mut inspect: impl FnMut(&mut Worker) -> Option<T>,
    ) -> T {
        loop {
            if let Some(answer) = self.wait(None, &awaited, &mut inspect) {
                return answer;
            }
        }
    }

    /// Like `wait`, for an answer that may also come by a store to memory, which `glance` reads with no lock.
    #[inline]
    pub(crate) fn watch<T>(
        &self,
        limit: Option<Duration>,
        awaited: impl Fn() -> String,
        glance: impl Fn() -> Option<T>,
        inspect: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Option<T> {
        if limit == Some(Duration::ZERO) {
            return glance().or_else(|| self.poll(inspect));
        }
        let spin = || self.spin(&glance);
        spin().or_else(|| self.drive(Instant::now(), limit, &awaited, spin, inspect))
    }

    /// Glances for as long as the worker can be left alone.
    #[inline(always)]
    pub(crate) fn spin<T>(&self, glance: impl Fn() -> Option<T>) -> Option<T> {
        let is_free = !self.crowded && !self.eager.load(Ordering::Relaxed);
        for _ in 0..if is_free { GLANCES } else { 1 } {
            if let Some(answer) = glance() {
                return Some(answer);
            }
            hint::spin_loop();
        }
        None
    }

    #[inline(never)]
    fn drive<T>(
        &self,
        started: Instant,
        limit: Option<Duration>,
        awaited: &dyn Fn() -> String,
        spin: impl Fn() -> Option<T>,
        mut inspect: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Option<T> {
        let (mut deadline, mut left) = (None, limit.unwrap_or(Duration::MAX));
        let (mut now, mut last_work, mut has_warned) = (started, started, false);
        loop {
            let idle = now - last_work;
            let is_napping = idle > if self.crowded { POLL_FOR_WHEN_CROWDED } else { POLL_FOR };
            let mut gives_way = self.crowded || idle > SPIN_FOR;
            let answer = if is_napping {
                let answer = inspect(&mut self.peek());
                answer.inspect(|_| drop(self.enter()))
            } else if let Some(mut worker) = self.try_drive() {
                if worker.poll(now) {
                    (last_work, gives_way) = (now, false);
                }
                // The copier may be bound to this same core.
                gives_way |= worker.is_copying();
                self.eager.store(worker.wants_polling(now), Ordering::Relaxed);
                match worker.take_deferred() {
                    Some(deferred) => {
                        drop(worker);
                        self.run_deferred(deferred);
                        (last_work, gives_way) = (now, false);
                        inspect(&mut self.enter())
                    }
                    None => inspect(&mut worker),
                }
            } else {
                gives_way = true;
                // An answer that is there already must not be missed for a busy lock.
                left.is_zero().then(|| inspect(&mut self.enter())).flatten()
            };
            if answer.is_some() || left.is_zero() {
                return answer;
            }
            if gives_way && !has_warned {
                has_warned = self.patience.warn_if_long(now - started, awaited);
            }
            if is_napping {
                thread::sleep((idle / NAP_FRACTION).min(LONGEST_NAP).min(left));
            } else if gives_way {
                thread::yield_now();
            }
            if let Some(answer) = spin() {
                return Some(answer);
            }
            now = Instant::now();
            if let Some(limit) = limit {
                left = deadline.get_or_insert_with(|| Deadline::after(limit)).left_at(now);
            }
        }
    }
}
