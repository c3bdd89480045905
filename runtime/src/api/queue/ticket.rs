//! Points in a queue, and waiting for them.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use crate::api::runtime::Runtime;
use crate::base::clock::Deadline;
use crate::protocol::Completion;
use crate::worker::Worker;
use crate::worker::progress::Progress;
use crate::{Error, Result};

/// A rank, and the number of an operation on the link to it.
type Point = (usize, u64);

/// A point in a queue, from [`Queue::ticket`](crate::Queue::ticket). Any thread may wait for it.
#[derive(Clone)]
#[must_use = "a ticket does nothing but let you wait"]
pub struct Ticket {
    points: Vec<Point>,
    /// Those on the queue's own worker.
    own: Option<(Arc<Progress>, Vec<Point>)>,
    runtime: Arc<Runtime>,
}

impl Ticket {
    pub(super) fn new(
        runtime: &Arc<Runtime>,
        points: Vec<Point>,
        own: Option<(Arc<Progress>, Vec<Point>)>,
    ) -> Self {
        Self { points, own, runtime: Arc::clone(runtime) }
    }

    /// Does any pending work once, and says whether the operations before the ticket are complete.
    pub fn test(&self) -> Result<bool> {
        match self.wait_within(Some(Duration::ZERO)) {
            Ok(outcome) => outcome.map(|()| true),
            Err(_) => Ok(false),
        }
    }

    /// Waits until the operations before the ticket are complete, as a flush at that point would have.
    pub fn wait(&self) -> Result<()> {
        self.wait_within(None).unwrap_or_else(|timed_out| Err(timed_out.error(None)))
    }

    /// Like [`wait`](Self::wait), but gives up after `timeout`. The operations go on.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.wait_within(Some(timeout)).unwrap_or_else(|timed_out| Err(timed_out.error(Some(timeout))))
    }

    fn wait_within(&self, limit: Option<Duration>) -> Result<Result<()>, TimedOut> {
        if let Err(refusal) = self.runtime.check_process() {
            return Ok(Err(refusal));
        }
        let deadline = limit.map(Deadline::after);
        let wait = |progress: &Progress, points: &[Point]| {
            wait_for_points(
                progress,
                || points.iter().copied(),
                Completion::Remote,
                deadline.map(Deadline::left),
            )
        };
        match &self.own {
            None => wait(&self.runtime.progress, &self.points),
            Some((own, points)) if self.points.is_empty() => wait(own, points),
            Some((own, points)) => Ok(wait(own, points)?.and(wait(&self.runtime.progress, &self.points)?)),
        }
    }
}

/// A wait's time is up, and operations on this rank are not complete.
#[derive(Clone, Copy)]
pub(crate) struct TimedOut(usize);

impl TimedOut {
    fn awaited(self) -> String {
        format!("operations on rank {} to complete", self.0)
    }

    pub(super) fn error(self, limit: Option<Duration>) -> Error {
        Error::TimedOut { what: self.awaited(), waited: limit.unwrap_or_default() }
    }
}

/// How all the points ended, or the first rank for which that is still open.
fn outcome(
    worker: &mut Worker,
    points: impl Iterator<Item = Point>,
    completion: Completion,
) -> Result<Result<()>, usize> {
    let mut all = Ok(());
    for (rank, operation) in points {
        all = all.and(worker.outcome(rank, operation, completion).ok_or(rank)?);
    }
    Ok(all)
}

/// The outer error is a timeout; the inner one is how the operations ended.
pub(crate) fn wait_for_points<Points: Iterator<Item = Point>>(
    progress: &Progress,
    points: impl Fn() -> Points,
    completion: Completion,
    limit: Option<Duration>,
) -> Result<Result<()>, TimedOut> {
    let laggard = Cell::new(0);
    let inspect =
        |worker: &mut Worker| outcome(worker, points(), completion).map_err(|rank| laggard.set(rank)).ok();
    let timed_out = || TimedOut(laggard.get());
    progress.wait(limit, || timed_out().awaited(), inspect).ok_or_else(timed_out)
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ticket").finish_non_exhaustive()
    }
}
