//! Telling from the environment which launcher has started this process.
//!
//! Launchers nest, and the variables of the outer ones stay: `mpiexec` and `torchrun` are often run by
//! `srun`. So the order in which they are looked for goes from the innermost outwards.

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
    /// torchrun's `MASTER_ADDR` and `MASTER_PORT`.
    Master(Endpoint),
    /// Nothing that can be used. The text says why, and what to do.
    Nothing(String),
}

impl Launcher {
    /// `None` if there is no launcher, or it has started a single rank.
    pub(crate) fn of_this_process() -> Option<Self> {
        Self::find(|name| std::env::var(name).ok())
    }

    pub(crate) fn find(lookup: impl Fn(&str) -> Option<String>) -> Option<Self> {
        Variables(&lookup).innermost().filter(|launcher| launcher.size != Some(1))
    }
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    fn innermost(&self) -> Option<Launcher> {
        let has = |name| self.text(name).is_some();
        let several = |name| self.size(name).is_some_and(|size| size > 1);
        let launcher = |rank, size, offer| Launcher { rank: self.rank(rank), size: self.size(size), offer };
        let unusable = |rank, size, why: &str| launcher(rank, size, Offer::Nothing(why.into()));
        // An mpirun of one rank is taken to be the outer one. If it is not, joining fails and says why.
        let has_started_pmi = !several("OMPI_COMM_WORLD_SIZE") && several("PMI_SIZE");

        Some(if has("PERSICA_SIZE") {
            let why = "PERSICA_SIZE is set, but not in these settings. Start from Settings::from_env()";
            unusable("PERSICA_RANK", "PERSICA_SIZE", why)
        } else if has("TORCHELASTIC_RUN_ID") && has("WORLD_SIZE") {
            launcher("RANK", "WORLD_SIZE", self.master())
        } else if has("OMPI_COMM_WORLD_SIZE") && has("PMIX_RANK") && !has_started_pmi {
            launcher("PMIX_RANK", "OMPI_COMM_WORLD_SIZE", Offer::Pmix)
        } else if has("PMI_PORT") {
            let why = "the launcher offers PMI only on PMI_PORT. Run mpiexec without -pmi-port";
            unusable("PMI_ID", "PMI_SIZE", why)
        } else if has("PMI_FD") {
            launcher("PMI_RANK", "PMI_SIZE", self.pmi())
        } else if self.text("PMIX_NAMESPACE").is_some_and(|name| name.starts_with("slurm.")) {
            launcher("PMIX_RANK", "SLURM_STEP_NUM_TASKS", Offer::Pmix)
        } else if has("PMIX_RANK") {
            Launcher { rank: self.rank("PMIX_RANK"), size: None, offer: Offer::Pmix }
        } else if several("WORLD_SIZE") && has("RANK") {
            // Scripts set these too, for the benefit of PyTorch, and then run one of the launchers above.
            launcher("RANK", "WORLD_SIZE", self.master())
        } else if let Some((rank, size, remedy)) = BARE.into_iter().find(|(_, size, _)| several(size)) {
            let why = format!("{size} says that there are several ranks, but not where they meet. {remedy}");
            unusable(rank, size, &why)
        } else {
            // Rank 0 cannot tell that it has company, so it is refused too.
            let rank = RANK_ONLY.into_iter().find(|rank| has(rank))?;
            let why = format!("{rank} gives a rank, but no size. Use a launcher that speaks PMI-1 or PMIx");
            unusable(rank, "PMI_SIZE", &why)
        })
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
        endpoint.map_or_else(
            |problem| Offer::Nothing(format!("{problem}. Correct MASTER_ADDR and MASTER_PORT")),
            Offer::Master,
        )
    }

    fn text(&self, name: &str) -> Option<String> {
        Some((self.0)(name)?.trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn rank(&self, name: &str) -> Option<usize> {
        values::number(&self.text(name)?, 0..=usize::MAX).ok()
    }

    fn size(&self, name: &str) -> Option<usize> {
        values::number(&self.text(name)?, 1..=usize::MAX).ok()
    }
}

/// The variables for rank and size of launchers that give nothing else, and the way out.
const BARE: [(&str, &str, &str); 6] = [
    ("PMI_RANK", "PMI_SIZE", "Use a launcher that sets PMI_FD or speaks PMIx"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "Pass mpirun's PMIX_ variables on to the program"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "Use mpiexec.hydra"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE", "Leave Flux's PMI on"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "Run srun with --mpi=pmi2 or --mpi=pmix"),
    ("RANK", "WORLD_SIZE", "Set RANK, MASTER_ADDR and MASTER_PORT, as torchrun does"),
];

/// The variables for the rank of launchers that may not even give a size, as on Cray machines.
const RANK_ONLY: [&str; 3] = ["PMI_RANK", "PALS_RANKID", "ALPS_APP_PE"];
