//! The data path: a worker has links, and runs under its own lock on whichever thread polls it.
//!
//! A rank has a default worker, which also serves other ranks, runs chains, the GPU proxy and any [`endpoint`], and
//! drives the control plane. A queue may have a [`dedicated`] one. A worker never blocks or calls CUDA, and
//! [defers](deferred) what is long.

mod active;
mod attachment;
mod chains;
mod dedicated;
mod deferred;
mod endpoint;
mod events;
mod exports;
pub(crate) mod failover;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod imports;
mod inbox;
mod last_words;
mod leftovers;
mod mapped_copy;
mod membership;
mod messages;
mod operations;
mod pace;
mod peer;
mod peers;
pub(crate) mod progress;
mod promptness;
mod proxy;
mod route;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::Thread;
use std::time::{Duration, Instant};

use self::active::ActiveLinks;
pub(crate) use self::attachment::Attachment;
use self::chains::Chains;
use self::chains::LongCopies;
pub(crate) use self::chains::{Action, Plan};
use self::dedicated::Role;
pub(crate) use self::deferred::Deferred;
use self::deferred::Teardowns;
pub use self::endpoint::Cancellation;
use self::endpoint::Endpoint;
pub(crate) use self::endpoint::{
    Batch, Chore, Door, Keeper, News, Pair, Part, PeerImport, PeerState, RequestState,
};
use self::events::Events;
pub(crate) use self::imports::{Answer, ImportId};
use self::inbox::Inbox;
use self::last_words::LastWords;
use self::leftovers::Leftovers;
pub(crate) use self::mapped_copy::{Direction, MappedCopy};
use self::messages::Messages;
use self::pace::Pace;
use self::peer::{Connection, Peer};
use self::peers::Peers;
use self::promptness::{FEW_BYTES, Promptness};
use self::proxy::Proxy;
pub(crate) use self::proxy::{Lowered, StreamState};
use crate::base::party::{Party, is_outsider};
use crate::base::settings::GpuPath;
use crate::base::twin::Tag;
use crate::bootstrap::{ConnectionManager, Directory, NoLink};
use crate::control::machine::{Control, Event};
use crate::control::message::ControlMessage;
use crate::control::teams::{Letter, Teams};
use crate::gpu::{Mailbox, Staging};
use crate::memory::{Registry, Storage};
use crate::protocol::Link;
use crate::transport::{AnyPipe, Broken, Interface, Loopback};
use crate::worker::progress::{EventBell, Patience};
use crate::{Error, Settings, Transport};

/// A kernel can wake nobody, so once there are streams the progress thread sleeps no longer than this.
const MAILBOX_EVERY: Duration = Duration::from_millis(1);

/// How many closing imports a turn looks at.
const CLOSING_A_TURN: usize = 64;

/// How often a turn reads a ring, which gives a quarter of itself at a time.
const RING_READS: usize = 4;

pub(crate) struct Worker {
    me: usize,
    size: usize,
    role: Role,
    /// 0 for the default worker.
    number: u32,
    inbox: Arc<Inbox>,
    tag: Tag,
    patience: Patience,
    must_be_direct: bool,
    // Before the staging slots and regions, so that no NIC is using those when they go.
    peers: Peers,
    teardowns: Teardowns,
    linked: Vec<usize>,
    active: ActiveLinks,
    interface: Interface,
    staging: Staging,
    chains: Chains,
    proxy: Proxy,
    streams_go_first: bool,
    /// Those of the handles that exist, by token, for their twins.
    attachments: BTreeMap<u64, Arc<Attachment>>,
    regions: Registry<Storage>,
    /// Retired regions that their drop did not wait for.
    overdue: VecDeque<u64>,
    teams: Teams,
    messages: Messages,
    endpoint: Endpoint,
    /// The threads that sleep until there is news, and a count by which those that poll see that there is work.
    sleepers: Vec<Thread>,
    busy_turns: u64,
    control: Control,
    /// Set once this rank can no longer take part.
    failure: Option<Error>,
    connection_manager: Option<ConnectionManager>,
    events: Events,
    /// The latest number given to an import, a chain or a stream.
    next_token: u64,
    /// The rank, region and token of each import that is open, and the imports on their way out.
    open_imports: BTreeSet<(usize, u64, u64)>,
    closing: VecDeque<ImportId>,
    last_words: LastWords,
    leftovers: Leftovers,
    pace: Pace,
    promptness: Promptness,
}

