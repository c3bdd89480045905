//! A time limit that holds for every call of some kind, until it is changed.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::Wait;
use crate::base::clock::Deadline;

#[derive(Default)]
pub(crate) struct StandingLimit {
    /// Spares calls with no limit the lock.
    is_set: AtomicBool,
    wait: Mutex<Wait<'static>>,
}

impl StandingLimit {
    pub(crate) fn set(&self, Wait { timeout, deadline, .. }: Wait<'_>) {
        let mut wait = self.wait.lock();
        *wait = Wait { timeout, deadline, senders: None };
        self.is_set.store(timeout.is_some() || deadline.is_some(), Ordering::Relaxed);
    }

    pub(crate) fn get(&self) -> Wait<'static> {
        *self.wait.lock()
    }

    /// The deadline of a call that begins now.
    #[inline]
    pub(crate) fn begin(&self) -> Option<Deadline> {
        if self.is_set.load(Ordering::Relaxed) { self.begin_limited() } else { None }
    }

    #[cold]
    fn begin_limited(&self) -> Option<Deadline> {
        self.get().limit().map(Deadline::after)
    }
}
