//! A pipe that is a TCP socket.

mod striped;

use std::io::ErrorKind::WouldBlock;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::{self, Piece};

pub(super) use self::striped::StripedPipe;
use super::{Broken, Grade, Pipe};
use crate::Transport;

pub(super) struct TcpPipe {
    pub(super) socket: OwnedFd,
    pub(super) fallback_reason: String,
}

/// Reads a socket on which the end of the stream means that the peer is gone.
pub(super) fn receive(socket: &OwnedFd, into: Window<'_>) -> Result<usize, Broken> {
    count_of(socket::receive(socket.as_fd(), into), !into.is_empty())
}

fn receive_scattered(socket: &OwnedFd, into: &[Window<'_>]) -> Result<usize, Broken> {
    match into {
        [only] => receive(socket, *only),
        _ => count_of(
            socket::receive_scattered(socket.as_fd(), into),
            into.iter().any(|window| !window.is_empty()),
        ),
    }
}

#[inline]
fn count_of(received: std::io::Result<usize>, had_room: bool) -> Result<usize, Broken> {
    match received {
        Ok(0) if had_room => Err(Broken::HungUp),
        Err(error) if error.kind() == WouldBlock => Ok(0),
        result => Ok(result?),
    }
}

fn send(socket: &OwnedFd, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
    match socket::send(socket.as_fd(), pieces) {
        Err(error) if error.kind() == WouldBlock => Ok(0),
        result => Ok(result?),
    }
}

impl Pipe for TcpPipe {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn fallback_reason(&self) -> &str {
        &self.fallback_reason
    }

    fn grade(&self) -> Option<Grade> {
        Some(Grade { has_rma: false, lanes: 1 })
    }

    fn gains_from_more_sockets(&self) -> bool {
        let socket = socket2::SockRef::from(&self.socket);
        let ip = |address: std::io::Result<socket2::SockAddr>| Some(address.ok()?.as_socket()?.ip());
        ip(socket.local_addr()) != ip(socket.peer_addr())
    }

    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
        send(&self.socket, pieces)
    }

    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        receive(&self.socket, into)
    }

    fn receive_scattered(&mut self, into: &[Window<'_>]) -> Result<usize, Broken> {
        receive_scattered(&self.socket, into)
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }
}
