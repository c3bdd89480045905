//! Counts the slots of a send queue, and keeps each request's memory until the NIC has finished with it.
//!
//! Requests are numbered from 1 and complete in order, so one completion accounts for all before it.

use std::collections::VecDeque;
use std::sync::Arc;

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;
use persica_kernel_shim::verbs::{self, Action, Buffer, Local, Payload, QueuePair, Remote, Work};

use super::WriteList;
use crate::memory::Extent;
use crate::transport::{gather, total_len};

/// The ring into which bytes are copied that are neither registered nor short enough to go inline.
pub(super) const BOUNCE_LEN: usize = 128 << 10;

const SIGNAL_EVERY: u64 = 64;

/// Slots kept for the requests that a mark or a signal adds.
const RESERVE: u64 = 2;

/// Longer payloads are not sent inline, whatever the NIC allows.
const MAX_INLINE: usize = 256;

/// The longest gather list. So many entries take about the room that inline data has in a send slot.
pub(super) const MAX_PIECES: usize = 8;

enum Held {
    Memory {
        _alive: Extent,
    },
    List {
        _alive: Arc<WriteList>,
    },
    /// The bounce ring up to this count.
    Bounce(u64),
}

pub(super) struct SendQueue {
    // First, so that the NIC has stopped before the memory below is let go.
    pub(super) pair: QueuePair,
    /// Which of this rank's NICs the queue pair is on.
    nic: usize,
    held: VecDeque<(u64, Held)>,
    bounce: Buffer,
    bounce_taken: u64,
    bounce_freed: u64,
    /// How far the bounce ring was taken at the last signalled request.
    bounce_signalled: u64,
    depth: u64,
    signal_every: u64,
    max_pieces: usize,
    posted: u64,
    last_signalled: u64,
    completed: u64,
    fence_next: bool,
}

impl SendQueue {
    pub(super) fn new(pair: QueuePair, nic: usize, bounce: Buffer, depth: u32, max_pieces: u32) -> Self {
        Self {
            pair,
            nic,
            held: VecDeque::with_capacity(depth as usize),
            bounce,
            bounce_taken: 0,
            bounce_freed: 0,
            bounce_signalled: 0,
            depth: depth.into(),
            signal_every: SIGNAL_EVERY.min(u64::from(depth / 2)).max(1),
            max_pieces: max_pieces as usize,
            posted: 0,
            last_signalled: 0,
            completed: 0,
            fence_next: false,
        }
    }

    pub(super) fn nic(&self) -> usize {
        self.nic
    }

    pub(super) fn posted(&self) -> u64 {
        self.posted
    }

    pub(super) fn last_signalled(&self) -> u64 {
        self.last_signalled
    }

    pub(super) fn completed(&self) -> u64 {
        self.completed
    }

    #[inline(always)]
    pub(super) fn has_room(&self) -> bool {
        self.posted - self.completed + RESERVE < self.depth
    }

    /// Holds the next request, and so all after it, until earlier reads have returned.
    pub(super) fn fence_next(&mut self) {
        self.fence_next = true;
    }

    /// Counts one more request, and says whether it is to give a completion.
    #[inline(always)]
    fn count_request(&mut self, prompt: bool) -> bool {
        self.posted += 1;
        // mlx5 frees send slots only when a completion is polled, so ask for one before the queue can fill.
        let signalled = prompt || self.posted - self.last_signalled >= self.signal_every;
        if signalled {
            (self.last_signalled, self.bounce_signalled) = (self.posted, self.bounce_taken);
        }
        signalled
    }

    fn post(&mut self, action: Action, payload: Payload<'_>, prompt: bool) {
        let (signalled, fenced) = (self.count_request(prompt), std::mem::take(&mut self.fence_next));
        self.pair.push(Work { id: self.posted, action, payload, signalled, fenced });
    }

    /// Hands the NIC an inline write, unless it has to wait or join a batch, and says whether it did.
    #[inline(always)]
    pub(super) fn write_at_once(&mut self, bytes: Piece<'_>, to: Remote) -> verbs::Result<bool> {
        if !self.pair.can_write_at_once(bytes.len()) || !self.has_room() || self.fence_next {
            return Ok(false);
        }
        let signalled = self.count_request(false);
        self.pair.write_at_once(self.posted, bytes, to, signalled).map(|()| true)
    }

    /// Posts the writes from `next` on for which there is room, and returns how many.
    pub(super) fn post_list(&mut self, list: &Arc<WriteList>, next: usize) -> usize {
        let room = self.depth.saturating_sub(self.posted - self.completed + RESERVE) as usize;
        let mut writes = &list.writes[next..list.writes.len().min(next + room)];
        let count = writes.len();
        while !writes.is_empty() {
            let until_signal = self.last_signalled + self.signal_every - self.posted - 1;
            let (plain, rest) =
                writes.split_at(if self.fence_next { 0 } else { writes.len().min(until_signal as usize) });
            self.pair.push_writes(plain);
            self.posted += plain.len() as u64;
            let Some((flagged, rest)) = rest.split_first() else { break };
            self.post(Action::Write(flagged.to), Payload::Registered(&[flagged.from]), false);
            writes = rest;
        }
        if count > 0 {
            self.held.push_back((self.posted, Held::List { _alive: Arc::clone(list) }));
        }
        count
    }

