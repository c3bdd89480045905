//! One of this rank's GPUs, and everything that is asked of CUDA on the caller's own thread.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use persica_kernel_shim::Window;
use persica_kernel_shim::cuda::{self, Gpu, Kernel, Module, Pointer, Properties, Stream};

use super::allocator::{self, Allocator};
use super::copier::Copier;
use super::layout::Request;
use super::team::TeamKernels;
use super::{Mailbox, Mapping, Staging, choice, sharing};
use crate::base::notice;
use crate::base::settings::GpuPath;
use crate::base::twin::Tag;
use crate::memory::{Export, Extent, Flush, GpuFacts, Registrar, Storage, Usage};
use crate::{Error, Result, Settings, twin};

pub(crate) const STAGED_BY_SETTING: &str = "PERSICA_GPU_PATH is staged";

/// So many blocks of a call on a stream fit a multiprocessor at once.
const BLOCKS_A_MULTIPROCESSOR: usize = 4;

/// What a region of GPU memory holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Data,
    Signals,
}

/// How many threads a call on a stream can keep busy.
#[derive(Clone, Copy)]
pub(crate) enum Width {
    Warp,
    Blocks(usize),
}

pub(crate) struct Device {
    gpu: Arc<Gpu>,
    /// For the caller's own reads and writes of a region.
    stream: Stream,
    mailbox: Arc<Mailbox>,
    stream_call: Kernel,
    /// How many launches of several blocks have been captured.
    captured: AtomicU64,
    team_kernels: OnceLock<Result<TeamKernels>>,
    allocator: Allocator,
    /// Whether the NICs take memory from `cuMemMap` where they refuse that from `cuMemAlloc`, once that is known.
    nics_need_mapped: OnceLock<bool>,
}

/// The parameter of `persica_stream_call`.
#[repr(C)]
pub(crate) struct StreamCall {
    pub(crate) stream: twin::Stream,
    pub(crate) request: Request,
    pub(crate) arrivals: twin::Region,
    pub(crate) count: u64,
    pub(crate) number: u64,
    pub(crate) ring: u64,
}

impl Device {
    /// Also gives the GPU's part of staging. With `needs_slots`, that has the slots, which serve every GPU.
    pub(crate) fn open(
        ordinal: usize,
        nic: Option<&impl Registrar>,
        needs_slots: bool,
    ) -> Result<(Self, Staging)> {
        choice::device_count(ordinal)?;
        let unusable = |error: cuda::Error| Error::NoGpu { gpu: ordinal, reason: error.to_string() };
        let gpu = Gpu::open(ordinal).map_err(unusable)?;
        // Loading a kernel later could wait for one that is waiting for it.
        let kernels = Module::load(&gpu, include_str!("../../kernels/runtime.ptx")).and_then(|module| {
            Ok((module.kernel(c"persica_drain")?, module.kernel(c"persica_stream_call")?))
        });
        let (drain, stream_call) = kernels.map_err(|error| {
            let needs = "They need compute capability 7.0, and a driver for CUDA 12 with its PTX compiler";
            Error::NoGpu {
                gpu: ordinal,
                reason: format!("Persica's kernels cannot be loaded: {error}. {needs}"),
            }
        })?;
        let stream = Stream::new(&gpu).map_err(unusable)?;
        let mailbox = Arc::new(Mailbox::new(&gpu).map_err(unusable)?);
        let slots = if needs_slots { Staging::pin_slots(&gpu, nic)? } else { Vec::new() };
        let staging = Staging::new(Copier::start(&gpu, &mailbox, drain)?, slots);
        let device = Self {
            gpu,
            stream,
            mailbox,
            stream_call,
            captured: AtomicU64::new(0),
            team_kernels: OnceLock::new(),
            allocator: Allocator::default(),
            nics_need_mapped: OnceLock::new(),
        };
        Ok((device, staging))
    }

    pub(crate) fn mailbox(&self) -> &Arc<Mailbox> {
        &self.mailbox
    }

    pub(crate) fn ordinal(&self) -> usize {
        self.gpu.ordinal()
    }

