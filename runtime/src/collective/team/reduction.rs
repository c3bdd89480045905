//! How two members' elements are combined.

use persica_kernel_shim::{Window, with_wide_vectors};
use zerocopy::{FromZeros, IntoBytes};

use super::buffer::{Buffer, Scratch};
use crate::{Error, Result};

/// What a [`Reduction`] computes. Integers wrap around, and a NaN makes a minimum or maximum NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operator {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// The bits that all have. For integers only.
    And,
    /// The bits that any has. For integers only.
    Or,
    /// The bits that an odd number have. For integers only.
    Xor,
}

/// An integer of any width, `f32` or `f64`. Other data travels as bytes.
pub trait Element: sealed::Element {}

mod sealed {
    use zerocopy::{FromBytes, Immutable, IntoBytes};

    /// Sets the first window to the combination of the other two, either of which may be that same window.
    pub type Kernel = fn(super::Window<'_>, super::Window<'_>, super::Window<'_>);

    pub trait Element: Copy + FromBytes + IntoBytes + Immutable {
        /// Tells apart the types of one size.
        const FAMILY: u64;

        fn kernel(operator: super::Operator) -> Option<Kernel>;
    }
}
use sealed::Kernel;

/// Works through blocks of `N` elements. Each is read whole before it is written, which lets the compiler use
/// vector instructions although the windows may be the same.
#[inline(always)]
fn combine_blocks<T: Element, const N: usize>(
    windows: [Window<'_>; 3],
    combine: impl Fn(T, T) -> T,
) -> usize {
    let (len, mut done) = (size_of::<[T; N]>(), 0);
    while let [Some(into), Some(left), Some(right)] =
        [windows[0].part(done, len), windows[1].part(done, len), windows[2].part(done, len)]
    {
        let (mut results, mut others) = (<[T; N]>::new_zeroed(), <[T; N]>::new_zeroed());
        left.read(results.as_mut_bytes());
        right.read(others.as_mut_bytes());
        for (result, other) in results.iter_mut().zip(others) {
            *result = combine(*result, other);
        }
        into.write(results.as_bytes());
        done += len;
    }
    done
}

/// Apart, so that the kernel saves no registers when it is given a single element.
#[inline(never)]
fn combine_all<T: Element, const N: usize>(
    into: Window<'_>,
    left: Window<'_>,
    right: Window<'_>,
    combine: impl Fn(T, T) -> T,
) {
    let done = with_wide_vectors(
        #[inline(always)]
        || combine_blocks::<T, N>([into, left, right], &combine),
    );
    combine_blocks::<T, 1>([into.skip(done), left.skip(done), right.skip(done)], combine);
}

macro_rules! kernel {
    ($type:ty, $combine:expr) => {
        Some(|into, left, right| {
            if into.len() == size_of::<$type>() {
                combine_blocks::<$type, 1>([into, left, right], $combine);
            } else {
                combine_all::<$type, { 64 / size_of::<$type>() }>(into, left, right, $combine);
            }
        })
    };
}

macro_rules! integers {
    ($family:literal: $($type:ty),*) => {$(
        impl Element for $type {}
        impl sealed::Element for $type {
            const FAMILY: u64 = $family;

            #[inline]
            fn kernel(operator: Operator) -> Option<Kernel> {
                match operator {
                    Operator::Sum => kernel!($type, <$type>::wrapping_add),
                    Operator::Product => kernel!($type, <$type>::wrapping_mul),
                    Operator::Min => kernel!($type, Ord::min),
                    Operator::Max => kernel!($type, Ord::max),
                    Operator::And => kernel!($type, |a, b| a & b),
                    Operator::Or => kernel!($type, |a, b| a | b),
                    Operator::Xor => kernel!($type, |a, b| a ^ b),
                }
            }
        }
    )*};
}
integers!(1: u8, u16, u32, u64, u128, usize);
integers!(2: i8, i16, i32, i64, i128, isize);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Element for $type {}
        impl sealed::Element for $type {
            const FAMILY: u64 = 3;

            #[inline]
            fn kernel(operator: Operator) -> Option<Kernel> {
                // The standard `min` and `max` may return either of two zeros, which would not be reproducible.
                match operator {
                    Operator::Sum => kernel!($type, |a, b| a + b),
                    Operator::Product => kernel!($type, |a, b| a * b),
                    Operator::Min => kernel!($type, |a, b| if b < a || b.is_nan() { b } else { a }),
                    Operator::Max => kernel!($type, |a, b| if b > a || b.is_nan() { b } else { a }),
                    Operator::And | Operator::Or | Operator::Xor => None,
                }
            }
        }
    )*};
}
floats!(f32, f64);

