//! The links that a turn visits. One that has been idle for a while is parked, and costs nothing until it is woken: by
//! this rank's own work, by a completion, or by its socket.

use super::Worker;
use super::pace::Time;
use crate::Transport;

/// How long an idle link is still visited. Waking one takes a lock and, for a ring, a system call at each end.
const LINGER: Time = 1_000_000;

/// Up to so many TCP links are read directly, which saves a system call on every message.
const READ_DIRECTLY: usize = 2;

/// Up to so many rings are never parked. Looking at them costs less than watching their sockets.
const POLLED_RINGS: usize = 8;

#[derive(Default)]
pub(super) struct ActiveLinks {
    /// Each with the time at which to consider parking it.
    ranks: Vec<(usize, Time)>,
    /// How many links of these kinds there are, active or not. The link to itself counts as a ring.
    tcp_links: usize,
    rings: usize,
}

impl ActiveLinks {
    pub(super) fn count_link(&mut self, transport: Transport, change: isize) {
        match transport {
            Transport::Tcp => self.tcp_links = self.tcp_links.saturating_add_signed(change),
            Transport::Shm => self.rings = self.rings.saturating_add_signed(change),
            Transport::Verbs | Transport::Libfabric => {}
        }
    }

    pub(super) fn ranks(&self) -> impl Iterator<Item = usize> {
        self.ranks.iter().map(|&(rank, _)| rank)
    }

    pub(super) fn has_tcp(&self) -> bool {
        self.tcp_links > 0
    }

    pub(super) fn reads_tcp_directly(&self) -> bool {
        self.tcp_links <= READ_DIRECTLY
    }

    /// Whether a parked link's data may be announced only by its socket.
    pub(super) fn needs_events(&self) -> bool {
        !self.reads_tcp_directly() || self.rings > POLLED_RINGS
    }

    fn always_visits(&self, transport: Transport) -> bool {
        match transport {
            Transport::Tcp => self.reads_tcp_directly(),
            Transport::Shm => self.rings <= POLLED_RINGS,
            Transport::Verbs | Transport::Libfabric => false,
        }
    }
}

impl Worker {
    /// Polls the NICs, and adds the links that have been woken.
    pub(super) fn take_woken_links(&mut self) {
        self.interface.poll(|rank| {
            if self.peers.get_mut(&rank).is_some_and(|peer| !std::mem::replace(&mut peer.is_active, true)) {
                self.active.ranks.push((rank, self.pace.now() + LINGER));
            }
        });
    }

    pub(super) fn serve_active_links(&mut self, read_tcp: bool) -> bool {
        self.take_woken_links();
        let now = self.pace.now();
        let mut progress = false;
        let mut index = 0;
        while let Some(&(rank, idle_at)) = self.active.ranks.get(index) {
            let has_worked = self.serve(rank, read_tcp);
            if !has_worked && now >= idle_at && self.park(rank) {
                self.active.ranks.swap_remove(index);
                continue;
            }
            if has_worked || now >= idle_at {
                self.active.ranks[index].1 = now + LINGER;
            }
            progress |= has_worked;
            index += 1;
        }
        progress
    }

    fn park(&mut self, rank: usize) -> bool {
        let Some(peer) = self.peers.get_mut(&rank) else { return true };
        let is_parked = peer.link().is_none_or(|link| {
            (rank == self.me || !self.active.always_visits(link.transport())) && link.park()
        });
        peer.is_active = !is_parked;
        is_parked
    }

    /// Has any new work raise an event, and says whether there is none yet. Parked links are armed already.
    pub(super) fn arm_links(&mut self) -> bool {
        let are_armed = self.active.ranks.iter().all(|(rank, _)| {
            let link = self.peers.get_mut(rank).and_then(|peer| peer.link());
            link.is_none_or(|link| link.is_quiet() && link.pipe().arm())
        });
        are_armed && !self.interface.has_woken() && self.interface.arm()
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::Settings;
    use crate::base::twin::Tag;
    use crate::bootstrap::fuzzing::directory;
    use crate::fuzzing::Script;
    use crate::transport::{AnyPipe, Interface};

    #[test]
    fn a_turn_visits_only_the_links_that_have_had_work() {
        const RANKS: usize = 32;
        for transport in [Transport::Shm, Transport::Tcp] {
            let mut worker =
                Worker::new(&directory(RANKS), &Settings::default(), Tag::fresh(), Interface::default())
                    .unwrap();
            let peers = Vec::from_iter((0..RANKS).map(|_| Script::new(transport, usize::MAX)));
            let me = worker.me;
            for rank in (0..RANKS).filter(|&rank| rank != me) {
                assert!(worker.add_link(rank, AnyPipe::new(peers[rank].clone())).is_ok());
            }
            let started = Instant::now();
            let visited_after = |worker: &mut Worker, milliseconds| {
                worker.pace.advance_to(started + Duration::from_millis(milliseconds));
                worker.serve_active_links(false);
                Vec::from_iter(worker.active.ranks.iter().map(|&(rank, _)| rank))
            };
            assert_eq!(visited_after(&mut worker, 0).len(), RANKS);
            assert_eq!(visited_after(&mut worker, 2), []);

            worker.peers.meet(7).link().unwrap().send_control(b"hello");
            assert_eq!(visited_after(&mut worker, 4), [7]);
            assert!(peers[7].sent().ends_with(b"hello"));
            assert_eq!(visited_after(&mut worker, 6), []);
        }
    }
}
