//! Which GPU a rank uses unless it names one.

use persica_kernel_shim::cuda;
use persica_kernel_shim::topology::{Location, Sysfs};

use crate::{Error, Result, Settings};

/// The setting's first, or else the calling thread's current one. Failing both, a host's ranks take its GPUs in turn.
fn among(count: usize, settings: &Settings, local_rank: usize) -> usize {
    settings.gpus.first().copied().or_else(|| cuda::current_ordinal().ok()?).unwrap_or(local_rank % count)
}

pub(crate) fn local_ordinal(settings: &Settings, local_rank: usize) -> Result<usize> {
    Ok(among(device_count(settings.gpus.first().copied().unwrap_or(0))?, settings, local_rank))
}

/// Where each GPU that the setting lists is, or else that one. This does not start CUDA, which the children of a later
/// `fork` could then not use, unless the settings show that the rank will use a GPU.
pub(crate) fn locations(settings: &Settings, local_rank: usize) -> Vec<Option<Location>> {
    let visible = cuda::visible_pci_addresses().filter(|addresses| !addresses.is_empty());
    let locate = |ordinal: usize| match &visible {
        Some(addresses) => Sysfs::system().pci_location(addresses.get(ordinal)?),
        None => Sysfs::system().pci_location(&cuda::properties(ordinal).ok()?.pci_address),
    };
    match &settings.gpus[..] {
        [] => vec![visible.as_ref().and_then(|visible| locate(among(visible.len(), settings, local_rank)))],
        listed => listed.iter().copied().map(locate).collect(),
    }
}

/// How many GPUs there are, provided that `gpu` is one of them.
pub(super) fn device_count(gpu: usize) -> Result<usize> {
    let count = cuda::device_count().map_err(|error| Error::NoGpu { gpu, reason: error.to_string() })?;
    if gpu >= count {
        return Err(Error::NoGpu { gpu, reason: format!("this process sees {count} GPUs, numbered from 0") });
    }
    Ok(count)
}
