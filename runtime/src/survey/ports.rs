//! The RDMA ports, and what a job would make of each.

use std::net::Ipv6Addr;

use persica_kernel_shim::verbs::{self, Device, GidKind, Library, Protocol};
use serde::Serialize;

use super::LOCAL_RANK;
use crate::Settings;
use crate::transport::verbs::nic::{self, Choice, Rails};

/// The RDMA ports that this process sees.
#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct Rdma {
    /// Whether libibverbs could be loaded.
    pub library: bool,
    /// Those that could be read.
    pub ports: Vec<Port>,
    /// Why there is none, or some are missing.
    pub problems: Vec<String>,
}

/// One port of an RDMA device.
#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct Port {
    /// As `PERSICA_NIC` takes it: `device:number`.
    pub name: String,
    #[serde(skip)]
    pub(super) device: String,
    #[serde(skip)]
    pub(super) number: u8,
    /// Whether it speaks neither InfiniBand nor RoCE.
    #[serde(skip)]
    pub(super) is_of_another_kind: bool,
    /// `active` or `down`.
    pub state: &'static str,
    /// `Ethernet`, `InfiniBand` or, as on EFA, `other`.
    pub link: &'static str,
    /// The active MTU, in bytes.
    pub mtu: u32,
    /// Whether its device can register a dma-buf.
    pub dmabuf: bool,
    /// Its addresses.
    pub gids: Vec<Gid>,
    /// Whether the first rank of this host takes it for RDMA.
    pub chosen: bool,
    /// Whether that rank keeps it for peers that its chosen ports do not reach.
    pub spare: bool,
    /// The most bytes of a put that it takes inside the work request. `None` if it cannot be used.
    pub inline_bytes: Option<u32>,
    /// Why no rank can take it.
    pub problem: Option<String>,
}

/// An entry of a port's GID table.
#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct Gid {
    /// As `PERSICA_GID_INDEX` takes it.
    pub index: u8,
    /// Written as an IP address.
    pub address: String,
    /// The protocol that it speaks.
    pub kind: &'static str,
    /// Whether it is the port's first choice. A peer that has none like it is met on another.
    pub chosen: bool,
}

impl Rdma {
    pub(super) fn find(settings: &Settings, chosen: Result<&Rails, &String>) -> Self {
        let mut rdma = Self::default();
        if let Err(error) = rdma.add_devices(settings, chosen.ok()) {
            rdma.problems.push(error.to_string());
        }
        rdma
    }

    fn add_devices(&mut self, settings: &Settings, chosen: Option<&Rails>) -> Result<(), verbs::Error> {
        let library = Library::open(settings.verbs_library.as_deref())?;
        self.library = true;
        for name in library.device_names()? {
            let added = Device::open(&library, &name).and_then(|device| {
                (1..=device.limits().ports).try_for_each(|number| {
                    Port::read(&device, number, settings, chosen).map(|port| self.ports.push(port))
                })
            });
            self.problems.extend(added.err().map(|error| error.to_string()));
        }
        Ok(())
    }
}

impl Port {
    fn read(
        device: &Device,
        number: u8,
        settings: &Settings,
        chosen: Option<&Rails>,
    ) -> Result<Self, verbs::Error> {
        let (name, port) = (device.name(), device.port(number)?);
        let only_this = Settings { nics: vec![(name.into(), Some(number))], ..settings.clone() };
        let if_named = nic::choose_for_rank(&only_this, LOCAL_RANK);
        let tried = if_named.as_ref().ok().and_then(|rails| rails.first());
        let best_gid = tried.and_then(|nic| nic.address(settings).ok()?.best_gid_index());
        let choice =
            chosen.and_then(|rails| Some(rails.iter().find(|nic| nic.is(name, Some(number)))?.choice));
        Ok(Self {
            name: format!("{name}:{number}"),
            device: name.into(),
            number,
            is_of_another_kind: device.protocol() != Protocol::InfiniBand,
            state: if port.active { "active" } else { "down" },
            link: match device.protocol() {
                _ if port.ethernet => "Ethernet",
                Protocol::InfiniBand => "InfiniBand",
                Protocol::Iwarp | Protocol::Other => "other",
            },
            mtu: port.mtu,
            dmabuf: device.supports_dmabuf(),
            gids: device.gids(number)?.iter().map(|gid| Gid::new(gid, best_gid == Some(gid.index))).collect(),
            chosen: choice == Some(Choice::Best),
            spare: choice.is_some_and(|choice| choice != Choice::Best),
            inline_bytes: tried.map(|nic| nic.inline()),
            problem: if_named.err(),
        })
    }
}

impl Gid {
    fn new(gid: &verbs::Gid, chosen: bool) -> Self {
        let kind = match gid.kind {
            GidKind::InfiniBand => "InfiniBand",
            GidKind::RoceV1 => "RoCE v1",
            GidKind::RoceV2 => "RoCE v2",
        };
        Self { index: gid.index, address: Ipv6Addr::from(gid.raw).to_canonical().to_string(), kind, chosen }
    }
}
