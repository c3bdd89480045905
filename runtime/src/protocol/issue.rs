//! Sends each operation down its lane, and keeps order between lanes.
//!
//! There are three: frames, which the peer's engine carries out; work requests, which the NIC does; and
//! copies, which this rank's GPU does. A link has at most one of the last two. Across a fence or signal:
//!
//! | earlier | later | kept in order by |
//! |---|---|---|
//! | frame | frame | the responder |
//! | work request | either | the queue pair, on which frames travel too; the pipe sees to further rails |
//! | frame | work request, copy | waiting for the acknowledgement |
//! | copy | signal | setting the signal aside until the copy is done, while later copies go on |
//! | copy | anything else | waiting for the copy |

use std::collections::VecDeque;
use std::sync::Arc;

use persica_kernel_shim::socket::Piece;
use persica_kernel_shim::verbs::Remote;

use super::backlog::Cargo;
use super::frame::{Frame, MAX_GET};
use super::initiator::Completion;
use super::outbox::{Reach, Target, Wire};
use super::{CREDIT, Operation};
use crate::base::atomic::Change;
use crate::gpu::{Pool, Staging};
use crate::memory::{Extent, Flush};
use crate::transport::{Broken, Far, WriteList};
use crate::{Mechanism, Update};

/// The most of a caller's slice that is copied at once.
const BYTES_AT_ONCE: usize = 64 << 10;

/// The most signals that are set aside at once.
const MAX_HELD: usize = 256;

/// An operation other than a single put.
#[derive(Clone)]
pub(crate) enum Step {
    Get {
        from: Target,
        into: Extent,
    },
    /// A signal or an atomic, with the place for the old value. It follows every earlier put.
    Change {
        region: u64,
        offset: usize,
        change: Change,
        fetch_into: Option<Extent>,
    },
    /// A signal in GPU memory that the NIC can update. It too follows every earlier put.
    NicSignal {
        region: u64,
        offset: usize,
        update: Update,
        signal: (Remote, Far),
    },
    /// A chain's puts by the NIC, of which those before `next` are posted.
    Writes {
        list: Arc<WriteList>,
        next: usize,
    },
    Fence(Across),
    Mark {
        after: u64,
        completion: Completion,
    },
}

/// What a fence keeps in order.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Across {
    AllLanes,
    /// Only writes that take the same lane, which never costs a round trip.
    EachLane,
}

pub(super) enum Issued {
    Nothing,
    Part,
    All,
    Mark { after: u64, completion: Completion, position: Position },
}

/// A point in every lane.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    requests: u64,
    work: u64,
    copy: u64,
    /// Bytes handed to the pipe.
    sent: u64,
    /// Gets may still add copies into the GPU, until the requests and work are done.
    awaits_gets: bool,
}

/// An RDMA read into a slot, on its way to a GPU that the NIC cannot reach.
struct StagedRead {
    work: u64,
    slot: Extent,
    into: Extent,
}

#[derive(Default)]
pub(super) struct Lanes {
    requests: u64,
    asked_for: u64,
    acknowledged: u64,
    last_copy: u64,
    /// The latest write in each lane, and what that was at the latest fence.
    written: Position,
    fenced: Position,
    /// Where the replies to come belong, and the fetched values.
    awaited: VecDeque<Extent>,
    awaited_values: VecDeque<Extent>,
    staged_reads: VecDeque<StagedRead>,
    /// Signals and atomics that wait for a copy.
    held: VecDeque<(u64, Frame)>,
    /// Memory whose key has gone out with a get, until that request is acknowledged.
    lent: VecDeque<(u64, Extent)>,
}

impl Lanes {
    pub(super) fn issue(
        &mut self,
        operation: &mut Operation,
        wire: &mut Wire,
        staging: &mut Staging,
    ) -> Issued {
        let (count, target, rest) = match operation {
            Cargo::Bytes { from, to } => (self.put(from, to, wire, staging), to, from),
            Cargo::Other(Step::Get { from, into }) => (self.get(from, into, wire, staging), from, into),
            Cargo::Other(Step::Writes { list, next }) => return self.post_list(list, next, wire, staging),
            Cargo::Other(_) if wire.nic().is_some_and(|nic| !nic.is_ready_to_order()) => {
                return Issued::Nothing;
            }
            &mut Cargo::Other(Step::Change { region, offset, change, ref mut fetch_into }) => {
                let frame = Frame::Change { region, offset, change, fetches: fetch_into.is_some() };
                return self.change(frame, fetch_into, wire, staging);
            }
            &mut Cargo::Other(Step::NicSignal { region, offset, update, signal }) => {
                let change = Change::of_gpu_signal(update);
                let frame = Frame::Change { region, offset, change, fetches: false };
                return self.signal_by_nic(frame, update, signal, wire, staging);
            }
            Cargo::Other(Step::Fence(_) | Step::Mark { completion: Completion::Remote, .. })
                if self.holds_signals() =>
            {
                return Issued::Nothing;
            }
            Cargo::Other(Step::Fence(across)) => return self.fence(*across, wire),
            &mut Cargo::Other(Step::Mark { after, completion }) => {
                return Issued::Mark { after, completion, position: self.mark(completion, wire) };
            }
        };
        target.at.advance(count);
        match (count, rest.is_empty()) {
            (_, true) => Issued::All,
            (0, false) => Issued::Nothing,
            (_, false) => Issued::Part,
        }
    }

