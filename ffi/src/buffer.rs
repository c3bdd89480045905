//! The memory that a collective call or a strided transfer works on.

use std::ffi::c_void;

use persica::{Input, Output, Span};

use crate::arguments::array_start;
use crate::error::persica_status::PERSICA_ERROR_OUT_OF_RANGE;
use crate::error::{Result, fail};
use crate::region::persica_region;

/// The start of a call's input or output, from `persica_bytes` or `persica_in_region`.
///
/// In a collective call, other members write long messages straight into a region, and into other memory through a
/// buffer.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct persica_buffer {
    /// Any host memory, unless there is a region.
    pub bytes: *const c_void,
    /// A host or GPU region, or null.
    pub region: *const persica_region,
    /// The offset in the region.
    pub offset: usize,
}

// Buffers come only from C, which keeps what they name alive and to itself during a call.
impl persica_buffer {
    #[inline]
    fn span<'a>(self, len: usize) -> Option<Span<'a>> {
        // SAFETY: as above.
        let region = unsafe { self.region.as_ref() }?;
        // The span's length wraps back, and the call refuses it.
        Some(region.0.span(self.offset..self.offset.wrapping_add(len)))
    }

    #[inline]
    pub(crate) fn input<'a>(self, len: usize) -> Result<Input<'a>> {
        let start = || array_start(self.bytes.cast::<u8>().cast_mut(), len, "input bytes");
        // SAFETY: as above.
        self.span(len)
            .map_or_else(|| Ok(unsafe { Input::from_raw(start()?.as_ptr(), len) }), |span| Ok(span.into()))
    }

    #[inline]
    pub(crate) fn output<'a>(self, len: usize) -> Result<Output<'a>> {
        let start = || array_start(self.bytes.cast::<u8>().cast_mut(), len, "output bytes");
        // SAFETY: as above.
        self.span(len)
            .map_or_else(|| Ok(unsafe { Output::from_raw(start()?.as_ptr(), len) }), |span| Ok(span.into()))
    }

    /// The buffer that starts `len` bytes earlier.
    pub(crate) fn back(self, len: usize) -> Result<Self> {
        let too_far = || {
            fail(PERSICA_ERROR_OUT_OF_RANGE, "negative pitches reach before the start of the local memory")
        };
        if !self.region.is_null() {
            return Ok(Self { offset: self.offset.checked_sub(len).ok_or_else(too_far)?, ..self });
        }
        if !self.bytes.is_null() && self.bytes.addr() <= len {
            return Err(too_far());
        }
        Ok(Self {
            bytes: if self.bytes.is_null() { self.bytes } else { self.bytes.wrapping_byte_sub(len) },
            ..self
        })
    }
}
