//! Connections and membership, as one state machine with no I/O or clock.

mod interface;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub(crate) use self::interface::{Action, Event};
use super::membership::{Departure, Membership};
use super::rank_set::{RankSet, RankWord};
use super::tree;
use crate::Error;
use crate::bootstrap::NoLink;

/// How long a rank that cannot be dialled is given for news that it left in good order.
const BENEFIT_OF_DOUBT: Duration = Duration::from_millis(400);

const LONGEST_TICK: Duration = Duration::from_millis(500);

const HUNG_UP: &str = "its connection closed before it left the job, so its process has most likely ended";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    Heartbeat,
    Departed { rank: usize, fate: Departure },
    Leaving,
    Echo,
    Goodbye,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Member,
    Settling { collectives: u64 },
    Parting,
}

#[derive(Default)]
enum Connection {
    #[default]
    Dialling,
    Suspect {
        since: Instant,
        why: NoLink,
    },
    Linked,
    Closed,
}

#[derive(Default)]
struct Peer {
    connection: Connection,
    unsent: Vec<Message>,
    was_heard: bool,
    silence: Duration,
    owes_echo: bool,
    is_local: bool,
    /// Whether its Unix socket closed here, with no word of why.
    was_seen_to_end: bool,
}

impl Peer {
    fn is_open(&self) -> bool {
        matches!(self.connection, Connection::Dialling | Connection::Linked)
    }
}

pub(crate) struct Control {
    me: usize,
    timeout: Duration,
    membership: Membership,
    present: RankSet,
    peers: BTreeMap<usize, Peer>,
    stage: Stage,
    is_settled: bool,
    has_failed: bool,
    never_linked: Option<Error>,
    last_tick: Instant,
    next_tick: Instant,
    actions: VecDeque<Action>,
}

impl Control {
    pub(crate) fn new(me: usize, size: usize, timeout: Duration, now: Instant) -> Self {
        Self {
            me,
            timeout,
            membership: Membership::new(me, size),
            present: RankSet::all(size),
            peers: BTreeMap::new(),
            stage: Stage::Member,
            is_settled: false,
            has_failed: false,
            never_linked: None,
            last_tick: now,
            next_tick: now,
            actions: VecDeque::new(),
        }
    }

    pub(crate) fn handle(&mut self, now: Instant, event: Event) {
        match event {
            Event::Start => self.link_neighbours(),
            Event::Needed(rank) => self.dial(rank),
            Event::Connected { rank, is_local } => {
                self.peers.entry(rank).or_default().is_local = is_local;
                self.connected(rank);
            }
            Event::DialFailed { rank, why } => self.dial_failed(now, rank, why),
            Event::HungUp(rank) => {
                let peer = self.peers.entry(rank).or_default();
                peer.was_seen_to_end = peer.is_local && !self.membership.is_gone(rank);
                self.lose(rank, HUNG_UP.into());
            }
            Event::LinkFailed { rank, cause } => self.lose(rank, cause),
            Event::Received { rank, message } => self.receive(rank, message),
            Event::Heard(rank) => self.peers.entry(rank).or_default().was_heard = true,
            Event::InUse(_) => {}
            Event::Timer => self.tick(now),
            Event::Leave { collectives } => self.leave(collectives),
            Event::Settled => self.is_settled = true,
            Event::Abandon { cause, error } => self.abandon(cause, error),
        }
        self.go_on_leaving();
    }

    pub(crate) fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub(crate) fn next_timer(&self) -> Instant {
        self.next_tick
    }

    pub(crate) fn view(&self) -> &Membership {
        &self.membership
    }

    pub(crate) fn tree_links(&self) -> usize {
        self.neighbours().len()
    }

    pub(crate) fn has_joined(&self) -> Option<Result<(), Error>> {
        let is_decided = |peer: &Peer| matches!(peer.connection, Connection::Linked | Connection::Closed);
        let stands = self.neighbours().iter().all(|rank| self.peers.get(rank).is_some_and(is_decided));
        stands.then(|| self.never_linked.clone().map_or(Ok(()), Err))
    }

    pub(crate) fn has_left(&self) -> bool {
        self.stage == Stage::Parting && !self.peers.values().any(Peer::is_open)
    }

    fn neighbours(&self) -> Vec<usize> {
        tree::neighbours(self.me, &self.present)
    }

    fn link_neighbours(&mut self) {
        for rank in self.neighbours() {
            self.dial(rank);
        }
    }

    fn dial(&mut self, rank: usize) {
        if !self.peers.contains_key(&rank) {
            self.peers.insert(rank, Peer::default());
            self.actions.push_back(Action::Dial(rank));
        }
    }

    fn send(&mut self, rank: usize, message: Message) {
        let Some(peer) = self.peers.get_mut(&rank) else { return };
        match peer.connection {
            Connection::Dialling | Connection::Suspect { .. } => peer.unsent.push(message),
            Connection::Linked => self.actions.push_back(Action::Send { rank, message }),
            Connection::Closed => {}
        }
    }

    fn linked(&self) -> Vec<usize> {
        let linked = self.peers.iter().filter(|(_, peer)| matches!(peer.connection, Connection::Linked));
        linked.map(|(&rank, _)| rank).collect()
    }

    fn connected(&mut self, rank: usize) {
        if self.has_failed || matches!(self.membership.fate(rank), Some(Departure::Lost { .. })) {
            return self.close(rank);
        }
        let peer = self.peers.entry(rank).or_default();
        peer.connection = Connection::Linked;
        self.actions.push_back(Action::Open(rank));
        for message in std::mem::take(&mut peer.unsent) {
            self.send(rank, message);
        }
        for (gone, fate) in self.membership.departures().to_vec() {
            self.send(rank, Message::Departed { rank: gone, fate });
        }
        if self.membership.is_gone(rank) {
            self.send(rank, Message::Goodbye);
        }
    }

