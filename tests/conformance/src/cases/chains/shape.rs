//! Blocks whose bytes the tests can list for themselves.

use std::ops::Range;

use fastrand::Rng;
use persica::Block;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub offset: usize,
    pub width: usize,
    /// Each a count and a pitch.
    pub rows: (usize, usize),
    pub planes: (usize, usize),
}

impl Shape {
    pub const fn dense(offset: usize, width: usize) -> Self {
        Self::rows(offset, width, 1, 0)
    }

    pub const fn rows(offset: usize, width: usize, count: usize, pitch: usize) -> Self {
        Self { offset, width, rows: (count, pitch), planes: (1, 0) }
    }

    /// One of `unit` times all the `factors` bytes, at offset 0. Each factor goes to any of the three dimensions.
    pub fn random(random: &mut Rng, unit: usize, factors: [usize; 3], may_repeat_bytes: bool) -> Self {
        let mut counts = [unit, 1, 1];
        factors.into_iter().for_each(|factor| counts[[0, 1, 1, 1, 2][random.usize(..5)]] *= factor);
        let [width, rows, planes] = counts;
        // Gaps of whole units keep the alignment that the wide copies need.
        let mut gap = || [0, 1, 5, 16, unit, unit][random.usize(..6)];
        let (pitch, outer_gap) = (width + gap(), gap());
        let (row_pitch, plane_pitch) = match random.u8(..8) {
            0 if may_repeat_bytes => (width / 2, 0),
            1 => (planes * pitch + outer_gap, pitch),
            _ => (pitch, rows * pitch + outer_gap),
        };
        Self { offset: 0, width, rows: (rows, row_pitch), planes: (planes, plane_pitch) }
    }

    pub fn shifted(self, by: usize) -> Self {
        Self { offset: self.offset + by, ..self }
    }

    pub fn block(self) -> Block {
        Block::new(self.offset, self.width)
            .rows(self.rows.0, self.rows.1)
            .planes(self.planes.0, self.planes.1)
    }

    pub fn end(self) -> usize {
        self.offset + (self.planes.0 - 1) * self.planes.1 + (self.rows.0 - 1) * self.rows.1 + self.width
    }

    pub fn row_starts(self) -> impl Iterator<Item = usize> {
        let plane = move |plane| {
            (0..self.rows.0).map(move |row| self.offset + plane * self.planes.1 + row * self.rows.1)
        };
        (0..self.planes.0).flat_map(plane)
    }

    /// The bytes of each row, in the order in which they move.
    pub fn runs(self) -> impl Iterator<Item = Range<usize>> {
        self.row_starts().map(move |start| start..start + self.width)
    }
}

/// The reference for every transfer: the nth byte of one shape becomes the nth of the other.
pub fn copy(source: &[u8], from: Shape, target: &mut [u8], to: Shape) {
    let mut bytes = Vec::new();
    from.runs().for_each(|run| bytes.extend_from_slice(&source[run]));
    assert_eq!(bytes.len(), to.runs().count() * to.width);
    to.runs().zip(bytes.chunks(to.width)).for_each(|(run, row)| target[run].copy_from_slice(row));
}

/// Pairs of a local and a remote shape that between them take every method of moving bytes. All end below 40 KiB.
pub const SHOWCASE: [(Shape, Shape); 6] = [
    (Shape::dense(3, 9001), Shape::dense(70, 9001)),
    (Shape::rows(8, 4, 1100, 12), Shape::rows(16, 4, 1100, 8)),
    (Shape::rows(0, 1024, 18, 1040), Shape::rows(16, 1024, 18, 2048)),
    (Shape::rows(1, 200, 40, 333), Shape::dense(5, 8000)),
    (Shape::rows(0, 4100, 5, 5000), Shape::rows(9, 5125, 4, 6000)),
    (
        Shape { planes: (7, 900), ..Shape::rows(2, 3, 50, 11) },
        Shape { planes: (3, 9), ..Shape::rows(0, 7, 50, 30) },
    ),
];
