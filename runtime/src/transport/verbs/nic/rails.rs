//! A rank's ports taken together, and which of them faces which of a peer's.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::registration::Ledger;
use super::{Address, Nic};
use crate::Settings;
use crate::base::limits::MAX_RAILS;

/// Why a rank has taken a port. All but the best are spares, which pin no region until a link needs them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Choice {
    Best,
    /// On the same kind of link as the best.
    SameLink,
    /// On Ethernet, where the best are on InfiniBand.
    OtherLink,
}

/// At least one port, the best first. A rail is known by its place in the list.
pub(crate) struct Rails {
    nics: Vec<Nic>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) settings: Settings,
}

/// What a rank tells a peer of one port.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) address: Result<Address, String>,
    choice: Choice,
    place: usize,
}

impl Deref for Rails {
    type Target = [Nic];

    fn deref(&self) -> &[Nic] {
        &self.nics
    }
}

impl fmt::Display for Rails {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_use = self.iter().enumerate().filter(|&(rail, _)| self.ledger.employs(rail));
        f.write_str(&Vec::from_iter(in_use.map(|(_, nic)| nic.to_string())).join(" and "))
    }
}

impl Rails {
    pub(super) fn new(nics: Vec<Nic>, settings: &Settings) -> Self {
        let best = nics.iter().filter(|nic| nic.choice == Choice::Best).count();
        Self { nics, ledger: Arc::new(Ledger::new(best)), settings: settings.clone() }
    }

    pub(crate) fn offers(&self) -> Vec<Offer> {
        let offer =
            |nic: &Nic| Offer { address: nic.address(&self.settings), choice: nic.choice, place: nic.place };
        self.iter().map(offer).collect()
    }
}

/// The sets of rails that two ranks could have, the best first, each as pairs of this rank's port and the peer's.
/// `leads` is true at exactly one end, so that both get the same lists.
pub(crate) fn pair_rails(
    mine: &[Offer],
    theirs: &[Offer],
    leads: bool,
) -> Result<Vec<Vec<(usize, usize)>>, String> {
    let (leader, other) = if leads { (mine, theirs) } else { (theirs, mine) };
    let (mut possible, mut obstacle) = (Vec::new(), None);
    for (l, ours) in leader.iter().enumerate().take(MAX_RAILS) {
        for (o, peer) in other.iter().enumerate().take(MAX_RAILS) {
            let gids = match (&ours.address, &peer.address) {
                (Ok(ours), Ok(peer)) => ours.gids_towards(peer, true),
                (Err(problem), _) | (_, Err(problem)) => Err(problem.as_str()),
            };
            let set = (ours.choice.max(peer.choice), ours.choice, peer.choice);
            match gids {
                Ok([a, b]) => possible.push((set, a.remoteness(&b), ours.place != peer.place, l, o)),
                Err(reason) => _ = obstacle.get_or_insert(reason),
            }
        }
    }
    // Within a set, ports are matched one to one: those most likely on one fabric first, then those that have the same
    // place on their hosts, and otherwise in their order.
    possible.sort();
    let mut sets = Vec::new();
    for set in possible.chunk_by(|one, other| one.0 == other.0) {
        let mut pairs: Vec<(usize, usize)> = Vec::new();
        for &(.., l, o) in set {
            let (own, peer) = if leads { (l, o) } else { (o, l) };
            if pairs.iter().all(|&pair| pair.0 != own && pair.1 != peer) {
                pairs.push((own, peer));
            }
        }
        sets.push(pairs);
    }
    if sets.is_empty() { Err(obstacle.unwrap_or("a rank has offered no port").into()) } else { Ok(sets) }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use persica_kernel_shim::verbs::{Gid, GidKind};

    use super::*;

    fn ports(kind: GidKind, gids: &[&str]) -> Vec<Offer> {
        let port = |(place, text): (usize, &&str)| {
            let gid = Gid { index: 0, raw: text.parse::<Ipv6Addr>().unwrap().octets(), kind };
            let address = Address::with_gid((&gid).into(), kind != GidKind::InfiniBand);
            Offer { address: Ok(address), choice: Choice::Best, place }
        };
        gids.iter().enumerate().map(port).collect()
    }

    fn sets(a: &[Offer], b: &[Offer]) -> Vec<Vec<(usize, usize)>> {
        let (sets, mut mirrored) = (pair_rails(a, b, true).unwrap(), pair_rails(b, a, false).unwrap());
        mirrored.iter_mut().flatten().for_each(|pair| *pair = (pair.1, pair.0));
        assert_eq!(mirrored, sets, "the two ends disagree");
        sets
    }

    fn agreed(kind: GidKind, a: &[&str], b: &[&str]) -> Vec<(usize, usize)> {
        sets(&ports(kind, a), &ports(kind, b)).concat()
    }

    #[test]
    fn ports_with_one_place_on_their_hosts_face_each_other() {
        let [a, mut b] = [(); 2].map(|()| ports(GidKind::InfiniBand, &["fe80::1", "fe80::2"]));
        b.reverse();
        assert_eq!(sets(&a, &b), [[(0, 1), (1, 0)]]);
    }

    #[test]
    fn spares_come_after_the_best_and_ethernet_last() {
        let host = || {
            let mut all = ports(GidKind::InfiniBand, &["fe80::1", "fe80::2"]);
            all.extend(ports(GidKind::RoceV2, &["::ffff:192.0.2.1"]));
            (all[1].choice, all[2].choice) = (Choice::SameLink, Choice::OtherLink);
            all
        };
        assert_eq!(sets(&host(), &host()), [[(0, 0)], [(0, 1)], [(1, 0)], [(1, 1)], [(2, 2)]]);
        assert_eq!(sets(&host(), &ports(GidKind::RoceV2, &["::ffff:192.0.2.2"])), [[(2, 0)]]);
    }

    #[test]
    fn ports_on_one_subnet_face_each_other_whatever_their_order_or_number() {
        let a = ["::ffff:192.0.2.1", "::ffff:198.51.100.1"];
        assert_eq!(
            agreed(GidKind::RoceV2, &a, &["::ffff:198.51.100.2", "::ffff:192.0.2.2"]),
            [(0, 1), (1, 0)]
        );
        assert_eq!(agreed(GidKind::RoceV2, &a, &["::ffff:198.51.100.2"]), [(1, 0)]);
    }

    #[test]
    fn within_one_subnet_ports_face_each_other_in_their_order() {
        let (a, b) = (["fe80::10", "fe80::20", "fe80::30"], ["fe80::21", "fe80::11"]);
        assert_eq!(agreed(GidKind::InfiniBand, &a, &b), [(0, 0), (1, 1)]);
    }

    #[test]
    fn ports_that_cannot_talk_give_the_reason() {
        let (a, b) = (ports(GidKind::InfiniBand, &["fe80::1"]), ports(GidKind::RoceV2, &["fe80::2"]));
        assert!(pair_rails(&a, &b, true).unwrap_err().contains("InfiniBand"));
    }
}
