//! A pipe between two ranks of one host: a ring each way in one memfd, and a Unix socket that passes
//! descriptors, wakes a sleeping reader and tells when the peer is gone.

mod ring;

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use persica_kernel_shim::Window;
use persica_kernel_shim::memory::Mapping;
use persica_kernel_shim::socket::{self, Piece};

use self::ring::Ring;
use super::{Broken, Pipe, gather, total_len};
use crate::Transport;

const CAPACITY: usize = 256 << 10;

/// The most that moves in one call, so that the other side can work on it meanwhile.
const STRIDE: usize = CAPACITY / 4;

/// Counters lie this far apart, since processors fetch cache lines in pairs.
const SPACING: usize = 128;
const HEADER_LEN: usize = 4096;
const RING_LEN: usize = HEADER_LEN + CAPACITY;

pub(super) const FILE_LEN: usize = 2 * RING_LEN;
const _: () = assert!(FILE_LEN <= crate::memory::LEAST_SHARED);

pub(super) struct ShmPipe {
    socket: OwnedFd,
    mapping: Mapping,
    /// Which of the two rings this rank writes.
    side: usize,
    files: VecDeque<io::Result<OwnedFd>>,
    closed: bool,
}

impl ShmPipe {
    #[allow(unsafe_code)]
    pub(super) fn new(socket: OwnedFd, mapping: Mapping, is_lower_rank: bool) -> Self {
        mapping.leave_out_of_cores();
        // SAFETY: a child of fork neither runs nor drops its parent's workers, which own the pipes.
        unsafe { mapping.leave_out_of_children() };
        Self { socket, mapping, side: usize::from(is_lower_rank), files: VecDeque::new(), closed: false }
    }

    fn ring(&self, side: usize) -> Result<(Ring<'_>, Window<'_>), Broken> {
        let memory = self.mapping.window().skip(side * RING_LEN);
        let word =
            |index: usize| memory.word(index * SPACING).ok_or_else(|| Broken::protocol("a ring is short"));
        let ring = Ring {
            written: word(0)?,
            read: word(1)?,
            read_seen: word(2)?,
            asleep: word(3)?,
            capacity: CAPACITY,
        };
        Ok((ring, memory.skip(HEADER_LEN)))
    }
}

impl Pipe for ShmPipe {
    fn transport(&self) -> Transport {
        Transport::Shm
    }

    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
        let (ring, bytes) = self.ring(self.side)?;
        let count = ring.write(total_len(pieces).min(STRIDE), |range, before| {
            gather(bytes.skip(range.start).take(range.len()), pieces, before);
        });
        if count > 0 && ring.must_wake() {
            // A full socket wakes the peer anyway, and a closed one is noticed by reading.
            let _ = socket::send_byte(self.socket.as_fd(), 0, None);
        }
        Ok(count)
    }

    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        let (ring, bytes) = self.ring(1 - self.side)?;
        let count = ring.read(into.len().min(STRIDE), |range, before| {
            into.skip(before).copy_from(bytes.skip(range.start).take(range.len()));
        });
        if count == 0 && self.closed && !into.is_empty() { Err(Broken::HungUp) } else { Ok(count) }
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn tend_socket(&mut self) {
        while !self.closed {
            match socket::receive_files(self.socket.as_fd(), &mut self.files) {
                Ok(true) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Ok(false) | Err(_) => self.closed = true,
            }
        }
    }

    fn arm(&mut self) -> bool {
        self.ring(1 - self.side).is_ok_and(|(ring, _)| ring.may_sleep())
    }

    fn send_files(&mut self, files: &[BorrowedFd<'_>]) -> (usize, io::Result<()>) {
        let mut sent = 0;
        let outcome = files.chunks(socket::MAX_FILES).try_for_each(|batch| {
            socket::send_files(self.socket.as_fd(), batch).inspect(|()| sent += batch.len())
        });
        (sent, outcome)
    }

    fn take_file(&mut self) -> io::Result<OwnedFd> {
        self.tend_socket();
        self.files.pop_front().unwrap_or(Err(io::ErrorKind::NotFound.into()))
    }
}
