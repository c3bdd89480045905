//! The public types through which a program communicates.

pub(crate) mod block;
pub(crate) mod buffer;
pub(crate) mod chain;
pub(crate) mod endpoint;
mod fork;
mod gpu_signal;
pub(crate) mod gpus;
pub(crate) mod handle;
pub(crate) mod message;
pub(crate) mod queue;
pub(crate) mod reduction;
pub(crate) mod region;
mod replacement;
pub(crate) mod runtime;
pub(crate) mod signal;
pub(crate) mod standing_limit;
pub(crate) mod stream;
pub(crate) mod strides;
pub(crate) mod transfer;
mod workers;
