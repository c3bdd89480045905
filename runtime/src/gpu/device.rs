//! This rank's GPU, and everything that is asked of CUDA on the caller's own thread.

#![allow(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsFd;
use std::sync::{Arc, LazyLock};

use persica_kernel_shim::Window;
use persica_kernel_shim::cuda::{
    self, DeviceMemory, Gpu, IpcHandle, IpcMapping, Kernel, Module, Pointer, Stream,
};
use persica_kernel_shim::topology::{Location, Sysfs};
use persica_kernel_shim::verbs::{Access, Registration};

use super::mailbox::Request;
use super::{Mailbox, Staging};
use crate::base::settings::GpuPath;
use crate::memory::{Extent, GpuFacts, IpcExport, Storage};
use crate::transport::verbs::nic::Rails;
use crate::{Error, Result, Settings, twin};

pub(crate) const STAGED_BY_SETTING: &str = "PERSICA_GPU_PATH is staged";

/// The GPU that a rank uses unless it names another.
pub(crate) fn local_ordinal(settings: &Settings, local_rank: usize) -> Result<usize> {
    let count = device_count(settings.gpu.unwrap_or(0))?;
    Ok(settings.gpu.unwrap_or(local_rank % count))
}

pub(crate) fn location(settings: &Settings, local_rank: usize) -> Option<Location> {
    let ordinal = local_ordinal(settings, local_rank).ok()?;
    Sysfs::system().pci_location(&cuda::properties(ordinal).ok()?.pci_address)
}

/// How many GPUs there are, provided that `gpu` is one of them.
fn device_count(gpu: usize) -> Result<usize> {
    let count = cuda::device_count().map_err(|error| Error::NoGpu { gpu, reason: error.to_string() })?;
    if gpu >= count {
        return Err(Error::NoGpu { gpu, reason: format!("this process sees {count} GPUs, numbered from 0") });
    }
    Ok(count)
}

/// Tells processes apart, which their ids do not across containers.
fn process_token() -> u64 {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SEED.hash_one(std::process::id())
}

pub(crate) struct Device {
    gpu: Arc<Gpu>,
    /// For the caller's own reads and writes of a region.
    stream: Stream,
    mailbox: Arc<Mailbox>,
    stream_call: Kernel,
}

/// The parameter of `persica_stream_call`.
#[repr(C)]
struct StreamCall(twin::Stream, Request);

impl Device {
    pub(crate) fn open(ordinal: usize, nic: Option<&Rails>) -> Result<(Self, Staging)> {
        device_count(ordinal)?;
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
        let (stream, mailbox) =
            (Stream::new(&gpu).map_err(unusable)?, Arc::new(Mailbox::new(&gpu).map_err(unusable)?));
        let staging = Staging::start(&gpu, nic, &mailbox, drain)?;
        Ok((Self { gpu, stream, mailbox, stream_call }, staging))
    }

    pub(crate) fn mailbox(&self) -> &Arc<Mailbox> {
        &self.mailbox
    }

    pub(crate) fn new_stream(&self) -> Result<Stream> {
        Stream::new(&self.gpu).map_err(|error| Error::system("create a CUDA stream", error))
    }

    /// # Safety
    /// As for [`Job::stream_from_raw`](crate::Job::stream_from_raw).
    pub(crate) unsafe fn borrow_stream(&self, raw: *mut std::ffi::c_void) -> Stream {
        // SAFETY: the caller's promise is passed on.
        unsafe { Stream::borrowed(&self.gpu, raw) }
    }

    pub(crate) fn enqueue(&self, stream: &Stream, twin: twin::Stream, request: Request) -> Result<()> {
        // SAFETY: that is the kernel's parameter. It uses the mailbox, whose freeing waits for kernels, and
        // what the engine holds for published copies.
        unsafe { self.stream_call.launch(stream, 1, super::THREADS, &StreamCall(twin, request)) }
            .map_err(|error| Error::system("enqueue work on a CUDA stream", error))
    }

    pub(crate) fn ordinal(&self) -> usize {
        self.gpu.ordinal()
    }

    pub(crate) fn allocate(&self, len: usize) -> Result<Storage> {
        let memory = DeviceMemory::zeroed(&self.gpu, len).map_err(|error| {
            Error::system(format!("allocate {len} bytes on GPU {}", self.ordinal()), error)
        })?;
        Ok(Storage::device(memory, len))
    }

