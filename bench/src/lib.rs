//! Persica's benchmarks, written on its public API alone.
//!
//! Every rank of a job calls [`run`] with the same [`Plan`]. A benchmark only says what one iteration is;
//! the pacing, the checks and the report are common to all.

mod baselines;
mod benchmarks;
mod buffers;
mod cpu_work;
mod grid;
mod issuer;
mod kernels;
mod measure;
mod payload;
mod placement;
mod plan;
mod report;
mod sizes;
mod stopwatch;
mod team;

use std::io::{self, Write};

use persica::Job;

use crate::baselines::Baseline;
use crate::benchmarks::Benchmark;
use crate::measure::Measured;
pub use crate::plan::Plan;
use crate::plan::name;
use crate::report::{Beside, Report, Row};
use crate::team::Team;

/// Why a plan was not carried out, or its figures cannot be trusted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job has nobody to talk to.
    #[error(
        "this benchmark needs two ranks, and this job has one. Launch two, or run it with no launcher and it \
         starts them itself."
    )]
    Alone,

    /// The options do not go together.
    #[error("{0}")]
    Unsuitable(String),

    /// Wrong bytes arrived.
    #[error("wrong bytes arrived at the sizes {sizes:?}")]
    Mismatch {
        /// The sizes whose check failed.
        sizes: Vec<usize>,
    },

    /// The report could not be written.
    #[error("cannot write the results")]
    Output(#[from] io::Error),

    /// The benchmark's own kernel or copy could not be run.
    #[error("cannot run the benchmark's own GPU work: {0}")]
    Kernel(String),

    /// A call to the runtime failed.
    #[error(transparent)]
    Runtime(#[from] persica::Error),
}

type Result<T, E = Error> = std::result::Result<T, E>;

fn cuda_failed(error: persica_kernel_shim::cuda::Error) -> Error {
    Error::Kernel(error.to_string())
}

/// Collective: measures each size of `plan`. Rank 0 writes a row to `out` as each one finishes.
///
/// If `out` is a pipe and its reader leaves, all ranks stop early, and that is no error.
pub fn run(job: &Job, plan: &Plan, out: impl Write) -> Result<(), Error> {
    plan.check()?;
    if job.size() < 2 && !plan.test.runs_alone() {
        return Err(Error::Alone);
    }
    let team = Team::new(job)?;
    let _idle_stream = plan.with_stream.then(|| job.stream()).transpose()?;
    let mut report = Report::new(plan, out);
    let (mut wrong, mut written) = (Vec::new(), Ok(()));
    for (op, size) in plan.rows() {
        let benchmark = plan.test.set_up(&team, plan, op, size)?;
        let path = team.common_path(benchmark.payload().path()?)?;
        let (mut row, seconds) = measure_row(&team, plan, benchmark, size)?;
        if plan.baseline {
            let baseline = Baseline::choose(&team, plan.test, &path)?;
            let (theirs, their_seconds) =
                measure_row(&team, plan, baseline.set_up(&team, plan, op, size)?, size)?;
            let ratio = their_seconds / seconds;
            row.beside = Some(Beside { baseline: name(&baseline), baseline_value: theirs.value, ratio });
            row.verified &= theirs.verified;
        }
        if !row.verified && !wrong.contains(&size) {
            wrong.push(size);
        }
        if team.leads() {
            written = report.add(op, &path, row);
        }
        if team.any(written.is_err())? {
            break;
        }
    }
    match written {
        _ if !wrong.is_empty() => Err(Error::Mismatch { sizes: wrong }),
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Collective. Gives the seconds of an iteration too. Only rank 0's figures mean anything.
fn measure_row(
    team: &Team,
    plan: &Plan,
    mut benchmark: Box<dyn Benchmark + '_>,
    size: usize,
) -> Result<(Row, f64)> {
    let Measured { median, p99, iterations, verified, cpu_work } =
        measure::measure(team, &mut *benchmark, plan.iterations, plan.from.shortest_sample())?;
    let (value, p99) = (benchmark.figure(median), benchmark.figure(p99));
    Ok((Row { size, value, p99, iterations, verified, cpu_work, beside: None }, median))
}
