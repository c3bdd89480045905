//! Checks on what C passes in. `what` is the argument's name in the error.

use std::any::type_name;
use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::slice;

use smallvec::SmallVec;
use zerocopy::TryFromBytes;

use crate::error::persica_status::{PERSICA_ERROR_NO_SUCH_RANK, PERSICA_ERROR_VERSION};
use crate::error::{Failed, Result, fail, invalid};

/// A stencil's 26 neighbours need no allocation.
pub(crate) type Ranks = SmallVec<[usize; 32]>;

/// No struct will grow this far, so a larger size is garbage.
const LARGEST_STRUCT: usize = 4096;

#[inline(always)]
pub(crate) fn given<T>(pointer: Option<T>, what: &'static str) -> Result<T> {
    pointer.ok_or_else(|| null(what))
}

#[cold]
#[inline(never)]
fn null(what: &str) -> Failed {
    invalid(format_args!("the pointer to the {what} is null"))
}

/// Fills an output that the caller may leave out.
#[inline]
pub(crate) fn offer<T>(output: Option<&mut MaybeUninit<T>>, value: T) {
    if let Some(output) = output {
        output.write(value);
    }
}

/// An enum from C, which may hold any number.
#[inline]
pub(crate) fn known<T: TryFromBytes>(value: MaybeUninit<T>) -> Result<T> {
    const { assert!(size_of::<T>() == size_of::<i32>()) };
    // SAFETY: C has written a number of this size.
    let number = unsafe { value.as_ptr().cast::<i32>().read_unaligned() };
    T::try_read_from_bytes(&number.to_ne_bytes())
        .map_err(|_| invalid(format_args!("{number} is not a {}", c_name::<T>())))
}

#[inline]
pub(crate) fn rank(rank: c_int) -> Result<usize> {
    rank.try_into().map_err(|_| fail(PERSICA_ERROR_NO_SUCH_RANK, format_args!("there is no rank {rank}")))
}

pub(crate) fn natural(number: c_int, what: &str) -> Result<usize> {
    number.try_into().map_err(|_| invalid(format_args!("the {what} is negative: {number}")))
}

/// A rank, a size or an ordinal for C. The runtime keeps all of them far below the limit.
pub(crate) fn int(number: usize) -> c_int {
    number.try_into().unwrap_or(c_int::MAX)
}

#[inline(always)]
pub(crate) fn array_start<T>(start: *mut T, count: usize, what: &'static str) -> Result<NonNull<T>> {
    match NonNull::new(start) {
        Some(start) if count <= isize::MAX as usize / size_of::<T>() => Ok(start),
        _ if count == 0 => Ok(NonNull::dangling()),
        Some(_) => Err(too_long(count, what)),
        None => Err(null(what)),
    }
}

#[cold]
#[inline(never)]
fn too_long(count: usize, what: &str) -> Failed {
    invalid(format_args!("{count} {what} cannot be in memory"))
}

/// # Safety
/// `start` is null, or points to `count` items for `'a`.
#[inline(always)]
pub(crate) unsafe fn array<'a, T>(start: *const T, count: usize, what: &'static str) -> Result<&'a [T]> {
    // SAFETY: the pointer and count are checked, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts(array_start(start.cast_mut(), count, what)?.as_ptr(), count) })
}

/// # Safety
/// As for [`array`], and nothing else uses the items for `'a`.
#[inline(always)]
pub(crate) unsafe fn array_mut<'a, T>(
    start: *mut T,
    count: usize,
    what: &'static str,
) -> Result<&'a mut [T]> {
    // SAFETY: the pointer and count are checked, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts_mut(array_start(start, count, what)?.as_ptr(), count) })
}

/// # Safety
/// As for [`array`].
pub(crate) unsafe fn rank_list(ranks: *const c_int, count: usize) -> Result<Ranks> {
    // SAFETY: the caller's promise is passed on.
    unsafe { array(ranks, count, "ranks") }?.iter().map(|&number| rank(number)).collect()
}

/// # Safety
/// `start` is null, or points to a terminated string for `'a`.
pub(crate) unsafe fn text<'a>(start: *const c_char, what: &'static str) -> Result<&'a str> {
    let start = given(NonNull::new(start.cast_mut()), what)?;
    // SAFETY: it is not null, and the caller vouches for the rest.
    let text = unsafe { CStr::from_ptr(start.as_ptr()) };
    text.to_str().map_err(|_| invalid(format_args!("the {what} is not UTF-8")))
}

pub(crate) fn c_string(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', " ")).unwrap_or_default()
}

/// A struct to which later releases may add fields.
///
/// # Safety
/// It starts with its size as a `usize`, has no padding at its end, and any bytes are a value of it.
pub(crate) unsafe trait Growing: Sized {
    /// Its size in the release that brought it.
    const FIRST_SIZE: usize;

    /// Reads one from any release, and gives its size there. Fields that the caller lacks are zero.
    ///
    /// # Safety
    /// `start` points to as many bytes as its first field says.
    unsafe fn read(start: NonNull<Self>) -> Result<(Self, usize)> {
        // SAFETY: the size comes first.
        let (size, name) = (unsafe { start.cast::<usize>().read_unaligned() }, c_name::<Self>);
        if !(Self::FIRST_SIZE..=LARGEST_STRUCT).contains(&size) {
            return Err(invalid(format_args!(
                "a {0} gives its size as {size}: set it to sizeof({0})",
                name()
            )));
        }
        let (start, shared) = (start.as_ptr().cast::<u8>(), size.min(size_of::<Self>()));
        // SAFETY: the caller vouches for `size` bytes.
        if unsafe { slice::from_raw_parts(start.add(shared), size - shared) }.iter().any(|&byte| byte != 0) {
            let problem = format_args!("a {} sets fields that this library lacks. Use a later one.", name());
            return Err(fail(PERSICA_ERROR_VERSION, problem));
        }
        let mut value = MaybeUninit::<Self>::zeroed();
        // SAFETY: both sides hold `shared` bytes, and any bytes are a value.
        unsafe {
            start.copy_to_nonoverlapping(value.as_mut_ptr().cast(), shared);
            Ok((value.assume_init(), size))
        }
    }
}

fn c_name<T>() -> &'static str {
    type_name::<T>().rsplit("::").next().unwrap_or_default()
}
