//! Work in the order in which it must leave, with GPU sources copied to slots ahead of their turn.
//!
//! This is the sending half of the staging pipeline: while one slot is on the wire, the GPU fills the next.

use std::collections::VecDeque;

use super::outbox::{Outbox, Reach, SHARE, Target};
use crate::gpu::{Pool, Staging};
use crate::memory::Extent;

/// While no more than this many bytes are on their way to slots, they wait for each other and share a write.
const TOGETHER: usize = 256 << 10;

#[derive(Clone)]
pub(crate) enum Work<Other> {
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
    /// Work from the first that has a slot onwards. All of it comes before `waiting`.
    ahead: VecDeque<(Filling, Work<Other>)>,
    /// The latest copy, and the sums over all that is ahead.
    filling: Filling,
    waiting: VecDeque<Work<Other>>,
}

impl<Other> Default for Backlog<Other> {
    fn default() -> Self {
        Self { ahead: VecDeque::new(), filling: Filling::default(), waiting: VecDeque::new() }
    }
}

fn needs_slots(from: &Extent, to: &Target, outbox: &Outbox) -> bool {
    match to.reach {
        Reach::Ipc(_) => false,
        Reach::Nic(..) => !outbox.reaches(from),
        // Only the GPU can pack its own memory.
        Reach::Relay if from.storage().on_gpu() && !from.cursor().is_dense() => true,
        // Its frames are copied into messages by the CPU.
        Reach::Relay if outbox.transport == crate::Transport::Libfabric => from.storage().on_gpu(),
        Reach::Relay => !outbox.reaches(from),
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

    pub(super) fn push(&mut self, work: Work<Other>) {
        if self.waiting.is_empty() {
            // Clearing an empty ring takes it back to its first entry, which is still in the cache.
            self.waiting.clear();
        }
        self.waiting.push_back(work);
    }

    /// The weight of the slots that it has filled ahead.
    pub(super) fn slots_held(&self) -> usize {
        self.filling.weight
    }

    /// The oldest work, if the pipe can take it as it is. The link's other backlogs hold slots of `held_by_others`.
    pub(super) fn front(
        &mut self,
        pool: Pool,
        held_by_others: usize,
        outbox: &mut Outbox,
        staging: &mut Staging,
    ) -> Option<&mut Work<Other>> {
        let front_is_staged = self.fill_slots(pool, SHARE.saturating_sub(held_by_others), outbox, staging);
        match self.ahead.front_mut() {
            Some((own, work)) => {
                let is_short = own.copy != 0 && self.filling.len <= TOGETHER;
                staging.has_done(if is_short { self.filling.copy } else { own.copy }).then_some(work)
            }
            None => self.waiting.front_mut().filter(|_| !front_is_staged),
        }
    }

    /// The work that needs no slot to be filled first, oldest first.
    pub(super) fn unstaged(&self) -> impl Iterator<Item = &Work<Other>> {
        self.waiting.iter().take(if self.ahead.is_empty() { usize::MAX } else { 0 })
    }

    /// Takes the first `count` of that.
    pub(super) fn drain(&mut self, count: usize) -> impl Iterator<Item = Work<Other>> {
        self.waiting.drain(..count)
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

    /// Starts to copy GPU sources into slots, and says whether it stopped for want of one.
    fn fill_slots(&mut self, pool: Pool, share: usize, outbox: &mut Outbox, staging: &mut Staging) -> bool {
        while let Some(work) = self.waiting.front_mut() {
            if let Work::Bytes { from, to } = work
                && needs_slots(from, to, outbox)
            {
                let share = share.saturating_sub(outbox.slots_held(staging));
                // One slot is always allowed, so that a queue with a long put does not shut out the others.
                let slot = (self.filling.weight < share.max(1)).then(|| staging.slot(pool, from.len()));
                let Some(slot) = slot.flatten() else { return true };
                let (len, copy) = (slot.len(), staging.copy(slot.clone(), from.split_front(slot.len())));
                let weight = Staging::weight(len);
                outbox.traffic.staged_bytes += len as u64;
                self.ahead
                    .push_back((Filling { copy, len, weight }, Work::Bytes { from: slot, to: to.clone() }));
                self.filling =
                    Filling { copy, len: self.filling.len + len, weight: self.filling.weight + weight };
                to.at.advance(len);
                if from.is_empty() {
                    self.waiting.pop_front();
                }
            } else if self.ahead.is_empty() {
                break;
            } else {
                self.ahead.extend(self.waiting.pop_front().map(|work| (Filling::default(), work)));
            }
        }
        false
    }
}
