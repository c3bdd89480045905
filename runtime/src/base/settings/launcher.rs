//! Telling from the environment which launcher has started this process.
//!
//! Launchers nest, and the variables of the outer ones stay: `mpiexec` and `torchrun` are often run by `srun`. They are
//! listed in the usual order of nesting, from the innermost outwards. Where two disagree, the process's ancestry
//! may show that a later one in the list is further in.

use std::cell::LazyCell;

use super::ancestry::Ancestry;
use super::{Endpoint, values};

/// The launcher of this process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Launcher {
    /// This process's rank and the number of ranks, where the variables give them.
    pub(crate) rank: Option<usize>,
    pub(crate) size: Option<usize>,
    pub(crate) offer: Offer,
}

/// What a launcher offers its ranks for finding each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Offer {
    /// PMI-1, on an inherited descriptor.
    Pmi { fd: i32 },
    /// A PMIx server.
    Pmix,
    /// torchrun's `MASTER_ADDR` and `MASTER_PORT`, and whether it says that some ranks are on other hosts.
    Master { endpoint: Endpoint, spans_hosts: bool },
    /// Nothing that can be used. The text says why, and what to do.
    Nothing(String),
}

impl Launcher {
    /// `None` if there is no launcher, or it has started a single rank.
    pub(crate) fn of_this_process() -> Option<Self> {
        with_this_process(|variables| variables.launcher())
    }

    /// `age` says for how many generations some variables have been as they are: see [`Ancestry::age`].
    #[cfg(test)]
    pub(crate) fn find(
        lookup: impl Fn(&str) -> Option<String>,
        age: impl Fn(&[&str]) -> usize,
    ) -> Option<Self> {
        Variables { lookup: &lookup, age: &age }.launcher()
    }

    /// Whether the rank, size and rendezvous in the environment are those of a `persica run` further out.
    pub(super) fn is_inside_persica_run() -> bool {
        with_this_process(|variables| {
            variables.has(OWN_SIZE) && variables.innermost().is_some_and(|inner| inner.names[1] != OWN_SIZE)
        })
    }
}

const OWN_SIZE: &str = "PERSICA_SIZE";

fn with_this_process<T>(read: impl FnOnce(Variables<'_>) -> T) -> T {
    let ancestry = LazyCell::new(Ancestry::of_this_process);
    read(Variables { lookup: &|name| std::env::var(name).ok(), age: &|names| ancestry.age(names) })
}

struct Variables<'a> {
    lookup: &'a dyn Fn(&str) -> Option<String>,
    age: &'a dyn Fn(&[&str]) -> usize,
}

/// A launcher whose variables are set.
struct Candidate {
    /// Those for the rank and the size.
    names: [&'static str; 2],
    launcher: Launcher,
}

impl Variables<'_> {
    fn launcher(&self) -> Option<Launcher> {
        self.innermost().map(|inner| inner.launcher).filter(|launcher| launcher.size != Some(1))
    }

    fn innermost(&self) -> Option<Candidate> {
        let mut candidates = self.candidates().into_iter();
        let Some(mut inner) = candidates.next() else { return self.last_resort() };
        // A user who sets only some of Persica's own variables means them for every rank.
        if inner.names[1] == OWN_SIZE && !(self.has("PERSICA_RANK") && self.has("PERSICA_RENDEZVOUS")) {
            return Some(inner);
        }
        for rival in candidates.filter(|rival| rival.launcher.size != Some(1)) {
            let (ours, theirs) = (&inner.launcher, &rival.launcher);
            if (ours.rank, ours.size) == (theirs.rank, theirs.size) {
                continue;
            }
            let (age, rivals_age) = ((self.age)(&inner.names), (self.age)(&rival.names));
            if ours.size == Some(1) {
                // To run alone by mistake is the worst outcome, since it gives no error.
                match theirs.offer {
                    _ if rivals_age > age => {}
                    _ if rivals_age < age => inner = rival,
                    Offer::Master { .. } => inner = rival,
                    _ if theirs.size.is_some() => return Some(self.either(&inner, &rival)),
                    _ => {}
                }
            } else if rivals_age < age && age > 1 {
                // This process is not a launcher's task itself, and was started by one as a rank of another job.
                // If the sizes are equal, some of those ranks cannot tell.
                if ours.size == theirs.size {
                    return Some(self.either(&inner, &rival));
                }
                inner = rival;
            }
        }
        Some(inner)
    }

    fn either(&self, one: &Candidate, other: &Candidate) -> Candidate {
        let show = |candidate: &Candidate| {
            let set = candidate.names.iter().filter_map(|name| Some(format!("{name}={}", self.text(name)?)));
            Vec::from_iter(set).join(" ")
        };
        let why = format!(
            "two launchers have placed this process, one with {} and one with {}. Unset the variables of the outer one",
            show(one),
            show(other)
        );
        Candidate {
            names: other.names,
            launcher: Launcher { rank: None, size: None, offer: Offer::Nothing(why) },
        }
    }

