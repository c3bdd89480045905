//! `persica doctor`, alone and as a job, on a bare host and on the simulated GPU.

mod common;

use std::process::{Command, Output};

use common::{bare, complaint, objects, simulated, stdout, unread};
use serde_json::{Value, json};

fn findings(command: &mut Command) -> Value {
    objects(&stdout(command.arg("--json"))).remove(0)
}

/// The mechanisms for host and GPU memory on the same host, and then on another.
fn mechanisms(findings: &Value) -> Value {
    findings["paths"].as_array().unwrap().iter().map(|path| path["mechanism"].clone()).collect()
}

#[test]
fn a_bare_host_is_told_its_paths_and_what_it_lacks() {
    let text = stdout(&mut bare("doctor"));
    for words in [
        env!("CARGO_PKG_VERSION"),
        "Host memory within a host  shared-memory over shm (the ranks share a host)",
        "GPU memory between hosts   none (see advice",
        "Host memory between hosts is relayed over tcp: cannot load /no/such/libibverbs.so",
        "Remedy: Install rdma-core",
        "Remedy: GPU memory needs an NVIDIA GPU",
    ] {
        assert!(text.contains(words), "{words} in {text}");
    }
}

#[test]
fn only_changed_settings_are_shown_and_never_the_secret() {
    let settings =
        [("PERSICA_TRANSPORT", " TCP "), ("PERSICA_TIMEOUT", "30"), ("PERSICA_SECRET", "0123456789")];
    let found = findings(bare("doctor").envs(settings));
    let changed = json!({
        "PERSICA_TRANSPORT": "tcp",
        "PERSICA_SECRET": "(hidden)",
        "PERSICA_VERBS_LIBRARY": "/no/such/libibverbs.so",
    });
    assert_eq!(found["settings"], changed);
}

#[test]
fn the_limits_are_those_of_the_process() {
    let script = r#"ulimit -S -n 99 && ulimit -S -l 32 && exec "$0" doctor --json"#;
    let found = objects(&stdout(bare("run -n 1 -- sh -c").args([script, common::PERSICA]))).remove(0);
    assert_eq!([&found["host"]["max_open_files"], &found["host"]["max_locked_bytes"]], [99, 32 << 10]);
    assert!(found["advice"].to_string().contains("ulimit -n"), "{found}");
}

#[test]
fn a_bad_setting_is_the_one_failure() {
    assert!(complaint(bare("doctor").env("PERSICA_TRANSPORT", "tpc")).contains("PERSICA_TRANSPORT"));
    for no_network in [("PERSICA_NIC", "mlx5_9"), ("PERSICA_TRANSPORT", "shm")] {
        let found = findings(bare("doctor").envs([no_network]));
        assert_eq!(mechanisms(&found), json!(["shared-memory", null, null, null]));
    }
    assert!(unread(&mut bare("doctor")).status.success());
}

#[test]
fn each_gpu_is_described_as_its_driver_says() {
    let found = findings(simulated("doctor").envs([("SIM_GPU_COUNT", "2"), ("PERSICA_GPU", "1")]));
    let gpus = found["gpu"]["devices"].as_array().unwrap();
    assert_eq!(gpus.iter().map(|gpu| &gpu["chosen"]).collect::<Vec<_>>(), [false, true]);
    assert!(gpus[0]["dmabuf"] == true && gpus[0]["writes_ordered"] == true);
    assert_eq!(mechanisms(&found), json!(["shared-memory", "cuda-ipc", "relayed", "staged"]));

    let text =
        stdout(simulated("doctor").envs([("SIM_GPU_DMABUF", "0"), ("SIM_GPU_WRITES_ORDERING", "none")]));
    assert!(text.contains("no dma-buf") && text.contains("need a flush"), "{text}");
    assert_eq!(gpus[0]["needs_flush"], false);
    for odd_gpu in [("SIM_GPU_C2C", "1"), ("SIM_GPU_COMPUTE_CAPABILITY", "8.0")] {
        let gpu = &findings(simulated("doctor").envs([odd_gpu]))["gpu"]["devices"][0];
        assert!(gpu["writes_ordered"] == true && gpu["needs_flush"] == true, "{gpu}");
    }
}

#[test]
fn a_job_gets_the_path_that_was_forecast() {
    let paths = ["auto", "direct", "staged"];
    for (transport, gpu_path) in
        ["shm", "tcp", "verbs"].into_iter().flat_map(|by| paths.map(|path| (by, path)))
    {
        let settings = [("PERSICA_TRANSPORT", transport), ("PERSICA_GPU_PATH", gpu_path)];
        let found = findings(simulated("doctor").envs(settings));
        for (forecast, memory) in found["paths"].as_array().unwrap().iter().zip(["host", "gpu"]) {
            let bench = format!("bench pingpong --memory {memory} --sizes 8 --iterations 1 --json");
            let output = simulated(&bench).envs(settings).output().unwrap();
            let row = objects(str::from_utf8(&output.stdout).unwrap()).pop().unwrap_or_default();
            for key in ["transport", "mechanism"] {
                assert_eq!(row[key], forecast[key], "{settings:?}, {memory} memory: {output:?}");
            }
        }
    }
}

