//! What all the teams of a job have in common, so that a team takes no region or descriptor of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::TeamId;
use super::bulk::LANDING_LEN;
use super::inbox::{self, Inbox, SLOT_CAPACITY, WIDE_SLOT_CAPACITY};
use crate::api::runtime::Runtime;
use crate::control::RegionName;
use crate::{Handle, Memory, Region, Result};

/// The first region holds so many inboxes. Each further one doubles their number.
const FIRST_INBOXES: usize = 4;

#[derive(Default)]
struct Inboxes {
    free: Vec<Inbox>,
    /// Those of dropped teams, which the other member may still write until it has closed them.
    draining: Vec<Inbox>,
    total: usize,
}

impl Inboxes {
    /// Frees those that have been closed, and says whether they were enough to be worth another look soon.
    fn sweep(&mut self) -> bool {
        let before = self.free.len();
        self.free.extend(self.draining.extract_if(.., |inbox| inbox.is_closed()).inspect(Inbox::clear));
        self.free.len() - before > self.draining.len() / 16
    }
}

#[derive(Default)]
struct Handles {
    by_owner_and_number: BTreeMap<(usize, u64), Arc<Handle>>,
    /// How many were left when the stale ones were last dropped.
    kept: usize,
}

pub(super) struct Pool {
    handles: Mutex<Handles>,
    /// Those with the usual slots, and those with wide ones.
    inboxes: [Mutex<Inboxes>; 2],
    /// As many as there have been long messages arriving at once.
    landings: Mutex<Vec<Region>>,
    /// How many teams of each name have been made.
    made: Mutex<BTreeMap<TeamId, u64>>,
    pub(super) runtime: Arc<Runtime>,
}

impl Pool {
    pub(super) fn new(runtime: &Arc<Runtime>) -> Arc<Self> {
        Arc::new(Self {
            handles: Mutex::default(),
            inboxes: Default::default(),
            landings: Mutex::default(),
            made: Mutex::default(),
            runtime: Arc::clone(runtime),
        })
    }

    pub(super) fn next_id(&self, name: TeamId) -> TeamId {
        name.child(*self.made.lock().entry(name).and_modify(|count| *count += 1).or_default())
    }

    /// Attached on first use, and kept for as long as the region lives.
    pub(super) fn handle(&self, rank: usize, name: RegionName) -> Arc<Handle> {
        let Handles { by_owner_and_number: handles, kept } = &mut *self.handles.lock();
        if let Some(handle) = handles.get(&(rank, name.number)) {
            return Arc::clone(handle);
        }
        if handles.len() >= *kept + *kept / 8 {
            handles.retain(|_, handle| handle.attached().is_none_or(|attachment| attachment.is_open()));
            *kept = handles.len();
        }
        let handle = Arc::new(Handle::unattached(&self.runtime, rank, name));
        handles.insert((rank, name.number), Arc::clone(&handle));
        handle
    }

    /// Whether `rank` shares memory with this one. It gives the same answer.
    pub(super) fn is_near(&self, rank: usize) -> bool {
        self.runtime.directory.share_memory(self.runtime.directory.rank(), rank)
    }

    /// For the messages of `rank`.
    pub(super) fn take_inbox(&self, rank: usize) -> Result<Inbox> {
        let is_wide = self.runtime.nic.is_err() && !self.is_near(rank);
        let (inboxes, capacity) = (
            &mut *self.inboxes[usize::from(is_wide)].lock(),
            if is_wide { WIDE_SLOT_CAPACITY } else { SLOT_CAPACITY },
        );
        loop {
            if let Some(inbox) = inboxes.free.pop() {
                return Ok(inbox);
            }
            if !inboxes.sweep() {
                let count = FIRST_INBOXES.max(inboxes.total);
                let region = Region::allocate(&self.runtime, count * inbox::len(capacity), Memory::Host)?;
                inboxes.free.extend(Inbox::all_in(&Arc::new(region), capacity));
                inboxes.total += count;
            }
        }
    }

    pub(super) fn return_inbox(&self, inbox: Inbox) {
        self.inboxes[usize::from(inbox.slot_capacity > SLOT_CAPACITY)].lock().draining.push(inbox);
    }

    pub(super) fn take_landing(&self) -> Result<Region> {
        let spare = self.landings.lock().pop();
        spare.map_or_else(|| Region::allocate(&self.runtime, LANDING_LEN, Memory::Host), Ok)
    }

    /// Only once every grant of it has been fulfilled.
    pub(super) fn return_landing(&self, landing: Region) {
        self.landings.lock().push(landing);
    }
}
