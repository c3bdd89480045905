//! The calls that wait for a reply: taking their questions, and answering each when its time has come.

use std::sync::Arc;
use std::time::Instant;

use super::twins::size;
use super::waits::HostWait;
use super::{Queue, Streams, Timeline};
use crate::control::teams::Stamp;
use crate::gpu::layout::{Question, Request, Status, kind};
use crate::memory::{Extent, Storage};
use crate::protocol::Completion;
use crate::worker::Worker;
use crate::worker::progress::name_ranks;
use crate::{Error, Result};

/// The most questions in one poll.
const AT_ONCE: usize = 1024;

/// A kernel that is waiting for a reply.
pub(super) struct Asker {
    pub(super) gpu: usize,
    cell: usize,
    question: Question,
    awaited: Awaited,
    /// When it came. It is taken away once the long wait has been logged.
    since: Option<Instant>,
}

enum Awaited {
    /// Nobody has looked at it yet.
    Attention,
    /// Its twins to be in the GPU's table.
    Entries,
    /// Its turn, behind the stream's earlier calls.
    Turn,
    Operations(Operations),
    Signals(HostWait),
}

struct Operations {
    completion: Completion,
    points: Vec<(usize, u64)>,
    /// Where an atomic leaves the value that it fetches.
    fetched: Option<Extent>,
    /// If the points include all chains' within this host: how many starts of those there had been.
    near_starts: Option<u64>,
}

enum Next {
    Waits,
    For(Awaited),
    Reply(Status, u64),
}

fn status_of(error: Option<&Error>) -> Status {
    match error {
        Some(Error::PeerLost { .. } | Error::PeerLeft { .. } | Error::Ended { .. }) => Status::PeerGone,
        Some(Error::TimedOut { .. }) => Status::TimedOut,
        _ => Status::Failed,
    }
}

impl Asker {
    fn describe(&self, queue: &Queue) -> String {
        if let Awaited::Signals(wait) = &self.awaited {
            return format!(
                "{} (from {})",
                wait.describe(),
                name_ranks(queue.senders(self.question.senders))
            );
        }
        let ranks = Vec::from_iter(queue.points.keys().copied());
        format!("a stream's operations on {} to complete", name_ranks(Some(&ranks)))
    }
}

impl Worker {
    pub(super) fn take_questions(&mut self, streams: &mut Streams, now: Instant) -> bool {
        let before = streams.askers.len();
        for (&ordinal, gpu) in &mut self.proxy.gpus {
            while let Some((cell, question)) = gpu.mailbox.question(gpu.asked + 1)
                && streams.askers.len() - before < AT_ONCE
            {
                gpu.asked += 1;
                self.proxy.requests += 1;
                // The copies that it starts are awaited by its own kernel.
                self.staging.set_asker(ordinal, true);
                streams.askers.push(Asker {
                    gpu: ordinal,
                    cell,
                    question,
                    awaited: Awaited::Attention,
                    since: Some(now),
                });
            }
        }
        streams.askers.len() > before
    }

    pub(super) fn answer_questions(&mut self, streams: &mut Streams, now: Instant) -> bool {
        let (before, timeline) = (streams.askers.len(), &streams.timeline);
        streams.askers.retain_mut(|asker| {
            let queue =
                self.tag.number(asker.question.stream).and_then(|number| streams.queues.get_mut(&number));
            let reply = match queue
                .filter(|queue| queue.id == asker.question.stream && queue.ring.gpu() == asker.gpu)
            {
                Some(queue) => self.answer(asker, queue, now, timeline),
                None => Some((Status::Failed, 0)),
            };
            if let (Some((status, value)), Some(gpu)) = (reply, self.proxy.gpus.get(&asker.gpu)) {
                gpu.mailbox.reply(asker.cell, status, value);
            }
            reply.is_none()
        });
        streams.askers.len() < before
    }

    fn answer(
        &mut self,
        asker: &mut Asker,
        queue: &mut Queue,
        now: Instant,
        timeline: &Timeline,
    ) -> Option<(Status, u64)> {
        queue.heard_of = queue.heard_of.max(asker.question.request.launch);
        while queue.failure().is_none() {
            match self.advance_question(asker, queue, now, timeline) {
                Ok(Next::Waits) => {
                    if asker.since.is_some_and(|since| {
                        self.patience.warn_if_long(now - since, || asker.describe(queue))
                    }) {
                        asker.since = None;
                    }
                    return None;
                }
                Ok(Next::For(awaited)) => asker.awaited = awaited,
                Ok(Next::Reply(status, value)) => return Some((status, value)),
                Err(error) => queue.fail(error, asker.question.request.after),
            }
        }
        // A call that follows the reply must not find the stream in the table.
        let table = &mut self.proxy.gpus.get_mut(&asker.gpu)?.table;
        table.erase(queue.id);
        (!table.has(queue.id)).then(|| (status_of(queue.failure()), 0))
    }