impl Worker {
    pub(crate) fn new(
        directory: &Directory,
        settings: &Settings,
        tag: Tag,
        interface: Interface,
    ) -> io::Result<Self> {
        let (me, now) = (directory.rank(), Instant::now());
        let mut worker = Self {
            me,
            size: directory.size(),
            role: Role::Default(Vec::new()),
            number: 0,
            inbox: Arc::new(Inbox::new(EventBell::new()?)),
            tag,
            patience: Patience::new(me, settings),
            must_be_direct: settings.gpu_path == GpuPath::Direct,
            peers: Peers::default(),
            teardowns: Teardowns::default(),
            linked: Vec::new(),
            active: ActiveLinks::default(),
            events: Events::new(&interface)?,
            interface,
            staging: Staging::default(),
            chains: Chains::default(),
            proxy: Proxy::default(),
            streams_go_first: false,
            attachments: BTreeMap::new(),
            regions: Registry::new(),
            overdue: VecDeque::new(),
            teams: Teams::new(me),
            messages: Messages::default(),
            endpoint: Endpoint::default(),
            sleepers: Vec::new(),
            busy_turns: 0,
            control: Control::new(me, directory.size(), settings.timeout, now),
            failure: None,
            connection_manager: None,
            next_token: 0,
            open_imports: BTreeSet::new(),
            closing: VecDeque::new(),
            last_words: LastWords::default(),
            leftovers: Leftovers::default(),
            pace: Pace::new(now),
            promptness: Promptness::default(),
        };
        worker.linked.push(me);
        let link = worker.new_link(me, AnyPipe::new(Loopback::default()));
        let own = worker.peers.meet(me);
        own.connection = Connection::Linked(link);
        own.open();
        Ok(worker)
    }

    /// Gives out what has threads to join or calls CUDA as it goes, which must not happen under the lock.
    pub(crate) fn dismantle(&mut self) -> impl Sized + use<> {
        use std::mem::take;
        self.failure.get_or_insert(Error::PeerLeft { rank: self.me });
        for rank in self.linked.clone() {
            self.close(rank, false);
        }
        let memory = (
            take(&mut self.teardowns),
            take(&mut self.staging),
            take(&mut self.chains),
            take(&mut self.proxy),
            take(&mut self.leftovers),
            take(&mut self.last_words),
            take(&mut self.endpoint),
        );
        (self.connection_manager.take(), memory)
    }

    pub(crate) fn add_gpu(&mut self, staging: Staging, mailbox: &Arc<Mailbox>) {
        self.staging.absorb(staging);
        self.proxy.add_gpu(mailbox);
    }

    /// Wakes a sleeping progress thread.
    pub(crate) fn bell(&self) -> EventBell {
        self.inbox.bell.clone()
    }

    /// Readable whenever a sleeping progress thread should look.
    pub(crate) fn events(&self) -> Arc<OwnedFd> {
        Arc::clone(&self.events.epoll)
    }

    /// Dials the rank if this is the first use of it.
    pub(crate) fn send_control(&mut self, rank: usize, message: &ControlMessage) {
        if self.error_for(rank).is_none() {
            let peer = self.peers.meet(rank);
            peer.send(message);
            if !peer.is_open && !is_outsider(rank) {
                self.tell_control(Event::Needed(rank));
            }
        }
    }

    pub(crate) fn teams(&self) -> &Teams {
        &self.teams
    }

    /// Sends what `change` has to tell other members.
    pub(crate) fn with_teams<T>(&mut self, change: impl FnOnce(&mut Teams) -> T) -> T {
        let outcome = change(&mut self.teams);
        for Letter { rank, team, message, after } in self.teams.take_outbox() {
            let message = ControlMessage::Team(team, message);
            match after {
                Some(flow) => self.send_control_after(rank, flow, message),
                None => self.send_control(rank, &message),
            }
        }
        outcome
    }

    fn new_link(&mut self, rank: usize, pipe: AnyPipe) -> Box<Link> {
        let mut link = Box::new(Link::new(pipe));
        link.set_waker(self.interface.waker(rank));
        self.active.count_link(link.transport(), 1);
        link
    }

    fn add_link(&mut self, rank: usize, pipe: AnyPipe) -> Result<(), NoLink> {
        if let Some(Err(error)) = pipe.socket().map(|socket| self.events.watch(socket, rank)) {
            return Err(NoLink::Shortage(format!("cannot watch the connection: {error}")));
        }
        tracing::debug!("rank {} reaches {} over {}", self.me, Party(rank), pipe.transport());
        self.linked.push(rank);
        let link = self.new_link(rank, pipe);
        let peer = self.peers.meet(rank);
        peer.connection = Connection::Linked(link);
        peer.is_open = false;
        Ok(())
    }

