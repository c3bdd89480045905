//! One connected queue pair, and what it takes to know that its writes are in the peer's memory.

use std::sync::Arc;

use persica_kernel_shim::socket::Piece;
use persica_kernel_shim::verbs::{self, Access, Action, Atomics, Buffer, QueuePairConfig, Remote, Route};

use super::nic::Nic;
use super::nic_queues::{NicQueues, POOLED_PEERS};
use super::queue_pair::SharedQueuePair;
use super::send_queue::{self, SendQueue};
use super::{MESSAGE_LEN, RECEIVE_WINDOW, WriteList};
use crate::Update;
use crate::gpu::layout::NIC_WORD;
use crate::memory::{Extent, Flush};
use crate::transport::rma::RemoteMemory;
use crate::transport::{Inline, Release, RemoteAddress};

/// Send slots. With our inline size and gather list, mlx5 makes each 320 bytes, and rounds the queue up to a power of
/// two: to 256 KiB in a small job, and otherwise to 32 KiB on the first rail and 16 KiB on each other one.
const DEPTH_IN_SMALL_JOB: u32 = 512;
const FIRST_RAIL_DEPTH: u32 = 100;
const OTHER_RAIL_DEPTH: u32 = 48;

/// Enough for a frame's header and a small payload. With its own header it takes as much room as a full gather list.
const INLINE: u32 = 124;

/// A heartbeat may stand behind a send queue full of these, which takes 2 s at 10 Gb/s.
const LONGEST_REQUEST: usize = 4 << 20;

/// A lost packet repeats the rest of its read, and Soft-RoCE takes many seconds over one of a few MiB.
pub(super) const LONGEST_READ: usize = 128 << 10;

/// Offsets in a rail's control block, which is registered host memory that the peer knows.
mod control {
    /// The peer writes here how many of our messages it has read.
    pub(super) const READ_COUNT: u64 = 0;
    /// The peer reads this byte to flush its writes.
    pub(super) const PROBE: u64 = 64;
    /// The peer writes this byte to flush its own GPU. Nobody reads it.
    pub(super) const SINK: u64 = 96;
    /// Our own probes and atomics return here.
    pub(super) const SCRATCH: usize = 128;
    pub(super) const LEN: usize = 192;
}

/// What a rail does for its link.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Everything, frames included.
    First,
    /// Only stripes of long transfers, so it needs no buffers.
    Other,
}

/// A queue pair that is not connected yet.
pub(crate) struct Endpoint {
    // First, so that the queue pair is gone before any memory that it uses.
    queue: SendQueue,
    control: Buffer,
    receive_window: u8,
}

/// What the two ends have agreed on.
pub(crate) struct Terms {
    pub(crate) route: Route,
    pub(crate) control: Remote,
    pub(crate) receive_window: u8,
    pub(crate) max_message: usize,
}

impl Endpoint {
    /// `number` is the NIC's place among this rank's rails.
    pub(crate) fn new(nic: &Nic, number: usize, queues: &Arc<NicQueues>, role: Role) -> verbs::Result<Self> {
        let limits = nic.device.limits();
        let depth = match role {
            _ if queues.peers < POOLED_PEERS => DEPTH_IN_SMALL_JOB,
            Role::First => FIRST_RAIL_DEPTH,
            Role::Other => OTHER_RAIL_DEPTH,
        };
        let config = QueuePairConfig {
            port: nic.port.number,
            pkey_index: nic.pkey_index,
            send_depth: depth.min(limits.max_qp_wr).min(limits.max_cqe / 2),
            pieces: limits.max_sge.clamp(1, send_queue::MAX_PIECES as u32),
            inline: INLINE,
        };
        let private_depth = config.send_depth.min(RECEIVE_WINDOW.into());
        let buffers = (role == Role::First).then(|| queues.buffers(private_depth)).transpose()?;
        let (receives, bounce) = buffers.map(|buffers| (buffers.receives, buffers.bounce)).unzip();
        let receive_window =
            receives.as_ref().map_or(0, |queue| queue.depth().min(RECEIVE_WINDOW.into()) as u8);
        let pair = SharedQueuePair::new(queues, receives, config)?;
        Ok(Self {
            queue: SendQueue::new(pair, number, bounce, &config),
            control: Buffer::new(&nic.device, control::LEN, Access::Remote)?,
            receive_window,
        })
    }

    pub(crate) fn queue_pair(&self) -> u32 {
        self.queue.pair.verbs.number()
    }

    pub(crate) fn control(&self) -> Remote {
        Remote { address: self.control.window().address(), key: self.control.rkey() }
    }

    pub(crate) fn receive_window(&self) -> u8 {
        self.receive_window
    }

    pub(crate) fn connect(mut self, terms: &Terms) -> verbs::Result<Rail> {
        self.queue.pair.verbs.connect(&terms.route)?;
        Ok(Rail {
            has_atomics: self.queue.pair.verbs.device().limits().atomics != Atomics::None,
            queue: self.queue,
            control: self.control,
            peer_control: terms.control,
            receive_window: terms.receive_window,
            max_message: terms.max_message.min(LONGEST_REQUEST),
            wrote_host: false,
            wrote_gpu: None,
            filled_gpu: None,
            last_add: 0,
        })
    }
}