    /// Checks that `storage` is memory of this GPU, and opens every direct way to it that there is.
    pub(crate) fn expose(
        &self,
        storage: &mut Storage,
        nic: Result<&Rails, &String>,
        settings: &Settings,
    ) -> Result<()> {
        let (address, len, ordinal) = (storage.address(), storage.len(), self.ordinal());
        let pointer = cuda::describe(address, len.max(1))
            .map_err(|error| Error::system(format!("look up the GPU address {address:#x}"), error))?
            .filter(|pointer| pointer.ordinal == ordinal)
            .ok_or_else(|| {
                Error::invalid(format!("the {len} bytes at {address:#x} are not memory of GPU {ordinal}"))
            })?;
        // Otherwise a synchronous copy of the caller's can return before it has landed, and overwrite ours.
        if let Err(error) = self.gpu.set_sync_memops(address) {
            tracing::debug!(%error, "copies to this memory are not made synchronous");
        }
        let (ipc, registered) = if settings.gpu_path == GpuPath::Staged {
            (Err(STAGED_BY_SETTING.into()), STAGED_BY_SETTING.into())
        } else {
            let registered = nic.map_or_else(String::clone, |nic| {
                self.register(storage, &pointer, nic)
                    .map_or_else(|reason| warn_of_staging(len, reason), String::from)
            });
            (self.export(address, &pointer), registered)
        };
        let needs_flush = settings.always_flush || !self.gpu.properties().writes_ordered;
        storage.facts = Some(GpuFacts { needs_flush, ipc, registered });
        Ok(())
    }

    /// Says how the NIC reaches the memory, or why it does not.
    fn register(
        &self,
        storage: &mut Storage,
        pointer: &Pointer,
        nic: &Rails,
    ) -> Result<&'static str, String> {
        // Registering managed memory can succeed, but pins pages on the host.
        if pointer.managed || !pointer.rdma_capable {
            return Err(
                "CUDA does not offer this kind of memory to a NIC; cuMemAlloc gives one that it does".into(),
            );
        }
        let how = match self.register_dmabuf(storage, nic) {
            Ok(()) => "registered by dma-buf",
            // Several modules offer peer memory, and a container may hide them all, so the attempt decides.
            Err(no_dmabuf) => match storage.register(nic, Access::Remote) {
                Ok(()) => "registered through nvidia-peermem",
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
        nic.check_reach_of_gpu(storage).inspect_err(|_| storage.deregister()).map(|()| how)
    }

    fn register_dmabuf(&self, storage: &mut Storage, nic: &Rails) -> Result<(), String> {
        if !self.gpu.properties().dmabuf {
            return Err("the GPU's driver has none: it needs NVIDIA's open kernel modules".into());
        }
        if let Some(nic) = nic.iter().find(|nic| !nic.device.supports_dmabuf()) {
            return Err(format!("{} cannot register one", nic.device.name()));
        }
        let (start, len) = (storage.address(), storage.len().max(1));
        let (file, offset) = self.gpu.export_dmabuf(start, len).map_err(|error| error.to_string())?;
        let registered = storage.register_with(nic, |device, address, len| {
            Registration::dmabuf(
                device,
                file.as_fd(),
                offset + (address - start),
                len,
                address,
                Access::Remote,
            )
        });
        registered.map_err(|error| error.to_string())
    }

    fn export(&self, address: u64, pointer: &Pointer) -> Result<IpcExport, String> {
        if !pointer.ipc_capable {
            return Err("CUDA IPC shares only memory from cuMemAlloc".into());
        }
        let (handle, offset) = self.gpu.export_ipc(address).map_err(|error| error.to_string())?;
        Ok(IpcExport {
            handle: handle.0.to_vec(),
            offset,
            process: process_token(),
            address,
            ordinal: self.ordinal(),
        })
    }

    /// Maps another rank's memory, or says why not.
    pub(crate) fn import(&self, export: &IpcExport, len: usize) -> Result<Storage, String> {
        if export.process == process_token() {
            // Peer access is the program's to turn on: it would change every allocation of the process.
            let is_reached = export.ordinal == self.ordinal();
            return is_reached
                .then(|| Storage::imported(export, None, len))
                .ok_or_else(|| "the ranks share a process, but not a GPU".into());
        }
        let handle =
            IpcHandle(export.handle.as_slice().try_into().map_err(|_| "the CUDA IPC handle is damaged")?);
        let mapping =
            IpcMapping::open(&self.gpu, &handle).map_err(|error| warn_of_staging(len, error.to_string()))?;
        Ok(Storage::imported(export, Some(mapping), len))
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
}

/// A slow path is never silent, but a program with a thousand regions is not told a thousand times.
fn warn_of_staging(len: usize, reason: String) -> String {
    static LAST: parking_lot::Mutex<String> = parking_lot::Mutex::new(String::new());
    if std::mem::replace(&mut *LAST.lock(), reason.clone()) != reason {
        tracing::warn!("{len} bytes of GPU memory will be staged through the host: {reason}");
    }
    reason
}
