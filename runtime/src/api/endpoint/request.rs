//! A batch of reads or writes that has been posted.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use super::wait;
use crate::api::runtime::Runtime;
use crate::base::party::Party;
use crate::worker::{RequestState, Worker};
use crate::{Cancellation, Result};

/// One batch of reads or writes, which goes on with no further call and ends as done, failed or cancelled.
///
/// Once it has ended, none of its bytes will land in this process, and its sources are free. It is done when all its
/// bytes are in place and its message has arrived. Dropping it does not cancel it.
///
/// It is a future too, for any executor. One task at a time awaits it.
pub struct Request {
    state: Arc<RequestState>,
    has_told_outcome: AtomicBool,
    runtime: Arc<Runtime>,
}

impl Request {
    pub(super) fn new(runtime: &Arc<Runtime>, state: Arc<RequestState>) -> Self {
        Self { state, has_told_outcome: AtomicBool::new(false), runtime: Arc::clone(runtime) }
    }

    /// The number by which [its event](crate::Event::Ended) names it. No other request of this process has it.
    pub fn id(&self) -> u64 {
        self.state.id
    }

    /// Does any pending work once, and says whether the request has ended, in any way.
    pub fn done(&self) -> bool {
        let has_ended = || self.state.outcome.get().map(|_| Ok(()));
        has_ended().is_some()
            || wait(&self.runtime, Some(Duration::ZERO), String::new, |_| has_ended()).is_ok()
            || self.runtime.is_inherited()
    }

    /// Waits for its end. It goes on after [`Error::TimedOut`](crate::Error::TimedOut), and has ended after any other
    /// result.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        let what = || format!("request {} to {}", self.id(), Party(self.state.peer.number));
        self.outcome().unwrap_or_else(|| wait(&self.runtime, timeout, what, |_| self.outcome()))
    }

    /// Ends it with [`Error::Cancelled`](crate::Error::Cancelled), and says what that took. Its destination is then
    /// undefined: what has left for the peer may still land there, and so may later bytes of its sources.
    ///
    /// It has ended when this returns, except on libfabric, which cannot take a transfer back.
    pub fn cancel(&self) -> Cancellation {
        if self.runtime.is_inherited() {
            return Cancellation::TooLate;
        }
        let cancellation = self.runtime.progress.post(|worker| worker.cancel(&self.state));
        if self.state.outcome.get().is_none() {
            self.runtime.wait_until_tidy();
        }
        cancellation
    }

    fn outcome(&self) -> Option<Result<()>> {
        let (outcome, _) = self.state.outcome.get()?;
        self.has_told_outcome.store(true, Ordering::Relaxed);
        Some(outcome.clone())
    }
}

impl Future for &Request {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some(outcome) = self.outcome() {
            return Poll::Ready(outcome);
        }
        self.runtime.check_process()?;
        // Cloning and dropping a waker run the executor's code, so neither is done under the lock.
        let waker = context.waker().clone();
        let earlier = self.state.waker.lock().replace(waker);
        if earlier.is_none() {
            self.runtime.progress.post(Worker::note_future);
        }
        self.outcome().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Future for Request {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut &*self).poll(context)
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.runtime.is_inherited() {
            return;
        }
        let waker = self.state.waker.lock().take();
        drop(waker);
        if let Some(&(_, event)) = self.state.outcome.get().filter(|_| *self.has_told_outcome.get_mut()) {
            self.runtime.progress.peek().withdraw_news(event);
        }
    }
}

impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let outcome = self.state.outcome.get().map(|(outcome, _)| outcome);
        f.debug_struct("Request").field("id", &self.id()).field("outcome", &outcome).finish()
    }
}
