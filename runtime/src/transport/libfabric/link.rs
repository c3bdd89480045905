//! One link's share of an endpoint: its stream of messages, and its reads and writes.

use std::collections::VecDeque;

use persica_kernel_shim::libfabric::{Operation, Peer, Remote};
use persica_kernel_shim::socket::Piece;

use super::requests::Requests;
use super::rma::DEPTH;
use super::stream::{HEADER_LEN, Stream};
use super::wire::{BUFFERS_A_LINK, Cargo, MESSAGE_LEN, Owner, Wire};
use crate::memory::Extent;
use crate::transport::{Waker, gather, total_len};

/// The other end.
#[derive(Clone, Copy)]
pub(super) struct Far {
    pub(super) peer: Peer,
    /// What it calls this link.
    pub(super) link: u64,
    pub(super) sink: Remote,
}

/// A request that makes a NIC read from a GPU, after which kernels there see what that NIC has written.
pub(super) enum GpuFlush {
    /// Reads this byte of the peer's.
    Theirs(Remote),
    /// Writes this byte of this rank's to the peer.
    Ours(Extent),
}

#[derive(Default)]
pub(super) struct Link {
    pub(super) id: u64,
    /// Known once the two ends have met.
    pub(super) far: Option<Far>,
    pub(super) stream: Stream,
    pub(super) requests: Requests,
    /// Each has its number, and starts when all requests before it have completed.
    gpu_flushes: VecDeque<(u64, GpuFlush)>,
    buffers_in_use: usize,
    /// The first. The link posts nothing after it.
    pub(super) failure: Option<String>,
    pub(super) has_news: bool,
    pub(super) waker: Option<Waker>,
}

impl Link {
    pub(super) fn new(id: u64) -> Self {
        Self { id, ..Self::default() }
    }

    pub(super) fn reserve(&mut self) {
        self.stream.reserve(MESSAGE_LEN);
        // Each write may be followed by a flush.
        self.requests.reserve(2 * DEPTH);
        self.gpu_flushes.reserve(DEPTH);
    }

