//! Contexts that the program has chosen: the calling thread's, and a stream's.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys::{CUcontext, CUresult};

use super::device::find_ordinal;
use super::driver::{Error, Result, call, is_initialised, log_failed_release};

/// The GPU of the calling thread's context, as `cudaSetDevice` leaves it, or `None` if it has none.
/// Asking does not start the driver.
pub fn current_ordinal() -> Result<Option<usize>> {
    if !is_initialised() {
        return Ok(None);
    }
    let mut current = 0;
    // SAFETY: `current` is writable.
    match unsafe { call!(cuCtxGetDevice(&mut current)) } {
        Ok(()) => find_ordinal(|device| Ok(device == current)),
        Err(error) if says_no_context(error) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The GPU of a `CUstream`. A default stream is of the calling thread's context, so with none it has `None`.
///
/// # Safety
/// `raw` is null, another of the default streams' handles, or a live stream.
pub unsafe fn ordinal_of_stream(raw: *mut c_void) -> Result<Option<usize>> {
    if !is_initialised() {
        return Ok(None);
    }
    let mut context = ptr::null_mut();
    // SAFETY: `context` is writable, and the caller vouches for the stream.
    match unsafe { call!(cuStreamGetCtx(raw.cast(), &mut context)) } {
        // SAFETY: a live stream has a live context.
        Ok(()) => unsafe { with_context(context, current_ordinal) },
        Err(error) if says_no_context(error) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Runs `calls` with `context` current, and then restores the thread's own.
///
/// # Safety
/// `context` is live.
pub(super) unsafe fn with_context<T>(context: CUcontext, calls: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe { call!(cuCtxPushCurrent_v2(context)) }?;
    let result = calls();
    // A failure here must not hide what `calls` made, or nobody would free it.
    // SAFETY: this pops what was pushed above, into a writable place.
    log_failed_release(unsafe { call!(cuCtxPopCurrent_v2(&mut ptr::null_mut())) });
    result
}

fn says_no_context(error: Error) -> bool {
    error.is(CUresult::CUDA_ERROR_INVALID_CONTEXT) || error.is(CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED)
}
