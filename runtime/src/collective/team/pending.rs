//! Collective calls that go on while their caller does something else. A thread of the team's makes them in order.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::{Collective, Kind, Team};
use crate::api::runtime::Runtime;
use crate::base::threads;
use crate::{Error, Result};

type Outcome = Arc<OnceLock<Result<()>>>;

/// Its references last until its outcome is set, as [`Team::start`] demands.
struct Task {
    team: *const Team,
    collective: Collective<'static>,
    call: (Kind, usize, u64),
    outcome: Outcome,
}

// SAFETY: a team and buffers may be used from any thread, and a caller's own operator is refused.
unsafe impl Send for Task {}

struct Runner {
    tasks: mpsc::Sender<Task>,
    thread: JoinHandle<()>,
    latest: Outcome,
}

#[derive(Default)]
pub(super) struct Background {
    /// How many calls have been started and have not ended.
    under_way: AtomicUsize,
    runner: Mutex<Option<Runner>>,
}

impl Background {
    /// Lets the calls that have been started end.
    pub(super) fn stop(&self) {
        let runner = self.runner.lock().take();
        if let Some(Runner { tasks, thread, .. }) = runner {
            drop(tasks);
            let _ = thread.join();
        }
    }
}

fn run(tasks: mpsc::Receiver<Task>) {
    for Task { team, collective, call, outcome } in tasks {
        // SAFETY: the team stays where it is until the outcome is set.
        let team = unsafe { &*team };
        let result = team.run_now(call, |session| collective.run(session));
        team.background.under_way.fetch_sub(1, Ordering::Release);
        outcome.get_or_init(|| result);
    }
}

/// A collective call that has been started. Dropping it waits for its end.
#[must_use = "dropping it waits for the call, and hides its failure"]
pub struct Pending<'a> {
    outcome: Outcome,
    runtime: Arc<Runtime>,
    borrows: PhantomData<&'a Team>,
}

impl Pending<'_> {
    /// Whether the call has ended. It does not wait.
    pub fn test(&self) -> Result<bool> {
        self.runtime.check_process()?;
        let outcome = self.outcome.get().cloned();
        if outcome.is_none() {
            self.runtime.progress.give_way_if_crowded();
        }
        outcome.transpose().map(|ended| ended.is_some())
    }

    /// Waits for the call's end, which the team's time limit bounds.
    pub fn wait(&self) -> Result<()> {
        self.runtime.check_process()?;
        self.outcome.wait().clone()
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}

impl std::fmt::Debug for Pending<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Pending").field(&self.outcome.get()).finish()
    }
}

impl Team {
    /// Collective: makes a call while this thread does `work`, and returns when both have ended.
    ///
    /// A thread of the team's makes the call, in its place among the team's others. So `work` may overlap further ones,
    /// and members may differ in whether they overlap a call. A [custom](crate::Reduction::custom) reduction is
    /// refused.
    ///
    /// ```
    /// use persica::{Collective, Job, Operator, Reduction};
    ///
    /// let (job, mut norm) = (Job::join()?, [1.0]);
    /// let sum = Collective::allreduce_in_place(&mut norm, Reduction::of::<f64>(Operator::Sum));
    /// let other = job.world().overlap(sum, |_| (1..=10).sum::<u32>())?;
    /// assert_eq!((norm, other), ([job.size() as f64], 55));
    /// # Ok::<(), persica::Error>(())
    /// ```
    pub fn overlap<T>(&self, collective: Collective<'_>, work: impl FnOnce(&Pending<'_>) -> T) -> Result<T> {
        // SAFETY: it is dropped here, even if `work` panics.
        let pending = unsafe { self.start(collective) }?;
        let result = work(&pending);
        pending.wait().map(|()| result)
    }

    /// Collective: starts a call as [`overlap`](Self::overlap) does, and returns at once.
    ///
    /// # Safety
    /// The result is not leaked before the call has ended.
    pub unsafe fn start<'a>(&'a self, mut collective: Collective<'a>) -> Result<Pending<'a>> {
        let runtime = self.runtime();
        runtime.check_process()?;
        let call = collective.check(runtime, (self.rank, self.size()))?;
        if collective.reduction().is_some_and(|reduction| reduction.is_custom()) {
            return Err(Error::invalid(
                "a custom operator runs on the calling thread, so its call cannot be started",
            ));
        }
        let mut runner = self.background.runner.lock();
        let runner = match &mut *runner {
            Some(runner) => runner,
            none => {
                let (tasks, given) = mpsc::channel();
                let thread = threads::spawn("persica-team", move || run(given));
                let thread = thread.map_err(|error| Error::io("start a team's thread", &error))?;
                none.insert(Runner { tasks, thread, latest: Outcome::default() })
            }
        };
        // SAFETY: only the lifetime changes, and the result keeps what is borrowed until the call has ended.
        let collective = unsafe { std::mem::transmute::<Collective<'a>, Collective<'static>>(collective) };
        let outcome = Outcome::default();
        self.background.under_way.fetch_add(1, Ordering::Relaxed);
        // The thread goes on for as long as the sender lives.
        let _ = runner.tasks.send(Task { team: self, collective, call, outcome: Arc::clone(&outcome) });
        runner.latest = Arc::clone(&outcome);
        Ok(Pending { outcome, runtime: Arc::clone(runtime), borrows: PhantomData })
    }

    #[inline(always)]
    pub(super) fn wait_for_started_calls(&self) {
        #[cold]
        fn wait(team: &Team) {
            if !team.runtime().is_inherited() {
                let latest = team.background.runner.lock().as_ref().map(|runner| Arc::clone(&runner.latest));
                latest.inspect(|outcome| _ = outcome.wait());
            }
        }
        if self.background.under_way.load(Ordering::Acquire) > 0 {
            wait(self);
        }
    }
}
