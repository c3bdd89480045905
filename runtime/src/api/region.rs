//! Registered host or GPU memory.

use std::ops::{Bound, RangeBounds};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use persica_kernel_shim::protection::{self, Protection};
use persica_kernel_shim::{Window, cuda};

use super::gpus::PATIENCE;
use crate::api::handle;
use crate::api::runtime::Runtime;
use crate::control::RegionName;
use crate::gpu::{Device, Purpose};
use crate::memory::{Cursor, Extent, Registrar, SharedPages, Storage, Usage, Writers};
use crate::worker::Keeper;
use crate::{Block, Error, Handle, LocalBlock, Result, Signal, twin};

/// Where a region lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Memory {
    /// In the host's memory.
    Host,
    /// On the GPU with this CUDA ordinal, usually [`Job::local_gpu`](crate::Job::local_gpu).
    Gpu(usize),
}

/// Memory that other ranks can read and write at any time, so it is only ever copied or viewed atomically.
///
/// Copies are plain ones. Two that touch the same bytes at once, one of them writing, are a data race even in safe
/// Rust, as with any shared mapping: order them with a signal, a flush or a barrier.
///
/// Dropping a region retires it: its handles go stale, operations under way complete, and then the memory
/// is freed. The drop of an [`Endpoint`](crate::Endpoint)'s region does not wait for that.
pub struct Region {
    // Before the lease, whose drop waits until nothing holds the storage.
    storage: Arc<Storage>,
    memory: Memory,
    /// For the signals and heaps of a team: the other members, from which waits expect their signals.
    pub(crate) senders: Option<Box<[usize]>>,
    lease: Lease,
}

struct Lease {
    runtime: Arc<Runtime>,
    number: u64,
    patience: Option<Duration>,
    is_of_endpoint: bool,
    keeper: Option<Keeper>,
    twin: OnceLock<u64>,
}

/// A range of a local region: the source of a put, or the destination of a get.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    pub(crate) region: &'a Region,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

impl Region {
    pub(crate) fn allocate(runtime: &Arc<Runtime>, len: usize, memory: Memory) -> Result<Self> {
        Self::allocate_with(runtime, len, memory, 1, Writers::AnyRank)
    }

    /// The `alignment` is only a wish on a GPU, whose driver chooses.
    pub(crate) fn allocate_with(
        runtime: &Arc<Runtime>,
        len: usize,
        memory: Memory,
        alignment: usize,
        writers: Writers,
    ) -> Result<Self> {
        runtime.check_process()?;
        let overdue = runtime.progress.peek().reclaim_overdue();
        drop(overdue);
        let mut storage = match memory {
            Memory::Gpu(ordinal) => runtime.allocate_on_gpu(ordinal, len, Purpose::Data)?,
            Memory::Host => Storage::shared(
                SharedPages::zeroed(len, alignment)
                    .map_err(|error| Error::io(format!("allocate {len} bytes of host memory"), &error))?,
            ),
        };
        storage.writers = writers;
        Self::new(runtime, storage, memory, Some(PATIENCE))
    }

    pub(crate) fn of_gpu_signals(runtime: &Arc<Runtime>, len: usize, gpu: usize) -> Result<Self> {
        Self::new(
            runtime,
            runtime.allocate_on_gpu(gpu, len, Purpose::Signals)?,
            Memory::Gpu(gpu),
            Some(PATIENCE),
        )
    }

    pub(crate) fn adopt(runtime: &Arc<Runtime>, bytes: Vec<u8>) -> Result<Self> {
        Self::new(runtime, Storage::vector(bytes), Memory::Host, Some(PATIENCE))
    }

    /// # Safety
    /// As for [`Job::register_raw`](crate::Job::register_raw).
    #[allow(unsafe_code)]
    pub(crate) unsafe fn borrow(
        runtime: &Arc<Runtime>,
        start: *const u8,
        len: usize,
        memory: Memory,
        writers: Writers,
    ) -> Result<Self> {
        check_range(start, len)?;
        runtime.check_process()?;
        if memory == Memory::Host {
            check_host_memory(runtime, start, len, writers)?;
        }
        let address = start.expose_provenance() as u64;
        let gpu = if let Memory::Gpu(ordinal) = memory { Some(ordinal) } else { None };
        // SAFETY: with no limit on its patience, the region's drop outlasts the storage.
        let mut storage = unsafe { Storage::borrowed(address, len, gpu) };
        storage.writers = writers;
        if let Some(gpu) = gpu {
            runtime.gpu(gpu)?.expose(&mut storage, runtime.nic.as_ref(), &runtime.settings)?;
        }
        Self::new(runtime, storage, memory, None)
    }

