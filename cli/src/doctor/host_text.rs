//! One host's survey, as text.

use std::iter::once;

use persica::survey::{Gpu, Gpus, Host, Kind, Libfabric, Neighbour, PciDevice, Port, Rdma, Survey};
use persica_kernel_shim::limits::Size;

use super::page::{Page, count, some_of};

pub fn render(survey: &Survey) -> String {
    let mut page = Page::new(format!("Persica {} on {}", survey.version, survey.host.name));
    write_host(&mut page, survey);
    write_gpus(&mut page, &survey.gpu);
    write_ports(&mut page, &survey.rdma);
    write_distances(&mut page, &survey.gpu.devices, &survey.rdma.ports);
    write_provider(&mut page, &survey.libfabric);
    write_paths(&mut page, survey);
    page.heading(if survey.advice.is_empty() { "Nothing here needs attention." } else { "Advice" });
    (1..).zip(&survey.advice).for_each(|(number, advice)| page.advice(number, "", advice));
    page.heading(
        "To move real bytes between ranks, launch it as a job: `persica run -n 2 -- persica doctor`.",
    );
    page.0
}

/// The host in a line, which is the same for like hosts.
pub fn summary(Survey { host, gpu, rdma, libfabric, .. }: &Survey) -> String {
    let gpus = gpu
        .devices
        .first()
        .map_or("no GPU".into(), |first| format!("{} ({})", count(gpu.devices.len(), "GPU"), first.name));
    let usable = rdma.ports.iter().filter(|port| port.problem.is_none()).count();
    let ports = match rdma.ports.len() {
        0 => "no RDMA port".into(),
        all => format!("{usable} of {} usable", count(all, "RDMA port")),
    };
    let provider = libfabric.provider.as_ref().map(|provider| format!("; libfabric's {}", provider.name));
    format!("{}; {gpus}; {ports}{}", machine(host), provider.unwrap_or_default())
}

fn machine(host: &Host) -> String {
    let machine = host.hypervisor.map_or("no sign of a VM".into(), |name| format!("a VM on {name}"));
    let container = host.container.as_ref().map(|name| format!(", in a container ({name})"));
    format!("Linux {}, {machine}{}", host.kernel, container.unwrap_or_default())
}

fn write_host(page: &mut Page, Survey { host, network, pci, settings, .. }: &Survey) {
    let addresses = some_of(network.addresses.iter().map(|it| format!("{} ({})", it.interface, it.ip)));
    let locked = match host.max_locked_bytes.map(Size) {
        None => "unlimited".into(),
        Some(limit) if host.may_lock_more => format!("{limit}, but this user is exempt"),
        Some(limit) => limit.to_string(),
    };
    let mut fields = vec![
        ("System", machine(host)),
        ("Locked memory", locked),
        ("Open files", host.max_open_files.map_or("unlimited".into(), |files| files.to_string())),
        ("TCP tries", if addresses.is_empty() { "no address".into() } else { addresses }),
    ];
    if pci.iter().any(|device| device.kind != Kind::Efa) {
        fields.extend([("IOMMU", iommu(pci)), ("ACS", acs(host, pci))]);
    }
    let mut settings = settings.iter().map(|(name, value)| format!("{name}={value}"));
    fields.push(("Settings", settings.next().unwrap_or("all at their defaults".into())));
    fields.extend(settings.map(|setting| ("", setting)));
    page.heading("Host");
    page.fields(&fields);
}

fn iommu(devices: &[PciDevice]) -> String {
    let has_domain = |name: &str| devices.iter().any(|device| device.iommu.as_deref() == Some(name));
    match devices.iter().filter(|device| device.is_translated()).count() {
        0 if devices.iter().all(|device| device.iommu.is_none()) => "off".into(),
        0 if has_domain("identity") => "passes addresses through".into(),
        0 => "on, in a mode that is not known".into(),
        some => format!("translates for {some} of {} GPUs and NICs", devices.len()),
    }
}

fn acs(host: &Host, devices: &[PciDevice]) -> String {
    let ports = devices.iter().map(|device| device.acs_redirects.as_ref().map(Vec::len));
    match ports.collect::<Option<Vec<_>>>().map(|ports| ports.iter().filter(|&&ports| ports > 0).count()) {
        None => "unknown: only root can read the switches".into(),
        Some(0) if host.hypervisor.is_some() => "none seen, but a VM does not see its host's switches".into(),
        Some(0) => "no switch redirects".into(),
        Some(some) => format!("redirects for {some} of {} GPUs and NICs", devices.len()),
    }
}

fn write_gpus(page: &mut Page, gpus: &Gpus) {
    let describe = |gpu: &Gpu| {
        let writes = if gpu.needs_flush { "need a flush" } else { "arrive in order" };
        let (Gpu { name, pci_address, .. }, memory) = (gpu, Size(gpu.memory_bytes));
        [
            (
                format!("GPU {}{}", gpu.ordinal, mark(gpu.chosen)),
                format!("{name}, {memory}, at {pci_address}"),
            ),
            (String::new(), format!("{}; a NIC's writes {writes}", dmabuf(gpu.dmabuf))),
        ]
    };
    let mut fields: Vec<_> = gpus.devices.iter().flat_map(describe).collect();
    if !fields.is_empty() {
        let peermem = if gpus.peermem { "loaded" } else { "no sign of it" };
        fields.push(("nvidia-peermem".into(), peermem.into()));
    }
    write_devices(page, "GPUs", &fields, &gpus.problems);
}

