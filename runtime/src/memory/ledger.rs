//! Which bytes of a heap are taken. The same calls in the same order give the same offsets.
//!
//! The books are kept outside the heap, which may be on a GPU and which other ranks can write.

use std::collections::{BTreeMap, BTreeSet};

/// Blocks start and end at multiples of this, so that no two share a cache line.
pub(crate) const GRAIN: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Taken {
    pub(crate) len: usize,
    pub(crate) alignment: usize,
}

pub(crate) struct Ledger {
    taken: BTreeMap<usize, Taken>,
    /// The lengths of the gaps by their offsets, and the same by length. No two gaps touch.
    gaps: BTreeMap<usize, usize>,
    gaps_by_len: BTreeSet<(usize, usize)>,
}

/// Even an empty block has an offset of its own.
pub(crate) fn footprint(len: usize) -> Option<usize> {
    len.max(1).checked_next_multiple_of(GRAIN)
}

impl Ledger {
    pub(crate) fn new(len: usize) -> Self {
        let mut ledger = Self { taken: BTreeMap::new(), gaps: BTreeMap::new(), gaps_by_len: BTreeSet::new() };
        ledger.add_gap(0, len - len % GRAIN);
        ledger
    }

    pub(crate) fn get(&self, offset: usize) -> Option<Taken> {
        self.taken.get(&offset).copied()
    }

    pub(crate) fn largest_gap(&self) -> usize {
        self.gaps_by_len.last().map_or(0, |&(len, _)| len)
    }

    /// Takes the start of the smallest gap that will do. If the first few are misaligned, it takes one that is long
    /// enough for any start, and looks through the rest only if there is none.
    pub(crate) fn take(&mut self, block: Taken) -> Option<usize> {
        const TRIES: usize = 8;
        let needed = footprint(block.len)?;
        let at_least = |len| self.gaps_by_len.range((len, 0)..);
        let roomy = at_least(needed.saturating_add(block.alignment.saturating_sub(GRAIN))).take(1);
        let offset =
            at_least(needed).take(TRIES).chain(roomy).chain(at_least(needed)).find_map(|&(len, start)| {
                start
                    .checked_next_multiple_of(block.alignment)
                    .filter(|offset| offset - start <= len - needed)
            })?;
        self.take_at(offset, block).then_some(offset)
    }

    /// The offset at which the last block ends.
    pub(crate) fn top(&self) -> usize {
        self.taken
            .last_key_value()
            .and_then(|(offset, block)| Some(offset + footprint(block.len)?))
            .unwrap_or(0)
    }

    /// The offset of the block that ends at `end`.
    pub(crate) fn ending_at(&self, end: usize) -> Option<usize> {
        let (&offset, block) = self.taken.range(..end).next_back()?;
        (offset + footprint(block.len)? == end).then_some(offset)
    }

    /// Runs `change` as if the heap ended at `limit`, which no block passes.
    pub(crate) fn below<T>(&mut self, limit: usize, change: impl FnOnce(&mut Self) -> T) -> T {
        let end = self.gaps.last_key_value().map_or(0, |(start, len)| start + len);
        let is_cut = limit < end && self.take_at(limit, Taken { len: end - limit, alignment: 1 });
        let outcome = change(self);
        if is_cut {
            self.release(limit);
        }
        outcome
    }

    /// Says whether those bytes were free.
    fn take_at(&mut self, offset: usize, block: Taken) -> bool {
        let end = footprint(block.len).and_then(|len| offset.checked_add(len));
        let (Some((&start, &len)), Some(end)) = (self.gaps.range(..=offset).next_back(), end) else {
            return false;
        };
        if end > start + len {
            return false;
        }
        self.remove_gap(start);
        self.add_gap(start, offset - start);
        self.add_gap(end, start + len - end);
        self.taken.insert(offset, block);
        true
    }

    pub(crate) fn release(&mut self, offset: usize) -> Option<Taken> {
        let block = self.taken.remove(&offset)?;
        let end = offset + footprint(block.len)?;
        let before = self.gaps.range(..offset).next_back().filter(|&(start, len)| start + len == offset);
        let start = before.map_or(offset, |(&start, _)| start);
        let len = self.remove_gap(start) + (end - offset) + self.remove_gap(end);
        self.add_gap(start, len);
        Some(block)
    }

    /// The block's new offset: the old one if it can be. The new bytes may overlap the old.
    pub(crate) fn resize(&mut self, offset: usize, len: usize) -> Option<usize> {
        let old = self.release(offset)?;
        let new = Taken { len, ..old };
        let moved = if self.take_at(offset, new) { Some(offset) } else { self.take(new) };
        if moved.is_none() {
            self.take_at(offset, old);
        }
        moved
    }

    fn add_gap(&mut self, start: usize, len: usize) {
        if len > 0 {
            self.gaps.insert(start, len);
            self.gaps_by_len.insert((len, start));
        }
    }

    /// Returns its length, or 0 if none starts there.
    fn remove_gap(&mut self, start: usize) -> usize {
        let len = self.gaps.remove(&start).unwrap_or(0);
        self.gaps_by_len.remove(&(len, start));
        len
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use super::*;

    const LEN: usize = 1 << 16;

    #[test]
    fn blocks_never_overlap_and_freeing_all_leaves_one_gap() {
        let mut draws = (0_u64..).map(|n| BuildHasherDefault::<DefaultHasher>::new().hash_one(n) as usize);
        let mut below = |bound: usize| draws.next().unwrap() % bound;
        let (mut ledger, mut live, mut refusals) = (Ledger::new(LEN + 9), Vec::new(), 0);
        for _ in 0..5000 {
            let (index, len) = (below(live.len() + 1), below(5000));
            match (below(4), live.get(index).copied()) {
                (0, Some(_)) => assert!(ledger.release(live.swap_remove(index)).is_some()),
                (1, Some(offset)) => live[index] = ledger.resize(offset, len).unwrap_or(offset),
                _ => match ledger.take(Taken { len, alignment: 1 << below(13) }) {
                    Some(offset) => live.push(offset),
                    None => refusals += 1,
                },
            }
            live.sort_unstable();
            let mut end = 0;
            for &offset in &live {
                let block = ledger.get(offset).unwrap();
                assert!(offset >= end && offset.is_multiple_of(block.alignment.max(GRAIN)));
                end = offset + block.len.max(1);
            }
            assert!(end <= LEN);
        }
        assert!(refusals > 0);
        live.into_iter().for_each(|offset| _ = ledger.release(offset));
        assert_eq!(ledger.largest_gap(), LEN);
    }

    #[test]
    fn absurd_lengths_are_refused_and_change_nothing() {
        let (mut ledger, block) = (Ledger::new(LEN), Taken { len: 100, alignment: 1 });
        let offset = ledger.take(block).unwrap();
        for len in [LEN + 1, usize::MAX - GRAIN, usize::MAX] {
            assert_eq!((ledger.take(Taken { len, ..block }), ledger.resize(offset, len)), (None, None));
        }
        assert_eq!((ledger.get(offset), ledger.largest_gap()), (Some(block), LEN - 128));
    }
}