    /// # Safety
    /// As for [`Job::share_static`](crate::Job::share_static).
    #[allow(unsafe_code)]
    pub(crate) unsafe fn of_static(runtime: &Arc<Runtime>, start: *mut u8, len: usize) -> Result<Self> {
        runtime.check_process()?;
        check_range(start, len)?;
        check_host_memory(runtime, start, len, Writers::AnyRank)?;
        // SAFETY: the caller's promise.
        let storage = unsafe { Storage::shared_static(Window::from_raw(start, len)) };
        let refused = |error| Error::io(format!("share the {len} bytes at {start:p}"), &error);
        Self::new(runtime, storage.map_err(refused)?, Memory::Host, Some(PATIENCE))
    }

    fn new(
        runtime: &Arc<Runtime>,
        mut storage: Storage,
        memory: Memory,
        patience: Option<Duration>,
    ) -> Result<Self> {
        runtime.check_process()?;
        // Whether an empty range can be registered depends on the NIC, and no byte needs it.
        if let (Memory::Host, Ok(nic), 1..) = (memory, &runtime.nic, storage.len()) {
            let action = format!("register {} bytes with {nic}", storage.len());
            let usage = if storage.is_writable() { Usage::Data } else { Usage::Constant };
            nic.register_host(&mut storage, usage).map_err(|cause| Error::system(action, cause))?;
        }
        let storage = Arc::new(storage);
        let number = runtime.progress.peek().add_region(&storage)?;
        Ok(Self {
            storage,
            memory,
            senders: None,
            lease: Lease {
                runtime: Arc::clone(runtime),
                number,
                patience,
                is_of_endpoint: false,
                keeper: None,
                twin: OnceLock::new(),
            },
        })
    }

    pub(crate) fn of_endpoint(mut self) -> Self {
        self.lease.is_of_endpoint = true;
        self
    }

    /// Has the region hold `owner`, such as the object whose memory it is, until nobody can touch that memory any more.
    /// Any thread may then drop it.
    #[must_use]
    pub fn holding(mut self, owner: impl Send + Sync + 'static) -> Self {
        self.lease.keeper = Some(Box::new((self.lease.keeper.take(), owner)));
        self
    }

    /// The number by which errors and [events](crate::Event::Released) name it. No other region of its job's rank or
    /// of its endpoint has it.
    pub fn id(&self) -> u64 {
        self.lease.number
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.storage.len()
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the region lives.
    pub fn memory(&self) -> Memory {
        self.memory
    }

    /// The first byte, for kernels and for code that synchronises by signals. On a GPU, the device pointer.
    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.storage.address() as usize)
    }

    /// The bytes that name this region to [`Job::attach`](crate::Job::attach) or [`Peer::attach`](crate::Peer::attach).
    /// They may travel any way.
    pub fn handle(&self) -> [u8; Handle::LEN] {
        handle::encode(&self.runtime().directory, self.name())
    }

    /// The bytes in `range`. The operation that is given the span checks it.
    #[inline]
    pub fn span(&self, range: impl RangeBounds<usize>) -> Span<'_> {
        let offset = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len().max(offset),
        };
        // A range that runs backwards wraps to a length that fits no region.
        Span { region: self, offset, len: end.wrapping_sub(offset) }
    }

    /// The bytes of `block`. The operation that is given them checks them.
    #[inline]
    pub fn block(&self, block: Block) -> LocalBlock<'_> {
        LocalBlock { region: self, block }
    }

    /// The twin of the place `offset` bytes into the region, for kernels.
    pub fn twin(&self, offset: usize) -> twin::Region {
        let name = || self.runtime().name_twin(|worker| worker.twin_of_region(self.lease.number));
        twin::Region { id: *self.lease.twin.get_or_init(name), offset: offset as u64 }
    }

    /// Copies the bytes at `offset` into `into`.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.runtime().check_process()?;
        let span = Span { region: self, offset, len: into.len() };
        let Some(window) = span.window()? else {
            return self.device()?.read(&span.extent()?, into);
        };
        window.read(into);
        Ok(())
    }

    /// Copies `bytes` to `offset`. They are in place when this returns.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.runtime().check_process()?;
        self.check_writable()?;
        let span = Span { region: self, offset, len: bytes.len() };
        let Some(window) = span.window()? else {
            return self.device()?.write(bytes, &span.extent()?);
        };
        window.write(bytes);
        self.runtime().progress.ring_alarm();
        Ok(())
    }

    /// An atomic view of the aligned 64-bit word at `offset` of a host region.
    #[inline]
    pub fn word(&self, offset: usize) -> Result<&AtomicU64> {
        self.check_writable()?;
        let window = Span { region: self, offset, len: size_of::<u64>() }.window()?;
        window
            .ok_or_else(Error::word_on_gpu)?
            .word(0)
            .ok_or(Error::Misaligned { offset, len: size_of::<u64>() })
    }

    /// The aligned 64-bit word at `offset` of a host region, as a signal to wait on.
    #[inline]
    pub fn signal(&self, offset: usize) -> Result<Signal<'_>> {
        Ok(Signal::new(self, offset, Some(self.word(offset)?)))
    }

    /// The GPU that holds a region of GPU memory.
    pub(crate) fn device(&self) -> Result<Arc<Device>> {
        self.runtime().gpu(self.storage.gpu().unwrap_or_default())
    }

    pub(crate) fn name(&self) -> RegionName {
        RegionName::of(self.lease.number, &self.storage)
    }

    pub(crate) fn extent(&self, at: Cursor, len: usize) -> Result<Extent> {
        Extent::new(&self.storage, at, len)
            .ok_or_else(|| Span { region: self, offset: at.start, len }.out_of_range())
    }

    #[inline]
    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    pub(crate) fn shared_storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    #[inline]
    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.lease.runtime
    }

    /// For a call of this rank that writes the region.
    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        match self.storage.is_writable() {
            true => Ok(()),
            false => Err(self.name().refuse_write(self.runtime().me)),
        }
    }

    #[inline]
    pub(crate) fn check_job(&self, runtime: &Arc<Runtime>) -> Result<()> {
        runtime.check_process()?;
        if Arc::ptr_eq(self.runtime(), runtime) { Ok(()) } else { Err(Error::of_another_job("region")) }
    }
}

