//! This rank's regions, as others attach to them.

use std::sync::Arc;

use super::Engine;
use super::peer::Peer;
use crate::Transport;
use crate::api::handle::RegionName;
use crate::base::limits::MAX_REGIONS;
use crate::control::message::{ControlMessage, Grant, Way};
use crate::memory::Storage;
use crate::protocol::Completion;
use crate::transport::Pipe;

impl Engine {
    /// Only borrows the storage, so that a refused one is not freed under the lock.
    pub(crate) fn add_region(&mut self, storage: &Arc<Storage>) -> crate::Result<u64> {
        if self.regions.count() >= MAX_REGIONS {
            return Err(crate::Error::invalid(format!(
                "this rank has {MAX_REGIONS} regions, which is the limit. Drop some, or put many buffers in one."
            )));
        }
        Ok(self.regions.insert(Arc::clone(storage)))
    }

    pub(crate) fn retire(&mut self, region: u64) {
        if let Some(pages) = self.regions.get(region).and_then(|storage| storage.pages()) {
            pages.view().generation().bump();
        }
        self.chains.need_review = true;
        for rank in self.regions.retire(region) {
            self.send_control(rank, &ControlMessage::Retire { region });
        }
        // A NIC lets go of a put's source only when a later completion is polled, so make sure of one.
        for link in self.peers.values_mut().filter_map(Peer::link) {
            if link.pipe().nic().is_some() {
                let initiator = link.initiator();
                initiator.mark(initiator.submitted(), Completion::Remote);
            }
        }
    }

    /// A retired region's memory, once nobody can touch it. Freeing it may call CUDA, so the caller does that.
    pub(crate) fn reclaim(&mut self, region: u64) -> Option<Storage> {
        self.regions.reclaim(region)
    }

    pub(crate) fn reclaim_later(&mut self, region: u64) {
        self.overdue.push(region);
    }

    pub(crate) fn reclaim_overdue(&mut self) -> Vec<Storage> {
        let freed = self.overdue.iter().filter_map(|&region| self.regions.reclaim(region)).collect();
        self.overdue.retain(|&region| self.regions.get(region).is_some());
        freed
    }

    pub(super) fn grant(&mut self, rank: usize, token: u64, region: u64) {
        let Some(link) = self.peers.get_mut(&rank).and_then(Peer::link) else { return };
        let grant = self.regions.attach(region, rank).map(|storage| {
            let (way, reason) = best_way(storage, link.pipe());
            Grant { name: RegionName::of(region, storage), skew: (storage.address() % 8) as u8, way, reason }
        });
        link.send_control(&ControlMessage::Attached { token, grant }.encode());
    }
}

fn best_way(storage: &Storage, pipe: &mut dyn Pipe) -> (Way, String) {
    let relayed = |reason: &str| (Way::Relay, reason.to_owned());
    match (pipe.transport(), &storage.facts) {
        (Transport::Tcp, _) => relayed(pipe.excuse()),
        (Transport::Shm, Some(gpu)) => match &gpu.ipc {
            Ok(export) => (Way::Ipc(export.clone()), "the ranks share a host".into()),
            Err(reason) => relayed(reason),
        },
        (Transport::Shm, None) => match storage.pages().map(|pages| pipe.send_file(pages.file())) {
            Some(Ok(())) => (Way::File, "the ranks share a host".into()),
            Some(Err(error)) => relayed(&format!("its memfd cannot be passed: {error}")),
            None => relayed("only memory that Persica allocates can be mapped by other ranks"),
        },
        (Transport::Verbs, gpu) => {
            let reason = gpu.as_ref().map_or("registered with the NIC", |gpu| &gpu.registered);
            let needs_flush = gpu.as_ref().is_some_and(|gpu| gpu.needs_flush);
            let keys = pipe.nic().and_then(|nic| nic.keys_of(storage));
            keys.map_or_else(|| relayed(reason), |keys| (Way::Nic { keys, needs_flush }, reason.to_owned()))
        }
    }
}
