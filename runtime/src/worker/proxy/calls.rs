//! Checks and carries out the operations that kernels hand over. Any word of a request may be wrong.

use super::Queue;
use super::twins::size;
use crate::base::atomic::{Change, Verb};
use crate::control::RegionName;
use crate::gpu::StreamRing;
use crate::gpu::layout::{Request, kind};
use crate::memory::Extent;
use crate::protocol::{Across, FlowId, Operation, Step};
use crate::worker::{Direction, Worker};
use crate::{Error, Result, Update};

/// No unit is taken while its stream has so many starts that are not issued.
const MAX_STARTS: usize = 1024;

/// An operation for one rank.
type Addressed = (usize, Operation);

impl Worker {
    /// Carries out what there is room for in the stream's ring, and says whether there was anything.
    pub(super) fn take_units(&mut self, queue: &mut Queue) -> bool {
        let before = queue.ring.taken();
        while let Some(unit) =
            queue.ring.peek().filter(|_| queue.ring.taken() - before < StreamRing::CAPACITY)
        {
            let ticket = queue.ring.taken() + 1;
            if !unit.is_high_bits() && (queue.failure().is_none() || ticket <= queue.last_before_failure) {
                let request = unit.request(queue.high_bits, |slot| self.proxy.slots.id_in(slot));
                match self.carry_out(queue, ticket, &request, None, unit.has_more()) {
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(error) => {
                        queue.fail(error, 0);
                        queue.last_before_failure = 0;
                    }
                }
            }
            queue.high_bits = unit.is_high_bits().then_some(unit);
            self.proxy.requests += u64::from(!unit.has_more());
            queue.ring.take();
        }
        queue.ring.taken() > before
    }

    /// False if there is no room for it yet. If `more` of its call is to come, it waits to share a doorbell with that.
    pub(super) fn carry_out(
        &mut self,
        queue: &mut Queue,
        ticket: u64,
        request: &Request,
        fetch_into: Option<Extent>,
        more: bool,
    ) -> Result<bool> {
        match request.kind {
            kind::START | kind::START_REST => self.start_for(queue, ticket, request),
            kind::FENCE => {
                while let Some(&rank) = queue.unfenced.first() {
                    if queue.points.contains_key(&rank) {
                        if !self.has_room(rank, FlowId::SHARED) {
                            return Ok(false);
                        }
                        self.submit(rank, FlowId::SHARED, Operation::Other(Step::Fence(Across::AllDomains)));
                    }
                    queue.unfenced.pop_first();
                }
                Ok(true)
            }
            _ => {
                let [transfer, change] = self.operations_of(request, fetch_into)?;
                let Some(&(rank, _)) = transfer.as_ref().or(change.as_ref()) else { return Ok(true) };
                if !self.has_room(rank, FlowId::SHARED) {
                    return Ok(false);
                }
                queue.has_gets |= request.kind == kind::GET;
                let is_urgent = change.is_some();
                for (_, operation) in transfer.filter(|_| request.len > 0).into_iter().chain(change) {
                    queue.points.insert(rank, self.submit(rank, FlowId::SHARED, operation));
                }
                queue.unfenced.insert(rank);
                if !more {
                    self.dispatch(rank, is_urgent)?;
                }
                Ok(true)
            }
        }
    }

    fn start_for(&mut self, queue: &mut Queue, ticket: u64, request: &Request) -> Result<bool> {
        let whole = self.tag.number(request.local.id).unwrap_or(0);
        let chain = if request.kind == kind::START_REST { self.rest_of_chain(whole) } else { whole };
        // A launch goes on to wait for its sources.
        let is_awaited = queue.awaits_launch();
        let start = (queue.starts.len() < MAX_STARTS).then(|| self.start_chain(chain, is_awaited));
        let Some(start) = start.flatten().transpose()? else { return Ok(false) };
        queue.starts.push_back((ticket, chain, start));
        queue.has_gets |= self.chain_gets(chain);
        Ok(true)
    }

    /// The transfer and the signal or atomic that a request stands for, if it is sound.
    pub(super) fn operations_of(
        &self,
        request: &Request,
        fetch_into: Option<Extent>,
    ) -> Result<[Option<Addressed>; 2]> {
        match request.kind {
            kind::PUT | kind::GET => Ok([Some(self.transfer_of(request)?), None]),
            kind::SIGNAL => Ok([None, Some(self.signal_of(request)?)]),
            kind::PUT_SIGNAL => match (self.transfer_of(request)?, self.signal_of(request)?) {
                ((data, _), (signal, _)) if data != signal => Err(Error::signal_elsewhere(data, signal)),
                (transfer, signal) => Ok([Some(transfer), Some(signal)]),
            },
            kind::ATOMIC | kind::FETCH_ATOMIC => Ok([None, Some(self.atomic_of(request, fetch_into)?)]),
            other => Err(Error::invalid(format!("a kernel made a request of unknown kind {other}"))),
        }
    }

    fn transfer_of(&self, request: &Request) -> Result<Addressed> {
        let len = size(request.len);
        let ((region, local), attachment) =
            (self.local_of(request.local, Some(len))?, self.remote_of(request.remote, len)?);
        if self.must_be_direct {
            attachment.demand_direct(local.storage())?;
        }
        let direction = if request.kind == kind::GET { Direction::Get } else { Direction::Put };
        match direction {
            Direction::Put => attachment.name.check_writable(attachment.id.rank)?,
            Direction::Get if local.storage().is_writable() => {}
            Direction::Get => return Err(RegionName::of(region, local.storage()).refuse_write(self.me)),
        }
        Ok((attachment.id.rank, attachment.transfer(direction, local, size(request.remote.offset))))
    }

    fn signal_of(&self, request: &Request) -> Result<Addressed> {
        let (attachment, offset) =
            (self.remote_of(request.word, size_of::<u64>())?, size(request.word.offset));
        attachment.check_signal(offset)?;
        Ok((attachment.id.rank, attachment.signal(offset, Update::decode(request.how, request.value)?)))
    }

    fn atomic_of(&self, request: &Request, fetch_into: Option<Extent>) -> Result<Addressed> {
        let verb =
            u8::try_from(request.how).ok().and_then(Verb::numbered).filter(|verb| !verb.is_for_gpu_signals());
        let (Some(verb), len @ (4 | 8)) = (verb, request.len) else {
            return Err(Error::invalid(format!(
                "there is no atomic {} of {} bytes",
                request.how, request.len
            )));
        };
        let change = Change { verb, len: len as u8, operand: request.value, expected: request.expected };
        let (attachment, offset) = (self.remote_of(request.word, change.len())?, size(request.word.offset));
        attachment.check_word(offset, change.len())?;
        Ok((attachment.id.rank, attachment.change(offset, change, fetch_into)))
    }
}
