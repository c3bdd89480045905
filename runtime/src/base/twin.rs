//! Twins: plain values that name Persica's objects to a running kernel.
//!
//! Each has the layout of the type of the same meaning in `persica.cuh`, so it can be passed to a kernel as
//! it is. A twin only names its object, which the program keeps alive until the kernel's work on it is done.
//! Every use is checked, and a stale twin fails the stream.

use std::sync::atomic::{AtomicU64, Ordering};

use zerocopy::FromBytes;

/// `persica::Stream`, from [`Stream::twin`](crate::Stream::twin).
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Stream {
    pub(crate) addresses: [u64; 2],
    pub(crate) id: u64,
    /// The low half is one more than the number of the stream's set of senders, or 0 for all ranks. The high half
    /// is the protocol's version.
    pub(crate) senders: u64,
    /// In nanoseconds, the second from the job's start. `u64::MAX` is no limit.
    pub(crate) timeout: u64,
    pub(crate) deadline: u64,
}

/// `persica::Local`, from the `twin` of a [`Region`](crate::Region), a [`Signal`](crate::Signal) or
/// [`Signals`](crate::Signals).
#[derive(Clone, Copy, Debug, Default, FromBytes)]
#[repr(C)]
pub struct Region {
    pub(crate) id: u64,
    pub(crate) offset: u64,
}

/// `persica::Remote`, from [`Place::twin`](crate::Place::twin).
#[derive(Clone, Copy, Debug, Default, FromBytes)]
#[repr(C)]
pub struct Handle {
    pub(crate) id: u64,
    pub(crate) offset: u64,
}

/// `persica::Chain`, from [`Chain::twin`](crate::Chain::twin).
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Chain {
    pub(crate) id: u64,
}

/// `persica::Team`, from [`GpuTeam::twin`](crate::GpuTeam::twin).
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Team {
    pub(crate) stream: Stream,
    /// Those of its workspace.
    pub(crate) id: u64,
    pub(crate) address: u64,
}

/// Sets the ids of one job apart from those of the process's other jobs, and from zeros.
///
/// An id is a tag, the object's number in its job, and its slot in the GPUs' tables of twins. Slot 0 is none.
#[derive(Clone, Copy)]
pub(crate) struct Tag(u64);

impl Tag {
    pub(crate) const SLOTS: usize = 1 << u16::BITS;
    const NUMBER_BITS: u32 = 36;
    const SHIFT: u32 = Self::NUMBER_BITS + u16::BITS;

    pub(crate) fn fresh() -> Self {
        static JOBS: AtomicU64 = AtomicU64::new(0);
        Self(JOBS.fetch_add(1, Ordering::Relaxed) % (u64::MAX >> Self::SHIFT) + 1)
    }

    pub(crate) fn id(self, number: u64, slot: u16) -> u64 {
        self.0 << Self::SHIFT | number << u16::BITS | u64::from(slot)
    }

    pub(crate) fn number(self, id: u64) -> Option<u64> {
        (id >> Self::SHIFT == self.0).then_some(id >> u16::BITS & ((1 << Self::NUMBER_BITS) - 1))
    }

    pub(crate) fn slot(id: u64) -> u16 {
        id as u16
    }
}
