//! gfortran's array descriptors, and its lists of vector subscripts.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::element::{self, Element};
use crate::failure::{Failure, NO_MEMORY, Result, misuse};
use crate::section::{Dimension, Section};

pub(crate) const MAX_RANK: usize = 15;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Bounds {
    /// In units of the span.
    pub(crate) stride: isize,
    pub(crate) lower: isize,
    pub(crate) upper: isize,
}

/// The compiler's own end after as many bounds as they use, so they are copied and never borrowed.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Descriptor {
    pub(crate) address: usize,
    /// What makes the sum of the subscripts times their strides 0 for the first element.
    offset: isize,
    pub(crate) element_len: usize,
    version: c_int,
    rank: u8,
    pub(crate) element_type: u8,
    attribute: i16,
    pub(crate) span: isize,
    pub(crate) bounds: [Bounds; MAX_RANK],
}

/// One dimension's subscripts: `count` of them, or with 0 a triplet.
#[repr(C)]
pub(crate) struct Subscripts {
    count: usize,
    /// The triplet, or else the subscripts' address and kind.
    words: [isize; 3],
}

impl Descriptor {
    pub(crate) fn len_for(rank: usize) -> usize {
        offset_of!(Self, bounds) + rank.min(MAX_RANK) * size_of::<Bounds>()
    }

    /// # Safety
    /// `given` is a descriptor.
    #[inline]
    pub(crate) unsafe fn read(given: *const Self) -> Self {
        let mut copy = Self::new_zeroed();
        // SAFETY: the caller's promise, and it has as many bounds as its rank says.
        unsafe { given.cast::<u8>().copy_to((&raw mut copy).cast(), Self::len_for((*given).rank.into())) };
        copy
    }

    /// The address and length of what it describes, if that has no gaps, and its elements' length and type.
    ///
    /// # Safety
    /// `given` is a descriptor.
    #[inline]
    pub(crate) unsafe fn run(given: *const Self) -> Option<(usize, usize, (usize, u8))> {
        // SAFETY: the caller's promise, and it has as many bounds as its rank says.
        unsafe {
            let (element_len, mut count) = ((*given).element_len, 1_isize);
            for dimension in 0..(*given).rank.into() {
                let Bounds { stride, lower, upper } =
                    (&raw const (*given).bounds).cast::<Bounds>().add(dimension).read();
                if stride != count || upper < lower || (*given).span > element_len as isize {
                    return None;
                }
                count = count.checked_mul(upper.checked_sub(lower)?.checked_add(1)?)?;
            }
            Some((
                (*given).address,
                element_len.checked_mul(count as usize)?,
                (element_len, (*given).element_type),
            ))
        }
    }

    pub(crate) fn of_integers(integers: &mut [i32]) -> Self {
        let mut it = Self {
            element_len: size_of::<i32>(),
            rank: 1,
            element_type: element::INTEGER,
            ..Self::new_zeroed()
        };
        it.lay_out(integers.as_mut_ptr().expose_provenance(), &[integers.len()], 1);
        it
    }

    pub(crate) fn rank(&self) -> usize {
        usize::from(self.rank).min(MAX_RANK)
    }

    pub(crate) fn element(&self, kind: c_int) -> Element {
        Element { sort: self.element_type, kind, len: self.element_len }
    }

    /// The bytes from one subscript to the next in a dimension.
    pub(crate) fn pitch(&self, dimension: usize) -> isize {
        self.bounds[dimension].stride.wrapping_mul(self.span.max(self.element_len as isize))
    }

    pub(crate) fn shape(&self) -> impl Iterator<Item = usize> {
        self.bounds[..self.rank()]
            .iter()
            .map(|it| it.upper.wrapping_sub(it.lower).wrapping_add(1).max(0) as usize)
    }

    #[inline]
    pub(crate) fn section(&self) -> Section {
        let mut section = Section::scalar(self.address, self.element_len);
        for (dimension, count) in self.shape().enumerate() {
            section.push(Dimension::Regular { count, pitch: self.pitch(dimension) });
        }
        section
    }

    /// The section at `address` that is like this one, or that `subscripts` pick from it.
    ///
    /// # Safety
    /// `subscripts` is null, or has an entry for each dimension.
    #[inline]
    pub(crate) unsafe fn section_at(&self, address: usize, subscripts: *const Subscripts) -> Result<Section> {
        if subscripts.is_null() {
            return Ok(Section { address, ..self.section() });
        }
        let mut section = Section::scalar(address, self.element_len);
        for dimension in 0..self.rank() {
            // SAFETY: the caller's promise.
            let &Subscripts { count, words: [first, second, third] } = unsafe { &*subscripts.add(dimension) };
            let (lower, pitch) = (self.bounds[dimension].lower, self.pitch(dimension));
            if count == 0 {
                section
                    .push_triplet([first.wrapping_sub(lower), second.wrapping_sub(lower), third], pitch)?;
            } else {
                // SAFETY: the entry describes its integers.
                section.push(unsafe { listed((first as usize, count, second as c_int), lower, pitch) }?);
            }
        }
        Ok(section)
    }

    fn lay_out(&mut self, address: usize, shape: &[usize], lower: isize) {
        let mut stride = 1;
        (self.address, self.offset, self.span) = (address, 0, self.element_len as isize);
        for (bounds, &count) in self.bounds.iter_mut().zip(shape) {
            *bounds = Bounds { stride, lower, upper: lower + count as isize - 1 };
            self.offset -= stride * lower;
            stride *= count as isize;
        }
    }

    /// Gives the variable at `given`, of which this is a copy, new memory of that shape. It frees none.
    ///
    /// # Safety
    /// `given` is writable, and `shape` has its rank.
    pub(crate) unsafe fn allocate(&mut self, given: *mut Self, shape: &[usize], lower: isize) -> Result {
        let len = shape.iter().fold(self.element_len, |len, &count| len.saturating_mul(count));
        // SAFETY: any length may be asked for.
        let memory: *mut c_void = unsafe { libc::malloc(len.max(1)) };
        if memory.is_null() {
            return Err(Failure::new(NO_MEMORY, format_args!("there is no memory for {len} bytes")));
        }
        self.lay_out(memory.expose_provenance(), shape, lower);
        // SAFETY: the caller's promise.
        unsafe { given.cast::<u8>().copy_from(self.as_bytes().as_ptr(), Self::len_for(shape.len())) };
        Ok(())
    }
}

/// The dimension that `count` subscripts of that kind pick from one that starts at `lower`.
///
/// # Safety
/// So many such integers are at `address`.
pub(crate) unsafe fn listed(
    (address, count, kind): (usize, usize, c_int),
    lower: isize,
    pitch: isize,
) -> Result<Dimension> {
    // That is how the compiler counts the elements of a vector that runs backwards.
    if count > isize::MAX as usize {
        return Err(misuse("gfortran cannot pass a vector subscript that has a stride: copy it first"));
    }
    let len = kind as usize;
    // SAFETY: the caller's promise.
    let given =
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), count * len) };
    let subscripts = Element::integer(size_of::<isize>()).convert(Element::integer(len), given, count)?;
    let offset = |bytes| isize::read_from_bytes(bytes).unwrap_or(0).wrapping_sub(lower).wrapping_mul(pitch);
    Ok(Dimension::Listed(subscripts.chunks(size_of::<isize>()).map(offset).collect()))
}
