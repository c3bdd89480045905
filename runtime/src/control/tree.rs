//! The tree along which ranks watch each other and pass news on.
//!
//! It is the binary trie of the ranks that are present. Each fork of the trie belongs to the lowest rank on its
//! upper side, and the lowest rank of all hangs above the top fork:
//!
//! ```text
//!        0                           0
//!        4        without rank 4     5
//!    2       6                   2       6
//!  1   3   5   7               1   3       7
//! ```
//!
//! So whoever has gone, a rank has at most three neighbours and the depth is at most log₂ of the job's size. A
//! departure changes only a few links.

use std::ops::Range;

use super::rank_set::RankSet;

/// The neighbours of `me`, which is among `present`.
pub(super) fn neighbours(me: usize, present: &RankSet) -> Vec<usize> {
    let mut range = 0..usize::MAX;
    let mut parent = present.first_in(range.clone());
    if parent == Some(me) {
        return Vec::from_iter(fork(present, range));
    }
    while let Some(rank) = fork(present, range.clone()).filter(|&rank| rank != me) {
        parent = Some(rank);
        range = if me < rank { range.start..rank } else { rank..range.end };
    }
    [parent, fork(present, range.start..me), fork(present, me..range.end)].into_iter().flatten().collect()
}

/// The rank at which those of `range` part, by the highest bit in which they differ.
fn fork(present: &RankSet, range: Range<usize>) -> Option<usize> {
    let first = present.first_in(range.clone())?;
    let last = present.last_in(range.clone())?;
    let bit = (first ^ last).checked_ilog2()?;
    present.first_in(last >> bit << bit..range.end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::rank_set::RankWord;

    /// Walks from the lowest rank, and checks that it meets each rank once, by links that both ends know.
    fn assert_one_shallow_tree(size: usize, is_present: impl FnMut(&usize) -> bool) {
        let ranks = Vec::from_iter((0..size).filter(is_present));
        let mut present = RankSet::none(size);
        for &rank in &ranks {
            present.add(RankWord::of(rank));
        }
        let mut reached = Vec::new();
        let mut pending = Vec::from_iter(ranks.first().map(|&rank| (rank, None, 0)));
        while let Some((rank, parent, depth)) = pending.pop() {
            let around = neighbours(rank, &present);
            assert!(around.len() <= 3 && depth <= size.next_power_of_two().ilog2());
            assert!(parent.is_none_or(|parent| around.contains(&parent)));
            reached.push(rank);
            let children = around.into_iter().filter(|&other| Some(other) != parent);
            pending.extend(children.map(|child| (child, Some(rank), depth + 1)));
        }
        reached.sort_unstable();
        assert_eq!(reached, ranks);
    }

    #[test]
    fn whoever_goes_the_rest_form_one_shallow_tree() {
        for mask in 0..1_usize << 10 {
            assert_one_shallow_tree(10, |rank| mask >> rank & 1 == 1);
        }
        let mut rng = fastrand::Rng::with_seed(0);
        for one_in in [1, 2, 7, 100] {
            assert_one_shallow_tree(1000, |_| rng.usize(..one_in) == 0);
            assert_one_shallow_tree(1024, |rank| rank % one_in == 0);
        }
    }
}
