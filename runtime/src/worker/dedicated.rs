//! Dedicated workers, which queues have to themselves, and the default worker's side of them.
//!
//! A dedicated worker only initiates. It has a link of its own to each rank that it uses, whose other end is that
//! rank's default worker. There it is a *guest*: a peer whose index lies beyond the job's ranks. It attaches regions
//! over its own link, so an owner retires them from it as from any importer, and no worker waits for another.
//!
//! Membership stays with the default worker, which passes on who has gone. A dedicated worker's own state machine is
//! never started, and only keeps time. A link of either kind that fails for good is a loss of the rank at its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Worker;
use super::inbox::{Inbox, Notice};
use crate::Error;
use crate::base::party::is_outsider;
use crate::bootstrap::{ConnectionManager, Dialler, NoLink};
use crate::control::machine::{Event, LinkWatch, Message};
use crate::control::message::ControlMessage;
use crate::transport::{AnyPipe, Broken};

pub(super) enum Role {
    /// With the inboxes of the rank's dedicated workers.
    Default(Vec<Arc<Inbox>>),
    /// With the default worker's inbox and its way to call other ranks.
    Dedicated(Arc<Inbox>, Option<Dialler>),
}

/// What either end keeps of a dedicated worker's link or an outsider's, which the state machine does not know.
pub(super) struct ExtraLink {
    pub(super) rank: usize,
    /// The number of the dedicated worker.
    pub(super) worker: u32,
    watch: LinkWatch,
}

impl ExtraLink {
    pub(super) fn silence(&self) -> Duration {
        self.watch.silence()
    }
}

impl Worker {
    /// Makes `other`, which is new, a dedicated worker of this one's rank.
    pub(crate) fn adopt(&mut self, other: &mut Self, number: u32) {
        let dialler = self.dialler();
        if let Role::Default(inboxes) = &mut self.role {
            inboxes.push(Arc::clone(&other.inbox));
            other.role = Role::Dedicated(Arc::clone(&self.inbox), dialler);
            other.number = number;
        }
    }

    pub(crate) fn dialler(&self) -> Option<Dialler> {
        match &self.role {
            Role::Default(_) => self.connection_manager.as_ref().map(ConnectionManager::dialler),
            Role::Dedicated(_, dialler) => dialler.clone(),
        }
    }

    /// Takes a link between a dedicated worker and a default one, of which this is either, or one to an outsider.
    pub(crate) fn add_extra_link(&mut self, rank: usize, worker: u32, pipe: AnyPipe) -> Result<(), NoLink> {
        if let Some(error) = self.error_for(rank) {
            return Err(NoLink::Peer(error.to_string()));
        }
        let index = match self.role {
            Role::Default(_) if !is_outsider(rank) => self.peers.next_index().max(self.size),
            Role::Default(_) | Role::Dedicated(..) => rank,
        };
        self.add_link(index, pipe)?;
        let peer = self.peers.meet(index);
        peer.extra = Some(ExtraLink { rank, worker, watch: self.control.watch_link() });
        peer.open();
        Ok(())
    }

    pub(super) fn is_guest(&self, index: usize) -> bool {
        index >= self.size && !is_outsider(index)
    }

    pub(crate) fn has_imports(&self) -> bool {
        self.peers.values().any(|peer| !peer.imports.is_empty())
    }

    pub(super) fn receive_membership(&mut self, index: usize, message: Message) {
        if is_outsider(index) && matches!(message, Message::Goodbye) {
            return self.lose_outsider(index, "it has closed the connection");
        }
        let peer = self.peers.meet(index);
        match &mut peer.extra {
            None => {
                self.hear_out_the_lost(index, &message);
                self.tell_control(Event::Received { rank: index, message });
            }
            Some(extra) => {
                if let (Some(answer), Some(link)) = (extra.watch.receive(&message), peer.link()) {
                    link.send_control(&ControlMessage::Membership(answer).encode());
                }
            }
        }
    }

    pub(super) fn watch_extra_links(&mut self, now: Instant) {
        let mut silent = Vec::new();
        for (&index, peer) in self.peers.iter_mut().filter(|(_, peer)| peer.extra.is_some()) {
            let is_in_use = peer.take_use();
            let Some(was_heard) = peer.take_sign_of_life(self.control.timeout()) else { continue };
            let verdict = peer.extra.as_mut().map(|extra| extra.watch.tick(now, was_heard, is_in_use));
            match (verdict, peer.link()) {
                (Some(Ok(Some(message))), Some(link)) => {
                    link.send_control(&ControlMessage::Membership(message).encode());
                }
                (Some(Err(cause)), _) => silent.push((index, cause)),
                _ => {}
            }
        }
        for (index, cause) in silent {
            self.give_up_link(index, Broken::Failed(cause));
        }
    }

    pub(super) fn extra_link_broke(&mut self, index: usize, rank: usize, broken: Broken) {
        // A rank that leaves closes its guests' links only after the default worker has passed the news on.
        self.read_notices();
        let cause = broken.to_string();
        match &self.role {
            Role::Dedicated(default, _) => {
                default.post(Notice::LinkFailed { rank, cause: cause.clone() });
                self.peers.meet(rank).error.get_or_insert(Error::PeerLost { rank, cause });
            }
            // A guest that is still there finds its link closed, and reports that itself.
            Role::Default(_) if broken == Broken::HungUp => {}
            Role::Default(_) => self.tell_control(Event::ExtraLinkFailed { rank, cause }),
        }
        self.close_extra_link(index);
    }

    /// Nothing is mapped over such a link, so its end frees memory as that of a process would.
    fn close_extra_link(&mut self, index: usize) {
        self.close(index, true);
    }

    /// Cuts off the dedicated workers of the ranks for which `has_gone` holds.
    pub(super) fn close_guests(&mut self, has_gone: impl Fn(usize) -> bool) {
        let guests = self.linked.iter().copied().filter(|&index| self.is_guest(index));
        let rank_of = |index: &usize| Some(self.peers.get(index)?.extra.as_ref()?.rank);
        for index in Vec::from_iter(guests.filter(|index| rank_of(index).is_some_and(&has_gone))) {
            self.close_extra_link(index);
        }
    }

    pub(super) fn tell_dedicated_workers(&self, notice: &Notice) {
        if let Role::Default(inboxes) = &self.role {
            for inbox in inboxes {
                inbox.post(notice.clone());
            }
        }
    }

    pub(super) fn read_notices(&mut self) {
        for notice in self.inbox.take() {
            match notice {
                Notice::Gone { rank, error } => {
                    self.peers.meet(rank).error.get_or_insert(error);
                    self.close_extra_link(rank);
                }
                Notice::Failed(error) => {
                    self.failure.get_or_insert(error);
                    for rank in Vec::from_iter(self.peers.iter().map(|(&rank, _)| rank)) {
                        self.close_extra_link(rank);
                    }
                }
                Notice::SourceRetired => self.release_sources(),
                Notice::LinkFailed { rank, cause } => {
                    self.tell_control(Event::ExtraLinkFailed { rank, cause })
                }
            }
        }
    }
}
