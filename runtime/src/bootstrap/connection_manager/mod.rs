//! Connections between pairs of ranks, made on first use.
//!
//! A pair may have several connections under way: both ranks may dial, each at several addresses. Two rules
//! leave exactly one. A dialler offers only the winner of its own race. And the lower rank decides: it
//! takes the first connection that it can offer or is offered, and offers or accepts no other.
//!
//! One thread, asleep unless somebody calls, runs the acceptor. Each dial, and each caller that has proved
//! itself, gets a thread until the handler is done with it.

mod meeting;

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle, Scope};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use persica_kernel_shim::limits;
use persica_kernel_shim::process::without_signals;
use rustix::event::{EventfdFlags, eventfd};
use serde::{Deserialize, Serialize};
use socket2::{SockAddr, Socket};

use super::acceptor::Acceptor;
use super::call::{Failures, call};
use super::channel::Cancel;
use super::replacement::FurtherSockets;
use super::{Address, Channel, Directory, Listeners, Replacement, Unreached};
use crate::base::clock::Instant;
use crate::base::party::{Party, is_outsider};
use crate::{Error, Result};

/// Enough for a handler that calls into a NIC's driver.
const STACK_SIZE: usize = 512 << 10;

/// How many callers an endpoint keeps waiting while they prove themselves.
const CALLERS_OF_AN_ENDPOINT: usize = 1024;

/// How often a rank is called again when its acceptor is too crowded, and the pause before each.
const REDIALS: usize = 5;
const PAUSE: Duration = Duration::from_millis(50);

