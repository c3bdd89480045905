//! All-to-all: Bruck's for short parts, and one step for each other member for long ones.

use zerocopy::IntoBytes;

use super::{around, distances};
use crate::collective::team::Buffer;
use crate::collective::team::session::Session;
use crate::{Error, Result};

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
    // What can leave at once does, so that no member waits for a part that is only held up by another step.
    let mut early = 0;
    for (below, _) in (1..size).map(|distance| around(me, distance, size)) {
        if !session.try_send(below, from.part(part(below)))? {
            break;
        }
        early += 1;
    }
    into.part(part(me)).copy_from(from.part(part(me)))?;
    (1..size).try_for_each(|distance| {
        let (below, above) = around(me, distance, size);
        let send = (distance > early).then(|| (below, from.part(part(below))));
        session.step(send, Some((above, into.part(part(above)).into())))
    })
}

/// The members first compare their lengths, and then only those that have something for each other meet.
pub(in crate::collective::team) fn all_to_all_varying(
    session: &mut Session<'_>,
    (from, from_lens): (Buffer<'_>, &[usize]),
    (into, into_lens): (Buffer<'_>, &[usize]),
) -> Result<()> {
    let (me, size) = session.place();
    let (mut sent, mut coming) = (from_lens.to_vec(), vec![0_usize; size]);
    all_to_all(session, sent.as_mut_bytes().into(), coming.as_mut_bytes().into())?;
    if let Some(member) = (0..size).find(|&member| coming[member] != into_lens[member]) {
        let (sender, receiver) = (session.team.members.at(member), session.job_rank());
        let (len, expected) = (coming[member], into_lens[member]);
        return Err(Error::mismatch(format!(
            "rank {sender} sends {len} bytes to rank {receiver}, which expects {expected}"
        )));
    }
    let (outgoing, incoming) = (parts(from, from_lens), parts(into, into_lens));
    incoming[me].copy_from(outgoing[me])?;
    (1..size).try_for_each(|distance| {
        let (below, above) = around(me, distance, size);
        let send = (from_lens[below] > 0).then(|| (below, outgoing[below]));
        session.step(send, (into_lens[above] > 0).then(|| (above, incoming[above].into())))
    })
}

fn parts<'a>(buffer: Buffer<'a>, lens: &[usize]) -> Vec<Buffer<'a>> {
    let next = |start: &mut usize, &len: &usize| {
        *start += len;
        Some(buffer.part(*start - len..*start))
    };
    lens.iter().scan(0, next).collect()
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
