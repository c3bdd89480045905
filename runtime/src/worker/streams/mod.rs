//! Serves streams and running kernels: takes their requests from the mailbox, and replies when it can.
//!
//! A wait on the GPU is a request like any other. The engine watches the signal, the deadline and the senders,
//! so a signal's value is never forged, and no host region has to be visible to the GPU.

mod requests;
mod waiters;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use self::waiters::Waiter;
use super::Engine;
use crate::gpu::Mailbox;
use crate::{Error, Wait, twin};

/// How long after a request the next is expected at any moment: a step of a solver, or so.
const EXPECTED_FOR: Duration = Duration::from_millis(20);

/// The queue of one stream.
struct Queue {
    failure: Arc<OnceLock<Error>>,
    /// For each rank, the latest operation that is not known to be complete.
    points: BTreeMap<usize, u64>,
    /// Starts that are not wholly issued, each as its request's ticket, its chain and its number there.
    starts: VecDeque<(u64, u64, u64)>,
    /// Whether a get may be among those.
    has_gets: bool,
    /// The sets of senders that its twins name.
    senders: Vec<Vec<usize>>,
    /// Set as the stream is dropped.
    waits_end: bool,
}

/// There from the first stream on.
pub(super) struct Streams {
    mailbox: Arc<Mailbox>,
    queues: BTreeMap<u64, Queue>,
    waiters: Vec<Waiter>,
    /// What deadlines count from.
    epoch: Instant,
    last_request: Instant,
}

impl Streams {
    pub(super) fn is_waited_on(&self) -> bool {
        !self.waiters.is_empty()
    }
}

impl Engine {
    /// Returns the stream's number, and the copy that has to be done before any kernel may wait.
    pub(crate) fn open_stream(
        &mut self,
        mailbox: &Arc<Mailbox>,
        failure: Arc<OnceLock<Error>>,
    ) -> (u64, u64) {
        let now = Instant::now();
        let streams = self.streams.get_or_insert_with(|| {
            let mailbox = Arc::clone(mailbox);
            Box::new(Streams {
                mailbox,
                queues: BTreeMap::new(),
                waiters: Vec::new(),
                epoch: now,
                last_request: now,
            })
        });
        let (points, starts, senders) = Default::default();
        self.next_token += 1;
        streams.queues.insert(
            self.next_token,
            Queue { failure, points, starts, has_gets: false, senders, waits_end: false },
        );
        (self.next_token, self.staging.start_serving_kernels())
    }

    pub(crate) fn has_copied(&self, copy: u64) -> bool {
        self.staging.has_done(copy) || self.failure.is_some()
    }

    pub(crate) fn end_waits(&mut self, stream: u64) {
        if let Some(queue) = self.streams.as_mut().and_then(|streams| streams.queues.get_mut(&stream)) {
            queue.waits_end = true;
        }
    }

    /// No request that is in the ring now has a higher ticket.
    pub(crate) fn last_possible_request(&self) -> u64 {
        self.streams.as_ref().map_or(0, |streams| streams.mailbox.last_possible_request())
    }

    /// False while a request up to ticket `last` is still to be taken.
    pub(crate) fn close_stream(&mut self, stream: u64, last: u64) -> bool {
        let Some(streams) = &mut self.streams else { return true };
        let is_served = streams.mailbox.next_request().is_none_or(|(ticket, _)| ticket > last);
        if is_served {
            streams.queues.remove(&stream);
        }
        is_served
    }

    /// The twin with `wait`'s limits.
    pub(crate) fn limit_waits(&mut self, stream: u64, twin: twin::Stream, wait: Wait<'_>) -> twin::Stream {
        let Some(Streams { queues, epoch, .. }) = self.streams.as_deref_mut() else { return twin };
        let senders =
            wait.senders.zip(queues.get_mut(&stream)).map_or(0, |(ranks, Queue { senders, .. })| {
                1 + senders.iter().position(|known| known == ranks).unwrap_or_else(|| {
                    senders.push(ranks.to_vec());
                    senders.len() - 1
                })
            });
        let nanoseconds = |limit: Option<Duration>| {
            limit.and_then(|limit| limit.as_nanos().try_into().ok()).unwrap_or(u64::MAX)
        };
        let deadline = wait.deadline.map(|deadline| deadline.saturating_duration_since(*epoch));
        twin::Stream {
            senders: senders as u64,
            timeout: nanoseconds(wait.timeout),
            deadline: nanoseconds(deadline),
            ..twin
        }
    }

    /// Whether a kernel is likely to post a request at any moment. It can wake nobody.
    pub(crate) fn expects_request(&self, now: Instant) -> bool {
        self.streams.as_ref().is_some_and(|streams| now - streams.last_request < EXPECTED_FOR)
    }

    /// Tells the engine that the host has given a stream work.
    pub(crate) fn expect_request(&mut self, now: Instant) {
        self.streams.iter_mut().for_each(|streams| streams.last_request = now);
    }

    pub(super) fn serve_streams(&mut self, now: Instant) -> bool {
        // Lent out, so that it can be changed together with the links. They never reach into it.
        let Some(mut streams) = self.streams.take() else { return false };
        let mut progress = self.take_requests(&mut streams, now);
        streams.queues.values_mut().for_each(|queue| self.collect_starts(queue));
        progress |= self.answer_waiters(&mut streams, now);
        if progress {
            streams.last_request = now;
        }
        self.staging.has_waiter = streams.is_waited_on();
        self.streams = Some(streams);
        progress
    }

    /// Turns the starts that have been issued into points.
    fn collect_starts(&self, queue: &mut Queue) {
        queue.starts.retain(|&(_, chain, start)| {
            match self.chain_points(chain, start) {
                None => return true,
                Some(Ok(points)) => {
                    for (rank, operation) in points {
                        let latest = queue.points.entry(rank).or_default();
                        *latest = operation.max(*latest);
                    }
                }
                Some(Err(error)) => drop(queue.failure.set(error)),
            }
            false
        });
    }
}
