//! Takes an endpoint's requests through their stages, a bounded step at each turn.

use std::borrow::Cow;
use std::time::Instant;

use super::requests::{Batch, Posted, Requests};
use super::{Chore, lost};
use crate::Result;
use crate::memory::{Cursor, Extent};
use crate::protocol::{Completion, FlowId, Link, Operation, Step};
use crate::worker::peer::Peer;
use crate::worker::{Direction, Worker};

/// All of a peer's requests keep their order.
pub(super) const FLOW: FlowId = FlowId::SHARED;

/// The most that one step copies by loads and stores, which takes about 100 µs under the lock.
const STORED_A_STEP: usize = 1 << 20;

/// What a copy counts for at least, so that a step with many short ones is bounded too.
const LEAST_STORED: usize = 512;

impl Worker {
    /// One turn of all that the endpoint has to do.
    pub(in crate::worker) fn serve_endpoint(&mut self) -> bool {
        let (mut progress, mut next) = (false, 0);
        while let Some(&number) = self.endpoint.busy.range(next..).next() {
            progress |= self.advance_peer(number);
            next = number + 1;
        }
        progress | (!self.endpoint.aftermath.is_empty() && self.clear_aftermath()) | self.release_regions()
    }

    fn link_to(&mut self, number: usize) -> Option<&mut Link> {
        self.peers.get_mut(&number).and_then(Peer::link)
    }

    pub(super) fn has_landed(&mut self, number: usize, operation: u64) -> bool {
        operation == 0
            || self
                .link_to(number)
                .is_some_and(|link| link.initiator().has_reached(operation, Completion::Remote))
    }

    pub(super) fn advance_peer(&mut self, number: usize) -> bool {
        let mut progress = self.end_landed_requests(number);
        let is_linked = self.link_to(number).is_some();
        // Lent out. Nothing here can break the link, and so come back for them, before the dispatch.
        let Some(mut requests) = self.requests_of(number).map(std::mem::take) else { return progress };
        progress |= is_linked
            && (self.issue_parts(number, &mut requests) | self.issue_messages(number, &mut requests));
        // Otherwise a write whose message waits for credit would count as under way until that comes.
        if !requests.unsent.is_empty()
            && let Some(last) = requests.unflushed_write.take()
        {
            self.request_flush(number, last, Completion::Remote);
        }
        let (is_idle, last_message) = (requests.is_empty(), requests.last_message);
        let Some(outsider) = self.endpoint.outsiders.get_mut(&number) else { return progress };
        outsider.requests = requests;
        let is_closing = outsider.closes_at.is_some();
        if is_closing && progress {
            outsider.closes_at = Some(Instant::now() + self.control.timeout());
        }
        if is_idle && !is_closing {
            self.endpoint.busy.remove(&number);
        } else {
            self.endpoint.busy.insert(number);
        }
        if progress {
            // A failure loses the peer, and so reaches its requests.
            let _ = self.dispatch(number, true);
        }
        if is_idle && is_closing {
            self.request_completion(number, last_message, Completion::Remote);
            if self.has_landed(number, last_message) {
                self.cut(number, lost(number, ""));
                return true;
            }
        }
        progress
    }

    pub(super) fn end_landed_requests(&mut self, number: usize) -> bool {
        let mut progress = false;
        while let Some(last) =
            self.requests_of(number).and_then(|requests| Some(requests.landing.front()?.last))
            && self.has_landed(number, last)
            && let Some(posted) = self.requests_of(number).and_then(|requests| requests.landing.pop_front())
        {
            self.end_request(posted);
            progress = true;
        }
        progress
    }

    fn issue_parts(&mut self, number: usize, requests: &mut Requests) -> bool {
        let (mut budget, mut progress) = (STORED_A_STEP, false);
        while let Some(posted) = requests.waiting.front_mut() {
            match self.issue_some(number, posted, &mut budget) {
                Ok(has_moved) if !posted.batch.parts.is_empty() || !posted.has_begun => {
                    return progress || has_moved;
                }
                Ok(_) => {}
                Err(error) => {
                    requests.unsent_bytes -= posted.message.take().map_or(0, |message| message.len());
                    posted.failure = Some(error);
                }
            }
            progress = true;
            let Some(mut posted) = requests.waiting.pop_front() else { break };
            self.let_go_of_regions(&mut posted);
            if posted.message.is_none() {
                self.await_landing(number, posted, requests);
                continue;
            }
            match posted.batch.direction {
                Direction::Get => self.request_flush(number, posted.last, Completion::Remote),
                Direction::Put if posted.last > 0 => requests.unflushed_write = Some(posted.last),
                Direction::Put => {}
            }
            requests.unsent.push_back(posted);
        }
        progress
    }

