//! Who runs the worker: a thread that is waiting anyway, and otherwise the progress thread.

mod handover;
mod idleness;
mod patience;
mod polls;
mod sleep;
mod thread;
mod wait;

pub(crate) use handover::Bell;
pub(crate) use patience::{Patience, name_ranks};
pub(crate) use thread::{EventBell, ProgressThread};
pub(crate) use wait::Progress;