thread_local! {
    static IS_CONNECTION_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Takes over the connections that a [`ConnectionManager`] makes. It is called on the connection manager's threads.
pub(crate) trait ConnectionHandler: Send + Sync {
    /// The one connection to `peer`, whichever rank dialled. This may block while it talks on the channel.
    fn connected(&self, peer: usize, channel: Channel);

    /// A further connection from `peer`, for one of its dedicated workers. By default it is closed.
    fn guest_connected(&self, _peer: usize, _worker: u32, _channel: Channel) {}

    /// How a [`Dialler::replace`] has gone.
    fn called_again(&self, _peer: usize, _call: Replacement, _channel: Result<Channel, Unreached>) {}

    /// The other end of such a call.
    fn answered_again(&self, _peer: usize, _call: Replacement, _channel: Channel) {}

    /// A dial has failed. The pair is as it was before, so either rank may still dial.
    fn unreachable(&self, peer: usize, why: NoLink);
}

/// Why a pair has no link, which decides who the job goes on without.
#[derive(Clone, Debug)]
pub(crate) enum NoLink {
    /// This rank has run out of something that a link needs.
    Shortage(String),
    /// The fault is the peer's, for all that this rank can tell.
    Peer(String),
}

/// Makes and answers calls until it is dropped.
pub(crate) struct ConnectionManager {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    directory: Arc<Directory>,
    timeout: Duration,
    state: Mutex<State>,
    /// Notified when a pair is connected, and on cancellation.
    settled: Condvar,
    /// Rung when there are dials to start.
    bell: OwnedFd,
    cancel: Arc<Cancel>,
    further: FurtherSockets,
}

struct State {
    lines: Vec<Line>,
    /// Dials that have no thread yet, each with its deadline.
    requested: Vec<(usize, Instant, Option<Replacement>)>,
    /// How many calls for replacements this rank has made.
    replacements: u64,
    /// Why calls cannot be answered, for as long as that lasts.
    accept_failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Line {
    Idle,
    Dialling,
    Connected,
}

/// The dialler's word that this connection won its race, and what it is for.
#[derive(Serialize, Deserialize)]
enum Purpose {
    /// The pair's one link. If the callee is the lower rank, it answers whether it takes this connection.
    Pair,
    /// The link of one of the dialler's dedicated workers.
    Guest { worker: u32 },
    /// To take the place of a link's connection. The caller numbers such calls.
    Replacement { call: Replacement, number: u64 },
    /// One more socket for that call.
    Further { number: u64, place: u8 },
    /// The one link of two endpoints.
    Meeting { address: Box<Address>, number: usize },
}

/// Lets a thread of the program make connections of its own.
#[derive(Clone)]
pub(crate) struct Dialler(Arc<Shared>);

impl Dialler {
    /// Blocks for up to the timeout.
    pub(crate) fn call_as_guest(&self, peer: usize, worker: u32) -> Result<Channel, NoLink> {
        let Self(shared) = self;
        let socket = shared.reach(peer, Instant::now() + shared.timeout);
        let socket = socket.map_err(|failures| NoLink::Peer(failures.to_string()))?;
        let mut channel = shared.channel(socket, shared.timeout);
        channel.send(&Purpose::Guest { worker }).map_err(|error| NoLink::Peer(limits::describe(&error)))?;
        Ok(channel)
    }

    /// Has `peer` called for a link that exists. The handler hears how it went.
    pub(crate) fn replace(&self, peer: usize, call: Replacement, patience: Duration) {
        self.0.request(peer, patience, Some(call));
    }
}

impl ConnectionManager {
    pub(crate) fn start(
        directory: Arc<Directory>,
        listeners: Listeners,
        timeout: Duration,
        handler: Arc<dyn ConnectionHandler>,
    ) -> Result<Self> {
        let failed = |error| Error::io("start accepting connections", &error);
        let callers =
            if directory.own_address().is_some() { CALLERS_OF_AN_ENDPOINT } else { directory.size() };
        let acceptor = Acceptor::new(listeners.sockets, directory.identity(), callers, timeout);
        let shared = Arc::new(Shared::new(directory, timeout).map_err(failed)?);
        if callers == 1 {
            return Ok(Self { shared, thread: None });
        }
        let theirs = Arc::clone(&shared);
        let serve = move || {
            IS_CONNECTION_THREAD.set(true);
            thread::scope(|scope| theirs.serve(acceptor, &*handler, scope));
        };
        let thread = without_signals(|| builder("persica-accept").spawn(serve));
        Ok(Self { shared, thread: Some(thread.map_err(failed)?) })
    }

    /// Has `rank` called, unless the pair is connected or being connected. The handler hears how it went,
    /// within the timeout. This rank itself, and one that does not exist, are never called.
    pub(crate) fn dial(&self, rank: usize) {
        let mut state = self.shared.state.lock();
        if rank != self.shared.directory.rank() && state.lines.get(rank) == Some(&Line::Idle) {
            state.lines[rank] = Line::Dialling;
            state.requested.push((rank, Instant::now() + self.shared.timeout, None));
            self.shared.ring();
        }
    }

    pub(crate) fn dialler(&self) -> Dialler {
        Dialler(Arc::clone(&self.shared))
    }

    /// The pair's connection has come to nothing, so either rank may dial again.
    pub(crate) fn forget(&self, rank: usize) {
        if let Some(line) = self.shared.state.lock().lines.get_mut(rank) {
            *line = Line::Idle;
        }
    }

    /// Why calls go unanswered, if they have since the last one that got through.
    pub(crate) fn accept_failure(&self) -> Option<String> {
        self.shared.state.lock().accept_failure.clone()
    }
}

impl Drop for ConnectionManager {
    fn drop(&mut self) {
        self.shared.cancel.set();
        // Taking the lock waits for a thread that has seen the flag clear to fall asleep.
        drop(self.shared.state.lock());
        self.shared.settled.notify_all();
        self.shared.further.wake_all();
        // A handler may drop the last reference to our owner, and a thread cannot wait for itself.
        if let Some(thread) = self.thread.take().filter(|_| !IS_CONNECTION_THREAD.get()) {
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn new(directory: Arc<Directory>, timeout: Duration) -> io::Result<Self> {
        let lines = vec![Line::Idle; directory.size()];
        Ok(Self {
            state: Mutex::new(State { lines, requested: Vec::new(), replacements: 0, accept_failure: None }),
            directory,
            timeout,
            settled: Condvar::new(),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            cancel: Arc::new(Cancel::new()?),
            further: FurtherSockets::default(),
        })
    }

    fn request(&self, peer: usize, patience: Duration, replacement: Option<Replacement>) {
        self.state.lock().requested.push((peer, Instant::now() + patience, replacement));
        self.ring();
    }

    fn ring(&self) {
        // This fails only if the counter is full, and then the bell is ringing anyway.
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    fn serve<'a>(
        &'a self,
        mut acceptor: Acceptor,
        handler: &'a dyn ConnectionHandler,
        scope: &'a Scope<'a, '_>,
    ) {
        while !self.cancel.is_set() {
            let admitted = match acceptor.wait(&[self.bell.as_fd(), self.cancel.as_fd()], None) {
                Ok(news) => news.admitted,
                Err(error) => {
                    self.record_accept_failure(format!(
                        "cannot accept a connection: {}",
                        limits::describe(&error)
                    ));
                    self.cancel.sleep(PAUSE);
                    Vec::new()
                }
            };
            for (peer, socket) in admitted {
                match spawn(scope, move || self.answer(peer, socket, handler)) {
                    Ok(()) => self.state.lock().accept_failure = None,
                    Err(error) => {
                        self.record_accept_failure(format!(
                            "cannot start a thread to answer a call: {}",
                            limits::describe(&error)
                        ));
                    }
                }
            }

            // The bell is silenced first, so a dial that misses this round rings for the next.
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
            let requested = std::mem::take(&mut self.state.lock().requested);
            for (peer, deadline, replacement) in requested {
                if let Some(call) = replacement {
                    let work =
                        move || handler.called_again(peer, call, self.call_again(peer, call, deadline));
                    if spawn(scope, work).is_err() {
                        handler.called_again(peer, call, Err(Unreached::Unanswered));
                    }
                } else if let Err(error) = spawn(scope, move || self.dial(peer, deadline, handler)) {
                    let cause = limits::explain("start a thread", error).to_string();
                    self.give_up(peer, NoLink::Shortage(cause), handler);
                }
            }
        }
    }

    fn record_accept_failure(&self, cause: String) {
        if self.state.lock().accept_failure.replace(cause.clone()).is_none() {
            tracing::warn!("{cause}");
        }
    }

    fn answer(&self, peer: usize, socket: Socket, handler: &dyn ConnectionHandler) {
        let mut channel = self.channel(socket, self.timeout);
        let is_endpoint = self.directory.own_address().is_some();
        match channel.receive() {
            Ok(Purpose::Meeting { address, number }) if is_endpoint => {
                return self.answer_outsider((*address, number), channel, handler);
            }
            // An endpoint's secret gives no way to the links of a job.
            _ if peer == self.directory.rank() || is_outsider(peer) != is_endpoint => return,
            Ok(Purpose::Pair) => {}
            Ok(Purpose::Guest { worker }) => return handler.guest_connected(peer, worker, channel),
            Ok(Purpose::Replacement { call, number }) => {
                return self.answer_again(peer, call, number, channel, handler);
            }
            Ok(Purpose::Further { number, place }) => {
                return self.further.hand_in((peer, number, place), channel, self.timeout, &self.cancel);
            }
            Ok(Purpose::Meeting { .. }) | Err(_) => return,
        }
        let taken = self.claim(peer);
        if self.directory.goes_first(peer) {
            // If this fails, the handler finds the channel broken.
            let _ = channel.send(&taken);
        }
        if taken {
            handler.connected(peer, channel);
        }
    }

    fn call_again(&self, peer: usize, call: Replacement, deadline: Instant) -> Result<Channel, Unreached> {
        let number = {
            let mut state = self.state.lock();
            state.replacements += 1;
            state.replacements
        };
        let unreached = |failures| Unreached::of(&failures, self.directory.proven_address(peer).as_ref());
        let socket = self.call(peer, &self.directory.tcp_addresses(peer), deadline).map_err(unreached)?;
        let address = [socket.peer_addr().map_err(|_| Unreached::Unanswered)?];
        let mut channel = self.channel(socket, self.timeout);
        for place in 1..call.sockets {
            let socket = self.call(peer, &address, Instant::now() + self.timeout).map_err(unreached)?;
            let mut further = self.channel(socket, self.timeout);
            further.send(&Purpose::Further { number, place }).map_err(|_| Unreached::Unanswered)?;
            channel.further.push(further.into_socket());
        }
        channel.send(&Purpose::Replacement { call, number }).map_err(|_| Unreached::Unanswered)?;
        Ok(channel)
    }

    fn answer_again(
        &self,
        peer: usize,
        call: Replacement,
        number: u64,
        mut channel: Channel,
        handler: &dyn ConnectionHandler,
    ) {
        // They were all made before this one spoke, so only a reset keeps one away for long.
        let deadline = Instant::now() + self.timeout / 8;
        for place in 1..call.sockets {
            let Some(further) = self.further.take((peer, number, place), deadline, &self.cancel) else {
                return;
            };
            channel.further.push(further.into_socket());
        }
        handler.answered_again(peer, call, channel);
    }

    fn dial(&self, peer: usize, deadline: Instant, handler: &dyn ConnectionHandler) {
        if is_outsider(peer) {
            return self.call_outsider(peer, deadline, handler);
        }
        // Every rank hears this cause, so it names both ends.
        let (me, host) = (self.directory.rank(), self.directory.host_name(peer));
        let unreachable =
            |cause: &str| NoLink::Peer(format!("rank {me} cannot connect to it on {host} ({cause})"));
        let unreached = |failures: Failures| match failures.shortage() {
            Some(shortage) => NoLink::Shortage(shortage.to_string()),
            None => unreachable(&failures.to_string()),
        };
        let offered = self.reach(peer, deadline).map_err(unreached).and_then(|socket| {
            let mut channel = self.channel(socket, deadline.saturating_duration_since(Instant::now()));
            let taken =
                self.offer(peer, &mut channel).map_err(|error| unreachable(&limits::describe(&error)))?;
            channel.timeout = self.timeout;
            Ok(taken.then_some(channel))
        });
        match offered {
            Ok(Some(channel)) => handler.connected(peer, channel),
            Ok(None) => {
                let pending =
                    |state: &mut State| state.lines[peer] == Line::Dialling && !self.cancel.is_set();
                deadline.wait_while(&self.settled, &mut self.state.lock(), pending);
                self.give_up(
                    peer,
                    unreachable("it chose a connection of its own, which never arrived"),
                    handler,
                );
            }
            Err(why) => self.give_up(peer, why, handler),
        }
    }

    /// The Unix socket stays out of the race: on a busy host TCP could win it, and cost the pair its
    /// shared memory.
    fn reach(&self, peer: usize, deadline: Instant) -> Result<Socket, Failures> {
        if let Some(address) = self.directory.local_address(peer) {
            match self.call(peer, &[address], deadline) {
                Err(failures) if Instant::now() < deadline && !self.cancel.is_set() => {
                    tracing::debug!("{} is not on this host ({failures})", Party(peer));
                }
                outcome => return outcome,
            }
        }
        self.call(peer, &self.directory.tcp_addresses(peer), deadline)
    }

    fn call(&self, peer: usize, addresses: &[SockAddr], deadline: Instant) -> Result<Socket, Failures> {
        let (me, callee) = self.directory.credentials(peer);
        let attempt = || call(&me, callee, addresses, deadline, Some(&self.cancel));
        for _ in 0..REDIALS {
            match attempt() {
                Err(failures) if failures.is_busy() && Instant::now() + PAUSE < deadline => {
                    self.cancel.sleep(PAUSE);
                }
                outcome => return outcome,
            }
        }
        attempt()
    }

    /// Whether this connection, which we dialled, becomes the pair's.
    fn offer(&self, peer: usize, channel: &mut Channel) -> io::Result<bool> {
        if !self.directory.goes_first(peer) {
            channel.send(&Purpose::Pair)?;
            return Ok(channel.receive::<bool>()? && self.claim(peer));
        }
        let taken = self.claim(peer);
        if taken {
            // If this fails, the handler finds the channel broken.
            let _ = channel.send(&Purpose::Pair);
        }
        Ok(taken)
    }

    /// Marks the pair as connected. True for the one caller that is to tell the handler.
    fn claim(&self, peer: usize) -> bool {
        let before =
            self.state.lock().lines.get_mut(peer).map(|line| std::mem::replace(line, Line::Connected));
        self.settled.notify_all();
        matches!(before, Some(Line::Idle | Line::Dialling)) && !self.cancel.is_set()
    }

    /// Reports a failed dial, unless the peer's own has connected the pair meanwhile.
    fn give_up(&self, peer: usize, why: NoLink, handler: &dyn ConnectionHandler) {
        if is_outsider(peer) {
            return handler.unreachable(peer, why);
        }
        let mut state = self.state.lock();
        if state.lines[peer] == Line::Dialling && !self.cancel.is_set() {
            state.lines[peer] = Line::Idle;
            drop(state);
            handler.unreachable(peer, why);
        }
    }

    fn channel(&self, socket: Socket, timeout: Duration) -> Channel {
        Channel::new(socket, timeout, Some(Arc::clone(&self.cancel)))
    }
}

fn builder(name: &str) -> thread::Builder {
    thread::Builder::new().name(name.into()).stack_size(STACK_SIZE)
}

fn spawn<'a>(scope: &'a Scope<'a, '_>, work: impl FnOnce() + Send + 'a) -> io::Result<()> {
    let work = || {
        IS_CONNECTION_THREAD.set(true);
        work();
    };
    builder("persica-connect").spawn_scoped(scope, work).map(drop)
}
