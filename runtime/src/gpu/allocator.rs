//! The GPU memory of the regions that Persica allocates.
//!
//! CUDA IPC shares whole blocks, so a region's block must hold nothing but regions.

#![allow(unsafe_code)]

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use persica_kernel_shim::cuda::{self, DeviceMemory, Gpu, IPC_BLOCK, MappedMemory};

use crate::memory::Storage;

/// nvidia-peermem pins GPU memory in pages of this size.
const PAGE: usize = 64 << 10;

/// Small regions share a block. No byte of it is given out twice, since a kernel's late store may still land there.
#[derive(Default)]
pub(super) struct Allocator {
    /// The latest such block, and how much of it has been given out.
    latest: Mutex<(Weak<DeviceMemory>, usize)>,
}

impl Allocator {
    pub(super) fn allocate(&self, gpu: &Arc<Gpu>, len: usize) -> cuda::Result<Storage> {
        if len > IPC_BLOCK / 2 {
            // A length that overflows stays absurd, for the driver to refuse.
            let whole = len.checked_next_multiple_of(IPC_BLOCK).unwrap_or(usize::MAX);
            return Ok(Storage::device(DeviceMemory::zeroed(gpu, whole)?, gpu.ordinal(), len));
        }
        let (pages, mut latest) = (len.max(1).next_multiple_of(PAGE), self.latest.lock());
        let (block, used) = match latest.0.upgrade().filter(|_| latest.1 + pages <= IPC_BLOCK) {
            Some(block) => (block, latest.1),
            None => (Arc::new(DeviceMemory::zeroed(gpu, IPC_BLOCK)?), 0),
        };
        *latest = (Arc::downgrade(&block), used + pages);
        // SAFETY: the storage keeps the block alive, and has these pages of it to itself.
        Ok(unsafe { Storage::borrowed(block.address() + used as u64, len, Some(gpu.ordinal())) }
            .owned_by(block))
    }
}

/// Memory from `cuMemMap`, which is the only kind that a NIC can register on some hosts.
pub(super) fn allocate_mapped(gpu: &Arc<Gpu>, len: usize) -> cuda::Result<Storage> {
    let memory = MappedMemory::zeroed(gpu, len)?;
    // SAFETY: the storage owns the memory.
    Ok(unsafe { Storage::borrowed(memory.address(), len, Some(gpu.ordinal())) }.owned_by(memory))
}
