//! This rank's regions, as others attach to them.

use std::os::fd::AsFd;
use std::sync::Arc;

use super::Worker;
use super::chains::Named;
use super::inbox::Notice;
use super::peer::Peer;
use crate::Transport;
use crate::base::limits::MAX_REGIONS;
use crate::control::RegionName;
use crate::control::message::{ControlMessage, Grant, Way};
use crate::gpu::Device;
use crate::memory::{GpuFacts, Storage};
use crate::transport::Pipe;

impl Worker {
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
        self.chains.review_users_of(Named::Region(region));
        for rank in self.regions.retire(region) {
            self.send_control(rank, &ControlMessage::Retire { region });
        }
        if self.regions.get(region).is_some_and(|storage| Arc::strong_count(storage) > 1) {
            self.release_sources();
            self.tell_dedicated_workers(&Notice::SourceRetired);
        }
    }

    pub(super) fn release_sources(&mut self) {
        for link in self.peers.values_mut().filter_map(Peer::link) {
            link.release_sources(link.initiator().submitted());
        }
    }

    /// A retired region's memory, once nobody can touch it. Freeing it may call CUDA, so the caller does that.
    pub(crate) fn reclaim(&mut self, region: u64) -> Option<Storage> {
        self.regions.reclaim(region)
    }

    pub(crate) fn reclaim_later(&mut self, region: u64) {
        self.overdue.push_back(region);
    }

    /// Goes round the overdue regions until a few have turned out to be still in use.
    pub(crate) fn reclaim_overdue(&mut self) -> Vec<Storage> {
        let (mut freed, mut misses) = (Vec::new(), 0);
        while misses < self.overdue.len().min(16)
            && let Some(region) = self.overdue.pop_front()
        {
            match self.regions.reclaim(region) {
                Some(storage) => freed.push(storage),
                None => {
                    self.overdue.push_back(region);
                    misses += 1;
                }
            }
        }
        freed
    }

    pub(super) fn grant(&mut self, rank: usize, token: u64, region: u64) {
        let is_guest = self.is_guest(rank);
        let Some(link) = self.peers.get_mut(&rank).and_then(Peer::link) else { return };
        let grant = self.regions.attach(region, rank).map(|storage| {
            let (files, way) = match link.transport() {
                Transport::Shm if is_guest => (0, Err("its rank's default worker has any mapping".into())),
                _ => best_way(storage, link.pipe()),
            };
            let (way, reason) = way.unwrap_or_else(|reason| (Way::Relay, reason));
            let (name, skew) = (RegionName::of(region, storage), (storage.address() % 8) as u8);
            Grant { name, skew, is_gpu_signals: storage.is_gpu_signals(), way, files, reason }
        });
        link.send_control(&ControlMessage::Attached { token, grant }.encode());
    }

    pub(super) fn take_detach(&mut self, rank: usize, region: u64, is_mapped: bool) {
        let memory = self.regions.get(region).filter(|storage| is_mapped && storage.on_gpu());
        if let Some(owner) = memory.and_then(|storage| storage.owner()) {
            self.leftovers.keep_for(rank, region, owner);
        }
        self.regions.detach(region, rank);
    }
}

/// Passes the descriptors that the best way needs. Returns how many went, and that way with its reason, or why there
/// is no direct one.
fn best_way(storage: &Storage, pipe: &mut dyn Pipe) -> (usize, Result<(Way, String), String>) {
    let (files, way) = match (pipe.transport(), &storage.facts) {
        (Transport::Tcp, _) => return (0, Err(pipe.fallback_reason().into())),
        (Transport::Verbs | Transport::Libfabric, gpu) => {
            let mut reason = gpu.as_ref().map_or("registered with the NIC", |gpu| &gpu.registered).to_owned();
            if !pipe.fallback_reason().is_empty() {
                reason = format!("{reason}; {}", pipe.fallback_reason());
            }
            return match pipe.rma().and_then(|rma| rma.export(storage)) {
                Some(key) => (0, Ok((Way::Nic(key), reason))),
                None => (0, Err(reason)),
            };
        }
        (Transport::Shm, Some(GpuFacts { export: Ok((export, files)), .. })) => {
            (files.iter().map(AsFd::as_fd).collect(), Way::Gpu(export.clone()))
        }
        (Transport::Shm, Some(GpuFacts { export: Err(reason), .. })) => {
            Device::warn_of_staging(storage.len(), reason);
            return (0, Err(reason.clone()));
        }
        (Transport::Shm, None) => match storage.pages().map(|pages| pages.file()) {
            Some(Ok(file)) => (vec![file], Way::File),
            Some(Err(reason)) => return (0, Err(reason.into())),
            None => {
                return (0, Err("only memory that Persica allocates can be mapped by other ranks".into()));
            }
        },
    };
    let (sent, outcome) = pipe.send_files(&files);
    let cannot_pass = |error| format!("its descriptors cannot be passed: {error}");
    (sent, outcome.map(|()| (way, "the ranks share a host".into())).map_err(cannot_pass))
}
