//! The types of elements that are combined, and the CPU's arithmetic on them.

use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use half::{bf16, f16};
use persica_kernel_shim::{Window, with_wide_vectors};
use zerocopy::{FromZeros, IntoBytes};

/// What a [`Reduction`](crate::Reduction) computes. Integers wrap around, and a NaN makes a minimum or maximum NaN.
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

/// An integer of any width, [`f16`](struct@f16), [`bf16`], `f32` or `f64`. Other data travels as bytes.
///
/// The two short floating-point types are combined as `f32`, and the result is rounded once.
pub trait Element: sealed::Element {}

/// What tells apart the types of one size.
pub(crate) mod family {
    pub(crate) const CUSTOM: u64 = 0;
    pub(crate) const UNSIGNED: u64 = 1;
    pub(crate) const SIGNED: u64 = 2;
    pub(crate) const FLOAT: u64 = 3;
    pub(crate) const BRAIN_FLOAT: u64 = 4;
}

pub(crate) mod sealed {
    use zerocopy::{FromBytes, Immutable, IntoBytes};

    /// Sets the first window to the combination of the other two, either of which may be that same window.
    pub type Kernel = fn(super::Window<'_>, super::Window<'_>, super::Window<'_>);

    /// Converts between the bits of a short floating-point type and as many `f32`.
    pub struct Widening {
        pub widen: fn(&[u16], &mut [f32]),
        pub narrow: fn(&mut [u16], &[f32]),
    }

    pub trait Element: Copy + FromBytes + IntoBytes + Immutable {
        const FAMILY: u64;
        /// If it has one, its kernels work on `f32`.
        const WIDENING: Option<&'static Widening> = None;

        fn kernel(operator: super::Operator) -> Option<Kernel>;
    }
}
pub(crate) use sealed::{Kernel, Widening};

/// Works through blocks of `N` elements. Each is read whole before it is written, which lets the compiler use
/// vector instructions although the windows may be the same.
#[inline(always)]
fn combine_blocks<T: Element, const N: usize>(
    windows: [Window<'_>; 3],
    combine: impl Fn(T, T) -> T,
) -> usize {
    let (len, mut done) = (size_of::<[T; N]>(), 0);
    // With one length, the three need one check a block.
    let shortest = windows[0].len().min(windows[1].len()).min(windows[2].len());
    let [into, left, right] =
        [windows[0].take(shortest), windows[1].take(shortest), windows[2].take(shortest)];
    while let [Some(into), Some(left), Some(right)] =
        [into.part(done, len), left.part(done, len), right.part(done, len)]
    {
        let (mut results, mut others) = (<[T; N]>::new_zeroed(), <[T; N]>::new_zeroed());
        left.read(results.as_mut_bytes());
        right.read(others.as_mut_bytes());
        // Iterators are left as calls in some builds, and the loop then stays scalar.
        for index in 0..N {
            results[index] = combine(results[index], others[index]);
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
                combine_all::<$type, { 128 / size_of::<$type>() }>(into, left, right, $combine);
            }
        })
    };
}

macro_rules! integers {
    ($family:ident: $($type:ty),*) => {$(
        impl Element for $type {}
        impl sealed::Element for $type {
            const FAMILY: u64 = family::$family;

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
integers!(UNSIGNED: u8, u16, u32, u64, u128, usize);
integers!(SIGNED: i8, i16, i32, i64, i128, isize);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Element for $type {}
        impl sealed::Element for $type {
            const FAMILY: u64 = family::FLOAT;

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

macro_rules! halves {
    ($($family:ident: $type:ty),*) => {$(
        impl Element for $type {}
        impl sealed::Element for $type {
            const FAMILY: u64 = family::$family;
            const WIDENING: Option<&'static Widening> = Some(&Widening {
                widen: |bits, wide| bits.reinterpret_cast::<$type>().convert_to_f32_slice(wide),
                narrow: |bits, wide| bits.reinterpret_cast_mut::<$type>().convert_from_f32_slice(wide),
            });

            #[inline]
            fn kernel(operator: Operator) -> Option<Kernel> {
                f32::kernel(operator)
            }
        }
    )*};
}
halves!(FLOAT: f16, BRAIN_FLOAT: bf16);

/// A type and an operator in one number, as `code_of` in `persica/arithmetic.cuh`.
#[inline]
pub(crate) const fn code_of(element_len: usize, family: u64, operator: Operator) -> u64 {
    (element_len as u64) << 6 | family << 3 | operator as u64
}
