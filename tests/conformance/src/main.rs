//! The conformance suite: every case in [`cases`] on every path in [`paths`] that it applies to.
//!
//! ```sh
//! cargo test -p persica-tests                       # everything, with one boot of the lab
//! cargo test -p persica-tests -- --skip lab_        # this host alone, the software NIC included
//! cargo test -p persica-tests -- gpu_ipc::a_fence   # tests are named path::case
//! ```
//!
//! `TEST_SEED` repeats a random case, and `TEST_REAL_GPU=1` uses the installed driver in place of the
//! simulated one. `TEST_WEAK_MEMORY=1` gives the simulated one the test's seed as `SIM_GPU_SEED`. The executable
//! starts itself again as the ranks, so it can be copied to another machine.

mod cases;
mod full_only;
mod harness;
mod paths;

fn main() -> std::process::ExitCode {
    harness::main()
}
