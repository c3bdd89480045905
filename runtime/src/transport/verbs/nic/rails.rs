//! A rank's ports taken together, and which of them faces which of a peer's.

use std::fmt;
use std::ops::Deref;

use super::{Address, Nic};
use crate::Settings;
use crate::base::limits::MAX_RAILS;

/// At least one port. A rail is known by its place in the list.
pub(crate) struct Rails {
    nics: Vec<Nic>,
    pub(super) settings: Settings,
}

impl Deref for Rails {
    type Target = [Nic];

    fn deref(&self) -> &[Nic] {
        &self.nics
    }
}

impl fmt::Display for Rails {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.iter().map(Nic::to_string)).join(" and "))
    }
}

impl Rails {
    pub(super) fn new(nics: Vec<Nic>, settings: &Settings) -> Self {
        Self { nics, settings: settings.clone() }
    }

    pub(crate) fn addresses(&self) -> Vec<Address> {
        self.iter().map(Nic::address).collect()
    }
}

/// Matches the ports of two ranks one to one: those most likely on one fabric first, and otherwise in their
/// order. `leads` is true at exactly one end, so that both get the same list.
pub(crate) fn pair_rails(
    mine: &[Address],
    theirs: &[Address],
    leads: bool,
) -> Result<Vec<(usize, usize)>, &'static str> {
    let (leader, other) = if leads { (mine, theirs) } else { (theirs, mine) };
    let (mut possible, mut obstacle) = (Vec::new(), "a rank has offered no port");
    for (l, ours) in leader.iter().enumerate().take(MAX_RAILS) {
        for (o, peer) in other.iter().enumerate().take(MAX_RAILS) {
            match ours.gids_towards(peer, true) {
                Ok((a, b)) => possible.push((ours.gids[a].remoteness(&peer.gids[b]), l, o)),
                Err(reason) => obstacle = reason,
            }
        }
    }
    possible.sort();
    let mut pairs: Vec<(usize, usize)> = Vec::new();
    for (_, l, o) in possible {
        if pairs.iter().all(|&pair| pair.0 != l && pair.1 != o) {
            pairs.push((l, o));
        }
    }
    if !leads {
        pairs.iter_mut().for_each(|pair| *pair = (pair.1, pair.0));
    }
    if pairs.is_empty() { Err(obstacle) } else { Ok(pairs) }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use persica_kernel_shim::verbs::{Gid, GidKind};

    use super::*;

    fn ports(kind: GidKind, gids: &[&str]) -> Vec<Address> {
        let port = |text: &&str| Address {
            ethernet: kind != GidKind::InfiniBand,
            lid: 0,
            grh_required: false,
            gids: vec![(&Gid { index: 0, raw: text.parse::<Ipv6Addr>().unwrap().octets(), kind }).into()],
            mtu: 4096,
            reads_in: 16,
            max_message: 1 << 30,
        };
        gids.iter().map(port).collect()
    }

    fn agreed(kind: GidKind, a: &[&str], b: &[&str]) -> Vec<(usize, usize)> {
        let (a, b) = (ports(kind, a), ports(kind, b));
        let (pairs, mirrored) = (pair_rails(&a, &b, true).unwrap(), pair_rails(&b, &a, false).unwrap());
        assert_eq!(Vec::from_iter(mirrored.into_iter().map(|(b, a)| (a, b))), pairs, "the two ends disagree");
        pairs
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
