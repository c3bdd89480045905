//! Noticing that ranks have gone, passing the news on, and leaving in good order.
//!
//! A rank that leaves first makes sure that everything it sent has arrived. Then it tells its links and
//! its neighbours in the tree, and stays until each has said goodbye. So a connection that closes
//! unannounced always means a loss.

use std::time::{Duration, Instant};

use super::Engine;
use super::peer::{Connection, Peer};
use crate::bootstrap::{ConnectionManager, NoLink};
use crate::control::membership::Departure;
use crate::control::message::ControlMessage;
use crate::protocol::Completion;
use crate::transport::Broken;
use crate::{Error, Result, Transport};

/// How long a rank that cannot be dialled is given for news that it left in good order.
const BENEFIT_OF_DOUBT: Duration = Duration::from_millis(400);

const LONGEST_TICK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Member,
    Settling { collectives: u64 },
    Parting,
}

impl Engine {
    /// Why nothing more can be done with `rank`.
    pub(crate) fn error_for(&self, rank: usize) -> Option<Error> {
        self.failure.clone().or_else(|| self.membership.error_for(rank))
    }

    /// Whether [`Self::blame`] can have an answer.
    pub(super) fn has_anyone_gone(&self) -> bool {
        self.failure.is_some() || !self.membership.departures().is_empty()
    }

    /// Why a signal from `senders`, or from any rank, may never come.
    pub(crate) fn blame(&mut self, senders: Option<&[usize]>) -> Option<Error> {
        self.failure.clone().or_else(|| self.membership.loss_among(senders)).or_else(|| {
            let desertion = self.membership.desertion_by(senders)?;
            // This rank may still have a signal to itself under way.
            let own_link = self.peers.get_mut(&self.me).and_then(Peer::link);
            own_link.is_none_or(|link| link.is_quiet() && link.pipe().arm()).then_some(desertion)
        })
    }

    /// Why the collective call after `finished` others may never finish.
    pub(crate) fn absentee_from(&self, finished: u64) -> Option<Error> {
        self.failure.clone().or_else(|| self.membership.absentee_from(finished))
    }

    /// Whether this rank's part of the tree stands, once that is decided.
    pub(crate) fn has_joined(&self) -> Option<Result<()>> {
        let is_pending =
            |peer: &Peer| matches!(peer.connection, Connection::Dialling | Connection::Suspect { .. });
        let is_settled = |rank| self.peers.get(rank).is_some_and(|peer| !is_pending(peer));
        // A rank that got through and was lost later is for the calls that need it to report.
        self.membership
            .neighbours()
            .iter()
            .all(is_settled)
            .then(|| self.never_linked.clone().map_or(Ok(()), Err))
    }

    pub(super) fn link_neighbours(&mut self) {
        for rank in self.membership.neighbours() {
            self.peer(rank);
        }
    }

    /// A rank that has left may still be looking for someone to tell.
    pub(super) fn is_welcome(&self, rank: usize) -> bool {
        self.failure.is_none() && !matches!(self.membership.fate(rank), Some(Departure::Lost { .. }))
    }

    /// Brings a new link up to date.
    pub(super) fn greet(&mut self, rank: usize) {
        let Some(peer) = self.peers.get_mut(&rank) else { return };
        for (gone, fate) in self.membership.departures() {
            peer.send(&ControlMessage::Departed { rank: *gone, fate: fate.clone() });
        }
        if self.membership.is_gone(rank) {
            peer.send(&ControlMessage::Goodbye);
        }
    }

    pub(crate) fn unreachable(&mut self, rank: usize, why: NoLink) {
        if self.stage == Stage::Parting || self.error_for(rank).is_some() {
            return self.close(rank);
        }
        let since = Instant::now();
        self.peers.meet(rank).connection = Connection::Suspect { since, why };
        self.next_tick = self.next_tick.min(since + BENEFIT_OF_DOUBT);
    }

