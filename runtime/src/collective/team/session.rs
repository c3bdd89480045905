//! One collective call under way, and the step of which it is made.
//!
//! A send may wait for its receive. So an algorithm must be free of deadlock even if every send does.

use std::sync::Arc;

use persica_kernel_shim::Window;
use zerocopy::IntoBytes;

use super::channel::Channel;
use super::inbox::{CELL_CAPACITY, Closure, SLOT_CAPACITY};
use super::{Pool, Team};
use crate::api::buffer::{Buffer, Scratch};
use crate::api::runtime::Runtime;
use crate::base::clock::Deadline;
use crate::control::teams::{Call, Kind, Stamp};
use crate::{Error, Queue, Reduction, Result};

/// A larger workspace is given back after its call.
const KEPT_WORKSPACE: usize = 8 << 20;

/// What a team keeps between calls.
pub(super) struct State {
    /// In the order of their ranks.
    pub(super) channels: Vec<Channel>,
    /// For cells, credit and grants. It is never flushed, and on shared memory it only ever stores.
    pub(super) queue: Queue,
    /// For long messages.
    pub(super) bulk_queue: Queue,
    /// For one step, and for an algorithm to keep across steps.
    pub(super) scratch: Scratch,
    workspace: Scratch,
    pub(super) calls: u64,
    pub(super) barrier: Rounds,
    failure: Option<Error>,
}

/// How many rounds of the current barrier have been sent, and how many heard.
#[derive(Default)]
pub(super) struct Rounds {
    sent: u32,
    pub(super) heard: u32,
}

impl State {
    pub(super) fn new(runtime: &Arc<Runtime>) -> Self {
        let queue = Queue::new(runtime);
        Self {
            channels: Vec::new(),
            bulk_queue: queue.sibling(),
            queue,
            scratch: Scratch::default(),
            workspace: Scratch::default(),
            calls: 0,
            barrier: Rounds::default(),
            failure: None,
        }
    }

    /// Whether a barrier has timed out after other members were told of it.
    pub(super) fn is_in_a_barrier(&self) -> bool {
        self.barrier.sent > 0 && self.failure.is_none()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub(super) fn close(&mut self, pool: &Pool) {
        let closure = if self.failure.is_some() { Closure::AfterFailure } else { Closure::InGoodOrder };
        // A panic is reported as a loss, which says more than a closed channel would.
        for channel in self.channels.drain(..).filter(|_| !std::thread::panicking()) {
            // What the other queue sent is stored already, or ahead of this in the same flow.
            pool.return_inbox(channel.close(closure, &mut self.bulk_queue));
        }
    }
}

/// What becomes of a message.
#[derive(Clone, Copy)]
pub(super) struct Receipt<'a> {
    pub(super) into: Buffer<'a>,
    pub(super) merge: Option<Merge<'a>>,
}

/// The message is combined with this member's `own` elements.
#[derive(Clone, Copy)]
pub(super) struct Merge<'a> {
    pub(super) reduction: &'a Reduction<'a>,
    pub(super) own: Buffer<'a>,
    pub(super) own_is_left: bool,
}

impl<'a> From<Buffer<'a>> for Receipt<'a> {
    #[inline]
    fn from(into: Buffer<'a>) -> Self {
        Self { into, merge: None }
    }
}

impl Receipt<'_> {
    /// Deals with the part of the message that starts at `offset`.
    #[inline]
    pub(super) fn accept(&self, offset: usize, part: Buffer<'_>, scratch: &mut Scratch) -> Result<()> {
        let range = offset..offset + part.len();
        let into = self.into.part(range.clone());
        let Some(Merge { reduction, own, own_is_left }) = self.merge else { return into.copy_from(part) };
        let own = own.part(range);
        reduction.apply(into, if own_is_left { [own, part] } else { [part, own] }, scratch)
    }
}

pub(super) struct Session<'a> {
    pub(super) team: &'a Team,
    pub(super) state: &'a mut State,
    pub(super) call: Call,
    pub(super) stamp: Stamp,
    pub(super) deadline: Option<Deadline>,
}

