//! Finds the RDMA ports that work, and takes the best of them and a few spares.

use std::sync::Arc;

use parking_lot::Mutex;
use persica_kernel_shim::topology::Sysfs;
use persica_kernel_shim::verbs::{Device, Library, Protocol};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::nearest::{Seat, ports_of};
use super::{Address, Choice, Nic, Rails};
use crate::base::limits::MAX_RAILS;
use crate::base::notice;
use crate::{Settings, Transport, gpu};

/// Where a host hides its topology, all NICs seem equally near, and each rail pins every region again.
const USUAL_RAILS: usize = 2;

const NO_DEVICE: &str = "there is no RDMA device";

/// Whether a rank that allows verbs and finds no port fails, rather than use TCP.
pub(crate) fn is_demanded(settings: &Settings) -> bool {
    !settings.transports.allows(Transport::Tcp) || !settings.nics.is_empty()
}

/// Whether what [`choose_for_rank`] has said means that this host has no RDMA to lose.
pub(crate) fn is_absent(reason: &str) -> bool {
    let kernel_has_none =
        std::fs::read_dir("/sys/class/infiniband").map_or(true, |mut all| all.next().is_none());
    kernel_has_none && (reason == NO_DEVICE || reason.starts_with("cannot load libibverbs"))
}

/// The ports to use, or why there is none.
pub(crate) fn choose_for_rank(settings: &Settings, local_rank: usize) -> Result<Rails, String> {
    let library = Library::open(settings.verbs_library.as_deref()).map_err(|error| error.to_string())?;
    let (mut ports, mut problems) = open_ports(&library, settings)?;
    let picked = loop {
        let picked = pick(&ports, settings, local_rank);
        let failure =
            picked.iter().find_map(|&(index, _)| Some((index, ports[index].try_out(settings).err()?)));
        let Some((index, cause)) = failure else { break picked };
        let nic = ports.remove(index);
        problems.push(format!("{}:{} fails a test with itself: {cause}", nic.device.name(), nic.number));
    };
    if picked.is_empty() {
        return Err(if problems.is_empty() { NO_DEVICE.into() } else { problems.join("; ") });
    }
    for problem in &problems {
        match settings.nics.is_empty() {
            true => tracing::debug!("a port is passed over: {problem}"),
            false => notice::slower_path(format_args!("a rail is left out: {problem}")),
        }
    }
    let mut ports = Vec::from_iter(ports.into_iter().map(Some));
    let take = |(index, choice): (usize, Choice)| Some(Nic { choice, ..ports[index].take()? });
    Ok(Rails::new(picked.into_iter().filter_map(take).collect(), settings))
}

fn pick(ports: &[Nic], settings: &Settings, local_rank: usize) -> Vec<(usize, Choice)> {
    let most = settings.rails.unwrap_or(MAX_RAILS);
    if !settings.nics.is_empty() || ports.len() < 2 {
        return (0..ports.len().min(most)).map(|index| (index, Choice::Best)).collect();
    }
    let (gpus, each) = (gpu::locations(settings, local_rank), settings.rails.unwrap_or(USUAL_RAILS));
    let seat = Seat { gpus: &gpus, cpus: &own_cpus(), local_rank, each };
    let picked = seat.pick(&ports_of(ports), &Sysfs::system());
    let groups = picked.chunk_by(|one, other| one.1 == other.1);
    groups.flat_map(|group| group.iter().take(most)).copied().take(MAX_RAILS).collect()
}

/// Opens those that the settings name, in that order, or else all. Also says why any could not be used.
fn open_ports(library: &Arc<Library>, settings: &Settings) -> Result<(Vec<Nic>, Vec<String>), String> {
    let names = library.device_names().map_err(|error| error.to_string())?;
    let all = Vec::from_iter(names.iter().map(|name| (name.clone(), None)));
    let (mut usable, mut problems) = (Vec::<Nic>::new(), Vec::new());
    for (name, port) in if settings.nics.is_empty() || names.is_empty() { &all } else { &settings.nics } {
        if !names.contains(name) {
            problems.push(format!("PERSICA_NIC names {name}, and the RDMA devices are {}", names.join(", ")));
            continue;
        }
        let open = usable.iter().find(|nic| nic.is(name, None)).map(|nic| Arc::clone(&nic.device));
        match open.map_or_else(|| Device::open(library, name), Ok) {
            Err(error) => problems.push(error.to_string()),
            Ok(device) => {
                for number in port.map_or(1..=device.limits().ports, |port| port..=port) {
                    match open_port(&device, number, usable.len() + problems.len(), settings) {
                        Ok(_) if usable.iter().any(|nic| nic.is(name, Some(number))) => {}
                        Ok(nic) => usable.push(nic),
                        Err(problem) => problems.push(format!("{name}:{number} {problem}")),
                    }
                }
            }
        }
    }
    Ok((usable, problems))
}

fn own_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

fn open_port(device: &Arc<Device>, number: u8, place: usize, settings: &Settings) -> Result<Nic, String> {
    match device.protocol() {
        Protocol::InfiniBand => {}
        Protocol::Iwarp => return Err("speaks iWARP, and Persica's verbs need InfiniBand or RoCE".into()),
        Protocol::Other => return Err("has no reliable connections, so only libfabric can drive it".into()),
    }
    let changes = device.take_events();
    let address = Address::read(device, number, settings)?;
    Ok(Nic {
        device: Arc::clone(device),
        number,
        ethernet: address.ethernet,
        place,
        choice: Choice::Best,
        inline: None,
        address: Mutex::new((changes, Ok(address))),
        reaches_gpu: Mutex::default(),
        gpu_flusher: Arc::default(),
        record: Mutex::default(),
        dropped: notice::Once::new(),
        lowered_mtu: notice::Once::new(),
    })
}
