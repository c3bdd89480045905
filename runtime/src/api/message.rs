//! Messages between ranks, and waiting for them.

use std::sync::Arc;

use super::runtime::Runtime;
use crate::base::limits::MAX_MESSAGE_LEN;
use crate::worker::Worker;
use crate::worker::progress::name_ranks;
use crate::{Error, Result, Wait};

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

    pub(crate) fn copy_of(data: &[u8]) -> Result<Arc<[u8]>> {
        if data.len() > Self::MAX_LEN {
            let (len, most) = (data.len(), Self::MAX_LEN);
            return Err(Error::invalid(format!("a message has {len} bytes, and may have at most {most}")));
        }
        Ok(data.into())
    }

    pub(crate) fn receive(runtime: &Runtime, wait: Wait<'_>) -> Result<Self> {
        wait.check(runtime)?;
        let inspect = |worker: &mut Worker| match worker.take_message(wait.senders) {
            Some((sender, data)) => Some(Ok(Self { sender, data })),
            None => worker.sender_error(wait.senders).map(Err),
        };
        runtime.progress.wait_for_news(wait.limit(), inspect).unwrap_or_else(|| {
            let what = format!("a message from {}", name_ranks(wait.senders));
            Err(Error::TimedOut { what, waited: wait.limit().unwrap_or_default() })
        })
    }
}
