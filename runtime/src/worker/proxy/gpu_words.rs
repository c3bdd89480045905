//! Lets the host read and change words of its own GPU memory, with no CUDA call that could wait behind a kernel.

use crate::base::atomic::Change;
use crate::gpu::Pool;
use crate::memory::Extent;
use crate::worker::Worker;
use crate::{Error, Result};

/// A copy or an atomic, and the slot in which it leaves what it has read.
pub(crate) struct Reading(u64, Extent);

impl Worker {
    /// Starts to read at most two words, or to change one. `None` if there is no room yet.
    pub(crate) fn start_reading(&mut self, words: &Extent, change: Option<Change>) -> Option<Reading> {
        let slot = self.staging.slot(Pool::Landing, words.len())?;
        let job = match change {
            Some(change) => self.staging.change(words.clone(), change, Some(slot.clone())),
            None => self.staging.copy(slot.clone(), words.clone()),
        };
        Some(Reading(job, slot))
    }

    /// The sum of the words, once they have been read.
    pub(crate) fn finish_reading(&self, Reading(job, slot): &Reading) -> Option<Result<u64>> {
        if self.staging.has_failed() {
            return Some(Err(self
                .error_for(self.me)
                .unwrap_or_else(|| Error::invalid("the GPU has failed"))));
        }
        let mut words = [[0; size_of::<u64>()]; 2];
        slot.window().filter(|_| self.staging.has_done(*job))?.read(words.as_flattened_mut());
        Some(Ok(words.into_iter().map(u64::from_le_bytes).fold(0, u64::wrapping_add)))
    }
}
