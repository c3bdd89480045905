//! The paths that a job would get, from trials on small buffers, and what would make them better.

use serde::Serialize;

use super::{LOCAL_RANK, Rdma};
use crate::base::settings::GpuPath;
use crate::memory::{GpuFacts, Registrar, Storage, Usage};
use crate::transport::verbs::nic;
use crate::transport::{Adapter, libfabric};
use crate::{Error, Mechanism, Settings, Transport, gpu};

const TRIAL_LEN: usize = 4096;

const SAME_HOST: &str = "same-host";
const OTHER_HOST: &str = "other-host";

const ALLOW_SHM: &str = "Add shm to PERSICA_TRANSPORT, or unset it.";
const ALLOW_MEMFD: &str = "Let the sandbox pass memfd_create, and run with `ulimit -f unlimited`.";
const ALLOW_VERBS: &str = "Add verbs to PERSICA_TRANSPORT, or unset it.";
const ALLOW_DIRECT: &str = "Unset PERSICA_GPU_PATH.";
const INSTALL_VERBS: &str = "Install rdma-core (Debian: libibverbs1 and ibverbs-providers), or name its \
    libibverbs in PERSICA_VERBS_LIBRARY.";
const ADD_NIC: &str = "RDMA needs an InfiniBand or RoCE NIC, its kernel driver and its provider (Debian: \
    ibverbs-providers). A container also needs /dev/infiniband.";
const FIX_PORT: &str = "Bring a port up, give it an IP address if it is on Ethernet, and check PERSICA_NIC, \
    PERSICA_GID_INDEX and PERSICA_PKEY.";
const OTHER_KIND: &str = "Switch an iWARP NIC to RoCE if it has that mode. Otherwise install libfabric with the \
    NIC's provider, or set PERSICA_TRANSPORT=shm,tcp.";
const ADD_GPU: &str = "GPU memory needs an NVIDIA GPU and its driver. If this host has them, check PERSICA_GPU \
    and CUDA_VISIBLE_DEVICES, and that a container is given the GPU.";
const MEND_GPU: &str = "See in `nvidia-smi` whether the GPU is healthy, has free memory, and is not held by \
    another process in exclusive mode.";
const ENABLE_GPUDIRECT: &str = "Use NVIDIA's open kernel modules with a NIC that takes dma-bufs, or load \
    nvidia-peermem. In a VM, pass both the GPU and the NIC through.";
const ADD_PROVIDER: &str = "Install libfabric 1.17 or later with the NIC's provider, put its folder in \
    LD_LIBRARY_PATH, and check FI_PROVIDER and PERSICA_NIC.";
const ENABLE_HMEM: &str =
    "GPU memory needs libfabric 1.18 or later, built with CUDA, and a NIC with GPUDirect.";

/// The path that one kind of pair would get.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Forecast {
    /// `same-host` or `other-host`.
    pub peer: &'static str,
    /// `host` or `gpu`.
    pub memory: &'static str,
    /// `None` if such a pair cannot communicate.
    pub transport: Option<String>,
    /// What moves the bytes, if anything does.
    pub mechanism: Option<String>,
    /// How the path comes about, or why there is no better one.
    pub reason: String,
    /// What would give a better one, unless the reason says so itself. The survey's advice has it too.
    #[serde(skip)]
    pub remedy: Option<&'static str>,
}

impl Forecast {
    /// Such as `GPU memory between hosts`.
    pub fn subject(&self) -> String {
        let memory = if self.memory == "gpu" { "GPU" } else { "Host" };
        format!("{memory} memory {}", if self.peer == SAME_HOST { "within a host" } else { "between hosts" })
    }

    /// Such as `rdma over verbs`.
    pub fn way(&self) -> Option<String> {
        Some(format!("{} over {}", self.mechanism.as_ref()?, self.transport.as_ref()?))
    }
}

#[derive(Clone)]
struct Outcome {
    way: Option<(Transport, Mechanism)>,
    reason: String,
    remedy: Option<&'static str>,
}

impl Outcome {
    fn new(transport: Transport, mechanism: Mechanism, reason: impl Into<String>) -> Self {
        Self { way: Some((transport, mechanism)), reason: reason.into(), remedy: None }
    }

    fn none(reason: impl Into<String>) -> Self {
        Self { way: None, reason: reason.into(), remedy: None }
    }

    fn remedy(self, remedy: &'static str) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    fn between(self, peer: &'static str, memory: &'static str) -> Forecast {
        let (transport, mechanism) = self.way.map(|(by, how)| (by.to_string(), how.to_string())).unzip();
        Forecast { peer, memory, transport, mechanism, reason: self.reason, remedy: self.remedy }
    }
}

