//! Work in the order in which it must leave, with GPU sources copied to slots ahead of their turn.
//!
//! This is the sending half of the staging pipeline: while one slot is on the wire, the GPU fills the next.

use std::collections::VecDeque;

use super::outbox::{Reach, Target, Wire};
use crate::gpu::{Pool, Staging};
use crate::memory::Extent;

/// The most of a pool that one backlog fills ahead, so that a slow peer leaves some for the others.
const SHARE: usize = Staging::POOL_WEIGHT * 3 / 4;

/// While no more than this many bytes are on their way to slots, they wait for each other and share a write.
const TOGETHER: usize = 256 << 10;

#[derive(Clone)]
pub(crate) enum Cargo<Other> {
    Bytes { from: Extent, to: Target },
    Other(Other),
}

/// The GPU copy that fills a slot, and the slot's length and weight. All are 0 for work that needs none.
#[derive(Clone, Copy, Default)]
struct Filling {
    copy: u64,
    len: usize,
    weight: usize,
}

pub(super) struct Backlog<Other> {
    /// All of it comes before `waiting`.
    ahead: VecDeque<(Filling, Cargo<Other>)>,
    /// The latest copy, and the sums over all that is ahead.
    filling: Filling,
    waiting: VecDeque<Cargo<Other>>,
}

impl<Other> Default for Backlog<Other> {
    fn default() -> Self {
        Self { ahead: VecDeque::new(), filling: Filling::default(), waiting: VecDeque::new() }
    }
}

fn needs_slots(from: &Extent, to: &Target, wire: &mut Wire) -> bool {
    match to.reach {
        Reach::Ipc(_) => false,
        Reach::Nic(..) => !wire.reaches(from),
        // Only the GPU can pack its own memory.
        Reach::Relay => !wire.reaches(from) || (from.storage().on_gpu() && !from.cursor().is_dense()),
    }
}

impl<Other> Backlog<Other> {
    pub(super) fn len(&self) -> usize {
        self.ahead.len() + self.waiting.len()
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.ahead.is_empty() && self.waiting.is_empty()
    }

    pub(super) fn reserve(&mut self, count: usize) {
        self.ahead.reserve((count + SHARE).saturating_sub(self.ahead.len()));
        self.waiting.reserve(count.saturating_sub(self.waiting.len()));
    }

    pub(super) fn push(&mut self, cargo: Cargo<Other>) {
        if self.waiting.is_empty() {
            // This goes back to the start of the ring, which is still in the cache.
            self.waiting.clear();
        }
        self.waiting.push_back(cargo);
    }

    /// The oldest work, if the wire can take it as it is.
    pub(super) fn front(
        &mut self,
        pool: Pool,
        wire: &mut Wire,
        staging: &mut Staging,
    ) -> Option<&mut Cargo<Other>> {
        let front_is_staged = self.fill_slots(pool, wire, staging);
        match self.ahead.front_mut() {
            Some((own, cargo)) => {
                let is_short = own.copy != 0 && self.filling.len <= TOGETHER;
                staging.has_done(if is_short { self.filling.copy } else { own.copy }).then_some(cargo)
            }
            None => self.waiting.front_mut().filter(|_| !front_is_staged),
        }
    }

    pub(super) fn pop(&mut self) {
        match self.ahead.pop_front() {
            Some((own, _)) => {
                self.filling.len -= own.len;
                self.filling.weight -= own.weight;
            }
            None => drop(self.waiting.pop_front()),
        }
    }

    /// Says whether it stopped for want of a slot.
    fn fill_slots(&mut self, pool: Pool, wire: &mut Wire, staging: &mut Staging) -> bool {
        while let Some(cargo) = self.waiting.front_mut() {
            if let Cargo::Bytes { from, to } = cargo
                && needs_slots(from, to, wire)
            {
                let slot = (self.filling.weight < SHARE).then(|| staging.slot(pool, from.len()));
                let Some(slot) = slot.flatten() else { return true };
                let (len, copy) = (slot.len(), staging.copy(slot.clone(), from.split_front(slot.len())));
                let weight = Staging::weight(len);
                wire.traffic.staged_bytes += len as u64;
                self.ahead
                    .push_back((Filling { copy, len, weight }, Cargo::Bytes { from: slot, to: to.clone() }));
                self.filling =
                    Filling { copy, len: self.filling.len + len, weight: self.filling.weight + weight };
                to.at.advance(len);
                if from.is_empty() {
                    self.waiting.pop_front();
                }
            } else if self.ahead.is_empty() {
                break;
            } else {
                self.ahead.extend(self.waiting.pop_front().map(|cargo| (Filling::default(), cargo)));
            }
        }
        false
    }
}
