//! What queues ask of the worker.

use std::borrow::Cow;

use persica_kernel_shim::socket::Piece;

use super::peer::{Connection, Peer};
use super::{Attachment, Worker};
use crate::base::counters::Totals;
use crate::base::hint::rarely;
use crate::base::party::is_outsider;
use crate::gpu::Staging;
use crate::protocol::{Completion, FlowId, Link, Operation, ShortPut, Target};
use crate::transport::{Broken, Effort, RemoteRegion};
use crate::{CpuWork, Result};

impl Worker {
    /// Whether the flow may submit an operation. With no link there is nothing to wait for.
    pub(crate) fn has_room(&mut self, rank: usize, flow: FlowId) -> bool {
        self.peers.get_mut(&rank).and_then(Peer::link).is_none_or(|link| link.initiator().has_room(flow))
    }

    /// For a caller that others keep from finding room. It may submit once the operation returned is locally complete.
    pub(crate) fn join_line(&mut self, rank: usize, flow: FlowId) -> u64 {
        let Some(link) = self.peers.get_mut(&rank).and_then(Peer::link) else { return 0 };
        let last = flow.narrow(link.initiator().submitted());
        link.request_flush(last, Completion::Local);
        last
    }

    /// Takes an operation on an import that is open, and returns its number. It starts at the next dispatch
    /// or poll. With no link it never completes.
    #[inline]
    pub(crate) fn submit(&mut self, rank: usize, flow: FlowId, operation: Operation) -> u64 {
        let link = self.peers.get_mut(&rank).and_then(Peer::link);
        link.map_or(u64::MAX, |link| link.submit(flow, Cow::Owned(operation), &self.staging))
    }

    /// Starts a put of at most [`SHORT_PUT`](crate::protocol::SHORT_PUT) bytes, if it can go at once. The caller has
    /// checked its range, and that the region is not mapped.
    #[inline(always)]
    pub(crate) fn put_short(
        &mut self,
        flow: FlowId,
        bytes: Piece<'_>,
        to: &Attachment,
        offset: usize,
    ) -> ShortPut {
        if let Some(remote) = to.remote().filter(|_| !to.relays_put(bytes.len(), None)) {
            return self.put_inline(flow, bytes, to, remote, offset, Effort::Full);
        }
        let (target, urgent) = (to.put_target(offset, bytes.len(), None), self.promptness.take());
        self.start_short(
            to,
            #[inline(always)]
            |link, staging| Ok(link.put_in_frame(flow, bytes, &target, urgent, staging)),
        )
    }

    /// The same for a region that the NIC reaches. `remote` is that of `to`.
    #[inline(always)]
    pub(crate) fn put_inline(
        &mut self,
        flow: FlowId,
        bytes: Piece<'_>,
        to: &Attachment,
        remote: &RemoteRegion,
        offset: usize,
        effort: Effort,
    ) -> ShortPut {
        self.start_short(
            to,
            #[inline(always)]
            |link, _| link.put_inline(flow, bytes, remote.start.offset(offset), effort),
        )
    }

    #[inline(always)]
    fn start_short(
        &mut self,
        to: &Attachment,
        start: impl FnOnce(&mut Link, &Staging) -> Result<ShortPut, Broken>,
    ) -> ShortPut {
        if !to.takes_writes() {
            return rarely(ShortPut::Refused);
        }
        let Some(Peer { connection: Connection::Linked(link), .. }) = self.peers.rank_mut(to.id.rank) else {
            return rarely(ShortPut::Refused);
        };
        start(link, &self.staging).unwrap_or_else(|broken| {
            self.link_broke(to.id.rank, broken);
            ShortPut::Refused
        })
    }

    /// What has gone to each rank, apart from the loads and stores of queues.
    pub(crate) fn count_into(&mut self, totals: &mut Totals) {
        for (&index, peer) in self.peers.iter_mut().filter(|(index, _)| !is_outsider(**index)) {
            let rank = peer.extra.as_ref().map_or(index, |extra| extra.rank);
            totals.add_stores(rank, peer.stored);
            let live = peer.link().map(|link| (link.transport(), link.traffic()));
            if let Some((transport, traffic)) = live.or(peer.past_traffic) {
                totals.add_traffic(rank, transport, &traffic);
            }
        }
    }

