//! Communication in the order of a CUDA stream.
//!
//! Each call launches one kernel, which does what a kernel's own call would: it moves what its GPU has mapped, and
//! hands the rest to the proxy. Its arguments hold no address or count, so a captured graph can be replayed, and is
//! checked each time.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use persica_kernel_shim::cuda;

use crate::api::runtime::Runtime;
use crate::api::transfer::{Direction, Method, Transfer};
use crate::base::atomic::Change;
use crate::base::twin::Tag;
use crate::gpu::layout::{Numbered, Request, kind};
use crate::gpu::{Device, StreamCall, Width};
use crate::worker::StreamState;
use crate::{Atomic, Error, Place, Region, Result, Span, Update, Wait, Word, twin};

/// What one warp and one block copy in one go: four pieces of 16 bytes a thread.
const BYTES_A_WARP: u64 = 2 << 10;
const BYTES_A_BLOCK: usize = 16 << 10;

/// One call, as its kernel gets it.
pub(crate) struct Launch {
    pub(crate) request: Request,
    /// The signals for whose next round it goes on to wait.
    pub(crate) arrivals: Option<twin::Region>,
    /// How many blocks it can keep busy.
    pub(crate) blocks: usize,
    /// Only a forecast, by which the proxy stays awake.
    pub(crate) needs_proxy: bool,
}

impl Launch {
    pub(crate) fn new(request: Request, needs_proxy: bool) -> Self {
        Self { request, arrivals: None, blocks: 1, needs_proxy }
    }
}

/// What the runtime has to expect of a launch.
struct Forecast {
    may_wait: bool,
    needs_proxy: bool,
    is_captured: bool,
}

/// How long a thread that waits for the stream runs the worker, before it leaves that to the progress thread.
const DRIVE_FOR: Duration = Duration::from_millis(20);

/// A CUDA stream on one of this rank's GPUs, with a queue of its own, from [`Job::stream`](crate::Job::stream).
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
    device: Arc<Device>,
    twin: twin::Stream,
    state: Arc<StreamState>,
    ring_address: u64,
    launches: AtomicU64,
    /// Whether the proxy may have had work from it, which a flush then has to ask about.
    has_used_proxy: AtomicBool,
    runtime: Arc<Runtime>,
}

/// CUDA could still queue a copy that is with the copy engines behind a kernel that waits for it.
fn wait_for_copy(runtime: &Runtime, copy: u64) {
    if copy > 0 {
        let awaited = || "its GPU to finish earlier copies".into();
        runtime.progress.wait_for(awaited, |worker| worker.has_copied(copy).then_some(()));
    }
}

impl Stream {
    pub(crate) fn new(runtime: &Arc<Runtime>, cuda: cuda::Stream, device: Arc<Device>) -> Result<Self> {
        let (mailbox, state) = (device.mailbox(), Arc::default());
        let ring =
            mailbox.take_ring().map_err(|error| Error::system("pin host memory for a stream", error))?;
        let ring_address = ring.address();
        let (twin, last_plain_copy) =
            runtime.progress.enter().open_stream(mailbox.addresses(), ring, Arc::clone(&state))?;
        wait_for_copy(runtime, last_plain_copy);
        let attachments = runtime.progress.peek().twinned_attachments();
        for attachment in attachments {
            runtime.map_for(&attachment, device.ordinal());
        }
        runtime.progress.wake_proxy();
        let (launches, has_used_proxy) = (AtomicU64::new(0), AtomicBool::new(false));
        Ok(Self {
            cuda,
            device,
            twin,
            state,
            ring_address,
            launches,
            has_used_proxy,
            runtime: Arc::clone(runtime),
        })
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
        let launch = Launch::new(Request { kind: kind::SIGNAL, ..Request::default() }, false);
        self.enqueue(self.with_signal(launch, signal, update)?)
    }

    /// Enqueues a [`Queue::atomic`](crate::Queue::atomic).
    pub fn atomic<T: Word>(&self, place: Place<'_>, atomic: Atomic<T>) -> Result<()> {
        let Change { verb, len, operand: value, expected } = atomic.into();
        place.check_word(&self.runtime, len.into())?;
        let (word, len, how) = (place.twin()?, len.into(), verb as u64);
        let request = Request { kind: kind::ATOMIC, word, len, how, value, expected, ..Request::default() };
        self.enqueue(Launch::new(request, !self.reaches_word(place)))
    }

