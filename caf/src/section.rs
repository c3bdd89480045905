//! Where the elements of an array section are, in any image.

use std::ops::Range;

use persica::Axis;
use smallvec::SmallVec;

use crate::failure::{Result, misuse};

pub(crate) type Axes = SmallVec<[Axis; 4]>;

#[derive(Clone)]
pub(crate) enum Dimension {
    Regular {
        count: usize,
        pitch: isize,
    },
    /// A vector subscript, as offsets in bytes.
    Listed(Vec<isize>),
}

impl Dimension {
    pub(crate) fn count(&self) -> usize {
        match self {
            Self::Regular { count, .. } => *count,
            Self::Listed(offsets) => offsets.len(),
        }
    }

    fn offset(&self, index: usize) -> isize {
        match self {
            Self::Regular { pitch, .. } => pitch.saturating_mul(index as isize),
            Self::Listed(offsets) => offsets[index],
        }
    }
}

/// Elements of `width` bytes, in array element order: the first dimension varies fastest.
#[derive(Clone)]
pub(crate) struct Section {
    pub(crate) address: usize,
    pub(crate) width: usize,
    pub(crate) dimensions: SmallVec<[Dimension; 3]>,
}

impl Section {
    #[inline]
    pub(crate) fn scalar(address: usize, width: usize) -> Self {
        Self { address, width, dimensions: SmallVec::new() }
    }

    #[inline]
    pub(crate) fn push(&mut self, dimension: Dimension) {
        self.dimensions.push(dimension);
    }

    /// Adds the subscripts `first:last:step`, counted from 0, of a dimension with that pitch.
    pub(crate) fn push_triplet(&mut self, [first, last, step]: [isize; 3], pitch: isize) -> Result {
        let count = last
            .saturating_sub(first)
            .saturating_add(step)
            .checked_div(step)
            .ok_or_else(|| misuse("a stride is 0"))?;
        self.advance(first.wrapping_mul(pitch));
        self.push(Dimension::Regular { count: count.max(0) as usize, pitch: step.wrapping_mul(pitch) });
        Ok(())
    }

    pub(crate) fn advance(&mut self, bytes: isize) {
        self.address = self.address.wrapping_add_signed(bytes);
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.dimensions.iter().fold(1, |count, dimension| count.saturating_mul(dimension.count()))
    }

    /// The addresses from its lowest byte to its highest. It has elements.
    #[inline]
    pub(crate) fn hull(&self) -> Range<usize> {
        self.dimensions.iter().fold(
            self.address..self.address.saturating_add(self.width),
            |hull, dimension| {
                let (least, most) = match dimension {
                    Dimension::Listed(offsets) => offsets
                        .iter()
                        .fold((isize::MAX, isize::MIN), |(least, most), &it| (least.min(it), most.max(it))),
                    regular => {
                        let last = regular.offset(regular.count() - 1);
                        (last.min(0), last.max(0))
                    }
                };
                hull.start.saturating_add_signed(least)..hull.end.saturating_add_signed(most)
            },
        )
    }

    /// The same shape, with no gaps, at `address`.
    pub(crate) fn packed_at(&self, address: usize) -> Self {
        let (mut packed, mut pitch) = (Self::scalar(address, self.width), self.width);
        for count in self.dimensions.iter().map(Dimension::count) {
            packed.push(Dimension::Regular { count, pitch: pitch as isize });
            pitch *= count;
        }
        packed
    }

    /// The axes between this section and a `remote` one, if both are regular and have one shape, or this is a scalar.
    #[inline]
    pub(crate) fn axes_to(&self, remote: &Self) -> Option<Axes> {
        let mut here = self.dimensions.iter().filter(|it| !matches!(it, Dimension::Regular { count: 1, .. }));
        let mut axes = Axes::new();
        for there in &remote.dimensions {
            let &Dimension::Regular { count, pitch } = there else { return None };
            let local = match count {
                1 => continue,
                _ if self.dimensions.is_empty() => 0,
                _ => match here.next()? {
                    &Dimension::Regular { count: own, pitch } if own == count => pitch,
                    _ => return None,
                },
            };
            axes.push(Axis { count, local, remote: pitch });
        }
        here.next().is_none().then_some(axes)
    }

    /// The length of its runs with no gap, and the dimensions along which those repeat.
    #[inline]
    pub(crate) fn runs(&self) -> (usize, &[Dimension]) {
        let (mut len, mut rest) = (self.width, &self.dimensions[..]);
        while let [Dimension::Regular { count, pitch }, outer @ ..] = rest
            && (*pitch == len as isize || *count == 1)
        {
            (len, rest) = (len * count, outer);
        }
        (len, rest)
    }

    /// Calls `visit` with each run's address, and its place among the bytes of all runs.
    pub(crate) fn each_run(&self, mut visit: impl FnMut(usize, Range<usize>) -> Result) -> Result {
        fn walk(address: usize, dimensions: &[Dimension], visit: &mut impl FnMut(usize) -> Result) -> Result {
            let Some((outer, inner)) = dimensions.split_last() else { return visit(address) };
            (0..outer.count())
                .try_for_each(|index| walk(address.wrapping_add_signed(outer.offset(index)), inner, visit))
        }
        let ((len, dimensions), mut done) = (self.runs(), 0);
        if len == 0 {
            return Ok(());
        }
        walk(self.address, dimensions, &mut |address| {
            done += len;
            visit(address, done - len..done)
        })
    }

    /// # Safety
    /// The section is this image's memory.
    pub(crate) unsafe fn gather(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.count() * self.width);
        let _ = self.each_run(|address, run| {
            // SAFETY: the caller's promise.
            bytes.extend_from_slice(unsafe { own_bytes(address, run.len()) });
            Ok(())
        });
        bytes
    }

    /// # Safety
    /// The section is this image's memory, apart from `bytes`.
    pub(crate) unsafe fn scatter(&self, bytes: &[u8]) {
        let _ = self.each_run(|address, run| {
            // SAFETY: the caller's promise.
            unsafe { own_bytes_mut(address, run.len()) }.copy_from_slice(&bytes[run]);
            Ok(())
        });
    }
}

/// # Safety
/// They are this image's memory, which nothing writes for `'a`.
#[inline]
pub(crate) unsafe fn own_bytes<'a>(address: usize, len: usize) -> &'a [u8] {
    if len == 0 {
        &[]
    } else {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), len) }
    }
}

/// # Safety
/// They are this image's memory, which nothing else uses for `'a`.
#[inline]
pub(crate) unsafe fn own_bytes_mut<'a>(address: usize, len: usize) -> &'a mut [u8] {
    if len == 0 {
        &mut []
    } else {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(address), len) }
    }
}
