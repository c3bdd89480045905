//! Making and ending links, and keeping those of the tree.
//!
//! A rank that cannot be dialled may have left in good order, or may be about to call. So a failed dial is no loss
//! until news and calls have had time to arrive. Meanwhile the tree goes around that rank, so that they can, and it is
//! dialled once more, since the first connection may only have been reset.

use std::time::{Duration, Instant};

use super::{Action, Control, Link, Liveness, Message, Stage, Turn};
use crate::Error;
use crate::bootstrap::NoLink;
use crate::control::loss::Cause;

/// How long after a failed dial the other links are asked whether that rank has left.
const ASK_AFTER: Duration = Duration::from_millis(100);

/// How long a rank that cannot be dialled is given.
const BENEFIT_OF_DOUBT: Duration = Duration::from_millis(400);

/// The same if only the tree needs it and no rank is lost. Had it died, its neighbours would have said so.
const LONG_BENEFIT_OF_DOUBT: Duration = Duration::from_millis(1500);

/// How long after the end of a dedicated worker's link the pair's own link has to give a better reason.
const WAIT_FOR_A_REASON: Duration = Duration::from_millis(250);

pub(super) struct Dial {
    since: Instant,
    /// Whether the program has something to send.
    pub(super) is_needed: bool,
    is_repeated: bool,
    failure: Option<Failure>,
}

struct Failure {
    at: Instant,
    why: NoLink,
    has_asked: bool,
}

impl Control {
    pub(super) fn start(&mut self) {
        if self.stage == Stage::Starting {
            self.stage = Stage::Member;
            self.mend_tree();
        }
    }

    pub(super) fn need(&mut self, rank: usize) {
        if rank != self.me && self.takes_part() && !self.view.is_gone(rank) {
            self.dial(rank);
            if let Some(dial) = self.dials.get_mut(&rank) {
                dial.is_needed = true;
            }
        }
    }

    fn dial(&mut self, rank: usize) {
        if !self.is_open(rank) && !self.dials.contains_key(&rank) {
            self.dial_of(rank);
            if !self.links.contains_key(&rank) {
                self.actions.push_back(Action::Dial(rank));
            }
        }
    }

    fn dial_of(&mut self, rank: usize) -> &mut Dial {
        self.dials.entry(rank).or_insert(Dial {
            since: self.now,
            is_needed: false,
            is_repeated: false,
            failure: None,
        })
    }

    fn is_open(&self, rank: usize) -> bool {
        self.links.get(&rank).is_some_and(|link| link.is_open)
    }

    pub(super) fn connected(&mut self, rank: usize, is_local: bool) {
        let link = Link {
            is_local,
            is_open: false,
            is_my_neighbour: false,
            is_their_neighbour: false,
            losses_told: 0,
            closes_at: None,
            fails_at: None,
            liveness: Liveness::default(),
            turn: Turn::at_first(self.me, rank),
        };
        self.links.insert(rank, link);
        if self.stage == Stage::Over {
            return self.close(rank);
        }
        if let Some(dial) = self.dials.get_mut(&rank) {
            dial.failure = None;
        }
        self.send(rank, Message::Heartbeat);
        self.tell_losses(rank);
        if self.view.is_lost(rank) {
            return self.close(rank);
        }
        if self.view.is_gone(rank) {
            self.send(rank, Message::Goodbye);
        }
        self.say_left(rank);
        self.review_tree_link(rank);
    }

    pub(super) fn open(&mut self, rank: usize) {
        self.dials.remove(&rank);
        self.actions.push_back(Action::Open(rank));
        if matches!(self.stage, Stage::Settling { .. }) {
            self.send(rank, Message::Ping);
        }
        if !self.stand_ins.is_empty() {
            self.mend_tree();
        }
    }

    pub(super) fn dial_failed(&mut self, rank: usize, why: NoLink) {
        if self.takes_part() && !self.view.is_gone(rank) && !self.links.contains_key(&rank) {
            let at = self.now;
            self.dial_of(rank).failure.get_or_insert(Failure { at, why, has_asked: false });
            self.wake_by(at + ASK_AFTER);
            self.mend_tree();
        }
    }

