//! Registers GPU memory with the NICs, and says when their writes need a flush.

use std::os::fd::AsFd;

use persica_kernel_shim::cuda::{DmabufMapping, Gpu, Pointer, Properties};
use persica_kernel_shim::topology::{Distance, Sysfs};
use persica_kernel_shim::verbs::{self, Access, Atomics, Options, Registration};

use super::Purpose;
use crate::Settings;
use crate::memory::{Flush, Storage};
use crate::transport::verbs::nic::Rails;

/// The driver's attribute speaks only of writes into the GPU. Before Hopper, and where the host's link to the GPU is
/// not the NICs' PCIe path, a later write to host memory can overtake them all the same.
pub(crate) fn flush_for(gpu: &Properties, settings: &Settings) -> Flush {
    if settings.always_flush || !gpu.writes_ordered {
        Flush::Always
    } else if gpu.compute_capability < (9, 0) || gpu.c2c {
        Flush::BeforeHostWrites
    } else {
        Flush::Never
    }
}

/// Whether the NICs may add to signals in GPU memory.
pub(super) fn has_atomics(nic: &Rails) -> bool {
    nic.iter().all(|nic| nic.device.limits().atomics != Atomics::None)
}

/// Says how the NICs reach the memory, or why they do not.
pub(super) fn register(
    gpu: &Gpu,
    storage: &mut Storage,
    pointer: &Pointer,
    purpose: Purpose,
    nic: &Rails,
) -> Result<&'static str, String> {
    // Registering managed memory can succeed, but pins pages on the host.
    if pointer.managed || !pointer.rdma_capable {
        return Err(
            "CUDA does not offer this kind of memory to a NIC; cuMemAlloc gives one that it does".into()
        );
    }
    // A signal is strictly ordered, so that it lands after the data, which need not be.
    let is_signals = purpose == Purpose::Signals;
    let options = Options {
        access: Access::Remote,
        atomics: is_signals && has_atomics(nic),
        relaxed_ordering: !is_signals,
    };
    let how = match register_dmabuf(gpu, storage, options, nic) {
        Ok(()) => "registered by dma-buf",
        // Several modules offer peer memory, and a container may hide them all, so the attempt decides.
        Err(no_dmabuf) => match storage.register(nic, options) {
            Ok(()) => "registered through nvidia-peermem",
            Err(error) => {
                let advice = match Sysfs::system().peermem_loaded() {
                    true => "`nvidia-smi -q` shows whether the GPU's BAR1 is full",
                    false => "try `modprobe nvidia-peermem`",
                };
                return Err(format!("no dma-buf ({no_dmabuf}) and no nvidia-peermem ({error}; {advice})"));
            }
        },
    };
    nic.check_reach_of_gpu(storage, gpu.ordinal()).inspect_err(|_| storage.deregister()).map(|()| how)
}

fn register_dmabuf(gpu: &Gpu, storage: &mut Storage, options: Options, nic: &Rails) -> Result<(), String> {
    if !gpu.properties().dmabuf {
        return Err("the GPU's driver has none: it needs NVIDIA's open kernel modules".into());
    }
    if let Some(nic) = nic.iter().find(|nic| !nic.device.supports_dmabuf()) {
        return Err(format!("{} cannot register one", nic.device.name()));
    }
    let (start, len) = (storage.address(), storage.len().max(1));
    let (file, offset) = gpu.export_dmabuf(start, len).map_err(|error| error.to_string())?;
    let by_pcie = (nic.iter().any(|nic| has_data_direct(gpu, &nic.device)))
        .then(|| gpu.export_dmabuf_as(start, len, DmabufMapping::Pcie).ok())
        .flatten();
    let registered = storage.register_with(nic, |device, address, len| {
        let offset = offset + (address - start);
        let data_direct = by_pcie.as_ref().filter(|_| has_data_direct(gpu, device)).and_then(|(file, _)| {
            Registration::data_direct(device, file.as_fd(), offset, len, address, options).ok()
        });
        data_direct
            .map_or_else(|| Registration::dmabuf(device, file.as_fd(), offset, len, address, options), Ok)
    });
    registered.map_err(|error| error.to_string())
}

/// Whether the NIC has a DMA engine of its own on the GPU's PCIe switch. Its usual one would go through the host.
fn has_data_direct(gpu: &Gpu, nic: &verbs::Device) -> bool {
    let sysfs = Sysfs::system();
    let worker = nic.data_direct_path().and_then(|path| sysfs.pci_location(path.file_name()?.to_str()?));
    let places = worker.zip(sysfs.pci_location(&gpu.properties().pci_address));
    places.is_some_and(|(worker, gpu)| worker.distance(&gpu) == Distance::SameSwitch)
}
