//! `persica bench`, as a user runs it.

mod common;

use std::process::Command;

use common::{PERSICA, bare, complaint, objects, simulated, stdout, unread};
use serde_json::{Value, json};

/// A benchmark, an operation, its unit, and sizes to try.
const TESTS: [(&str, &str, &str, &[usize]); 13] = [
    ("pingpong", "put", "us", &[1, 57, 5000]),
    ("pingpong", "get", "us", &[1, 57, 5000]),
    ("bandwidth", "put", "GB/s", &[1, 57, 5000]),
    ("bandwidth", "get", "GB/s", &[1, 57, 5000]),
    ("rate", "put", "M/s", &[1, 57, 5000]),
    ("rate", "get", "M/s", &[1, 57, 5000]),
    ("halo", "put", "us", &[1, 8, 21]),
    ("strided", "put", "GB/s", &[1, 8, 700]),
    ("strided", "get", "GB/s", &[1, 8, 700]),
    ("pages", "put", "GB/s", &[1, 5000]),
    ("pages", "get", "GB/s", &[1, 5000]),
    ("atomics", "fetch-add", "us", &[4, 8]),
    ("atomics", "add", "M/s", &[4, 8]),
];

fn pick(row: &Value, keys: &str) -> Value {
    keys.split(' ').map(|key| row[key].clone()).collect()
}

fn column(rows: &[Value], key: &str) -> Value {
    rows.iter().map(|row| row[key].clone()).collect()
}

fn launched(ranks: usize, arguments: &str) -> Command {
    let mut command = simulated(&format!("run -n {ranks} --"));
    command.arg(PERSICA).args(arguments.split(' '));
    command
}

fn every_test_verifies(start: fn(&str) -> Command, memory: &str, transport: &str, mechanism: &str) {
    tests_verify(start, "host", memory, transport, mechanism);
}

/// Runs every benchmark that can be issued `from` there.
fn tests_verify(start: fn(&str) -> Command, from: &str, memory: &str, transport: &str, mechanism: &str) {
    let path = if mechanism == "staged" { "staged" } else { "direct" };
    let runs = |test| from == "host" || ["pingpong", "bandwidth", "rate", "halo"].contains(&test);
    for (test, op, unit, sizes) in TESTS.into_iter().filter(|(test, ..)| runs(test)) {
        // The simulated GPU is slow to make hundreds of long calls an iteration.
        let sizes =
            if from != "host" && ["bandwidth", "rate"].contains(&test) { &sizes[1..2] } else { sizes };
        let list = Vec::from_iter(sizes.iter().map(usize::to_string)).join(",");
        let options =
            format!("--op {op} --from {from} --memory {memory} --sizes {list} --iterations 3 --json");
        let rows =
            objects(&stdout(start(&format!("bench {test} {options}")).env("PERSICA_TRANSPORT", transport)));
        assert_eq!(rows.len(), sizes.len());
        for (row, size) in rows.iter().zip(sizes) {
            assert_eq!(
                pick(row, "test op from transport memory path mechanism size unit iterations verified"),
                json!([test, op, from, transport, memory, path, mechanism, size, unit, 3, true])
            );
            let (median, p99) = (row["value"].as_f64().unwrap(), row["p99"].as_f64().unwrap());
            let (lower, upper) = if unit == "us" { (median, p99) } else { (p99, median) };
            assert!(0.0 < lower && lower <= upper, "the 99th percentile is the slower: {row}");
        }
    }
}

#[test]
fn host_memory_verifies_on_shared_memory() {
    every_test_verifies(bare, "host", "shm", "shared-memory");
}

#[test]
fn host_memory_verifies_on_tcp() {
    every_test_verifies(bare, "host", "tcp", "relayed");
}

#[test]
fn gpu_memory_verifies_by_cuda_ipc() {
    every_test_verifies(simulated, "gpu", "shm", "cuda-ipc");
}

#[test]
fn gpu_memory_verifies_staged_on_tcp() {
    every_test_verifies(simulated, "gpu", "tcp", "staged");
}

#[test]
fn the_two_ranks_may_use_different_memory() {
    every_test_verifies(simulated, "host,gpu", "shm", "staged");
    every_test_verifies(simulated, "gpu,host", "shm", "staged");
}

#[test]
fn streams_and_kernels_verify() {
    for from in ["stream", "kernel"] {
        tests_verify(simulated, from, "host", "shm", "shared-memory");
        tests_verify(simulated, from, "gpu", "shm", "cuda-ipc");
        tests_verify(simulated, from, "gpu", "tcp", "staged");
    }
}

