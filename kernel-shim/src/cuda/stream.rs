//! Asynchronous copies, and events that mark their end.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult, CUstream, CUstream_flags};

use super::Gpu;
use super::driver::{Result, call, log_failed_release};

/// A queue of GPU work. One made here never waits for the default stream. Dropping it does not stop that work.
#[derive(Debug)]
pub struct Stream {
    raw: CUstream,
    gpu: Arc<Gpu>,
    is_ours: bool,
}

// SAFETY: the driver lets any number of threads use a stream.
unsafe impl Send for Stream {}
// SAFETY: as for `Send`.
unsafe impl Sync for Stream {}

impl Stream {
    /// Creates a stream on `gpu`.
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let (flags, mut raw) = (CUstream_flags::CU_STREAM_NON_BLOCKING as u32, ptr::null_mut());
        // SAFETY: `raw` is writable.
        gpu.in_context(|| unsafe { call!(cuStreamCreate(&mut raw, flags)) })?;
        Ok(Self { raw, gpu: gpu.clone(), is_ours: true })
    }

    /// Creates a stream whose kernels' blocks start ahead of all others that are pending. They still wait for
    /// room: a block that is running keeps its place.
    pub fn with_highest_priority(gpu: &Arc<Gpu>) -> Result<Self> {
        let (flags, mut raw) = (CUstream_flags::CU_STREAM_NON_BLOCKING as u32, ptr::null_mut());
        let (mut lowest, mut highest) = (0, 0);
        // SAFETY: all three results are writable.
        gpu.in_context(|| unsafe {
            call!(cuCtxGetStreamPriorityRange(&mut lowest, &mut highest))?;
            call!(cuStreamCreateWithPriority(&mut raw, flags, highest))
        })?;
        Ok(Self { raw, gpu: gpu.clone(), is_ours: true })
    }

    /// Uses a stream that someone else has made, and will destroy.
    ///
    /// # Safety
    /// `raw` is null, or a stream of `gpu`'s primary context that outlives the result.
    pub unsafe fn borrowed(gpu: &Arc<Gpu>, raw: *mut c_void) -> Self {
        Self { raw: raw.cast(), gpu: gpu.clone(), is_ours: false }
    }

    /// The `CUstream`.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.cast()
    }

    /// Whether work that is queued now goes into a graph, and does not run.
    pub fn is_capturing(&self) -> Result<bool> {
        let mut status = 0_u32;
        // SAFETY: the stream is live, and the status is an integer of that size.
        self.gpu.in_context(|| unsafe { call!(cuStreamIsCapturing(self.raw, (&raw mut status).cast())) })?;
        Ok(status != 0)
    }

    /// Whether the work queued so far is done.
    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        is_ready(self.gpu.in_context(|| unsafe { call!(cuStreamQuery(self.raw)) }))
    }

    /// Queues a copy. Either address may be of host or GPU memory.
    ///
    /// # Safety
    /// Until the copy is done, `from` stays readable and `to` writable for `len` bytes, and no Rust
    /// reference to the bytes at `to` is in use.
    pub unsafe fn copy(&self, to: u64, from: u64, len: usize) -> Result<()> {
        // SAFETY: the stream is live, and the caller vouches for both ranges.
        self.gpu.in_context(|| unsafe { call!(cuMemcpyAsync(to, from, len, self.raw)) })
    }

    /// Makes `event`, which must be of the same GPU, stand for the work queued so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: the stream and the event are live.
        self.gpu.in_context(|| unsafe { call!(cuEventRecord(event.raw, self.raw)) })
    }

    /// Blocks until the work queued so far is done.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        self.gpu.in_context(|| unsafe { call!(cuStreamSynchronize(self.raw)) })
    }

    /// Keeps the drop from calling the driver, which a child of `fork` may not.
    pub fn disown(&mut self) {
        self.is_ours = false;
    }

    pub(super) fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    pub(super) fn raw(&self) -> CUstream {
        self.raw
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.is_ours {
            // SAFETY: the stream is ours, and is not used again.
            log_failed_release(self.gpu.in_context(|| unsafe { call!(cuStreamDestroy_v2(self.raw)) }));
        }
    }
}

fn is_ready(answer: Result<()>) -> Result<bool> {
    match answer {
        Err(error) if error.is(CUresult::CUDA_ERROR_NOT_READY) => Ok(false),
        answer => answer.map(|()| true),
    }
}

/// A point in a stream. It keeps no time, which makes it cheaper.
#[derive(Debug)]
pub struct Event {
    raw: CUevent,
    gpu: Arc<Gpu>,
}

// SAFETY: the driver lets any number of threads use an event.
unsafe impl Send for Event {}
// SAFETY: as for `Send`.
unsafe impl Sync for Event {}

impl Event {
    /// Creates an event on `gpu`.
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let (flags, mut raw) = (CUevent_flags::CU_EVENT_DISABLE_TIMING as u32, ptr::null_mut());
        // SAFETY: `raw` is writable.
        gpu.in_context(|| unsafe { call!(cuEventCreate(&mut raw, flags)) })?;
        Ok(Self { raw, gpu: gpu.clone() })
    }

    /// Whether the work of the last [`Stream::record`] is done; true if there has been none.
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the event is live.
        is_ready(self.gpu.in_context(|| unsafe { call!(cuEventQuery(self.raw)) }))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        log_failed_release(self.gpu.in_context(|| unsafe { call!(cuEventDestroy_v2(self.raw)) }));
    }
}
