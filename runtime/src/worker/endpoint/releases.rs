//! Gives back an endpoint's dropped regions, for which no call waits, once nobody can touch them.
//!
//! A mapping of GPU memory cannot be revoked. So when a link within the host is cut, each end that has mapped the
//! other's memory keeps the socket open until its copies are done and it has closed any mapping that needs the memory.
//! The owner keeps the memory until the socket ends.

use std::any::Any;
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use persica_kernel_shim::fork::private_socket;
use persica_kernel_shim::{Window, socket};

use super::{Chore, Endpoint, News};
use crate::memory::{Owner, Storage};
use crate::worker::Worker;
use crate::worker::peer::Peer;

/// The caller's object that keeps its memory valid.
pub(crate) type Keeper = Box<dyn Any + Send + Sync>;

/// Memory that nobody can touch any more. Dropping it may call CUDA or a NIC's driver.
pub(crate) struct Release {
    /// For memory of the caller's own: the region's number, and whether only the event tells the caller.
    event: Option<(u64, bool)>,
    // In this order, so that the NIC lets go before the caller does.
    _storage: Storage,
    _keeper: Option<Keeper>,
}

struct Dropped {
    region: u64,
    /// One more holder, so that libfabric does not close its endpoint to end a wait that nobody is in.
    storage: Arc<Storage>,
    keeper: Option<Keeper>,
}

/// An outsider that is cut off, and may still have GPU memory of this process mapped.
struct Mapper {
    number: usize,
    /// With none, there is no telling when it has let go.
    socket: Option<Arc<OwnedFd>>,
    regions: Vec<u64>,
    memory: Vec<Owner>,
}

/// Tells an outsider, as it is dropped, that its memory is no longer used here.
pub(in crate::worker) struct Farewell(Arc<OwnedFd>);

#[derive(Default)]
pub(super) struct Releases {
    dropped: VecDeque<Dropped>,
    mappers: Vec<Mapper>,
}

impl Release {
    /// Frees the memory, and gives what to tell the worker.
    pub(crate) fn finish(self) -> impl FnOnce(&mut Worker) {
        let event = self.event;
        move |worker| {
            match event {
                Some((region, true)) => worker.endpoint.news.add_for_good(News::Released(region)),
                Some((region, false)) => worker.endpoint.news.add(News::Released(region)),
                None => return,
            };
            worker.wake_sleepers();
        }
    }
}

impl Drop for Farewell {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Write);
    }
}

impl Mapper {
    fn has_let_go(&self) -> bool {
        let Some(socket) = &self.socket else { return false };
        loop {
            match socket::receive(socket.as_fd(), Window::from(&mut [0; 256][..])) {
                Ok(1..) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Ok(0) | Err(_) => return true,
            }
        }
    }
}

impl Releases {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.dropped.is_empty()
    }

    fn is_mapped(&self, region: u64) -> bool {
        self.mappers.iter().any(|mapper| mapper.regions.contains(&region))
    }
}

impl Drop for Releases {
    /// What is still mapped stays allocated until the process ends.
    fn drop(&mut self) {
        self.mappers.retain(|mapper| !mapper.has_let_go());
        for dropped in std::mem::take(&mut self.dropped) {
            if self.is_mapped(dropped.region) {
                std::mem::forget(dropped.keeper);
            }
        }
        for mapper in self.mappers.drain(..) {
            std::mem::forget(mapper.memory);
        }
    }
}

impl Worker {
    /// Gives a retired region's memory if that is free at once, and otherwise sees to it later.
    pub(crate) fn release_when_free(&mut self, region: u64, keeper: Option<Keeper>) -> Option<Release> {
        let dropped = Dropped { region, storage: Arc::clone(self.regions.get(region)?), keeper };
        self.try_to_release(dropped)
    }

