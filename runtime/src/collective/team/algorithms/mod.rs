//! Who sends what to whom. The choice of an algorithm depends only on what all members agree on.
//!
//! Most of them take the ranks as a circle, and pair each with those 1, 2, 4, ... places away. That takes
//! ⌈log₂ n⌉ rounds for any n, and lets them all use the same few channels.

mod all_to_all;
mod allreduce;
mod blocks;
mod broadcast;

pub(super) use self::all_to_all::all_to_all;
pub(super) use self::allreduce::allreduce;
pub(super) use self::blocks::Blocks;
pub(super) use self::broadcast::broadcast;
use super::Buffer;
use super::session::{Rounds, Session};
use crate::Result;

/// The powers of two below `size`.
pub(super) fn distances(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().trailing_zeros()).map(|round| 1 << round)
}

/// The ranks `distance` below and above `rank` on the circle.
#[inline]
fn around(rank: usize, distance: usize, size: usize) -> (usize, usize) {
    let wrap = |rank| if rank >= size { rank - size } else { rank };
    (wrap(rank + size - distance), wrap(rank + distance))
}

/// After each round, a member has heard of twice as many others. One that has timed out goes on where it was.
#[inline(always)]
pub(super) fn barrier(session: &mut Session<'_>) -> Result<()> {
    let (me, size) = session.place();
    while 1 << session.state.barrier.heard < size {
        session.barrier_round(around(me, 1 << session.state.barrier.heard, size).into())?;
    }
    session.state.barrier = Rounds::default();
    Ok(())
}

/// Fills in the other members' blocks of `data`.
pub(super) fn allgather(session: &mut Session<'_>, data: Buffer<'_>, blocks: Blocks<'_>) -> Result<()> {
    spread(session, data, blocks, None)
}

/// Bruck's allgather, with the blocks in their final places. A member holds a run of blocks that starts with
/// its own, and doubles it in each round, so every block reaches it once. With a `root`, that member has all
/// of them already, and the blocks are numbered from it.
fn spread(
    session: &mut Session<'_>,
    data: Buffer<'_>,
    blocks: Blocks<'_>,
    root: Option<usize>,
) -> Result<()> {
    let (me, size) = session.place();
    let (own_block, _) = around(me, root.unwrap_or(0), size);
    for distance in distances(size) {
        let ((below, above), count) = (around(me, distance, size), distance.min(size - distance));
        let (held, lacking) =
            (blocks.run(own_block, count), blocks.run((own_block + distance) % size, count));
        for (held, lacking) in held.into_iter().zip(lacking) {
            let send = held.filter(|_| Some(below) != root).map(|range| (below, data.part(range)));
            let receive = lacking.filter(|_| Some(me) != root).map(|range| (above, data.part(range).into()));
            session.step(send, receive)?;
        }
    }
    Ok(())
}
