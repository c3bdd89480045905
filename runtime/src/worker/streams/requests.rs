//! Checks and carries out what kernels ask for. Any word of a request may be wrong.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::waiters::{Awaited, Limits, Waiter};
use super::{Queue, Streams};
use crate::api::handle::Attachment;
use crate::base::signal::SPACING;
use crate::gpu::mailbox::{PROTOCOL, Request, kind};
use crate::memory::{Cursor, Extent};
use crate::protocol::{Across, Completion, Operation, Step};
use crate::worker::Engine;
use crate::{Error, Result, Until, Update, twin};

/// No request is taken while its stream has so many starts that are not issued.
const MAX_STARTS: usize = 1024;

/// The most requests in one poll, which is as many as the ring holds.
const AT_ONCE: usize = 1024;

fn size(word: u64) -> usize {
    usize::try_from(word).unwrap_or(usize::MAX)
}

enum Taken {
    /// There is no room for it yet, or it is not its turn.
    Not,
    Done,
    Waits(Awaited),
}

impl Engine {
    pub(super) fn take_requests(&mut self, streams: &mut Streams, now: Instant) -> bool {
        let mut count = 0;
        while let Some((ticket, request)) = streams.mailbox.next_request().filter(|_| count < AT_ONCE) {
            let stream = self.tag.number(request.stream).unwrap_or(0);
            let mut awaited = Awaited::Work { completion: Completion::Local, points: None };
            // The copies that this request starts are awaited by its own kernel.
            self.staging.has_waiter |= request.cell != 0;
            if let Some(queue) = streams.queues.get_mut(&stream).filter(|queue| queue.failure.get().is_none())
            {
                match self.carry_out(queue, ticket, &request, now, streams.epoch) {
                    Ok(Taken::Not) => break,
                    Ok(Taken::Done) => {}
                    Ok(Taken::Waits(what)) => awaited = what,
                    Err(error) => drop(queue.failure.set(error)),
                }
            }
            if let Some(cell) = size(request.cell).checked_sub(1) {
                streams.waiters.push(Waiter { stream, ticket, cell, awaited, since: Some(now) });
            }
            streams.mailbox.requests().take(ticket);
            count += 1;
        }
        count > 0
    }

    fn carry_out(
        &mut self,
        queue: &mut Queue,
        ticket: u64,
        request: &Request,
        now: Instant,
        epoch: Instant,
    ) -> Result<Taken> {
        if let Ok(theirs) = u32::try_from(request.kind >> 32)
            && theirs != PROTOCOL
        {
            return Err(Error::Version { what: "the kernel's persica.cuh".into(), theirs, ours: PROTOCOL });
        }
        let limits = || {
            let after = |start: Instant, nanoseconds| {
                start.checked_add(Duration::from_nanos(nanoseconds)).filter(|_| nanoseconds != u64::MAX)
            };
            let deadline =
                [after(now, request.timeout), after(epoch, request.deadline)].into_iter().flatten().min();
            Limits { since: now, deadline, senders: size(request.senders).checked_sub(1) }
        };
        match request.kind & u64::from(u32::MAX) {
            kind @ (kind::PUT | kind::GET | kind::SIGNAL | kind::PUT_SIGNAL) => {
                return self.send(queue, kind, request);
            }
            kind::START if queue.starts.len() >= MAX_STARTS => return Ok(Taken::Not),
            kind::START => {
                let chain = self.tag.number(request.local.id).unwrap_or(0);
                let Some(start) = self.start_chain(chain, request.cell != 0) else { return Ok(Taken::Not) };
                queue.starts.push_back((ticket, chain, start?));
                queue.has_gets |= self.chain_gets(chain);
            }
            kind::FENCE if !queue.points.keys().all(|&rank| self.has_room(rank)) => return Ok(Taken::Not),
            kind::FENCE => queue
                .points
                .keys()
                .for_each(|&rank| _ = self.submit(rank, Operation::Other(Step::Fence(Across::AllLanes)))),
            kind::FLUSH => {
                return Ok(Taken::Waits(Awaited::Work { completion: Completion::Remote, points: None }));
            }
            kind::FLUSH_LOCAL => {}
            kind::WAIT => {
                let (region, words) = self.signals_of(request.local, false)?;
                return Ok(Taken::Waits(Awaited::Signals {
                    region,
                    words,
                    until: Until::decode(request.how, request.value)?,
                    limits: limits(),
                }));
            }
            kind::WAIT_NEXT => {
                let (region, words) = self.signals_of(request.local, true)?;
                let until = Until::AtLeast(words.storage().rounds.fetch_add(1, Ordering::Relaxed) + 1);
                return Ok(Taken::Waits(Awaited::Signals { region, words, until, limits: limits() }));
            }
            other => return Err(Error::invalid(format!("a kernel made a request of unknown kind {other}"))),
        }
        Ok(Taken::Done)
    }