    /// Enqueues a [`Queue::get`](crate::Queue::get).
    pub fn get(&self, from: Place<'_>, into: Span<'_>) -> Result<()> {
        self.enqueue(self.transfer(kind::GET, Direction::Get, into, from)?)
    }

    /// Enqueues a [`Queue::fence`](crate::Queue::fence).
    pub fn fence(&self) -> Result<()> {
        self.enqueue_ordering(kind::FENCE)
    }

    /// Enqueues a wait until the stream's earlier operations and chains are complete at their targets.
    pub fn flush(&self) -> Result<()> {
        self.enqueue_ordering(kind::FLUSH)
    }

    /// Sets the limits of the waits for signals that are enqueued, and of the twins made, from now on.
    ///
    /// A timeout counts from when the wait starts to run.
    pub fn limit_waits(&mut self, wait: Wait<'_>) -> Result<()> {
        wait.check(&self.runtime)?;
        self.twin =
            self.runtime.progress.peek().limit_waits(self.twin, wait.senders, wait.timeout, wait.deadline);
        Ok(())
    }

    /// The twin through which kernels communicate. They may run on any stream of this GPU.
    pub fn twin(&self) -> twin::Stream {
        self.has_used_proxy.store(true, Ordering::Relaxed);
        if !self.runtime.is_inherited() {
            self.runtime.progress.wake_proxy();
        }
        self.twin
    }

