//! This rank's operations on one peer: numbered as they come, issued in order, completed at marks.
//!
//! Nothing is tracked for each operation. A mark notes how far every lane had been used when its turn
//! came, and everything before it is complete once the lanes have got that far.

use std::borrow::Cow;
use std::collections::VecDeque;

use persica_kernel_shim::socket::Piece;

use super::Operation;
use super::backlog::{Backlog, Cargo};
use super::issue::{Issued, Lanes, Position, Step};
use super::outbox::{Reach, Target, Wire};
use crate::Mechanism;
use crate::gpu::{Pool, Staging};
use crate::transport::Broken;

/// A caller waits for room once so many operations are held back.
const MAX_BACKLOG: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Completion {
    /// The sources of puts may be written again.
    Local,
    /// Puts are in the target's memory, and gets in ours.
    Remote,
}

#[derive(Default)]
struct Marks {
    /// The last operation that a mark follows, and the last that is known to be complete.
    placed: u64,
    reached: u64,
    pending: VecDeque<(u64, Position)>,
}

#[derive(Default)]
pub(crate) struct Initiator {
    backlog: Backlog<Step>,
    lanes: Lanes,
    submitted: u64,
    /// Whether the oldest operation has been counted as a stall.
    is_held: bool,
    local: Marks,
    remote: Marks,
}

/// How an operation moves, for how many it counts, and its bytes. Fences and marks move none.
#[inline]
fn way_of(operation: &Operation, wire: &mut Wire, staging: &Staging) -> Option<(Mechanism, (u64, u64))> {
    let (local, remote) = match operation {
        Cargo::Bytes { from: local, to: remote } | Cargo::Other(Step::Get { from: remote, into: local }) => {
            (local, remote)
        }
        Cargo::Other(Step::Change { change, .. }) => {
            return Some((Mechanism::Relayed, (1, change.len() as u64)));
        }
        Cargo::Other(Step::NicSignal { .. }) => return Some((Mechanism::Rdma, (1, size_of::<u64>() as u64))),
        Cargo::Other(Step::Writes { list, .. }) => return Some((Mechanism::Rdma, list.puts_and_bytes())),
        Cargo::Other(Step::Fence(_) | Step::Mark { .. }) => return None,
    };
    let is_staged = match remote.reach {
        Reach::Relay => local.storage().on_gpu(),
        _ => !wire.reaches(local),
    };
    Some((remote.mechanism(is_staged || staging.is_slot(local)), (1, local.len() as u64)))
}

impl Initiator {
    pub(crate) fn has_room(&self) -> bool {
        self.backlog.len() < MAX_BACKLOG
    }

    #[inline(always)]
    pub(super) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Whether every operation has been issued.
    pub(super) fn is_idle(&self) -> bool {
        !self.has_backlog() && !self.lanes.holds_signals()
    }

    pub(super) fn awaits_completion(&self) -> bool {
        !self.local.pending.is_empty() || !self.remote.pending.is_empty() || self.lanes.has_staged_reads()
    }

    /// The number of the latest operation.
    pub(crate) fn submitted(&self) -> u64 {
        self.submitted
    }

    #[inline]
    pub(super) fn submit(
        &mut self,
        operation: Cow<'_, Operation>,
        wire: &mut Wire,
        staging: &Staging,
    ) -> u64 {
        if let Some((mechanism, (operations, bytes))) = way_of(&operation, wire, staging) {
            wire.traffic.by(mechanism).add_many(operations, bytes);
        }
        if self.has_backlog() || !self.lanes.issue_whole(&operation, wire, staging) {
            self.backlog.push(operation.into_owned());
        }
        self.submitted += 1;
        self.submitted
    }

    #[inline(always)]
    pub(super) fn put_short(
        &mut self,
        bytes: Piece<'_>,
        to: &Target,
        wire: &mut Wire,
        staging: &Staging,
    ) -> Result<Option<u64>, Broken> {
        if self.has_backlog() || !self.lanes.put_short(bytes, to, wire, staging)? {
            return Ok(None);
        }
        self.submitted += 1;
        Ok(Some(self.submitted))
    }

    /// The number of the last operation that is known to be complete.
    pub(crate) fn reached(&self, completion: Completion) -> u64 {
        match completion {
            Completion::Local => self.local.reached.max(self.remote.reached),
            Completion::Remote => self.remote.reached,
        }
    }

    fn marks(&mut self, completion: Completion) -> &mut Marks {
        match completion {
            Completion::Local => &mut self.local,
            Completion::Remote => &mut self.remote,
        }
    }

    /// Makes sure that [`Self::reached`] will get to `operation`.
    pub(crate) fn mark(&mut self, operation: u64, completion: Completion) {
        if operation > self.marks(completion).placed.max(self.reached(completion)) {
            let after = self.submitted;
            self.marks(completion).placed = after;
            self.backlog.push(Cargo::Other(Step::Mark { after, completion }));
        }
    }

    pub(super) fn put_bytes(
        &mut self,
        bytes: &[u8],
        to: &Target,
        wire: &mut Wire,
        staging: &Staging,
    ) -> usize {
        let count = if self.has_backlog() { 0 } else { self.lanes.put_bytes(bytes, to, wire, staging) };
        let counts = wire.traffic.by(to.mechanism(false));
        if count > 0 {
            counts.add(count);
            (self.submitted, self.is_held) = (self.submitted + 1, false);
        } else {
            counts.stalls += u64::from(!std::mem::replace(&mut self.is_held, true));
        }
        count
    }

    /// Issues one piece of the oldest operation, if it can.
    #[inline]
    pub(super) fn step(&mut self, wire: &mut Wire, staging: &mut Staging) -> bool {
        if self.lanes.holds_signals() && self.lanes.release_signal(wire, staging) {
            return true;
        }
        if self.backlog.is_empty() {
            return false;
        }
        self.step_backlog(wire, staging)
    }

    #[inline(never)]
    fn step_backlog(&mut self, wire: &mut Wire, staging: &mut Staging) -> bool {
        let Some(operation) = self.backlog.front(Pool::Puts, wire, staging) else { return false };
        match self.lanes.issue(operation, wire, staging) {
            Issued::Nothing => {
                if !std::mem::replace(&mut self.is_held, true)
                    && let Some((mechanism, _)) = way_of(operation, wire, staging)
                {
                    wire.traffic.by(mechanism).stalls += 1;
                }
                return false;
            }
            Issued::Part => return true,
            Issued::All => {}
            Issued::Mark { after, completion, position } => {
                self.marks(completion).pending.push_back((after, position));
            }
        }
        self.backlog.pop();
        self.is_held = false;
        true
    }

    /// Passes the marks that the lanes have reached, and says whether there were any.
    pub(super) fn complete(&mut self, wire: &mut Wire, staging: &mut Staging) -> bool {
        let mut progress = self.lanes.land_reads(wire, staging);
        for marks in [&mut self.local, &mut self.remote] {
            while let Some((after, position)) = marks.pending.front_mut()
                && self.lanes.has_reached(position, wire, staging)
            {
                marks.reached = *after;
                marks.pending.pop_front();
                progress = true;
            }
        }
        progress
    }

    pub(super) fn lanes(&mut self) -> &mut Lanes {
        &mut self.lanes
    }

    pub(super) fn reserve(&mut self) {
        // Marks come on top.
        self.backlog.reserve(MAX_BACKLOG + 4);
        self.lanes.reserve();
        self.local.pending.reserve(4);
        self.remote.pending.reserve(4);
    }
}
