//! One worker's endpoint, which all of its links share.
//!
//! Polling sorts what has ended to the links, and wakes them. The lock is all but private to the worker: only a thread
//! that is connecting or closing one of its links takes it too.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use persica_kernel_shim::libfabric::Domain;
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::rand::{GetRandomFlags, getrandom};

use super::ending::Lingering;
use super::link::{Far, Link};
use super::stream::Header;
use super::wire::{Cargo, Owner, Wire};

/// With no wait descriptor, the progress thread sleeps for this fraction of the time since the last traffic.
const NAP_FRACTION: u32 = 8;
const SHORTEST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(8);

/// A descriptor does not show a provider's timers, and Slingshot's may miss an event, so sleep is bounded with one too.
const SHORTEST_SLEEP: Duration = Duration::from_millis(2);
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// How long the provider has to end the requests of a closed link before the endpoint may be closed to end them.
const STRANDED_FOR: Duration = Duration::from_secs(2);

/// A worker that never sleeps looks after what closed links have left every so many polls.
const TIDY_EVERY: u32 = 4096;

pub(crate) struct Port {
    state: Mutex<State>,
    /// Holds the bell and the provider's wait descriptor, which changes if the endpoint is opened again.
    events: OwnedFd,
    bell: OwnedFd,
    pub(super) domain: Arc<Domain>,
    peers: usize,
    knows_regions: bool,
}

pub(super) struct State {
    /// None until it is needed, and after a failure.
    pub(super) wire: Option<Wire>,
    /// By a random number, so that nobody else can send into one, and a closed link's late messages find none.
    pub(super) links: BTreeMap<u64, Link>,
    pub(super) lingering: Lingering,
    /// When a link last closed, for as long as requests of closed links are under way.
    stranded_since: Option<Instant>,
    polls: u32,
    has_had_traffic: bool,
    last_traffic: Instant,
}

impl Port {
    /// `knows_regions` says whether the registrations of the rank's regions hold for its endpoint.
    pub(super) fn new(domain: &Arc<Domain>, peers: usize, knows_regions: bool) -> io::Result<Arc<Self>> {
        let events = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        watch(&events, bell.as_fd())?;
        let state = State {
            wire: None,
            links: BTreeMap::new(),
            lingering: Lingering::default(),
            stranded_since: None,
            polls: 0,
            has_had_traffic: false,
            last_traffic: Instant::now(),
        };
        let domain = Arc::clone(domain);
        Ok(Arc::new(Self { state: Mutex::new(state), events, bell, domain, peers, knows_regions }))
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Opens the endpoint if it is not open.
    pub(super) fn wire<'a>(&self, wire: &'a mut Option<Wire>) -> Result<&'a mut Wire, String> {
        if let Some(wire) = wire {
            return Ok(wire);
        }
        let opened = Wire::open(&self.domain, self.peers, self.knows_regions)?;
        if let Some(descriptor) = opened.endpoint.wait_descriptor() {
            watch(&self.events, descriptor).map_err(|error| format!("cannot watch the endpoint: {error}"))?;
        }
        Ok(wire.insert(opened))
    }

    /// Returns the new link's number.
    pub(super) fn add_link(&self) -> Result<u64, String> {
        let mut id = [0; 8];
        getrandom(&mut id, GetRandomFlags::empty())
            .map_err(|error| format!("cannot name a link: {error}"))?;
        let (id, state) = (u64::from_le_bytes(id), &mut *self.lock());
        let stranded = state.stranded().filter(|cargo| cargo.is_buffer).count();
        self.wire(&mut state.wire)?.provide_for(state.links.len() + 1, stranded)?;
        state.links.insert(id, Link::new(id));
        Ok(id)
    }

    pub(super) fn remove_link(&self, id: u64) {
        let state = &mut *self.lock();
        state.links.remove(&id);
        state.stranded_since = Some(Instant::now());
        let stranded = state.stranded().filter(|cargo| cargo.is_buffer).count();
        if let Some(Err(cause)) =
            state.wire.as_mut().map(|wire| wire.provide_for(state.links.len(), stranded))
        {
            tracing::debug!("the buffers that a closed link still holds are not replaced: {cause}");
        }
    }

    /// Whether a link that is closed has reads or writes under way.
    pub(super) fn has_transfers_of(&self, id: u64) -> bool {
        let is_its_own = |cargo: &Cargo| matches!(cargo.owner, Owner::Link(link, _) if link == id);
        self.lock().stranded().any(|cargo| is_its_own(cargo) && !cargo.is_buffer)
    }

    #[inline]
    pub(crate) fn poll(&self) {
        self.lock().poll();
    }

    /// For a thread that is not the worker's, which may be asleep and must hear of the links that this wakes.
    pub(super) fn poll_from_outside(&self) {
        self.poll();
        // It fails only when the count is full, and then it is ringing already.
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }

    /// Says whether the worker may sleep on the [descriptor](Self::descriptor), for [so long](Self::longest_sleep).
    pub(crate) fn arm(&self) -> bool {
        let state = &mut *self.lock();
        state.tidy();
        state.wire.as_mut().is_none_or(|wire| wire.post_receives().is_ok() && wire.endpoint.may_sleep())
    }

    pub(crate) fn longest_sleep(&self, now: Instant) -> Duration {
        let state = &mut *self.lock();
        if std::mem::take(&mut state.has_had_traffic) {
            state.last_traffic = now;
        }
        let idle = now - state.last_traffic;
        match state.wire.as_ref().map(|wire| wire.endpoint.wait_descriptor()) {
            Some(None) => (idle / NAP_FRACTION).clamp(SHORTEST_NAP, LONGEST_NAP),
            _ => idle.clamp(SHORTEST_SLEEP, LONGEST_SLEEP),
        }
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    pub(crate) fn clear_events(&self) {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
    }
}