    fn remove_link(&mut self, rank: usize) -> Option<Box<Link>> {
        // An outsider has been heard out, unless it is this end that stops listening.
        if !is_outsider(rank) {
            self.take_last_operations(rank);
        }
        let mut link = self.peers.get_mut(&rank)?.take_link()?;
        // The last control messages are worth one try.
        let _ = link.dispatch(true, &mut self.staging);
        if let Some(socket) = link.pipe().socket() {
            self.events.forget(socket);
        }
        self.active.count_link(link.transport(), -1);
        self.linked.retain(|&linked| linked != rank);
        Some(link)
    }

    pub(crate) fn is_copying(&self) -> bool {
        self.staging.is_busy()
    }

    fn is_eager(&self, now: Instant) -> bool {
        self.pace.expects_network() || self.is_copying() || self.expects_request(now)
    }

    /// Whether a waiting thread should poll without a pause. A busy ring is no reason to read sockets.
    pub(crate) fn wants_polling(&self, now: Instant) -> bool {
        self.pace.expects_rings() || self.is_eager(now)
    }

    /// Does what there is to do, looking at sockets only as often as they are worth a system call.
    pub(crate) fn poll(&mut self, now: Instant) -> bool {
        self.pace.advance_to(now);
        self.promptness.end();
        let (has_tcp, needs_events) = (self.active.has_tcp(), self.active.needs_events());
        let is_due = (has_tcp || needs_events) && self.pace.takes_socket_turn(has_tcp && self.is_eager(now));
        self.run(now, is_due && needs_events, is_due && self.active.reads_tcp_directly())
    }

    pub(crate) fn poll_everything(&mut self, now: Instant) -> bool {
        self.pace.advance_to(now);
        self.run(now, true, false)
    }

    /// For a progress thread that has found the program away: polls everything, and says whether a link had work.
    pub(crate) fn catch_up(&mut self, now: Instant) -> bool {
        self.take_woken_links();
        let is_left_behind = |rank| {
            self.peers.get_mut(&rank).and_then(Peer::link).is_some_and(|link| link.has_lone_puts(FEW_BYTES))
        };
        if self.active.ranks().any(is_left_behind) {
            self.promptness.begin();
        }
        self.poll_everything(now) && self.pace.has_just_had_traffic()
    }

    /// Reads no socket and takes no event, so whatever work it finds still wakes a sleeping progress thread.
    pub(crate) fn poll_memory(&mut self, now: Instant) -> bool {
        self.pace.advance_to(now);
        let progress = self.serve_active_links(false);
        if progress {
            self.tell_waiters_of_work();
        }
        progress
    }

    #[inline]
    fn tell_waiters_of_work(&mut self) {
        self.busy_turns += 1;
        self.interface.alarm.ring();
    }

    fn run(&mut self, now: Instant, wants_events: bool, read_tcp: bool) -> bool {
        if self.pace.takes_events_turn(wants_events) {
            self.events.collect(&self.interface, |rank| {
                if let Some(peer) = self.peers.get_mut(&rank) {
                    peer.readable = true;
                    if let Some(link) = peer.link() {
                        link.wake();
                    }
                }
            });
        }
        if self.inbox.has_any() {
            self.read_notices();
        }
        let mut progress = self.staging.poll(now).unwrap_or_else(|cause| {
            self.abandon(format!("its GPU failed: {cause}"), Error::system("copy to or from the GPU", cause));
            true
        });
        progress |= self.serve_active_links(read_tcp);
        progress |= self.run_chains_and_streams(now);
        // After that, so that a stream learns how its starts went before their chains are forgotten.
        progress |= self.review_chains();
        if self.endpoint.has_work() {
            progress |= self.serve_endpoint();
        }
        if self.last_words.holds_messages() {
            progress |= self.send_held_messages();
        }
        if !self.closing.is_empty() {
            progress |= self.close_imports(CLOSING_A_TURN);
        }
        if now >= self.control.next_timer() {
            self.run_timers(now);
            progress = true;
        }
        if progress {
            self.tell_waiters_of_work();
        }
        (!self.last_words.holds_messages() && self.settle()) || progress
    }

