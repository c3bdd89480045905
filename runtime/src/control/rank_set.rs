//! A set of ranks, with a bit for each rank of the job.

use std::ops::Range;

use serde::{Deserialize, Serialize};

const BITS: usize = u64::BITS as usize;

/// Some of the 64 ranks from `64 * index` on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RankWord {
    index: usize,
    bits: u64,
}

impl RankWord {
    pub(super) fn of(rank: usize) -> Self {
        Self { index: rank / BITS, bits: 1 << (rank % BITS) }
    }

    pub(super) fn contains(self, rank: usize) -> bool {
        self.index == rank / BITS && self.bits & Self::of(rank).bits != 0
    }

    pub(super) fn first(self) -> Option<usize> {
        (self.bits != 0).then(|| self.index * BITS + self.bits.trailing_zeros() as usize)
    }

    pub(super) fn len(self) -> usize {
        self.bits.count_ones() as usize
    }

    /// The ranks that it can hold.
    pub(super) fn span(self) -> Range<usize> {
        self.index * BITS..(self.index + 1) * BITS
    }

    pub(super) fn without(self, rank: usize) -> Self {
        if self.contains(rank) { Self { bits: self.bits ^ Self::of(rank).bits, ..self } } else { self }
    }
}

#[derive(Clone)]
pub(super) struct RankSet(Vec<u64>);

impl RankSet {
    pub(super) fn none(size: usize) -> Self {
        Self(vec![0; size.div_ceil(BITS)])
    }

    pub(super) fn all(size: usize) -> Self {
        let word = |index: usize| u64::MAX >> ((index + 1) * BITS).saturating_sub(size);
        Self((0..size.div_ceil(BITS)).map(word).collect())
    }

    pub(super) fn contains(&self, rank: usize) -> bool {
        self.0.get(rank / BITS).is_some_and(|bits| bits & RankWord::of(rank).bits != 0)
    }

    pub(super) fn add(&mut self, ranks: RankWord) {
        if let Some(bits) = self.0.get_mut(ranks.index) {
            *bits |= ranks.bits;
        }
    }

    /// Takes `ranks` out, and gives those of them that were in the set, if any were.
    pub(super) fn remove(&mut self, ranks: RankWord) -> Option<RankWord> {
        let bits = self.0.get_mut(ranks.index)?;
        let removed = *bits & ranks.bits;
        *bits ^= removed;
        (removed != 0).then_some(RankWord { bits: removed, ..ranks })
    }

    pub(super) fn words(&self) -> impl Iterator<Item = RankWord> {
        self.0
            .iter()
            .enumerate()
            .filter(|(_, bits)| **bits != 0)
            .map(|(index, &bits)| RankWord { index, bits })
    }

    pub(super) fn first_in(&self, range: Range<usize>) -> Option<usize> {
        self.words_in(range).find_map(RankWord::first)
    }

    pub(super) fn last_in(&self, range: Range<usize>) -> Option<usize> {
        let word = self.words_in(range).rfind(|word| word.bits != 0)?;
        Some(word.index * BITS + word.bits.ilog2() as usize)
    }

    fn words_in(&self, range: Range<usize>) -> impl DoubleEndedIterator<Item = RankWord> {
        let end = range.end.min(self.0.len() * BITS);
        (range.start / BITS..end.div_ceil(BITS)).map(move |index| {
            let from_start = u64::MAX << range.start.saturating_sub(index * BITS);
            let up_to_end = u64::MAX >> ((index + 1) * BITS).saturating_sub(end);
            RankWord { index, bits: self.0[index] & from_start & up_to_end }
        })
    }
}
