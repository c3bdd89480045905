//! One collective call under way, and the step of which it is made.
//!
//! A send may wait for its receive. So an algorithm must be free of deadlock even if every send does.

use std::sync::Arc;

use persica_kernel_shim::Window;
use zerocopy::IntoBytes;

use super::algorithms::around;
use super::channel::Channel;
use super::inbox::{CELL_CAPACITY, Closure, SLOT_CAPACITY};
use super::{Pool, Team};
use crate::api::buffer::{Buffer, Scratch};
use crate::api::runtime::Runtime;
use crate::base::clock::Deadline;
use crate::base::settings::GpuPath;
use crate::control::teams::{Call, Kind, Stamp};
use crate::{Error, Queue, Reduction, Result};

/// A larger workspace is given back after its call.
const KEPT_WORKSPACE: usize = 8 << 20;

/// Within a host, a second copy of more than this takes longer than the messages that avoid it.
const WORTH_A_HANDSHAKE: usize = 4 << 10;

/// What a team keeps between calls.
pub(super) struct State {
    /// In the order of their ranks.
    pub(super) channels: Vec<Channel>,
    /// For cells, slots, credit and grants. No flush waits for another rank, and on shared memory it only ever stores.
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
    /// Whether the algorithm has no need of messages that leave before they are received.
    pub(super) is_moving_bulk: bool,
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
        let mut session =
            Session { team: self, state, call, stamp: call.stamp(), deadline, is_moving_bulk: false };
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

    /// Whether small calls take one round, in which each member writes to all. The job's team keeps to the same few
    /// pairs.
    #[inline]
    pub(super) fn is_flat(&self) -> bool {
        self.team.is_few_on_one_host && !self.team.is_the_jobs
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

    /// Sends to one other member while it receives from one. Up to [`SLOT_CAPACITY`] bytes have left before
    /// anything is received, so they may be overwritten in the same step.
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
        let long = send
            .filter(|&(channel, data)| !self.takes_slots(channel, |it| it.outbox.slot_capacity, data.len()));
        match (long, send) {
            (Some((channel, data)), _) => self.announce(channel, data)?,
            (None, Some((channel, data))) => self.post(channel, data)?,
            (None, None) => {}
        }
        match (long, receive) {
            (None, None) => Ok(()),
            (None, Some((channel, receipt)))
                if self.takes_slots(channel, |it| it.inbox.slot_capacity, receipt.into.len()) =>
            {
                let awaited = &self.state.channels[channel];
                let stamp = self.wait_on(&[awaited], || awaited.arrival())?;
                self.collect(channel, stamp, &receipt)
            }
            (long, receive) => self.move_bulk(long, receive),
        }
    }

    /// Whether a message of `len` bytes passes through a slot of that `capacity`.
    #[inline]
    pub(super) fn takes_slots(
        &self,
        channel: usize,
        capacity: impl Fn(&Channel) -> usize,
        len: usize,
    ) -> bool {
        let channel = &self.state.channels[channel];
        len <= if self.is_moving_bulk && channel.is_near { WORTH_A_HANDSHAKE } else { capacity(channel) }
    }

    /// Sends `data` if that needs no wait, and says whether it did. So it cannot cause a deadlock, whenever it is
    /// tried.
    pub(super) fn try_send(&mut self, to: usize, data: Buffer<'_>) -> Result<bool> {
        let takes =
            |channel: &Channel| data.len() <= channel.outbox.slot_capacity && channel.has_room(data.len());
        let Some(channel) = self.find(to).ok().filter(|&index| takes(&self.state.channels[index])) else {
            return Ok(false);
        };
        self.attach_in_time(&[channel])?;
        self.post(channel, data).map(|()| true)
    }

    /// Sends `message`, which fits a cell, to every other member, and then gives each one's to `accept`.
    #[inline]
    pub(super) fn swap_with_all(
        &mut self,
        message: Window<'_>,
        mut accept: impl FnMut(usize, Window<'_>),
    ) -> Result<()> {
        let (me, size) = self.place();
        for distance in 1..size {
            let [to, _] = self.channels(around(me, distance, size).into())?;
            self.attach_in_time(&[to])?;
            self.send_cell(to, message)?;
        }
        (1..size).try_for_each(|distance| {
            let (_, member) = around(me, distance, size);
            let [from, _] = self.channels([member; 2])?;
            self.receive_cell(from, message.len(), |theirs| accept(member, theirs))
        })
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
        self.make_room(to, message.len())?;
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

    #[inline(always)]
    pub(super) fn make_room(&self, channel: usize, len: usize) -> Result<()> {
        if self.state.channels[channel].has_room(len) { Ok(()) } else { self.wait_for_room(channel, len) }
    }

    #[inline(never)]
    fn wait_for_room(&self, channel: usize, len: usize) -> Result<()> {
        let awaited = &self.state.channels[channel];
        self.wait_on(&[awaited], || awaited.has_room(len).then_some(()))
    }

    /// Sends a message that fits a slot.
    #[inline]
    fn post(&mut self, channel: usize, data: Buffer<'_>) -> Result<()> {
        self.make_room(channel, data.len())?;
        let State { channels, queue, scratch, .. } = self.state;
        match data {
            Buffer::Region(span) if span.len > SLOT_CAPACITY => {
                channels[channel].send_span(span, self.stamp, queue)
            }
            _ => data.lend(scratch, |bytes| channels[channel].send(bytes, self.stamp, true, queue)),
        }
    }

    /// Takes what the other member has [posted](Self::post).
    #[inline]
    pub(super) fn collect(&mut self, channel: usize, stamp: Stamp, receipt: &Receipt<'_>) -> Result<()> {
        self.check(channel, stamp)?;
        let State { channels, queue, scratch, .. } = self.state;
        let (len, pool) = (receipt.into.len(), &self.team.pool);
        let may_stage = || pool.runtime.settings.gpu_path != GpuPath::Direct;
        match *receipt {
            _ if len == 0 => {}
            // A copy by CUDA's own calls could queue behind a kernel that waits for what follows this call.
            Receipt { into: Buffer::Region(span), merge: None }
                if len > SLOT_CAPACITY && span.region.storage().on_gpu() && may_stage() =>
            {
                let own = pool.handle(pool.runtime.directory.rank(), span.region.name());
                queue.put(channels[channel].slot(len), own.at(span.offset))?;
                queue.flush_only(own.rank(), Queue::flush)?;
            }
            _ => receipt.accept(0, Buffer::Plain(channels[channel].message(len)), scratch)?,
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
