//! The sending side of a pipe: frames in the order in which they will leave.
//!
//! Headers and small payloads are copied here so that they share a write. Large ones stay where they are.

mod resending;
mod slots;
mod unconfirmed;

use std::collections::VecDeque;
use std::sync::Arc;

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::{MAX_PIECES, Piece};
use smallvec::SmallVec;

use self::slots::PostedSlot;
pub(super) use self::slots::{SHARE, sum_of_like};
use self::unconfirmed::{RESERVED, Unconfirmed, is_worth_moving};
use super::frame::{Frame, MAX_FRAME, MAX_PAYLOAD};
use super::group::SHORTEST_MEMBER;
use super::keys::Keys;
use crate::base::counters::Traffic;
use crate::gpu::Staging;
use crate::memory::{Accumulation, Cursor, Extent, Pattern, Storage};
use crate::transport::{AnyPipe, Broken, Grade, Pipe, RemoteAddress, Rma};
use crate::{Mechanism, Transport};

/// Payloads up to this size are copied.
pub(crate) const COPIED: usize = 4 << 10;

/// Rows of at least this many bytes are handed to a socket where they are. Narrower ones are packed.
pub(crate) const GATHERED_ROW: usize = 4 << 10;

/// The most that is packed into one frame.
const PACKED: usize = 128 << 10;

/// Once so many bytes wait, they are written without a signal or flush to prompt it.
const WORTH_A_WRITE: usize = 64 << 10;

/// No further operation is taken on while so many bytes wait.
const FULL: usize = 256 << 10;

/// A place in a peer's region.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) region: u64,
    pub(crate) on_gpu: bool,
    pub(crate) at: Cursor,
    pub(crate) reach: Reach,
    /// How a put combines its elements with those that are there. It is then relayed.
    pub(crate) accumulation: Option<Accumulation>,
}

/// What can move bytes to and from a peer's region.
#[derive(Clone)]
pub(crate) enum Reach {
    /// Only the peer's worker.
    Relay,
    /// The NIC, given the region's start.
    Nic(RemoteAddress),
    /// This rank's GPU, which has the region mapped.
    Ipc(Arc<Storage>),
}

impl Target {
    /// The frame that puts `len` bytes there.
    #[inline(always)]
    pub(super) fn put_frame(&self, len: usize) -> Frame {
        let Self { region, at, .. } = *self;
        match self.accumulation {
            None => Frame::Put { region, at, len },
            Some(accumulation) => Frame::Accumulate { region, at, len, accumulation },
        }
    }

    /// The address for the NIC, if that can reach the place.
    #[inline(always)]
    pub(super) fn remote(&self) -> Option<RemoteAddress> {
        let Reach::Nic(start) = self.reach else { return None };
        Some(start.offset(self.at.offset()))
    }

    /// What moves bytes to and from it, given whether the local ones pass through a slot.
    #[inline(always)]
    pub(super) fn mechanism(&self, is_staged_here: bool) -> Mechanism {
        match self.reach {
            Reach::Ipc(_) => Mechanism::CudaIpc,
            _ if is_staged_here => Mechanism::Staged,
            Reach::Nic(..) => Mechanism::Rdma,
            Reach::Relay if self.on_gpu => Mechanism::Staged,
            Reach::Relay => Mechanism::Relayed,
        }
    }
}

pub(super) struct Outbox {
    pub(super) pipe: AnyPipe,
    pub(super) transport: Transport,
    /// Spares the other pipes the calls that only one with RMA needs.
    pub(super) has_rma: bool,
    pub(super) traffic: Traffic,
    /// The payloads that stay where they are, each with how many copied bytes go between it and the one before.
    in_place: VecDeque<(usize, Extent)>,
    /// Up to `copied_done` they are of no more use, and from there to `copied_sent` they are unconfirmed.
    copied: Vec<u8>,
    copied_done: usize,
    copied_sent: usize,
    /// How many of the copied bytes that wait go before the last payload in place.
    copied_ahead: usize,
    waiting: usize,
    /// How many bytes have been sent, and the count at which the last payload in place will have been.
    sent: u64,
    borrowed_until: u64,
    /// That of the pipe, if another can take its place. Only then is anything kept or confirmed.
    pub(super) grade: Option<Grade>,
    /// How often that has happened.
    pub(super) generation: u32,
    pub(super) keys: Keys,
    unconfirmed: Unconfirmed,
    /// Payloads up to this count are not kept in place once they are sent.
    saved_until: u64,
    /// The count at the end of the last payload in GPU memory, of which no copy can be kept.
    gpu_until: u64,
    /// How many bytes have been read, and how many the peer has been told of.
    received: u64,
    confirmed: u64,
    /// The GPU copy and the slot that stand in for the front of the first payload in place.
    rescue: Option<(u64, Extent)>,
    posted_slots: VecDeque<PostedSlot>,
}

