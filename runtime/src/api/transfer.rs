//! A put or get whose two sides have been checked, and the choice of how to move it.

use std::fmt;
use std::sync::Arc;

use crate::api::runtime::Runtime;
use crate::base::settings::GpuPath;
use crate::memory::{Cursor, Extent};
use crate::protocol::{GATHERED_ROW, Operation, Reach, Target};
use crate::worker::Attachment;
pub(crate) use crate::worker::Direction;
use crate::{Block, Error, Handle, LocalBlock, Region, RemoteBlock, Result, Transport};

/// A NIC is given each row of at least this many bytes as a work request. At the 100 ns that a request costs
/// a core, narrower rows would keep a link of 100 Gb/s less busy than packing them does.
pub(crate) const NIC_ROW: usize = 1024;

/// So few rows are given to the NIC however narrow they are, which keeps the peer's CPU out of it.
const FEW_ROWS: usize = 16;

/// Between GPUs, packing takes a kernel and a copy on each side and the target's CPU, which is worth this many rows.
const FEW_ROWS_BETWEEN_GPUS: usize = 1024;

/// Local rows of at least this many bytes are gathered by the NIC. Each costs it one read over PCIe.
const NIC_PIECE: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Method {
    /// The two workers move it, packed where it has gaps.
    Packed,
    /// The same, with its rows handed to the socket where they are.
    Gathered,
    /// One work request for each row.
    NicRows,
    /// Work requests that each gather several local rows.
    NicGather,
    /// This rank's GPU copies it.
    GpuCopy,
    /// This rank's CPU copies it.
    Stores,
}

#[derive(Clone, Copy)]
pub(crate) struct Transfer<'a> {
    pub(crate) direction: Direction,
    pub(crate) region: &'a Region,
    pub(crate) local: Cursor,
    pub(crate) handle: &'a Handle,
    pub(crate) remote: Cursor,
    pub(crate) len: usize,
}

#[inline]
fn locate(block: Block, rank: usize, region_len: usize) -> Result<(Cursor, usize)> {
    let overflows = || Error::invalid(format!("the size of {block:?} overflows"));
    let (at, len) = block.cursor().ok_or_else(overflows)?;
    match at.end(len) {
        Some(end) if end <= region_len => Ok((at, len)),
        None if !at.is_dense() => Err(overflows()),
        end => Err(Error::OutOfRange {
            rank,
            offset: at.start,
            len: end.map_or(len, |end| end - at.start),
            region_len,
        }),
    }
}

impl<'a> Transfer<'a> {
    #[inline]
    pub(crate) fn check(
        runtime: &Arc<Runtime>,
        direction: Direction,
        local: LocalBlock<'a>,
        remote: RemoteBlock<'a>,
    ) -> Result<Self> {
        let (region, handle) = (local.region, remote.handle);
        region.check_job(runtime)?;
        handle.check_job(runtime)?;
        match direction {
            Direction::Put => handle.name().check_writable(handle.rank())?,
            Direction::Get => region.check_writable()?,
        }
        let (local, len) = locate(local.block, runtime.directory.rank(), region.len())?;
        let block = remote.block.unwrap_or_else(|offset| Block::new(offset, len));
        let (remote, remote_len) = locate(block, handle.rank(), handle.len())?;
        if remote_len != len {
            return Err(Error::invalid(format!(
                "the local block has {len} bytes, and the remote one {remote_len}"
            )));
        }
        Ok(Self { direction, region, local, handle, remote, len })
    }

    /// The rank and number of the region that is written, and where.
    pub(crate) fn written(&self) -> ((usize, u64), Cursor) {
        match self.direction {
            Direction::Put => ((self.handle.rank(), self.handle.name().number), self.remote),
            Direction::Get => {
                ((self.region.runtime().directory.rank(), self.region.name().number), self.local)
            }
        }
    }

    /// The width of the rows on each side, the local one first.
    pub(crate) fn widths(&self) -> [usize; 2] {
        [self.local, self.remote].map(|side| side.run().min(self.len))
    }

    pub(crate) fn is_dense(&self) -> bool {
        self.local.is_dense() && self.remote.is_dense()
    }

    pub(crate) fn touches_gpu(&self) -> bool {
        self.region.storage().on_gpu() || self.handle.name().on_gpu
    }

