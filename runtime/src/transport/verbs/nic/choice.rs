//! Finds the usable RDMA ports, and picks those nearest the GPU.

use std::cmp::Reverse;
use std::sync::Arc;

use persica_kernel_shim::topology::{Location, Sysfs};
use persica_kernel_shim::verbs::{Device, Library};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::{Nic, Rails, gid};
use crate::base::limits::MAX_RAILS;
use crate::{Settings, Transport, gpu};

/// The top bit of a partition key. Two limited members cannot talk to each other.
const FULL_MEMBER: u16 = 0x8000;

/// Where a host hides its topology, all NICs seem equally near, and each rail pins every region again.
const USUAL_RAILS: usize = 2;

/// Whether a rank that allows verbs and finds no port fails, rather than use TCP.
pub(crate) fn is_demanded(settings: &Settings) -> bool {
    !settings.transports.allows(Transport::Tcp) || !settings.nics.is_empty()
}

/// The ports to use, or why there is none.
pub(crate) fn choose_for_rank(settings: &Settings, local_rank: usize) -> Result<Rails, String> {
    let library = Library::open(settings.verbs_library.as_deref()).map_err(|error| error.to_string())?;
    let (mut usable, problems) = open_ports(&library, settings)?;
    if usable.is_empty() {
        return Err(if problems.is_empty() { "there is no RDMA device".into() } else { problems.join("; ") });
    }
    if !settings.nics.is_empty() {
        problems.iter().for_each(|problem| tracing::warn!("a rail is left out: {problem}"));
        usable.truncate(settings.rails.unwrap_or(MAX_RAILS));
    } else if usable.len() > 1 {
        let gpus = gpu::locations(settings, local_rank);
        let each = settings.rails.unwrap_or(USUAL_RAILS);
        let mut chosen =
            nearest_to_any(&ports_of(&usable), &gpus, each, &own_cpus(), &Sysfs::system()).into_iter();
        usable.retain(|_| chosen.next() == Some(true));
        usable.truncate(settings.rails.unwrap_or(MAX_RAILS));
    }
    Ok(Rails::new(usable, settings))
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
                    match open_port(&device, number, settings) {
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

fn open_port(device: &Arc<Device>, number: u8, settings: &Settings) -> Result<Nic, String> {
    let unreadable = |error| format!("cannot be read: {error}");
    let port = device.port(number).map_err(unreadable)?;
    if !port.active {
        return Err("is down".into());
    }
    let mut gids = device.gids(number).map_err(unreadable)?;
    gids.retain(|gid| settings.gid_index.is_none_or(|index| index == gid.index));
    gid::sort_best_first(&mut gids);
    if gids.is_empty() {
        return Err(settings
            .gid_index
            .map_or("has no GID".into(), |index| format!("has no GID at index {index}")));
    }
    let pkey_index = partition(&device.pkeys(number).map_err(unreadable)?, settings.pkey)
        .ok_or("is in no partition that PERSICA_PKEY allows")?;
    Ok(Nic {
        device: Arc::clone(device),
        port,
        pkey_index,
        gids,
        reaches_gpu: Default::default(),
        has_warned: false.into(),
    })
}

/// The index of the wanted partition, or of any, with full membership if that is to be had.
fn partition(keys: &[u16], wanted: Option<u16>) -> Option<u16> {
    let name = |key: u16| key & !FULL_MEMBER;
    let allowed = |key: u16| name(key) != 0 && wanted.is_none_or(|wanted| name(wanted) == name(key));
    let candidates = (0..=u16::MAX).zip(keys).filter(|&(_, &key)| allowed(key));
    candidates.min_by_key(|&(_, key)| key & FULL_MEMBER == 0).map(|(index, _)| index)
}

fn ports_of(nics: &[Nic]) -> Vec<(&str, u8, bool)> {
    nics.iter().map(|nic| (nic.device.name(), nic.port.number, nic.port.ethernet)).collect()
}

/// Says of each port whether it is one of the first `each` that are [`nearest`] to one of the GPUs.
fn nearest_to_any(
    ports: &[(&str, u8, bool)],
    gpus: &[Option<Location>],
    each: usize,
    cpus: &[usize],
    sysfs: &Sysfs,
) -> Vec<bool> {
    let mut chosen = vec![false; ports.len()];
    for gpu in gpus {
        let near = nearest(ports, gpu.as_ref(), cpus, sysfs);
        for (is_chosen, _) in chosen.iter_mut().zip(near).filter(|&(_, is_near)| is_near).take(each) {
            *is_chosen = true;
        }
    }
    chosen
}

/// A bit for each of a rank's rails that is further from the GPU than another is. A rank of one GPU has none, since
/// its rails were chosen for that GPU or named by the user.
pub(super) fn far_rails(rails: &Rails, pci_address: &str) -> u8 {
    let sysfs = Sysfs::system();
    let Some(gpu) = sysfs.pci_location(pci_address).filter(|_| rails.settings.gpus.len() > 1) else {
        return 0;
    };
    let near = nearest(&ports_of(rails), Some(&gpu), &[], &sysfs);
    near.into_iter().enumerate().fold(0, |bits, (rail, is_near)| bits | u8::from(!is_near) << rail)
}

/// Says of each (device, port, is Ethernet) whether it is among the best. InfiniBand goes first, since a host
/// that has both uses Ethernet for other things; then the shortest way to the GPU or, with no GPU, the NUMA
/// node of the `cpus`; then the fastest, since rails get equal shares.
fn nearest(ports: &[(&str, u8, bool)], gpu: Option<&Location>, cpus: &[usize], sysfs: &Sysfs) -> Vec<bool> {
    let own_node = if gpu.is_some() { None } else { sysfs.numa_node_of(cpus) };
    let cost = |&(device, port, ethernet): &(&str, u8, bool)| {
        let place = sysfs.nic_location(device);
        let distance = gpu.zip(place.as_ref()).map(|(gpu, nic)| gpu.distance(nic));
        let is_far = own_node.is_some() && place.as_ref().and_then(Location::numa_node) != own_node;
        (ethernet, place.is_none(), distance, is_far, Reverse(sysfs.port_megabits(device, port)))
    };
    let costs = Vec::from_iter(ports.iter().map(cost));
    costs.iter().map(|cost| Some(cost) == costs.iter().min()).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn the_first_full_membership_is_the_default_partition() {
        assert_eq!(partition(&[0x7fff, 0, 0x8002, 0x8003], None), Some(2));
        assert_eq!(partition(&[0x7fff, 0, 0x8002, 0x8003], Some(3)), Some(3));
        assert_eq!(partition(&[0, 0x7fff], None), Some(1));
        assert_eq!(partition(&[0xffff, 0x8000], Some(2)), None);
    }

    /// Two sockets with two CPUs each. On the first, a GPU shares a switch with two NICs, and another GPU
    /// has a root port to itself. On the second, a GPU shares a switch with one NIC.
    struct Host(tempfile::TempDir);

    const PORTS: [(&str, u8, bool); 4] =
        [("rxe0", 1, true), ("mlx5_0", 1, true), ("mlx5_1", 1, true), ("mlx5_2", 1, true)];

    impl Host {
        fn new() -> Self {
            let host = Self(tempfile::tempdir().unwrap());
            let switch = "pci0000:00/0000:00:01.0/0000:01:00.0";
            host.plug(&format!("{switch}/0000:02:00.0/0000:03:00.0"), 0, None);
            host.plug(&format!("{switch}/0000:02:01.0/0000:04:00.0"), 0, Some("mlx5_0"));
            host.plug(&format!("{switch}/0000:02:02.0/0000:05:00.0"), 0, Some("mlx5_1"));
            host.plug("pci0000:40/0000:40:01.0/0000:41:00.0", 0, None);
            let switch = "pci0000:80/0000:80:01.0/0000:81:00.0";
            host.plug(&format!("{switch}/0000:82:00.0/0000:83:00.0"), 1, None);
            host.plug(&format!("{switch}/0000:82:01.0/0000:84:00.0"), 1, Some("mlx5_2"));
            host.write("devices/system/node/node0/cpulist", "0,2\n");
            host.write("devices/system/node/node1/cpulist", "1,3-4\n");
            host
        }

        fn write(&self, path: &str, text: &str) {
            let path = self.0.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }

        fn plug(&self, path: &str, node: u32, nic: Option<&str>) {
            self.write(&format!("devices/{path}/numa_node"), &format!("{node}\n"));
            let device = self.0.path().join("devices").join(path);
            let link = match nic {
                Some(name) => self.0.path().join(format!("class/infiniband/{name}/device")),
                None => self.0.path().join("bus/pci/devices").join(device.file_name().unwrap()),
            };
            std::fs::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(device, link).unwrap();
        }

        fn choice<'a>(&self, ports: &[(&'a str, u8, bool)], gpu: &str, cpus: &[usize]) -> Vec<&'a str> {
            let sysfs = Sysfs::at(self.0.path());
            let chosen = nearest(ports, sysfs.pci_location(gpu).as_ref(), cpus, &sysfs);
            ports.iter().zip(chosen).filter(|&(_, is_chosen)| is_chosen).map(|(port, _)| port.0).collect()
        }
    }

    #[test]
    fn each_gpu_gets_the_nics_behind_its_own_switch_or_else_on_its_numa_node() {
        let host = Host::new();
        assert_eq!(host.choice(&PORTS, "0000:03:00.0", &[1]), ["mlx5_0", "mlx5_1"]);
        assert_eq!(host.choice(&PORTS, "0000:83:00.0", &[0]), ["mlx5_2"]);
        assert_eq!(host.choice(&PORTS, "0000:41:00.0", &[1]), ["mlx5_0", "mlx5_1"]);
    }

    #[test]
    fn a_rank_of_several_gpus_gets_the_nics_of_each() {
        let host = Host::new();
        let sysfs = Sysfs::at(host.0.path());
        let gpus = ["0000:03:00.0", "0000:83:00.0"].map(|gpu| sysfs.pci_location(gpu));
        assert_eq!(nearest_to_any(&PORTS, &gpus, 2, &[], &sysfs), [false, true, true, true]);
        assert_eq!(nearest_to_any(&PORTS, &gpus, 1, &[], &sysfs), [false, true, false, true]);
    }

    #[test]
    fn a_rank_with_no_gpu_gets_the_nics_on_the_numa_node_that_it_is_bound_to() {
        let host = Host::new();
        assert_eq!(host.choice(&PORTS, "none", &[0, 2]), ["mlx5_0", "mlx5_1"]);
        assert_eq!(host.choice(&PORTS, "none", &[1, 4]), ["mlx5_2"]);
        assert_eq!(host.choice(&PORTS, "none", &[0, 1]), ["mlx5_0", "mlx5_1", "mlx5_2"]);
    }

    #[test]
    fn a_slower_port_or_ethernet_beside_infiniband_is_no_rail() {
        let host = Host::new();
        host.write("class/infiniband/mlx5_0/ports/1/rate", "25 Gb/sec (1X EDR)\n");
        host.write("class/infiniband/mlx5_1/ports/1/rate", "200 Gb/sec (4X HDR)\n");
        assert_eq!(host.choice(&PORTS, "0000:03:00.0", &[]), ["mlx5_1"]);
        assert_eq!(host.choice(&[PORTS[2], ("mlx5_2", 1, false)], "0000:03:00.0", &[]), ["mlx5_2"]);
    }
}
