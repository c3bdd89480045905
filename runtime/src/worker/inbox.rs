//! How the workers of one rank tell each other things without taking each other's locks.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::progress::{Bell, EventBell};
use crate::Error;

#[derive(Clone)]
pub(super) enum Notice {
    /// To a dedicated worker: that rank has left or is lost.
    Gone { rank: usize, error: Error },
    /// To a dedicated worker: this rank can no longer take part.
    Failed(Error),
    /// To a dedicated worker: a region has been dropped, and some operation still holds it as its source.
    SourceRetired,
    /// To the default worker: a dedicated worker's link to that rank has ended.
    LinkFailed { rank: usize, cause: String },
}

pub(crate) struct Inbox {
    notices: Mutex<Vec<Notice>>,
    /// Spares a turn the lock.
    has_any: AtomicBool,
    /// Wakes the worker's progress thread.
    pub(super) bell: EventBell,
}

impl Inbox {
    pub(super) fn new(bell: EventBell) -> Self {
        Self { notices: Mutex::default(), has_any: AtomicBool::new(false), bell }
    }

    pub(super) fn post(&self, notice: Notice) {
        self.notices.lock().push(notice);
        self.has_any.store(true, Ordering::Release);
        self.ring();
    }

    pub(super) fn ring(&self) {
        self.bell.ring();
    }

    #[inline]
    pub(super) fn has_any(&self) -> bool {
        self.has_any.load(Ordering::Relaxed)
    }

    pub(super) fn take(&self) -> Vec<Notice> {
        // Cleared first, so a notice that this misses sets it again.
        self.has_any.swap(false, Ordering::Acquire);
        std::mem::take(&mut self.notices.lock())
    }
}
