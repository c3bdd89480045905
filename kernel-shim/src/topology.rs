//! Where devices sit in the PCIe tree, as sysfs tells it.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

/// A sysfs tree.
#[derive(Clone, Debug)]
pub struct Sysfs {
    root: PathBuf,
}

impl Sysfs {
    /// The running system's.
    pub fn system() -> Self {
        Self::at("/sys")
    }

    /// The tree at `root`, which stands for `/sys`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Where the RDMA device `name` is; `None` if it is absent or, like Soft-RoCE, not on PCIe.
    pub fn nic_location(&self, name: &str) -> Option<Location> {
        self.locate(&Path::new("class/infiniband").join(name).join("device"))
    }

    /// The same for an RDMA device and all its virtual functions, which share its links.
    pub fn physical_function(&self, name: &str) -> Option<PathBuf> {
        let device = self.root.join("class/infiniband").join(name).join("device");
        device.join("physfn").canonicalize().or_else(|_| device.canonicalize()).ok()
    }

    /// Where the PCI device with an address such as `0000:3b:00.0` is.
    pub fn pci_location(&self, address: &str) -> Option<Location> {
        self.locate(&Path::new("bus/pci/devices").join(address))
    }

    /// The speed of an RDMA port's link, in Mb/s.
    pub fn port_megabits(&self, name: &str, port: u8) -> Option<u64> {
        let rate = fs::read_to_string(self.root.join(format!("class/infiniband/{name}/ports/{port}/rate")));
        let gigabits: f64 = rate.ok()?.split_whitespace().next()?.parse().ok()?;
        Some((gigabits * 1e3) as u64)
    }

    /// The NUMA node that has all of `cpus`, if one does.
    pub fn numa_node_of(&self, cpus: &[usize]) -> Option<u32> {
        fs::read_dir(self.root.join("devices/system/node")).ok()?.flatten().find_map(|entry| {
            let node = entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
            let list = fs::read_to_string(entry.path().join("cpulist")).ok()?;
            let ranges = list.trim().split(',').filter_map(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
            });
            let has = |cpu| ranges.clone().any(|range| range.contains(cpu));
            (!cpus.is_empty() && cpus.iter().all(has)).then_some(node)
        })
    }

    /// Whether a module is loaded that lets `ibv_reg_mr` take GPU memory.
    pub fn peermem_loaded(&self) -> bool {
        ["module/nvidia_peermem", "kernel/mm/memory_peers/nv_mem", "kernel/mm/memory_peers/nv_mem_nc"]
            .iter()
            .any(|module| self.root.join(module).join("version").exists())
    }

    fn locate(&self, link: &Path) -> Option<Location> {
        let target = fs::canonicalize(self.root.join(link)).ok()?;
        // A sub-function or a virtio device lies below the PCI function that carries it.
        let function = target.ancestors().find(|path| name_of(path).is_some_and(is_function))?;
        let steps = function.iter().filter_map(|step| step.to_str());
        let path: Vec<_> = steps.skip_while(|step| !is_host_bridge(step)).map(String::from).collect();
        // The file holds -1 where the firmware names no node.
        let numa_node =
            fs::read_to_string(function.join("numa_node")).ok().and_then(|node| node.trim().parse().ok());
        (!path.is_empty()).then_some(Location { path, numa_node })
    }
}

/// A device's place in the PCIe tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The host bridge, the root port, any switch ports, and the device.
    path: Vec<String>,
    numa_node: Option<u32>,
}

impl Location {
    /// Its NUMA node, if the firmware names one.
    pub fn numa_node(&self) -> Option<u32> {
        self.numa_node
    }

    /// How far traffic between the two devices has to travel.
    pub fn distance(&self, other: &Self) -> Distance {
        match self.path.iter().zip(&other.path).take_while(|(ours, theirs)| ours == theirs).count() {
            2.. => Distance::SameSwitch,
            1 => Distance::SameHostBridge,
            0 if self.numa_node == other.numa_node => Distance::SameNumaNode,
            0 => Distance::Remote,
        }
    }
}

