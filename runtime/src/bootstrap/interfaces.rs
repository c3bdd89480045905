//! This host's addresses, and the ways from it to another's.
//!
//! A link-local IPv6 address does not say on which link it is, and the other host's name for that link means
//! nothing here. So it is tried on every link of this host, and the handshake tells which was right.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};

use persica_kernel_shim::limits;
use socket2::SockAddr;

use crate::base::settings::Selector;
use crate::{Error, Result};

/// Keeps a card small on a host with an interface for each container.
pub(super) const MAX_ADDRESSES: usize = 16;

/// How the names begin that container and VM managers give to interfaces that stay within the host.
const INTERNAL: [&str; 10] =
    ["docker", "br-", "veth", "virbr", "cni", "podman", "lxcbr", "lxdbr", "kube-", "nodelocaldns"];

/// One address of one interface.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub(crate) interface: String,
    pub(crate) ip: IpAddr,
    index: Option<u32>,
    is_up: bool,
}

/// The addresses to give to other ranks.
pub(crate) struct Offered {
    /// Most promising first.
    pub(crate) addresses: Vec<Address>,
    /// How many more there are that might have served.
    pub(crate) omitted: usize,
}

impl Offered {
    pub(crate) fn find(selectors: &[Selector], with_ipv6: bool) -> Result<Self> {
        let mut all = addresses();
        all.retain(|address| with_ipv6 || address.ip.is_ipv4());
        Self::among(all, selectors, received_bytes)
    }

    fn among(
        all: Vec<Address>,
        selectors: &[Selector],
        traffic: fn() -> HashMap<String, u64>,
    ) -> Result<Self> {
        let choice =
            |it: &Address| selectors.iter().position(|selector| selector.selects(&it.interface, it.ip));
        let mut chosen =
            Vec::from_iter(all.iter().filter(|it| selectors.is_empty() || choice(it).is_some()).cloned());
        if chosen.is_empty() && !selectors.is_empty() {
            return Err(nothing_selected(&all, selectors));
        }
        // Each try on a wrong link takes seconds to fail, so link-local addresses are a last resort.
        let is_routable = |it: &Address| it.is_useful() && !is_link_local(it.ip);
        if chosen.iter().any(is_routable) {
            chosen.retain(|it| !is_link_local(it.ip));
        }
        let worth = |it: &Address| (!it.is_up, choice(it), it.ip.is_loopback(), it.is_internal());
        chosen.sort_by_key(worth);
        if chosen.len() > MAX_ADDRESSES {
            // Every interface gets a place before any gets a second. The one by which the job was launched has traffic.
            let (traffic, mut seen) = (traffic(), HashMap::new());
            let ranked = chosen.into_iter().map(|it| {
                let turn = *seen.entry(it.interface.clone()).and_modify(|turn| *turn += 1).or_insert(0);
                ((worth(&it), turn, Reverse(traffic.get(&it.interface).copied())), it)
            });
            let mut ranked = Vec::from_iter(ranked);
            ranked.sort_by_key(|(rank, _)| *rank);
            chosen = ranked.into_iter().map(|(_, address)| address).collect();
        }
        let omitted = chosen.iter().skip(MAX_ADDRESSES).filter(|it| it.is_useful()).count();
        chosen.truncate(MAX_ADDRESSES);
        Ok(Self { addresses: chosen, omitted })
    }

    pub(super) fn ips(&self) -> Vec<IpAddr> {
        self.addresses.iter().map(|address| address.ip).collect()
    }
}

impl Address {
    fn is_internal(&self) -> bool {
        INTERNAL.iter().any(|start| self.interface.starts_with(start))
    }

    fn is_useful(&self) -> bool {
        self.is_up && !self.ip.is_loopback() && !self.is_internal()
    }
}

fn nothing_selected(all: &[Address], selectors: &[Selector]) -> Error {
    let host = super::card::host_name();
    let mut known = Vec::from_iter(all.iter().map(|it| format!("{} ({})", it.interface, it.ip)));
    if known.len() > MAX_ADDRESSES {
        let more = known.split_off(MAX_ADDRESSES).len();
        known.push(format!("and {more} more"));
    }
    let problem = format!(
        "`{}` selects no address of {host}, which has {}.",
        Selector::show_list(selectors).unwrap_or_default(),
        if known.is_empty() { "none".into() } else { known.join(", ") }
    );
    Error::Setting { name: "PERSICA_INTERFACE".into(), problem }
}

