//! Ctrl-C ends a join, even in a program whose handler for it only takes a note.
//!
//! The signal may go to another thread, and so wakes nobody. Every wait of start-up has a deadline, and so takes short
//! naps, between which it asks here.
//! On a thread that is not joining, the answer is always to go on.

use std::cell::Cell;
use std::io;

use persica_kernel_shim::interrupt::{Mark, Watch};
use rustix::io::Errno;

use crate::{Error, Result};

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
