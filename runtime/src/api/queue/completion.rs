//! Waiting for a queue's operations, on each worker that has some.

use std::time::Duration;

use super::ticket::wait_for_points;
use super::{Pending, Queue, Via};
use crate::Result;
use crate::base::clock::Deadline;
use crate::protocol::Completion;
use crate::worker::Worker;

/// A local flush on TCP copies what the peer has not confirmed. If that is much, it first waits for the peer, for about
/// as long as the copy would take.
const COPIED_A_NANOSECOND: u64 = 4;

impl Queue {
    /// Waits for the operations of `pending` up to `operation`.
    pub(super) fn wait_for_operation(
        &self,
        Pending { rank, via, .. }: Pending,
        operation: u64,
    ) -> Result<()> {
        let progress = self.progress(via);
        progress.enter().request_completion(rank, operation, Completion::Remote);
        let awaited = || format!("operations on rank {rank} to complete");
        progress.wait_for(awaited, |worker| worker.outcome(rank, operation, Completion::Remote))
    }

    /// Asks for the completion of everything so far, and says whether it is complete already.
    pub(super) fn request_completion(&mut self, completion: Completion) -> bool {
        let mut is_complete = true;
        for via in self.busy_workers() {
            self.retain_pending(via, |worker, rank, last| {
                worker.request_completion(rank, last, completion);
                is_complete &= worker.outcome(rank, last, completion) == Some(Ok(()));
                worker.outcome(rank, last, Completion::Remote) != Some(Ok(()))
            });
        }
        is_complete
    }

    #[inline(never)]
    pub(super) fn wait_for_pending(&mut self, completion: Completion, limit: Option<Duration>) -> Result<()> {
        self.runtime.check_process()?;
        if completion == Completion::Local && self.completes_sooner_than_a_copy(limit) {
            return Ok(());
        }
        if self.request_completion(completion) {
            return Ok(());
        }
        let (deadline, mut outcome) = (limit.map(Deadline::after), Ok(()));
        for via in self.busy_workers() {
            let waited = wait_for_points(
                self.progress(via),
                || self.points(via),
                completion,
                deadline.map(Deadline::left),
            );
            outcome = outcome.and(waited.map_err(|timed_out| timed_out.error(limit))?);
        }
        // A loss is reported once. A local flush leaves the rest for a full one to wait for.
        if completion == Completion::Remote {
            self.pending.clear();
        } else if outcome.is_err() {
            for via in self.busy_workers() {
                self.retain_pending(via, |worker, rank, last| {
                    worker.outcome(rank, last, completion) == Some(Ok(()))
                });
            }
        }
        outcome
    }

    fn completes_sooner_than_a_copy(&mut self, limit: Option<Duration>) -> bool {
        let &[Pending { rank, via, last, .. }] = &self.pending[..] else { return false };
        let progress = self.progress(via);
        let Some(cost) = progress.peek().copy_worth_sparing(rank) else { return false };
        progress.enter().request_completion(rank, last, Completion::Remote);
        let patience = Duration::from_nanos(cost / COPIED_A_NANOSECOND).min(limit.unwrap_or(Duration::MAX));
        let outcome = |worker: &mut Worker| worker.outcome(rank, last, Completion::Remote);
        let outcome = progress.wait(Some(patience), String::new, outcome);
        if outcome == Some(Ok(())) {
            self.pending.clear();
        }
        // A link that has closed holds no source either. The rank may well have had all, so a full flush reports that.
        outcome.is_some()
    }

    pub(crate) fn flush_local_to(&mut self, rank: usize) -> Result<()> {
        self.flush_only(rank, Self::flush_local)
    }

    /// A `flush` for one rank, which the fate of the others does not concern.
    pub(crate) fn flush_only(&mut self, rank: usize, flush: fn(&mut Self) -> Result<()>) -> Result<()> {
        let Ok(index) = self.find(rank) else { return Ok(()) };
        let only = vec![self.pending[index]];
        let mut all = std::mem::replace(&mut self.pending, only);
        let outcome = flush(self);
        all.splice(index..=index, self.pending.drain(..));
        self.pending = all;
        outcome
    }

    /// Forgets the ranks with work on one worker for which `keep`, given the last operation, says so.
    #[inline]
    fn retain_pending(&mut self, via: Via, mut keep: impl FnMut(&mut Worker, usize, u64) -> bool) {
        let mut worker = via.of(&self.runtime, self.own_worker.as_deref()).enter();
        self.pending.retain(|pending| pending.via != via || keep(&mut worker, pending.rank, pending.last));
    }
}
