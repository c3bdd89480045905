//! Bounce buffers: registered copies of bytes that are neither registered nor short enough to go inline.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use persica_kernel_shim::Window;
use persica_kernel_shim::verbs::{self, Access, Buffer, Device, Local};

use super::MESSAGE_LEN;

/// The most that one link holds, so that a slow peer leaves some for the others.
pub(super) const BUFFERS_A_LINK: usize = 8;

/// Buffers of [`MESSAGE_LEN`] bytes, for all links of a worker on one NIC.
pub(super) struct BouncePool {
    memory: Buffer,
    free: Mutex<Vec<usize>>,
}

impl BouncePool {
    pub(super) fn new(device: &Arc<Device>, count: usize) -> verbs::Result<Arc<Self>> {
        let memory = Buffer::new(device, count * MESSAGE_LEN, Access::Local)?;
        Ok(Arc::new(Self { memory, free: Mutex::new((0..count).rev().collect()) }))
    }
}

/// The buffers that one queue pair has borrowed. Short requests share the newest.
pub(super) struct Bounces {
    pool: Arc<BouncePool>,
    /// Each with the last request that reads it.
    borrowed: VecDeque<(usize, u64)>,
    filled: usize,
}

impl Bounces {
    pub(super) fn new(pool: Arc<BouncePool>) -> Self {
        Self { pool, borrowed: VecDeque::with_capacity(BUFFERS_A_LINK), filled: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.borrowed.is_empty()
    }

    /// Room for `len` bytes until `request` completes, and its key. A scalar in it is aligned, so the NIC reads that in
    /// one access.
    pub(super) fn take(&mut self, len: usize, request: u64) -> Option<(Window<'_>, u32)> {
        if self.borrowed.is_empty() || self.filled + len > MESSAGE_LEN {
            if self.borrowed.len() == BUFFERS_A_LINK {
                return None;
            }
            self.borrowed.push_back((self.pool.free.lock().pop()?, request));
            self.filled = 0;
        }
        let (buffer, last_request) = self.borrowed.back_mut()?;
        let start = *buffer * MESSAGE_LEN + self.filled;
        *last_request = request;
        self.filled += len.next_multiple_of(size_of::<u64>());
        Some((self.pool.memory.window().skip(start).take(len), self.pool.memory.lkey()))
    }

    /// What a request that is not complete was to read.
    pub(super) fn copy_out(&self, piece: Local) -> Vec<u8> {
        let (pool, mut bytes) = (self.pool.memory.window(), Vec::new());
        pool.skip((piece.address - pool.address()) as usize).take(piece.len as usize).append_to(&mut bytes);
        bytes
    }

    /// Returns the buffers that no request after `completed` reads.
    pub(super) fn release(&mut self, completed: u64) {
        while let Some(&(buffer, _)) = self.borrowed.front().filter(|(_, last)| *last <= completed) {
            self.borrowed.pop_front();
            self.pool.free.lock().push(buffer);
        }
    }
}

impl Drop for Bounces {
    fn drop(&mut self) {
        self.release(u64::MAX);
    }
}
