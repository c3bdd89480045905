//! Puts libfabric under a rank: the system's or that in the folder `TEST_LIBFABRIC`, behind the double if the path has it.

use std::path::PathBuf;
use std::process::Command;

use super::doubles;
use crate::paths::Path;

pub(super) const DOUBLE: &str = "unordered/libfabric.so.1";

/// Follows [`doubles::prepare`], which may have set a library path too.
pub(super) fn prepare(command: &mut Command, path: &Path) -> Result<(), String> {
    for (name, _) in std::env::vars_os() {
        if ["FI_", "UNORDERED_FI_"].into_iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    // A provider would otherwise listen on the host's first interface.
    command.env("FI_TCP_IFACE", "lo").env("FI_UDP_IFACE", "lo");
    if !path.is_libfabric() {
        return Ok(());
    }
    let mut folder = std::env::var_os("TEST_LIBFABRIC").map(PathBuf::from);
    if path.is_unordered() {
        command.envs(folder.map(|folder| ("UNORDERED_FI_LIBRARY", folder.join("libfabric.so.1"))));
        folder = Some(doubles::library(DOUBLE)?.with_file_name(""));
    }
    let earlier =
        command.get_envs().find(|(name, _)| *name == "LD_LIBRARY_PATH").and_then(|(_, value)| value);
    let folders = std::env::join_paths(folder.into_iter().chain(earlier.map(PathBuf::from)));
    command.env("LD_LIBRARY_PATH", folders.map_err(|error| error.to_string())?);
    Ok(())
}

/// The shm provider names its files for the process, and one that is killed leaves them behind.
pub(super) fn remove_files_of(process: u32) {
    for entry in std::fs::read_dir("/dev/shm").into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(&format!("{process}:")) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

/// A counter of this process, from `unordered.h`.
pub fn provider_count(counter: &str) -> u64 {
    doubles::count(DOUBLE, c"unordered_fi_count", counter)
}
