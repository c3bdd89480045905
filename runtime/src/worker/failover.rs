//! Decides when a link gets a new pipe, and when to stop trying.
//!
//! A link is connected again when its pipe fails or has long been silent, and when a better pipe may be had: a rail
//! that it has lost, or more sockets for long transfers. The control plane hears of a failure only if that comes to
//! nothing. Both ends may call at once, so each new pipe has a number, and the highest wins at both.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Worker;
use super::peer::Peer;
use crate::Transport;
use crate::base::clock;
use crate::base::party::{Party, is_outsider};
use crate::bootstrap::{Replacement, Unreached};
use crate::protocol::{Link, Recovery, Surroundings};
use crate::transport::{AnyPipe, Broken, Grade, Interface};

/// How long the higher rank leaves the calling to the lower, and the pause between calls.
const PAUSE: Duration = Duration::from_millis(50);

/// How long a rank that cannot be called is given to call, since a firewall may let only it through.
const GRACE: Duration = Duration::from_millis(200);

/// Enough to send a lost SYN again, and little enough to name a dead rank within two seconds.
const FIRST_PATIENCE: Duration = Duration::from_millis(1250);

/// The pauses before looking for a better pipe.
const SHORTEST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);

/// A TCP link between hosts that carries this much between two timers gets so many sockets.
const HEAVY_TRAFFIC: u64 = 2 << 20;
const WIDE: Grade = Grade { has_rma: false, lanes: 4 };

/// A request that fails on so many fresh connections in a row is itself at fault.
const MAX_FAILED_REPLAYS: u32 = 3;

/// What each end asks of a new pipe.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// That of the link's latest pipe.
    pub(crate) number: u64,
    pub(crate) at_least: Grade,
}

/// A connection that is being made into a pipe.
pub(crate) struct Attempt {
    index: usize,
    pub(crate) terms: Terms,
    pub(crate) interface: Interface,
}

/// How an attempt or a call ends.
pub(crate) enum Outcome {
    /// With its number.
    Pipe(AnyPipe, u64),
    /// The peer no longer has the link.
    Declined,
    Failed,
    Unreached(Unreached),
}

/// From a failure or a long silence until the link is next heard from.
struct Trouble {
    since: clock::Instant,
    /// `None` for silence.
    cause: Option<Broken>,
    failed_calls: u32,
    failed_replays: u32,
    is_hopeless: bool,
}

#[derive(Default)]
pub(super) struct Failover {
    number: u64,
    /// The best pipe that the link has had or is worth.
    wanted: Grade,
    attempts: u32,
    is_calling: bool,
    next_call: Option<Instant>,
    rest: Duration,
    trouble: Option<Trouble>,
    /// The bytes that the link had read, and had carried both ways, at the last timer.
    received: u64,
    carried: u64,
}

impl Failover {
    fn trouble(&mut self) -> &mut Trouble {
        let fresh = Trouble {
            since: clock::Instant::now(),
            cause: None,
            failed_calls: 0,
            failed_replays: 0,
            is_hopeless: false,
        };
        self.trouble.get_or_insert(fresh)
    }

    /// Ends the trouble if the link has been read from since the last call.
    fn note_received(&mut self, link: &Link) {
        if std::mem::replace(&mut self.received, link.received()) != link.received() && !link.is_in_outage() {
            self.trouble = None;
        }
    }

    fn may_call(&self, now: Instant) -> bool {
        !self.is_calling && self.attempts == 0 && self.next_call.is_none_or(|time| now >= time)
    }

    /// Whether the peer has just answered a call. That counts as a sign of life for one timeout.
    pub(super) fn is_in_touch(&self, timeout: Duration) -> bool {
        self.attempts > 0 && self.trouble.as_ref().is_some_and(|trouble| trouble.since.elapsed() < timeout)
    }
}

