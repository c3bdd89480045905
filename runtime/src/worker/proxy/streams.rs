//! The proxy's queue for each stream, from its making to its drop.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::{Streams, Timeline};
use crate::base::twin::Tag;
use crate::control::teams::TeamId;
use crate::gpu::StreamRing;
use crate::gpu::layout::{PROTOCOL, Unit};
use crate::worker::Worker;
use crate::{Error, Result, twin};

/// A twin's word of senders, if it names no set.
const ALL_RANKS: u64 = (PROTOCOL as u64) << 32;

/// What a stream's host calls share with the proxy.
#[derive(Default)]
pub(crate) struct StreamState {
    pub(crate) failure: OnceLock<Error>,
    /// The number of the latest launch that will need the proxy.
    pub(crate) launched: AtomicU64,
    /// That of the latest that may wait. Once one has been captured, it is the largest there is.
    pub(crate) may_wait_until: AtomicU64,
}

pub(super) struct Senders {
    pub(super) ranks: Vec<usize>,
    /// The team on GPUs whose other members they are, if they are.
    pub(super) team: Option<TeamId>,
}

pub(super) struct Queue {
    pub(super) id: u64,
    pub(super) state: Arc<StreamState>,
    pub(super) ring: StreamRing,
    /// The unit before the next, if it holds that one's high bits.
    pub(super) high_bits: Option<Unit>,
    /// After a failure, the units up to this ticket are still carried out: their calls came before it.
    pub(super) last_before_failure: u64,
    /// The latest launch that has asked a question.
    pub(super) heard_of: u64,
    /// For each rank, the latest operation that is not known to be complete.
    pub(super) points: BTreeMap<usize, u64>,
    /// The ranks that have had an operation since the last fence. A fence costs nothing for the others.
    pub(super) unfenced: BTreeSet<usize>,
    /// Starts that are not wholly issued, each as its ticket, its chain and its number there.
    pub(super) starts: VecDeque<(u64, u64, u64)>,
    /// Whether a get may be among those.
    pub(super) has_gets: bool,
    /// The sets of senders that its twins name.
    pub(super) senders: Vec<Senders>,
    /// Set as the stream is dropped.
    pub(super) waits_end: bool,
}

impl Queue {
    pub(super) fn failure(&self) -> Option<&Error> {
        self.state.failure.get()
    }

    pub(super) fn fail(&mut self, error: Error, after: u64) {
        if self.state.failure.set(error).is_ok() {
            self.last_before_failure = after;
        }
    }

    /// Whether the calls up to that ticket have all been handed to their links.
    pub(super) fn has_issued(&self, ticket: u64) -> bool {
        self.ring.taken() >= ticket && self.starts.iter().all(|&(start, ..)| start > ticket)
    }

    pub(super) fn awaits_launch(&self) -> bool {
        let launched = self.state.launched.load(Ordering::Relaxed);
        launched > self.heard_of.max(self.ring.ended_launch()) && self.failure().is_none()
    }

    pub(super) fn may_wait(&self) -> bool {
        self.state.may_wait_until.load(Ordering::Relaxed) > self.ring.ended_launch()
    }

    /// The ranks of a set that a twin names, or `None` for all.
    pub(super) fn senders(&self, set: u64) -> Option<&[usize]> {
        Some(&self.set(set)?.ranks)
    }

    pub(super) fn set(&self, set: u64) -> Option<&Senders> {
        self.senders.get((set as u32 as usize).checked_sub(1)?)
    }

    /// The word of a twin that names a set that `is_it`, which `make` adds if there is none.
    pub(super) fn name_senders(
        &mut self,
        is_it: impl Fn(&Senders) -> bool,
        make: impl FnOnce() -> Senders,
    ) -> u64 {
        let index = self.senders.iter().position(is_it).unwrap_or_else(|| {
            self.senders.push(make());
            self.senders.len() - 1
        });
        ALL_RANKS | (index as u64 + 1)
    }
}

impl Worker {
    pub(super) fn queue(&mut self, stream: u64) -> Option<&mut Queue> {
        self.proxy.streams.as_mut()?.queues.get_mut(&self.tag.number(stream)?)
    }

