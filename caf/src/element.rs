//! The types of elements, and assignment between them.

use std::ffi::c_int;

use crate::failure::{Result, misuse};

// gfortran's numbers for the types.
pub(crate) const INTEGER: u8 = 1;
pub(crate) const LOGICAL: u8 = 2;
pub(crate) const REAL: u8 = 3;
pub(crate) const COMPLEX: u8 = 4;
pub(crate) const DERIVED: u8 = 5;
pub(crate) const CHARACTER: u8 = 6;

unsafe extern "C" {
    fn persica_caf_convert(to: *mut u8, _: c_int, _: c_int, from: *const u8, _: c_int, _: c_int) -> bool;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Element {
    pub(crate) sort: u8,
    pub(crate) kind: c_int,
    pub(crate) len: usize,
}

impl Element {
    pub(crate) fn integer(len: usize) -> Self {
        Self { sort: INTEGER, kind: len as c_int, len }
    }

    fn is_number(self) -> bool {
        (INTEGER..=COMPLEX).contains(&self.sort)
    }

    /// Whether assignment only copies.
    #[inline]
    pub(crate) fn is_like(self, other: Self) -> bool {
        let is_intrinsic = |it: Self| it.is_number() || it.sort == CHARACTER;
        self.len == other.len
            && ((self.sort, self.kind) == (other.sort, other.kind)
                || !is_intrinsic(self)
                || !is_intrinsic(other))
    }

    /// The `count` elements of the type `from` that are in `bytes`, as this type.
    pub(crate) fn convert(self, from: Self, bytes: &[u8], count: usize) -> Result<Vec<u8>> {
        let mut results = vec![0; count * self.len];
        for index in 0..count {
            let (result, given) =
                (&mut results[index * self.len..][..self.len], &bytes[index * from.len..][..from.len]);
            if !self.assign(result, from, given) {
                return Err(misuse(format_args!("{from:?} cannot be assigned to {self:?}")));
            }
        }
        Ok(results)
    }

    fn assign(self, result: &mut [u8], from: Self, given: &[u8]) -> bool {
        if (self.sort, from.sort) == (CHARACTER, CHARACTER) {
            let padded = characters(given, from.kind == 4).chain(std::iter::repeat(u32::from(b' ')));
            for (place, code) in result.chunks_exact_mut(if self.kind == 4 { 4 } else { 1 }).zip(padded) {
                match place {
                    [byte] => *byte = code.try_into().unwrap_or(b'?'),
                    wide => wide.copy_from_slice(&code.to_ne_bytes()),
                }
            }
            return true;
        }
        let fits =
            |it: Self| it.is_number() && it.len >= it.kind as usize * if it.sort == COMPLEX { 2 } else { 1 };
        let (to, source) = (result.as_mut_ptr(), given.as_ptr());
        // SAFETY: both sides are as long as their kinds.
        fits(self)
            && fits(from)
            && unsafe {
                persica_caf_convert(to, self.sort.into(), self.kind, source, from.sort.into(), from.kind)
            }
    }
}

/// The codes of a string, of the kind 4 if it is wide.
pub(crate) fn characters(text: &[u8], is_wide: bool) -> impl Iterator<Item = u32> {
    text.chunks_exact(if is_wide { 4 } else { 1 })
        .map(|code| code.try_into().map_or(code[0].into(), u32::from_ne_bytes))
}
