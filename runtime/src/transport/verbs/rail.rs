//! One connected queue pair, and what it takes to order its writes and to know that they are in the peer's memory.
//!
//! Under adaptive routing or relaxed ordering, writes pass each other, and a write's completion shows only that the
//! peer's NIC has it. What a queue pair does promise is that a send, a read or an atomic follows all earlier writes,
//! and that a fenced request follows all earlier reads and atomics. So a write is put behind others by a read between.

use std::sync::Arc;

use persica_kernel_shim::socket::Piece;
use persica_kernel_shim::verbs::{self, Action, Atomics, Buffer, Remote};

use super::send_queue::SendQueue;
use super::{MESSAGE_LEN, Terms, WriteList};
use crate::Update;
use crate::base::hint::rarely;
use crate::gpu::layout::NIC_WORD;
use crate::memory::{Extent, Flush};
use crate::transport::rma::RemoteMemory;
use crate::transport::{Inline, Release, RemoteAddress};

/// A write of so many bytes keeps the wire busy for longer than its completion does the CPU. So it gets one, which is
/// all that a local flush then needs.
const WORTH_A_COMPLETION: usize = 16 << 10;

/// A heartbeat may stand behind a send queue full of these, which takes 2 s at 10 Gb/s.
const LONGEST_REQUEST: usize = 4 << 20;

/// A lost packet repeats the rest of its read, and Soft-RoCE takes many seconds over one of a few MiB.
pub(super) const LONGEST_READ: usize = 128 << 10;

/// Offsets in a rail's control block, which is registered host memory that the peer knows.
pub(super) mod control {
    /// The peer writes how many of our messages it has read to the [places](super::super::credit) from here.
    pub(super) const REPORTS: usize = 0;
    /// The peer reads this byte to flush its writes.
    pub(super) const PROBE: u64 = 64;
    /// The peer writes this byte to flush its own GPU. Nobody reads it.
    pub(super) const SINK: u64 = 96;
    /// Our own probes and atomics return here.
    pub(super) const SCRATCH: usize = 128;
    /// The page that it pins anyway, and the longest packet of a trial.
    pub(in crate::transport::verbs) const LEN: usize = 4096;
}

pub(crate) struct Rail {
    // First, so that the queue pair is gone before any memory that it uses.
    pub(super) queue: SendQueue,
    control: Buffer,
    peer_control: Remote,
    pub(super) receive_window: u8,
    pub(super) max_message: usize,
    pub(super) has_atomics: bool,
    /// How the link falls short of the best that this rank's ports could give.
    pub(crate) remark: String,
    keeps_order: bool,
    /// Whether the peer flushes its GPU when a message asks for that.
    pub(super) peer_flushes_gpu: bool,
    pub(super) expects_fence: bool,
    /// Whether host memory has been written since the last flush, and a byte of the GPU that has.
    wrote_host: bool,
    wrote_gpu: Option<RemoteAddress>,
    /// Whether the peer has been asked to flush that GPU since, and the key with which the next message does so.
    has_asked_for_flush: bool,
    flush_request: Option<u32>,
    /// A byte of this rank's GPU memory that a read has filled, if that GPU needs a flush and has not had one.
    filled_gpu: Option<Extent>,
    /// The latest add to a signal, and the latest read of host memory. Later writes and sends can overtake both.
    last_add: u64,
    last_probe: u64,
}

impl From<RemoteAddress> for Remote {
    #[inline(always)]
    fn from(RemoteAddress { address, key, .. }: RemoteAddress) -> Self {
        Self { address, key }
    }
}

impl Rail {
    pub(super) fn new(queue: SendQueue, control: Buffer, terms: &Terms) -> Self {
        Self {
            has_atomics: queue.pair.verbs.device().limits().atomics != Atomics::None,
            queue,
            control,
            peer_control: terms.control,
            receive_window: terms.receive_window,
            max_message: terms.max_message.min(LONGEST_REQUEST),
            remark: String::new(),
            keeps_order: terms.keeps_order,
            peer_flushes_gpu: true,
            expects_fence: false,
            wrote_host: false,
            wrote_gpu: None,
            has_asked_for_flush: false,
            flush_request: None,
            filled_gpu: None,
            last_add: 0,
            last_probe: 0,
        }
    }

