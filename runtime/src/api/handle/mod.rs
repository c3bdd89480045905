//! Names for other ranks' regions.

mod bytes;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod import;

use std::sync::Arc;

pub(crate) use self::bytes::encode;
use self::import::{DedicatedImports, Import};
use crate::api::runtime::Runtime;
use crate::base::clock::Deadline;
use crate::base::settings::GpuPath;
use crate::control::RegionName;
use crate::worker::progress::Progress;
use crate::worker::{Attachment, PeerImport, PeerState};
use crate::{Block, Error, Path, Region, RemoteBlock, Result, twin};

/// A region of some rank, this one included, or of a [`Peer`](crate::Peer), that operations can name.
///
/// Once the owner drops the region, operations fail with [`Error::StaleHandle`]. Dropping the handle lets
/// the operations already issued on it complete.
pub struct Handle {
    rank: usize,
    name: RegionName,
    import: Import,
    dedicated: DedicatedImports,
    /// A peer's region has this in place of those two.
    of_peer: Option<Box<(Arc<PeerState>, Arc<PeerImport>)>>,
    runtime: Arc<Runtime>,
}

/// An offset in a handle's region: the destination of a put or signal, or the source of a get.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub(crate) handle: &'a Handle,
    pub(crate) offset: usize,
}

impl Handle {
    /// The length of a handle as bytes.
    pub const LEN: usize = 64;

    pub(crate) fn unattached(runtime: &Arc<Runtime>, rank: usize, name: RegionName) -> Self {
        Self {
            rank,
            name,
            import: Import::default(),
            dedicated: DedicatedImports::default(),
            of_peer: None,
            runtime: Arc::clone(runtime),
        }
    }

    pub(crate) fn decode(runtime: &Arc<Runtime>, bytes: &[u8]) -> Result<Self> {
        let (rank, name) = bytes::decode(runtime.directory.job_id(), bytes)?;
        runtime.check_rank(rank)?;
        let handle = Self::unattached(runtime, rank, name);
        handle.attachment()?;
        Ok(handle)
    }

    pub(crate) fn of_peer(runtime: &Arc<Runtime>, peer: &Arc<PeerState>, bytes: &[u8]) -> Result<Self> {
        let name = bytes::decode_of_peer(peer.address.owner, bytes)?;
        let import =
            runtime.progress.post(|worker| worker.attach_later(peer, name, runtime.settings.gpu_path))?;
        let mut handle = Self::unattached(runtime, peer.number, name);
        handle.of_peer = Some(Box::new((Arc::clone(peer), import)));
        Ok(handle)
    }

    pub(crate) fn peers_import(&self) -> Option<&Arc<PeerImport>> {
        Some(&self.of_peer.as_ref()?.1)
    }

