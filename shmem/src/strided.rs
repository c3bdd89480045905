//! Puts and gets of elements with gaps between them.

use std::ptr;

use persica::Block;

use crate::call::Call;
use crate::context::{Ctx, Remote, Target};
use crate::lane::STAGE_LEN;
use crate::rma;

/// At least one element, with their starts `pitch` bytes apart.
#[derive(Clone, Copy)]
pub(crate) struct Strided {
    pub(crate) start: *mut u8,
    width: usize,
    count: usize,
    pitch: usize,
}

impl Strided {
    pub(crate) fn new(
        start: *mut u8,
        (name, stride): (&str, isize),
        count: usize,
        width: usize,
        call: Call,
    ) -> Self {
        let largest = isize::MAX as usize / call.bytes(count, width);
        if !(1..=largest).contains(&(stride as usize)) {
            call.fail(format_args!("the stride {name} is {stride}, and out of range: 1 to {largest}"));
        }
        Self { start, width, count, pitch: stride as usize * width }
    }

    pub(crate) fn dense(start: *mut u8, len: usize) -> Self {
        Self { start, width: len, count: 1, pitch: len }
    }

    /// As many elements, with no gaps.
    pub(crate) fn dense_at(self, start: *mut u8) -> Self {
        Self { start, pitch: self.width, ..self }
    }

    pub(crate) fn dense_len(self) -> usize {
        self.count * self.width
    }

    /// The bytes from the first to the last.
    pub(crate) fn extent(self) -> usize {
        (self.count - 1) * self.pitch + self.width
    }

    fn block(self, offset: usize) -> Block {
        Block::new(offset, self.width).rows(self.count, self.pitch)
    }

    /// Its parts that fit a stage, each with the block of `remote`, whose shape is `far`, that goes with it.
    fn parts(self, far: Self, remote: Remote) -> impl Iterator<Item = (Self, Block)> {
        let most = STAGE_LEN / self.width;
        (0..self.count).step_by(most).map(move |first| {
            let (start, count) = (self.start.wrapping_add(first * self.pitch), most.min(self.count - first));
            (Self { start, count, ..self }, Self { count, ..far }.block(remote.offset + first * far.pitch))
        })
    }

    /// # Safety
    /// Both are valid host memory, with the same width and count.
    pub(crate) unsafe fn copy_from(self, source: Self) {
        let each = |width| {
            for index in 0..self.count {
                // SAFETY: the caller's promise.
                unsafe {
                    ptr::copy(
                        source.start.add(index * source.pitch),
                        self.start.add(index * self.pitch),
                        width,
                    )
                };
            }
        };
        // With its width known, each loop makes no call.
        match self.width {
            1 => each(1),
            2 => each(2),
            4 => each(4),
            8 => each(8),
            16 => each(16),
            width => each(width),
        }
    }
}

#[allow(clippy::too_many_arguments)]
pub(crate) unsafe fn put(
    dest: *mut u8,
    source: *mut u8,
    dst: isize,
    sst: isize,
    count: usize,
    pe: i32,
    ctx: Ctx,
    call: Call,
    width: usize,
) {
    let target @ Target { world, .. } = ctx.target(pe, call);
    if count == 0 {
        return;
    }
    call.not_null("source", source);
    let (far, near) = (
        Strided::new(dest, ("dst", dst), count, width, call),
        Strided::new(source, ("sst", sst), count, width, call),
    );
    let to = target.locate(dest, far.extent());
    match (world.on_gpu(source, near.extent(), call), to.mapped) {
        // SAFETY: the program's buffer holds the elements, and the other range has been checked.
        (None, Some(start)) => unsafe {
            Strided { start, ..far }.copy_from(near);
            to.handle.wake();
        },
        // Packing frees the source at once.
        (None, None) => target.issue(|lane| {
            near.parts(far, to).try_for_each(|(part, block)| {
                let (stage, offset) = lane.reserve(&world.job, part.dense_len())?;
                // SAFETY: as above, and the stage has room.
                unsafe { part.dense_at(stage.as_ptr().add(offset)).copy_from(part) };
                lane.put_block(stage.span(offset..offset + part.dense_len()), to.handle.block(block))
            })
        }),
        (Some((segment, offset)), _) => target.issue(|lane| {
            lane.put_block(
                segment.region().block(near.block(offset)),
                to.handle.block(far.block(to.offset)),
            )?;
            lane.flush_local()
        }),
    }
}

#[allow(clippy::too_many_arguments)]
pub(crate) unsafe fn get(
    dest: *mut u8,
    source: *mut u8,
    dst: isize,
    sst: isize,
    count: usize,
    pe: i32,
    ctx: Ctx,
    call: Call,
    width: usize,
) {
    let target @ Target { world, .. } = ctx.target(pe, call);
    if count == 0 {
        return;
    }
    call.not_null("dest", dest);
    let (near, far) = (
        Strided::new(dest, ("dst", dst), count, width, call),
        Strided::new(source, ("sst", sst), count, width, call),
    );
    match (target.locate_source(source, far.extent()), world.on_gpu(dest, near.extent(), call)) {
        // SAFETY: the program's buffer holds the elements, and the other range has been checked.
        (Ok(Remote { mapped: Some(start), .. }) | Err(start), None) => unsafe {
            near.copy_from(Strided { start, ..far });
        },
        (Ok(from), None) => target.issue(|lane| {
            for (part, block) in near.parts(far, from) {
                let (stage, offset) = lane.reserve_for(&world.job, part)?;
                lane.get_block(from.handle.block(block), stage.span(offset..offset + part.dense_len()))?;
            }
            lane.complete()
        }),
        (Ok(from), Some((segment, offset))) => target.issue(|lane| {
            lane.get_block(
                from.handle.block(far.block(from.offset)),
                segment.region().block(near.block(offset)),
            )?;
            lane.flush()
        }),
        // SAFETY: the constants have been checked.
        (Err(_), Some(_)) => unsafe { copy_here(near, far, call) },
    }
}

/// Copies elements within this PE, of which at most one side is on the GPU. They are in place on return.
///
/// # Safety
/// A side that is not symmetric is valid. They have the same width and count.
pub(crate) unsafe fn copy_here(into: Strided, from: Strided, call: Call) {
    let (world, Strided { width, count, .. }) = (call.world(), into);
    let (me, dst, sst) =
        (world.job.rank() as i32, (into.pitch / width) as isize, (from.pitch / width) as isize);
    // SAFETY: the caller's promise.
    unsafe {
        if world.is_on_gpu(into.start) {
            put(into.start, from.start, dst, sst, count, me, Ctx::DEFAULT, call, width);
            world.contexts.default.quiet(call);
        } else if world.is_on_gpu(from.start) {
            get(into.start, from.start, dst, sst, count, me, Ctx::DEFAULT, call, width);
        } else {
            into.copy_from(from);
        }
    }
}

/// The same for dense bytes, of which both sides may be on the GPU.
///
/// # Safety
/// A side that is not symmetric is valid.
pub(crate) unsafe fn copy_bytes_here(into: *mut u8, from: *mut u8, len: usize, call: Call) {
    let world = call.world();
    let me = world.job.rank() as i32;
    // SAFETY: the caller's promise.
    unsafe {
        if world.is_on_gpu(into) {
            rma::put::<1, true>(into, from, len, me, Ctx::DEFAULT, call);
            world.contexts.default.quiet(call);
        } else if world.is_on_gpu(from) {
            rma::get::<1, true>(into, from, len, me, Ctx::DEFAULT, call);
        } else {
            ptr::copy(from, into, len);
        }
    }
}
