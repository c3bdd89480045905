//! Puts, gets and signals from a thread. The shared-memory path of each is inlined here, whole.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use persica::{Queue, QueueOptions, Span};

use crate::arguments::{self, Growing, array, array_mut, array_start, given};
use crate::boundary::{call, create, destroy};
use crate::error::persica_status;
use crate::handle::persica_handle;
use crate::job::persica_job;
use crate::limits::{Limits, persica_limits};
use crate::place::{persica_local, persica_remote};
use crate::region::persica_region;
use crate::signal::persica_update;

/// Issues one-sided operations: they complete with no further call from either rank. An operation returns
/// before it is complete, and waits only when very many are under way or a handle is first used. Queues are
/// not ordered with each other.
pub struct persica_queue(pub(crate) Queue);

/// Makes a queue. It is cheap, so each thread can have its own.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_queue_create(
    job: Option<&persica_job>,
    queue: Option<&mut MaybeUninit<*mut persica_queue>>,
) -> persica_status {
    create(queue, || Ok(persica_queue(given(job, "job")?.0.queue())))
}

/// What can be asked of a new queue. Start from `{sizeof(persica_queue_options)}`: zero means as for any queue.
#[repr(C)]
pub struct persica_queue_options {
    /// `sizeof(persica_queue_options)`.
    pub size: usize,
    /// Unless it is 0, the queue has a worker of its own: its own lock, progress thread and completion queues, and
    /// its own queue pairs, socket or ring to each rank that it uses. Operations on this rank itself, and those that
    /// copy GPU memory, still go through the job's default worker.
    pub own_worker: u64,
}

// SAFETY: it is two words of numbers, with its size first.
unsafe impl Growing for persica_queue_options {
    const FIRST_SIZE: usize = 16;
}

/// Like `persica_queue_create`, with `options`, which may be null.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_queue_create_with(
    job: Option<&persica_job>,
    options: *const persica_queue_options,
    queue: Option<&mut MaybeUninit<*mut persica_queue>>,
) -> persica_status {
    create(queue, || {
        // SAFETY: the options are as long as they say.
        let options =
            NonNull::new(options.cast_mut()).map(|options| unsafe { Growing::read(options) }).transpose()?;
        let own_worker = options.is_some_and(|(options, _)| options.own_worker != 0);
        Ok(persica_queue(given(job, "job")?.0.queue_with(QueueOptions::new().own_worker(own_worker))?))
    })
}

/// Copies `len` bytes. The source must stay unchanged until a flush of either kind.
///
/// Order: unordered, but for fences and signals. Complete after a flush. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_queue_put(
    mut queue: Option<&mut persica_queue>,
    from: persica_local,
    to: persica_remote,
    len: usize,
) -> persica_status {
    let (Some(region), Some(handle), Some(queue)) = (from.plain_region(), to.plain_handle(), &mut queue)
    else {
        return refuse_put(queue, from, to, len);
    };
    let (from, to) = (from.offset(), to.offset());
    // A short put on shared memory makes no call, which `make bench-c` shows to matter. Nothing here can panic.
    if queue.0.put_at_once(span(region, from, len), handle.0.at(to)) {
        return persica_status::PERSICA_OK;
    }
    put(queue, region, from, handle, to, len)
}

/// It has its caller's convention and registers, so that it is reached by a jump.
#[inline(never)]
extern "C" fn put(
    queue: &mut persica_queue,
    region: &persica_region,
    from: usize,
    handle: &persica_handle,
    to: usize,
    len: usize,
) -> persica_status {
    call(move || {
        if queue.0.put_inline(span(region, from, len), handle.0.at(to)) {
            return Ok(());
        }
        Ok(queue.0.put(span(region, from, len), handle.0.at(to))?)
    })
}

/// A length that is too great wraps back, and the operation refuses it.
#[inline(always)]
fn span(region: &persica_region, offset: usize, len: usize) -> Span<'_> {
    region.0.span(offset..offset.wrapping_add(len))
}

/// Says which of a put's pointers is null, or names a set of signals.
#[cold]
#[inline(never)]
extern "C" fn refuse_put(
    queue: Option<&mut persica_queue>,
    from: persica_local,
    to: persica_remote,
    len: usize,
) -> persica_status {
    call(move || given(queue, "queue").and_then(|_| from.span(len)).and_then(|_| to.place()).map(drop))
}

