//! Connections and membership, as one state machine with no I/O or clock.
//!
//! The worker gives it each [`Event`] with the time, and then carries out every [`Action`]. The simulation does the
//! same, in virtual time. Each file has one part of the protocol, and begins with the rule that it keeps.

mod connecting;
mod ending;
mod interface;
mod leaving;
mod liveness;
mod news;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use self::connecting::Dial;
use self::ending::Ending;
pub(crate) use self::interface::{Action, Event, Message};
use self::leaving::Turn;
pub(crate) use self::liveness::LinkWatch;
use self::liveness::Liveness;
use super::loss::Cause;
use super::view::{Leavers, View};
use crate::Error;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It cannot dial yet.
    Starting,
    Member,
    /// It is about to leave, but still does all that a member does.
    Settling {
        collectives: u64,
        is_settled: bool,
    },
    /// It has said that it has left, and waits for each link's goodbye.
    Parting {
        collectives: u64,
    },
    /// It has left or failed, and has no links.
    Over,
}

struct Link {
    is_local: bool,
    /// Whether the other end has said anything. Until then, it may have left without taking the link up.
    is_open: bool,
    /// What this rank and the other last said with [`Message::Neighbour`].
    is_my_neighbour: bool,
    is_their_neighbour: bool,
    /// How many of the view's losses the other end knows.
    losses_told: usize,
    /// For a link to a lost rank: when to stop waiting for it to close by itself.
    closes_at: Option<Instant>,
    /// When to count the rank as lost, because a dedicated worker's link to it has failed, and why.
    fails_at: Option<(Instant, String)>,
    liveness: Liveness,
    turn: Turn,
}

pub(crate) struct Control {
    me: usize,
    timeout: Duration,
    now: Instant,
    stage: Stage,
    ending: Option<Ending>,
    view: View,
    links: BTreeMap<usize, Link>,
    /// The ranks to which a link is wanted or has failed, until one is open.
    dials: BTreeMap<usize, Dial>,
    /// This rank's neighbours in its view, and the ranks that stand in for any of them that are out of reach.
    neighbours: Vec<usize>,
    stand_ins: Vec<usize>,
    /// The links that either end takes for part of the tree.
    tree_links: BTreeSet<usize>,
    /// Whether the links to all its neighbours have ever been open at once.
    has_joined: bool,
    /// The first rank to which no link could be made.
    never_linked: Option<Error>,
    /// News that waits to go along the tree, each with the link on which it came.
    unsent_leavers: Vec<(usize, Leavers)>,
    next_batch: Instant,
    next_flood: Instant,
    /// When there was last a reason to think that news is on its way.
    last_stir: Instant,
    last_tick: Instant,
    next_timer: Instant,
    actions: VecDeque<Action>,
}

impl Control {
    pub(crate) fn new(me: usize, size: usize, timeout: Duration, now: Instant) -> Self {
        Self {
            me,
            timeout,
            now,
            stage: Stage::Starting,
            ending: None,
            view: View::new(me, size),
            links: BTreeMap::new(),
            dials: BTreeMap::new(),
            neighbours: Vec::new(),
            stand_ins: Vec::new(),
            tree_links: BTreeSet::new(),
            has_joined: false,
            never_linked: None,
            unsent_leavers: Vec::new(),
            next_batch: now,
            next_flood: now,
            last_stir: now,
            last_tick: now,
            next_timer: now,
            actions: VecDeque::new(),
        }
    }

    pub(crate) fn handle(&mut self, now: Instant, event: Event) {
        // Threads read the clock before they take their turn.
        self.now = self.now.max(now);
        match event {
            Event::Heard(rank) => return self.note_heard(rank),
            Event::InUse(rank) => return self.note_use(rank),
            Event::Start => self.start(),
            Event::Needed(rank) => self.need(rank),
            Event::Connected { rank, is_local } => self.connected(rank, is_local),
            Event::DialFailed { rank, why } => self.dial_failed(rank, why),
            Event::HungUp(rank) => self.link_ended(rank, Cause::HungUp),
            Event::LinkFailed { rank, cause } => self.link_ended(rank, Cause::LinkFailed(cause)),
            Event::ExtraLinkFailed { rank, cause } => self.extra_link_failed(rank, cause),
            Event::Received { rank, message } => self.receive(rank, message),
            Event::Timer => self.run_timers(),
            Event::Leave { collectives } => self.leave(collectives),
            Event::Settled => self.settle(),
            Event::Abandon { cause, error } => self.abandon(cause, error),
            Event::End { status } => self.end(self.me, status),
        }
        self.has_joined = self.has_joined || (self.stage != Stage::Starting && self.tree_stands());
        if self.ending.is_some() { self.go_on_ending() } else { self.go_on_leaving() }
    }

