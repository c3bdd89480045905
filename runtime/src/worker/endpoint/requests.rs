//! An endpoint's requests and messages: posting, cancelling and ending them.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use parking_lot::Mutex;

use super::advance::FLOW;
use super::{Farewell, News, Outsider, PeerState, lost};
use crate::base::limits::{MAX_OUTSTANDING, MAX_UNSENT};
use crate::base::party::Party;
use crate::base::settings::GpuPath;
use crate::control::RegionName;
use crate::memory::Storage;
use crate::protocol::{Operation, Step};
use crate::transport::Remains;
use crate::worker::peer::Peer;
use crate::worker::{Attachment, Direction, ImportId, Worker};
use crate::{Error, Result};

/// A peer's region. Nobody waits for the grant, so the worker attaches it.
pub(crate) struct PeerImport {
    pub(crate) id: ImportId,
    pub(in crate::worker) name: RegionName,
    pub(in crate::worker) gpu_path: GpuPath,
    pub(in crate::worker) open: Arc<AtomicBool>,
    pub(crate) attachment: OnceLock<Result<Arc<Attachment>>>,
}

/// A region here and one of the peer's.
pub(crate) struct Pair {
    pub(crate) here: Arc<Storage>,
    pub(crate) there: Arc<PeerImport>,
}

/// Checked bytes of one pair.
pub(crate) struct Part {
    pub(crate) pair: usize,
    pub(crate) here: usize,
    pub(crate) there: usize,
    pub(crate) len: usize,
}

pub(crate) struct Batch {
    pub(crate) direction: Direction,
    pub(crate) pairs: Vec<Pair>,
    pub(crate) parts: VecDeque<Part>,
}

pub(crate) struct RequestState {
    pub(crate) id: u64,
    pub(crate) peer: Arc<PeerState>,
    /// With the number of its event. It is set under the worker's lock.
    pub(crate) outcome: OnceLock<(Result<()>, u64)>,
    pub(crate) waker: Mutex<Option<Waker>>,
}

/// What [`Request::cancel`](crate::Request::cancel) has had to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cancellation {
    /// Nothing: the request had ended or failed already.
    TooLate,
    /// None of it was under way, so the rest was taken back. Any part may have been carried out. The peer stays.
    Withdrawn,
    /// Some of it was under way, so the link has been closed. The peer is lost, and its other requests fail.
    ClosedLink,
}

/// A request, or with no state a message by itself.
pub(super) struct Posted {
    pub(super) state: Option<Arc<RequestState>>,
    pub(super) batch: Batch,
    pub(super) message: Option<Arc<[u8]>>,
    /// How many of its pairs are ready to be used, and whether the next is being mapped.
    pub(super) ready_pairs: usize,
    pub(super) is_mapping: bool,
    pub(super) has_begun: bool,
    /// The latest operation that the link has of it, or 0.
    pub(super) last: u64,
    pub(super) failure: Option<Error>,
}

/// Those of one peer. Each passes through these stages in turn, and leaves out any that it does not need.
#[derive(Default)]
pub(super) struct Requests {
    /// The link does not have all their parts yet.
    pub(super) waiting: VecDeque<Posted>,
    /// Their messages wait for credit, or for reads.
    pub(super) unsent: VecDeque<Posted>,
    /// The link has all of them.
    pub(super) landing: VecDeque<Posted>,
    pub(super) unsent_bytes: usize,
    /// The end of the latest write with a message, which usually follows at once and asks for the completion of both.
    pub(super) unflushed_write: Option<u64>,
    /// The latest operation that was a message.
    pub(super) last_message: u64,
}

/// The requests of a link that has been cut, until nothing of them can land.
pub(super) struct Aftermath {
    requests: Vec<Posted>,
    error: Error,
    last_copy: u64,
    remains: Option<Remains>,
    _farewell: Option<Arc<Farewell>>,
}

impl Requests {
    fn len(&self) -> usize {
        self.waiting.len() + self.unsent.len() + self.landing.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn into_aftermath(
        self,
        error: Error,
        last_copy: u64,
        remains: Option<Remains>,
        farewell: Option<Arc<Farewell>>,
    ) -> Aftermath {
        let mut requests = Vec::from_iter(self.landing.into_iter().chain(self.unsent).chain(self.waiting));
        // The imports have gone with the link, and a region's drop may be waiting for its memory.
        for posted in &mut requests {
            posted.batch.pairs.clear();
        }
        Aftermath { requests, error, last_copy, remains, _farewell: farewell }
    }

    /// Takes out the requests that are `chosen` and not `under_way`. Marks the others, and says whether there are any.
    fn cancel(
        &mut self,
        chosen: impl Fn(u64) -> bool,
        mut under_way: impl FnMut(u64) -> bool,
    ) -> (Vec<Posted>, bool) {
        let (mut withdrawn, mut has_marked) = (Vec::new(), false);
        for stage in [&mut self.landing, &mut self.unsent, &mut self.waiting] {
            for mut posted in std::mem::take(stage) {
                if posted.state.as_ref().is_some_and(|state| chosen(state.id)) {
                    posted.failure = Some(Error::Cancelled {});
                    if !under_way(posted.last) {
                        self.unsent_bytes -= posted.message.as_ref().map_or(0, |message| message.len());
                        withdrawn.push(posted);
                        continue;
                    }
                    has_marked = true;
                }
                stage.push_back(posted);
            }
        }
        (withdrawn, has_marked)
    }
}

impl RequestState {
    pub(crate) fn new(peer: &Arc<PeerState>) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, peer: Arc::clone(peer), outcome: OnceLock::new(), waker: Mutex::new(None) })
    }
}

