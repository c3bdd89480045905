//! Communication in stream order and from running kernels.
//!
//! On a real GPU all ranks share it in slices of about 2 ms, and a wait for another rank can cost one. So these
//! cases have few rounds.

pub mod counts;
pub mod deadlocks;
pub mod failures;
pub mod fences;
pub mod gpu_signals;
pub mod independence;
pub mod kernels;
pub mod order;
mod ring;
pub mod script;

use persica::Memory;

use super::support::main_paths;
use crate::harness::{Outcome, Rank};
use crate::paths::{Kind, Path};

/// The main paths on which kernels can touch every rank's region, and the other kinds of GPU that a NIC meets.
pub fn gpu_paths(path: &Path) -> bool {
    let has_other_rules = path.is_one_of(&["nic_gpu_flushed", "nic_gpu_c2c", "nic_gpu_no_atomics"]);
    (main_paths(path) && path.kinds == [Kind::Gpu] && path.name != "gpu_ipc_refused") || has_other_rules
}

/// The paths on which kernels do all the work themselves.
pub fn within_a_host(path: &Path) -> bool {
    path.is_one_of(&["gpu_ipc", "gpu_peers"])
}

fn on_gpu(rank: &Rank) -> Outcome<Memory> {
    Ok(Memory::Gpu(rank.job().local_gpu()?))
}

/// Where signals can be.
fn signal_memories(rank: &Rank) -> Outcome<[Memory; 2]> {
    Ok([Memory::Host, on_gpu(rank)?])
}

/// One direct and one staged path, for cases in which the transport plays no part.
pub fn direct_and_staged(path: &Path) -> bool {
    path.is_one_of(&["gpu_ipc", "gpu_staged_tcp"])
}