impl Outbox {
    pub(super) fn new(mut pipe: AnyPipe) -> Self {
        Self {
            transport: pipe.transport(),
            has_rma: pipe.rma().is_some(),
            grade: pipe.grade(),
            pipe,
            traffic: Traffic::default(),
            in_place: VecDeque::new(),
            copied: Vec::new(),
            copied_done: 0,
            copied_sent: 0,
            copied_ahead: 0,
            waiting: 0,
            sent: 0,
            borrowed_until: 0,
            generation: 0,
            keys: Keys::default(),
            unconfirmed: Unconfirmed::default(),
            saved_until: 0,
            gpu_until: 0,
            received: 0,
            confirmed: 0,
            rescue: None,
            posted_slots: VecDeque::new(),
        }
    }

    pub(super) fn pipe(&mut self) -> &mut dyn Pipe {
        &mut *self.pipe
    }

    #[inline(always)]
    pub(super) fn rma(&mut self) -> Option<&mut dyn Rma> {
        if self.has_rma { self.pipe.rma() } else { None }
    }

    /// The address under which the present pipe's RMA reaches `place`, if it does.
    #[inline(always)]
    pub(super) fn locate(&self, place: &Target) -> Option<RemoteAddress> {
        let granted = place.remote().filter(|_| self.has_rma)?;
        if !self.keys.have_moved() {
            return Some(granted);
        }
        Some(self.keys.present(place.region)?.start.offset(place.at.offset()))
    }

