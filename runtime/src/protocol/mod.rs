//! The protocol between two ranks: one state machine, with no I/O or clock of its own, over any [`Pipe`].
//!
//! Each end is both an [`Initiator`], which issues this rank's operations in order, and a [`Responder`],
//! which carries out the peer's. Requests need credit and replies do not, so neither can starve the other.

mod arrivals;
mod backlog;
mod frame;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod inbox;
mod initiator;
mod issue;
mod landing;
mod outbox;
mod responder;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::VecDeque;

use persica_kernel_shim::socket::Piece;

use self::frame::Frame;
use self::inbox::Inbox;
pub(crate) use self::initiator::{Completion, Initiator};
pub(crate) use self::issue::{Across, Step};
use self::landing::Landing;
use self::outbox::Wire;
pub(crate) use self::outbox::{COPIED as SHORT_PUT, GATHERED_ROW, Reach, Target};
use self::responder::Responder;
use crate::Transport;
use crate::base::counters::Traffic;
use crate::gpu::Staging;
use crate::transport::{Broken, Pipe, WriteList};

/// How many requests may be unacknowledged. It bounds what a responder has to remember.
const CREDIT: u64 = 4096;

/// How often one call reads or writes the pipe before other links get their turn.
const TURNS: usize = 16;

/// An operation, as a queue hands it over.
pub(crate) type Operation = backlog::Cargo<Step>;

pub(crate) struct Link {
    wire: Wire,
    inbox: Inbox,
    /// The payload that is arriving now.
    landing: Option<Landing>,
    initiator: Initiator,
    responder: Responder,
    notes: VecDeque<Vec<u8>>,
    /// Reading waits for this rank's own GPU, so the peer's silence means nothing.
    stalled: bool,
    heard: bool,
    /// A failure to send that the next turn has to report.
    broken: Option<Broken>,
}

impl Link {
    pub(crate) fn new(pipe: Box<dyn Pipe>) -> Self {
        Self {
            wire: Wire::new(pipe),
            inbox: Inbox::new(),
            landing: None,
            initiator: Initiator::default(),
            responder: Responder::default(),
            notes: VecDeque::new(),
            stalled: false,
            heard: false,
            broken: None,
        }
    }

    pub(crate) fn pipe(&mut self) -> &mut dyn Pipe {
        self.wire.pipe()
    }

    pub(crate) fn transport(&self) -> Transport {
        self.wire.transport
    }

    pub(crate) fn traffic(&self) -> Traffic {
        let mut traffic = self.wire.traffic;
        traffic.served = self.responder.received();
        traffic
    }

    pub(crate) fn initiator(&mut self) -> &mut Initiator {
        &mut self.initiator
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.stalled
    }

    /// Whether the peer's engine may have been running since this was last asked.
    pub(crate) fn take_sign_of_life(&mut self) -> bool {
        std::mem::take(&mut self.heard) || self.stalled
    }

    /// Whether only something that the peer sends can give this link more to do.
    pub(crate) fn is_quiet(&self) -> bool {
        !self.stalled && self.wire.is_empty() && self.initiator.is_idle() && self.responder.is_idle()
    }

