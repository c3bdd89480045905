//! This rank's operations on one peer: numbered as they come, issued in order within each flow, and completed at
//! flush points.
//!
//! Nothing is tracked for each operation. A flush point notes how far every ordering domain had been used when its turn
//! came, and all that its flow issued before it is complete once the domains have got that far.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use persica_kernel_shim::socket::Piece;

use super::Operation;
use super::backlog::{Backlog, Work};
use super::flow::{self, FlowId};
use super::issue::{Issued, Issuer, Order, Position, Step};
use super::outbox::{Outbox, Reach, Target};
use crate::Mechanism;
use crate::base::hint::rarely;
use crate::gpu::{Pool, Staging};
use crate::transport::{Broken, Effort, Inline, RemoteAddress};

/// A caller waits for room once so many of its flow's operations are held back.
const MAX_BACKLOG: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Completion {
    /// The sources of puts may be written again.
    Local,
    /// Puts are in the target's memory, and gets in ours.
    Remote,
}

/// How a put went that is started at once or not at all.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ShortPut {
    /// With its number.
    Started(u64),
    /// See [`Inline::Full`].
    SendQueueFull,
    Refused,
}

/// Those of one flow and one kind of completion. They go by counts of the link's operations.
struct FlushPoints {
    requested: u64,
    reached: u64,
    pending: VecDeque<(u64, Position)>,
}

struct Flow {
    backlog: Backlog<Step>,
    /// From when the backlog reaches its limit until it is empty. A stream of puts then gets back on the fast path.
    is_full: bool,
    /// Whether the oldest operation has been counted as a stall.
    is_stalled: bool,
    order: Order,
    local: FlushPoints,
    remote: FlushPoints,
}

impl Flow {
    /// None of the link's first `count` operations is its own.
    fn new(index: usize, count: u64) -> Self {
        let points = || FlushPoints { requested: count, reached: count, pending: VecDeque::new() };
        Self {
            backlog: Backlog::default(),
            is_full: false,
            is_stalled: false,
            order: Order::new(index),
            local: points(),
            remote: points(),
        }
    }

    fn points(&mut self, completion: Completion) -> &mut FlushPoints {
        match completion {
            Completion::Local => &mut self.local,
            Completion::Remote => &mut self.remote,
        }
    }

    fn reached(&self, completion: Completion) -> u64 {
        match completion {
            Completion::Local => self.local.reached.max(self.remote.reached),
            Completion::Remote => self.remote.reached,
        }
    }
}

/// What was known to be complete on a link when it closed: a count for each flow.
#[derive(Default)]
pub(crate) struct Completed(Box<[u64]>);

impl Completed {
    pub(crate) fn covers(&self, operation: u64) -> bool {
        let (count, flows) = flow::decode(operation, self.0.len());
        count == 0 || (!flows.is_empty() && self.0[flows].iter().all(|&reached| reached >= count))
    }
}

pub(crate) struct Initiator {
    /// By index, as far as any has been used.
    flows: Vec<Flow>,
    issuer: Issuer,
    count: u64,
    /// A bit for each flow that has a backlog, and the flow that goes next.
    backlogged: u32,
    next_turn: u32,
    /// A bit for each flow that is known to have no backlog, and no fence that holds back an RMA write.
    unhindered: u32,
    pending_points: usize,
}

impl Default for Initiator {
    fn default() -> Self {
        Self {
            flows: vec![Flow::new(0, 0)],
            issuer: Issuer::default(),
            count: 0,
            backlogged: 0,
            next_turn: 0,
            unhindered: 0,
            pending_points: 0,
        }
    }
}

