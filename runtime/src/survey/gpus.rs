//! The GPUs, as their driver describes them.

use persica_kernel_shim::cuda;
use persica_kernel_shim::topology::{Distance, Sysfs};
use serde::{Serialize, Serializer};

use super::{LOCAL_RANK, Port, Rdma};
use crate::memory::Flush;
use crate::transport::verbs::nic::{self, Choice};
use crate::{Settings, gpu};

/// The GPUs that this process sees.
#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct Gpus {
    /// Those that could be described.
    pub devices: Vec<Gpu>,
    /// Why there is none, or some are missing.
    pub problems: Vec<String>,
    /// Whether nvidia-peermem shows as loaded. A container may hide it.
    pub peermem: bool,
}

/// One GPU.
#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct Gpu {
    /// Its CUDA ordinal.
    pub ordinal: usize,
    /// The model's name.
    pub name: String,
    /// Its address on PCIe.
    pub pci_address: String,
    /// The size of its memory.
    pub memory_bytes: u64,
    /// Whether its driver exports dma-bufs.
    pub dmabuf: bool,
    /// Whether its driver says that kernels see a NIC's writes to it in order.
    pub writes_ordered: bool,
    /// Whether Persica flushes those writes before some signals.
    pub needs_flush: bool,
    /// Whether the first rank of this host takes it.
    pub chosen: bool,
    /// Every RDMA port, as seen from it.
    pub ports: Vec<Neighbour>,
}

/// An RDMA port, as seen from one GPU.
#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct Neighbour {
    /// The port's name.
    pub port: String,
    /// `None` unless both are on PCIe.
    #[serde(serialize_with = "by_name")]
    pub distance: Option<Distance>,
    /// Whether a rank on this GPU takes it.
    pub chosen: bool,
}

fn by_name<S: Serializer>(distance: &Option<Distance>, serializer: S) -> Result<S::Ok, S::Error> {
    let name = |distance| match distance {
        Distance::SameSwitch => "same-switch",
        Distance::SameHostBridge => "same-host-bridge",
        Distance::SameNumaNode => "same-numa-node",
        Distance::Remote => "other-numa-node",
    };
    distance.map(name).serialize(serializer)
}

impl Gpu {
    pub(super) fn is_far_from_its_ports(&self) -> bool {
        self.ports.iter().any(|port| port.chosen && port.distance == Some(Distance::Remote))
    }
}

fn neighbours(settings: &Settings, ordinal: usize, address: &str, ports: &[Port]) -> Vec<Neighbour> {
    let sysfs = Sysfs::system();
    let taken = nic::choose_for_rank(&Settings { gpus: vec![ordinal], ..settings.clone() }, ordinal);
    let neighbour = |port: &Port| {
        let places = sysfs.pci_location(address).zip(sysfs.nic_location(&port.device));
        Neighbour {
            port: port.name.clone(),
            distance: places.map(|(gpu, nic)| gpu.distance(&nic)),
            chosen: (taken.iter().flat_map(|rails| rails.iter()))
                .any(|nic| nic.choice == Choice::Best && nic.is(&port.device, Some(port.number))),
        }
    };
    ports.iter().map(neighbour).collect()
}

impl Gpus {
    pub(super) fn find(settings: &Settings, rdma: &Rdma) -> Self {
        let chosen = gpu::local_ordinal(settings, LOCAL_RANK).ok();
        let (mut devices, mut problems) = (Vec::new(), Vec::new());
        let count = cuda::device_count().inspect_err(|error| problems.push(error.to_string()));
        for ordinal in 0..count.unwrap_or(0) {
            match cuda::properties(ordinal) {
                Ok(found) => devices.push(Gpu {
                    ordinal,
                    ports: neighbours(settings, ordinal, &found.pci_address, &rdma.ports),
                    needs_flush: gpu::flush_for(&found, settings) != Flush::Never,
                    name: found.name,
                    pci_address: found.pci_address,
                    memory_bytes: found.memory as u64,
                    dmabuf: found.dmabuf,
                    writes_ordered: found.writes_ordered,
                    chosen: chosen == Some(ordinal),
                }),
                Err(error) => problems.push(format!("GPU {ordinal}: {error}")),
            }
        }
        Self { devices, problems, peermem: Sysfs::system().peermem_loaded() }
    }
}
