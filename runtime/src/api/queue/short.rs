//! The fast path of a small put that is not a store: from the caller straight to the NIC or the pipe.
//!
//! It has no failure of its own. Where anything is unusual it does nothing, and the slow path finds out what.

use std::time::Duration;

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;

use super::{Pending, Queue, Via};
use crate::Place;
use crate::protocol::{SHORT_PUT, ShortPut};
use crate::worker::{Attachment, Worker};

/// A send queue that is full of short puts has room again within a round trip. After so long the put is held back.
const SEND_SLOT_PATIENCE: Duration = Duration::from_millis(20);

impl Queue {
    #[inline(never)]
    pub(super) fn put_short(&mut self, source: Window<'_>, to: Place<'_>) -> bool {
        self.put_piece(Piece::Window(source), to)
    }

    #[inline(never)]
    pub(super) fn put_short_bytes(&mut self, source: &[u8], to: Place<'_>) -> bool {
        self.put_piece(Piece::Bytes(source), to)
    }

    #[inline(always)]
    fn put_piece(&mut self, source: Piece<'_>, to: Place<'_>) -> bool {
        match self.own_worker {
            None => self.try_short(Via::DefaultWorker, source, to).is_some(),
            Some(_) => self.put_short_on_own_worker(source, to),
        }
    }

    #[inline(never)]
    fn put_short_on_own_worker(&mut self, source: Piece<'_>, to: Place<'_>) -> bool {
        let is_elsewhere =
            self.find(to.handle.rank()).is_ok_and(|index| self.pending[index].via != Via::OwnWorker);
        !is_elsewhere && self.try_short(Via::OwnWorker, source, to).is_some()
    }

    #[inline(always)]
    fn try_short(&mut self, via: Via, source: Piece<'_>, Place { handle, offset }: Place<'_>) -> Option<()> {
        let (attachment, rank) = (handle.attached()?, handle.rank());
        let fits =
            (1..=SHORT_PUT).contains(&source.len()) && offset <= handle.len().checked_sub(source.len())?;
        if !fits || !handle.is_of(&self.runtime) || attachment.view().is_some() {
            return None;
        }
        let attachment = match via {
            Via::DefaultWorker => attachment,
            Via::OwnWorker => handle.attached_on(&self.own_worker.as_ref()?.progress)?,
        };
        let index = self.find(rank);
        if index.is_ok_and(|index| self.pending[index].fence_due) {
            return None;
        }
        let outcome = self.progress(via).enter().put_short(self.flow.id(), source, attachment, offset);
        let last = match outcome {
            ShortPut::Started(number) => number,
            ShortPut::SendQueueFull => self.wait_for_send_slot(via, source, attachment, offset)?,
            ShortPut::Refused => return None,
        };
        self.progress(via).expect_work();
        match index {
            Ok(index) => self.pending[index].last = last,
            Err(index) => self.pending.insert(index, Pending::new(rank, via, last)),
        }
        Some(())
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
