//! The short way for a small put that is not a store: from the caller straight to the NIC or the pipe.
//!
//! It has no failure of its own. Where anything is unusual it does nothing, and the long way finds out what.

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;

use super::{Pending, Queue};
use crate::Place;
use crate::protocol::SHORT_PUT;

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
        let last = {
            let mut worker = self.runtime.progress.enter();
            let target = attachment.is_open().then(|| attachment.target(offset, None))?;
            worker.put_short(rank, source, &target)?
        };
        self.runtime.progress.expect_work();
        match index {
            Ok(index) => self.pending[index].last = last,
            Err(index) => self.pending.insert(index, Pending::new(rank, last)),
        }
        Some(())
    }
}
