//! Communication in the order of a CUDA stream.
//!
//! Each call launches one small kernel, which posts a request and holds the stream until the reply comes.
//! Its arguments hold no count, so a captured graph can be replayed.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use persica_kernel_shim::cuda;

use crate::api::member::Member;
use crate::api::transfer::{Direction, Transfer};
use crate::gpu::mailbox::{Request, kind};
use crate::{Error, Place, Result, Span, Update, Wait, twin};

/// How long a thread that waits for the stream runs the engine, before it leaves that to the progress thread.
const DRIVE_FOR: Duration = Duration::from_millis(20);

/// A CUDA stream on this rank's GPU, with a queue of its own, from [`Job::stream`](crate::Job::stream).
///
/// Its calls only enqueue. Each runs when the stream gets to it, and sees what earlier work on the stream
/// wrote. Later work runs once its sources are read and its gets have landed. Calls may be captured into a
/// graph. What a call names must be alive whenever it runs, and so must this object.
///
/// If a call fails as it runs, the stream has failed for good: it sends nothing more, its waits end at once,
/// and every later host call returns that error. The program's own kernels still run.
///
/// Dropping it ends the waits that are not yet satisfied, and waits for the rest of the stream's work.
pub struct Stream {
    cuda: cuda::Stream,
    number: u64,
    twin: twin::Stream,
    failure: Arc<OnceLock<Error>>,
    member: Arc<Member>,
}

impl Stream {
    pub(crate) fn new(member: &Arc<Member>, cuda: cuda::Stream) -> Result<Self> {
        let (mailbox, failure) = (member.own_gpu()?.mailbox(), Arc::new(OnceLock::new()));
        let (number, last_plain_copy) = member.progress.enter().open_stream(mailbox, Arc::clone(&failure));
        let awaited = || "its GPU to finish earlier copies".into();
        member.progress.wait_for(awaited, |engine| engine.has_copied(last_plain_copy).then_some(()));
        let (addresses, id) = (mailbox.addresses(), member.tag.id(number));
        let twin = twin::Stream { addresses, id, senders: 0, timeout: u64::MAX, deadline: u64::MAX };
        Ok(Self { cuda, number, twin, failure, member: Arc::clone(member) })
    }

    /// The `CUstream`, which is also a `cudaStream_t`.
    pub fn as_raw(&self) -> *mut c_void {
        self.cuda.as_raw()
    }

    /// Enqueues a [`Queue::put`](crate::Queue::put). For bytes with gaps, start a [`Chain`](crate::Chain).
    pub fn put(&self, from: Span<'_>, to: Place<'_>) -> Result<()> {
        self.enqueue(self.transfer(kind::PUT, Direction::Put, from, to)?)
    }

    /// Enqueues a [`Queue::put_signal`](crate::Queue::put_signal).
    pub fn put_signal(&self, from: Span<'_>, to: Place<'_>, signal: Place<'_>, update: Update) -> Result<()> {
        let put = self.transfer(kind::PUT_SIGNAL, Direction::Put, from, to)?;
        signal.check_follows(to)?;
        self.enqueue(self.with_signal(put, signal, update)?)
    }

    /// Enqueues a [`Queue::signal`](crate::Queue::signal). It covers this stream's puts, but not its chains'.
    pub fn signal(&self, signal: Place<'_>, update: Update) -> Result<()> {
        self.enqueue(self.with_signal(
            Request { kind: kind::SIGNAL, ..Request::default() },
            signal,
            update,
        )?)
    }

    /// Enqueues a [`Queue::get`](crate::Queue::get).
    pub fn get(&self, from: Place<'_>, into: Span<'_>) -> Result<()> {
        self.enqueue(self.transfer(kind::GET, Direction::Get, into, from)?)
    }

    /// Enqueues a [`Queue::fence`](crate::Queue::fence).
    pub fn fence(&self) -> Result<()> {
        self.enqueue(Request { kind: kind::FENCE, ..Request::default() })
    }

    /// Enqueues a wait until the stream's earlier operations and chains are complete at their targets.
    pub fn flush(&self) -> Result<()> {
        self.enqueue(Request { kind: kind::FLUSH, ..Request::default() })
    }

    /// Sets the limits of the waits for signals that are enqueued, and of the twins made, from now on.
    ///
    /// A timeout counts from when the wait starts to run.
    pub fn limit_waits(&mut self, wait: Wait<'_>) -> Result<()> {
        wait.check(&self.member)?;
        self.twin = self.member.progress.peek().limit_waits(self.number, self.twin, wait);
        Ok(())
    }

    /// The twin through which kernels communicate. They may run on any stream of this GPU.
    pub fn twin(&self) -> twin::Stream {
        self.member.progress.wake_proxy();
        self.twin
    }

    /// The stream's failure so far, if it has one. It does not wait.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits until all work on the stream has run, and then [checks](Self::check) it.
    ///
    /// Unlike CUDA's own call, this one keeps communication going, so it needs no second core.
    pub fn synchronize(&self) -> Result<()> {
        let (started, failed) = (Instant::now(), |error| Error::system("wait for a CUDA stream", error));
        while started.elapsed() < DRIVE_FOR && !self.cuda.is_idle().map_err(failed)? {
            self.member.progress.poll_once();
        }
        self.member.progress.wake_proxy();
        self.cuda.synchronize().map_err(failed)?;
        self.check()
    }

    fn transfer(
        &self,
        kind: u64,
        direction: Direction,
        local: Span<'_>,
        remote: Place<'_>,
    ) -> Result<Request> {
        Transfer::check(&self.member, direction, local.into(), remote.into())?.method()?;
        let (len, local) = (local.len as u64, local.region.twin(local.offset));
        Ok(Request { kind, local, remote: remote.twin()?, len, ..Request::default() })
    }

    fn with_signal(&self, request: Request, signal: Place<'_>, update: Update) -> Result<Request> {
        signal.check_signal(&self.member)?;
        let (how, value) = update.encode();
        Ok(Request { signal: signal.twin()?, how, value, ..request })
    }

    pub(crate) fn check_job(&self, member: &Arc<Member>) -> Result<()> {
        if Arc::ptr_eq(&self.member, member) { Ok(()) } else { Err(Error::of_another_job("stream")) }
    }

    pub(crate) fn enqueue(&self, request: Request) -> Result<()> {
        self.check()?;
        self.member.own_gpu()?.enqueue(&self.cuda, self.twin(), request)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.member.progress.enter().end_waits(self.number);
        // A stream that is being captured has nothing of that to run, and asking it would spoil the capture.
        if self.cuda.is_capturing() == Ok(false) {
            let _ = self.synchronize();
        }
        // A kernel need not wait for its last requests, so some may still be in the ring.
        let last = self.member.progress.enter().last_possible_request();
        let awaited = || "the work of a stream that is being dropped".into();
        self.member.progress.wait_for(awaited, |engine| engine.close_stream(self.number, last).then_some(()));
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stream").field("raw", &self.as_raw()).field("failure", &self.failure.get()).finish()
    }
}
