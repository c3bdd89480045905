//! The program's messages: those that wait to be received, and the credit that bounds them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::thread::Thread;

use super::Worker;
use super::peer::Peer;
use crate::Result;
use crate::base::limits::MAX_UNRECEIVED;
use crate::control::machine::Event;
use crate::control::message::ControlMessage;
use crate::protocol::Link;
use crate::transport::Broken;

/// What a message weighs beyond its bytes, so that empty ones are bounded too.
const OVERHEAD: usize = 64;

fn weight_of(len: usize) -> usize {
    len + OVERHEAD
}

#[derive(Default)]
struct Correspondent {
    /// Each with its number among all arrivals.
    unread: VecDeque<(u64, Vec<u8>)>,
    /// The weight of its messages for which it has not had credit, and how much of that has been received.
    arrived: usize,
    received: usize,
    /// The weight of this rank's for which no credit has come.
    sent: usize,
}

#[derive(Default)]
pub(super) struct Messages {
    correspondents: BTreeMap<usize, Correspondent>,
    /// The number and the sender of each rank's oldest unread message.
    oldest: BTreeSet<(u64, usize)>,
    arrivals: u64,
    sleepers: Vec<Thread>,
}

impl Worker {
    /// Dials the rank if this is the first use of it.
    pub(crate) fn expect_to_send(&mut self, rank: usize) {
        if self.error_for(rank).is_none() && !self.peers.meet(rank).is_open {
            self.tell_control(Event::Needed(rank));
        }
    }

    /// Takes credit for a message of `len` bytes, once there is a link and the rank has room.
    pub(crate) fn reserve_message(&mut self, rank: usize, len: usize) -> Option<Result<()>> {
        if let Some(error) = self.error_for_awaited(rank) {
            return Some(Err(error));
        }
        let sent = &mut self.messages.correspondents.entry(rank).or_default().sent;
        if !self.peers.meet(rank).is_open || *sent + weight_of(len) > MAX_UNRECEIVED {
            return None;
        }
        *sent += weight_of(len);
        Some(Ok(()))
    }

    pub(crate) fn has_had_messages(&self) -> bool {
        !self.messages.correspondents.is_empty()
    }

    pub(super) fn take_credit(&mut self, rank: usize, weight: usize) {
        if let Some(correspondent) = self.messages.correspondents.get_mut(&rank) {
            correspondent.sent = correspondent.sent.saturating_sub(weight);
        }
    }

    pub(super) fn collect_messages(&mut self, rank: usize) -> Result<(), Broken> {
        while let Some(data) = self.peers.get_mut(&rank).and_then(Peer::link).and_then(Link::next_message) {
            let Messages { correspondents, oldest, arrivals, sleepers } = &mut self.messages;
            let correspondent = correspondents.entry(rank).or_default();
            correspondent.arrived += weight_of(data.len());
            if correspondent.arrived > MAX_UNRECEIVED || rank >= self.size {
                return Err(Broken::protocol("it sends messages without credit"));
            }
            *arrivals += 1;
            if correspondent.unread.is_empty() {
                oldest.insert((*arrivals, rank));
            }
            correspondent.unread.push_back((*arrivals, data));
            for sleeper in sleepers.drain(..) {
                sleeper.unpark();
            }
        }
        Ok(())
    }

    /// The oldest message from `senders`, or from any rank, with its sender.
    pub(crate) fn take_message(&mut self, senders: Option<&[usize]>) -> Option<(usize, Vec<u8>)> {
        let Messages { correspondents, oldest, .. } = &mut self.messages;
        let front = |rank: &usize| Some((correspondents.get(rank)?.unread.front()?.0, *rank));
        let (number, rank) = match senders {
            None => *oldest.first()?,
            Some(_) if oldest.is_empty() => return None,
            Some(ranks) => ranks.iter().filter_map(front).min()?,
        };
        let correspondent = correspondents.get_mut(&rank)?;
        let (_, data) = correspondent.unread.pop_front()?;
        oldest.remove(&(number, rank));
        oldest.extend(correspondent.unread.front().map(|&(next, _)| (next, rank)));
        correspondent.received += weight_of(data.len());
        // A sender that is out of credit is owed far more than this.
        if correspondent.received >= MAX_UNRECEIVED / 4 {
            let weight = std::mem::take(&mut correspondent.received);
            correspondent.arrived -= weight;
            self.send_control(rank, &ControlMessage::Received { weight });
        }
        Some((rank, data))
    }

    /// Has the next message wake `thread`.
    pub(crate) fn wake_for_message(&mut self, thread: Thread) {
        if self.messages.sleepers.iter().all(|sleeper| sleeper.id() != thread.id()) {
            self.messages.sleepers.push(thread);
        }
    }
}
