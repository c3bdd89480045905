//! [`Pipe`] on libfabric.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;

use super::Connection;
use super::ending::Ending;
use super::link::{Far, Link};
use super::rma::Transfers;
use super::wire::Wire;
use crate::Transport;
use crate::transport::{Broken, Pipe, Remains, Rma, Waker};

/// A peer with no wait descriptor naps for longer the longer it sees no traffic, and it does not see reads and writes.
/// So while those go on, it gets an empty message this often.
const NUDGE_EVERY: Duration = Duration::from_millis(2);

pub(crate) struct FabricPipe {
    pub(super) connection: Connection,
    pub(super) transfers: Transfers,
    /// When the peer was last nudged, and how far the requests had got.
    nudged: (Instant, u64),
    has_failed: bool,
    socket: OwnedFd,
    ending: Ending,
}

impl FabricPipe {
    pub(crate) fn new(connection: Connection, socket: OwnedFd) -> Self {
        let transfers = Transfers::new(connection.port.domain.terms());
        let nudged = (Instant::now(), 0);
        let mut pipe =
            Self { connection, transfers, nudged, has_failed: false, socket, ending: Ending::default() };
        pipe.look(|_| ());
        pipe
    }

    /// Lets `look` at the link, and brings this end's copy of its counts up to date.
    #[inline]
    pub(super) fn look<T: Default>(&mut self, look: impl FnOnce(&mut Link) -> T) -> T {
        let mut state = self.connection.port.lock();
        let Some(link) = state.links.get_mut(&self.connection.id) else { return T::default() };
        let seen = look(link);
        (self.transfers.posted, self.transfers.completed) =
            (link.requests.posted(), link.requests.completed());
        self.has_failed = link.failure.is_some();
        seen
    }

    /// A failure gives the default, and wakes the link to report it.
    #[inline]
    pub(super) fn post<T: Default>(
        &self,
        post: impl FnOnce(&mut Link, &mut Wire, Far) -> Result<T, String>,
    ) -> T {
        self.connection.port.lock().post(self.connection.id, post)
    }

    /// Requests fail when the peer's process ends, and that is the better cause.
    #[cold]
    fn failure(&mut self) -> Broken {
        self.ending.listen(&self.socket);
        match self.look(|link| link.failure.clone()).filter(|_| !self.ending.has_begun()) {
            Some(cause) => Broken::Failed(format!("libfabric failed on the way to it: {cause}")),
            None => Broken::HungUp,
        }
    }

    fn nudge(&mut self) {
        let (now, progress) = (Instant::now(), self.transfers.posted + self.transfers.completed);
        // Nudges must not pile up at a peer that is stopped.
        if progress != self.nudged.1 && now - self.nudged.0 >= NUDGE_EVERY {
            self.nudged = (now, progress);
            self.post(Link::send_header);
        }
    }
}

impl Pipe for FabricPipe {
    fn transport(&self) -> Transport {
        Transport::Libfabric
    }

    fn remains(&self) -> Option<Remains> {
        let (port, id) = (Arc::clone(&self.connection.port), self.connection.id);
        Some(Box::new(move || port.has_transfers_of(id)))
    }

    fn reserve(&mut self) {
        self.transfers.reserve();
        self.look(Link::reserve);
    }

    fn set_waker(&mut self, waker: &Waker) {
        self.look(|link| link.waker = Some(waker.clone()));
    }

    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
        Ok(self.post(|link, wire, far| link.send(wire, far, pieces)))
    }

    fn commit(&mut self) -> Result<(), Broken> {
        if self.connection.peer_naps && self.transfers.completed < self.transfers.posted {
            self.nudge();
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<bool, Broken> {
        let (has_news, has_chores) =
            self.look(|link| (std::mem::take(&mut link.has_news), link.has_chores()));
        if has_chores {
            self.post(Link::do_chores);
        }
        Ok(has_news)
    }

    /// A failure is reported here, after the messages that came before it.
    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        let (count, arrived) = self.look(|link| (link.stream.read(into), link.stream.arrived()));
        match count {
            _ if count > 0 || into.is_empty() => Ok(count),
            _ if self.ending.is_over(arrived) => Err(Broken::HungUp),
            _ if self.has_failed => match self.failure() {
                // The peer has closed the link, and its last messages are still on their way.
                Broken::HungUp if !self.ending.is_over(arrived) => Ok(0),
                broken => Err(broken),
            },
            _ => Ok(0),
        }
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn tend_socket(&mut self) {
        self.ending.listen(&self.socket);
        // What a process sent before it ended has to be read before the end of the stream is reported.
        self.connection.port.poll();
    }

    fn arm(&mut self) -> bool {
        let has_work = self.look(|link| link.has_news || link.has_chores() || link.stream.has_unread());
        !has_work && !self.has_failed && !self.ending.has_begun()
    }

    #[inline]
    fn rma(&mut self) -> Option<&mut dyn Rma> {
        Some(self)
    }
}

impl Drop for FabricPipe {
    fn drop(&mut self) {
        if !self.ending.has_begun() && !self.has_failed {
            let sent = self.look(|link| link.stream.sent());
            self.connection.port.lock().lingering.add(&self.socket, sent);
        }
    }
}