/// How an operation moves, for how many it counts, and its bytes. Fences and flush points move none.
#[inline]
fn way_of(operation: &Operation, outbox: &mut Outbox, staging: &Staging) -> Option<(Mechanism, (u64, u64))> {
    let (local, remote) = match operation {
        Work::Bytes { from: local, to: remote } | Work::Other(Step::Get { from: remote, into: local }) => {
            (local, remote)
        }
        Work::Other(Step::Change { change, .. }) => {
            return Some((Mechanism::Relayed, (1, change.len() as u64)));
        }
        Work::Other(Step::Message(bytes)) => return Some((Mechanism::Relayed, (1, bytes.len() as u64))),
        Work::Other(Step::NicSignal { .. }) => return Some((Mechanism::Rdma, (1, size_of::<u64>() as u64))),
        Work::Other(Step::Writes { list, .. }) => {
            return Some((Mechanism::Rdma, list.writes.puts_and_bytes()));
        }
        Work::Other(Step::Fence(_) | Step::FlushPoint { .. }) => return None,
    };
    let is_staged = match remote.reach {
        Reach::Relay => local.storage().on_gpu(),
        _ => !outbox.reaches(local),
    };
    if matches!(remote.reach, Reach::Nic(_)) && !outbox.has_rma {
        let mechanism = if is_staged || remote.on_gpu { Mechanism::Staged } else { Mechanism::Relayed };
        return Some((mechanism, (1, local.len() as u64)));
    }
    Some((remote.mechanism(is_staged || staging.is_slot(local)), (1, local.len() as u64)))
}

impl Initiator {
    pub(crate) fn has_room(&self, flow: FlowId) -> bool {
        self.flows.get(flow.index()).is_none_or(|flow| !flow.is_full)
    }

    #[inline(always)]
    pub(super) fn has_backlog(&self) -> bool {
        self.backlogged != 0
    }

    #[inline(always)]
    fn is_backlogged(&self, flow: FlowId) -> bool {
        self.backlogged.wrapping_shr(flow.index() as u32) & 1 != 0
    }

    /// Whether every operation has been issued.
    pub(super) fn is_idle(&self) -> bool {
        !self.has_backlog() && !self.issuer.holds_signals()
    }

    pub(super) fn awaits_completion(&self) -> bool {
        self.pending_points > 0 || self.issuer.has_staged_reads()
    }

    /// A number that covers every operation so far, of all flows.
    pub(crate) fn submitted(&self) -> u64 {
        flow::number_of_all(self.count)
    }

    #[inline]
    fn open(&mut self, flow: FlowId) {
        while self.flows.len() <= flow.index() {
            self.flows.push(Flow::new(self.flows.len(), self.count));
        }
    }

    #[inline(always)]
    fn count_operation(&mut self, flow: FlowId) -> u64 {
        self.count += 1;
        flow.number(self.count)
    }

    /// Every fence that can hinder passes through the backlog, so a flow stays unhindered until it next has one.
    fn review_hindrance(&mut self, index: usize, outbox: &Outbox) {
        // A short put comes with the address that was granted, and no region by which to look up another.
        if outbox.keys.have_moved() {
            return;
        }
        let is_clear = |flow: &Flow| flow.backlog.is_empty() && self.issuer.has_passed_fence(&flow.order);
        self.unhindered |= u32::from(self.flows.get(index).is_some_and(is_clear)) << index;
    }

    pub(super) fn hinder(&mut self) {
        self.unhindered = 0;
    }

    /// For a link that has moved to another pipe, with all its RMA requests complete.
    pub(super) fn resume(&mut self) {
        self.hinder();
        self.issuer.resume();
        for flow in &mut self.flows {
            flow.order.resume();
            let pending = flow.local.pending.iter_mut().chain(&mut flow.remote.pending);
            pending.for_each(|(_, position)| position.resume());
        }
    }

    fn hold_back(&mut self, index: usize, operation: Operation) {
        let flow = &mut self.flows[index];
        flow.backlog.push(operation);
        flow.is_full |= flow.backlog.len() >= MAX_BACKLOG;
        self.backlogged |= 1 << index;
        self.unhindered &= !(1 << index);
    }

