//! How a case is declared, and the tests that come of it.

use super::{Rank, doubles, programs};
use crate::cases::CASES;
use crate::paths::{PATHS, Path, Variables};

/// What a case returns, so that it can use `?`.
pub type Outcome<T = ()> = Result<T, Failure>;

/// Never made: `?` panics on the spot, which names the line and spares a teardown that could hang.
pub enum Failure {}

impl<E: std::error::Error> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        panic!("{error}")
    }
}

/// A function that every rank of a job runs. By default there are two ranks, on every path.
pub struct Case {
    pub name: &'static str,
    pub(super) body: fn(&Rank) -> Outcome,
    sizes: &'static [usize],
    least_in_lab: usize,
    applies: fn(&Path) -> bool,
    alone: bool,
    needs_simulator: bool,
    pub(super) runs_programs: bool,
    pub(super) may_run_long: bool,
    pub(super) variables: Variables,
}

/// Declares the function as a [`Case`] of the same name.
#[macro_export]
macro_rules! case {
    ($body:ident) => {
        $crate::harness::Case::new(stringify!($body), $body)
    };
}

impl Case {
    pub const fn new(name: &'static str, body: fn(&Rank) -> Outcome) -> Self {
        Self {
            name,
            body,
            sizes: &[2],
            least_in_lab: 0,
            applies: |_| true,
            alone: false,
            needs_simulator: false,
            runs_programs: false,
            may_run_long: false,
            variables: &[],
        }
    }

    /// Runs once with each number of ranks. Between nodes, the path decides the number.
    pub const fn ranks(self, sizes: &'static [usize]) -> Self {
        Self { sizes, ..self }
    }

    /// Raises the number of ranks on the paths between nodes that have fewer. Some then share a node.
    pub const fn in_lab_at_least(self, least_in_lab: usize) -> Self {
        Self { least_in_lab, ..self }
    }

    pub const fn on(self, applies: fn(&Path) -> bool) -> Self {
        Self { applies, ..self }
    }

    /// Gets processes that no other case uses, because it breaks or measures them.
    pub const fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    /// Adds to every rank's environment.
    pub const fn with(self, variables: Variables) -> Self {
        Self { variables, alone: true, ..self }
    }

    /// Has a version that takes many minutes, in the full run or [at length](super::is_at_length).
    pub const fn may_run_long(self) -> Self {
        Self { may_run_long: true, alone: true, ..self }
    }

    /// Calls [`Rank::run_program`], so the programs are built first.
    pub const fn runs_programs(self) -> Self {
        Self { runs_programs: true, ..self }
    }

    /// Uses the simulated driver's counts or hooks.
    pub const fn needs_simulator(self) -> Self {
        Self { needs_simulator: true, ..self }
    }
}

/// One case on one path, with one number of ranks.
#[derive(Clone)]
pub(super) struct Test {
    pub(super) name: String,
    pub(super) path: &'static Path,
    pub(super) case: &'static Case,
    pub(super) size: usize,
}

impl Test {
    /// Those that can share their ranks come together.
    pub(super) fn all() -> Vec<Self> {
        let mut tests = Vec::new();
        for path in PATHS.iter() {
            let first = tests.len();
            for case in
                CASES.iter().copied().flatten().chain(programs::CASES).filter(|case| (case.applies)(path))
            {
                let in_lab = path.lab_ranks.map(|ranks| ranks.max(case.least_in_lab));
                let sizes = if path.is_local() { case.sizes } else { in_lab.as_slice() };
                for &size in sizes {
                    let suffix = if sizes.len() > 1 { format!("::{size}_ranks") } else { String::new() };
                    tests.push(Self {
                        name: format!("{}::{}{suffix}", path.name, case.name),
                        path,
                        case,
                        size,
                    });
                }
            }
            tests[first..].sort_by_key(|test| (test.case.alone, test.size));
        }
        tests
    }

    pub(super) fn can_share_ranks_with(&self, other: &Self) -> bool {
        std::ptr::eq(self.path, other.path)
            && self.size == other.size
            && !self.case.alone
            && !other.case.alone
    }

    pub(super) fn reason_to_skip(&self) -> Option<&'static str> {
        if !(self.path.is_local() && self.path.uses_gpu() && doubles::gpu_is_real()) {
            return None;
        }
        if self.path.is_unordered() {
            return Some("the double of libfabric reaches only the simulated GPU's memory");
        }
        if self.path.variables.iter().any(|(name, _)| *name == "SIM_GPU_IPC") {
            return Some("a real driver cannot be told to refuse IPC");
        }
        if self.path.variables.iter().any(|(name, _)| *name == "SIM_GPU_COUNT") {
            return Some("a real driver cannot be told how many GPUs it has");
        }
        self.case.needs_simulator.then_some("it needs the simulated driver's counts or hooks")
    }
}
