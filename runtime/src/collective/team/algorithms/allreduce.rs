//! Allreduce: recursive doubling for short data, and a reduce-scatter and an allgather for long.
//!
//! Both combine neighbouring ranks first, in an order that does not depend on where the members are.

use persica_kernel_shim::Window;

use super::allgather::spread;
use super::broadcast::broadcast_in;
use super::reduce::{merging_step, reduce_blocks};
use super::widening::in_f32;
use super::{Blocks, Circle, Hosts, distances};
use crate::Result;
use crate::base::element::Kernel;
use crate::collective::team::inbox::{CELL_CAPACITY, SLOT_CAPACITY};
use crate::collective::team::session::{Merge, Receipt, Session};
use crate::collective::team::{Buffer, FEW, Reduction};

#[inline(always)]
pub(in crate::collective::team) fn allreduce(
    session: &mut Session<'_>,
    from: Buffer<'_>,
    into: Buffer<'_>,
    reduction: &Reduction<'_>,
) -> Result<()> {
    if let (true, Some(kernel), ..=CELL_CAPACITY) = (session.is_flat(), reduction.kernel(), from.len()) {
        return combine_here(session, from, into, kernel);
    }
    let (Some(kernel), Some(own), Some(result), ..=CELL_CAPACITY, (_, 2..), None) =
        (reduction.kernel(), from.window(), into.window(), from.len(), session.place(), &session.team.hosts)
    else {
        return allreduce_any(session, from, into, reduction);
    };
    let all = Circle::spaced(session.place(), 1);
    double(session, all, from, into, reduction, |session, other, round| {
        let own = if round.is_first { own } else { result };
        session.swap([other; 2], own, |theirs| {
            let (left, right) = if round.own_is_left { (own, theirs) } else { (theirs, own) };
            kernel(result, left, right);
        })
    })
}

/// Every member gets every other's elements, and makes all the combinations that [`double`] would have shared out.
#[inline(never)]
fn combine_here(session: &mut Session<'_>, from: Buffer<'_>, into: Buffer<'_>, kernel: Kernel) -> Result<()> {
    let ((me, size), mut cells) = (session.place(), [0; FEW * CELL_CAPACITY]);
    let cells = Window::from(&mut cells[..]);
    let cell = |member: usize| cells.skip(member * CELL_CAPACITY).take(from.len());
    Buffer::Plain(cell(me)).copy_from(from)?;
    session.swap_with_all(cell(me), |member, theirs| _ = cell(member).copy_from(theirs))?;
    let players = 1 << size.ilog2();
    let surplus = size - players;
    for seat in 0..surplus {
        kernel(cell(2 * seat), cell(2 * seat), cell(2 * seat + 1));
    }
    let of_seat = |seat: usize| cell(seat + seat.min(surplus));
    for distance in distances(players) {
        for seat in (0..players).step_by(2 * distance) {
            kernel(of_seat(seat), of_seat(seat), of_seat(seat + distance));
        }
    }
    into.copy_from(Buffer::Plain(cell(0)))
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
    } else if let Some((widening, wide)) = reduction.widened() {
        in_f32(from, into, widening, |from, into| allreduce_any(session, from, into, &wide))
    } else if from.len() > SLOT_CAPACITY {
        session.is_moving_bulk = true;
        halve(session, 1, from, into, reduction)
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

/// Within a block of members that share a host, a tree makes the same combinations as the first rounds would. So
/// only its first member has to take part in the others.
fn double_in_slots(
    session: &mut Session<'_>,
    from: Buffer<'_>,
    into: Buffer<'_>,
    reduction: &Reduction<'_>,
) -> Result<()> {
    let ((me, size), mut own) = (session.place(), from);
    let block_len = session.team.hosts.as_ref().map_or(1, Hosts::common_block);
    let first = me - me % block_len;
    let block = Circle::consecutive(first..first + block_len, me);
    for child in block.children() {
        let merge = Some(Merge { reduction, own, own_is_left: true });
        session.receive(block.member(child), Receipt { into, merge })?;
        own = into;
    }
    if let Some(parent) = block.parent() {
        session.send(parent, own)?;
    } else {
        let firsts = Circle::spaced((me, size), block_len);
        double(session, firsts, own, into, reduction, |session, other, Round { is_first, own_is_left }| {
            let own = if is_first { own } else { into };
            let merge = Some(Merge { reduction, own, own_is_left });
            session.step(Some((other, own)), Some((other, Receipt { into, merge })))
        })?;
    }
    broadcast_in(session, block, 0, into)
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
    circle: Circle<'_>,
    from: Buffer<'_>,
    into: Buffer<'_>,
    reduction: &Reduction<'_>,
    swap: impl Fn(&mut Session<'_>, usize, Round) -> Result<()>,
) -> Result<()> {
    let Circle { me, size, .. } = circle;
    let players = 1 << size.ilog2();
    let surplus = size - players;
    let is_paired = me < 2 * surplus;
    if is_paired && me.is_multiple_of(2) {
        session.send(circle.member(me + 1), from)?;
        return session.receive(circle.member(me + 1), into.into());
    }
    if is_paired {
        session.receive(
            circle.member(me - 1),
            Receipt { into, merge: Some(Merge { reduction, own: from, own_is_left: false }) },
        )?;
    }
    let seat = if is_paired { me / 2 } else { me - surplus };
    for distance in distances(players) {
        let other_seat = seat ^ distance;
        let other = if other_seat < surplus { 2 * other_seat + 1 } else { other_seat + surplus };
        swap(
            session,
            circle.member(other),
            Round { is_first: distance == 1 && !is_paired, own_is_left: me < other },
        )?;
    }
    if is_paired { session.send(circle.member(me - 1), into) } else { Ok(()) }
}

/// While the team's size has a factor of two, pairs `distance` apart each take half of the elements. So the long
/// messages stay within a host, and all of its members share the rest, for which the pairs' results go round a circle.
fn halve(
    session: &mut Session<'_>,
    distance: usize,
    from: Buffer<'_>,
    into: Buffer<'_>,
    reduction: &Reduction<'_>,
) -> Result<()> {
    let (me, size) = session.place();
    let cut = |count| Blocks::even(count, from.len() / reduction.element_len, reduction.element_len);
    if !size.is_multiple_of(2 * distance) {
        let circle = Circle::spaced((me, size), distance);
        reduce_blocks(session, circle, from, into, cut(circle.size), reduction)?;
        return spread(session, circle, into, cut(circle.size), None);
    }
    let other = me ^ distance;
    let [kept, given] =
        [me, other].map(|member| cut(2).bytes(member / distance % 2..member / distance % 2 + 1));
    let result = into.part(kept.clone());
    let merge = Some(Merge { reduction, own: from.part(kept), own_is_left: me < other });
    let send = Some((other, from.part(given.clone())));
    merging_step(session, send, Some((other, Receipt { into: result, merge })), reduction)?;
    halve(session, 2 * distance, result, result, reduction)?;
    session.step(Some((other, result)), Some((other, into.part(given).into())))
}