    fn send(&mut self, queue: &mut Queue, kind: u64, request: &Request) -> Result<Taken> {
        let transfer =
            (kind != kind::SIGNAL).then(|| self.transfer_of(request, kind == kind::GET)).transpose()?;
        let signal =
            matches!(kind, kind::SIGNAL | kind::PUT_SIGNAL).then(|| self.signal_of(request)).transpose()?;
        let rank = match (&transfer, &signal) {
            (Some((data, _)), Some((signal, _))) if data != signal => {
                return Err(Error::signal_elsewhere(*data, *signal));
            }
            (Some((rank, _)), _) | (_, Some((rank, _))) => *rank,
            (None, None) => return Ok(Taken::Done),
        };
        if !self.has_room(rank) {
            return Ok(Taken::Not);
        }
        queue.has_gets |= kind == kind::GET;
        let is_urgent = signal.is_some() || request.cell != 0;
        for (_, operation) in transfer.filter(|_| request.len > 0).into_iter().chain(signal) {
            let last = self.submit(rank, operation);
            queue.points.insert(rank, last);
        }
        if let Some(&last) = queue.points.get(&rank).filter(|_| request.cell != 0) {
            self.mark(rank, last, if queue.has_gets { Completion::Remote } else { Completion::Local });
        }
        self.dispatch(rank, is_urgent).map(|_| Taken::Done)
    }

    fn transfer_of(&self, request: &Request, is_get: bool) -> Result<(usize, Operation)> {
        let len = size(request.len);
        let ((_, local), attachment) =
            (self.local_of(request.local, Some(len))?, self.remote_of(request.remote, len)?);
        if self.must_be_direct {
            attachment.demand_direct(local.storage())?;
        }
        let remote = attachment.target(size(request.remote.offset), local.storage().on_gpu());
        let operation = match is_get {
            true => Operation::Other(Step::Get { from: remote, into: local }),
            false => Operation::Bytes { from: local, to: remote },
        };
        Ok((attachment.id.rank, operation))
    }

    fn signal_of(&self, request: &Request) -> Result<(usize, Operation)> {
        let (attachment, offset) =
            (self.remote_of(request.signal, size_of::<u64>())?, size(request.signal.offset));
        attachment.check_signal(offset)?;
        Ok((
            attachment.id.rank,
            attachment.change(offset, Update::decode(request.how, request.value)?.into(), None),
        ))
    }

    /// The region's number, and `len` bytes or else all the rest.
    fn local_of(&self, twin: twin::Region, len: Option<usize>) -> Result<(u64, Extent)> {
        let (rank, offset) = (self.me, size(twin.offset));
        let region = self.tag.number(twin.id).ok_or_else(|| Error::of_another_job("region's twin"))?;
        let storage = self.regions.live(region).ok_or(Error::StaleHandle { rank, region })?;
        let (len, region_len) = (len.unwrap_or(storage.len().saturating_sub(offset)), storage.len());
        let extent = Extent::new(storage, Cursor::dense(offset), len);
        Ok((region, extent.ok_or(Error::OutOfRange { rank, offset, len, region_len })?))
    }

    fn remote_of(&self, twin: twin::Handle, len: usize) -> Result<&Arc<Attachment>> {
        let attachment = self.tag.number(twin.id).and_then(|token| self.attachments.get(&token));
        let attachment = attachment
            .ok_or_else(|| Error::invalid("the handle has been dropped, or belongs to another job"))?;
        attachment.name.check_range(attachment.id.rank, size(twin.offset), len)?;
        if attachment.is_open() { Ok(attachment) } else { Err(attachment.why_closed(self)) }
    }

    /// One signal, or all of a set, which lie [`SPACING`] apart.
    fn signals_of(&self, twin: twin::Region, all: bool) -> Result<(u64, Extent)> {
        let (region, words) = self.local_of(twin, (!all).then_some(size_of::<u64>()))?;
        let window = words.window().ok_or_else(Error::word_on_gpu)?;
        if (0..window.len()).step_by(SPACING).any(|offset| window.word(offset).is_none()) {
            return Err(Error::Misaligned { offset: size(twin.offset), len: size_of::<u64>() });
        }
        Ok((region, words))
    }
}