    /// Loads them on first use, which may wait for running kernels.
    pub(crate) fn team_kernels(&self) -> Result<TeamKernels> {
        self.team_kernels.get_or_init(|| TeamKernels::load(&self.gpu)).clone()
    }

    pub(crate) fn multiprocessors(&self) -> usize {
        self.gpu.properties().multiprocessors.max(1) as usize
    }

    /// Its calls get the next free place on the GPU, ahead of a compute kernel's pending blocks.
    pub(crate) fn new_stream(&self) -> Result<Stream> {
        Stream::with_highest_priority(&self.gpu).map_err(|error| Error::system("create a CUDA stream", error))
    }

    /// # Safety
    /// `raw` is null or a stream of this GPU's primary context, and outlives the result.
    pub(crate) unsafe fn borrow_stream(&self, raw: *mut std::ffi::c_void) -> Stream {
        // SAFETY: the caller's promise is passed on.
        unsafe { Stream::borrowed(&self.gpu, raw) }
    }

    /// The count of finished blocks for a launch that is being captured, unless all are taken. A graph may run beside
    /// its stream's other launches, and nobody says when it is destroyed.
    pub(crate) fn count_for_capture(&self) -> Option<u64> {
        let (taken, slots) = (self.captured.fetch_add(1, Ordering::Relaxed), Tag::SLOTS as u64);
        (taken < slots).then_some(slots + taken)
    }

    pub(crate) fn enqueue(&self, on: &Stream, call: &StreamCall, width: Width) -> Result<()> {
        let most = BLOCKS_A_MULTIPROCESSOR * self.multiprocessors();
        let (blocks, threads) = match width {
            Width::Warp => (1, 32),
            Width::Blocks(blocks) => (blocks.clamp(1, most) as u32, super::THREADS),
        };
        // SAFETY: that is the kernel's parameter. It uses the mailbox, whose freeing waits for kernels, and what the
        // worker holds for the table's entries and for published jobs.
        unsafe { self.stream_call.launch(on, blocks, threads, call) }
            .map_err(|error| Error::system("enqueue work on a CUDA stream", error))
    }

    /// Allocates `len` zeros, with every direct way to them that there is.
    pub(crate) fn allocate(
        &self,
        len: usize,
        purpose: Purpose,
        nic: Result<&impl Registrar, &String>,
        settings: &Settings,
    ) -> Result<Storage> {
        let allocate = |is_mapped: bool| {
            let storage = match is_mapped {
                true => allocator::allocate_mapped(&self.gpu, len),
                false => self.allocator.allocate(&self.gpu, len),
            };
            let action = || format!("allocate {len} bytes on GPU {}", self.ordinal());
            let mut storage = storage.map_err(|error| Error::system(action(), error))?;
            self.open_ways(&mut storage, purpose, nic, settings).map(|()| storage)
        };
        let mut storage = allocate(self.nics_need_mapped.get() == Some(&true))?;
        let wants_nic = nic.is_ok() && settings.gpu_path != GpuPath::Staged;
        if wants_nic && self.nics_need_mapped.get().is_none() {
            let better = (!storage.is_registered()).then(|| allocate(true).ok()).flatten();
            let better = better.filter(Storage::is_registered);
            self.nics_need_mapped.get_or_init(|| better.is_some());
            storage = better.unwrap_or(storage);
        }
        warn_if_unregistered(&storage, wants_nic);
        Ok(storage)
    }

    /// Checks that the caller's `storage` is memory of this GPU, and opens every direct way to it that there is.
    pub(crate) fn expose(
        &self,
        storage: &mut Storage,
        nic: Result<&impl Registrar, &String>,
        settings: &Settings,
    ) -> Result<()> {
        self.open_ways(storage, Purpose::Data, nic, settings)?;
        warn_if_unregistered(storage, nic.is_ok() && settings.gpu_path != GpuPath::Staged);
        Ok(())
    }

