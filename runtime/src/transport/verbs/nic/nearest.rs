//! Ranks a host's ports for one of its ranks, by what sysfs says of them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use persica_kernel_shim::topology::{Location, Sysfs};

use super::{Choice, Nic};

/// A port's device, its number, and whether it is on Ethernet.
type Port<'a> = (&'a str, u8, bool);

pub(super) fn ports_of(nics: &[Nic]) -> Vec<Port<'_>> {
    nics.iter().map(|nic| (nic.device.name(), nic.number, nic.ethernet)).collect()
}

/// Where a rank is on its host.
pub(super) struct Seat<'a> {
    /// One entry at least, which is `None` if the rank has no GPU that can be located.
    pub(super) gpus: &'a [Option<Location>],
    pub(super) cpus: &'a [usize],
    pub(super) local_rank: usize,
    /// How many ports it takes for each GPU.
    pub(super) each: usize,
}

impl Seat<'_> {
    /// The indices of the best ports, and then of the spares.
    pub(super) fn pick(&self, ports: &[Port<'_>], sysfs: &Sysfs) -> Vec<(usize, Choice)> {
        let best = self.best(ports, |_| true, sysfs);
        let is_alike = |index: usize| best.first().is_some_and(|&first| ports[first].2 == ports[index].2);
        let is_left = |index: usize| is_alike(index) && !best.contains(&index);
        let next = nearest(ports, is_left, self.gpus.first().and_then(Option::as_ref), self.cpus, sysfs);
        // Where each port has a network of its own, two ranks with different best ports meet on this one.
        let common = (0..ports.len())
            .filter(|&index| is_alike(index))
            .min_by_key(|&index| Reverse(sysfs.port_megabits(ports[index].0, ports[index].1)));
        let mut alike = Vec::from_iter(next.first().copied().into_iter().chain(common));
        alike.retain(|&index| is_left(index));
        alike.dedup();
        let others = self.best(ports, |index| !is_alike(index), sysfs);
        let groups = [(best, Choice::Best), (alike, Choice::SameLink), (others, Choice::OtherLink)];
        groups.into_iter().flat_map(|(group, choice)| group.into_iter().map(move |it| (it, choice))).collect()
    }

    /// This rank's share of the ports that are [`nearest`] to each of its GPUs.
    fn best(&self, ports: &[Port<'_>], among: impl Fn(usize) -> bool, sysfs: &Sysfs) -> Vec<usize> {
        let mut chosen = Vec::new();
        for gpu in self.gpus {
            let mut ties = nearest(ports, &among, gpu.as_ref(), self.cpus, sysfs);
            if ties.len() > self.each {
                let (skipped, count) = (self.local_rank * self.each, ties.len());
                ties.rotate_left(skipped % count);
                ties.truncate(self.each);
                // Short transfers take the first port, so ranks that have the same ones start with different ones.
                // Ranks with GPUs do not: a NIC adds to signals only on a link that starts on the target's first.
                ties.rotate_left(if gpu.is_some() { 0 } else { skipped / count % self.each });
            }
            ties.retain(|index| !chosen.contains(index));
            chosen.extend(ties);
        }
        chosen
    }
}

/// The indices of the ports that tie for best. InfiniBand goes first, since a host that has both uses Ethernet for
/// other things; then the shortest way to the GPU or, with no GPU, the NUMA node of the `cpus`; then the fastest,
/// since rails get equal shares. A port that virtual functions share counts once.
pub(super) fn nearest(
    ports: &[Port<'_>],
    among: impl Fn(usize) -> bool,
    gpu: Option<&Location>,
    cpus: &[usize],
    sysfs: &Sysfs,
) -> Vec<usize> {
    let own_node = if gpu.is_some() { None } else { sysfs.numa_node_of(cpus) };
    let cost = |(device, port, ethernet): Port<'_>| {
        let place = sysfs.nic_location(device);
        let distance = gpu.zip(place.as_ref()).map(|(gpu, nic)| gpu.distance(nic));
        let is_far = own_node.is_some() && place.as_ref().and_then(Location::numa_node) != own_node;
        (ethernet, place.is_none(), distance, is_far, Reverse(sysfs.port_megabits(device, port)))
    };
    let costs = Vec::from_iter((0..ports.len()).filter(|&it| among(it)).map(|it| (cost(ports[it]), it)));
    let least = costs.iter().map(|(cost, _)| cost).min();
    let mut links = BTreeSet::new();
    let is_new = |&index: &usize| {
        let (device, port, _) = ports[index];
        sysfs.physical_function(device).is_none_or(|function| links.insert((function, port)))
    };
    costs.iter().filter(|(cost, _)| Some(cost) == least).map(|&(_, index)| index).filter(is_new).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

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
            let chosen = nearest(ports, |_| true, sysfs.pci_location(gpu).as_ref(), cpus, &sysfs);
            chosen.into_iter().map(|index| ports[index].0).collect()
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
        let best = |each| Seat { gpus: &gpus, cpus: &[], local_rank: 0, each }.best(&PORTS, |_| true, &sysfs);
        assert_eq!([best(2), best(1)], [vec![1, 2, 3], vec![1, 3]]);
    }

    /// The ports are alike to a host that shows no topology.
    fn picks(ethernet: &[bool], local_rank: usize) -> Vec<(usize, Choice)> {
        let ports = Vec::from_iter(ethernet.iter().map(|&ethernet| ("hidden", 1, ethernet)));
        Seat { gpus: &[None], cpus: &[], local_rank, each: 2 }.pick(&ports, &Sysfs::at("/nonexistent"))
    }

    #[test]
    fn the_ranks_of_a_host_spread_evenly_over_equal_ports() {
        for count in [3, 4, 6, 8] {
            let (mut first, mut any) = (vec![0; count], vec![0; count]);
            for picked in (0..count).map(|rank| picks(&vec![false; count], rank)) {
                first[picked[0].0] += 1;
                picked.iter().filter(|pick| pick.1 == Choice::Best).for_each(|pick| any[pick.0] += 1);
                assert!(picked.iter().any(|pick| pick.0 == 0), "all ranks have one port in common");
            }
            assert_eq!(any, vec![2; count]);
            assert!(count % 2 == 1 || first == vec![1; count], "{first:?}");
        }
    }

    #[test]
    fn the_spares_are_another_port_of_the_same_kind_and_the_best_of_the_other_kind() {
        use Choice::*;
        let expected = [(1, Best), (2, Best), (3, SameLink), (0, OtherLink), (5, OtherLink)];
        assert_eq!(picks(&[true, false, false, false, false, true], 0), expected);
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

    #[test]
    fn a_virtual_function_is_no_second_rail() {
        let (host, slot) = (Host::new(), "pci0000:80/0000:80:01.0/0000:81:00.0/0000:82:01.0");
        host.plug(&format!("{slot}/0000:84:00.2"), 1, Some("mlx5_3"));
        symlink("../0000:84:00.0", host.0.path().join(format!("devices/{slot}/0000:84:00.2/physfn")))
            .unwrap();
        let ports = [("mlx5_2", 1, true), ("mlx5_3", 1, true)];
        assert_eq!(host.choice(&ports, "0000:83:00.0", &[]), ["mlx5_2"]);
        assert_eq!(host.choice(&ports[1..], "0000:83:00.0", &[]), ["mlx5_3"]);
    }
}
