//! Other ranks' regions that this rank has attached, and letting go of them.
//!
//! An import closes when its handle and chains are dropped, or its region is retired. The owner is told only after
//! every operation before that is complete and no kernel can begin another, since it may then reuse the memory.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::Worker;
use super::chains::Named;
use super::endpoint::{Farewell, PeerImport, PeerState};
use super::leftovers::Notify;
use super::peer::{Connection, Peer};
use crate::base::settings::GpuPath;
use crate::control::RegionName;
use crate::control::message::{ControlMessage, Grant, Way};
use crate::gpu::Mapping;
use crate::memory::Alarm;
use crate::protocol::{Completion, Link};
use crate::transport::{Broken, RemoteRegion};
use crate::worker::Attachment;
use crate::{Error, Result, Transport};

/// A grant announces no more descriptors than a process can have.
const MAX_FILES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ImportId {
    pub(crate) rank: usize,
    pub(crate) token: u64,
}

/// An owner's grant, as the attaching thread picks it up.
pub(crate) struct Answer {
    pub(crate) grant: Grant,
    pub(crate) files: io::Result<Vec<OwnedFd>>,
    pub(crate) remote: Option<RemoteRegion>,
    pub(crate) transport: Transport,
    pub(crate) alarm: Alarm,
}

enum Phase {
    Asked,
    Refused,
    Granted(Option<Box<Answer>>),
    /// Waiting for operations up to this one.
    Draining(u64),
}

pub(super) struct Import {
    region: u64,
    phase: Phase,
    /// Whether operations may use it. Cleared under the worker's lock; shared memory reads it without.
    open: Arc<AtomicBool>,
    /// Whether a thread is still mapping it.
    attaching: bool,
    has_handle: bool,
    /// How many chains hold its key or its mappings, and how many threads are mapping it for a GPU.
    pins: usize,
    /// For each of this rank's GPUs that has used it.
    mappings: Vec<Mapping>,
    /// Those of the chunks of its GPU memory.
    files: Arc<[OwnedFd]>,
    /// The id of its twin, or 0.
    twin: u64,
    /// What the transport has made of its key, and has to forget.
    remote: Option<RemoteRegion>,
    /// For an outsider's region: where its attachment goes, until it is granted.
    awaited: Option<Arc<PeerImport>>,
}

impl Worker {
    fn import(&mut self, id: ImportId) -> Option<&mut Import> {
        self.peers.get_mut(&id.rank)?.imports.get_mut(&id.token)
    }

    /// Asks for a region, and returns the flag that stays set for as long as it may be used.
    pub(crate) fn attach(&mut self, rank: usize, region: u64) -> Result<(ImportId, Arc<AtomicBool>)> {
        if let Some(error) = self.error_for(rank) {
            return Err(error);
        }
        self.next_token += 1;
        let (token, open) = (self.next_token, Arc::new(AtomicBool::new(true)));
        persica_kernel_shim::fork::clear_in_children(&open);
        let import = Import {
            region,
            phase: Phase::Asked,
            open: Arc::clone(&open),
            attaching: false,
            has_handle: true,
            pins: 0,
            mappings: Vec::new(),
            files: Arc::default(),
            twin: 0,
            remote: None,
            awaited: None,
        };
        self.peers.meet(rank).imports.insert(token, import);
        self.open_imports.insert((rank, region, token));
        self.send_control(rank, &ControlMessage::Attach { token, region });
        Ok((ImportId { rank, token }, open))
    }

    /// The same for an outsider's region, whose grant nobody waits for.
    pub(crate) fn attach_later(
        &mut self,
        peer: &PeerState,
        name: RegionName,
        gpu_path: GpuPath,
    ) -> Result<Arc<PeerImport>> {
        peer.check()?;
        let (id, open) = self.attach(peer.number, name.number)?;
        let awaited = Arc::new(PeerImport { id, name, gpu_path, open, attachment: OnceLock::new() });
        if let Some(import) = self.import(id) {
            import.awaited = Some(Arc::clone(&awaited));
        }
        Ok(awaited)
    }

    fn attach_granted(&mut self, id: ImportId) {
        let Some(awaited) = self.import(id).and_then(|import| import.awaited.take()) else { return };
        let Some(answer) = self.take_answer(id, awaited.name.number) else { return };
        let attach =
            |answer| Attachment::new(awaited.gpu_path, id, awaited.name, Arc::clone(&awaited.open), answer);
        let (attachment, files) = match answer.and_then(attach) {
            Ok((attachment, files)) => (Ok(Arc::new(attachment)), files),
            Err(error) => (Err(error), Vec::new()),
        };
        self.end_attaching(id, files);
        awaited.attachment.get_or_init(|| attachment);
        self.wake_sleepers();
    }

