//! Copies of rows with gaps between them, from one window to another.

use crate::window::{PIECE, Vector, copy, in_halves};
use crate::{Window, prefetch};

/// More thin rows than this are unlikely to be in the cache, so each is asked for so many rows ahead.
const CACHED_ROWS: usize = 4096;
const AHEAD: usize = 32;
const CACHE_LINE: usize = 64;

/// How far apart the starts of rows, and of planes, lie.
pub type Pitches = [usize; 2];

/// A copy of `planes` planes of `rows` rows of `width` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    /// Bytes in a row.
    pub width: usize,
    /// Rows in a plane.
    pub rows: usize,
    /// Planes in all.
    pub planes: usize,
    /// The pitches on the side that is written.
    pub to: Pitches,
    /// The pitches on the side that is read.
    pub from: Pitches,
}

impl Rows {
    /// How many bytes they hold.
    #[inline]
    pub fn bytes(self) -> usize {
        self.width * self.rows * self.planes
    }

    /// Copies between the starts of the two windows. If either is too short, it copies nothing and says so.
    #[inline]
    pub fn copy(self, to: Window<'_>, from: Window<'_>) -> bool {
        self.copy_expecting(to, from, self.rows.saturating_mul(self.planes))
    }

    /// The same for a part of a copy that has `all_rows`, and so may not be in the cache.
    #[inline]
    pub fn copy_expecting(self, to: Window<'_>, from: Window<'_>, all_rows: usize) -> bool {
        if !self.fits(self.to, to) || !self.fits(self.from, from) {
            return false;
        }
        let (ends, is_cold) =
            ((to.as_ptr(), from.as_ptr()), all_rows > CACHED_ROWS && self.width <= CACHE_LINE);
        // SAFETY: the last row of each side lies in its window, and so do all before it.
        unsafe {
            // With its width known to the compiler, a short row is a move or two and not a call.
            match self.width {
                1 => self.copy_each(ends, is_cold, whole::<1>),
                2 => self.copy_each(ends, is_cold, whole::<2>),
                4 => self.copy_each(ends, is_cold, whole::<4>),
                8 => self.copy_each(ends, is_cold, whole::<8>),
                16 => self.copy_each(ends, is_cold, whole::<16>),
                9..16 => self.copy_each(ends, is_cold, in_halves::<u64>),
                17..=32 => self.copy_each(ends, is_cold, in_halves::<Vector>),
                // The C library picks this CPU's widest vectors. Our own AVX2 loop made a halo a third slower.
                ..=PIECE => self.copy_each(ends, is_cold, |to, from, width| from.copy_to(to, width)),
                _ => self.copy_each(ends, is_cold, |to, from, width| copy(from, to, width)),
            }
        }
        true
    }

    #[inline]
    fn fits(self, [row_pitch, plane_pitch]: Pitches, window: Window<'_>) -> bool {
        let end = || {
            let last_plane = self.planes.saturating_sub(1).checked_mul(plane_pitch)?;
            last_plane
                .checked_add(self.rows.saturating_sub(1).checked_mul(row_pitch)?)?
                .checked_add(self.width)
        };
        end().is_some_and(|end| end <= window.len())
    }

    /// # Safety
    /// Every row is writable from `to` and readable from `from`, and `copy_row` suits their width.
    #[inline(always)]
    unsafe fn copy_each(
        self,
        (to, from): (*mut u8, *mut u8),
        is_cold: bool,
        copy_row: unsafe fn(*mut u8, *const u8, usize),
    ) {
        for plane in 0..self.planes {
            let (mut to, mut from) =
                (to.wrapping_add(plane * self.to[1]), from.wrapping_add(plane * self.from[1]));
            for _ in 0..self.rows {
                if is_cold {
                    prefetch::for_reading(from.wrapping_add(self.from[0].wrapping_mul(AHEAD)));
                    prefetch::for_writing(to.wrapping_add(self.to[0].wrapping_mul(AHEAD)));
                }
                // SAFETY: the caller vouches for each row.
                unsafe { copy_row(to, from, self.width) };
                (to, from) = (to.wrapping_add(self.to[0]), from.wrapping_add(self.from[0]));
            }
        }
    }
}

/// # Safety
/// The row has `N` bytes.
#[inline(always)]
unsafe fn whole<const N: usize>(to: *mut u8, from: *const u8, _width: usize) {
    // SAFETY: the caller vouches for it.
    unsafe { from.copy_to(to, N) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_every_width_move_exactly_their_bytes() {
        for width in 1..=300 {
            let rows = Rows { width, rows: 2, planes: 1, to: [width + 1, 0], from: [width, 0] };
            let (mut source, mut target) =
                (Vec::from_iter((1..=251).cycle().take(2 * width)), vec![0; 2 * width + 2]);
            assert!(rows.copy(Window::from(&mut target[..]), Window::from(&mut source[..])));
            assert_eq!(target, [&source[..width], &[0], &source[width..], &[0]].concat());
        }
    }

    #[test]
    fn rows_that_are_fetched_ahead_arrive_like_any_others() {
        let rows = Rows { width: 1, rows: CACHED_ROWS, planes: 2, to: [2, 2 * CACHED_ROWS], from: [1, 0] };
        let (mut source, mut target) =
            (Vec::from_iter((1..=128).cycle().take(CACHED_ROWS)), vec![0; 4 * CACHED_ROWS]);
        assert!(rows.copy(Window::from(&mut target[..]), Window::from(&mut source[..])));
        assert!(target.into_iter().eq(source.repeat(2).into_iter().flat_map(|byte| [byte, 0])));
    }

    #[test]
    fn a_copy_that_would_leave_either_window_moves_nothing() {
        let rows = Rows { width: 2, rows: 2, planes: 2, to: [3, 8], from: [2, 4] };
        let mut source = [1, 2, 3, 4, 5, 6, 7, 8];
        let mut copy = |rows: Rows, to_len, from_len| {
            let mut target = vec![0; to_len];
            (rows.copy(Window::from(&mut target[..]), Window::from(&mut source[..from_len])), target)
        };
        assert_eq!(copy(rows, 13, 8), (true, vec![1, 2, 0, 3, 4, 0, 0, 0, 5, 6, 0, 7, 8]));
        assert_eq!(copy(rows, 12, 8), (false, vec![0; 12]));
        assert_eq!(copy(rows, 13, 7), (false, vec![0; 13]));
        assert_eq!(copy(Rows { to: [3, usize::MAX], ..rows }, 13, 8), (false, vec![0; 13]));
    }
}
