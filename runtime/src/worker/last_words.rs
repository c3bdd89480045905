//! Keeps news of an end from overtaking what was sent before it.
//!
//! Such news goes by other links than the data, or passes the operations that wait on its own.

use std::os::fd::{BorrowedFd, OwnedFd};

use persica_kernel_shim::fork::private_socket;

use super::Worker;
use super::peer::Peer;
use crate::control::machine::Message;
use crate::control::message::ControlMessage;
use crate::protocol::{Completion, FlowId};

/// Enough reads to empty a socket's buffer. A rank that counts as lost may still be sending.
const MOST_READS: usize = 256;

#[derive(Default)]
pub(super) struct LastWords {
    /// Control messages, each with the rank and the operation that it has to follow.
    held: Vec<(usize, u64, ControlMessage)>,
    /// The sockets of ranks that were cut off on another's word. Such a rank may be alive, with the reason stuck behind
    /// data. It would take a close for this rank's end, and say so to those that still listen to it.
    kept_open: Vec<OwnedFd>,
    is_reading: bool,
}

impl LastWords {
    pub(super) fn holds_messages(&self) -> bool {
        !self.held.is_empty()
    }
}

impl Worker {
    /// Sends `message` once all that `flow` has sent to `rank` is in place.
    pub(super) fn send_control_after(&mut self, rank: usize, flow: FlowId, message: ControlMessage) {
        match self.peers.get_mut(&rank).and_then(Peer::link) {
            Some(link) => {
                let last = flow.narrow(link.initiator().submitted());
                link.request_flush(last, Completion::Remote);
                self.last_words.held.push((rank, last, message));
            }
            None => self.send_control(rank, &message),
        }
    }

    pub(super) fn send_held_messages(&mut self) -> bool {
        let mut held = std::mem::take(&mut self.last_words.held);
        let before = held.len();
        held.retain(|(rank, last, message)| {
            let link = self.peers.get_mut(rank).and_then(Peer::link);
            let waits = link.is_some_and(|link| !link.initiator().has_reached(*last, Completion::Remote));
            if !waits {
                self.send_control(*rank, message);
            }
            waits
        });
        self.last_words.held = held;
        self.last_words.held.len() < before
    }

    /// Carries out the operations that have arrived on a link that is about to end.
    pub(super) fn take_last_operations(&mut self, index: usize) {
        if index == self.me || self.failure.is_some() {
            return;
        }
        self.take_woken_links();
        let Some(link) = self.peers.get_mut(&index).and_then(Peer::link) else { return };
        let reads =
            (0..MOST_READS).take_while(|_| link.receive(&self.regions, &mut self.staging) == Ok(true));
        if reads.count() > 0 {
            // This takes in the last acknowledgements.
            let _ = link.transmit(&mut self.staging);
            let _ = self.collect_messages(index);
        }
    }

    /// Comes before the state machine hears `message` from `sender`. If that reports ranks as lost, they are heard out
    /// first: they may have sent data, or word that it is the sender who is lost.
    pub(super) fn hear_out_the_lost(&mut self, sender: usize, message: &Message) {
        let Message::Lost(losses) = message else { return };
        for rank in losses.iter().map(|loss| loss.rank) {
            if rank >= self.size || self.error_for(rank).is_some() || self.error_for(sender).is_some() {
                continue;
            }
            self.take_last_operations(rank);
            if rank == sender || rank == self.me {
                continue;
            }
            if !std::mem::replace(&mut self.last_words.is_reading, true) {
                // A link that breaks the protocol is about to end anyway.
                let _ = self.read_control(rank);
                self.last_words.is_reading = false;
            }
            if self.error_for(sender).is_none()
                && let Some(link) = self.peers.get_mut(&rank).and_then(Peer::link)
            {
                let copy = |socket: BorrowedFd<'_>| private_socket(|| socket.try_clone_to_owned()).ok();
                self.last_words.kept_open.extend(link.pipe().connections().into_iter().filter_map(copy));
            }
        }
    }
}