#[test]
fn gpus_of_one_host_need_no_cpu_and_staged_paths_count_what_they_need() {
    for from in ["stream", "kernel"] {
        for test in ["pingpong", "halo", "bandwidth"] {
            let arguments =
                format!("bench {test} --from {from} --memory gpu --sizes 8 --iterations 1 --json");
            let work_over = |transport| {
                let mut command = simulated(&arguments);
                objects(&stdout(command.env("SIM_GPU_COUNT", "2").env("PERSICA_TRANSPORT", transport)))
            };
            for row in work_over("shm") {
                let found = pick(&row, "verified host_requests target_cpu_operations");
                assert_eq!(found, json!([true, 0.0, 0.0]), "{row}");
            }
            for row in work_over("tcp") {
                let is_counted = |key: &str| row[key].as_f64().unwrap() >= 1.0;
                assert!(is_counted("host_requests") && is_counted("target_cpu_operations"), "{row}");
            }
        }
    }
}

#[test]
fn the_counts_leave_out_the_benchmarks_own_messages() {
    let mut command = launched(3, "bench atomics --op fetch-add --sizes 8 --iterations 2 --json");
    let rows = objects(&stdout(command.env("PERSICA_TRANSPORT", "tcp")));
    assert_eq!(pick(&rows[0], "host_requests target_cpu_operations"), json!([0.0, 1.0]));
}

#[test]
fn a_kernel_shares_long_operations_among_its_blocks() {
    // 31 operations of two slices, the second of them short.
    let rows = objects(&stdout(&mut simulated(
        "bench bandwidth --from kernel --memory gpu --sizes 524300 --iterations 1 --json",
    )));
    assert_eq!(column(&rows, "verified"), json!([true]));
}

#[test]
fn pingpong_and_halo_run_on_one_rank() {
    for test in ["pingpong", "pingpong --op get", "halo"] {
        for (from, memory) in [("host", "host"), ("host", "gpu"), ("stream", "gpu"), ("kernel", "gpu")] {
            let options = format!("--from {from} --memory {memory} --sizes 9 --iterations 3 --json");
            let rows = objects(&stdout(&mut launched(1, &format!("bench {test} {options}"))));
            assert_eq!(column(&rows, "verified"), json!([true]));
        }
    }
}

#[test]
fn each_gpu_path_is_timed_beside_its_own_baseline() {
    for (ranks, transport, gpu_path, test, baseline) in [
        (2, "shm", "direct", "bandwidth --sizes 5000", "device-copy"),
        (2, "shm", "direct", "bandwidth --sizes 5000 --with-stream", "device-copy"),
        (2, "shm", "direct", "bandwidth --sizes 5000 --from stream", "device-copy"),
        (2, "shm", "staged", "bandwidth --sizes 5000", "pinned-copy"),
        (2, "tcp", "staged", "bandwidth --sizes 5000", "host-memory"),
        (1, "shm", "auto", "halo --from stream --sizes 7", "through-host"),
        (3, "shm", "auto", "halo --from stream --sizes 7", "through-host"),
    ] {
        let mut command =
            launched(ranks, &format!("bench {test} --memory gpu --baseline --iterations 3 --json"));
        let row =
            &objects(&stdout(command.env("PERSICA_TRANSPORT", transport).env("PERSICA_GPU_PATH", gpu_path)))
                [0];
        assert_eq!(pick(row, "baseline verified"), json!([baseline, true]));
        let [ours, theirs, ratio] =
            ["value", "baseline_value", "ratio"].map(|key| row[key].as_f64().unwrap());
        let expected = if row["unit"] == "us" { theirs / ours } else { ours / theirs };
        assert!((ratio / expected - 1.0).abs() < 1e-9, "{row}");
    }
    assert!(complaint(&mut bare("bench bandwidth --baseline")).contains("--memory gpu"));
}

#[test]
fn halo_verifies_on_a_grid_of_ranks() {
    for (ranks, transport, options) in
        [(3, "tcp", "--memory host,gpu"), (4, "shm", "--memory gpu --from kernel"), (8, "shm", "--from host")]
    {
        let mut command = launched(ranks, &format!("bench halo {options} --sizes 5 --iterations 3 --json"));
        let rows = objects(&stdout(command.env("PERSICA_TRANSPORT", transport)));
        assert_eq!(pick(&rows[0], "transport verified"), json!([transport, true]));
    }
}

#[test]
fn collectives_verify_on_any_number_of_ranks() {
    for (ranks, transport) in [(2, "shm"), (3, "tcp"), (5, "shm")] {
        let on_gpus = if transport == "shm" { "direct" } else { "staged" };
        for (options, op, path, sizes) in [
            ("barrier", "wait", "direct", &[0][..]),
            ("allreduce --sizes 8,64,300K", "sum", "direct", &[8, 64, 300 << 10]),
            ("allreduce --sizes 8,300K --memory host,gpu", "sum", "staged", &[8, 300 << 10]),
            ("barrier --from stream", "wait", "direct", &[0]),
            ("allreduce --sizes 8,9K --memory gpu --from stream", "sum", on_gpus, &[8, 9 << 10]),
        ] {
            let mut command = launched(ranks, &format!("bench {options} --iterations 3 --json"));
            let rows = objects(&stdout(command.env("PERSICA_TRANSPORT", transport)));
            assert_eq!(column(&rows, "size"), json!(sizes));
            for row in &rows {
                assert_eq!(
                    pick(row, "op transport path unit verified"),
                    json!([op, transport, path, "us", true])
                );
            }
        }
    }
}

