//! Counts what the CPUs of all ranks do for one iteration.

use serde::Serialize;

use crate::Result;
use crate::benchmarks::Benchmark;
use crate::stopwatch::Stopwatch;
use crate::team::Team;

/// Two runs differ by this many iterations. It is even, since a halo's blocks take turns.
const COUNTED: u64 = 2;

/// Summed over the ranks. Both are zero where GPUs and NICs do all the work.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct CpuWork {
    /// What streams and kernels have asked of their proxies.
    pub(crate) host_requests: f64,
    /// The operations, or parts of them, that their targets' CPUs have carried out.
    pub(crate) target_cpu_operations: f64,
}

/// Collective. It subtracts a short run from a longer one, which leaves out what beginning and ending a run costs.
pub(crate) fn count(team: &Team, benchmark: &mut dyn Benchmark) -> Result<CpuWork> {
    let read = || team.at_rest(|| team.job.cpu_work());
    let start = read()?;
    benchmark.run(&mut Stopwatch::untimed(1))?;
    let middle = read()?;
    benchmark.run(&mut Stopwatch::untimed(1 + COUNTED))?;
    let end = read()?;
    let each_iteration = |count: fn(&persica::CpuWork) -> u64| -> Result<f64> {
        let short = team.sum(count(&middle) - count(&start))?;
        let long = team.sum(count(&end) - count(&middle))?;
        Ok(long.saturating_sub(short) as f64 / COUNTED as f64)
    };
    Ok(CpuWork {
        host_requests: each_iteration(|work| work.host_requests)?,
        target_cpu_operations: each_iteration(|work| work.target_cpu_operations)?,
    })
}
