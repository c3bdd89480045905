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
}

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
        Self { class, raw: gid.raw }
    }
}

impl Named {
    /// The smaller, the likelier it is that the two are on one fabric. The bits that name a host do not count.
    pub(super) fn remoteness(&self, other: &Self) -> impl Ord + use<> {
        let subnet_bits = if self.class == Class::V2Ipv4 { 96 + 24 } else { 64 };
        let difference = u128::from_be_bytes(self.raw) ^ u128::from_be_bytes(other.raw);
        (self.class, Reverse(difference.leading_zeros().min(subnet_bits)))
    }
}

pub(super) fn sort_best_first(gids: &mut [Gid]) {
    gids.sort_by_key(|gid| (Named::from(gid).class, gid.index));
}

/// The positions of the best two that can talk: within a class, those most likely on one subnet.
pub(super) fn pair(mine: &[Named], theirs: &[Named], leads: bool) -> Option<(usize, usize)> {
    let pairs = (0..mine.len()).flat_map(|m| (0..theirs.len()).map(move |t| (m, t)));
    pairs.filter(|&(m, t)| mine[m].class == theirs[t].class).min_by_key(|&(m, t)| {
        let difference = u128::from_be_bytes(mine[m].raw) ^ u128::from_be_bytes(theirs[t].raw);
        (mine[m].class, Reverse(difference.leading_zeros()), if leads { (m, t) } else { (t, m) })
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
