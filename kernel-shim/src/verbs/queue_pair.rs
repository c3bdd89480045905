//! One end of a reliable connection.

use std::sync::Arc;
use std::{fmt, io, ptr};

use super::batch::{Batch, InlineWrite};
use super::completion_queue::ENTRY_BYTES;
use super::error::{Error, Result, check};
use super::events::Watcher;
use super::library::Owned;
use super::route::Transition;
use super::sys::{self, ibv_qp, ibv_qp_init_attr};
use super::{CompletionQueue, Device, ReceiveQueue, Remote, Route, Work, Write, Zeroed};
use crate::socket::Piece;

/// By how much the inline size is lowered at each refusal.
const INLINE_STEP: u32 = 16;

/// The shape of a queue pair.
#[derive(Clone, Copy, Debug)]
pub struct QueuePairConfig {
    /// The device's port, from 1.
    pub port: u8,
    /// The partition, as an index into [`Device::pkeys`].
    pub pkey_index: u16,
    /// Requests that may be pushed but not yet covered by a completion. The caller keeps the count.
    pub send_depth: u32,
    /// The most pieces that one request gathers. At most [`Limits::max_sge`](super::Limits::max_sge).
    pub pieces: u32,
    /// The inline size wished for. [`QueuePair::max_inline`] says what was granted.
    pub inline: u32,
}

/// One end of a reliable connection. After any error, all that is left to do is to stop or drop it.
pub struct QueuePair {
    // First, since it needs the next two.
    pair: Owned<ibv_qp>,
    completions: Arc<CompletionQueue>,
    receives: Option<Arc<ReceiveQueue>>,

    port: u8,
    batch: Batch,
    inline_write: InlineWrite,
}

impl QueuePair {
    /// Creates an unconnected queue pair on the device of `completions`. With no `receives`, the peer must not send.
    pub fn new(
        completions: &Arc<CompletionQueue>,
        receives: Option<&Arc<ReceiveQueue>>,
        config: QueuePairConfig,
    ) -> Result<Self> {
        let (pair, max_inline) = create_pair(completions, receives, &config)?;
        let mut this = Self {
            pair,
            completions: completions.clone(),
            receives: receives.cloned(),
            port: config.port,
            batch: Batch::new(config.send_depth as usize, config.pieces as usize, max_inline as usize),
            inline_write: InlineWrite::new(),
        };
        let shared = receives.and_then(|receives| receives.shared.as_ref());
        let queues = [completions.queue.as_ptr().addr(), shared.map_or(0, |queue| queue.as_ptr().addr())];
        this.device().events.lock().watchers.insert(this.number(), Watcher { queues, ..Watcher::default() });
        this.enter(Transition::init(&config, this.device().limits().atomics))?;
        if let Some(private) = receives.filter(|receives| !receives.is_shared()) {
            (0..private.depth()).try_for_each(|slot| this.repost(slot))?;
        }
        Ok(this)
    }

    /// The device that it is on.
    pub fn device(&self) -> &Arc<Device> {
        self.completions.device()
    }

