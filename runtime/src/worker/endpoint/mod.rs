//! The worker's side of an endpoint: its peers, from their first call to their loss.
//!
//! A peer is an [outsider](crate::base::party), whose link is watched as a dedicated worker's is. Its loss is told to
//! nobody else, and the worker then forgets it.

mod advance;
mod news;
mod releases;
mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

pub(crate) use self::news::News;
use self::news::Newsroom;
pub(super) use self::releases::Farewell;
use self::releases::Releases;
pub(crate) use self::releases::{Keeper, Release};
pub use self::requests::Cancellation;
use self::requests::{Aftermath, Requests};
pub(crate) use self::requests::{Batch, Pair, Part, PeerImport, RequestState};
use super::peer::Peer;
use super::{Attachment, Worker};
use crate::base::party::Party;
use crate::bootstrap::{Address, Dialler, Directory, NoLink};
use crate::control::machine::Message;
use crate::control::message::ControlMessage;
use crate::transport::{AnyPipe, Broken};
use crate::{Error, Result, Transport};

/// How long a closed peer has to confirm the messages in its ring. Those in a network may have to be sent again.
const LAST_CONFIRMATION: Duration = Duration::from_secs(1);

/// What the program's objects know of a peer, also after the worker has forgotten it.
pub(crate) struct PeerState {
    pub(crate) number: usize,
    pub(crate) address: Arc<Address>,
    /// Set under the worker's lock.
    error: OnceLock<Error>,
}

impl PeerState {
    pub(crate) fn check(&self) -> Result<()> {
        self.error.get().cloned().map_or(Ok(()), Err)
    }
}

/// Work for the endpoint's own thread, since it may call CUDA or a NIC's driver.
pub(crate) enum Chore {
    Map(Arc<Attachment>, usize),
    CloseMappings,
    Release(Box<Release>),
}

/// What an endpoint has while it is open.
pub(crate) struct Door {
    pub(crate) directory: Arc<Directory>,
    pub(crate) dialler: Dialler,
    pub(crate) chores: Sender<Chore>,
}

struct Outsider {
    state: Arc<PeerState>,
    requests: Requests,
    next_ping: Instant,
    /// Once the program has closed it: when to stop waiting for its last messages to arrive.
    closes_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Endpoint {
    pub(super) door: Option<Door>,
    outsiders: BTreeMap<usize, Outsider>,
    /// Those that have requests or messages, or are closing.
    busy: BTreeSet<usize>,
    aftermath: Vec<Aftermath>,
    releases: Releases,
    pub(super) news: Newsroom,
    /// Those of ended requests. They are the program's code, so they are woken once the lock is free.
    pub(super) wakers: Vec<Waker>,
}

impl Endpoint {
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        !self.busy.is_empty() || !self.aftermath.is_empty() || !self.releases.is_empty()
    }

    /// The error itself is with the peer's [state](PeerState).
    pub(super) fn error_for(&self, number: usize) -> Option<Error> {
        (!self.outsiders.contains_key(&number)).then(|| lost(number, "its connection has ended"))
    }

    /// Gives the chore back if the endpoint is closed.
    fn assign(&self, chore: Chore) -> Result<(), Chore> {
        match &self.door {
            Some(door) => door.chores.send(chore).map_err(|refused| refused.0),
            None => Err(chore),
        }
    }
}

fn lost(number: usize, cause: impl Into<String>) -> Error {
    Error::PeerLost { rank: number, cause: cause.into() }
}

impl Worker {
    pub(crate) fn has_endpoint(&self) -> bool {
        self.endpoint.door.is_some()
    }

    /// `bell` is an eventfd.
    pub(crate) fn open_endpoint(&mut self, door: Door, bell: Arc<std::os::fd::OwnedFd>) {
        self.endpoint.door = Some(door);
        self.endpoint.news = Newsroom::new(bell);
    }

    /// Cuts every peer off, and takes no further one.
    pub(crate) fn close_endpoint(&mut self) -> Option<Door> {
        for number in Vec::from_iter(self.endpoint.outsiders.keys().copied()) {
            self.cancel_all(number);
            self.cut(number, lost(number, "the endpoint has been closed"));
        }
        self.endpoint.news = Newsroom::default();
        self.wake_sleepers();
        self.endpoint.door.take()
    }

    pub(super) fn fail_outsiders(&mut self, error: &Error) {
        for number in Vec::from_iter(self.endpoint.outsiders.keys().copied()) {
            self.lose_outsider(number, format!("this endpoint can no longer work, since {error}"));
        }
        self.endpoint.news.ring_for_good();
        self.wake_sleepers();
    }

