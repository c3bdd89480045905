//! The memory that the runtime shares with the kernels of one GPU, laid out as `persica/layout.cuh` has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use persica_kernel_shim::cuda::{self, DeviceMemory, Gpu, IPC_BLOCK, PinnedMemory};

use super::cells::Cells;
use super::job::Job;
use super::layout::{Question, Status, Unit};
use super::protocol_1;
use super::ring::JobRing;
use super::units::UnitRing;
use crate::base::twin::Tag;
use crate::memory::ledger::{Ledger, Taken};
use crate::memory::{Cursor, Extent, Storage};

pub(super) const JOB_COUNT: usize = 512;
const CELL_COUNT: usize = crate::base::limits::MAX_QUESTIONS;

type Jobs<'a> = JobRing<'a, { Job::WORDS }>;
type Questions<'a> = Cells<'a, { size_of::<Question>() / size_of::<u64>() }>;

/// Where each part of the pinned memory starts, in words.
const REFUSED_STREAM: usize = 1;
const REFUSED_PROTOCOL: usize = 2;
const JOBS_PUBLISHED: usize = (384 << 10) / size_of::<u64>();
const JOBS_DONE: usize = JOBS_PUBLISHED + 1;
const CHAINS: usize = JOBS_PUBLISHED + 16;
const HAS_WAITER: usize = CHAINS + 16;
const JOBS: usize = HAS_WAITER + 16;
const DOORBELLS: usize = JOBS + JOB_COUNT * Jobs::ENTRY_WORDS;
const CELLS: usize = DOORBELLS + CELL_COUNT;
const END: usize = CELLS + CELL_COUNT * Questions::CELL_WORDS;

/// Where each part of the GPU memory starts, in bytes. It fills its blocks, so that CUDA IPC shares none of it.
const ENTRIES: usize = 128 << 10;
const ENTRY_LEN: usize = 64;
const BLOCK_COUNTS: usize = ENTRIES + Tag::SLOTS * ENTRY_LEN;
const CHAIN_TABLES: usize = BLOCK_COUNTS + 2 * Tag::SLOTS * size_of::<u32>();
const STATE_LEN: usize = 3 * IPC_BLOCK;

/// The words of a stream's ring.
const TAKEN: usize = 0;
const ALERTS: usize = 1;
const ENDED: usize = 2;
const UNITS: usize = 16;
const RING_WORDS: usize = UNITS + 2 * StreamRing::CAPACITY as usize;

/// Pinning memory may wait for running kernels, so it is done for several streams at once.
const RINGS_AT_ONCE: usize = 8;

pub(crate) struct Mailbox {
    gpu: Arc<Gpu>,
    shared: PinnedMemory,
    state: Arc<Storage>,
    chain_tables: Mutex<Ledger>,
    /// Freeing pinned memory waits for running kernels, so rings are kept. The one that has rested longest is first.
    spare_rings: Mutex<Vec<(Arc<PinnedMemory>, usize)>>,
}

impl Mailbox {
    pub(super) fn new(gpu: &Arc<Gpu>) -> cuda::Result<Self> {
        let state = DeviceMemory::zeroed(gpu, STATE_LEN)?;
        Ok(Self {
            gpu: Arc::clone(gpu),
            shared: PinnedMemory::new(gpu, END * size_of::<u64>())?,
            state: Arc::new(Storage::device(state, gpu.ordinal(), STATE_LEN)),
            chain_tables: Mutex::new(Ledger::new(STATE_LEN - CHAIN_TABLES)),
            spare_rings: Mutex::default(),
        })
    }

    pub(crate) fn gpu(&self) -> usize {
        self.gpu.ordinal()
    }

    /// Those of the pinned memory and of the GPU memory.
    pub(crate) fn addresses(&self) -> [u64; 2] {
        [self.shared.window().address(), self.state.address()]
    }

    /// Of a word of pinned memory and one of GPU memory, between which a copy changes nothing that matters.
    pub(super) fn probe_addresses(&self) -> [u64; 2] {
        [self.shared.window().address(), self.state.address() + (ENTRIES - size_of::<u64>()) as u64]
    }

    fn words(&self) -> &[AtomicU64] {
        self.shared.window().words()
    }

