//! The protocol between two ranks: one state machine, with no I/O or clock of its own, over any [`Pipe`].
//!
//! Each end is both an [`Initiator`], which issues this rank's operations, and a [`Responder`],
//! which carries out the peer's. Requests need credit and replies do not, so neither can starve the other.

mod arrivals;
mod backlog;
mod failover;
mod flow;
mod frame;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod group;
mod inbox;
mod initiator;
mod issue;
mod keys;
mod listed;
mod outbox;
mod payload;
mod responder;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::VecDeque;

use persica_kernel_shim::socket::Piece;

use self::failover::Outage;
pub(crate) use self::failover::{Recovery, Surroundings};
pub(crate) use self::flow::{FlowId, FlowLease};
use self::frame::Frame;
use self::inbox::Inbox;
pub(crate) use self::initiator::{Completed, Completion, Initiator, ShortPut};
pub(crate) use self::issue::{Across, Step};
pub(crate) use self::listed::Listed;
use self::outbox::Outbox;
pub(crate) use self::outbox::{COPIED as SHORT_PUT, GATHERED_ROW, Reach, Target};
use self::payload::Payload;
use self::responder::Responder;
use crate::Transport;
use crate::base::counters::Traffic;
use crate::gpu::Staging;
use crate::memory::Extent;
use crate::transport::{AnyPipe, Broken, Effort, Pipe, RemoteAddress, RemoteKey, RemoteRegion, Waker};

/// How many requests may be unacknowledged. It bounds what a responder has to remember.
const CREDIT: u64 = 4096;

/// How often one call reads or writes the pipe before other links get their turn.
const TURNS: usize = 16;

/// An operation, as a queue hands it over.
pub(crate) type Operation = backlog::Work<Step>;

/// Copying so many bytes costs more than asking for an acknowledgement.
const WORTH_AN_ACK: u64 = 256 << 10;

pub(crate) struct Link {
    outbox: Outbox,
    inbox: Inbox,
    /// The payload that is arriving now.
    payload: Option<Payload>,
    /// Where the rest of that frame goes, if it is a [group](group).
    later_targets: VecDeque<Extent>,
    initiator: Initiator,
    responder: Responder,
    control_messages: VecDeque<Vec<u8>>,
    /// The program's.
    messages: VecDeque<Vec<u8>>,
    /// Reading waits for this rank's own GPU or a region's lock, so the peer's silence means nothing.
    stalled: bool,
    heard: bool,
    /// Whether there has been a flush since the last write that was made for its length alone.
    has_flushed: bool,
    /// A failure to send that the next turn has to report.
    broken: Option<Broken>,
    /// Every call that leaves the link work wakes it.
    waker: Option<Waker>,
    outage: Option<Box<Outage>>,
    /// Whether it serves another link's failover, and whether the peer has ended that.
    is_bridge: bool,
    has_handed_over: bool,
}

impl Link {
    pub(crate) fn new(pipe: AnyPipe) -> Self {
        Self {
            outbox: Outbox::new(pipe),
            inbox: Inbox::new(),
            payload: None,
            later_targets: VecDeque::new(),
            initiator: Initiator::default(),
            responder: Responder::default(),
            control_messages: VecDeque::new(),
            messages: VecDeque::new(),
            stalled: false,
            heard: false,
            has_flushed: false,
            broken: None,
            waker: None,
            outage: None,
            is_bridge: false,
            has_handed_over: false,
        }
    }

    fn bridge(pipe: AnyPipe) -> Self {
        let mut link = Self { is_bridge: true, ..Self::new(pipe) };
        link.outbox.grade = None;
        link
    }

    /// Has the worker visit the link, from now until it is [parked](Self::park).
    pub(crate) fn set_waker(&mut self, waker: Waker) {
        self.pipe().set_waker(&waker);
        self.waker.insert(waker).wake();
    }

    #[inline(always)]
    pub(crate) fn wake(&self) {
        if let Some(waker) = &self.waker {
            waker.wake();
        }
    }

    /// Lets the worker stop visiting a link that is at rest, and says whether it may. New work wakes the link, or makes
    /// its socket readable.
    pub(crate) fn park(&mut self) -> bool {
        let Some(waker) = self.waker.as_ref().filter(|_| self.is_at_rest() && self.broken.is_none()) else {
            return false;
        };
        waker.park();
        if !self.outbox.pipe().arm() {
            waker.wake();
        }
        true
    }

    pub(crate) fn has_rma(&self) -> bool {
        self.outbox.has_rma
    }

    pub(crate) fn pipe(&mut self) -> &mut dyn Pipe {
        self.outbox.pipe()
    }

    pub(crate) fn transport(&self) -> Transport {
        self.outbox.transport
    }

    pub(crate) fn traffic(&self) -> Traffic {
        let mut traffic = self.outbox.traffic;
        traffic.served = self.responder.received();
        traffic
    }

    pub(crate) fn count_failover(&mut self) {
        self.outbox.traffic.failovers += 1;
    }

    /// The bytes of frames that it has read.
    pub(crate) fn received(&self) -> u64 {
        self.outbox.received()
    }

