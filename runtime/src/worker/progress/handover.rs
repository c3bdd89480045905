//! The lock around the engine, and the passing of its work between the program's threads and the progress thread.
//!
//! The progress thread is in one of two states. Awake, it looks at the activity count now and then, and takes over
//! when that stalls. Asleep, it wakes only for the network or the bell. It falls asleep under the lock, and
//! whoever takes the lock after that rings the bell, so work is never left behind a sleeping progress thread.

use std::ops::{Deref, DerefMut};

use crate::base::sync::{AtomicU64, Mutex, MutexGuard, Ordering};

pub(crate) trait Bell {
    fn ring(&self);
}

struct Guarded<E> {
    engine: E,
    helper_asleep: bool,
}

pub(crate) struct Handover<E, B> {
    guarded: Mutex<Guarded<E>>,
    /// Changes whenever one of the program's threads drives the engine. Only a hint, so relaxed.
    activity: AtomicU64,
    pub(crate) bell: B,
}

pub(crate) struct Turn<'a, E>(MutexGuard<'a, Guarded<E>>);

impl<E, B: Bell> Handover<E, B> {
    pub(crate) fn new(engine: E, bell: B) -> Self {
        Self {
            guarded: Mutex::new(Guarded { engine, helper_asleep: false }),
            activity: AtomicU64::new(0),
            bell,
        }
    }

    #[inline(always)]
    fn wake_helper<'a>(&self, mut guarded: MutexGuard<'a, Guarded<E>>) -> Turn<'a, E> {
        if std::mem::take(&mut guarded.helper_asleep) {
            self.bell.ring();
        }
        Turn(guarded)
    }

    /// For a thread that may leave work behind.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Turn<'_, E> {
        self.wake_helper(self.guarded.lock())
    }

    /// For a thread that will poll the engine, and so keeps the progress thread away. `None` if another one is at it.
    pub(crate) fn try_drive(&self) -> Option<Turn<'_, E>> {
        // Counted first, so that a busy progress thread steps aside. A lost increment still changes the count.
        self.activity.store(self.activity().wrapping_add(1), Ordering::Relaxed);
        Some(self.wake_helper(self.guarded.try_lock()?))
    }

    /// For a thread that leaves the progress thread nothing new to do.
    pub(crate) fn peek(&self) -> Turn<'_, E> {
        Turn(self.guarded.lock())
    }

    pub(crate) fn activity(&self) -> u64 {
        self.activity.load(Ordering::Relaxed)
    }

    /// The progress thread's turn. If `work` returns a plan to sleep, the bell rings for any work that comes later.
    pub(crate) fn help<Sleep>(&self, work: impl FnOnce(&mut E) -> Option<Sleep>) -> Option<Sleep> {
        let mut guarded = self.guarded.lock();
        let sleep = work(&mut guarded.engine);
        guarded.helper_asleep = sleep.is_some();
        sleep
    }
}

impl<E> Deref for Turn<'_, E> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.0.engine
    }
}

impl<E> DerefMut for Turn<'_, E> {
    fn deref_mut(&mut self) -> &mut E {
        &mut self.0.engine
    }
}
