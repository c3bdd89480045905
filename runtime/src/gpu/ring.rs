//! A ring in which the worker publishes jobs for a GPU, and in which they are marked done.
//!
//! Jobs are numbered from 1, and job `n` uses entry `n % capacity`. The worker is the only publisher, and reuses an
//! entry only after it has seen that entry's job done. Jobs may finish in any order. Kernels claim them among
//! themselves: see `persica/jobs.cuh`.

use crate::base::sync::{AtomicU64, Ordering};

/// The words of an entry: the number of the last job done in it, one that aligns the rest, and `N` more.
const DONE: usize = 0;
const DESCRIPTION: usize = 2;

/// In place of the count, once no job may be claimed any more.
const CLOSED: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub(crate) struct JobRing<'a, const N: usize> {
    pub(crate) published: &'a AtomicU64,
    pub(crate) entries: &'a [AtomicU64],
}

impl<'a, const N: usize> JobRing<'a, N> {
    pub(crate) const ENTRY_WORDS: usize = DESCRIPTION + N;

    fn entry(self, job: u64) -> &'a [AtomicU64] {
        let capacity = (self.entries.len() / Self::ENTRY_WORDS) as u64;
        &self.entries[(job % capacity) as usize * Self::ENTRY_WORDS..][..Self::ENTRY_WORDS]
    }

    /// Returns the job's number. In a closed ring it is never done.
    pub(crate) fn publish(self, description: [u64; N]) -> u64 {
        let job = self.published.load(Ordering::Relaxed).saturating_add(1);
        if job != CLOSED {
            for (word, value) in self.entry(job)[DESCRIPTION..].iter().zip(description) {
                word.store(value, Ordering::Relaxed);
            }
            // Release: covers the description, and the bytes that the worker has put in a slot.
            self.published.store(job, Ordering::Release);
        }
        job
    }

    /// How many jobs there are to claim, done or not.
    pub(crate) fn count(self) -> u64 {
        Some(self.published.load(Ordering::Acquire)).filter(|&count| count != CLOSED).unwrap_or(0)
    }

    pub(crate) fn description(self, job: u64) -> Option<[u64; N]> {
        let words = &self.entry(job)[DESCRIPTION..];
        (job <= self.count()).then(|| std::array::from_fn(|index| words[index].load(Ordering::Relaxed)))
    }

    /// Takes back every job that nobody has claimed, and ends the loops of kernels that look for one.
    pub(crate) fn close(self) {
        self.published.store(CLOSED, Ordering::Relaxed);
    }

    pub(crate) fn finish(self, job: u64) {
        self.entry(job)[DONE].store(job, Ordering::Release);
    }

    pub(crate) fn is_done(self, job: u64) -> bool {
        self.entry(job)[DONE].load(Ordering::Acquire) >= job
    }
}
