//! Turns checked entries into the list of actions that the worker runs at each start.
//!
//! Within a section, what the GPU or a peer has to pack goes first, so that it overlaps the rest and all
//! leaves together. Signals go last, which only makes them cover more.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::Arc;

use super::choice::{Move, prefer_huge_pages};
use super::tiles;
use crate::api::runtime::Runtime;
use crate::api::transfer::{Direction, Method, Transfer};
use crate::gpu::layout::under_way;
use crate::protocol::{Across, Completion, Operation, Step};
use crate::worker::{Action, Plan};
use crate::{Handle, Place, Result, Transport, Update};

/// The entries between two fences.
#[derive(Default)]
pub(super) struct Section<'a> {
    pub(super) transfers: Vec<Transfer<'a>>,
    pub(super) signals: Vec<(Place<'a>, Update)>,
}

impl Section<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.transfers.is_empty() && self.signals.is_empty()
    }
}

#[derive(Default)]
struct Planner {
    actions: Vec<Action>,
    peers: Vec<usize>,
    peer_of_rank: BTreeMap<usize, usize>,
    /// The peers for which something has been submitted and not sent.
    unsent: BTreeSet<usize>,
    /// Those for which something has been submitted since the last stop.
    unfinished: BTreeSet<usize>,
    /// The ranks whose signals have to follow other work through the worker.
    relayed: BTreeSet<usize>,
    description: String,
}

pub(super) fn plan(runtime: &Runtime, sections: &[Section<'_>]) -> Result<(Plan, String)> {
    let me = runtime.directory.rank();
    let mut moves = Vec::new();
    for section in sections {
        let mut chosen: Vec<Move<'_>> =
            section.transfers.iter().map(|&transfer| Move::new(transfer, me)).collect::<Result<_>>()?;
        chosen.sort_by_key(|chosen| (chosen.method, chosen.rank()));
        moves.push(chosen);
    }
    let all = || moves.iter().flatten();
    let puts = || all().filter(|chosen| chosen.transfer.direction == Direction::Put);
    let signals = || sections.iter().flat_map(|section| &section.signals).map(|(place, _)| place.handle);

    let mut attachments: BTreeMap<_, _> =
        all().map(|chosen| (Arc::as_ptr(chosen.attachment), Arc::clone(chosen.attachment))).collect();
    let mut planner = Planner::default();
    planner.relayed.extend(puts().filter(|put| put.method != Method::Stores).map(Move::rank));
    for handle in signals() {
        let attachment = handle.attachment()?;
        attachments.insert(Arc::as_ptr(attachment), Arc::clone(attachment));
        planner.relayed.extend(attachment.view().is_none().then_some(handle.rank()));
    }

    // A store cannot be held back for one rank, and a fence does not order reads, so those need a full stop.
    let has_gets = puts().count() < all().count();
    let is_mixed = puts().any(|put| {
        put.rank() == me || (put.method == Method::Stores && planner.relayed.contains(&put.rank()))
    });
    let stops = has_gets || (is_mixed && sections.len() > 1);
    // With one section, each byte has one writer and so one lane. Of those, only GPU copies and a NIC's writes can
    // overtake those of the start before.
    let may_overtake = |put: &&Move<'_>| {
        put.transfer.handle.name().on_gpu || matches!(put.method, Method::NicRows | Method::NicGather)
    };
    let copied: BTreeSet<usize> = puts().filter(may_overtake).map(Move::rank).collect();
    for (section, moves) in sections.iter().zip(&moves) {
        if stops {
            planner.send_all();
            planner.stop();
        } else if sections.len() > 1 {
            planner.actions.push(Action::Fence);
            // A rank is fenced just before it is next written, so a fence costs nothing for those that are not.
            let signalled = section.signals.iter().map(|(place, _)| place.handle.rank());
            let written = moves.iter().map(Move::rank).chain(signalled);
            planner
                .fence(written.filter(|rank| planner.relayed.contains(rank)).collect(), Across::AllDomains);
        } else {
            planner.fence(copied.clone(), Across::EachDomain);
        }
        if !planner.description.is_empty() {
            planner.describe(format_args!(
                "{}",
                if stops { "wait until all that is complete" } else { "fence" }
            ));
        }
        planner.section(moves, &section.signals)?;
    }
    planner.send_all();
    // The first stop waits for the last section of the start before.
    if let Some(Action::Stop(awaited)) = planner.actions.first_mut() {
        *awaited = planner.unfinished.iter().copied().collect();
    }

    let regions: BTreeSet<u64> = all().map(|chosen| chosen.transfer.region.name().number).collect();
    let signalled: BTreeSet<usize> = signals().map(|handle| handle.rank()).collect();
    let copies_near = all().any(|chosen| chosen.method == Method::GpuCopy);
    let is_near = |handle: &Handle| handle.attached().is_some_and(|it| it.transport() == Transport::Shm);
    let signals_near = signals().any(|handle| is_near(handle) && planner.relayed.contains(&handle.rank()));
    let plan = Plan {
        near: (u64::from(copies_near) * under_way::PUTS) | (u64::from(signals_near) * under_way::SIGNALS),
        signalled: signalled.into_iter().map(|rank| (rank, !planner.relayed.contains(&rank))).collect(),
        actions: planner.actions,
        peers: planner.peers,
        attachments: attachments.into_values().collect(),
        regions: regions.into_iter().collect(),
        stops,
        local: if has_gets { Completion::Remote } else { Completion::Local },
    };
    Ok((plan, planner.description))
}

