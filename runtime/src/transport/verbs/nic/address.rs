//! What two ports must know of each other, and the route that follows from it.

use std::time::Duration;

use persica_kernel_shim::verbs::{Device, GlobalRoute, Route};
use serde::{Deserialize, Serialize};

use super::gid;
use crate::Settings;

/// The top bit of a partition key. Two limited members cannot talk to each other.
const FULL_MEMBER: u16 = 0x8000;

const HOP_LIMIT: u8 = 255;

/// A packet that gets no answer is sent again after this times a power of two.
const RETRY_UNIT: Duration = Duration::from_nanos(4096);

/// From 0.27 s, the least that ConnectX firmware honours, to 17 s, which one lost packet can then cost.
const RETRY_EXPONENTS: std::ops::RangeInclusive<u8> = 16..=22;

/// A port as it is now. The indices of its GIDs and partitions mean nothing to the peer.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Address {
    pub(super) ethernet: bool,
    lid: u16,
    grh_required: bool,
    /// The best first.
    pub(super) gids: Vec<gid::Named>,
    /// The index and key of each that the settings allow.
    partitions: Vec<(u16, u16)>,
    mtu: u32,
    reads_in: u8,
    reads_out: u8,
    retries: u8,
    pub(crate) max_message: u32,
}

/// How one port reaches another.
#[derive(Clone, Copy)]
pub(crate) struct Way {
    pub(crate) pkey_index: u16,
    /// It lacks the number of the peer's queue pair.
    pub(crate) route: Route,
    /// The peer's subnet.
    pub(super) network: u128,
}

impl Address {
    /// The error follows the port's name in a sentence.
    pub(super) fn read(device: &Device, number: u8, settings: &Settings) -> Result<Self, String> {
        let unreadable = |error| format!("cannot be read: {error}");
        let port = device.port(number).map_err(unreadable)?;
        if !port.active {
            return Err("is down".into());
        }
        let mut gids = device.gids(number).map_err(unreadable)?;
        gids.retain(|gid| settings.gid_index.is_none_or(|index| index == gid.index));
        if gids.is_empty() {
            let at_index = |index| format!("has no GID at index {index}");
            return Err(settings.gid_index.map_or("has no GID".into(), at_index));
        }
        let partitions = allowed_partitions(&device.pkeys(number).map_err(unreadable)?, settings.pkey);
        if partitions.is_empty() {
            return Err("is in no partition that PERSICA_PKEY allows".into());
        }
        Ok(Self {
            ethernet: port.ethernet,
            lid: port.lid,
            grh_required: port.grh_required,
            gids: gid::best_first(&gids),
            partitions,
            mtu: port.mtu,
            reads_in: device.limits().max_reads_in,
            reads_out: device.limits().max_reads_out,
            retries: device.most_retries(),
            max_message: port.max_message,
        })
    }

    pub(crate) fn best_gid_index(&self) -> Option<u8> {
        self.gids.first().map(|gid| gid.index)
    }