    /// Those and the bytes that it has sent.
    pub(crate) fn carried(&self) -> u64 {
        self.outbox.received() + self.outbox.sent()
    }

    /// Gives back memory that only a busy link needs.
    pub(crate) fn shrink(&mut self) {
        self.outbox.shrink();
    }

    /// Takes the key of a region of the peer, if the link has RMA: its number, its length and whether it is read-only.
    pub(crate) fn import(
        &mut self,
        region: (u64, usize, bool),
        key: &RemoteKey,
    ) -> Result<Option<RemoteRegion>, Broken> {
        self.outbox.pipe.rma().map_or(Ok(None), |rma| self.outbox.keys.import(region, key, rma))
    }

    /// Undoes an [`import`](Self::import) that gave a region, once all work on that is complete.
    pub(crate) fn forget(&mut self, region: u64) {
        self.outbox.keys.forget(region, self.outbox.pipe.rma());
    }

    /// Makes sure that the link will let go of the sources of the operations up to this one.
    pub(crate) fn release_sources(&mut self, operation: u64) {
        // A NIC lets go of a source only when a later completion is polled.
        if self.holds_queue_pairs() {
            self.request_flush(operation, Completion::Remote);
        } else if self.grade().is_some() {
            self.request_flush(operation, Completion::Local);
        }
    }

    /// About how many bytes a local flush would copy to be able to send them again, if an acknowledgement may spare that.
    pub(crate) fn copy_worth_sparing(&self) -> Option<u64> {
        let least = if self.initiator.has_asked_for_all() { 1 } else { WORTH_AN_ACK };
        Some(self.outbox.cost_of_letting_go()).filter(|&cost| cost >= least)
    }

    pub(crate) fn initiator(&self) -> &Initiator {
        &self.initiator
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.stalled
    }

    /// Whether the peer's worker may have been running since this was last asked.
    pub(crate) fn take_sign_of_life(&mut self) -> bool {
        std::mem::take(&mut self.heard) || (self.stalled && self.outage.is_none())
    }

    pub(crate) fn has_unsent_frames(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Whether frames wait for a write, but no more than `few` bytes of them.
    pub(crate) fn has_lone_puts(&self, few: usize) -> bool {
        (1..=few).contains(&self.outbox.waiting())
    }

    /// Whether only something that the peer sends can give this link more to do.
    pub(crate) fn is_quiet(&self) -> bool {
        !self.stalled
            && self.outage.is_none()
            && self.outbox.is_empty()
            && self.initiator.is_idle()
            && self.responder.is_idle()
    }

    /// Whether it is quiet, and neither owes nor awaits a completion.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.is_quiet() && !self.responder.owes_acknowledgement() && !self.initiator.awaits_completion()
    }

    /// Queues a message for the peer's worker. Control messages keep their order, but overtake waiting operations.
    pub(crate) fn send_control(&mut self, message: &[u8]) {
        self.wake();
        self.outbox.confirm_all();
        self.outbox.push_bytes(Frame::Control { len: message.len() }, message);
    }

    /// Like [`Self::send_control`], for a control message that must not wait for the next turn.
    pub(crate) fn send_control_at_once(&mut self, message: &[u8], staging: &mut Staging) {
        self.send_control(message);
        if let Err(broken) = self.dispatch(true, staging) {
            self.broken.get_or_insert(broken);
        }
    }

    /// Whether a message of either kind has arrived.
    pub(crate) fn has_mail(&self) -> bool {
        !self.control_messages.is_empty() || !self.messages.is_empty()
    }

    pub(crate) fn next_message(&mut self) -> Option<Vec<u8>> {
        self.messages.pop_front()
    }

    pub(crate) fn next_control(&mut self) -> Option<Vec<u8>> {
        self.control_messages.pop_front()
    }

    /// Takes an operation, and returns its number. It starts at the next dispatch or turn.
    pub(crate) fn submit(&mut self, flow: FlowId, operation: Cow<'_, Operation>, staging: &Staging) -> u64 {
        self.wake();
        self.initiator.submit(flow, operation, &mut self.outbox, staging)
    }

    /// Makes sure that [`Initiator::has_reached`] will come true for `operation`, from the next dispatch or turn on.
    pub(crate) fn request_flush(&mut self, operation: u64, completion: Completion) {
        self.has_flushed = true;
        self.initiator.request_flush(operation, completion);
        if self.initiator.has_backlog() {
            self.wake();
        }
    }

    /// Has the NIC start a short put, if nothing holds it back. That leaves the link nothing to do.
    #[inline(always)]
    pub(crate) fn put_inline(
        &mut self,
        flow: FlowId,
        bytes: Piece<'_>,
        to: RemoteAddress,
        effort: Effort,
    ) -> Result<ShortPut, Broken> {
        self.initiator.put_inline(flow, bytes, to, effort, &mut self.outbox)
    }

