//! Counts the slots of a send queue, and keeps each request's memory until the NIC has finished with it.
//!
//! Requests are numbered from 1 and complete in order, so one completion accounts for all before it.

mod ending;

use std::sync::Arc;

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;
use persica_kernel_shim::verbs::{self, Action, Local, Payload, QueuePairConfig, Remote, Work};

use self::ending::Ending;
use super::WriteList;
use super::bounce::{BouncePool, Bounces};
use super::journal::{Brief, Entry, Journal};
use super::nic::MemoryRegions;
use super::queue_pair::SharedQueuePair;
use crate::memory::{Extent, Storage};
use crate::transport::{Inline, PLAIN_LEN, Release, gather, total_len};

const SIGNAL_EVERY: u64 = 64;

/// Slots kept for the requests that a flush or a signal adds to the one for which there was room.
const RESERVE: u64 = 2;

/// No NIC is asked to take more inline.
const MAX_INLINE: usize = 256;

/// The longest gather list. So many entries take about the room that inline data has in a send slot.
pub(super) const MAX_PIECES: usize = 8;

pub(super) struct SendQueue {
    // First, so that the NIC has stopped before the memory below is let go.
    pub(super) pair: SharedQueuePair,
    /// Which of this rank's NICs the queue pair is on.
    nic: usize,
    journal: Journal,
    bounces: Option<Bounces>,
    /// The most requests that are outstanding, with the reserve and without.
    depth: u64,
    capacity: u64,
    signal_every: u64,
    max_pieces: usize,
    posted: u64,
    last_signalled: u64,
    completed: u64,
    /// The latest write or send whose source is not a copy.
    last_borrower: u64,
    fence_next: bool,
    /// Whether the next write has yet to be put behind the earlier ones.
    owes_fence: bool,
    /// While `posted` is below this, a short inline write has a slot, needs no flag and would overtake no batch.
    plain_until: u64,
    ending: Option<Ending>,
}

impl SendQueue {
    pub(super) fn new(
        pair: SharedQueuePair,
        nic: usize,
        bounce: Option<Arc<BouncePool>>,
        config: &QueuePairConfig,
    ) -> Self {
        let capacity = u64::from(config.send_depth).saturating_sub(RESERVE);
        let depth = config.send_depth as usize;
        Self {
            pair,
            nic,
            journal: Journal::new(depth, if bounce.is_some() { depth * MAX_INLINE } else { 0 }),
            bounces: bounce.map(Bounces::new),
            depth: depth as u64,
            capacity,
            signal_every: (capacity / 2).clamp(1, SIGNAL_EVERY),
            max_pieces: config.pieces as usize,
            posted: 0,
            last_signalled: 0,
            completed: 0,
            last_borrower: 0,
            fence_next: false,
            owes_fence: false,
            plain_until: 0,
            ending: None,
        }
    }

    /// The key for `address` on this NIC, and for how many bytes it holds.
    #[inline]
    pub(super) fn local_key(&self, storage: &Storage, address: u64) -> Option<(u32, usize)> {
        MemoryRegions::of(storage)?.at(self.nic, address).map(|(piece, run)| (piece.lkey(), run))
    }

    /// Whether any outstanding request reads or fills a region. All others are short.
    pub(super) fn holds_memory(&self) -> bool {
        self.journal.last_on_region() > self.completed
    }

    #[inline]
    pub(super) fn ring(&mut self) -> verbs::Result<()> {
        if let Some(ending) = &self.ending {
            return ending.refusal();
        }
        let accepted = self.posted - self.pair.verbs.batch_len() as u64;
        self.pair.verbs.ring().map_err(|error| self.end_after(accepted, error))?;
        self.review_plain();
        Ok(())
    }

