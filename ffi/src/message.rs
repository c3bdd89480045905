//! Messages between ranks.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use persica::Message;

use crate::arguments::{self, array, array_mut, given, int, offer};
use crate::boundary::call;
use crate::error::persica_status;
use crate::job::persica_job;
use crate::limits::{Limits, persica_limits};
use crate::queue::persica_queue;

/// The most bytes in a message.
pub const PERSICA_MAX_MESSAGE_LEN: usize = 65536;
const _: () = assert!(PERSICA_MAX_MESSAGE_LEN == Message::MAX_LEN);

/// Sends a copy of `len` bytes for `rank` to receive. It waits while that rank has 1 MiB from this one that it has not
/// received. After a timeout, nothing has been sent.
///
/// Order: a queue's messages to one rank arrive once and in order, each after the queue's earlier puts to that rank.
/// Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_queue_send(
    queue: Option<&mut persica_queue>,
    rank: c_int,
    data: *const c_void,
    len: usize,
    limits: *const persica_limits,
) -> persica_status {
    call(|| {
        let (queue, rank) = (&mut given(queue, "queue")?.0, arguments::rank(rank)?);
        // SAFETY: the header's rule for pointers.
        let data = unsafe { array(data.cast(), len, "bytes") }?;
        // SAFETY: as above.
        unsafe { Limits::with(limits, |wait| queue.send(rank, data, wait)) }
    })
}

/// Waits for the oldest message from any rank, or from the senders of `limits`, and copies it to `into`, which has room
/// for `PERSICA_MAX_MESSAGE_LEN` bytes. `sender` may be null. Once no such message is left, it fails as a wait for a
/// signal does.
///
/// Order: the puts that the sender's queue made to this rank before the message have landed. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_job_receive(
    job: Option<&persica_job>,
    limits: *const persica_limits,
    into: *mut c_void,
    len: Option<&mut MaybeUninit<usize>>,
    sender: Option<&mut MaybeUninit<c_int>>,
) -> persica_status {
    call(|| {
        let (job, len) = (&given(job, "job")?.0, given(len, "length")?);
        // SAFETY: the header's rule for pointers.
        let into = unsafe { array_mut(into.cast::<MaybeUninit<u8>>(), Message::MAX_LEN, "bytes") }?;
        // SAFETY: as above.
        let message = unsafe { Limits::with(limits, |wait| job.receive(wait)) }?;
        into.iter_mut().zip(&message.data).for_each(|(place, &byte)| _ = place.write(byte));
        len.write(message.data.len());
        offer(sender, int(message.sender));
        Ok(())
    })
}
