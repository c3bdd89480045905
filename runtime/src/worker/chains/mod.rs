//! Runs prepared chains. A start does at once all that it can, and the rest goes on as the worker is polled.
//!
//! A plan holds memory and keys that others are waiting to free. So once anything that it names is on its
//! way out, it takes no new start, and is given up when the starts so far have been issued.

mod issue;
mod listing;
mod long_copies;
mod review;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::long_copies::Copying;
pub(super) use self::long_copies::LongCopies;
pub(super) use self::review::Named;
use super::peer::Peer;
use super::{Attachment, Lowered, MappedCopy, Worker};
use crate::protocol::{Completion, Operation};
use crate::{Error, Result, Transport, Update};

pub(crate) enum Action {
    /// By loads and stores on a mapping.
    Copy(MappedCopy),
    LongCopies(Arc<[MappedCopy]>),
    Signal {
        attachment: Arc<Attachment>,
        offset: usize,
        update: Update,
    },
    /// `peer` counts among the plan's peers.
    Submit {
        peer: usize,
        operation: Operation,
    },
    /// Rings the doorbell, or writes the pipe.
    Send {
        peer: usize,
    },
    /// Keeps this core's earlier stores ahead of its later ones.
    Fence,
    /// Waits until everything that was submitted for these peers is complete.
    Stop(Box<[usize]>),
}

pub(crate) struct Plan {
    pub(crate) actions: Vec<Action>,
    /// The ranks for which it submits operations.
    pub(crate) peers: Vec<usize>,
    /// The ranks that it signals, in order, each with whether the signals are stores.
    pub(crate) signalled: Vec<(usize, bool)>,
    pub(crate) attachments: Vec<Arc<Attachment>>,
    /// The numbers of this rank's regions that it uses.
    pub(crate) regions: Vec<u64>,
    pub(crate) stops: bool,
    /// What has to be complete for its sources to be read and its gets to have landed.
    pub(crate) local: Completion,
    /// What it leaves [under way](crate::gpu::layout::under_way) within this host.
    pub(crate) near: u64,
}

impl Plan {
    fn signals(&self, rank: usize) -> bool {
        self.signalled.binary_search_by_key(&rank, |&(rank, _)| rank).is_ok()
    }
}

struct Run {
    plan: Plan,
    /// How many starts there have been, how many are wholly issued, and the next action of the one after.
    started: u64,
    issued: u64,
    next: usize,
    copying: Copying,
    /// The latest start whose local completion a stream is likely to ask for.
    awaited: u64,
    /// For each peer, the number of the latest operation.
    last: Vec<u64>,
    /// Why it takes no new start, and whether the starts that are not issued are lost with that.
    refusal: Option<Error>,
    has_failed: bool,
    is_dropped: bool,
    /// The id of its twin, or 0.
    twin: u64,
    /// The part that a GPU can run by itself, and the number of the chain that is the rest.
    lowered: Option<Arc<Lowered>>,
    rest: Option<u64>,
}

impl Run {
    fn is_busy(&self) -> bool {
        self.issued < self.started && !self.has_failed
    }

    fn is_ending(&self) -> bool {
        self.is_dropped || self.refusal.is_some()
    }

    fn fail(&mut self, error: Error) {
        (self.refusal, self.has_failed) = (Some(error), true);
    }
}

#[derive(Default)]
pub(super) struct Chains {
    runs: BTreeMap<u64, Run>,
    busy: Vec<u64>,
    /// Each thing that a plan holds on to, with that chain.
    users: BTreeSet<(Named, u64)>,
    /// What has gone since the last review, and the chains that may have ended.
    gone: Vec<Named>,
    to_review: Vec<u64>,
}

impl Chains {
    pub(super) fn has_long_copies_due(&self) -> bool {
        self.busy.iter().any(|chain| self.runs.get(chain).is_some_and(|run| run.copying == Copying::Due))
    }

    /// Whether another chain has a start that is not wholly issued, and signals a rank that `plan` does.
    fn others_still_signal(&self, chain: u64, plan: &Plan) -> bool {
        let others =
            self.busy.iter().filter(|&&other| other != chain).filter_map(|other| self.runs.get(other));
        others
            .filter(|other| other.is_busy())
            .any(|other| other.plan.signalled.iter().any(|&(rank, _)| plan.signals(rank)))
    }
}

fn dropped() -> Error {
    Error::invalid("the chain has been dropped, or belongs to another job")
}

