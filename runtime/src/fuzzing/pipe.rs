//! A pipe whose other end is the fuzzer.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;

use crate::Transport;
use crate::transport::{Broken, Pipe};

/// The pipe then stays full, so that a get of a gigabyte ends.
const CAPACITY: usize = 32 << 10;

#[derive(Clone)]
pub(crate) struct Script {
    transport: Transport,
    /// The most that one read delivers.
    fragment: usize,
    unread: Arc<Mutex<VecDeque<u8>>>,
    sent: Arc<Mutex<Vec<u8>>>,
}

impl Script {
    pub(crate) fn new(transport: Transport, fragment: usize) -> Self {
        Self { transport, fragment, unread: Arc::default(), sent: Arc::default() }
    }

    pub(crate) fn say(&self, bytes: &[u8]) {
        self.unread.lock().extend(bytes);
    }

    pub(crate) fn unread(&self) -> usize {
        self.unread.lock().len()
    }

    pub(crate) fn sent(&self) -> Vec<u8> {
        self.sent.lock().clone()
    }
}

impl Pipe for Script {
    fn transport(&self) -> Transport {
        self.transport
    }

    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
        let mut sent = self.sent.lock();
        let before = sent.len();
        for piece in pieces {
            let room = CAPACITY - sent.len();
            match *piece {
                Piece::Bytes(bytes) => sent.extend_from_slice(&bytes[..room.min(bytes.len())]),
                Piece::Window(window) => window.take(room).append_to(&mut sent),
            }
        }
        Ok(sent.len() - before)
    }

    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        let mut unread = self.unread.lock();
        let count = into.take(self.fragment).write(unread.as_slices().0);
        unread.drain(..count);
        Ok(count)
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
