//! Puts or replies that wait together travel as one frame, so that one system call at each end moves many pages.

use persica_kernel_shim::socket::MAX_PIECES;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::backlog::Work;
use super::frame::MAX_PAYLOAD;
use super::outbox::{Reach, Target};
use crate::memory::Extent;

/// With its header, a group is one call's worth of pieces.
pub(super) const MOST_MEMBERS: usize = MAX_PIECES - 1;

/// Anything shorter is cheaper to copy than to list.
pub(super) const SHORTEST_MEMBER: usize = 2 << 10;

/// Where one put of a group goes.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Member {
    pub(super) region: U64,
    pub(super) offset: U64,
    pub(super) len: U64,
}

impl Member {
    pub(super) fn of(from: &Extent, to: &Target) -> Self {
        Self {
            region: to.region.into(),
            offset: (to.at.offset() as u64).into(),
            len: (from.len() as u64).into(),
        }
    }
}

/// The front of a backlog that can go as a group.
#[derive(Default)]
pub(super) struct Group {
    /// How many of the backlog's entries it covers, and how many of those have bytes.
    pub(super) entries: usize,
    pub(super) members: usize,
    pub(super) len: usize,
}

impl Group {
    /// `None` unless it has several members. It goes on past the other entries that are `passable`.
    pub(super) fn at_front<'a, Other: 'a>(
        backlog: impl Iterator<Item = &'a Work<Other>>,
        passable: impl Fn(&Other) -> bool,
    ) -> Option<Self> {
        let mut group = Self::default();
        for work in backlog {
            match work {
                Work::Bytes { from, to } if is_plain(from, to) && group.has_room(from.len()) => {
                    group.members += 1;
                    group.len += from.len();
                }
                Work::Other(other) if passable(other) => {}
                _ => break,
            }
            group.entries += 1;
        }
        (group.members > 1).then_some(group)
    }

    fn has_room(&self, len: usize) -> bool {
        self.members < MOST_MEMBERS && len <= MAX_PAYLOAD - self.len
    }
}

fn is_plain(from: &Extent, to: &Target) -> bool {
    let is_on_hosts = !from.storage().on_gpu() && !to.on_gpu;
    let is_dense = !from.has_gaps() && to.at.is_dense();
    is_on_hosts
        && is_dense
        && from.len() >= SHORTEST_MEMBER
        && matches!(to.reach, Reach::Relay)
        && to.accumulation.is_none()
}
