//! Passing on that ranks have gone.
//!
//! Losses are rare and urgent. They go along the tree at once, and on every other link too, so that no paused rank
//! holds them up: at once if they are the first for a tick, and otherwise together. Leaving is what every rank does in
//! the end, so news of that keeps to the tree and goes in batches. It never overtakes a loss.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Action, Control, Message};
use crate::Error;
use crate::control::loss::{Cause, Loss};
use crate::control::rank_set::RankWord;
use crate::control::view::Leavers;

/// The least time between two batches of leavers.
const BATCH_EVERY: Duration = Duration::from_millis(10);

/// How many losses or words of leavers go in one message.
const PER_MESSAGE: usize = 256;

/// How long a Unix socket is kept after another rank has seen that process hang up. If it closes by itself in that
/// time, the process has ended, and the memory that it had mapped can be freed.
const WAIT_FOR_HANG_UP: Duration = Duration::from_millis(250);

impl Control {
    /// This rank has seen `cause` itself.
    pub(super) fn lose(&mut self, rank: usize, cause: Cause) {
        self.hear_losses(self.me, vec![Loss { rank, witness: self.me, cause }]);
    }

    pub(super) fn hear_losses(&mut self, from: usize, losses: Vec<Loss>) {
        let known = self.view.losses().len();
        for loss in losses {
            if !self.takes_part() {
                return;
            }
            if loss.witness >= self.view.size() {
                let cause = "it broke the protocol: a loss has a witness that does not exist";
                return self.lose(from, Cause::LinkFailed(cause.into()));
            }
            if loss.rank == self.me {
                let (by, cause) = (loss.witness, loss.cause.to_string());
                return self.drop_out(loss, Action::GivenUp { by, cause });
            }
            if self.view.record_loss(&loss) {
                self.cut_off(from, &loss);
            }
        }
        if self.view.losses().len() > known {
            if let Some(link) = self.links.get_mut(&from).filter(|link| link.losses_told == known) {
                link.losses_told = self.view.losses().len();
            }
            self.mend_tree();
            self.spread_losses();
        }
    }

    /// The lost rank is told too. Should it still be running, it must not take the closing link for a loss of its own.
    fn cut_off(&mut self, from: usize, loss: &Loss) {
        let rank = loss.rank;
        tracing::info!("rank {} counts rank {rank} as lost: {}", self.me, loss.cause);
        self.actions.push_back(Action::Lost(rank));
        self.send(rank, Message::Lost(vec![loss.clone()]));
        match self.links.get_mut(&rank) {
            Some(link) if link.is_local && link.is_open && from != rank && loss.cause == Cause::HungUp => {
                link.closes_at = Some(self.now + WAIT_FOR_HANG_UP);
                self.wake_by(self.now + WAIT_FOR_HANG_UP);
            }
            _ => self.close(rank),
        }
    }

    /// Nobody takes its word for anything. But if it says why it closes the link, its process may live on.
    pub(super) fn hear_from_lost_rank(&mut self, rank: usize, message: &Message) {
        let is_farewell = |loss: &Loss| loss.rank == rank || loss.rank == self.me;
        if matches!(message, Message::Lost(losses) if losses.iter().any(is_farewell)) {
            self.close(rank);
        }
    }

    pub(super) fn close_overdue_links(&mut self) {
        let closing = self.links.iter().filter_map(|(&rank, link)| Some((rank, link.closes_at?)));
        for (rank, time) in Vec::from_iter(closing) {
            if self.now >= time { self.close(rank) } else { self.wake_by(time) }
        }
    }

    /// The others are given `cause`, and this rank's own calls get `error`.
    pub(super) fn abandon(&mut self, cause: String, error: Error) {
        self.drop_out(
            Loss { rank: self.me, witness: self.me, cause: Cause::Abandoned(cause) },
            Action::Fail(error),
        );
    }

    /// Says why before it closes its links, or a rank of this host would think that the process has ended.
    fn drop_out(&mut self, loss: Loss, failure: Action) {
        for rank in self.linked() {
            self.send(rank, Message::Lost(vec![loss.clone()]));
        }
        self.actions.push_back(failure);
        self.close_all();
    }

    pub(super) fn spread_losses(&mut self) {
        let known = self.view.losses().len();
        if self.links.values().all(|link| link.losses_told == known) {
            return;
        }
        let ranks = if self.now >= self.next_flood {
            self.next_flood = self.now + self.tick_interval();
            self.linked()
        } else {
            self.wake_by(self.next_flood);
            Vec::from_iter(self.tree_links.iter().copied())
        };
        for rank in ranks {
            self.tell_losses(rank);
        }
    }

    pub(super) fn tell_losses(&mut self, rank: usize) {
        let Some(link) = self.links.get_mut(&rank) else { return };
        let told = std::mem::replace(&mut link.losses_told, self.view.losses().len());
        for losses in self.view.losses()[told..].chunks(PER_MESSAGE) {
            self.actions.push_back(Action::Send { rank, message: Message::Lost(losses.to_vec()) });
        }
    }

    pub(super) fn hear_leavers(&mut self, from: usize, leavers: Vec<Leavers>) {
        let mut is_news = false;
        for (collectives, ranks) in leavers {
            let Some(ranks) = self.view.record_leavers((collectives, ranks)) else { continue };
            is_news = true;
            self.unsent_leavers.push((from, (collectives, ranks)));
            let known = self.links.range(ranks.span()).map(|(&rank, _)| rank);
            let known = known.chain(self.dials.range(ranks.span()).map(|(&rank, _)| rank));
            for rank in BTreeSet::from_iter(known.filter(|&rank| ranks.contains(rank))) {
                self.see_off(rank);
            }
        }
        if is_news {
            self.last_stir = self.now;
            self.mend_tree();
            self.spread_leavers();
        }
    }

    fn see_off(&mut self, rank: usize) {
        self.actions.push_back(Action::Left(rank));
        if self.links.contains_key(&rank) {
            self.dials.remove(&rank);
            self.send(rank, Message::Goodbye);
        } else {
            self.close(rank);
        }
    }

    pub(super) fn spread_leavers(&mut self) {
        if self.unsent_leavers.is_empty() {
            return;
        }
        if self.now < self.next_batch {
            return self.wake_by(self.next_batch);
        }
        self.next_batch = self.now + BATCH_EVERY;
        if self.takes_part() {
            self.send_batch();
        }
        self.unsent_leavers.clear();
    }

    pub(super) fn send_batch(&mut self) {
        let batch = std::mem::take(&mut self.unsent_leavers);
        for rank in Vec::from_iter(self.tree_links.iter().copied()) {
            let news = batch.iter().filter(|(from, _)| *from != rank).map(|(_, leavers)| *leavers);
            self.tell_leavers(rank, news.collect());
        }
    }

    /// A rank may have left because of a loss, so the losses go first.
    pub(super) fn tell_leavers(&mut self, rank: usize, leavers: Vec<Leavers>) {
        self.tell_losses(rank);
        for leavers in leavers.chunks(PER_MESSAGE) {
            self.send(rank, Message::Left(leavers.to_vec()));
        }
    }

    pub(super) fn answer_missing(&mut self, asker: usize, missing: usize) {
        if let Some(collectives) = self.view.left_after(missing) {
            self.tell_leavers(asker, vec![(collectives, RankWord::of(missing))]);
        }
    }
}
