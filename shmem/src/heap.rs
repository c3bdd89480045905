//! The symmetric heaps, on the host and on the GPU.

use std::ptr;

use persica::{Error, Heap, Memory, Operator};

use crate::call::Call;
use crate::kernels::Kernels;
use crate::segment::Segment;
use crate::{life, settings};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Host,
    Gpu,
}

/// Says why a call gives null. All PEs get the same answer, so one says it.
fn explain(why: impl std::fmt::Display, call: Call) {
    if call.world().job.rank() == 0 {
        call.say(format_args!("returning NULL: {why}"));
    }
}

/// Collective: makes it on first use.
fn gpu_heap(call: Call) -> Option<&'static Segment> {
    let world = call.world();
    if let Some(segment) = world.gpu_heap.get() {
        return Some(segment);
    }
    let (job, len) = (&world.job, settings::heap_len(settings::GPU_HEAP_SIZE, call));
    let gpu = job.local_gpu();
    let without = if gpu.is_ok() { usize::MAX } else { job.rank() };
    let first_without = call.check(job.world().allreduce_one(without, Operator::Min));
    if first_without != usize::MAX {
        if let (Err(error), true) = (gpu, first_without == job.rank()) {
            call.say(format_args!("returning NULL: {error}"));
        }
        return None;
    }
    let gpu = call.check(gpu);
    let heap = job.heap(len, Memory::Gpu(gpu));
    let heap = heap.map_err(|error| match error {
        Error::System { .. } | Error::NoGpu { .. } => {
            explain(format_args!("{error}. {} sets the size.", settings::GPU_HEAP_SIZE), call);
        }
        error => call.check(Err(error)),
    });
    let segment = Segment::of_heap(job, heap.ok()?);
    call.check(Kernels::start(world, &segment, gpu));
    life::finish_early();
    Some(world.gpu_heap.get_or_init(|| segment))
}

/// Does a collective call of a heap, which includes the barrier, and gives the address of its block.
fn change(segment: &Segment, call: Call, body: impl FnOnce(&Heap) -> persica::Result<usize>) -> *mut u8 {
    call.world().contexts.default.quiet(call);
    let Some(heap) = segment.heap() else { call.fail(format_args!("the address is in no heap: {segment}")) };
    match body(heap) {
        Err(error @ Error::HeapFull { .. }) => {
            let setting = if segment.is_on_gpu() { settings::GPU_HEAP_SIZE } else { settings::HEAP_SIZE };
            explain(format_args!("{error}. Raise {setting}."), call);
            ptr::null_mut()
        }
        offset => segment.at(call.check(offset)),
    }
}

fn allocate(
    size: usize,
    kind: Kind,
    call: Call,
    body: impl FnOnce(&Heap) -> persica::Result<usize>,
) -> *mut u8 {
    let segment = match (call.world(), kind) {
        _ if size == 0 => None,
        (world, Kind::Host) => Some(&world.heap),
        (_, Kind::Gpu) => gpu_heap(call),
    };
    segment.map_or(ptr::null_mut(), |segment| change(segment, call, body))
}

pub(crate) fn malloc(size: usize, call: Call, kind: Kind) -> *mut u8 {
    allocate(size, kind, call, |heap| heap.alloc(size))
}

/// All of the heap suits every use.
pub(crate) fn malloc_with_hints(size: usize, _hints: i64, call: Call) -> *mut u8 {
    malloc(size, call, Kind::Host)
}

pub(crate) fn calloc(count: usize, size: usize, call: Call, kind: Kind) -> *mut u8 {
    let size = count.saturating_mul(size);
    allocate(size, kind, call, |heap| heap.alloc_zeroed(size))
}

pub(crate) fn align(alignment: usize, size: usize, call: Call, kind: Kind) -> *mut u8 {
    let mut refusal = None;
    let block = allocate(size, kind, call, |heap| match heap.alloc_aligned(size, alignment) {
        Err(error @ Error::Invalid { .. }) => {
            refusal = Some(error);
            Ok(0)
        }
        outcome => outcome,
    });
    refusal.inspect(|error| explain(error, call)).map_or(block, |_| ptr::null_mut())
}

fn change_block(
    block: *mut u8,
    call: Call,
    body: impl FnOnce(&Heap, usize) -> persica::Result<usize>,
) -> *mut u8 {
    let (segment, offset) = call.world().symmetric(block, 1, call);
    change(segment, call, |heap| match body(heap, offset) {
        Err(Error::Invalid { .. }) => {
            call.fail(format_args!("no allocated block starts at {block:p}: {segment}"))
        }
        outcome => outcome,
    })
}

pub(crate) fn realloc(block: *mut u8, size: usize, call: Call) -> *mut u8 {
    if block.is_null() {
        malloc(size, call, Kind::Host)
    } else if size == 0 {
        free(block, call);
        ptr::null_mut()
    } else {
        change_block(block, call, |heap, offset| heap.resize(offset, size))
    }
}

pub(crate) fn free(block: *mut u8, call: Call) {
    if !block.is_null() && !life::is_child() {
        change_block(block, call, |heap, offset| heap.free(offset).map(|()| offset));
    }
}
