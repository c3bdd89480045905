//! Memory that the driver allocates or maps. Freeing any of it may wait for running kernels.

use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{
    CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUipcMem_flags, CUipcMemHandle,
};

use super::driver::{Result, call, log_failed_release};
use super::{Gpu, Stream};
use crate::Window;

/// nvidia-peermem pins GPU memory in pages of this size, which is also the largest host page.
const GPU_PAGE: usize = 64 << 10;

/// `cuMemAlloc` carves smaller allocations from blocks of this size, and an IPC handle opens its whole
/// block. Memory whose length is a multiple of it shares none.
pub const IPC_BLOCK: usize = 2 << 20;

/// # Safety
/// The range is memory of `gpu` that nothing else is using.
pub(super) unsafe fn zero(gpu: &Arc<Gpu>, address: u64, len: usize) -> Result<()> {
    // The default stream would wait for the program's kernels, which may be waiting for us.
    let stream = Stream::new(gpu)?;
    // SAFETY: the stream is live, and the caller vouches for the range.
    gpu.in_context(|| unsafe { call!(cuMemsetD8Async(address, 0, len, stream.raw())) })?;
    stream.synchronize()
}

/// Memory on a GPU, of the kind that both GPUDirect and IPC accept.
#[derive(Debug)]
pub struct DeviceMemory {
    address: u64,
    gpu: Arc<Gpu>,
}

impl DeviceMemory {
    /// Allocates at least `len` bytes, in whole GPU pages. They are zero on return.
    pub fn zeroed(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        // A length that overflows stays absurd, for the driver to refuse.
        let len = len.max(1).checked_next_multiple_of(GPU_PAGE).unwrap_or(usize::MAX);
        let mut address = 0;
        // SAFETY: `address` is writable.
        gpu.in_context(|| unsafe { call!(cuMemAlloc_v2(&mut address, len)) })?;
        let memory = Self { address, gpu: gpu.clone() };
        // SAFETY: the range is ours.
        unsafe { zero(gpu, address, len) }?;
        Ok(memory)
    }

    /// The first byte's address, which the CPU must not touch.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and is not used again.
        log_failed_release(self.gpu.in_context(|| unsafe { call!(cuMemFree_v2(self.address)) }));
    }
}

/// Names a GPU allocation to other processes of its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IpcHandle(pub [u8; 64]);

/// Another process's GPU allocation. That process must not free it before this is dropped.
#[derive(Debug)]
pub struct IpcMapping {
    address: u64,
    gpu: Arc<Gpu>,
}

impl IpcMapping {
    /// Maps the allocation for `gpu`, enabling peer access if it lies on another.
    pub fn open(gpu: &Arc<Gpu>, handle: &IpcHandle) -> Result<Self> {
        let handle = CUipcMemHandle { reserved: handle.0.map(|byte| c_char::from_ne_bytes([byte])) };
        let (flags, mut address) = (CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32, 0);
        // SAFETY: `address` is writable, and the driver checks the handle.
        gpu.in_context(|| unsafe { call!(cuIpcOpenMemHandle_v2(&mut address, handle, flags)) })?;
        Ok(Self { address, gpu: gpu.clone() })
    }

    /// Where the allocation's first byte lies in this process.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for IpcMapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and is not used again.
        log_failed_release(self.gpu.in_context(|| unsafe { call!(cuIpcCloseMemHandle(self.address)) }));
    }
}

/// Page-locked host memory that the CPU and every GPU reach at the same address.
#[derive(Debug)]
pub struct PinnedMemory {
    /// Valid for as long as `self`, which is all that it is lent for.
    window: Window<'static>,
    gpu: Arc<Gpu>,
}

impl PinnedMemory {
    /// Allocates `len` zeroed bytes.
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        // Not write-combined, since the CPU reads it too.
        let (flags, mut start) = (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP, ptr::null_mut());
        // SAFETY: `start` is writable.
        gpu.in_context(|| unsafe { call!(cuMemHostAlloc(&mut start, len.max(1), flags)) })?;
        // SAFETY: the bytes are ours until `drop`, and are only ever seen through windows.
        let window = unsafe {
            start.cast::<u8>().write_bytes(0, len);
            Window::from_raw(start.cast(), len)
        };
        Ok(Self { window, gpu: gpu.clone() })
    }

    /// The bytes.
    #[inline]
    pub fn window(&self) -> Window<'_> {
        self.window
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and no window on it is left.
        log_failed_release(
            self.gpu.in_context(|| unsafe { call!(cuMemFreeHost(self.window.as_ptr().cast())) }),
        );
    }
}