type Combine<'a> = &'a dyn Fn(&mut [u8], &[u8]);

#[derive(Clone, Copy)]
enum How<'a> {
    Kernel(Kernel),
    Custom(Combine<'a>),
    Undefined(Operator),
}

/// The type of the elements of an [allreduce](crate::Team::allreduce), and how they are combined.
#[derive(Clone, Copy)]
pub struct Reduction<'a> {
    how: How<'a>,
    pub(super) element_len: usize,
    /// What members compare.
    pub(super) code: u64,
}

impl<'a> Reduction<'a> {
    /// `operator` on elements of type `T`.
    #[inline]
    pub fn of<T: Element>(operator: Operator) -> Self {
        let how = T::kernel(operator).map_or(How::Undefined(operator), How::Kernel);
        let code = (size_of::<T>() as u64) << 5 | T::FAMILY << 3 | operator as u64;
        Self { how, element_len: size_of::<T>(), code }
    }

    /// The caller's own operator, associative and commutative, on elements of `element_len` bytes.
    ///
    /// `combine(these, those)` combines each of `these` with the same one of `those`, and leaves the results
    /// in `these`. Both hold the same whole number of elements, and start at a multiple of 64 bytes. It runs
    /// on the calling thread, and must not use the team.
    pub fn custom(element_len: usize, combine: &'a impl Fn(&mut [u8], &[u8])) -> Self {
        Self { how: How::Custom(combine), element_len, code: (element_len as u64) << 5 }
    }

    #[inline]
    pub(super) fn kernel(&self) -> Option<Kernel> {
        if let How::Kernel(kernel) = self.how { Some(kernel) } else { None }
    }

    #[inline]
    pub(super) fn check(&self, len: usize) -> Result<()> {
        let size = self.element_len;
        match self.how {
            How::Undefined(operator) => {
                Err(Error::invalid(format!("{operator:?} is not defined for floating-point elements")))
            }
            // The usual sizes need no division.
            _ if size.is_power_of_two() && len & (size - 1) == 0 => Ok(()),
            _ if len.checked_rem(size) == Some(0) => Ok(()),
            _ => {
                Err(Error::invalid(format!("{len} bytes are not a whole number of elements of {size} bytes")))
            }
        }
    }

    /// Sets `into`, which may be `left` or `right`, to their combination.
    #[inline]
    pub(super) fn apply(
        &self,
        into: Buffer<'_>,
        [left, right]: [Buffer<'_>; 2],
        scratch: &mut Scratch,
    ) -> Result<()> {
        if let (How::Kernel(kernel), Some(into), Some(left), Some(right)) =
            (self.how, into.window(), left.window(), right.window())
        {
            kernel(into, left, right);
            return Ok(());
        }
        self.apply_to_copies(into, [left, right], scratch)
    }

    #[inline(never)]
    fn apply_to_copies(
        &self,
        into: Buffer<'_>,
        [left, right]: [Buffer<'_>; 2],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (len, spacing) = (into.len(), into.len().next_multiple_of(Scratch::ALIGNMENT));
        let (these, those) = scratch.take(spacing + len).split_at_mut(spacing);
        let these = &mut these[..len];
        Buffer::from(&mut *these).copy_from(left)?;
        Buffer::from(&mut *those).copy_from(right)?;
        match self.how {
            How::Kernel(kernel) => {
                let results = Window::from(&mut *these);
                kernel(results, results, those.into());
            }
            How::Custom(combine) if len > 0 => combine(these, those),
            How::Custom(_) | How::Undefined(_) => {}
        }
        into.copy_from(these.into())
    }
}

impl std::fmt::Debug for Reduction<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reduction").field("element_len", &self.element_len).finish_non_exhaustive()
    }
}
