//! A queue pair on a worker's shared queues, with the messages that have arrived on it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use persica_kernel_shim::Window;
use persica_kernel_shim::verbs::{self, QueuePair, QueuePairConfig, ReceiveQueue};

use super::RECEIVE_WINDOW;
use super::nic::GpuFlusher;
use super::nic_queues::{Arrival, Mailbox, NicQueues, return_slot};
use crate::transport::{Broken, Waker};

/// How long a closing queue pair waits for its last receive. A driver that never reports it must not hang the rank.
const LAST_RECEIVE_PATIENCE: Duration = Duration::from_millis(10);

enum Message {
    InSlot { slot: u32, len: usize },
    Copied(Vec<u8>),
}

/// Entries of the completion queue.
struct Reservation {
    queues: Arc<NicQueues>,
    entries: u32,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.queues.release_entries(self.entries);
    }
}

pub(super) struct SharedQueuePair {
    pub(super) verbs: QueuePair,
    reservation: Reservation,
    mailbox: Arc<Mailbox>,
    receives: Option<Arc<ReceiveQueue>>,
    /// Each with the round of the GPU's flushes that it waits for.
    unread: VecDeque<(u64, Message)>,
    awaits_gpu_flush: bool,
    /// How much of the oldest has been read.
    read_len: usize,
    /// How many messages have been read to their end, modulo 256.
    pub(super) read_count: u8,
}

impl SharedQueuePair {
    pub(super) fn new(
        queues: &Arc<NicQueues>,
        receives: Option<Arc<ReceiveQueue>>,
        config: QueuePairConfig,
        usual_link: u32,
        gpu_flusher: &Arc<GpuFlusher>,
    ) -> verbs::Result<Self> {
        let private = receives.as_ref().filter(|receives| !receives.is_shared());
        let entries = config.send_depth + private.map_or(0, |receives| receives.depth());
        let completions = queues.reserve_entries(entries, usual_link)?;
        let reservation = Reservation { queues: Arc::clone(queues), entries };
        let verbs = QueuePair::new(&completions, receives.as_ref(), config)?;
        let mailbox = queues.add_mailbox(verbs.number(), gpu_flusher);
        let for_events = Arc::clone(&mailbox);
        verbs.on_failure(move |failure| for_events.deliver_event(failure));
        Ok(Self {
            mailbox,
            verbs,
            reservation,
            receives,
            unread: VecDeque::with_capacity(RECEIVE_WINDOW.into()),
            awaits_gpu_flush: false,
            read_len: 0,
            read_count: 0,
        })
    }

    pub(super) fn set_waker(&self, waker: &Waker) {
        self.mailbox.waker.get_or_init(|| waker.clone());
    }

    /// Polls the NIC, for this queue pair and all that share its completion queue.
    pub(super) fn poll_nic(&self) {
        self.reservation.queues.poll();
    }

    #[inline]
    pub(super) fn has_mail(&self) -> bool {
        self.mailbox.has_mail()
    }

    /// Takes what polling has delivered. Returns the last request that is complete.
    pub(super) fn collect(&mut self) -> verbs::Result<u64> {
        let message = |Arrival { slot, len, gpu_flush }| (gpu_flush, Message::InSlot { slot, len });
        let outcome = self.mailbox.open(|mail| {
            self.unread.extend(mail.received.drain(..).map(message));
            mail.failure.clone().map_or(Ok(mail.completed), Err)
        });
        outcome.map_err(|failure| self.cause_of(failure))
    }

    /// For a queue pair that is stopped: the last request that has given a completion, and the first that has failed.
    pub(super) fn last_news(&self) -> (u64, Option<u64>) {
        self.poll_nic();
        self.mailbox.open(|mail| (mail.completed, mail.first_failed))
    }

    /// An event that has not been taken yet may say more.
    #[cold]
    fn cause_of(&self, failure: verbs::Error) -> verbs::Error {
        self.verbs.device().take_events();
        self.mailbox.open(|mail| mail.failure.clone()).unwrap_or(failure)
    }

    /// Whether the latest read has stopped at a message that waits for the GPU.
    #[inline]
    pub(super) fn awaits_gpu_flush(&self) -> bool {
        self.awaits_gpu_flush
    }

    #[inline]
    pub(super) fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Moves as much of the messages as fits, and returns how many bytes that is.
    pub(super) fn read(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        let mut filled = 0;
        while let (Some((gpu_flush, message)), Some(receives)) = (self.unread.front_mut(), &self.receives) {
            self.awaits_gpu_flush = *gpu_flush > 0 && !self.mailbox.gpu_flusher.has_finished(*gpu_flush)?;
            if self.awaits_gpu_flush {
                break;
            }
            let (bytes, slot) = match message {
                &mut Message::InSlot { slot, len } => (receives.slot(slot).take(len), Some(slot)),
                Message::Copied(bytes) => (Window::from(&mut bytes[..]), None),
            };
            let count = into.skip(filled).copy_from(bytes.skip(self.read_len));
            filled += count;
            self.read_len += count;
            if self.read_len < bytes.len() {
                break;
            }
            self.unread.pop_front();
            self.read_len = 0;
            self.read_count = self.read_count.wrapping_add(1);
            if let Some(slot) = slot {
                self.verbs.repost(slot)?;
            }
        }
        Ok(filled)
    }

    /// Copies the unread messages out of the shared receive queue, so that a link that cannot read starves no other.
    /// The peer gets no credit for them until they are read, which bounds the copies.
    pub(super) fn vacate_slots(&mut self) -> verbs::Result<()> {
        let Some(shared) = self.receives.as_ref().filter(|receives| receives.is_shared()) else {
            return Ok(());
        };
        for (_, message) in &mut self.unread {
            if let Message::InSlot { slot, len } = *message {
                let mut bytes = Vec::new();
                shared.slot(slot).take(len).append_to(&mut bytes);
                *message = Message::Copied(bytes);
                shared.repost(slot)?;
            }
        }
        Ok(())
    }

    /// Destroying a queue pair takes its completions out of the queue, and with them the slots that they name.
    fn recover_shared_slots(&mut self) {
        let (queues, started) = (&self.reservation.queues, Instant::now());
        if self.verbs.stop().is_ok() {
            queues.device.take_events();
            while !self.verbs.took_last_receive() && started.elapsed() < LAST_RECEIVE_PATIENCE {
                std::thread::yield_now();
                queues.device.take_events();
            }
        }
        queues.poll();
    }
}

impl Drop for SharedQueuePair {
    fn drop(&mut self) {
        let shared = self.receives.take().filter(|receives| receives.is_shared());
        if shared.is_some() {
            self.recover_shared_slots();
        }
        self.reservation.queues.remove_mailbox(self.verbs.number());
        let _ = self.collect();
        for (_, message) in &self.unread {
            if let (&Message::InSlot { slot, .. }, Some(shared)) = (message, &shared) {
                return_slot(shared, slot);
            }
        }
    }
}
