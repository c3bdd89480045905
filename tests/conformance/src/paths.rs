//! The ways that bytes can take, each with the environment that forces it and what it must then report.
//!
//! Most paths between nodes exist twice: as `nic_X` on this host's software NIC, and as `lab_X` in the lab. A case
//! that names either applies to both, and `full_only.rs` says which tests of the lab usually run.

mod libfabric;

use std::fmt;
use std::sync::LazyLock;

use persica::Mechanism::{self, CudaIpc, Rdma, Relayed, SharedMemory, Staged};
use persica::Transport::{self, Shm, Tcp, Verbs};

pub type Variables = &'static [(&'static str, &'static str)];

/// How a region is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// `Job::alloc` on the host.
    Host,
    /// `Job::register`.
    Vector,
    /// `Job::register_raw` on the host.
    Raw,
    /// `Job::alloc` on the GPU.
    Gpu,
}

/// A path's name. It also equals the name of the same path on the other test bed.
#[derive(Clone, Copy, Debug)]
pub struct Name(&'static str);

impl Name {
    fn matches(self, other: &str) -> bool {
        let between_nodes =
            |name| str::strip_prefix(name, LAB_PREFIX).or(str::strip_prefix(name, NIC_PREFIX));
        self.0 == other || between_nodes(self.0).is_some_and(|name| Some(name) == between_nodes(other))
    }
}

impl PartialEq<&str> for Name {
    fn eq(&self, other: &&str) -> bool {
        assert!(PATHS.iter().any(|path| path.name.matches(other)), "there is no path {other}");
        self.matches(other)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}

const LAB_PREFIX: &str = "lab_";
const NIC_PREFIX: &str = "nic_";

#[derive(Clone, Copy)]
pub struct Path {
    pub name: Name,
    /// The number of ranks, if they are on two nodes: in the lab, or on the software NIC. The lower half is on node 0.
    pub lab_ranks: Option<usize>,
    /// The ranks take these in turn.
    pub kinds: &'static [Kind],
    /// What `Handle::path` says between the regions of two different ranks.
    pub route: fn(usize, usize) -> (Transport, Mechanism),
    pub variables: Variables,
    /// One rank, and more variables for it alone.
    pub odd_one: Option<(usize, Variables)>,
    pub strict_nic: bool,
    /// The strict NIC's count that shows how GPU memory was registered.
    pub registered_by: Option<&'static str>,
}

impl Path {
    pub fn kind(&self, rank: usize) -> Kind {
        self.kinds[rank % self.kinds.len()]
    }

    pub fn uses_gpu(&self) -> bool {
        self.kinds.contains(&Kind::Gpu)
    }

    /// Whether all ranks are on one node.
    pub fn is_local(&self) -> bool {
        self.lab_ranks.is_none()
    }

    pub fn is_in_lab(&self) -> bool {
        self.name.0.starts_with(LAB_PREFIX)
    }

    pub fn is_on_software_nic(&self) -> bool {
        self.name.0.starts_with(NIC_PREFIX)
    }

    /// The device of the first or the second rail.
    pub fn device(&self, rail: usize) -> &'static str {
        if self.is_in_lab() { ["rxe0", "rxe1"][rail] } else { ["soft0", "soft1"][rail] }
    }

    /// The transport between ranks 0 and 1.
    pub fn transport(&self) -> Transport {
        (self.route)(0, 1).0
    }

    /// The mechanism between ranks 0 and 1.
    pub fn mechanism(&self) -> Mechanism {
        (self.route)(0, 1).1
    }

    pub fn is_one_of(&self, names: &[&str]) -> bool {
        // Every name is compared, so that a mistyped one always shows.
        names.iter().filter(|&&name| self.name == name).count() > 0
    }

    pub fn variables_of(&self, rank: usize) -> impl Iterator<Item = (&'static str, &'static str)> {
        let own = self.odd_one.filter(|(odd, _)| *odd == rank).map(|(_, variables)| variables);
        self.variables.iter().chain(own.unwrap_or_default()).copied()
    }
}

const ONLY_TCP: (&str, &str) = ("PERSICA_TRANSPORT", "tcp");
const STAGED: (&str, &str) = ("PERSICA_GPU_PATH", "staged");
const NO_DMABUF: (&str, &str) = ("STRICT_NIC_DMABUF", "0");
const BOTH_RAILS: (&str, &str) = ("PERSICA_NIC", "");
const NEEDS_FLUSH: (&str, &str) = ("SIM_GPU_WRITES_ORDERING", "none");
/// Only the software NIC can hold writes back as such a GPU does.
const UNORDERED_WRITES: (&str, &str) = ("SOFT_NIC_GPU_WRITES", "unordered");
const REORDERING: (&str, &str) = ("SOFT_NIC_REORDER", "1");
const SHORT_REGISTRATIONS: (&str, &str) = ("STRICT_NIC_MAX_MR_SIZE", "524288");

/// Late copies show whether anything that has to wait for one does.
const SLOW_COPIES: (&str, &str) = ("SIM_GPU_COPY_DELAY_US", "200");

const HOST: Path = Path {
    name: Name("shm"),
    lab_ranks: None,
    kinds: &[Kind::Host],
    route: |_, _| (Shm, SharedMemory),
    variables: &[],
    odd_one: None,
    strict_nic: false,
    registered_by: None,
};
const GPU: Path = Path { kinds: &[Kind::Gpu], route: |_, _| (Shm, Staged), ..HOST };
const LAB: Path = Path { lab_ranks: Some(2), route: |_, _| (Verbs, Rdma), strict_nic: true, ..HOST };
const LAB_GPU: Path = Path { kinds: &[Kind::Gpu], registered_by: Some("dmabuf_registrations"), ..LAB };
const LAB_STAGED: Path = Path { route: |_, _| (Verbs, Staged), registered_by: None, ..LAB_GPU };

pub static PATHS: LazyLock<Vec<Path>> = LazyLock::new(|| {
    let on_software_nic =
        |path: &Path| Path { name: Name(path.name.0.replacen(LAB_PREFIX, NIC_PREFIX, 1).leak()), ..*path };
    let twins = Vec::from_iter(ON_BOTH_BEDS.iter().map(on_software_nic));
    [ON_ONE_NODE, libfabric::PATHS, &twins, ONLY_ON_SOFTWARE_NIC, ONLY_IN_LAB, ON_BOTH_BEDS].concat()
});

const ON_ONE_NODE: &[Path] = &[
    HOST,
    Path { name: Name("shm_ring"), kinds: &[Kind::Vector, Kind::Raw], route: |_, _| (Shm, Relayed), ..HOST },
    Path { name: Name("tcp"), route: |_, _| (Tcp, Relayed), variables: &[ONLY_TCP], ..HOST },
    Path { name: Name("gpu_ipc"), route: |_, _| (Shm, CudaIpc), odd_one: Some((0, &[SLOW_COPIES])), ..GPU },
    Path {
        name: Name("gpu_peers"),
        route: |_, _| (Shm, CudaIpc),
        variables: &[("SIM_GPU_COUNT", "2")],
        odd_one: Some((0, &[SLOW_COPIES])),
        ..GPU
    },
    Path { name: Name("gpu_staged_shm"), variables: &[STAGED], odd_one: Some((1, &[SLOW_COPIES])), ..GPU },
    Path { name: Name("gpu_staged_tcp"), route: |_, _| (Tcp, Staged), variables: &[ONLY_TCP], ..GPU },
    Path { name: Name("gpu_ipc_refused"), variables: &[("SIM_GPU_IPC", "0")], ..GPU },
    Path {
        name: Name("gpu_and_host"),
        kinds: &[Kind::Gpu, Kind::Host],
        route: |from, to| (Shm, [CudaIpc, Staged, SharedMemory][from % 2 + to % 2]),
        variables: &[SLOW_COPIES],
        ..GPU
    },
];

const ONLY_ON_SOFTWARE_NIC: &[Path] = &[
    Path { name: Name("nic_gpu_no_atomics"), variables: &[("STRICT_NIC_ATOMICS", "0")], ..LAB_GPU },
    Path { name: Name("nic_reordering"), variables: &[REORDERING], ..LAB },
    Path {
        name: Name("nic_gpu_reordering"),
        variables: &[REORDERING, BOTH_RAILS, NEEDS_FLUSH, UNORDERED_WRITES],
        ..LAB_GPU
    },
    // A GPU that orders RDMA writes among themselves, but not with those to the host's memory.
    Path {
        name: Name("nic_gpu_c2c"),
        variables: &[
            ("SIM_GPU_C2C", "1"),
            ("SIM_GPU_WRITES_ORDERING", "owner"),
            ("SOFT_NIC_GPU_WRITES", "held"),
        ],
        ..LAB_GPU
    },
];

/// These need Soft-RoCE, a network stack, or shared memory on both nodes.
const ONLY_IN_LAB: &[Path] = &[
    Path { name: Name("lab_soft_roce"), strict_nic: false, ..LAB },
    Path {
        name: Name("lab_tcp"),
        route: |_, _| (Tcp, Relayed),
        variables: &[ONLY_TCP],
        strict_nic: false,
        ..LAB
    },
    Path {
        name: Name("lab_gpu_over_tcp"),
        route: |_, _| (Tcp, Staged),
        variables: &[ONLY_TCP],
        ..LAB_STAGED
    },
    Path { name: Name("lab_shm_and_verbs"), lab_ranks: Some(4), route: by_node, ..LAB },
];

const ON_BOTH_BEDS: &[Path] = &[
    Path { name: Name("lab_strict_nic"), ..LAB },
    Path {
        name: Name("lab_tight_nic"),
        variables: &[
            ("STRICT_NIC_MAX_INLINE", "0"),
            ("STRICT_NIC_ATOMICS", "0"),
            ("STRICT_NIC_SRQ", "0"),
            ("STRICT_NIC_MAX_MESSAGE", "12288"),
            ("STRICT_NIC_MAX_QP_WR", "16"),
        ],
        odd_one: Some((1, &[("STRICT_NIC_MTU", "2048"), SHORT_REGISTRATIONS])),
        ..LAB
    },
    Path { name: Name("lab_infiniband"), variables: &[("STRICT_NIC_LINK", "infiniband")], ..LAB },
    Path {
        name: Name("lab_two_rails"),
        variables: &[BOTH_RAILS],
        odd_one: Some((1, &[SHORT_REGISTRATIONS])),
        ..LAB
    },
    Path { name: Name("lab_gpu_dmabuf"), ..LAB_GPU },
    Path {
        name: Name("lab_gpu_peermem"),
        variables: &[NO_DMABUF, ("STRICT_NIC_PEERMEM", "1")],
        registered_by: Some("peermem_registrations"),
        ..LAB_GPU
    },
    Path { name: Name("lab_gpu_flushed"), variables: &[NEEDS_FLUSH, UNORDERED_WRITES], ..LAB_GPU },
    Path {
        name: Name("lab_gpu_two_rails"),
        variables: &[BOTH_RAILS, NEEDS_FLUSH, UNORDERED_WRITES],
        odd_one: Some((1, &[SHORT_REGISTRATIONS])),
        ..LAB_GPU
    },
    Path { name: Name("lab_gpu_staged_verbs"), variables: &[STAGED], ..LAB_STAGED },
    Path { name: Name("lab_gpu_staged_on_0"), odd_one: Some((0, &[NO_DMABUF])), ..LAB_STAGED },
    Path {
        name: Name("lab_gpu_staged_on_1"),
        odd_one: Some((1, &[("STRICT_NIC_GPU_TRANSFERS_FAIL", "1")])),
        ..LAB_STAGED
    },
    Path {
        name: Name("lab_three_transports"),
        lab_ranks: Some(4),
        route: |from, to| if from == 3 || to == 3 { (Tcp, Relayed) } else { by_node(from, to) },
        odd_one: Some((3, &[ONLY_TCP])),
        ..LAB
    },
];

fn by_node(from: usize, to: usize) -> (Transport, Mechanism) {
    if from / 2 == to / 2 { (Shm, SharedMemory) } else { (Verbs, Rdma) }
}
