//! What this process runs in, and the limits that it has been given.

use persica_kernel_shim::limits;
use serde::Serialize;

use super::root::Root;

/// Words of the firmware's vendor and product names. A cloud's bare-metal hosts have its name too.
const FIRMWARE: [(&str, &str); 9] = [
    ("Amazon EC2", "Amazon EC2"),
    ("Google Compute Worker", "Google Compute Worker"),
    ("OpenStack", "OpenStack"),
    ("Microsoft Corporation Virtual Machine", "Hyper-V"),
    ("VMware", "VMware"),
    ("VirtualBox", "VirtualBox"),
    ("Xen", "Xen"),
    ("KVM", "KVM"),
    ("QEMU", "QEMU"),
];

/// Files that a container's runtime leaves, the most telling first.
const MARKS: [(&str, &str); 4] = [
    (".singularity.d", "Apptainer"),
    ("run/secrets/kubernetes.io", "Kubernetes"),
    ("run/.containerenv", "Podman"),
    (".dockerenv", "Docker"),
];

/// Words in the control groups of a container's first process.
const GROUPS: [(&str, &str); 3] = [("kubepods", "Kubernetes"), ("/docker", "Docker"), ("/lxc", "LXC")];

const CAP_IPC_LOCK: u64 = 1 << 14;

/// The machine, as this process sees it.
#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct Host {
    /// Its name.
    pub name: String,
    /// Its kernel's release.
    pub kernel: String,
    /// What it is a guest of, if there is a sign of that.
    pub hypervisor: Option<&'static str>,
    /// The kind of container that this process is in, if there is a sign of one.
    pub container: Option<String>,
    /// The locked-memory limit in bytes, if there is one.
    pub max_locked_bytes: Option<u64>,
    /// Whether this process has the privilege to pass that limit.
    pub may_lock_more: bool,
    /// The open-file limit, if there is one.
    pub max_open_files: Option<u64>,
}

impl Host {
    pub(super) fn find(root: &Root) -> Self {
        Self {
            name: root.text("proc/sys/kernel/hostname"),
            kernel: root.text("proc/sys/kernel/osrelease"),
            hypervisor: hypervisor(root),
            container: container(root),
            max_locked_bytes: limits::locked_memory(),
            may_lock_more: may_lock_more(root),
            max_open_files: limits::open_files(),
        }
    }
}

fn named_in(text: &str, names: &[(&str, &'static str)]) -> Option<&'static str> {
    names.iter().find(|(word, _)| text.contains(word)).map(|&(_, name)| name)
}

fn hypervisor(root: &Root) -> Option<&'static str> {
    let names = ["sys_vendor", "product_name"].map(|file| root.text(format!("sys/class/dmi/id/{file}")));
    let by_firmware = named_in(&names.join(" "), &FIRMWARE);
    let flags = root.field("proc/cpuinfo", "flags");
    if flags.is_empty() {
        // Only x86 has the flag that settles it.
        return by_firmware.filter(|_| !names[1].contains(".metal"));
    }
    let clocks = root.text("sys/devices/system/clocksource/clocksource0/available_clocksource");
    let by_clock = named_in(&clocks, &[("kvm-clock", "KVM"), ("hyperv", "Hyper-V"), ("xen", "Xen")]);
    let is_guest = flags.split(' ').any(|flag| flag == "hypervisor");
    is_guest.then(|| by_firmware.or(by_clock).unwrap_or("an unknown hypervisor"))
}

fn container(root: &Root) -> Option<String> {
    let marked = MARKS.iter().find(|(file, _)| root.has(file)).map(|&(_, name)| name);
    let known = marked.or_else(|| named_in(&root.text("proc/1/cgroup"), &GROUPS));
    known.map(String::from).or(Some(root.text("run/systemd/container")).filter(|name| !name.is_empty()))
}

/// The privilege counts only in the first user namespace, which maps every user to itself.
fn may_lock_more(root: &Root) -> bool {
    let held = u64::from_str_radix(&root.field("proc/self/status", "CapEff"), 16).unwrap_or(0);
    held & CAP_IPC_LOCK != 0 && root.text("proc/self/uid_map").split_whitespace().eq(["0", "0", "4294967295"])
}

#[cfg(test)]
mod tests {
    use super::super::root::Tree;
    use super::*;

    #[test]
    fn a_guest_is_told_from_a_clouds_bare_metal() {
        let [guest, metal, arm] = ["flags\t\t: fpu hypervisor avx", "flags\t\t: fpu avx", "Features\t: fp"];
        for (cpu, vendor, product, clocks, expected) in [
            (guest, "Amazon EC2", "p5.48xlarge", "tsc kvm-clock", Some("Amazon EC2")),
            (guest, "Microsoft Corporation", "Virtual Machine", "", Some("Hyper-V")),
            (guest, "", "", "tsc kvm-clock", Some("KVM")),
            (guest, "", "", "tsc", Some("an unknown hypervisor")),
            (metal, "Amazon EC2", "g4dn.metal", "tsc", None),
            (arm, "Amazon EC2", "g5g.metal", "", None),
            (arm, "QEMU", "KVM Virtual Machine", "", Some("KVM")),
            (arm, "Supermicro", "ARS-111GL", "", None),
        ] {
            let tree = Tree::new(&[
                ("proc/cpuinfo", &format!("processor\t: 0\n{cpu}")),
                ("sys/class/dmi/id/sys_vendor", vendor),
                ("sys/class/dmi/id/product_name", product),
                ("sys/devices/system/clocksource/clocksource0/available_clocksource", clocks),
            ]);
            assert_eq!(hypervisor(&tree.root), expected, "{vendor} {product}");
        }
    }

    #[test]
    fn a_container_is_known_by_what_its_runtime_leaves() {
        let found = |files: &[_]| container(&Tree::new(files).root).unwrap_or_default();
        assert_eq!(found(&[("proc/1/cgroup", "0::/init.scope")]), "");
        assert_eq!(found(&[(".dockerenv", "")]), "Docker");
        assert_eq!(found(&[(".dockerenv", ""), (".singularity.d/runscript", "")]), "Apptainer");
        assert_eq!(found(&[("proc/1/cgroup", "3:cpu:/kubepods/burstable/pod1")]), "Kubernetes");
        assert_eq!(found(&[("run/systemd/container", "systemd-nspawn")]), "systemd-nspawn");
    }

    #[test]
    fn only_the_hosts_own_root_may_pass_the_limit() {
        let may = |held, users| {
            let status = format!("CapPrm:\t000001ffffffffff\nCapEff:\t{held}");
            may_lock_more(&Tree::new(&[("proc/self/status", &status), ("proc/self/uid_map", users)]).root)
        };
        assert!(may("0000000000004000", "   0    0 4294967295"));
        assert!(!may("00000000a80425fb", "   0    0 4294967295"));
        assert!(!may("000001ffffffffff", "   0 1000          1"));
    }
}
