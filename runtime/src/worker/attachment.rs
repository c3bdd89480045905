//! The way to a region, chosen once from what its owner grants.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, RwLock};

use super::{Answer, Direction, ImportId, Worker};
use crate::base::atomic::Change;
use crate::base::notice;
use crate::base::party::Party;
use crate::base::settings::GpuPath;
use crate::base::signal::SPACING;
use crate::control::RegionName;
use crate::control::message::Way;
use crate::gpu::{Device, Rights, STAGED_BY_SETTING};
use crate::memory::{Accumulation, Alarm, Cursor, Export, Extent, SharedView, Storage};
use crate::protocol::{Operation, Reach, SHORT_PUT, Step, Target};
use crate::transport::RemoteRegion;
use crate::{Error, Result, Transport, Update};

pub(super) enum Access {
    Mapped(SharedView),
    Gpu(Box<GpuAccess>),
    Nic(RemoteRegion),
    Relay,
}

/// The worker owns a mapping, so that it can give it up while the handle lives on.
type Mapped = Result<(Weak<Storage>, Rights), String>;

/// GPU memory of this host, which each of this rank's GPUs maps when it first needs it.
pub(super) struct GpuAccess {
    export: Export,
    mappings: RwLock<BTreeMap<usize, Mapped>>,
    mapping: Mutex<()>,
}

pub(crate) struct Attachment {
    pub(crate) id: ImportId,
    pub(crate) name: RegionName,
    open: Arc<AtomicBool>,
    /// The same flag, or one that is never set. So refusing a write costs the others nothing.
    open_to_writes: Arc<AtomicBool>,
    pub(super) access: Access,
    /// The owner's.
    pub(crate) alarm: Alarm,
    skew: u8,
    is_gpu_signals: bool,
    transport: Transport,
    pub(super) reason: String,
    /// The id of its twin. The flag is set before the GPUs that have streams map it.
    twin: OnceLock<u64>,
    has_twin: AtomicBool,
}

impl Attachment {
    /// Maps host memory, and returns the descriptors of GPU memory for the worker to keep.
    pub(crate) fn new(
        gpu_path: GpuPath,
        id: ImportId,
        name: RegionName,
        open: Arc<AtomicBool>,
        answer: Answer,
    ) -> Result<(Self, Vec<OwnedFd>)> {
        let (Answer { grant, files, remote, transport, alarm }, rank) = (answer, id.rank);
        if grant.name != name {
            let problem = format!("it says {name:?}, and {} has {:?}", Party(rank), grant.name);
            return Err(Error::BadHandle { problem });
        }
        let mut chunks = Vec::new();
        let direct = match grant.way {
            Way::Relay => {
                // Between hosts, the owner has warned when it could not register the memory.
                if name.on_gpu && transport == Transport::Shm {
                    Device::warn_of_staging(name.len, &grant.reason);
                }
                Err(grant.reason.clone())
            }
            _ if name.on_gpu && gpu_path == GpuPath::Staged => Err(STAGED_BY_SETTING.into()),
            Way::File => (files.and_then(|mut files| files.pop().ok_or(std::io::ErrorKind::NotFound.into())))
                .and_then(|file| SharedView::map(file.as_fd(), name.len))
                .map(Access::Mapped)
                .map_err(|error| {
                    static FALL: notice::Once = notice::Once::new();
                    FALL.slower_path(format_args!(
                        "a region of {} is relayed and not mapped: {error}",
                        Party(rank)
                    ));
                    format!("its memfd cannot be mapped: {error}")
                }),
            Way::Gpu(export) => (files.map(|files| chunks = files))
                .map(|()| {
                    Access::Gpu(Box::new(GpuAccess {
                        export,
                        mappings: RwLock::default(),
                        mapping: Mutex::new(()),
                    }))
                })
                .map_err(|error| error.to_string())
                .inspect_err(|reason| Device::warn_of_staging(name.len, reason)),
            Way::Nic(_) => remote.map(Access::Nic).ok_or_else(|| "the link has no RDMA".into()),
        };
        let (access, reason) = match direct {
            Ok(access) => (access, grant.reason),
            Err(reason) if name.on_gpu && gpu_path == GpuPath::Direct => {
                return Err(Error::NoDirectPath { rank, reason });
            }
            Err(reason) => (Access::Relay, reason),
        };
        let attachment = Self {
            id,
            name,
            open_to_writes: if name.is_read_only { Arc::default() } else { Arc::clone(&open) },
            open,
            access,
            alarm,
            skew: grant.skew,
            is_gpu_signals: grant.is_gpu_signals,
            transport,
            reason,
            twin: OnceLock::new(),
            has_twin: AtomicBool::new(false),
        };
        Ok((attachment, chunks))
    }

