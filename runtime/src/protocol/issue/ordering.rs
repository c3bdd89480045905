//! Signals, atomics, messages, fences and flush points: the operations that follow earlier ones.

use super::{Across, HeldSignal, Issued, Issuer, MAX_HELD, Order, Position, Step};
use crate::Update;
use crate::gpu::Staging;
use crate::memory::Extent;
use crate::protocol::Completion;
use crate::protocol::frame::Frame;
use crate::protocol::outbox::{Outbox, Reach, Target};
use crate::transport::RemoteAddress;

/// Works towards `step` being issued without passing an earlier RMA write, and says whether it can be.
pub(super) fn may_follow_rma(step: &Step, order: &mut Order, outbox: &mut Outbox) -> bool {
    let Some(rma) = outbox.rma() else { return true };
    if !rma.is_ready_to_order() {
        return false;
    }
    let ordering = rma.ordering();
    let keeps_order = match step {
        Step::Change { .. } | Step::Message(_) => ordering.frame_after_write,
        // Either a write or a frame may come next.
        Step::Fence(_) | Step::NicSignal { .. } => ordering.write_after_write && ordering.frame_after_write,
        Step::FlushPoint { .. } | Step::Get { .. } | Step::Writes { .. } => true,
    };
    keeps_order || *order.flush.get_or_insert_with(|| rma.flush()) <= rma.completed()
}

impl Issuer {
    /// Whether the flow's latest fence lets a write go to `to` now.
    #[inline]
    pub(super) fn may_write(
        &mut self,
        to: &Target,
        order: &Order,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> bool {
        match to.reach {
            Reach::Nic(_) if outbox.locate(to).is_some() => self.may_write_directly(order, outbox, staging),
            Reach::Ipc(_) => self.may_write_directly(order, outbox, staging),
            Reach::Nic(_) | Reach::Relay => self.has_credit(outbox) && staging.has_done(order.fenced.copy),
        }
    }

    /// Whether the flow's latest fence lets an RMA write go. A link with RMA has no copies to wait for.
    pub(in crate::protocol) fn has_passed_fence(&self, order: &Order) -> bool {
        self.acknowledged >= order.fenced.requests
    }

    pub(super) fn may_write_directly(
        &mut self,
        order: &Order,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> bool {
        self.request_ack(order.fenced.requests, outbox);
        self.has_passed_fence(order) && staging.has_done(order.fenced.copy)
    }

    #[inline(always)]
    pub(super) fn change(
        &mut self,
        frame: Frame,
        fetch_into: &mut Option<Extent>,
        order: &mut Order,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> Issued {
        if self.holds_signals() || !staging.has_done(order.written.copy) {
            if fetch_into.is_some() || self.held.len() == MAX_HELD {
                return Issued::Nothing;
            }
            self.held.push_back(HeldSignal { copy: order.written.copy, frame, flow: order.flow });
            return Issued::All;
        }
        if !self.has_credit(outbox) {
            return Issued::Nothing;
        }
        if let Some(rma) = outbox.rma() {
            rma.fence_frames();
        }
        outbox.push(frame);
        self.count_relayed_write(order);
        self.awaited_values.extend(fetch_into.take());
        Issued::All
    }

    pub(super) fn message(
        &mut self,
        bytes: &[u8],
        order: &mut Order,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> Issued {
        if self.holds_signals() || !staging.has_done(order.written.copy) || !self.has_credit(outbox) {
            return Issued::Nothing;
        }
        if let Some(rma) = outbox.rma() {
            rma.fence_frames();
        }
        outbox.push_bytes(Frame::Message { len: bytes.len() }, bytes);
        self.count_relayed_write(order);
        Issued::All
    }

    #[inline(always)]
    pub(in crate::protocol) fn holds_signals(&self) -> bool {
        !self.held.is_empty()
    }

    /// The flow of the oldest signal that was set aside, if that can go now.
    #[inline]
    pub(in crate::protocol) fn flow_of_due_signal(
        &self,
        outbox: &Outbox,
        staging: &Staging,
    ) -> Option<usize> {
        let signal = self.held.front()?;
        (staging.has_done(signal.copy) && self.has_credit(outbox)).then_some(signal.flow)
    }

    /// Sends that signal. `order` is its flow's.
    pub(in crate::protocol) fn release_signal(&mut self, order: &mut Order, outbox: &mut Outbox) {
        if let Some(signal) = self.held.pop_front() {
            outbox.push(signal.frame);
            self.count_relayed_write(order);
        }
    }

    /// The NIC's update would overtake puts that the peer's worker has yet to carry out. Behind those, the signal goes
    /// to that worker too, as `frame`.
    pub(super) fn signal_by_nic(
        &mut self,
        frame: Frame,
        update: Update,
        signal: RemoteAddress,
        order: &mut Order,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> Issued {
        if order.written.requests > self.acknowledged {
            let issued = self.change(frame, &mut None, order, outbox, staging);
            self.request_ack(order.written.requests, outbox);
            return issued;
        }
        if outbox.rma().is_some_and(|rma| rma.signal(signal, update)) { Issued::All } else { Issued::Nothing }
    }

    pub(super) fn fence(&mut self, across: Across, order: &mut Order, outbox: &mut Outbox) -> Issued {
        if order.written.requests > self.acknowledged.max(order.before_fence_frame) {
            outbox.push(Frame::Fence);
            order.before_fence_frame = order.written.requests;
        }
        if let Some(rma) = outbox.rma() {
            rma.fence();
            if across == Across::EachDomain {
                rma.expect_fence();
            }
        }
        order.fenced.copy = order.written.copy;
        if across == Across::AllDomains {
            order.fenced.requests = order.written.requests;
        }
        Issued::All
    }

    /// Starts whatever shows that all of the flow so far is complete, and returns the position at which it is.
    pub(super) fn flush(&mut self, completion: Completion, order: &Order, outbox: &mut Outbox) -> Position {
        if completion == Completion::Local && !outbox.needs_gpu_memory() {
            let (sent, is_posted) = (outbox.borrowed_until(), outbox.borrowed_until() <= outbox.sent());
            // A payload that has yet to reach the NIC has no request to wait for. Its acknowledgement stands in.
            let released = outbox.rma().map_or(Some(0), |rma| is_posted.then(|| rma.release_sources())?);
            if let Some(rma) = released {
                outbox.let_go_promptly();
                return Position { copy: self.last_copy, sent, rma, ..Position::default() };
            }
        }
        self.request_ack(order.last_request, outbox);
        let rma = outbox.rma().map_or(0, |rma| rma.flush());
        Position { requests: order.last_request, rma, copy: 0, sent: 0, awaits_gets: true }
    }

    pub(in crate::protocol) fn has_reached(
        &self,
        position: &mut Position,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> bool {
        let rma = outbox.rma().map_or(0, |rma| rma.completed());
        if self.acknowledged < position.requests || rma < position.rma || outbox.sent() < position.sent {
            return false;
        }
        if std::mem::take(&mut position.awaits_gets) {
            position.copy = self.last_copy;
        }
        staging.has_done(position.copy)
    }
}
