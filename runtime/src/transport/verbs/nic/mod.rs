//! The RDMA ports that this rank uses, and how a peer's are addressed from them.

mod choice;
mod gid;
mod loopback;
mod rails;
mod registration;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use persica_kernel_shim::verbs::{Device, Gid, GlobalRoute, Port, Route};
use serde::{Deserialize, Serialize};

pub(crate) use self::choice::{choose_for_rank, is_demanded};
pub(crate) use self::rails::{Rails, pair_rails};
pub(super) use self::registration::MemoryRegions;
use crate::Settings;

/// An unanswered packet is sent again after 4.096 µs × 2^18, about a second.
const TIMEOUT_EXPONENT: u8 = 18;

/// Soft-RoCE takes 7 to mean for ever.
const RETRIES: u8 = 6;

const HOP_LIMIT: u8 = 255;

pub(crate) struct Nic {
    pub(crate) device: Arc<Device>,
    pub(crate) port: Port,
    pub(crate) pkey_index: u16,
    /// The best first.
    pub(crate) gids: Vec<Gid>,
    /// Whether its transfers reach each of this rank's GPUs, once that has been tried.
    reaches_gpu: Mutex<BTreeMap<usize, Result<(), String>>>,
    has_warned: AtomicBool,
}

/// What a peer must know of this port. It holds GIDs and not their indices, which differ between hosts.
#[derive(Serialize, Deserialize)]
pub(crate) struct Address {
    ethernet: bool,
    lid: u16,
    grh_required: bool,
    gids: Vec<gid::Named>,
    mtu: u32,
    reads_in: u8,
    pub(crate) max_message: u32,
}

impl Address {
    /// The positions of the two GIDs on which the ports meet.
    fn gids_towards(&self, peer: &Self, leads: bool) -> Result<(usize, usize), &'static str> {
        if peer.ethernet != self.ethernet {
            return Err("one NIC is on InfiniBand and the other on Ethernet");
        }
        gid::pair(&self.gids, &peer.gids, leads)
            .ok_or("the two NICs have no GIDs of one kind. Set PERSICA_GID_INDEX, or give them addresses")
    }
}

impl fmt::Display for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.device.name())?;
        if self.device.limits().ports > 1 { write!(f, ":{}", self.port.number) } else { Ok(()) }
    }
}

impl Nic {
    /// Whether it is on that device and, if one is given, that port.
    pub(crate) fn is(&self, device: &str, port: Option<u8>) -> bool {
        self.device.name() == device && port.is_none_or(|port| port == self.port.number)
    }

    /// A rail that leads nowhere fails for every peer, and is worth one warning.
    pub(crate) fn report_dropped(&self, peer: usize, reason: &str) {
        let message = format!("{self} is not used to reach rank {peer}: {reason}");
        match self.has_warned.swap(true, Ordering::Relaxed) {
            false => tracing::warn!("{message}. PERSICA_NIC or PERSICA_RAILS can leave it out."),
            true => tracing::debug!("{message}"),
        }
    }

    pub(crate) fn address(&self) -> Address {
        Address {
            ethernet: self.port.ethernet,
            lid: self.port.lid,
            grh_required: self.port.grh_required,
            gids: self.gids.iter().map(gid::Named::from).collect(),
            mtu: self.port.mtu,
            reads_in: self.device.limits().max_reads_in,
            max_message: self.port.max_message,
        }
    }

    /// `leads` is true at exactly one of the two ends, so that they pick the same pair of GIDs.
    pub(crate) fn route_to(
        &self,
        peer: &Address,
        queue_pair: u32,
        leads: bool,
        settings: &Settings,
    ) -> Result<Route, String> {
        let (mine, theirs) = self.address().gids_towards(peer, leads)?;
        let (mine, theirs) = (&self.gids[mine], &peer.gids[theirs]);
        let other_subnet = mine.raw[..8] != theirs.raw[..8];
        let is_global = self.port.ethernet || self.port.grh_required || peer.grh_required || other_subnet;
        let limits = self.device.limits();
        Ok(Route {
            remote_qp: queue_pair,
            remote_psn: 0,
            local_psn: 0,
            remote_lid: peer.lid,
            global: is_global.then_some(GlobalRoute {
                remote_gid: theirs.raw,
                local_gid_index: mine.index,
                hop_limit: HOP_LIMIT,
                traffic_class: settings.traffic_class,
            }),
            service_level: settings.service_level,
            mtu: self.port.mtu.min(peer.mtu),
            reads_out: limits.max_reads_out.min(peer.reads_in),
            reads_in: limits.max_reads_in,
            timeout_exponent: TIMEOUT_EXPONENT,
            retries: RETRIES,
        })
    }
}
