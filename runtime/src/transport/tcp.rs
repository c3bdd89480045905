//! A pipe that is a TCP socket.

use std::io::ErrorKind::WouldBlock;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::{self, Piece};

use super::{Broken, Pipe};
use crate::Transport;

pub(super) struct TcpPipe {
    pub(super) socket: OwnedFd,
    pub(super) fallback_reason: String,
}

/// Reads a socket on which the end of the stream means that the peer is gone.
pub(super) fn receive(socket: &OwnedFd, into: Window<'_>) -> Result<usize, Broken> {
    match socket::receive(socket.as_fd(), into) {
        Ok(0) if !into.is_empty() => Err(Broken::HungUp),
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

    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
        match socket::send(self.socket.as_fd(), pieces) {
            Err(error) if error.kind() == WouldBlock => Ok(0),
            result => Ok(result?),
        }
    }

    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        receive(&self.socket, into)
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }
}
