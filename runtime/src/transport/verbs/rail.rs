//! One connected queue pair, and what it takes to know that its writes are in the peer's memory.

use std::sync::Arc;

use persica_kernel_shim::socket::Piece;
use persica_kernel_shim::verbs::{
    self, Access, Action, Atomics, Buffer, QueuePair, QueuePairConfig, Remote, Route,
};

use super::send_queue::{self, SendQueue};
use super::{Far, RECEIVE_LEN, WriteList};
use crate::Update;
use crate::gpu::layout::NIC_WORD;
use crate::memory::{Extent, Flush};
use crate::transport::Broken;
use crate::transport::verbs::nic::Nic;

/// Below 256, so that one byte can count them.
const RECEIVES: u8 = 32;
const SEND_DEPTH: u32 = 512;

/// A heartbeat may stand behind a send queue full of these, which takes 2 s at 10 Gb/s.
const LONGEST_REQUEST: usize = 4 << 20;

/// A lost packet repeats the rest of its read, and Soft-RoCE takes many seconds over one of a few MiB.
pub(super) const LONGEST_READ: usize = 128 << 10;

/// Enough for a frame's header and a small payload. Each byte asked for widens every send slot.
const INLINE: u32 = 128;

/// The control block: the count that the peer writes, a byte that it reads, one that it writes and nobody reads, and
/// where our reads land.
pub(super) const REPOSTED_AT: usize = 0;
const PROBE_AT: u64 = 64;
const SINK_AT: u64 = 96;
const SCRATCH_AT: usize = 128;
const CONTROL_LEN: usize = 192;

/// A queue pair that is not connected yet.
pub(crate) struct Endpoint {
    pair: QueuePair,
    control: Buffer,
    bounce: Buffer,
    nic: usize,
    can_add: bool,
    depth: u32,
    pieces: u32,
    receives: u8,
}

/// What the two ends have agreed on.
pub(crate) struct Terms {
    pub(crate) route: Route,
    pub(crate) control: Remote,
    pub(crate) receives: u8,
    pub(crate) max_message: usize,
}

impl Endpoint {
    /// Only a link's first rail carries frames, so the others pin no buffers for them.
    pub(crate) fn new(nic: &Nic, number: usize, carries_frames: bool) -> verbs::Result<Self> {
        let limits = nic.device.limits();
        let depth = SEND_DEPTH.min(limits.max_qp_wr).min(limits.max_cqe / 2);
        let (receives, receive_len, bounce_len) = match carries_frames {
            true => (depth.min(RECEIVES.into()) as u8, RECEIVE_LEN, send_queue::BOUNCE_LEN),
            false => (1, 0, 0),
        };
        let pieces = limits.max_sge.clamp(1, send_queue::MAX_PIECES as u32);
        let config = QueuePairConfig {
            port: nic.port.number,
            pkey_index: nic.pkey_index,
            send_depth: depth,
            pieces,
            receive_depth: receives.into(),
            receive_len,
            inline: INLINE,
        };
        Ok(Self {
            pair: QueuePair::new(&nic.device, config)?,
            control: Buffer::new(&nic.device, CONTROL_LEN, Access::Remote)?,
            bounce: Buffer::new(&nic.device, bounce_len, Access::Local)?,
            nic: number,
            can_add: limits.atomics != Atomics::None,
            depth,
            pieces,
            receives,
        })
    }

    pub(crate) fn queue_pair(&self) -> u32 {
        self.pair.number()
    }

    pub(crate) fn control(&self) -> Remote {
        Remote { address: self.control.window().address(), key: self.control.rkey() }
    }

    pub(crate) fn receives(&self) -> u8 {
        self.receives
    }