    #[inline]
    pub(super) fn submit(
        &mut self,
        flow: FlowId,
        operation: Cow<'_, Operation>,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> u64 {
        if let Some((mechanism, (operations, bytes))) = way_of(&operation, outbox, staging) {
            outbox.traffic.by(mechanism).add_many(operations, bytes);
        }
        self.open(flow);
        let is_clear = !self.is_backlogged(flow);
        let order = &mut self.flows[flow.index()].order;
        if is_clear
            && let Work::Other(Step::Writes { ref list, mut next }) = *operation
            && list.suits(outbox)
        {
            // A chain's list mostly fits the send queue, and then need not be cloned into the backlog.
            if !matches!(self.issuer.post_list(list, &mut next, order, outbox, staging), Issued::All) {
                self.hold_back(flow.index(), Work::Other(Step::Writes { list: Arc::clone(list), next }));
            }
        } else if !is_clear || !self.issuer.issue_whole(&operation, order, outbox, staging) {
            self.hold_back(flow.index(), operation.into_owned());
        }
        self.count_operation(flow)
    }

    #[inline(always)]
    pub(super) fn put_inline(
        &mut self,
        flow: FlowId,
        bytes: Piece<'_>,
        to: RemoteAddress,
        effort: Effort,
        outbox: &mut Outbox,
    ) -> Result<ShortPut, Broken> {
        if matches!(effort, Effort::Full) {
            self.review_hindrance(flow.index(), outbox);
        }
        if self.unhindered.wrapping_shr(flow.index() as u32) & 1 == 0 {
            return rarely(Ok(ShortPut::Refused));
        }
        Ok(match outbox.pipe.write_inline(bytes, to, effort)? {
            Inline::Posted => {
                outbox.traffic.by(Mechanism::Rdma).add(bytes.len());
                ShortPut::Started(self.count_operation(flow))
            }
            Inline::Full => ShortPut::SendQueueFull,
            Inline::Unsuited => ShortPut::Refused,
        })
    }

