//! The pipe from a rank to itself, which lets its own regions be used like anyone's.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;

use super::{Broken, Pipe, gather, total_len};
use crate::Transport;

const CAPACITY: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Loopback {
    bytes: Vec<u8>,
    files: VecDeque<OwnedFd>,
}

impl Pipe for Loopback {
    fn transport(&self) -> Transport {
        Transport::Shm
    }

    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
        let before = self.bytes.len();
        self.bytes.resize(CAPACITY.min(before + total_len(pieces)), 0);
        Ok(gather(Window::from(&mut self.bytes[before..]), pieces, 0))
    }

    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        let count = into.write(&self.bytes);
        self.bytes.drain(..count);
        Ok(count)
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn arm(&mut self) -> bool {
        self.bytes.is_empty()
    }

    fn send_files(&mut self, files: &[BorrowedFd<'_>]) -> (usize, io::Result<()>) {
        let copies: io::Result<Vec<OwnedFd>> = files.iter().map(BorrowedFd::try_clone_to_owned).collect();
        (copies.as_ref().map_or(0, Vec::len), copies.map(|copies| self.files.extend(copies)))
    }

    fn take_file(&mut self) -> io::Result<OwnedFd> {
        self.files.pop_front().ok_or(io::ErrorKind::NotFound.into())
    }
}