    pub(crate) fn connect(mut self, terms: &Terms) -> verbs::Result<Rail> {
        self.pair.connect(&terms.route)?;
        Ok(Rail {
            queue: SendQueue::new(self.pair, self.nic, self.bounce, self.depth, self.pieces),
            control: self.control,
            peer_control: terms.control,
            receives: terms.receives,
            max_message: terms.max_message.min(LONGEST_REQUEST),
            wrote_host: false,
            wrote_gpu: None,
            filled_gpu: None,
            last_add: 0,
            can_add: self.can_add,
        })
    }
}

pub(crate) struct Rail {
    // First, so that the queue pair is gone before any memory that it uses.
    pub(super) queue: SendQueue,
    pub(super) control: Buffer,
    pub(super) peer_control: Remote,
    pub(super) receives: u8,
    pub(super) max_message: usize,
    /// What has been written since placement was last proved.
    wrote_host: bool,
    wrote_gpu: Option<(Remote, Far)>,
    /// A byte of this rank's GPU memory that a read has filled, if that GPU needs a flush and has not had one.
    filled_gpu: Option<Extent>,
    /// The latest add to a signal, which later writes and sends can overtake.
    last_add: u64,
    pub(super) can_add: bool,
}

impl Rail {
    pub(super) fn max_read(&self) -> usize {
        self.max_message.min(LONGEST_READ)
    }

    pub(super) fn max_copy(&self) -> usize {
        self.max_message.min(RECEIVE_LEN)
    }

    /// Writes at most `room` bytes from the front of `from`, and returns how many. `prompt` asks for the
    /// source back as soon as all of it has gone, with no mark to follow.
    #[inline]
    pub(super) fn write(
        &mut self,
        from: &mut Extent,
        room: usize,
        to: Remote,
        far: Far,
        prompt: bool,
    ) -> usize {
        let limit = room.min(self.max_message);
        let count = self.queue.post_from(Action::Write(to), from, limit, prompt && from.len() <= limit);
        from.advance(count);
        self.count_write(count, to, far)
    }

    #[inline]
    pub(super) fn write_bytes(&mut self, bytes: &[u8], to: Remote, far: Far) -> usize {
        let count = self.queue.post_copy(Action::Write(to), &[Piece::Bytes(bytes)], self.max_copy());
        self.count_write(count, to, far)
    }

    #[inline(always)]
    pub(super) fn write_inline(&mut self, bytes: Piece<'_>, to: Remote, far: Far) -> Result<bool, Broken> {
        let is_posted = self.queue.write_at_once(bytes, to)?;
        self.count_write(is_posted.into(), to, far);
        Ok(is_posted)
    }

    pub(super) fn write_list(&mut self, list: &Arc<WriteList>, next: usize) -> usize {
        let count = self.queue.post_list(list, next);
        let Some(last) = list.writes[next..next + count].last() else { return 0 };
        self.count_write(count, last.to, list.far)
    }

    #[inline]
    fn count_write(&mut self, count: usize, to: Remote, far: Far) -> usize {
        match far {
            _ if count == 0 => {}
            Far::Host | Far::Lent => self.wrote_host = true,
            Far::Gpu(..) => self.count_gpu_write(to, far),
        }
        count
    }

    /// Only one GPU's writes are kept track of, so those to another are put in place first.
    fn count_gpu_write(&mut self, to: Remote, far: Far) {
        self.place_gpu_writes(|earlier| earlier != far);
        self.wrote_gpu = Some((to, far));
    }