    fn open_ways(
        &self,
        storage: &mut Storage,
        purpose: Purpose,
        nic: Result<&impl Registrar, &String>,
        settings: &Settings,
    ) -> Result<()> {
        let pointer = self.describe(storage)?;
        // Otherwise a synchronous copy of the caller's can return before it has landed, and overwrite ours.
        if let Err(error) = self.gpu.set_sync_memops(storage.address()) {
            tracing::debug!(%error, "copies to this memory are not made synchronous");
        }
        let (export, registered) = if settings.gpu_path == GpuPath::Staged {
            (Err(STAGED_BY_SETTING.into()), STAGED_BY_SETTING.into())
        } else {
            let register = |nic| self.register(storage, &pointer, purpose, nic);
            let registered =
                nic.map_err(String::clone).and_then(register).map_or_else(|why| why, String::from);
            (sharing::export(&self.gpu, storage, &pointer), registered)
        };
        storage.facts = Some(GpuFacts {
            flush: flush_for(self.gpu.properties(), settings),
            export,
            registered,
            is_signals: purpose == Purpose::Signals,
        });
        Ok(())
    }

    /// Says how the NICs reach the memory, or why they do not.
    fn register(
        &self,
        storage: &mut Storage,
        pointer: &Pointer,
        purpose: Purpose,
        nic: &impl Registrar,
    ) -> Result<&'static str, String> {
        // Registering managed memory can succeed, but pins pages on the host.
        if pointer.managed || !pointer.rdma_capable {
            return Err(
                "CUDA does not offer this kind of memory to a NIC; cuMemAlloc gives one that it does".into(),
            );
        }
        let usage = if purpose == Purpose::Signals { Usage::Signals } else { Usage::Data };
        nic.register_gpu(storage, &self.gpu, usage)
    }

    fn describe(&self, storage: &Storage) -> Result<Pointer> {
        let (address, len, ordinal) = (storage.address(), storage.len(), self.ordinal());
        (self.gpu.describe(address, len.max(1)))
            .map_err(|error| Error::system(format!("look up the GPU address {address:#x}"), error))?
            .filter(|pointer| pointer.ordinal == ordinal)
            .ok_or_else(|| {
                Error::invalid(format!("the {len} bytes at {address:#x} are not memory of GPU {ordinal}"))
            })
    }

    /// Maps another rank's memory, or says why not.
    pub(crate) fn import(&self, export: &Export, files: &[OwnedFd], len: usize) -> Result<Mapping, String> {
        sharing::import(&self.gpu, export, files, len)
    }

    pub(crate) fn read(&self, from: &Extent, into: &mut [u8]) -> Result<()> {
        let into = Window::from(into);
        // SAFETY: both are borrowed for the whole call, and hold at least that many bytes.
        unsafe { self.copy(into.address(), from.address(), from.len().min(into.len())) }
    }

    pub(crate) fn write(&self, bytes: &[u8], to: &Extent) -> Result<()> {
        // SAFETY: as above. The slice is only read.
        unsafe {
            self.copy(to.address(), bytes.as_ptr().expose_provenance() as u64, to.len().min(bytes.len()))
        }
    }

    /// # Safety
    /// Both ranges are valid until this returns.
    pub(crate) unsafe fn copy(&self, to: u64, from: u64, len: usize) -> Result<()> {
        // SAFETY: the copy has finished when the stream has.
        let started = unsafe { self.stream.copy(to, from, len) };
        started
            .and(self.stream.synchronize())
            .map_err(|error| Error::system(format!("copy {len} bytes on GPU {}", self.ordinal()), error))
    }

    /// A slow path is never silent, but a program with a thousand regions is not told a thousand times.
    pub(crate) fn warn_of_staging(len: usize, reason: &str) {
        static TOLD: parking_lot::Mutex<BTreeSet<String>> = parking_lot::Mutex::new(BTreeSet::new());
        // Reasons that differ only in their sizes or addresses are one.
        let kind = || reason.replace(|it: char| it.is_ascii_hexdigit(), "");
        if reason != STAGED_BY_SETTING && TOLD.lock().insert(kind()) {
            notice::slower_path(format_args!(
                "{len} bytes of GPU memory will be staged through the host: {reason}"
            ));
        }
    }
}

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

fn warn_if_unregistered(storage: &Storage, wants_nic: bool) {
    if let Some(facts) = storage.facts.as_ref().filter(|_| wants_nic && !storage.is_registered()) {
        Device::warn_of_staging(storage.len(), &facts.registered);
    }
}
