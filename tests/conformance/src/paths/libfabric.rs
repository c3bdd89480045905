//! The paths on libfabric's providers. Those named `unordered` or for a NIC have the double of
//! `tests/doubles/libfabric` in between.

use persica::Mechanism::{Rdma, Staged};
use persica::Transport::Libfabric;

use super::{HOST, Kind, NEEDS_FLUSH, Name, Path};

const ONLY: (&str, &str) = ("PERSICA_TRANSPORT", "libfabric");
const TCP: (&str, &str) = ("FI_PROVIDER", "tcp");
const SHM: (&str, &str) = ("FI_PROVIDER", "shm");
const PROFILE: &str = "UNORDERED_FI_PROFILE";
const UNORDERED: (&str, &str) = (PROFILE, "");
const HMEM: (&str, &str) = ("UNORDERED_FI_HMEM", "1");

const FABRIC: Path = Path { route: |_, _| (Libfabric, Rdma), ..HOST };
const GPU: Path = Path { kinds: &[Kind::Gpu], ..FABRIC };

pub(super) const PATHS: &[Path] = &[
    Path { name: Name("libfabric_tcp"), variables: &[ONLY, TCP], ..FABRIC },
    Path { name: Name("libfabric_shm"), variables: &[ONLY, SHM], ..FABRIC },
    Path { name: Name("libfabric_rxd"), variables: &[ONLY, ("FI_PROVIDER", "udp;ofi_rxd")], ..FABRIC },
    Path { name: Name("libfabric_tcp_unordered"), variables: &[ONLY, TCP, UNORDERED], ..FABRIC },
    Path { name: Name("libfabric_shm_unordered"), variables: &[ONLY, SHM, UNORDERED], ..FABRIC },
    Path { name: Name("libfabric_like_efa"), variables: &[ONLY, TCP, (PROFILE, "efa")], ..FABRIC },
    Path { name: Name("libfabric_like_cxi"), variables: &[ONLY, TCP, (PROFILE, "cxi")], ..FABRIC },
    Path {
        name: Name("libfabric_gpu_staged"),
        route: |_, _| (Libfabric, Staged),
        variables: &[ONLY, TCP],
        ..GPU
    },
    Path { name: Name("libfabric_gpu_like_efa"), variables: &[ONLY, TCP, (PROFILE, "efa"), HMEM], ..GPU },
    Path {
        name: Name("libfabric_gpu_like_cxi"),
        variables: &[ONLY, TCP, (PROFILE, "cxi"), HMEM, NEEDS_FLUSH],
        ..GPU
    },
    Path {
        name: Name("lab_libfabric"),
        lab_ranks: Some(2),
        // ofi_rxm sizes its queue for so many peers, and by default Soft-RoCE has none that long.
        variables: &[ONLY, ("FI_PROVIDER", "verbs;ofi_rxm"), ("FI_UNIVERSE_SIZE", "16")],
        ..FABRIC
    },
];

impl Path {
    pub fn is_libfabric(&self) -> bool {
        self.transport() == Libfabric
    }

    pub fn is_libfabric_on_host(&self) -> bool {
        self.is_libfabric() && !self.uses_gpu()
    }

    /// `ofi_rxd` stalls for good under those, also in a program that uses only libfabric.
    pub fn mixes_long_reads_and_writes(&self) -> bool {
        self.name != "libfabric_rxd"
    }

    /// Whether the double is in between.
    pub fn is_unordered(&self) -> bool {
        self.variables.iter().any(|(name, _)| *name == PROFILE)
    }
}
