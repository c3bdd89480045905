//! The host's side of one GPU's table of twins.
//!
//! An entry is made when a kernel first asks for it, and changed only by jobs. So the table takes no CUDA call that
//! could wait behind a kernel: a kernel that waits for an entry writes it itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use zerocopy::IntoBytes;

use super::layout::{TOP_BIT, fact};
use super::{Job, Mailbox, Pool, Staging};
use crate::Atomic;
use crate::base::twin::Tag;
use crate::memory::{Extent, Owner};

const ENTRY_WORDS: usize = 8;
const USERS_AT: u64 = 48;

/// What a kernel learns of a twin.
pub(crate) struct Description {
    words: [u64; 6],
    /// How many of them say that the entry is in use.
    naming_words: usize,
    is_guarded: bool,
    /// A chain's table, and where it goes.
    upload: Option<(Arc<[Job]>, Extent)>,
    /// The memory that kernels reach through the entry.
    _alive: Option<Owner>,
}

impl Description {
    /// Of `len` bytes that `rank` owns, or of a chain. `mapped` is their address for this GPU, with what keeps that.
    pub(crate) fn new(
        id: u64,
        (rank, is_signals): (usize, bool),
        len: usize,
        facts: u64,
        mapped: Option<(u64, Owner)>,
    ) -> Self {
        let (address, alive) = mapped.unzip();
        let facts = if address.is_some() { facts | fact::IS_MAPPED } else { facts & !fact::IS_GUARDED };
        let is_guarded = facts & fact::IS_GUARDED != 0;
        // The short way adds to a signal without asking whether it can.
        let is_direct = address.is_some() && !is_guarded && (!is_signals || facts & fact::TAKES_ATOMICS != 0);
        let owner = 2 * (rank as u64 + 1) + u64::from(is_signals);
        let words = [if is_direct { id } else { 0 }, address.unwrap_or(0), len as u64 + 1, owner, id, facts];
        Self { words, naming_words: words.len(), is_guarded, upload: None, _alive: alive }
    }

    pub(crate) fn with_table(self, jobs: Arc<[Job]>, room: Extent) -> Self {
        Self { upload: Some((jobs, room)), ..self }
    }

    pub(crate) fn of_stream(id: u64, ring: u64) -> Self {
        Self { words: [id, 0, ring, 0, 0, 0], naming_words: 1, is_guarded: false, upload: None, _alive: None }
    }
}

enum Stage {
    /// Its slot has held another twin.
    Dirty,
    Absent,
    Entered,
    /// With where the job leaves the count of calls that are still using the memory.
    Closed(Extent),
    Erased,
}

struct Entry {
    description: Description,
    /// What holds once `job` is done.
    stage: Stage,
    job: u64,
    must_go: bool,
}

pub(crate) struct Table {
    mailbox: Arc<Mailbox>,
    entries: BTreeMap<u64, Entry>,
    /// The ids of those that are on their way in or out.
    changing: BTreeSet<u64>,
    used_slots: BTreeSet<u16>,
}

impl Table {
    pub(crate) fn new(mailbox: &Arc<Mailbox>) -> Self {
        Self {
            mailbox: Arc::clone(mailbox),
            entries: BTreeMap::new(),
            changing: BTreeSet::new(),
            used_slots: BTreeSet::new(),
        }
    }

    /// Whether kernels may find the twin here, now or soon.
    pub(crate) fn has(&self, id: u64) -> bool {
        self.entries.contains_key(&id)
    }

    pub(crate) fn is_changing(&self, id: u64) -> bool {
        self.changing.contains(&id)
    }

    /// Starts to enter a twin that has a slot, unless it is here.
    pub(crate) fn enter(&mut self, id: u64, description: Description) {
        if !self.has(id) {
            let stage = if self.used_slots.insert(Tag::slot(id)) { Stage::Absent } else { Stage::Dirty };
            self.entries.insert(id, Entry { description, stage, job: 0, must_go: false });
            self.changing.insert(id);
        }
    }

    /// Starts to erase a twin.
    pub(crate) fn erase(&mut self, id: u64) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.must_go = true;
            self.changing.insert(id);
        }
    }

    /// Takes each change as far as it can go, and says whether any moved.
    pub(crate) fn advance(&mut self, staging: &mut Staging) -> bool {
        if staging.has_failed() {
            self.entries.clear();
        }
        let mut progress = false;
        self.changing.retain(|&id| {
            let Some(entry) = self.entries.get_mut(&id) else { return false };
            if !staging.has_done(entry.job) {
                return true;
            }
            match (&entry.stage, entry.must_go) {
                (Stage::Entered, false) => {}
                (Stage::Dirty | Stage::Absent | Stage::Erased, true) => drop(self.entries.remove(&id)),
                _ => {
                    progress |= entry
                        .start_job(self.mailbox.gpu(), self.mailbox.entry_address(id), staging)
                        .is_some();
                    return true;
                }
            }
            progress = true;
            false
        });
        progress
    }
}

impl Entry {
    /// `None` if there is no room for it yet.
    fn start_job(&mut self, gpu: usize, address: u64, staging: &mut Staging) -> Option<()> {
        let description = &mut self.description;
        let is_in_use = |users: &Extent| {
            let mut word = [0; 8];
            users.window().inspect(|window| _ = window.read(&mut word));
            u64::from_ne_bytes(word) & !TOP_BIT != 0
        };
        let (job, stage) = match (&self.stage, &mut description.upload) {
            (Stage::Dirty, _) => (Job::erase(address, ENTRY_WORDS), Stage::Absent),
            (Stage::Absent, Some((jobs, room))) if !room.is_empty() => {
                let slot = staging.slot(Pool::Landing, room.len())?;
                slot.window()?.write(&jobs.as_bytes()[size_of_val(&**jobs) - room.len()..]);
                self.job = staging.copy(room.split_front(slot.len()), slot);
                return Some(());
            }
            (Stage::Absent, _) => (Job::enter(address, description.words), Stage::Entered),
            (Stage::Entered, _) if description.is_guarded => {
                close(address, staging.slot(Pool::Landing, size_of::<u64>())?)
            }
            (Stage::Closed(users), _) if is_in_use(users) => close(address, users.clone()),
            _ => (Job::erase(address, description.naming_words), Stage::Erased),
        };
        let held = if let Stage::Closed(users) = &stage { Some(users.clone()) } else { None };
        self.job = staging.has_room().then(|| staging.start(gpu, job, [held, None]))?;
        self.stage = stage;
        Some(())
    }
}

/// Lets no further call begin on guarded memory, and leaves in `users` how many have not ended.
fn close(address: u64, users: Extent) -> (Job, Stage) {
    (Job::change(address + USERS_AT, Atomic::Or(TOP_BIT).into(), users.address()), Stage::Closed(users))
}
