//! Remote memory access: what a transport offers besides its stream of frames, if hardware can move the data.
//!
//! No call blocks. One that returns a count returns 0 when it has no room, and is made again after a poll. Work
//! starts at the next [`Pipe::commit`](super::Pipe::commit) at the latest. Keys stay inside the transport: the layers
//! above pass on [`RemoteKey`] and [`RemoteAddress`], and cannot read them.

use std::sync::Arc;

use persica_kernel_shim::socket::Piece;
use serde::{Deserialize, Serialize};

use super::{Broken, WriteList};
use crate::Update;
use crate::memory::{Cursor, Extent, Flush, Storage};

/// What a transport keeps in order without waiting. Where it does not, the protocol waits for [`Rma::flush`].
#[derive(Clone, Copy)]
pub(crate) struct Ordering {
    /// After [`Rma::fence`], writes land after all earlier writes. So does each [`Rma::signal`].
    pub(crate) write_after_write: bool,
    /// After that or [`Rma::fence_frames`], frames arrive after all earlier writes have landed.
    pub(crate) frame_after_write: bool,
}

/// All that one peer needs to reach one region, packed by the transport.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RemoteKey(pub(super) Vec<u8>);

/// A peer's region, unpacked.
#[derive(Clone, Copy)]
pub(crate) struct RemoteRegion {
    pub(crate) start: RemoteAddress,
    /// Whether [`Rma::signal`] can add to its signals. It can always set them.
    pub(crate) takes_adds: bool,
}

/// A byte of a peer's registered memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RemoteAddress {
    pub(super) address: u64,
    /// The region's key, or the number under which the transport keeps its several keys.
    pub(super) key: u32,
    pub(super) memory: RemoteMemory,
}

/// What a write lands in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum RemoteMemory {
    Host,
    /// With the low bits of its ordinal at the peer. Writes to a GPU may land in any order.
    Gpu(u8, Flush),
    /// The destination of the peer's get, from [`Rma::lend`]. The peer sees to its visibility.
    GetBuffer,
}

impl RemoteAddress {
    #[inline(always)]
    pub(crate) fn offset(self, bytes: usize) -> Self {
        Self { address: self.address.wrapping_add(bytes as u64), ..self }
    }

    /// An address from [`Rma::lend`], as a frame carries it.
    pub(crate) fn to_words(self) -> [u64; 2] {
        [self.address, self.key.into()]
    }

    pub(crate) fn from_words([address, key]: [u64; 2]) -> Option<Self> {
        Some(Self { address, key: key.try_into().ok()?, memory: RemoteMemory::GetBuffer })
    }
}

/// When the transport lets go of the source of a write.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Release {
    /// By the next flush.
    Eventually,
    /// As soon as it has been sent, at the cost of a completion. For memory that is scarce, such as a staging slot.
    Promptly,
}

/// How [`Rma::write_inline`] went.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Inline {
    Posted,
    /// The send queue is full of short requests, so there will be room within a round trip.
    Full,
    /// The write has to take the usual way.
    Unsuited,
}

/// Requests are numbered from 1, in the order in which they are posted.
pub(crate) trait Rma {
    fn ordering(&self) -> Ordering;

    /// The longest [`Self::read`] that is sure to be one request.
    fn max_read(&self) -> usize;

    /// What the peer needs to reach `storage`, if that is registered.
    fn export(&self, storage: &Storage) -> Option<RemoteKey>;

    /// Takes what the peer has exported for a region of `len` bytes.
    fn import(&mut self, key: &RemoteKey, len: usize) -> Result<RemoteRegion, Broken>;

    /// Undoes one [`Self::import`], once all work on the region is complete.
    fn forget(&mut self, _region: RemoteRegion) {}

    /// Where the peer may write all of `memory` to answer a get, if one address can say so.
    fn lend(&self, _memory: &Extent) -> Option<RemoteAddress> {
        None
    }

    /// Writes at most `limit` bytes from the front of `from`, which it advances, and returns how many.
    fn write(&mut self, from: &mut Extent, limit: usize, to: RemoteAddress, release: Release) -> usize;

    /// Writes a copy of the front of `bytes`, and returns how many.
    fn write_bytes(&mut self, bytes: &[u8], to: RemoteAddress) -> usize;

    /// Starts a short write of host memory now, with no commit to follow.
    fn write_inline(&mut self, _bytes: Piece<'_>, _to: RemoteAddress) -> Result<Inline, Broken> {
        Ok(Inline::Unsuited)
    }

    /// Works out the requests of a put to the region at `start`, if they can be known ahead.
    fn list_writes(&self, _from: &Extent, _start: RemoteAddress, _at: Cursor) -> Option<WriteList> {
        None
    }

    /// Posts the writes of such a list from `next` on, and returns for how many there was room.
    fn write_list(&mut self, _list: &Arc<WriteList>, _next: usize) -> usize {
        0
    }

    /// Reads at most `limit` bytes into the front of `into`, which it advances, and returns how many. The read that
    /// fills `into` completes with no flush.
    fn read(&mut self, from: RemoteAddress, limit: usize, into: &mut Extent) -> usize;

    /// Adds the front of registered memory to the stream of frames without a copy, and returns how many bytes.
    fn send_registered(&mut self, from: &Extent) -> usize;

    /// Works towards having room for one of the next calls, up to [`Self::release_sources`], and says whether it has.
    fn is_ready_to_order(&mut self) -> bool;

    /// See [`Ordering::write_after_write`].
    fn fence(&mut self);

    /// A hint that another fence will follow the next writes, for which a transport may prepare at their commit.
    fn expect_fence(&mut self) {}

    /// See [`Ordering::frame_after_write`]. Running kernels can see such writes by then too.
    fn fence_frames(&mut self);

    /// Updates a signal in the peer's GPU memory. False if there is no room after all.
    fn signal(&mut self, signal: RemoteAddress, update: Update) -> bool;

    /// Returns the request at whose completion every write so far is in the peer's memory, and every read in ours.
    fn flush(&mut self) -> u64;

    /// Returns the request at whose completion the source of every write and send so far may be used again. `None` if
    /// only a full flush shows that.
    fn release_sources(&mut self) -> Option<u64> {
        None
    }

    /// The latest request.
    fn posted(&self) -> u64;

    /// The request up to which all are known to be complete.
    fn completed(&self) -> u64;

    /// Asks the hardware for completions now, and does not leave that to the worker's next turn.
    fn reap(&mut self) -> Result<(), Broken>;
}
