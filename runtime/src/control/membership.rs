//! Who has gone, and the tree along which that news spreads.
//!
//! Every rank keeps links to its neighbours in a binomial tree over the ranks still there. So each is
//! watched by someone, and none watches more than a few.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Departure {
    /// In good order, having taken part in so many collective calls.
    Left {
        collectives: u64,
    },
    Lost {
        cause: String,
    },
}

pub(crate) struct Membership {
    me: usize,
    gone: Vec<bool>,
    /// In the order in which it became known, so that errors name the first loss and not its consequences.
    departures: Vec<(usize, Departure)>,
}

fn error(rank: usize, fate: &Departure) -> Error {
    match fate {
        Departure::Left { .. } => Error::PeerLeft { rank },
        Departure::Lost { cause } => Error::PeerLost { rank, cause: cause.clone() },
    }
}

impl Membership {
    pub(crate) fn new(me: usize, size: usize) -> Self {
        Self { me, gone: vec![false; size], departures: Vec::new() }
    }

    /// Says whether this is news. The first fate heard for a rank stands.
    pub(crate) fn record(&mut self, rank: usize, fate: Departure) -> bool {
        let is_news = self.gone.get_mut(rank).is_some_and(|gone| !std::mem::replace(gone, true));
        if is_news {
            self.departures.push((rank, fate));
        }
        is_news
    }

    pub(crate) fn departures(&self) -> &[(usize, Departure)] {
        &self.departures
    }

    pub(crate) fn is_gone(&self, rank: usize) -> bool {
        self.gone.get(rank) == Some(&true)
    }

    pub(crate) fn fate(&self, rank: usize) -> Option<&Departure> {
        self.departures.iter().find(|(gone, _)| *gone == rank).map(|(_, fate)| fate)
    }

    pub(crate) fn error_for(&self, rank: usize) -> Option<Error> {
        self.fate(rank).map(|fate| error(rank, fate))
    }

    fn first(&self, matters: impl Fn(usize, &Departure) -> bool) -> Option<Error> {
        self.departures
            .iter()
            .find(|(rank, fate)| matters(*rank, fate))
            .map(|(rank, fate)| error(*rank, fate))
    }

    /// The first loss among `senders`, or among all ranks.
    pub(crate) fn loss_among(&self, senders: Option<&[usize]>) -> Option<Error> {
        self.first(|rank, fate| {
            matches!(fate, Departure::Lost { .. }) && senders.is_none_or(|ranks| ranks.contains(&rank))
        })
    }

    /// An error if every one of `senders`, or every other rank, has gone.
    pub(crate) fn desertion_by(&self, senders: Option<&[usize]>) -> Option<Error> {
        match senders {
            Some(ranks) if ranks.iter().all(|&rank| self.is_gone(rank)) => self.error_for(*ranks.first()?),
            None if self.departures.len() + 1 == self.gone.len() => self.first(|_, _| true),
            _ => None,
        }
    }

    /// The first rank that may never do its part in the collective call after `finished` others.
    pub(crate) fn absentee_from(&self, finished: u64) -> Option<Error> {
        self.first(|_, fate| !matches!(fate, Departure::Left { collectives } if *collectives > finished))
    }

    /// This rank counts as present, since it has its own departure to pass on.
    fn is_present(&self, rank: usize) -> bool {
        rank == self.me || !self.is_gone(rank)
    }

    /// The nearest ancestor that is present; failing that the lowest rank that is, which is the root.
    fn parent(&self, rank: usize, root: usize) -> usize {
        let above = |&rank: &usize| (rank > 0).then(|| rank & (rank - 1));
        std::iter::successors(above(&rank), above).find(|&rank| self.is_present(rank)).unwrap_or(root)
    }

    pub(crate) fn neighbours(&self) -> BTreeSet<usize> {
        let present = || (0..self.gone.len()).filter(|&rank| self.is_present(rank));
        let root = present().next().unwrap_or(self.me);
        let children = present().filter(|&rank| self.parent(rank, root) == self.me);
        children.chain([self.parent(self.me, root)]).filter(|&rank| rank != self.me).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(me: usize, size: usize, gone: impl Fn(usize) -> bool) -> Membership {
        let mut membership = Membership::new(me, size);
        for rank in (0..size).filter(|&rank| gone(rank)) {
            membership.record(rank, Departure::Left { collectives: 1 });
        }
        membership
    }

    #[test]
    fn whoever_goes_the_rest_form_one_tree() {
        const SIZE: usize = 10;
        for mask in 0..(1_usize << SIZE) - 1 {
            let gone = |rank: usize| mask >> rank & 1 == 1;
            let neighbours = |rank| view(rank, SIZE, gone).neighbours();
            let present: BTreeSet<usize> = (0..SIZE).filter(|&rank| !gone(rank)).collect();
            let mut reached: Vec<usize> = present.first().into_iter().copied().collect();
            let mut ends = 0;
            for index in 0..present.len() {
                let rank = reached[index];
                for neighbour in neighbours(rank) {
                    assert!(
                        neighbours(neighbour).contains(&rank),
                        "{rank} and {neighbour} with {mask:b} gone"
                    );
                    ends += 1;
                    if !reached.contains(&neighbour) {
                        reached.push(neighbour);
                    }
                }
            }
            assert_eq!((BTreeSet::from_iter(reached), ends), (present.clone(), 2 * (present.len() - 1)));
        }
    }

    #[test]
    fn no_rank_watches_more_than_a_logarithm_of_them() {
        assert_eq!((0..128).map(|rank| view(rank, 128, |_| false).neighbours().len()).max(), Some(7));
    }

    #[test]
    fn leaving_ends_a_wait_only_when_no_sender_is_left() {
        let membership = view(0, 3, |rank| rank == 1);
        assert_eq!(membership.loss_among(None).or(membership.desertion_by(None)), None);
        assert_eq!(membership.desertion_by(Some(&[1, 2])), None);
        assert_eq!(membership.desertion_by(Some(&[1])), Some(Error::PeerLeft { rank: 1 }));
        assert!(view(0, 3, |rank| rank > 0).desertion_by(None).is_some());
    }

    #[test]
    fn a_rank_that_left_after_a_collective_does_not_fail_it() {
        let membership = view(0, 3, |rank| rank == 1);
        assert_eq!(membership.absentee_from(0), None);
        assert_eq!(membership.absentee_from(1), Some(Error::PeerLeft { rank: 1 }));
    }
}