    /// Returns the stream's twin, and the copy that has to be done before any kernel may wait.
    pub(crate) fn open_stream(
        &mut self,
        addresses: [u64; 2],
        ring: StreamRing,
        state: Arc<StreamState>,
    ) -> Result<(twin::Stream, u64)> {
        self.next_token += 1;
        let (id, gpu, now) = (self.proxy.name(self.tag, self.next_token), ring.gpu(), Instant::now());
        if Tag::slot(id) == 0 {
            return Err(Error::too_many_twins());
        }
        let queue = Queue {
            id,
            state,
            ring,
            high_bits: None,
            last_before_failure: 0,
            heard_of: 0,
            points: BTreeMap::new(),
            unfenced: BTreeSet::new(),
            starts: VecDeque::new(),
            has_gets: false,
            senders: Vec::new(),
            waits_end: false,
        };
        let empty = || {
            Box::new(Streams {
                queues: BTreeMap::new(),
                first: 0,
                askers: Vec::new(),
                timeline: Timeline::new(now),
                last_request: now,
            })
        };
        self.proxy.streams.get_or_insert_with(empty).queues.insert(self.next_token, queue);
        let twin = twin::Stream { addresses, id, senders: ALL_RANKS, timeout: u64::MAX, deadline: u64::MAX };
        Ok((twin, self.staging.add_stream(gpu)))
    }

    /// The GPUs that have streams.
    pub(crate) fn gpus_with_streams(&self) -> Vec<usize> {
        let queues = self.proxy.streams.iter().flat_map(|streams| streams.queues.values());
        let mut gpus = Vec::from_iter(queues.map(|queue| queue.ring.gpu()));
        gpus.sort_unstable();
        gpus.dedup();
        gpus
    }

    /// Returns the copy that has to be done before a call that may wait is enqueued on that GPU, or 0.
    pub(crate) fn expect_launch(&mut self, gpu: usize) -> u64 {
        self.staging.expect_launch(gpu)
    }

    pub(crate) fn has_copied(&self, copy: u64) -> bool {
        self.staging.has_done(copy) || self.staging.has_failed()
    }

    pub(crate) fn end_waits(&mut self, stream: u64) {
        if let Some(queue) = self.queue(stream) {
            queue.waits_end = true;
        }
    }

    /// Whether all that was in the stream's ring at the first call has been taken. `last` is kept between the calls.
    pub(crate) fn has_taken(&mut self, stream: u64, last: &mut Option<u64>) -> bool {
        self.queue(stream).is_none_or(|queue| {
            let last = *last.get_or_insert(queue.ring.taken() + StreamRing::CAPACITY);
            queue.ring.peek().is_none() || queue.ring.taken() >= last
        })
    }

    /// Makes the stream's twins stale. Its ring is used again only after all others that are spare.
    pub(crate) fn close_stream(&mut self, stream: u64) {
        let queue =
            self.tag.number(stream).and_then(|number| self.proxy.streams.as_mut()?.queues.remove(&number));
        if let Some(queue) = queue {
            self.staging.remove_stream(queue.ring.gpu());
            self.proxy.forget(stream);
        }
    }

    /// The twin with these limits on its waits.
    pub(crate) fn limit_waits(
        &mut self,
        twin: twin::Stream,
        senders: Option<&[usize]>,
        timeout: Option<Duration>,
        deadline: Option<Instant>,
    ) -> twin::Stream {
        let Some(epoch) = self.proxy.streams.as_ref().map(|streams| streams.timeline.epoch) else {
            return twin;
        };
        let senders = senders.zip(self.queue(twin.id)).map_or(ALL_RANKS, |(ranks, queue)| {
            let is_it = |known: &Senders| known.team.is_none() && known.ranks == ranks;
            queue.name_senders(is_it, || Senders { ranks: ranks.to_vec(), team: None })
        });
        let nanoseconds = |limit: Option<Duration>| {
            limit.and_then(|limit| limit.as_nanos().try_into().ok()).unwrap_or(u64::MAX)
        };
        twin::Stream {
            senders,
            timeout: nanoseconds(timeout),
            deadline: nanoseconds(deadline.map(|deadline| deadline.saturating_duration_since(epoch))),
            ..twin
        }
    }

    /// Turns the starts that have been issued into points.
    pub(super) fn collect_starts(&self, queue: &mut Queue) {
        queue.starts.retain(|&(_, chain, start)| {
            match self.chain_points(chain, start) {
                None => return true,
                Some(Ok(points)) => {
                    for (rank, operation) in points {
                        let latest = queue.points.entry(rank).or_default();
                        *latest = operation.max(*latest);
                        queue.unfenced.insert(rank);
                    }
                }
                Some(Err(error)) => drop(queue.state.failure.set(error)),
            }
            false
        });
    }
}