/// Copies `len` bytes of host memory, which need no region and are free again on return.
///
/// Order: as `persica_queue_put`. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_queue_put_bytes(
    queue: Option<&mut persica_queue>,
    from: *const c_void,
    to: persica_remote,
    len: usize,
) -> persica_status {
    call(move || {
        // SAFETY: the header's rule for pointers.
        let bytes = unsafe { array(from.cast(), len, "bytes") }?;
        Ok(given(queue, "queue")?.0.put_bytes(bytes, to.place()?)?)
    })
}

/// A put and then a signal to the same rank, sent as one.
///
/// Order: the signal follows this and every earlier put of the queue to that rank. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_queue_put_signal(
    queue: Option<&mut persica_queue>,
    from: persica_local,
    to: persica_remote,
    len: usize,
    signal: persica_remote,
    update: persica_update,
) -> persica_status {
    call(move || {
        let queue = &mut given(queue, "queue")?.0;
        Ok(queue.put_signal(from.span(len)?, to.place()?, signal.word()?, update.check()?)?)
    })
}

/// Updates an aligned 64-bit word of a host region.
///
/// Order: follows every earlier put of the queue to that rank. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_queue_signal(
    queue: Option<&mut persica_queue>,
    signal: persica_remote,
    update: persica_update,
) -> persica_status {
    call(move || Ok(given(queue, "queue")?.0.signal(signal.word()?, update.check()?)?))
}

/// Fetches `len` bytes.
///
/// Order: unordered, even across a fence. The bytes are there after a flush. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_queue_get(
    queue: Option<&mut persica_queue>,
    from: persica_remote,
    into: persica_local,
    len: usize,
) -> persica_status {
    call(move || Ok(given(queue, "queue")?.0.get(from.place()?, into.span(len)?)?))
}

/// Fetches `len` bytes into host memory, which needs no region.
///
/// Order: unordered, and complete on return. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_queue_get_bytes(
    queue: Option<&mut persica_queue>,
    from: persica_remote,
    into: *mut c_void,
    len: usize,
) -> persica_status {
    call(move || {
        // SAFETY: the header's rule for pointers.
        let bytes = unsafe { array_mut(into.cast(), len, "bytes") }?;
        Ok(given(queue, "queue")?.0.get_bytes(from.place()?, bytes)?)
    })
}

/// Like `persica_queue_get_bytes`, but does not wait. The memory is in use until a flush of that rank, or a later
/// ticket, has ended with anything but a timeout.
///
/// Order: as a get. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_queue_start_get_bytes(
    queue: Option<&mut persica_queue>,
    from: persica_remote,
    into: *mut c_void,
    len: usize,
) -> persica_status {
    call(|| {
        let into = array_start(into.cast::<u8>(), len, "bytes")?.as_ptr();
        // SAFETY: the caller keeps the memory for as long as is said above.
        Ok(unsafe { given(queue, "queue")?.0.start_get_bytes(from.place()?, into, len) }?)
    })
}

/// Orders the queue's writes, without waiting.
///
/// Order: later puts, atomics and signals to each rank land after the earlier ones to that rank.
/// Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_queue_fence(queue: Option<&mut persica_queue>) -> persica_status {
    call(|| given(queue, "queue").map(|queue| queue.0.fence()))
}

/// Waits for the queue. If a rank was lost with work outstanding, that is reported once, after the work for
/// the others is complete, and the queue can go on being used.
///
/// Order: every earlier operation is complete: puts are in their targets' memory, and gets in ours.
/// Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_queue_flush(
    queue: Option<&mut persica_queue>,
    limits: *const persica_limits,
) -> persica_status {
    call(|| {
        let queue = &mut given(queue, "queue")?.0;
        // SAFETY: the header's rule for pointers.
        Ok(match unsafe { Limits::timeout(limits) }? {
            None => queue.flush(),
            Some(timeout) => queue.flush_timeout(timeout),
        }?)
    })
}

/// Like `persica_queue_flush`, for the operations on one rank. Those on others go on.
///
/// Order: every earlier operation on `rank` is complete. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_queue_flush_rank(queue: Option<&mut persica_queue>, rank: c_int) -> persica_status {
    call(|| Ok(given(queue, "queue")?.0.flush_rank(arguments::rank(rank)?)?))
}

/// Waits for less than `persica_queue_flush` does.
///
/// Order: the sources of earlier puts may be written again. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_queue_flush_local(queue: Option<&mut persica_queue>) -> persica_status {
    call(|| Ok(given(queue, "queue")?.0.flush_local()?))
}

/// Frees the queue.
///
/// Order: its operations go on to complete. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_queue_destroy(queue: Option<Box<persica_queue>>) {
    destroy(queue);
}
