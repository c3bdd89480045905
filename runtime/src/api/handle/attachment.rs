//! The way to a region, chosen once from what its owner grants.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use persica_kernel_shim::verbs::Remote;

use super::RegionName;
use crate::api::member::Member;
use crate::base::atomic::Change;
use crate::base::settings::GpuPath;
use crate::gpu::STAGED_BY_SETTING;
use crate::memory::{Cursor, Extent, SharedView, Storage};
use crate::protocol::{Operation, Reach, Step, Target};
use crate::transport::Far;
use crate::worker::{Answer, Engine, ImportId, Way};
use crate::{Error, Mechanism, Path, Result, Transport};

enum Access {
    Mapped(SharedView),
    /// The engine owns the mapping, so that it can close it while the handle lives on.
    Ipc(Weak<Storage>),
    Nic(Remote, Far),
    Relay,
}

pub(crate) struct Attachment {
    pub(crate) id: ImportId,
    pub(crate) name: RegionName,
    open: Arc<AtomicBool>,
    access: Access,
    skew: u8,
    transport: Transport,
    reason: String,
}

impl Attachment {
    /// Maps what can be mapped, and returns any CUDA IPC mapping for the engine to keep.
    pub(super) fn new(
        member: &Member,
        id: ImportId,
        name: RegionName,
        open: Arc<AtomicBool>,
        answer: Answer,
    ) -> Result<(Self, Option<Arc<Storage>>)> {
        let (Answer { grant, file, transport }, rank) = (answer, id.rank);
        if grant.name != name {
            let problem = format!("it says {name:?}, and rank {rank} has {:?}", grant.name);
            return Err(Error::BadHandle { problem });
        }
        let mut mapping = None;
        let direct = match grant.way {
            Way::Relay => Err(grant.reason.clone()),
            _ if name.on_gpu && member.settings.gpu_path == GpuPath::Staged => Err(STAGED_BY_SETTING.into()),
            Way::File => (file.and_then(|file| SharedView::map(file.as_fd(), name.len)))
                .map(Access::Mapped)
                .map_err(|error| format!("its memfd cannot be mapped: {error}")),
            Way::Ipc(export) => (member.own_gpu().map_err(|error| error.to_string()))
                .and_then(|gpu| gpu.import(&export, name.len))
                .map(|storage| Access::Ipc(Arc::downgrade(mapping.insert(Arc::new(storage))))),
            Way::Nic { keys, needs_flush } => {
                let gpu = if needs_flush { Far::GpuNeedingFlush } else { Far::Gpu };
                let far = if name.on_gpu { gpu } else { Far::Host };
                let access = keys.first().map(|(address, key)| Access::Nic(Remote { address, key }, far));
                access.ok_or_else(|| "its owner has given no key".into())
            }
        };
        let (access, reason) = match direct {
            Ok(access) => (access, grant.reason),
            Err(reason) if name.on_gpu && member.settings.gpu_path == GpuPath::Direct => {
                return Err(Error::NoDirectPath { rank, reason });
            }
            Err(reason) => (Access::Relay, reason),
        };
        Ok((Self { id, name, open, access, skew: grant.skew, transport, reason }, mapping))
    }

    /// Exact under the engine's lock. Without it, a store may still go into memory that has just died.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.open.load(Ordering::Relaxed) && self.view().is_none_or(|view| view.generation().is_live())
    }

    #[inline]
    pub(crate) fn view(&self) -> Option<&SharedView> {
        match &self.access {
            Access::Mapped(view) => Some(view),
            _ => None,
        }
    }

    pub(crate) fn transport(&self) -> Transport {
        self.transport
    }

    /// Why it is no longer open.
    #[cold]
    pub(crate) fn why_closed(&self, engine: &Engine) -> Error {
        let (rank, region) = (self.id.rank, self.name.number);
        engine.error_for(rank).unwrap_or(Error::StaleHandle { rank, region })
    }

    pub(crate) fn check_aligned(&self, offset: usize, len: usize) -> Result<()> {
        let is_aligned = offset.wrapping_add(self.skew.into()).is_multiple_of(len);
        if is_aligned { Ok(()) } else { Err(Error::Misaligned { offset, len }) }
    }

    pub(crate) fn check_signal(&self, offset: usize) -> Result<()> {
        if self.name.on_gpu {
            Err(Error::word_on_gpu())
        } else {
            self.check_aligned(offset, size_of::<u64>())
        }
    }

    pub(crate) fn demand_direct(&self, local: &Storage) -> Result<()> {
        let refusal =
            |reason: &str| Err(Error::NoDirectPath { rank: self.id.rank, reason: reason.to_owned() });
        self.local_staging(local).map_or(Ok(()), refusal)
    }

    #[inline(always)]
    pub(crate) fn target(&self, offset: usize, local_on_gpu: bool) -> Target {
        let RegionName { number: region, on_gpu, .. } = self.name;
        Target { region, on_gpu, at: Cursor::dense(offset), reach: self.reach(local_on_gpu) }
    }

    pub(crate) fn change(&self, offset: usize, change: Change, fetch_into: Option<Extent>) -> Operation {
        Operation::Other(Step::Change { region: self.name.number, offset, change, fetch_into })
    }

    /// What moves bytes to and from local memory of the given kind. A GPU can copy only what it has mapped.
    #[inline(always)]
    pub(crate) fn reach(&self, local_on_gpu: bool) -> Reach {
        match &self.access {
            Access::Nic(start, far) => Reach::Nic(*start, *far),
            Access::Ipc(mapping) if local_on_gpu => mapping.upgrade().map_or(Reach::Relay, Reach::Ipc),
            Access::Ipc(_) | Access::Mapped(_) | Access::Relay => Reach::Relay,
        }
    }

    /// Why `local` is staged on its way to or from the network, if it is.
    pub(crate) fn local_staging<'a>(&'a self, local: &'a Storage) -> Option<&'a str> {
        let gpu = local.facts.as_ref()?;
        match self.transport {
            Transport::Tcp => Some(&self.reason),
            Transport::Verbs if !local.is_registered() => Some(&gpu.registered),
            Transport::Verbs | Transport::Shm => None,
        }
    }

    pub(super) fn path(&self, local: &Storage) -> Path {
        let (mechanism, reason) = match (&self.access, self.local_staging(local), local.on_gpu()) {
            (Access::Relay, _, local_on_gpu) if self.name.on_gpu || local_on_gpu => {
                (Mechanism::Staged, &*self.reason)
            }
            (Access::Relay, ..) => (Mechanism::Relayed, &*self.reason),
            (_, Some(reason), _) => (Mechanism::Staged, reason),
            (Access::Nic(..), ..) => {
                let local_gpu = local.facts.as_ref().filter(|_| !self.name.on_gpu);
                (Mechanism::Rdma, &**local_gpu.map_or(&self.reason, |gpu| &gpu.registered))
            }
            (Access::Mapped(_), _, false) => (Mechanism::SharedMemory, &*self.reason),
            (Access::Ipc(_), _, true) => (Mechanism::CudaIpc, &*self.reason),
            (Access::Mapped(_) | Access::Ipc(_), ..) => {
                (Mechanism::Staged, "one side is on a GPU and the other is not")
            }
        };
        Path { transport: self.transport, mechanism, reason: reason.to_owned() }
    }
}
