//! The slots in which peers' sends land: those of one queue pair, or a shared receive queue for many.

use std::ptr;
use std::sync::Arc;

use super::batch::RECEIVE_BIT;
use super::completion_queue::ENTRY_BYTES;
use super::error::{Error, Result, check};
use super::library::Owned;
use super::sys::{self, ibv_recv_wr, ibv_sge, ibv_srq, ibv_srq_attr, ibv_srq_init_attr};
use super::{Access, Buffer, Device};
use crate::Window;

/// Marks the id of a receive on a shared queue, whose queue pair may be gone by the time that it is polled.
pub(super) const SHARED_BIT: u64 = 1 << 62;

/// Receive slots of one length.
#[derive(Debug)]
pub struct ReceiveQueue {
    // First, so that the device lets go of the slots before they are freed.
    pub(super) shared: Option<Owned<ibv_srq>>,
    slots: Buffer,
    slot_len: u32,
    depth: u32,
    device: Arc<Device>,
}

impl ReceiveQueue {
    /// Slots for one queue pair, which posts them as it is created.
    pub fn private(device: &Arc<Device>, depth: u32, slot_len: u32) -> Result<Arc<Self>> {
        Self::allocate(device, depth, slot_len).map(Arc::new)
    }

    /// A shared receive queue with all its slots posted. `depth` is at most
    /// [`Limits::max_shared_receives`](super::Limits::max_shared_receives).
    pub fn shared(device: &Arc<Device>, depth: u32, slot_len: u32) -> Result<Arc<Self>> {
        let mut this = Self::allocate(device, depth, slot_len)?;
        let attr = ibv_srq_attr { max_wr: depth, max_sge: 1, srq_limit: 0 };
        let mut attributes = ibv_srq_init_attr { srq_context: ptr::null_mut(), attr };
        let library = &device.library;
        // SAFETY: the domain is live, and the new queue is ours.
        let queue = unsafe {
            Owned::new(
                (library.ibv_create_srq)(device.domain.as_ptr(), &mut attributes),
                library.ibv_destroy_srq,
            )
        };
        this.shared = Some(queue.map_err(|cause| {
            let tried = format_args!("create a shared queue of {depth} receives on {}", device.name());
            Error::pinning(tried, "ibv_create_srq", cause, u64::from(depth) * ENTRY_BYTES)
        })?);
        (0..depth).try_for_each(|slot| this.repost(slot))?;
        Ok(Arc::new(this))
    }

    fn allocate(device: &Arc<Device>, depth: u32, slot_len: u32) -> Result<Self> {
        let slots = Buffer::new(device, depth as usize * slot_len as usize, Access::Local)?;
        Ok(Self { shared: None, slots, slot_len, depth, device: device.clone() })
    }

    /// The number of slots.
    pub fn depth(&self) -> u32 {
        self.depth
    }

    /// Whether it is a shared receive queue.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// The whole of a slot; empty if there is no such slot.
    #[inline]
    pub fn slot(&self, slot: u32) -> Window<'_> {
        let len = self.slot_len as usize;
        self.slots.window().skip(slot as usize * len).take(len)
    }

    /// Gives a slot of a shared queue back to the device. [`QueuePair::repost`](super::QueuePair::repost) does that
    /// for either kind.
    #[inline]
    pub fn repost(&self, slot: u32) -> Result<()> {
        let Some(queue) = &self.shared else { return Err(self.refused(slot, "the queue is not shared")) };
        // SAFETY: the queue is live, the request is valid during the call, and the slots outlive the queue.
        self.post(slot, |request| unsafe { sys::ibv_post_srq_recv(queue.as_ptr(), request) })
    }

    /// Lends `post` the request for a slot.
    #[inline]
    pub(super) fn post(&self, slot: u32, post: impl FnOnce(&mut ibv_recv_wr) -> i32) -> Result<()> {
        if slot >= self.depth {
            return Err(self.refused(slot, "there is no such slot"));
        }
        let mut piece =
            ibv_sge { addr: self.slot(slot).address(), length: self.slot_len, lkey: self.slots.lkey() };
        let mut request = ibv_recv_wr {
            wr_id: RECEIVE_BIT | if self.is_shared() { SHARED_BIT } else { 0 } | u64::from(slot),
            next: ptr::null_mut(),
            sg_list: &mut piece,
            num_sge: (self.slot_len > 0).into(),
        };
        check(post(&mut request)).map_err(|cause| self.refused(slot, cause))
    }

    #[cold]
    fn refused(&self, slot: u32, cause: impl std::fmt::Display) -> Error {
        Error::new(format_args!("post receive slot {slot} on {}", self.device.name()), cause)
    }
}