    pub(super) fn link_ended(&mut self, rank: usize, cause: Cause) {
        let Some(link) = self.links.get(&rank) else { return };
        // Only a process's end closes a Unix socket with no word before. A TCP connection can be reset by anything.
        let is_hung_up_locally = link.is_local && cause == Cause::HungUp;
        if !self.takes_part() || self.view.is_gone(rank) {
            self.close_knowing(rank, is_hung_up_locally && link.closes_at.is_some());
        } else if link.is_open {
            self.close_knowing(rank, is_hung_up_locally);
            self.lose(rank, cause);
        } else {
            self.links.remove(&rank);
            self.tree_links.remove(&rank);
            self.actions.push_back(Action::Unlink(rank));
            self.dial_failed(rank, NoLink::Peer(cause.to_string()));
        }
    }

    pub(super) fn extra_link_failed(&mut self, rank: usize, cause: String) {
        if let Some(link) = self.links.get_mut(&rank) {
            link.fails_at.get_or_insert((self.now + WAIT_FOR_A_REASON, cause));
            self.wake_by(self.now + WAIT_FOR_A_REASON);
        }
    }

    pub(super) fn fail_overdue_links(&mut self) {
        let failing = self.links.iter().filter_map(|(&rank, link)| Some((rank, link.fails_at.clone()?)));
        for (rank, (time, cause)) in Vec::from_iter(failing) {
            if self.now >= time { self.lose(rank, Cause::LinkFailed(cause)) } else { self.wake_by(time) }
        }
    }

    pub(super) fn close(&mut self, rank: usize) {
        self.close_knowing(rank, false);
    }

    fn close_knowing(&mut self, rank: usize, has_ended: bool) {
        self.tree_links.remove(&rank);
        let had_link = self.links.remove(&rank).is_some();
        if self.dials.remove(&rank).is_some() || had_link {
            self.actions.push_back(Action::Close { rank, has_ended });
        }
    }

    pub(super) fn close_all(&mut self) {
        self.stage = Stage::Over;
        for rank in Vec::from_iter(self.links.keys().chain(self.dials.keys()).copied()) {
            self.close(rank);
        }
    }

    /// Deals with the failed dials, oldest first: a stand-in becomes a neighbour when the rank before it is lost.
    pub(super) fn review_dials(&mut self) {
        let failed = self.dials.iter().filter_map(|(&rank, dial)| Some((dial.failure.as_ref()?.at, rank)));
        let mut failed = Vec::from_iter(failed);
        failed.sort_unstable();
        for (_, rank) in failed {
            self.review_dial(rank);
        }
        if !self.dials.is_empty() || !self.stand_ins.is_empty() {
            self.mend_tree();
        }
    }

    /// Time for which this process was stopped is not time that a rank has been given.
    pub(super) fn prolong_doubts(&mut self, pause: Duration) {
        for failure in self.dials.values_mut().filter_map(|dial| dial.failure.as_mut()) {
            failure.at = self.now.min(failure.at + pause);
        }
    }

    fn review_dial(&mut self, rank: usize) {
        let Some(Dial { is_needed, is_repeated, failure: Some(failure), .. }) = self.dials.get_mut(&rank)
        else {
            return;
        };
        let is_urgent = *is_needed || matches!(failure.why, NoLink::Shortage(_));
        let matters = is_urgent || self.neighbours.contains(&rank);
        let is_calm = !is_urgent && self.view.losses().is_empty();
        let doubted_from = self.last_stir.clamp(failure.at, failure.at + self.timeout);
        let deadline = doubted_from + if is_calm { LONG_BENEFIT_OF_DOUBT } else { BENEFIT_OF_DOUBT };
        if self.now >= deadline {
            let why = failure.why.clone();
            if matters {
                self.give_up_dial(rank, why)
            } else {
                drop(self.dials.remove(&rank))
            }
            return;
        }
        let asks_at = failure.at + ASK_AFTER;
        let is_theirs = matches!(failure.why, NoLink::Peer(_));
        if self.now >= asks_at && is_theirs && !std::mem::replace(is_repeated, true) {
            self.actions.push_back(Action::Dial(rank));
        }
        if self.now < asks_at {
            self.wake_by(asks_at);
        } else if matters && !std::mem::replace(&mut failure.has_asked, true) {
            for other in self.linked() {
                self.send(other, Message::Missing(rank));
            }
        }
        self.wake_by(deadline);
    }