    /// Whether it is quiet, and neither owes nor awaits a completion.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.is_quiet() && !self.responder.owes_acknowledgement() && !self.initiator.awaits_completion()
    }

    /// Queues a message for the peer's engine. Notes keep their order, but overtake waiting operations.
    pub(crate) fn send_control(&mut self, note: &[u8]) {
        self.wire.push_bytes(Frame::Control { len: note.len() }, note);
    }

    /// Like [`Self::send_control`], for a control message that must not wait for the next turn.
    pub(crate) fn send_control_at_once(&mut self, note: &[u8], staging: &mut Staging) {
        self.send_control(note);
        if let Err(broken) = self.dispatch(true, staging) {
            self.broken.get_or_insert(broken);
        }
    }

    pub(crate) fn has_control(&self) -> bool {
        !self.notes.is_empty()
    }

    pub(crate) fn next_control(&mut self) -> Option<Vec<u8>> {
        self.notes.pop_front()
    }

    /// Takes an operation, and returns its number. It starts at the next dispatch or turn.
    pub(crate) fn submit(&mut self, operation: Cow<'_, Operation>, staging: &Staging) -> u64 {
        self.initiator.submit(operation, &mut self.wire, staging)
    }

    /// Starts a put of at most [`SHORT_PUT`] bytes, if nothing holds it back, and returns its number.
    #[inline(always)]
    pub(crate) fn put_short(
        &mut self,
        bytes: Piece<'_>,
        to: &Target,
        staging: &Staging,
    ) -> Result<Option<u64>, Broken> {
        self.initiator.put_short(bytes, to, &mut self.wire, staging)
    }

    /// Writes the frames that are waiting. A failure is left for [`Self::transmit`], after the last control messages.
    #[inline]
    pub(crate) fn hurry(&mut self) -> bool {
        !self.wire.is_empty()
            && self.wire.write().unwrap_or_else(|broken| {
                self.broken.get_or_insert(broken);
                true
            })
    }

    /// Issues as much of `bytes` as can go at once, and returns how many that is.
    pub(crate) fn put_bytes(&mut self, bytes: &[u8], to: &Target, staging: &mut Staging) -> usize {
        self.issue(staging);
        self.initiator.put_bytes(bytes, to, &mut self.wire, staging)
    }

    /// The writes that a put comes to, if the NIC does it all and they can be known ahead.
    pub(crate) fn list_writes(&mut self, operation: &Operation) -> Option<WriteList> {
        let Operation::Bytes { from, to: Target { at, reach: Reach::Nic(start, far), .. } } = operation
        else {
            return None;
        };
        self.wire.nic()?.list(from, *start, *at, *far)
    }

    /// Makes room for as many operations as can be under way, so that issuing them need not allocate.
    pub(crate) fn reserve(&mut self) {
        self.initiator.reserve();
        self.wire.reserve();
    }

    /// Hands new operations to the hardware. Relayed ones wait to share a write, unless `urgent`.
    pub(crate) fn dispatch(&mut self, urgent: bool, staging: &mut Staging) -> Result<(), Broken> {
        self.issue(staging);
        if urgent || self.wire.is_worth_a_write() {
            self.wire.write()?;
        }
        self.wire.commit()
    }

    /// Issues a new mark, and passes it at once if it can. A local one is no reason for a write.
    pub(crate) fn settle(&mut self, completion: Completion, staging: &mut Staging) -> Result<(), Broken> {
        self.dispatch(completion == Completion::Remote, staging)?;
        self.initiator.complete(&mut self.wire, staging);
        Ok(())
    }

    /// Does whatever can be done without reading, and says whether there was anything.
    #[inline]
    pub(crate) fn transmit(&mut self, staging: &mut Staging) -> Result<bool, Broken> {
        if let Some(broken) = self.broken.take() {
            return Err(broken);
        }
        // Most polls find nothing, and their length adds to the latency of the next message.
        if self.is_at_rest() {
            return self.wire.commit().map(|()| false);
        }
        self.work(staging)
    }

    fn work(&mut self, staging: &mut Staging) -> Result<bool, Broken> {
        let mut progress = self.responder.finish(&mut self.wire, staging);
        // Frames get freed send slots first. A steady stream of RDMA would otherwise keep out heartbeats.
        progress |= self.wire.nic().is_some() && self.wire.write()?;
        for _ in 0..TURNS {
            progress |= self.issue(staging);
            self.responder.acknowledge(&mut self.wire);
            if !self.wire.write()? {
                break;
            }
            progress = true;
        }
        self.wire.commit()?;
        Ok(self.initiator.complete(&mut self.wire, staging) || progress)
    }

    fn issue(&mut self, staging: &mut Staging) -> bool {
        let mut progress = false;
        // Replies and requests take turns.
        while self.responder.step(&mut self.wire, staging) | self.initiator.step(&mut self.wire, staging) {
            progress = true;
        }
        progress
    }
}
