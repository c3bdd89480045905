//! Who sends what to whom. The choice of an algorithm depends only on what all members agree on.
//!
//! Most of them take the ranks as a circle, and pair each with those 1, 2, 4, ... places away. That takes
//! ⌈log₂ n⌉ rounds for any n, and lets them all use the same few channels. Where hosts have several members, they go
//! first within each host, and then round a circle of one member a host.

mod all_to_all;
mod allgather;
mod allreduce;
mod barrier;
mod blocks;
mod broadcast;
mod circle;
mod reduce;
mod widening;

pub(super) use self::all_to_all::{all_to_all, all_to_all_varying};
pub(super) use self::allgather::allgather;
pub(super) use self::allreduce::allreduce;
pub(super) use self::barrier::barrier;
pub(super) use self::blocks::Blocks;
pub(super) use self::broadcast::broadcast;
pub(super) use self::circle::{Circle, Hosts};
pub(super) use self::reduce::{reduce, reduce_scatter};

/// The powers of two below `size`.
pub(super) fn distances(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().trailing_zeros()).map(|round| 1 << round)
}

/// The ranks `distance` below and above `rank` on the circle.
#[inline]
pub(super) fn around(rank: usize, distance: usize, size: usize) -> (usize, usize) {
    let wrap = |rank| if rank >= size { rank - size } else { rank };
    (wrap(rank + size - distance), wrap(rank + distance))
}
