//! Communication in the order of a CUDA stream.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use persica::Stream;

use crate::arguments::{given, natural};
use crate::boundary::{call, create, destroy, query};
use crate::chain::persica_chain;
use crate::error::persica_status;
use crate::job::persica_job;
use crate::limits::{Limits, persica_limits};
use crate::place::{persica_local, persica_remote};
use crate::signal::{persica_signals, persica_until, persica_update};

/// What a `CUstream` and a `cudaStream_t` point to.
pub struct CUstream_st(());

/// A CUDA stream on a GPU of this rank, with a queue of its own. Its operations are only enqueued, and may be
/// captured into a graph. Each runs when the stream gets to it, and sees what earlier work on the stream wrote.
/// If one fails as it runs, the stream has failed for good: it sends nothing more, its waits end at once, and
/// later calls return that error.
pub struct persica_stream(pub(crate) Stream);

/// Makes a new CUDA stream on this rank's GPU, with the highest priority.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_create(
    job: Option<&persica_job>,
    stream: Option<&mut MaybeUninit<*mut persica_stream>>,
) -> persica_status {
    create(stream, || Ok(persica_stream(given(job, "job")?.0.stream()?)))
}

/// Like `persica_stream_create`, on the GPU with this CUDA ordinal.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_create_on(
    job: Option<&persica_job>,
    ordinal: c_int,
    stream: Option<&mut MaybeUninit<*mut persica_stream>>,
) -> persica_status {
    create(stream, || Ok(persica_stream(given(job, "job")?.0.stream_on(natural(ordinal, "ordinal")?)?)))
}

/// Like `persica_stream_create`, on the caller's own `CUstream` or `cudaStream_t`, or the default stream if that
/// is null. It belongs to the primary context of any GPU, and outlives the result.
///
/// Order: before any capture begins. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_stream_from_raw(
    job: Option<&persica_job>,
    raw: *mut CUstream_st,
    stream: Option<&mut MaybeUninit<*mut persica_stream>>,
) -> persica_status {
    // SAFETY: the caller's promise is passed on.
    create(stream, || Ok(persica_stream(unsafe { given(job, "job")?.0.stream_from_raw(raw.cast()) }?)))
}

/// The `CUstream`, which is also a `cudaStream_t`.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_raw(stream: Option<&persica_stream>) -> *mut CUstream_st {
    query(std::ptr::null_mut(), || Ok(given(stream, "stream")?.0.as_raw().cast()))
}

/// Enqueues a `persica_queue_put`. For bytes with gaps, start a chain.
///
/// Order: later work on the stream runs once the source is read. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_put(
    stream: Option<&persica_stream>,
    from: persica_local,
    to: persica_remote,
    len: usize,
) -> persica_status {
    call(|| Ok(given(stream, "stream")?.0.put(from.span(len)?, to.place()?)?))
}

/// Enqueues a `persica_queue_put_signal`.
///
/// Order: as `persica_stream_put` and then `persica_stream_signal`. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_put_signal(
    stream: Option<&persica_stream>,
    from: persica_local,
    to: persica_remote,
    len: usize,
    signal: persica_remote,
    update: persica_update,
) -> persica_status {
    call(|| {
        let stream = &given(stream, "stream")?.0;
        Ok(stream.put_signal(from.span(len)?, to.place()?, signal.word()?, update.check()?)?)
    })
}

/// Enqueues a `persica_queue_signal`.
///
/// Order: follows the stream's earlier puts to that rank, but not those of its chains. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_signal(
    stream: Option<&persica_stream>,
    signal: persica_remote,
    update: persica_update,
) -> persica_status {
    call(|| Ok(given(stream, "stream")?.0.signal(signal.word()?, update.check()?)?))
}

/// Enqueues a `persica_queue_get`.
///
/// Order: later work on the stream runs once the bytes have landed. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_get(
    stream: Option<&persica_stream>,
    from: persica_remote,
    into: persica_local,
    len: usize,
) -> persica_status {
    call(|| Ok(given(stream, "stream")?.0.get(from.place()?, into.span(len)?)?))
}

/// Enqueues a `persica_queue_fence`.
///
/// Order: the stream's later puts and signals to each rank land after its earlier ones. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_fence(stream: Option<&persica_stream>) -> persica_status {
    call(|| Ok(given(stream, "stream")?.0.fence()?))
}

/// Enqueues a `persica_queue_flush`.
///
/// Order: later work on the stream runs once its operations and chains are complete at their targets.
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_flush(stream: Option<&persica_stream>) -> persica_status {
    call(|| Ok(given(stream, "stream")?.0.flush()?))
}

/// Enqueues a `persica_chain_start`.
///
/// Order: later work on the stream runs once the sources are read and the gets have landed. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_start(
    stream: Option<&persica_stream>,
    chain: Option<&persica_chain>,
) -> persica_status {
    call(|| Ok(given(chain, "chain")?.chain.start_on(&given(stream, "stream")?.0)?))
}

/// Enqueues a `persica_stream_start` and a `persica_stream_wait_next` as one launch: a whole step of a halo exchange.
///
/// Order: as those two. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_exchange(
    stream: Option<&persica_stream>,
    chain: Option<&persica_chain>,
    signals: Option<&persica_signals>,
) -> persica_status {
    call(|| {
        let (chain, arrived) = (&given(chain, "chain")?.chain, &given(signals, "signals")?.0);
        Ok(chain.exchange_on(arrived, &given(stream, "stream")?.0)?)
    })
}

/// Enqueues a `persica_signal_wait`, within the stream's limits.
///
/// Order: later work on the stream sees every put that the signal covers. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_wait(
    stream: Option<&persica_stream>,
    signal: persica_local,
    until: persica_until,
) -> persica_status {
    call(|| Ok(signal.signal()?.wait_on(until.check()?, &given(stream, "stream")?.0)?))
}

/// Enqueues a `persica_signals_wait_next`. It is counted as it runs, so a graph that holds it can be replayed.
///
/// Order: as `persica_stream_wait`, for each signal. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_wait_next(
    stream: Option<&persica_stream>,
    signals: Option<&persica_signals>,
) -> persica_status {
    call(|| Ok(given(signals, "signals")?.0.wait_next_on(&given(stream, "stream")?.0)?))
}

/// Limits the stream's waits for signals. A timeout counts from when a wait starts to run.
///
/// Order: holds for the waits enqueued, and the twins made, from now on. Threads: alone on `stream`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_stream_limit_waits(
    stream: Option<&mut persica_stream>,
    limits: *const persica_limits,
) -> persica_status {
    call(|| {
        let stream = &mut given(stream, "stream")?.0;
        // SAFETY: the header's rule for pointers.
        unsafe { Limits::with(limits, |wait| stream.limit_waits(wait)) }
    })
}

/// Returns the stream's failure so far, if it has one.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_check(stream: Option<&persica_stream>) -> persica_status {
    call(|| Ok(given(stream, "stream")?.0.check()?))
}

/// Waits for the stream, and then checks it. Unlike CUDA's own call, it keeps communication going, so it needs
/// no second core.
///
/// Order: all work on the stream has run, the program's kernels included. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_synchronize(stream: Option<&persica_stream>) -> persica_status {
    call(|| Ok(given(stream, "stream")?.0.synchronize()?))
}

/// Frees the stream. The CUDA stream goes with it, unless that is the caller's own.
///
/// Order: ends the waits that are not yet satisfied, and waits for the rest of the stream's work.
/// Threads: alone on `stream`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_stream_destroy(stream: Option<Box<persica_stream>>) {
    destroy(stream);
}
