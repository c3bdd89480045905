//! The counters of a byte ring between two processes, one writing and one reading.
//!
//! Both counts only grow, and each has one writer. The other process may put anything in its own, so a
//! count is never trusted to give a length above the capacity.

use std::ops::Range;

use crate::base::sync::{AtomicU64, Ordering, fence};

#[derive(Clone, Copy)]
pub(crate) struct Ring<'a> {
    pub(crate) written: &'a AtomicU64,
    pub(crate) read: &'a AtomicU64,
    /// The writer's own copy of `read`, never ahead of it. It spares most writes the reader's cache line.
    pub(crate) read_seen: &'a AtomicU64,
    /// Set by a reader that is about to sleep.
    pub(crate) asleep: &'a AtomicU64,
    pub(crate) capacity: usize,
}

impl Ring<'_> {
    /// Calls `copy` for each of the one or two stretches that hold `len` bytes from `position`, with the
    /// number of bytes before that stretch.
    fn visit(self, position: u64, len: usize, mut copy: impl FnMut(Range<usize>, usize)) {
        let start = (position % self.capacity as u64) as usize;
        let first = len.min(self.capacity - start);
        copy(start..start + first, 0);
        if first < len {
            copy(0..len - first, first);
        }
    }

    fn filled(self, written: u64, read: u64) -> usize {
        written.wrapping_sub(read).min(self.capacity as u64) as usize
    }

    /// Lets `copy` write at most `len` bytes, and returns how many there was room for.
    pub(crate) fn write(self, len: usize, copy: impl FnMut(Range<usize>, usize)) -> usize {
        let written = self.written.load(Ordering::Relaxed);
        let room = |read| self.capacity - self.filled(written, read);
        if room(self.read_seen.load(Ordering::Relaxed)) < len {
            // Acquire: the reader has finished with the bytes that are about to be overwritten.
            self.read_seen.store(self.read.load(Ordering::Acquire), Ordering::Relaxed);
        }
        let count = len.min(room(self.read_seen.load(Ordering::Relaxed)));
        if count > 0 {
            self.visit(written, count, copy);
            self.written.store(written.wrapping_add(count as u64), Ordering::Release);
        }
        count
    }

    /// Lets `copy` read at most `len` bytes, and returns how many there were.
    pub(crate) fn read(self, len: usize, copy: impl FnMut(Range<usize>, usize)) -> usize {
        let read = self.read.load(Ordering::Relaxed);
        let count = len.min(self.filled(self.written.load(Ordering::Acquire), read));
        if count > 0 {
            self.visit(read, count, copy);
            self.read.store(read.wrapping_add(count as u64), Ordering::Release);
        }
        count
    }

    /// For the writer, after writing: whether it has to wake the reader.
    pub(crate) fn must_wake(self) -> bool {
        // With the fence in `may_sleep`: either the reader sees the bytes, or the writer sees the flag.
        fence(Ordering::SeqCst);
        self.asleep.load(Ordering::Relaxed) != 0 && self.asleep.swap(0, Ordering::Relaxed) != 0
    }

    /// For the reader: asks to be woken, and says whether the ring is still empty.
    pub(crate) fn may_sleep(self) -> bool {
        self.asleep.swap(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.written.load(Ordering::Relaxed) == self.read.load(Ordering::Relaxed)
    }
}
