//! Runs cases as jobs of real processes.
//!
//! The executable has three roles. As the *runner* it lists tests and reports them. As a lab *node* it
//! does that node's share of the runner's work. As a *rank* it runs the cases that it is told to.

mod board;
mod case;
pub mod child;
mod crew;
pub mod doubles;
mod lab;
mod network;
mod programs;
pub mod providers;
pub mod ptrace;
mod rank;
pub mod sends;
pub mod usage;

use std::process::ExitCode;
use std::sync::{Arc, LazyLock};

use libtest_mimic::{Arguments, Completion, Trial};

use self::board::Board;
use self::case::Test;
pub use self::case::{Case, Outcome};
use self::crew::{Site, Verdicts};
pub use self::rank::{Rank, Shared, reserve_port};
use crate::full_only;

const AS_RANK: &str = "--as-rank";
const AS_NODE: &str = "--as-node";

/// Whether cases run their long versions, and show what they have measured.
pub fn is_at_length() -> bool {
    is_set("TEST_AT_LENGTH")
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| value == "1")
}

pub fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first() {
        Some((role, rest)) if role == AS_RANK => rank::serve(rest[0].parse().expect("a rank")),
        Some((role, rest)) if role == AS_NODE => lab::serve(&rest[0], &rest[1..]),
        _ => return run(&Arguments::from_args()),
    }
    ExitCode::SUCCESS
}

fn run(arguments: &Arguments) -> ExitCode {
    let is_chosen = |name: &str| !arguments.is_filtered_out(&Trial::test(name, || Ok(())));
    let (mut trials, mut local, mut in_lab) = (Vec::new(), Vec::new(), Vec::new());
    let (tests, is_run) = (Test::all(), |name: &str| !full_only::is_left_out(name));
    let names = tests.iter().map(|test| test.name.clone());
    full_only::check_against(&Vec::from_iter(names));
    for test in tests.into_iter().filter(|test| is_run(&test.name)) {
        match test.reason_to_skip() {
            None if is_chosen(&test.name) && !test.path.is_in_lab() => local.push(test),
            None if is_chosen(&test.name) => in_lab.push(test.name),
            reason => {
                trials.push(Trial::ignorable_test(test.name, move || {
                    Ok(Completion::ignored_with(reason.unwrap_or("not chosen")))
                }));
            }
        }
    }
    // A process for each case keeps them apart, but a real driver takes too long to start for that.
    for batch in local.chunk_by(|a, b| doubles::gpu_is_real() && a.can_share_ranks_with(b)) {
        let (names, batch) = (batch.iter().map(|test| test.name.clone()).collect(), batch.to_vec());
        trials.extend(run_together(names, move || run_here(&batch)));
    }
    trials.extend(run_together(in_lab.clone(), move || lab::boot(&in_lab)));
    trials.push(Trial::test("harness::a_reserved_port_is_held_on_every_address", || {
        let Ok(()) = rank::a_reserved_port_is_held_on_every_address();
        Ok(())
    }));
    libtest_mimic::run(arguments, trials).exit_code()
}

/// One trial for each name. The first to be run does the work of all.
fn run_together(names: Vec<String>, work: impl FnOnce() -> Verdicts + Send + 'static) -> Vec<Trial> {
    let verdicts = Arc::new(LazyLock::new(work));
    let trial = |name: String| {
        let verdicts = Arc::clone(&verdicts);
        Trial::test(name.clone(), move || Ok(verdicts[&name].clone()?))
    };
    names.into_iter().map(trial).collect()
}

fn run_here(batch: &[Test]) -> Verdicts {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let site = Site { node: 0, nodes: 1, board: Board::at(folder.path()) };
    site.run(batch).collect()
}
