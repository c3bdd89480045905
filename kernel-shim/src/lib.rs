//! Owning wrappers on what the kernel and its drivers offer. No policy lives here.

#![allow(unsafe_code)]

pub mod cuda;
pub mod fork;
pub mod interrupt;
pub mod libfabric;
pub mod limits;
pub mod memory;
pub mod neighbour;
pub mod pmix;
mod prefetch;
pub mod process;
pub mod protection;
pub mod quota;
mod rows;
pub mod socket;
pub mod topology;
mod vectors;
pub mod verbs;
mod window;

pub use rows::{Pitches, Rows};
pub use vectors::with_wide_vectors;
pub use window::Window;
