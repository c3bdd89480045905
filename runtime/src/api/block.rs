//! Bytes of a region in up to three dimensions.

use std::num::NonZeroUsize;

use crate::memory::{Cursor, Pattern};
use crate::{Handle, Place, Region, Span};

/// Planes of rows of bytes, somewhere in a region. All sizes are in bytes.
///
/// A transfer takes the bytes of a block in order: along a row, then row by row, then plane by plane. Its
/// two sides hold equally many bytes, and may differ in everything else.
///
/// ```
/// # use persica::Block;
/// // One column of a matrix of 100 rows of 50 doubles.
/// let column = Block::new(3 * 8, 8).rows(100, 50 * 8);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    offset: usize,
    width: usize,
    rows: Repeat,
    planes: Repeat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Repeat {
    count: usize,
    pitch: usize,
}

const ONCE: Repeat = Repeat { count: 1, pitch: 0 };

impl Block {
    /// One row of `width` bytes at `offset`.
    #[inline]
    pub const fn new(offset: usize, width: usize) -> Self {
        Self { offset, width, rows: ONCE, planes: ONCE }
    }

    /// Gives each plane `count` rows, whose starts lie `pitch` apart.
    #[inline]
    #[must_use]
    pub const fn rows(self, count: usize, pitch: usize) -> Self {
        Self { rows: Repeat { count, pitch }, ..self }
    }

    /// Gives the block `count` planes, whose starts lie `pitch` apart.
    #[inline]
    #[must_use]
    pub const fn planes(self, count: usize, pitch: usize) -> Self {
        Self { planes: Repeat { count, pitch }, ..self }
    }

    /// The block in as few dimensions as it needs, and its number of bytes. `None` if that overflows.
    #[inline]
    pub(crate) fn cursor(self) -> Option<(Cursor, usize)> {
        let Self { offset: start, mut width, mut rows, mut planes } = self;
        if width == 0 || rows.count == 0 || planes.count == 0 {
            return Some((Cursor::dense(start), 0));
        }
        let len = width.checked_mul(rows.count)?.checked_mul(planes.count)?;
        if rows.count > 1 && rows.count.checked_mul(rows.pitch) == Some(planes.pitch) {
            (rows.count, planes) = (rows.count * planes.count, ONCE);
        }
        while rows != ONCE || planes != ONCE {
            if rows.count > 1 && rows.pitch != width {
                let (width, row_count) = (NonZeroUsize::new(width)?, NonZeroUsize::new(rows.count)?);
                let plane_pitch = if planes.count > 1 { planes.pitch } else { 0 };
                let pattern = Pattern { width, rows: row_count, row_pitch: rows.pitch, plane_pitch };
                return Some((Cursor { start, position: 0, pattern: Some(pattern) }, len));
            }
            (width, rows, planes) = (width * rows.count, planes, ONCE);
        }
        Some((Cursor::dense(start), len))
    }
}

/// A block of a local region, from [`Region::block`] or a [`Span`].
#[derive(Clone, Copy, Debug)]
pub struct LocalBlock<'a> {
    pub(crate) region: &'a Region,
    pub(crate) block: Block,
}

impl<'a> From<Span<'a>> for LocalBlock<'a> {
    #[inline]
    fn from(span: Span<'a>) -> Self {
        span.region.block(Block::new(span.offset, span.len))
    }
}

/// A block of a handle's region, from [`Handle::block`]. A [`Place`] makes one with no gaps, which is as long
/// as the other side of the transfer.
#[derive(Clone, Copy, Debug)]
pub struct RemoteBlock<'a> {
    pub(crate) handle: &'a Handle,
    /// Or only its offset.
    pub(crate) block: Result<Block, usize>,
}

impl<'a> From<Place<'a>> for RemoteBlock<'a> {
    #[inline]
    fn from(place: Place<'a>) -> Self {
        Self { handle: place.handle, block: Err(place.offset) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dimensions_that_continue_each_other_are_merged() {
        let row = Block::new(5, 4);
        let same = |a: Block, b: Block| assert_eq!(a.cursor(), b.cursor(), "{a:?}");
        same(row.rows(3, 4).planes(2, 12), Block::new(5, 24));
        same(row.rows(1, 99).planes(2, 4), Block::new(5, 8));
        same(row.rows(3, 4).planes(2, 20), Block::new(5, 12).rows(2, 20));
        same(row.rows(3, 10).planes(2, 30), row.rows(6, 10));
        same(row.planes(2, 30), row.rows(2, 30));
        same(row.rows(0, 9).planes(usize::MAX, 1), Block::new(5, 0));
        assert_eq!(row.rows(usize::MAX, 0).cursor(), None);
    }
}