    /// Starts a put of at most [`SHORT_PUT`] bytes as a frame, if nothing holds it back.
    #[inline(always)]
    pub(crate) fn put_in_frame(
        &mut self,
        flow: FlowId,
        bytes: Piece<'_>,
        to: &Target,
        urgent: bool,
        staging: &Staging,
    ) -> ShortPut {
        self.wake();
        let outcome = self.initiator.put_in_frame(flow, bytes, to, &mut self.outbox, staging);
        // The put has started whatever becomes of the write, so a failure is left for the next turn.
        if (urgent || self.outbox.is_worth_a_write())
            && let Err(broken) = self.outbox.write().and_then(|_| self.outbox.commit())
        {
            self.broken.get_or_insert(broken);
        }
        outcome
    }

    /// Writes the frames that are waiting. A failure is left for [`Self::transmit`], after the last control messages.
    #[inline]
    pub(crate) fn write_waiting(&mut self) -> bool {
        !self.outbox.is_empty()
            && self.outbox.write().unwrap_or_else(|broken| {
                self.broken.get_or_insert(broken);
                true
            })
    }

    /// Issues as much of `bytes` as can go at once, and returns how many that is.
    pub(crate) fn put_bytes(
        &mut self,
        flow: FlowId,
        bytes: &[u8],
        to: &Target,
        staging: &mut Staging,
    ) -> usize {
        self.wake();
        self.issue(staging);
        self.initiator.put_bytes(flow, bytes, to, &mut self.outbox, staging)
    }

    /// The writes that a put comes to, if the NIC does it all and they can be known ahead.
    pub(crate) fn list_writes(&mut self, operation: &Operation) -> Option<Listed> {
        let Operation::Bytes { from, to } = operation else { return None };
        Listed::of_put(from, to, &mut self.outbox)
    }

    /// Makes room for as many operations as can be under way, so that issuing them need not allocate.
    pub(crate) fn reserve(&mut self) {
        self.initiator.reserve();
        self.outbox.reserve();
        self.later_targets.reserve(group::MOST_MEMBERS);
        self.pipe().reserve();
    }

    /// Hands new operations to the hardware. Relayed ones wait to share a write, unless `urgent`.
    pub(crate) fn dispatch(&mut self, urgent: bool, staging: &mut Staging) -> Result<(), Broken> {
        self.issue(staging);
        // Send slots are freed only by polling, which a thread that just posts would otherwise not do.
        if self.initiator.has_backlog()
            && let Some(rma) = self.outbox.rma()
        {
            rma.reap()?;
            self.issue(staging);
        }
        if urgent {
            self.outbox.write()?;
        } else if self.outbox.is_worth_a_write() {
            self.write_ahead()?;
        }
        self.outbox.commit()
    }

    /// A program that has flushed since its last long put is likely to flush this one too. On a socket, asking for
    /// the acknowledgement now spares that flush a write of its own.
    fn write_ahead(&mut self) -> Result<bool, Broken> {
        if std::mem::take(&mut self.has_flushed) && self.outbox.transport == Transport::Tcp {
            self.initiator.request_ack_of_all(&mut self.outbox);
        }
        self.outbox.write()
    }

    /// Requests a flush and dispatches it. Only a remote one makes waiting frames leave.
    pub(crate) fn flush(
        &mut self,
        operation: u64,
        completion: Completion,
        staging: &mut Staging,
    ) -> Result<(), Broken> {
        self.request_flush(operation, completion);
        self.dispatch(completion == Completion::Remote, staging)?;
        if self.outage.is_none() {
            self.initiator.complete(&mut self.outbox, staging);
        }
        Ok(())
    }

    /// Does whatever can be done without reading, and says whether there was anything.
    #[inline]
    pub(crate) fn transmit(&mut self, staging: &mut Staging) -> Result<bool, Broken> {
        if let Some(broken) = self.broken.take() {
            return Err(broken);
        }
        // Most polls find nothing, and their length adds to the latency of the next message.
        if self.is_at_rest() || self.outage.is_some() {
            return self.outbox.commit().map(|()| false);
        }
        self.work(staging)
    }

    fn work(&mut self, staging: &mut Staging) -> Result<bool, Broken> {
        let mut progress = self.responder.finish(&mut self.outbox, staging);
        progress |= self.outbox.stage_stranded_payload(staging);
        // Frames get freed send slots first. A steady stream of RDMA would otherwise keep out heartbeats.
        progress |= self.outbox.has_rma && self.outbox.write()?;
        for _ in 0..TURNS {
            progress |= self.issue(staging);
            self.responder.acknowledge(&mut self.outbox);
            if !self.outbox.write()? {
                break;
            }
            progress = true;
        }
        self.outbox.commit()?;
        Ok(self.initiator.complete(&mut self.outbox, staging) || progress)
    }

    fn issue(&mut self, staging: &mut Staging) -> bool {
        // How an operation travels depends on the next pipe.
        if self.outage.is_some() {
            return false;
        }
        let mut progress = false;
        // Replies and requests take turns.
        while self.responder.step(&mut self.outbox, staging) | self.initiator.step(&mut self.outbox, staging)
        {
            progress = true;
        }
        progress
    }
}