    /// They share a flow, so they take turns at being first to its room.
    fn run_chains_and_streams(&mut self, now: Instant) -> bool {
        if self.streams_go_first && self.serve_gpus(now) {
            self.streams_go_first = false;
            // The streams have to hear of the starts that this issues.
            if self.run_chains() {
                self.serve_gpus(now);
            }
            return true;
        }
        self.streams_go_first = self.run_chains();
        self.serve_gpus(now) || self.streams_go_first
    }

    fn serve(&mut self, rank: usize, read_tcp: bool) -> bool {
        let Some(peer) = self.peers.get_mut(&rank) else { return false };
        let readable = std::mem::take(&mut peer.readable);
        let Some(link) = peer.link() else { return false };
        if link.is_in_outage() {
            return self.serve_outage(rank);
        }
        let transport = link.transport();
        if rank == self.me && link.is_at_rest() && link.pipe().arm() {
            return false;
        }
        if readable {
            link.pipe().tend_socket();
        }
        // What was left to share a write has waited enough, and a read would cost it a system call.
        let wrote = link.write_waiting();
        let reads = transport != Transport::Tcp || read_tcp || readable || link.is_stalled();
        let mut outcome = if reads { link.receive(&self.regions, &mut self.staging) } else { Ok(false) };
        if transport == Transport::Shm && outcome == Ok(true) {
            let mut again = (1..RING_READS).map(|_| link.receive(&self.regions, &mut self.staging));
            outcome = again.find(|read| *read != Ok(true)).unwrap_or(Ok(true)).map(|_| true);
        }
        if outcome == Ok(true) {
            self.promptness.count_answer();
        }
        // Control messages come first even from a broken link: its last one may say that the peer has left.
        if link.has_mail() {
            outcome = self.read_control(rank).and(outcome);
        }
        let outcome = outcome.and_then(|received| match self.peers.get_mut(&rank).and_then(Peer::link) {
            Some(link) => Ok(link.transmit(&mut self.staging)? || received || wrote),
            None => Ok(true),
        });
        let progress = outcome.unwrap_or_else(|broken| {
            self.link_broke(rank, broken);
            true
        });
        if progress {
            self.pace.count_traffic(transport);
        }
        progress
    }

    fn read_control(&mut self, rank: usize) -> Result<(), Broken> {
        // First, since a control message may say that their sender has gone.
        self.collect_messages(rank)?;
        while let Some(bytes) = self.peers.get_mut(&rank).and_then(Peer::link).and_then(Link::next_control) {
            let unreadable = || Broken::protocol("a control message cannot be read");
            match ControlMessage::decode(&bytes).ok_or_else(unreadable)? {
                ControlMessage::Membership(message) => self.receive_membership(rank, message),
                _ if self.peers.get(&rank).is_some_and(|peer| !peer.is_open) => {
                    return Err(Broken::protocol("it has not opened the link"));
                }
                ControlMessage::Attach { token, region } => self.grant(rank, token, region),
                ControlMessage::Attached { token, grant } => {
                    self.take_grant(ImportId { rank, token }, grant)?
                }
                ControlMessage::Retire { region } => self.close_imports_of(rank, region),
                ControlMessage::Unmapped { region } => self.leftovers.take_unmapped(rank, region),
                ControlMessage::Detach { region, is_mapped } => self.take_detach(rank, region, is_mapped),
                ControlMessage::Received { weight } => self.take_credit(rank, weight),
                ControlMessage::Team(..) if is_outsider(rank) => {
                    return Err(Broken::protocol("it is in no team"));
                }
                ControlMessage::Team(team, message) => {
                    self.with_teams(|teams| teams.receive(rank, team, message))
                }
            }
        }
        Ok(())
    }

    /// How long the progress thread may sleep, if only an event or the clock can bring more work.
    pub(crate) fn prepare_to_sleep(&mut self, now: Instant) -> Option<Duration> {
        if self.expects_request(now) || self.proxy.is_waited_on() {
            return None;
        }
        // A completion that came before the arming raises no event.
        let is_idle = !self.is_copying()
            && self.arm_links()
            && !self.run(now, false, false)
            && !self.close_imports(usize::MAX)
            && !self.release_all_regions()
            && !self.interface.has_woken()
            && !self.has_deferred();
        let longest = if self.proxy.has_served_streams() { MAILBOX_EVERY } else { Duration::MAX };
        let longest = longest.min(self.interface.longest_sleep(now));
        is_idle.then(|| self.control.next_timer().saturating_duration_since(now).min(longest))
    }
}
