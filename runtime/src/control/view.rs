//! Who is still in the job, as far as this rank knows. The first that it hears of a rank's going stands.

use super::loss::Loss;
use super::rank_set::{RankSet, RankWord};
use super::tree;
use crate::Error;

/// Ranks that have left in good order, each after so many collective calls.
pub(super) type Leavers = (u64, RankWord);

pub(crate) struct View {
    me: usize,
    size: usize,
    /// This rank is always among them.
    present: RankSet,
    present_count: usize,
    /// In the order in which they became known, so that errors name the first loss and not its consequences.
    losses: Vec<Loss>,
    /// By their number of collective calls, on which nearly all agree.
    left: Vec<(u64, RankSet)>,
    /// Each rank that went after fewer collective calls than all before it, with that number. A lost rank has made none.
    earliest: Vec<(u64, usize)>,
}

impl View {
    pub(super) fn new(me: usize, size: usize) -> Self {
        Self {
            me,
            size,
            present: RankSet::all(size),
            present_count: size,
            losses: Vec::new(),
            left: Vec::new(),
            earliest: Vec::new(),
        }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Says whether this is news.
    pub(super) fn record_loss(&mut self, loss: &Loss) -> bool {
        let is_news = self.remove((0, RankWord::of(loss.rank))).is_some();
        if is_news {
            self.losses.push(loss.clone());
        }
        is_news
    }

    /// Gives those of them that are news, if any are.
    pub(super) fn record_leavers(&mut self, leavers: Leavers) -> Option<RankWord> {
        let (collectives, ranks) = (leavers.0, self.remove(leavers)?);
        let index = self.left.iter().position(|(count, _)| *count == collectives).unwrap_or_else(|| {
            self.left.push((collectives, RankSet::none(self.size)));
            self.left.len() - 1
        });
        self.left[index].1.add(ranks);
        Some(ranks)
    }

    fn remove(&mut self, (collectives, ranks): Leavers) -> Option<RankWord> {
        let removed = self.present.remove(ranks.without(self.me))?;
        self.present_count -= removed.len();
        if self.earliest.last().is_none_or(|&(fewest, _)| collectives < fewest) {
            self.earliest.extend(removed.first().map(|rank| (collectives, rank)));
        }
        Some(removed)
    }

    pub(super) fn losses(&self) -> &[Loss] {
        &self.losses
    }

    pub(super) fn leavers(&self) -> Vec<Leavers> {
        self.left.iter().flat_map(|(count, ranks)| ranks.words().map(|word| (*count, word))).collect()
    }

    /// The number of collective calls after which `rank` has left, if it has.
    pub(super) fn left_after(&self, rank: usize) -> Option<u64> {
        self.left.iter().find(|(_, ranks)| ranks.contains(rank)).map(|(collectives, _)| *collectives)
    }

    pub(super) fn is_lost(&self, rank: usize) -> bool {
        self.is_gone(rank) && self.left_after(rank).is_none()
    }

    pub(super) fn neighbours(&self) -> Vec<usize> {
        tree::neighbours(self.me, &self.present)
    }

    /// The neighbours that this rank would have if `others` were gone too.
    pub(super) fn neighbours_without(&self, others: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut present = self.present.clone();
        for rank in others {
            present.remove(RankWord::of(rank));
        }
        tree::neighbours(self.me, &present)
    }

    #[inline]
    pub(crate) fn is_gone(&self, rank: usize) -> bool {
        self.has_anyone_gone() && rank < self.size && !self.present.contains(rank)
    }

    pub(crate) fn has_anyone_gone(&self) -> bool {
        self.present_count < self.size
    }

    pub(crate) fn error_for(&self, rank: usize) -> Option<Error> {
        self.is_gone(rank).then(|| self.first_loss(|lost| lost == rank).unwrap_or(Error::PeerLeft { rank }))
    }

    /// The first loss of a rank that `matters`.
    pub(crate) fn first_loss(&self, matters: impl Fn(usize) -> bool) -> Option<Error> {
        self.losses.iter().find(|loss| matters(loss.rank)).map(Loss::error)
    }

    /// An error if every one of `senders`, or every other rank, has gone.
    pub(crate) fn all_gone(&self, senders: Option<&[usize]>) -> Option<Error> {
        match senders {
            Some(ranks) if ranks.iter().all(|&rank| self.is_gone(rank)) => self.error_for(*ranks.first()?),
            None if self.present_count == 1 => self.error_for(self.earliest.first()?.1),
            _ => None,
        }
    }

    /// The first rank that may never do its part in the collective call after `finished` others.
    pub(crate) fn absent_from(&self, finished: u64) -> Option<Error> {
        self.error_for(self.earliest.iter().find(|(collectives, _)| *collectives <= finished)?.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::loss::Cause;

    fn view_after(leavers: &[usize]) -> View {
        let mut view = View::new(0, 3);
        for &rank in leavers {
            view.record_leavers((1, RankWord::of(rank)));
        }
        view
    }

    #[test]
    fn leaving_ends_a_wait_only_when_no_sender_is_left() {
        let view = view_after(&[1]);
        assert_eq!(view.first_loss(|_| true).or(view.all_gone(None)), None);
        assert_eq!(view.all_gone(Some(&[1, 2])), None);
        assert_eq!(view.all_gone(Some(&[1])), Some(Error::PeerLeft { rank: 1 }));
        assert_eq!(view_after(&[2, 1]).all_gone(None), Some(Error::PeerLeft { rank: 2 }));
    }

    #[test]
    fn a_rank_that_left_after_a_collective_does_not_fail_it() {
        let mut view = view_after(&[1]);
        assert_eq!(view.absent_from(0), None);
        let loss = Loss { rank: 2, witness: 0, cause: Cause::HungUp };
        view.record_loss(&loss);
        assert_eq!(view.absent_from(0), Some(loss.error()));
        assert_eq!(view.absent_from(1), Some(Error::PeerLeft { rank: 1 }));
    }

    #[test]
    fn neither_this_rank_nor_one_outside_the_job_can_be_recorded() {
        let mut view = view_after(&[0, 3, 64, usize::MAX]);
        assert!(!view.record_loss(&Loss { rank: 3, witness: 1, cause: Cause::HungUp }));
        assert_eq!((view.absent_from(1), view.error_for(3)), (None, None));
    }
}
