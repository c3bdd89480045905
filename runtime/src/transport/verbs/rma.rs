//! [`Rma`] on verbs. A transfer takes the first rail and its region's first key, unless it is long or the region has
//! several registrations: then it goes by [`Stripes`](super::stripes::Stripes).

use std::sync::Arc;

use persica_kernel_shim::socket::Piece;
use serde::{Deserialize, Serialize};

use super::keys::Keys;
use super::nic::MemoryRegions;
use super::{VerbsPipe, WriteList};
use crate::Update;
use crate::base::hint::rarely;
use crate::memory::{Cursor, Extent, Flush, Storage};
use crate::transport::rma::RemoteMemory;
use crate::transport::{
    Broken, Inline, Ordering, PLAIN_LEN, Release, RemoteAddress, RemoteKey, RemoteRegion, Rma,
};

/// What a [`RemoteKey`] holds.
#[derive(Serialize, Deserialize)]
struct PackedKey {
    /// For this link's rails, in its order.
    keys: Keys,
    memory: RemoteMemory,
    takes_adds: bool,
    /// Whether its owner flushes its GPU when asked.
    is_flushed: bool,
}

impl VerbsPipe {
    /// An inline write of some bytes that needs no completion, fence, poll or choice of key.
    #[inline(always)]
    pub(in crate::transport) fn write_plain(
        &mut self,
        bytes: Piece<'_>,
        to: RemoteAddress,
    ) -> Result<Inline, Broken> {
        match bytes.len() <= PLAIN_LEN && self.stripes.is_plain(bytes.len()) {
            true => Ok(self.first.write_plain(bytes, to)?),
            false => rarely(Ok(Inline::Unsuited)),
        }
    }
}

impl Rma for VerbsPipe {
    /// Writes may land in any order. The fences make up for that with reads, for which the NIC waits by itself.
    fn ordering(&self) -> Ordering {
        Ordering { write_after_write: true, frame_after_write: true }
    }

    fn max_read(&self) -> usize {
        self.first.max_read()
    }

    fn export(&self, storage: &Storage) -> Option<RemoteKey> {
        let regions = MemoryRegions::of(storage)?;
        let rails = std::iter::once(&self.first).chain(self.stripes.others());
        let gpu = storage.gpu().zip(storage.facts.as_ref());
        let first = self.first.queue.nic();
        let packed = PackedKey {
            keys: regions.remote_keys(&Vec::from_iter(rails.map(|rail| rail.queue.nic())))?,
            memory: gpu
                .map_or(RemoteMemory::Host, |(ordinal, gpu)| RemoteMemory::Gpu(ordinal as u8, gpu.flush)),
            takes_adds: self.first.has_atomics && regions.takes_adds_on(first),
            is_flushed: regions.is_flushed_on(first),
        };
        postcard::to_allocvec(&packed).ok().map(RemoteKey)
    }

    fn import(&mut self, key: &RemoteKey, len: usize) -> Result<RemoteRegion, Broken> {
        let PackedKey { keys, memory, takes_adds, is_flushed } =
            postcard::from_bytes(&key.0).map_err(|_| Broken::protocol("a region's keys cannot be read"))?;
        let first = keys.first().filter(|_| keys.cover(len.max(1), 1 + self.stripes.others().len()));
        let (address, key) = first.ok_or_else(|| Broken::protocol("a region's keys do not cover it"))?;
        self.stripes.learn(key, &keys);
        if let RemoteMemory::Gpu(_, Flush::BeforeHostWrites | Flush::Always) = memory {
            self.first.peer_flushes_gpu &= is_flushed;
        }
        let takes_adds = takes_adds && self.first.has_atomics;
        Ok(RemoteRegion { start: RemoteAddress { address, key, memory }, takes_adds })
    }

    fn forget(&mut self, region: RemoteRegion) {
        self.stripes.forget(region.start.key);
    }

    fn lend(&self, memory: &Extent) -> Option<RemoteAddress> {
        let address = memory.address();
        let (piece, run) = MemoryRegions::of(memory.storage())?.at(self.first.queue.nic(), address)?;
        let key = piece.rkey();
        (memory.len() <= run).then_some(RemoteAddress { address, key, memory: RemoteMemory::GetBuffer })
    }

    fn write(&mut self, from: &mut Extent, limit: usize, to: RemoteAddress, release: Release) -> usize {
        // The buffer of a get comes with one key, which is for the first rail.
        if self.stripes.is_plain(from.len()) || to.memory == RemoteMemory::GetBuffer {
            return self.first.write(from, limit, to, release);
        }
        self.stripes.write(&mut self.first, from, limit, to, release)
    }

    fn write_bytes(&mut self, bytes: &[u8], to: RemoteAddress) -> usize {
        if self.stripes.is_plain(bytes.len()) {
            return self.first.write_bytes(bytes, to);
        }
        let (to, run) = self.stripes.locate(0, to);
        self.first.write_bytes(&bytes[..bytes.len().min(run)], to)
    }

    fn write_inline(&mut self, bytes: Piece<'_>, to: RemoteAddress) -> Result<Inline, Broken> {
        if !self.stripes.is_plain(bytes.len()) {
            return Ok(Inline::Unsuited);
        }
        // Only polling frees send slots, so a thread that does nothing but post has to poll when they run out.
        if !self.first.queue.has_room() {
            self.reap()?;
        }
        match self.first.write_inline(bytes, to)? {
            Inline::Full if self.first.queue.holds_memory() => Ok(Inline::Unsuited),
            outcome => Ok(outcome),
        }
    }

    fn list_writes(&self, from: &Extent, start: RemoteAddress, at: Cursor) -> Option<WriteList> {
        self.stripes.is_plain(from.len()).then(|| WriteList::of_put(&self.first, from, start, at))?
    }

    fn write_list(&mut self, list: &Arc<WriteList>, next: usize) -> usize {
        self.first.write_list(list, next)
    }

    fn read(&mut self, from: RemoteAddress, limit: usize, into: &mut Extent) -> usize {
        if self.stripes.is_plain(into.len()) {
            return self.first.read(from, limit, into);
        }
        self.stripes.read(&mut self.first, from, limit, into)
    }

    fn send_registered(&mut self, from: &Extent) -> usize {
        self.send_with(|rail, send| rail.queue.post_from(send, from, rail.max_copy(), Release::Promptly))
    }

    fn is_ready_to_order(&mut self) -> bool {
        (!self.stripes.are_busy() || self.stripes.drain(&mut self.first)) && self.first.queue.has_room()
    }

    fn fence(&mut self) {
        self.stripes.fence();
        self.first.fence();
    }

    fn expect_fence(&mut self) {
        self.first.expects_fence = true;
    }

    fn fence_frames(&mut self) {
        self.first.fence_frames();
    }

    fn signal(&mut self, signal: RemoteAddress, update: Update) -> bool {
        self.first.signal(self.stripes.locate(0, signal).0, update)
    }

    fn flush(&mut self) -> u64 {
        self.first.flush()
    }

    fn release_sources(&mut self) -> Option<u64> {
        Some(self.first.release_sources())
    }

    fn posted(&self) -> u64 {
        self.first.queue.posted()
    }

    fn completed(&self) -> u64 {
        self.first.queue.completed()
    }

    fn reap(&mut self) -> Result<(), Broken> {
        self.first.queue.pair.poll_nic();
        if self.stripes.are_busy() {
            for rail in self.stripes.others() {
                rail.queue.pair.poll_nic();
            }
        }
        self.collect().map(drop)
    }
}
