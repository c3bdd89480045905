//! A ring in which the engine publishes copies, and in which they are marked done.
//!
//! Copies are numbered from 1, and copy `n` uses entry `n % capacity`. The engine is the only publisher,
//! and reuses an entry only after it has seen that entry's copy done. Copies may finish in any order.
//! Kernels claim them by raising a count from `n - 1` to `n`: see `persica_mailbox.cuh`.

use crate::base::sync::{AtomicU64, Ordering};

/// The words of an entry: the number of the copy that it describes, that of the last one done, and `N` more.
const PUBLISHED: usize = 0;
const DONE: usize = 1;
const DESCRIPTION: usize = 2;

#[derive(Clone, Copy)]
pub(crate) struct CopyRing<'a, const N: usize>(pub(crate) &'a [AtomicU64]);

impl<'a, const N: usize> CopyRing<'a, N> {
    pub(crate) const ENTRY_WORDS: usize = DESCRIPTION + N;

    fn entry(self, copy: u64) -> &'a [AtomicU64] {
        let capacity = (self.0.len() / Self::ENTRY_WORDS) as u64;
        &self.0[(copy % capacity) as usize * Self::ENTRY_WORDS..][..Self::ENTRY_WORDS]
    }

    pub(crate) fn publish(self, copy: u64, description: [u64; N]) {
        let entry = self.entry(copy);
        for (word, value) in entry[DESCRIPTION..].iter().zip(description) {
            word.store(value, Ordering::Relaxed);
        }
        // Release: covers the description, and the bytes that the engine has put in a slot.
        entry[PUBLISHED].store(copy, Ordering::Release);
    }

    pub(crate) fn description(self, copy: u64) -> Option<[u64; N]> {
        let entry = self.entry(copy);
        (entry[PUBLISHED].load(Ordering::Acquire) == copy)
            .then(|| std::array::from_fn(|index| entry[DESCRIPTION + index].load(Ordering::Relaxed)))
    }

    /// Takes back every copy that nobody has claimed.
    pub(crate) fn withdraw(self) {
        self.0
            .iter()
            .skip(PUBLISHED)
            .step_by(Self::ENTRY_WORDS)
            .for_each(|word| word.store(0, Ordering::Relaxed));
    }

    pub(crate) fn finish(self, copy: u64) {
        self.entry(copy)[DONE].store(copy, Ordering::Release);
    }

    pub(crate) fn is_done(self, copy: u64) -> bool {
        self.entry(copy)[DONE].load(Ordering::Acquire) >= copy
    }
}