pub(super) fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

fn addresses() -> Vec<Address> {
    let address = |it: if_addrs::Interface| Address {
        ip: it.ip(),
        is_up: it.is_oper_up(),
        index: it.index,
        interface: it.name,
    };
    match if_addrs::get_if_addrs() {
        Ok(interfaces) => interfaces.into_iter().map(address).collect(),
        // A sandbox may forbid netlink. The rendezvous then shows which address works.
        Err(error) => {
            tracing::warn!("cannot list this host's addresses: {}", limits::describe(&error));
            vec![Address { interface: "lo".into(), ip: Ipv4Addr::LOCALHOST.into(), index: None, is_up: true }]
        }
    }
}

/// For each interface. Unlike sysfs, this file is always that of the thread's own network namespace.
fn received_bytes() -> HashMap<String, u64> {
    let table = fs::read_to_string("/proc/thread-self/net/dev").unwrap_or_default();
    let row = |line: &str| {
        let (name, counts) = line.rsplit_once(':')?;
        Some((name.trim().to_owned(), counts.split_whitespace().next()?.parse().ok()?))
    };
    table.lines().filter_map(row).collect()
}

/// The name of the interface that has `ip`.
pub(super) fn interface_with(ip: IpAddr) -> Option<String> {
    let is_it = |address: &Address| address.ip == ip || (ip.is_loopback() && address.ip.is_loopback());
    addresses().into_iter().find(is_it).map(|address| address.interface)
}

/// The socket addresses to try for `address`: itself, or else one on each link that it may be on.
pub(super) fn ways_to(address: SocketAddr) -> Vec<SockAddr> {
    match address {
        SocketAddr::V6(bare) if is_link_local(address.ip()) && bare.scope_id() == 0 => {
            let mut links = addresses();
            links.retain(|link| is_link_local(link.ip));
            links.sort_by_key(|link| !link.is_useful());
            let on_link = |index| SocketAddrV6::new(*bare.ip(), bare.port(), 0, index).into();
            links.into_iter().filter_map(|link| link.index).take(MAX_ADDRESSES).map(on_link).collect()
        }
        _ => vec![address.into()],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    fn address(interface: &str, ip: &str) -> Address {
        Address { interface: interface.into(), ip: ip.parse().unwrap(), index: None, is_up: true }
    }

    fn offered(all: &[Address], setting: &str) -> Result<(Vec<String>, usize)> {
        let selectors = Settings::default().set("interface", setting)?.interfaces;
        let offered = Offered::among(all.into(), &selectors, || [("busy".into(), 9)].into())?;
        Ok((offered.addresses.into_iter().map(|address| address.interface).collect(), offered.omitted))
    }

    #[test]
    fn the_setting_chooses_and_orders() {
        let all =
            [("lo", "127.0.0.1"), ("docker0", "203.0.113.1"), ("eno1", "192.0.2.1"), ("ib0", "198.51.100.1")];
        let all = all.map(|(interface, ip)| address(interface, ip));
        assert_eq!(offered(&all, "").unwrap().0, ["eno1", "ib0", "docker0", "lo"]);
        assert_eq!(offered(&all, "ib*, absent, 192.0.2.0/24").unwrap().0, ["ib0", "eno1"]);
        assert_eq!(offered(&all, "docker0,ib0").unwrap().0, ["docker0", "ib0"]);
        let refusal = offered(&all, "ib1").unwrap_err().to_string();
        assert!(
            refusal.starts_with("PERSICA_INTERFACE: `ib1`") && refusal.contains("ib0 (198."),
            "{refusal}"
        );
    }

    #[test]
    fn the_interface_that_matters_keeps_its_place_in_any_crowd() {
        let crowd = |name: fn(usize) -> String, last: &str| {
            let crowd = (0..40).map(|number| address(&name(number), &format!("198.51.100.{number}")));
            offered(&Vec::from_iter(crowd.chain([address(last, "192.0.2.1")])), "").unwrap()
        };
        let (bridges, aliases) = (crowd(|n| format!("br-{n}"), "eth0"), crowd(|_| "service".into(), "eth0"));
        assert_eq!((&*bridges.0[0], bridges.1), ("eth0", 0));
        assert_eq!((&*aliases.0[1], aliases.1), ("eth0", 25));
        assert_eq!(crowd(|n| format!("idle{n}"), "busy").0[0], "busy");
    }
}
