//! Messages between ranks, and waiting for them.

use std::thread;
use std::time::Duration;

use super::runtime::Runtime;
use crate::base::clock::{Deadline, LONGEST_SLEEP};
use crate::base::limits::MAX_MESSAGE_LEN;
use crate::worker::Worker;
use crate::worker::progress::name_ranks;
use crate::{Error, Result, Wait};

/// A receiver polls for about a network's round trip. Then it sleeps, and the progress thread wakes it.
const POLL_FOR: Duration = Duration::from_micros(200);

/// What a rank has [sent](crate::Queue::send), from [`Job::receive`](crate::Job::receive).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// The rank that sent it.
    pub sender: usize,
    /// Its bytes.
    pub data: Vec<u8>,
}

impl Message {
    /// The most bytes in a message: 64 KiB.
    pub const MAX_LEN: usize = MAX_MESSAGE_LEN;

    pub(crate) fn receive(runtime: &Runtime, wait: Wait<'_>) -> Result<Self> {
        wait.check(runtime)?;
        let (progress, deadline) = (&runtime.progress, wait.limit().map(Deadline::after));
        let left = || deadline.map_or(Duration::MAX, Deadline::left);
        let awaited = || format!("a message from {}", name_ranks(wait.senders));
        let inspect = |worker: &mut Worker| match worker.take_message(wait.senders) {
            Some((sender, data)) => Some(Ok(Self { sender, data })),
            None => worker.sender_error(wait.senders).map(Err),
        };
        if let Some(outcome) = progress.wait(Some(left().min(POLL_FOR)), awaited, inspect) {
            return outcome;
        }
        while !left().is_zero() {
            let mut worker = progress.peek();
            if let Some(outcome) = inspect(&mut worker) {
                drop(worker);
                // It may have credit to send.
                drop(progress.enter());
                return outcome;
            }
            worker.wake_for_message(thread::current());
            drop(worker);
            thread::park_timeout(left().min(LONGEST_SLEEP));
        }
        let waited = deadline.map_or(Duration::ZERO, |deadline| deadline.limit);
        Err(Error::TimedOut { what: awaited(), waited })
    }
}
