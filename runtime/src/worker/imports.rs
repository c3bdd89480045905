//! Other ranks' regions that this rank has attached, and letting go of them.
//!
//! An import closes when its handle and chains are dropped, or its region is retired. The owner is told only after every
//! operation before that is complete and any CUDA IPC mapping is gone, since it may then free the memory.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Engine;
use super::peer::{Connection, Peer};
use super::unmapper::Unmapper;
use crate::api::handle::Attachment;
use crate::control::message::{ControlMessage, Grant, Way};
use crate::memory::Storage;
use crate::protocol::{Completion, Link};
use crate::transport::Broken;
use crate::{Error, Result, Transport};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ImportId {
    pub(crate) rank: usize,
    pub(crate) token: u64,
}

/// An owner's grant, as the attaching thread picks it up.
pub(crate) struct Answer {
    pub(crate) grant: Grant,
    pub(crate) file: io::Result<OwnedFd>,
    pub(crate) transport: Transport,
}

enum Phase {
    Asked,
    Refused,
    Granted(Option<Box<Answer>>),
    /// Waiting for operations up to this one.
    Draining(u64),
    Unmapping(Unmapper),
}

pub(super) struct Import {
    region: u64,
    phase: Phase,
    /// Whether operations may use it. Cleared under the engine's lock; shared memory reads it without.
    open: Arc<AtomicBool>,
    /// Whether a thread is still mapping it.
    attaching: bool,
    has_handle: bool,
    /// How many chains hold its key or its mapping.
    chains: usize,
    mapping: Option<Arc<Storage>>,
    /// The key under which the pipe keeps all of the region's.
    first_key: Option<u32>,
}

