//! Tests that run only with `TEST_FULL=1`, since they are slow and others cover what is special to them.

use crate::cases::libfabric;
use crate::paths::PATHS;

/// The paths that usually run only some cases, besides any that are special to libfabric. `*` stands for any ending.
///
/// A path that is on the software NIC too, and is not listed here, usually runs none in the lab.
const ONLY: &[(&str, &[&str])] = &[
    // Soft-RoCE pins what is registered, which an idle rank's memory must allow for. A dead link cuts sockets too.
    ("lab_strict_nic", &[PUTS, GETS, REQUESTS, IDLE, DEAD_LINK]),
    // Only here does a cut rail take the sockets with it, and a real provider say what it has dropped.
    (
        "lab_two_rails",
        &["a_low_locked_memory_limit_is_explained_and_leaves_nothing_behind", "each_rail_in_turn_*"],
    ),
    // Soft-RoCE's atomics on GPU memory, and the programs that need two host names.
    (
        "lab_gpu_dmabuf",
        &[
            PUTS,
            GETS,
            "stream_and_kernel_adds_*",
            "gpu_collectives_match_*",
            "the_doctor_*",
            "the_tomography_*",
        ],
    ),
    // Only here are the ranks that share no memory on different hosts.
    ("lab_three_transports", &["every_rank_reaches_every_other", "collectives_move_data_on_any_path"]),
    // The paths on this host run the same code, but over a link that never fails.
    ("lab_tcp", &["transfers_survive_loss_and_delay"]),
    ("lab_gpu_over_tcp", &[PUTS, DEAD_LINK]),
    // `lab_three_transports` has all of its kinds of pair, but only one host of two ranks.
    ("lab_shm_and_verbs", &["collectives_cross_*", "floating_point_sums_*"]),
    // `libfabric_like_efa` runs every case, on the tcp provider and with the least order.
    ("libfabric_tcp", PROVIDER),
    ("libfabric_shm", PROVIDER),
    ("libfabric_rxd", &[PUTS, GETS, SIGNAL, "a_queues_own_worker_hears_of_a_death"]),
    ("libfabric_tcp_unordered", &[SIGNAL]),
    ("libfabric_shm_unordered", &[SIGNAL]),
    ("libfabric_like_cxi", PROVIDER),
    ("libfabric_gpu_staged", &[PUTS, GETS, "a_stopped_peer_that_is_*"]),
    ("libfabric_gpu_like_efa", &[PUTS, GETS, SIGNAL, REQUESTS, "stream_and_kernel_adds_*"]),
    ("libfabric_gpu_like_cxi", &[PUTS, GETS, SIGNAL]),
    ("lab_libfabric", &[PUTS, GETS, SIGNAL]),
];

const PROVIDER: &[&str] =
    &[PUTS, GETS, SIGNAL, REQUESTS, "random_operations_*", "a_queues_own_worker_hears_of_a_death"];

/// Cases, each with the paths that leave it out.
const NOT_ON: &[(&str, &[&str])] = &[
    // It starts three new ranks, which is slow in the lab.
    ("random_chains_match_the_reference", &["lab_soft_roce"]),
    // It makes 65,280 queue pairs.
    ("a_link_among_256_ranks_costs_what_one_among_8_does", &["nic_strict_nic"]),
    // It needs over 4 GiB of memory.
    ("transfers_longer_than_4_gib_arrive_to_the_last_byte", &["shm", "tcp"]),
];

const PUTS: &str = "puts_of_every_size_move_exactly_their_bytes";
const GETS: &str = "gets_of_every_size_move_exactly_their_bytes";
const SIGNAL: &str = "a_signal_covers_every_earlier_put";
const REQUESTS: &str = "an_endpoints_requests_move_exactly_their_bytes";
const IDLE: &str = "an_idle_rank_holds_under_16_mb";
const DEAD_LINK: &str = "a_link_that_goes_dead_loses_the_rank_behind_it";

fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

fn has_twin_on_software_nic(name: &str) -> bool {
    name.starts_with("lab_") && PATHS.iter().any(|path| path.is_on_software_nic() && path.name == name)
}

/// Whether this run leaves out the test with that name.
pub fn is_left_out(name: &str) -> bool {
    let mut parts = name.split("::");
    let (path, case) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let is_kept = match ONLY.iter().find(|(only, _)| *only == path) {
        Some((_, cases)) => {
            cases.iter().any(|pattern| matches(pattern, case))
                || libfabric::CASES.iter().any(|it| it.name == case)
        }
        None => !has_twin_on_software_nic(path),
    };
    let is_listed = !is_kept || NOT_ON.iter().any(|(slow, paths)| *slow == case && paths.contains(&path));
    is_listed && std::env::var_os("TEST_FULL").is_none_or(|value| value != "1")
}

/// A case that is renamed must not silently leave the usual run.
pub fn check_against(names: &[String]) {
    let kept = ONLY.iter().flat_map(|(path, cases)| cases.iter().map(move |case| (path, case)));
    let left_out = NOT_ON.iter().flat_map(|(case, paths)| paths.iter().map(move |path| (path, case)));
    for name in kept.chain(left_out).map(|(path, case)| format!("{path}::{case}")) {
        assert!(names.iter().any(|test| matches(&name, test)), "full_only.rs names {name}, which is no test");
    }
}
