//! What in a survey is worth acting on, and how.

use persica_kernel_shim::limits::Size;
use serde::{Deserialize, Serialize};

use super::{Kind, PciDevice, Survey};

/// Below this, a few hundred peers and regions use them up.
const ENOUGH_FILES: u64 = 4096;

/// What `libshmem` takes unless `SHMEM_SYMMETRIC_SIZE` says otherwise.
const DEFAULT_OPENSHMEM_HEAP: u64 = 256 << 20;

/// A finding, with its remedy.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Advice {
    /// What was found, and why it matters.
    pub finding: String,
    /// What to do.
    pub remedy: String,
}

fn advice(finding: impl Into<String>, remedy: impl Into<String>) -> Advice {
    Advice { finding: finding.into(), remedy: remedy.into() }
}

/// Causes come before their effects.
pub(super) fn advise(survey: &Survey) -> Vec<Advice> {
    let checks =
        [unserved_gpus, unserved_nics, unopened_nics, fabric_adapter, locked_memory, open_files, interfaces];
    let mut all: Vec<_> = checks.iter().filter_map(|check| check(survey)).collect();
    for path in &survey.paths {
        if let Some(remedy) = path.remedy.filter(|&remedy| all.iter().all(|said| said.remedy != remedy)) {
            let way = path.way().map_or("has no path".into(), |way| format!("is {way}"));
            let reason = path.reason.trim_end_matches('.');
            all.push(advice(format!("{} {way}: {reason}.", path.subject()), remedy));
        }
    }
    // The rest concern only traffic between a GPU and a NIC.
    if !survey.gpu.devices.is_empty() && !survey.rdma.ports.is_empty() {
        all.extend([iommu, acs, distance].iter().filter_map(|check| check(survey)));
    }
    all
}

fn listed<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> Option<String> {
    let mut names: Vec<_> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    names.sort();
    names.dedup();
    (!names.is_empty()).then(|| names.join(", "))
}

fn addresses(survey: &Survey, matters: impl Fn(&PciDevice) -> bool) -> Option<String> {
    listed(survey.pci.iter().filter(|device| matters(device)).map(|device| &device.address))
}

fn unserved_gpus(survey: &Survey) -> Option<Advice> {
    let gpus = addresses(survey, |it| it.kind == Kind::Gpu && it.driver.as_deref() != Some("nvidia"))?;
    Some(advice(
        format!("NVIDIA's driver does not have the GPU at {gpus}."),
        "Install it, with the open kernel modules for dma-buf. `lspci -k` shows any driver that is in the way.",
    ))
}

/// A container may hide the kernel's RDMA devices, and a host may keep a NIC for its guests.
fn unserved_nics(survey: &Survey) -> Option<Advice> {
    let nics = addresses(survey, |it| it.kind == Kind::Nic && it.rdma_devices.is_empty())?;
    survey.rdma.ports.is_empty().then(|| {
        advice(
            format!("The NIC at {nics} can do RDMA, but the kernel shows no RDMA device for it."),
            "On the host, load its RDMA driver: `modprobe -a mlx5_ib ib_uverbs` for a ConnectX-4 or later.",
        )
    })
}

fn unopened_nics(survey: &Survey) -> Option<Advice> {
    let known = survey.pci.iter().filter(|it| it.kind == Kind::Nic).flat_map(|it| &it.rdma_devices);
    let names = listed(known).filter(|_| survey.rdma.library && survey.rdma.ports.is_empty())?;
    let remedy = match survey.host.container {
        Some(_) => "Give the container /dev/infiniband, and install ibverbs-providers in it.",
        None => "Run `modprobe ib_uverbs`, install ibverbs-providers, and check access to /dev/infiniband.",
    };
    Some(advice(format!("The kernel has {names}, but libibverbs offers no port."), remedy))
}

fn fabric_adapter(survey: &Survey) -> Option<Advice> {
    let adapters = addresses(survey, |it| it.kind == Kind::Efa)?;
    survey.libfabric.provider.is_none().then(|| {
        advice(
            format!("The Elastic Fabric Adapter at {adapters} is not used. Only libfabric can drive it."),
            "Install AWS's EFA software, which has libfabric's efa provider, and allow libfabric in \
             PERSICA_TRANSPORT.",
        )
    })
}

