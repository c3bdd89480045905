//! The worker's side of GPU copies: pinned slots, and the memory held for each copy until it is done.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use persica_kernel_shim::cuda::{Gpu, PinnedMemory};

use super::Job;
use super::copier::{Copier, Lane, Receipt};
use super::mailbox::JOB_COUNT;
use crate::base::atomic::Change;
use crate::memory::{Accumulation, Extent, Registrar, Storage, Usage};
use crate::{Error, Result};

/// A pool has a few slots for long transfers, and many for the faces of a halo or the pages of a cache.
const LARGE_LEN: usize = 256 << 10;
const LARGE_SLOTS: usize = 8;
const SMALL_LEN: usize = 8 << 10;
const SMALL_SLOTS: usize = 48;
const POOL_SLOTS: usize = LARGE_SLOTS + SMALL_SLOTS;
const POOL_LEN: usize = LARGE_SLOTS * LARGE_LEN + SMALL_SLOTS * SMALL_LEN;
const POOLS: usize = 3;

/// How many copies that use no slot may be under way. A ring holds these, one for every slot, and a probe.
const SLOTLESS_COPIES: usize = 256;
const _: () = assert!(SLOTLESS_COPIES + POOLS * POOL_SLOTS < JOB_COUNT);

/// One block of threads carries out a copy, so a long one is cut up for many.
const KERNEL_COPY_LEN: usize = 128 << 10;

/// A waiting kernel is left to do copies up to this long on its own.
const AWAITED_LEN: usize = 32 << 10;

/// Puts wait for acknowledgements, those for replies, and replies for a reader with somewhere to land
/// them. With one pool for all three, two ranks could each fill theirs and wait for the other.
#[derive(Clone, Copy)]
pub(crate) enum Pool {
    Puts,
    Replies,
    Landing,
}

struct UnderWay {
    gpu: usize,
    /// A copy has none while it is open who will carry it out.
    receipt: Option<Receipt>,
    /// Of a copy, its target and its source.
    memory: [Option<Extent>; 2],
}

/// Empty until the rank first uses a GPU. Copies and other jobs are numbered from 1, across all its GPUs.
#[derive(Default)]
pub(crate) struct Staging {
    // First, so that they have stopped before the memory below is let go.
    copiers: Vec<Copier>,
    /// A slot is free when nothing else holds it.
    slots: Vec<Arc<Storage>>,
    under_way: VecDeque<UnderWay>,
    has_undecided: bool,
    done: u64,
    has_failed: bool,
    /// Whether a failover is being served. It may take each pool's last slot, since the links that wait for it can hold
    /// all others.
    pub(crate) serves_failover: bool,
}

fn copier_of(copiers: &mut [Copier], gpu: usize) -> Option<&mut Copier> {
    copiers.iter_mut().find(|copier| copier.gpu() == gpu)
}

/// The GPU that carries out a copy, and its lane if that is known yet.
fn lane_of(copiers: &mut [Copier], to: &Extent, from: &Extent) -> (usize, Option<Lane>) {
    let gpu = to.storage().gpu().or(from.storage().gpu()).unwrap_or_default();
    let has_gaps = to.has_gaps() || from.has_gaps();
    (gpu, if has_gaps { Some(Lane::Kernels) } else { copier_of(copiers, gpu).and_then(Copier::lane) })
}

impl UnderWay {
    /// Starts a copy that has not started, if its lane is known.
    fn try_to_start(&mut self, copiers: &mut [Copier]) -> Option<Receipt> {
        let ([Some(to), Some(from)], None) = (&self.memory, self.receipt) else { return self.receipt };
        let (lane, len) = (lane_of(copiers, to, from).1?, to.len().min(from.len()));
        let copier = copier_of(copiers, self.gpu)?;
        // SAFETY: both extents are held until the copy is done or the copier has stopped.
        self.receipt = Some(unsafe {
            match lane {
                Lane::Kernels => copier.give_to_kernels(Job::copy(to, from), len <= AWAITED_LEN),
                Lane::Engines => copier.give_to_engines(to.address(), from.address(), len),
            }
        });
        self.receipt
    }
}

impl Staging {
    /// What all the slots of one size in a pool weigh.
    pub(crate) const POOL_WEIGHT: usize = SMALL_SLOTS;