/// How far apart two devices are. The nearer compares as the smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    /// Below one root port, so traffic need not reach the CPU.
    SameSwitch,
    /// Below different root ports of one host bridge.
    SameHostBridge,
    /// Below different host bridges of one NUMA node, or of a host that names no nodes.
    SameNumaNode,
    /// On different NUMA nodes.
    Remote,
}

impl fmt::Display for Distance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SameSwitch => "same PCIe switch",
            Self::SameHostBridge => "same host bridge",
            Self::SameNumaNode => "same NUMA node",
            Self::Remote => "another NUMA node",
        })
    }
}

fn name_of(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

/// Such as `pci0000:3a`.
fn is_host_bridge(name: &str) -> bool {
    name.strip_prefix("pci").is_some_and(|rest| is_hex_fields(rest, 2))
}

/// Such as `0000:3b:00.0`.
fn is_function(name: &str) -> bool {
    is_hex_fields(name, 4)
}

fn is_hex_fields(name: &str, count: usize) -> bool {
    let mut fields = name.split([':', '.']);
    fields.clone().count() == count && fields.all(|field| u32::from_str_radix(field, 16).is_ok())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;

    struct Tree(TempDir);

    impl Tree {
        fn new() -> Self {
            Self(TempDir::new().unwrap())
        }

        fn sysfs(&self) -> Sysfs {
            Sysfs::at(self.0.path())
        }

        fn write(&self, path: &str, text: &str) {
            let path = self.0.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }

        fn link(&self, link: &str, device: &str) {
            let (link, device) = (self.0.path().join(link), self.0.path().join("devices").join(device));
            fs::create_dir_all(&device).unwrap();
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(device, link).unwrap();
        }

        fn add(&self, device: &str, numa_node: i32) -> Location {
            let address = device.rsplit('/').next().unwrap();
            self.write(&format!("devices/{device}/numa_node"), &format!("{numa_node}\n"));
            self.link(&format!("bus/pci/devices/{address}"), device);
            self.sysfs().pci_location(address).unwrap()
        }
    }

    #[test]
    fn distance_grows_with_each_level_that_traffic_must_climb() {
        let tree = Tree::new();
        let gpu = tree.add("pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:00.0/0000:13:00.0", 0);
        let distances = [
            tree.add("pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:04.0/0000:14:00.0", 0),
            tree.add("pci0000:10/0000:10:02.0/0000:18:00.0", 0),
            tree.add("pci0000:3a/0000:3a:00.0/0000:3b:00.0", 0),
            tree.add("platform/soc/pci0001:80/0001:80:00.0/0001:81:00.0", 1),
        ]
        .map(|nic| gpu.distance(&nic));
        use Distance::*;
        assert_eq!(distances, [SameSwitch, SameHostBridge, SameNumaNode, Remote]);
        assert!(distances.is_sorted());
    }

    #[test]
    fn a_flat_virtual_bus_is_not_taken_for_a_switch() {
        let tree = Tree::new();
        let (gpu, nic) = (tree.add("pci0000:00/0000:00:04.0", -1), tree.add("pci0000:00/0000:00:05.0", -1));
        assert_eq!(gpu.distance(&nic), Distance::SameHostBridge);
    }

    #[test]
    fn a_nic_is_where_its_pci_function_is_and_a_software_one_is_nowhere() {
        let tree = Tree::new();
        let function = "pci0000:3a/0000:3a:00.0/0000:3b:00.0";
        let location = Some(tree.add(function, 1));
        tree.link("class/infiniband/mlx5_0/device", function);
        tree.link("class/infiniband/mlx5_1/device", &format!("{function}/mlx5_core.sf.2"));
        tree.link("class/infiniband/rxe0", "virtual/infiniband/rxe0");
        let found = ["mlx5_0", "mlx5_1", "rxe0", "absent"].map(|name| tree.sysfs().nic_location(name));
        assert_eq!(found, [location.clone(), location, None, None]);
    }

    #[test]
    fn peermem_is_found_under_its_old_and_new_names() {
        for version in ["module/nvidia_peermem/version", "kernel/mm/memory_peers/nv_mem/version"] {
            let tree = Tree::new();
            assert!(!tree.sysfs().peermem_loaded());
            tree.write(version, "1\n");
            assert!(tree.sysfs().peermem_loaded());
        }
    }
}
