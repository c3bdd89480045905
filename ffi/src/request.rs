//! Requests to an endpoint's peers.

use std::mem::MaybeUninit;

use persica::{Cancellation, Request};

use self::persica_cancellation::*;
use crate::arguments::{given, offer};
use crate::boundary::{call, destroy, query};
use crate::error::{invalid, persica_status};
use crate::limits::{Limits, persica_limits};

/// One batch of reads or writes, which goes on with no further call and ends as done, failed or cancelled. Once it has
/// ended, none of its bytes will land in this process, and its sources are free.
pub struct persica_request(pub(crate) Request);

/// What cancelling has had to do. A later release may add more.
#[repr(i32)]
pub enum persica_cancellation {
    /// Nothing: the request had ended or failed already.
    PERSICA_CANCELLATION_TOO_LATE = 0,
    /// None of it was under way, so it was taken back. The peer stays.
    PERSICA_CANCELLATION_WITHDRAWN = 1,
    /// Some of it was under way, so the link has been closed. The peer is lost, and its other requests fail.
    PERSICA_CANCELLATION_CLOSED_LINK = 2,
}

/// The number by which its event names it, from 1. No other request of this process has it.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_request_id(request: Option<&persica_request>) -> u64 {
    query(0, || Ok(given(request, "request")?.0.id()))
}

/// Does any pending work once, and says whether the request has ended, in any way.
///
/// Order: if it has, as `persica_request_wait`. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_request_done(request: Option<&persica_request>) -> bool {
    query(false, || Ok(given(request, "request")?.0.done()))
}

/// Waits for its end. It goes on after `PERSICA_ERROR_TIMED_OUT`.
///
/// Order: after `PERSICA_OK`, all its bytes are in place and its message has arrived. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_request_wait(
    request: Option<&persica_request>,
    limits: *const persica_limits,
) -> persica_status {
    // SAFETY: the header's rule for pointers.
    call(|| Ok(given(request, "request")?.0.wait(unsafe { Limits::timeout(limits) }?)?))
}

/// Ends it with `PERSICA_ERROR_CANCELLED`, and says what that took. `cancellation` may be null. What has left for the
/// peer may still land there.
///
/// Order: it has ended when this returns, except on libfabric, which cannot take a transfer back. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_request_cancel(
    request: Option<&persica_request>,
    cancellation: Option<&mut MaybeUninit<persica_cancellation>>,
) -> persica_status {
    call(|| {
        let in_c = match given(request, "request")?.0.cancel() {
            Cancellation::TooLate => PERSICA_CANCELLATION_TOO_LATE,
            Cancellation::Withdrawn => PERSICA_CANCELLATION_WITHDRAWN,
            Cancellation::ClosedLink => PERSICA_CANCELLATION_CLOSED_LINK,
            other => return Err(invalid(format_args!("C has no name for {other:?}"))),
        };
        offer(cancellation, in_c);
        Ok(())
    })
}

/// Frees the request, and does not cancel it.
///
/// Order: none. Threads: alone on `request`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_request_destroy(request: Option<Box<persica_request>>) {
    destroy(request);
}
