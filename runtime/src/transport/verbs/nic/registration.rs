//! Registers host and GPU memory with all the rails that a rank employs, since any of them can be a link's first.
//!
//! At first those are its best ports. When a link needs a spare, all live memory is registered with that too.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use persica_kernel_shim::cuda::{DmabufMapping, Gpu};
use persica_kernel_shim::topology::{Distance, Sysfs};
use persica_kernel_shim::verbs::{self, Access, Atomics, Device, Options, Registration, Remote};

use super::gpu_flush::Flushable;
use super::nearest::{nearest, ports_of};
use super::{Choice, Nic, Rails};
use crate::gpu::flush_for;
use crate::memory::{Flush, Registrar, Storage, Usage};
use crate::transport::verbs::keys::{Keys, Pieces};

/// All that a rank has registered.
pub(super) struct Ledger {
    /// By address. The lock keeps their memory alive while a spare registers it.
    live: Mutex<BTreeMap<usize, Arc<Coverage>>>,
    /// A bit for each rail. It changes under that lock.
    employed: AtomicU8,
    best: usize,
    /// The rail that takes all peers' adds, since the atomics of two NICs are not atomic with each other.
    adder: OnceLock<usize>,
}

/// One stretch of memory, and its registrations.
struct Coverage {
    pieces: Pieces,
    usage: Usage,
    gpu: Option<usize>,
    rails: Box<[OnceLock<OnRail>]>,
}

struct OnRail {
    // First, since they read the registrations. There is one for each piece, or none.
    flushable: Vec<Flushable>,
    pieces: Vec<Registration>,
    how: &'static str,
}

/// The memory regions, in the sense of verbs, that cover one [`Storage`].
pub(in crate::transport::verbs) struct MemoryRegions {
    coverage: Arc<Coverage>,
    ledger: Arc<Ledger>,
    /// A bit for each rail that long transfers avoid.
    pub(in crate::transport::verbs) far_rails: u8,
}

impl Ledger {
    pub(super) fn new(best: usize) -> Self {
        let employed = AtomicU8::new((0..best).fold(0, |bits, rail| bits | 1 << rail));
        Self { live: Mutex::default(), employed, best, adder: OnceLock::new() }
    }

    pub(super) fn employs(&self, rail: usize) -> bool {
        self.employed.load(Ordering::Acquire) >> rail & 1 == 1
    }
}

impl MemoryRegions {
    #[inline]
    pub(in crate::transport::verbs) fn of(storage: &Storage) -> Option<&Self> {
        storage.registration()?.downcast_ref()
    }

    #[inline]
    fn on(&self, rail: usize) -> Option<&OnRail> {
        self.coverage.rails.get(rail)?.get()
    }

    /// The registration that has `address` on a rail, and for how many bytes at most it holds.
    #[inline]
    pub(in crate::transport::verbs) fn at(
        &self,
        rail: usize,
        address: u64,
    ) -> Option<(&Registration, usize)> {
        let (piece, run) = self.coverage.pieces.locate(address);
        Some((self.on(rail)?.pieces.get(piece)?, run))
    }

    /// The keys for a peer that reaches these rails, which are numbered afresh in this order.
    pub(in crate::transport::verbs) fn remote_keys(&self, rails: &[usize]) -> Option<Keys> {
        let pieces = self.coverage.pieces;
        let places = pieces.iter().flat_map(|(address, _)| rails.iter().map(move |&rail| (rail, address)));
        let keys: Option<_> = places.map(|(rail, address)| Some(self.at(rail, address)?.0.rkey())).collect();
        Some(Keys::new(pieces, rails.len(), keys?))
    }

    /// Whether a link that starts on `rail`, whose NIC has atomics, may add to this memory. The first rail takes the
    /// adds, unless the first link that could make any has had to start on a spare.
    pub(in crate::transport::verbs) fn takes_adds_on(&self, rail: usize) -> bool {
        let adder = || if rail < self.ledger.best { 0 } else { rail };
        self.coverage.usage == Usage::Signals && rail == *self.ledger.adder.get_or_init(adder)
    }

    /// Whether this rank flushes the memory's GPU when a message on `rail` asks for that.
    pub(in crate::transport::verbs) fn is_flushed_on(&self, rail: usize) -> bool {
        self.on(rail).is_some_and(|on_rail| on_rail.flushable.len() == on_rail.pieces.len())
    }
}

impl Drop for MemoryRegions {
    fn drop(&mut self) {
        self.ledger.live.lock().remove(&Arc::as_ptr(&self.coverage).addr());
    }
}