    /// The rank that owns the region. A peer's handle has a number that no job has.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The region's length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.name.len
    }

    /// Whether the region's length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether operations through the handle may only read its region.
    pub fn is_read_only(&self) -> bool {
        self.name.is_read_only
    }

    /// The place `offset` bytes into the region. The operation that is given the place checks it.
    #[inline]
    pub fn at(&self, offset: usize) -> Place<'_> {
        Place { handle: self, offset }
    }

    /// The bytes of `block`. The operation that is given them checks them.
    #[inline]
    pub fn block(&self, block: Block) -> RemoteBlock<'_> {
        RemoteBlock { handle: self, block: Ok(block) }
    }

    /// The region's first byte in this process, if it is host memory that is mapped here and not read-only. It
    /// attaches the handle.
    ///
    /// The pointer is valid while the handle lives. Stores through it are not ordered with relayed operations.
    pub fn as_ptr(&self) -> Result<Option<*mut u8>> {
        Ok(self.attachment()?.view().filter(|_| !self.is_read_only()).map(|view| view.window().as_ptr()))
    }

    /// Wakes the owner's waits, after a store through [`as_ptr`](Self::as_ptr) that one of them may be waiting for.
    ///
    /// Otherwise a wait that has gone to sleep sees the store up to 8 ms later. While none sleeps, this only reads a
    /// word.
    #[inline(always)]
    pub fn wake(&self) {
        if let Some(attachment) = self.attached() {
            attachment.alarm.ring();
        }
    }

    /// The region's first byte for the kernels of the GPU with this CUDA ordinal, if it is GPU memory that is mapped
    /// there and not read-only. It attaches the handle.
    ///
    /// The pointer is valid while the handle and the region both live. Stores through it are not ordered with relayed
    /// operations.
    pub fn as_gpu_ptr(&self, gpu: usize) -> Result<Option<*mut u8>> {
        let attachment = self.attachment()?;
        self.runtime.gpu(gpu)?;
        self.runtime.map_for(attachment, gpu);
        let mapping = attachment.mapping(gpu).filter(|_| !self.is_read_only());
        Ok(mapping.map(|(storage, _)| std::ptr::with_exposed_provenance_mut(storage.address() as usize)))
    }

    /// How bytes travel between `local` and this region, and why. It may wait for the owner to grant the region.
    pub fn path(&self, local: &Region) -> Result<Path> {
        local.check_job(&self.runtime)?;
        let Some((peer, import)) = self.of_peer.as_deref() else {
            return Ok(self.attachment_for(local)?.path(local.storage()));
        };
        let granted = |_: &mut _| peer.check().err().map(Err).or_else(|| import.attachment.get().cloned());
        let attachment = super::endpoint::wait(&self.runtime, None, String::new, granted)?;
        if let Some(gpu) = local.storage().gpu() {
            self.runtime.map_for(&attachment, gpu);
        }
        Ok(attachment.path(local.storage()))
    }

    #[inline]
    pub(crate) fn name(&self) -> RegionName {
        self.name
    }

    #[inline]
    pub(crate) fn is_of(&self, runtime: &Arc<Runtime>) -> bool {
        Arc::ptr_eq(&self.runtime, runtime)
    }

    #[inline]
    pub(crate) fn check_job(&self, runtime: &Arc<Runtime>) -> Result<()> {
        runtime.check_process()?;
        if self.is_of(runtime) { Ok(()) } else { Err(Error::of_another_job("handle")) }
    }

    #[inline]
    pub(crate) fn attached(&self) -> Option<&Arc<Attachment>> {
        self.import.attachment.get()
    }

    /// Attaches on first use.
    pub(crate) fn attachment(&self) -> Result<&Arc<Attachment>> {
        self.runtime.check_process()?;
        if let Some(attachment) = self.attached() {
            return Ok(attachment);
        }
        let deadline = self.runtime.limit.begin();
        self.attach(deadline)?;
        self.attached().ok_or_else(|| self.timed_out(deadline))
    }

    #[cold]
    fn timed_out(&self, deadline: Option<Deadline>) -> Error {
        let what = format!("rank {} to grant its region {}", self.rank, self.name.number);
        Error::TimedOut { what, waited: deadline.map(|deadline| deadline.limit).unwrap_or_default() }
    }

    /// The same for transfers with `local`, whose GPU maps the region if it can.
    pub(crate) fn attachment_for(&self, local: &Region) -> Result<&Arc<Attachment>> {
        let attachment = self.attachment()?;
        if let Some(gpu) = local.storage().gpu() {
            self.runtime.map_for(attachment, gpu);
        }
        Ok(attachment)
    }

    /// Says whether the handle was attached in time.
    #[inline]
    pub(crate) fn attach_within(&self, deadline: Option<Deadline>) -> Result<bool> {
        if self.attached().is_some() { Ok(true) } else { self.attach(deadline) }
    }

    #[cold]
    fn attach(&self, deadline: Option<Deadline>) -> Result<bool> {
        if self.of_peer.is_some() {
            return Err(Error::invalid("a peer's handle serves only the requests of that peer"));
        }
        self.import.attach(
            &self.runtime.progress,
            (self.rank, self.name),
            self.runtime.settings.gpu_path,
            deadline,
        )
    }

    #[inline]
    pub(crate) fn attached_on(&self, dedicated: &Arc<Progress>) -> Option<&Attachment> {
        self.dedicated.on(dedicated).attachment.get().map(Arc::as_ref)
    }

    /// Attaches on a dedicated worker on first use there.
    pub(crate) fn attachment_on(&self, dedicated: &Arc<Progress>) -> Result<&Attachment> {
        // The default worker's attachment has met any demand for a direct path.
        let gpu_path = match self.runtime.settings.gpu_path {
            GpuPath::Direct => GpuPath::Auto,
            other => other,
        };
        if let Some(attachment) = self.attached_on(dedicated) {
            return Ok(attachment);
        }
        let deadline = self.runtime.limit.begin();
        self.dedicated.on(dedicated).attach(dedicated, (self.rank, self.name), gpu_path, deadline)?;
        self.attached_on(dedicated).ok_or_else(|| self.timed_out(deadline))
    }
}

impl<'a> Place<'a> {
    /// The twin of this place, for kernels. It attaches the handle.
    pub fn twin(self) -> Result<twin::Handle> {
        let id = self.handle.runtime.twin_of(self.handle.attachment()?);
        Ok(twin::Handle { id, offset: self.offset as u64 })
    }

    /// Checks that `len` bytes fit here, and attaches the handle.
    pub(crate) fn check(self, runtime: &Arc<Runtime>, len: usize) -> Result<&'a Attachment> {
        self.handle.check_job(runtime)?;
        self.handle.name.check_range(self.handle.rank, self.offset, len)?;
        Ok(self.handle.attachment()?)
    }

    pub(crate) fn check_word(self, runtime: &Arc<Runtime>, len: usize) -> Result<&'a Attachment> {
        let attachment = self.check(runtime, len)?;
        attachment.check_word(self.offset, len).map(|()| attachment)
    }

    pub(crate) fn check_signal(self, runtime: &Arc<Runtime>) -> Result<&'a Attachment> {
        self.handle.check_job(runtime)?;
        // Only its owner knows whether GPU memory holds signals.
        let attachment = if self.handle.name.on_gpu {
            self.handle.attachment()?
        } else {
            self.check(runtime, size_of::<u64>())?
        };
        attachment.check_signal(self.offset).map(|()| attachment)
    }

    /// Checks that a signal here can follow data to `data`.
    pub(crate) fn check_follows(self, data: Place<'_>) -> Result<()> {
        let (data, signal) = (data.handle.rank, self.handle.rank);
        if data == signal { Ok(()) } else { Err(Error::signal_elsewhere(data, signal)) }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.runtime.is_inherited() {
            return std::mem::forget(std::mem::take(&mut self.dedicated));
        }
        if let Some(import) = self.peers_import() {
            return self.runtime.progress.post(|worker| worker.detach(import.id));
        }
        self.import.detach(&self.runtime.progress);
        if let Some(twin) = self.attached().and_then(|attachment| attachment.twin_if_made()) {
            self.runtime.wait_for_erasure(twin);
        }
    }
}

impl std::fmt::Debug for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handle").field("rank", &self.rank).field("len", &self.len()).finish()
    }
}
