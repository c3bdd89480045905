//! Which GPUs CUDA would offer this process, found without starting it.
//!
//! Starting CUDA takes long, and a child that is forked afterwards cannot use it.

use std::path::Path;
use std::{env, fs};

use rustix::fs::{Access, access};

use super::device::{device, pci_address, sysfs_form};
use super::driver::{device_count, is_initialised};

/// The PCI addresses of the GPUs that this process may use, by ordinal, or `None` if only starting CUDA
/// could tell: with MIG or MPS, with unlike GPUs in CUDA's default order, or with no `/proc/driver/nvidia`.
///
/// Once CUDA has started, it is asked. Before that, GPUs of one model are taken to be in PCI order, which
/// CUDA promises only with `CUDA_DEVICE_ORDER=PCI_BUS_ID`. So use it to place things, not to name GPUs.
pub fn visible_pci_addresses() -> Option<Vec<String>> {
    if is_initialised() {
        return (0..device_count().ok()?).map(|ordinal| device(ordinal).and_then(pci_address).ok()).collect();
    }
    let list = env::var_os("CUDA_VISIBLE_DEVICES").map(|list| list.to_string_lossy().into_owned());
    if list.as_deref() == Some("") {
        return Some(Vec::new());
    }
    // An MPS server renumbers the GPUs by a list of its own.
    if env::var_os("CUDA_MPS_PIPE_DIRECTORY").is_some() {
        return None;
    }
    let in_pci_order = env::var_os("CUDA_DEVICE_ORDER").is_some_and(|order| order == "PCI_BUS_ID");
    choose(&usable_gpus(Path::new("/"))?, list.as_deref(), in_pci_order)
}

#[derive(Debug)]
struct Listed {
    pci_address: String,
    model: String,
    /// As `GPU-8932f937-...`. It is question marks until the driver has first brought that GPU up.
    uuid: String,
}

/// Those that the kernel's driver lists and this process may open, in PCI order.
fn usable_gpus(root: &Path) -> Option<Vec<Listed>> {
    let driver = root.join("proc/driver/nvidia");
    let mut gpus = Vec::new();
    for entry in fs::read_dir(driver.join("gpus")).ok()? {
        let folder = entry.ok()?.path();
        let text = fs::read_to_string(folder.join("information")).ok()?;
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let minor: u32 = field("Device Minor:")?.parse().ok()?;
        // This answers for a device cgroup too. Opening the file would bring the GPU up.
        let may_open = access(root.join(format!("dev/nvidia{minor}")), Access::READ_OK | Access::WRITE_OK);
        if may_open.is_err() || field("GPU Excluded:") == Some("Yes") {
            continue;
        }
        if has_mig_instances(&driver.join(format!("capabilities/gpu{minor}/mig"))) {
            return None;
        }
        gpus.push(Listed {
            pci_address: sysfs_form(folder.file_name()?.to_str()?),
            model: field("Model:")?.into(),
            uuid: field("GPU UUID:").unwrap_or("?").into(),
        });
    }
    // A domain may have more than four digits.
    gpus.sort_by_key(|gpu| (gpu.pci_address.len(), gpu.pci_address.clone()));
    // With none, the device files may be yet to be made, which starting CUDA does.
    (!gpus.is_empty()).then_some(gpus)
}

fn has_mig_instances(folder: &Path) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"gi"))
}

/// Applies `CUDA_VISIBLE_DEVICES`: indices or the starts of UUIDs, up to the first index that is invalid.
fn choose(gpus: &[Listed], list: Option<&str>, in_pci_order: bool) -> Option<Vec<String>> {
    let order_is_known = in_pci_order || gpus.iter().all(|gpu| gpu.model == gpus[0].model);
    let Some(list) = list else {
        return order_is_known.then(|| gpus.iter().map(|gpu| gpu.pci_address.clone()).collect());
    };
    let mut chosen = Vec::new();
    for name in list.split(',').map(str::trim) {
        let gpu = if name.starts_with("GPU-") {
            let mut matching = gpus.iter().filter(|gpu| gpu.uuid.starts_with(name));
            matching.next().filter(|_| matching.next().is_none())?
        } else {
            match usize::try_from(name.parse::<i64>().ok()?).ok().and_then(|index| gpus.get(index)) {
                Some(gpu) => order_is_known.then_some(gpu)?,
                None => break,
            }
        };
        if chosen.contains(&gpu.pci_address) {
            return None;
        }
        chosen.push(gpu.pci_address.clone());
    }
    Some(chosen)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    /// A GPU of each model, on buses 1, 2 and so on, with minor numbers that run the other way.
    fn host(models: &[&str]) -> TempDir {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("dev")).unwrap();
        for (bus, model) in (1..).zip(models) {
            let folder = root.path().join(format!("proc/driver/nvidia/gpus/0000:0{bus}:00.0"));
            let minor = models.len() - bus;
            let text = format!("Model: \t\t {model}\nGPU UUID: \t GPU-a{bus}ff\nDevice Minor: \t {minor}\n");
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("information"), text).unwrap();
            fs::write(root.path().join(format!("dev/nvidia{minor}")), "").unwrap();
        }
        root
    }

    /// The last digit of each visible GPU's bus.
    fn buses(root: &TempDir, list: Option<&str>, in_pci_order: bool) -> Option<String> {
        let addresses = choose(&usable_gpus(root.path())?, list, in_pci_order)?;
        Some(addresses.iter().map(|address| &address[6..7]).collect())
    }

    #[test]
    fn the_list_chooses_and_orders_gpus_up_to_its_first_invalid_index() {
        let root = host(&["H100"; 3]);
        assert_eq!(buses(&root, None, false).unwrap(), "123");
        for (list, expected) in [("2,1", "32"), ("0,2,-1,1", "13"), ("3,0", ""), ("GPU-a3,GPU-a1ff", "31")] {
            assert_eq!(buses(&root, Some(list), false).unwrap(), expected, "{list}");
        }
        for list in ["GPU-a", "GPU-b", "MIG-a1ff", "1,1"] {
            assert_eq!(buses(&root, Some(list), false), None, "{list}");
        }
    }

    #[test]
    fn unlike_gpus_have_a_known_order_only_by_bus_or_uuid() {
        let root = host(&["T4", "H100"]);
        assert_eq!([buses(&root, None, false), buses(&root, Some("0"), false)], [None, None]);
        assert_eq!(buses(&root, Some("1"), true).unwrap(), "2");
        assert_eq!(buses(&root, Some("GPU-a2"), false).unwrap(), "2");
    }

    #[test]
    fn a_gpu_that_the_process_cannot_open_has_no_index() {
        let root = host(&["H100"; 3]);
        fs::remove_file(root.path().join("dev/nvidia2")).unwrap();
        assert_eq!(buses(&root, Some("0"), false).unwrap(), "2");
    }

    #[test]
    fn nothing_is_known_with_mig_or_with_no_driver() {
        let root = host(&["H100"]);
        fs::create_dir_all(root.path().join("proc/driver/nvidia/capabilities/gpu0/mig/gi1")).unwrap();
        assert_eq!([buses(&root, None, true), buses(&host(&[]), None, true)], [None, None]);
    }
}
