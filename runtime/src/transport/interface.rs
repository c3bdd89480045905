//! What the links of one worker share: the queues on each NIC or a libfabric endpoint, and the list of the links that
//! have work.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::libfabric::{Fabric, Port};
use super::verbs::NicQueues;
use super::waker::Woken;
use super::{Adapter, Waker};
use crate::memory::Alarm;

/// One worker's side of the network. Its clones are for the threads that connect that worker's links.
#[derive(Clone, Default)]
pub(crate) struct Interface {
    /// One for each rail.
    pub(super) nics: Arc<[Arc<NicQueues>]>,
    pub(super) port: Option<Arc<Port>>,
    woken: Arc<Woken>,
    /// That of the threads that wait on this worker.
    pub(crate) alarm: Alarm,
}

impl Interface {
    /// The default worker's. `peers` is how many links it can come to have. On verbs it pins no memory until the first.
    pub(crate) fn new(adapter: Option<&Adapter>, peers: usize) -> std::io::Result<Self> {
        let port = adapter.and_then(Adapter::fabric).map(Fabric::first_port);
        Ok(Self { alarm: Alarm::shared(), ..Self::with_port(adapter, peers, port)? })
    }

    /// The same for any other worker.
    pub(crate) fn further(adapter: Option<&Adapter>, peers: usize) -> std::io::Result<Self> {
        let port = adapter.and_then(Adapter::fabric).map(|fabric| fabric.further_port(peers));
        Self::with_port(adapter, peers, port.transpose()?.flatten())
    }

    fn with_port(adapter: Option<&Adapter>, peers: usize, port: Option<Arc<Port>>) -> std::io::Result<Self> {
        let nics = adapter.and_then(Adapter::rails).into_iter().flat_map(|rails| rails.iter());
        let nics = nics.map(|nic| NicQueues::new(&nic.device, peers).map_err(std::io::Error::other));
        Ok(Self { nics: nics.collect::<Result<_, _>>()?, port, ..Self::default() })
    }

    /// For a link that [`Self::poll`] is to report as `token`.
    pub(crate) fn waker(&self, token: usize) -> Waker {
        Waker::new(token, &self.woken)
    }

    /// Polls each NIC once, and reports the links that this or anything else has woken.
    #[inline]
    pub(crate) fn poll(&self, woken: impl FnMut(usize)) {
        for nic in self.nics.iter() {
            nic.poll();
        }
        if let Some(port) = &self.port {
            port.poll();
        }
        self.woken.take(woken);
    }

    pub(crate) fn has_woken(&self) -> bool {
        !self.woken.is_empty()
    }

    /// Has one of the [descriptors](Self::descriptors) become readable at the next completion, and says whether that
    /// worked. Earlier completions raise no event, so a poll has to follow before any sleep.
    pub(crate) fn arm(&self) -> bool {
        self.nics.iter().all(|nic| nic.arm()) && self.port.as_ref().is_none_or(|port| port.arm())
    }

    /// How long the worker may then sleep. A libfabric provider can have work that no descriptor shows.
    pub(crate) fn longest_sleep(&self, now: Instant) -> Duration {
        self.port.as_ref().map_or(Duration::MAX, |port| port.longest_sleep(now))
    }

    /// Two ports of one device have a descriptor in common, which then comes twice.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.nics
            .iter()
            .flat_map(|nic| nic.descriptors())
            .chain(self.port.as_ref().map(|port| port.descriptor()))
    }

    /// Deals with whatever has made a descriptor readable.
    pub(crate) fn clear_events(&self) {
        for nic in self.nics.iter() {
            nic.clear_events();
        }
        if let Some(port) = &self.port {
            port.clear_events();
        }
    }
}
