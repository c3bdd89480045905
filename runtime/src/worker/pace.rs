//! How often the worker looks where: a system call is made only as often as it is likely to find something.

use std::time::Instant;

use crate::Transport;

/// Nanoseconds. Arithmetic on `Instant` would be a quarter of an idle poll.
pub(super) type Time = u64;

/// How long after traffic the next is expected at any moment.
const EAGER_FOR: Time = 1_000_000;

/// Otherwise sockets that carry or announce data are looked at this often, and the others this often.
const SOCKETS_EVERY: Time = 10_000;
const EVENTS_EVERY: Time = 500_000;

/// All times count from `epoch`.
pub(super) struct Pace {
    epoch: Instant,
    now: Time,
    network_eager_until: Time,
    rings_eager_until: Time,
    next_sockets: Time,
    next_events: Time,
}

impl Pace {
    pub(super) fn new(epoch: Instant) -> Self {
        Self { epoch, now: 0, network_eager_until: 0, rings_eager_until: 0, next_sockets: 0, next_events: 0 }
    }

    pub(super) fn advance_to(&mut self, now: Instant) {
        self.now = (now - self.epoch).as_nanos() as Time;
    }

    pub(super) fn now(&self) -> Time {
        self.now
    }

    pub(super) fn count_traffic(&mut self, transport: Transport) {
        match transport {
            Transport::Shm => self.rings_eager_until = self.now + EAGER_FOR,
            Transport::Tcp | Transport::Verbs | Transport::Libfabric => {
                self.network_eager_until = self.now + EAGER_FOR
            }
        }
    }

    pub(super) fn has_just_had_traffic(&self) -> bool {
        self.network_eager_until.max(self.rings_eager_until) == self.now + EAGER_FOR
    }

    pub(super) fn expects_network(&self) -> bool {
        self.now < self.network_eager_until
    }

    pub(super) fn expects_rings(&self) -> bool {
        self.now < self.rings_eager_until
    }

    pub(super) fn takes_socket_turn(&mut self, is_wanted: bool) -> bool {
        take_turn(self.now, &mut self.next_sockets, SOCKETS_EVERY, is_wanted)
    }

    pub(super) fn takes_events_turn(&mut self, is_wanted: bool) -> bool {
        take_turn(self.now, &mut self.next_events, EVENTS_EVERY, is_wanted)
    }
}

fn take_turn(now: Time, next: &mut Time, every: Time, is_wanted: bool) -> bool {
    let is_taken = is_wanted || now >= *next;
    if is_taken {
        *next = now + every;
    }
    is_taken
}
