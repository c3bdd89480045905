//! All-to-all: Bruck's for short parts, and one step for each other member for long ones.

use super::{around, distances};
use crate::Result;
use crate::collective::team::Buffer;
use crate::collective::team::session::Session;

/// Parts up to this length are worth forwarding, to save messages.
const FORWARDED: usize = 256;

pub(in crate::collective::team) fn all_to_all(
    session: &mut Session<'_>,
    from: Buffer<'_>,
    into: Buffer<'_>,
) -> Result<()> {
    let (me, size) = session.place();
    let len = from.len() / size;
    // Up to three members, forwarding saves none.
    if len <= FORWARDED && size > 3 {
        let workspace_len = from.len() + 2 * (size / 2 * len);
        return session
            .with_workspace(workspace_len, |session, workspace| forward(session, from, into, workspace));
    }
    let part = |rank: usize| rank * len..(rank + 1) * len;
    into.part(part(me)).copy_from(from.part(part(me)))?;
    (1..size).try_for_each(|distance| {
        let (below, above) = around(me, distance, size);
        session.step(Some((below, from.part(part(below)))), Some((above, into.part(part(above)).into())))
    })
}

/// A part that is bound for the member `way` places below makes one hop for each bit of `way`, and is kept at
/// index `way` wherever it is.
fn forward(
    session: &mut Session<'_>,
    from: Buffer<'_>,
    into: Buffer<'_>,
    workspace: &mut [u8],
) -> Result<()> {
    let (me, size) = session.place();
    let (total, len) = (from.len(), from.len() / size);
    let (parts, packs) = workspace.split_at_mut(total);
    let (leaving, arriving) = packs.split_at_mut(packs.len() / 2);
    let part = |index: usize| index * len..(index + 1) * len;

    Buffer::from(&mut *parts).copy_from(from)?;
    // Reversing all and then each part puts the parts in reverse order.
    parts.reverse();
    parts.chunks_mut(len.max(1)).for_each(<[u8]>::reverse);
    parts.rotate_right((me + 1) * len);

    for distance in distances(size) {
        let hopping = || (0..size).filter(|way| way & distance != 0).enumerate();
        hopping().for_each(|(index, way)| leaving[part(index)].copy_from_slice(&parts[part(way)]));
        let ((below, above), packed) = (around(me, distance, size), hopping().count() * len);
        let (send, receive) = (Buffer::from(&mut leaving[..packed]), Buffer::from(&mut arriving[..packed]));
        session.step(Some((below, send)), Some((above, receive.into())))?;
        hopping().for_each(|(index, way)| parts[part(way)].copy_from_slice(&arriving[part(index)]));
    }
    parts.rotate_right(me * len);
    into.copy_from(parts.into())
}