fn locked_memory(Survey { host, rdma, .. }: &Survey) -> Option<Advice> {
    let limit = host.max_locked_bytes.filter(|_| !host.may_lock_more && !rdma.ports.is_empty())?;
    let remedy = match host.container {
        Some(_) => "Start the container with no such limit (Docker: `--ulimit memlock=-1`).",
        None => "Run `ulimit -l unlimited` (Slurm: PropagateResourceLimitsExcept=MEMLOCK).",
    };
    let mut finding =
        format!("Locked memory is limited to {}. Host memory that a NIC reaches counts.", Size(limit));
    // Each rail pins it anew, beside the queues.
    let heap = DEFAULT_OPENSHMEM_HEAP * rdma.ports.iter().filter(|port| port.chosen).count().max(1) as u64;
    if heap >= limit {
        finding += &format!(
            " OpenSHMEM's default heap would pin {}, so shmem_init fails unless SHMEM_SYMMETRIC_SIZE is smaller.",
            Size(heap)
        );
    }
    Some(advice(finding, remedy))
}

fn interfaces(Survey { network, .. }: &Survey) -> Option<Advice> {
    let remedy = "Name the interface or subnet that joins the hosts in PERSICA_INTERFACE.";
    let too_many = || {
        format!("{} of this host's addresses find no room among those that a rank offers.", network.omitted)
    };
    network
        .problem
        .clone()
        .or_else(|| (network.omitted > 0).then(too_many))
        .map(|finding| advice(finding, remedy))
}

fn open_files(survey: &Survey) -> Option<Advice> {
    let limit = survey.host.max_open_files.filter(|&limit| limit < ENOUGH_FILES)?;
    Some(advice(
        format!(
            "Open files are limited to {limit}. Each connected peer and allocated host region takes one."
        ),
        "For a large job, run `ulimit -n 65536`.",
    ))
}

fn iommu(survey: &Survey) -> Option<Advice> {
    let devices = addresses(survey, PciDevice::is_translated)?;
    Some(advice(
        format!("An IOMMU translates addresses for {devices}, which can slow or break GPUDirect."),
        "Launch `persica doctor` as a job. If GPU memory is staged or fails there, boot with `iommu=pt`.",
    ))
}

fn acs(survey: &Survey) -> Option<Advice> {
    let ports = listed(survey.pci.iter().flat_map(|device| device.acs_redirects.iter().flatten()))?;
    let remedy = match survey.host.hypervisor {
        Some(_) => "A VM needs ACS. Have ATS enabled on the host's NICs and switches.",
        None => {
            "Unless this host runs VMs, turn ACS off in the firmware, or with `setpci -s PORT ECAP_ACS+6.w=0`."
        }
    };
    let finding =
        format!("ACS on {ports} sends traffic between devices by way of the CPU, which slows GPUDirect.");
    Some(advice(finding, remedy))
}

fn distance(survey: &Survey) -> Option<Advice> {
    let far = survey.gpu.devices.iter().filter(|gpu| gpu.is_far_from_its_ports());
    let gpus = listed(far.map(|gpu| gpu.ordinal.to_string()))?;
    Some(advice(
        format!("GPU {gpus} would use a NIC on another NUMA node, where GPUDirect is often slow."),
        "Choose a nearer pair with PERSICA_GPU and PERSICA_NIC, or measure with PERSICA_GPU_PATH=staged too.",
    ))
}

#[cfg(test)]
mod tests {
    use persica_kernel_shim::topology::Distance;

    use super::super::{Gpu, Neighbour, Port};
    use super::*;

