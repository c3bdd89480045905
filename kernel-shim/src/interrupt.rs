//! Noticing Ctrl-C in a program that handles `SIGINT` itself, as Python does, without taking it from the program.
//!
//! A call that is interrupted does not say by which signal, and the signal may go to any thread. So for as long as
//! somebody watches, the program's handler is called through one that counts.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

static INTERRUPTS: AtomicU64 = AtomicU64::new(0);
static PROGRAMS_HANDLER: AtomicUsize = AtomicUsize::new(0);
static WATCHERS: Mutex<Watchers> = Mutex::new(Watchers { count: 0, is_relaying: false });

struct Watchers {
    count: usize,
    /// It stays set if the program has put a handler over ours. That one may call ours, so ours must never call it.
    is_relaying: bool,
}

/// Watches for `SIGINT` until it is dropped. It changes nothing where the signal is ignored or ends the process.
pub struct Watch(Mark);

/// A moment during a [`Watch`].
#[derive(Clone, Copy)]
pub struct Mark(u64);

impl Mark {
    /// Whether the program has handled a `SIGINT` since.
    pub fn is_interrupted(self) -> bool {
        INTERRUPTS.load(Ordering::Relaxed) != self.0
    }
}

impl Watch {
    /// Begins to watch.
    pub fn start() -> Self {
        let (mark, mut watchers) = (
            Mark(INTERRUPTS.load(Ordering::Relaxed)),
            WATCHERS.lock().unwrap_or_else(PoisonError::into_inner),
        );
        watchers.count += 1;
        watchers.is_relaying = watchers.is_relaying
            || replace_handler(|current| {
                PROGRAMS_HANDLER.store(current, Ordering::Release);
                (current != libc::SIG_DFL && current != libc::SIG_IGN).then_some(relay as Handler as usize)
            });
        Self(mark)
    }

    /// When it began.
    pub fn mark(&self) -> Mark {
        self.0
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watchers = WATCHERS.lock().unwrap_or_else(PoisonError::into_inner);
        watchers.count -= 1;
        if watchers.count == 0 && watchers.is_relaying {
            let original = PROGRAMS_HANDLER.load(Ordering::Acquire);
            watchers.is_relaying =
                !replace_handler(|current| (current == relay as Handler as usize).then_some(original));
        }
    }
}

/// Keeps the action's mask and flags, and says whether the handler was replaced.
fn replace_handler(choose: impl FnOnce(usize) -> Option<usize>) -> bool {
    // SAFETY: all zeros is a valid `sigaction`. The new handler is `relay`, or the one that the program had.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGINT, ptr::null(), &raw mut action) == 0
            && choose(action.sa_sigaction).is_some_and(|handler| {
                action.sa_sigaction = handler;
                libc::sigaction(libc::SIGINT, &raw const action, ptr::null_mut()) == 0
            })
    }
}

unsafe extern "C" fn relay(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    INTERRUPTS.fetch_add(1, Ordering::Relaxed);
    let handler = PROGRAMS_HANDLER.load(Ordering::Acquire);
    if handler != libc::SIG_DFL && handler != libc::SIG_IGN {
        // SAFETY: it is a signal handler. Arguments go in registers, so one that takes only the first ignores the rest.
        unsafe { mem::transmute::<usize, Handler>(handler)(signal, info, context) }
    }
}
