//! Waiting for room on a link, which other queues may be filling as fast as it empties.

use std::time::Duration;

use super::{Queue, Via};
use crate::base::clock::Deadline;
use crate::protocol::Completion;
use crate::worker::Worker;
use crate::{Error, Result};

/// A caller that has found no room for so long takes a place in line.
const JOIN_LINE_AFTER: Duration = Duration::from_micros(200);

impl Queue {
    /// Runs `submit` under the worker's lock until it finds room. It is told once all that was ahead of it has left.
    pub(super) fn with_room<T>(
        &self,
        via: Via,
        rank: usize,
        mut submit: impl FnMut(&mut Worker, bool) -> Result<Option<T>>,
    ) -> Result<T> {
        let progress = self.progress(via);
        progress.expect_work();
        let at_once = submit(&mut progress.enter(), false).transpose();
        let awaited = || format!("rank {rank} to take earlier operations");
        let soon =
            || progress.wait(Some(JOIN_LINE_AFTER), awaited, |worker| submit(worker, false).transpose());
        if let Some(outcome) = at_once.or_else(soon) {
            return outcome;
        }
        let ahead = progress.enter().join_line(rank, self.flow.id());
        let in_turn = |worker: &mut Worker| {
            let has_turn = worker.outcome(rank, ahead, Completion::Local).is_some();
            submit(worker, has_turn).transpose()
        };
        progress.wait(self.deadline.map(Deadline::left), awaited, in_turn).unwrap_or_else(|| {
            Err(Error::TimedOut {
                what: awaited(),
                waited: self.deadline.map_or(Duration::ZERO, |it| it.limit),
            })
        })
    }
}
