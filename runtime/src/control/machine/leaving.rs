//! Leaving in good order.
//!
//! A rank first makes sure that everything it sent has arrived. Then it tells each of its links, and stays until each
//! has said goodbye. So an open link that closes unannounced always means a loss.
//!
//! Its neighbours in the tree pass the news on, so they must not go at the same moment. Each link has one *turn*, and a
//! rank goes only with the turns of all its links in the tree. Of two that want it, the one nearer the leaves keeps it.
//! So a job that ends together is taken down from the leaves to the top, with no new link.

use super::{Control, Link, Message, Stage};
use crate::control::rank_set::RankWord;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    Mine,
    Theirs,
    AskedFor,
}

impl Turn {
    pub(super) fn at_first(me: usize, other: usize) -> Self {
        if goes_before(me, other) { Self::Mine } else { Self::Theirs }
    }
}

/// An order of all ranks, so that none can wait for each other in a circle. In a whole tree, children come first.
fn goes_before(rank: usize, other: usize) -> bool {
    (rank.trailing_zeros(), rank) < (other.trailing_zeros(), other)
}

impl Control {
    pub(super) fn leave(&mut self, collectives: u64) {
        match self.stage {
            Stage::Starting => self.close_all(),
            Stage::Member => {
                self.stage = Stage::Settling { collectives, is_settled: false };
                let open =
                    self.links.iter().filter(|(rank, link)| link.is_open && !self.view.is_gone(**rank));
                for rank in Vec::from_iter(open.map(|(&rank, _)| rank)) {
                    self.send(rank, Message::Ping);
                }
            }
            Stage::Settling { .. } | Stage::Parting { .. } | Stage::Over => {}
        }
    }

    pub(super) fn settle(&mut self) {
        if let Stage::Settling { is_settled, .. } = &mut self.stage {
            *is_settled = true;
        }
    }

    /// A rank that keeps the turn needs to give no answer: the other hears next that it has gone.
    pub(super) fn offer_turn(&mut self, rank: usize) {
        let keeps_it = match self.stage {
            Stage::Starting | Stage::Member => false,
            Stage::Settling { .. } => goes_before(self.me, rank),
            Stage::Parting { .. } | Stage::Over => true,
        };
        if let Some(link) = self.links.get_mut(&rank).filter(|link| link.turn == Turn::Mine && !keeps_it) {
            link.turn = Turn::Theirs;
            self.send(rank, Message::YourTurn);
        }
    }

    pub(super) fn take_turn(&mut self, rank: usize) {
        if let Some(link) = self.links.get_mut(&rank) {
            link.turn = Turn::Mine;
        }
    }

    pub(super) fn go_on_leaving(&mut self) {
        if let Stage::Settling { collectives, is_settled } = self.stage {
            let has_turns = self.gather_turns();
            if has_turns && is_settled && self.tree_stands() && self.has_all_arrived() {
                self.part(collectives);
            }
        }
        if matches!(self.stage, Stage::Parting { .. }) && self.links.is_empty() {
            self.close_all();
        }
    }

    /// Asks for the turns that are missing, and says whether none is.
    fn gather_turns(&mut self) -> bool {
        let mut has_all = true;
        for rank in Vec::from_iter(self.tree_links.iter().copied()) {
            let Some(link) = self.links.get_mut(&rank) else { continue };
            has_all &= link.turn == Turn::Mine;
            if link.turn == Turn::Theirs {
                link.turn = Turn::AskedFor;
                self.send(rank, Message::WantTurn);
            }
        }
        has_all
    }

    fn has_all_arrived(&self) -> bool {
        let is_waiting =
            |(&rank, link): (_, &Link)| link.liveness.awaits_answer() && !self.view.is_gone(rank);
        !self.dials.values().any(|dial| dial.is_needed) && !self.links.iter().any(is_waiting)
    }

    fn part(&mut self, collectives: u64) {
        self.send_batch();
        self.stage = Stage::Parting { collectives };
        self.tree_links.clear();
        for rank in self.linked() {
            self.say_left(rank);
        }
    }

    /// Tells `rank` that this one has left, if it has.
    pub(super) fn say_left(&mut self, rank: usize) {
        if let Stage::Parting { collectives } = self.stage {
            self.tell_leavers(rank, vec![(collectives, RankWord::of(self.me))]);
        }
    }
}