    /// Issues an operation that leaves nothing to keep, such as its source. It does all of it or none.
    #[inline]
    pub(super) fn issue_whole(&mut self, operation: &Operation, wire: &mut Wire, staging: &Staging) -> bool {
        match *operation {
            Cargo::Bytes { ref from, to: ref to @ Target { region, at, reach: Reach::Relay, .. } } => {
                let can_go = !from.is_empty() && wire.copies_whole(from) && self.may_write(to, wire, staging);
                if can_go {
                    self.count_relayed_write();
                    wire.push_copy(Frame::Put { region, at, len: from.len() }, from, from.len());
                }
                can_go
            }
            Cargo::Other(Step::Change { region, offset, change, fetch_into: None })
                if wire.nic().is_none_or(|nic| nic.is_ready_to_order()) =>
            {
                let frame = Frame::Change { region, offset, change, fetches: false };
                matches!(self.change(frame, &mut None, wire, staging), Issued::All)
            }
            _ => false,
        }
    }

    /// Starts all of a short put, or none, and says which.
    #[inline(always)]
    pub(super) fn put_short(
        &mut self,
        bytes: Piece<'_>,
        to: &Target,
        wire: &mut Wire,
        staging: &Staging,
    ) -> Result<bool, Broken> {
        if !staging.has_done(self.fenced.copy) {
            return Ok(false);
        }
        if let Some((remote, far)) = to.remote() {
            let is_clear = self.acknowledged >= self.fenced.requests;
            let Some(nic) = wire.nic().filter(|_| is_clear) else { return Ok(false) };
            let is_posted = nic.write_inline(bytes, remote, far)?;
            if is_posted {
                wire.traffic.by(Mechanism::Rdma).add(bytes.len());
            }
            return Ok(is_posted);
        }
        if !self.has_credit(wire) {
            return Ok(false);
        }
        self.count_relayed_write();
        wire.traffic.by(to.mechanism(false)).add(bytes.len());
        wire.push_piece(Frame::Put { region: to.region, at: to.at, len: bytes.len() }, bytes);
        if wire.is_worth_a_write() {
            wire.write()?;
            wire.commit()?;
        }
        Ok(true)
    }

    pub(super) fn reserve(&mut self) {
        self.awaited.reserve((CREDIT as usize).saturating_sub(self.awaited.len()));
        self.held.reserve(MAX_HELD.saturating_sub(self.held.len()));
        self.staged_reads.reserve(2 * Staging::POOL_WEIGHT);
    }

    #[inline(always)]
    fn has_credit(&self, wire: &Wire) -> bool {
        self.requests - self.acknowledged < CREDIT && wire.has_room()
    }

    fn ask(&mut self, requests: u64, wire: &mut Wire) {
        if requests > self.asked_for.max(self.acknowledged) {
            wire.push(Frame::Ask);
            self.asked_for = self.requests;
        }
    }

    /// Whether the latest fence lets a write go to `to` now.
    #[inline]
    fn may_write(&mut self, to: &Target, wire: &mut Wire, staging: &Staging) -> bool {
        match to.reach {
            Reach::Relay => self.has_credit(wire) && staging.has_done(self.fenced.copy),
            Reach::Nic(..) | Reach::Ipc(_) => self.may_write_directly(wire, staging),
        }
    }

    fn may_write_directly(&mut self, wire: &mut Wire, staging: &Staging) -> bool {
        self.ask(self.fenced.requests, wire);
        self.acknowledged >= self.fenced.requests && staging.has_done(self.fenced.copy)
    }

    fn post_list(
        &mut self,
        list: &Arc<WriteList>,
        next: &mut usize,
        wire: &mut Wire,
        staging: &Staging,
    ) -> Issued {
        let is_clear = self.may_write_directly(wire, staging);
        let count = wire.nic().filter(|_| is_clear).map_or(0, |nic| nic.write_list(list, *next));
        *next += count;
        match count {
            _ if *next == list.len() => Issued::All,
            0 => Issued::Nothing,
            _ => Issued::Part,
        }
    }

