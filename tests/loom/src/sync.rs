//! loom's version of `runtime/src/base/sync.rs`. Every ordering passes through [`as_checked`].

pub(crate) use loom::sync::atomic::Ordering;
pub(crate) use loom::sync::{Arc, MutexGuard};

use crate::check::as_checked;

#[track_caller]
pub(crate) fn fence(ordering: Ordering) {
    if as_checked(ordering) != Ordering::Relaxed {
        loom::sync::atomic::fence(ordering);
    }
}

#[derive(Default)]
pub(crate) struct AtomicU64(loom::sync::atomic::AtomicU64);

impl AtomicU64 {
    pub(crate) fn new(value: u64) -> Self {
        Self(value.into())
    }

    pub(crate) fn zeros(count: usize) -> Vec<Self> {
        (0..count).map(|_| Self::new(0)).collect()
    }

    #[track_caller]
    pub(crate) fn load(&self, ordering: Ordering) -> u64 {
        self.0.load(as_checked(ordering))
    }

    #[track_caller]
    pub(crate) fn store(&self, value: u64, ordering: Ordering) {
        self.0.store(value, as_checked(ordering));
    }

    #[track_caller]
    pub(crate) fn swap(&self, value: u64, ordering: Ordering) -> u64 {
        self.0.swap(value, as_checked(ordering))
    }

    #[track_caller]
    pub(crate) fn fetch_add(&self, value: u64, ordering: Ordering) -> u64 {
        self.0.fetch_add(value, as_checked(ordering))
    }

    /// CUDA's `atomicMax`, which is relaxed.
    pub(crate) fn atomic_max(&self, value: u64) -> u64 {
        self.0.fetch_max(value, Ordering::Relaxed)
    }
}

/// With the interface of `parking_lot`.
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}
