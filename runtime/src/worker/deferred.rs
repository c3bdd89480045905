//! Work that takes long, and so is done by the thread that has polled, once it has released the worker's lock.

use std::task::Waker;

use super::{LongCopies, Worker};

#[must_use = "the worker waits until it is run and finished"]
pub(crate) enum Deferred {
    Copies(LongCopies),
    /// Destroying queue pairs and registrations calls into the NIC's driver.
    Teardown(Box<dyn Send>),
    /// Wakers are the program's own code.
    Wake(Vec<Waker>),
}

pub(crate) enum Finished {
    Copies { chain: u64 },
    Teardown,
    Woken,
}

/// Closed links and pipes whose queue pairs still exist.
#[derive(Default)]
pub(super) struct Teardowns {
    due: Vec<Box<dyn Send>>,
    unfinished: usize,
}

impl Teardowns {
    pub(super) fn push(&mut self, link: Box<dyn Send>) {
        self.due.push(link);
        self.unfinished += 1;
    }

    /// Until then, a read on one of them may still land.
    pub(super) fn are_finished(&self) -> bool {
        self.unfinished == 0
    }
}

impl Deferred {
    pub(crate) fn run(self) -> Finished {
        match self {
            Self::Copies(copies) => Finished::Copies { chain: copies.run() },
            Self::Teardown(link) => {
                drop(link);
                Finished::Teardown
            }
            Self::Wake(wakers) => {
                wakers.into_iter().for_each(Waker::wake);
                Finished::Woken
            }
        }
    }
}

impl Worker {
    #[inline]
    pub(crate) fn take_deferred(&mut self) -> Option<Deferred> {
        match self.teardowns.due.pop() {
            Some(link) => Some(Deferred::Teardown(link)),
            None if !self.endpoint.wakers.is_empty() => {
                Some(Deferred::Wake(std::mem::take(&mut self.endpoint.wakers)))
            }
            None => self.take_any_long_copies().map(Deferred::Copies),
        }
    }

    pub(super) fn has_deferred(&self) -> bool {
        !self.teardowns.due.is_empty()
            || !self.endpoint.wakers.is_empty()
            || self.chains.has_long_copies_due()
    }

    pub(crate) fn finish_deferred(&mut self, finished: Finished) {
        match finished {
            // A failure stays with the chain, for whoever has started it.
            Finished::Copies { chain } => drop(self.finish_long_copies(chain)),
            Finished::Teardown => self.teardowns.unfinished = self.teardowns.unfinished.saturating_sub(1),
            Finished::Woken => {}
        }
    }
}
