//! A completion queue, which any number of queue pairs may share, and the channel that wakes its owner.

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::Device;
use super::batch::RECEIVE_BIT;
use super::error::{Error, Result, check};
use super::library::{Owned, text};
use super::receive_queue::SHARED_BIT;
use super::sys::{self, ibv_comp_channel, ibv_cq, ibv_wc};

/// Completions taken from the device in one call.
const POLL_BATCH: usize = 16;

/// The unit in which NICs lay out queue entries. Only error messages use it, to estimate a need.
pub(super) const ENTRY_BYTES: u64 = 64;

/// Work that has ended.
#[derive(Clone, Debug)]
pub struct Completion {
    /// The [number](super::QueuePair::number) of its queue pair.
    pub queue_pair: u32,
    /// What it was.
    pub work: Finished,
    /// Why it failed, if it did. The queue pair then does no more work.
    pub failure: Option<Error>,
}

/// The work that a completion stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finished {
    /// A request of the send queue, and every request before it.
    Request {
        /// The request's [`Work::id`](super::Work::id).
        id: u64,
    },
    /// A receive. Its slot is ours until it is posted again, also after a failure.
    Receive {
        /// The slot of the [`ReceiveQueue`](super::ReceiveQueue).
        slot: u32,
        /// How many of its bytes were filled.
        len: usize,
        /// Whether the receive queue is a shared one.
        is_shared: bool,
        /// The word that came with the message, if one did.
        immediate: Option<u32>,
    },
}

/// A descriptor that becomes readable when an [armed](CompletionQueue::arm) queue gets a completion.
#[derive(Debug)]
pub struct CompletionChannel {
    channel: Owned<ibv_comp_channel>,
    device: Arc<Device>,
}

impl CompletionChannel {
    /// Creates a channel whose descriptor does not block.
    pub fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        let failed = |call| move |cause| Error::call(format_args!("watch {}", device.name()), call, cause);
        let (library, context) = (&device.library, device.context.as_ptr());
        // SAFETY: the context is open, and the new channel is ours.
        let channel = unsafe {
            Owned::new((library.ibv_create_comp_channel)(context), library.ibv_destroy_comp_channel)
        };
        let this =
            Self { channel: channel.map_err(failed("ibv_create_comp_channel"))?, device: device.clone() };
        rustix::io::ioctl_fionbio(this.fd(), true).map_err(Into::into).map_err(failed("ioctl(FIONBIO)"))?;
        Ok(Arc::new(this))
    }

    /// The descriptor.
    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel, and so its descriptor, lives as long as `self`.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }

    /// Takes all wake-ups from the descriptor. The completions stay in their queues.
    pub fn clear(&self) {
        let library = &self.device.library;
        let (mut queue, mut user_data) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live. Destroying a queue waits for its events to be acknowledged, so
        // `queue` is live too; acknowledging at once keeps that wait short.
        unsafe {
            while (library.ibv_get_cq_event)(self.channel.as_ptr(), &mut queue, &mut user_data) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
            }
        }
    }
}

/// Where work is reported. An overrun is fatal, and a queue pair that fails reports every request, signalled or
/// not, so the caller keeps an entry for each slot of each queue.
#[derive(Debug)]
pub struct CompletionQueue {
    pub(super) queue: Owned<ibv_cq>,
    channel: Arc<CompletionChannel>,
}

impl CompletionQueue {
    /// Creates a queue of `entries` on the channel's device.
    pub fn new(channel: &Arc<CompletionChannel>, entries: u32) -> Result<Arc<Self>> {
        let device = &channel.device;
        let (library, count) = (&device.library, entries.try_into().unwrap_or(i32::MAX));
        // SAFETY: the context and the channel are live, and the new queue is ours.
        let queue = unsafe {
            let (context, channel) = (device.context.as_ptr(), channel.channel.as_ptr());
            let vector = next_vector((*context).num_comp_vectors);
            Owned::new(
                (library.ibv_create_cq)(context, count, ptr::null_mut(), channel, vector),
                library.ibv_destroy_cq,
            )
        };
        let queue = queue.map_err(|cause| no_room(device, entries, "ibv_create_cq", cause))?;
        Ok(Arc::new(Self { queue, channel: channel.clone() }))
    }

