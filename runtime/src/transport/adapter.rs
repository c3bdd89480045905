//! A rank's way to RDMA: verbs where that has a port that works, and otherwise libfabric.

use std::fmt;

use persica_kernel_shim::cuda::Gpu;

use super::libfabric::{self, Fabric};
use super::verbs::nic::Rails;
use crate::memory::{Registrar, Storage, Usage};
use crate::{Settings, Transport};

/// A rank has one, so that each region is registered once.
pub(crate) enum Adapter {
    Verbs(Box<Rails>),
    Libfabric(Fabric),
}

impl Adapter {
    /// Takes the ports that `choose_ports` finds, or else a provider. The error says why there is neither.
    pub(crate) fn open(
        settings: &Settings,
        local_rank: usize,
        peers: usize,
        choose_ports: impl FnOnce() -> Result<Rails, String>,
    ) -> Result<Self, String> {
        let no_verbs = match settings.transports.allows(Transport::Verbs).then(choose_ports) {
            Some(Ok(rails)) => return Ok(Self::Verbs(Box::new(rails))),
            Some(Err(reason)) => Some(reason),
            None => None,
        };
        if !libfabric::is_worth_loading(settings) {
            return Err(no_verbs.unwrap_or_else(|| "PERSICA_TRANSPORT does not allow verbs".into()));
        }
        Fabric::open(settings, local_rank, peers).map(Self::Libfabric).map_err(|no_provider| match no_verbs {
            Some(no_verbs) => format!("{no_verbs}; and {no_provider}"),
            None => no_provider,
        })
    }

    pub(crate) fn rails(&self) -> Option<&Rails> {
        if let Self::Verbs(rails) = self { Some(rails) } else { None }
    }

    pub(crate) fn fabric(&self) -> Option<&Fabric> {
        if let Self::Libfabric(fabric) = self { Some(fabric) } else { None }
    }

    pub(crate) fn transport(&self) -> Transport {
        match self {
            Self::Verbs(_) => Transport::Verbs,
            Self::Libfabric(_) => Transport::Libfabric,
        }
    }

    fn registrar(&self) -> &dyn Registrar {
        match self {
            Self::Verbs(rails) => &**rails,
            Self::Libfabric(fabric) => fabric,
        }
    }
}

impl Registrar for Adapter {
    fn register_host(&self, storage: &mut Storage, usage: Usage) -> Result<(), String> {
        self.registrar().register_host(storage, usage)
    }

    fn register_gpu(&self, storage: &mut Storage, gpu: &Gpu, usage: Usage) -> Result<&'static str, String> {
        self.registrar().register_gpu(storage, gpu, usage)
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.registrar().fmt(f)
    }
}