    fn try_to_release(&mut self, dropped: Dropped) -> Option<Release> {
        let Dropped { region, .. } = dropped;
        let is_held = Arc::strong_count(&dropped.storage) > 2 || self.regions.is_imported(region);
        if is_held || self.endpoint.releases.is_mapped(region) {
            self.endpoint.releases.dropped.push_back(dropped);
            return None;
        }
        drop(dropped.storage);
        let storage = self.regions.reclaim(region)?;
        let event = storage.is_borrowed().then_some((region, dropped.keeper.is_none()));
        Some(Release { event, _storage: storage, _keeper: dropped.keeper })
    }

    /// Goes round the dropped regions until a few have turned out to be still in use.
    pub(super) fn release_regions(&mut self) -> bool {
        self.release_until_missing(16)
    }

    /// For an endpoint that has been closed: answers once it has released all that it can, with whether that is all.
    pub(crate) fn has_given_back_memory(&mut self) -> Option<bool> {
        self.review_mappings();
        let is_done = self.has_tidied_up() && !self.release_all_regions() && self.teardowns.are_finished();
        let Endpoint { releases, aftermath, .. } = &self.endpoint;
        is_done.then_some(releases.is_empty() && releases.mappers.is_empty() && aftermath.is_empty())
    }

    /// Closing them waits for kernels, and those of a job's streams may be waiting for this rank.
    pub(crate) fn has_mappings_to_close(&self) -> bool {
        self.leftovers.has_any() && !self.proxy.has_served_streams()
    }

    pub(in crate::worker) fn release_all_regions(&mut self) -> bool {
        self.release_until_missing(usize::MAX)
    }

    fn release_until_missing(&mut self, most_misses: usize) -> bool {
        let (mut progress, mut misses) = (false, 0);
        while misses < self.endpoint.releases.dropped.len().min(most_misses)
            && let Some(dropped) = self.endpoint.releases.dropped.pop_front()
        {
            match self
                .try_to_release(dropped)
                .map(|release| self.endpoint.assign(Chore::Release(release.into())))
            {
                None => misses += 1,
                Some(assigned) => {
                    if let Err(chore) = assigned {
                        self.teardowns.push(Box::new(chore));
                    }
                    progress = true;
                }
            }
        }
        progress
    }

    /// For an outsider whose link is about to be cut. Gives what has to live as long as this end's mappings and copies.
    pub(super) fn prepare_farewell(&mut self, number: usize) -> Option<Arc<Farewell>> {
        if !self.is_near(number) {
            return None;
        }
        let is_mappable = |storage: &Storage| storage.facts.as_ref().is_some_and(|gpu| gpu.export.is_ok());
        let mapped =
            Vec::from_iter(self.regions.imported_by(number).filter(|(_, storage)| is_mappable(storage)));
        let is_mapper = !mapped.is_empty() || self.leftovers.is_mapped_by(number);
        let is_copying = self.is_copying();
        let peer = self.peers.get_mut(&number).filter(|peer| is_mapper || is_copying || peer.was_mapped);
        let socket = peer.and_then(Peer::link)?.pipe().socket()?;
        let socket = private_socket(|| socket.try_clone_to_owned()).ok().map(Arc::new);
        if is_mapper {
            self.endpoint.releases.mappers.push(Mapper {
                number,
                socket: socket.clone(),
                regions: mapped.iter().map(|(region, _)| *region).collect(),
                memory: mapped.iter().filter_map(|(_, storage)| storage.owner()).collect(),
            });
        }
        socket.map(Farewell).map(Arc::new)
    }

    /// Lets go of what outsiders have unmapped, and has this end's idle mappings closed.
    pub(super) fn review_mappings(&mut self) {
        for mapper in self.endpoint.releases.mappers.extract_if(.., |mapper| mapper.has_let_go()) {
            self.leftovers.cut_off(mapper.number, true);
            self.leftovers.free_later(mapper.memory);
        }
        if self.has_mappings_to_close() {
            let _ = self.endpoint.assign(Chore::CloseMappings);
        }
    }
}
