//! The fast path of a small put that is not a store: from the caller straight to the NIC or the pipe.
//!
//! It has no failure of its own. Where anything is unusual it does nothing, and the slow path finds out what.

use std::time::Duration;

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;

use super::{Pending, Queue};
use crate::Place;
use crate::protocol::{SHORT_PUT, ShortPut};
use crate::worker::{Attachment, Worker};

/// A send queue that is full of short puts has room again within a round trip. After so long the put is held back.
const SEND_SLOT_PATIENCE: Duration = Duration::from_millis(20);

impl Queue {
    #[inline(never)]
    pub(super) fn put_short(&mut self, source: Window<'_>, to: Place<'_>) -> bool {
        self.try_short(Piece::Window(source), to).is_some()
    }

    #[inline(never)]
    pub(super) fn put_short_bytes(&mut self, source: &[u8], to: Place<'_>) -> bool {
        self.try_short(Piece::Bytes(source), to).is_some()
    }

    #[inline(always)]
    fn try_short(&mut self, source: Piece<'_>, Place { handle, offset }: Place<'_>) -> Option<()> {
        let (attachment, rank) = (handle.attached()?, handle.rank());
        let fits =
            (1..=SHORT_PUT).contains(&source.len()) && offset <= handle.len().checked_sub(source.len())?;
        if !fits || !handle.is_of(&self.runtime) || attachment.view().is_some() {
            return None;
        }
        let index = self.find(rank);
        if index.is_ok_and(|index| self.pending[index].fence_due) {
            return None;
        }
        let outcome = self.runtime.progress.enter().put_short(self.flow.id(), source, attachment, offset);
        let last = match outcome {
            ShortPut::Started(number) => number,
            ShortPut::SendQueueFull => self.wait_for_send_slot(source, attachment, offset)?,
            ShortPut::Refused => return None,
        };
        self.runtime.progress.expect_work();
        match index {
            Ok(index) => self.pending[index].last = last,
            Err(index) => self.pending.insert(index, Pending::new(rank, last)),
        }
        Some(())
    }

    /// A stream that outruns the NIC is paced by it. Holding its puts back would only make each dearer.
    #[cold]
    #[inline(never)]
    fn wait_for_send_slot(&self, source: Piece<'_>, attachment: &Attachment, offset: usize) -> Option<u64> {
        let put = |worker: &mut Worker| match worker.put_short(self.flow.id(), source, attachment, offset) {
            ShortPut::Started(number) => Some(Some(number)),
            ShortPut::SendQueueFull => None,
            ShortPut::Refused => Some(None),
        };
        self.runtime.progress.expect_work();
        self.runtime.progress.wait(Some(SEND_SLOT_PATIENCE), || "a send slot".into(), put)?
    }
}
