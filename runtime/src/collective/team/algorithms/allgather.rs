//! Allgather: Bruck's, with the blocks in their final places.

use super::broadcast::broadcast_in;
use super::{Blocks, Circle, around, distances};
use crate::Result;
use crate::collective::team::Buffer;
use crate::collective::team::session::Session;

/// Fills in the other members' blocks of `data`. Each block reaches each host once.
pub(in crate::collective::team) fn allgather(
    session: &mut Session<'_>,
    data: Buffer<'_>,
    blocks: Blocks<'_>,
) -> Result<()> {
    let Some(hosts) = &session.team.hosts else {
        return spread(session, Circle::spaced(session.place(), 1), data, blocks, None);
    };
    let (me, _) = session.place();
    let local = hosts.local(me);
    let of_subtree = |top: usize, width: usize| {
        data.part(blocks.bytes(local.member(top)..local.member(local.size.min(top + width))))
    };
    for child in local.children() {
        session.receive(local.member(child), of_subtree(child, child - local.me).into())?;
    }
    if let Some(parent) = local.parent() {
        session.send(parent, of_subtree(local.me, local.width()))?;
    }
    if let Some(leaders) = hosts.leaders(me, 0) {
        spread(session, leaders, data, Blocks::Joined { blocks: &blocks, starts: hosts.starts() }, None)?;
    }
    broadcast_in(session, local, 0, data)
}

/// A member holds a run of blocks that starts with its own, and doubles it in each round, so every block reaches it
/// once. With a `root`, the member in that seat has all of them already, and the blocks are numbered from it.
pub(super) fn spread(
    session: &mut Session<'_>,
    circle: Circle<'_>,
    data: Buffer<'_>,
    blocks: Blocks<'_>,
    root: Option<usize>,
) -> Result<()> {
    let Circle { me, size, .. } = circle;
    let (own_block, _) = around(me, root.unwrap_or(0), size);
    let root_member = root.map(|seat| circle.member(seat));
    for distance in distances(size) {
        let (below, above) = circle.partners(distance);
        let count = distance.min(size - distance);
        let (held, lacking) =
            (blocks.run(own_block, count), blocks.run((own_block + distance) % size, count));
        for (held, lacking) in held.into_iter().zip(lacking) {
            let send = held.filter(|_| Some(below) != root_member).map(|range| (below, data.part(range)));
            let receive = lacking.filter(|_| Some(me) != root).map(|range| (above, data.part(range).into()));
            session.step(send, receive)?;
        }
    }
    Ok(())
}
