//! Closes a CUDA IPC mapping. That calls CUDA, and has to wait for the copies that use it, so it gets a thread.

use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use persica_kernel_shim::cuda;

use crate::memory::Storage;

/// The driver's call may wait for a kernel that is itself waiting for the memory's owner.
const PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Unmapper {
    thread: JoinHandle<()>,
    unused_since: Arc<OnceLock<Instant>>,
}

impl Unmapper {
    pub(super) fn start(mut mapping: Arc<Storage>) -> Option<Self> {
        let unused_since = Arc::new(OnceLock::new());
        let unused = Arc::clone(&unused_since);
        let unmap = move || {
            // Otherwise the call would spoil a graph capture on any other thread.
            let _ = cuda::relax_capture_mode();
            let storage = loop {
                match Arc::try_unwrap(mapping) {
                    Ok(storage) => break storage,
                    Err(in_use) => mapping = in_use,
                }
                thread::sleep(Duration::from_millis(1));
            };
            unused.get_or_init(Instant::now);
            drop(storage);
        };
        let thread = crate::base::threads::spawn("persica-unmap", unmap).ok()?;
        Some(Self { thread, unused_since })
    }

    pub(super) fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Whether nothing uses the mapping any more, and the driver is taking too long over it.
    pub(super) fn is_held_up(&self) -> bool {
        !self.is_finished() && self.unused_since.get().is_some_and(|since| since.elapsed() > PATIENCE)
    }

    pub(crate) fn join(self) {
        let _ = self.thread.join();
    }
}