impl Registrar for Rails {
    fn register_host(&self, storage: &mut Storage, usage: Usage) -> Result<(), String> {
        let regions = self.register(storage, usage, None).map_err(|error| match self.ledger.best {
            1 => error,
            rails => {
                format!("{error}. Each of {rails} rails pins the memory again: PERSICA_RAILS=1 needs least")
            }
        })?;
        storage.set_registration(Box::new(regions));
        Ok(())
    }

    fn register_gpu(&self, storage: &mut Storage, gpu: &Gpu, usage: Usage) -> Result<&'static str, String> {
        let mut regions = self.register(storage, usage, Some(gpu))?;
        regions.far_rails = self.far_rails(gpu);
        let how = regions.on(0).map_or("", |first| first.how);
        storage.set_registration(Box::new(regions));
        Ok(how)
    }
}

impl Rails {
    /// Makes sure that all memory is registered with a rail, now and from now on.
    pub(crate) fn employ(&self, rail: usize) -> Result<(), String> {
        if self.ledger.employs(rail) {
            return Ok(());
        }
        let live = self.ledger.live.lock();
        let register = |coverage: &Arc<Coverage>| {
            let gpu = coverage.gpu.map(Gpu::open).transpose().map_err(|error| error.to_string())?;
            self.register_on(&self[rail], coverage, gpu.as_deref())
        };
        let lacking = || live.values().filter(|coverage| coverage.rails[rail].get().is_none());
        let all: Result<Vec<OnRail>, String> = lacking().map(register).collect();
        let all =
            all.map_err(|cause| format!("the spare {} cannot take the job's memory: {cause}", self[rail]))?;
        for (coverage, on_rail) in lacking().zip(all) {
            coverage.rails[rail].get_or_init(|| on_rail);
        }
        self.ledger.employed.fetch_or(1 << rail, Ordering::Release);
        Ok(())
    }

    fn register(&self, storage: &Storage, usage: Usage, gpu: Option<&Gpu>) -> Result<MemoryRegions, String> {
        let coverage = Arc::new(Coverage {
            // Not every NIC registers an empty range.
            pieces: Pieces::new(storage.address(), storage.len().max(1), self.max_registration()),
            usage,
            gpu: gpu.map(Gpu::ordinal),
            rails: self.iter().map(|_| OnceLock::new()).collect(),
        });
        let lacks = |&rail: &usize| self.ledger.employs(rail) && coverage.rails[rail].get().is_none();
        loop {
            // Pinning takes long, so it is done without the lock. A spare may be employed meanwhile.
            let mut live = self.ledger.live.lock();
            let Some(rail) = (0..self.len()).find(lacks) else {
                live.insert(Arc::as_ptr(&coverage).addr(), Arc::clone(&coverage));
                return Ok(MemoryRegions { coverage, ledger: Arc::clone(&self.ledger), far_rails: 0 });
            };
            drop(live);
            let on_rail = self.register_on(&self[rail], &coverage, gpu)?;
            coverage.rails[rail].get_or_init(|| on_rail);
        }
    }

    fn register_on(&self, nic: &Nic, coverage: &Coverage, gpu: Option<&Gpu>) -> Result<OnRail, String> {
        let &Coverage { pieces, usage, .. } = coverage;
        let options = Options {
            access: match usage {
                Usage::Local => Access::Local,
                Usage::Constant => Access::ReadOnly,
                Usage::Data | Usage::Signals => Access::Remote,
            },
            atomics: usage == Usage::Signals && nic.device.limits().atomics != Atomics::None,
            // A fence never counts on the order of writes to a GPU's data.
            relaxed_ordering: usage != Usage::Signals && (gpu.is_some() || !self.settings.strict_ordering),
        };
        let Some(gpu) = gpu else {
            let pieces = by_address(&nic.device, pieces, options).map_err(|error| error.to_string())?;
            return Ok(OnRail { flushable: Vec::new(), pieces, how: "" });
        };
        let (registrations, how) = on_gpu(&nic.device, pieces, gpu, options)?;
        let place =
            |((address, _), piece): ((u64, usize), &Registration)| Remote { address, key: piece.rkey() };
        let places = Vec::from_iter(pieces.iter().zip(&registrations).map(place));
        // Whether transfers work depends on the way through PCIe and not on the address, so one trial serves a GPU.
        let try_it = || nic.try_gpu(places[0], &self.settings);
        nic.reaches_gpu.lock().entry(gpu.ordinal()).or_insert_with(try_it).clone()?;
        let needs_flush = flush_for(gpu.properties(), &self.settings) != Flush::Never;
        let offer = |place| nic.offer_flushes(gpu.ordinal(), place, &self.settings);
        let flushable = places.into_iter().filter(|_| needs_flush).map_while(offer).collect();
        Ok(OnRail { flushable, pieces: registrations, how })
    }

