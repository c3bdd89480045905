//! The shared word that tells importers that a mapping is dead.
//!
//! A mapping cannot be taken back, so its owner bumps this word and only then discards the pages. A late
//! store lands in memory that is never used again. A late load sees zeros, so readers check afterwards.

use crate::base::sync::{AtomicU64, Ordering, fence};

const LIVE: u64 = 0;

#[derive(Clone, Copy)]
pub(crate) struct Generation<'a>(pub(crate) &'a AtomicU64);

impl Generation<'_> {
    /// Called by the owner before it discards the pages.
    pub(crate) fn bump(self) {
        self.0.fetch_add(1, Ordering::Relaxed);
        // Whoever reads a discarded page must also see the new generation.
        fence(Ordering::Release);
    }

    #[inline]
    pub(crate) fn is_live(self) -> bool {
        self.0.load(Ordering::Relaxed) == LIVE
    }

    /// Whether everything that this thread has read from the mapping so far was real.
    #[inline]
    pub(crate) fn was_live(self) -> bool {
        fence(Ordering::Acquire);
        self.is_live()
    }
}
