//! Puts and gets of dense elements.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{ptr, slice};

use persica::Update;
use persica_kernel_shim::Window;

use crate::call::{BLOCKING, Call};
use crate::context::{Ctx, Remote, Target};
use crate::lane::{Lane, STAGE_LEN};
use crate::segment::Mapped;
use crate::strided::Strided;

/// Up to these lengths, copying a source costs less than waiting for it to be free, or than keeping track of it.
const COPY_BLOCKING_UP_TO: usize = 63 << 10;
const COPY_NBI_UP_TO: usize = 256;

/// Copies in one access if that is possible, so that a word never tears.
#[inline(always)]
unsafe fn copy(from: *mut u8, to: *mut u8, len: usize) {
    // SAFETY: the caller gives two valid ranges. The source may be constant, and is only read.
    unsafe { Window::from_raw(to, len).copy_from(Window::from_raw(from, len)) };
}

#[inline(always)]
unsafe fn store(from: *mut u8, to: Mapped<'_>, len: usize) {
    // SAFETY: as above.
    unsafe { copy(from, to.start, len) };
    to.owner.wake();
}

#[inline]
pub(crate) unsafe fn put_value<T>(dest: *mut u8, value: T, pe: i32, ctx: Ctx, call: Call) {
    #[inline(never)]
    fn slowly<T>(dest: *mut u8, mut value: T, pe: i32, ctx: Ctx, call: Call) {
        // SAFETY: the source is the value.
        unsafe { put_slowly::<BLOCKING>(dest, (&raw mut value).cast(), size_of::<T>(), pe, ctx, call) }
    }
    match ctx.shortcut(dest, size_of::<T>(), pe, ptr::dangling_mut()) {
        // SAFETY: the shortcut has checked the range.
        Some(Mapped { start, owner }) => unsafe {
            start.cast::<T>().write_unaligned(value);
            owner.wake();
        },
        None => slowly(dest, value, pe, ctx, call),
    }
}

#[inline]
pub(crate) unsafe fn get_value<T>(source: *mut u8, pe: i32, ctx: Ctx, call: Call) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the shortcut has checked the range, and a get fills the value. Any bits are a `T`.
    unsafe {
        if let Some(mapped) = ctx.shortcut(source, size_of::<T>(), pe, ptr::dangling_mut()) {
            return mapped.start.cast::<T>().read_unaligned();
        }
        get_slowly::<BLOCKING>(value.as_mut_ptr().cast(), source, size_of::<T>(), pe, ctx, call);
        value.assume_init()
    }
}

#[inline]
pub(crate) unsafe fn put<const WIDTH: usize, const BLOCKS: bool>(
    dest: *mut u8,
    source: *mut u8,
    count: usize,
    pe: i32,
    ctx: Ctx,
    call: Call,
) {
    let len = call.bytes(count, WIDTH);
    // SAFETY: the program's buffer holds the elements, and the shortcut has checked the other range.
    unsafe {
        match ctx.shortcut(dest, len, pe, source) {
            Some(mapped) => store(source, mapped, len),
            None => put_slowly::<BLOCKS>(dest, source, len, pe, ctx, call),
        }
    }
}

#[inline]
pub(crate) unsafe fn get<const WIDTH: usize, const BLOCKS: bool>(
    dest: *mut u8,
    source: *mut u8,
    count: usize,
    pe: i32,
    ctx: Ctx,
    call: Call,
) {
    let len = call.bytes(count, WIDTH);
    // SAFETY: the program's buffer holds the elements, and the shortcut has checked the other range.
    unsafe {
        match ctx.shortcut(source, len, pe, dest) {
            Some(mapped) => copy(mapped.start, dest, len),
            None => get_slowly::<BLOCKS>(dest, source, len, pe, ctx, call),
        }
    }
}

#[inline(never)]
unsafe fn put_slowly<const BLOCKS: bool>(
    dest: *mut u8,
    source: *mut u8,
    len: usize,
    pe: i32,
    ctx: Ctx,
    call: Call,
) {
    let target = ctx.target(pe, call);
    if len == 0 {
        return;
    }
    let to = target.locate(dest, len);
    call.not_null("source", source);
    // SAFETY: the program's buffer holds the bytes, and the other range has been checked.
    unsafe {
        match to.mapped.filter(|_| !target.world.is_on_gpu(source)) {
            Some(start) => store(source, Mapped { start, owner: to.handle }, len),
            None => target.issue(|lane| send(lane, target, (source, len), to, None, BLOCKS)),
        }
    }
}

