//! Which GPU a rank uses unless it names one.

use persica_kernel_shim::cuda;
use persica_kernel_shim::topology::{Location, Sysfs};

use crate::{Error, Result, Settings};

/// The setting's, or else the calling thread's current one. Failing both, a host's ranks take its GPUs in turn.
fn among(count: usize, settings: &Settings, local_rank: usize) -> usize {
    settings.gpu.or_else(|| cuda::current_ordinal().ok()?).unwrap_or(local_rank % count)
}

pub(crate) fn local_ordinal(settings: &Settings, local_rank: usize) -> Result<usize> {
    Ok(among(device_count(settings.gpu.unwrap_or(0))?, settings, local_rank))
}

/// Where that GPU is. This does not start CUDA, which the children of a later `fork` could then not use, unless
/// the settings show that the rank will use a GPU.
pub(crate) fn location(settings: &Settings, local_rank: usize) -> Option<Location> {
    let address = match cuda::visible_pci_addresses().filter(|addresses| !addresses.is_empty()) {
        Some(addresses) => addresses.get(among(addresses.len(), settings, local_rank))?.clone(),
        None => cuda::properties(settings.gpu?).ok()?.pci_address,
    };
    Sysfs::system().pci_location(&address)
}

/// How many GPUs there are, provided that `gpu` is one of them.
pub(super) fn device_count(gpu: usize) -> Result<usize> {
    let count = cuda::device_count().map_err(|error| Error::NoGpu { gpu, reason: error.to_string() })?;
    if gpu >= count {
        return Err(Error::NoGpu { gpu, reason: format!("this process sees {count} GPUs, numbered from 0") });
    }
    Ok(count)
}
