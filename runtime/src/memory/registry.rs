//! This rank's regions, and the rule for freeing them.
//!
//! - Numbers are never used twice, so an old handle cannot name new memory.
//! - A retired region takes no new importer, but goes on serving those that it has.
//! - Its memory is given out to be freed once, when no importer and no local work is left. Local work
//!   holds a clone of the `Arc`.

use std::collections::BTreeMap;

use crate::base::sync::Arc;

struct Entry<M> {
    memory: Arc<M>,
    /// A rank stands here once for each attachment that it has.
    importers: Vec<usize>,
    retired: bool,
}

pub(crate) struct Registry<M> {
    entries: BTreeMap<u64, Entry<M>>,
    next_number: u64,
}

impl<M> Registry<M> {
    pub(crate) fn new() -> Self {
        Self { entries: BTreeMap::new(), next_number: 0 }
    }

    pub(crate) fn insert(&mut self, memory: Arc<M>) -> u64 {
        let number = self.next_number;
        self.next_number += 1;
        self.entries.insert(number, Entry { memory, importers: Vec::new(), retired: false });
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
        self.entries.values().any(|entry| !entry.importers.is_empty())
    }

    pub(crate) fn attach(&mut self, region: u64, rank: usize) -> Option<&Arc<M>> {
        let entry = self.entries.get_mut(&region).filter(|entry| !entry.retired)?;
        entry.importers.push(rank);
        Some(&entry.memory)
    }

    pub(crate) fn detach(&mut self, region: u64, rank: usize) {
        if let Some(entry) = self.entries.get_mut(&region)
            && let Some(index) = entry.importers.iter().position(|&importer| importer == rank)
        {
            entry.importers.swap_remove(index);
        }
    }

    pub(crate) fn imported_by(&self, rank: usize) -> impl Iterator<Item = &Arc<M>> {
        self.entries.values().filter(move |entry| entry.importers.contains(&rank)).map(|entry| &entry.memory)
    }

    pub(crate) fn cut_off(&mut self, rank: usize) {
        for entry in self.entries.values_mut() {
            entry.importers.retain(|&importer| importer != rank);
        }
    }

    /// Returns the ranks that must be told.
    pub(crate) fn retire(&mut self, region: u64) -> Vec<usize> {
        let Some(entry) = self.entries.get_mut(&region) else { return Vec::new() };
        entry.retired = true;
        let mut ranks = entry.importers.clone();
        ranks.sort_unstable();
        ranks.dedup();
        ranks
    }

    /// Takes out the memory of a retired region, if nobody can touch it any more.
    pub(crate) fn reclaim(&mut self, region: u64) -> Option<M> {
        let entry = self.entries.get(&region)?;
        if !entry.retired || !entry.importers.is_empty() || Arc::strong_count(&entry.memory) > 1 {
            return None;
        }
        // Unwrapping also orders the last holder's accesses before the free.
        Arc::try_unwrap(self.entries.remove(&region)?.memory).ok()
    }
}
