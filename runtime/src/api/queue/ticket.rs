//! Points in a queue, and waiting for them.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use crate::api::runtime::Runtime;
use crate::protocol::Completion;
use crate::worker::Worker;
use crate::{Error, Result};

/// A rank, and the number of an operation on the link to it.
type Point = (usize, u64);

/// A point in a queue, from [`Queue::ticket`](crate::Queue::ticket). Any thread may wait for it.
#[derive(Clone)]
#[must_use = "a ticket does nothing but let you wait"]
pub struct Ticket {
    points: Vec<Point>,
    runtime: Arc<Runtime>,
}

impl Ticket {
    pub(super) fn new(runtime: &Arc<Runtime>, points: Vec<Point>) -> Self {
        Self { points, runtime: Arc::clone(runtime) }
    }

    /// Does any pending work once, and says whether the operations before the ticket are complete.
    pub fn test(&self) -> Result<bool> {
        let inspect =
            |worker: &mut Worker| outcome(worker, self.points.iter().copied(), Completion::Remote).ok();
        self.runtime.progress.look(inspect).transpose().map(|done| done.is_some())
    }

    /// Waits until the operations before the ticket are complete, as a flush at that point would have.
    pub fn wait(&self) -> Result<()> {
        wait_for_points(&self.runtime, || self.points.iter().copied(), Completion::Remote, None)?
    }

    /// Like [`wait`](Self::wait), but gives up after `timeout`. The operations go on.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        wait_for_points(&self.runtime, || self.points.iter().copied(), Completion::Remote, Some(timeout))?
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
    runtime: &Runtime,
    points: impl Fn() -> Points,
    completion: Completion,
    limit: Option<Duration>,
) -> Result<Result<()>> {
    let laggard = Cell::new(0);
    let inspect =
        |worker: &mut Worker| outcome(worker, points(), completion).map_err(|rank| laggard.set(rank)).ok();
    let awaited = || format!("operations on rank {} to complete", laggard.get());
    let timed_out = || Error::TimedOut { what: awaited(), waited: limit.unwrap_or_default() };
    runtime.progress.wait(limit, awaited, inspect).ok_or_else(timed_out)
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ticket").finish_non_exhaustive()
    }
}
