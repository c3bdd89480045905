//! The control plane: what ranks tell each other apart from data, and who is still in the job.
//!
//! Nothing here does I/O or reads a clock. The worker drives it, and so does the simulation.

mod loss;
pub(crate) mod machine;
pub(crate) mod message;
mod rank_set;
mod region_name;
#[cfg(test)]
mod simulation;
pub(crate) mod teams;
mod tree;
mod view;

pub(crate) use self::region_name::RegionName;