    /// The two GIDs on which the ports meet.
    pub(super) fn gids_towards(&self, peer: &Self, leads: bool) -> Result<[gid::Named; 2], &'static str> {
        if peer.ethernet != self.ethernet {
            return Err("one NIC is on InfiniBand and the other on Ethernet");
        }
        let (mine, theirs) = gid::pair(&self.gids, &peer.gids, leads)
            .ok_or("the two NICs have no GIDs of one kind. Set PERSICA_GID_INDEX, or give them addresses")?;
        Ok([self.gids[mine], peer.gids[theirs]])
    }

    /// The index of the leader's first partition that both are in, and best one in which both are full members.
    fn partition_towards(&self, peer: &Self, leads: bool) -> Option<u16> {
        let pairs =
            self.partitions.iter().flat_map(|mine| peer.partitions.iter().map(move |its| (mine, its)));
        let shared = pairs.filter(|((_, mine), (_, theirs))| (mine ^ theirs) & !FULL_MEMBER == 0);
        let best = shared.min_by_key(|&(&(my_index, mine), &(its_index, theirs))| {
            let limited = [mine, theirs].iter().filter(|&key| key & FULL_MEMBER == 0).count();
            (limited, if leads { (my_index, its_index) } else { (its_index, my_index) })
        });
        best.map(|((index, _), _)| *index)
    }

    /// `leads` is true at exactly one of the two ends, so that they choose alike.
    pub(crate) fn way_to(&self, peer: &Self, leads: bool, settings: &Settings) -> Result<Way, &'static str> {
        let [mine, theirs] = self.gids_towards(peer, leads)?;
        let pkey_index = self
            .partition_towards(peer, leads)
            .ok_or("the two NICs have no partition in common. Check PERSICA_PKEY")?;
        let is_routed = mine.network() != theirs.network();
        let is_global = self.ethernet || self.grh_required || peer.grh_required || is_routed;
        let route = Route {
            remote_qp: 0,
            remote_psn: 0,
            local_psn: 0,
            remote_lid: theirs.floating_lid().filter(|_| is_routed).unwrap_or(peer.lid),
            global: is_global.then_some(GlobalRoute {
                remote_gid: theirs.raw,
                local_gid_index: mine.index,
                hop_limit: HOP_LIMIT,
                traffic_class: settings.traffic_class,
            }),
            service_level: settings.service_level,
            mtu: self.mtu.min(peer.mtu),
            reads_out: self.reads_out.min(peer.reads_in),
            reads_in: self.reads_in,
            timeout_exponent: retry_exponent(settings.timeout),
            retries: self.retries,
        };
        Ok(Way { pkey_index, route, network: theirs.network() })
    }
}

impl Way {
    pub(crate) fn with_mtu(self, mtu: u32) -> Self {
        Self { route: Route { mtu, ..self.route }, ..self }
    }

    /// How long a packet goes unanswered before it is sent again.
    pub(crate) fn retry_interval(&self) -> Duration {
        RETRY_UNIT * (1 << self.route.timeout_exponent)
    }
}

/// The NIC's eight tries outlast as long an outage as they can, and still end before the peer counts as silent: the
/// NIC's error says more, and leaves time to act on it.
fn retry_exponent(timeout: Duration) -> u8 {
    let fits = |exponent: &u8| RETRY_UNIT * (8 << exponent) <= timeout / 3 * 2;
    RETRY_EXPONENTS.rev().find(fits).unwrap_or(*RETRY_EXPONENTS.start())
}

fn allowed_partitions(keys: &[u16], wanted: Option<u16>) -> Vec<(u16, u16)> {
    let name = |key: u16| key & !FULL_MEMBER;
    let is_allowed = |key: u16| name(key) != 0 && wanted.is_none_or(|wanted| name(wanted) == name(key));
    (0..=u16::MAX).zip(keys.iter().copied()).filter(|&(_, key)| is_allowed(key)).collect()
}

#[cfg(test)]
impl Address {
    pub(super) fn with_gid(gid: gid::Named, ethernet: bool) -> Self {
        Self { ethernet, gids: vec![gid], partitions: vec![(0, u16::MAX)], ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agreed(a: &[u16], b: &[u16], wanted: Option<u16>) -> Option<(u16, u16)> {
        let port = |keys| Address { partitions: allowed_partitions(keys, wanted), ..Address::default() };
        port(a).partition_towards(&port(b), true).zip(port(b).partition_towards(&port(a), false))
    }

    #[test]
    fn two_ports_meet_in_the_first_partition_of_which_both_are_full_members() {
        let (a, b) = ([0x7fff, 0, 0x8002, 0x8003], [0x8003, 0xffff, 0x8002]);
        assert_eq!(agreed(&a, &b, None), Some((2, 2)));
        assert_eq!(agreed(&a, &b, Some(3)), Some((3, 0)));
        assert_eq!(agreed(&[0, 0x7fff], &b, None), Some((1, 1)));
        assert_eq!(agreed(&[0x8004, 0x8000], &b, None), None);
    }

    #[test]
    fn retries_last_between_one_and_two_thirds_of_the_timeout_within_their_limits() {
        let exponents = [1, 8, 30, 60, 100_000].map(|seconds| retry_exponent(Duration::from_secs(seconds)));
        assert_eq!(exponents, [16, 17, 19, 20, 22]);
    }
}