    pub(super) fn max_read(&self) -> usize {
        self.max_message.min(LONGEST_READ)
    }

    pub(super) fn max_copy(&self) -> usize {
        self.max_message.min(MESSAGE_LEN)
    }

    fn in_peer_control(&self, offset: u64) -> Remote {
        Remote { address: self.peer_control.address.wrapping_add(offset), ..self.peer_control }
    }

    /// The peer's latest report in that place of how many messages it has read.
    pub(super) fn report_at(&self, place: usize) -> u8 {
        let mut count = [0];
        self.control.window().skip(control::REPORTS + place).read(&mut count);
        count[0]
    }

    /// Makes such a report. False if there is no room.
    pub(super) fn report_read(&mut self, place: usize, count: u8) -> bool {
        let write = Action::Write(self.in_peer_control((control::REPORTS + place) as u64));
        self.queue.post_copy(write, &[Piece::Bytes(&[count])], 1) > 0
    }

    /// Lets `post` send one message, and returns how many bytes that had.
    #[inline]
    pub(super) fn send(&mut self, post: impl FnOnce(&mut Self, Action) -> usize) -> usize {
        let count = post(self, self.flush_request.map_or(Action::Send, Action::SendWithImmediate));
        if count > 0 {
            self.flush_request = None;
        }
        count
    }

    #[inline]
    pub(super) fn write(
        &mut self,
        from: &mut Extent,
        limit: usize,
        to: RemoteAddress,
        release: Release,
    ) -> usize {
        if !self.passes_fence() {
            return 0;
        }
        let limit = limit.min(self.max_message);
        // One completion, for the last request, releases all of the source.
        let release = match from.len() {
            len if len > limit => Release::Eventually,
            WORTH_A_COMPLETION.. => Release::Promptly,
            _ => release,
        };
        let count = self.queue.post_from(Action::Write(to.into()), from, limit, release);
        from.advance(count);
        self.count_write(count, to)
    }

    #[inline]
    pub(super) fn write_bytes(&mut self, bytes: &[u8], to: RemoteAddress) -> usize {
        if !self.passes_fence() {
            return 0;
        }
        let count = self.queue.post_copy(Action::Write(to.into()), &[Piece::Bytes(bytes)], self.max_copy());
        self.count_write(count, to)
    }

    /// Notes the write before it is posted, so that nothing has to be kept across the call.
    #[inline(always)]
    pub(super) fn write_plain(&mut self, bytes: Piece<'_>, to: RemoteAddress) -> verbs::Result<Inline> {
        if !self.queue.takes_plain() {
            return rarely(Ok(Inline::Unsuited));
        }
        match to.memory {
            RemoteMemory::Host | RemoteMemory::GetBuffer => self.wrote_host = true,
            _ if self.wrote_gpu.is_some_and(|earlier| earlier.memory != to.memory) => {
                return rarely(Ok(Inline::Unsuited));
            }
            RemoteMemory::Gpu(..) => (self.wrote_gpu, self.has_asked_for_flush) = (Some(to), false),
        }
        self.queue.write_plain(bytes, to.into()).map(|()| Inline::Posted)
    }

    pub(super) fn write_inline(&mut self, bytes: Piece<'_>, to: RemoteAddress) -> verbs::Result<Inline> {
        let outcome = self.queue.write_at_once(bytes, to.into())?;
        if outcome == Inline::Posted {
            self.count_write(1, to);
        }
        Ok(outcome)
    }

    pub(super) fn write_list(&mut self, list: &Arc<WriteList>, next: usize) -> usize {
        let count = if self.passes_fence() { self.queue.post_list(list, next) } else { 0 };
        let Some(last) = list.writes[next..next + count].last() else { return 0 };
        self.count_write(
            count,
            RemoteAddress { address: last.to.address, key: last.to.key, memory: list.memory },
        )
    }

