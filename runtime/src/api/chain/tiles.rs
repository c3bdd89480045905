//! Copies the large thin faces of a block a tile of each in turn.
//!
//! They lie in the same cache lines: one row's end is next to the following row's start. So each line is
//! fetched once and not twice. It does not pay for faces that fit in the cache, or for packed ones.

use super::choice::Move;
use crate::Result;
use crate::api::transfer::Transfer;
use crate::worker::MappedCopy;

const CACHE_LINE: usize = 64;

/// Both sides of so many rows fit in a core's own cache.
const TILE_ROWS: usize = 512;

/// Each tile is a step of the plan, which the upper bound keeps small.
const WORTH_TILING: std::ops::RangeInclusive<usize> = 8..=1024;

/// Enough for the other faces of a block to lie between the two.
const LOOK_BACK: usize = 32;

/// The copies for the stores of one section, which are unordered.
pub(super) fn interleave(stores: &[Move<'_>]) -> Result<Vec<MappedCopy>> {
    let mut groups: Vec<Vec<&Move<'_>>> = Vec::new();
    for chosen in stores {
        let mut recent = groups.iter_mut().rev().take(tile_len(&chosen.transfer).map_or(0, |_| LOOK_BACK));
        match recent.find(|group| share_lines(&group[0].transfer, &chosen.transfer)) {
            Some(group) => group.push(chosen),
            None => groups.push(vec![chosen]),
        }
    }
    let mut copies = Vec::with_capacity(stores.len());
    for group in groups {
        let first = &group[0].transfer;
        let tile = tile_len(first).filter(|_| group.len() > 1).unwrap_or_else(|| longest_part(first));
        for start in (0..first.len.max(1)).step_by(tile) {
            for chosen in &group {
                let part = chosen.transfer.part(start, tile);
                let remote = (std::sync::Arc::clone(chosen.attachment), part.remote);
                copies.push(MappedCopy::new(
                    part.direction,
                    part.extent()?,
                    remote,
                    chosen.transfer.len,
                    start == 0,
                ));
            }
        }
    }
    Ok(copies)
}

/// The most of a transfer that is one copy.
fn longest_part(transfer: &Transfer<'_>) -> usize {
    let [local, remote] = transfer.widths();
    MappedCopy::MOST_EFFORT / MappedCopy::weight(local.min(remote))
}

/// The bytes in a tile, if the rows are thin and many. Short planes are not split.
fn tile_len(transfer: &Transfer<'_>) -> Option<usize> {
    let pattern = transfer.local.pattern.filter(|pattern| pattern.width.get() < CACHE_LINE)?;
    let tile = pattern.width.get() * TILE_ROWS.next_multiple_of(pattern.rows.get().min(TILE_ROWS));
    WORTH_TILING.contains(&(transfer.len / tile)).then_some(tile)
}

/// Whether each local row of one is likely to be in a line with one of the other's.
fn share_lines(one: &Transfer<'_>, other: &Transfer<'_>) -> bool {
    std::ptr::eq(one.region, other.region)
        && (one.local.pattern, one.len) == (other.local.pattern, other.len)
        && one.local.pattern.is_some_and(|rows| one.local.start.abs_diff(other.local.start) < rows.row_pitch)
}
