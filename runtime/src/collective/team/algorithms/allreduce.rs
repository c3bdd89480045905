//! Allreduce: recursive doubling for short data, and a reduce-scatter and an allgather for long.

use super::{Blocks, allgather, around, distances};
use crate::Result;
use crate::collective::team::bulk::PART_LEN;
use crate::collective::team::inbox::{CELL_CAPACITY, SLOT_CAPACITY};
use crate::collective::team::session::{Merge, Receipt, Session};
use crate::collective::team::{Buffer, Reduction};

#[inline(always)]
pub(in crate::collective::team) fn allreduce(
    session: &mut Session<'_>,
    from: Buffer<'_>,
    into: Buffer<'_>,
    reduction: &Reduction<'_>,
) -> Result<()> {
    let (Some(kernel), Some(own), Some(result), ..=CELL_CAPACITY, (_, 2..)) =
        (reduction.kernel(), from.window(), into.window(), from.len(), session.place())
    else {
        return allreduce_any(session, from, into, reduction);
    };
    double(session, from, into, reduction, |session, other, round| {
        let own = if round.is_first { own } else { result };
        session.swap([other; 2], own, |theirs| {
            let (left, right) = if round.own_is_left { (own, theirs) } else { (theirs, own) };
            kernel(result, left, right);
        })
    })
}

#[inline(never)]
fn allreduce_any(
    session: &mut Session<'_>,
    from: Buffer<'_>,
    into: Buffer<'_>,
    reduction: &Reduction<'_>,
) -> Result<()> {
    let (_, size) = session.place();
    if size == 1 {
        into.copy_from(from)
    } else if from.len() > SLOT_CAPACITY {
        let blocks = Blocks::even(size, from.len() / reduction.element_len, reduction.element_len);
        reduce_scatter(session, from, into, blocks, reduction)?;
        allgather(session, into, blocks)
    } else if from.window().is_some() && into.window().is_some() {
        double_in_slots(session, from, into, reduction)
    } else {
        // One copy from the GPU and one back, in place of three in each round.
        session.with_workspace(from.len(), |session, workspace| {
            let copy = Buffer::from(workspace);
            copy.copy_from(from)?;
            double_in_slots(session, copy, copy, reduction)?;
            into.copy_from(copy)
        })
    }
}

fn double_in_slots(
    session: &mut Session<'_>,
    from: Buffer<'_>,
    into: Buffer<'_>,
    reduction: &Reduction<'_>,
) -> Result<()> {
    double(session, from, into, reduction, |session, other, Round { is_first, own_is_left }| {
        let own = if is_first { from } else { into };
        let merge = Some(Merge { reduction, own, own_is_left });
        session.step(Some((other, own)), Some((other, Receipt { into, merge })))
    })
}

struct Round {
    /// Whether this member's elements are still those of its input.
    is_first: bool,
    own_is_left: bool,
}

/// In each round, pairs `swap` what they have. Both put the lower rank's on the left, and so get the same bits.
///
/// That needs a power of two, so as many even ranks as are too many let the next rank stand in for them.
#[inline(always)]
fn double(
    session: &mut Session<'_>,
    from: Buffer<'_>,
    into: Buffer<'_>,
    reduction: &Reduction<'_>,
    swap: impl Fn(&mut Session<'_>, usize, Round) -> Result<()>,
) -> Result<()> {
    let (me, size) = session.place();
    let players = 1 << size.ilog2();
    let surplus = size - players;
    let is_paired = me < 2 * surplus;
    if is_paired && me.is_multiple_of(2) {
        session.send(me + 1, from)?;
        return session.receive(me + 1, into.into());
    }
    if is_paired {
        session.receive(
            me - 1,
            Receipt { into, merge: Some(Merge { reduction, own: from, own_is_left: false }) },
        )?;
    }
    let seat = if is_paired { me / 2 } else { me - surplus };
    for distance in distances(players) {
        let other_seat = seat ^ distance;
        let other = if other_seat < surplus { 2 * other_seat + 1 } else { other_seat + surplus };
        swap(session, other, Round { is_first: distance == 1 && !is_paired, own_is_left: me < other })?;
    }
    if is_paired { session.send(me - 1, into) } else { Ok(()) }
}

/// The allgather run backwards, which leaves each member with the result for its own block. A member looks
/// after a run of blocks that starts with its own, and hands on the far part of it in each round.
#[inline(never)]
fn reduce_scatter(
    session: &mut Session<'_>,
    from: Buffer<'_>,
    into: Buffer<'_>,
    blocks: Blocks<'_>,
    reduction: &Reduction<'_>,
) -> Result<()> {
    let ((me, size), mut own) = (session.place(), from);
    for distance in distances(size).rev() {
        let ((below, above), count) = (around(me, distance, size), distance.min(size - distance));
        for (given, kept) in blocks.run(above, count).into_iter().zip(blocks.run(me, count)) {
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
fn merging_step(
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
