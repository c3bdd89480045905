//! Issues each operation in its ordering domain, and keeps order between the domains.
//!
//! There are three: frames, which the peer's worker carries out; RMA requests, which the NIC does; and
//! copies, which this rank's GPU does. A link has at most one of the last two. Across a fence or signal:
//!
//! | earlier | later | kept in order by |
//! |---|---|---|
//! | frame | frame | the responder |
//! | RMA request | either | the transport, if its [`Ordering`](crate::transport::Ordering) says so; else a flush |
//! | frame | RMA request, copy | waiting for the acknowledgement |
//! | copy | signal | setting the signal aside until the copy is done, while later copies go on |
//! | copy | anything else | waiting for the copy |

mod failover;
mod ordering;
mod transfers;

use std::collections::VecDeque;
use std::sync::Arc;

use super::backlog::Work;
use super::frame::Frame;
use super::initiator::Completion;
use super::outbox::{Outbox, Reach, Target};
use super::{CREDIT, Listed, Operation};
use crate::Update;
use crate::base::atomic::Change;
use crate::gpu::Staging;
use crate::memory::Extent;
use crate::transport::{Broken, RemoteAddress};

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
        signal: RemoteAddress,
    },
    /// The program's message, which also does.
    Message(Arc<[u8]>),
    /// A chain's puts by the NIC, of which those before `next` are posted.
    Writes {
        list: Arc<Listed>,
        next: usize,
    },
    Fence(Across),
    /// Completes the operations of its flow among the link's first `after`.
    FlushPoint {
        after: u64,
        completion: Completion,
    },
}

/// What a fence keeps in order.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Across {
    AllDomains,
    /// Only writes that are in the same ordering domain, which never waits for the peer's worker. It stands between
    /// the starts of a chain.
    EachDomain,
}

pub(super) enum Issued {
    Nothing,
    Part,
    All,
    FlushPoint { after: u64, completion: Completion, position: Position },
}

/// The latest write that went as a frame, and the latest that went as a copy.
#[derive(Clone, Copy, Default)]
struct Written {
    requests: u64,
    copy: u64,
}

/// What one flow's next operation has to wait for. It does not wait for the frames of other flows.
#[derive(Default)]
pub(super) struct Order {
    /// The flow's index.
    flow: usize,
    /// Its latest request that went as a frame, be it a write or a get.
    last_request: u64,
    /// What it has written, and had written at its latest fence.
    written: Written,
    fenced: Written,
    /// Its latest write that a fence frame has followed.
    before_fence_frame: u64,
    /// The RMA flush that its oldest operation has started, on a transport that does not keep the order itself.
    flush: Option<u64>,
    /// For an oldest operation that is a list for an earlier pipe: how many puts are issued, and bytes of the next.
    unlisted: (usize, usize),
}

impl Order {
    pub(super) fn new(flow: usize) -> Self {
        Self { flow, ..Self::default() }
    }

    pub(super) fn end_operation(&mut self) {
        self.flush = None;
        self.unlisted = (0, 0);
    }
}

/// A point in every ordering domain.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    requests: u64,
    rma: u64,
    copy: u64,
    /// Bytes handed to the pipe.
    sent: u64,
    /// Gets may still add copies into the GPU, until the frames and RMA requests are complete.
    awaits_gets: bool,
}

/// An RDMA read into a slot, on its way to a GPU that the NIC cannot reach.
struct StagedRead {
    request: u64,
    slot: Extent,
    into: Extent,
}

/// A get that the peer answers by RMA writes.
struct Lent {
    request: u64,
    region: u64,
    offset: usize,
    into: Extent,
}

/// A signal or an atomic that waits for a GPU copy.
struct HeldSignal {
    copy: u64,
    frame: Frame,
    flow: usize,
}

#[derive(Default)]
pub(super) struct Issuer {
    /// How many requests have gone as frames, up to which an acknowledgement has been asked for, and has come.
    requests: u64,
    asked_for: u64,
    acknowledged: u64,
    last_copy: u64,
    /// Where the replies to come belong, and the fetched values.
    awaited: VecDeque<Extent>,
    awaited_values: VecDeque<Extent>,
    awaited_bytes: usize,
    staged_reads: VecDeque<StagedRead>,
    held: VecDeque<HeldSignal>,
    /// Until they are acknowledged.
    lent: VecDeque<Lent>,
}

