//! What one worker's queue pairs on one NIC share: a completion queue, a receive queue and bounce buffers.
//!
//! Polling sorts completions into a mailbox for each queue pair, and wakes its link. The lock is all but private to
//! the worker: only a thread that is connecting or closing one of its links takes it too.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use persica_kernel_shim::verbs::{
    self, Completion, CompletionChannel, CompletionQueue, Device, Finished, ReceiveQueue,
};

use super::bounce::{self, BouncePool};
use super::nic::GpuFlusher;
use super::{MESSAGE_LEN, RECEIVE_WINDOW};
use crate::transport::Waker;

/// The pools give so many peers a full window at once. Beyond that a send finds no receive, and its NIC repeats it.
pub(super) const POOLED_PEERS: usize = 7;

/// The completion queue starts with room for so many queue pairs, since not every NIC can resize one.
const FIRST_PEERS: usize = 64;

/// A message in the receive queue.
pub(super) struct Arrival {
    pub(super) slot: u32,
    pub(super) len: usize,
    /// The round of the [`GpuFlusher`] that it waits for, or 0.
    pub(super) gpu_flush: u64,
}

/// What has completed on one queue pair since its link last looked.
#[derive(Default)]
pub(super) struct Mail {
    pub(super) completed: u64,
    pub(super) received: VecDeque<Arrival>,
    /// The first error. All later ones follow from it.
    pub(super) failure: Option<verbs::Error>,
    /// The first request that has failed. All that the NIC had taken before it are complete.
    pub(super) first_failed: Option<u64>,
}

pub(super) struct Mailbox {
    mail: Mutex<Mail>,
    has_mail: AtomicBool,
    pub(super) waker: OnceLock<Waker>,
    pub(super) gpu_flusher: Arc<GpuFlusher>,
}

impl Mailbox {
    fn deliver(&self, change: impl FnOnce(&mut Mail)) {
        change(&mut self.mail.lock());
        // SeqCst, as `Waker::park` demands.
        self.has_mail.store(true, Ordering::SeqCst);
        if let Some(waker) = self.waker.get() {
            waker.wake();
        }
    }

    /// An event names the cause, which the failed work requests before and after it do not.
    pub(super) fn deliver_event(&self, failure: verbs::Error) {
        self.deliver(|mail| mail.failure = Some(failure));
    }

    #[inline]
    pub(super) fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::SeqCst)
    }

    pub(super) fn open<T>(&self, read: impl FnOnce(&mut Mail) -> T) -> T {
        let mut mail = self.mail.lock();
        self.has_mail.store(false, Ordering::Relaxed);
        read(&mut mail)
    }
}

/// What a queue pair that carries frames needs.
#[derive(Clone)]
pub(super) struct Buffers {
    pub(super) receives: Arc<ReceiveQueue>,
    pub(super) bounce: Arc<BouncePool>,
}

#[derive(Default)]
struct State {
    completions: Option<Arc<CompletionQueue>>,
    /// The completion queue's entries, and how many of them the queues that report to it could fill.
    entries: u32,
    reserved: u32,
    shared_receives: Option<Arc<ReceiveQueue>>,
    bounce: Option<Arc<BouncePool>>,
    /// By the queue pair's number.
    mailboxes: BTreeMap<u32, Arc<Mailbox>>,
}

pub(crate) struct NicQueues {
    state: Mutex<State>,
    /// Whether it has ever had a queue pair. Most spares never do.
    is_used: AtomicBool,
    channel: Arc<CompletionChannel>,
    pub(super) device: Arc<Device>,
    pub(super) peers: usize,
}

impl NicQueues {
    pub(crate) fn new(device: &Arc<Device>, peers: usize) -> verbs::Result<Arc<Self>> {
        let channel = CompletionChannel::new(device)?;
        Ok(Arc::new(Self {
            state: Mutex::default(),
            is_used: AtomicBool::new(false),
            channel,
            device: Arc::clone(device),
            peers: peers.max(1),
        }))
    }

    /// Keeps `count` entries of the completion queue for one queue pair, until [`Self::release_entries`]. A link is
    /// expected to take `usual_link` of them.
    pub(super) fn reserve_entries(&self, count: u32, usual_link: u32) -> verbs::Result<Arc<CompletionQueue>> {
        let mut state = self.state.lock();
        let needed = self.shared_depth() + state.reserved + count;
        // NICs keep one entry spare, and round up to a power of two.
        let entries_for = |wanted: u32| {
            ((wanted + 1).next_power_of_two() - 1).min(self.device.limits().max_cqe).max(needed)
        };
        let queue = match &state.completions {
            Some(queue) => Arc::clone(queue),
            None => {
                let entries =
                    entries_for(self.shared_depth() + usual_link * self.peers.min(FIRST_PEERS) as u32);
                let queue = CompletionQueue::new(&self.channel, entries)?;
                // The worker may be asleep already, and would hear of nothing on a queue that is not armed.
                queue.arm()?;
                state.entries = entries;
                self.is_used.store(true, Ordering::SeqCst);
                Arc::clone(state.completions.insert(queue))
            }
        };
        if needed > state.entries {
            queue.resize(entries_for(needed))?;
            state.entries = entries_for(needed);
        }
        state.reserved += count;
        Ok(queue)
    }

