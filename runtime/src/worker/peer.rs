//! What the worker keeps for each rank that it has had dealings with.

use std::collections::BTreeMap;
use std::time::Duration;

use super::dedicated::ExtraLink;
use super::failover::Failover;
use super::imports::Import;
use crate::base::counters::{Count, Traffic};
use crate::control::message::ControlMessage;
use crate::protocol::{Completed, Link};
use crate::{Error, Transport};

#[derive(Default)]
pub(super) enum Connection {
    #[default]
    None,
    Linked(Box<Link>),
    Closed(Completed),
}

#[derive(Default)]
pub(super) struct Peer {
    pub(super) connection: Connection,
    pub(super) extra: Option<ExtraLink>,
    pub(super) failover: Failover,
    /// On a dedicated worker: why the rank has gone.
    pub(super) error: Option<Error>,
    /// Whether the other end has taken the link up. Until then, the link may yet be replaced by another.
    pub(super) is_open: bool,
    /// The control messages that wait for an open link.
    unsent: Vec<Vec<u8>>,
    /// Whether its socket has had an event since it was last read.
    pub(super) readable: bool,
    /// Whether it is among the links that a turn visits.
    pub(super) is_active: bool,
    /// Whether it has been sent a control message or waited for, and its latest operation, at the last timer.
    pub(super) is_in_use: bool,
    last_seen_operation: u64,
    /// Whether this rank has ever mapped GPU memory that the peer may not free under it.
    pub(super) was_mapped: bool,
    /// The latest operation that was a chain's signal.
    pub(super) last_chain_signal: u64,
    /// What chains have stored and loaded on its memory, and what its link had carried when it closed.
    pub(super) stored: Count,
    pub(super) past_traffic: Option<(Transport, Traffic)>,
    pub(super) imports: BTreeMap<u64, Import>,
}

impl Peer {
    #[inline(always)]
    pub(super) fn link(&mut self) -> Option<&mut Link> {
        match &mut self.connection {
            Connection::Linked(link) => Some(link),
            _ => None,
        }
    }

    pub(super) fn failover_and_link(&mut self) -> Option<(&mut Failover, &mut Link)> {
        let Connection::Linked(link) = &mut self.connection else { return None };
        Some((&mut self.failover, link))
    }

    /// Whether its process has been running since the last call, if there is a link.
    pub(super) fn take_sign_of_life(&mut self, timeout: Duration) -> Option<bool> {
        Some(self.link()?.take_sign_of_life() || self.failover.is_in_touch(timeout))
    }

    pub(super) fn take_link(&mut self) -> Option<Box<Link>> {
        match std::mem::take(&mut self.connection) {
            Connection::Linked(link) => Some(link),
            other => {
                self.connection = other;
                None
            }
        }
    }

    pub(super) fn open(&mut self) {
        if let Connection::Linked(link) = &mut self.connection {
            self.is_open = true;
            for message in self.unsent.drain(..) {
                link.send_control(&message);
            }
        }
    }

    pub(super) fn send(&mut self, message: &ControlMessage) {
        self.is_in_use = true;
        match &mut self.connection {
            Connection::Linked(link) if self.is_open => link.send_control(&message.encode()),
            Connection::Linked(_) | Connection::None => self.unsent.push(message.encode()),
            Connection::Closed(_) => {}
        }
    }

    /// Whether this rank has sent it something since the last call, or is waiting for it.
    pub(super) fn take_use(&mut self) -> bool {
        let Connection::Linked(link) = &mut self.connection else { return false };
        let latest = link.initiator().submitted();
        let has_submitted = std::mem::replace(&mut self.last_seen_operation, latest) != latest;
        let is_in_use = std::mem::take(&mut self.is_in_use) || has_submitted || !link.is_at_rest();
        if !is_in_use {
            link.shrink();
        }
        is_in_use
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Staging;
    use crate::memory::Registry;
    use crate::transport::{AnyPipe, Loopback};

    #[test]
    fn control_messages_wait_for_a_link_that_the_other_end_has_taken_up() {
        let (mut peer, staging) = (Peer::default(), &mut Staging::default());
        let messages = [1, 2].map(|region| ControlMessage::Retire { region });
        let new_link = || Connection::Linked(Box::new(Link::new(AnyPipe::new(Loopback::default()))));
        peer.send(&messages[0]);
        peer.connection = new_link();
        peer.send(&messages[1]);
        peer.connection = new_link();
        peer.open();

        let link = peer.link().unwrap();
        link.transmit(staging).unwrap();
        link.receive(&Registry::new(), staging).unwrap();
        assert!(std::iter::from_fn(|| link.next_control()).eq(messages.iter().map(ControlMessage::encode)));
    }
}