    fn candidates(&self) -> Vec<Candidate> {
        let mut found = Vec::new();
        let mut add = |rank, size, offer| found.push(self.candidate(rank, size, offer));
        if self.has(OWN_SIZE) {
            let why = "PERSICA_SIZE is set, but not in these settings. Start from Settings::from_env()";
            add("PERSICA_RANK", OWN_SIZE, Offer::Nothing(why.into()));
        }
        if self.has("TORCHELASTIC_RUN_ID") && self.has("WORLD_SIZE") {
            add("RANK", "WORLD_SIZE", self.master());
        }
        // An mpirun of one rank is taken to be the outer one. If it is not, joining fails and says why.
        let has_started_pmi = !self.several("OMPI_COMM_WORLD_SIZE") && self.several("PMI_SIZE");
        if self.has("OMPI_COMM_WORLD_SIZE") && self.has("PMIX_RANK") && !has_started_pmi {
            add("PMIX_RANK", "OMPI_COMM_WORLD_SIZE", Offer::Pmix);
        }
        if self.has("PMI_PORT") {
            let why = "the launcher offers PMI only on PMI_PORT. Run mpiexec without -pmi-port";
            add("PMI_ID", "PMI_SIZE", Offer::Nothing(why.into()));
        } else if self.has("PMI_FD") {
            add("PMI_RANK", "PMI_SIZE", self.pmi());
        }
        if self.text("PMIX_NAMESPACE").is_some_and(|name| name.starts_with("slurm.")) {
            add("PMIX_RANK", "SLURM_STEP_NUM_TASKS", Offer::Pmix);
        } else if self.has("PMIX_RANK") {
            // Only the server knows the size.
            add("PMIX_RANK", "", Offer::Pmix);
        }
        // Scripts set these too, for the benefit of PyTorch, and then run one of the launchers above.
        if self.several("WORLD_SIZE") && self.has("RANK") {
            add("RANK", "WORLD_SIZE", self.master());
        }
        found.extend(BARE.into_iter().filter_map(|bare| self.bare(bare)));
        found
    }

    fn bare(&self, (rank, size, remedy): (&'static str, &'static str, &str)) -> Option<Candidate> {
        let why = || format!("{size} says that there are several ranks, but not where they meet. {remedy}");
        self.several(size).then(|| self.candidate(rank, size, Offer::Nothing(why())))
    }

    /// Half a launcher's variables, which count only where no other launcher's are set.
    fn last_resort(&self) -> Option<Candidate> {
        self.bare(("RANK", "WORLD_SIZE", "Set RANK, MASTER_ADDR and MASTER_PORT, as torchrun does")).or_else(
            || {
                // Rank 0 cannot tell that it has company, so it is refused too.
                let rank = RANK_ONLY.into_iter().find(|rank| self.has(rank))?;
                let why =
                    format!("{rank} gives a rank, but no size. Use a launcher that speaks PMI-1 or PMIx");
                Some(self.candidate(rank, "PMI_SIZE", Offer::Nothing(why)))
            },
        )
    }

    fn candidate(&self, rank: &'static str, size: &'static str, offer: Offer) -> Candidate {
        Candidate {
            names: [rank, size],
            launcher: Launcher { rank: self.rank(rank), size: self.size(size), offer },
        }
    }

    fn pmi(&self) -> Offer {
        match self.text("PMI_FD").and_then(|fd| fd.parse().ok()) {
            Some(fd) => Offer::Pmi { fd },
            None => Offer::Nothing("PMI_FD is not a number. Leave it as the launcher sets it".into()),
        }
    }

    fn master(&self) -> Offer {
        let (Some(host), Some(port)) = (self.text("MASTER_ADDR"), self.text("MASTER_PORT")) else {
            return Offer::Nothing("WORLD_SIZE is set without MASTER_ADDR and MASTER_PORT. Set both".into());
        };
        let endpoint = Endpoint::parse(&format!("{host}:{port}"))
            .or_else(|problem| Endpoint::parse(&format!("[{host}]:{port}")).or(Err(problem)));
        let spans_hosts =
            self.size("LOCAL_WORLD_SIZE").is_some_and(|here| Some(here) < self.size("WORLD_SIZE"));
        endpoint.map_or_else(
            |problem| Offer::Nothing(format!("{problem}. Correct MASTER_ADDR and MASTER_PORT")),
            |endpoint| Offer::Master { endpoint, spans_hosts },
        )
    }

    fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    fn several(&self, name: &str) -> bool {
        self.size(name).is_some_and(|size| size > 1)
    }

    fn text(&self, name: &str) -> Option<String> {
        Some((self.lookup)(name)?.trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn rank(&self, name: &str) -> Option<usize> {
        values::number(&self.text(name)?, 0..=usize::MAX).ok()
    }

    fn size(&self, name: &str) -> Option<usize> {
        values::number(&self.text(name)?, 1..=usize::MAX).ok()
    }
}

/// The variables for rank and size of launchers that give nothing else, and the way out.
const BARE: [(&str, &str, &str); 5] = [
    ("PMI_RANK", "PMI_SIZE", "Use a launcher that sets PMI_FD or speaks PMIx"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "Pass mpirun's PMIX_ variables on to the program"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "Use mpiexec.hydra"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE", "Leave Flux's PMI on"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "Run srun with --mpi=pmi2 or --mpi=pmix"),
];

/// The variables for the rank of launchers that may not even give a size, as on Cray machines.
const RANK_ONLY: [&str; 3] = ["PMI_RANK", "PALS_RANKID", "ALPS_APP_PE"];