pub(crate) struct Rail {
    // First, so that the queue pair is gone before any memory that it uses.
    pub(super) queue: SendQueue,
    control: Buffer,
    peer_control: Remote,
    pub(super) receive_window: u8,
    pub(super) max_message: usize,
    pub(super) has_atomics: bool,
    /// Whether host memory has been written since the last flush, and a byte of the GPU that has.
    wrote_host: bool,
    wrote_gpu: Option<RemoteAddress>,
    /// A byte of this rank's GPU memory that a read has filled, if that GPU needs a flush and has not had one.
    filled_gpu: Option<Extent>,
    /// The latest add to a signal, which later writes and sends can overtake.
    last_add: u64,
}

impl From<RemoteAddress> for Remote {
    #[inline(always)]
    fn from(RemoteAddress { address, key, .. }: RemoteAddress) -> Self {
        Self { address, key }
    }
}

impl Rail {
    pub(super) fn max_read(&self) -> usize {
        self.max_message.min(LONGEST_READ)
    }

    pub(super) fn max_copy(&self) -> usize {
        self.max_message.min(MESSAGE_LEN)
    }

    fn in_peer_control(&self, offset: u64) -> Remote {
        Remote { address: self.peer_control.address.wrapping_add(offset), ..self.peer_control }
    }

    /// How many of this end's messages the peer has read, modulo 256.
    pub(super) fn read_by_peer(&self) -> u8 {
        let mut count = [0];
        self.control.window().skip(control::READ_COUNT as usize).read(&mut count);
        count[0]
    }

    /// Tells the peer the same of its messages. False if there is no room.
    pub(super) fn report_read(&mut self, count: u8) -> bool {
        let write = Action::Write(self.in_peer_control(control::READ_COUNT));
        self.queue.post_copy(write, &[Piece::Bytes(&[count])], 1) > 0
    }

    #[inline]
    pub(super) fn write(
        &mut self,
        from: &mut Extent,
        limit: usize,
        to: RemoteAddress,
        release: Release,
    ) -> usize {
        let limit = limit.min(self.max_message);
        // One completion, for the last request, releases all of the source.
        let release = if from.len() <= limit { release } else { Release::Eventually };
        let count = self.queue.post_from(Action::Write(to.into()), from, limit, release);
        from.advance(count);
        self.count_write(count, to)
    }

    #[inline]
    pub(super) fn write_bytes(&mut self, bytes: &[u8], to: RemoteAddress) -> usize {
        let count = self.queue.post_copy(Action::Write(to.into()), &[Piece::Bytes(bytes)], self.max_copy());
        self.count_write(count, to)
    }

    /// Notes the write before it is posted, so that nothing has to be kept across the call.
    #[inline(always)]
    pub(super) fn write_plain(&mut self, bytes: Piece<'_>, to: RemoteAddress) -> verbs::Result<Inline> {
        if !self.queue.takes_plain(bytes.len()) {
            return Ok(Inline::Unsuited);
        }
        match to.memory {
            RemoteMemory::Host | RemoteMemory::GetBuffer => self.wrote_host = true,
            _ if self.wrote_gpu.is_some_and(|earlier| earlier.memory != to.memory) => {
                return Ok(Inline::Unsuited);
            }
            RemoteMemory::Gpu(..) => self.wrote_gpu = Some(to),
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
        let count = self.queue.post_list(list, next);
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
        self.wrote_gpu = Some(to);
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

    /// Keeps later writes behind the earlier ones, which the queue pair's order does only for host memory.
    #[inline]
    pub(super) fn fence(&mut self) {
        self.flush_peer_gpu_if(|_| true);
        self.follow_adds();
    }

    /// Holds the next frame until running kernels at the peer can see every earlier write.
    #[inline]
    pub(super) fn fence_frames(&mut self) {
        self.flush_peer_gpu_if(|memory| !matches!(memory, RemoteMemory::Gpu(_, Flush::Never)));
        self.follow_adds();
    }

    /// A signal's memory is strictly ordered, so it lands after the earlier writes to its own GPU. It could pass those
    /// that take another way through the peer's host, so they are flushed.
    pub(super) fn signal(&mut self, signal: RemoteAddress, update: Update) -> bool {
        let is_unordered = matches!(signal.memory, RemoteMemory::Gpu(_, Flush::Always));
        self.flush_peer_gpu_if(|earlier| earlier != signal.memory || is_unordered);
        if std::mem::take(&mut self.wrote_host) {
            self.probe();
            self.queue.fence_next();
        }
        match update {
            Update::Add(addend) => {
                let word = signal.offset(NIC_WORD as usize).into();
                self.post_fetch(Action::FetchAdd { word, addend }, size_of::<u64>());
                self.last_add = self.queue.posted();
                // The atomic's response shows that the earlier writes have landed, as a read's would.
                self.wrote_gpu = None;
                true
            }
            Update::Set(value) => {
                self.follow_adds();
                self.write_bytes([value, 0].map(u64::to_le_bytes).as_flattened(), signal) > 0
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
        self.queue.post_fetch(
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
    }

    /// Two NICs on different fabrics connect without complaint, so a read of real bytes decides. The
    /// first call starts it, and each says whether it has returned.
    pub(crate) fn has_answered(&mut self) -> verbs::Result<bool> {
        if self.queue.posted() == 0 {
            self.probe();
            self.queue.ring()?;
        }
        self.queue.pair.poll_nic();
        self.queue.collect()?;
        Ok(self.is_idle())
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.completed() == self.queue.posted()
    }

    /// Returns a work request whose completion shows every write so far to be in the peer's memory. A
    /// write's own completion shows only that the peer's NIC has it.
    pub(super) fn flush(&mut self) -> u64 {
        self.fence();
        self.flush_own_gpu();
        if std::mem::take(&mut self.wrote_host) {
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
