//! Teams, their collective calls, and the symmetric heap.

pub mod any_call;
mod buffers;
pub mod costs;
pub mod disagreements;
pub mod failures;
pub mod heap;
pub mod hosts;
pub mod limits;
pub mod members;
pub mod moves;
pub mod on_gpus;
pub mod reductions;
mod reference;

use crate::paths::Path;

/// One, powers of two, and numbers that are one and three short of one.
const RANK_COUNTS: &[usize] = &[1, 2, 3, 5, 8];

fn local_transports(path: &Path) -> bool {
    path.is_one_of(&["shm", "tcp"])
}

/// Where every number of ranks is tried.
fn plain_paths(path: &Path) -> bool {
    path.is_one_of(&["shm", "tcp", "gpu_ipc"])
}

/// Where only the way of long messages differs, so that one number of ranks will do.
fn further_paths(path: &Path) -> bool {
    let local = ["shm_ring", "gpu_staged_shm", "gpu_staged_tcp", "gpu_and_host"];
    path.is_one_of(&local)
        || path.is_one_of(&["lab_three_transports", "lab_gpu_dmabuf"])
        || path.is_libfabric()
}