fn write_ports(page: &mut Page, rdma: &Rdma) {
    let mut fields = Vec::new();
    for port @ Port { state, link, mtu, .. } in &rdma.ports {
        let facts = format!("{state}, {link}, MTU {mtu}, {}", dmabuf(port.dmabuf));
        let inline = if port.inline_bytes == Some(0) { ", no inline data that works" } else { "" };
        let role = if port.spare { " (spare)" } else { mark(port.chosen) };
        fields.push((format!("{}{role}", port.name), facts + inline));
        let problem = port.problem.iter().map(|problem| format!("not usable: {problem}"));
        let gids = port.gids.iter();
        let gids =
            gids.map(|gid| format!("GID {}{}: {}, {}", gid.index, mark(gid.chosen), gid.address, gid.kind));
        fields.extend(problem.chain(gids).map(|line| (String::new(), line)));
    }
    write_devices(page, "RDMA ports", &fields, &rdma.problems);
}

fn write_provider(page: &mut Page, Libfabric { provider, problem, .. }: &Libfabric) {
    let mut fields = Vec::new();
    if let Some(provider) = provider {
        let order =
            if provider.sends_follow_writes { "follows its data" } else { "waits for its data to land" };
        let idle = if provider.wait_descriptor { "sleeps" } else { "polls between naps" };
        let gpus = provider.gpu_problem.as_deref().unwrap_or("it takes GPU memory");
        fields = vec![
            (
                format!("{} (chosen)", provider.name),
                format!("on {}, in libfabric {}", provider.domain, provider.version),
            ),
            (String::new(), format!("a signal {order}; an idle rank {idle}")),
            (String::new(), gpus.into()),
        ];
    }
    write_devices(page, "libfabric provider", &fields, problem.as_slice());
}

fn write_devices(page: &mut Page, heading: &str, fields: &[(String, String)], problems: &[String]) {
    page.heading(heading);
    page.fields(fields);
    match (fields, problems) {
        ([], []) => page.hanging("", "none"),
        ([], _) => page.hanging("none: ", &some_of(problems)),
        _ => problems.iter().for_each(|problem| page.hanging("", problem)),
    }
}

fn write_distances(page: &mut Page, gpus: &[Gpu], ports: &[Port]) {
    if gpus.is_empty() || ports.is_empty() {
        return;
    }
    page.heading("What GPUs and ports share on PCIe (* marks the rails that a rank on that GPU takes)");
    let cell = |Neighbour { distance, chosen, .. }: &Neighbour| {
        use persica_kernel_shim::topology::Distance::*;
        let shared = match distance {
            Some(SameSwitch) => "switch",
            Some(SameHostBridge) => "host bridge",
            Some(SameNumaNode) => "NUMA node",
            Some(Remote) => "nothing",
            None => "unknown",
        };
        format!("{shared}{}", if *chosen { "*" } else { "" })
    };
    let head = once(String::new()).chain(gpus.iter().map(|gpu| format!("GPU {}", gpu.ordinal))).collect();
    let row = |(index, port): (usize, &Port)| {
        once(port.name.clone()).chain(gpus.iter().map(|gpu| cell(&gpu.ports[index]))).collect()
    };
    page.grid(&Vec::from_iter(once(head).chain(ports.iter().enumerate().map(row))), 2);
}

fn write_paths(page: &mut Page, survey: &Survey) {
    page.heading("Paths");
    let mut fields = Vec::new();
    for path in &survey.paths {
        let way = path.way().unwrap_or("none".into());
        // The advice gives the reason for any path that has a remedy.
        let advice = survey.advice.iter().position(|advice| Some(&*advice.remedy) == path.remedy);
        let reason = advice.map_or(path.reason.clone(), |index| format!("see advice {}", index + 1));
        fields.push((path.subject(), format!("{way} ({reason})")));
    }
    page.fields(&fields);
}

fn dmabuf(is_supported: bool) -> &'static str {
    if is_supported { "dma-buf" } else { "no dma-buf" }
}

fn mark(chosen: bool) -> &'static str {
    if chosen { " (chosen)" } else { "" }
}

#[test]
fn a_host_with_rdma_shows_its_gids_and_the_rails_of_each_gpu() {
    use persica::survey::Gid;
    use persica_kernel_shim::topology::Distance::{Remote, SameSwitch};

    let mut survey = Survey::default();
    for index in 0..2 {
        let (mut port, mut gid, mut gpu) = (Port::default(), Gid::default(), Gpu::default());
        (gid.index, gid.address, gid.kind, gid.chosen) = (3, "192.0.2.1".into(), "RoCE v2", index == 0);
        (port.name, port.link, port.mtu) = (format!("mlx5_{index}:1"), "Ethernet", 4096);
        (port.state, port.chosen, port.gids) = (["active", "down"][index], index == 0, vec![gid]);
        port.problem = (index == 1).then(|| "it is down".into());
        for other in 0..2 {
            let mut neighbour = Neighbour::default();
            neighbour.distance = Some(if other == index { SameSwitch } else { Remote });
            neighbour.chosen = other == 0;
            gpu.ports.push(neighbour);
        }
        gpu.ordinal = index;
        survey.rdma.ports.push(port);
        survey.gpu.devices.push(gpu);
    }
    let expected = "
RDMA ports
  mlx5_0:1 (chosen)  active, Ethernet, MTU 4096, no dma-buf
                     GID 3 (chosen): 192.0.2.1, RoCE v2
  mlx5_1:1           down, Ethernet, MTU 4096, no dma-buf
                     not usable: it is down
                     GID 3: 192.0.2.1, RoCE v2

What GPUs and ports share on PCIe (* marks the rails that a rank on that GPU takes)
            GPU 0    GPU 1
  mlx5_0:1  switch*  nothing*
  mlx5_1:1  nothing  switch
";
    assert!(render(&survey).contains(expected), "{}", render(&survey));
    assert!(summary(&survey).ends_with("1 of 2 RDMA ports usable"));
}
