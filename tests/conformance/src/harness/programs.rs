//! Whole programs that run across the nodes: `persica bench`, `persica doctor` and the workloads.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use persica::Mechanism;
use serde_json::{Value, json};

use super::{Case, Outcome, Rank, doubles};
use crate::case;
use crate::paths::Path;

pub(super) const CASES: &[Case] = &[
    case!(the_pingpong_benchmark_verifies)
        .on(|path| {
            path.is_one_of(&["lab_strict_nic", "lab_gpu_dmabuf", "lab_gpu_staged_verbs", "lab_gpu_over_tcp"])
        })
        .runs_programs(),
    case!(stream_and_kernel_benchmarks_need_no_cpu_at_the_target)
        .on(|path| path.name == "lab_gpu_dmabuf")
        .runs_programs(),
    case!(the_doctor_verifies_each_pair_and_names_its_path).on(gpus_on_two_hosts).runs_programs(),
    case!(the_himeno_workload_verifies)
        .on(|path| path.is_one_of(&["lab_gpu_dmabuf", "lab_gpu_staged_verbs"]))
        .runs_programs(),
    case!(the_linpack_workload_verifies_on_every_way)
        .on(|path| path.is_one_of(&["lab_strict_nic", "lab_gpu_dmabuf"]))
        .runs_programs(),
    case!(the_tomography_workload_sends_its_tables_to_the_other_node_once)
        .on(gpus_on_two_hosts)
        .runs_programs(),
];

/// The software NIC's nodes have one host name.
fn gpus_on_two_hosts(path: &Path) -> bool {
    path.is_in_lab() && path.name == "lab_gpu_dmabuf"
}

impl Rank {
    /// Collective, in a case that [runs programs](Case::runs_programs): has each rank start a command of this
    /// checkout, such as `persica bench pingpong --memory gpu`, with `--json`. They form one job, on the path's
    /// doubles and settings but free to choose their NICs, and must succeed. Gives the lines that this rank's printed.
    pub fn run_program(&self, command: &str) -> Outcome<Vec<Value>> {
        let (_reservation, rendezvous, secret) = self.agree_on_rendezvous(0)?;
        let mut words = command.split(' ');
        let folder = self.programs.as_ref().expect("the case is declared with `runs_programs`");
        let mut program = Command::new(folder.join(words.next().expect("a program")));
        program.args(words).arg("--json").stdin(Stdio::null()).stderr(Stdio::inherit());
        program.env("PERSICA_RANK", self.me.to_string()).env("PERSICA_SIZE", self.size.to_string());
        program.env("PERSICA_RENDEZVOUS", rendezvous).env("PERSICA_SECRET", secret).env_remove("PERSICA_NIC");
        persica_kernel_shim::process::die_with_parent(&mut program);
        let output = program.output()?;
        print!("{}", String::from_utf8_lossy(&output.stdout));
        assert!(output.status.success(), "`{command}` ended with {}", output.status);
        Ok(serde_json::Deserializer::from_slice(&output.stdout).into_iter().collect::<Result<_, _>>()?)
    }
}

static FOLDER: OnceLock<Result<PathBuf, String>> = OnceLock::new();

/// Builds the programs on first use.
pub(super) fn folder() -> Result<PathBuf, String> {
    FOLDER.get_or_init(build).clone()
}

/// For a lab node, which cannot build.
pub(super) fn use_folder(built: &str) {
    FOLDER.get_or_init(|| Ok(built.into()));
}

/// Cargo builds another package's programs for a test only when asked.
fn build() -> Result<PathBuf, String> {
    // As `make test` has done. Naming fewer packages would change the dependencies' features, and build them again.
    let build = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["build", "--workspace", "--all-targets", "--message-format", "json-render-diagnostics"])
        .current_dir(doubles::checkout())
        .output()
        .map_err(|error| format!("cargo cannot start: {error}"))?;
    let messages = serde_json::Deserializer::from_slice(&build.stdout).into_iter::<Value>().flatten();
    let mut programs = messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    match programs.find(|program| program.ends_with("persica")) {
        Some(persica) if build.status.success() => Ok(persica.with_file_name("")),
        _ => Err(format!("the programs do not build: {}", String::from_utf8_lossy(&build.stderr))),
    }
}

fn memory(rank: &Rank) -> &'static str {
    if rank.path.uses_gpu() { "gpu" } else { "host" }
}

