//! Registers host and GPU memory with all of a rank's rails, since any of them can be a link's first.

#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::sync::Arc;

use persica_kernel_shim::cuda::{DmabufMapping, Gpu};
use persica_kernel_shim::topology::{Distance, Sysfs};
use persica_kernel_shim::verbs::{self, Access, Atomics, Device, Options, Registration, Remote};

use super::Rails;
use super::choice::far_rails;
use crate::memory::{Registrar, Storage, Usage};
use crate::transport::verbs::keys::{Keys, Pieces};

/// The memory regions, in the sense of verbs, that cover one [`Storage`].
pub(in crate::transport::verbs) struct MemoryRegions {
    pub(in crate::transport::verbs) local_keys: Keys,
    pub(in crate::transport::verbs) remote_keys: Keys,
    pub(in crate::transport::verbs) takes_atomics: bool,
    /// A bit for each rail that long transfers avoid.
    pub(in crate::transport::verbs) far_rails: u8,
    _registrations: Vec<Registration>,
}

impl MemoryRegions {
    #[inline]
    pub(in crate::transport::verbs) fn of(storage: &Storage) -> Option<&Self> {
        storage.registration()?.downcast_ref()
    }
}

impl Registrar for Rails {
    fn register_host(&self, storage: &mut Storage, usage: Usage) -> Result<(), String> {
        let access = match usage {
            Usage::Local => Access::Local,
            Usage::Constant => Access::ReadOnly,
            Usage::Data | Usage::Signals => Access::Remote,
        };
        let regions = self.register_by_address(storage, access.into()).map_err(|error| match self.len() {
            1 => error.to_string(),
            rails => {
                format!("{error}. Each of {rails} rails pins the memory again: PERSICA_RAILS=1 needs least")
            }
        })?;
        storage.set_registration(Box::new(regions));
        Ok(())
    }

    fn register_gpu(&self, storage: &mut Storage, gpu: &Gpu, usage: Usage) -> Result<&'static str, String> {
        let is_signals = usage == Usage::Signals;
        let has_atomics = self.iter().all(|nic| nic.device.limits().atomics != Atomics::None);
        let options = Options {
            access: Access::Remote,
            atomics: is_signals && has_atomics,
            relaxed_ordering: !is_signals,
        };
        let (regions, how) = match self.register_dmabuf(storage, gpu, options) {
            Ok(regions) => (regions, "registered by dma-buf"),
            // Several modules offer peer memory, and a container may hide them all, so the attempt decides.
            Err(no_dmabuf) => match self.register_by_address(storage, options) {
                Ok(regions) => (regions, "registered through nvidia-peermem"),
                Err(error) => {
                    let advice = match Sysfs::system().peermem_loaded() {
                        true => "`nvidia-smi -q` shows whether the GPU's BAR1 is full",
                        false => "try `modprobe nvidia-peermem`",
                    };
                    return Err(format!(
                        "no dma-buf ({no_dmabuf}) and no nvidia-peermem ({error}; {advice})"
                    ));
                }
            },
        };
        self.check_reach_of_gpu(&regions, storage.address(), gpu.ordinal())?;
        let far_rails = far_rails(self, &gpu.properties().pci_address);
        storage.set_registration(Box::new(MemoryRegions { far_rails, ..regions }));
        Ok(how)
    }
}

impl Rails {
    /// For host memory, or GPU memory through nvidia-peermem.
    fn register_by_address(&self, storage: &Storage, options: Options) -> verbs::Result<MemoryRegions> {
        // SAFETY: the callers drop the result or give it to the storage, which drops it before the memory.
        self.register_pieces(storage, options, |device, address, len| unsafe {
            Registration::new(device, address, len, options)
        })
    }

    fn register_dmabuf(
        &self,
        storage: &Storage,
        gpu: &Gpu,
        options: Options,
    ) -> Result<MemoryRegions, String> {
        if !gpu.properties().dmabuf {
            return Err("the GPU's driver has none: it needs NVIDIA's open kernel modules".into());
        }
        if let Some(nic) = self.iter().find(|nic| !nic.device.supports_dmabuf()) {
            return Err(format!("{} cannot register one", nic.device.name()));
        }
        let (start, len) = (storage.address(), storage.len().max(1));
        let (file, offset) = gpu.export_dmabuf(start, len).map_err(|error| error.to_string())?;
        let by_pcie = (self.iter().any(|nic| has_data_direct(gpu, &nic.device)))
            .then(|| gpu.export_dmabuf_as(start, len, DmabufMapping::Pcie).ok())
            .flatten();
        let regions = self.register_pieces(storage, options, |device, address, len| {
            let offset = offset + (address - start);
            let data_direct =
                by_pcie.as_ref().filter(|_| has_data_direct(gpu, device)).and_then(|(file, _)| {
                    Registration::data_direct(device, file.as_fd(), offset, len, address, options).ok()
                });
            data_direct
                .map_or_else(|| Registration::dmabuf(device, file.as_fd(), offset, len, address, options), Ok)
        });
        regions.map_err(|error| error.to_string())
    }

    /// Calls `register` with each rail's device, for the address and length of each piece.
    fn register_pieces(
        &self,
        storage: &Storage,
        options: Options,
        register: impl Fn(&Arc<Device>, u64, usize) -> verbs::Result<Registration>,
    ) -> verbs::Result<MemoryRegions> {
        // Not every NIC registers an empty range.
        let pieces = Pieces::new(storage.address(), storage.len().max(1), self.max_registration());
        let mut all = Vec::new();
        for (address, len) in pieces.iter() {
            for nic in self.iter() {
                all.push(register(&nic.device, address, len)?);
            }
        }
        let keys =
            |key: fn(&Registration) -> u32| Keys::new(pieces, self.len(), all.iter().map(key).collect());
        Ok(MemoryRegions {
            local_keys: keys(Registration::lkey),
            remote_keys: keys(Registration::rkey),
            takes_atomics: options.atomics,
            far_rails: 0,
            _registrations: all,
        })
    }

    /// The most bytes that every device registers at once. A device that reports 0 has no known limit.
    fn max_registration(&self) -> u64 {
        let limits = self.iter().map(|nic| nic.device.limits().max_mr_size);
        limits.filter(|&most| most > 0).min().unwrap_or(u64::MAX)
    }

    /// Whether transfers work on GPU memory that has just been registered. That depends on the way through
    /// PCIe and not on the address, so each port is tried once for a GPU.
    fn check_reach_of_gpu(&self, regions: &MemoryRegions, address: u64, gpu: usize) -> Result<(), String> {
        self.iter().enumerate().try_for_each(|(rail, nic)| {
            let Some((key, _)) = regions.remote_keys.at(rail, address) else { return Ok(()) };
            let try_it = || nic.try_gpu(Remote { address, key }, &self.settings);
            nic.reaches_gpu.lock().entry(gpu).or_insert_with(try_it).clone()
        })
    }
}

/// Whether the NIC has a DMA engine of its own on the GPU's PCIe switch. Its usual one would go through the host.
fn has_data_direct(gpu: &Gpu, nic: &Device) -> bool {
    let sysfs = Sysfs::system();
    let engine = nic.data_direct_path().and_then(|path| sysfs.pci_location(path.file_name()?.to_str()?));
    let places = engine.zip(sysfs.pci_location(&gpu.properties().pci_address));
    places.is_some_and(|(engine, gpu)| engine.distance(&gpu) == Distance::SameSwitch)
}
