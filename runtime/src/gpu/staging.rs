//! The engine's side of GPU copies: pinned slots, and the memory held for each copy until it is done.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use persica_kernel_shim::cuda::{Gpu, Kernel, PinnedMemory};
use persica_kernel_shim::verbs::Access;

use super::copier::{Copier, Receipt};
use super::mailbox::{COPY_COUNT, Copy, Mailbox};
use crate::base::atomic::Change;
use crate::memory::{Extent, Storage};
use crate::transport::verbs::nic::Rails;
use crate::{Error, Result};

/// A pool has a few slots for long transfers, and many for the faces of a halo or the pages of a cache.
const LARGE_LEN: usize = 256 << 10;
const LARGE_SLOTS: usize = 8;
const SMALL_LEN: usize = 8 << 10;
const SMALL_SLOTS: usize = 48;
const POOL_SLOTS: usize = LARGE_SLOTS + SMALL_SLOTS;
const POOL_LEN: usize = LARGE_SLOTS * LARGE_LEN + SMALL_SLOTS * SMALL_LEN;
const POOLS: usize = 3;

/// How many copies that use no slot may be under way. A ring holds these and one for every slot.
const SLOTLESS_COPIES: usize = 256;
const _: () = assert!(SLOTLESS_COPIES + POOLS * POOL_SLOTS <= COPY_COUNT);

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

/// Empty until the rank first uses a GPU. Copies are numbered from 1.
#[derive(Default)]
pub(crate) struct Staging {
    // First, so that it has stopped before the memory below is let go.
    copier: Option<Copier>,
    /// A slot is free when nothing else holds it.
    slots: Vec<Arc<Storage>>,
    under_way: VecDeque<(Option<Receipt>, [Extent; 2])>,
    done: u64,
    /// Once kernels may wait for copies, none goes to the copy engines, where it could queue behind them.
    serves_kernels: bool,
    /// Whether a kernel is waiting now, and so looking for copies to do.
    pub(crate) has_waiter: bool,
}

impl Staging {
    /// What all the slots of one size in a pool weigh.
    pub(crate) const POOL_WEIGHT: usize = SMALL_SLOTS;

    /// The share of its pool that a slot for `len` bytes is.
    pub(crate) fn weight(len: usize) -> usize {
        if len <= SMALL_LEN { 1 } else { SMALL_SLOTS / LARGE_SLOTS }
    }

    pub(super) fn start(
        gpu: &Arc<Gpu>,
        nic: Option<&Rails>,
        mailbox: &Arc<Mailbox>,
        drain: Kernel,
    ) -> Result<Self> {
        let action = || format!("pin {} KiB of host memory for staging", (POOLS * POOL_LEN) >> 10);
        let memory =
            PinnedMemory::new(gpu, POOLS * POOL_LEN).map_err(|error| Error::system(action(), error))?;
        let (memory, mut offset) = (Arc::new(memory), 0);
        let slot = |index| {
            let len = if index % POOL_SLOTS < LARGE_SLOTS { LARGE_LEN } else { SMALL_LEN };
            let mut slot = Storage::pinned(&memory, offset, len);
            offset += len;
            if let Some(nic) = nic {
                slot.register(nic, Access::Local)
                    .map_err(|error| Error::system(action(), nic.explain(error)))?;
            }
            Ok(Arc::new(slot))
        };
        let slots = (0..POOLS * POOL_SLOTS).map(slot).collect::<Result<_>>()?;
        let (copier, under_way) =
            (Some(Copier::start(gpu, mailbox, drain)?), VecDeque::with_capacity(COPY_COUNT));
        Ok(Self { copier, slots, under_way, ..Self::default() })
    }

    /// A free slot, cut to at most `len` bytes.
    pub(crate) fn slot(&mut self, pool: Pool, len: usize) -> Option<Extent> {
        let (large, small) = self.slots.chunks(POOL_SLOTS).nth(pool as usize)?.split_at(LARGE_SLOTS);
        let slots = if len <= SMALL_LEN { small } else { large };
        slots.iter().find(|slot| Arc::strong_count(slot) == 1).map(|slot| Extent::front_of(slot, len))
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

    pub(crate) fn serves_kernels(&self) -> bool {
        self.serves_kernels
    }

    /// Returns the last copy that may be with the copy engines. No kernel may wait until that is done.
    pub(crate) fn start_serving_kernels(&mut self) -> u64 {
        self.serves_kernels = true;
        let on_engines = |(receipt, _): &(_, _)| matches!(receipt, Some(Receipt::Engines(_)));
        self.under_way.iter().rposition(on_engines).map_or(0, |index| self.done + index as u64 + 1)
    }

    fn needs_kernel(&self, to: &Extent, from: &Extent) -> bool {
        self.serves_kernels || to.has_gaps() || from.has_gaps()
    }

    /// How much of a transfer one copy should take.
    pub(crate) fn longest_copy(&self, to: &Extent, from: &Extent) -> usize {
        let len = to.len().min(from.len());
        if self.needs_kernel(to, from) { len.min(KERNEL_COPY_LEN) } else { len }
    }

    /// Starts a copy and returns its number.
    pub(crate) fn copy(&mut self, to: Extent, from: Extent) -> u64 {
        let (len, needs_kernel) = (to.len().min(from.len()), self.needs_kernel(&to, &from));
        // SAFETY: both extents are held until the copy is done or the copier has stopped.
        let receipt = self.copier.as_mut().map(|copier| unsafe {
            match needs_kernel {
                true => {
                    copier.give_to_kernels(Copy::bytes(&to, &from), self.has_waiter && len <= AWAITED_LEN)
                }
                false => copier.give_to_engines(to.address(), from.address(), len),
            }
        });
        self.hold(receipt, [to, from])
    }

    /// Starts an atomic, which leaves the word's old value in the slot `old`. It counts as a copy.
    pub(crate) fn change(&mut self, word: Extent, change: Change, old: Extent) -> u64 {
        let atomic = Copy::atomic(&word, change, &old);
        // SAFETY: as above.
        let receipt =
            self.copier.as_mut().map(|copier| unsafe { copier.give_to_kernels(atomic, self.has_waiter) });
        self.hold(receipt, [word, old])
    }

    fn hold(&mut self, receipt: Option<Receipt>, memory: [Extent; 2]) -> u64 {
        self.under_way.push_back((receipt, memory));
        self.done + self.under_way.len() as u64
    }

    /// Whether `copy` and every copy before it are done.
    pub(crate) fn has_done(&self, copy: u64) -> bool {
        copy <= self.done
    }

    /// Lets go of what finished copies held, and says whether there were any. A failure is given once.
    pub(crate) fn poll(&mut self) -> Result<bool, String> {
        let Some(copier) = self.copier.as_ref().filter(|_| self.is_busy()) else { return Ok(false) };
        if let Some(failure) = copier.failure().map(str::to_owned) {
            copier.withdraw();
            self.under_way.clear();
            return Err(failure);
        }
        let before = self.done;
        while self
            .under_way
            .front()
            .is_some_and(|(receipt, _)| receipt.is_some_and(|receipt| copier.is_done(receipt)))
        {
            self.under_way.pop_front();
            self.done += 1;
        }
        Ok(self.done > before)
    }
}
