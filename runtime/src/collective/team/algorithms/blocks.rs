//! A buffer cut into one block for each member.

use std::ops::Range;

#[derive(Clone, Copy)]
pub(in crate::collective::team) enum Blocks<'a> {
    /// Each has `shortest` bytes, and the first `longer` have one more element.
    Even {
        count: usize,
        shortest: usize,
        longer: usize,
        element_len: usize,
    },
    Listed(&'a [usize]),
    /// Runs of other blocks: the first of each, and then their number.
    Joined {
        blocks: &'a Blocks<'a>,
        starts: &'a [usize],
    },
}

impl Blocks<'_> {
    pub(in crate::collective::team) fn even(count: usize, elements: usize, element_len: usize) -> Self {
        Self::Even { count, shortest: elements / count * element_len, longer: elements % count, element_len }
    }

    fn count(self) -> usize {
        match self {
            Self::Even { count, .. } => count,
            Self::Listed(lens) => lens.len(),
            Self::Joined { starts, .. } => starts.len() - 1,
        }
    }

    fn start(self, block: usize) -> usize {
        match self {
            Self::Even { shortest, longer, element_len, .. } => {
                block * shortest + block.min(longer) * element_len
            }
            Self::Listed(lens) => lens[..block].iter().sum(),
            Self::Joined { blocks, starts } => blocks.start(starts[block]),
        }
    }

    pub(in crate::collective::team) fn bytes(self, blocks: Range<usize>) -> Range<usize> {
        self.start(blocks.start)..self.start(blocks.end)
    }

    /// The bytes of `count` blocks from `first` on: up to the end and, if the run wraps around, from the start.
    pub(super) fn run(self, first: usize, count: usize) -> [Option<Range<usize>>; 2] {
        let (end, wrapped) =
            ((first + count).min(self.count()), (first + count).saturating_sub(self.count()));
        [Some(self.bytes(first..end)), (wrapped > 0).then(|| self.bytes(0..wrapped))]
    }
}
