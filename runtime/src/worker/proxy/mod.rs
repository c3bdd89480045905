//! The proxy: does for streams and kernels what their GPU cannot do by itself.
//!
//! It takes the calls that need no reply from each stream's ring, and answers questions from each GPU's mailbox. It
//! watches signals in host memory for kernels, so no host region has to be visible to a GPU. Every failure of a stream
//! is decided here, also on the paths that the proxy has no other part in.

mod calls;
mod gpu_words;
mod questions;
mod streams;
mod teams;
mod timeline;
mod twins;
mod waits;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::questions::Asker;
use self::streams::Queue;
pub(crate) use self::streams::StreamState;
use self::timeline::Timeline;
pub(crate) use self::twins::Lowered;
use self::twins::Slots;
use super::Worker;
use crate::Error;
use crate::gpu::layout::PROTOCOL;
use crate::gpu::{Mailbox, Table};

/// How long after a request the next is expected at any moment: a step of a solver, or so.
const EXPECTED_FOR: Duration = Duration::from_millis(20);

struct Gpu {
    mailbox: Arc<Mailbox>,
    table: Table,
    /// The ticket of the last question that has been taken.
    asked: u64,
}

/// The streams and their kernels' questions. It is there from the first stream on.
struct Streams {
    queues: BTreeMap<u64, Queue>,
    /// The number from which the next turn visits them. The first may take all the room.
    first: u64,
    askers: Vec<Asker>,
    timeline: Timeline,
    last_request: Instant,
}

#[derive(Default)]
pub(super) struct Proxy {
    gpus: BTreeMap<usize, Gpu>,
    streams: Option<Box<Streams>>,
    slots: Slots,
    requests: u64,
    /// What chains may have [under way](crate::gpu::layout::under_way) within this host, and how many starts of such
    /// chains there have been.
    near_chains: u64,
    near_starts: u64,
    /// For each rank of such a chain, their latest operation.
    pub(super) near_points: BTreeMap<usize, u64>,
}

impl Proxy {
    pub(super) fn add_gpu(&mut self, mailbox: &Arc<Mailbox>) {
        mailbox.show_chains(self.near_chains);
        self.gpus.insert(
            mailbox.gpu(),
            Gpu { mailbox: Arc::clone(mailbox), table: Table::new(mailbox), asked: 0 },
        );
    }

    pub(super) fn requests(&self) -> u64 {
        self.requests
    }

    pub(super) fn has_served_streams(&self) -> bool {
        self.streams.is_some()
    }

    pub(super) fn is_waited_on(&self) -> bool {
        self.streams.as_ref().is_some_and(|streams| !streams.askers.is_empty())
    }

    pub(super) fn count_near_start(&mut self, under_way: u64) {
        self.near_starts += 1;
        self.show_near_chains(self.near_chains | under_way);
    }

    fn show_near_chains(&mut self, under_way: u64) {
        if std::mem::replace(&mut self.near_chains, under_way) != under_way {
            for gpu in self.gpus.values() {
                gpu.mailbox.show_chains(under_way);
            }
        }
    }
}

impl Worker {
    /// Whether a kernel is likely to post a request at any moment. It can wake nobody.
    pub(crate) fn expects_request(&self, now: Instant) -> bool {
        self.proxy.streams.as_ref().is_some_and(|streams| {
            now - streams.last_request < EXPECTED_FOR || streams.queues.values().any(Queue::awaits_launch)
        })
    }

    /// Tells the worker that the host has given a stream work.
    pub(crate) fn expect_request(&mut self, now: Instant) {
        if let Some(streams) = &mut self.proxy.streams {
            streams.last_request = now;
        }
    }

    pub(super) fn serve_gpus(&mut self, now: Instant) -> bool {
        // Lent out, so that it can be changed together with the links. They never reach into it.
        let Some(mut streams) = self.proxy.streams.take() else { return false };
        streams.timeline.count_turn(now);
        let mut progress = self.turn_away_strangers(&mut streams);
        let (first, mut served) = (streams.first, None);
        for numbers in [first..u64::MAX, 0..first] {
            for (&number, queue) in streams.queues.range_mut(numbers) {
                if self.take_units(queue) {
                    served.get_or_insert(number);
                }
                self.collect_starts(queue);
            }
        }
        if let Some(number) = served {
            (streams.first, progress) = (number + 1, true);
        }
        progress |= self.take_questions(&mut streams, now);
        progress |= self.answer_questions(&mut streams, now);
        for queue in streams.queues.values_mut() {
            self.alert_waits(queue);
        }
        for (&ordinal, gpu) in &mut self.proxy.gpus {
            self.staging.set_asker(ordinal, streams.askers.iter().any(|asker| asker.gpu == ordinal));
            let may_wait = |queue: &Queue| queue.ring.gpu() == ordinal && queue.may_wait();
            self.staging.set_launch(ordinal, streams.queues.values().any(may_wait));
            progress |= gpu.table.advance(&mut self.staging);
        }
        if progress {
            streams.last_request = now;
        }
        self.proxy.streams = Some(streams);
        progress
    }

    fn turn_away_strangers(&self, streams: &mut Streams) -> bool {
        let refuse = |stream: u64, theirs: u32| {
            if let Some(queue) = self.tag.number(stream).and_then(|number| streams.queues.get(&number)) {
                let what = "the persica.cuh that a kernel was compiled with".into();
                queue.state.failure.get_or_init(|| Error::Version { what, theirs, ours: PROTOCOL });
            }
        };
        let mut progress = false;
        for gpu in self.proxy.gpus.values() {
            progress |= gpu.mailbox.turn_away_stranger(refuse);
        }
        progress
    }
}