pub(super) fn forecast(settings: &Settings, nic: Result<&Adapter, &String>, rdma: &Rdma) -> Vec<Forecast> {
    let far = host_memory_by_network(settings, nic, rdma);
    // A job opens its NIC only if some pair needs the network.
    let unused = String::new();
    let far_nic = if matches!(far.way, Some((_, Mechanism::Rdma))) { nic } else { Err(&unused) };
    let far_gpu = gpu_memory(settings, &far, far_nic);
    let no_shm = match settings.transports.allows(Transport::Shm) {
        true => crate::memory::check_sharing().err().map(|error| (error.to_string(), ALLOW_MEMFD)),
        false => Some(("PERSICA_TRANSPORT does not allow shm".into(), ALLOW_SHM)),
    };
    let (near, near_gpu) = if let Some((reason, remedy)) = no_shm {
        let detour = |far: &Outcome| Outcome { way: far.way, reason: reason.clone(), remedy: Some(remedy) };
        (detour(&far), if far_gpu.way.is_some() { detour(&far_gpu) } else { far_gpu.clone() })
    } else {
        let near = Outcome::new(Transport::Shm, Mechanism::SharedMemory, "the ranks share a host");
        (near.clone(), gpu_memory(settings, &near, Err(&unused)))
    };
    vec![
        near.between(SAME_HOST, "host"),
        near_gpu.between(SAME_HOST, "gpu"),
        far.between(OTHER_HOST, "host"),
        far_gpu.between(OTHER_HOST, "gpu"),
    ]
}

fn host_memory_by_network(settings: &Settings, nic: Result<&Adapter, &String>, rdma: &Rdma) -> Outcome {
    let by_tcp = |reason: &str| {
        if settings.transports.allows(Transport::Tcp) {
            Outcome::new(Transport::Tcp, Mechanism::Relayed, reason)
        } else {
            Outcome::none(format!("{reason}, nor tcp"))
        }
    };
    if !settings.transports.allows(Transport::Verbs) && !settings.transports.allows(Transport::Libfabric) {
        return by_tcp("PERSICA_TRANSPORT does not allow verbs").remedy(ALLOW_VERBS);
    }
    let remedy = match rdma {
        _ if libfabric::is_worth_loading(settings) => ADD_PROVIDER,
        Rdma { library: false, .. } => INSTALL_VERBS,
        Rdma { ports, .. } if ports.is_empty() => ADD_NIC,
        Rdma { ports, .. } if ports.iter().all(|port| port.is_of_another_kind) => OTHER_KIND,
        _ => FIX_PORT,
    };
    match nic {
        Ok(nic) => match nic.register_host(&mut Storage::vector(vec![0; TRIAL_LEN]), Usage::Data) {
            Ok(()) => Outcome::new(nic.transport(), Mechanism::Rdma, format!("registered with {nic}")),
            Err(cause) => Outcome::none(cause),
        },
        Err(reason) if nic::is_demanded(settings) => {
            Outcome::none(format!("the settings call for RDMA, but {reason}")).remedy(remedy)
        }
        Err(reason) => by_tcp(reason).remedy(remedy),
    }
}

/// The path for GPU memory between two ranks whose host memory takes `host`.
fn gpu_memory(settings: &Settings, host: &Outcome, nic: Result<&Adapter, &String>) -> Outcome {
    let Some((transport, _)) = host.way else { return host.clone() };
    let (facts, is_registered) = match try_gpu(settings, nic) {
        Ok(found) => found,
        Err(Error::NoGpu { reason, .. }) if gpu::local_ordinal(settings, LOCAL_RANK).is_err() => {
            return Outcome::none(reason).remedy(ADD_GPU);
        }
        Err(error) => return Outcome::none(error.to_string()).remedy(MEND_GPU),
    };
    let (reason, remedy) = match (transport, facts.export) {
        (Transport::Tcp, _) => (host.reason.clone(), host.remedy),
        _ if settings.gpu_path == GpuPath::Staged => (facts.registered, Some(ALLOW_DIRECT)),
        (Transport::Shm, Ok(_)) => return Outcome::new(transport, Mechanism::CudaIpc, &host.reason),
        (Transport::Shm, Err(reason)) => (reason, None),
        (Transport::Verbs | Transport::Libfabric, _) if is_registered => {
            return Outcome::new(transport, Mechanism::Rdma, facts.registered);
        }
        (Transport::Verbs, _) => (facts.registered, Some(ENABLE_GPUDIRECT)),
        (Transport::Libfabric, _) => (facts.registered, Some(ENABLE_HMEM)),
    };
    if settings.gpu_path == GpuPath::Direct {
        return Outcome { way: None, reason: format!("PERSICA_GPU_PATH is direct, and {reason}"), remedy };
    }
    Outcome { way: Some((transport, Mechanism::Staged)), reason, remedy }
}

/// Does what allocating a GPU region does, and says whether the NIC then reaches it.
fn try_gpu(settings: &Settings, nic: Result<&Adapter, &String>) -> crate::Result<(GpuFacts, bool)> {
    let (device, _staging) = gpu::Device::open(gpu::local_ordinal(settings, LOCAL_RANK)?, nic.ok(), true)?;
    let mut storage = device.allocate(TRIAL_LEN, gpu::Purpose::Data, nic, settings)?;
    let facts = storage.facts.take().ok_or_else(|| Error::invalid("nothing is known of the GPU's memory"))?;
    Ok((facts, storage.is_registered()))
}
