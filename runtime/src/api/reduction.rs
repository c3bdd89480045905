//! How two ranks' elements are combined.

use persica_kernel_shim::Window;

use super::buffer::{Buffer, Scratch};
use crate::base::element::{Kernel, Widening, code_of, family};
use crate::{Element, Error, Operator, Result};

type Combine<'a> = &'a dyn Fn(&mut [u8], &[u8]);

#[derive(Clone, Copy)]
enum How<'a> {
    Kernel(Kernel),
    /// With the kernel for `f32`.
    Widened(Kernel, &'static Widening),
    Custom(Combine<'a>),
    Undefined(Operator),
}

/// The type of the elements of an [allreduce](crate::Team::allreduce) or an [accumulate](crate::Queue::accumulate), and
/// how they are combined.
#[derive(Clone, Copy)]
pub struct Reduction<'a> {
    how: How<'a>,
    pub(crate) element_len: usize,
    /// What members compare.
    pub(crate) code: u64,
}

impl<'a> Reduction<'a> {
    /// `operator` on elements of type `T`.
    #[inline]
    pub fn of<T: Element>(operator: Operator) -> Self {
        let how = match (T::kernel(operator), T::WIDENING) {
            (Some(kernel), None) => How::Kernel(kernel),
            (Some(kernel), Some(widening)) => How::Widened(kernel, widening),
            (None, _) => How::Undefined(operator),
        };
        let code = code_of(size_of::<T>(), T::FAMILY, operator);
        Self { how, element_len: size_of::<T>(), code }
    }

    /// The caller's own operator, associative and commutative, on elements of `element_len` bytes.
    ///
    /// `combine(these, those)` combines each of `these` with the same one of `those`, and leaves the results
    /// in `these`. Both hold the same whole number of elements, and start at a multiple of 64 bytes. It runs
    /// on the calling thread, and must not use the team.
    pub fn custom(element_len: usize, combine: &'a impl Fn(&mut [u8], &[u8])) -> Self {
        Self {
            how: How::Custom(combine),
            element_len,
            code: code_of(element_len, family::CUSTOM, Operator::Sum),
        }
    }

    pub(crate) fn is_custom(&self) -> bool {
        matches!(self.how, How::Custom(_))
    }

    /// For a short floating-point type: its conversions, and the reduction of what they make.
    #[inline]
    pub(crate) fn widened(&self) -> Option<(&'static Widening, Self)> {
        let How::Widened(kernel, widening) = self.how else { return None };
        Some((widening, Self { how: How::Kernel(kernel), element_len: size_of::<f32>(), code: self.code }))
    }

    #[inline]
    pub(crate) fn kernel(&self) -> Option<Kernel> {
        if let How::Kernel(kernel) = self.how { Some(kernel) } else { None }
    }

    #[inline]
    pub(crate) fn check(&self, len: usize) -> Result<()> {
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
    pub(crate) fn apply(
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
            How::Custom(_) | How::Widened(..) | How::Undefined(_) => {}
        }
        into.copy_from(these.into())
    }
}

impl std::fmt::Debug for Reduction<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reduction").field("element_len", &self.element_len).finish_non_exhaustive()
    }
}