    fn await_landing(&mut self, number: usize, posted: Posted, requests: &mut Requests) {
        if posted.last == 0 {
            return self.end_request(posted);
        }
        self.request_flush(number, posted.last, Completion::Remote);
        requests.landing.push_back(posted);
    }

    fn issue_messages(&mut self, number: usize, requests: &mut Requests) -> bool {
        let mut progress = false;
        // The link sends a message after earlier writes, but ahead of the replies to earlier reads.
        while let Some(Posted { message: Some(message), batch, last, .. }) = requests.unsent.front()
            && (batch.direction == Direction::Put || self.has_landed(number, *last))
            && self.endpoint.news.messages.reserve(number, message.len())
            && let Some(mut posted) = requests.unsent.pop_front()
            && let Some(message) = posted.message.take()
        {
            requests.unsent_bytes -= message.len();
            posted.last = self.submit(number, FLOW, Operation::Other(Step::Message(message)));
            requests.last_message = posted.last;
            // A message by itself costs no acknowledgement.
            if posted.state.is_some() {
                self.await_landing(number, posted, requests);
            }
            progress = true;
        }
        progress
    }

    /// Whether every region is granted, and mapped where it can be. An error leaves all bytes as they were.
    fn is_ready(&mut self, posted: &mut Posted) -> Result<bool> {
        while let Some(pair) = posted.batch.pairs.get(posted.ready_pairs) {
            let Some(attachment) = pair.there.attachment.get() else { return Ok(false) };
            let attachment = attachment.as_ref().map_err(Clone::clone)?;
            if let Some(gpu) =
                pair.here.gpu().filter(|&gpu| attachment.is_open() && attachment.awaits_mapping(gpu))
            {
                if !std::mem::replace(&mut posted.is_mapping, true) {
                    let _ = self.endpoint.assign(Chore::Map(attachment.clone(), gpu));
                }
                return Ok(false);
            }
            if self.must_be_direct {
                attachment.demand_direct(&pair.here)?;
            }
            posted.is_mapping = false;
            posted.ready_pairs += 1;
        }
        let mut attachments =
            posted.batch.pairs.iter().filter_map(|pair| pair.there.attachment.get()?.as_ref().ok());
        attachments
            .find(|attachment| !attachment.is_open())
            .map_or(Ok(true), |closed| Err(closed.why_closed(self)))
    }

    /// Copies parts, or hands them to the link, and says whether it did.
    fn issue_some(&mut self, number: usize, posted: &mut Posted, budget: &mut usize) -> Result<bool> {
        posted.has_begun = posted.has_begun || self.is_ready(posted)?;
        let Some(link) = self.peers.get_mut(&number).and_then(Peer::link).filter(|_| posted.has_begun) else {
            return Ok(false);
        };
        let (Batch { direction, pairs, parts }, mut has_moved) = (&mut posted.batch, false);
        while let Some(part) = parts.front_mut() {
            let pair = &pairs[part.pair];
            let Some(Ok(attachment)) = pair.there.attachment.get() else { break };
            if let Some((view, own)) = attachment.view().zip(pair.here.window()) {
                if *budget == 0 {
                    break;
                }
                let (to, from) = direction.order(own.skip(part.here), view.window().skip(part.there));
                let count = to.copy_from(from.take(part.len.min(*budget)));
                if !view.generation().was_live() {
                    return Err(attachment.why_closed(self));
                }
                attachment.alarm.ring();
                *budget = budget.saturating_sub(count.max(LEAST_STORED));
                part.here += count;
                part.there += count;
                part.len -= count;
            } else if link.initiator().has_room(FLOW)
                && let Some(local) = Extent::new(&pair.here, Cursor::dense(part.here), part.len)
            {
                let operation = Cow::Owned(attachment.transfer(*direction, local, part.there));
                posted.last = link.submit(FLOW, operation, &self.staging);
                part.len = 0;
            } else {
                break;
            }
            has_moved = true;
            if part.len == 0 {
                parts.pop_front();
            }
        }
        Ok(has_moved)
    }
}
