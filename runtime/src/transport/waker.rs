//! Tells a worker which of its links have work, so that it need not visit the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

/// The tokens of the links that have been woken since the worker last looked.
#[derive(Default)]
pub(super) struct Woken {
    tokens: Mutex<Vec<usize>>,
    /// Spares an idle turn the lock.
    has_any: AtomicBool,
}

impl Woken {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        !self.has_any.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn take(&self, each: impl FnMut(usize)) {
        if !self.is_empty() {
            let mut tokens = self.tokens.lock();
            self.has_any.store(false, Ordering::Relaxed);
            tokens.drain(..).for_each(each);
        }
    }
}

struct Shared {
    token: usize,
    is_awake: AtomicBool,
    woken: Arc<Woken>,
}

/// One link's. It reports the link once, and again only after [`Self::park`].
#[derive(Clone)]
pub(crate) struct Waker(Arc<Shared>);

impl Waker {
    pub(super) fn new(token: usize, woken: &Arc<Woken>) -> Self {
        // Each waker holds one count, so waking never has to allocate.
        woken.tokens.lock().reserve(Arc::strong_count(woken));
        Self(Arc::new(Shared { token, is_awake: AtomicBool::new(false), woken: Arc::clone(woken) }))
    }

    #[inline(always)]
    pub(crate) fn wake(&self) {
        // With `park`: either the worker's last look sees the new work, or this sees that the link is parked.
        if !self.0.is_awake.load(Ordering::SeqCst) {
            self.report();
        }
    }

    #[inline(never)]
    fn report(&self) {
        if !self.0.is_awake.swap(true, Ordering::SeqCst) {
            let mut tokens = self.0.woken.tokens.lock();
            tokens.push(self.0.token);
            self.0.woken.has_any.store(true, Ordering::Release);
        }
    }

    /// The worker no longer visits the link. It has to look for work once more after this call.
    pub(crate) fn park(&self) {
        self.0.is_awake.store(false, Ordering::SeqCst);
    }
}
