//! What a user has to hear even without having asked for a log.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::subscriber::NoSubscriber;

/// Tells of a fall to a slower path that the user has not chosen. The caller sees to saying it only once.
///
/// `PERSICA_LOG` installs a subscriber at any level, `off` included, and so may the program. That then decides.
pub(crate) fn slower_path(message: impl Display) {
    if tracing::dispatcher::get_default(|current| current.is::<NoSubscriber>()) {
        // In one write, so that the ranks' lines stay whole.
        let _ = std::io::stderr().write_all(format!("persica: {message}\n").as_bytes());
    } else {
        tracing::warn!("{message}");
    }
}

/// One kind of fall, which may happen for every peer. Only the first is told, and the rest are logged.
pub(crate) struct Once(AtomicBool);

impl Once {
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub(crate) fn slower_path(&self, message: impl Display) {
        match self.0.swap(true, Ordering::Relaxed) {
            false => slower_path(message),
            true => tracing::info!("{message}"),
        }
    }

    pub(crate) fn has_happened(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
