//! Gives up the plans that can no longer be started, without a look at any other.

use super::{Chains, Plan, Run};
use crate::worker::Worker;
use crate::worker::peer::Peer;

/// What a plan holds on to: one of this rank's regions by its number, or an import by its token.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::worker) enum Named {
    Region(u64),
    Import(u64),
}

impl Plan {
    pub(super) fn named(&self) -> impl Iterator<Item = Named> {
        let imports = self.attachments.iter().map(|attachment| Named::Import(attachment.id.token));
        self.regions.iter().copied().map(Named::Region).chain(imports)
    }
}

impl Chains {
    /// `named` is on its way out.
    pub(in crate::worker) fn review_users_of(&mut self, named: Named) {
        self.gone.push(named);
    }
}

impl Worker {
    /// Says whether there was any chain to look at.
    pub(in crate::worker) fn review_chains(&mut self) -> bool {
        if self.chains.gone.is_empty() && self.chains.to_review.is_empty() {
            return false;
        }
        self.with_chains(|worker, Chains { runs, users, gone, to_review, .. }| {
            for named in gone.drain(..) {
                to_review.extend(users.range((named, 0)..=(named, u64::MAX)).map(|&(_, chain)| chain));
            }
            for chain in to_review.drain(..) {
                let Some(run) = runs.get_mut(&chain) else { continue };
                run.refusal = run.refusal.take().or_else(|| worker.why_unusable(&run.plan));
                if run.is_ending() {
                    worker.proxy.forget(std::mem::take(&mut run.twin));
                    run.lowered = None;
                }
                if run.is_ending() && !run.is_busy() {
                    for named in run.plan.named() {
                        users.remove(&(named, chain));
                    }
                    worker.give_up_plan(run);
                    if run.is_dropped {
                        runs.remove(&chain);
                    }
                }
            }
        });
        true
    }

    fn give_up_plan(&mut self, run: &mut Run) {
        // A link keeps a put's source until it is asked for. Retiring a region asks, but the chain may have issued more
        // puts from that region since, so this asks again.
        for (rank, &last) in run.plan.peers.iter().zip(&run.last) {
            if let Some(link) = self.peers.get_mut(rank).and_then(Peer::link) {
                link.release_sources(last);
            }
        }
        run.plan.actions = Vec::new();
        for attachment in run.plan.attachments.drain(..) {
            self.unpin(attachment.id);
        }
    }
}
