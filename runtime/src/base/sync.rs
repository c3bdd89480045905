//! The primitives of the modules that loom checks. `tests/loom` builds those same files against its own
//! version of this module.

pub(crate) use std::sync::Arc;
pub(crate) use std::sync::atomic::{AtomicU64, Ordering, fence};

pub(crate) use parking_lot::{Mutex, MutexGuard};