    fn count_relayed_write(&mut self) {
        self.requests += 1;
        self.written.requests = self.requests;
    }

    fn put(&mut self, from: &mut Extent, to: &Target, wire: &mut Wire, staging: &mut Staging) -> usize {
        if !self.may_write(to, wire, staging) {
            return 0;
        }
        if let (Some((remote, far)), Some(nic)) = (to.remote(), wire.nic()) {
            return nic.write(from, to.at.run(), remote, far, staging.is_slot(from));
        }
        if let Some(mut into) = mapped(to, from.len()) {
            let count = self.copy(&mut into, from, staging);
            self.written.copy = self.last_copy;
            return count;
        }
        self.count_relayed_write();
        wire.push_front_of(from, |len| Frame::Put { region: to.region, at: to.at, len })
    }

    pub(super) fn put_bytes(
        &mut self,
        bytes: &[u8],
        to: &Target,
        wire: &mut Wire,
        staging: &Staging,
    ) -> usize {
        if !self.may_write(to, wire, staging) {
            return 0;
        }
        if let (Some((remote, far)), Some(nic)) = (to.remote(), wire.nic()) {
            return nic.write_bytes(bytes, remote, far);
        }
        let len = bytes.len().min(BYTES_AT_ONCE);
        self.count_relayed_write();
        wire.push_bytes(Frame::Put { region: to.region, at: to.at, len }, &bytes[..len]);
        len
    }

    /// Has the GPU copy the front of `from` to that of `to`, if it has room, and returns how many bytes.
    fn copy(&mut self, to: &mut Extent, from: &mut Extent, staging: &mut Staging) -> usize {
        let len = staging.longest_copy(to, from);
        if len > 0 {
            self.last_copy = staging.copy(to.split_front(len), from.split_front(len));
        }
        len
    }

    fn get(&mut self, from: &Target, into: &mut Extent, wire: &mut Wire, staging: &mut Staging) -> usize {
        let reached = wire.reaches(into);
        if let (Some((remote, _)), Some(nic)) = (from.remote(), wire.nic()) {
            if reached {
                return nic.read(remote, from.at.run(), into);
            }
            let len = into.len().min(from.at.run()).min(nic.max_read());
            let Some(slot) = staging.slot(Pool::Landing, len) else { return 0 };
            let count = nic.read(remote, len, &mut slot.clone());
            if count > 0 {
                self.staged_reads.push_back(StagedRead {
                    work: nic.posted(),
                    slot,
                    into: into.split_front(count),
                });
            }
            return count;
        }
        if let Some(mut source) = mapped(from, into.len()) {
            return self.copy(into, &mut source, staging);
        }
        if !self.has_credit(wire) {
            return 0;
        }
        let part = into.split_front(MAX_GET);
        // A GPU that the NIC reaches is written by the peer, so that only the peer's side is staged.
        // No read of ours would follow those writes, so not a GPU that needs a flush.
        let takes_writes = part.storage().facts.as_ref().is_some_and(|gpu| gpu.flush == Flush::Never);
        let is_direct = reached && takes_writes && !part.has_gaps() && from.at.is_dense();
        let (len, into) = (part.len(), wire.nic().filter(|_| is_direct).and_then(|nic| nic.lend(&part)));
        wire.push(Frame::Get { region: from.region, at: from.at, len, into });
        self.requests += 1;
        match into {
            Some(_) => self.lent.push_back((self.requests, part)),
            None => self.awaited.push_back(part),
        }
        len
    }

    #[inline(always)]
    fn change(
        &mut self,
        frame: Frame,
        fetch_into: &mut Option<Extent>,
        wire: &mut Wire,
        staging: &Staging,
    ) -> Issued {
        if self.holds_signals() || !staging.has_done(self.written.copy) {
            if fetch_into.is_some() || self.held.len() == MAX_HELD {
                return Issued::Nothing;
            }
            self.held.push_back((self.written.copy, frame));
            return Issued::All;
        }
        if !self.has_credit(wire) {
            return Issued::Nothing;
        }
        if let Some(nic) = wire.nic() {
            nic.flush_gpu();
        }
        wire.push(frame);
        self.count_relayed_write();
        self.awaited_values.extend(fetch_into.take());
        Issued::All
    }

    #[inline(always)]
    pub(super) fn holds_signals(&self) -> bool {
        !self.held.is_empty()
    }

