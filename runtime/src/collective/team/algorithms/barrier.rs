//! The barrier. One that has timed out goes on at the round where it was.

use persica_kernel_shim::Window;

use super::{Circle, Hosts, distances};
use crate::Result;
use crate::collective::team::session::{Rounds, Session};

/// Dissemination: after each round, a member has heard of twice as many others.
#[inline(always)]
pub(in crate::collective::team) fn barrier(session: &mut Session<'_>) -> Result<()> {
    if let Some(hosts) = &session.team.hosts {
        barrier_by_hosts(session, hosts)?;
    } else if session.is_flat() && !session.call.kind.is_compared_whole() {
        session.swap_with_all(Window::from(&mut [][..]), |_, _| {})?;
    } else {
        let all = Circle::spaced(session.place(), 1);
        while 1 << session.state.barrier.heard < all.size {
            let (below, above) = all.partners(1 << session.state.barrier.heard);
            session.barrier_round(Some(below), Some(above))?;
        }
    }
    session.state.barrier = Rounds::default();
    Ok(())
}

/// Up a tree within each host, dissemination among the hosts, and down again.
#[inline(never)]
fn barrier_by_hosts(session: &mut Session<'_>, hosts: &Hosts) -> Result<()> {
    let (me, _) = session.place();
    let local = hosts.local(me);
    let children = || local.children().map(|seat| local.member(seat));
    let with_parent = local.parent().map(|parent| (Some(parent), Some(parent)));
    let with_leaders = hosts.leaders(me, 0).into_iter().flat_map(|leaders| {
        let partners = distances(leaders.size).map(move |distance| leaders.partners(distance));
        partners.map(|(below, above)| (Some(below), Some(above)))
    });
    let up = children().map(|child| (None, Some(child)));
    let down = children().rev().map(|child| (Some(child), None));
    let rounds = up.chain(with_parent).chain(with_leaders).chain(down);
    for (to, from) in rounds.skip(session.state.barrier.heard as usize) {
        session.barrier_round(to, from)?;
    }
    Ok(())
}