    fn advance_question(
        &mut self,
        asker: &mut Asker,
        queue: &mut Queue,
        now: Instant,
        timeline: &Timeline,
    ) -> Result<Next> {
        let (question, request) = (&asker.question, &asker.question.request);
        Ok(match &asker.awaited {
            Awaited::Attention => {
                self.proxy.enter_stream(queue);
                match request.kind {
                    kind::FLUSH | kind::FLUSH_LOCAL | kind::SETTLE => Next::For(Awaited::Turn),
                    kind::WAIT | kind::WAIT_NEXT => {
                        let wait = self.begin_wait(asker.gpu, question, now)?;
                        Next::For(wait.map_or(Awaited::Entries, Awaited::Signals))
                    }
                    kind::REVIEW | kind::GIVE_UP => {
                        Next::Reply(Status::Ok, self.review_wait(question, queue, timeline)?)
                    }
                    kind::ENTER => {
                        self.enter_one(asker.gpu, request).map(|()| Next::For(Awaited::Entries))?
                    }
                    kind::DISAGREE => {
                        return Err(Stamp(request.expected).mismatch(
                            self.me,
                            size(request.len),
                            Stamp(request.value),
                        ));
                    }
                    _ if request.is_retry != 0 => Next::For(Awaited::Turn),
                    _ => self.enter_twins(asker.gpu, request).map(|()| Next::For(Awaited::Entries))?,
                }
            }
            Awaited::Entries => {
                let ids = [queue.id, request.local.id, request.remote.id, request.word.id];
                let table = self.proxy.gpus.get(&asker.gpu).map(|gpu| &gpu.table);
                match table.is_some_and(|table| ids.into_iter().any(|id| table.is_changing(id))) {
                    true => Next::Waits,
                    false => Next::Reply(Status::Again, 0),
                }
            }
            // No ticket will make the kernel's flushes wait for this start, so it is flushed here.
            Awaited::Turn if request.kind == kind::START => {
                if !queue.has_issued(request.after)
                    || !self.carry_out(queue, request.after, request, None, false)?
                {
                    return Ok(Next::Waits);
                }
                self.collect_starts(queue);
                asker.question.request.kind = kind::FLUSH;
                Next::For(Awaited::Turn)
            }
            Awaited::Turn => {
                self.take_turn(queue, request)?.map_or(Next::Waits, |it| Next::For(Awaited::Operations(it)))
            }
            Awaited::Operations(operations) => {
                self.finish(operations, queue)?.map_or(Next::Waits, |value| Next::Reply(Status::Ok, value))
            }
            Awaited::Signals(wait) => self
                .look_at(wait, question, queue, now, timeline)?
                .map_or(Next::Waits, |value| Next::Reply(Status::Ok, value)),
        })
    }

    /// Checks an operation, and starts to enter what it names.
    fn enter_twins(&mut self, gpu: usize, request: &Request) -> Result<()> {
        if request.kind == kind::START {
            return self.enter_chain(gpu, request.local.id);
        }
        let [transfer, change] = self.operations_of(request, None)?;
        if transfer.is_some() {
            self.enter_region(gpu, request.local)?;
            self.enter_handle(gpu, request.remote)?;
        }
        if change.is_some() { self.enter_handle(gpu, request.word) } else { Ok(()) }
    }

    /// Once the stream's earlier calls are issued, says which operations have to be complete for a reply. If the
    /// question is itself an operation, this issues it.
    fn take_turn(&mut self, queue: &mut Queue, request: &Request) -> Result<Option<Operations>> {
        if !queue.has_issued(request.after) {
            return Ok(None);
        }
        let mut operations = Operations {
            completion: Completion::Remote,
            points: Vec::new(),
            fetched: None,
            near_starts: None,
        };
        let mut only_rank = None;
        match request.kind {
            kind::FLUSH => {}
            kind::FLUSH_LOCAL if queue.has_gets => {}
            kind::FLUSH_LOCAL => operations.completion = Completion::Local,
            kind::SETTLE => {
                let Some(points) = self.near_chain_points() else { return Ok(None) };
                (operations.points, operations.near_starts) = (points, Some(self.proxy.near_starts));
            }
            _ => {
                let word = || Arc::new(Storage::vector(vec![0; size_of::<u64>()]));
                operations.fetched = (request.kind == kind::FETCH_ATOMIC)
                    .then(|| Extent::front_of(&word(), size(request.len)));
                if !self.carry_out(queue, request.after, request, operations.fetched.clone(), false)? {
                    return Ok(None);
                }
                let named =
                    if matches!(request.kind, kind::PUT | kind::GET) { request.remote } else { request.word };
                only_rank = Some(self.remote_of(named, 0)?.id.rank);
            }
        }
        for (&rank, &operation) in &queue.points {
            if only_rank.is_none_or(|only| only == rank)
                && (request.kind != kind::SETTLE || self.is_near(rank))
            {
                operations.points.push((rank, operation));
            }
        }
        for &(rank, operation) in &operations.points {
            self.request_completion(rank, operation, operations.completion);
        }
        Ok(Some(operations))
    }

    /// The reply's value, once the operations are complete.
    fn finish(&mut self, operations: &Operations, queue: &mut Queue) -> Result<Option<u64>> {
        for &(rank, operation) in &operations.points {
            match self.outcome(rank, operation, operations.completion) {
                None => return Ok(None),
                // A store cannot overtake what will never land.
                Some(Err(error)) if operations.near_starts.is_none() => return Err(error),
                Some(_) => {}
            }
        }
        if operations.near_starts == Some(self.proxy.near_starts) {
            self.proxy.show_near_chains(0);
        }
        queue.points.retain(|&rank, &mut operation| {
            self.outcome(rank, operation, Completion::Remote) != Some(Ok(()))
        });
        queue.has_gets &= !(queue.points.is_empty() && queue.starts.is_empty());
        let mut value = [0; size_of::<u64>()];
        if let Some(fetched) = operations.fetched.as_ref().and_then(Extent::window) {
            fetched.read(&mut value);
        }
        Ok(Some(u64::from_le_bytes(value)))
    }
}
