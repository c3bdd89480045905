//! What is made of launchers' variables. `tests/scripts/launchers` runs the launchers themselves.

use super::*;
use crate::base::settings::Offer;

const SRUN: &str = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
const SRUN_PMIX: &str = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 PMIX_RANK=1 PMIX_NAMESPACE=slurm.pmix.7.0";
const HYDRA: &str = "PMI_FD=9 PMI_RANK=3 PMI_SIZE=4";
const OPEN_MPI: &str = "OMPI_COMM_WORLD_SIZE=6 PMIX_RANK=5 PMIX_NAMESPACE=77";
const TORCH: &str = "RANK=7 WORLD_SIZE=8 MASTER_ADDR=node0 MASTER_PORT=29500";
const ONE_TASK: &str = "PMI_FD=9 PMI_RANK=0 PMI_SIZE=1";
const PERSICA_RUN: &str = "PERSICA_RANK=0 PERSICA_SIZE=1 PERSICA_RENDEZVOUS=127.0.0.1:9";
const AGENT: &str = "TORCHELASTIC_RUN_ID=none";

/// The launcher that these variables show. Each layer is a process, which sets them for the next.
fn launcher(layers: &[&str]) -> Option<Launcher> {
    let value = |layers: &[&str], name: &str| -> Option<String> {
        let mut variables = layers.iter().flat_map(|layer| layer.split(' ')).rev();
        variables.find_map(|variable| Some(variable.strip_prefix(name)?.strip_prefix('=')?.into()))
    };
    let age = |names: &[&str]| {
        let had_them =
            |&count: &usize| names.iter().all(|name| value(&layers[..count], name) == value(layers, name));
        (1..=layers.len()).rev().take_while(had_them).count()
    };
    Launcher::find(|name| value(layers, name), age)
}

fn with_secret() -> Settings {
    Settings::default().set("secret", "swordfish").unwrap()
}

/// The rank, the size and the place that are found.
fn found(settings: &Settings, layers: &[&str]) -> (usize, usize, String) {
    let rendezvous = find_rendezvous(settings, launcher(layers)).unwrap().unwrap();
    (rendezvous.rank, rendezvous.size, rendezvous.place.to_string())
}

#[test]
fn the_innermost_launcher_is_the_one_used() {
    let pairs = [
        (SRUN_PMIX, HYDRA),
        (SRUN, OPEN_MPI),
        (HYDRA, OPEN_MPI),
        ("OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0 PMIX_NAMESPACE=77", HYDRA),
        (SRUN, TORCH),
        (TORCH, HYDRA),
        (TORCH, SRUN_PMIX),
        (ONE_TASK, TORCH),
        (HYDRA, TORCH),
        (OPEN_MPI, TORCH),
        (SRUN_PMIX, TORCH),
        (OPEN_MPI, HYDRA),
        ("TORCHELASTIC_RUN_ID=none RANK=0 WORLD_SIZE=1", HYDRA),
        ("TORCHELASTIC_RUN_ID=none RANK=1 WORLD_SIZE=2", OPEN_MPI),
        (PERSICA_RUN, HYDRA),
        (PERSICA_RUN, TORCH),
    ];
    for (outer, inner) in pairs {
        let alone = launcher(&[inner]).unwrap();
        assert!(!matches!(alone.offer, Offer::Nothing(_)), "{inner}");
        assert_eq!(launcher(&[outer, inner]), Some(alone), "{inner} inside {outer}");
    }
    for outer in [HYDRA, OPEN_MPI, SRUN_PMIX] {
        assert_eq!(launcher(&[outer, TORCH, AGENT]), launcher(&[TORCH]));
    }
}

#[test]
fn a_task_that_only_restates_or_regroups_its_rank_stays_with_its_launcher() {
    let restated = "RANK=3 WORLD_SIZE=4 MASTER_ADDR=node0 MASTER_PORT=29500";
    assert_eq!(launcher(&[HYDRA, restated]), launcher(&[HYDRA]));
    assert_eq!(launcher(&[&format!("{HYDRA} {TORCH}")]), launcher(&[HYDRA]));
    assert_eq!(launcher(&["PERSICA_SIZE=1", HYDRA]), None);
}