    #[inline]
    fn review_plain(&mut self) {
        let fits = self.pair.verbs.max_inline() >= PLAIN_LEN;
        self.plain_until = match self.fence_next || self.owes_fence || self.pair.verbs.has_batch() || !fits {
            true => 0,
            false => (self.completed + self.capacity).min(self.last_signalled + self.signal_every - 1),
        };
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

    pub(super) fn last_borrower(&self) -> u64 {
        self.last_borrower
    }

    pub(super) fn completed(&self) -> u64 {
        self.completed
    }

    #[inline(always)]
    pub(super) fn has_room(&self) -> bool {
        self.posted - self.completed < self.capacity
    }

    /// Holds the next request, and so all after it, until earlier reads have returned.
    pub(super) fn fence_next(&mut self) {
        self.fence_next = true;
        self.plain_until = 0;
    }

    #[inline]
    pub(super) fn owes_fence(&self) -> bool {
        self.owes_fence
    }

    pub(super) fn set_owes_fence(&mut self, owes_fence: bool) {
        self.owes_fence = owes_fence;
        self.plain_until = 0;
    }

    /// Counts one more request, and says whether it is to give a completion.
    #[inline(always)]
    fn count_request(&mut self, release: Release) -> bool {
        self.posted += 1;
        // mlx5 frees send slots only when a completion is polled, so ask for one before the queue can fill.
        let signalled =
            release == Release::Promptly || self.posted - self.last_signalled >= self.signal_every;
        if signalled {
            self.last_signalled = self.posted;
        }
        signalled
    }

    fn post(&mut self, action: Action, payload: Payload<'_>, release: Release) {
        let signalled = self.count_request(release);
        let fenced = std::mem::take(&mut self.fence_next);
        let brief = match (action, payload) {
            (Action::Send | Action::SendWithImmediate(_), Payload::Inline(bytes)) => Brief::send(bytes.len()),
            (Action::Send | Action::SendWithImmediate(_), Payload::Registered(pieces)) => {
                Brief::send(pieces.iter().map(|piece| piece.len as usize).sum())
            }
            _ => Brief::OTHER,
        };
        self.journal.note(self.posted, brief);
        if let (Action::Write(to), Payload::Inline(bytes)) = (action, payload) {
            self.journal.note_inline(self.posted, bytes, to);
        }
        self.pair.verbs.push(Work { id: self.posted, action, payload, signalled, fenced });
        self.plain_until = 0;
    }

    /// The latest request updates a signal, so it must not be done twice, and nor must the writes before it.
    pub(super) fn mark_as_signal(&mut self) {
        self.journal.note(self.posted, Brief::SIGNAL);
    }

    /// Whether [`Self::write_plain`] may be called.
    #[inline(always)]
    pub(super) fn takes_plain(&self) -> bool {
        self.posted < self.plain_until
    }

    #[inline(always)]
    pub(super) fn write_plain(&mut self, bytes: Piece<'_>, to: Remote) -> verbs::Result<()> {
        let number = self.posted + 1;
        self.posted = number;
        let copy = Piece::Bytes(self.journal.note_plain(number, bytes, to));
        self.pair.verbs.write_at_once(number, copy, to, false).map_err(|error| self.take_back(error))
    }

    /// Hands the NIC an inline write, unless it has to wait or join a batch.
    pub(super) fn write_at_once(&mut self, bytes: Piece<'_>, to: Remote) -> verbs::Result<Inline> {
        if !(1..=self.max_inline()).contains(&bytes.len())
            || self.fence_next
            || self.owes_fence
            || self.pair.verbs.has_batch()
        {
            return Ok(Inline::Unsuited);
        }
        if !self.has_room() {
            return Ok(Inline::Full);
        }
        let signalled = self.count_request(Release::Eventually);
        self.review_plain();
        let mut copy = [0; MAX_INLINE];
        let len = gather(Window::from(&mut copy[..]), &[bytes], 0);
        self.pair
            .verbs
            .write_at_once(self.posted, bytes, to, signalled)
            .map_err(|error| self.take_back(error))?;
        self.journal.note_inline(self.posted, &copy[..len], to);
        Ok(Inline::Posted)
    }

    /// Posts the writes from `next` on for which there is room, and returns how many.
    pub(super) fn post_list(&mut self, list: &Arc<WriteList>, next: usize) -> usize {
        let room = self.capacity.saturating_sub(self.posted - self.completed) as usize;
        let mut writes = &list.writes[next..list.writes.len().min(next + room)];
        let count = writes.len();
        self.plain_until = 0;
        while !writes.is_empty() {
            let until_signal = self.last_signalled + self.signal_every - self.posted - 1;
            let (plain, rest) =
                writes.split_at(if self.fence_next { 0 } else { writes.len().min(until_signal as usize) });
            self.pair.verbs.push_writes(self.posted + 1, plain);
            self.posted += plain.len() as u64;
            let Some((flagged, rest)) = rest.split_first() else { break };
            self.post(Action::Write(flagged.to), Payload::Registered(&[flagged.from]), Release::Eventually);
            writes = rest;
        }
        if count > 0 {
            self.last_borrower = self.posted;
            self.journal.add(self.posted, Entry::List(Arc::clone(list), next..next + count));
        }
        count
    }

    fn max_inline(&self) -> usize {
        self.pair.verbs.max_inline().min(MAX_INLINE)
    }

    /// Posts at most `limit` bytes at the front of registered memory, and returns how many.
    pub(super) fn post_from(
        &mut self,
        action: Action,
        memory: &Extent,
        limit: usize,
        release: Release,
    ) -> usize {
        let len = memory.len().min(limit);
        // Only host memory has a window. Inline data is copied by the CPU, which cannot read a GPU.
        if let Some(window) = memory.window().filter(|window| window.len() >= len && len <= self.max_inline())
            && !matches!(action, Action::Read(_))
        {
            return self.post_inline(action, &[Piece::Window(window)], len, release);
        }
        if !self.has_room() {
            return 0;
        }
        let Some(regions) = MemoryRegions::of(memory.storage()) else { return 0 };
        let mut pieces = [Local::default(); MAX_PIECES];
        let mut at = memory.cursor();
        let (mut used, mut count) = (0, 0);
        while used < self.max_pieces && count < len {
            let address = memory.storage().address() + at.offset() as u64;
            let Some((piece, under_key)) = regions.at(self.nic, address) else { return 0 };
            let Ok(run) = u32::try_from(at.run().min(under_key).min(len - count)) else { return 0 };
            pieces[used] = Local { address, len: run, key: piece.lkey() };
            at.advance(run as usize);
            used += 1;
            count += run as usize;
        }
        self.post(action, Payload::Registered(&pieces[..used]), release);
        if !matches!(action, Action::Read(_)) {
            self.last_borrower = self.posted;
        }
        let local = memory.clone().split_front(count);
        let entry = match action {
            Action::Write(to) => Entry::Write { from: local, to },
            Action::Read(from) => Entry::Read { from, into: local },
            _ => Entry::Keep { _alive: local },
        };
        self.journal.add(self.posted, entry);
        count
    }

    fn post_inline(&mut self, action: Action, pieces: &[Piece<'_>], len: usize, release: Release) -> usize {
        if !self.has_room() {
            return 0;
        }
        let mut bytes = [0; MAX_INLINE];
        gather(Window::from(&mut bytes[..len]), pieces, 0);
        self.post(action, Payload::Inline(&bytes[..len]), release);
        len
    }

    /// Posts a copy of at most `limit` bytes of the pieces, and returns how many.
    pub(super) fn post_copy(&mut self, action: Action, pieces: &[Piece<'_>], limit: usize) -> usize {
        let len = total_len(pieces).min(limit);
        if len <= self.max_inline() {
            return self.post_inline(action, pieces, len, Release::Eventually);
        }
        let has_room = self.has_room();
        let Some(bounces) = self.bounces.as_mut().filter(|_| has_room) else { return 0 };
        let Some((room, key)) = bounces.take(len, self.posted + 1) else {
            // If other links hold the whole pool, this one goes on in inline pieces, which keep scalars whole.
            let len = if bounces.is_empty() { self.max_inline() & !(size_of::<u64>() - 1) } else { 0 };
            return if len > 0 { self.post_inline(action, pieces, len, Release::Eventually) } else { 0 };
        };
        gather(room, pieces, 0);
        let piece = Local { address: room.address(), len: len as u32, key };
        // Without a completion, a link that then falls idle would keep the buffer from the pool.
        self.post(action, Payload::Registered(&[piece]), Release::Promptly);
        if let Action::Write(to) = action {
            self.journal.add(self.posted, Entry::Bounced { from: piece, to });
        }
        len
    }

    /// Posts a request on memory that outlives the queue pair, using the reserve if need be.
    pub(super) fn post_own(&mut self, action: Action, memory: Window<'_>, key: u32) {
        let len = u32::try_from(memory.len()).unwrap_or(0);
        self.post(
            action,
            Payload::Registered(&[Local { address: memory.address(), len, key }]),
            Release::Promptly,
        );
    }

    /// Posts a write of one registered byte that starts once earlier reads have returned, using the reserve if need be.
    pub(super) fn post_after_reads(&mut self, byte: Extent, to: Remote) {
        let Some((key, _)) = self.local_key(byte.storage(), byte.address()) else { return };
        self.fence_next();
        self.post(
            Action::Write(to),
            Payload::Registered(&[Local { address: byte.address(), len: 1, key }]),
            Release::Promptly,
        );
        self.journal.add(self.posted, Entry::Keep { _alive: byte });
    }

    /// Takes the completions that polling has delivered, and says whether there were any.
    #[inline]
    pub(super) fn collect(&mut self) -> verbs::Result<bool> {
        if !self.pair.has_mail() {
            return Ok(false);
        }
        self.completed = self.pair.collect()?;
        self.review_plain();
        self.journal.release(self.completed);
        if let Some(bounces) = &mut self.bounces {
            bounces.release(self.completed);
        }
        Ok(true)
    }
}
