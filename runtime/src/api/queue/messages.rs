//! Sending messages.

use std::sync::Arc;

use super::{Pending, Queue, Via};
use crate::protocol::{Operation, Step};
use crate::worker::Worker;
use crate::{Error, Message, Result, Wait};

impl Queue {
    /// Sends a copy of `data`, of at most [`Message::MAX_LEN`] bytes, for `rank` to [receive](crate::Job::receive).
    ///
    /// A queue's messages to one rank arrive once and in order, each after the queue's earlier puts to that rank.
    /// It waits, within the time limit of `wait`, while that rank has 1 MiB from this one that it has not received.
    /// After [`Error::TimedOut`], nothing has been sent.
    pub fn send(&mut self, rank: usize, data: &[u8], wait: Wait<'_>) -> Result<()> {
        self.runtime.check_process()?;
        self.runtime.check_rank(rank)?;
        let data = Message::copy_of(data)?;
        if self.find(rank).is_ok_and(|index| self.pending[index].via == Via::OwnWorker) {
            self.flush_rank(rank)?;
        }
        let (progress, flow) = (&self.runtime.progress, self.flow.id());
        progress.enter().expect_to_send(rank);
        progress.expect_work();
        let index = self.find(rank);
        let mut pending = index.map_or(Pending::new(rank, Via::DefaultWorker, 0), |at| self.pending[at]);
        let awaited = || format!("rank {rank} to receive earlier messages");
        let mut try_to_send = |worker: &mut Worker| {
            let reserved = worker.reserve_message(rank, data.len())?;
            Some(reserved.and_then(|()| {
                pending.announce_fence(worker, flow);
                worker.submit(rank, flow, Operation::Other(Step::Message(Arc::clone(&data))));
                worker.dispatch(rank, true)
            }))
        };
        let at_once = try_to_send(&mut progress.enter());
        let limit = wait.limit();
        let sent = at_once.or_else(|| progress.wait(limit, awaited, try_to_send));
        let timed_out = || Error::TimedOut { what: awaited(), waited: limit.unwrap_or_default() };
        pending.last = flow.narrow(sent.ok_or_else(timed_out)??);
        self.keep(index, pending);
        Ok(())
    }
}
