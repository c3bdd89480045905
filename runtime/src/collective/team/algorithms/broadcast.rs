//! Broadcast down a binomial tree: of all the data if it is short, or else of a block for each member, which
//! they then gather. That way the root sends less than twice the data, however many members there are.

use super::allgather::spread;
use super::{Blocks, Circle, around, distances};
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
    let Some(hosts) = &session.team.hosts else {
        return broadcast_in(session, Circle::spaced(session.place(), 1), root, data);
    };
    let (me, _) = session.place();
    if let Some(leaders) = hosts.leaders(me, root) {
        broadcast_in(session, leaders, hosts.host_of(root), data)?;
    }
    let members = hosts.members_of(hosts.host_of(me));
    let leader = if members.contains(&root) { root - members.start } else { 0 };
    broadcast_in(session, hosts.local(me), leader, data)
}

/// From the member in seat `root`.
pub(super) fn broadcast_in(
    session: &mut Session<'_>,
    circle: Circle<'_>,
    root: usize,
    data: Buffer<'_>,
) -> Result<()> {
    let Circle { me, size, .. } = circle;
    // Up to three members, the root would send no less.
    let blocks = (data.len() >= SCATTERED && size > 3 && !session.team.is_crowd)
        .then(|| Blocks::even(size, data.len(), 1));
    let for_subtree = |top: usize, width: usize| {
        blocks.map_or(data, |blocks| data.part(blocks.bytes(top..size.min(top + width))))
    };
    // Counted from the root, a member's lowest bit is the width of its subtree and the way to its parent.
    let (place, _) = around(me, root, size);
    let width = if place == 0 { size } else { 1 << place.trailing_zeros() };
    if place > 0 {
        session.receive(circle.partners(width).0, for_subtree(place, width).into())?;
    }
    for distance in distances(width).rev().filter(|distance| place + distance < size) {
        session.send(circle.partners(distance).1, for_subtree(place + distance, distance))?;
    }
    blocks.map_or(Ok(()), |blocks| spread(session, circle, data, blocks, Some(root)))
}