    fn end_attaching(&mut self, id: ImportId, files: Vec<OwnedFd>) {
        if let Some(import) = self.import(id) {
            (import.attaching, import.files) = (false, files.into());
        }
    }

    pub(super) fn take_grant(&mut self, id: ImportId, grant: Option<Grant>) -> Result<(), Broken> {
        let Some(link) = self.peers.get_mut(&id.rank).and_then(Peer::link) else { return Ok(()) };
        let remote = match &grant {
            Some(Grant { way: Way::Nic(key), name, .. }) => {
                link.import((name.number, name.len, name.is_read_only), key)?
            }
            _ => None,
        };
        let pipe = link.pipe();
        let alarm =
            if id.rank == self.me { self.interface.alarm.clone() } else { pipe.alarm().unwrap_or_default() };
        let phase = grant.map_or(Phase::Refused, |grant| {
            // All are taken, even after an error, since they belong to no later grant.
            let files = Vec::from_iter((0..grant.files.min(MAX_FILES)).map(|_| pipe.take_file()));
            let files = files.into_iter().collect();
            Phase::Granted(Some(Box::new(Answer {
                grant,
                files,
                remote,
                transport: pipe.transport(),
                alarm,
            })))
        });
        match self.import(id) {
            Some(import) if matches!(import.phase, Phase::Asked) => {
                import.phase = phase;
                import.remote = remote;
            }
            Some(_) => return Err(Broken::protocol("a region is granted twice")),
            None => {}
        }
        self.attach_granted(id);
        Ok(())
    }

    /// The owner's answer, once it is there.
    pub(crate) fn take_answer(&mut self, id: ImportId, region: u64) -> Option<Result<Answer>> {
        if let Some(error) = self.error_for_awaited(id.rank) {
            return Some(Err(error));
        }
        // Until the answer is picked up the import can close, since the thread that asked may have given up.
        match self.import(id) {
            Some(Import { phase: Phase::Asked, .. }) => None,
            Some(Import { phase: Phase::Granted(answer), attaching, .. }) => {
                *attaching = true;
                answer.take().map(|answer| Ok(*answer))
            }
            _ => Some(Err(Error::StaleHandle { rank: id.rank, region })),
        }
    }

    /// The attaching thread has finished. The worker keeps the descriptors of GPU memory, so that it can close them
    /// while the handle lives on.
    pub(crate) fn attached(&mut self, attachment: Arc<Attachment>, files: Vec<OwnedFd>) {
        let id = attachment.id;
        self.attachments.insert(id.token, attachment);
        self.end_attaching(id, files);
    }

    /// Keeps the import from closing until [`Self::end_mapping`], and gives its descriptors. `None` if it is closing.
    pub(crate) fn begin_mapping(&mut self, id: ImportId) -> Option<Arc<[OwnedFd]>> {
        let import = self.import(id).filter(|import| import.open.load(Ordering::Relaxed))?;
        import.pins += 1;
        Some(Arc::clone(&import.files))
    }

    /// The worker takes over the mapping, if there is one.
    pub(crate) fn end_mapping(&mut self, id: ImportId, mapping: Option<Mapping>) {
        self.peers.meet(id.rank).was_mapped |= mapping.as_ref().is_some_and(|mapping| mapping.binds_owner);
        match self.import(id) {
            Some(import) => import.mappings.extend(mapping),
            None => self.leftovers.close_later(mapping.into_iter().collect(), Notify::Nobody),
        }
        self.unpin(id);
    }

    /// The id of an attachment's twin.
    pub(crate) fn twin_of_import(&mut self, id: ImportId) -> u64 {
        let Some(import) = self.peers.get_mut(&id.rank).and_then(|peer| peer.imports.get_mut(&id.token))
        else {
            return self.tag.id(id.token, 0);
        };
        match import.twin {
            0 if import.open.load(Ordering::Relaxed) => import.twin = self.proxy.name(self.tag, id.token),
            0 => return self.tag.id(id.token, 0),
            _ => {}
        }
        import.twin
    }

    /// Those whose twins have been made.
    pub(crate) fn twinned_attachments(&self) -> Vec<Arc<Attachment>> {
        self.attachments.values().filter(|attachment| attachment.has_twin()).cloned().collect()
    }

    /// The handle is gone, or was never finished.
    pub(crate) fn detach(&mut self, id: ImportId) {
        self.attachments.remove(&id.token);
        // A chain may keep the import open, but the handle's twin goes with the handle.
        let twin = self.import(id).map_or(0, |import| import.twin);
        self.proxy.forget(twin);
        self.let_go(id, |import| (import.attaching, import.has_handle) = (false, false));
    }

    pub(super) fn pin(&mut self, id: ImportId) {
        if let Some(import) = self.import(id) {
            import.pins += 1;
        }
    }

