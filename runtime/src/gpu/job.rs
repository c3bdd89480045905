//! Work for a kernel, as `Job` in `persica/layout.cuh`: published by the worker, or a step of a chain's table.

use zerocopy::{Immutable, IntoBytes};

use crate::base::atomic::Change;
use crate::memory::{Accumulation, Cursor, Extent};

const MOVE_BYTES: u64 = 0;
const ENTER_TWIN: u64 = 10;
const ERASE_TWIN: u64 = 11;
const SECTION: u64 = 12;
const ACCUMULATE: u64 = 13;

/// Kernels divide in 32 bits, so a side has no more columns or rows than this, and a copy half as many bytes.
const MOST: usize = 1 << 31;

#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Job(pub(super) [u64; Self::WORDS]);

impl Job {
    pub(super) const WORDS: usize = 12;
    pub(crate) const LONGEST_COPY: usize = MOST / 2;

    fn new(verb: u64, len: usize, operands: &[u64]) -> Self {
        let mut words = [0; Self::WORDS];
        words[..2].copy_from_slice(&[verb, len as u64]);
        words[2..][..operands.len()].copy_from_slice(operands);
        Self(words)
    }

    pub(super) fn len(self) -> usize {
        self.0[1] as usize
    }

    /// The shorter side has at most [`Self::LONGEST_COPY`] bytes.
    pub(crate) fn copy(to: &Extent, from: &Extent) -> Self {
        let len = to.len().min(from.len());
        let sides =
            [to, from].map(|side| Side::new(side.storage().address(), side.cursor(), len, MOST).words());
        Self::new(MOVE_BYTES, len, sides.as_flattened())
    }

    /// A copy that combines. The verb's higher bits say how.
    pub(super) fn accumulate(to: &Extent, from: &Extent, accumulation: Accumulation) -> Self {
        let Self(mut words) = Self::copy(to, from);
        words[0] = ACCUMULATE | accumulation.code() << 8;
        Self(words)
    }

    /// An atomic or a signal. It leaves the word's old value at `old`, unless that is 0.
    pub(crate) fn change(word: u64, change: Change, old: u64) -> Self {
        Self::new(change.verb as u64, change.len(), &[word, old, change.operand, change.expected])
    }

    /// Stores those of `words` that are not zero.
    pub(super) fn enter(entry: u64, words: [u64; 6]) -> Self {
        Self::new(ENTER_TWIN, size_of_val(&words), &[[entry, 0].as_slice(), &words].concat())
    }

    pub(super) fn erase(entry: u64, words: usize) -> Self {
        Self::new(ERASE_TWIN, words * size_of::<u64>(), &[entry])
    }

    /// The head of a section of a chain's table.
    pub(crate) fn section(copies: usize, signals: usize, has_next: bool) -> Self {
        Self::new(SECTION, 0, &[copies as u64, signals as u64, has_next.into()])
    }
}

#[derive(Default)]
struct Side {
    origin: u64,
    row_pitch: u64,
    plane_pitch: u64,
    column: usize,
    width: usize,
    row: usize,
    rows: usize,
}

impl Side {
    /// A shape of at most `most` columns and rows that agrees with `at` in its next `len` bytes.
    fn new(base: u64, at: Cursor, len: usize, most: usize) -> Self {
        let address_after = |count: usize| {
            let mut later = at;
            later.advance(count);
            base.wrapping_add(later.offset() as u64)
        };
        let (first, run) = (address_after(0), at.run());
        let Some(pattern) = at.pattern.filter(|_| run < len) else {
            return Self { origin: first, ..Self::default() };
        };
        let (width, rows) = (pattern.width.get(), pattern.rows.get());
        if width > most {
            // The copy meets one gap.
            let origin = first.wrapping_sub((most - run) as u64);
            let row_pitch = address_after(run).wrapping_sub(origin);
            return Self {
                origin,
                row_pitch,
                plane_pitch: 0,
                column: most - run,
                width: most,
                row: 0,
                rows: 2,
            };
        }
        let (column, row_pitch) = (width - run, pattern.row_pitch as u64);
        let (real_row, shown_rows) = (at.position / width % rows, rows.min(most));
        let row = shown_rows - (rows - real_row).min(shown_rows);
        let origin = first.wrapping_sub(column as u64).wrapping_sub(row_pitch.wrapping_mul(row as u64));
        // With rows left out, the copy meets at most one end of a plane.
        let plane_pitch =
            (pattern.plane_pitch as u64).wrapping_sub(row_pitch.wrapping_mul((real_row - row) as u64));
        Self { origin, row_pitch, plane_pitch, column, width, row, rows: shown_rows }
    }

    fn words(&self) -> [u64; 5] {
        let pair = |low: usize, high: usize| low as u64 | (high as u64) << 32;
        [
            self.origin,
            self.row_pitch,
            self.plane_pitch,
            pair(self.column, self.width),
            pair(self.row, self.rows),
        ]
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use super::*;
    use crate::memory::Pattern;

    /// As `address_in` in `persica/memory.cuh`.
    fn address_in(side: &Side, byte: usize) -> u64 {
        if side.width == 0 {
            return side.origin + byte as u64;
        }
        let position = side.column + byte;
        let row = side.row + position / side.width;
        let planes = side.plane_pitch.wrapping_mul((row / side.rows) as u64);
        let rows = side.row_pitch.wrapping_mul((row % side.rows) as u64);
        side.origin.wrapping_add(planes).wrapping_add(rows).wrapping_add((position % side.width) as u64)
    }

    #[test]
    fn a_shape_too_large_for_a_kernel_is_shown_as_a_smaller_one_with_the_same_bytes() {
        const MOST: usize = 8;
        for (width, rows) in (1..20).flat_map(|width| (1..20).map(move |rows| (width, rows))) {
            let [width, rows] = [width, rows].map(|count| NonZeroUsize::new(count).unwrap());
            let pattern = Some(Pattern { width, rows, row_pitch: 23, plane_pitch: 1000 });
            for position in 0..2 * width.get() * rows.get() {
                let at = Cursor { start: 5, position, pattern };
                let side = Side::new(64, at, MOST / 2, MOST);
                assert!(side.width <= MOST && side.rows <= MOST);
                for byte in 0..MOST / 2 {
                    let expected = 64 + Cursor { position: position + byte, ..at }.offset() as u64;
                    assert_eq!(address_in(&side, byte), expected, "byte {byte} of {at:?}");
                }
            }
        }
    }
}