    /// Notes what the next flush has to read back, if `count` is not 0. Returns `count`.
    #[inline]
    fn count_write(&mut self, count: usize, to: RemoteAddress) -> usize {
        match to.memory {
            _ if count == 0 => {}
            RemoteMemory::Host | RemoteMemory::GetBuffer => self.wrote_host = true,
            RemoteMemory::Gpu(..) => self.count_gpu_write(to),
        }
        count
    }

    /// Only one GPU's writes are kept track of, so those to another are flushed first.
    #[inline(never)]
    fn count_gpu_write(&mut self, to: RemoteAddress) {
        self.flush_peer_gpu_if(|earlier| earlier != to.memory);
        (self.wrote_gpu, self.has_asked_for_flush) = (Some(to), false);
    }

    /// Holds later work until the writes to the peer's GPU have landed, if `is_needed` says so of that GPU.
    #[inline]
    fn flush_peer_gpu_if(&mut self, is_needed: impl Fn(RemoteMemory) -> bool) {
        if let Some(place) = self.wrote_gpu.take_if(|place| is_needed(place.memory)) {
            self.read_back(place.into());
            self.queue.fence_next();
        }
    }

    #[inline]
    fn follow_adds(&mut self) {
        if self.last_add > self.queue.completed() {
            self.queue.fence_next();
        }
    }

    /// Holds the next request until the writes to the peer's host memory have landed.
    fn follow_host_writes(&mut self) {
        if self.wrote_host {
            self.probe();
        }
        if self.last_probe > self.queue.completed() {
            self.queue.fence_next();
        }
    }

    /// Keeps later writes behind the earlier ones. For those to host memory, it costs nothing until a write follows.
    #[inline]
    pub(super) fn fence(&mut self) {
        self.flush_peer_gpu_if(|_| true);
        self.follow_adds();
        if !self.keeps_order && (self.wrote_host || self.last_probe > self.queue.completed()) {
            self.queue.set_owes_fence(true);
        }
    }

    /// Works towards a write being allowed, and says whether it is.
    #[inline]
    fn passes_fence(&mut self) -> bool {
        if self.queue.owes_fence() && self.queue.has_room() {
            self.queue.set_owes_fence(false);
            self.follow_host_writes();
        }
        !self.queue.owes_fence()
    }

    /// Holds the next frame until running kernels at the peer can see every earlier write.
    #[inline]
    pub(super) fn fence_frames(&mut self) {
        match self.wrote_gpu {
            None | Some(RemoteAddress { memory: RemoteMemory::Gpu(_, Flush::Never), .. }) => {}
            Some(_) if !self.peer_flushes_gpu => self.flush_peer_gpu_if(|_| true),
            Some(_) if self.has_asked_for_flush => {}
            Some(place) => (self.flush_request, self.has_asked_for_flush) = (Some(place.key), true),
        }
        self.follow_adds();
    }

    /// A signal's memory is strictly ordered, so it lands after the writes to its own GPU that the peer's NIC has had
    /// before it. It could pass those that take another way through the peer's host, so they are flushed.
    pub(super) fn signal(&mut self, signal: RemoteAddress, update: Update) -> bool {
        let is_unordered = matches!(signal.memory, RemoteMemory::Gpu(_, Flush::Always))
            || (matches!(update, Update::Set(_)) && !self.keeps_order);
        self.flush_peer_gpu_if(|earlier| earlier != signal.memory || is_unordered);
        self.follow_host_writes();
        self.queue.set_owes_fence(false);
        match update {
            Update::Add(addend) => {
                let word = signal.offset(NIC_WORD as usize).into();
                self.post_fetch(Action::FetchAdd { word, addend }, size_of::<u64>());
                self.queue.mark_as_signal();
                self.last_add = self.queue.posted();
                // The atomic's response shows that the earlier writes have landed, as a read's would.
                self.wrote_gpu = None;
                true
            }
            Update::Set(value) => {
                self.follow_adds();
                let is_posted = self.write_bytes([value, 0].map(u64::to_le_bytes).as_flattened(), signal) > 0;
                if is_posted {
                    self.queue.mark_as_signal();
                }
                is_posted
            }
        }
    }