    fn healthy() -> Survey {
        let device = |kind, address: &str, driver: &str, rdma_devices| PciDevice {
            address: address.into(),
            kind,
            driver: Some(driver.into()),
            rdma_devices,
            iommu: Some("identity".into()),
            acs_redirects: Some(Vec::new()),
        };
        let gpu = device(Kind::Gpu, "0000:13:00.0", "nvidia", vec![]);
        let nic = device(Kind::Nic, "0000:14:00.0", "mlx5_core", vec!["mlx5_0".into()]);
        let mut survey = Survey { pci: vec![gpu, nic], ..Survey::default() };
        let port = Neighbour { port: "mlx5_0:1".into(), distance: Some(Distance::SameSwitch), chosen: true };
        survey.gpu.devices.push(Gpu { ports: vec![port], ..Gpu::default() });
        (survey.rdma.library, survey.rdma.ports) = (true, vec![Port::default()]);
        survey
    }

    fn after(change: fn(&mut Survey)) -> Vec<String> {
        let mut survey = healthy();
        change(&mut survey);
        advise(&survey).iter().map(|Advice { finding, remedy }| format!("{finding} {remedy}")).collect()
    }

    #[track_caller]
    fn assert_advises(words: [&str; 2], change: fn(&mut Survey)) {
        let said = after(change);
        assert!(said.len() == 1 && words.iter().all(|word| said[0].contains(word)), "{said:?}");
    }

    #[test]
    fn each_fault_gets_its_own_remedy() {
        assert_advises(["0000:13:00.0", "Install"], |it| it.pci[0].driver = Some("nouveau".into()));
        assert_advises(["0000:14:00.0", "mlx5_ib"], |it| {
            (it.pci[1].rdma_devices, it.rdma.ports) = (vec![], vec![])
        });
        assert_advises(["mlx5_0", "modprobe ib_uverbs"], |it| it.rdma.ports.clear());
        assert_advises(["Elastic Fabric", "efa provider"], |it| it.pci[1].kind = Kind::Efa);
        assert_advises(["8 MiB", "ulimit -l"], |it| it.host.max_locked_bytes = Some(8 << 20));
        assert_advises(["heap would pin 256 MiB", "SHMEM_SYMMETRIC_SIZE"], |it| {
            it.host.max_locked_bytes = Some(256 << 20)
        });
        assert!(!after(|it| it.host.max_locked_bytes = Some(1 << 30))[0].contains("OpenSHMEM"));
        assert_advises(["9 of this host's", "PERSICA_INTERFACE"], |it| it.network.omitted = 9);
        assert_advises(["1024", "ulimit -n"], |it| it.host.max_open_files = Some(1024));
        assert_advises(["0000:14:00.0", "iommu=pt"], |it| it.pci[1].iommu = Some("DMA".into()));
        assert_advises(["on 0000:12:00.0", "setpci"], |it| {
            it.pci[0].acs_redirects = Some(vec!["0000:12:00.0".into()])
        });
        assert_advises(["GPU 0", "PERSICA_NIC"], |it| {
            it.gpu.devices[0].ports[0].distance = Some(Distance::Remote)
        });
    }

    #[test]
    fn the_remedy_suits_a_container_or_a_guest() {
        assert_advises(["mlx5_0", "Give the container"], |it| {
            (it.host.container, it.rdma.ports) = (Some("Docker".into()), vec![])
        });
        assert_advises(["64 KiB", "--ulimit"], |it| {
            (it.host.container, it.host.max_locked_bytes) = (Some("Docker".into()), Some(64 << 10))
        });
        assert_advises(["ACS on", "ATS"], |it| {
            (it.host.hypervisor, it.pci[0].acs_redirects) = (Some("KVM"), Some(vec!["0000:12:00.0".into()]))
        });
    }

    #[test]
    fn what_does_no_harm_gets_no_advice() {
        let harmless: [fn(&mut Survey); 5] = [
            |_| {},
            |it| (it.pci[1].kind, it.libfabric.provider) = (Kind::Efa, Some(Default::default())),
            |it| (it.host.max_locked_bytes, it.host.may_lock_more) = (Some(64 << 10), true),
            |it| (it.pci[1].iommu, it.gpu.devices) = (Some("DMA".into()), vec![]),
            |it| {
                it.gpu.devices[0].ports.push(Neighbour {
                    port: "far:1".into(),
                    distance: Some(Distance::Remote),
                    chosen: false,
                })
            },
        ];
        harmless.into_iter().for_each(|change| assert_eq!(after(change), [""; 0]));
    }
}