fn run_on_the_paths_memory(rank: &Rank, command: &str) -> Outcome<Vec<Value>> {
    rank.run_program(&format!("{command} --memory {}", memory(rank)))
}

/// Only rank 0 prints. `found` gives what matters in one of its lines.
#[track_caller]
fn assert_lines(
    rank: &Rank,
    lines: &[Value],
    found: impl Fn(&Value) -> Value,
    expected: &[Value],
) -> Outcome {
    assert_eq!(Vec::from_iter(lines.iter().map(found)), if rank.me == 0 { expected } else { &[] });
    Ok(())
}

fn the_pingpong_benchmark_verifies(rank: &Rank) -> Outcome {
    let lines = run_on_the_paths_memory(rank, "persica bench pingpong --sizes 8,4K,1M --iterations 3")?;
    let found = |line: &Value| {
        ["size", "memory", "transport", "path", "verified"].map(|key| line[key].clone()).into()
    };
    let way = if rank.path.mechanism() == Mechanism::Staged { "staged" } else { "direct" };
    let claim = |size| json!([size, memory(rank), rank.path.transport().to_string(), way, true]);
    assert_lines(rank, &lines, found, &[8, 4 << 10, 1 << 20].map(claim))
}

fn stream_and_kernel_benchmarks_need_no_cpu_at_the_target(rank: &Rank) -> Outcome {
    for test in ["pingpong", "halo"] {
        for from in ["stream", "kernel"] {
            let command = format!("persica bench {test} --from {from} --sizes 8 --iterations 2");
            let found = |line: &Value| {
                let asks_its_proxy = line["host_requests"].as_f64() > Some(0.0);
                json!([line["mechanism"], line["verified"], asks_its_proxy, line["target_cpu_operations"]])
            };
            let lines = run_on_the_paths_memory(rank, &command)?;
            assert_lines(rank, &lines, found, &[json!(["rdma", true, true, 0.0])])?;
        }
    }
    Ok(())
}

/// The doctor tries every kind of memory.
fn the_doctor_verifies_each_pair_and_names_its_path(rank: &Rank) -> Outcome {
    let found = |line: &Value| {
        let ways = line["pairs"].as_array().into_iter().flatten().map(|pair| pair["mechanism"].clone());
        json!([line["passed"], Vec::from_iter(ways), line["hosts"][1]["ranks"]])
    };
    let expected = json!([true, ["rdma", "rdma", "rdma", "rdma"], [1]]);
    assert_lines(rank, &rank.run_program("persica doctor")?, found, &[expected])
}

fn the_himeno_workload_verifies(rank: &Rank) -> Outcome {
    let lines = run_on_the_paths_memory(rank, "himeno --size XS --steps 3")?;
    let found = |line: &Value| json!([line["ranks"], line["path"], line["verified"]]);
    assert_lines(rank, &lines, found, &[json!([2, format!("{} over verbs", rank.path.mechanism()), true])])
}

/// The first panels are too long for a team's slots, so they go straight from region to region.
fn the_linpack_workload_verifies_on_every_way(rank: &Rank) -> Outcome {
    let lines = run_on_the_paths_memory(rank, "linpack --order 80 --block 24 --compare")?;
    let found = |line: &Value| {
        let ways = [0, 1, 2].map(|way| &line["ways"][way]["path"]);
        json!([line["ranks"], ways, line["verified"]])
    };
    let on_gpu = json!(["rdma over verbs", "staged over verbs", "staged over tcp"]);
    let on_host = json!(["rdma over verbs", null, "relayed over tcp"]);
    assert_lines(
        rank,
        &lines,
        found,
        &[json!([2, if rank.path.uses_gpu() { on_gpu } else { on_host }, true])],
    )
}

fn the_tomography_workload_sends_its_tables_to_the_other_node_once(rank: &Rank) -> Outcome {
    let lines = run_on_the_paths_memory(rank, "tomography --size 16 --output /dev/null")?;
    let found = |line: &Value| {
        let count = |key: &str| line[key].as_i64().unwrap_or_default();
        let inputs = 4 * count("angles") * count("size").pow(2);
        json!([count("bytes_to_nodes") - inputs == count("table_bytes"), line["verified"]])
    };
    assert_lines(rank, &lines, found, &[json!([true, true])])
}
