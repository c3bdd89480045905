//! The engine's end of the ring in which kernels post requests, and of the cells that take the replies.
//!
//! A kernel draws a ticket, from 1, waits until at most a ring's worth of requests before it are untaken,
//! writes entry `ticket % capacity` and then stores the ticket in it. See `persica_mailbox.cuh`.

use crate::base::sync::{AtomicU64, Ordering};

/// An entry holds its ticket and `N` more words. A cell holds a stamp and a value.
#[derive(Clone, Copy)]
pub(crate) struct RequestRing<'a, const N: usize> {
    pub(crate) taken: &'a AtomicU64,
    pub(crate) entries: &'a [AtomicU64],
    pub(crate) cells: &'a [AtomicU64],
}

impl<const N: usize> RequestRing<'_, N> {
    pub(crate) const ENTRY_WORDS: usize = 1 + N;
    pub(crate) const CELL_WORDS: usize = 2;

    /// The next request and its ticket, once it is all there.
    pub(crate) fn peek(self) -> Option<(u64, [u64; N])> {
        let ticket = self.taken.load(Ordering::Relaxed) + 1;
        let capacity = (self.entries.len() / Self::ENTRY_WORDS) as u64;
        let entry = &self.entries[(ticket % capacity) as usize * Self::ENTRY_WORDS..];
        // Acquire: the request, and the bytes that it sends.
        (entry[0].load(Ordering::Acquire) == ticket)
            .then(|| (ticket, std::array::from_fn(|index| entry[1 + index].load(Ordering::Relaxed))))
    }

    /// Gives the entry back to the kernels.
    pub(crate) fn take(self, ticket: u64) {
        self.taken.store(ticket, Ordering::Release);
    }

    pub(crate) fn reply(self, cell: usize, ticket: u64, status: u8, value: u64) {
        if let Some([stamp, answer]) = self.cells.chunks_exact(Self::CELL_WORDS).nth(cell) {
            answer.store(value, Ordering::Relaxed);
            // Release: the value, and the data that the reply stands for.
            stamp.store(ticket << 8 | u64::from(status), Ordering::Release);
        }
    }
}
