//! Tests of one worker, with no thread, whose peers are scripts.

#[cfg(target_arch = "x86_64")]
mod growth;
mod last_words;

use super::Worker;
use crate::Settings;
use crate::base::twin::Tag;
use crate::bootstrap::fuzzing::directory;

/// That of rank 0.
pub(super) fn worker(size: usize) -> Worker {
    Worker::new(&directory(size), &Settings::default(), Tag::fresh(), Default::default()).unwrap()
}
