//! Which of a port's GIDs to use: RoCE v2 before v1, IPv4 before IPv6, link-local ones last.

use std::cmp::Reverse;
use std::net::Ipv6Addr;

use persica_kernel_shim::verbs::{Gid, GidKind};
use serde::{Deserialize, Serialize};

/// Two GIDs can talk only if they are of one class. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Class {
    InfiniBand,
    V2Ipv4,
    V2Ipv6,
    V2LinkLocal,
    V1,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Named {
    class: Class,
    pub(super) raw: [u8; 16],
    pub(super) index: u8,
}

/// Where an InfiniBand GID holds its port's floating LID, which routers forward between subnets.
const FLOATING_LID: std::ops::Range<usize> = 4..6;

impl From<&Gid> for Named {
    fn from(gid: &Gid) -> Self {
        let address = Ipv6Addr::from(gid.raw);
        let class = match gid.kind {
            GidKind::InfiniBand => Class::InfiniBand,
            GidKind::RoceV1 => Class::V1,
            GidKind::RoceV2 if address.to_ipv4_mapped().is_some() => Class::V2Ipv4,
            GidKind::RoceV2 if address.is_unicast_link_local() => Class::V2LinkLocal,
            GidKind::RoceV2 => Class::V2Ipv6,
        };
        Self { class, raw: gid.raw, index: gid.index }
    }
}

impl Named {
    /// The bits that name its subnet.
    pub(super) fn network(&self) -> u128 {
        let mut raw = self.raw;
        raw[if self.class == Class::V2Ipv4 { 15 } else { 8 }..].fill(0);
        if self.class == Class::InfiniBand {
            raw[FLOATING_LID].fill(0);
        }
        u128::from_be_bytes(raw)
    }

    pub(super) fn floating_lid(&self) -> Option<u16> {
        let lid = u16::from_be_bytes(self.raw[FLOATING_LID].try_into().ok()?);
        (self.class == Class::InfiniBand && lid != 0).then_some(lid)
    }

    /// The smaller, the likelier it is that the two are on one fabric.
    pub(super) fn remoteness(&self, other: &Self) -> impl Ord + use<> {
        (self.class, Reverse((self.network() ^ other.network()).leading_zeros()))
    }
}

pub(super) fn best_first(gids: &[Gid]) -> Vec<Named> {
    let mut named = Vec::from_iter(gids.iter().map(Named::from));
    named.sort_by_key(|gid| (gid.class, gid.index));
    named
}

/// The positions of the best two that can talk: within a class, those most likely on one subnet. Between InfiniBand
/// subnets, they are those that a router can reach.
pub(super) fn pair(mine: &[Named], theirs: &[Named], leads: bool) -> Option<(usize, usize)> {
    let pairs = (0..mine.len()).flat_map(|m| (0..theirs.len()).map(move |t| (m, t)));
    pairs.filter(|&(m, t)| mine[m].class == theirs[t].class).min_by_key(|&(m, t)| {
        let (one, other) = (mine[m], theirs[t]);
        let is_routed = one.network() != other.network();
        let is_routable = one.floating_lid().and(other.floating_lid()).is_some();
        let common_bits = (u128::from_be_bytes(one.raw) ^ u128::from_be_bytes(other.raw)).leading_zeros();
        let order = if leads { (m, t) } else { (t, m) };
        (one.class, is_routed, is_routed != is_routable, Reverse(common_bits), order)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(entries: &[(&str, GidKind)]) -> Vec<Named> {
        let gid = |&(text, kind): &(&str, GidKind)| Gid {
            index: 0,
            raw: text.parse::<Ipv6Addr>().unwrap().octets(),
            kind,
        };
        entries.iter().map(|entry| Named::from(&gid(entry))).collect()
    }

    fn agreed(a: &[Named], b: &[Named]) -> Option<(usize, usize)> {
        let choice = pair(a, b, true);
        assert_eq!(pair(b, a, false).map(|(b, a)| (a, b)), choice, "the two ends disagree");
        choice
    }

    #[test]
    fn version_2_on_ipv4_wins_wherever_it_stands() {
        let a = table(&[
            ("fe80::1", GidKind::RoceV1),
            ("fe80::1", GidKind::RoceV2),
            ("::ffff:192.0.2.1", GidKind::RoceV1),
            ("::ffff:192.0.2.1", GidKind::RoceV2),
        ]);
        let b = table(&[("::ffff:192.0.2.2", GidKind::RoceV2), ("fe80::2", GidKind::RoceV2)]);
        assert_eq!(agreed(&a, &b), Some((3, 0)));
    }

    #[test]
    fn an_ipv6_only_peer_is_met_on_ipv6() {
        let v2 = GidKind::RoceV2;
        let a = table(&[("::ffff:192.0.2.1", v2), ("fe80::1", v2), ("2001:db8::1", v2)]);
        let b = table(&[("fe80::2", v2), ("2001:db8::2", v2)]);
        assert_eq!(agreed(&a, &b), Some((2, 1)));
    }

    #[test]
    fn a_shared_subnet_wins_and_ties_fall_alike_at_both_ends() {
        let v2 = GidKind::RoceV2;
        let a = table(&[("::ffff:203.0.113.1", v2), ("::ffff:192.0.2.1", v2), ("::ffff:198.51.100.1", v2)]);
        let b = table(&[("::ffff:198.51.100.2", v2), ("::ffff:192.0.2.2", v2)]);
        assert_eq!(agreed(&a, &b), Some((1, 1)));
    }

    #[test]
    fn different_versions_do_not_pair() {
        let (a, b) = (table(&[("fe80::1", GidKind::RoceV1)]), table(&[("fe80::2", GidKind::RoceV2)]));
        assert_eq!(agreed(&a, &b), None);
    }
}
