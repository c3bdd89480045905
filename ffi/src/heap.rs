//! The symmetric heap.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use persica::Heap;

use crate::arguments::{self, given};
use crate::boundary::{call, create, destroy, query};
use crate::error::{Result, persica_status};
use crate::handle::persica_handle;
use crate::job::persica_job;
use crate::limits::{Limits, persica_limits};
use crate::region::{persica_memory, persica_region};
use crate::team::persica_team;

/// A region on every rank, in which a block has the same offset everywhere.
///
/// All ranks make a heap's collective calls in the same order, with the same arguments. Each includes a barrier,
/// and completes no operation: flush those on a block before it is resized or freed.
pub struct persica_heap(Heap);

/// A call that gives the offset of a block.
fn place(
    heap: Option<&persica_heap>,
    output: Option<&mut MaybeUninit<usize>>,
    find: impl FnOnce(&Heap) -> persica::Result<usize>,
) -> Result {
    given(output, "offset")?.write(find(&given(heap, "heap")?.0)?);
    Ok(())
}

/// Makes a heap of `len` zeros on every rank. All give the same length.
///
/// Order: collective. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_heap_create(
    job: Option<&persica_job>,
    len: usize,
    memory: persica_memory,
    heap: Option<&mut MaybeUninit<*mut persica_heap>>,
) -> persica_status {
    create(heap, || Ok(persica_heap(given(job, "job")?.0.heap(len, memory.check()?)?)))
}

/// Like `persica_heap_create`, among the members and by their numbers in the team. Signals in it are expected from the
/// members. It may outlive the team.
///
/// Order: collective on `team`. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_team_heap(
    team: Option<&persica_team>,
    len: usize,
    memory: persica_memory,
    heap: Option<&mut MaybeUninit<*mut persica_heap>>,
) -> persica_status {
    create(heap, || Ok(persica_heap(given(team, "team")?.0.heap(len, memory.check()?)?)))
}

/// Like `persica_team_limit_waits`, for each meeting of the ranks. A call meets up to three times.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_heap_limit_waits(
    heap: Option<&persica_heap>,
    limits: *const persica_limits,
) -> persica_status {
    call(|| {
        let heap = &given(heap, "heap")?.0;
        // SAFETY: the header's rule for pointers.
        unsafe { Limits::set(limits, |wait| heap.limit_waits(wait)) }
    })
}

/// This rank's part, which lives as long as `heap`.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_heap_region(heap: Option<&persica_heap>) -> Option<&persica_region> {
    // SAFETY: the wrapper is transparent.
    query(None, || Ok(Some(unsafe { &*std::ptr::from_ref(given(heap, "heap")?.0.region()).cast() })))
}

/// The part of `rank`, which lives as long as `heap`, or null if there is no such rank.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_heap_handle(heap: Option<&persica_heap>, rank: c_int) -> Option<&persica_handle> {
    query(None, || {
        let (heap, rank) = (&given(heap, "heap")?.0, arguments::rank(rank)?);
        let handle = heap.on(rank, 0).map(|_| &heap.handles()[rank])?;
        // SAFETY: the wrapper is transparent.
        Ok(Some(unsafe { &*std::ptr::from_ref(handle).cast() }))
    })
}

/// Takes a block of `len` bytes, aligned to 64, and gives its offset. The bytes keep the values that they had.
///
/// Order: collective on `heap`. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_heap_alloc(
    heap: Option<&persica_heap>,
    len: usize,
    offset: Option<&mut MaybeUninit<usize>>,
) -> persica_status {
    call(|| place(heap, offset, |heap| heap.alloc(len)))
}

/// Takes a block of `len` bytes, aligned to 64, in this rank's part alone. Other ranks reach it once they are told its
/// offset. Such blocks are taken from the end, and symmetric ones have to fit below those of every rank.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_heap_alloc_alone(
    heap: Option<&persica_heap>,
    len: usize,
    offset: Option<&mut MaybeUninit<usize>>,
) -> persica_status {
    call(|| place(heap, offset, |heap| heap.alloc_alone(len)))
}

/// Gives back a block from `persica_heap_alloc_alone`, which no rank still uses.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_heap_free_alone(heap: Option<&persica_heap>, offset: usize) -> persica_status {
    call(|| Ok(given(heap, "heap")?.0.free_alone(offset)?))
}

/// Like `persica_heap_alloc`, with the block cleared on every rank before any returns.
///
/// Order: collective on `heap`. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_heap_alloc_zeroed(
    heap: Option<&persica_heap>,
    len: usize,
    offset: Option<&mut MaybeUninit<usize>>,
) -> persica_status {
    call(|| place(heap, offset, |heap| heap.alloc_zeroed(len)))
}

/// Like `persica_heap_alloc`, with the block's address on every rank a multiple of `alignment`. That is a power
/// of two, up to the length of a host heap or 1 GiB. On a GPU, up to 256 always works.
///
/// Order: collective on `heap`. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_heap_alloc_aligned(
    heap: Option<&persica_heap>,
    len: usize,
    alignment: usize,
    offset: Option<&mut MaybeUninit<usize>>,
) -> persica_status {
    call(|| place(heap, offset, |heap| heap.alloc_aligned(len, alignment)))
}

/// Gives the block at `offset` the length `len`, and gives its offset, which may be new. It keeps its alignment,
/// and as many of its bytes as fit. With no room, it is left as it was.
///
/// Order: collective on `heap`. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_heap_resize(
    heap: Option<&persica_heap>,
    offset: usize,
    len: usize,
    new_offset: Option<&mut MaybeUninit<usize>>,
) -> persica_status {
    call(|| place(heap, new_offset, |heap| heap.resize(offset, len)))
}

/// Gives back the block at `offset`, once every rank has called this.
///
/// Order: collective on `heap`. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_heap_free(heap: Option<&persica_heap>, offset: usize) -> persica_status {
    call(|| Ok(given(heap, "heap")?.0.free(offset)?))
}

/// Frees the heap's handles, and retires this rank's part.
///
/// Order: as `persica_region_destroy`. It does not wait for other ranks. Threads: alone on `heap`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_heap_destroy(heap: Option<Box<persica_heap>>) {
    destroy(heap);
}