    pub(super) fn device(&self) -> &Arc<Device> {
        &self.channel.device
    }

    /// Gives it `entries`, and keeps the completions that it holds. Not every device can.
    pub fn resize(&self, entries: u32) -> Result<()> {
        let (device, count) = (self.device(), entries.try_into().unwrap_or(i32::MAX));
        // SAFETY: the queue is live.
        check(unsafe { (device.library.ibv_resize_cq)(self.queue.as_ptr(), count) })
            .map_err(|cause| no_room(device, entries, "ibv_resize_cq", cause))
    }

    /// Takes every completion that there is, the oldest first.
    #[inline]
    pub fn poll(&self, mut take: impl FnMut(Completion)) -> Result<()> {
        let mut entries = [const { MaybeUninit::<ibv_wc>::uninit() }; POLL_BATCH];
        loop {
            // SAFETY: the queue is live, and there is room for `POLL_BATCH` completions.
            let count = unsafe {
                sys::ibv_poll_cq(self.queue.as_ptr(), POLL_BATCH as i32, entries.as_mut_ptr().cast())
            };
            let Ok(count) = usize::try_from(count) else {
                let tried = format_args!("poll {}", self.device().name());
                return Err(Error::new(tried, format_args!("ibv_poll_cq gave {count}")));
            };
            for entry in entries.iter().take(count) {
                // SAFETY: the device has reported this entry.
                take(unsafe { self.read(entry.as_ptr()) });
            }
            if count < POLL_BATCH {
                return Ok(());
            }
        }
    }

    /// # Safety
    /// `ibv_poll_cq` has filled the entry. It may leave out the fields that do not apply.
    #[inline]
    unsafe fn read(&self, entry: *const ibv_wc) -> Completion {
        // SAFETY: every completion has an id, a status and a queue pair. A failure has a vendor's code, and a
        // successful receive a length, flags, and the immediate that they announce.
        unsafe {
            let (id, status) = ((*entry).wr_id, (*entry).status);
            let failure = (status != sys::IBV_WC_SUCCESS).then(|| self.explain(status, (*entry).vendor_err));
            let work = if id & RECEIVE_BIT == 0 {
                Finished::Request { id }
            } else {
                let len = if failure.is_none() { (*entry).byte_len as usize } else { 0 };
                let immediate = (failure.is_none() && (*entry).wc_flags & sys::IBV_WC_WITH_IMM != 0)
                    .then(|| u32::from_be((*entry).imm_data_invalidated_rkey_union));
                Finished::Receive { slot: id as u32, len, is_shared: id & SHARED_BIT != 0, immediate }
            };
            Completion { queue_pair: (*entry).qp_num, work, failure }
        }
    }

    /// Asks for one wake-up on the channel at the next completion. Those that are already waiting give none, so poll
    /// after this call and before sleeping.
    pub fn arm(&self) -> Result<()> {
        // SAFETY: the queue is live.
        check(unsafe { sys::ibv_req_notify_cq(self.queue.as_ptr(), 0) }).map_err(|cause| {
            Error::call(
                format_args!("ask {} for a wake-up", self.device().name()),
                "ibv_req_notify_cq",
                cause,
            )
        })
    }

    #[cold]
    fn explain(&self, status: u32, vendor_code: u32) -> Error {
        // SAFETY: the call takes any value, and returns a static string.
        let words = unsafe { text((self.device().library.ibv_wc_status_str)(status)) };
        Error::completion(self.device().name(), status, &words, vendor_code)
    }
}

/// A vector is an interrupt line, served by one CPU. So the queues of a process, and a host's processes, take turns.
fn next_vector(vectors: i32) -> i32 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let turn = std::process::id().wrapping_add(TAKEN.fetch_add(1, Ordering::Relaxed));
    (turn % vectors.max(1).cast_unsigned()).cast_signed()
}

fn no_room(device: &Device, entries: u32, call: &str, cause: std::io::Error) -> Error {
    let tried = format_args!("make room for {entries} completions on {}", device.name());
    Error::pinning(tried, call, cause, u64::from(entries) * ENTRY_BYTES)
}
