//! Where connections wait until they have proved who they are.
//!
//! One thread serves them all and waits for none of them, so a stranger costs a descriptor and a few bytes,
//! and delays nobody. When the acceptor is full the oldest connection is dropped; a real rank calls again.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use persica_kernel_shim::limits;
use socket2::Socket;

use super::handshake::{Callee, Failure, Identity};
use super::listeners::Listener;
use super::wire;
use crate::base::clock::Instant;

/// Room for strangers, beyond a place for each rank.
pub(super) const SPARE_PLACES: usize = 64;

/// How many connections are accepted before those inside get a turn. Well below [`SPARE_PLACES`].
const BATCH: usize = 16;

pub(super) struct Acceptor {
    listeners: Vec<Listener>,
    me: Identity,
    capacity: usize,
    patience: Duration,
    /// Oldest first.
    pending: VecDeque<Incoming>,
}

struct Incoming {
    socket: Socket,
    handshake: Callee,
    expires: Instant,
    is_latecomer: bool,
}

/// What happened during one [`Acceptor::wait`].
pub(super) struct News {
    /// The connections that have proved themselves, each with the rank that it claims.
    pub(super) admitted: Vec<(usize, Socket)>,
    /// Which of the caller's own descriptors are readable.
    pub(super) readable: Vec<bool>,
}

impl Acceptor {
    pub(super) fn new(listeners: Vec<Listener>, me: Identity, ranks: usize, patience: Duration) -> Self {
        Self { listeners, me, capacity: ranks + SPARE_PLACES, patience, pending: VecDeque::new() }
    }

    /// Sleeps until something happens here or on one of `others`, or until the deadline, and deals with it.
    pub(super) fn wait(&mut self, others: &[BorrowedFd<'_>], deadline: Option<Instant>) -> io::Result<News> {
        let next_expiry = self.pending.front().map(|incoming| incoming.expires);
        let listeners = self.listeners.iter().map(|listener| &listener.socket);
        let sockets = listeners.chain(self.pending.iter().map(|incoming| &incoming.socket));
        let fds = others.iter().copied().chain(sockets.map(AsFd::as_fd));
        let mut readable = wire::readable(fds, deadline.into_iter().chain(next_expiry).min())?;
        let mut knocked = readable.split_off(others.len());
        let spoke = knocked.split_off(self.listeners.len());

        let admitted = self.hear_visitors(&spoke);
        // The listener for latecomers is the last, and may have just gone.
        knocked.truncate(self.listeners.len());
        // Those just admitted may be about to give their descriptors back, and must not be lost to an error.
        if admitted.is_empty() {
            for listener in (0..knocked.len()).filter(|&listener| knocked[listener]) {
                self.open_door(listener)?;
            }
        }
        Ok(News { admitted, readable })
    }

    /// Drops those who are still waiting, and gives back the last listener with its queue.
    pub(super) fn into_listener(mut self) -> Option<Socket> {
        self.listeners.pop().map(|listener| listener.socket)
    }

    fn hear_visitors(&mut self, spoke: &[bool]) -> Vec<(usize, Socket)> {
        let now = Instant::now();
        let mut admitted = Vec::new();
        for (mut incoming, &spoke) in std::mem::take(&mut self.pending).into_iter().zip(spoke) {
            match if spoke { incoming.handshake.advance(&incoming.socket, &self.me) } else { Ok(None) } {
                Ok(Some(rank)) => admitted.push((rank, incoming.socket)),
                Ok(None) if now < incoming.expires => self.pending.push_back(incoming),
                Ok(None) => tracing::debug!("dropped a silent connection from {}", incoming.origin()),
                Err(Failure::Successor) if incoming.is_latecomer && incoming.is_from_this_host() => {
                    self.listeners.pop_if(|listener| listener.is_for_latecomers).inspect(stop_listening);
                }
                Err(failure @ (Failure::Secret | Failure::Version(_))) => {
                    tracing::warn!("refused a connection from {}: {failure}", incoming.origin());
                }
                Err(failure) => tracing::debug!("dropped a connection from {}: {failure}", incoming.origin()),
            }
        }
        admitted
    }

    fn open_door(&mut self, listener: usize) -> io::Result<()> {
        for accepted in 0..BATCH {
            let socket = match wire::accept(&self.listeners[listener].socket) {
                Ok(socket) => socket,
                // Accept reports a shortage even if nobody is waiting, and only the first is known to be.
                Err(error) if accepted == 0 && wire::is_shortage(&error) => {
                    return self.pending.pop_front().map(drop).ok_or(error);
                }
                // A sandbox that refuses the call leaves the listener readable for ever.
                Err(error) if limits::is_forbidden(&error) => {
                    return Err(limits::explain("call accept4", error));
                }
                Err(_) => break,
            };
            if let Ok(handshake) = Callee::greet(&socket) {
                if self.pending.len() == self.capacity {
                    self.pending.pop_front();
                }
                self.pending.push_back(Incoming {
                    socket,
                    handshake,
                    expires: Instant::now() + self.patience,
                    is_latecomer: self.listeners[listener].is_for_latecomers,
                });
            }
        }
        Ok(())
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.listeners.iter().for_each(stop_listening);
    }
}

/// Closing is not enough: a child that is on its way to `exec` would keep the port for a moment.
fn stop_listening(listener: &Listener) {
    let _ = listener.socket.shutdown(std::net::Shutdown::Both);
}

impl Incoming {
    fn is_from_this_host(&self) -> bool {
        let ends = [self.socket.peer_addr(), self.socket.local_addr()];
        match ends.map(|end| Some(end.ok()?.as_socket()?.ip().to_canonical())) {
            [Some(theirs), Some(ours)] => theirs == ours || theirs.is_loopback(),
            _ => false,
        }
    }

    fn origin(&self) -> String {
        let address = self.socket.peer_addr().ok().and_then(|address| address.as_socket());
        address.map_or_else(|| "an unnamed socket".into(), |address| address.to_string())
    }
}