#[test]
fn each_path_that_could_be_better_has_its_remedy() {
    for (name, value, remedy) in [
        ("PERSICA_TRANSPORT", "tcp", "Add shm"),
        ("PERSICA_TRANSPORT", "shm,tcp", "Add verbs"),
        ("PERSICA_GPU_PATH", "staged", "Unset PERSICA_GPU_PATH"),
        ("PERSICA_GPU", "1", "check PERSICA_GPU"),
        ("SIM_GPU_MEMORY", "1000", "nvidia-smi"),
    ] {
        let advice = findings(simulated("doctor").env(name, value))["advice"].to_string();
        assert_eq!(advice.matches(remedy).count(), 1, "{name}={value}: {advice}");
    }
}

/// The doctor as a job of three, in which rank 2 alone has `setting` in its environment.
fn job_where_rank_2_has(setting: &str, options: &str) -> Output {
    let script = format!(r#"[ $PERSICA_RANK != 2 ] || export {setting}; exec "$0" doctor {options}"#);
    simulated("run -n 3 -- sh -c").args([&script, common::PERSICA]).output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn keys(object: &Value) -> String {
    let mut keys = Vec::from_iter(object.as_object().unwrap().keys().map(String::as_str));
    keys.sort();
    keys.join(" ")
}

#[test]
fn a_job_of_like_ranks_gets_one_line_for_all_its_pairs() {
    for (transport, way) in [("shm", "shared-memory over shm"), ("tcp", "relayed over tcp")] {
        let mut job = bare("run -n 3 --");
        let text = stdout(job.args([common::PERSICA, "doctor"]).env("PERSICA_TRANSPORT", transport));
        for words in [&format!("6 pairs verified: {way} ("), "not tried on ranks 0-2", "Passed: 6 trials"] {
            assert_eq!(text.matches(words).count(), 1, "{words} in {text}");
        }
    }
}

#[test]
fn a_mixed_job_shows_the_path_of_each_pair() {
    let output = job_where_rank_2_has("PERSICA_TRANSPORT=tcp", "");
    let expected = r"
GPU memory
  from\to 0 1 2
  0       . A B
  1       A . B
  2       B B .
  A  2 pairs verified: cuda-ipc over shm (the ranks share a host)
  B  4 pairs verified: staged over tcp (";
    assert!(output.status.success() && text(&output.stdout).contains(expected), "{output:?}");
}

#[test]
fn pairs_that_fail_are_named_and_the_others_are_still_tried() {
    let output = job_where_rank_2_has("PERSICA_TRANSPORT=tcp PERSICA_GPU_PATH=direct", "--json");
    let report = objects(text(&output.stdout)).remove(0);
    assert_eq!(
        (output.status.code(), &report["passed"], &report["error"]),
        (Some(1), &json!(false), &json!(null))
    );
    let pairs = report["pairs"].as_array().unwrap();
    assert_eq!(pairs.len(), 12);
    for pair in pairs {
        let is_doomed = pair["memory"] == "gpu" && pair["from"] == 2;
        assert_eq!(pair["problem"].to_string().contains("PERSICA_GPU_PATH=auto"), is_doomed, "{pair}");
    }
}

#[test]
fn a_gpu_that_cannot_be_used_fails_the_job_and_a_missing_one_does_not() {
    for (setting, status, line) in [
        ("SIM_GPU_MEMORY=1000", 1, "\n  !  not tried on rank 2"),
        ("SIM_GPU_COUNT=0", 0, "\n  not tried on rank 2"),
    ] {
        let output = job_where_rank_2_has(setting, "");
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        assert!(
            [line, "2 pairs verified: cuda-ipc"].iter().all(|words| text(&output.stdout).contains(words))
        );
    }
}

#[test]
fn a_rank_that_is_lost_is_named_in_a_report_of_what_rank_0_knows() {
    let output = job_where_rank_2_has("SIM_GPU_FAIL_COPY=4", "--json");
    let report = objects(text(&output.stdout)).remove(0);
    assert_eq!((output.status.code(), &report["passed"]), (Some(1), &json!(false)));
    assert!(report["error"].to_string().contains("rank 2 is lost"), "{report}");
    assert!(report["pairs"].as_array().unwrap().iter().all(|pair| pair["from"] == 0), "{report}");
    assert_eq!(text(&output.stderr).matches("cannot release").count(), 1, "{output:?}");
}

#[test]
fn the_keys_that_scripts_read_stay() {
    let host = findings(&mut simulated("doctor"));
    let job = objects(text(&job_where_rank_2_has("SIM_GPU_COUNT=0", "--json").stdout)).remove(0);
    for (object, expected) in [
        (&host, "advice gpu host libfabric network paths pci rdma settings version"),
        (&host["host"], "container hypervisor kernel max_locked_bytes max_open_files may_lock_more name"),
        (&host["gpu"], "devices peermem problems"),
        (
            &host["gpu"]["devices"][0],
            "chosen dmabuf memory_bytes name needs_flush ordinal pci_address ports writes_ordered",
        ),
        (&host["rdma"], "library ports problems"),
        (&host["network"], "addresses omitted problem"),
        (&host["libfabric"], "problem provider"),
        (&host["paths"][0], "mechanism memory peer reason transport"),
        (&host["advice"][0], "finding remedy"),
        (&job, "error hosts pairs passed size untried version"),
        (&job["hosts"][0], "advice name ranks summary"),
        (&job["pairs"][0], "from interface mechanism memory problem reason to transport"),
        (&job["untried"][0], "failed memory rank reason"),
    ] {
        assert_eq!(keys(object), expected);
    }
}
