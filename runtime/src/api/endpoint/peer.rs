//! Another endpoint, and the work that can be posted to it.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use super::batch::BatchBuilder;
use super::wait;
use crate::api::runtime::Runtime;
use crate::base::party::{LONE_ENDPOINT, Party};
use crate::worker::{Batch, Direction, PeerState, RequestState, Worker};
use crate::{Handle, Message, PeerMessage, Place, Region, Request, Result, Span};

/// Another [`Endpoint`](crate::Endpoint), for as long as one connection to it lasts. Its clones are equal, and dropping
/// them does not close it.
///
/// A call that posts returns at once, and has moved nothing if it fails. A peer holds at most 16,384 requests and
/// messages, and 16 MiB of messages: past that, posting gives [`Error::Busy`](crate::Error::Busy). Requests are not
/// ordered with each other, nor are the parts of one. Messages arrive once and in order, with a request or without.
#[derive(Clone)]
pub struct Peer {
    pub(super) state: Arc<PeerState>,
    pub(super) runtime: Arc<Runtime>,
}

impl Peer {
    pub(super) fn new(runtime: &Arc<Runtime>, state: Arc<PeerState>) -> Self {
        Self { state, runtime: Arc::clone(runtime) }
    }

    /// The number by which errors name it. No other peer of this process has it, now or later.
    pub fn id(&self) -> u64 {
        (self.state.number - LONE_ENDPOINT) as u64
    }

    /// Its [address](crate::Endpoint::address).
    pub fn address(&self) -> Vec<u8> {
        self.state.address.to_bytes()
    }

    /// Fails with [`Error::PeerLost`](crate::Error::PeerLost), which says why, once it is lost or closed.
    pub fn check(&self) -> Result<()> {
        self.runtime.check_process()?;
        self.state.check()
    }

    /// Attaches the region of this peer that `bytes`, from [`Region::handle`], name. The handle serves its requests.
    ///
    /// If the region has been dropped, those fail with [`Error::StaleHandle`](crate::Error::StaleHandle).
    pub fn attach(&self, bytes: &[u8]) -> Result<Handle> {
        self.check()?;
        Handle::of_peer(&self.runtime, &self.state, bytes)
    }

    /// Copies each span here to its place there. The message `notify` arrives after all of them have landed.
    ///
    /// With no parts, it is a message whose arrival can be waited for.
    pub fn write(&self, parts: &[(Span<'_>, Place<'_>)], notify: Option<&[u8]>) -> Result<Request> {
        self.post(BatchBuilder::new(self, Direction::Put, parts.len())?.with_parts(parts)?, notify)
    }

    /// Fills each span here from its place there. The message `notify` arrives after all of them have been read.
    pub fn read(&self, parts: &[(Span<'_>, Place<'_>)], notify: Option<&[u8]>) -> Result<Request> {
        self.post(BatchBuilder::new(self, Direction::Get, parts.len())?.with_parts(parts)?, notify)
    }

    /// Like [`write`](Self::write), from each of `my_pages` to the one of `their_pages` in the same position. Both
    /// regions are cut into pages of `page_len` bytes, which are numbered from 0.
    pub fn write_pages(
        &self,
        here: &Region,
        my_pages: &[usize],
        there: &Handle,
        their_pages: &[usize],
        page_len: usize,
        notify: Option<&[u8]>,
    ) -> Result<Request> {
        let batch = BatchBuilder::new(self, Direction::Put, my_pages.len())?;
        self.post(batch.with_pages((here, my_pages), (there, their_pages), page_len)?, notify)
    }

    /// Like [`read`](Self::read), for pages as in [`write_pages`](Self::write_pages).
    pub fn read_pages(
        &self,
        here: &Region,
        my_pages: &[usize],
        there: &Handle,
        their_pages: &[usize],
        page_len: usize,
        notify: Option<&[u8]>,
    ) -> Result<Request> {
        let batch = BatchBuilder::new(self, Direction::Get, my_pages.len())?;
        self.post(batch.with_pages((here, my_pages), (there, their_pages), page_len)?, notify)
    }

    fn post(&self, batch: Batch, notify: Option<&[u8]>) -> Result<Request> {
        let (state, message) = (RequestState::new(&self.state), notify.map(Message::copy_of).transpose()?);
        self.runtime
            .progress
            .post(|worker| worker.post(&self.state, Some(Arc::clone(&state)), batch, message))?;
        Ok(Request::new(&self.runtime, state))
    }

    /// Sends a copy of `data`, of at most [`Message::MAX_LEN`] bytes.
    pub fn send(&self, data: &[u8]) -> Result<()> {
        self.runtime.check_process()?;
        let message = Message::copy_of(data)?;
        self.runtime.progress.post(|worker| {
            if worker.send_at_once(&self.state, &message) {
                return Ok(());
            }
            let batch = Batch { direction: Direction::Put, pairs: Vec::new(), parts: VecDeque::new() };
            worker.post(&self.state, None, batch, Some(message))
        })
    }

    /// Waits for this peer's oldest message. Once none is left, it fails as [`check`](Self::check) does.
    pub fn receive(&self, timeout: Option<Duration>) -> Result<PeerMessage> {
        let number = self.state.number;
        let take = |worker: &mut Worker| match worker.take_peer_message(Some(number)) {
            Some(message) => Some(Ok(PeerMessage::new(&self.runtime, message))),
            None => self.state.check().err().map(Err),
        };
        wait(&self.runtime, timeout, || format!("a message from {}", Party(number)), take)
    }

    /// Cancels its requests and ends the connection, which the other end sees as a loss.
    ///
    /// Messages that have been sent still arrive while the endpoint is open, unless a request was under way or the
    /// peer takes less than 256 KiB of them in a timeout. Until they have, it can still read and write this end's
    /// regions.
    pub fn close(&self) {
        self.end(Worker::close_peer);
    }

    /// Like [`close`](Self::close), but drops the messages that have not left. When it returns, nothing more of the
    /// peer's lands here, except in memory that it has mapped: regions of this host that are allocated or on a GPU.
    /// libfabric cannot stop the writes that are under way.
    pub fn abort(&self) {
        self.end(Worker::abort_peer);
    }

    fn end(&self, how: fn(&mut Worker, &PeerState)) {
        if !self.runtime.is_inherited() {
            self.runtime.progress.post(|worker| how(worker, &self.state));
            self.runtime.wait_until_tidy();
        }
    }
}

impl Runtime {
    /// Waits for this process's own NICs and GPUs, after a link has been cut.
    pub(super) fn wait_until_tidy(&self) {
        if !self.progress.post(Worker::has_tidied_up) {
            self.progress.wait_for(
                || "its NICs and GPUs to stop".into(),
                |worker| worker.has_tidied_up().then_some(()),
            );
        }
    }
}

impl PartialEq for Peer {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Peer {}

impl Hash for Peer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl std::fmt::Debug for Peer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Peer").field("id", &self.id()).field("host", &self.state.address.host_name()).finish()
    }
}