fn check_range(start: *const u8, len: usize) -> Result<()> {
    if start.is_null() || start.addr().checked_add(len).is_none() {
        return Err(Error::invalid(format!("{len} bytes at {start:p} cannot be memory")));
    }
    Ok(())
}

/// Another rank's first operation on memory that is not what its owner says would crash the owner.
fn check_host_memory(runtime: &Runtime, start: *const u8, len: usize, writers: Writers) -> Result<()> {
    let needed = if writers == Writers::Nobody { Protection::Read } else { Protection::Write };
    if runtime.mappings.surely_allow(start.addr(), len, needed) {
        return Ok(());
    }
    let Some((address, found)) = protection::first_lacking(start.addr(), len, needed) else { return Ok(()) };
    let gpu =
        cuda::is_initialised().then(|| cuda::ordinal_of_address(address as u64).ok()).flatten().flatten();
    let problem = match (gpu, found) {
        (Some(gpu), _) => format!("is memory of GPU {gpu}. Register it as that"),
        (None, Protection::Read) => "is read-only. Register it as that".into(),
        (None, _) => "is not mapped, or cannot be read".into(),
    };
    Err(Error::invalid(format!(
        "cannot register {len} bytes at {start:p} as host memory: the byte at {address:#x} {problem}"
    )))
}

impl<'a> Span<'a> {
    #[cold]
    fn out_of_range(self) -> Error {
        let rank = self.region.runtime().me;
        Error::OutOfRange { rank, offset: self.offset, len: self.len, region_len: self.region.len() }
    }

    /// The checked bytes, or `None` if they are on a GPU.
    #[inline]
    pub(crate) fn window(self) -> Result<Option<Window<'a>>> {
        if self.offset > self.region.len() || self.len > self.region.len() - self.offset {
            return Err(self.out_of_range());
        }
        Ok(self.region.storage.window().and_then(|window| window.part(self.offset, self.len)))
    }

    pub(crate) fn extent(self) -> Result<Extent> {
        self.region.extent(Cursor::dense(self.offset), self.len)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.runtime.is_inherited() {
            return;
        }
        let progress = &self.runtime.progress;
        progress.post(|worker| worker.retire(self.number));
        if let Some(&twin) = self.twin.get() {
            progress.enter().forget_twin(twin);
            self.runtime.wait_for_erasure(twin);
        }
        if self.is_of_endpoint {
            let release = progress.post(|worker| worker.release_when_free(self.number, self.keeper.take()));
            return release.map_or((), |release| progress.post(release.finish()));
        }
        // The memory is freed here, outside the worker's lock.
        let awaited = || format!("the ranks that have attached region {} to let go of it", self.number);
        match progress.wait(self.patience, awaited, |worker| worker.reclaim(self.number)) {
            // Freeing waits for the GPU's kernels anyway.
            Some(storage) if storage.on_gpu() && self.patience.is_some() => {
                drop(storage);
                self.runtime.close_mappings();
            }
            Some(_) => {}
            None => progress.peek().reclaim_later(self.number),
        }
    }
}

impl std::fmt::Debug for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Region").field("len", &self.len()).field("memory", &self.memory).finish()
    }
}