    /// At most `len` of its bytes, from `start` on.
    pub(crate) fn part(mut self, start: usize, len: usize) -> Self {
        self.local.advance(start);
        self.remote.advance(start);
        Self { len: len.min(self.len - start), ..self }
    }

    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.direction == other.direction
            && std::ptr::eq(self.region, other.region)
            && std::ptr::eq(self.handle, other.handle)
    }

    /// Takes in `next` if it begins, on both sides, where this one ends.
    pub(crate) fn extend(&mut self, next: &Self) -> bool {
        let follows = |side: Cursor, next: Cursor| side.start + self.len == next.start;
        let fits = self.is_like(next) && self.is_dense() && next.is_dense();
        let fits = fits && follows(self.local, next.local) && follows(self.remote, next.remote);
        self.len += if fits { next.len } else { 0 };
        fits
    }

    /// Attaches the handle, and refuses a route that the settings rule out.
    #[inline]
    pub(crate) fn attach(&self) -> Result<&'a Arc<Attachment>> {
        let attachment = self.handle.attachment_for(self.region)?;
        if self.must_be_direct() {
            attachment.demand_direct(self.region.storage())?;
        }
        Ok(attachment)
    }

    fn must_be_direct(&self) -> bool {
        self.region.runtime().settings.gpu_path == GpuPath::Direct
    }

    /// Attaches the handle, and chooses.
    pub(crate) fn method(&self) -> Result<(Method, &'a Arc<Attachment>)> {
        let (attachment, storage) = (self.attach()?, self.region.storage());
        let [local, remote] = self.widths();
        let method = match attachment.reach(storage.gpu()) {
            Reach::Ipc(_) => Method::GpuCopy,
            Reach::Nic(..)
                if self.direction == Direction::Put && attachment.relays_put(self.len, storage.gpu()) =>
            {
                Method::Packed
            }
            Reach::Nic(..) => {
                // What is staged reaches the NIC from a slot, with no gaps.
                let is_staged = attachment.route(storage).is_staged_here;
                let local = if is_staged { self.len } else { local };
                let is_gpudirect = storage.on_gpu() && attachment.name.on_gpu && !is_staged;
                let few_rows = if is_gpudirect { FEW_ROWS_BETWEEN_GPUS } else { FEW_ROWS };
                let may_pack = !self.must_be_direct() || !self.touches_gpu();
                let is_worth =
                    |width, least| width >= least || self.len <= few_rows.saturating_mul(width) || !may_pack;
                let gathers = self.direction == Direction::Put && local < remote;
                match gathers {
                    true if is_worth(remote, NIC_ROW) && is_worth(local, NIC_PIECE) => Method::NicGather,
                    false if is_worth(local.min(remote), NIC_ROW) => Method::NicRows,
                    _ => Method::Packed,
                }
            }
            Reach::Relay if storage.on_gpu() => Method::Packed,
            Reach::Relay if attachment.view().is_some() => Method::Stores,
            Reach::Relay => {
                let is_wide = (GATHERED_ROW..self.len).contains(&local) && self.direction == Direction::Put;
                if is_wide && attachment.transport() == Transport::Tcp {
                    Method::Gathered
                } else {
                    Method::Packed
                }
            }
        };
        Ok((method, attachment))
    }

    pub(crate) fn extent(&self) -> Result<Extent> {
        self.region.extent(self.local, self.len)
    }

    /// The transfer as the worker takes it.
    pub(crate) fn operation(&self, method: Method, attachment: &Attachment) -> Result<Operation> {
        let reach = if method == Method::Packed {
            Reach::Relay
        } else {
            attachment.reach(self.region.storage().gpu())
        };
        let remote = Target { at: self.remote, reach, ..attachment.target(0, None) };
        Ok(self.direction.operation(self.extent()?, remote))
    }
}

impl fmt::Display for Transfer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, rank) = (self.len, self.handle.rank());
        match self.direction {
            Direction::Put => write!(f, "put {len} bytes to rank {rank}")?,
            Direction::Get => write!(f, "get {len} bytes from rank {rank}")?,
        }
        match self.widths() {
            _ if self.is_dense() => Ok(()),
            [local, remote] if local == remote => write!(f, " in rows of {local}"),
            [local, remote] => write!(f, " in rows of {local} here and {remote} there"),
        }
    }
}
