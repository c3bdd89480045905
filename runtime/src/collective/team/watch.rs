//! Waiting for another member, and finding out when that would be for ever.
//!
//! A member that fails tells those that it has dealings with, so the cause reaches whoever waits for it.

use std::time::{Duration, Instant};

use super::channel::Channel;
use super::session::Session;
use crate::control::teams::Offer;
use crate::worker::Worker;
use crate::worker::progress::name_ranks;
use crate::{Error, Result};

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

    fn time_left(&self) -> Option<Duration> {
        self.limit.map(|(started, limit)| limit.saturating_sub(started.elapsed()))
    }

    fn timed_out(&self) -> Error {
        Error::TimedOut {
            what: "a barrier".into(),
            waited: self.limit.map_or(Duration::ZERO, |(_, limit)| limit),
        }
    }

    /// Attaches the other member's inbox within the call's limit, which an operation on it would not keep to.
    #[inline(never)]
    pub(super) fn attach_in_time(&self, channel: usize) -> Result<()> {
        let is_attached = self.state.channels[channel].outbox.handle.attach_within(self.time_left())?;
        if is_attached { Ok(()) } else { Err(self.timed_out()) }
    }

    /// `awaited` gives the ranks that are waited for, each with whether it has dropped the team.
    fn wait<T, Awaited: Iterator<Item = (usize, bool)>>(
        &self,
        awaited: impl Fn() -> Awaited,
        glance: impl Fn() -> Option<T>,
        mut look: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Result<T> {
        let progress = &self.team.pool.runtime.progress;
        // All calls of the job's team pair the same members, so its stamps show any disagreement.
        let mut limit = if self.team.is_the_jobs { self.time_left() } else { Some(SUSPICION) };
        let owner = if self.team.is_the_jobs { "job" } else { "team" };
        let mut noticed = None;
        let describe = || {
            let ranks = Vec::from_iter(awaited().map(|(rank, _)| rank));
            format!("{} to take part in the {owner}'s {}", name_ranks(Some(&ranks)), self.call)
        };
        loop {
            let inspect = |worker: &mut Worker| {
                // The obstacle is looked for first, so what a member sent before it went is never missed.
                let obstacle = self.obstacle(worker, awaited(), &mut noticed);
                look(worker).map(Ok).or_else(|| obstacle.map(|error| Err(Box::new(error))))
            };
            if let Some(outcome) = progress.watch(limit.take(), describe, || glance().map(Ok), inspect) {
                return outcome.map_err(|error| *error);
            }
            if self.limit.is_some() {
                return Err(self.timed_out());
            }
            for (rank, _) in awaited() {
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
            if has_dropped {
                return Some(Error::mismatch(format!(
                    "rank {rank} has dropped the team without making the call"
                )));
            }
        }
        let differs = |call: &super::Call| call.number == self.call.number && *call != self.call;
        if let Some((rank, call)) = worker.teams().waiting_calls(self.team.id).find(|(_, call)| differs(call))
        {
            return Some(self.mismatch(rank, call.stamp()));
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
            other => other,
        };
        progress.enter().with_teams(|teams| teams.give_up(self.team.id, &cause));
        cause
    }
}
