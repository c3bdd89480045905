//! Kernels that are waiting for a reply.

use std::sync::atomic::Ordering;
use std::time::Instant;

use super::{Queue, Streams};
use crate::base::signal::SPACING;
use crate::memory::Extent;
use crate::protocol::Completion;
use crate::worker::Engine;
use crate::worker::progress::name_ranks;
use crate::{Error, Result, Until};

pub(super) struct Waiter {
    pub(super) stream: u64,
    pub(super) ticket: u64,
    pub(super) cell: usize,
    pub(super) awaited: Awaited,
    /// When it came. It is taken away once the long wait has been logged.
    pub(super) since: Option<Instant>,
}

pub(super) enum Awaited {
    /// The stream's earlier operations. Their points are known once its earlier starts are issued.
    Work {
        completion: Completion,
        points: Option<Vec<(usize, u64)>>,
    },
    Signals {
        region: u64,
        words: Extent,
        until: Until,
        limits: Limits,
    },
}

impl Awaited {
    fn describe(&self, queue: &Queue) -> String {
        match self {
            Self::Work { .. } => {
                let ranks = Vec::from_iter(queue.points.keys().copied());
                format!("a stream's operations on {} to complete", name_ranks(Some(&ranks)))
            }
            Self::Signals { until, limits, .. } => {
                let senders = limits.senders.and_then(|set| queue.senders.get(set)).map(Vec::as_slice);
                format!("a signal to be {until:?} on the GPU (from {})", name_ranks(senders))
            }
        }
    }
}

pub(super) struct Limits {
    pub(super) since: Instant,
    pub(super) deadline: Option<Instant>,
    /// The number of one of the stream's sets.
    pub(super) senders: Option<usize>,
}

/// As `Status` in `persica.cuh`.
fn status(error: Option<&Error>) -> u8 {
    match error {
        Some(Error::PeerLost { .. } | Error::PeerLeft { .. }) => 1,
        Some(Error::TimedOut { .. }) => 2,
        _ => 3,
    }
}

impl Engine {
    pub(super) fn answer_waiters(&mut self, streams: &mut Streams, now: Instant) -> bool {
        let (before, requests) = (streams.waiters.len(), streams.mailbox.requests());
        streams.waiters.retain_mut(|waiter| {
            let (status, value) = match streams.queues.get_mut(&waiter.stream) {
                None => (status(None), 0),
                Some(queue) if queue.failure.get().is_some() => (status(queue.failure.get()), 0),
                Some(queue) => match self.answer(waiter, queue, now) {
                    Ok(None) => {
                        let awaited = || waiter.awaited.describe(queue);
                        waiter.since.take_if(|since| self.patience.complain(now - *since, awaited));
                        return true;
                    }
                    Ok(Some(value)) => (0, value),
                    Err(error) => (status(Some(queue.failure.get_or_init(|| error))), 0),
                },
            };
            requests.reply(waiter.cell, waiter.ticket, status, value);
            false
        });
        streams.waiters.len() < before
    }

    fn answer(&mut self, waiter: &mut Waiter, queue: &mut Queue, now: Instant) -> Result<Option<u64>> {
        match &mut waiter.awaited {
            Awaited::Work { .. }
                if queue.starts.front().is_some_and(|(ticket, ..)| *ticket <= waiter.ticket) =>
            {
                Ok(None)
            }
            Awaited::Work { completion, points } => {
                let points = points.get_or_insert_with(|| {
                    *completion = if queue.has_gets { Completion::Remote } else { *completion };
                    queue
                        .points
                        .iter()
                        .for_each(|(&rank, &operation)| self.pursue(rank, operation, *completion));
                    queue.points.iter().map(|(&rank, &operation)| (rank, operation)).collect()
                });
                Ok(self.has_completed(points, *completion, queue)?.then_some(0))
            }
            Awaited::Signals { region, words, until, limits } => {
                // The words are read after the fates, so a signal sent before a departure is never missed.
                let blame =
                    self.blame(limits.senders.and_then(|set| queue.senders.get(set)).map(Vec::as_slice));
                let signals =
                    (0..words.len()).step_by(SPACING).filter_map(|offset| words.window()?.word(offset));
                let late = signals
                    .map(|word| word.load(Ordering::Acquire))
                    .try_fold(0, |_, value| if until.holds(value) { Ok(value) } else { Err(value) });
                let value = match late {
                    Ok(value) => return Ok(Some(value)),
                    Err(value) => value,
                };
                let what = || format!("a signal to be {until:?} on the GPU; it is {value}");
                match blame {
                    Some(error) => Err(error),
                    None if self.regions.live(*region).is_none() => {
                        Err(Error::StaleHandle { rank: self.me, region: *region })
                    }
                    None if limits.deadline.is_some_and(|deadline| now >= deadline) => {
                        Err(Error::TimedOut { what: what(), waited: now - limits.since })
                    }
                    None if queue.waits_end => {
                        Err(Error::invalid(format!("the stream was dropped while it waited for {}", what())))
                    }
                    None => Ok(None),
                }
            }
        }
    }

    fn has_completed(
        &mut self,
        points: &[(usize, u64)],
        completion: Completion,
        queue: &mut Queue,
    ) -> Result<bool> {
        for &(rank, operation) in points {
            if self.outcome(rank, operation, completion).transpose()?.is_none() {
                return Ok(false);
            }
        }
        queue.points.retain(|&rank, &mut operation| {
            self.outcome(rank, operation, Completion::Remote) != Some(Ok(()))
        });
        queue.has_gets &= !(queue.points.is_empty() && queue.starts.is_empty());
        Ok(true)
    }
}