impl Engine {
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
        let import = Import {
            region,
            phase: Phase::Asked,
            open: Arc::clone(&open),
            attaching: false,
            has_handle: true,
            chains: 0,
            mapping: None,
            first_key: None,
        };
        self.peer(rank).imports.insert(token, import);
        self.send_control(rank, &ControlMessage::Attach { token, region });
        Ok((ImportId { rank, token }, open))
    }

    pub(super) fn take_grant(&mut self, id: ImportId, grant: Option<Grant>) -> Result<(), Broken> {
        let Some(pipe) = self.peers.get_mut(&id.rank).and_then(Peer::link).map(|link| link.pipe()) else {
            return Ok(());
        };
        let first_key = match (&grant, pipe.nic()) {
            (Some(Grant { way: Way::Nic { keys, .. }, name, .. }), Some(nic)) => {
                Some(nic.learn(keys, name.len)?)
            }
            _ => None,
        };
        let phase = grant.map_or(Phase::Refused, |grant| {
            let file = if matches!(grant.way, Way::File) {
                pipe.take_file()
            } else {
                Err(io::ErrorKind::NotFound.into())
            };
            Phase::Granted(Some(Box::new(Answer { grant, file, transport: pipe.transport() })))
        });
        match self.import(id) {
            Some(import) if matches!(import.phase, Phase::Asked) => {
                (import.phase, import.first_key) = (phase, first_key)
            }
            Some(_) => return Err(Broken::protocol("a region is granted twice")),
            None => {}
        }
        Ok(())
    }

    /// The owner's answer, once it is there.
    pub(crate) fn take_answer(&mut self, id: ImportId, region: u64) -> Option<Result<Answer>> {
        if let Some(error) = self.error_for(id.rank) {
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

    /// The attaching thread has finished. The engine takes over the mapping, if there is one.
    pub(crate) fn attached(&mut self, attachment: Arc<Attachment>, mapping: Option<Arc<Storage>>) {
        let id = attachment.id;
        self.attachments.insert(id.token, attachment);
        match self.import(id) {
            Some(import) => (import.attaching, import.mapping) = (false, mapping),
            None => self.unmappers.extend(mapping.and_then(Unmapper::start)),
        }
    }

    /// The handle is gone, or was never finished.
    pub(crate) fn detach(&mut self, id: ImportId) {
        self.attachments.remove(&id.token);
        self.let_go(id, |import| (import.attaching, import.has_handle) = (false, false));
    }

    pub(super) fn pin(&mut self, id: ImportId) {
        self.import(id).into_iter().for_each(|import| import.chains += 1);
    }

    pub(super) fn unpin(&mut self, id: ImportId) {
        self.let_go(id, |import| import.chains -= 1);
    }

    fn let_go(&mut self, id: ImportId, change: impl FnOnce(&mut Import)) {
        let Some(import) = self.import(id) else { return };
        change(import);
        if !import.has_handle && import.chains == 0 {
            self.start_closing(id);
        }
    }

    fn start_closing(&mut self, id: ImportId) {
        if self.import(id).is_some_and(|import| import.open.swap(false, Ordering::Relaxed)) {
            self.closing.push(id);
            self.chains.need_review = true;
        }
    }

    pub(super) fn close_imports_of(&mut self, rank: usize, region: u64) {
        let imports = self.peer(rank).imports.iter().filter(|(_, import)| import.region == region);
        for token in Vec::from_iter(imports.map(|(&token, _)| token)) {
            self.start_closing(ImportId { rank, token });
        }
    }

    /// Takes each closing import as far as it can go, and says whether any moved.
    pub(super) fn close_imports(&mut self) -> bool {
        let mut progress = false;
        self.closing.retain(|id| {
            let Some(peer) = self.peers.get_mut(&id.rank) else { return false };
            if let (Some(import), Connection::Linked(link)) =
                (peer.imports.get_mut(&id.token), &mut peer.connection)
            {
                match import.close(link, peer.is_leaving) {
                    Closing::Waits => return true,
                    Closing::Moved => {}
                    Closing::Finished => {
                        if let Some(Import { phase: Phase::Unmapping(unmapper), .. }) =
                            peer.imports.remove(&id.token)
                        {
                            self.unmappers.extend(Some(unmapper).filter(|unmapper| !unmapper.is_finished()));
                        }
                    }
                }
                progress = true;
            }
            peer.imports.contains_key(&id.token)
        });
        progress
    }

    pub(super) fn is_unmapping(&mut self) -> bool {
        let import = |id: &ImportId| self.peers.get(&id.rank)?.imports.get(&id.token);
        self.closing.iter().filter_map(import).any(|import| matches!(import.phase, Phase::Unmapping(_)))
    }

    /// The owner has gone, so there is nobody to tell.
    pub(super) fn drop_imports(&mut self, rank: usize) {
        let Some(peer) = self.peers.get_mut(&rank) else { return };
        self.chains.need_review = true;
        for import in std::mem::take(&mut peer.imports).into_values() {
            import.open.store(false, Ordering::Relaxed);
            self.unmappers.extend(match import.phase {
                Phase::Unmapping(unmapper) => Some(unmapper),
                _ => import.mapping.and_then(Unmapper::start),
            });
        }
    }
}

enum Closing {
    Waits,
    Moved,
    Finished,
}

impl Import {
    fn close(&mut self, link: &mut Link, owner_leaves: bool) -> Closing {
        let initiator = link.initiator();
        match &self.phase {
            _ if self.attaching || self.chains > 0 => return Closing::Waits,
            Phase::Asked => return Closing::Waits,
            Phase::Refused => return Closing::Finished,
            Phase::Granted(_) => {
                initiator.mark(initiator.submitted(), Completion::Remote);
                self.phase = Phase::Draining(initiator.submitted());
                return Closing::Moved;
            }
            Phase::Draining(last) if initiator.reached(Completion::Remote) < *last => return Closing::Waits,
            Phase::Unmapping(unmapper) if owner_leaves && unmapper.is_held_up() => {
                link.send_control(&ControlMessage::StillMapped { region: self.region }.encode());
            }
            Phase::Unmapping(unmapper) if !unmapper.is_finished() => return Closing::Waits,
            Phase::Draining(_) | Phase::Unmapping(_) => {}
        }
        if let Some(unmapper) = self.mapping.take().and_then(Unmapper::start) {
            self.phase = Phase::Unmapping(unmapper);
            return Closing::Moved;
        }
        if let (Some(key), Some(nic)) = (self.first_key, link.pipe().nic()) {
            nic.forget(key);
        }
        link.send_control(&ControlMessage::Detach { region: self.region }.encode());
        Closing::Finished
    }
}
