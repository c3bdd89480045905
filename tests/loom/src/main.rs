//! Runs the runtime's own source files under [loom](https://docs.rs/loom), which tries the interleavings of a
//! few threads and the stale values that each load may return.
//!
//! The files take their primitives from `crate::base::sync`, and here that is loom's. Each model is then run again
//! with each of its orderings weakened in turn, and has to fail: see [`check`].
//!
//! loom cannot run CUDA, so [`kernel`] restates the kernels' side of the mailbox in Rust.

mod byte_ring;
mod check;
mod copies;
mod handover;
mod kernel;
mod requests;
mod retirement;
mod sync;

/// Where the shipped files look for their primitives.
mod base {
    pub(crate) use crate::sync;
}

#[allow(dead_code, reason = "the models leave out what no second thread can disturb")]
#[path = "../../../runtime/src"]
mod shipped {
    #[path = "transport/shm/ring.rs"]
    pub(crate) mod byte_ring;
    #[path = "gpu/cells.rs"]
    pub(crate) mod cells;
    #[path = "memory/generation.rs"]
    pub(crate) mod generation;
    #[path = "worker/progress/handover.rs"]
    pub(crate) mod handover;
    #[path = "gpu/ring.rs"]
    pub(crate) mod job_ring;
    #[path = "memory/registry.rs"]
    pub(crate) mod registry;
    #[path = "gpu/units.rs"]
    pub(crate) mod unit_ring;
}
