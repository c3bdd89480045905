//! Moves a link onto another pipe, with nothing lost and nothing done twice.
//!
//! During an *outage* the link takes operations, but neither sends nor completes any. Once the worker has a new pipe
//! for it, the two ends talk over a [`bridge`] on that, and the link then goes on at the very byte where it stopped.

mod bridge;
mod redo;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;

use self::bridge::Bridge;
use self::redo::Redo;
use super::Link;
use crate::Transport;
use crate::gpu::Staging;
use crate::memory::{Registry, Storage};
use crate::transport::{AnyPipe, Broken, Grade, Pipe};

/// Stands in during an outage, and takes nothing.
struct NoPipe(Transport);

impl Pipe for NoPipe {
    fn transport(&self) -> Transport {
        self.0
    }

    fn send(&mut self, _: &[Piece<'_>]) -> Result<usize, Broken> {
        Ok(0)
    }

    fn receive(&mut self, _: Window<'_>) -> Result<usize, Broken> {
        Ok(0)
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// Pipes for the worker to destroy, which it does with its lock released.
pub(crate) struct Scrap {
    _pipes: Vec<AnyPipe>,
    /// Last, so that it is held until the pipes are gone.
    _exists: Arc<()>,
}

pub(super) struct Outage {
    /// The link's own pipe, until its unfinished requests are known.
    old: Option<AnyPipe>,
    /// Whether that works, for all that either end knows, and is only being replaced by a better one.
    is_sound: bool,
    /// Those that are only kept open until the peer has a newer one too.
    superseded: Vec<AnyPipe>,
    scrap: Option<Scrap>,
    scrap_exists: Arc<()>,
    redo: Redo,
    bridge: Option<Bridge>,
    had_rma: bool,
}

/// What a turn of an outage has come to.
pub(crate) enum Recovery {
    Waits,
    Moved,
    /// The link is on its new pipe. The old one was sound if neither end has found fault with it.
    Finished {
        was_sound: bool,
    },
    /// The new pipe has failed too.
    NeedsPipe {
        broken: Broken,
        had_rma: bool,
    },
    /// No pipe can help.
    Impossible(String),
}

/// What the worker lends to a turn.
pub(crate) struct Surroundings<'a> {
    pub(crate) regions: &'a Registry<Storage>,
    /// The peer, as `regions` knows it.
    pub(crate) importer: usize,
    pub(crate) staging: &'a mut Staging,
    pub(crate) now: Instant,
}

impl Link {
    /// How good its pipe is or was, if another can take its place.
    pub(crate) fn grade(&self) -> Option<Grade> {
        self.outbox.grade
    }

    #[inline(always)]
    pub(crate) fn is_in_outage(&self) -> bool {
        self.outage.is_some()
    }

    pub(crate) fn has_bridge(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.bridge.is_some())
    }

    /// Whether dropping it calls into a NIC's driver.
    pub(crate) fn holds_queue_pairs(&self) -> bool {
        self.has_rma() || self.outage.as_ref().is_some_and(|outage| outage.had_rma)
    }

    /// Stops using the pipe, which has failed unless it `is_sound`.
    pub(crate) fn suspend(&mut self, is_sound: bool) {
        if self.outage.is_none() {
            let had_rma = self.has_rma();
            let old = self.outbox.replace_pipe(AnyPipe::new(NoPipe(self.transport())));
            self.broken = None;
            self.initiator.hinder();
            self.outage = Some(Box::new(Outage {
                old: Some(old),
                is_sound,
                superseded: Vec::new(),
                scrap: None,
                scrap_exists: Arc::default(),
                redo: Redo::default(),
                bridge: None,
                had_rma,
            }));
        }
        self.wake();
    }

    /// Gives a suspended link a pipe, in place of any earlier one. A sound old pipe has until `deadline` to drain.
    pub(crate) fn offer(&mut self, mut pipe: AnyPipe, deadline: Instant) {
        let Some(outage) = &mut self.outage else { return };
        if let Some(waker) = &self.waker {
            pipe.set_waker(waker);
        }
        outage.had_rma |= pipe.rma().is_some();
        let earlier = outage.bridge.replace(Bridge::new(pipe, deadline));
        outage.superseded.extend(earlier.map(Bridge::into_pipe));
    }

    pub(crate) fn take_scrap(&mut self) -> Option<Scrap> {
        self.outage.as_mut()?.scrap.take()
    }

    /// Takes the outage as far as it can go.
    pub(crate) fn recover(&mut self, surroundings: Surroundings<'_>) -> Recovery {
        let Some(mut outage) = self.outage.take() else { return Recovery::Waits };
        // Polling also frees the receive buffers that the old pipe shares with other links.
        outage.is_sound &= outage.old.as_mut().is_none_or(|old| old.poll().is_ok());
        let recovery = match outage.bridge.take() {
            Some(bridge) => bridge.advance(self, &mut outage, surroundings),
            None => Recovery::Waits,
        };
        if !matches!(recovery, Recovery::Finished { .. }) {
            self.outage = Some(outage);
        }
        recovery
    }
}