    pub(crate) fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to send [`Event::Timer`], after a [`Heard`](Event::Heard) and an [`InUse`](Event::InUse) for each link
    /// that deserves one.
    #[inline]
    pub(crate) fn next_timer(&self) -> Instant {
        self.next_timer
    }

    #[inline]
    pub(crate) fn view(&self) -> &View {
        &self.view
    }

    /// Whether this rank's part of the tree stands, once that is decided. A rank that got through and was lost later
    /// is for the calls that need it to report.
    pub(crate) fn has_joined(&self) -> Option<Result<(), Error>> {
        let is_decided = self.has_joined || self.stage == Stage::Over;
        is_decided.then(|| self.never_linked.clone().map_or(Ok(()), Err))
    }

    /// Whether it waits for [`Event::Settled`].
    #[inline]
    pub(crate) fn is_settling(&self) -> bool {
        matches!(self.stage, Stage::Settling { is_settled: false, .. })
    }

    pub(crate) fn has_left(&self) -> bool {
        self.stage == Stage::Over
    }

    #[cfg(test)]
    pub(super) fn tree_links(&self) -> usize {
        self.tree_links.len()
    }

    /// Whether this rank still watches others and passes news on.
    fn takes_part(&self) -> bool {
        !matches!(self.stage, Stage::Parting { .. } | Stage::Over) && self.ending.is_none()
    }

    fn receive(&mut self, rank: usize, message: Message) {
        let Some(link) = self.links.get_mut(&rank) else { return };
        link.liveness.count(&message);
        if link.closes_at.is_some() {
            return self.hear_from_lost_rank(rank, &message);
        }
        if !std::mem::replace(&mut link.is_open, true) {
            self.open(rank);
            self.tell_of_ending(rank);
        }
        match message {
            Message::Heartbeat | Message::Pong => {}
            Message::Ping => self.send(rank, Message::Pong),
            Message::Neighbour(is_neighbour) => self.hear_neighbour(rank, is_neighbour),
            Message::Lost(losses) => self.hear_losses(rank, losses),
            Message::Left(leavers) => self.hear_leavers(rank, leavers),
            Message::Missing(missing) => self.answer_missing(rank, missing),
            Message::WantTurn => self.offer_turn(rank),
            Message::YourTurn => self.take_turn(rank),
            Message::Ended { rank, status } => self.end(rank, status),
            Message::Goodbye => self.link_ended(rank, Cause::LinkFailed("it has said goodbye".into())),
        }
    }

    fn send(&mut self, rank: usize, message: Message) {
        if let Some(link) = self.links.get_mut(&rank) {
            link.liveness.count_sent(&message);
            self.actions.push_back(Action::Send { rank, message });
        }
    }

    fn linked(&self) -> Vec<usize> {
        self.links.keys().copied().collect()
    }

    fn wake_by(&mut self, time: Instant) {
        self.next_timer = self.next_timer.min(time);
    }

    fn run_timers(&mut self) {
        // This process has been stopped, and what the others sent meanwhile may still be unread.
        if self.now > self.next_timer + self.tick_interval() {
            self.last_stir = self.now;
            self.prolong_doubts(self.now - self.next_timer);
        }
        let is_tick_due = self.now >= self.last_tick + self.tick_interval();
        self.next_timer = if is_tick_due { self.now } else { self.last_tick } + self.tick_interval();
        if is_tick_due {
            self.tick();
        }
        self.review_dials();
        self.close_overdue_links();
        self.fail_overdue_links();
        self.spread_losses();
        self.spread_leavers();
    }
}
