//! Makes few large transfers of many small ones.

use crate::Block;
use crate::api::transfer::Transfer;
use crate::memory::Cursor;

/// Joins pieces that touch, and then makes blocks of equal pieces that lie evenly. The order is not kept.
pub(super) fn merge(transfers: &mut Vec<Transfer<'_>>) {
    transfers.sort_by_key(|transfer| {
        let regions = (transfer.handle.rank(), transfer.handle.name().number, transfer.region.name().number);
        (transfer.direction, regions, transfer.remote.start, transfer.local.start)
    });
    transfers.dedup_by(|next, last| last.extend(next));
    let mut rest = &std::mem::take(transfers)[..];
    while let Some(first) = rest.first() {
        let (block, count) = evenly_spaced(rest).unwrap_or((*first, 1));
        transfers.push(block);
        rest = &rest[count..];
    }
}

/// The first few pieces as the rows of one block, and how many they are.
fn evenly_spaced<'a>(pieces: &[Transfer<'a>]) -> Option<(Transfer<'a>, usize)> {
    let pitches = |pair: &[Transfer<'_>]| {
        let [this, next] = pair else { return None };
        let pitch = |this: Cursor, next: Cursor| next.start.checked_sub(this.start);
        let are_alike = this.is_like(next) && this.len == next.len && this.is_dense() && next.is_dense();
        pitch(this.local, next.local).zip(pitch(this.remote, next.remote)).filter(|_| are_alike)
    };
    let (first, (local_pitch, remote_pitch)) = (pieces.first()?, pitches(pieces.get(..2)?)?);
    let count =
        1 + pieces.windows(2).take_while(|pair| pitches(pair) == Some((local_pitch, remote_pitch))).count();
    let rows = |at: Cursor, pitch| Block::new(at.start, first.len).rows(count, pitch).cursor();
    let ((local, len), (remote, _)) = (rows(first.local, local_pitch)?, rows(first.remote, remote_pitch)?);
    Some((Transfer { local, remote, len, ..*first }, count))
}
