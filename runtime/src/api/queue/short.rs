//! The fast path of a small put that is not a store: from the caller straight to the NIC or the pipe.
//!
//! It has no failure of its own. Where anything is unusual it does nothing, and the slow path finds out what.

use std::time::Duration;

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;

use super::{Pending, Queue, Via};
use crate::base::hint::rarely;
use crate::protocol::{SHORT_PUT, ShortPut};
use crate::transport::{Effort, PLAIN_LEN, RemoteRegion};
use crate::worker::{Attachment, Worker};
use crate::{Place, Span};

/// A send queue that is full of short puts has room again within a round trip. After so long the put is held back.
const SEND_SLOT_PATIENCE: Duration = Duration::from_millis(20);

#[inline(always)]
fn plain_by_nic(place: Place<'_>, len: usize) -> Option<(&Attachment, &RemoteRegion)> {
    let attachment = place.handle.attached().filter(|_| len <= PLAIN_LEN && len > 0)?;
    Some((attachment, attachment.remote()?))
}

impl Queue {
    /// For the C interface: does a put only if the NIC takes it with the least effort, and says whether it did.
    #[doc(hidden)]
    #[inline(always)]
    pub fn put_inline(&mut self, from: Span<'_>, to: Place<'_>) -> bool {
        let Some((attachment, remote)) = plain_by_nic(to, from.len) else { return false };
        let Some(source) = self.own(from) else { return rarely(false) };
        self.try_inline(Piece::Window(source), to, attachment, remote).is_some()
    }

    #[inline(never)]
    pub(super) fn put_short(&mut self, source: Window<'_>, to: Place<'_>) -> bool {
        self.put_piece_inline(Piece::Window(source), to) || self.put_piece(Piece::Window(source), to)
    }

    #[inline(never)]
    pub(super) fn put_short_bytes(&mut self, source: &[u8], to: Place<'_>) -> bool {
        self.put_piece_inline(Piece::Bytes(source), to) || self.put_piece(Piece::Bytes(source), to)
    }

    #[inline(always)]
    fn put_piece_inline(&mut self, source: Piece<'_>, to: Place<'_>) -> bool {
        let Some((attachment, remote)) = plain_by_nic(to, source.len()) else { return false };
        self.try_inline(source, to, attachment, remote).is_some()
    }

    /// The usual case on RDMA: the default worker, and a write that the transport takes with the least effort.
    #[inline(always)]
    fn try_inline(
        &mut self,
        source: Piece<'_>,
        to: Place<'_>,
        attachment: &Attachment,
        remote: &RemoteRegion,
    ) -> Option<()> {
        if self.own_worker.is_some() || !self.holds(to, source.len()) || self.owes_fence(to.handle.rank()) {
            return rarely(None);
        }
        // In a child of fork, the lock may be held for ever.
        let Some(mut worker) = self.runtime.progress.try_enter() else { return rarely(None) };
        let outcome = worker.put_inline(self.flow.id(), source, attachment, remote, to.offset, Effort::Least);
        drop(worker);
        let ShortPut::Started(number) = outcome else { return rarely(None) };
        self.record(to.handle.rank(), Via::DefaultWorker, number);
        Some(())
    }

    #[inline(never)]
    fn put_piece(&mut self, source: Piece<'_>, to: Place<'_>) -> bool {
        let via = if self.own_worker.is_some() { Via::OwnWorker } else { Via::DefaultWorker };
        let is_elsewhere = via == Via::OwnWorker
            && self.find(to.handle.rank()).is_ok_and(|index| self.pending[index].via != via);
        !is_elsewhere && self.try_short(via, source, to).is_some()
    }

    #[inline(always)]
    fn try_short(&mut self, via: Via, source: Piece<'_>, to: Place<'_>) -> Option<()> {
        let (attachment, rank) = (to.handle.attached()?, to.handle.rank());
        let fits = (1..=SHORT_PUT).contains(&source.len()) && self.holds(to, source.len());
        if !fits || attachment.view().is_some() || self.owes_fence(rank) || self.runtime.is_inherited() {
            return None;
        }
        let attachment = match via {
            Via::DefaultWorker => attachment,
            Via::OwnWorker => to.handle.attached_on(&self.own_worker.as_ref()?.progress)?,
        };
        let outcome = self.progress(via).enter().put_short(self.flow.id(), source, attachment, to.offset);
        let number = match outcome {
            ShortPut::Started(number) => number,
            ShortPut::SendQueueFull => self.wait_for_send_slot(via, source, attachment, to.offset)?,
            ShortPut::Refused => return None,
        };
        self.record(rank, via, number);
        Some(())
    }

    /// Whether `place` is of this queue's job, and has `len` bytes after it.
    #[inline(always)]
    fn holds(&self, Place { handle, offset }: Place<'_>, len: usize) -> bool {
        offset.checked_add(len).is_some_and(|end| end <= handle.len()) && handle.is_of(&self.runtime)
    }

    #[inline(always)]
    fn owes_fence(&self, rank: usize) -> bool {
        self.find(rank).is_ok_and(|index| self.pending[index].fence_due)
    }

    /// Notes the latest operation to a rank.
    #[inline(always)]
    fn record(&mut self, rank: usize, via: Via, number: u64) {
        self.progress(via).expect_work();
        match self.find(rank) {
            Ok(index) => self.pending[index].last = number,
            Err(index) => self.pending.insert(index, Pending::new(rank, via, number)),
        }
    }

    /// A stream that outruns the NIC is paced by it. Holding its puts back would only make each dearer.
    #[cold]
    #[inline(never)]
    fn wait_for_send_slot(
        &self,
        via: Via,
        source: Piece<'_>,
        attachment: &Attachment,
        offset: usize,
    ) -> Option<u64> {
        let put = |worker: &mut Worker| match worker.put_short(self.flow.id(), source, attachment, offset) {
            ShortPut::Started(number) => Some(Some(number)),
            ShortPut::SendQueueFull => None,
            ShortPut::Refused => Some(None),
        };
        self.progress(via).expect_work();
        self.progress(via).wait(Some(SEND_SLOT_PATIENCE), || "a send slot".into(), put)?
    }
}