    /// No link to `rank` has come about, so the job goes on without whichever of the two is at fault.
    pub(super) fn fail_to_link(&mut self, rank: usize, why: NoLink) {
        match why {
            _ if self.stage == Stage::Parting || self.error_for(rank).is_some() => self.close(rank),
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

    /// The link to `rank` has ended.
    pub(super) fn lose(&mut self, rank: usize, cause: String) {
        if self.stage != Stage::Parting {
            self.hear(self.me, rank, Departure::Lost { cause });
        }
        self.close(rank);
    }

    pub(super) fn hear(&mut self, from: usize, rank: usize, fate: Departure) {
        if rank == self.me {
            if let (Departure::Lost { cause }, Stage::Member | Stage::Settling { .. }) = (fate, self.stage) {
                // The caller has seen only silence, and this rank knows why.
                let deafness = self.connection_manager.as_ref().and_then(ConnectionManager::deafness);
                let why = deafness.map(|why| format!(". This rank {why}")).unwrap_or_default();
                self.fail(Error::PeerLost {
                    rank: from,
                    cause: format!("it gave this rank up, because {cause}{why}"),
                });
            }
        } else if self.failure.is_none() && self.spread(rank, &fate) {
            match fate {
                Departure::Left { .. } => {
                    self.release(rank);
                    self.peers
                        .get_mut(&rank)
                        .into_iter()
                        .for_each(|peer| peer.send(&ControlMessage::Goodbye));
                }
                Departure::Lost { cause } => {
                    tracing::info!("rank {} counts rank {rank} as lost: {cause}", self.me);
                    self.close(rank);
                }
            }
            self.link_neighbours();
        }
    }

    /// Records a departure and, if it is news, tells every link. A lost rank is told too: should it still
    /// be running, it must not take the closing links for losses of its own and spread those.
    fn spread(&mut self, rank: usize, fate: &Departure) -> bool {
        let is_news = self.membership.record(rank, fate.clone());
        if is_news {
            let note = ControlMessage::Departed { rank, fate: fate.clone() }.encode();
            let others = self.peers.iter_mut().filter(|(other, _)| **other != self.me);
            for link in others.filter_map(|(_, peer)| peer.link()) {
                // A program that exits on the error would otherwise be taken for the first loss.
                link.send_control_at_once(&note, &mut self.staging);
            }
        }
        is_news
    }

    /// Forgets what the two ranks have attached of each other.
    fn release(&mut self, rank: usize) {
        self.regions.cut_off(rank);
        self.drop_imports(rank);
    }

    /// A CUDA IPC mapping cannot be revoked, and its memory must outlive it. So what a rank has mapped when
    /// it is cut off is kept for good, unless its process has ended. So is what this rank's own copies may use.
    fn keep_what_is_mapped_by(&mut self, rank: usize) {
        let has_ended = self.membership.fate(rank) == Some(&Departure::Lost { cause: Broken::closed().0 });
        let is_in_use = if rank == self.me { self.staging.is_busy() } else { !has_ended };
        self.leftovers.cut_off(rank, has_ended);
        let link = self.peers.get_mut(&rank).and_then(Peer::link);
        if is_in_use && link.is_some_and(|link| link.transport() == Transport::Shm) {
            for storage in self.regions.imported_by(rank) {
                if storage.facts.as_ref().is_some_and(|gpu| gpu.export.is_ok()) {
                    storage.never_free();
                }
            }
        }
    }

    pub(super) fn close(&mut self, rank: usize) {
        self.keep_what_is_mapped_by(rank);
        let peer = self.peers.meet(rank);
        if let Some(link) = peer.link() {
            // Last words are worth one try.
            let _ = link.dispatch(true, &mut self.staging);
            link.pipe().socket().into_iter().for_each(|socket| self.events.forget(socket));
            self.tcp_links -= usize::from(link.transport() == Transport::Tcp);
            self.linked.retain(|&linked| linked != rank);
            let reached = link.initiator().reached(Completion::Remote);
            peer.past_traffic = Some((link.transport(), link.traffic()));
            peer.connection = Connection::Closed { reached };
        } else if !matches!(peer.connection, Connection::Closed { .. }) {
            peer.connection = Connection::Closed { reached: 0 };
        }
        self.release(rank);
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        for rank in Vec::from_iter(self.peers.keys().copied()) {
            self.close(rank);
        }
    }

    /// Drops out at once. The others are given `cause`, and this rank's own calls get `error`.
    pub(crate) fn abandon(&mut self, cause: String, error: Error) {
        self.spread(self.me, &Departure::Lost { cause });
        self.fail(error);
    }

    /// Sends heartbeats, and gives up on ranks that have been silent or out of reach for too long.
    pub(super) fn tick(&mut self, now: Instant) {
        let interval = LONGEST_TICK.min(self.timeout / 4);
        // Time for which this process itself was stopped is no evidence against the others.
        let elapsed = (now - std::mem::replace(&mut self.last_tick, now)).min(2 * interval);
        self.next_tick = now + interval;
        let (mut lost, mut unlinked) = (Vec::new(), Vec::new());
        for (&rank, peer) in self.peers.iter_mut().filter(|(rank, _)| **rank != self.me) {
            match &mut peer.connection {
                Connection::Linked(link) => {
                    peer.silence =
                        if link.take_sign_of_life() { Duration::ZERO } else { peer.silence + elapsed };
                    link.send_control(&ControlMessage::Heartbeat.encode());
                    if peer.silence > self.timeout {
                        lost.push((
                            rank,
                            format!("it was silent for over {:?} (PERSICA_TIMEOUT)", self.timeout),
                        ));
                    }
                }
                Connection::Suspect { since, why } if now >= *since + BENEFIT_OF_DOUBT => {
                    unlinked.push((rank, why.clone()));
                }
                Connection::Suspect { since, .. } => {
                    self.next_tick = self.next_tick.min(*since + BENEFIT_OF_DOUBT)
                }
                Connection::Dialling | Connection::Closed { .. } => {}
            }
        }
        for (rank, cause) in lost {
            self.lose(rank, cause);
        }
        for (rank, why) in unlinked {
            self.fail_to_link(rank, why);
        }
    }

    /// Starts to leave. Every region has been retired, and every import released.
    pub(crate) fn leave(&mut self, collectives: u64) {
        self.stage = Stage::Settling { collectives };
        for peer in self.peers.values_mut() {
            peer.owes_echo = true;
            peer.send(&ControlMessage::Leaving);
        }
    }

    pub(super) fn go_on_leaving(&mut self) -> bool {
        let Stage::Settling { collectives } = self.stage else { return false };
        let is_unsettled = |peer: &Peer| peer.is_open() && (peer.owes_echo || !peer.imports.is_empty());
        if self.peers.values().any(is_unsettled) || self.regions.has_importers() {
            return false;
        }
        self.stage = Stage::Parting;
        self.spread(self.me, &Departure::Left { collectives });
        true
    }

    pub(crate) fn has_left(&self) -> bool {
        self.stage == Stage::Parting
            && self.peers.iter().all(|(&rank, peer)| rank == self.me || !peer.is_open())
    }
}
