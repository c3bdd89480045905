//! The one loop in which the program's threads wait: it spins, then yields, then sleeps.

use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::handover::{Bell, Handover};
use super::idleness::{Found, Habits, Idleness, Pause, SPIN_FOR};
use super::polls::Polls;
use super::thread::NAP;
use super::{EventBell, Patience};
use crate::base::clock::Deadline;
use crate::base::settings::Waiting;
use crate::memory::Alarm;
use crate::worker::{Deferred, Worker};

/// How often a word is read between polls of the worker, while nothing is arriving through a pipe.
const GLANCES: u32 = 128;

pub(crate) struct Progress {
    handover: Handover<Worker, EventBell>,
    /// Whether the worker is likely to have work. Only a hint, so relaxed.
    pub(super) eager: AtomicBool,
    /// Whether ranks outnumber cores.
    pub(super) crowded: bool,
    pub(super) waiting: Waiting,
    alarm: Alarm,
    /// Whether the latest wait that was long enough to sleep ended soon after, and whether a thread is polling in one
    /// now. They are hints too.
    are_waits_short: AtomicBool,
    pub(super) is_driven: AtomicBool,
    patience: Patience,
    polls: Polls,
    pub(super) progress_thread: OnceLock<thread::Thread>,
    /// Whether a stream has been given work since the progress thread last looked, and whether it is looking often.
    pub(super) summoned: AtomicBool,
    pub(super) is_attending: AtomicBool,
    /// Whether the program has said that it is away, and whether the progress thread would only hear so by the bell.
    pub(super) is_handed_over: AtomicBool,
    pub(super) is_watching: AtomicBool,
}

impl Deref for Progress {
    type Target = Handover<Worker, EventBell>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.handover
    }
}

impl Progress {
    pub(crate) fn new(worker: Worker, crowded: bool, waiting: Waiting, patience: Patience) -> Self {
        let (bell, alarm) = (worker.bell(), worker.interface.alarm.clone());
        Self {
            handover: Handover::new(worker, bell),
            eager: AtomicBool::new(false),
            crowded,
            waiting,
            alarm,
            are_waits_short: AtomicBool::new(false),
            is_driven: AtomicBool::new(false),
            patience,
            polls: Polls::new(Instant::now()),
            progress_thread: OnceLock::new(),
            summoned: AtomicBool::new(false),
            is_attending: AtomicBool::new(false),
            is_handed_over: AtomicBool::new(false),
            is_watching: AtomicBool::new(false),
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

    /// The progress thread runs the program's wakers, which may wait. It then has nobody to hand over to.
    #[cold]
    pub(super) fn is_on_its_thread(&self) -> bool {
        self.progress_thread.get().is_some_and(|own| own.id() == thread::current().id())
    }

    /// Wakes the sleeping waits, after a store into this rank's own memory.
    pub(crate) fn ring_alarm(&self) {
        self.alarm.ring();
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
        spin().or_else(|| {
            let started = Instant::now();
            self.spin_beside_thread(started, spin)
                .or_else(|| self.drive(started, limit, &awaited, spin, inspect))
        })
    }

    /// Taking the worker back from a sleeping progress thread wakes that, which takes longer than most waits for a store.
    #[inline]
    fn spin_beside_thread<T>(&self, started: Instant, spin: impl Fn() -> Option<T>) -> Option<T> {
        let may_spin = || self.is_free() && self.waiting != Waiting::Sleep && self.is_thread_asleep();
        while may_spin() && started.elapsed() < SPIN_FOR / 2 {
            if let Some(answer) = spin() {
                return Some(answer);
            }
        }
        None
    }

    /// Whether the worker can be left alone.
    #[inline(always)]
    fn is_free(&self) -> bool {
        !self.crowded && !self.eager.load(Ordering::Relaxed)
    }

    /// Glances for as long as the worker can be left alone.
    #[inline(always)]
    pub(crate) fn spin<T>(&self, glance: impl Fn() -> Option<T>) -> Option<T> {
        for _ in 0..if self.is_free() { GLANCES } else { 1 } {
            if let Some(answer) = glance() {
                return Some(answer);
            }
            hint::spin_loop();
        }
        None
    }

    /// Polls the worker once, unless another thread is at it, and then lets `inspect` look.
    #[inline(always)]
    fn take_turn<T>(
        &self,
        now: Instant,
        inspect: impl FnOnce(&mut Worker) -> Option<T>,
    ) -> (Found, Option<T>) {
        let Some(mut worker) = self.try_drive() else { return (Found::Busy, None) };
        let found = match worker.poll(now) {
            true => Found::Work,
            false if worker.is_copying() => Found::Copies,
            false => Found::Nothing,
        };
        self.eager.store(worker.wants_polling(now), Ordering::Relaxed);
        let Some(deferred) = worker.take_deferred() else { return (found, inspect(&mut worker)) };
        drop(worker);
        self.run_deferred(deferred);
        (Found::Work, inspect(&mut self.enter()))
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
        let are_waits_short = self.are_waits_short.load(Ordering::Relaxed);
        let habits = Habits { waiting: self.waiting, crowded: self.crowded, are_waits_short };
        let (mut now, mut idleness, mut has_warned) = (started, Idleness::new(habits, started), false);
        // The alarm's, once the waiter has stopped polling.
        let mut setting = None;
        let answer = loop {
            self.is_driven.store(setting.is_none(), Ordering::Relaxed);
            let (found, mut answer) = match setting {
                None => self.take_turn(now, &mut inspect),
                Some(_) => {
                    let answer = inspect(&mut self.peek());
                    (Found::Nothing, answer.inspect(|_| drop(self.enter())))
                }
            };
            // An answer that is there already must not be missed for a busy lock.
            if found == Found::Busy && left.is_zero() {
                answer = inspect(&mut self.enter());
            }
            if answer.is_some() || left.is_zero() {
                break answer;
            }
            let has_rung =
                setting.is_some_and(|setting| self.alarm.sleep(setting, idleness.nap(now).min(left)));
            match setting.is_none().then(|| idleness.pause(found, now)) {
                None | Some(Pause::None) => {}
                Some(Pause::Yield) => thread::yield_now(),
                Some(Pause::FallAsleep) if self.is_on_its_thread() => thread::sleep(NAP),
                Some(Pause::FallAsleep) => {
                    setting = Some(self.alarm.set());
                    self.hand_over();
                }
            }
            if let Some(answer) = spin() {
                break Some(answer);
            }
            if !has_warned && idleness.length(now) > SPIN_FOR {
                has_warned = self.patience.warn_if_long(now - started, awaited);
            }
            now = Instant::now();
            if has_rung {
                idleness.hear_alarm(now);
                setting = None;
            }
            if let Some(limit) = limit {
                left = deadline.get_or_insert_with(|| Deadline::after(limit)).left_at(now);
            }
        };
        self.is_driven.store(false, Ordering::Relaxed);
        if let Some(was_short) = idleness.was_short(now) {
            self.are_waits_short.store(was_short, Ordering::Relaxed);
        }
        answer
    }
}
