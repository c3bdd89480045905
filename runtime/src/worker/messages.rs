//! The program's messages: those that wait to be received, and the credit that bounds them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::Thread;

use super::Worker;
use super::peer::Peer;
use crate::Result;
use crate::base::limits::MAX_UNRECEIVED;
use crate::base::party::is_outsider;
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

/// Those of a job, or those of an endpoint.
#[derive(Default)]
pub(super) struct Messages {
    correspondents: BTreeMap<usize, Correspondent>,
    /// The number and the sender of each rank's oldest unread message.
    oldest: BTreeSet<(u64, usize)>,
}

/// A message that has been received, and the credit that is due to its sender, if any.
pub(super) struct Taken {
    sender: usize,
    data: Vec<u8>,
    credit: Option<usize>,
}

impl Messages {
    /// Numbers an arrival.
    pub(super) fn next_number() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    /// Takes credit for a message of `len` bytes, if `rank` has room.
    pub(super) fn reserve(&mut self, rank: usize, len: usize) -> bool {
        let sent = &mut self.correspondents.entry(rank).or_default().sent;
        let has_room = *sent + weight_of(len) <= MAX_UNRECEIVED;
        *sent += if has_room { weight_of(len) } else { 0 };
        has_room
    }

    /// False if its sender had no credit.
    fn accept(&mut self, rank: usize, data: Vec<u8>) -> bool {
        let (correspondent, number) = (self.correspondents.entry(rank).or_default(), Self::next_number());
        correspondent.arrived += weight_of(data.len());
        if correspondent.arrived > MAX_UNRECEIVED {
            return false;
        }
        if correspondent.unread.is_empty() {
            self.oldest.insert((number, rank));
        }
        correspondent.unread.push_back((number, data));
        true
    }

    /// The number of the oldest unread message.
    pub(super) fn oldest(&self) -> Option<u64> {
        Some(self.oldest.first()?.0)
    }

    /// The oldest message from `senders`, or from anyone.
    pub(super) fn take(&mut self, senders: Option<&[usize]>) -> Option<Taken> {
        let front = |rank: &usize| Some((self.correspondents.get(rank)?.unread.front()?.0, *rank));
        let (number, sender) = match senders {
            None => *self.oldest.first()?,
            Some(_) if self.oldest.is_empty() => return None,
            Some(ranks) => ranks.iter().filter_map(front).min()?,
        };
        let correspondent = self.correspondents.get_mut(&sender)?;
        let (_, data) = correspondent.unread.pop_front()?;
        self.oldest.remove(&(number, sender));
        self.oldest.extend(correspondent.unread.front().map(|&(next, _)| (next, sender)));
        correspondent.received += weight_of(data.len());
        // A sender that is out of credit is owed far more than this.
        let is_due = correspondent.received >= MAX_UNRECEIVED / 4;
        let credit = is_due.then(|| std::mem::take(&mut correspondent.received));
        correspondent.arrived -= credit.unwrap_or(0);
        Some(Taken { sender, data, credit })
    }

    /// For a sender that is gone. Says whether it is forgotten.
    pub(super) fn forget_if_all_read(&mut self, sender: usize) -> bool {
        let is_all_read = self.correspondents.get(&sender).is_none_or(|it| it.unread.is_empty());
        if is_all_read {
            self.correspondents.remove(&sender);
        }
        is_all_read
    }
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
        (self.peers.meet(rank).is_open && self.messages.reserve(rank, len)).then_some(Ok(()))
    }

    pub(crate) fn has_had_messages(&self) -> bool {
        !self.messages.correspondents.is_empty()
    }

    fn messages_of(&mut self, rank: usize) -> &mut Messages {
        if is_outsider(rank) { &mut self.endpoint.news.messages } else { &mut self.messages }
    }

    pub(super) fn take_credit(&mut self, rank: usize, weight: usize) {
        if let Some(correspondent) = self.messages_of(rank).correspondents.get_mut(&rank) {
            correspondent.sent = correspondent.sent.saturating_sub(weight);
        }
    }

    pub(super) fn collect_messages(&mut self, rank: usize) -> Result<(), Broken> {
        while let Some(data) = self.peers.get_mut(&rank).and_then(Peer::link).and_then(Link::next_message) {
            if self.is_guest(rank) || !self.messages_of(rank).accept(rank, data) {
                return Err(Broken::protocol("it sends messages without credit"));
            }
            self.endpoint.news.update_bell();
            self.wake_sleepers();
        }
        Ok(())
    }

    /// The oldest message from `senders`, or from any rank, with its sender.
    pub(crate) fn take_message(&mut self, senders: Option<&[usize]>) -> Option<(usize, Vec<u8>)> {
        self.messages.take(senders).map(|taken| self.give_credit(taken))
    }

    pub(super) fn give_credit(&mut self, Taken { sender, data, credit }: Taken) -> (usize, Vec<u8>) {
        if let Some(weight) = credit {
            self.send_control(sender, &ControlMessage::Received { weight });
        }
        (sender, data)
    }

    /// Has the next message, or other event of an endpoint, wake `thread`.
    pub(super) fn wake_for_news(&mut self, thread: Thread) {
        if self.sleepers.iter().all(|sleeper| sleeper.id() != thread.id()) {
            self.sleepers.push(thread);
        }
    }

    pub(super) fn stop_sleeping(&mut self, thread: &Thread) {
        self.sleepers.retain(|sleeper| sleeper.id() != thread.id());
    }

    pub(super) fn wake_sleepers(&mut self) {
        for sleeper in self.sleepers.drain(..) {
            sleeper.unpark();
        }
    }
}
