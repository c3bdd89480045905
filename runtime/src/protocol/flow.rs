//! Flows: the operations of one queue on one link. They keep their order, and take turns with the link's other flows.

use std::sync::atomic::{AtomicU32, Ordering};

/// An operation's number is its count on the link, times this, plus its flow's index.
const STRIDE: u64 = 16;

/// The last index stands for every flow at once.
const EVERY_FLOW: u64 = STRIDE - 1;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct FlowId(u8);

impl FlowId {
    /// That of chains and streams, which are ordered with their like.
    pub(crate) const SHARED: Self = Self(0);

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.0.into()
    }

    /// The number of this flow's operation that is the link's `count`th.
    #[inline(always)]
    pub(super) fn number(self, count: u64) -> u64 {
        count * STRIDE + u64::from(self.0)
    }

    /// A number that covers only this flow's part of the operations that `number` covers.
    pub(crate) fn narrow(self, number: u64) -> u64 {
        self.number(number / STRIDE)
    }
}

/// The number that covers a link's first `count` operations, whatever their flows.
pub(super) fn number_of_all(count: u64) -> u64 {
    count * STRIDE + EVERY_FLOW
}

/// The count in an operation's number, and which of a link's `flows` it covers.
pub(super) fn decode(number: u64, flows: usize) -> (u64, std::ops::Range<usize>) {
    let covered = match number % STRIDE {
        EVERY_FLOW => 0..flows,
        index => flows.min(index as usize)..flows.min(index as usize + 1),
    };
    (number / STRIDE, covered)
}

/// How many of this process's queues have each flow after the shared one.
static USERS: [AtomicU32; EVERY_FLOW as usize - 1] = [const { AtomicU32::new(0) }; EVERY_FLOW as usize - 1];

/// A queue's hold on a flow. Queues share one only when there are more of them than flows, which costs fairness alone.
pub(crate) struct FlowLease(FlowId);

impl FlowLease {
    pub(crate) fn new() -> Self {
        loop {
            let counts = USERS.iter().map(|users| users.load(Ordering::Relaxed));
            let (fewest, place) = counts.zip(0..).min().unwrap_or_default();
            let users = &USERS[usize::from(place)];
            if users.compare_exchange(fewest, fewest + 1, Ordering::Relaxed, Ordering::Relaxed).is_ok() {
                return Self(FlowId(place + 1));
            }
        }
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> FlowId {
        self.0
    }
}

impl Clone for FlowLease {
    fn clone(&self) -> Self {
        USERS[self.0.index() - 1].fetch_add(1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl Drop for FlowLease {
    fn drop(&mut self) {
        USERS[self.0.index() - 1].fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
impl FlowId {
    pub(super) const OTHER: Self = Self(1);
}