impl Worker {
    pub(crate) fn add_chain(&mut self, mut plan: Plan) -> Result<u64> {
        if let Some(error) = self.why_unusable(&plan) {
            return Err(error);
        }
        self.list_writes(&mut plan);
        plan.actions = long_copies::group(plan.actions);
        for attachment in &plan.attachments {
            self.pin(attachment.id);
        }
        for rank in &plan.peers {
            if let Some(link) = self.peers.get_mut(rank).and_then(Peer::link) {
                link.reserve();
            }
        }
        let last = vec![0; plan.peers.len()];
        let run = Run {
            plan,
            started: 0,
            issued: 0,
            next: 0,
            copying: Copying::No,
            awaited: 0,
            last,
            refusal: None,
            has_failed: false,
            is_dropped: false,
            twin: 0,
            lowered: None,
            rest: None,
        };
        self.next_token += 1;
        self.chains.users.extend(run.plan.named().map(|named| (named, self.next_token)));
        if run.plan.near != 0 {
            for &rank in &run.plan.peers {
                self.proxy.near_points.entry(rank).or_default();
            }
        }
        self.chains.runs.insert(self.next_token, run);
        self.chains.busy.reserve(self.chains.runs.len());
        Ok(self.next_token)
    }

    pub(crate) fn drop_chain(&mut self, chain: u64) {
        let Some(run) = self.chains.runs.get_mut(&chain) else { return };
        run.is_dropped = true;
        self.proxy.forget(std::mem::take(&mut run.twin));
        self.chains.to_review.push(chain);
        if let Some(rest) = run.rest {
            self.drop_chain(rest);
        }
    }

    /// Gives a new chain the part that a GPU can run, and a plan for the rest.
    pub(crate) fn lower_chain(
        &mut self,
        chain: u64,
        lowered: Arc<Lowered>,
        rest: Option<Plan>,
    ) -> Result<()> {
        let rest = rest.map(|plan| self.add_chain(plan)).transpose()?;
        if let Some(run) = self.chains.runs.get_mut(&chain) {
            (run.lowered, run.rest) = (Some(lowered).filter(|_| run.refusal.is_none()), rest);
        }
        Ok(())
    }

    pub(crate) fn twin_of_chain(&mut self, chain: u64) -> u64 {
        let Some(run) = self.chains.runs.get_mut(&chain).filter(|run| run.refusal.is_none()) else {
            return self.tag.id(chain, 0);
        };
        if run.twin == 0 {
            run.twin = self.proxy.name(self.tag, chain);
        }
        run.twin
    }

    /// Whether a chain that can be started writes within this host, and its lowered part.
    pub(super) fn inspect_chain(&self, chain: u64) -> Result<(bool, Option<&Arc<Lowered>>)> {
        let run = self.chains.runs.get(&chain).filter(|run| !run.is_dropped).ok_or_else(dropped)?;
        match run.refusal.clone().or_else(|| self.why_unusable(&run.plan)) {
            Some(error) => Err(error),
            None => Ok((run.plan.near != 0, run.lowered.as_ref())),
        }
    }

    pub(crate) fn rest_of_chain(&self, chain: u64) -> u64 {
        self.chains.runs.get(&chain).and_then(|run| run.rest).unwrap_or(0)
    }

    /// Once all their starts are issued: the operations that chains have under way within this host.
    pub(super) fn near_chain_points(&mut self) -> Option<Vec<(usize, u64)>> {
        let mut busy = self.chains.busy.iter().filter_map(|chain| self.chains.runs.get(chain));
        if busy.any(|run| run.plan.near != 0 && run.is_busy()) {
            return None;
        }
        let of_runs = self.proxy.near_points.iter().map(|(&rank, &last)| (rank, last));
        let signals = self.peers.iter().map(|(&rank, peer)| (rank, peer.last_chain_signal));
        let mut points = Vec::from_iter(of_runs.chain(signals));
        points.retain(|&(rank, _)| self.is_near(rank));
        Some(points)
    }

    /// Whether the rank is linked through this host's memory.
    pub(super) fn is_near(&mut self, rank: usize) -> bool {
        self.peers.get_mut(&rank).and_then(Peer::link).is_some_and(|link| link.transport() == Transport::Shm)
    }

    fn why_unusable(&self, plan: &Plan) -> Option<Error> {
        let closed = plan.attachments.iter().find(|attachment| !attachment.is_open());
        let retired = || plan.regions.iter().find(|&&region| self.regions.live(region).is_none());
        closed
            .map(|attachment| attachment.why_closed(self))
            .or_else(|| retired().map(|&region| Error::StaleHandle { rank: self.me, region }))
    }

    /// Lends out the table, so that a run can be changed together with the links. They only add to what has gone.
    fn with_chains<T>(&mut self, work: impl FnOnce(&mut Self, &mut Chains) -> T) -> T {
        let mut chains = std::mem::take(&mut self.chains);
        let result = work(self, &mut chains);
        let mut stand_in = std::mem::replace(&mut self.chains, chains);
        if stand_in.gone.is_empty() {
            // It holds nothing, and dropping it is not free.
            std::mem::forget(stand_in);
        } else {
            self.chains.gone.append(&mut stand_in.gone);
        }
        result
    }

