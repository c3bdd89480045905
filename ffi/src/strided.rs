//! Strided transfers of any depth, and accumulates.

use std::mem::MaybeUninit;

use persica::{Axis, Strides};

use crate::arguments::{array, given, known};
use crate::boundary::call;
use crate::buffer::persica_buffer;
use crate::collective::total_len;
use crate::error::{Result, invalid, persica_status};
use crate::place::persica_remote;
use crate::queue::persica_queue;
use crate::reduction::{persica_element, persica_operator, reduction};

/// An axis along which items repeat. Its pitches are in bytes, and may have either sign.
#[repr(C)]
pub struct persica_axis {
    /// How many steps there are along it.
    pub count: usize,
    /// From one step to the next in this rank's memory.
    pub local: isize,
    /// The same in the handle's region.
    pub remote: isize,
}

/// The strides of items whose first is at `first`, and the start and length of the local memory that they span.
///
/// # Safety
/// As for [`array`].
unsafe fn items<'a>(
    first: persica_buffer,
    width: usize,
    axes: *const persica_axis,
    axis_count: usize,
) -> Result<(Strides<'a>, persica_buffer, usize)> {
    // SAFETY: the caller's promise is passed on, and the two types of axis have the same fields in C's layout.
    let strides = Strides::new(width, unsafe { array(axes.cast::<Axis>(), axis_count, "axes") }?);
    let reach = strides.local_reach().and_then(|(before, after)| Some((before, before.checked_add(after)?)));
    let (before, len) = reach.ok_or_else(|| invalid("the strides reach further than memory does"))?;
    Ok((strides.starting_at(before), first.back(before)?, len))
}

/// Puts items of `width` bytes that repeat along any number of `axes`. The first goes from `from` to `to`. Those that
/// are written do not overlap. Plain memory is free again on return.
///
/// Order: as a put. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_queue_put_strided(
    queue: Option<&mut persica_queue>,
    from: persica_buffer,
    to: persica_remote,
    width: usize,
    axes: *const persica_axis,
    axis_count: usize,
) -> persica_status {
    call(|| {
        // SAFETY: the header's rule for pointers.
        let (strides, from, len) = unsafe { items(from, width, axes, axis_count) }?;
        Ok(given(queue, "queue")?.0.put_strided(from.input(len)?, to.place()?, strides)?)
    })
}

/// The reverse of `persica_queue_put_strided`. Plain memory is filled on return, and a region after a flush.
///
/// Order: as a get. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_queue_get_strided(
    queue: Option<&mut persica_queue>,
    from: persica_remote,
    into: persica_buffer,
    width: usize,
    axes: *const persica_axis,
    axis_count: usize,
) -> persica_status {
    call(|| {
        // SAFETY: the header's rule for pointers.
        let (strides, into, len) = unsafe { items(into, width, axes, axis_count) }?;
        Ok(given(queue, "queue")?.0.get_strided(from.place()?, into.output(len)?, strides)?)
    })
}

/// Combines `count` elements with those at `to`, which are aligned: by a sum, a minimum or a maximum, of a type with 32
/// or 64 bits. Accumulates of one type are atomic with each other, element by element, but not with puts or atomics.
///
/// Order: as a put. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_queue_accumulate(
    queue: Option<&mut persica_queue>,
    from: persica_buffer,
    to: persica_remote,
    count: usize,
    element: MaybeUninit<persica_element>,
    operation: MaybeUninit<persica_operator>,
) -> persica_status {
    call(|| {
        let (reduction, element_len) = reduction(known(element)?, known(operation)?);
        let from = from.input(total_len(count.checked_mul(element_len))?)?;
        Ok(given(queue, "queue")?.0.accumulate(from, to.place()?, reduction)?)
    })
}

/// Like `persica_queue_accumulate`, for the items of `persica_queue_put_strided`, each of whole elements.
///
/// Order: as a put. Threads: alone on `queue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_queue_accumulate_strided(
    queue: Option<&mut persica_queue>,
    from: persica_buffer,
    to: persica_remote,
    width: usize,
    axes: *const persica_axis,
    axis_count: usize,
    element: MaybeUninit<persica_element>,
    operation: MaybeUninit<persica_operator>,
) -> persica_status {
    call(|| {
        let (reduction, _) = reduction(known(element)?, known(operation)?);
        // SAFETY: the header's rule for pointers.
        let (strides, from, len) = unsafe { items(from, width, axes, axis_count) }?;
        Ok(given(queue, "queue")?.0.accumulate_strided(from.input(len)?, to.place()?, strides, reduction)?)
    })
}
