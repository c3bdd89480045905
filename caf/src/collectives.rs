//! The collective subroutines. The compiler passes their `errmsg=` by value, so it cannot be set.

use std::cmp::Ordering;
use std::ffi::{c_int, c_void};
use std::mem::transmute;

use persica::{Collective, Input, Operator, Output, Reduction, Team};

use crate::descriptor::Descriptor;
use crate::element::{CHARACTER, COMPLEX, DERIVED, INTEGER, LOGICAL, REAL, characters};
use crate::failure::{Result, Status, misuse};
use crate::images::Images;
use crate::section::{Section, own_bytes_mut};

/// Has `call` work on the packed elements of `section`. It is given the team's number of `image`, unless that is 0.
///
/// # Safety
/// The section is a variable of the program.
unsafe fn on_packed(
    images: &Images,
    section: &Section,
    image: c_int,
    call: impl FnOnce(&Team, &mut [u8], Option<usize>) -> persica::Result<()>,
) -> Result {
    let group = images.teams.current().group;
    let root = (image != 0).then(|| group.rank_of(image).map(|_| image as usize - 1)).transpose()?;
    // SAFETY: the caller's promise.
    unsafe {
        if let (len, []) = section.runs() {
            return group.call(images, |team| call(team, own_bytes_mut(section.address, len), root));
        }
        let mut packed = section.gather();
        group.call(images, |team| call(team, &mut packed, root)).map(|()| section.scatter(&packed))
    }
}

fn unknown_type<T>(descriptor: &Descriptor) -> Result<T> {
    Err(match (descriptor.element_type, descriptor.element_len) {
        (REAL, 16) | (COMPLEX, 32) => {
            misuse("gfortran does not say whether the kind is 10 or 16, so neither is supported")
        }
        _ => misuse("it does not support this type"),
    })
}

