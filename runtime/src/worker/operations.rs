//! What queues ask of the worker.

use std::borrow::Cow;

use persica_kernel_shim::socket::Piece;

use super::Worker;
use super::peer::{Connection, Peer};
use crate::base::counters::Totals;
use crate::protocol::{Completion, Initiator, Operation, Target};
use crate::{CpuWork, Result};

impl Worker {
    fn initiator(&mut self, rank: usize) -> Option<&mut Initiator> {
        Some(self.peers.get_mut(&rank)?.link()?.initiator())
    }

    /// Whether an operation may be submitted. With no link there is nothing to wait for.
    pub(crate) fn has_room(&mut self, rank: usize) -> bool {
        self.initiator(rank).is_none_or(|initiator| initiator.has_room())
    }

    /// Takes an operation on an import that is open, and returns its number. It starts at the next dispatch
    /// or poll. With no link it never completes.
    #[inline]
    pub(crate) fn submit(&mut self, rank: usize, operation: Operation) -> u64 {
        let link = self.peers.get_mut(&rank).and_then(Peer::link);
        link.map_or(u64::MAX, |link| link.submit(Cow::Owned(operation), &self.staging))
    }

    /// Starts a put of at most [`SHORT_PUT`](crate::protocol::SHORT_PUT) bytes, if it can go at once, and
    /// returns its number.
    #[inline(always)]
    pub(crate) fn put_short(&mut self, rank: usize, bytes: Piece<'_>, to: &Target) -> Option<u64> {
        let link = self.peers.get_mut(&rank)?.link()?;
        link.put_short(bytes, to, &self.staging).unwrap_or_else(|broken| {
            self.send_failed(rank, broken);
            None
        })
    }

    /// What has gone to each rank, apart from the loads and stores of queues.
    pub(crate) fn count_into(&mut self, totals: &mut Totals) {
        for (&rank, peer) in self.peers.iter_mut() {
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
    pub(crate) fn mark(&mut self, rank: usize, operation: u64, completion: Completion) {
        if let Some(initiator) = self.initiator(rank) {
            initiator.mark(operation, completion);
        }
    }

    /// Issues as much of `bytes` as can go at once, and returns how many that is.
    pub(crate) fn put_bytes(&mut self, rank: usize, bytes: &[u8], to: &Target) -> usize {
        let link = self.peers.get_mut(&rank).and_then(Peer::link);
        link.map_or(0, |link| link.put_bytes(bytes, to, &mut self.staging))
    }

    /// Starts what has been submitted, and returns the number of the last operation.
    pub(crate) fn dispatch(&mut self, rank: usize, urgent: bool) -> Result<u64> {
        if let Some(link) = self.peers.get_mut(&rank).and_then(Peer::link) {
            match link.dispatch(urgent, &mut self.staging) {
                Ok(()) => return Ok(link.initiator().submitted()),
                Err(broken) => self.send_failed(rank, broken),
            }
        }
        self.error_for(rank).map_or(Ok(0), Err)
    }

    /// Makes sure that [`Self::outcome`] will have an answer for `operation`.
    pub(crate) fn request_completion(&mut self, rank: usize, operation: u64, completion: Completion) {
        let Some(link) = self.peers.get_mut(&rank).and_then(Peer::link) else { return };
        link.initiator().mark(operation, completion);
        if let Err(broken) = link.settle(completion, &mut self.staging) {
            self.send_failed(rank, broken);
        }
    }

    /// Asks to hear when all that has been sent is in place, and gives the last operation to each rank.
    pub(crate) fn request_all_completions(&mut self) -> Vec<(usize, u64)> {
        let linked = self.linked.clone();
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
        let reached = match &mut self.peers.get_mut(&rank)?.connection {
            Connection::Linked(link) => link.initiator().reached(completion),
            Connection::Closed { reached } => *reached,
            Connection::None => 0,
        };
        if reached >= operation { Some(Ok(())) } else { self.error_for(rank).map(Err) }
    }
}
