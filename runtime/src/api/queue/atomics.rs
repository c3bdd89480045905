//! Atomics. A word has one mechanism: the CPU's atomics on host memory, and GPUs' otherwise.

use super::Queue;
use super::own_worker::Local;
use crate::base::atomic::{self, Change};
use crate::memory::Extent;
use crate::{Atomic, Error, Place, Result, Span, Word};

impl Queue {
    /// Changes the word at `place`. Like a put, it is complete after a [`flush`](Self::flush).
    #[inline]
    pub fn atomic<T: Word>(&mut self, place: Place<'_>, atomic: Atomic<T>) -> Result<()> {
        let change = Change::from(atomic);
        match self.writable(place, change.len()).and_then(|word| change.apply(word)) {
            Some(_) => {
                self.count_store(place, change.len());
                Ok(())
            }
            None => self.issue_change(place, change, None),
        }
    }

    /// Changes the word at `place`, waits for that, and returns what the word was before.
    #[inline]
    pub fn fetch_atomic<T: Word>(&mut self, place: Place<'_>, atomic: Atomic<T>) -> Result<T> {
        let change = Change::from(atomic);
        match self.change_mapped(place, change) {
            Some(old) => old,
            None => self.fetch_change(place, change),
        }
        .map(atomic::from_bits)
    }

    /// Like [`fetch_atomic`](Self::fetch_atomic), but does not wait. After a [`flush`](Self::flush), the
    /// old value is in `into`, which is as long as the word.
    pub fn fetch_atomic_into<T: Word>(
        &mut self,
        place: Place<'_>,
        atomic: Atomic<T>,
        into: Span<'_>,
    ) -> Result<()> {
        let change = Change::from(atomic);
        into.region.check_job(&self.runtime)?;
        into.region.check_writable()?;
        let window = into.window()?;
        if into.len != change.len() {
            return Err(Error::invalid(format!(
                "a word of {} bytes cannot be fetched into {}",
                change.len, into.len
            )));
        }
        match window.and_then(|window| Some((window, self.change_mapped(place, change)?))) {
            Some((window, old)) => old.map(|old| _ = window.write(&old.to_le_bytes())),
            None => self.issue_change(place, change, Some(into.extent()?)),
        }
    }

    #[inline]
    fn change_mapped(&mut self, place: Place<'_>, change: Change) -> Option<Result<u64>> {
        let (view, word) =
            self.mapped_to_write(place, change.len()).filter(|_| self.is_clear(place.handle.rank()))?;
        let old = change.apply(word)?;
        place.handle.wake();
        Some(self.confirm_read(view, place, change.len()).map(|()| old))
    }

    #[inline(never)]
    fn issue_change(
        &mut self,
        place: Place<'_>,
        change: Change,
        mut fetch_into: Option<Extent>,
    ) -> Result<()> {
        let attachment = place.check_word(&self.runtime, change.len())?;
        self.forget_completed(attachment);
        if fetch_into.is_none()
            && self.writable(place, change.len()).and_then(|word| change.apply(word)).is_some()
        {
            self.count_store(place, change.len());
            return Ok(());
        }
        let is_for_gpu = fetch_into.as_ref().is_some_and(|into| into.storage().on_gpu());
        let local = if is_for_gpu { Local::GpuCopies } else { Local::Host };
        self.submit_change(place.handle, local, false, |attachment| {
            attachment.change(place.offset, change, fetch_into.take())
        })
    }

    #[inline(never)]
    fn fetch_change(&mut self, place: Place<'_>, change: Change) -> Result<u64> {
        // The first use of a handle attaches it, and may find it mapped.
        place.check_word(&self.runtime, change.len())?;
        if let Some(old) = self.change_mapped(place, change) {
            return old;
        }
        let mut old = [0; size_of::<u64>()];
        self.through_scratch(place.handle.rank(), &mut old[..change.len()], |queue, into, _| {
            queue.issue_change(place, change, Some(into.extent()?))
        })?;
        Ok(u64::from_le_bytes(old))
    }
}
