//! Makes a table of the part of a chain that one GPU has mapped, which its kernels then run with no help.
//!
//! The rest becomes a chain of its own, which the proxy starts at the kernel's request. A signal stays with the proxy
//! if any put that it covers does.

use std::collections::BTreeSet;

use super::planner::Section;
use crate::api::runtime::Runtime;
use crate::api::transfer::{Direction, Method, Transfer};
use crate::base::atomic::Change;
use crate::gpu::Job;
use crate::gpu::layout::{SIGNAL_LEN, fact};
use crate::memory::{Cursor, Extent};
use crate::worker::Lowered;
use crate::{Place, Result, Transport, Update};

/// A block of threads takes one step at a time, so a copy is cut into steps of at least this many bytes, and a section
/// into about this many steps at most.
const SHORTEST_STEP: usize = 8 << 10;
const MOST_STEPS: usize = 1024;

/// One block runs all sections after the first. With more bytes than this in them, the proxy's copies are faster.
const MOST_AFTER_A_FENCE: usize = 1 << 20;

/// One section's share of the table.
#[derive(Default)]
struct Part {
    /// Each with its target and its source.
    copies: Vec<[Extent; 2]>,
    signals: Vec<(Extent, Update)>,
}

impl Part {
    fn bytes(&self) -> usize {
        self.copies.iter().map(|[to, _]| to.len()).sum()
    }

    fn steps(&self) -> Vec<Job> {
        let step_len = (self.bytes() / MOST_STEPS)
            .next_multiple_of(SHORTEST_STEP)
            .clamp(SHORTEST_STEP, Job::LONGEST_COPY);
        let mut steps = Vec::new();
        for [mut to, mut from] in self.copies.iter().cloned() {
            while !to.is_empty() {
                steps.push(Job::copy(&to.split_front(step_len), &from.split_front(step_len)));
            }
        }
        steps
    }
}

/// A chain's lowered part, how many blocks it can keep busy, and what is left for the proxy.
pub(super) fn lower<'a>(
    runtime: &Runtime,
    sections: &[Section<'a>],
) -> Result<Option<(Lowered, usize, Section<'a>)>> {
    let copied =
        sections.iter().flat_map(|section| &section.transfers).find_map(|it| it.region.storage().gpu());
    let Some(gpu) = copied.or(runtime.first_gpu()) else { return Ok(None) };
    let (mut rest, mut stored) = (Section::default(), BTreeSet::new());
    let parts = sections.iter().map(|section| split(runtime, gpu, section, &mut rest, &mut stored));
    let parts: Vec<Part> = parts.collect::<Result<_>>()?;
    let is_empty = parts.iter().all(|part| part.copies.is_empty() && part.signals.is_empty());
    // A fence would have to order the GPU's part with the proxy's.
    let is_split_by_a_fence = sections.len() > 1 && !rest.is_empty();
    if is_empty
        || is_split_by_a_fence
        || parts[1..].iter().map(Part::bytes).sum::<usize>() > MOST_AFTER_A_FENCE
    {
        return Ok(None);
    }

    let (mut table, mut blocks) = (Vec::new(), None);
    for (number, part) in parts.iter().enumerate() {
        let steps = part.steps();
        blocks.get_or_insert(steps.len());
        table.push(Job::section(steps.len(), part.signals.len(), number + 1 < parts.len()));
        table.extend(steps);
        table.extend(
            part.signals
                .iter()
                .map(|(word, update)| Job::change(word.address(), Change::of_gpu_signal(*update), 0)),
        );
    }
    let Some(room) = runtime.gpu(gpu)?.mailbox().take_room(size_of_val(&*table)) else { return Ok(None) };
    let signals = if parts.iter().any(|part| !part.signals.is_empty()) { fact::GPU_SIGNALS } else { 0 };
    let (bytes, facts) = (parts.iter().map(Part::bytes).sum(), signals | facts_of(&rest, &stored));
    let memory = parts.into_iter().flat_map(|part| {
        part.copies.into_iter().flatten().chain(part.signals.into_iter().map(|(word, _)| word))
    });
    let lowered = Lowered { gpu, table: table.into(), room, bytes, facts, _memory: memory.collect() };
    Ok(Some((lowered, blocks.unwrap_or(1), rest)))
}

/// Adds to `rest` what the GPU cannot do, and to `stored` the ranks that it puts to.
fn split<'a>(
    runtime: &Runtime,
    gpu: usize,
    section: &Section<'a>,
    rest: &mut Section<'a>,
    stored: &mut BTreeSet<usize>,
) -> Result<Part> {
    let (mut part, mut proxied) = (Part::default(), BTreeSet::new());
    for transfer in &section.transfers {
        let put_to = (transfer.direction == Direction::Put).then(|| transfer.handle.rank());
        match mapped_sides(gpu, transfer)? {
            Some(sides) => {
                part.copies.push(sides);
                stored.extend(put_to);
            }
            None => {
                rest.transfers.push(*transfer);
                proxied.extend(put_to);
            }
        }
    }
    for &(place, update) in &section.signals {
        match mapped_signal(runtime, gpu, place, update)?.filter(|_| !proxied.contains(&place.handle.rank()))
        {
            Some(word) => part.signals.push((word, update)),
            None => rest.signals.push((place, update)),
        }
    }
    Ok(part)
}

/// The target and the source, if `gpu` has both.
fn mapped_sides(gpu: usize, transfer: &Transfer<'_>) -> Result<Option<[Extent; 2]>> {
    let (method, attachment) = transfer.method()?;
    let is_own = method == Method::GpuCopy && transfer.region.storage().gpu() == Some(gpu);
    let mapping = attachment.mapping(gpu).filter(|_| is_own);
    let Some(remote) = mapping.and_then(|(storage, _)| Extent::new(&storage, transfer.remote, transfer.len))
    else {
        return Ok(None);
    };
    Ok(Some(transfer.direction.order(transfer.extent()?, remote).into()))
}

fn mapped_signal(runtime: &Runtime, gpu: usize, place: Place<'_>, update: Update) -> Result<Option<Extent>> {
    let attachment = place.handle.attachment()?;
    runtime.map_for(attachment, gpu);
    let mapping = attachment
        .mapping(gpu)
        .filter(|(_, rights)| rights.takes_atomics || matches!(update, Update::Set(_)));
    Ok(mapping.and_then(|(storage, _)| Extent::new(&storage, Cursor::dense(place.offset), SIGNAL_LEN)))
}

/// The proxy's part goes first, to overlap the GPU's, unless one of its signals covers the GPU's puts.
fn facts_of(rest: &Section<'_>, stored: &BTreeSet<usize>) -> u64 {
    let handles = || rest.signals.iter().map(|(place, _)| place.handle);
    let when = match handles().any(|handle| stored.contains(&handle.rank())) {
        _ if rest.is_empty() => 0,
        true => fact::REST_GOES_LAST,
        false => fact::REST_GOES_FIRST,
    };
    let is_near = handles().filter_map(|handle| handle.attached()).any(|it| it.transport() == Transport::Shm);
    if is_near { when | fact::REST_SIGNALS_NEAR } else { when }
}
