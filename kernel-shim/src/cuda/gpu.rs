//! A GPU's primary context, and the sharing of its memory with NICs, peers and processes.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{
    CUcontext, CUdevice, CUipcMemHandle, CUmemRangeHandleType, CUpointer_attribute, CUresult,
    CUstreamCaptureMode,
};
use rustix::io::{FdFlags, fcntl_setfd};

use super::current::with_context;
use super::device::device;
use super::driver::{Result, call, log_failed_release};
use super::{IpcHandle, Properties, properties};
use crate::memory::page_size;

/// The way by which a NIC reaches the memory of a dma-buf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DmabufMapping {
    /// The driver's choice, which is through the host where the link to it is C2C.
    Default = 0,
    /// The GPU's PCIe BAR, for a NIC on its switch. A driver before CUDA 12.8 refuses it, and so does a
    /// platform that does not offer the choice.
    Pcie = 1,
}

/// A GPU whose primary context is kept alive.
#[derive(Debug)]
pub struct Gpu {
    ordinal: usize,
    device: CUdevice,
    context: CUcontext,
    properties: Properties,
}

// SAFETY: a context may be current on any number of threads at once.
unsafe impl Send for Gpu {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gpu {}

impl Gpu {
    /// Opens GPU `ordinal`, creating its primary context if the process has not yet done so.
    pub fn open(ordinal: usize) -> Result<Arc<Self>> {
        let (properties, device, mut context) = (properties(ordinal)?, device(ordinal)?, ptr::null_mut());
        // SAFETY: `context` is writable.
        with_relaxed_capture(|| unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device)) })?;
        Ok(Arc::new(Self { ordinal, device, context, properties }))
    }

    /// Its number among the GPUs that this process may use.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// What it is and can do.
    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// Makes synchronous copies to the allocation at `address` land before they return, so that a NIC
    /// never reads older bytes. The driver refuses this for memory from `cuMemMap`.
    pub fn set_sync_memops(&self, address: u64) -> Result<()> {
        let (attribute, enabled) = (CUpointer_attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 1_u32);
        // SAFETY: the attribute's value is an unsigned integer, and the driver checks the address.
        self.in_context(|| unsafe {
            call!(cuPointerSetAttribute((&raw const enabled).cast(), attribute, address))
        })
    }

    /// Exports the host-sized pages that hold a range as a dma-buf, and gives the range's offset in it.
    pub fn export_dmabuf(&self, address: u64, len: usize) -> Result<(OwnedFd, u64)> {
        self.export_dmabuf_as(address, len, DmabufMapping::Default)
    }

    /// As [`export_dmabuf`](Self::export_dmabuf), with a choice of the NIC's way to the memory.
    pub fn export_dmabuf_as(
        &self,
        address: u64,
        len: usize,
        mapping: DmabufMapping,
    ) -> Result<(OwnedFd, u64)> {
        let (start, len) = whole_pages(address, len, page_size());
        let (kind, mut fd) = (CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, -1);
        // SAFETY: this kind of handle is a new file descriptor, and the driver checks the range.
        self.in_context(|| unsafe {
            call!(cuMemGetHandleForAddressRange((&raw mut fd).cast(), start, len, kind, mapping as u64))?;
            Ok((own_exported(fd), address - start))
        })
    }

    /// Lets this GPU reach all of `peer`'s memory from `cuMemAlloc`, now and later, unless it already can.
    /// That holds for the whole process, and is never undone. For memory from `cuMemMap`, see
    /// [`gain_access`](Self::gain_access).
    pub fn enable_peer_access(&self, peer: &Gpu) -> Result<()> {
        if self.device == peer.device {
            return Ok(());
        }
        // SAFETY: the peer's context is retained.
        match self.in_context(|| unsafe { call!(cuCtxEnablePeerAccess(peer.context, 0)) }) {
            Err(error) if error.is(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => Ok(()),
            result => result,
        }
    }

    /// Exports the allocation that holds `address` to other processes, and gives the offset in it.
    pub fn export_ipc(&self, address: u64) -> Result<(IpcHandle, u64)> {
        let (mut base, mut size, mut handle) = (0, 0, CUipcMemHandle { reserved: [0; 64] });
        // SAFETY: the three results are writable, and the driver checks the address.
        self.in_context(|| unsafe {
            call!(cuMemGetAddressRange_v2(&mut base, &mut size, address))?;
            call!(cuIpcGetMemHandle(&mut handle, base))
        })?;
        Ok((IpcHandle(handle.reserved.map(|byte| u8::from_ne_bytes(byte.to_ne_bytes()))), address - base))
    }

    /// Runs `calls` with the primary context current and the capture mode relaxed, and then restores the
    /// thread's own.
    pub fn in_context<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained.
        unsafe { with_context(self.context, || with_relaxed_capture(calls)) }
    }

    pub(super) fn device(&self) -> CUdevice {
        self.device
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: this balances the retain in `open`, and all that was made in the context held `self`.
        log_failed_release(with_relaxed_capture(|| unsafe {
            call!(cuDevicePrimaryCtxRelease_v2(self.device))
        }));
    }
}

/// Runs `calls`, which may then allocate and synchronise while any thread captures a graph.
fn with_relaxed_capture<T>(calls: impl FnOnce() -> Result<T>) -> Result<T> {
    // An integer, since a newer driver may hand back a mode that cudarc's enum lacks.
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
    // SAFETY: `mode` has the enum's size, and is readable and writable.
    let mut exchange = || unsafe { call!(cuThreadExchangeStreamCaptureMode((&raw mut mode).cast())) };
    exchange()?;
    let result = calls();
    log_failed_release(exchange());
    result
}

/// Takes over a descriptor that the driver has exported.
///
/// # Safety
/// `fd` is open, and nothing else owns it.
pub(super) unsafe fn own_exported(fd: RawFd) -> OwnedFd {
    // SAFETY: the caller's promise.
    let fd = unsafe { OwnedFd::from_raw_fd(fd) };
    // A child that inherited it would pin the memory. This fails only for a closed descriptor.
    fcntl_setfd(&fd, FdFlags::CLOEXEC).ok();
    fd
}

/// A length that overflows stays absurd, for the driver to refuse.
fn whole_pages(address: u64, len: usize, page: usize) -> (u64, usize) {
    let offset = address % page as u64;
    let len = len.saturating_add(offset as usize).checked_next_multiple_of(page);
    (address - offset, len.unwrap_or(usize::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exported_range_is_rounded_outward_and_no_further() {
        assert_eq!(whole_pages(0x3000, 0x1000, 0x1000), (0x3000, 0x1000));
        assert_eq!(whole_pages(0x3fff, 2, 0x1000), (0x3000, 0x2000));
        assert_eq!(whole_pages(0x3001, usize::MAX, 0x1000), (0x3000, usize::MAX));
    }
}
