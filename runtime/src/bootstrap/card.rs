//! What each rank tells the others about itself.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::{fs, io, thread};

use persica_kernel_shim::quota::CpuQuota;
use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};
use socket2::SockAddr;

use super::interfaces::ways_to;
use super::random;
use crate::base::settings::Transports;

/// The outcome of start-up: every rank's card, in order of rank, and a name for the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Roster {
    pub(super) job_id: u64,
    pub(super) cards: Vec<Card>,
}

impl Roster {
    /// Stands for the job's id until there is one.
    pub(super) const NO_JOB: u64 = 0;

    pub(super) fn new(cards: Vec<Card>) -> io::Result<Self> {
        Ok(Self { job_id: u64::from_ne_bytes(random()?).max(Self::NO_JOB + 1), cards })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Card {
    pub(super) host_name: String,
    /// The boot id. Containers on one host share it; hosts of one name do not.
    pub(super) kernel: String,
    pub(super) network_namespace: u64,
    /// The process id, after the namespace in which it counts.
    pub(super) process: (u64, u32),
    /// The affinity mask, 64 CPUs a word.
    pub(super) cpus: Vec<u64>,
    /// The control group that limits its CPU time, and to how many thousandths of a CPU.
    pub(super) quota: Option<(u64, u64)>,
    /// Stands for the GPUs that it is given, as far as that shows without starting CUDA.
    pub(super) gpus: u64,
    pub(super) transports: Transports,
    pub(super) contact: Contact,
    /// Where a guest in a large job waits for the roster, at the addresses of its contact.
    pub(super) relay_port: u16,
}

impl Card {
    /// A card that does not yet say where the rank listens.
    pub(super) fn of_this_thread(transports: Transports) -> Self {
        Self {
            host_name: host_name(),
            kernel: kernel(),
            network_namespace: namespace("net"),
            process: (namespace("pid"), std::process::id()),
            cpus: affinity(),
            quota: CpuQuota::of_this_process().map(|quota| (quota.group, quota.millicores)),
            gpus: visible_gpus(),
            transports,
            contact: Contact::default(),
            relay_port: 0,
        }
    }

    pub(super) fn shares_network_with(&self, other: &Self) -> bool {
        self.kernel == other.kernel && self.network_namespace == other.network_namespace
    }

    /// Whether the two look able to pass each other memory. Only passing a descriptor proves it.
    pub(super) fn shares_memory_with(&self, other: &Self) -> bool {
        self.contact.local_name.is_some()
            && other.contact.local_name.is_some()
            && self.shares_network_with(other)
    }

    pub(super) fn shares_process_with(&self, other: &Self) -> bool {
        self.kernel == other.kernel && self.process == other.process
    }
}

/// Where a rank listens.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Contact {
    /// The name of an abstract Unix socket, if the rank allows shared memory and is able to share it.
    pub(super) local_name: Option<String>,
    /// Most promising first.
    pub(super) ips: Vec<IpAddr>,
    /// Whether the settings have chosen those, so that they stay as they are.
    pub(super) is_fixed: bool,
    pub(super) port: u16,
}

impl Contact {
    /// Moves an address that is known to work to the front.
    pub(super) fn prefer(&mut self, ip: Option<IpAddr>) {
        if let Some(ip) = ip.filter(|_| !self.is_fixed) {
            self.ips.retain(|&other| other != ip);
            self.ips.insert(0, ip);
        }
    }

    pub(super) fn local_address(&self) -> Option<SockAddr> {
        SockAddr::unix(format!("\0{}", self.local_name.as_ref()?)).ok()
    }

    /// The addresses worth trying. From another network, loopback leads to the wrong host.
    pub(super) fn tcp_addresses(&self, same_network: bool) -> Vec<SockAddr> {
        let loopback_will_do = same_network || self.ips.iter().all(IpAddr::is_loopback);
        let ips = self.ips.iter().filter(|ip| loopback_will_do || !ip.is_loopback());
        ips.flat_map(|&ip| ways_to(SocketAddr::new(ip, self.port))).collect()
    }
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub(super) fn kernel() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").map_or_else(|_| host_name(), |id| id.trim().into())
}

/// A container has a device file for each GPU that it is given.
fn visible_gpus() -> u64 {
    let files = fs::read_dir("/dev").into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut files = Vec::from_iter(files.filter(|name| name.as_encoded_bytes().starts_with(b"nvidia")));
    files.sort();
    let mut hasher = DefaultHasher::new();
    (files, std::env::var_os("CUDA_VISIBLE_DEVICES")).hash(&mut hasher);
    hasher.finish()
}

pub(super) fn namespace(kind: &str) -> u64 {
    fs::metadata(format!("/proc/thread-self/ns/{kind}")).map_or(0, |file| file.ino())
}

fn affinity() -> Vec<u64> {
    let cpus: Vec<usize> = match sched_getaffinity(None) {
        Ok(set) => (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect(),
        Err(_) => (0..thread::available_parallelism().map_or(1, usize::from)).collect(),
    };
    let mut mask = vec![0; cpus.last().map_or(0, |last| last / 64 + 1)];
    for cpu in cpus {
        mask[cpu / 64] |= 1 << (cpu % 64);
    }
    mask
}

#[test]
fn the_roster_of_the_largest_job_fits_in_a_message() {
    let contact = Contact {
        local_name: Some("n".repeat(40)),
        ips: vec![std::net::Ipv6Addr::LOCALHOST.into(); super::interfaces::MAX_ADDRESSES + 2],
        is_fixed: false,
        port: u16::MAX,
    };
    let (host_name, cpus) = ("h".repeat(64), vec![u64::MAX; CpuSet::MAX_CPU / 64]);
    let longest =
        Card { host_name, cpus, contact, relay_port: u16::MAX, ..Card::of_this_thread(Transports::ALL) };
    let len = super::wire::encode(&longest).unwrap().len();
    assert!(
        len * crate::base::limits::MAX_RANKS < crate::base::limits::MAX_MESSAGE,
        "a card may have {len} bytes"
    );
}