impl Team {
    /// Runs one collective call. Its `len` and `detail` must be the same on every member.
    #[inline(always)]
    pub(super) fn run(
        &self,
        call: (Kind, usize, u64),
        algorithm: impl FnOnce(&mut Session<'_>) -> Result<()>,
    ) -> Result<()> {
        self.wait_for_started_calls();
        self.run_now(call, algorithm)
    }

    /// The same, ahead of any call that has been started.
    #[inline(always)]
    pub(super) fn run_now(
        &self,
        call: (Kind, usize, u64),
        algorithm: impl FnOnce(&mut Session<'_>) -> Result<()>,
    ) -> Result<()> {
        self.run_within(self.limit.begin().or_else(|| self.pool.runtime.limit.begin()), call, algorithm)
    }

    #[inline(always)]
    pub(super) fn run_within(
        &self,
        deadline: Option<Deadline>,
        (kind, len, detail): (Kind, usize, u64),
        algorithm: impl FnOnce(&mut Session<'_>) -> Result<()>,
    ) -> Result<()> {
        self.pool.runtime.check_process()?;
        let state = &mut *self.state.lock();
        if let Some(failure) = &state.failure {
            return Err(failure.clone());
        }
        let call = Call { number: state.calls, kind, len, detail };
        state.calls += 1;
        // Only the job's barrier can be taken up again, and not from the middle of a send.
        let can_resume = self.is_the_jobs && kind == Kind::Barrier;
        state.queue.deadline = deadline.filter(|_| !can_resume);
        state.bulk_queue.deadline = state.queue.deadline;
        let mut session = Session { team: self, state, call, stamp: call.stamp(), deadline };
        algorithm(&mut session).map_err(|symptom| {
            if can_resume && matches!(symptom, Error::TimedOut { .. }) && !session.was_told_of_a_failure() {
                session.state.calls -= 1;
                return symptom;
            }
            let cause = session.give_up(symptom);
            session.state.failure.insert(cause).clone()
        })
    }
}

impl Session<'_> {
    /// This member's rank, and the team's size.
    #[inline]
    pub(super) fn place(&self) -> (usize, usize) {
        (self.team.rank(), self.team.size())
    }

    pub(super) fn with_workspace(
        &mut self,
        len: usize,
        work: impl FnOnce(&mut Self, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let mut workspace = std::mem::take(&mut self.state.workspace);
        let outcome = work(self, workspace.take(len));
        if workspace.len() <= KEPT_WORKSPACE {
            self.state.workspace = workspace;
        }
        outcome
    }

    #[inline]
    pub(super) fn send(&mut self, to: usize, data: Buffer<'_>) -> Result<()> {
        self.step(Some((to, data)), None)
    }

    #[inline]
    pub(super) fn receive(&mut self, from: usize, receipt: Receipt<'_>) -> Result<()> {
        self.step(None, Some((from, receipt)))
    }

    /// Sends to one other member while it receives from one. Data that fits a slot has left before anything
    /// is received, so it may be overwritten in the same step.
    #[inline]
    pub(super) fn step(
        &mut self,
        send: Option<(usize, Buffer<'_>)>,
        receive: Option<(usize, Receipt<'_>)>,
    ) -> Result<()> {
        let (to, from) = (send.map(|(to, _)| to), receive.map(|(from, _)| from));
        let (Some(to), Some(from)) = (to.or(from), from.or(to)) else { return Ok(()) };
        let [to, from] = self.channels([to, from])?;
        self.attach_in_time(&[to, from])?;
        let (send, receive) = (send.map(|(_, data)| (to, data)), receive.map(|(_, into)| (from, into)));
        if let Some((channel, data)) = send {
            self.post(channel, data)?;
        }
        match (send.filter(|(_, data)| data.len() > SLOT_CAPACITY), receive) {
            (None, None) => Ok(()),
            (None, Some((channel, receipt))) if receipt.into.len() <= SLOT_CAPACITY => {
                let awaited = &self.state.channels[channel];
                let stamp = self.wait_on(&[awaited], || awaited.arrival())?;
                self.collect(channel, stamp, &receipt)
            }
            (long, receive) => self.move_bulk(long, receive),
        }
    }

    /// A [step](Self::step) in which both messages have the length of `message`, which fits a cell. Sums of a few
    /// values consist of these, and it halves their instructions.
    #[inline(always)]
    pub(super) fn swap(
        &mut self,
        members: [usize; 2],
        message: Window<'_>,
        accept: impl FnOnce(Window<'_>),
    ) -> Result<()> {
        let ([to, from], message) = (self.channels(members)?, message.take(CELL_CAPACITY));
        self.attach_in_time(&[to, from])?;
        self.send_cell(to, message)?;
        self.receive_cell(from, message.len(), accept)
    }

    /// A [step](Self::step) of messages that say only what the call is. It can be taken up again after a timeout.
    #[inline(always)]
    pub(super) fn barrier_round(&mut self, to: Option<usize>, from: Option<usize>) -> Result<()> {
        let (Some(receiver), Some(sender)) = (to.or(from), from.or(to)) else { return Ok(()) };
        let [receiver, sender] = self.channels([receiver, sender])?;
        let is_compared_whole = self.call.kind.is_compared_whole();
        if self.state.barrier.sent == self.state.barrier.heard {
            if to.is_some() {
                self.attach_in_time(&[receiver])?;
                if is_compared_whole {
                    self.send_arguments(receiver)?;
                } else {
                    self.send_cell(receiver, Window::from(&mut [][..]))?;
                }
            }
            self.state.barrier.sent += 1;
        }
        if from.is_some() {
            // Taking a message may send credit back.
            self.attach_in_time(&[sender])?;
            if is_compared_whole {
                self.compare_arguments(sender)?;
            }
            self.receive_cell(sender, 0, |_| {})?;
        }
        self.state.barrier.heard += 1;
        Ok(())
    }

    #[inline(never)]
    fn send_arguments(&mut self, to: usize) -> Result<()> {
        self.send_cell(to, [self.call.len as u64, self.call.detail].as_mut_bytes().into())
    }

    /// Waits for the other member's message, and leaves it to be taken.
    #[inline(never)]
    fn compare_arguments(&self, from: usize) -> Result<()> {
        let (awaited, mut arguments) = (&self.state.channels[from], [0_u64; 2]);
        let stamp = self.wait_on(&[awaited], || awaited.arrival())?;
        awaited.message(size_of_val(&arguments)).read(arguments.as_mut_bytes());
        let theirs = Call { len: arguments[0] as usize, detail: arguments[1], ..self.call };
        if stamp.is_of(self.call.kind) && theirs != self.call {
            return Err(self.call.mismatch(self.job_rank(), awaited.rank, theirs));
        }
        Ok(())
    }

    #[inline(always)]
    fn send_cell(&mut self, to: usize, message: Window<'_>) -> Result<()> {
        if !self.state.channels[to].has_room(message.len()) {
            self.wait_for_room(to, message.len())?;
        }
        self.state.channels[to].send_in_cell(message, self.stamp, &mut self.state.queue)
    }

    #[inline(always)]
    fn receive_cell(&mut self, from: usize, len: usize, accept: impl FnOnce(Window<'_>)) -> Result<()> {
        let awaited = &self.state.channels[from];
        self.check(from, self.wait_on(&[awaited], || awaited.arrival())?)?;
        accept(awaited.message(len));
        self.state.channels[from].take(len, &mut self.state.queue);
        Ok(())
    }

    #[inline(never)]
    fn wait_for_room(&self, channel: usize, len: usize) -> Result<()> {
        let awaited = &self.state.channels[channel];
        self.wait_on(&[awaited], || awaited.has_room(len).then_some(()))
    }

    /// Sends the message or, if it is long, an empty one that lets the receiver check the call.
    #[inline]
    fn post(&mut self, channel: usize, data: Buffer<'_>) -> Result<()> {
        let data = if data.len() > SLOT_CAPACITY { Buffer::empty() } else { data };
        if !self.state.channels[channel].has_room(data.len()) {
            self.wait_for_room(channel, data.len())?;
        }
        let State { channels, queue, scratch, .. } = self.state;
        data.lend(scratch, |bytes| channels[channel].send(bytes, self.stamp, queue))
    }

    /// Takes what the other member has [posted](Self::post).
    #[inline]
    pub(super) fn collect(&mut self, channel: usize, stamp: Stamp, receipt: &Receipt<'_>) -> Result<()> {
        self.check(channel, stamp)?;
        let State { channels, queue, scratch, .. } = self.state;
        let len = receipt.into.len();
        if (1..=SLOT_CAPACITY).contains(&len) {
            receipt.accept(0, Buffer::Plain(channels[channel].message(len)), scratch)?;
        }
        channels[channel].take(len, queue);
        Ok(())
    }

    #[inline]
    pub(super) fn check(&self, channel: usize, stamp: Stamp) -> Result<()> {
        if stamp == self.stamp {
            Ok(())
        } else {
            Err(self.call.stamp_mismatch(self.job_rank(), self.state.channels[channel].rank, stamp))
        }
    }

    pub(super) fn job_rank(&self) -> usize {
        self.team.pool.runtime.directory.rank()
    }
}
