//! One end of a reliable connection, with its completion queue and its receive slots.

use std::ops::Range;
use std::sync::Arc;
use std::{array, fmt, io, ptr};

use super::batch::{Batch, RECEIVE_BIT, header};
use super::error::{Error, Result, check};
use super::library::{Owned, text};
use super::route::Transition;
use super::sys::{self, ibv_cq, ibv_qp, ibv_qp_init_attr, ibv_recv_wr, ibv_sge, ibv_wc};
use super::{Access, Action, Buffer, Device, Remote, Route, Work, Write, Zeroed};
use crate::Window;
use crate::socket::Piece;

/// Completions taken from the device in one call.
const POLL_BATCH: usize = 16;
/// The unit in which NICs lay out queue entries. Only error messages use it, to estimate a need.
const ENTRY_BYTES: u64 = 64;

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
    /// The number of receive slots.
    pub receive_depth: u32,
    /// Bytes in each.
    pub receive_len: usize,
    /// The inline size wished for. [`QueuePair::max_inline`] says what was granted.
    pub inline: u32,
}

/// Work that has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// A signalled request is complete, and so is every request before it.
    Sent {
        /// The request's [`Work::id`].
        id: u64,
    },
    /// A peer's send has filled a slot, which is ours until it is [reposted](QueuePair::repost).
    Received {
        /// The slot, for [`QueuePair::received`].
        slot: u32,
        /// How many of its bytes were filled.
        len: usize,
    },
}

/// One end of a reliable connection. After any error, all that is left to do is to drop it.
pub struct QueuePair {
    // Dropped in this order, since each needs those after it.
    pair: Owned<ibv_qp>,
    completions: Owned<ibv_cq>,
    slots: Buffer,
    device: Arc<Device>,

    port: u8,
    slot_len: u32,
    batch: Batch,
    polled: Box<[ibv_wc; POLL_BATCH]>,
    /// The part of `polled` that is not yet handed out.
    unread: Range<usize>,
}

impl QueuePair {
    /// Creates an unconnected queue pair, with all its receive slots posted.
    pub fn new(device: &Arc<Device>, config: QueuePairConfig) -> Result<Self> {
        let slot_len = u32::try_from(config.receive_len)
            .map_err(|_| Error::new(creating(device, &config), "a receive slot must be under 4 GiB"))?;
        let slots = Buffer::new(device, config.receive_len * config.receive_depth as usize, Access::Local)?;
        let completions = create_completion_queue(device, &config)?;
        let (pair, max_inline) = create_pair(device, &completions, &config)?;
        let mut this = Self {
            pair,
            completions,
            slots,
            device: device.clone(),
            port: config.port,
            slot_len,
            batch: Batch::new(config.send_depth as usize, config.pieces as usize, max_inline as usize),
            polled: Box::new(array::from_fn(|_| ibv_wc::zeroed())),
            unread: 0..0,
        };
        this.enter(Transition::init(&config, device.limits().atomics))?;
        (0..config.receive_depth).try_for_each(|slot| this.repost(slot))?;
        Ok(this)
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
    /// [`Action::FetchAdd`], that `ring` fails and posts nothing.
    #[inline]
    pub fn push(&mut self, work: Work<'_>) {
        self.batch.push(work);
    }

    /// Like [`push`](Self::push), for requests that give no completion.
    #[inline]
    pub fn push_writes(&mut self, writes: &[Write]) {
        self.batch.push_writes(writes);
    }

    /// Whether [`write_at_once`](Self::write_at_once) suits so many bytes, and would overtake nothing.
    #[inline(always)]
    pub fn can_write_at_once(&self, len: usize) -> bool {
        (1..=self.max_inline()).contains(&len) && self.batch.is_empty()
    }

    /// Posts one inline write with a doorbell of its own. Only the provider copies the bytes.
    #[inline(always)]
    pub fn write_at_once(&mut self, id: u64, bytes: Piece<'_>, to: Remote, signalled: bool) -> Result<()> {
        let (bytes, mut request) = (bytes.iovec(), header(id, Action::Write(to), signalled));
        let mut piece = ibv_sge {
            addr: bytes.iov_base.expose_provenance() as u64,
            length: bytes.iov_len as u32,
            lkey: 0,
        };
        (request.sg_list, request.num_sge) = (&raw mut piece, 1);
        request.send_flags |= sys::IBV_SEND_INLINE;
        // SAFETY: the queue pair is live, and the request and its bytes are valid during the call.
        check(unsafe { sys::ibv_post_send(self.pair.as_ptr(), &mut request) })
            .map_err(|cause| self.failed("post work", "ibv_post_send", cause))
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
            Err(fault) => Err(Error::new(format_args!("post work on {}", self.device.name()), fault)),
        }
    }

