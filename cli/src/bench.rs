//! `persica bench`: joins the job that launched it, or else starts two ranks of itself.

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use persica::{Job, Settings};
use persica_bench::Plan;

use crate::{Invocation, run};

pub fn bench(plan: &Plan, settings: Settings, invocation: &Invocation) -> Result<ExitCode> {
    plan.check()?;
    if settings.is_launched() {
        persica_bench::run(&Job::join_with(settings)?, plan, io::stdout())?;
        return Ok(ExitCode::SUCCESS);
    }
    if plan.uses_gpu() {
        // A missing GPU is reported once here, and not once by each rank.
        Job::join_with(settings)?.local_gpu()?;
    }
    let itself = invocation.itself()?;
    run::launch(2, itself.iter().chain(invocation.arguments.iter().skip(1)).cloned().collect(), &itself)
}
