//! Starts the runtime's threads, which take none of the program's signals, and readies the program's own.

use std::io;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use persica_kernel_shim::process::without_signals;

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    without_signals(|| Builder::new().name(name.into()).spawn(work))
}

/// `parking_lot` may grow its table when a thread first sleeps for a lock. This gets that over with.
pub(crate) fn ready_for_locks() {
    Condvar::new().wait_for(&mut Mutex::new(()).lock(), Duration::ZERO);
}