    pub(super) fn read(&mut self, from: RemoteAddress, limit: usize, into: &mut Extent) -> usize {
        // Not every NIC can scatter what it reads, so a read fills one run of bytes under one key.
        let under_one_key = self.queue.local_key(into.storage(), into.address()).map_or(0, |(_, run)| run);
        let limit = limit.min(into.run()).min(under_one_key).min(self.max_read());
        let release = if into.len() <= limit { Release::Promptly } else { Release::Eventually };
        let count = self.queue.post_from(Action::Read(from.into()), into, limit, release);
        if count > 0 && into.storage().facts.as_ref().is_some_and(|gpu| gpu.flush != Flush::Never) {
            if self.filled_gpu.as_ref().is_some_and(|earlier| earlier.storage().gpu() != into.storage().gpu())
            {
                self.flush_own_gpu();
            }
            self.filled_gpu = Some(into.clone().split_front(1));
        }
        into.advance(count);
        count
    }

    /// Kernels on this rank's GPU see what reads have brought only once the NIC has read from that GPU. Writing one of
    /// its bytes to the peer makes the NIC do so.
    fn flush_own_gpu(&mut self) {
        if let Some(byte) = self.filled_gpu.take() {
            self.queue.post_after_reads(byte, self.in_peer_control(control::SINK));
        }
    }

    fn post_fetch(&mut self, action: Action, len: usize) {
        self.queue.post_own(
            action,
            self.control.window().skip(control::SCRATCH).take(len),
            self.control.lkey(),
        );
    }

    /// A read returns only after the writes before it have reached that same memory.
    fn read_back(&mut self, from: Remote) {
        self.post_fetch(Action::Read(from), 1);
    }

    /// Reads back the peer's host memory.
    fn probe(&mut self) {
        self.read_back(self.in_peer_control(control::PROBE));
        (self.wrote_host, self.last_probe) = (false, self.queue.posted());
    }

    /// Writes so many zeros over the peer's, for each size, and then reads. Each request gives a completion.
    pub(super) fn post_trial(&mut self, sizes: impl Iterator<Item = u32>) -> verbs::Result<()> {
        for size in sizes {
            let zeros = self.control.window().take(self.max_message.min(size as usize));
            self.queue.post_own(Action::Write(self.peer_control), zeros, self.control.lkey());
        }
        self.probe();
        self.queue.ring()
    }

    #[inline]
    pub(super) fn ring(&mut self) -> verbs::Result<()> {
        if self.expects_fence {
            self.prepare_fence();
        }
        self.queue.ring()
    }

    /// Has a read follow the writes that the latest fence held back, so that the next one finds nothing to wait for.
    #[inline(never)]
    fn prepare_fence(&mut self) {
        let has_written = self.wrote_gpu.is_some() || (self.wrote_host && !self.keeps_order);
        if has_written && !self.queue.owes_fence() && self.queue.has_room() {
            self.expects_fence = false;
            self.flush();
        }
    }

    /// Returns the request at whose completion the NIC has finished with the source of every write and send so far.
    pub(super) fn release_sources(&mut self) -> u64 {
        let last = self.queue.last_borrower();
        if self.queue.last_signalled() < last {
            self.drain();
        }
        last
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.completed() == self.queue.posted()
    }

    /// Returns a work request whose completion shows every write so far to be in the peer's memory. A
    /// write's own completion shows only that the peer's NIC has it.
    pub(super) fn flush(&mut self) -> u64 {
        self.flush_peer_gpu_if(|_| true);
        self.flush_own_gpu();
        if self.wrote_host {
            self.probe();
        }
        self.queue.last_signalled()
    }

    /// Makes sure that the rail will become idle, with all its writes landed.
    pub(super) fn drain(&mut self) {
        if self.flush() < self.queue.posted() {
            self.probe();
        }
    }
}