#[inline]
unsafe fn send(
    lane: &mut Lane,
    Target { world, call, .. }: Target,
    (source, len): (*mut u8, usize),
    to: Remote,
    signal: Option<(Remote, Update)>,
    blocks: bool,
) -> persica::Result<()> {
    let is_long = len > if blocks { COPY_BLOCKING_UP_TO } else { COPY_NBI_UP_TO };
    let in_region = world.on_gpu(source, len, call).or_else(|| is_long.then(|| world.find(source, len))?);
    let Some((segment, offset)) = in_region else {
        // SAFETY: the caller gives valid bytes, and they are not on the GPU.
        lane.put_bytes(unsafe { slice::from_raw_parts(source, len) }, to.place())?;
        return signal.map_or(Ok(()), |(word, update)| lane.signal(word.place(), update));
    };
    match signal {
        Some((word, update)) => {
            lane.put_signal(segment.span(offset, len), to.place(), word.place(), update)?
        }
        None => lane.put(segment.span(offset, len), to.place())?,
    }
    if blocks { lane.flush_local() } else { Ok(()) }
}

#[allow(clippy::too_many_arguments)]
pub(crate) unsafe fn put_signal(
    dest: *mut u8,
    source: *mut u8,
    count: usize,
    word: *mut u8,
    value: u64,
    operator: i32,
    pe: i32,
    ctx: Ctx,
    call: Call,
    width: usize,
    blocks: bool,
) {
    let (target, len) = (ctx.target(pe, call), call.bytes(count, width));
    let update = match operator {
        0 => Update::Set(value),
        1 => Update::Add(value),
        _ => call.fail(format_args!("sig_op {operator} is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD")),
    };
    target.world.watchable(word, size_of::<u64>(), size_of::<u64>(), call);
    let word = target.locate(word, size_of::<u64>());
    // With no data, the buffers may be anything.
    let (source, to) =
        if len == 0 { (ptr::dangling_mut(), word) } else { (source, target.locate(dest, len)) };
    call.not_null("source", source);
    // SAFETY: the program's buffer holds the bytes. The other range and the aligned word have been checked.
    unsafe {
        let (Some(data), Some(word), false) = (to.mapped, word.mapped, target.world.is_on_gpu(source)) else {
            return target.issue(|lane| send(lane, target, (source, len), to, Some((word, update)), blocks));
        };
        copy(source, data, len);
        match (update, AtomicU64::from_ptr(word.cast())) {
            (Update::Set(_), word) => word.store(value, Ordering::Release),
            (_, word) => _ = word.fetch_add(value, Ordering::Release),
        }
    }
    word.handle.wake();
}

#[inline(never)]
unsafe fn get_slowly<const BLOCKS: bool>(
    dest: *mut u8,
    source: *mut u8,
    len: usize,
    pe: i32,
    ctx: Ctx,
    call: Call,
) {
    let target @ Target { world, .. } = ctx.target(pe, call);
    if len == 0 {
        return;
    }
    call.not_null("dest", dest);
    let on_gpu = world.on_gpu(dest, len, call);
    let from = match (target.locate_source(source, len), on_gpu) {
        (Ok(Remote { mapped: Some(mapped), .. }) | Err(mapped), None) => {
            // SAFETY: the program's buffer holds the bytes, and the other range has been checked.
            return unsafe { copy(mapped, dest, len) };
        }
        (Err(constant), Some((segment, offset))) => {
            // SAFETY: as above.
            return call
                .check(segment.region().write(offset, unsafe { slice::from_raw_parts(constant, len) }));
        }
        (Ok(from), _) => from.place(),
    };
    let in_region =
        on_gpu.or_else(|| (!BLOCKS || len > COPY_BLOCKING_UP_TO).then(|| world.find(dest, len))?);
    target.issue(|lane| match in_region {
        Some((segment, offset)) => {
            lane.get(from, segment.span(offset, len))?;
            if BLOCKS { lane.flush() } else { Ok(()) }
        }
        None if !BLOCKS && len <= STAGE_LEN => {
            let (stage, offset) = lane.reserve_for(&world.job, Strided::dense(dest, len))?;
            lane.get(from, stage.span(offset..offset + len))
        }
        // SAFETY: the program's buffer holds the bytes, and is not on the GPU.
        None => lane.get_bytes(from, unsafe { slice::from_raw_parts_mut(dest, len) }),
    })
}