    pub(super) fn jobs(&self) -> Jobs<'_> {
        JobRing { published: &self.words()[JOBS_PUBLISHED], entries: &self.words()[JOBS..DOORBELLS] }
    }

    /// Spares kernels a look at the jobs before the first that is not done.
    pub(super) fn count_done(&self) {
        let (jobs, count) = (self.jobs(), &self.words()[JOBS_DONE]);
        let later = count.load(Ordering::Relaxed) + 1..=jobs.count();
        if let Some(done) = later.take_while(|&job| jobs.is_done(job)).last() {
            count.store(done, Ordering::Relaxed);
        }
    }

    /// Whether a kernel has been waiting for a signal in GPU memory since the last call.
    pub(super) fn take_sign_of_waiter(&self) -> bool {
        let sign = &self.words()[HAS_WAITER];
        let is_there = sign.load(Ordering::Relaxed) != 0;
        if is_there {
            sign.store(0, Ordering::Relaxed);
        }
        is_there
    }

    pub(super) fn entry_address(&self, id: u64) -> u64 {
        self.state.address() + (ENTRIES + usize::from(Tag::slot(id)) * ENTRY_LEN) as u64
    }

    /// Takes bits of [`under_way`](super::layout::under_way).
    pub(crate) fn show_chains(&self, under_way: u64) {
        self.words()[CHAINS].store(under_way, Ordering::Release);
    }

    fn questions(&self) -> Questions<'_> {
        Cells { doorbells: &self.words()[DOORBELLS..CELLS], cells: &self.words()[CELLS..] }
    }

    /// The cell and the question of a ticket, once it has come.
    pub(crate) fn question(&self, ticket: u64) -> Option<(usize, Question)> {
        self.questions().question(ticket).map(|(cell, words)| (cell, zerocopy::transmute!(words)))
    }

    pub(crate) fn reply(&self, cell: usize, status: Status, value: u64) {
        self.questions().reply(cell, status as u8, value);
    }

    /// If a kernel of another protocol has called, gives `refuse` the id of its stream and that protocol.
    pub(crate) fn turn_away_stranger(&self, refuse: impl Fn(u64, u32)) -> bool {
        let said = &self.words()[REFUSED_STREAM..=REFUSED_PROTOCOL];
        if let [stream @ (1..), protocol @ (1..)] = [0, 1].map(|index| said[index].load(Ordering::Relaxed)) {
            said[0].store(0, Ordering::Relaxed);
            refuse(stream, protocol as u32);
            return true;
        }
        protocol_1::turn_away(self.words(), |stream| refuse(stream, 1))
    }

    /// Ends every wait on the GPU, now and later. No reply will come any more, and no job may be claimed.
    pub(super) fn close(&self) {
        self.jobs().close();
        protocol_1::close(self.words());
    }

    /// `len` bytes of GPU memory for a chain's table, unless other chains have taken it all.
    pub(crate) fn take_room(self: &Arc<Self>, len: usize) -> Option<Room> {
        let offset = self.chain_tables.lock().take(Taken { len, alignment: 1 })?;
        let bytes = Extent::new(&self.state, Cursor::dense(CHAIN_TABLES + offset), len)?;
        Some(Room { mailbox: Arc::clone(self), offset, bytes })
    }

    /// An empty ring. It may call CUDA.
    pub(crate) fn take_ring(self: &Arc<Self>) -> cuda::Result<StreamRing> {
        if self.spare_rings.lock().is_empty() {
            let memory =
                Arc::new(PinnedMemory::new(&self.gpu, RINGS_AT_ONCE * RING_WORDS * size_of::<u64>())?);
            self.spare_rings.lock().extend((0..RINGS_AT_ONCE).map(|index| (Arc::clone(&memory), index)));
        }
        let mut spare = self.spare_rings.lock();
        if spare.is_empty() {
            drop(spare);
            return self.take_ring();
        }
        let (memory, index) = spare.remove(0);
        let ring = StreamRing { mailbox: Arc::clone(self), memory, index };
        for word in ring.words() {
            word.store(0, Ordering::Relaxed);
        }
        Ok(ring)
    }
}

/// GPU memory for one chain's table.
pub(crate) struct Room {
    mailbox: Arc<Mailbox>,
    offset: usize,
    pub(crate) bytes: Extent,
}

impl Drop for Room {
    fn drop(&mut self) {
        self.mailbox.chain_tables.lock().release(self.offset);
    }
}

/// The pinned memory of one stream.
pub(crate) struct StreamRing {
    mailbox: Arc<Mailbox>,
    memory: Arc<PinnedMemory>,
    index: usize,
}

impl StreamRing {
    pub(crate) const CAPACITY: u64 = 2048;

    fn words(&self) -> &[AtomicU64] {
        &self.memory.window().words()[self.index * RING_WORDS..][..RING_WORDS]
    }

    fn units(&self) -> UnitRing<'_> {
        UnitRing { taken: &self.words()[TAKEN], words: &self.words()[UNITS..] }
    }

    pub(crate) fn gpu(&self) -> usize {
        self.mailbox.gpu()
    }

    pub(crate) fn address(&self) -> u64 {
        self.words().as_ptr().addr() as u64
    }

    pub(crate) fn taken(&self) -> u64 {
        self.units().taken()
    }

    pub(crate) fn peek(&self) -> Option<Unit> {
        self.units().peek().map(Unit)
    }

    pub(crate) fn take(&self) {
        self.units().take();
    }

    /// Has the waits on the GPU ask whether they may go on. It takes a bit for each set of senders.
    pub(crate) fn alert(&self, sets: u64) {
        self.words()[ALERTS].store(sets, Ordering::Relaxed);
    }

    /// The number of the latest launch that has ended.
    pub(crate) fn ended_launch(&self) -> u64 {
        self.words()[ENDED].load(Ordering::Relaxed)
    }
}

impl Drop for StreamRing {
    fn drop(&mut self) {
        self.mailbox.spare_rings.lock().push((Arc::clone(&self.memory), self.index));
    }
}