impl Worker {
    /// Takes a request or a message, and starts as much of it as can go at once.
    pub(crate) fn post(
        &mut self,
        peer: &PeerState,
        state: Option<Arc<RequestState>>,
        batch: Batch,
        message: Option<Arc<[u8]>>,
    ) -> Result<()> {
        peer.check()?;
        let (number, len) = (peer.number, message.as_ref().map_or(0, |message| message.len()));
        let Some(requests) = self.requests_of(number) else { return Err(lost(number, "it is forgotten")) };
        let busy = |limit| {
            Err(Error::Busy { problem: format!("{} has {limit}, which is the limit", Party(number)) })
        };
        if requests.len() >= MAX_OUTSTANDING {
            return busy(format!("{MAX_OUTSTANDING} requests and messages outstanding"));
        }
        if requests.unsent_bytes + len > MAX_UNSENT {
            return busy(format!("{} MiB of messages waiting for it", MAX_UNSENT >> 20));
        }
        for pair in &batch.pairs {
            self.pin(pair.there.id);
        }
        if let Some(requests) = self.requests_of(number) {
            requests.unsent_bytes += len;
            requests.waiting.push_back(Posted {
                state,
                batch,
                message,
                ready_pairs: 0,
                is_mapping: false,
                has_begun: false,
                last: 0,
                failure: None,
            });
        }
        self.advance_peer(number);
        Ok(())
    }

    /// Sends a message by itself, if nothing is ahead of it and the peer has room. Says whether it did.
    pub(crate) fn send_at_once(&mut self, peer: &PeerState, message: &Arc<[u8]>) -> bool {
        let number = peer.number;
        let Some(Outsider { requests, closes_at: None, .. }) = self.endpoint.outsiders.get_mut(&number)
        else {
            return false;
        };
        let is_next = requests.waiting.is_empty() && requests.unsent.is_empty();
        let Some(link) = self.peers.get_mut(&number).and_then(Peer::link).filter(|_| is_next) else {
            return false;
        };
        if !self.endpoint.news.messages.reserve(number, message.len()) {
            return false;
        }
        let operation = Operation::Other(Step::Message(Arc::clone(message)));
        requests.last_message = link.submit(FLOW, Cow::Owned(operation), &self.staging);
        // A failure loses the peer.
        let _ = self.dispatch(number, true);
        true
    }

    pub(super) fn requests_of(&mut self, number: usize) -> Option<&mut Requests> {
        Some(&mut self.endpoint.outsiders.get_mut(&number)?.requests)
    }

    /// For a request that will issue no more parts. The link holds the memory of those that it has.
    pub(super) fn let_go_of_regions(&mut self, posted: &mut Posted) {
        for pair in posted.batch.pairs.drain(..) {
            self.unpin(pair.there.id);
        }
    }

    pub(super) fn end_request(&mut self, mut posted: Posted) {
        self.let_go_of_regions(&mut posted);
        let Some(state) = posted.state else { return };
        let outcome = posted.failure.map_or(Ok(()), Err);
        let event = self.endpoint.news.add(News::Ended(Arc::clone(&state.peer), state.id, outcome.clone()));
        state.outcome.get_or_init(|| (outcome, event));
        // After the outcome: a future stores its waker, and then looks at that once more.
        self.endpoint.wakers.extend(state.waker.lock().take());
        self.wake_sleepers();
    }

    /// `None` if no request is chosen. Otherwise, whether any is under way and so has not been ended.
    fn withdraw(&mut self, number: usize, chosen: impl Fn(u64) -> bool) -> Option<bool> {
        self.end_landed_requests(number);
        let mut requests = std::mem::take(self.requests_of(number)?);
        let (withdrawn, is_under_way) = requests.cancel(chosen, |last| !self.has_landed(number, last));
        *self.requests_of(number)? = requests;
        let has_any = is_under_way || !withdrawn.is_empty();
        withdrawn.into_iter().for_each(|posted| self.end_request(posted));
        has_any.then_some(is_under_way)
    }

    /// Says whether all have ended. The others end when the link is cut.
    pub(super) fn cancel_all(&mut self, number: usize) -> bool {
        self.withdraw(number, |_| true) != Some(true)
    }

    pub(crate) fn cancel(&mut self, request: &RequestState) -> Cancellation {
        let number = request.peer.number;
        match self.withdraw(number, |id| id == request.id) {
            None => Cancellation::TooLate,
            Some(false) => Cancellation::Withdrawn,
            Some(true) => {
                self.report_and_cut(number, lost(number, "its link was closed to cancel a request"));
                Cancellation::ClosedLink
            }
        }
    }

    fn is_tidy(&self, aftermath: &Aftermath) -> bool {
        self.teardowns.are_finished()
            && (self.staging.has_done(aftermath.last_copy) || self.staging.has_failed())
    }

    /// Whether this process's own NICs and GPUs have finished with the links that have been cut.
    pub(crate) fn has_tidied_up(&mut self) -> bool {
        self.clear_aftermath();
        self.endpoint.aftermath.iter().all(|aftermath| self.is_tidy(aftermath))
    }

    pub(super) fn clear_aftermath(&mut self) -> bool {
        let mut all = std::mem::take(&mut self.endpoint.aftermath);
        let is_over =
            |it: &mut Aftermath| self.is_tidy(it) && !it.remains.as_ref().is_some_and(|has_any| has_any());
        let over = Vec::from_iter(all.extract_if(.., is_over));
        self.endpoint.aftermath = all;
        let has_any = !over.is_empty();
        for Aftermath { requests, error, .. } in over {
            for mut posted in requests {
                posted.failure.get_or_insert_with(|| error.clone());
                self.end_request(posted);
            }
        }
        if has_any {
            self.review_mappings();
        }
        has_any
    }
}