    /// The most bytes that each of the best devices registers at once. One that reports 0 has no known limit.
    fn max_registration(&self) -> u64 {
        let best = self.iter().filter(|nic| nic.choice == Choice::Best);
        best.map(|nic| nic.device.limits().max_mr_size).filter(|&most| most > 0).min().unwrap_or(u64::MAX)
    }

    /// A bit for each rail that is further from the GPU than another is. A rank of one GPU has none, since its rails
    /// were chosen for that GPU or named by the user.
    fn far_rails(&self, gpu: &Gpu) -> u8 {
        let sysfs = Sysfs::system();
        let place = sysfs.pci_location(&gpu.properties().pci_address);
        let Some(place) = place.filter(|_| self.settings.gpus.len() > 1) else { return 0 };
        let near = nearest(&ports_of(self), |_| true, Some(&place), &[], &sysfs);
        near.into_iter().fold(u8::MAX, |bits, rail| bits & !(1 << rail))
    }
}

/// For host memory, or GPU memory through nvidia-peermem.
fn by_address(device: &Arc<Device>, pieces: Pieces, options: Options) -> verbs::Result<Vec<Registration>> {
    // SAFETY: the result is dropped or goes into a `Coverage`. That lives as long as its `MemoryRegions`, which the
    // storage drops before the memory.
    let register = |(address, len)| unsafe { Registration::new(device, address, len, options) };
    pieces.iter().map(register).collect()
}

/// Also says how the NIC reaches the memory.
fn on_gpu(
    device: &Arc<Device>,
    pieces: Pieces,
    gpu: &Gpu,
    options: Options,
) -> Result<(Vec<Registration>, &'static str), String> {
    let no_dmabuf = match by_dmabuf(device, pieces, gpu, options) {
        Ok(registrations) => return Ok((registrations, "registered by dma-buf")),
        Err(cause) => cause,
    };
    // Several modules offer peer memory, and a container may hide them all, so the attempt decides.
    by_address(device, pieces, options).map(|all| (all, "registered through nvidia-peermem")).map_err(
        |error| {
            let advice = match Sysfs::system().peermem_loaded() {
                true => "`nvidia-smi -q` shows whether the GPU's BAR1 is full",
                false => "try `modprobe nvidia-peermem`",
            };
            format!("no dma-buf ({no_dmabuf}) and no nvidia-peermem ({error}; {advice})")
        },
    )
}

fn by_dmabuf(
    device: &Arc<Device>,
    pieces: Pieces,
    gpu: &Gpu,
    options: Options,
) -> Result<Vec<Registration>, String> {
    if !gpu.properties().dmabuf {
        return Err("the GPU's driver has none: it needs NVIDIA's open kernel modules".into());
    }
    if !device.supports_dmabuf() {
        return Err(format!("{} cannot register one", device.name()));
    }
    let (start, len) = pieces.whole();
    let (file, offset) = gpu.export_dmabuf(start, len).map_err(|error| error.to_string())?;
    let by_pcie = has_data_direct(gpu, device).then(|| gpu.export_dmabuf_as(start, len, DmabufMapping::Pcie));
    let by_pcie = by_pcie.and_then(Result::ok);
    let register = |(address, len)| {
        let offset = offset + (address - start);
        let data_direct = by_pcie.as_ref().and_then(|(file, _)| {
            Registration::data_direct(device, file.as_fd(), offset, len, address, options).ok()
        });
        data_direct
            .map_or_else(|| Registration::dmabuf(device, file.as_fd(), offset, len, address, options), Ok)
    };
    pieces.iter().map(register).collect::<verbs::Result<_>>().map_err(|error| error.to_string())
}

/// Whether the NIC has a DMA engine of its own on the GPU's PCIe switch. Its usual one would go through the host.
fn has_data_direct(gpu: &Gpu, nic: &Device) -> bool {
    let sysfs = Sysfs::system();
    let engine = nic.data_direct_path().and_then(|path| sysfs.pci_location(path.file_name()?.to_str()?));
    let places = engine.zip(sysfs.pci_location(&gpu.properties().pci_address));
    places.is_some_and(|(engine, gpu)| engine.distance(&gpu) == Distance::SameSwitch)
}
