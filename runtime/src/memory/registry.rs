//! This rank's regions, and the rule for freeing them.
//!
//! - Numbers are never used twice, so an old handle cannot name new memory.
//! - A retired region takes no new importer, but goes on serving those that it has.
//! - Its memory is given out to be freed once, when no importer and no local work is left. Local work
//!   holds a clone of the `Arc`.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::sync::Arc;

struct Entry<M> {
    memory: Arc<M>,
    retired: bool,
}

pub(crate) struct Registry<M> {
    entries: BTreeMap<u64, Entry<M>>,
    /// How many attachments there are of each region by each rank, and the same pairs by rank.
    attachments: BTreeMap<(u64, usize), usize>,
    by_importer: BTreeSet<(usize, u64)>,
    next_number: u64,
}

impl<M> Registry<M> {
    pub(crate) fn new() -> Self {
        Self {
            entries: BTreeMap::new(),
            attachments: BTreeMap::new(),
            by_importer: BTreeSet::new(),
            next_number: 0,
        }
    }

    pub(crate) fn insert(&mut self, memory: Arc<M>) -> u64 {
        let number = self.next_number;
        self.next_number += 1;
        self.entries.insert(number, Entry { memory, retired: false });
        number
    }

    pub(crate) fn count(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn get(&self, region: u64) -> Option<&Arc<M>> {
        self.entries.get(&region).map(|entry| &entry.memory)
    }

    /// The memory of a region that is not retired.
    pub(crate) fn live(&self, region: u64) -> Option<&Arc<M>> {
        self.entries.get(&region).filter(|entry| !entry.retired).map(|entry| &entry.memory)
    }

    pub(crate) fn has_importers(&self) -> bool {
        !self.attachments.is_empty()
    }

    pub(crate) fn is_imported(&self, region: u64) -> bool {
        self.importers_of(region).next().is_some()
    }

    pub(crate) fn attach(&mut self, region: u64, rank: usize) -> Option<&Arc<M>> {
        let entry = self.entries.get(&region).filter(|entry| !entry.retired)?;
        *self.attachments.entry((region, rank)).or_default() += 1;
        self.by_importer.insert((rank, region));
        Some(&entry.memory)
    }

    pub(crate) fn detach(&mut self, region: u64, rank: usize) {
        match self.attachments.get_mut(&(region, rank)) {
            Some(count @ 2..) => *count -= 1,
            _ => self.forget(region, rank),
        }
    }

    fn forget(&mut self, region: u64, rank: usize) {
        self.attachments.remove(&(region, rank));
        self.by_importer.remove(&(rank, region));
    }

    fn importers_of(&self, region: u64) -> impl Iterator<Item = usize> {
        self.attachments.range((region, 0)..=(region, usize::MAX)).map(|(&(_, rank), _)| rank)
    }

    fn imports_of(&self, rank: usize) -> impl Iterator<Item = u64> {
        self.by_importer.range((rank, 0)..=(rank, u64::MAX)).map(|&(_, region)| region)
    }

    pub(crate) fn imported_by(&self, rank: usize) -> impl Iterator<Item = (u64, &Arc<M>)> {
        self.imports_of(rank).filter_map(|region| Some((region, self.get(region)?)))
    }

    pub(crate) fn cut_off(&mut self, rank: usize) {
        for region in Vec::from_iter(self.imports_of(rank)) {
            self.forget(region, rank);
        }
    }

    /// Returns the ranks that must be told.
    pub(crate) fn retire(&mut self, region: u64) -> Vec<usize> {
        let Some(entry) = self.entries.get_mut(&region) else { return Vec::new() };
        entry.retired = true;
        self.importers_of(region).collect()
    }

    /// Takes out the memory of a retired region, if nobody can touch it any more.
    pub(crate) fn reclaim(&mut self, region: u64) -> Option<M> {
        let entry = self.entries.get(&region)?;
        if !entry.retired || self.is_imported(region) || Arc::strong_count(&entry.memory) > 1 {
            return None;
        }
        // Unwrapping also orders the last holder's accesses before the free.
        Arc::try_unwrap(self.entries.remove(&region)?.memory).ok()
    }
}