    /// Holds later work until the writes to a GPU are in place, if `is_needed` says so of that GPU.
    #[inline]
    fn place_gpu_writes(&mut self, is_needed: impl Fn(Far) -> bool) {
        if let Some((place, _)) = self.wrote_gpu.take_if(|(_, far)| is_needed(*far)) {
            self.read_back(place);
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
        self.place_gpu_writes(|_| true);
        self.follow_adds();
    }

    /// A signal's memory is strictly ordered, so it lands after the earlier writes to its own GPU. It may pass those
    /// that take another way through the peer's host.
    pub(super) fn signal(&mut self, signal: Remote, far: Far, update: Update) -> bool {
        self.place_gpu_writes(|earlier| earlier != far || matches!(far, Far::Gpu(_, Flush::Always)));
        if std::mem::take(&mut self.wrote_host) {
            self.probe();
            self.queue.fence_next();
        }
        match update {
            Update::Add(addend) => {
                let word = Remote { address: signal.address.wrapping_add(NIC_WORD), ..signal };
                self.post_fetch(Action::FetchAdd { word, addend }, size_of::<u64>());
                // Its reply shows as much as that of a read would.
                (self.last_add, self.wrote_gpu) = (self.queue.posted(), None);
                true
            }
            Update::Set(value) => {
                self.follow_adds();
                self.write_bytes([value, 0].map(u64::to_le_bytes).as_flattened(), signal, far) > 0
            }
        }
    }

    /// Reads at most `len` bytes into the front of `into`, and returns how many. The read that fills
    /// `into` asks for a completion.
    pub(super) fn read(&mut self, from: Remote, len: usize, into: &mut Extent) -> usize {
        // Not every NIC can scatter what it reads.
        let under_one_key = into.storage().local_key(self.queue.nic(), into.address()).map_or(0, |key| key.1);
        let limit = len.min(into.run()).min(under_one_key).min(self.max_read());
        let count = self.queue.post_from(Action::Read(from), into, limit, into.len() <= limit);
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

    /// This rank's GPU shows kernels what reads have brought only once the NIC has read from it, which sending a
    /// byte of it makes the NIC do.
    fn flush_own_gpu(&mut self) {
        if let Some(byte) = self.filled_gpu.take() {
            let address = self.peer_control.address.wrapping_add(SINK_AT);
            self.queue.post_after_reads(byte, Remote { address, ..self.peer_control });
        }
    }

    fn post_fetch(&mut self, action: Action, len: usize) {
        self.queue.post_fetch(action, self.control.window().skip(SCRATCH_AT).take(len), self.control.lkey());
    }

    /// A read returns only after the writes before it have reached that same memory.
    fn read_back(&mut self, from: Remote) {
        self.post_fetch(Action::Read(from), 1);
    }

    fn probe(&mut self) {
        let address = self.peer_control.address.wrapping_add(PROBE_AT);
        self.read_back(Remote { address, ..self.peer_control });
    }

    /// Two NICs on different fabrics connect without complaint, so a read of real bytes decides. The
    /// first call starts it, and each says whether it has returned.
    pub(crate) fn has_answered(&mut self) -> verbs::Result<bool> {
        if self.queue.posted() == 0 {
            self.probe();
            self.queue.pair.ring()?;
        }
        self.poll_requests()?;
        Ok(self.is_idle())
    }

    /// Collects completions where no frame can have come, and says whether there were any.
    pub(super) fn poll_requests(&mut self) -> verbs::Result<bool> {
        let before = self.queue.completed();
        while let Some(completion) = self.queue.pair.poll()? {
            if let verbs::Completion::Sent { id } = completion {
                self.queue.complete(id);
            }
        }
        Ok(self.queue.completed() > before)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.completed() == self.queue.posted()
    }

    /// Holds the next frame until running kernels at the peer can see every earlier write.
    #[inline]
    pub(super) fn flush_gpu(&mut self) {
        self.place_gpu_writes(|far| !matches!(far, Far::Gpu(_, Flush::Never)));
        self.follow_adds();
    }

    /// Returns a work request whose completion shows every write so far to be in the peer's memory. A
    /// write's own completion shows only that the peer's NIC has it.
    pub(super) fn prove_placement(&mut self) -> u64 {
        self.fence();
        self.flush_own_gpu();
        if std::mem::take(&mut self.wrote_host) {
            self.probe();
        }
        self.queue.last_signalled()
    }

    /// Makes sure that the rail will become idle, and then have placed all its writes.
    pub(super) fn drain(&mut self) {
        if self.prove_placement() < self.queue.posted() {
            self.probe();
        }
    }
}