    /// Has `map` map GPU memory of this host for one of this rank's GPUs, unless that has been tried. It gives `None`
    /// if the import is closing.
    pub(crate) fn map_once(&self, gpu: usize, map: impl FnOnce(&Export) -> Option<Mapped>) {
        let Access::Gpu(access) = &self.access else { return };
        let has_tried = || access.mappings.read().contains_key(&gpu);
        if has_tried() {
            return;
        }
        let _alone = access.mapping.lock();
        if !has_tried()
            && let Some(mapped) = map(&access.export)
        {
            access.mappings.write().insert(gpu, mapped);
        }
    }

    /// Whether that GPU could map the memory, and has not tried yet.
    pub(super) fn awaits_mapping(&self, gpu: usize) -> bool {
        matches!(&self.access, Access::Gpu(access) if !access.mappings.read().contains_key(&gpu))
    }

    /// The memory as that GPU has it mapped, if it has.
    pub(crate) fn mapping(&self, gpu: usize) -> Option<(Arc<Storage>, Rights)> {
        let Access::Gpu(access) = &self.access else { return None };
        let mappings = access.mappings.read();
        let (storage, rights) = mappings.get(&gpu)?.as_ref().ok()?;
        Some((storage.upgrade()?, *rights))
    }

    /// The id of its twin, which `make` gives the first time.
    pub(crate) fn twin(&self, make: impl FnOnce() -> u64) -> u64 {
        *self.twin.get_or_init(|| {
            self.has_twin.store(true, Ordering::Relaxed);
            make()
        })
    }

    pub(crate) fn twin_if_made(&self) -> Option<u64> {
        self.twin.get().copied()
    }

    /// Exact under the worker's lock.
    pub(crate) fn has_twin(&self) -> bool {
        self.has_twin.load(Ordering::Relaxed)
    }

    pub(crate) fn skew(&self) -> u8 {
        self.skew
    }

    pub(crate) fn is_gpu_signals(&self) -> bool {
        self.is_gpu_signals
    }