impl Planner {
    fn describe(&mut self, step: std::fmt::Arguments<'_>) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.description, "{step}");
    }

    fn submit(&mut self, rank: usize, operation: Operation) {
        let peer = *self.peer_of_rank.entry(rank).or_insert_with(|| {
            self.peers.push(rank);
            self.peers.len() - 1
        });
        self.actions.push(Action::Submit { peer, operation });
        self.unsent.insert(peer);
        self.unfinished.insert(peer);
    }

    fn stop(&mut self) {
        self.actions.push(Action::Stop(std::mem::take(&mut self.unfinished).into_iter().collect()));
    }

    fn send_all(&mut self) {
        self.actions.extend(std::mem::take(&mut self.unsent).into_iter().map(|peer| Action::Send { peer }));
    }

    fn fence(&mut self, ranks: BTreeSet<usize>, across: Across) {
        for rank in ranks {
            self.submit(rank, Operation::Other(Step::Fence(across)));
        }
    }

    fn section(&mut self, moves: &[Move<'_>], signals: &[(Place<'_>, Update)]) -> Result<()> {
        let (worker, stores) =
            moves.split_at(moves.partition_point(|chosen| chosen.method != Method::Stores));
        let stored: BTreeSet<usize> = stores.iter().map(Move::rank).collect();
        let (late, early): (Vec<_>, Vec<_>) =
            signals.iter().partition(|(place, _)| stored.contains(&place.handle.rank()));
        for chosen @ Move { transfer, method, attachment } in worker {
            self.announce(chosen);
            self.submit(chosen.rank(), transfer.operation(*method, attachment)?);
        }
        early.into_iter().try_for_each(|&(place, update)| self.signal(place, update))?;
        if !stores.is_empty() {
            // The peers can work on that while this rank copies.
            self.send_all();
        }
        stores.iter().for_each(|chosen| self.announce(chosen));
        self.actions.extend(tiles::interleave(stores)?.into_iter().map(Action::Copy));
        late.into_iter().try_for_each(|&(place, update)| self.signal(place, update))
    }

    fn announce(&mut self, chosen: &Move<'_>) {
        self.describe(format_args!(
            "{}: {} ({})",
            chosen.transfer,
            chosen.how(),
            chosen.attachment.transport()
        ));
        prefer_huge_pages(chosen);
    }

    fn signal(&mut self, place: Place<'_>, update: Update) -> Result<()> {
        let (rank, offset, attachment) = (place.handle.rank(), place.offset, place.handle.attachment()?);
        let is_relayed = self.relayed.contains(&rank);
        let operation = attachment.signal(offset, update);
        let how = match operation {
            Operation::Other(Step::NicSignal { .. }) => "direct, by the NIC",
            _ if is_relayed => "relayed",
            _ => "direct, by the CPU",
        };
        self.describe(format_args!(
            "signal rank {rank} at {offset} with {update:?}: {how} ({})",
            attachment.transport()
        ));
        if is_relayed {
            self.submit(rank, operation);
        } else {
            self.actions.push(Action::Signal { attachment: Arc::clone(attachment), offset, update });
        }
        Ok(())
    }
}