    /// Sends the oldest signal that was set aside, if its copies are done.
    pub(super) fn release_signal(&mut self, wire: &mut Wire, staging: &Staging) -> bool {
        let Some(&(_, frame)) =
            self.held.front().filter(|(copy, _)| staging.has_done(*copy) && self.has_credit(wire))
        else {
            return false;
        };
        self.held.pop_front();
        wire.push(frame);
        self.count_relayed_write();
        true
    }

    /// Behind puts that the peer's engine has yet to carry out, the signal goes to that engine too, as `frame`.
    fn signal_by_nic(
        &mut self,
        frame: Frame,
        update: Update,
        (signal, far): (Remote, Far),
        wire: &mut Wire,
        staging: &Staging,
    ) -> Issued {
        if self.written.requests > self.acknowledged {
            let issued = self.change(frame, &mut None, wire, staging);
            self.ask(self.written.requests, wire);
            return issued;
        }
        if wire.nic().is_some_and(|nic| nic.signal(signal, far, update)) {
            Issued::All
        } else {
            Issued::Nothing
        }
    }

    fn fence(&mut self, across: Across, wire: &mut Wire) -> Issued {
        if self.written.requests > self.acknowledged.max(self.fenced.requests) {
            wire.push(Frame::Fence);
        }
        self.fenced.copy = self.written.copy;
        wire.nic().into_iter().for_each(|nic| nic.fence());
        if across == Across::AllLanes {
            self.fenced = self.written;
        }
        Issued::All
    }

    fn mark(&mut self, completion: Completion, wire: &mut Wire) -> Position {
        // A NIC gives sources back only when the peer has the data, which makes both kinds the same there.
        if completion == Completion::Local && wire.nic().is_none() {
            return Position { copy: self.last_copy, sent: wire.borrowed_until(), ..Position::default() };
        }
        self.ask(self.requests, wire);
        let work = wire.nic().map_or(0, |nic| nic.prove_placement());
        Position { requests: self.requests, work, copy: 0, sent: 0, awaits_gets: true }
    }

    pub(super) fn has_reached(&self, position: &mut Position, wire: &mut Wire, staging: &Staging) -> bool {
        let work = wire.nic().map_or(0, |nic| nic.completed());
        if self.acknowledged < position.requests || work < position.work || wire.sent() < position.sent {
            return false;
        }
        if std::mem::take(&mut position.awaits_gets) {
            position.copy = self.last_copy;
        }
        staging.has_done(position.copy)
    }

    pub(super) fn has_staged_reads(&self) -> bool {
        !self.staged_reads.is_empty()
    }

    /// Passes finished RDMA reads on to the GPU.
    pub(super) fn land_reads(&mut self, wire: &mut Wire, staging: &mut Staging) -> bool {
        let before = self.staged_reads.len();
        while let Some(read) = self.staged_reads.front()
            && wire.nic().is_some_and(|nic| nic.completed() >= read.work)
        {
            self.last_copy = staging.copy(read.into.clone(), read.slot.clone());
            wire.traffic.staged_bytes += read.into.len() as u64;
            self.staged_reads.pop_front();
        }
        self.staged_reads.len() < before
    }

    pub(super) fn reply_target(&mut self, len: usize) -> Result<Extent, Broken> {
        let awaited = self.awaited.front_mut().filter(|awaited| awaited.len() >= len);
        let awaited =
            awaited.ok_or_else(|| Broken::protocol(format!("no get awaits a reply of {len} bytes")))?;
        let target = awaited.split_front(len);
        if awaited.is_empty() {
            self.awaited.pop_front();
        }
        Ok(target)
    }

    pub(super) fn fetched_target(&mut self, len: usize) -> Result<Extent, Broken> {
        let awaited = self.awaited_values.pop_front().filter(|awaited| awaited.len() == len);
        awaited.ok_or_else(|| Broken::protocol(format!("no atomic awaits a value of {len} bytes")))
    }

    pub(super) fn count_landing(&mut self, copy: u64) {
        self.last_copy = self.last_copy.max(copy);
    }

    pub(super) fn acknowledged(&mut self, requests: u64) -> Result<(), Broken> {
        if !(self.acknowledged..=self.requests).contains(&requests) {
            return Err(Broken::protocol(format!(
                "{requests} of {} requests are acknowledged",
                self.requests
            )));
        }
        self.acknowledged = requests;
        self.lent.drain(..self.lent.partition_point(|&(request, _)| request <= requests));
        Ok(())
    }
}

/// The place as this rank's GPU has it mapped.
fn mapped(target: &Target, len: usize) -> Option<Extent> {
    let Reach::Ipc(storage) = &target.reach else { return None };
    Extent::new(storage, target.at, len)
}