    /// Returns the number of this start, from 1, or `None` if it has to be tried again later.
    pub(crate) fn start_chain(&mut self, chain: u64, is_awaited: bool) -> Option<Result<u64>> {
        self.with_chains(|worker, chains| {
            let Some(run) = chains.runs.get(&chain).filter(|run| !run.is_dropped) else {
                return Some(Err(dropped()));
            };
            if let Some(error) = run.refusal.clone().or_else(|| worker.why_unusable(&run.plan)) {
                return Some(Err(error));
            }
            if chains.others_still_signal(chain, &run.plan) || worker.stores_would_overtake(&run.plan) {
                return None;
            }
            let run = chains.runs.get_mut(&chain)?;
            let was_busy = run.is_busy();
            run.started += 1;
            if run.plan.near != 0 {
                worker.proxy.count_near_start(run.plan.near);
            }
            run.awaited = if is_awaited { run.started } else { run.awaited };
            worker.advance(run);
            if run.is_busy() && !was_busy {
                chains.busy.push(chain);
            } else if !run.is_busy() && was_busy {
                chains.busy.retain(|&other| other != chain);
            }
            if run.has_failed {
                chains.to_review.push(chain);
            }
            Some(run.refusal.clone().map_or(Ok(run.started), Err))
        })
    }

    /// Whether a signal that `plan` stores could land before one that an earlier chain has relayed.
    fn stores_would_overtake(&mut self, plan: &Plan) -> bool {
        plan.signalled.iter().filter(|&&(_, is_stored)| is_stored).any(|&(rank, _)| {
            let relayed = self.peers.get(&rank).map_or(0, |peer| peer.last_chain_signal);
            let is_under_way = relayed > 0 && self.outcome(rank, relayed, Completion::Remote).is_none();
            if is_under_way {
                self.request_completion(rank, relayed, Completion::Remote);
            }
            is_under_way
        })
    }

    pub(crate) fn chain_starts(&self, chain: u64) -> u64 {
        self.chains.runs.get(&chain).map_or(0, |run| run.started)
    }

    pub(super) fn chain_gets(&self, chain: u64) -> bool {
        self.chains.runs.get(&chain).is_some_and(|run| run.plan.local == Completion::Remote)
    }

    /// Once `start` is issued: the operation on each rank with whose completion it is complete.
    pub(crate) fn chain_points(
        &self,
        chain: u64,
        start: u64,
    ) -> Option<Result<impl Iterator<Item = (usize, u64)>>> {
        let Some(run) = self.chains.runs.get(&chain) else { return Some(Err(dropped())) };
        if run.issued < start {
            return run.refusal.clone().filter(|_| run.has_failed).map(Err);
        }
        Some(Ok(run.plan.peers.iter().copied().zip(run.last.iter().copied())))
    }

    /// The long copies at which `chain` has stopped, unless another thread has taken them.
    #[inline]
    pub(crate) fn take_long_copies(&mut self, chain: u64) -> Option<LongCopies> {
        if self.chains.busy.is_empty() {
            return None;
        }
        let run = self.chains.runs.get_mut(&chain).filter(|run| run.copying == Copying::Due)?;
        let copies = match run.plan.actions.get(run.next)? {
            Action::LongCopies(copies) => Some(Arc::clone(copies)),
            _ => None,
        };
        run.copying = Copying::UnderWay;
        Some(LongCopies { chain, copies })
    }

    #[inline]
    pub(super) fn take_any_long_copies(&mut self) -> Option<LongCopies> {
        (0..self.chains.busy.len()).find_map(|index| self.take_long_copies(self.chains.busy[index]))
    }

    /// Goes on with the chain, and says whether a start of it has failed.
    pub(crate) fn finish_long_copies(&mut self, chain: u64) -> Result<()> {
        self.with_chains(|worker, chains| {
            let run = chains.runs.get_mut(&chain).ok_or_else(dropped)?;
            run.copying = Copying::Done;
            worker.advance(run);
            if !run.is_busy() {
                chains.busy.retain(|&other| other != chain);
                chains.to_review.extend(run.is_ending().then_some(chain));
            }
            run.refusal.clone().filter(|_| run.has_failed).map_or(Ok(()), Err)
        })
    }

    /// Goes on with the starts that had to wait, and says whether any moved.
    pub(super) fn run_chains(&mut self) -> bool {
        !self.chains.busy.is_empty()
            && self.with_chains(|worker, Chains { runs, busy, to_review, .. }| {
                let mut progress = false;
                busy.retain(|chain| {
                    let Some(run) = runs.get_mut(chain) else { return false };
                    progress |= worker.advance(run);
                    to_review.extend((run.is_ending() && !run.is_busy()).then_some(*chain));
                    run.is_busy()
                });
                // The first may have taken all the room.
                if progress && !busy.is_empty() {
                    busy.rotate_left(1);
                }
                progress
            })
    }
}