#[test]
fn two_launchers_that_cannot_be_ordered_are_both_named() {
    let refusal = |layers: &[&str]| find_rendezvous(&with_secret(), launcher(layers)).unwrap_err();
    // A daemon has started this process with the variables of both.
    let at_once = format!("{PERSICA_RUN} {HYDRA}");
    assert_mentions(refusal(&[&at_once]), &["PERSICA_SIZE=1 and", "PMI_SIZE=4"]);
    assert_mentions(refusal(&[HYDRA, "RANK=0 WORLD_SIZE=4"]), &["PMI_RANK=3", "RANK=0 WORLD_SIZE=4"]);
}

#[test]
fn a_launcher_counts_only_with_several_ranks() {
    assert_eq!(launcher(&["PMI_SIZE= PMI_FD="]), None);
    assert_eq!(launcher(&["PALS_RANKID=0 PMI_RANK=0 PMI_SIZE=1"]), None);
    assert_eq!(launcher(&[SRUN, HYDRA, "PMI_RANK=0 PMI_SIZE=1"]), None);
    assert_eq!(launcher(&[SRUN, TORCH, AGENT, "RANK=0 WORLD_SIZE=1"]), None);
    assert!(launcher(&[SRUN, "RANK=0 WORLD_SIZE=1"]).is_some());
}

#[test]
fn torchrun_ranks_meet_beside_the_master() {
    assert_eq!(found(&with_secret(), &[TORCH]), (7, 8, "node0:25500".into()));
    assert_eq!(found(&with_secret(), &[TORCH, "MASTER_ADDR=fd00::1"]).2, "[fd00::1]:25500");
}

#[test]
fn settings_win_over_a_launcher() {
    let place = with_secret().set("rendezvous", "node3:7000").unwrap();
    for (variables, rank, size) in [(SRUN, 1, 2), (HYDRA, 3, 4), (OPEN_MPI, 5, 6), (TORCH, 7, 8)] {
        assert_eq!(found(&place, &[variables]), (rank, size, "node3:7000".into()));
        assert_eq!(found(&place.clone().with_rank(2, 3).unwrap(), &[variables]), (2, 3, "node3:7000".into()));
        let alone = Settings::default().set("size", "1").unwrap();
        assert!(find_rendezvous(&alone, launcher(&[variables])).unwrap().is_none());
    }
}

#[test]
fn a_launcher_that_cannot_be_used_is_an_error_with_a_remedy() {
    let cases: [(&[&str], &str); 14] = [
        (&["FLUX_TASK_RANK=0 FLUX_JOB_SIZE=2"], "Flux"),
        (&["PALS_RANKID=0"], "PERSICA_SIZE"),
        (&["PMI_RANK=1"], "PERSICA_SIZE"),
        (&[SRUN], "--mpi=pmi2"),
        (&["PMI_PORT=node0:4000 PMI_ID=1"], "-pmi-port"),
        (&["PMI_SIZE=4"], "PERSICA_RANK"),
        (&[HYDRA, "PMI_FD=nine"], "PMI_FD"),
        (&[HYDRA, "PMI_SIZE="], "PMI_SIZE"),
        (&["OMPI_COMM_WORLD_SIZE=2"], "PMIX_"),
        (&["WORLD_SIZE=2"], "RANK"),
        (&[TORCH, "MASTER_ADDR="], "MASTER_ADDR"),
        (&[TORCH, "MASTER_PORT=http"], "MASTER_PORT"),
        (&[TORCH, "RANK=8"], "no rank 8"),
        (&[HYDRA, "PERSICA_SIZE=2"], "Settings::from_env()"),
    ];
    for (layers, remedy) in cases {
        assert_mentions(find_rendezvous(&with_secret(), launcher(layers)).unwrap_err(), &[remedy]);
    }
}