    /// Rings the NIC's doorbell, if there is one and it has new work.
    #[inline(always)]
    pub(super) fn commit(&mut self) -> Result<(), Broken> {
        if self.has_rma { self.pipe.commit() } else { Ok(()) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting == 0
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting
    }

    pub(super) fn is_worth_a_write(&self) -> bool {
        self.waiting >= WORTH_A_WRITE
    }

    pub(super) fn has_room(&self) -> bool {
        self.waiting < FULL
    }

    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    pub(super) fn borrowed_until(&self) -> u64 {
        self.borrowed_until
    }

    /// Whether the pipe can take `memory` as it is. Otherwise it has to be staged.
    pub(super) fn reaches(&self, memory: &Extent) -> bool {
        !memory.storage().on_gpu() || (memory.storage().is_registered() && self.has_rma)
    }

    /// Makes room for all that can wait here. Pages that are never used cost no memory.
    pub(super) fn reserve(&mut self) {
        // Sent bytes, waiting bytes, one more payload, and control messages and acknowledgements, which need no room.
        let room = if self.grade.is_some() { RESERVED } else { 2 * (FULL + PACKED + MAX_FRAME) };
        self.copied.reserve(room.saturating_sub(self.copied.len()));
        self.in_place
            .reserve(((FULL + MAX_PAYLOAD) / SHORTEST_MEMBER + 1).saturating_sub(self.in_place.len()));
        self.posted_slots.reserve(Staging::POOL_WEIGHT.saturating_sub(self.posted_slots.len()));
        if self.grade.is_some() {
            self.unconfirmed.reserve();
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, frame: Frame) {
        self.append(|out| frame.encode(out));
    }

    pub(super) fn push_bytes(&mut self, frame: Frame, bytes: &[u8]) {
        self.push_piece(frame, Piece::Bytes(bytes));
    }

    #[inline(always)]
    pub(super) fn push_piece(&mut self, frame: Frame, piece: Piece<'_>) {
        self.push(frame);
        self.append(|out| match piece {
            Piece::Bytes(bytes) => out.extend_from_slice(bytes),
            Piece::Window(window) => window.append_to(out),
        });
    }

    /// Whether the bytes of `from` are copied here, and not sent from where they are.
    #[inline]
    fn copies(&self, from: &Extent) -> bool {
        let is_narrow = |rows: Pattern| rows.width.get() < GATHERED_ROW || self.transport != Transport::Tcp;
        !from.storage().on_gpu()
            && (from.len() <= COPIED || (from.cursor().pattern.is_some_and(is_narrow) && from.has_gaps()))
    }

    /// Whether all of `from` is copied into one frame.
    #[inline]
    pub(super) fn copies_whole(&self, from: &Extent) -> bool {
        from.len() <= PACKED && self.copies(from)
    }

    /// Takes a frame, with a copy of the first `len` bytes of `from` as its payload.
    #[inline]
    pub(super) fn push_copy(&mut self, frame: Frame, from: &Extent, len: usize) {
        self.push(frame);
        self.append(|out| pack(from, len, out));
    }

    /// Takes one frame's worth from the front of `from`, and returns how much that is.
    pub(super) fn push_front_of(
        &mut self,
        from: &mut Extent,
        staging: &Staging,
        frame: impl FnOnce(usize) -> Frame,
    ) -> usize {
        if self.copies(from) {
            let len = from.len().min(PACKED);
            self.push_copy(frame(len), from, len);
            from.advance(len);
            return len;
        }
        let (len, is_slot) = (from.len().min(MAX_PAYLOAD), staging.is_slot(from));
        self.push(frame(len));
        let mut payload = from.split_front(len);
        while payload.has_gaps() {
            self.borrow(payload.split_front(payload.run()));
        }
        self.borrow(payload);
        if is_slot {
            self.let_go_promptly();
        }
        len
    }

    /// Takes a payload, or a part of one, that stays where it is.
    pub(super) fn borrow(&mut self, payload: Extent) {
        let between = self.copied.len() - self.copied_sent - self.copied_ahead;
        self.copied_ahead += between;
        self.waiting += payload.len();
        self.borrowed_until = self.sent + self.waiting as u64;
        if payload.storage().on_gpu() {
            self.gpu_until = self.borrowed_until;
        }
        self.in_place.push_back((between, payload));
    }

    #[inline(always)]
    pub(super) fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let before = self.copied.len();
        write(&mut self.copied);
        self.waiting += self.copied.len() - before;
    }

    /// Gives the pipe what it will take, and says whether it took anything.
    #[inline]
    pub(super) fn write(&mut self) -> Result<bool, Broken> {
        let before = self.sent;
        if !self.is_empty() {
            self.confirm_in_passing();
        }
        while !self.is_empty() {
            let (count, offered) = match self.in_place.is_empty() {
                true => (self.pipe.send(&[Piece::Bytes(&self.copied[self.copied_sent..])])?, self.waiting),
                false => self.write_pieces()?,
            };
            self.consume(count);
            // A NIC takes one message at a time, and the rest should share its doorbell.
            if count == 0 || (count < offered && !self.has_rma) {
                break;
            }
        }
        Ok(self.sent > before)
    }

    /// Returns how many bytes the pipe took, and how many it was offered.
    #[inline(never)]
    fn write_pieces(&mut self) -> Result<(usize, usize), Broken> {
        let mut copied = &self.copied[self.copied_sent..];
        if let (true, Some((between, extent))) = (self.has_rma, self.in_place.front()) {
            return Ok(match *between {
                0 => (self.pipe.rma().map_or(0, |rma| rma.send_registered(extent)), extent.len()),
                len => (self.pipe.send(&[Piece::Bytes(&copied[..len])])?, len),
            });
        }
        let (mut pieces, mut offered) = (SmallVec::<[Piece<'_>; MAX_PIECES]>::new(), 0);
        let mut add = |piece| {
            (pieces.len() < MAX_PIECES).then(|| {
                offered += Piece::len(piece);
                pieces.extend(Some(piece).filter(|piece| !piece.is_empty()));
            })
        };
        let listed = self.in_place.iter().try_for_each(|(between, extent)| {
            add(Piece::Bytes(copied.split_off(..*between)?))?;
            add(Piece::Window(extent.window()?))
        });
        listed.and_then(|()| add(Piece::Bytes(copied)));
        Ok((self.pipe.send(&pieces)?, offered))
    }

    /// Keeps the first `count` bytes that wait, which the pipe has just taken.
    #[inline]
    fn keep(&mut self, mut count: usize) {
        for (between, payload) in &self.in_place {
            let of_copied = count.min(*between);
            let of_payload = (count - of_copied).min(payload.len());
            self.unconfirmed.keep_copied(of_copied);
            self.unconfirmed.keep_in_place(payload.clone().split_front(of_payload));
            count -= of_copied + of_payload;
            if count == 0 {
                break;
            }
        }
        self.unconfirmed.keep_copied(count);
        if self.sent < self.saved_until {
            self.unconfirmed.save_payloads();
        }
    }

    #[inline]
    fn consume(&mut self, mut count: usize) {
        if self.grade.is_some() {
            self.keep(count);
        }
        self.waiting -= count;
        self.sent += count as u64;
        while let Some((between, extent)) = self.in_place.front_mut().filter(|_| count > 0) {
            let of_copied = count.min(*between);
            let of_payload = (count - of_copied).min(extent.len());
            *between -= of_copied;
            self.copied_ahead -= of_copied;
            self.copied_sent += of_copied;
            extent.advance(of_payload);
            count -= of_copied + of_payload;
            if *between == 0 && extent.is_empty() {
                self.in_place.pop_front();
            }
        }
        self.copied_sent += count;
        if self.grade.is_none() {
            self.forget_copied(self.copied_sent - self.copied_done);
        }
    }

    /// Lets go of the next `count` copied bytes, which have been sent.
    #[inline]
    fn forget_copied(&mut self, count: usize) {
        self.copied_done += count;
        if self.copied_done == self.copied.len() {
            self.copied.clear();
        } else if is_worth_moving(&self.copied, self.copied_done)
            || (self.grade.is_none() && self.copied_done >= FULL)
        {
            self.copied.drain(..self.copied_done);
        } else {
            return;
        }
        self.copied_sent -= std::mem::take(&mut self.copied_done);
    }
}

/// Appends the first `len` bytes of host memory, without their gaps.
#[inline]
fn pack(from: &Extent, len: usize, out: &mut Vec<u8>) {
    match from.cursor().is_dense().then(|| from.window()).flatten() {
        Some(window) => window.take(len).append_to(out),
        None => {
            let start = out.len();
            out.resize(start + len, 0);
            from.copy_to((Window::from(&mut out[..]), Cursor::dense(start)), len);
        }
    }
}