    /// The share of its pool that a slot for `len` bytes is.
    pub(crate) fn weight(len: usize) -> usize {
        if len <= SMALL_LEN { 1 } else { SMALL_SLOTS / LARGE_SLOTS }
    }

    pub(super) fn new(copier: Copier, slots: Vec<Arc<Storage>>) -> Self {
        Self { copiers: vec![copier], slots, ..Self::default() }
    }

    /// Takes in the part of another GPU.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        self.copiers.append(&mut other.copiers);
        self.slots.append(&mut other.slots);
        self.under_way.reserve(JOB_COUNT);
    }

    pub(super) fn pin_slots(gpu: &Arc<Gpu>, nic: Option<&impl Registrar>) -> Result<Vec<Arc<Storage>>> {
        let action = || format!("pin {} KiB of host memory for staging", (POOLS * POOL_LEN) >> 10);
        let memory =
            PinnedMemory::new(gpu, POOLS * POOL_LEN).map_err(|error| Error::system(action(), error))?;
        let (memory, mut offset) = (Arc::new(memory), 0);
        let slot = |index| {
            let len = if index % POOL_SLOTS < LARGE_SLOTS { LARGE_LEN } else { SMALL_LEN };
            let mut slot = Storage::pinned(&memory, offset, len);
            offset += len;
            if let Some(nic) = nic {
                nic.register_host(&mut slot, Usage::Local).map_err(|cause| Error::system(action(), cause))?;
            }
            Ok(Arc::new(slot))
        };
        (0..POOLS * POOL_SLOTS).map(slot).collect()
    }

    /// A free slot, cut to at most `len` bytes.
    pub(crate) fn slot(&mut self, pool: Pool, len: usize) -> Option<Extent> {
        let (large, small) = self.slots.chunks(POOL_SLOTS).nth(pool as usize)?.split_at(LARGE_SLOTS);
        let (small, last) = small.split_at(SMALL_SLOTS - 1);
        let slots = if len <= SMALL_LEN { small } else { large };
        slots
            .iter()
            .chain(last.iter().filter(|_| self.serves_failover))
            .find(|slot| Arc::strong_count(slot) == 1)
            .map(|slot| Extent::front_of(slot, len))
    }

    pub(crate) fn is_slot(&self, extent: &Extent) -> bool {
        self.slots
            .first()
            .is_some_and(|first| extent.address().wrapping_sub(first.address()) < (POOLS * POOL_LEN) as u64)
    }

    /// Whether a copy that uses no slot may start. One that does always may.
    pub(crate) fn has_room(&self) -> bool {
        self.under_way.len() < SLOTLESS_COPIES
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.under_way.is_empty()
    }

    /// The number of the latest copy.
    pub(crate) fn latest(&self) -> u64 {
        self.done + self.under_way.len() as u64
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Counts a new stream. Returns the last copy that may be with the copy engines: no kernel may wait before that
    /// is done.
    pub(crate) fn add_stream(&mut self, gpu: usize) -> u64 {
        let is_first = copier_of(&mut self.copiers, gpu).is_some_and(|copier| {
            copier.streams += 1;
            copier.streams == 1
        });
        if is_first { self.last_on_engines(gpu) } else { 0 }
    }

    /// The same for a call on a stream that may wait, and is about to be enqueued.
    pub(crate) fn expect_launch(&mut self, gpu: usize) -> u64 {
        self.set_launch(gpu, true);
        self.last_on_engines(gpu)
    }

    fn last_on_engines(&self, gpu: usize) -> u64 {
        let on_engines =
            |job: &UnderWay| job.gpu == gpu && matches!(job.receipt, Some(Receipt(Lane::Engines, _)));
        self.under_way.iter().rposition(on_engines).map_or(0, |index| self.done + index as u64 + 1)
    }

    /// Says whether such a call has yet to end.
    pub(crate) fn set_launch(&mut self, gpu: usize, is_enqueued: bool) {
        if let Some(copier) = copier_of(&mut self.copiers, gpu) {
            copier.has_launch = is_enqueued;
        }
    }

    pub(crate) fn remove_stream(&mut self, gpu: usize) {
        if let Some(copier) = copier_of(&mut self.copiers, gpu) {
            copier.streams -= 1;
        }
    }

    /// Says whether a kernel of that GPU is waiting for a reply.
    pub(crate) fn set_asker(&mut self, gpu: usize, is_waiting: bool) {
        if let Some(copier) = copier_of(&mut self.copiers, gpu) {
            copier.has_asker = is_waiting;
        }
    }

    /// How much of a transfer a copy with no slot should take now, which may be none.
    pub(crate) fn longest_copy(&mut self, to: &Extent, from: &Extent) -> usize {
        let len = if self.has_room() { to.len().min(from.len()) } else { 0 };
        match lane_of(&mut self.copiers, to, from).1 {
            Some(Lane::Engines) => len,
            Some(Lane::Kernels) => len.min(KERNEL_COPY_LEN),
            None => 0,
        }
    }

    /// Starts a copy and returns its number.
    pub(crate) fn copy(&mut self, to: Extent, from: Extent) -> u64 {
        let gpu = lane_of(&mut self.copiers, &to, &from).0;
        let mut copy = UnderWay { gpu, receipt: None, memory: [Some(to), Some(from)] };
        self.has_undecided |= self.has_failed || copy.try_to_start(&mut self.copiers).is_none();
        self.hold(copy)
    }

    /// Starts an atomic or a signal, which leaves the word's old value in the slot `old`. It counts as a copy.
    pub(crate) fn change(&mut self, word: Extent, change: Change, old: Option<Extent>) -> u64 {
        let job = Job::change(word.address(), change, old.as_ref().map_or(0, Extent::address));
        self.start(word.storage().gpu().unwrap_or_default(), job, [Some(word), old])
    }

    /// Starts to combine the elements in `slot` with those of `to`. It counts as a copy.
    pub(crate) fn accumulate(&mut self, to: Extent, slot: Extent, accumulation: Accumulation) -> u64 {
        let job = Job::accumulate(&to, &slot, accumulation);
        self.start(to.storage().gpu().unwrap_or_default(), job, [Some(to), Some(slot)])
    }

    /// Starts a job that names nothing but `memory` and the GPU's own state. It counts as a copy.
    pub(super) fn start(&mut self, gpu: usize, job: Job, memory: [Option<Extent>; 2]) -> u64 {
        // SAFETY: the memory is held until the job is done, and the state outlives the copier.
        let receipt = copier_of(&mut self.copiers, gpu)
            .map(|copier| unsafe { copier.give_to_kernels(job, job.len() <= AWAITED_LEN) });
        self.hold(UnderWay { gpu, receipt, memory })
    }

    fn hold(&mut self, job: UnderWay) -> u64 {
        if self.has_failed {
            return u64::MAX;
        }
        self.under_way.push_back(job);
        self.done + self.under_way.len() as u64
    }

    /// Whether `copy` and every copy before it are done.
    pub(crate) fn has_done(&self, copy: u64) -> bool {
        copy <= self.done
    }

    /// Lets go of what finished copies held, and says whether there were any. A failure is given once.
    #[inline]
    pub(crate) fn poll(&mut self, now: Instant) -> Result<bool, String> {
        if self.copiers.is_empty() || self.has_failed { Ok(false) } else { self.poll_copiers(now) }
    }

    fn poll_copiers(&mut self, now: Instant) -> Result<bool, String> {
        if let Some(failure) = self.copiers.iter().find_map(Copier::failure).map(str::to_owned) {
            self.give_up();
            return Err(failure);
        }
        for copier in &mut self.copiers {
            copier.look(now);
        }
        let before = self.done;
        while let Some(&UnderWay { gpu, receipt: Some(receipt), .. }) = self.under_way.front()
            && copier_of(&mut self.copiers, gpu).is_some_and(|copier| copier.collect(receipt, now))
        {
            self.under_way.pop_front();
            self.done += 1;
        }
        if std::mem::take(&mut self.has_undecided) {
            for copy in &mut self.under_way {
                self.has_undecided |= copy.try_to_start(&mut self.copiers).is_none();
            }
        }
        Ok(self.done > before)
    }

    /// A GPU that has failed touches no memory any more. The others may still be at their jobs.
    fn give_up(&mut self) {
        self.has_failed = true;
        for copier in &self.copiers {
            copier.close();
        }
        for job in std::mem::take(&mut self.under_way) {
            if copier_of(&mut self.copiers, job.gpu).is_some_and(|copier| copier.failure().is_none()) {
                for extent in job.memory.iter().flatten() {
                    extent.storage().never_free();
                }
            }
        }
    }
}
