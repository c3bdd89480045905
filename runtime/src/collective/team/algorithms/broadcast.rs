//! Broadcast down a binomial tree: of all the data if it is short, or else of a block for each member, which
//! they then gather. That way the root sends less than twice the data, however many members there are.

use super::{Blocks, around, distances, spread};
use crate::Result;
use crate::collective::team::Buffer;
use crate::collective::team::session::Session;

/// From this length on, the second pass costs less than sending everything at each level of the tree.
const SCATTERED: usize = 64 << 10;

pub(in crate::collective::team) fn broadcast(
    session: &mut Session<'_>,
    root: usize,
    data: Buffer<'_>,
) -> Result<()> {
    let (me, size) = session.place();
    // Up to three members, the root would send no less.
    let blocks = (data.len() >= SCATTERED && size > 3).then(|| Blocks::even(size, data.len(), 1));
    let for_subtree = |top: usize, width: usize| {
        blocks.map_or(data, |blocks| data.part(blocks.bytes(top..size.min(top + width))))
    };
    // Counted from the root, a member's lowest bit is the width of its subtree and the way to its parent.
    let (place, _) = around(me, root, size);
    let width = if place == 0 { size } else { 1 << place.trailing_zeros() };
    if place > 0 {
        session.receive(around(me, width, size).0, for_subtree(place, width).into())?;
    }
    for distance in distances(width).rev().filter(|distance| place + distance < size) {
        session.send(around(me, distance, size).1, for_subtree(place + distance, distance))?;
    }
    blocks.map_or(Ok(()), |blocks| spread(session, data, blocks, Some(root)))
}
