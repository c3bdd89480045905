//! GPU memory and mappings that are no longer used, and cannot be given back yet.
//!
//! Closing a CUDA IPC mapping and freeing GPU memory both wait for the GPU's kernels, which may be waiting for this
//! rank or another. So only the program's own calls that allocate or free do either, or an endpoint's own thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::endpoint::Farewell;
use super::{ControlMessage, Worker};
use crate::gpu::Mapping;
use crate::memory::Owner;

/// Who waits to hear that some mappings are closed.
pub(super) enum Notify {
    Nobody,
    /// That rank, for that region.
    Owner(usize, u64),
    Gone(#[expect(dead_code, reason = "dropping it says so")] Arc<Farewell>),
}

/// The mappings of one import.
type Idle = (Vec<Mapping>, Notify);

#[derive(Default)]
pub(crate) struct Leftovers {
    idle: Vec<Idle>,
    /// This rank's memory that a rank has let go of and still has mapped, by that rank and the region.
    mapped: BTreeMap<(usize, u64), Vec<Owner>>,
    unmapped: Vec<Owner>,
}

impl Leftovers {
    pub(super) fn close_later(&mut self, mappings: Vec<Mapping>, owner: Notify) {
        if !mappings.is_empty() {
            self.idle.push((mappings, owner));
        }
    }

    /// What `rank` was to be told on its link, it now learns from the farewell.
    pub(super) fn part_with(&mut self, rank: usize, farewell: &Option<Arc<Farewell>>) {
        for (_, notify) in &mut self.idle {
            if let (Notify::Owner(owner, _), Some(farewell)) = (&notify, farewell)
                && *owner == rank
            {
                *notify = Notify::Gone(Arc::clone(farewell));
            }
        }
    }

    pub(super) fn free_later(&mut self, memory: Vec<Owner>) {
        self.unmapped.extend(memory);
    }

    pub(super) fn has_any(&self) -> bool {
        !self.idle.is_empty() || !self.unmapped.is_empty()
    }

    pub(super) fn is_mapped_by(&self, rank: usize) -> bool {
        self.mapped.range((rank, 0)..=(rank, u64::MAX)).next().is_some()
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
        let idle = Vec::from_iter(self.leftovers.idle.extract_if(.., is_unused));
        let owner = |(_, notify): &Idle| {
            if let &Notify::Owner(rank, region) = notify { Some((rank, region)) } else { None }
        };
        let owners = idle.iter().filter_map(owner).collect();
        ((idle, std::mem::take(&mut self.leftovers.unmapped)), owners)
    }

    pub(crate) fn tell_of_unmapping(&mut self, rank: usize, region: u64) {
        self.send_control(rank, &ControlMessage::Unmapped { region });
    }

    /// Whether other ranks still have memory mapped that they have let go of.
    pub(crate) fn awaits_unmapping(&self) -> bool {
        !self.leftovers.mapped.is_empty()
    }
}