    pub(crate) fn cpu_work(&mut self) -> CpuWork {
        let served = |peer: &mut Peer| {
            peer.link().map(|link| link.traffic()).or(peer.past_traffic.map(|(_, traffic)| traffic))
        };
        let served = self.peers.values_mut().filter_map(served).map(|traffic| traffic.served).sum();
        CpuWork { host_requests: self.proxy.requests(), target_cpu_operations: served }
    }

    /// Like [`Self::request_completion`], but leaves the sending to the next dispatch.
    pub(crate) fn request_flush(&mut self, rank: usize, operation: u64, completion: Completion) {
        if let Some(link) = self.peers.get_mut(&rank).and_then(Peer::link) {
            link.request_flush(operation, completion);
        }
    }

    /// Issues as much of `bytes` as can go at once, and returns how many that is.
    pub(crate) fn put_bytes(&mut self, rank: usize, flow: FlowId, bytes: &[u8], to: &Target) -> usize {
        let link = self.peers.get_mut(&rank).and_then(Peer::link);
        link.map_or(0, |link| link.put_bytes(flow, bytes, to, &mut self.staging))
    }

    /// Starts what has been submitted, and returns a number that covers all of it.
    pub(crate) fn dispatch(&mut self, rank: usize, urgent: bool) -> Result<u64> {
        if let Some(link) = self.peers.get_mut(&rank).and_then(Peer::link) {
            match link.dispatch(urgent || self.promptness.take(), &mut self.staging) {
                Ok(()) => return Ok(link.initiator().submitted()),
                Err(broken) => self.link_broke(rank, broken),
            }
        }
        if let Some(link) = self.peers.get_mut(&rank).and_then(Peer::link).filter(|link| link.is_in_outage())
        {
            return Ok(link.initiator().submitted());
        }
        self.error_for(rank).map_or(Ok(0), Err)
    }

    pub(crate) fn copy_worth_sparing(&mut self, rank: usize) -> Option<u64> {
        self.peers.get_mut(&rank).and_then(Peer::link)?.copy_worth_sparing()
    }

    /// Makes sure that [`Self::outcome`] will have an answer for `operation`.
    pub(crate) fn request_completion(&mut self, rank: usize, operation: u64, completion: Completion) {
        let Some(link) = self.peers.get_mut(&rank).and_then(Peer::link) else { return };
        if let Err(broken) = link.flush(operation, completion, &mut self.staging) {
            self.link_broke(rank, broken);
        }
    }

    /// Asks to hear when all that has been sent to ranks is in place, and gives the last operation to each rank.
    pub(crate) fn request_all_completions(&mut self) -> Vec<(usize, u64)> {
        let linked = Vec::from_iter(self.linked.iter().copied().filter(|&rank| !is_outsider(rank)));
        let request_completion = |rank| {
            let last = self.dispatch(rank, true).ok()?;
            self.request_completion(rank, last, Completion::Remote);
            Some((rank, last))
        };
        linked.into_iter().filter_map(request_completion).collect()
    }

    /// Whether everything up to `operation` is complete, or never will be. `None` while that is open.
    pub(crate) fn outcome(
        &mut self,
        rank: usize,
        operation: u64,
        completion: Completion,
    ) -> Option<Result<()>> {
        let is_complete = match &mut self.peers.get_mut(&rank)?.connection {
            Connection::Linked(link) => link.initiator().has_reached(operation, completion),
            Connection::Closed(completed) => completed.covers(operation),
            Connection::None => operation == 0,
        };
        if is_complete {
            return Some(Ok(()));
        }
        // The caller may use its buffers again after an error, so none is given while a get can still land.
        let is_linked = matches!(self.peers.get(&rank)?.connection, Connection::Linked(_));
        if is_linked || !self.teardowns.are_finished() { None } else { self.error_for(rank).map(Err) }
    }
}