#[test]
fn halo_and_atomics_have_defaults_of_their_own() {
    let rows = objects(&stdout(&mut bare("bench halo --iterations 1 --json")));
    assert_eq!(column(&rows, "size"), json!([8, 32, 128]));
    let rows = objects(&stdout(&mut bare("bench atomics --iterations 1 --json")));
    assert_eq!(column(&rows, "op"), json!(["fetch-add", "fetch-add", "add", "add"]));
    assert_eq!(column(&rows, "size"), json!([4, 8, 4, 8]));
    let table = stdout(&mut bare("bench atomics --iterations 1"));
    assert_eq!(["Median (us)", "Median (M/s)"].map(|header| table.matches(header).count()), [1, 1]);
}

#[test]
fn the_table_has_one_header_that_names_the_path_and_a_row_a_size() {
    let table = stdout(bare("bench pingpong --iterations 2 --sizes").arg(" 8, 1k:2KiB "));
    let (header, rows): (Vec<_>, Vec<_>) = table.lines().partition(|line| line.starts_with('#'));
    for word in ["shm", "direct", "the ranks share a host", "Median (us)", "P99 (us)", "Verified"] {
        assert_eq!(header.concat().matches(word).count(), 1, "{word} in {table}");
    }
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.split_whitespace().collect()).collect();
    let ends: Vec<_> = rows.iter().map(|row| (row[0], row[4])).collect();
    assert_eq!(ends, [("8", "yes"), ("1024", "yes"), ("2048", "yes")]);
}

#[test]
fn with_no_count_given_the_benchmark_finds_its_own() {
    for test in ["rate", "halo --from stream", "pingpong --from kernel"] {
        let rows = objects(&stdout(&mut simulated(&format!("bench {test} --sizes 8 --json"))));
        assert!(rows[0]["iterations"].as_u64().unwrap() > 0 && rows[0]["verified"] == true, "{rows:?}");
    }
}

#[test]
fn further_ranks_of_a_launched_job_wait_and_print_nothing() {
    for test in ["pingpong", "bandwidth", "rate", "strided", "pages", "atomics --op add"] {
        let rows =
            objects(&stdout(&mut launched(5, &format!("bench {test} --sizes 8 --iterations 2 --json"))));
        assert_eq!(column(&rows, "verified"), json!([true]));
    }
}

#[test]
fn other_benchmarks_refuse_a_job_of_one_rank() {
    assert!(complaint(&mut launched(1, "bench rate")).contains("needs two ranks"));
}

#[test]
fn wrong_bytes_show_in_the_row_and_the_exit_status() {
    for test in [
        "pingpong",
        "pingpong --memory gpu --from stream",
        "pingpong --memory gpu --from kernel",
        "rate --memory gpu --from kernel",
        "strided",
        "pages",
        "atomics --op add",
        "atomics --op fetch-add --memory gpu",
    ] {
        // The ranks disagree about the first size.
        let script =
            format!(r#"exec "$0" bench {test} --sizes $((4 << PERSICA_RANK)),4 --iterations 2 --json"#);
        let output = simulated("run -n 2 -- sh -c").args([&script, PERSICA]).output().unwrap();
        let rows = objects(str::from_utf8(&output.stdout).unwrap());
        assert_eq!(column(&rows, "verified"), json!([false, true]), "{test}");
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("wrong bytes"));
    }
}

#[test]
fn a_mistake_is_reported_once_before_any_rank_starts() {
    for (arguments, words) in [
        ("pongping", "possible values"),
        ("rate --sizes 8,4X", "is not a size"),
        ("rate --iterations 0", "invalid value"),
        ("rate --memory host,gpu,host", "the choices are"),
        ("rate --memory host,gpu", "cannot use GPU 0"),
        ("halo --from stream", "cannot use GPU 0"),
        ("barrier --from kernel", "barrier does not run from a kernel"),
        ("allreduce --from stream", "add `--memory gpu`"),
        ("pages --from kernel", "is for pingpong, bandwidth, rate and halo"),
        ("rate --with-stream", "cannot use GPU 0"),
        ("halo --op get", "It takes put."),
        ("pages --op add", "It takes put or get."),
        ("atomics --op put", "It takes fetch-add or add."),
        ("atomics --sizes 4,2", "atomics has no size 2."),
        ("barrier --sizes 8", "always 0"),
        ("barrier --memory gpu", "moves no data"),
        ("allreduce --sizes 12", "a multiple of 8"),
        ("halo --sizes 4K", "edge in cells"),
        ("strided --sizes 4M", "at most 2M"),
        ("pages --sizes 3G", "at most 2G"),
    ] {
        let said = complaint(&mut bare(&format!("bench {arguments}")));
        assert!(said.matches(words).count() == 1 && !said.contains("rank"), "{said}");
    }
}

#[test]
fn a_closed_output_ends_the_run_quietly() {
    let output = unread(&mut bare("bench pingpong --iterations 2"));
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
}