    /// Why this worker can do no more, if it cannot.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.failure.clone()
    }

    /// The peer at `address`, which is called unless it is known.
    pub(crate) fn connect_to(&mut self, address: Address) -> Result<Arc<PeerState>> {
        let closed = || self.failure.clone().unwrap_or_else(|| Error::invalid("the endpoint is closed"));
        let door = self.endpoint.door.as_ref().filter(|_| self.failure.is_none()).ok_or_else(closed)?;
        let (number, is_new) = door.directory.outsiders().introduce(address);
        if is_new {
            door.dialler.meet(number);
        }
        let closed = closed();
        self.admit(number).ok_or(closed)
    }

    /// Adds the outsider, unless it is here already or has been forgotten.
    fn admit(&mut self, number: usize) -> Option<Arc<PeerState>> {
        let address = self.endpoint.door.as_ref()?.directory.outsiders().address(number)?;
        let outsider = self.endpoint.outsiders.entry(number).or_insert_with(|| {
            self.peers.admit(number);
            Outsider {
                state: Arc::new(PeerState { number, address, error: OnceLock::new() }),
                requests: Requests::default(),
                next_ping: Instant::now(),
                closes_at: None,
            }
        });
        Some(Arc::clone(&outsider.state))
    }

    /// Takes an outsider's connection, or hears why it has come to nothing.
    pub(crate) fn connect_outsider(&mut self, number: usize, pipe: Result<AnyPipe, NoLink>) {
        let linked = pipe.and_then(|pipe| {
            if self.failure.is_none() && self.admit(number).is_some() {
                return self.add_extra_link(number, 0, pipe);
            }
            self.teardowns.push(Box::new(pipe));
            Err(NoLink::Peer("it came too late".into()))
        });
        if let Err(NoLink::Peer(cause) | NoLink::Shortage(cause)) = linked {
            self.lose_outsider(number, cause);
        }
    }

    pub(super) fn goes_before_outsider(&self, number: usize) -> bool {
        self.endpoint.door.as_ref().is_some_and(|door| door.directory.goes_first(number))
    }

    pub(super) fn outsiders_link_broke(&mut self, number: usize, broken: Broken) {
        let hung_up = "its connection has closed, so its process has most likely ended";
        self.lose_outsider(
            number,
            if broken == Broken::HungUp { hung_up.into() } else { broken.to_string() },
        );
    }

    pub(super) fn lose_outsider(&mut self, number: usize, cause: impl Into<String>) {
        // Its last acknowledgements may complete requests.
        if let Some(link) = self.peers.get_mut(&number).and_then(Peer::link) {
            let _ = link.transmit(&mut self.staging);
        }
        self.end_landed_requests(number);
        self.report_and_cut(number, lost(number, cause));
    }

    /// The loss is an event, unless the program has closed the peer.
    fn report_and_cut(&mut self, number: usize, error: Error) {
        if let Some(Outsider { state, closes_at: None, .. }) = self.endpoint.outsiders.get(&number) {
            tracing::info!("{error}");
            self.endpoint.news.add(News::Lost(Arc::clone(state)));
        }
        self.cut(number, error);
    }

    /// Ends the link at once. Its requests end as soon as nothing of them can land.
    fn cut(&mut self, number: usize, error: Error) {
        if let Some(door) = &self.endpoint.door {
            door.directory.forget_outsider(number);
        }
        let Some(outsider) = self.endpoint.outsiders.remove(&number) else { return };
        let error = outsider.state.error.get_or_init(|| error).clone();
        self.endpoint.busy.remove(&number);
        self.endpoint.news.part_with(outsider.state);
        let remains = self.peers.get_mut(&number).and_then(Peer::link).and_then(|link| {
            link.send_control(&ControlMessage::Membership(Message::Goodbye).encode());
            link.pipe().remains()
        });
        let farewell = self.prepare_farewell(number);
        if let Some(link) = self.remove_link(number) {
            self.destroy(link);
        }
        self.regions.cut_off(number);
        self.drop_imports(number, farewell.clone());
        self.peers.forget(number);
        let aftermath = outsider.requests.into_aftermath(error, self.staging.latest(), remains, farewell);
        self.endpoint.aftermath.push(aftermath);
        self.clear_aftermath();
        self.wake_sleepers();
    }

    /// Cancels the peer's requests. Its link stays until the messages that have been sent have arrived.
    pub(crate) fn close_peer(&mut self, peer: &PeerState) {
        let (number, error) = (peer.number, lost(peer.number, "this endpoint has closed it"));
        if peer.error.set(error.clone()).is_err() {
            return;
        }
        if !self.cancel_all(number) {
            return self.cut(number, error);
        }
        let link = self.peers.get_mut(&number).and_then(Peer::link);
        let is_all_in_a_ring = link.is_some_and(|link| link.transport() == Transport::Shm && link.is_quiet());
        if let Some((outsider, door)) =
            self.endpoint.outsiders.get_mut(&number).zip(self.endpoint.door.as_ref())
        {
            let patience = if is_all_in_a_ring && outsider.requests.is_empty() {
                LAST_CONFIRMATION
            } else {
                self.control.timeout()
            };
            outsider.closes_at = Some(Instant::now() + patience);
            door.directory.outsiders().supersede(number);
            self.endpoint.busy.insert(number);
        }
        self.advance_peer(number);
        self.wake_sleepers();
    }

    /// Cancels the peer's requests and cuts its link, whatever is still to be sent.
    pub(crate) fn abort_peer(&mut self, peer: &PeerState) {
        self.cancel_all(peer.number);
        self.cut(peer.number, lost(peer.number, "this endpoint has closed it"));
    }

    /// At each timer. An idle peer is pinged too, though seldom, since a host that dies says nothing.
    pub(super) fn review_outsiders(&mut self, now: Instant) {
        let mut overdue = Vec::new();
        for (&number, outsider) in &mut self.endpoint.outsiders {
            if let Some(peer) = self.peers.get_mut(&number).filter(|_| now >= outsider.next_ping) {
                peer.is_in_use = true;
                outsider.next_ping = now + self.control.timeout() / 4;
            }
            overdue.extend(outsider.closes_at.filter(|&time| now >= time).map(|_| number));
        }
        for number in overdue {
            tracing::debug!("{} is closed before it has confirmed its last messages", Party(number));
            self.lose_outsider(number, "");
        }
        self.review_mappings();
    }
}
