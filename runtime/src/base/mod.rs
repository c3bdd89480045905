//! Errors, settings, ids and plain values.

pub(crate) mod atomic;
pub(crate) mod clock;
pub(crate) mod counters;
pub(crate) mod element;
pub(crate) mod error;
pub(crate) mod hint;
pub(crate) mod limits;
pub(crate) mod notice;
pub(crate) mod party;
pub(crate) mod path;
pub(crate) mod settings;
pub(crate) mod signal;
pub(crate) mod sync;
pub(crate) mod threads;
pub mod twin;