    fn is_over_with(&self, rank: usize) -> bool {
        self.stage == Stage::Parting || self.has_failed || self.membership.is_gone(rank)
    }

    fn dial_failed(&mut self, now: Instant, rank: usize, why: NoLink) {
        if self.linked().contains(&rank) {
            return;
        }
        if self.is_over_with(rank) {
            return self.close(rank);
        }
        self.peers.entry(rank).or_default().connection = Connection::Suspect { since: now, why };
        self.next_tick = self.next_tick.min(now + BENEFIT_OF_DOUBT);
    }

    fn fail_to_link(&mut self, rank: usize, why: NoLink) {
        match why {
            _ if self.is_over_with(rank) => self.close(rank),
            NoLink::Peer(cause) => {
                self.never_linked.get_or_insert(Error::PeerLost { rank, cause: cause.clone() });
                self.lose(rank, cause);
            }
            NoLink::Shortage(cause) => {
                let error = Error::system(format!("connect to rank {rank}"), cause);
                self.never_linked.get_or_insert(error.clone());
                self.abandon(format!("it {error}"), error);
            }
        }
    }

    fn receive(&mut self, rank: usize, message: Message) {
        match message {
            Message::Heartbeat => {}
            Message::Departed { rank: gone, fate } => self.hear(rank, gone, fate),
            Message::Leaving => {
                self.actions.push_back(Action::Leaving(rank));
                self.send(rank, Message::Echo);
            }
            Message::Echo => self.peers.entry(rank).or_default().owes_echo = false,
            Message::Goodbye => self.lose(rank, "it has said goodbye".into()),
        }
    }

    fn lose(&mut self, rank: usize, cause: String) {
        if self.stage != Stage::Parting {
            self.hear(self.me, rank, Departure::Lost { cause });
        }
        self.close(rank);
    }

    fn hear(&mut self, from: usize, rank: usize, fate: Departure) {
        if rank == self.me {
            if let (Departure::Lost { cause }, Stage::Member | Stage::Settling { .. }) = (fate, self.stage) {
                // A closing socket would otherwise pass for the end of this process.
                self.spread(self.me, &Departure::Lost { cause: cause.clone() });
                self.fail(Action::GivenUp { by: from, cause });
            }
        } else if !self.has_failed && self.spread(rank, &fate) {
            match fate {
                Departure::Left { .. } => {
                    self.actions.push_back(Action::Left(rank));
                    self.send(rank, Message::Goodbye);
                }
                Departure::Lost { .. } => {
                    self.actions.push_back(Action::Lost(rank));
                    self.close(rank);
                }
            }
            self.link_neighbours();
        }
    }

    fn spread(&mut self, rank: usize, fate: &Departure) -> bool {
        let is_news = self.membership.record(rank, fate.clone());
        if is_news {
            self.present.remove(RankWord::of(rank).without(self.me));
            for other in self.linked() {
                self.send(other, Message::Departed { rank, fate: fate.clone() });
            }
        }
        is_news
    }

    fn close(&mut self, rank: usize) {
        let has_ended = self.peers.get(&rank).is_some_and(|peer| peer.was_seen_to_end);
        self.peers.entry(rank).or_default().connection = Connection::Closed;
        self.actions.push_back(Action::Close { rank, has_ended });
    }

    fn fail(&mut self, why: Action) {
        self.has_failed = true;
        self.actions.push_back(why);
        for rank in Vec::from_iter(self.peers.keys().copied()) {
            self.close(rank);
        }
    }

    fn abandon(&mut self, cause: String, error: Error) {
        self.spread(self.me, &Departure::Lost { cause });
        self.fail(Action::Fail(error));
    }

    fn tick(&mut self, now: Instant) {
        let interval = LONGEST_TICK.min(self.timeout / 4);
        // Time for which this process itself was stopped is no evidence against the others.
        let elapsed = (now - std::mem::replace(&mut self.last_tick, now)).min(2 * interval);
        self.next_tick = now + interval;
        let (mut lost, mut unlinked) = (Vec::new(), Vec::new());
        for (&rank, peer) in &mut self.peers {
            match &peer.connection {
                Connection::Linked => {
                    let was_heard = std::mem::take(&mut peer.was_heard);
                    peer.silence = if was_heard { Duration::ZERO } else { peer.silence + elapsed };
                    self.actions.push_back(Action::Send { rank, message: Message::Heartbeat });
                    if peer.silence > self.timeout {
                        lost.push(rank);
                    }
                }
                Connection::Suspect { since, why } if now >= *since + BENEFIT_OF_DOUBT => {
                    unlinked.push((rank, why.clone()));
                }
                Connection::Suspect { since, .. } => {
                    self.next_tick = self.next_tick.min(*since + BENEFIT_OF_DOUBT)
                }
                Connection::Dialling | Connection::Closed => {}
            }
        }
        for rank in lost {
            self.lose(rank, format!("it was silent for over {:?} (PERSICA_TIMEOUT)", self.timeout));
        }
        for (rank, why) in unlinked {
            self.fail_to_link(rank, why);
        }
    }

    fn leave(&mut self, collectives: u64) {
        self.stage = Stage::Settling { collectives };
        for rank in Vec::from_iter(self.peers.keys().copied()) {
            self.peers.entry(rank).or_default().owes_echo = true;
            self.send(rank, Message::Leaving);
        }
    }

    fn go_on_leaving(&mut self) {
        let Stage::Settling { collectives } = self.stage else { return };
        if self.is_settled && !self.peers.values().any(|peer| peer.is_open() && peer.owes_echo) {
            self.stage = Stage::Parting;
            self.spread(self.me, &Departure::Left { collectives });
        }
    }
}
