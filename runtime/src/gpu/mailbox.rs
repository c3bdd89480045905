//! The memory that the engine shares with kernels, laid out as `persica_mailbox.cuh` has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use persica_kernel_shim::cuda::{self, DeviceMemory, Gpu, PinnedMemory};
use zerocopy::{FromBytes, IntoBytes};

use super::requests::RequestRing;
use super::ring::CopyRing;
use crate::base::atomic::Change;
use crate::memory::Extent;
use crate::twin;

pub(crate) const PROTOCOL: u32 = 1;
pub(super) const COPY_COUNT: usize = 512;
const REQUEST_COUNT: usize = 1024;
const CELL_COUNT: usize = 8192;
const COUNTERS_LEN: usize = 64 << 10;

const COPY_WORDS: usize = size_of::<Copy>() / size_of::<u64>();
const REQUEST_WORDS: usize = size_of::<Request>() / size_of::<u64>();
type Copies<'a> = CopyRing<'a, COPY_WORDS>;
type Requests<'a> = RequestRing<'a, REQUEST_WORDS>;

/// Where each part starts, in words.
const CLOSED: usize = 0;
const REQUESTS_TAKEN: usize = 16;
const COPIES: usize = 32;
const REQUESTS: usize = COPIES + COPY_COUNT * Copies::ENTRY_WORDS;
const CELLS: usize = REQUESTS + REQUEST_COUNT * Requests::ENTRY_WORDS;
const END: usize = CELLS + CELL_COUNT * Requests::CELL_WORDS;

/// What a kernel is asked to do: move bytes, which is job 0, or carry out an atomic.
#[derive(IntoBytes)]
#[repr(C)]
pub(super) struct Copy {
    job: u64,
    len: u64,
    to: [u64; 6],
    from: [u64; 6],
}

impl Copy {
    pub(super) fn bytes(to: &Extent, from: &Extent) -> Self {
        let side = |extent: &Extent| {
            let at = extent.cursor();
            let gaps = at
                .pattern
                .map_or([0; 4], |rows| [rows.width.get(), rows.rows.get(), rows.row_pitch, rows.plane_pitch]);
            let [width, rows, row_pitch, plane_pitch] = gaps.map(|size| size as u64);
            [
                extent.storage().address() + at.start as u64,
                at.position as u64,
                width,
                rows,
                row_pitch,
                plane_pitch,
            ]
        };
        Self { job: 0, len: to.len().min(from.len()) as u64, to: side(to), from: side(from) }
    }

    pub(super) fn atomic(word: &Extent, change: Change, old: &Extent) -> Self {
        let (to, from) =
            ([word.address(), change.operand, 0, 0, 0, 0], [old.address(), change.expected, 0, 0, 0, 0]);
        Self { job: change.verb as u64, len: change.len.into(), to, from }
    }
}

/// What a kernel asks for. Each kind uses only some of the fields.
#[derive(Clone, Copy, Default, FromBytes)]
#[repr(C)]
pub(crate) struct Request {
    /// With the protocol's version in the upper half.
    pub(crate) kind: u64,
    pub(crate) stream: u64,
    /// One more than the number of the cell that awaits a reply, or 0.
    pub(crate) cell: u64,
    /// Or a chain.
    pub(crate) local: twin::Region,
    pub(crate) remote: twin::Handle,
    pub(crate) len: u64,
    pub(crate) signal: twin::Handle,
    /// An update, or what a wait wants.
    pub(crate) how: u64,
    pub(crate) value: u64,
    pub(crate) senders: u64,
    pub(crate) timeout: u64,
    pub(crate) deadline: u64,
}

pub(crate) mod kind {
    pub(crate) const PUT: u64 = 1;
    pub(crate) const GET: u64 = 2;
    pub(crate) const SIGNAL: u64 = 3;
    pub(crate) const PUT_SIGNAL: u64 = 4;
    pub(crate) const START: u64 = 5;
    pub(crate) const FENCE: u64 = 6;
    pub(crate) const FLUSH: u64 = 7;
    pub(crate) const FLUSH_LOCAL: u64 = 8;
    pub(crate) const WAIT: u64 = 9;
    pub(crate) const WAIT_NEXT: u64 = 10;
}

pub(crate) struct Mailbox {
    shared: PinnedMemory,
    counters: DeviceMemory,
}

impl Mailbox {
    pub(super) fn new(gpu: &Arc<Gpu>) -> cuda::Result<Self> {
        let shared = PinnedMemory::new(gpu, END * size_of::<u64>())?;
        Ok(Self { shared, counters: DeviceMemory::zeroed(gpu, COUNTERS_LEN)? })
    }

    /// Those of the mailbox and of the kernels' counters.
    pub(crate) fn addresses(&self) -> [u64; 2] {
        [self.shared.window().address(), self.counters.address()]
    }

    fn words(&self) -> &[AtomicU64] {
        self.shared.window().words()
    }

    pub(super) fn copies(&self) -> Copies<'_> {
        CopyRing(&self.words()[COPIES..REQUESTS])
    }

    pub(super) fn publish(&self, number: u64, copy: Copy) {
        self.copies().publish(number, zerocopy::transmute!(copy));
    }

    pub(crate) fn requests(&self) -> Requests<'_> {
        let words = self.words();
        RequestRing {
            taken: &words[REQUESTS_TAKEN],
            entries: &words[REQUESTS..CELLS],
            cells: &words[CELLS..],
        }
    }

    pub(crate) fn next_request(&self) -> Option<(u64, Request)> {
        self.requests().peek().map(|(ticket, words)| (ticket, zerocopy::transmute!(words)))
    }

    pub(crate) fn last_possible_request(&self) -> u64 {
        self.words()[REQUESTS_TAKEN].load(Ordering::Relaxed) + REQUEST_COUNT as u64
    }

    /// Ends every wait on the GPU, now and later. No reply will come any more.
    pub(crate) fn close(&self) {
        self.words()[CLOSED].store(1, Ordering::Release);
    }
}
