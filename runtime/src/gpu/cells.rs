//! The proxy's end of the cells in which kernels ask questions and get replies.
//!
//! A kernel takes a free cell, writes its question and clears the reply, draws a ticket, from 1, and stores that with
//! the cell's number in the ring of doorbells. The ring has a place for every cell, so it is never full. See
//! `persica/proxy.cuh`.

use crate::base::sync::{AtomicU64, Ordering};

/// A cell has `N` words of question and two of reply.
#[derive(Clone, Copy)]
pub(crate) struct Cells<'a, const N: usize> {
    pub(crate) doorbells: &'a [AtomicU64],
    pub(crate) cells: &'a [AtomicU64],
}

impl<const N: usize> Cells<'_, N> {
    pub(crate) const CELL_WORDS: usize = N + 2;

    /// The cell and the question of a ticket, once it is all there.
    pub(crate) fn question(self, ticket: u64) -> Option<(usize, [u64; N])> {
        let count = self.doorbells.len() as u64;
        // Acquire: the question, and the bytes that its call sends.
        let doorbell = self.doorbells[(ticket % count) as usize].load(Ordering::Acquire);
        let cell = (doorbell % count) as usize;
        let words = &self.cells[cell * Self::CELL_WORDS..];
        (doorbell / count == ticket)
            .then(|| (cell, std::array::from_fn(|index| words[index].load(Ordering::Relaxed))))
    }

    /// Each word of the reply says by its top bit that it is there.
    pub(crate) fn reply(self, cell: usize, status: u8, value: u64) {
        let reply = &self.cells[cell * Self::CELL_WORDS + N..];
        reply[1].store(1 << 63 | value >> 32, Ordering::Relaxed);
        // Release: the data that the reply stands for.
        reply[0].store(1 << 63 | u64::from(status) << 32 | value & 0xffff_ffff, Ordering::Release);
    }
}
