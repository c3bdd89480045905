//! Where connections wait until they have proved who they are.
//!
//! One thread serves them all and waits for none of them, so a stranger costs a descriptor and a few bytes,
//! and delays nobody. When the acceptor is full the oldest connection is dropped; a real rank calls again.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use socket2::{Socket, Type};

use super::handshake::{Callee, Failure, Identity};
use super::wire;

/// Room for strangers, beyond a place for each rank.
pub(super) const SPARE_PLACES: usize = 64;

/// How many connections are accepted before those inside get a turn. Well below [`SPARE_PLACES`].
const BATCH: usize = 16;

pub(super) struct Acceptor {
    listeners: Vec<Socket>,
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
}

/// What happened during one [`Acceptor::wait`].
pub(super) struct News {
    /// The connections that have proved themselves, each with the rank that it claims.
    pub(super) admitted: Vec<(usize, Socket)>,
    /// Which of the caller's own descriptors are readable.
    pub(super) readable: Vec<bool>,
}

impl Acceptor {
    pub(super) fn new(listeners: Vec<Socket>, me: Identity, ranks: usize, patience: Duration) -> Self {
        Self { listeners, me, capacity: ranks + SPARE_PLACES, patience, pending: VecDeque::new() }
    }

    /// Sleeps until something happens here or on one of `others`, or until the deadline, and deals with it.
    pub(super) fn wait(&mut self, others: &[BorrowedFd<'_>], deadline: Option<Instant>) -> io::Result<News> {
        let next_expiry = self.pending.front().map(|incoming| incoming.expires);
        let sockets = self.listeners.iter().chain(self.pending.iter().map(|incoming| &incoming.socket));
        let fds = others.iter().copied().chain(sockets.map(AsFd::as_fd));
        let mut readable = wire::readable(fds, deadline.into_iter().chain(next_expiry).min())?;
        let mut knocked = readable.split_off(others.len());
        let spoke = knocked.split_off(self.listeners.len());

        let admitted = self.hear_visitors(&spoke);
        // Those just admitted may be about to give their descriptors back, and must not be lost to an error.
        if admitted.is_empty() {
            for listener in (0..knocked.len()).filter(|&listener| knocked[listener]) {
                self.open_door(listener)?;
            }
        }
        Ok(News { admitted, readable })
    }

    fn hear_visitors(&mut self, spoke: &[bool]) -> Vec<(usize, Socket)> {
        let now = Instant::now();
        let mut admitted = Vec::new();
        for (mut incoming, &spoke) in std::mem::take(&mut self.pending).into_iter().zip(spoke) {
            match if spoke { incoming.handshake.advance(&incoming.socket, &self.me) } else { Ok(None) } {
                Ok(Some(rank)) => admitted.push((rank, incoming.socket)),
                Ok(None) if now < incoming.expires => self.pending.push_back(incoming),
                Ok(None) => tracing::debug!("dropped a silent connection from {}", incoming.origin()),
                Err(failure @ (Failure::Secret | Failure::Version(_))) => {
                    tracing::warn!("refused a connection from {}: {failure}", incoming.origin());
                }
                Err(failure) => tracing::debug!("dropped a connection from {}: {failure}", incoming.origin()),
            }
        }
        admitted
    }

    fn open_door(&mut self, listener: usize) -> io::Result<()> {
        // Socket types and the flags of accept4 share their bits.
        let flags = Type::from(0).nonblocking().cloexec().into();
        for accepted in 0..BATCH {
            let socket = match self.listeners[listener].accept4(flags) {
                Ok((socket, _)) => socket,
                // Accept reports a shortage even if nobody is waiting, and only the first is known to be.
                Err(error) if accepted == 0 && wire::is_shortage(&error) => {
                    return self.pending.pop_front().map(drop).ok_or(error);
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
                });
            }
        }
        Ok(())
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        // Closing is not enough: a child that the program has forked would keep the listeners open.
        for listener in &self.listeners {
            let _ = listener.shutdown(std::net::Shutdown::Both);
        }
    }
}

impl Incoming {
    fn origin(&self) -> String {
        let address = self.socket.peer_addr().ok().and_then(|address| address.as_socket());
        address.map_or_else(|| "an unnamed socket".into(), |address| address.to_string())
    }
}