    fn fits_inline(&self, len: usize) -> bool {
        len <= self.pair.max_inline().min(MAX_INLINE)
    }

    /// Posts at most `limit` bytes at the front of registered memory, and returns how many.
    pub(super) fn post_from(&mut self, action: Action, memory: &Extent, limit: usize, prompt: bool) -> usize {
        let len = memory.len().min(limit);
        // Only host memory has a window. Inline data is copied by the CPU, which cannot read a GPU.
        if let Some(window) = memory.window().filter(|window| window.len() >= len && self.fits_inline(len))
            && !matches!(action, Action::Read(_))
        {
            return self.post_inline(action, &[Piece::Window(window)], len, prompt);
        }
        if !self.has_room() {
            return 0;
        }
        let (mut pieces, mut used, mut count, mut at) =
            ([Local::default(); MAX_PIECES], 0, 0, memory.cursor());
        while used < self.max_pieces && count < len {
            let address = memory.storage().address() + at.offset() as u64;
            let Some((key, under_key)) = memory.storage().local_key(self.nic, address) else { return 0 };
            let Ok(run) = u32::try_from(at.run().min(under_key).min(len - count)) else { return 0 };
            pieces[used] = Local { address, len: run, key };
            at.advance(run as usize);
            (used, count) = (used + 1, count + run as usize);
        }
        self.post(action, Payload::Registered(&pieces[..used]), prompt);
        self.held.push_back((self.posted, Held::Memory { _alive: memory.clone() }));
        count
    }

    fn post_inline(&mut self, action: Action, pieces: &[Piece<'_>], len: usize, prompt: bool) -> usize {
        if !self.has_room() {
            return 0;
        }
        let mut bytes = [0; MAX_INLINE];
        gather(Window::from(&mut bytes[..len]), pieces, 0);
        self.post(action, Payload::Inline(&bytes[..len]), prompt);
        len
    }

    /// Posts a copy of at most `limit` bytes of the pieces, and returns how many.
    pub(super) fn post_copy(&mut self, action: Action, pieces: &[Piece<'_>], limit: usize) -> usize {
        let len = total_len(pieces).min(limit);
        if self.fits_inline(len) {
            return self.post_inline(action, pieces, len, false);
        }
        if !self.has_room() {
            return 0;
        }
        let (Some(start), Ok(short_len)) = (self.take_bounce(len), u32::try_from(len)) else { return 0 };
        let room = self.bounce.window().skip(start).take(len);
        gather(room, pieces, 0);
        let piece = Local { address: room.address(), len: short_len, key: self.bounce.lkey() };
        self.post(
            action,
            Payload::Registered(&[piece]),
            self.bounce_taken - self.bounce_signalled >= BOUNCE_LEN as u64 / 4,
        );
        self.held.push_back((self.posted, Held::Bounce(self.bounce_taken)));
        len
    }

    /// Finds `len` bytes in one piece, aligned so that a scalar is read in one access.
    fn take_bounce(&mut self, len: usize) -> Option<usize> {
        let (ring, len) = (BOUNCE_LEN as u64, len.next_multiple_of(size_of::<u64>()) as u64);
        let wraps = self.bounce_taken % ring + len > ring;
        let start = if wraps { self.bounce_taken.next_multiple_of(ring) } else { self.bounce_taken };
        (start + len - self.bounce_freed <= ring).then(|| {
            self.bounce_taken = start + len;
            (start % ring) as usize
        })
    }

    /// Posts a short read or an add, into memory that outlives the queue pair, using the reserve if need be.
    pub(super) fn post_fetch(&mut self, action: Action, into: Window<'_>, key: u32) {
        let len = u32::try_from(into.len()).unwrap_or(0);
        self.post(action, Payload::Registered(&[Local { address: into.address(), len, key }]), true);
    }

    /// Posts a write of one registered byte that starts once earlier reads have returned, using the reserve if need be.
    pub(super) fn post_after_reads(&mut self, byte: Extent, to: Remote) {
        let Some((key, _)) = byte.storage().local_key(self.nic, byte.address()) else { return };
        self.fence_next();
        self.post(
            Action::Write(to),
            Payload::Registered(&[Local { address: byte.address(), len: 1, key }]),
            true,
        );
        self.held.push_back((self.posted, Held::Memory { _alive: byte }));
    }

    pub(super) fn complete(&mut self, request: u64) {
        self.completed = request;
        while let Some((_, held)) = self.held.front().filter(|(number, _)| *number <= request) {
            if let Held::Bounce(end) = held {
                self.bounce_freed = *end;
            }
            self.held.pop_front();
        }
    }
}
