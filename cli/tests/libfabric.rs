//! The benchmarks and the doctor on libfabric's tcp provider.

#[allow(dead_code)]
mod common;

use common::{PERSICA, bare, objects, simulated, stdout};
use serde_json::json;

/// The provider would otherwise listen on the host's first interface.
const TCP_PROVIDER: [(&str, &str); 3] =
    [("PERSICA_TRANSPORT", "libfabric"), ("FI_PROVIDER", "tcp"), ("FI_TCP_IFACE", "lo")];

#[test]
fn a_ping_pong_verifies_on_the_path_that_was_forecast() {
    let found = objects(&stdout(simulated("doctor --json").envs(TCP_PROVIDER))).remove(0);
    for (index, memory, mechanism) in [(2, "host", "rdma"), (3, "gpu", "staged")] {
        let bench = format!("bench pingpong --memory {memory} --sizes 8,64K --iterations 20 --json");
        let rows = objects(&stdout(simulated(&bench).envs(TCP_PROVIDER)));
        assert_eq!(rows.len(), 2);
        for row in rows.iter().chain([&found["paths"][index]]) {
            assert_eq!([&row["transport"], &row["mechanism"]], ["libfabric", mechanism], "{row}");
        }
        assert!(rows.iter().all(|row| row["verified"] == true), "{rows:?}");
    }
    let provider = &found["libfabric"]["provider"];
    assert!(
        provider["name"].as_str().unwrap().starts_with("tcp") && provider["domain"] == "lo",
        "{provider}"
    );
    assert_eq!(found["libfabric"]["problem"], json!(null));
}

#[test]
fn the_doctor_shows_the_provider_or_why_there_is_none() {
    let text = stdout(bare("doctor").envs(TCP_PROVIDER));
    assert!(text.contains("(chosen)  on lo, in libfabric "), "{text}");
    for (transports, why) in [
        ("shm,verbs,libfabric,tcp", "no EFA or Slingshot device"),
        ("shm,tcp", "does not allow libfabric"),
        ("libfabric", "FI_PROVIDER=tpc"),
    ] {
        let settings = [("PERSICA_TRANSPORT", transports), ("FI_PROVIDER", "tpc")];
        let found = objects(&stdout(bare("doctor --json").envs(settings))).remove(0);
        assert_eq!(found["libfabric"]["provider"], json!(null));
        assert!(found["libfabric"]["problem"].as_str().unwrap().contains(why), "{found}");
    }
}

#[test]
fn the_doctor_moves_bytes_between_all_pairs() {
    let text = stdout(bare("run -n 3 --").args([PERSICA, "doctor"]).envs(TCP_PROVIDER));
    assert!(text.contains("6 pairs verified: rdma over libfabric"), "{text}");
}
