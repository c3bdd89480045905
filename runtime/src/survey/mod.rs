//! What this host offers, and the paths that a job would get. It is only for the `persica` command, and
//! may change in any release.
//!
//! The findings come from the calls that a job makes: the ports are really chosen, and small buffers are
//! really registered and exported. The rest is read from files. Nothing is sent to another host.

mod advice;
mod gpus;
mod host;
mod libfabric;
mod network;
mod paths;
mod pcie;
mod ports;
mod root;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::advice::Advice;
pub use self::gpus::{Gpu, Gpus, Neighbour};
pub use self::host::Host;
pub use self::libfabric::{Libfabric, Provider};
pub use self::network::{Address, Network, interface_to};
pub use self::paths::Forecast;
pub use self::pcie::{Kind, PciDevice};
pub use self::ports::{Gid, Port, Rdma};
use self::root::Root;
use crate::Settings;
use crate::transport::Adapter;
use crate::transport::verbs::nic;

/// The survey speaks for the first rank of a host.
const LOCAL_RANK: usize = 0;

/// Everything that was found.
#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct Survey {
    /// This library's release.
    pub version: &'static str,
    /// The settings that differ from their defaults.
    pub settings: BTreeMap<&'static str, String>,
    /// The machine, and this process's limits.
    pub host: Host,
    /// The addresses for TCP.
    pub network: Network,
    /// The GPUs and NICs that the kernel knows of.
    pub pci: Vec<PciDevice>,
    /// The RDMA ports.
    pub rdma: Rdma,
    /// The provider of libfabric.
    pub libfabric: Libfabric,
    /// The GPUs.
    pub gpu: Gpus,
    /// The path to a like rank on this host and on another, for host and for GPU memory.
    pub paths: Vec<Forecast>,
    /// What is worth acting on.
    pub advice: Vec<Advice>,
}

/// Looks at this host. Whatever is missing or fails is a finding, not an error.
pub fn survey(settings: &Settings) -> Survey {
    let nic = nic::choose_for_rank(settings, LOCAL_RANK);
    let rdma = Rdma::find(settings, nic.as_ref());
    let adapter = Adapter::open(settings, LOCAL_RANK, 1, || nic);
    let survey = Survey {
        version: env!("CARGO_PKG_VERSION"),
        settings: changed(settings),
        host: Host::find(&Root::system()),
        network: Network::find(settings),
        pci: PciDevice::find_all(&Root::system()),
        gpu: Gpus::find(settings, &rdma),
        libfabric: Libfabric::find(settings, adapter.as_ref()),
        paths: paths::forecast(settings, adapter.as_ref(), &rdma),
        rdma,
        advice: Vec::new(),
    };
    Survey { advice: advice::advise(&survey), ..survey }
}

fn changed(settings: &Settings) -> BTreeMap<&'static str, String> {
    let change = |setting: crate::Setting| {
        let value = settings.get(setting.name).ok()??;
        (Some(&value) != setting.default.as_ref()).then_some((setting.name, value))
    };
    Settings::describe().filter_map(change).collect()
}