    pub(super) fn release_entries(&self, count: u32) {
        self.state.lock().reserved -= count;
    }

    /// The slots of the shared receive queue; 0 if the NIC has none.
    pub(super) fn shared_depth(&self) -> u32 {
        (self.pool_size(RECEIVE_WINDOW.into()) as u32).min(self.device.limits().max_shared_receives)
    }

    /// How many buffers a pool has of which a link may use `share`. They lie in one registration.
    fn pool_size(&self, share: usize) -> usize {
        let wanted = share * self.peers.min(POOLED_PEERS);
        match self.device.limits().max_mr_size {
            0 => wanted,
            longest => wanted.min((longest / MESSAGE_LEN as u64) as usize),
        }
    }

    /// Makes the pools on first use. On a NIC with no shared receive queues, each call makes a private one.
    pub(super) fn buffers(&self, private_depth: u32) -> verbs::Result<Buffers> {
        let mut state = self.state.lock();
        let bounce = match &state.bounce {
            Some(pool) => Arc::clone(pool),
            None => BouncePool::new(&self.device, self.pool_size(bounce::BUFFERS_A_LINK))?,
        };
        state.bounce = Some(Arc::clone(&bounce));
        let receives = match (&state.shared_receives, self.shared_depth()) {
            (Some(queue), _) => Arc::clone(queue),
            (None, 0) => ReceiveQueue::private(&self.device, private_depth, MESSAGE_LEN as u32)?,
            (None, depth) => {
                let queue = ReceiveQueue::shared(&self.device, depth, MESSAGE_LEN as u32)?;
                Arc::clone(state.shared_receives.insert(queue))
            }
        };
        Ok(Buffers { receives, bounce })
    }

    pub(super) fn add_mailbox(&self, queue_pair: u32, gpu_flusher: &Arc<GpuFlusher>) -> Arc<Mailbox> {
        let (mail, has_mail, waker) = Default::default();
        let mailbox = Arc::new(Mailbox { mail, has_mail, waker, gpu_flusher: Arc::clone(gpu_flusher) });
        mailbox.open(|mail| mail.received.reserve(RECEIVE_WINDOW.into()));
        self.state.lock().mailboxes.insert(queue_pair, Arc::clone(&mailbox));
        mailbox
    }

    pub(super) fn remove_mailbox(&self, queue_pair: u32) {
        self.state.lock().mailboxes.remove(&queue_pair);
    }

    pub(crate) fn poll(&self) {
        if !self.is_used.load(Ordering::SeqCst) {
            return;
        }
        let state = self.state.lock();
        let Some(queue) = &state.completions else { return };
        if let Err(error) = queue.poll(|completion| state.deliver(completion)) {
            for mailbox in state.mailboxes.values() {
                mailbox.deliver(|mail| _ = mail.failure.get_or_insert_with(|| error.clone()));
            }
        }
    }

    pub(crate) fn arm(&self) -> bool {
        self.state.lock().completions.as_ref().is_none_or(|queue| queue.arm().is_ok())
    }

    pub(crate) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.channel.fd(), self.device.async_fd()]
    }

    pub(crate) fn clear_events(&self) {
        self.channel.clear();
        self.device.take_events();
    }
}

impl State {
    fn deliver(&self, Completion { queue_pair, work, failure }: Completion) {
        let mailbox = self.mailboxes.get(&queue_pair);
        if let (Finished::Receive { slot, is_shared: true, .. }, Some(shared)) = (work, &self.shared_receives)
            && (mailbox.is_none() || failure.is_some())
        {
            return_slot(shared, slot);
        }
        let Some(mailbox) = mailbox else { return };
        // Before the mail is locked: the flusher may close its queue pair, which waits for the delivery of events.
        let gpu_flush = match work {
            Finished::Receive { immediate: Some(key), .. } => mailbox.gpu_flusher.request(key),
            _ => 0,
        };
        mailbox.deliver(|mail| match (failure, work) {
            (Some(error), _) => {
                mail.failure.get_or_insert(error);
                if let Finished::Request { id } = work {
                    mail.first_failed.get_or_insert(id);
                }
            }
            (None, Finished::Request { id }) => mail.completed = id,
            (None, Finished::Receive { slot, len, .. }) => {
                mail.received.push_back(Arrival { slot, len, gpu_flush });
            }
        });
    }
}

/// Gives a shared slot that no link will read back to the others.
pub(super) fn return_slot(shared: &ReceiveQueue, slot: u32) {
    if let Err(error) = shared.repost(slot) {
        tracing::debug!("a receive buffer is lost: {error}");
    }
}
