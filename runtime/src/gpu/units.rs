//! The proxy's end of a stream's ring, in which kernels post the calls that need no reply.
//!
//! A kernel draws tickets, from 1, waits until at most a ring's worth of units before them are untaken, and writes
//! each unit's two words. The top bit of a word is set on even laps and clear on odd ones, so each word says by itself
//! whether it is new. See `persica/proxy.cuh`.

use crate::base::sync::{AtomicU64, Ordering};

#[derive(Clone, Copy)]
pub(crate) struct UnitRing<'a> {
    pub(crate) taken: &'a AtomicU64,
    pub(crate) words: &'a [AtomicU64],
}

impl UnitRing<'_> {
    /// The ticket of the last unit that has been taken.
    pub(crate) fn taken(self) -> u64 {
        self.taken.load(Ordering::Relaxed)
    }

    /// The next unit, once it is all there.
    pub(crate) fn peek(self) -> Option<[u64; 2]> {
        let (place, capacity) = (self.taken(), self.words.len() as u64 / 2);
        let words = &self.words[(place % capacity) as usize * 2..];
        // Acquire: the bytes that the call sends.
        let unit = [words[0].load(Ordering::Acquire), words[1].load(Ordering::Relaxed)];
        unit.iter().all(|word| word >> 63 != place / capacity % 2).then_some(unit)
    }

    /// Gives the next unit's place back to the kernels.
    pub(crate) fn take(self) {
        // Release: the unit has been read.
        self.taken.store(self.taken() + 1, Ordering::Release);
    }
}
