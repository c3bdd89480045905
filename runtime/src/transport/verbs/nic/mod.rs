//! The RDMA ports that this rank uses, and how a peer's are addressed from them.

mod address;
mod choice;
mod gid;
mod gpu_flush;
mod loopback;
mod nearest;
mod rails;
mod registration;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use persica_kernel_shim::verbs::Device;

pub(crate) use self::address::{Address, Way};
pub(crate) use self::choice::{choose_for_rank, is_absent, is_demanded};
pub(super) use self::gpu_flush::GpuFlusher;
pub(crate) use self::rails::{Choice, Offer, Rails, pair_rails};
pub(super) use self::registration::MemoryRegions;
use crate::Settings;
use crate::base::notice;

pub(crate) struct Nic {
    pub(crate) device: Arc<Device>,
    pub(crate) number: u8,
    ethernet: bool,
    /// Its place among the host's ports, or among those that the settings name.
    place: usize,
    pub(crate) choice: Choice,
    /// The most bytes that it takes inline. `None` until the port has been tried.
    inline: Option<u32>,
    /// As it was after so many changes to the device's ports.
    address: Mutex<(u64, Result<Address, String>)>,
    /// Whether its transfers reach each of this rank's GPUs, once that has been tried.
    reaches_gpu: Mutex<BTreeMap<usize, Result<(), String>>>,
    pub(super) gpu_flusher: Arc<GpuFlusher>,
    record: Mutex<Record>,
    /// A port that leads nowhere, or through a switch with a small MTU, does so for every peer.
    pub(crate) dropped: notice::Once,
    pub(crate) lowered_mtu: notice::Once,
}

/// How a port has done with peers so far.
#[derive(Default)]
struct Record {
    has_worked: bool,
    /// The subnets in which it got no answer the last time.
    silent: BTreeSet<u128>,
}

impl fmt::Display for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.device.name())?;
        if self.device.limits().ports > 1 { write!(f, ":{}", self.number) } else { Ok(()) }
    }
}

impl Nic {
    /// Whether it is on that device and, if one is given, that port.
    pub(crate) fn is(&self, device: &str, port: Option<u8>) -> bool {
        self.device.name() == device && port.is_none_or(|port| port == self.number)
    }

    pub(crate) fn is_on_ethernet(&self) -> bool {
        self.ethernet
    }

    pub(crate) fn inline(&self) -> u32 {
        self.inline.unwrap_or(0)
    }

    /// Links are made long after the join, by when a port may have gone down or been given other addresses.
    pub(crate) fn address(&self, settings: &Settings) -> Result<Address, String> {
        let (changes, mut known) = (self.device.take_events(), self.address.lock());
        if known.0 != changes || known.1.is_err() {
            *known = (changes, Address::read(&self.device, self.number, settings));
        }
        known.1.clone().map_err(|problem| format!("{self} {problem}"))
    }

    /// Whether an answer by that way is unlikely, so that a new link need not wait long for one.
    pub(crate) fn is_suspect(&self, way: &Way) -> bool {
        let record = self.record.lock();
        record.silent.contains(&way.network) || (!record.has_worked && !record.silent.is_empty())
    }

    pub(crate) fn record_trial(&self, way: &Way, has_answered: bool) {
        let mut record = self.record.lock();
        record.has_worked |= has_answered;
        match has_answered {
            true => record.silent.remove(&way.network),
            false => record.silent.insert(way.network),
        };
    }
}