/// Combines the images' elements in the order of the images, which an operator that is not commutative needs.
///
/// # Safety
/// The descriptor is of a variable of the program.
unsafe fn fold(
    images: &Images,
    descriptor: &Descriptor,
    image: c_int,
    combine: impl Fn(&mut [u8], &[u8]),
) -> Result {
    let width = descriptor.element_len.max(1);
    let call = |team: &Team, data: &mut [u8], root: Option<usize>| {
        let mut all = vec![0; data.len() * team.size()];
        team.allgather(&*data, &mut all)?;
        if root.is_none_or(|root| root == team.rank()) && !data.is_empty() {
            let (first, others) = all.split_at(data.len());
            data.copy_from_slice(first);
            for other in others.chunks(first.len()) {
                data.chunks_mut(width).zip(other.chunks(width)).for_each(|(this, that)| combine(this, that));
            }
        }
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { on_packed(images, &descriptor.section(), image, call) }
}

/// # Safety
/// The arguments are as the compiler passes them.
unsafe fn reduce(
    name: &str,
    operator: Operator,
    (data, image, stat): (*const Descriptor, c_int, *mut c_int),
    text_len: c_int,
) {
    // SAFETY: the caller's promise.
    unsafe {
        Status::of(stat).run(name, |images| {
            let descriptor = Descriptor::read(data);
            let reduction = match (descriptor.element_type, descriptor.element_len) {
                (INTEGER, 1) => Reduction::of::<i8>(operator),
                (INTEGER, 2) => Reduction::of::<i16>(operator),
                (INTEGER, 4) => Reduction::of::<i32>(operator),
                (INTEGER, 8) => Reduction::of::<i64>(operator),
                (INTEGER, 16) => Reduction::of::<i128>(operator),
                (REAL, 4) | (COMPLEX, 8) => Reduction::of::<f32>(operator),
                (REAL, 8) | (COMPLEX, 16) => Reduction::of::<f64>(operator),
                (CHARACTER, len) => {
                    let is_wide = len == 4 * text_len.max(0) as usize;
                    let better = if operator == Operator::Min { Ordering::Less } else { Ordering::Greater };
                    return fold(images, &descriptor, image, |this, that| {
                        if characters(that, is_wide).cmp(characters(this, is_wide)) == better {
                            this.copy_from_slice(that);
                        }
                    });
                }
                _ => return unknown_type(&descriptor),
            };
            on_packed(images, &descriptor.section(), image, |team, data, root| {
                let (start, len) = (data.as_mut_ptr(), data.len());
                let (from, into) = (Input::from_raw(start, len), Output::from_raw(start, len));
                match root {
                    Some(root) => team.call(Collective::reduce(root, from, into, reduction)),
                    None => team.allreduce(from, into, reduction),
                }
            })
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_co_sum(data: *const Descriptor, image: c_int, stat: *mut c_int) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe { reduce("co_sum", Operator::Sum, (data, image, stat), 0) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_co_min(
    data: *const Descriptor,
    image: c_int,
    stat: *mut c_int,
    _: usize,
    text_len: c_int,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe { reduce("co_min", Operator::Min, (data, image, stat), text_len) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_co_max(
    data: *const Descriptor,
    image: c_int,
    stat: *mut c_int,
    _: usize,
    text_len: c_int,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe { reduce("co_max", Operator::Max, (data, image, stat), text_len) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_co_broadcast(data: *const Descriptor, image: c_int, stat: *mut c_int) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe {
        Status::of(stat).run("co_broadcast", |images| {
            let mut descriptor = Descriptor::read(data);
            // The compiler describes the components of a derived type like this, and leaves their span unset.
            if descriptor.rank() == 1 && (descriptor.bounds[0].lower, descriptor.bounds[0].stride) == (1, 1) {
                descriptor.span = 0;
            }
            let section = if descriptor.address == 0 { Section::scalar(0, 0) } else { descriptor.section() };
            images.teams.rank_of(image)?;
            on_packed(images, &section, image, |team, data, root| team.broadcast(root.unwrap_or(0), data))
        });
    }
}

/// Set in `co_reduce`'s flags if its function's arguments have the `value` attribute.
const BY_VALUE: c_int = 4;

/// As C passes a complex number.
#[derive(Clone, Copy)]
#[repr(C)]
struct Complex<T>(T, T);

/// # Safety
/// `function` takes two of `T` and gives one, and both sides hold one.
unsafe fn apply<T: Copy>(function: *const c_void, is_by_value: bool, this: &mut [u8], that: &[u8]) {
    // SAFETY: the caller's promise.
    unsafe {
        let (left, right) =
            (this.as_ptr().cast::<T>().read_unaligned(), that.as_ptr().cast::<T>().read_unaligned());
        this.as_mut_ptr().cast::<T>().write_unaligned(if is_by_value {
            transmute::<*const c_void, extern "C" fn(T, T) -> T>(function)(left, right)
        } else {
            transmute::<*const c_void, extern "C" fn(&T, &T) -> T>(function)(&left, &right)
        });
    }
}

/// # Safety
/// `function` takes two strings of `len` characters and gives one, and both sides hold one.
unsafe fn apply_to_text(
    function: *const c_void,
    is_by_value: bool,
    len: usize,
    this: &mut [u8],
    that: &[u8],
) {
    type Function<T> = extern "C" fn(*mut u8, usize, T, T, usize, usize);
    let (left, result) = (this.to_vec(), this.as_mut_ptr());
    // SAFETY: the caller's promise.
    unsafe {
        if is_by_value {
            transmute::<*const c_void, Function<u8>>(function)(result, len, left[0], that[0], len, len);
        } else {
            transmute::<*const c_void, Function<*const u8>>(function)(
                result,
                len,
                left.as_ptr(),
                that.as_ptr(),
                len,
                len,
            );
        }
    }
}

/// # Safety
/// `function` gives its result through a hidden first argument, and both sides hold one of its type.
unsafe fn apply_to_structure(function: *const c_void, _: bool, this: &mut [u8], that: &[u8]) {
    let left = this.to_vec();
    // SAFETY: the caller's promise.
    let function =
        unsafe { transmute::<*const c_void, extern "C" fn(*mut u8, *const u8, *const u8)>(function) };
    function(this.as_mut_ptr(), left.as_ptr(), that.as_ptr());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_co_reduce(
    data: *const Descriptor,
    function: *const c_void,
    flags: c_int,
    image: c_int,
    stat: *mut c_int,
    _: usize,
    text_len: c_int,
) {
    let is_by_value = flags & BY_VALUE != 0;
    // SAFETY: the compiler passes the statement's own variables, and a function for their type.
    unsafe {
        Status::of(stat).run("co_reduce", |images| {
            let descriptor = Descriptor::read(data);
            let apply = match (descriptor.element_type, descriptor.element_len) {
                (INTEGER | LOGICAL, 1) => apply::<i8>,
                (INTEGER | LOGICAL, 2) => apply::<i16>,
                (INTEGER | LOGICAL, 4) => apply::<i32>,
                (INTEGER | LOGICAL, 8) => apply::<i64>,
                (INTEGER | LOGICAL, 16) => apply::<i128>,
                (REAL, 4) => apply::<f32>,
                (REAL, 8) => apply::<f64>,
                (COMPLEX, 8) => apply::<Complex<f32>>,
                (COMPLEX, 16) => apply::<Complex<f64>>,
                // A shorter one comes back in registers that depend on its components.
                (DERIVED, 17..) if cfg!(target_arch = "x86_64") && !is_by_value => apply_to_structure,
                (CHARACTER, len) if len == 1 || !is_by_value => {
                    let len = if len == 4 * text_len.max(0) as usize { len / 4 } else { len };
                    return fold(images, &descriptor, image, |this, that| {
                        apply_to_text(function, is_by_value, len, this, that)
                    });
                }
                _ => return unknown_type(&descriptor),
            };
            fold(images, &descriptor, image, |this, that| apply(function, is_by_value, this, that))
        });
    }
}
