//! Reductions whose result is not wanted everywhere: at one member, or a part at each.

use super::widening::in_f32;
use super::{Blocks, Circle, around, distances};
use crate::Result;
use crate::collective::team::bulk::PART_LEN;
use crate::collective::team::collective::blocks_of;
use crate::collective::team::session::{Merge, Receipt, Session};
use crate::collective::team::{Buffer, Reduction};

/// From this length on, sharing out the arithmetic is worth a second pass.
const SHARED_OUT: usize = 64 << 10;

/// Up a binomial tree: all the elements if they are few, or else the blocks that a reduce-scatter has left.
pub(in crate::collective::team) fn reduce(
    session: &mut Session<'_>,
    root: usize,
    from: Buffer<'_>,
    into: Buffer<'_>,
    reduction: &Reduction<'_>,
) -> Result<()> {
    if let Some((widening, wide)) = reduction.widened() {
        return in_f32(from, into, widening, |from, into| reduce(session, root, from, into, &wide));
    }
    if session.place().0 == root {
        return reduce_with(session, root, from, into, reduction);
    }
    session
        .with_workspace(from.len(), |session, room| reduce_with(session, root, from, room.into(), reduction))
}

/// `room` is as long as the input, and holds the result at the root.
fn reduce_with(
    session: &mut Session<'_>,
    root: usize,
    from: Buffer<'_>,
    room: Buffer<'_>,
    reduction: &Reduction<'_>,
) -> Result<()> {
    let (me, size) = session.place();
    let (place, _) = around(me, root, size);
    let width = if place == 0 { size } else { 1 << place.trailing_zeros() };
    let children = distances(width).filter(|distance| place + distance < size);
    let parent = (place > 0).then(|| around(me, width, size).0);
    if from.len() < SHARED_OUT || size <= 2 {
        let mut own = from;
        for distance in children {
            let receipt = Receipt { into: room, merge: Some(Merge { reduction, own, own_is_left: true }) };
            merging_step(session, None, Some((around(me, distance, size).1, receipt)), reduction)?;
            own = room;
        }
        return if let Some(parent) = parent { session.send(parent, own) } else { room.copy_from(own) };
    }
    let blocks = Blocks::even(size, from.len() / reduction.element_len, reduction.element_len);
    reduce_blocks(session, Circle::spaced((me, size), 1), from, room, blocks, reduction)?;
    for distance in children {
        let (_, child) = around(me, distance, size);
        for range in blocks.run(child, distance.min(size - place - distance)).into_iter().flatten() {
            session.receive(child, room.part(range).into())?;
        }
    }
    let Some(parent) = parent else { return Ok(()) };
    let subtree = blocks.run(me, width.min(size - place));
    subtree.into_iter().flatten().try_for_each(|range| session.send(parent, room.part(range)))
}

pub(in crate::collective::team) fn reduce_scatter(
    session: &mut Session<'_>,
    from: Buffer<'_>,
    into: Buffer<'_>,
    lens: Option<&[usize]>,
    reduction: &Reduction<'_>,
) -> Result<()> {
    let (me, size) = session.place();
    if size == 1 {
        return into.copy_from(from);
    }
    if let Some((widening, wide)) = reduction.widened() {
        let lens = lens.map(|lens| Vec::from_iter(lens.iter().map(|len| 2 * len)));
        return in_f32(from, into, widening, |from, into| {
            reduce_scatter(session, from, into, lens.as_deref(), &wide)
        });
    }
    session.with_workspace(from.len(), |session, room| {
        let (room, blocks) = (Buffer::from(room), blocks_of(lens, size, into.len()));
        reduce_blocks(session, Circle::spaced((me, size), 1), from, room, blocks, reduction)?;
        into.copy_from(room.part(blocks.bytes(me..me + 1)))
    })
}

/// The allgather run backwards, which leaves each member with the result for its own block. A member looks
/// after a run of blocks that starts with its own, and hands on the far part of it in each round.
#[inline(never)]
pub(super) fn reduce_blocks(
    session: &mut Session<'_>,
    circle: Circle<'_>,
    from: Buffer<'_>,
    into: Buffer<'_>,
    blocks: Blocks<'_>,
    reduction: &Reduction<'_>,
) -> Result<()> {
    let (Circle { me, size, .. }, mut own) = (circle, from);
    for distance in distances(size).rev() {
        let (below, above) = circle.partners(distance);
        let ((_, far_block), count) = (around(me, distance, size), distance.min(size - distance));
        for (given, kept) in blocks.run(far_block, count).into_iter().zip(blocks.run(me, count)) {
            let receipt = kept.map(|range| {
                let merge = Merge { reduction, own: own.part(range.clone()), own_is_left: true };
                (below, Receipt { into: into.part(range), merge: Some(merge) })
            });
            merging_step(session, given.map(|range| (above, own.part(range))), receipt, reduction)?;
        }
        // In the first round, some of the blocks that are kept may have had nothing added.
        for range in blocks.run((me + count) % size, distance - count).into_iter().flatten() {
            into.part(range.clone()).copy_from(own.part(range))?;
        }
        own = into;
    }
    Ok(())
}

/// Elements too large to be combined as they land are first received whole.
pub(super) fn merging_step(
    session: &mut Session<'_>,
    send: Option<(usize, Buffer<'_>)>,
    receive: Option<(usize, Receipt<'_>)>,
    reduction: &Reduction<'_>,
) -> Result<()> {
    let Some((from, receipt)) = receive.filter(|_| reduction.element_len > PART_LEN) else {
        return session.step(send, receive);
    };
    let mut whole = vec![0; receipt.into.len()];
    let whole = Buffer::from(&mut whole[..]);
    session.step(send, Some((from, whole.into())))?;
    receipt.accept(0, whole, &mut Default::default())
}
