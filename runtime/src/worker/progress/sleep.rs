//! The wait for what the worker itself announces: messages, and an endpoint's events. It can sleep until then.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use super::{Bell, Progress};
use crate::base::clock::{Deadline, LONGEST_SLEEP};
use crate::base::settings::Waiting;
use crate::worker::Worker;

/// A waiter polls until there has been no work for about a network's round trip.
const POLL_FOR: Duration = Duration::from_micros(200);

impl Progress {
    /// Has the progress thread take over now, and not only once the program has been away for a while.
    pub(crate) fn hand_over(&self) {
        if !self.is_handed_over.swap(true, Ordering::SeqCst)
            && let Some(thread) = self.progress_thread.get()
        {
            thread.unpark();
            if self.is_watching.load(Ordering::SeqCst) {
                self.bell.ring();
            }
        }
    }

    /// For a call that gives the worker work and does not wait.
    pub(crate) fn post<T>(&self, call: impl FnOnce(&mut Worker) -> T) -> T {
        let mut worker = self.enter();
        let (outcome, is_relied_on) = (call(&mut worker), worker.relies_on_its_thread());
        drop(worker);
        if is_relied_on {
            self.hand_over();
        }
        outcome
    }

    /// Like [`wait`](Self::wait), but sleeps once there is no work. Nothing says that it waits long.
    pub(crate) fn wait_for_news<T>(
        &self,
        limit: Option<Duration>,
        mut inspect: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Option<T> {
        let deadline = limit.map(Deadline::after);
        let left = || deadline.map_or(Duration::MAX, Deadline::left);
        let mut is_relied_on = false;
        let mut inspect = |worker: &mut Worker| {
            is_relied_on = worker.relies_on_its_thread();
            inspect(worker)
        };
        let mut answer = None;
        let mut has_had_work = true;
        while answer.is_none() && has_had_work {
            let (slice, mut first_count) = (left().min(POLL_FOR), None);
            answer = self.wait(Some(slice), String::new, |worker| {
                has_had_work = *first_count.get_or_insert(worker.busy_turns) != worker.busy_turns;
                inspect(worker)
            });
            let must_poll = || self.waiting == Waiting::Spin || self.is_on_its_thread();
            has_had_work = answer.is_none() && !slice.is_zero() && (has_had_work || must_poll());
        }
        if answer.is_none() && !left().is_zero() {
            return self.sleep_for_news(left, inspect);
        }
        if is_relied_on {
            self.hand_over();
        }
        answer
    }

    fn sleep_for_news<T>(
        &self,
        left: impl Fn() -> Duration,
        mut inspect: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Option<T> {
        let me = thread::current();
        loop {
            let mut worker = self.peek();
            let (answer, left) = (inspect(&mut worker), left());
            if answer.is_some() || left.is_zero() {
                worker.stop_sleeping(&me);
                drop(worker);
                // The answer may have left credit to send.
                return answer.inspect(|_| self.post(|_| ()));
            }
            worker.wake_for_news(me.clone());
            let is_thread_asleep = worker.is_thread_asleep();
            drop(worker);
            if !is_thread_asleep {
                self.hand_over();
            }
            thread::park_timeout(left.min(LONGEST_SLEEP));
        }
    }
}