    #[inline(always)]
    pub(super) fn put_in_frame(
        &mut self,
        flow: FlowId,
        bytes: Piece<'_>,
        to: &Target,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> ShortPut {
        if self.is_backlogged(flow) {
            return ShortPut::Refused;
        }
        let Some(Flow { order, .. }) = self.flows.get_mut(flow.index()) else { return ShortPut::Refused };
        match self.issuer.put_in_frame(bytes, to, order, outbox, staging) {
            true => ShortPut::Started(self.count_operation(flow)),
            false => ShortPut::Refused,
        }
    }

    pub(super) fn put_bytes(
        &mut self,
        flow: FlowId,
        bytes: &[u8],
        to: &Target,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> usize {
        self.open(flow);
        let is_clear = !self.is_backlogged(flow);
        let Flow { order, is_stalled, .. } = &mut self.flows[flow.index()];
        let count = if is_clear { self.issuer.put_bytes(bytes, to, order, outbox, staging) } else { 0 };
        let counts = outbox.traffic.by(to.mechanism(false));
        if count > 0 {
            counts.add(count);
            self.count += 1;
        } else if !*is_stalled {
            counts.stalls += 1;
        }
        *is_stalled = count == 0;
        count
    }

    /// Whether `operation` is known to be complete, and all of its flow before it.
    pub(crate) fn has_reached(&self, operation: u64, completion: Completion) -> bool {
        let (count, flows) = flow::decode(operation, self.flows.len());
        self.flows[flows].iter().all(|flow| flow.reached(completion) >= count)
    }

    pub(crate) fn completed(&self) -> Completed {
        Completed(self.flows.iter().map(|flow| flow.remote.reached).collect())
    }

    /// Makes sure that [`Self::has_reached`] will come true for `operation`.
    pub(super) fn request_flush(&mut self, operation: u64, completion: Completion) {
        let (count, flows) = flow::decode(operation, self.flows.len());
        for index in flows {
            let flow = &mut self.flows[index];
            if count > flow.points(completion).requested.max(flow.reached(completion)) {
                flow.points(completion).requested = self.count;
                self.hold_back(index, Work::Other(Step::FlushPoint { after: self.count, completion }));
            }
        }
    }

    pub(super) fn has_asked_for_all(&self) -> bool {
        !self.has_backlog() && self.issuer.has_asked_for_all()
    }

    /// Unless some have yet to be issued.
    pub(super) fn request_ack_of_all(&mut self, outbox: &mut Outbox) {
        if !self.has_backlog() {
            self.issuer.request_ack_of_all(outbox);
        }
    }

    /// Issues one piece of the oldest operation of the next flow that can go.
    #[inline]
    pub(super) fn step(&mut self, outbox: &mut Outbox, staging: &mut Staging) -> bool {
        if let Some(flow) = self.issuer.flow_of_due_signal(outbox, staging) {
            self.issuer.release_signal(&mut self.flows[flow].order, outbox);
            return true;
        }
        self.has_backlog() && self.step_in_turn(outbox, staging)
    }

    #[inline(never)]
    fn step_in_turn(&mut self, outbox: &mut Outbox, staging: &mut Staging) -> bool {
        let first = self.next_turn;
        let mut untried = self.backlogged.rotate_right(first);
        while untried != 0 {
            let index = (first + untried.trailing_zeros()) % u32::BITS;
            if self.step_flow(index as usize, outbox, staging) {
                self.next_turn = index + 1;
                return true;
            }
            untried &= untried - 1;
        }
        false
    }

    fn step_flow(&mut self, index: usize, outbox: &mut Outbox, staging: &mut Staging) -> bool {
        let held_by_link: usize = self.flows.iter().map(|flow| flow.backlog.slots_held()).sum();
        let flow = &mut self.flows[index];
        if flow.backlog.len() > 1
            && self.issuer.put_group(&mut flow.backlog, &mut flow.order, outbox, staging)
        {
            self.end_operation(index, outbox);
            return true;
        }
        let held_by_others = held_by_link - flow.backlog.slots_held();
        let Some(operation) = flow.backlog.front(Pool::Puts, held_by_others, outbox, staging) else {
            return false;
        };
        match self.issuer.issue(operation, &mut flow.order, outbox, staging) {
            Issued::Nothing => {
                if !std::mem::replace(&mut flow.is_stalled, true)
                    && let Some((mechanism, _)) = way_of(operation, outbox, staging)
                {
                    outbox.traffic.by(mechanism).stalls += 1;
                }
                return false;
            }
            Issued::Part => return true,
            Issued::All => {}
            Issued::FlushPoint { after, completion, position } => {
                flow.points(completion).pending.push_back((after, position));
                self.pending_points += 1;
            }
        }
        flow.backlog.pop();
        self.end_operation(index, outbox);
        true
    }

    /// The flow's oldest operation has been issued, and has left its backlog.
    fn end_operation(&mut self, index: usize, outbox: &Outbox) {
        let flow = &mut self.flows[index];
        flow.order.end_operation();
        flow.is_stalled = false;
        if flow.backlog.is_empty() {
            flow.is_full = false;
            self.backlogged &= !(1 << index);
            self.review_hindrance(index, outbox);
        }
    }

    /// Passes the flush points that have been reached, and says whether anything has completed.
    pub(super) fn complete(&mut self, outbox: &mut Outbox, staging: &mut Staging) -> bool {
        let has_copied = self.issuer.copy_staged_reads(outbox, staging);
        let before = self.pending_points;
        if before > 0 {
            for points in self.flows.iter_mut().flat_map(|flow| [&mut flow.local, &mut flow.remote]) {
                while let Some((after, position)) = points.pending.front_mut()
                    && self.issuer.has_reached(position, outbox, staging)
                {
                    points.reached = *after;
                    points.pending.pop_front();
                    self.pending_points -= 1;
                }
            }
        }
        has_copied || self.pending_points < before
    }

    pub(super) fn issuer(&mut self) -> &mut Issuer {
        &mut self.issuer
    }

    /// For the shared flow.
    pub(super) fn reserve(&mut self) {
        // Flush points do not wait for room, so a few come on top of a full backlog.
        const FLUSH_POINTS: usize = 4;
        let flow = &mut self.flows[FlowId::SHARED.index()];
        flow.backlog.reserve(MAX_BACKLOG + FLUSH_POINTS);
        flow.local.pending.reserve(FLUSH_POINTS);
        flow.remote.pending.reserve(FLUSH_POINTS);
        self.issuer.reserve();
    }
}
