//! The connection manager and the links, as far as the state machine can tell.
//!
//! A pair gets at most one link at a time. Its two ends hear of it at different moments, and each direction keeps
//! its order. Every step takes a random time, and so does the report of a dial that has failed.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::world::{Happening, State, World};
use super::{TIMEOUT, millis};
use crate::bootstrap::NoLink;
use crate::control::machine::{Event, Message};

/// What a frame adds to a control message, and what each end sends to set a link up.
const FRAME_BYTES: usize = 32;
const HANDSHAKE_BYTES: usize = 110;

#[derive(Debug)]
pub(super) enum Packet {
    Control(Message),
    /// Anything that the program sends.
    Data,
    HangUp,
}

/// One rank's end of a link. The other end's index differs in the lowest bit.
#[derive(Default)]
pub(super) struct End {
    pub(super) rank: usize,
    /// When the latest packet for this end arrives.
    last_arrival: Duration,
    is_closed: bool,
    /// Whether packets for this end vanish.
    is_cut: bool,
    pub(super) was_heard: bool,
    pub(super) is_in_use: bool,
}

#[derive(Default)]
pub(super) struct Network {
    pub(super) ends: Vec<End>,
    /// For a rank and its peer, the rank's end of the link that their connection managers have settled on.
    claimed: HashMap<(usize, usize), usize>,
    /// Callers and callees between which a firewall refuses calls.
    pub(super) firewalls: HashSet<(usize, usize)>,
}

impl World {
    /// Mostly a network's latency, and now and then that of a thread which has lost its core.
    pub(super) fn delay(&mut self) -> Duration {
        let longest = if self.rng.u8(..32) == 0 { self.longest_delay } else { millis(1) / 4 };
        Duration::from_micros(self.rng.u64(10..=longest.as_micros() as u64))
    }

    pub(super) fn dial(&mut self, caller: usize, callee: usize) {
        self.dials += 1;
        let (delay, attempt) = (self.delay(), self.dials);
        self.ranks[caller].dials.insert(callee, attempt);
        self.after(delay, callee, Happening::Call { caller, attempt });
        self.after(TIMEOUT, caller, Happening::DialEnds { callee, attempt });
    }

    pub(super) fn answer(&mut self, callee: usize, caller: usize, attempt: u64) {
        let claimed = &self.network.claimed;
        let is_linked = claimed.contains_key(&(caller, callee)) || claimed.contains_key(&(callee, caller));
        if self.ranks[callee].state == State::Ended || self.network.firewalls.contains(&(caller, callee)) {
            let delay = self.delay();
            self.after(delay, caller, Happening::DialEnds { callee, attempt });
        } else if !is_linked && self.ranks[caller].dials.get(&callee) == Some(&attempt) {
            for (rank, peer) in [(caller, callee), (callee, caller)] {
                let (end, delay) = (self.network.ends.len(), self.delay());
                self.network.ends.push(End { rank, last_arrival: self.now + delay, ..End::default() });
                self.network.claimed.insert((rank, peer), end);
                self.ranks[rank].dials.remove(&peer);
                self.ranks[rank].sent_bytes += HANDSHAKE_BYTES;
                self.after(delay, rank, Happening::Connected { end });
            }
        }
    }

    pub(super) fn end_dial(&mut self, caller: usize, callee: usize, attempt: u64) {
        if self.ranks[caller].dials.get(&callee) == Some(&attempt) {
            self.ranks[caller].dials.remove(&callee);
            if !self.network.claimed.contains_key(&(caller, callee)) {
                let (delay, why) = (self.delay(), NoLink::Peer("it cannot be dialled".into()));
                self.after(delay, caller, Happening::Event(Event::DialFailed { rank: callee, why }));
            }
        }
    }

    pub(super) fn connect(&mut self, rank: usize, end: usize) {
        if self.ranks[rank].state == State::Ended {
            return self.hang_up(end);
        }
        let peer = self.network.ends[end ^ 1].rank;
        assert!(self.ranks[rank].links.insert(peer, end).is_none());
        self.handle(rank, Event::Connected { rank: peer, is_local: self.share_a_host(rank, peer) });
    }

    pub(super) fn send(&mut self, rank: usize, peer: usize, packet: Packet) {
        let process = &mut self.ranks[rank];
        let end = *process.links.get(&peer).unwrap_or_else(|| panic!("rank {rank} has no link to {peer}"));
        if let Packet::Control(message) = &packet {
            let size = postcard::serialize_with_flavor(message, postcard::ser_flavors::Size::default());
            process.sent_bytes += FRAME_BYTES + size.unwrap();
            process.sends += 1;
        } else {
            self.network.ends[end].is_in_use = true;
        }
        self.transmit(end ^ 1, packet);
    }

    fn transmit(&mut self, end: usize, packet: Packet) {
        let arrival = self.now + self.delay();
        let End { rank, last_arrival, .. } = &mut self.network.ends[end];
        *last_arrival = arrival.max(*last_arrival);
        let (rank, delay) = (*rank, *last_arrival - self.now);
        self.after(delay, rank, Happening::Arrival { end, packet });
    }

    pub(super) fn arrive(&mut self, rank: usize, end: usize, packet: Packet) {
        let peer = self.network.ends[end ^ 1].rank;
        let end = &mut self.network.ends[end];
        if end.is_closed || end.is_cut {
            return;
        }
        end.was_heard = true;
        match packet {
            Packet::Control(message) => self.handle(rank, Event::Received { rank: peer, message }),
            Packet::Data => self.count_delivery(peer, rank),
            Packet::HangUp => self.handle(rank, Event::HungUp(peer)),
        }
    }

    pub(super) fn hang_up(&mut self, end: usize) {
        self.network.ends[end].is_closed = true;
        self.transmit(end ^ 1, Packet::HangUp);
    }

    pub(super) fn close(&mut self, rank: usize, peer: usize) {
        if let Some(end) = self.ranks[rank].links.remove(&peer) {
            self.hang_up(end);
        }
    }

    pub(super) fn unlink(&mut self, rank: usize, peer: usize) {
        self.close(rank, peer);
        self.network.claimed.remove(&(rank, peer));
    }

    /// Packets from `from` to `to` vanish from now on. False if the two have no link.
    pub(super) fn cut(&mut self, from: usize, to: usize) -> bool {
        let Some(&end) = self.network.claimed.get(&(to, from)) else { return false };
        self.network.ends[end].is_cut = true;
        true
    }

    /// Both ends find the link closed, and what was on its way is lost.
    pub(super) fn reset(&mut self, pair: [usize; 2]) -> bool {
        let [a, b] = pair;
        if !self.ranks[a].links.contains_key(&b) || !self.ranks[b].links.contains_key(&a) {
            return false;
        }
        for (rank, peer) in [(a, b), (b, a)] {
            self.cut(peer, rank);
            let (end, delay) = (self.ranks[rank].links[&peer], self.delay());
            self.after(delay, rank, Happening::Reset { end });
        }
        true
    }

    pub(super) fn notice_reset(&mut self, rank: usize, end: usize) {
        if !self.network.ends[end].is_closed {
            self.handle(rank, Event::HungUp(self.network.ends[end ^ 1].rank));
        }
    }
}
