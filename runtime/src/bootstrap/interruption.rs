//! Ctrl-C ends a join, even in a program whose handler for it only takes a note.
//!
//! Every wait of start-up asks here. On a thread that is not joining, the answer is always to go on.

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant};

use persica_kernel_shim::interrupt::{Mark, Watch};
use rustix::io::Errno;

use crate::{Error, Result};

/// The signal may go to another thread, and so wakes nobody.
pub(super) const LOOK_EVERY: Duration = Duration::from_millis(100);

thread_local! {
    static JOINING_SINCE: Cell<Option<Mark>> = const { Cell::new(None) };
}

pub(super) fn interruptible<T>(join: impl FnOnce() -> Result<T>) -> Result<T> {
    let watch = Watch::start();
    JOINING_SINCE.set(Some(watch.mark()));
    let outcome = join().map_err(|error| match check() {
        Ok(()) => error,
        Err(cause) => Error::join("it was interrupted by SIGINT.").caused_by(&cause),
    });
    JOINING_SINCE.set(None);
    outcome
}

pub(super) fn check() -> io::Result<()> {
    if JOINING_SINCE.get().is_some_and(Mark::is_interrupted) { Err(Errno::INTR.into()) } else { Ok(()) }
}

/// When a wait with this deadline has to wake, so that it can [`check`] again.
pub(super) fn next_look(deadline: Option<Instant>) -> Option<Instant> {
    deadline.into_iter().chain(JOINING_SINCE.get().map(|_| Instant::now() + LOOK_EVERY)).min()
}