impl Drop for Port {
    /// The provider may still hold the last messages of the links, and would drop them with the endpoint.
    fn drop(&mut self) {
        let state = self.state.get_mut();
        while state.wire.is_some() && state.lingering.has_any() {
            state.poll();
            std::thread::sleep(SHORTEST_NAP);
        }
    }
}

fn watch(events: &OwnedFd, descriptor: BorrowedFd<'_>) -> io::Result<()> {
    Ok(epoll::add(events, descriptor, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?)
}

impl State {
    /// Lets `post` use a link that works. An error fails the link, and then the result is the default.
    #[inline]
    pub(super) fn post<T: Default>(
        &mut self,
        id: u64,
        post: impl FnOnce(&mut Link, &mut Wire, Far) -> Result<T, String>,
    ) -> T {
        let (Some(link), Some(wire)) = (self.links.get_mut(&id), &mut self.wire) else { return T::default() };
        let (Some(far), None) = (link.far, &link.failure) else { return T::default() };
        self.has_had_traffic = true;
        post(link, wire, far).unwrap_or_else(|cause| {
            link.fail(cause);
            T::default()
        })
    }

    #[inline]
    pub(super) fn poll(&mut self) {
        let Some(wire) = &mut self.wire else { return };
        let polled = wire.poll(|cargo, outcome| {
            self.has_had_traffic = true;
            deliver(&mut self.links, cargo, outcome);
        });
        if let Err(cause) = polled {
            self.close_endpoint(&cause);
        }
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(TIDY_EVERY) {
            self.tidy();
        }
    }

    /// The requests of closed links.
    fn stranded(&self) -> impl Iterator<Item = &Cargo> {
        let is_stranded =
            |cargo: &&Cargo| matches!(cargo.owner, Owner::Link(id, _) if !self.links.contains_key(&id));
        self.wire.iter().flat_map(|wire| wire.endpoint.cargo()).filter(is_stranded)
    }

    #[cold]
    fn tidy(&mut self) {
        self.lingering.has_any();
        if self.stranded_since.is_none_or(|since| since.elapsed() < STRANDED_FOR) {
            return;
        }
        if self.holds_up_a_drop() {
            self.close_endpoint(
                "its endpoint was closed, to take memory back from requests to a rank that is lost",
            );
        }
        let has_stranded = self.stranded().next().is_some();
        self.stranded_since = has_stranded.then(Instant::now);
    }

    /// Whether only stranded requests keep a region of the caller's own memory from being given back. Its drop waits
    /// for that with no limit, and a request to a stopped peer may never end.
    fn holds_up_a_drop(&self) -> bool {
        let is_callers = |cargo: &&Cargo| cargo.memory.storage().is_borrowed();
        let memory = Vec::from_iter(self.stranded().filter(is_callers).map(|cargo| &cargo.memory));
        memory.iter().any(|one| {
            let requests = memory.iter().filter(|other| std::ptr::eq(one.storage(), other.storage())).count();
            // The other holder is the worker's registry.
            one.holders() == requests + 1
        })
    }

    /// Ends every request and fails every link. The next link opens another endpoint, unless regions are tied to this
    /// one.
    #[cold]
    fn close_endpoint(&mut self, cause: &str) {
        if self.wire.as_ref().is_some_and(|wire| wire.endpoint.binding().is_none()) {
            self.wire = None;
        }
        for link in self.links.values_mut().filter(|link| link.failure.is_none()) {
            link.fail(cause.into());
        }
    }
}

#[inline]
fn deliver(links: &mut BTreeMap<u64, Link>, cargo: &Cargo, outcome: Result<usize, String>) {
    match (cargo.owner, outcome) {
        (Owner::Link(id, number), outcome) => {
            if let Some(link) = links.get_mut(&id) {
                link.request_ended(cargo, number, outcome);
            }
        }
        (Owner::Receiver, Ok(len)) => {
            if let Some((header, payload)) =
                cargo.memory.window().and_then(|all| Header::decode(all.take(len)))
                && let Some(link) = links.get_mut(&header.link)
            {
                match link.stream.accept(header, payload) {
                    Ok(()) => link.announce(),
                    Err(problem) => link.fail(format!("it broke the protocol: {problem}")),
                }
            }
        }
        // Nothing says whose message it was. That link falls silent, which its heartbeats show.
        (Owner::Receiver, Err(cause)) => tracing::debug!("a message is lost: {cause}"),
    }
}
