//! The lock around the worker, and the passing of its work between the program's threads and the progress thread.
//!
//! The progress thread is in one of two states. Awake, it looks again by itself within a millisecond, and takes over
//! when the activity count stalls. Asleep, it wakes only for the network or the bell. It falls asleep under the lock,
//! and whoever takes the lock after that rings the bell, so work is never left behind a sleeping progress thread.

use std::ops::{Deref, DerefMut};

use crate::base::sync::{AtomicU64, Mutex, MutexGuard, Ordering};

pub(crate) trait Bell {
    fn ring(&self);
}

struct Guarded<E> {
    worker: E,
    is_thread_asleep: bool,
}

pub(crate) struct Handover<E, B> {
    guarded: Mutex<Guarded<E>>,
    /// Changes whenever one of the program's threads drives the worker. Only a hint, so relaxed.
    activity: AtomicU64,
    pub(crate) bell: B,
}

pub(crate) struct Guard<'a, E>(MutexGuard<'a, Guarded<E>>);

impl<E, B: Bell> Handover<E, B> {
    pub(crate) fn new(worker: E, bell: B) -> Self {
        Self {
            guarded: Mutex::new(Guarded { worker, is_thread_asleep: false }),
            activity: AtomicU64::new(0),
            bell,
        }
    }

    #[inline(always)]
    fn wake_thread<'a>(&self, mut guarded: MutexGuard<'a, Guarded<E>>) -> Guard<'a, E> {
        if guarded.is_thread_asleep {
            guarded.is_thread_asleep = false;
            self.bell.ring();
        }
        Guard(guarded)
    }

    /// For a thread that may leave work behind.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Guard<'_, E> {
        self.wake_thread(self.guarded.lock())
    }

    /// The same, unless another thread has the lock.
    #[inline(always)]
    pub(crate) fn try_enter(&self) -> Option<Guard<'_, E>> {
        Some(self.wake_thread(self.guarded.try_lock()?))
    }

    /// For a thread that will poll the worker, and so keeps the progress thread away. `None` if another one is at it.
    pub(crate) fn try_drive(&self) -> Option<Guard<'_, E>> {
        // Counted first, so that a busy progress thread steps aside. A lost increment still changes the count.
        self.activity.store(self.activity().wrapping_add(1), Ordering::Relaxed);
        self.try_enter()
    }

    /// For a thread that leaves the progress thread nothing new to do.
    pub(crate) fn peek(&self) -> Guard<'_, E> {
        Guard(self.guarded.lock())
    }

    /// A hint, which is false while another thread has the lock.
    pub(crate) fn is_thread_asleep(&self) -> bool {
        self.guarded.try_lock().is_some_and(|guarded| guarded.is_thread_asleep)
    }

    pub(crate) fn activity(&self) -> u64 {
        self.activity.load(Ordering::Relaxed)
    }

    /// A turn of the progress thread after which it looks again by itself.
    pub(crate) fn run_awake<T>(&self, work: impl FnOnce(&mut E) -> T) -> T {
        let mut guarded = self.guarded.lock();
        guarded.is_thread_asleep = false;
        work(&mut guarded.worker)
    }

    /// The progress thread's turn. If `work` returns a plan to sleep, the bell rings for any work that comes later.
    pub(crate) fn run_in_background<Sleep>(
        &self,
        work: impl FnOnce(&mut E) -> Option<Sleep>,
    ) -> Option<Sleep> {
        let mut guarded = self.guarded.lock();
        let sleep = work(&mut guarded.worker);
        guarded.is_thread_asleep = sleep.is_some();
        sleep
    }
}

impl<E> Guard<'_, E> {
    /// After [`Handover::peek`]: whether only the network or the bell would bring the progress thread back.
    pub(crate) fn is_thread_asleep(&self) -> bool {
        self.0.is_thread_asleep
    }
}

impl<E> Deref for Guard<'_, E> {
    type Target = E;

    #[inline(always)]
    fn deref(&self) -> &E {
        &self.0.worker
    }
}

impl<E> DerefMut for Guard<'_, E> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut E {
        &mut self.0.worker
    }
}
