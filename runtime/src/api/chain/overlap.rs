//! Finds a byte that is written twice. Blocks may interleave, as the faces of a grid do, so the test is exact:
//! it walks the rows of all blocks in the order of their offsets.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::memory::{Cursor, Pattern};

pub(crate) struct Write {
    pub(crate) entry: usize,
    /// The rank, and its number for the region.
    pub(crate) region: (usize, u64),
    /// Checked to lie in the region.
    pub(crate) at: Cursor,
    pub(crate) len: usize,
    /// Additions to one signal do not disturb each other.
    pub(crate) adds: bool,
}

/// The two entries are the same if a block overlaps itself.
#[derive(Debug, PartialEq)]
pub(crate) struct Clash {
    pub(crate) earlier: usize,
    pub(crate) later: usize,
    pub(crate) rank: usize,
    pub(crate) offset: usize,
}

/// So many rows, so far apart.
type Axis = (usize, usize);

/// Rows whose offsets never fall, from `offset` on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Walk {
    offset: usize,
    write: usize,
    width: usize,
    inner: Axis,
    outer: Axis,
    start: usize,
    row: usize,
}

impl Walk {
    fn next(self) -> Option<Self> {
        let row = self.row + 1;
        let (outer, inner) = (row / self.inner.0, row % self.inner.0);
        (outer < self.outer.0).then(|| Self {
            offset: self.start + outer * self.outer.1 + inner * self.inner.1,
            row,
            ..self
        })
    }
}

impl Write {
    fn end(&self) -> usize {
        self.at.end(self.len).unwrap_or(usize::MAX)
    }

    /// The width, and the two axes with the shorter pitch first.
    fn shape(&self) -> (usize, Axis, Axis) {
        let Some(Pattern { width, rows, row_pitch, plane_pitch }) = self.at.pattern else {
            return (self.len, (1, 0), (1, 0));
        };
        let (rows, planes) = ((rows.get(), row_pitch), (self.len / width / rows, plane_pitch));
        if planes.0 > 1 && planes.1 < rows.1 {
            (width.get(), planes, rows)
        } else {
            (width.get(), rows, planes)
        }
    }

    /// Whether each row ends before the next begins, and each plane likewise, in one of the two orders.
    fn is_nested(&self) -> bool {
        let (width, inner, outer) = self.shape();
        (inner.0 == 1 || inner.1 >= width) && (outer.0 == 1 || outer.1 >= (inner.0 - 1) * inner.1 + width)
    }

    fn walks(&self, write: usize) -> impl Iterator<Item = Walk> {
        let (start, (width, inner, outer)) = (self.at.start, self.shape());
        // Two rows show the clash of rows that overlap, and their number may be absurd.
        let cut = |(count, pitch): Axis| (if pitch < width { count.min(2) } else { count }, pitch);
        let (inner, outer) = (cut(inner), cut(outer));
        let (inner, outer, (count, pitch)) = match self.is_nested() {
            true => (inner, outer, (1, 0)),
            false => (inner.max(outer), (1, 0), inner.min(outer)),
        };
        (0..count).map(move |index| start + index * pitch).map(move |start| Walk {
            offset: start,
            write,
            width,
            inner,
            outer,
            start,
            row: 0,
        })
    }
}

pub(crate) fn find(writes: &mut Vec<Write>) -> Option<Clash> {
    writes.retain(|write| write.len > 0);
    writes.sort_by_key(|write| (write.region, write.at.start));
    let mut rest = &writes[..];
    while let Some(first) = rest.first() {
        let mut end = 0;
        let touches = |write: &&Write| {
            let touches = write.region == first.region && (end == 0 || write.at.start < end);
            end = end.max(write.end());
            touches
        };
        let group = rest.split_off(..rest.iter().take_while(touches).count())?;
        if let clash @ Some(_) = find_among(group) {
            return clash;
        }
    }
    None
}

/// For writes to one region.
pub(crate) fn find_among(writes: &[Write]) -> Option<Clash> {
    if let [alone] = writes
        && alone.is_nested()
    {
        return None;
    }
    let mut walks: BinaryHeap<_> =
        writes.iter().enumerate().flat_map(|(index, write)| write.walks(index)).map(Reverse).collect();
    let mut last: Option<(usize, &Write)> = None;
    while let Some(Reverse(walk)) = walks.pop() {
        let write = &writes[walk.write];
        if let Some((end, other)) = last
            && walk.offset < end
            && !(write.adds && other.adds)
        {
            let (earlier, later) = (write.entry.min(other.entry), write.entry.max(other.entry));
            return Some(Clash { earlier, later, rank: write.region.0, offset: walk.offset });
        }
        last = Some((walk.offset + walk.width, write));
        walks.extend(walk.next().map(Reverse));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Block;

    fn write(entry: usize, block: Block) -> Write {
        let (at, len) = block.cursor().unwrap();
        Write { entry, region: (0, 0), at, len, adds: false }
    }

    #[test]
    fn random_blocks_clash_exactly_when_a_count_of_their_bytes_says_so() {
        let (mut state, mut clashes) = (1_u64, 0);
        let mut below = |bound: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            ((state >> 33) % bound) as usize
        };
        for _ in 0..20_000 {
            let (mut writers, mut writes) = (vec![Vec::new(); 256], Vec::new());
            for entry in 0..=below(3) {
                let [offset, width, rows, row_pitch, planes, plane_pitch] =
                    [90, 4, 4, 20, 4, 30].map(&mut below);
                for byte in 0..width * rows * planes {
                    let row = byte / width;
                    writers[offset + row / rows * plane_pitch + row % rows * row_pitch + byte % width]
                        .push(entry);
                }
                writes.push(write(
                    entry,
                    Block::new(offset, width).rows(rows, row_pitch).planes(planes, plane_pitch),
                ));
            }
            match find(&mut writes) {
                None => assert!(writers.iter().all(|entries| entries.len() < 2)),
                Some(Clash { earlier, later, offset, .. }) => {
                    let entries = &writers[offset];
                    assert!(entries.len() > 1 && entries.contains(&earlier) && entries.contains(&later));
                    clashes += 1;
                }
            }
        }
        assert!((2000..18_000).contains(&clashes), "{clashes}");
    }

    #[test]
    fn an_absurd_number_of_rows_is_refused_at_once() {
        let block = Block::new(0, 2).rows(1 << 30, 0).planes(1 << 30, 1);
        assert_eq!(
            find(&mut vec![write(7, block)]),
            Some(Clash { earlier: 7, later: 7, rank: 0, offset: 0 })
        );
    }

    #[test]
    fn only_additions_may_share_a_word() {
        let word = |entry, adds| Write { adds, ..write(entry, Block::new(8, 8)) };
        assert_eq!(find(&mut vec![word(0, true), word(1, true)]), None);
        assert!(find(&mut vec![word(0, true), word(1, true), word(2, false)]).is_some());
    }
}