    pub(super) fn unpin(&mut self, id: ImportId) {
        self.let_go(id, |import| import.pins -= 1);
    }

    fn let_go(&mut self, id: ImportId, change: impl FnOnce(&mut Import)) {
        let Some(import) = self.import(id) else { return };
        change(import);
        if !import.has_handle && import.pins == 0 {
            self.start_closing(id);
        }
    }

    fn start_closing(&mut self, id: ImportId) {
        if let Some(import) = self.import(id).filter(|import| import.open.swap(false, Ordering::Relaxed)) {
            let (twin, region) = (import.twin, import.region);
            self.proxy.forget(twin);
            self.open_imports.remove(&(id.rank, region, id.token));
            self.closing.push_back(id);
            self.chains.review_users_of(Named::Import(id.token));
        }
    }

    pub(super) fn close_imports_of(&mut self, rank: usize, region: u64) {
        let imports = self.open_imports.range((rank, region, 0)..=(rank, region, u64::MAX));
        for token in Vec::from_iter(imports.map(|&(.., token)| token)) {
            self.start_closing(ImportId { rank, token });
        }
    }

    /// Takes the next `count` closing imports in turn as far as they can go, and says whether any moved.
    pub(super) fn close_imports(&mut self, count: usize) -> bool {
        let mut progress = false;
        for _ in 0..count.min(self.closing.len()) {
            let Some(id) = self.closing.pop_front() else { break };
            let Some(peer) = self.peers.get_mut(&id.rank) else { continue };
            if let (Some(import), Connection::Linked(link)) =
                (peer.imports.get_mut(&id.token), &mut peer.connection)
            {
                match import.close(link) {
                    Closing::Waits => {}
                    Closing::Moved => progress = true,
                    Closing::Finished => {
                        (peer.is_in_use, progress) = (true, true);
                        let owner = if import.binds_owner() {
                            Notify::Owner(id.rank, import.region)
                        } else {
                            Notify::Nobody
                        };
                        self.leftovers.close_later(std::mem::take(&mut import.mappings), owner);
                        peer.imports.remove(&id.token);
                    }
                }
            }
            if peer.imports.contains_key(&id.token) {
                self.closing.push_back(id);
            }
        }
        progress
    }

    /// Whether an import that is on its way out has mappings, which will soon be idle.
    pub(crate) fn is_giving_up_mappings(&self) -> bool {
        let import = |id: &ImportId| self.peers.get(&id.rank)?.imports.get(&id.token);
        self.closing.iter().filter_map(import).any(|import| !import.mappings.is_empty())
    }

    /// The owner has gone, so there is nobody to tell. An outsider's `farewell` stays with the mappings that bind it.
    pub(super) fn drop_imports(&mut self, rank: usize, farewell: Option<Arc<Farewell>>) {
        self.leftovers.part_with(rank, &farewell);
        let Some(peer) = self.peers.get_mut(&rank) else { return };
        for (token, import) in std::mem::take(&mut peer.imports) {
            self.open_imports.remove(&(rank, import.region, token));
            self.chains.review_users_of(Named::Import(token));
            import.open.store(false, Ordering::Relaxed);
            self.proxy.forget(import.twin);
            let farewell = farewell.clone().filter(|_| import.binds_owner());
            self.leftovers.close_later(import.mappings, farewell.map_or(Notify::Nobody, Notify::Gone));
        }
    }
}

enum Closing {
    Waits,
    Moved,
    Finished,
}

impl Import {
    fn binds_owner(&self) -> bool {
        self.mappings.iter().any(|mapping| mapping.binds_owner)
    }

    fn close(&mut self, link: &mut Link) -> Closing {
        let initiator = link.initiator();
        match &self.phase {
            _ if self.attaching || self.pins > 0 || link.is_in_outage() => return Closing::Waits,
            Phase::Asked => return Closing::Waits,
            Phase::Refused => return Closing::Finished,
            Phase::Granted(_) => {
                let last = initiator.submitted();
                link.request_flush(last, Completion::Remote);
                self.phase = Phase::Draining(last);
                return Closing::Moved;
            }
            Phase::Draining(last) if !initiator.has_reached(*last, Completion::Remote) => {
                return Closing::Waits;
            }
            // A GPU's table holds a mapping for as long as its kernels can find it.
            Phase::Draining(_)
                if self.mappings.iter().any(|mapping| Arc::strong_count(&mapping.storage) > 1) =>
            {
                return Closing::Waits;
            }
            Phase::Draining(_) => {}
        }
        if self.remote.is_some() {
            link.forget(self.region);
        }
        link.send_control(
            &ControlMessage::Detach { region: self.region, is_mapped: self.binds_owner() }.encode(),
        );
        Closing::Finished
    }
}
