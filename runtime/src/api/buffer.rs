//! The memory that a collective call or a strided transfer works on: a plain slice, or a span of a host or GPU region.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use persica_kernel_shim::Window;
use zerocopy::IntoBytes;

use crate::api::runtime::Runtime;
use crate::{Element, Result, Span};

/// What a call reads: made from a slice, array or vector of [`Element`]s, or from a [`Span`].
#[derive(Clone, Copy, Debug)]
pub struct Input<'a>(pub(crate) Buffer<'a>);

/// What a call writes: made from a mutable slice, array or vector of [`Element`]s, or a [`Span`].
///
/// In a collective call, other members write long messages straight into a span. For a slice they pass through a
/// buffer.
#[derive(Debug)]
pub struct Output<'a>(pub(crate) Buffer<'a>);

impl Input<'_> {
    /// The `len` bytes of host memory at `start`. Unlike a slice, they may overlap an [`Output`].
    ///
    /// # Safety
    /// `start` is not null. The bytes that the call reads are valid, and nothing but the call writes them meanwhile.
    #[inline]
    pub unsafe fn from_raw(start: *const u8, len: usize) -> Self {
        // SAFETY: the caller's promise, and the buffer of an input is only ever read.
        Self(Buffer::Plain(unsafe { Window::from_raw(start.cast_mut(), len) }))
    }
}

impl Output<'_> {
    /// The `len` bytes of host memory at `start`.
    ///
    /// # Safety
    /// `start` is not null. The bytes that the call writes are valid, and nothing but the call uses them meanwhile.
    #[inline]
    pub unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(Buffer::Plain(unsafe { Window::from_raw(start, len) }))
    }
}

impl<'a, T: Element> From<&'a [T]> for Input<'a> {
    #[inline]
    fn from(elements: &'a [T]) -> Self {
        let bytes = elements.as_bytes();
        // SAFETY: the bytes are borrowed for `'a`, and the buffer of an input is only ever read.
        Self(Buffer::Plain(unsafe { Window::from_raw(bytes.as_ptr().cast_mut(), bytes.len()) }))
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for Input<'a> {
    #[inline]
    fn from(elements: &'a [T; N]) -> Self {
        elements.as_slice().into()
    }
}

impl<'a, T: Element> From<&'a Vec<T>> for Input<'a> {
    #[inline]
    fn from(elements: &'a Vec<T>) -> Self {
        elements.as_slice().into()
    }
}

impl<'a> From<Span<'a>> for Input<'a> {
    #[inline]
    fn from(span: Span<'a>) -> Self {
        Self(Buffer::Region(span))
    }
}

impl<'a, T: Element> From<&'a mut [T]> for Output<'a> {
    #[inline]
    fn from(elements: &'a mut [T]) -> Self {
        Self(elements.as_mut_bytes().into())
    }
}

impl<'a, T: Element, const N: usize> From<&'a mut [T; N]> for Output<'a> {
    #[inline]
    fn from(elements: &'a mut [T; N]) -> Self {
        elements.as_mut_slice().into()
    }
}

impl<'a, T: Element> From<&'a mut Vec<T>> for Output<'a> {
    #[inline]
    fn from(elements: &'a mut Vec<T>) -> Self {
        elements.as_mut_slice().into()
    }
}

impl<'a> From<Span<'a>> for Output<'a> {
    #[inline]
    fn from(span: Span<'a>) -> Self {
        Self(Buffer::Region(span))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Buffer<'a> {
    /// Host memory that nobody else writes meanwhile.
    Plain(Window<'a>),
    Region(Span<'a>),
}

impl<'a> From<&'a mut [u8]> for Buffer<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self::Plain(bytes.into())
    }
}

impl<'a> Buffer<'a> {
    #[inline]
    pub(crate) fn empty() -> Self {
        Self::from(&mut [][..])
    }

    #[inline]
    pub(crate) fn check(self, runtime: &Arc<Runtime>) -> Result<Self> {
        if let Self::Region(span) = self {
            span.region.check_job(runtime)?;
            span.window()?;
        }
        Ok(self)
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Plain(window) => window.len(),
            Self::Region(span) => span.len,
        }
    }

    /// As much of `range` as lies inside.
    #[inline]
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        let start = range.start.min(self.len());
        let len = range.len().min(self.len() - start);
        match self {
            Self::Plain(window) => Self::Plain(window.skip(start).take(len)),
            Self::Region(span) => Self::Region(Span { offset: span.offset + start, len, ..span }),
        }
    }

    /// The bytes, unless they are on a GPU.
    #[inline]
    pub(crate) fn window(self) -> Option<Window<'a>> {
        match self {
            Self::Plain(window) => Some(window),
            Self::Region(span) => Some(span.region.storage().window()?.skip(span.offset).take(span.len)),
        }
    }

    /// Host and GPU memory share one space of addresses.
    #[inline]
    pub(crate) fn address(self) -> u64 {
        match self {
            Self::Plain(window) => window.address(),
            Self::Region(span) => span.region.storage().address() + span.offset as u64,
        }
    }

    #[inline]
    pub(crate) fn is(self, other: Buffer<'_>) -> bool {
        (self.address(), self.len()) == (other.address(), other.len())
    }

    #[inline]
    pub(crate) fn overlaps(self, other: Buffer<'_>) -> bool {
        let end = |buffer: Buffer<'_>| buffer.address() + buffer.len() as u64;
        self.address().max(other.address()) < end(self).min(end(other))
    }

    /// Copies as many bytes as both hold from `source`, which is these very bytes or apart from them.
    #[inline]
    pub(crate) fn copy_from(self, source: Buffer<'_>) -> Result<()> {
        match (self.window(), source.window()) {
            _ if self.address() == source.address() => {}
            (Some(target), Some(source)) => _ = target.copy_from(source),
            _ => return self.copy_by_gpu(source),
        }
        Ok(())
    }

    #[inline(never)]
    fn copy_by_gpu(self, source: Buffer<'_>) -> Result<()> {
        let len = self.len().min(source.len());
        let sides: [Buffer<'_>; 2] = [self, source];
        let Some(Buffer::Region(span)) = sides.into_iter().find(|side| side.window().is_none()) else {
            return Ok(());
        };
        for side in sides {
            side.check(span.region.runtime())?;
        }
        if len == 0 {
            return Ok(());
        }
        // SAFETY: both sides are borrowed for the whole call, and hold at least that many bytes.
        unsafe { span.region.device()?.copy(self.address(), source.address(), len) }
    }

    /// Lends the bytes to `read`, which writes no buffer. Those of a region are first copied to `scratch`.
    #[inline]
    pub(crate) fn lend(self, scratch: &mut Scratch, read: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        if let Self::Plain(window) = self {
            // SAFETY: nobody else writes plain memory, and this thread does not until `read` returns.
            return read(unsafe { std::slice::from_raw_parts(window.as_ptr(), window.len()) });
        }
        let copy = scratch.take(self.len());
        Buffer::from(&mut *copy).copy_from(self)?;
        read(copy)
    }
}

/// Host memory that is kept between calls, so that they need not allocate.
#[derive(Default)]
pub(crate) struct Scratch(Vec<u8>);

impl Scratch {
    pub(crate) const ALIGNMENT: usize = 64;

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// So many aligned bytes, of no particular value.
    pub(crate) fn take(&mut self, len: usize) -> &mut [u8] {
        if self.0.len() < len + Self::ALIGNMENT {
            self.0 = vec![0; len + Self::ALIGNMENT];
        }
        let start = self.0.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT;
        &mut self.0[start..start + len]
    }
}