    /// The stream's failure so far, if it has one. It does not wait.
    pub fn check(&self) -> Result<()> {
        self.runtime.check_process()?;
        self.state.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits until all work on the stream has run, and then [checks](Self::check) it.
    ///
    /// Unlike CUDA's own call, this one keeps communication going, so it needs no second core.
    pub fn synchronize(&self) -> Result<()> {
        self.runtime.check_process()?;
        let (started, failed) = (Instant::now(), |error| Error::system("wait for a CUDA stream", error));
        while started.elapsed() < DRIVE_FOR && !self.cuda.is_idle().map_err(failed)? {
            self.runtime.progress.poll_once();
        }
        self.runtime.progress.wake_proxy();
        self.cuda.synchronize().map_err(failed)?;
        // A kernel need not wait for its last calls, and one of those may fail.
        self.runtime.progress.look(|_| Some(()));
        self.check()
    }

    fn transfer(
        &self,
        kind: u64,
        direction: Direction,
        local: Span<'_>,
        remote: Place<'_>,
    ) -> Result<Launch> {
        let (method, _) = Transfer::check(&self.runtime, direction, local.into(), remote.into())?.method()?;
        let is_guarded = remote.handle.is_read_only() || !local.region.storage().is_writable();
        let is_direct =
            method == Method::GpuCopy && local.region.storage().gpu() == Some(self.gpu()) && !is_guarded;
        let (len, here, there) = (local.len as u64, local.region.twin(local.offset), remote.twin()?);
        let request = Request { kind, local: here, remote: there, len, ..Request::default() };
        let blocks = if is_direct { local.len.div_ceil(BYTES_A_BLOCK) } else { 1 };
        Ok(Launch { blocks, ..Launch::new(request, !is_direct) })
    }

    fn with_signal(&self, launch: Launch, signal: Place<'_>, update: Update) -> Result<Launch> {
        signal.check_signal(&self.runtime)?;
        let (word, (how, value)) = (signal.twin()?, update.encode());
        let needs_proxy = launch.needs_proxy || !self.reaches_word(signal);
        Ok(Launch { request: Request { word, how, value, ..launch.request }, needs_proxy, ..launch })
    }

    fn reaches_word(&self, place: Place<'_>) -> bool {
        let mapping = place.handle.attached().and_then(|attachment| attachment.mapping(self.gpu()));
        mapping.is_some_and(|(_, rights)| rights.takes_atomics)
    }

    pub(crate) fn gpu(&self) -> usize {
        self.device.ordinal()
    }

    /// Checks that it can wait for signals of `region`, and says whether that needs the proxy.
    pub(crate) fn check_wait(&self, region: &Region) -> Result<bool> {
        self.check_job(region.runtime())?;
        match region.storage().gpu() {
            Some(other) if other != self.gpu() => Err(Error::signal_on_another_gpu(self.gpu(), other)),
            gpu => Ok(gpu.is_none() || self.twin.deadline != u64::MAX),
        }
    }

    pub(crate) fn check_job(&self, runtime: &Arc<Runtime>) -> Result<()> {
        runtime.check_process()?;
        if Arc::ptr_eq(&self.runtime, runtime) { Ok(()) } else { Err(Error::of_another_job("stream")) }
    }

    pub(crate) fn enqueue(
        &self,
        Launch { mut request, arrivals, blocks, needs_proxy }: Launch,
    ) -> Result<()> {
        self.check()?;
        // The proxy carries out a call whose twin has no slot, and would do so for every block.
        let ids = [request.local.id, request.remote.id, request.word.id];
        let mut blocks = if ids.into_iter().all(|id| id == 0 || Tag::slot(id) != 0) { blocks } else { 1 };
        let may_wait = needs_proxy || matches!(request.kind, kind::START | kind::WAIT | kind::WAIT_NEXT);
        // What is captured runs at some other time, or never.
        let is_captured = (may_wait || blocks > 1) && self.cuda.is_capturing() != Ok(false);
        let mut count = u64::from(Tag::slot(self.twin.id));
        if is_captured && blocks > 1 {
            (count, blocks) = self.device.count_for_capture().map_or((count, 1), |count| (count, blocks));
        }
        // A call that waits may have to carry out long copies meanwhile.
        let width = if may_wait || request.len > BYTES_A_WARP { Width::Blocks(blocks) } else { Width::Warp };
        self.launch(Forecast { may_wait, needs_proxy, is_captured }, |Numbered { number, ring }| {
            request.launch = if needs_proxy { number } else { 0 };
            let (stream, arrivals) = (self.twin, arrivals.unwrap_or_default());
            self.device.enqueue(
                &self.cuda,
                &StreamCall { stream, request, arrivals, count, number, ring },
                width,
            )
        })
    }

    /// Has `launch` enqueue a kernel that waits for other ranks.
    pub(crate) fn enqueue_waiting(
        &self,
        needs_proxy: bool,
        launch: impl FnOnce(&cuda::Stream, Numbered) -> Result<()>,
    ) -> Result<()> {
        self.check()?;
        let is_captured = self.cuda.is_capturing() != Ok(false);
        self.launch(Forecast { may_wait: true, needs_proxy, is_captured }, |numbered| {
            launch(&self.cuda, numbered)
        })
    }

    /// The twin, with no word to the proxy.
    pub(crate) fn plain_twin(&self) -> twin::Stream {
        self.twin
    }

    fn launch(
        &self,
        Forecast { may_wait, needs_proxy, is_captured }: Forecast,
        launch: impl FnOnce(Numbered) -> Result<()>,
    ) -> Result<()> {
        let number =
            if may_wait && !is_captured { self.launches.fetch_add(1, Ordering::Relaxed) + 1 } else { 0 };
        if may_wait {
            self.state
                .may_wait_until
                .fetch_max(if is_captured { u64::MAX } else { number }, Ordering::Relaxed);
            let last_plain_copy = self.runtime.progress.peek().expect_launch(self.gpu());
            wait_for_copy(&self.runtime, last_plain_copy);
        }
        if needs_proxy {
            self.has_used_proxy.store(true, Ordering::Relaxed);
            self.runtime.progress.wake_proxy();
        }
        launch(Numbered { number, ring: self.ring_address })?;
        self.state.launched.fetch_max(if needs_proxy { number } else { 0 }, Ordering::Relaxed);
        Ok(())
    }

    fn enqueue_ordering(&self, kind: u64) -> Result<()> {
        self.enqueue(Launch::new(
            Request { kind, ..Request::default() },
            self.has_used_proxy.load(Ordering::Relaxed),
        ))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.runtime.is_inherited() {
            return self.cuda.disown();
        }
        let (progress, id) = (&self.runtime.progress, self.twin.id);
        progress.enter().end_waits(id);
        // A stream that is being captured has nothing of that to run, and asking it would spoil the capture.
        if self.cuda.is_capturing() == Ok(false) {
            let _ = self.synchronize();
        }
        // A kernel need not wait for its last requests, so some may still be in the ring.
        let (awaited, mut last) = (|| "the work of a stream that is being dropped".into(), None);
        progress.wait_for(awaited, |worker| worker.has_taken(id, &mut last).then_some(()));
        progress.enter().close_stream(id);
        self.runtime.wait_for_erasure(id);
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stream")
            .field("raw", &self.as_raw())
            .field("failure", &self.state.failure.get())
            .finish()
    }
}