    /// Takes the next completion, if there is one.
    #[inline]
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        if self.unread.is_empty() {
            let (queue, room) = (self.completions.as_ptr(), self.polled.as_mut_ptr());
            // SAFETY: the queue is live, and there is room for `POLL_BATCH` completions.
            let count = unsafe { sys::ibv_poll_cq(queue, POLL_BATCH as i32, room) };
            self.unread = 0..usize::try_from(count).map_err(|_| {
                Error::new(
                    format_args!("poll {}", self.device.name()),
                    format_args!("ibv_poll_cq gave {count}"),
                )
            })?;
        }
        let Some(entry) = self.unread.next().and_then(|index| self.polled.get(index)) else {
            return Ok(None);
        };
        if entry.status != sys::IBV_WC_SUCCESS {
            return Err(self.failed_completion(entry));
        }
        Ok(Some(match entry.wr_id {
            id if id & RECEIVE_BIT == 0 => Completion::Sent { id },
            id => Completion::Received { slot: id as u32, len: entry.byte_len as usize },
        }))
    }

    /// The whole of a receive slot; empty if there is no such slot.
    #[inline]
    pub fn received(&self, slot: u32) -> Window<'_> {
        let len = self.slot_len as usize;
        self.slots.window().skip(slot as usize * len).take(len)
    }

    /// Gives a slot that [`poll`](Self::poll) reported back to the device.
    #[inline]
    pub fn repost(&mut self, slot: u32) -> Result<()> {
        let window = self.received(slot);
        if window.len() != self.slot_len as usize {
            return Err(Error::new(format_args!("post receive slot {slot}"), "there is no such slot"));
        }
        let mut piece = ibv_sge { addr: window.address(), length: self.slot_len, lkey: self.slots.lkey() };
        let mut request = ibv_recv_wr {
            wr_id: RECEIVE_BIT | u64::from(slot),
            next: ptr::null_mut(),
            sg_list: &mut piece,
            num_sge: (self.slot_len > 0).into(),
        };
        // SAFETY: the request is valid during the call, and the slot outlives the queue pair.
        check(unsafe { sys::ibv_post_recv(self.pair.as_ptr(), &mut request) })
            .map_err(|cause| self.failed("post a receive", "ibv_post_recv", cause))
    }

    /// Asks for one wake-up on [`Device::completion_fd`] at the next completion. Those that are already
    /// waiting give none, so poll until `None` after this call and before sleeping.
    pub fn arm(&self) -> Result<()> {
        // SAFETY: the completion queue is live.
        check(unsafe { sys::ibv_req_notify_cq(self.completions.as_ptr(), 0) })
            .map_err(|cause| self.failed("ask for a wake-up", "ibv_req_notify_cq", cause))
    }

    fn enter(&mut self, Transition { state_name, mut attributes, mask }: Transition) -> Result<()> {
        // SAFETY: the queue pair is live, and `attributes` is valid during the call.
        check(unsafe { (self.device.library.ibv_modify_qp)(self.pair.as_ptr(), &mut attributes, mask) })
            .map_err(|cause| {
                self.failed(&format!("move a queue pair to {state_name}"), "ibv_modify_qp", cause)
            })
    }

    #[cold]
    fn failed(&self, tried: &str, call: &str, cause: io::Error) -> Error {
        Error::call(format_args!("{tried} on port {} of {}", self.port, self.device.name()), call, cause)
    }

    #[cold]
    fn failed_completion(&self, entry: &ibv_wc) -> Error {
        // SAFETY: the call takes any value, and returns a static string.
        let status = unsafe { text((self.device.library.ibv_wc_status_str)(entry.status)) };
        Error::completion(self.device.name(), entry.status, &status, entry.vendor_err)
    }
}

impl fmt::Debug for QueuePair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QueuePair({} on {})", self.number(), self.device.name())
    }
}

/// An error completes every request, signalled or not, so there is an entry for each.
fn create_completion_queue(device: &Device, config: &QueuePairConfig) -> Result<Owned<ibv_cq>> {
    let (library, entries) = (&device.library, config.send_depth.saturating_add(config.receive_depth));
    let (context, channel) = (device.context.as_ptr(), device.channel.as_ptr());
    // SAFETY: the context and the channel are live, and the new queue is ours.
    let queue = unsafe {
        let queue = (library.ibv_create_cq)(
            context,
            entries.try_into().unwrap_or(i32::MAX),
            ptr::null_mut(),
            channel,
            0,
        );
        Owned::new(queue, library.ibv_destroy_cq)
    };
    let needed = u64::from(entries) * ENTRY_BYTES;
    queue.map_err(|cause| Error::pinning(creating(device, config), "ibv_create_cq", cause, needed))
}

/// Also returns the inline size. No query gives the limit, and providers refuse an excess with a variety
/// of errors, so any failure is tried again with less.
fn create_pair(
    device: &Device,
    completions: &Owned<ibv_cq>,
    config: &QueuePairConfig,
) -> Result<(Owned<ibv_qp>, u32)> {
    let (library, mut inline) = (&device.library, config.inline);
    loop {
        let mut attributes = ibv_qp_init_attr {
            qp_type: sys::IBV_QPT_RC,
            send_cq: completions.as_ptr(),
            recv_cq: completions.as_ptr(),
            // Where every request is signalled, mlx5 delivers small reads inside the completion and copies
            // them out with the CPU, which crashes on GPU memory. See mlx5dv_create_qp(3).
            sq_sig_all: 0,
            ..Zeroed::zeroed()
        };
        let capacity = &mut attributes.cap;
        (capacity.max_send_wr, capacity.max_recv_wr) = (config.send_depth, config.receive_depth);
        (capacity.max_send_sge, capacity.max_recv_sge, capacity.max_inline_data) = (config.pieces, 1, inline);
        // SAFETY: the domain and the completion queue are live, and the new queue pair is ours.
        match unsafe {
            Owned::new(
                (library.ibv_create_qp)(device.domain.as_ptr(), &mut attributes),
                library.ibv_destroy_qp,
            )
        } {
            Ok(pair) => return Ok((pair, inline.min(attributes.cap.max_inline_data))),
            Err(_) if inline > 0 => inline /= 2,
            Err(cause) => {
                let needed = (u64::from(config.send_depth) + u64::from(config.receive_depth)) * ENTRY_BYTES;
                return Err(Error::pinning(creating(device, config), "ibv_create_qp", cause, needed));
            }
        }
    }
}

fn creating(device: &Device, config: &QueuePairConfig) -> String {
    let QueuePairConfig { send_depth, receive_depth, .. } = config;
    format!("create a queue pair for {send_depth} sends and {receive_depth} receives on {}", device.name())
}
