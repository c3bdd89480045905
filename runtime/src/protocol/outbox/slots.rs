//! The staging slots that a link holds until its peer has taken their bytes.

use super::Outbox;
use crate::gpu::Staging;
use crate::memory::Extent;
use crate::transport::{Release, RemoteAddress};

/// The most of a pool that one link holds, so that a slow peer leaves some for the others.
pub(in crate::protocol) const SHARE: usize = Staging::POOL_WEIGHT * 3 / 4;

/// The weight of those that are as heavy as `weight`. A pool keeps the sizes apart, so short slots must not keep a long
/// one waiting.
pub(in crate::protocol) fn sum_of_like(weights: impl Iterator<Item = usize>, weight: usize) -> usize {
    weights.filter(|&other| other == weight).sum()
}

/// An RMA write from a slot.
pub(super) struct PostedSlot {
    request: u64,
    weight: usize,
}

impl Outbox {
    /// The weight of the slots that wait here, or for the NIC.
    pub(in crate::protocol) fn slots_held(&mut self, staging: &Staging) -> usize {
        let slots = self.in_place.iter().filter(|(_, payload)| staging.is_slot(payload));
        slots.map(|(_, slot)| Staging::weight(slot.storage().len())).sum::<usize>()
            + self.slots_posted().sum::<usize>()
    }

    /// Their weights.
    fn slots_posted(&mut self) -> impl Iterator<Item = usize> {
        if !self.posted_slots.is_empty() {
            let completed = self.rma().map_or(u64::MAX, |rma| rma.completed());
            self.posted_slots.drain(..self.posted_slots.partition_point(|slot| slot.request <= completed));
        }
        self.posted_slots.iter().map(|slot| slot.weight)
    }

    /// Has the NIC write at most `limit` bytes from the front of `slot`, and returns how many.
    pub(in crate::protocol) fn write_slot(
        &mut self,
        slot: &mut Extent,
        limit: usize,
        to: RemoteAddress,
    ) -> usize {
        let weight = Staging::weight(slot.storage().len());
        // A backlog may always fill one more.
        let has_room = sum_of_like(self.slots_posted(), weight) + weight < SHARE;
        let Some(rma) = self.rma().filter(|_| has_room) else { return 0 };
        let (count, request) = (rma.write(slot, limit, to, Release::Promptly), rma.posted());
        if slot.is_empty() {
            self.posted_slots.push_back(PostedSlot { request, weight });
        }
        count
    }
}
