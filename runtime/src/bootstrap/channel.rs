//! An authenticated connection, for the few messages with which two ranks agree on how to go on.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use persica_kernel_shim::socket::{receive_byte, send_byte};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::Socket;

use super::wire::{self, Inbox};
use crate::base::clock::Instant;

/// A flag that can be polled. Once set, it stays set.
pub(super) struct Cancel {
    set: AtomicBool,
    event: OwnedFd,
}

impl Cancel {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { set: AtomicBool::new(false), event: eventfd(0, EventfdFlags::CLOEXEC)? })
    }

    pub(super) fn set(&self) {
        self.set.store(true, Ordering::Release);
        // This fails only if the counter is full, and then it is readable anyway.
        let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
    }

    pub(super) fn is_set(&self) -> bool {
        self.set.load(Ordering::Acquire)
    }

    /// Sleeps for `pause`, or less if the flag is set.
    pub(super) fn sleep(&self, pause: Duration) {
        if wire::readable([self.as_fd()], Some(Instant::now() + pause)).is_err() {
            std::thread::sleep(pause);
        }
    }
}

impl AsFd for Cancel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

/// A connection to one rank. Each call blocks, until the timeout or the drop of the connection manager at most.
///
/// Nothing is read ahead, so the socket can go on to carry another protocol.
pub(crate) struct Channel {
    socket: Socket,
    inbox: Inbox,
    pub(super) timeout: Duration,
    cancel: Option<Arc<Cancel>>,
    /// Connections between the same two ranks that have come with this one.
    pub(super) further: Vec<OwnedFd>,
}

impl Channel {
    pub(super) fn new(socket: Socket, timeout: Duration, cancel: Option<Arc<Cancel>>) -> Self {
        Self { socket, inbox: Inbox::default(), timeout, cancel, further: Vec::new() }
    }

    /// Whether this is a Unix socket, which can pass file descriptors.
    pub(crate) fn is_local(&self) -> bool {
        self.socket.local_addr().is_ok_and(|address| address.is_unix())
    }

    /// This end's address, if the connection is TCP.
    pub(crate) fn local_ip(&self) -> Option<IpAddr> {
        Some(self.socket.local_addr().ok()?.as_socket()?.ip().to_canonical())
    }

    pub(super) fn peer_ip(&self) -> Option<IpAddr> {
        Some(self.socket.peer_addr().ok()?.as_socket()?.ip().to_canonical())
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancel.as_ref().is_some_and(|cancel| cancel.is_set())
    }

    pub(crate) fn send<T: Serialize>(&mut self, message: &T) -> io::Result<()> {
        self.send_encoded(&wire::encode(message)?)
    }

    pub(super) fn send_encoded(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        self.persist(PollFlags::OUT, |channel| {
            bytes = &bytes[wire::send_some(&channel.socket, bytes)?..];
            Ok(bytes.is_empty().then_some(()))
        })
    }

    pub(crate) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.persist(PollFlags::IN, Self::try_receive)
    }

    /// The next message, if all of it has arrived.
    pub(super) fn try_receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.inbox.message(&self.socket)
    }

    /// With `None`, the other end's [`receive_fd`](Self::receive_fd) fails, and the two stay in step.
    pub(crate) fn send_fd(&mut self, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
        // TCP would send the byte and drop the descriptor without a word.
        if !self.is_local() {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "TCP cannot pass a file descriptor"));
        }
        self.persist(PollFlags::OUT, |channel| send_byte(channel.as_fd(), 0, fd).map(Some))
    }

    pub(crate) fn receive_fd(&mut self) -> io::Result<OwnedFd> {
        self.persist(PollFlags::IN, |channel| match receive_byte(channel.as_fd())? {
            Some((_, Some(fd))) => Ok(Some(fd)),
            Some((_, None)) => Err(io::Error::new(io::ErrorKind::InvalidData, "no file descriptor arrived")),
            None => Err(wire::hung_up()),
        })
    }

    /// Tells the other end that nothing more will be sent.
    pub(super) fn finish_sending(&self) -> io::Result<()> {
        self.socket.shutdown(std::net::Shutdown::Write)
    }

    pub(crate) fn take_further_sockets(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.further)
    }

    /// The socket, which does not block.
    pub(crate) fn into_socket(self) -> OwnedFd {
        self.socket.into()
    }

    /// Repeats `step` whenever the socket is ready for `interest`, until it gives a result.
    fn persist<T>(
        &mut self,
        interest: PollFlags,
        mut step: impl FnMut(&mut Self) -> io::Result<Option<T>>,
    ) -> io::Result<T> {
        let deadline = Instant::now() + self.timeout;
        while !self.is_cancelled() {
            match step(self) {
                Ok(Some(result)) => return Ok(result),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ if Instant::now() >= deadline => {
                    let problem = format!("the other end was silent for {:.1?}", self.timeout);
                    return Err(io::Error::new(io::ErrorKind::TimedOut, problem));
                }
                _ => {}
            }
            let mut fds = vec![PollFd::new(&self.socket, interest)];
            fds.extend(self.cancel.as_deref().map(|cancel| PollFd::new(cancel, PollFlags::IN)));
            wire::poll(&mut fds, Some(deadline))?;
        }
        Err(io::Error::new(io::ErrorKind::ConnectionAborted, "this rank is leaving the job"))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
