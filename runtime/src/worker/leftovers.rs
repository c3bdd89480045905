//! GPU memory and mappings that are no longer used, and cannot be given back yet.
//!
//! Closing a CUDA IPC mapping and freeing GPU memory both wait for the GPU's kernels, which may be waiting for this
//! rank or another. So only the program's own calls that allocate or free do either, and a peer's drop never does.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ControlMessage, Worker};
use crate::gpu::Mapping;
use crate::memory::Owner;

/// The mappings of one import, with the rank and region that wait to hear of their end.
type Idle = (Vec<Mapping>, Option<(usize, u64)>);

#[derive(Default)]
pub(crate) struct Leftovers {
    idle: Vec<Idle>,
    /// This rank's memory that a rank has let go of and still has mapped, by that rank and the region.
    mapped: BTreeMap<(usize, u64), Vec<Owner>>,
    unmapped: Vec<Owner>,
}

impl Leftovers {
    pub(super) fn close_later(&mut self, mappings: Vec<Mapping>, owner: Option<(usize, u64)>) {
        if !mappings.is_empty() {
            self.idle.push((mappings, owner));
        }
    }

    pub(super) fn keep_for(&mut self, rank: usize, region: u64, memory: Owner) {
        self.mapped.entry((rank, region)).or_default().push(memory);
    }

    pub(super) fn take_unmapped(&mut self, rank: usize, region: u64) {
        let Some(mappings) = self.mapped.get_mut(&(rank, region)) else { return };
        self.unmapped.extend(mappings.pop());
        if mappings.is_empty() {
            self.mapped.remove(&(rank, region));
        }
    }

    /// No more will be heard from `rank`. Its mappings end with its process, and until then the memory has to stay.
    pub(super) fn cut_off(&mut self, rank: usize, has_ended: bool) {
        let theirs = Vec::from_iter(self.mapped.range((rank, 0)..=(rank, u64::MAX)).map(|(&key, _)| key));
        for memory in theirs.iter().filter_map(|key| self.mapped.remove(key)).flatten() {
            if has_ended { self.unmapped.push(memory) } else { std::mem::forget(memory) }
        }
    }
}

impl Worker {
    /// What can be given back now, for the caller to drop, and the regions of which it then has to
    /// [tell](Self::tell_of_unmapping).
    pub(crate) fn take_leftovers(&mut self) -> (impl Sized + use<>, Vec<(usize, u64)>) {
        let is_unused =
            |(mappings, _): &mut Idle| mappings.iter().all(|it| Arc::strong_count(&it.storage) == 1);
        let (mappings, owners): (Vec<_>, Vec<_>) = self.leftovers.idle.extract_if(.., is_unused).unzip();
        ((mappings, std::mem::take(&mut self.leftovers.unmapped)), owners.into_iter().flatten().collect())
    }

    pub(crate) fn tell_of_unmapping(&mut self, rank: usize, region: u64) {
        self.send_control(rank, &ControlMessage::Unmapped { region });
    }

    /// Whether other ranks still have memory mapped that they have let go of.
    pub(crate) fn awaits_unmapping(&self) -> bool {
        !self.leftovers.mapped.is_empty()
    }
}
