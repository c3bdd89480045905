//! Who is in a team.

use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// The job's ranks of the members, in the team's order. Evenly spaced ones take no memory.
#[derive(Clone)]
pub(super) enum Members {
    Strided { first: usize, stride: isize, len: usize },
    Listed(Box<[usize]>),
}

impl Members {
    pub(super) fn all(len: usize) -> Self {
        Self::Strided { first: 0, stride: 1, len }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Strided { len, .. } => *len,
            Self::Listed(ranks) => ranks.len(),
        }
    }

    /// `position` is less than the length.
    #[inline]
    pub(super) fn at(&self, position: usize) -> usize {
        match self {
            Self::Strided { first, stride, .. } => first.wrapping_add_signed(stride * position as isize),
            Self::Listed(ranks) => ranks[position],
        }
    }

    pub(super) fn position(&self, rank: usize) -> Option<usize> {
        match *self {
            Self::Strided { first, stride, len } => {
                let position =
                    usize::try_from((isize::try_from(rank).ok()? - first as isize) / stride).ok()?;
                (position < len && self.at(position) == rank).then_some(position)
            }
            Self::Listed(ref ranks) => ranks.iter().position(|&member| member == rank),
        }
    }

    pub(super) fn check(&self, position: usize) -> Result<()> {
        let last = self.len() - 1;
        if position > last {
            return Err(Error::invalid(format!(
                "there is no rank {position}: the team has ranks 0 to {last}"
            )));
        }
        Ok(())
    }

    /// The members of the members at `positions`.
    pub(super) fn select(&self, positions: impl IntoIterator<Item = usize>) -> Result<Self> {
        let (mut ranks, mut is_taken) = (Vec::new(), vec![false; self.len()]);
        for position in positions {
            self.check(position)?;
            if std::mem::replace(&mut is_taken[position], true) {
                return Err(Error::invalid(format!("rank {position} is listed twice for one team")));
            }
            ranks.push(self.at(position));
        }
        let mut strides = ranks.windows(2).map(|pair| pair[1] as isize - pair[0] as isize);
        let stride = strides.next().unwrap_or(1);
        Ok(match ranks.first() {
            Some(&first) if strides.all(|next| next == stride) => {
                Self::Strided { first, stride, len: ranks.len() }
            }
            _ => Self::Listed(ranks.into()),
        })
    }

    /// The same for the same ranks in the same order.
    pub(super) fn digest(&self) -> u64 {
        let words: &[usize] = match *self {
            // No rank is as large as the first word, so this is not taken for a list.
            Self::Strided { first, stride, len } => &[usize::MAX, first, stride as usize, len],
            Self::Listed(ref ranks) => ranks,
        };
        let add = |hash: Sha256, &word: &usize| hash.chain_update((word as u64).to_le_bytes());
        let digest = words.iter().fold(Sha256::new(), add).finalize();
        u64::from_le_bytes(std::array::from_fn(|index| digest[index]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_translate_both_ways_in_any_order() {
        let parent = Members::all(20).select((0..10).map(|half| 19 - 2 * half)).unwrap();
        for positions in [&[][..], &[4], &[1, 4, 7], &[9, 6, 3, 0], &[5, 0, 6]] {
            let members = parent.select(positions.iter().copied()).unwrap();
            let ranks = Vec::from_iter(positions.iter().map(|position| 19 - 2 * position));
            assert_eq!(Vec::from_iter((0..members.len()).map(|position| members.at(position))), ranks);
            for rank in (0..25).chain([usize::MAX]) {
                assert_eq!(members.position(rank), ranks.iter().position(|&member| member == rank));
            }
        }
    }
}