impl Worker {
    fn rank_at(&self, index: usize) -> usize {
        self.peers.get(&index).and_then(|peer| peer.extra.as_ref()).map_or(index, |extra| extra.rank)
    }

    /// The peer, if its link is still wanted and can move. One that this end has not heard from may be open at the
    /// other.
    fn movable(&mut self, index: usize) -> Option<(&mut Failover, &mut Link)> {
        let is_wanted = self.error_for(self.rank_at(index)).is_none();
        let peer = self.peers.get_mut(&index).filter(|_| is_wanted)?;
        peer.failover_and_link().filter(|(_, link)| link.grade().is_some())
    }

    /// Whether this end calls first, and alone looks for better pipes.
    fn leads(&self, index: usize) -> bool {
        if is_outsider(index) {
            return self.goes_before_outsider(index);
        }
        self.number > 0 || (self.me < index && !self.is_guest(index))
    }

    /// Starts to replace a pipe that has failed. Gives the failure back if it is final.
    pub(super) fn begin_outage(&mut self, index: usize, broken: Broken) -> Result<(), Broken> {
        let (now, leads, timeout) = (Instant::now(), self.leads(index), self.control.timeout());
        let is_guest = self.is_guest(index);
        let Some((failover, link)) = self.movable(index).filter(|_| !matches!(broken, Broken::Violation(_)))
        else {
            return Err(broken);
        };
        failover.note_received(link);
        if failover.trouble().since.elapsed() > timeout {
            return Err(broken);
        }
        tracing::debug!("a link is to be connected again, since {broken}");
        failover.trouble().cause.get_or_insert(broken);
        failover.next_call = Some(if leads { now } else { now + PAUSE });
        // The other end has to call, and may be idle.
        for socket in link.pipe().connections().into_iter().filter(|_| is_guest) {
            let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Both);
        }
        self.suspend(index, false);
        Ok(())
    }

    fn suspend(&mut self, index: usize, is_sound: bool) {
        let Some((failover, link)) = self.peers.get_mut(&index).and_then(Peer::failover_and_link) else {
            return;
        };
        failover.wanted = failover.wanted.max(link.grade().unwrap_or_default());
        if let Some(socket) = link.pipe().socket() {
            self.events.forget(socket);
        }
        link.suspend(is_sound);
        // A thread of the connection manager may be the caller, and the progress thread asleep.
        self.inbox.ring();
    }

    /// One turn of a link that has no pipe.
    #[cold]
    pub(super) fn serve_outage(&mut self, index: usize) -> bool {
        let now = Instant::now();
        let Some((failover, link)) = self.peers.get_mut(&index).and_then(Peer::failover_and_link) else {
            return false;
        };
        let before = (link.transport(), link.grade());
        let staging = &mut self.staging;
        let recovery = link.recover(Surroundings { regions: &self.regions, importer: index, staging, now });
        if let Some(scrap) = link.take_scrap() {
            self.teardowns.push(Box::new(scrap));
        }
        match recovery {
            Recovery::Moved => {}
            Recovery::Waits if link.has_bridge() => return false,
            Recovery::Waits => return self.seek_pipe(index, now),
            Recovery::Finished { was_sound } => {
                if !was_sound && failover.trouble.is_none() {
                    failover.trouble().cause =
                        Some(Broken::Failed("the old one has failed at the other end".into()));
                }
                self.end_outage(index, before);
            }
            Recovery::Impossible(cause) => self.give_up_link(index, Broken::Failed(cause)),
            Recovery::NeedsPipe { broken, had_rma } => {
                let trouble = failover.trouble();
                trouble.failed_replays += u32::from(had_rma && broken != Broken::HungUp);
                trouble.is_hopeless |= trouble.failed_replays >= MAX_FAILED_REPLAYS;
                trouble.cause.get_or_insert(broken);
                failover.next_call = Some(now + PAUSE);
            }
        }
        true
    }

    fn seek_pipe(&mut self, index: usize, now: Instant) -> bool {
        let Some((failover, _)) = self.movable(index) else {
            self.give_up_link(index, Broken::HungUp);
            return true;
        };
        let is_answering = failover.attempts > 0;
        let trouble = failover.trouble();
        if !trouble.is_hopeless {
            self.call_again(index, now);
        } else if !is_answering && trouble.since.elapsed() >= GRACE {
            let cause = trouble.cause.take().unwrap_or(Broken::HungUp);
            self.give_up_link(index, cause);
            return true;
        }
        false
    }

    fn end_outage(&mut self, index: usize, (transport, grade): (Transport, Option<Grade>)) {
        // The first frames may have come with the handover.
        self.peers.meet(index).readable = true;
        let (me, peer) = (self.me, Party(self.rank_at(index)));
        let Some((failover, link)) = self.peers.get_mut(&index).and_then(Peer::failover_and_link) else {
            return;
        };
        self.active.count_link(transport, -1);
        self.active.count_link(link.transport(), 1);
        let lanes = link.grade().unwrap_or_default().lanes;
        let way =
            format!("{} with {lanes} connection{}", link.transport(), if lanes == 1 { "" } else { "s" });
        if link.grade() > grade {
            failover.rest = Duration::ZERO;
        }
        failover.next_call = Some(Instant::now() + failover.rest.max(SHORTEST_REST));
        match failover.trouble.as_mut() {
            Some(trouble) => {
                link.count_failover();
                (trouble.failed_calls, trouble.failed_replays, trouble.is_hopeless) = (0, 0, false);
                let cause = match trouble.cause.take() {
                    Some(Broken::HungUp) => "its connection was closed or reset".into(),
                    Some(broken) => broken.to_string(),
                    None => "it had gone silent".into(),
                };
                tracing::warn!("rank {me} has a new link to {peer}, over {way}, since {cause}");
            }
            None => tracing::info!("rank {me} has moved its link to {peer} to {way}"),
        }
        if let Some(Err(error)) = link.pipe().socket().map(|socket| self.events.watch(socket, index)) {
            self.give_up_link(
                index,
                Broken::Failed(format!("its new connection cannot be watched: {error}")),
            );
        }
    }

    /// At each timer: calls a peer that has long been silent, or to which there may be a better pipe.
    pub(super) fn review_pipe(&mut self, index: usize, now: Instant) {
        let (leads, timeout) = (self.leads(index), self.control.timeout());
        let extra = self.peers.get(&index).and_then(|peer| peer.extra.as_ref());
        let silence = extra.map_or_else(|| self.control.silence(index), |extra| extra.silence());
        let Some((failover, link)) = self.movable(index) else { return };
        failover.note_received(link);
        let grade = link.grade().unwrap_or_default();
        let carried = link.carried().saturating_sub(std::mem::replace(&mut failover.carried, link.carried()));
        if carried >= HEAVY_TRAFFIC && link.pipe().gains_from_more_sockets() {
            failover.wanted = failover.wanted.max(WIDE);
        }
        if silence > timeout / 3 {
            failover.trouble();
            self.call_again(index, now);
        } else if leads && grade < failover.wanted && !link.is_in_outage() {
            self.call_again(index, now);
        }
    }

    fn call_again(&mut self, index: usize, now: Instant) {
        let (rank, worker, timeout) = (self.rank_at(index), self.number, self.control.timeout());
        let door = self.endpoint.door.as_ref().filter(|_| is_outsider(index));
        // The other end of a guest's link cannot be called.
        let Some(dialler) = door
            .map(|door| door.dialler.clone())
            .or_else(|| self.dialler())
            .filter(|_| !self.is_guest(index))
        else {
            return;
        };
        let Some((failover, _)) = self.movable(index).filter(|(failover, _)| failover.may_call(now)) else {
            return;
        };
        failover.is_calling = true;
        let patience = match &failover.trouble {
            Some(trouble) => timeout.min(FIRST_PATIENCE * (1 + trouble.failed_calls)),
            None => timeout,
        };
        let sockets = if failover.wanted == WIDE { WIDE.lanes } else { 1 };
        dialler.replace(rank, Replacement { worker, sockets }, patience);
    }

    /// Where this worker keeps the link of a call. `guest` is the number of the peer's worker, if that is the caller.
    fn index_of_link(&self, rank: usize, guest: u32) -> Option<usize> {
        if guest == 0 {
            return Some(rank);
        }
        let is_theirs = |index: &usize| {
            let extra = self.peers.get(index).and_then(|peer| peer.extra.as_ref());
            extra.is_some_and(|extra| (extra.rank, extra.worker) == (rank, guest))
        };
        self.linked.iter().copied().find(is_theirs)
    }

    /// `None` if the link is gone, or cannot move.
    pub(crate) fn begin_attempt(&mut self, rank: usize, guest: u32, is_caller: bool) -> Option<Attempt> {
        let (index, interface) = (self.index_of_link(rank, guest)?, self.interface.clone());
        // A dedicated worker cannot stage GPU memory, and the settings may forbid it.
        let needs_rma =
            (self.peers.get(&index)?.extra.is_some() && !is_outsider(index)) || self.must_be_direct;
        let (failover, link) = self.movable(index)?;
        failover.attempts += 1;
        let grade = link.grade()?;
        let at_least = match failover.trouble {
            None if is_caller => Grade { lanes: grade.lanes.saturating_add(1), ..grade },
            _ => Grade { has_rma: needs_rma && grade.has_rma, lanes: 0 },
        };
        Some(Attempt { index, terms: Terms { number: failover.number, at_least }, interface })
    }

    pub(crate) fn end_attempt(&mut self, attempt: Attempt, is_caller: bool, outcome: Outcome) {
        let failover = &mut self.peers.meet(attempt.index).failover;
        failover.attempts = failover.attempts.saturating_sub(1);
        let (Outcome::Pipe(pipe, number), is_sound) = (match outcome {
            Outcome::Pipe(..) => (outcome, failover.trouble.is_none()),
            _ if is_caller => return self.call_failed(attempt.index, &outcome),
            _ => return,
        }) else {
            return;
        };
        failover.is_calling &= !is_caller;
        if number <= failover.number || self.movable(attempt.index).is_none() {
            return self.teardowns.push(Box::new(pipe));
        }
        self.suspend(attempt.index, is_sound);
        let deadline = Instant::now() + self.control.timeout() / 4;
        if let Some((failover, link)) = self.movable(attempt.index) {
            failover.number = number;
            link.offer(pipe, deadline);
        }
    }

    /// This rank's call to `rank` has brought no pipe.
    pub(crate) fn call_failed(&mut self, rank: usize, outcome: &Outcome) {
        let (now, timeout) = (Instant::now(), self.control.timeout());
        let failover = &mut self.peers.meet(rank).failover;
        failover.is_calling = false;
        let Some(trouble) = &mut failover.trouble else {
            failover.rest = (2 * failover.rest).clamp(SHORTEST_REST, LONGEST_REST);
            failover.next_call = Some(now + failover.rest);
            return;
        };
        trouble.failed_calls += 1;
        trouble.is_hopeless |= match outcome {
            Outcome::Declined | Outcome::Unreached(Unreached::Refused) => true,
            // The network has just carried the end of the connection, so it is not the network that is down.
            Outcome::Unreached(Unreached::Unreachable) if trouble.cause == Some(Broken::HungUp) => true,
            // The control plane counts a peer's silence, and leaves out time for which this rank was stopped.
            Outcome::Unreached(_) => false,
            Outcome::Failed | Outcome::Pipe(..) => trouble.since.elapsed() > timeout,
        };
        failover.next_call = Some(now + PAUSE * trouble.failed_calls.min(10));
    }
}
