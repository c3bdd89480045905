//! What the links of one worker share: the queues on each NIC, and the list of the links that have work.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::Waker;
use super::verbs::NicQueues;
use super::verbs::nic::Rails;
use super::waker::Woken;

/// One worker's side of the network. Its clones are for the threads that connect that worker's links.
#[derive(Clone, Default)]
pub(crate) struct Interface {
    /// One for each rail.
    pub(super) nics: Arc<[Arc<NicQueues>]>,
    woken: Arc<Woken>,
}

impl Interface {
    /// `peers` is how many links it can come to have. It pins no memory until the first.
    pub(crate) fn new(rails: Option<&Rails>, peers: usize) -> std::io::Result<Self> {
        let nics = rails.into_iter().flat_map(|rails| rails.iter());
        let nics = nics.map(|nic| NicQueues::new(&nic.device, peers).map_err(std::io::Error::other));
        Ok(Self { nics: nics.collect::<Result<_, _>>()?, woken: Arc::default() })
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
        self.woken.take(woken);
    }

    pub(crate) fn has_woken(&self) -> bool {
        !self.woken.is_empty()
    }

    /// Has one of the [descriptors](Self::descriptors) become readable at the next completion, and says whether that
    /// worked. Earlier completions raise no event, so a poll has to follow before any sleep.
    pub(crate) fn arm(&self) -> bool {
        self.nics.iter().all(|nic| nic.arm())
    }

    /// Two ports of one device have a descriptor in common, which then comes twice.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.nics.iter().flat_map(|nic| nic.descriptors())
    }

    /// Deals with whatever has made a descriptor readable.
    pub(crate) fn clear_events(&self) {
        for nic in self.nics.iter() {
            nic.clear_events();
        }
    }
}
