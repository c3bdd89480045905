//! Waiting for another member, and finding out when that would be for ever.
//!
//! A member that fails tells those that it has dealings with, so the cause reaches whoever waits for it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use super::channel::Channel;
use super::interruption::{self, IsInterrupted};
use super::session::Session;
use crate::base::clock::{Deadline, Instant};
use crate::control::teams::{Kind, Offer};
use crate::worker::Worker;
use crate::worker::progress::name_ranks;
use crate::{Error, Handle, Result};

/// Members that disagree may all be waiting, each for one that sends elsewhere. So after this long a member
/// says what call it is in, to those that it waits for.
const SUSPICION: Duration = Duration::from_secs(1);

/// A rank that ends its process right after a collective call has still done its part in it. So the call
/// fails only if it is still waiting this long after a loss.
const GRACE: Duration = Duration::from_millis(300);

/// How long a member waits to hear why another's memory has gone. Dropping a region may take that one a second.
const EXPLANATION: Duration = Duration::from_secs(2);

impl Session<'_> {
    /// Waits until `glance` finds what the members at the other end of `channels` are to write.
    #[inline(always)]
    pub(super) fn wait_on<T>(&self, channels: &[&Channel], glance: impl Fn() -> Option<T>) -> Result<T> {
        self.team
            .pool
            .runtime
            .progress
            .spin(&glance)
            .map_or_else(|| self.go_on_waiting(channels, &glance), Ok)
    }

    #[inline(never)]
    fn go_on_waiting<T>(&self, channels: &[&Channel], glance: impl Fn() -> Option<T>) -> Result<T> {
        let awaited =
            || channels.iter().map(|channel| (channel.rank, channel.inbox.is_closed_in_good_order()));
        self.wait(awaited, &glance, |_| glance())
    }

    pub(super) fn wait_for_offer(&self, rank: usize) -> Result<Offer> {
        self.wait(
            || [(rank, false)].into_iter(),
            || None,
            |worker| worker.with_teams(|teams| teams.take_offer(self.team.id, rank)),
        )
    }

    fn describe(&self, ranks: &[usize]) -> String {
        let owner = if self.team.is_the_jobs { "job" } else { "team" };
        format!("{} to take part in the {owner}'s {}", name_ranks(Some(ranks)), self.call)
    }

    fn timed_out(&self, ranks: &[usize]) -> Error {
        Error::TimedOut {
            what: self.describe(ranks),
            waited: self.deadline.map_or(Duration::ZERO, |it| it.limit),
        }
    }

    #[cold]
    fn interrupted(&self) -> Box<Error> {
        Error::mismatch(format!("rank {} was interrupted in the {}", self.job_rank(), self.call)).into()
    }

    /// Attaches the other members' inboxes within the call's limit, which an operation on them would not keep to.
    #[inline(always)]
    pub(super) fn attach_in_time(&self, channels: &[usize]) -> Result<()> {
        if self.deadline.is_none() {
            return Ok(());
        }
        channels.iter().try_for_each(|&index| self.attach_handle(&self.state.channels[index].outbox.handle))
    }

    /// Any failure but a timeout is left to the operation that needs the handle, if one does.
    #[inline(never)]
    pub(super) fn attach_handle(&self, handle: &Handle) -> Result<()> {
        match handle.attach_within(self.deadline) {
            Ok(false) => Err(self.timed_out(&[handle.rank()])),
            Ok(true) | Err(_) => Ok(()),
        }
    }

    #[cold]
    pub(super) fn was_told_of_a_failure(&self) -> bool {
        let worker = self.team.pool.runtime.progress.peek();
        self.state
            .channels
            .iter()
            .any(|channel| worker.teams().failure_of(self.team.id, channel.rank).is_some())
    }

    /// `awaited` gives the ranks that are waited for, each with whether it has dropped the team.
    fn wait<T, Awaited: Iterator<Item = (usize, bool)>>(
        &self,
        awaited: impl Fn() -> Awaited,
        glance: impl Fn() -> Option<T>,
        mut look: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Result<T> {
        let progress = &self.team.pool.runtime.progress;
        // All calls of the job's team pair the same members, so its stamps show any disagreement. But a rank that is
        // finishing has to turn the makers of a heap away.
        let is_suspicious = !self.team.is_the_jobs || self.call.kind == Kind::MakeHeap;
        let (mut suspicion, mut noticed) = (is_suspicious.then_some(SUSPICION), None);
        let ranks = || Vec::from_iter(BTreeSet::from_iter(awaited().map(|(rank, _)| rank)));
        // The hook is asked once for each look at the worker, but afterwards, when its lock is free.
        let (hook, due_hook) = (interruption::hook(), Cell::new(None));
        let glance = || match glance() {
            Some(answer) => Some(Ok(answer)),
            None => due_hook.take().filter(|ask: &IsInterrupted| ask()).map(|_| Err(self.interrupted())),
        };
        loop {
            let inspect = |worker: &mut Worker| {
                due_hook.set(hook);
                // The obstacle is looked for first, so what a member sent before it went is never missed.
                let obstacle = self.obstacle(worker, awaited(), &mut noticed);
                look(worker).map(Ok).or_else(|| obstacle.map(|error| Err(Box::new(error))))
            };
            let limit = suspicion.take().into_iter().chain(self.deadline.map(Deadline::left)).min();
            let describe = || self.describe(&ranks());
            if let Some(outcome) = progress.watch(limit, describe, glance, inspect) {
                return outcome.map_err(|error| *error);
            }
            if self.deadline.is_some_and(Deadline::has_passed) {
                return Err(self.timed_out(&ranks()));
            }
            for (rank, _) in awaited().filter(|_| is_suspicious) {
                progress.enter().with_teams(|teams| teams.report_waiting(self.team.id, rank, self.call));
            }
        }
    }

    #[inline(never)]
    fn obstacle(
        &self,
        worker: &mut Worker,
        awaited: impl Iterator<Item = (usize, bool)>,
        noticed: &mut Option<Instant>,
    ) -> Option<Error> {
        for (rank, has_dropped) in awaited {
            if let Some(error) =
                worker.teams().failure_of(self.team.id, rank).or_else(|| worker.error_for_awaited(rank))
            {
                return Some(error);
            }
            if worker.teams().is_finishing(self.team.id, rank, self.call) {
                return Some(Error::mismatch(format!("rank {rank} is finishing without making the call")));
            }
            if has_dropped {
                return Some(Error::mismatch(format!(
                    "rank {rank} has dropped the team without making the call"
                )));
            }
        }
        let differs = |call: &super::Call| call.number == self.call.number && *call != self.call;
        if let Some((rank, call)) = worker.teams().waiting_calls(self.team.id).find(|(_, call)| differs(call))
        {
            return Some(self.call.mismatch(self.job_rank(), rank, call));
        }
        self.lost_member(worker).filter(|_| noticed.get_or_insert_with(Instant::now).elapsed() >= GRACE)
    }

    fn lost_member(&self, worker: &Worker) -> Option<Error> {
        if self.team.is_the_jobs {
            return worker.absent_from(self.call.number);
        }
        worker.first_loss(|rank| self.team.rank_of(rank).is_some())
    }

    /// Finds the cause of a failure, and passes it on.
    #[cold]
    pub(super) fn give_up(&self, symptom: Error) -> Error {
        let progress = &self.team.pool.runtime.progress;
        // A member that is out of reach may only have given up, because of another.
        let told = |worker: &Worker, rank| {
            worker.teams().failure_of(self.team.id, rank).or_else(|| self.lost_member(worker))
        };
        let cause = match symptom {
            Error::PeerLost { rank, .. } | Error::PeerLeft { rank } => {
                told(&progress.peek(), rank).unwrap_or(symptom)
            }
            // It drops a place that it has granted only if it is leaving or giving up, and says which just after.
            Error::StaleHandle { rank, .. } => progress
                .wait(
                    Some(EXPLANATION),
                    || format!("rank {rank} to say why it has given up"),
                    |worker| told(worker, rank).or_else(|| worker.error_for(rank)),
                )
                .unwrap_or(Error::PeerLeft { rank }),
            // It may have dropped the team over a loss, of which it has then sent word first.
            Error::Mismatch { .. } => progress.look(|worker| self.lost_member(worker)).unwrap_or(symptom),
            // The job's barrier could otherwise be taken up again, and a timeout would say that it can.
            Error::TimedOut { .. } if self.team.is_the_jobs => {
                progress.peek().teams().any_failure(self.team.id).unwrap_or(symptom)
            }
            other => other,
        };
        // Every rank hears of a departure anyway.
        if !(self.team.is_the_jobs && matches!(cause, Error::PeerLost { .. } | Error::PeerLeft { .. })) {
            progress.enter().with_teams(|teams| teams.give_up(self.team.id, self.state.queue.flow(), &cause));
        }
        cause
    }
}
