//! The one function that says what moves the bytes between a local region and an attached one.

use std::borrow::Cow;

use super::Attachment;
use super::attachment::Access;
use crate::memory::Storage;
use crate::{Error, Mechanism, Path, Result, Transport};

pub(crate) struct Route<'a> {
    pub(crate) mechanism: Mechanism,
    /// Whether this rank's GPU memory is staged on its way to the network, or for want of a mapping.
    pub(crate) is_staged_here: bool,
    /// How it came about, or why there is no better one.
    reason: Cow<'a, str>,
}

impl Attachment {
    pub(crate) fn route<'a>(&'a self, local: &'a Storage) -> Route<'a> {
        let staging = self.why_staged_here(local);
        let is_staged_here = staging.is_some();
        let granted = Cow::Borrowed(self.reason.as_str());
        let (mechanism, reason) = match (&self.access, staging) {
            (Access::Relay, _) if self.name.on_gpu || local.on_gpu() => (Mechanism::Staged, granted),
            (Access::Relay, _) => (Mechanism::Relayed, granted),
            (_, Some(reason)) => (Mechanism::Staged, reason),
            (Access::Nic(..), None) => match &local.facts {
                Some(gpu) if !self.name.on_gpu => (Mechanism::Rdma, gpu.registered.as_str().into()),
                _ => (Mechanism::Rdma, granted),
            },
            (Access::Mapped(_), None) if !local.on_gpu() => (Mechanism::SharedMemory, granted),
            (Access::Gpu(_), None) if local.on_gpu() => (Mechanism::CudaIpc, granted),
            (Access::Mapped(_) | Access::Gpu(_), None) => {
                (Mechanism::Staged, "one side is on a GPU and the other is not".into())
            }
        };
        Route { mechanism, is_staged_here, reason }
    }

    fn why_staged_here<'a>(&'a self, local: &'a Storage) -> Option<Cow<'a, str>> {
        let (gpu, facts) = local.gpu().zip(local.facts.as_ref())?;
        match self.transport() {
            Transport::Tcp => Some(self.reason.as_str().into()),
            Transport::Verbs | Transport::Libfabric if !local.is_registered() => {
                Some(facts.registered.as_str().into())
            }
            _ => self.why_unmapped(gpu).map(Cow::Owned),
        }
    }

    /// For `PERSICA_GPU_PATH=direct`. Attaching has already refused a region that is staged at its owner.
    pub(crate) fn demand_direct(&self, local: &Storage) -> Result<()> {
        match self.why_staged_here(local) {
            Some(reason) => Err(Error::NoDirectPath { rank: self.id.rank, reason: reason.into_owned() }),
            None => Ok(()),
        }
    }

    pub(crate) fn path(&self, local: &Storage) -> Path {
        let Route { mechanism, reason, .. } = self.route(local);
        Path { transport: self.transport(), mechanism, reason: reason.into_owned() }
    }
}
