//! `persica run`: starts the ranks of a job on this host, and sees them all end.
//!
//! A process that is killed outright cannot tidy up, so there are two, and each tidies up after the other.
//! The launcher is the one that the user sees and signals. Its child, the supervisor, starts the ranks,
//! copies their output and adopts their orphans.
//!
//! The ranks stay in the launcher's process group, so a terminal treats them as it would any command:
//! rank 0 can read from it, and Ctrl-C and Ctrl-Z reach every rank.

mod cores;
mod family;
mod output;
mod ranks;
mod supervisor;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use rustix::process::{Pid, Signal, getpid, kill_process};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

pub use supervisor::Supervise;

/// A job to start.
#[derive(Args)]
pub struct Launch {
    /// The number of ranks. `-np` is the same
    #[arg(short = 'n', long, alias = "np", value_name = "N", value_parser = job_size)]
    ranks: u32,

    /// Where each rank may run
    #[arg(long, value_enum, default_value_t)]
    bind: Bind,

    /// The program that each rank runs, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Bind {
    /// On its own equal share of the allowed cores, unless ranks outnumber them
    #[default]
    Cores,
    /// On any allowed core
    None,
}

/// Makes mpirun's `-np` into `-n` among the options of `persica run`. The parser would take the `p` for a number.
pub fn respell(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments = Vec::from_iter(arguments);
    if let [_, command, options @ ..] = &mut arguments[..]
        && command == "run"
    {
        let mut options = options.iter_mut();
        while let Some(option) =
            options.next().filter(|it| *it != "--" && it.as_encoded_bytes().starts_with(b"-"))
        {
            if option == "-np" {
                *option = "-n".into();
            }
            if ["-n", "--np", "--ranks", "--bind"].iter().any(|takes_value| option == takes_value) {
                options.next();
            }
        }
    }
    arguments
}

/// The library knows how many ranks a job may have.
fn job_size(text: &str) -> Result<u32> {
    Ok(persica::Settings::default().set("size", text)?.get("size")?.unwrap_or_default().parse()?)
}

/// Does what `persica run -n RANKS -- COMMAND` does. See [`Launch::run`].
pub fn launch(ranks: u32, command: Vec<OsString>, itself: &[OsString]) -> Result<ExitCode> {
    Launch { ranks, bind: Bind::default(), command }.run(itself)
}

impl Launch {
    /// Runs the job to its end, and gives the exit status of the first rank that failed.
    ///
    /// This takes over the process's signals and children, so the caller should exit afterwards. The words of
    /// `itself` start the `persica` command.
    pub fn run(&self, itself: &[OsString]) -> Result<ExitCode> {
        let mut signals = catch_signals()?;
        family::adopt_orphans()?;
        let mut supervisor =
            self.supervisor(itself)?.spawn().context("cannot start the ranks' supervisor")?;
        let status = loop {
            if let Some(status) = supervisor.try_wait()? {
                break status;
            }
            for caught in signals.wait() {
                pass_on(&caught, Pid::from_child(&supervisor));
            }
        };
        family::kill_all();
        if status.signal().is_some() {
            eprintln!("persica: the ranks' supervisor {}", describe(status));
        }
        Ok(exit_code(status).into())
    }

    fn supervisor(&self, itself: &[OsString]) -> Result<Command> {
        let (program, options) = itself.split_first().context("cannot find this program")?;
        let mut command = Command::new(program);
        command.args(options);
        command.arg("supervise").arg(format!("--launcher={}", getpid())).arg(format!("-n{}", self.ranks));
        if self.bind == Bind::None {
            command.arg("--bind=none");
        }
        command.arg("--").args(&self.command);
        Ok(command)
    }
}

/// Catches the signals that are passed on, and `SIGCHLD`.
fn catch_signals() -> Result<SignalsInfo<WithRawSiginfo>> {
    let mut signals =
        vec![Signal::CHILD, Signal::INT, Signal::TERM, Signal::QUIT, Signal::USR1, Signal::USR2];
    // Catching it under nohup would leave the ranks unprotected.
    if !persica_kernel_shim::process::is_ignored(Signal::HUP) {
        signals.push(Signal::HUP);
    }
    SignalsInfo::new(signals.into_iter().map(Signal::as_raw)).context("cannot catch signals")
}

fn pass_on(caught: &libc::siginfo_t, supervisor: Pid) {
    let Some(signal) = Signal::from_named_raw(caught.si_signo).filter(|&signal| signal != Signal::CHILD)
    else {
        return;
    };
    let recipients =
        if is_keystroke(caught) { family::children_in_other_groups(supervisor) } else { vec![supervisor] };
    for pid in recipients {
        // One that has just ended needs no signal.
        let _ = kill_process(pid, signal);
    }
}

/// Whether the terminal sent this signal. If so, the whole process group has it already.
fn is_keystroke(caught: &libc::siginfo_t) -> bool {
    caught.si_code == libc::SI_KERNEL && matches!(caught.si_signo, libc::SIGINT | libc::SIGQUIT)
}

/// The status as a shell reports it.
fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX)
}

fn describe(status: ExitStatus) -> String {
    let Some(signal) = status.signal() else { return format!("exited with status {}", exit_code(status)) };
    let name =
        signal_hook::low_level::signal_name(signal).map_or_else(|| format!("signal {signal}"), Into::into);
    format!("was killed by {name}{}", if status.core_dumped() { " (core dumped)" } else { "" })
}
