//! [`Rma`] on libfabric. Every write completes on delivery, so a flush only waits, and needs no order of the provider.

use std::collections::BTreeMap;

use persica_kernel_shim::libfabric::{Operation, Peer, Remote, Terms};
use persica_kernel_shim::socket::Piece;
use serde::{Deserialize, Serialize};

use super::FabricPipe;
use super::link::{GpuFlush, Link};
use super::registration::registration_of;
use super::wire::Wire;
use crate::Update;
use crate::memory::{Extent, Flush, Storage};
use crate::transport::rma::RemoteMemory;
use crate::transport::{Broken, Ordering, Release, RemoteAddress, RemoteKey, RemoteRegion, Rma};

/// A heartbeat may stand behind a link's full depth of these, which takes 0.1 s at 10 Gb/s.
const LONGEST_REQUEST: usize = 1 << 20;

/// The most reads and writes of one link. It takes no more than a quarter of the endpoint's.
pub(super) const DEPTH: usize = 128;

/// What a [`RemoteKey`] holds.
#[derive(Serialize, Deserialize)]
struct PackedKey {
    address: u64,
    key: u64,
    memory: RemoteMemory,
}

/// What a link's reads and writes need besides the endpoint.
pub(super) struct Transfers {
    /// As the link's were when it was last looked at.
    pub(super) posted: u64,
    pub(super) completed: u64,
    /// libfabric's keys have 64 bits, so a [`RemoteAddress`] holds a number that stands for one.
    keys: BTreeMap<u32, u64>,
    next_key: u32,
    depth: usize,
    longest: usize,
    sends_follow_writes: bool,
    /// The latest request that has to complete before kernels at the peer see all that was written to its GPUs.
    last_to_gpu: u64,
    /// A byte of each GPU that needs a flush and has not had one: the peer's that were written, and ours that were filled.
    written_gpus: Vec<(u8, Remote)>,
    filled_gpus: Vec<(usize, Extent)>,
}

impl Transfers {
    pub(super) fn new(terms: &Terms) -> Self {
        Self {
            posted: 0,
            completed: 0,
            keys: BTreeMap::new(),
            next_key: 0,
            depth: (terms.transmit_depth / 4).clamp(1, DEPTH),
            longest: terms.max_transfer.min(LONGEST_REQUEST),
            sends_follow_writes: terms.granted.send_after_write,
            last_to_gpu: 0,
            written_gpus: Vec::new(),
            filled_gpus: Vec::new(),
        }
    }

    pub(super) fn reserve(&mut self) {
        self.written_gpus.reserve(1);
        self.filled_gpus.reserve(1);
    }

    fn next_gpu_flush(&mut self) -> Option<GpuFlush> {
        let theirs = self.written_gpus.pop().map(|(_, byte)| GpuFlush::Theirs(byte));
        theirs.or_else(|| self.filled_gpus.pop().map(|(_, byte)| GpuFlush::Ours(byte)))
    }
}

/// Keeps the latest byte for each GPU.
fn note<Gpu: PartialEq, Byte>(gpus: &mut Vec<(Gpu, Byte)>, gpu: Gpu, byte: Byte) {
    gpus.retain(|(other, _)| *other != gpu);
    gpus.push((gpu, byte));
}

impl FabricPipe {
    /// Lets `start` post one request on the peer's memory at `place`, if there is room. Returns how many bytes it took.
    fn request(
        &mut self,
        place: RemoteAddress,
        start: impl FnOnce(&mut Link, &mut Wire, Peer, Remote) -> Result<usize, String>,
    ) -> usize {
        let (remote, depth) = (self.remote(place), self.transfers.depth);
        let count = self.post(|link, wire, far| match link.requests.outstanding() < depth {
            true => start(link, wire, far.peer, remote.ok_or("a request names no region of the peer's")?),
            false => Ok(0),
        });
        self.transfers.posted += u64::from(count > 0);
        count
    }

    fn remote(&self, place: RemoteAddress) -> Option<Remote> {
        Some(Remote { address: place.address, key: *self.transfers.keys.get(&place.key)? })
    }

    /// Notes what the next flush has to do, if `count` is not 0. Returns `count`.
    fn count_write(&mut self, count: usize, to: RemoteAddress) -> usize {
        if let (RemoteMemory::Gpu(gpu, flush), 1..) = (to.memory, count) {
            self.transfers.last_to_gpu = self.transfers.posted;
            if let Some(byte) = self.remote(to).filter(|_| flush != Flush::Never) {
                note(&mut self.transfers.written_gpus, gpu, byte);
            }
        }
        count
    }
}