    /// The number by which the peer's [`Route`] names this queue pair.
    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is live, and its number never changes.
        unsafe { (*self.pair.as_ptr()).qp_num }
    }

    /// The most bytes in an inline payload: at most what was wished for, and possibly none.
    #[inline]
    pub fn max_inline(&self) -> usize {
        self.batch.max_inline()
    }

    /// Makes the queue pair ready to receive from the peer, and to send to it.
    pub fn connect(&mut self, route: &Route) -> Result<()> {
        self.enter(Transition::ready_to_receive(route, self.port))?;
        self.enter(Transition::ready_to_send(route))
    }

    /// Adds `work` to the batch that the next [`ring`](Self::ring) posts.
    ///
    /// If it does not fit, or breaks the rules of [`Payload::Inline`](super::Payload::Inline) or
    /// [`Action::FetchAdd`](super::Action::FetchAdd), that `ring` fails and posts nothing.
    #[inline]
    pub fn push(&mut self, work: Work<'_>) {
        self.batch.push(work);
    }

    /// Like [`push`](Self::push), for requests that give no completion unless they fail. Their ids count from `first_id`.
    #[inline]
    pub fn push_writes(&mut self, first_id: u64, writes: &[Write]) {
        self.batch.push_writes(first_id, writes);
    }

    /// How many requests the next [`ring`](Self::ring) posts.
    #[inline]
    pub fn batch_len(&self) -> usize {
        self.batch.len()
    }

    /// Whether requests have been pushed since the last [`ring`](Self::ring).
    #[inline(always)]
    pub fn has_batch(&self) -> bool {
        !self.batch.is_empty()
    }

    /// Posts one write of 1 to [`max_inline`](Self::max_inline) bytes, with a doorbell of its own and ahead of any
    /// batch. Only the provider copies the bytes. `id` is below 2^63.
    #[inline(always)]
    pub fn write_at_once(&mut self, id: u64, bytes: Piece<'_>, to: Remote, signalled: bool) -> Result<()> {
        let request = self.inline_write.fill(id, bytes.iovec(), to, signalled);
        // SAFETY: the queue pair is live, and the request and its bytes are valid during the call.
        check(unsafe { sys::ibv_post_send(self.pair.as_ptr(), request) })
            // Naming the port would keep `self` alive across the call, at a cost to every write.
            .map_err(|cause| Error::call("post work", "ibv_post_send", cause))
    }

    /// Posts the batch with one doorbell. If the device refuses a request, those before it are live.
    #[inline]
    pub fn ring(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let pair = self.pair.as_ptr();
        // SAFETY: the queue pair is live, and the list and its inline bytes are valid during the call. The
        // device checks all other memory against its registration.
        match self.batch.drain(|first| check(unsafe { sys::ibv_post_send(pair, first) })) {
            Ok(posted) => posted.map_err(|cause| self.failed("post work", "ibv_post_send", cause)),
            Err(fault) => Err(Error::new(format_args!("post work on {}", self.device().name()), fault)),
        }
    }

    /// Gives a slot that a completion has reported back to the device.
    #[inline]
    pub fn repost(&self, slot: u32) -> Result<()> {
        match &self.receives {
            Some(shared) if shared.is_shared() => shared.repost(slot),
            // SAFETY: the request is valid during the call, and the slots outlive the queue pair.
            Some(own) => own.post(slot, |request| unsafe { sys::ibv_post_recv(self.pair.as_ptr(), request) }),
            None => Err(Error::new(format_args!("post receive slot {slot}"), "the queue pair has none")),
        }
    }

    /// Forgets the batch, fails all outstanding and later work, and takes no more from the peer.
    pub fn stop(&mut self) -> Result<()> {
        let _ = self.batch.drain(|_| ());
        self.enter(Transition::error())
    }

    /// Whether the last slot that a stopped queue pair has taken from a shared queue is in its completion queue.
    /// Destroying it before that has been polled loses the slot. The news comes by [`Device::take_events`].
    pub fn took_last_receive(&self) -> bool {
        self.device().events.lock().watchers.get(&self.number()).is_some_and(|heard| heard.took_last_receive)
    }

    /// Has [`Device::take_events`] call `report` when the queue pair fails outside its own work requests: as the
    /// target of a bad one, or with its queues or its device. `report` must not use the device.
    pub fn on_failure(&self, report: impl Fn(Error) + Send + 'static) {
        if let Some(watcher) = self.device().events.lock().watchers.get_mut(&self.number()) {
            watcher.on_failure = Some(Box::new(report));
        }
    }

    fn enter(&mut self, Transition { state_name, mut attributes, mask }: Transition) -> Result<()> {
        // SAFETY: the queue pair is live, and `attributes` is valid during the call.
        check(unsafe { (self.device().library.ibv_modify_qp)(self.pair.as_ptr(), &mut attributes, mask) })
            .map_err(|cause| {
                self.failed(&format!("move a queue pair to {state_name}"), "ibv_modify_qp", cause)
            })
    }

    #[cold]
    fn failed(&self, tried: &str, call: &str, cause: io::Error) -> Error {
        Error::call(format_args!("{tried} on port {} of {}", self.port, self.device().name()), call, cause)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // It is dropped once the lock is free, since its report may own other queue pairs.
        let _watcher = self.device().events.lock().watchers.remove(&self.number());
    }
}

impl fmt::Debug for QueuePair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QueuePair({} on {})", self.number(), self.device().name())
    }
}

/// Also returns the inline size. No query gives the limit, and providers refuse an excess with a variety
/// of errors, so any failure is tried again with less.
fn create_pair(
    completions: &CompletionQueue,
    receives: Option<&Arc<ReceiveQueue>>,
    config: &QueuePairConfig,
) -> Result<(Owned<ibv_qp>, u32)> {
    let device = completions.device();
    let (library, mut inline) = (&device.library, config.inline);
    let shared = receives.and_then(|receives| receives.shared.as_ref());
    // Not every device takes a receive queue of no slots.
    let receive_depth = if shared.is_some() { 0 } else { receives.map_or(1, |own| own.depth()) };
    loop {
        let mut attributes = ibv_qp_init_attr {
            qp_type: sys::IBV_QPT_RC,
            send_cq: completions.queue.as_ptr(),
            recv_cq: completions.queue.as_ptr(),
            srq: shared.map_or(ptr::null_mut(), Owned::as_ptr),
            // Where every request is signalled, mlx5 delivers small reads inside the completion and copies
            // them out with the CPU, which crashes on GPU memory. See mlx5dv_create_qp(3).
            sq_sig_all: 0,
            ..Zeroed::zeroed()
        };
        let capacity = &mut attributes.cap;
        capacity.max_send_wr = config.send_depth;
        capacity.max_send_sge = config.pieces;
        capacity.max_inline_data = inline;
        capacity.max_recv_wr = receive_depth;
        capacity.max_recv_sge = receive_depth.min(1);
        // SAFETY: the domain and the queues are live, and the new queue pair is ours.
        match unsafe {
            Owned::new(
                (library.ibv_create_qp)(device.domain.as_ptr(), &mut attributes),
                library.ibv_destroy_qp,
            )
        } {
            Ok(pair) => return Ok((pair, inline.min(attributes.cap.max_inline_data))),
            Err(_) if inline > 0 => inline = (inline - 1) / INLINE_STEP * INLINE_STEP,
            Err(cause) => {
                let tried =
                    format_args!("create a queue pair for {} sends on {}", config.send_depth, device.name());
                let needed = (u64::from(config.send_depth) + u64::from(receive_depth)) * ENTRY_BYTES;
                return Err(Error::pinning(tried, "ibv_create_qp", cause, needed));
            }
        }
    }
}