impl Issuer {
    pub(super) fn issue(
        &mut self,
        operation: &mut Operation,
        order: &mut Order,
        outbox: &mut Outbox,
        staging: &mut Staging,
    ) -> Issued {
        let (count, target, rest) = match operation {
            Work::Bytes { from, to } => (self.put(from, to, order, outbox, staging), to, from),
            Work::Other(Step::Get { from, into }) => {
                (self.get(from, into, order, outbox, staging), from, into)
            }
            Work::Other(Step::Writes { list, .. }) if !list.suits(outbox) => {
                return self.put_unlisted(list, order, outbox, staging);
            }
            Work::Other(Step::Writes { list, next }) => {
                return self.post_list(list, next, order, outbox, staging);
            }
            Work::Other(step) if !ordering::may_follow_rma(step, order, outbox) => return Issued::Nothing,
            &mut Work::Other(Step::Change { region, offset, change, ref mut fetch_into }) => {
                let frame = Frame::Change { region, offset, change, fetches: fetch_into.is_some() };
                return self.change(frame, fetch_into, order, outbox, staging);
            }
            Work::Other(Step::Message(bytes)) => return self.message(bytes, order, outbox, staging),
            &mut Work::Other(Step::NicSignal { region, offset, update, signal }) => {
                let change = Change::of_gpu_signal(update);
                let frame = Frame::Change { region, offset, change, fetches: false };
                return match failover::locate_signal((region, offset), update, signal, outbox) {
                    Some(signal) => self.signal_by_nic(frame, update, signal, order, outbox, staging),
                    None => self.change(frame, &mut None, order, outbox, staging),
                };
            }
            Work::Other(Step::Fence(_) | Step::FlushPoint { completion: Completion::Remote, .. })
                if self.holds_signals() =>
            {
                return Issued::Nothing;
            }
            Work::Other(Step::Fence(across)) => return self.fence(*across, order, outbox),
            &mut Work::Other(Step::FlushPoint { after, completion }) => {
                return Issued::FlushPoint {
                    after,
                    completion,
                    position: self.flush(completion, order, outbox),
                };
            }
        };
        target.at.advance(count);
        match (count, rest.is_empty()) {
            (_, true) => Issued::All,
            (0, false) => Issued::Nothing,
            (_, false) => Issued::Part,
        }
    }

    /// Issues all of an operation that is at most one frame and leaves nothing to keep, or none of it. Says which.
    #[inline]
    pub(super) fn issue_whole(
        &mut self,
        operation: &Operation,
        order: &mut Order,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> bool {
        match *operation {
            Work::Bytes { ref from, to: ref to @ Target { reach: Reach::Relay, .. } } => {
                let can_go = !from.is_empty()
                    && outbox.copies_whole(from)
                    && self.may_write(to, order, outbox, staging);
                if can_go {
                    self.count_relayed_write(order);
                    outbox.push_copy(to.put_frame(from.len()), from, from.len());
                }
                can_go
            }
            Work::Other(Step::Change { region, offset, change, fetch_into: None })
                if outbox
                    .rma()
                    .is_none_or(|rma| rma.ordering().frame_after_write && rma.is_ready_to_order()) =>
            {
                let frame = Frame::Change { region, offset, change, fetches: false };
                matches!(self.change(frame, &mut None, order, outbox, staging), Issued::All)
            }
            Work::Other(Step::Message(ref bytes)) if !outbox.has_rma => {
                matches!(self.message(bytes, order, outbox, staging), Issued::All)
            }
            Work::Other(Step::Fence(Across::EachDomain))
                if !self.holds_signals()
                    && outbox.rma().is_some_and(|rma| {
                        let ordering = rma.ordering();
                        ordering.write_after_write && ordering.frame_after_write && rma.is_ready_to_order()
                    }) =>
            {
                matches!(self.fence(Across::EachDomain, order, outbox), Issued::All)
            }
            _ => false,
        }
    }

    pub(super) fn reserve(&mut self) {
        self.awaited.reserve((CREDIT as usize).saturating_sub(self.awaited.len()));
        self.held.reserve(MAX_HELD.saturating_sub(self.held.len()));
        self.staged_reads.reserve(2 * Staging::POOL_WEIGHT);
    }

    #[inline(always)]
    fn has_credit(&self, outbox: &Outbox) -> bool {
        self.requests - self.acknowledged < CREDIT && outbox.has_room()
    }

    pub(super) fn has_asked_for_all(&self) -> bool {
        self.asked_for == self.requests
    }

    pub(super) fn request_ack_of_all(&mut self, outbox: &mut Outbox) {
        self.request_ack(self.requests, outbox);
    }

    fn request_ack(&mut self, requests: u64, outbox: &mut Outbox) {
        if requests > self.asked_for.max(self.acknowledged) {
            outbox.push(Frame::AckRequest);
            self.asked_for = self.requests;
        }
    }

    fn count_request(&mut self, order: &mut Order) {
        self.requests += 1;
        order.last_request = self.requests;
    }

    fn count_relayed_write(&mut self, order: &mut Order) {
        self.count_request(order);
        order.written.requests = self.requests;
    }

    /// Adds the places of a reply of `len` bytes to `targets`.
    pub(super) fn reply_targets(
        &mut self,
        mut len: usize,
        targets: &mut VecDeque<Extent>,
    ) -> Result<(), Broken> {
        let unawaited = || Broken::protocol(format!("no get awaits a reply of {len} bytes"));
        self.awaited_bytes = self.awaited_bytes.checked_sub(len).ok_or_else(unawaited)?;
        while let Some(awaited) = self.awaited.front_mut().filter(|_| len > 0) {
            let target = awaited.split_front(len);
            len -= target.len();
            targets.push_back(target);
            if awaited.is_empty() {
                self.awaited.pop_front();
            }
        }
        Ok(())
    }

    pub(super) fn fetched_target(&mut self, len: usize) -> Result<Extent, Broken> {
        let awaited = self.awaited_values.pop_front().filter(|awaited| awaited.len() == len);
        awaited.ok_or_else(|| Broken::protocol(format!("no atomic awaits a value of {len} bytes")))
    }

    pub(super) fn count_reply_copy(&mut self, copy: u64) {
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
        self.lent.drain(..self.lent.partition_point(|lent| lent.request <= requests));
        Ok(())
    }
}