impl Rma for FabricPipe {
    /// libfabric orders two writes only where they overlap, and a message after a write only in host memory.
    fn ordering(&self) -> Ordering {
        let Transfers { posted, completed, sends_follow_writes, last_to_gpu, .. } = self.transfers;
        let has_landed = completed >= if sends_follow_writes { last_to_gpu } else { posted };
        Ordering {
            write_after_write: false,
            frame_after_write: has_landed && self.transfers.written_gpus.is_empty(),
        }
    }

    fn max_read(&self) -> usize {
        self.transfers.longest
    }

    fn export(&self, storage: &Storage) -> Option<RemoteKey> {
        let Remote { address, key } = registration_of(storage)?.remote();
        let gpu = storage.gpu().zip(storage.facts.as_ref());
        let memory =
            gpu.map_or(RemoteMemory::Host, |(ordinal, gpu)| RemoteMemory::Gpu(ordinal as u8, gpu.flush));
        postcard::to_allocvec(&PackedKey { address, key, memory }).ok().map(RemoteKey)
    }

    fn import(&mut self, key: &RemoteKey, _len: usize) -> Result<RemoteRegion, Broken> {
        let PackedKey { address, key, memory } =
            postcard::from_bytes(&key.0).map_err(|_| Broken::protocol("a region's key cannot be read"))?;
        let Transfers { keys, next_key, .. } = &mut self.transfers;
        while keys.contains_key(next_key) {
            *next_key = next_key.wrapping_add(1);
        }
        keys.insert(*next_key, key);
        // EFA has no atomics, and its provider would make them of calls to CUDA.
        Ok(RemoteRegion { start: RemoteAddress { address, key: *next_key, memory }, takes_adds: false })
    }

    fn forget(&mut self, region: RemoteRegion) {
        self.transfers.keys.remove(&region.start.key);
    }

    /// Each write lets go of its source as it completes.
    fn write(&mut self, from: &mut Extent, limit: usize, to: RemoteAddress, _: Release) -> usize {
        let len = limit.min(from.run()).min(self.transfers.longest);
        let count = self
            .request(to, |link, wire, peer, to| link.transfer(wire, Operation::Write(peer, to), from, len));
        from.advance(count);
        self.count_write(count, to)
    }

    fn write_bytes(&mut self, bytes: &[u8], to: RemoteAddress) -> usize {
        let count =
            self.request(to, |link, wire, peer, to| link.write_copy(wire, Operation::Write(peer, to), bytes));
        self.count_write(count, to)
    }

    fn read(&mut self, from: RemoteAddress, limit: usize, into: &mut Extent) -> usize {
        let len = limit.min(into.run()).min(self.transfers.longest);
        let count = self.request(from, |link, wire, peer, from| {
            link.transfer(wire, Operation::Read(peer, from), into, len)
        });
        let needs_flush = into.storage().facts.as_ref().is_some_and(|gpu| gpu.flush != Flush::Never);
        if let Some(gpu) = into.storage().gpu().filter(|_| needs_flush && count > 0) {
            note(&mut self.transfers.filled_gpus, gpu, into.clone().split_front(1));
        }
        into.advance(count);
        count
    }

    /// It copies after all, since a message has its header in front. GPU memory is staged before it comes here.
    fn send_registered(&mut self, from: &Extent) -> usize {
        self.post(|link, wire, far| {
            link.send(wire, far, &[Piece::Window(from.window().ok_or("a frame's payload is on a GPU")?)])
        })
    }

    fn is_ready_to_order(&mut self) -> bool {
        true
    }

    fn fence(&mut self) {}

    fn fence_frames(&mut self) {}

    fn signal(&mut self, signal: RemoteAddress, update: Update) -> bool {
        match update {
            Update::Set(value) => self.write_bytes(&value.to_le_bytes(), signal) > 0,
            Update::Add(_) => self.post(|_, _, _| Err("a signal cannot be added to by the NIC".into())),
        }
    }

    fn flush(&mut self) -> u64 {
        while let Some(flush) = self.transfers.next_gpu_flush() {
            self.look(|link| link.queue_gpu_flush(flush));
            self.transfers.last_to_gpu = self.transfers.posted;
            self.post(Link::do_chores);
        }
        self.transfers.posted
    }

    fn posted(&self) -> u64 {
        self.transfers.posted
    }

    fn completed(&self) -> u64 {
        self.transfers.completed
    }

    fn reap(&mut self) -> Result<(), Broken> {
        self.connection.port.poll();
        self.look(|_| ());
        Ok(())
    }
}
