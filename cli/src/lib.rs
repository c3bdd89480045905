//! The `persica` command, as a library so that the Python package can carry it. It has no stable API.

mod bench;
mod completions;
mod doctor;
mod run;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use persica::Settings;
use tracing::level_filters::LevelFilter;

/// One-sided communication between GPUs, over RDMA, TCP and shared memory.
#[derive(Parser)]
#[command(name = "persica", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start the ranks of a job on this host
    Run(run::Launch),

    /// Say what this host offers, which paths a job gets, and how to get better ones
    Doctor(doctor::Doctor),

    /// Measure latency, bandwidth or message rate, in the job that launched it or with two ranks of its own
    Bench(persica_bench::Plan),

    /// Print the script with which a shell completes this command
    Completions { shell: clap_complete::Shell },

    /// The process that `run` starts to look after the ranks
    #[command(hide = true)]
    Supervise(run::Supervise),
}

/// How the command was started.
struct Invocation {
    arguments: Vec<OsString>,
    itself: Option<Vec<OsString>>,
}

impl Invocation {
    /// The words that start another copy of the command.
    fn itself(&self) -> Result<Vec<OsString>> {
        match &self.itself {
            Some(words) => Ok(words.clone()),
            None => Ok(vec![std::env::current_exe().context("cannot find this program")?.into()]),
        }
    }
}

/// Runs the command with `arguments`, of which the first is its name. The process should exit afterwards.
///
/// The command starts copies of itself by the words of `itself`, or else as the current executable.
pub fn main(arguments: Vec<OsString>, itself: Option<Vec<OsString>>) -> ExitCode {
    let invocation = Invocation { arguments, itself };
    execute(Cli::parse_from(run::respell(invocation.arguments.clone())).command, &invocation).unwrap_or_else(
        |error| {
            // The library's errors already say what their sources would.
            let shown =
                error.chain().position(|cause| cause.is::<persica::Error>()).map_or(usize::MAX, |at| at + 1);
            eprintln!(
                "persica: {}",
                Vec::from_iter(error.chain().take(shown).map(ToString::to_string)).join(": ")
            );
            ExitCode::FAILURE
        },
    )
}

fn execute(command: Command, invocation: &Invocation) -> Result<ExitCode> {
    match command {
        Command::Run(launch) => {
            // A mistake in the settings is reported once here, and not once by each rank.
            read_settings()?;
            launch.run(&invocation.itself()?)
        }
        Command::Doctor(doctor) => doctor.run(&read_settings()?),
        Command::Bench(plan) => bench::bench(&plan, read_settings()?, invocation),
        Command::Completions { shell } => completions::print(shell),
        Command::Supervise(supervise) => supervise.run(),
    }
}

/// Starts the log, which shows warnings unless `PERSICA_LOG` says otherwise, and reads the environment.
fn read_settings() -> Result<Settings> {
    // The level is read alone and first, since reading the rest may have something to warn of.
    let level =
        Settings::default().set("log", &std::env::var("PERSICA_LOG").unwrap_or_default())?.get("log")?;
    let level = level.map_or(Ok(LevelFilter::WARN), |level| level.parse())?;
    let log = tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).with_ansi(false);
    tracing::subscriber::set_global_default(log.without_time().with_target(false).finish())?;
    Ok(Settings::from_env()?)
}