    /// No link to `rank` has come about, so the job goes on without whichever of the two is at fault.
    fn give_up_dial(&mut self, rank: usize, why: NoLink) {
        match why {
            NoLink::Peer(cause) => {
                self.never_linked.get_or_insert(Error::PeerLost { rank, cause: cause.clone() });
                self.lose(rank, Cause::Unreachable(cause));
            }
            NoLink::Shortage(cause) => {
                let error = Error::system(format!("connect to rank {rank}"), cause);
                self.never_linked.get_or_insert(error.clone());
                self.abandon(format!("it {error}"), error);
            }
        }
    }

    /// Whether the links to all neighbours are open.
    pub(super) fn tree_stands(&self) -> bool {
        self.neighbours.iter().all(|&rank| self.is_open(rank))
    }

    /// A dial that is only slow counts too, except at start-up, when the other rank may not be answering yet.
    fn is_out_of_reach(&self, dial: &Dial) -> bool {
        match &dial.failure {
            Some(failure) => matches!(failure.why, NoLink::Peer(_)),
            None => self.has_joined && self.now > dial.since + 2 * self.tick_interval(),
        }
    }

    pub(super) fn mend_tree(&mut self) {
        if !matches!(self.stage, Stage::Member | Stage::Settling { .. }) {
            return;
        }
        self.neighbours = self.view.neighbours();
        let is_out_of_reach =
            |rank: &usize| self.dials.get(rank).is_some_and(|dial| self.is_out_of_reach(dial));
        self.stand_ins = if self.neighbours.iter().any(is_out_of_reach) {
            self.view.neighbours_without(self.dials.keys().copied().filter(is_out_of_reach))
        } else {
            Vec::new()
        };
        let wanted = [self.neighbours.as_slice(), &self.stand_ins].concat();
        for &rank in &wanted {
            self.dial(rank);
        }
        for rank in Vec::from_iter(self.tree_links.iter().copied().chain(wanted)) {
            self.review_tree_link(rank);
        }
    }

    pub(super) fn hear_neighbour(&mut self, rank: usize, is_neighbour: bool) {
        if let Some(link) = self.links.get_mut(&rank) {
            link.is_their_neighbour = is_neighbour;
            self.review_tree_link(rank);
        }
    }

    /// The two ends may have different views for a while, so a link is in the tree as long as either wants it there.
    fn review_tree_link(&mut self, rank: usize) {
        let takes_part = self.takes_part();
        let Some(link) = self.links.get_mut(&rank).filter(|_| takes_part) else { return };
        if self.view.is_gone(rank) {
            self.tree_links.remove(&rank);
            return;
        }
        let is_mine = self.neighbours.contains(&rank) || self.stand_ins.contains(&rank);
        let is_in_tree = is_mine || link.is_their_neighbour;
        if std::mem::replace(&mut link.is_my_neighbour, is_mine) != is_mine {
            self.send(rank, Message::Neighbour(is_mine));
            // The answer shows that the new neighbour had not left, and will now wait for its turn.
            if is_mine && matches!(self.stage, Stage::Settling { .. }) {
                self.send(rank, Message::Ping);
            }
        }
        if !is_in_tree {
            self.tree_links.remove(&rank);
        } else if self.tree_links.insert(rank) {
            self.tell_leavers(rank, self.view.leavers());
        }
    }
}
