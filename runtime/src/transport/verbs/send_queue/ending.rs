//! Stops a send queue, and finds out which of its requests were complete by then.
//!
//! Most requests give no completion when they succeed, but all do when they fail. So the queue pair is put into its
//! error state, and given one more request: the first failure then shows how far it had got.

use std::time::Duration;

use persica_kernel_shim::verbs::{self, Action, Payload, Remote, Work};

use super::SendQueue;
use crate::base::clock::Deadline;
use crate::transport::{Request, Unfinished};

/// A NIC that still works reports the failures within microseconds.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Ending {
    /// The last request that the NIC is known to have taken.
    accepted: u64,
    refusal: Option<verbs::Error>,
    /// Once the queue pair is stopped: until when its failures are waited for.
    deadline: Option<Deadline>,
}

impl Ending {
    pub(super) fn refusal(&self) -> verbs::Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)
    }
}

impl SendQueue {
    /// The NIC has refused a request. It gets no more, since those would leave a gap.
    #[cold]
    #[inline(never)]
    pub(super) fn end_after(&mut self, accepted: u64, refusal: verbs::Error) -> verbs::Error {
        (self.capacity, self.plain_until) = (0, 0);
        self.ending = Some(Ending { accepted, refusal: Some(refusal.clone()), deadline: None });
        refusal
    }

    /// The same for a write with a doorbell of its own, which its caller takes as not started.
    #[cold]
    #[inline(never)]
    pub(super) fn take_back(&mut self, refusal: verbs::Error) -> verbs::Error {
        self.posted -= 1;
        self.last_signalled = self.last_signalled.min(self.posted);
        self.end_after(self.posted, refusal)
    }

    /// See [`Pipe::stop`](crate::transport::Pipe::stop).
    pub(in crate::transport::verbs) fn stop(&mut self) -> Option<Vec<Unfinished>> {
        let accepted = self.posted - self.pair.verbs.batch_len() as u64;
        let mut ending = self.ending.take().unwrap_or(Ending { accepted, refusal: None, deadline: None });
        let accepted = ending.accepted;
        let deadline = *ending.deadline.get_or_insert_with(|| {
            Deadline::after(if self.fail_outstanding(accepted).is_ok() { PATIENCE } else { Duration::ZERO })
        });
        self.ending = Some(ending);
        let is_late = deadline.has_passed();
        let (completed, first_failed) = self.pair.last_news();
        let is_known = first_failed.is_some() || completed >= accepted;
        if !is_known && !is_late {
            return None;
        }
        let done = first_failed.map_or(0, |failed| accepted.min(failed.saturating_sub(1))).max(completed);
        self.journal.release(done);
        let mut unfinished = self.journal.unfinished(done + 1..=self.posted, self.bounces.as_ref());
        // These may have landed long ago, and their places have been used for something else.
        for write in
            unfinished.iter_mut().filter(|it| !is_known && !matches!(it.request, Request::Read { .. }))
        {
            write.request = Request::Unrepeatable("a put was with a NIC that no longer answers");
        }
        Some(unfinished)
    }

    fn fail_outstanding(&mut self, accepted: u64) -> verbs::Result<()> {
        (self.capacity, self.plain_until) = (0, 0);
        self.pair.verbs.stop()?;
        // A queue is full only of requests from its reserve, and those give completions.
        if accepted < self.completed + self.depth {
            let (action, payload) = (Action::Write(Remote { address: 0, key: 0 }), Payload::Inline(&[]));
            self.pair.verbs.push(Work {
                id: self.posted + 1,
                action,
                payload,
                signalled: true,
                fenced: false,
            });
        }
        self.pair.verbs.ring()
    }
}