    #[inline]
    pub(super) fn announce(&mut self) {
        self.has_news = true;
        if let Some(waker) = &self.waker {
            waker.wake();
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, cause: String) {
        self.failure.get_or_insert(cause);
        self.announce();
    }

    #[inline]
    pub(super) fn request_ended(
        &mut self,
        cargo: &Cargo,
        number: Option<u64>,
        outcome: Result<usize, String>,
    ) {
        self.buffers_in_use -= usize::from(cargo.is_buffer);
        match (outcome, number) {
            (Err(cause), _) => return self.fail(cause),
            (Ok(_), Some(number)) => self.requests.complete(number),
            (Ok(_), None) => {}
        }
        self.announce();
    }

    /// Whether it has something to post that no completion will remind it of.
    #[inline]
    pub(super) fn has_chores(&self) -> bool {
        self.stream.owes_credit() || self.has_due_flush()
    }

    #[inline]
    pub(super) fn do_chores(&mut self, wire: &mut Wire, far: Far) -> Result<(), String> {
        if self.stream.owes_credit() {
            self.send_header(wire, far)?;
        }
        if self.has_due_flush() { self.start_gpu_flush(wire, far) } else { Ok(()) }
    }

    /// Sends one message from the front of the pieces, if it can, and returns how many of their bytes.
    #[inline]
    pub(super) fn send(&mut self, wire: &mut Wire, far: Far, pieces: &[Piece<'_>]) -> Result<usize, String> {
        let len = total_len(pieces);
        if len == 0 || !self.stream.has_credit() {
            return Ok(0);
        }
        let (header, is_short) = (self.stream.header(far.link), len <= wire.max_inject());
        let count = match if is_short { None } else { self.take_buffer(wire) } {
            Some(buffer) => {
                let prefixed = |room: persica_kernel_shim::Window<'_>| {
                    room.write(&header.encode());
                    gather(room.skip(HEADER_LEN), pieces, 0)
                };
                let count = buffer.window().map_or(0, prefixed);
                let cargo = Cargo { owner: Owner::Link(self.id, None), memory: buffer, is_buffer: true };
                if self.post(wire, Operation::Send(far.peer), cargo, HEADER_LEN + count)? { count } else { 0 }
            }
            // Links to stopped peers may hold all of the pool, and this one's heartbeats still have to leave.
            None if is_short || self.buffers_in_use == 0 => {
                wire.inject(header, pieces, far.peer)?.unwrap_or(0)
            }
            None => 0,
        };
        if count > 0 {
            self.stream.count_sent(true);
        }
        Ok(count)
    }

    /// Sends a message with no payload, if there is room.
    pub(super) fn send_header(&mut self, wire: &mut Wire, far: Far) -> Result<(), String> {
        if wire.inject(self.stream.header(far.link), &[], far.peer)?.is_some() {
            self.stream.count_sent(false);
        }
        Ok(())
    }

    #[inline]
    fn take_buffer(&self, wire: &mut Wire) -> Option<Extent> {
        (self.buffers_in_use < BUFFERS_A_LINK).then(|| wire.take_buffer())?
    }

    #[inline]
    fn post(
        &mut self,
        wire: &mut Wire,
        operation: Operation,
        cargo: Cargo,
        len: usize,
    ) -> Result<bool, String> {
        let is_buffer = cargo.is_buffer;
        let is_posted = wire.post(operation, cargo, len)?;
        self.buffers_in_use += usize::from(is_posted && is_buffer);
        Ok(is_posted)
    }

    /// Starts a read or write of the first `len` bytes of `memory`. Returns `len`, or 0 if there is no room.
    pub(super) fn transfer(
        &mut self,
        wire: &mut Wire,
        operation: Operation,
        memory: &Extent,
        len: usize,
    ) -> Result<usize, String> {
        self.post_numbered(wire, operation, (memory.clone(), false), len)
    }

    /// Writes a copy of the front of `bytes`, and returns how many.
    pub(super) fn write_copy(
        &mut self,
        wire: &mut Wire,
        write: Operation,
        bytes: &[u8],
    ) -> Result<usize, String> {
        let Some(buffer) = self.take_buffer(wire) else { return Ok(0) };
        let len = buffer.window().map_or(0, |room| room.write(bytes));
        self.post_numbered(wire, write, (buffer, true), len)
    }

    fn post_numbered(
        &mut self,
        wire: &mut Wire,
        operation: Operation,
        (memory, is_buffer): (Extent, bool),
        len: usize,
    ) -> Result<usize, String> {
        let owner = Owner::Link(self.id, Some(self.requests.posted() + 1));
        if !self.post(wire, operation, Cargo { owner, memory, is_buffer }, len)? {
            return Ok(0);
        }
        self.requests.add();
        Ok(len)
    }

    pub(super) fn queue_gpu_flush(&mut self, flush: GpuFlush) {
        self.gpu_flushes.push_back((self.requests.add(), flush));
    }

    #[inline]
    fn has_due_flush(&self) -> bool {
        self.gpu_flushes.front().is_some_and(|&(number, _)| number == self.requests.completed() + 1)
    }

    fn start_gpu_flush(&mut self, wire: &mut Wire, far: Far) -> Result<(), String> {
        let Some((number, flush)) = self.gpu_flushes.front() else { return Ok(()) };
        let (operation, memory) = match flush {
            GpuFlush::Theirs(byte) => (Operation::Read(far.peer, *byte), wire.sink.clone()),
            GpuFlush::Ours(byte) => (Operation::Write(far.peer, far.sink), byte.clone()),
        };
        if wire.post(
            operation,
            Cargo { owner: Owner::Link(self.id, Some(*number)), memory, is_buffer: false },
            1,
        )? {
            self.gpu_flushes.pop_front();
        }
        Ok(())
    }
}