    /// Exact under the worker's lock. Without it, a store may still go into memory that has just died.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.is_imported() && self.view().is_none_or(|view| view.generation().is_live())
    }

    /// The same for memory that is not mapped here.
    #[inline(always)]
    pub(crate) fn is_imported(&self) -> bool {
        self.open.load(Ordering::Relaxed)
    }

    /// Whether it is imported and not read-only.
    #[inline(always)]
    pub(crate) fn takes_writes(&self) -> bool {
        self.open_to_writes.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn view(&self) -> Option<&SharedView> {
        match &self.access {
            Access::Mapped(view) => Some(view),
            _ => None,
        }
    }

    /// The region as the NIC reaches it, if it does.
    #[inline(always)]
    pub(crate) fn remote(&self) -> Option<&RemoteRegion> {
        match &self.access {
            Access::Nic(remote) => Some(remote),
            _ => None,
        }
    }

    pub(crate) fn transport(&self) -> Transport {
        self.transport
    }

    /// Why it is no longer open.
    #[cold]
    pub(crate) fn why_closed(&self, worker: &Worker) -> Error {
        let (rank, region) = (self.id.rank, self.name.number);
        worker.error_for(rank).unwrap_or(Error::StaleHandle { rank, region })
    }

    fn check_aligned(&self, offset: usize, len: usize) -> Result<()> {
        let is_aligned = offset.wrapping_add(self.skew.into()).is_multiple_of(len);
        if is_aligned { Ok(()) } else { Err(Error::Misaligned { offset, len }) }
    }

    /// For an atomic whose range has been checked.
    pub(crate) fn check_word(&self, offset: usize, len: usize) -> Result<()> {
        self.name.check_writable(self.id.rank)?;
        match self.is_gpu_signals {
            true => Err(Error::invalid(
                "a signal in GPU memory takes no atomics: set it or add to it as a signal",
            )),
            false => self.check_aligned(offset, len),
        }
    }

    /// The same for a signal.
    pub(crate) fn check_signal(&self, offset: usize) -> Result<()> {
        self.name.check_writable(self.id.rank)?;
        match (self.is_gpu_signals, self.name.on_gpu) {
            (true, _) => {
                self.name.check_range(self.id.rank, offset, SPACING).and(self.check_aligned(offset, SPACING))
            }
            (false, true) => Err(Error::word_on_gpu()),
            (false, false) => self.check_aligned(offset, size_of::<u64>()),
        }
    }

    #[inline(always)]
    pub(crate) fn target(&self, offset: usize, local_gpu: Option<usize>) -> Target {
        let RegionName { number: region, on_gpu, .. } = self.name;
        Target { region, on_gpu, at: Cursor::dense(offset), reach: self.reach(local_gpu), accumulation: None }
    }

    /// Bytes that the owner's worker moves, whatever else could reach them.
    #[inline]
    pub(crate) fn relayed_target(&self, at: Cursor, accumulation: Option<Accumulation>) -> Target {
        Target { region: self.name.number, on_gpu: self.name.on_gpu, at, reach: Reach::Relay, accumulation }
    }

    /// The same for a put of `len` bytes.
    #[inline(always)]
    pub(crate) fn put_target(&self, offset: usize, len: usize, local_gpu: Option<usize>) -> Target {
        let target = self.target(offset, local_gpu);
        if self.relays_put(len, local_gpu) { Target { reach: Reach::Relay, ..target } } else { target }
    }

    /// Whether a put goes as a frame although the NIC reaches the region. On libfabric each write is acknowledged, and
    /// a signal may have to wait for that. A short put between host memories shares one message with its signal
    /// instead.
    #[inline(always)]
    pub(crate) fn relays_put(&self, len: usize, local_gpu: Option<usize>) -> bool {
        self.transport == Transport::Libfabric && len <= SHORT_PUT && local_gpu.is_none() && !self.name.on_gpu
    }

    pub(crate) fn change(&self, offset: usize, change: Change, fetch_into: Option<Extent>) -> Operation {
        Operation::Other(Step::Change { region: self.name.number, offset, change, fetch_into })
    }

    pub(crate) fn signal(&self, offset: usize, update: Update) -> Operation {
        match self.access {
            _ if !self.is_gpu_signals => self.change(offset, update.into(), None),
            Access::Nic(remote) if remote.takes_adds || matches!(update, Update::Set(_)) => {
                let signal = remote.start.offset(offset);
                Operation::Other(Step::NicSignal { region: self.name.number, offset, update, signal })
            }
            _ => self.change(offset, Change::of_gpu_signal(update), None),
        }
    }

    /// What moves bytes to and from local memory, which is on that GPU or else on the host.
    #[inline(always)]
    pub(crate) fn reach(&self, local_gpu: Option<usize>) -> Reach {
        match (&self.access, local_gpu) {
            (Access::Nic(remote), _) => Reach::Nic(remote.start),
            (Access::Gpu(_), Some(gpu)) => {
                self.mapping(gpu).map_or(Reach::Relay, |(storage, _)| Reach::Ipc(storage))
            }
            _ => Reach::Relay,
        }
    }

    /// A put or get of the checked bytes `local`, with the dense ones at `offset`.
    #[inline]
    pub(crate) fn transfer(&self, direction: Direction, local: Extent, offset: usize) -> Operation {
        let remote = match direction {
            Direction::Put => self.put_target(offset, local.len(), local.storage().gpu()),
            Direction::Get => self.target(offset, local.storage().gpu()),
        };
        direction.operation(local, remote)
    }

    /// Why that GPU has failed to map the memory, if it has.
    pub(super) fn why_unmapped(&self, gpu: usize) -> Option<String> {
        let Access::Gpu(access) = &self.access else { return None };
        access.mappings.read().get(&gpu)?.as_ref().err().cloned()
    }
}
