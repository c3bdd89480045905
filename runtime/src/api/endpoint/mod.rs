//! Communication between processes that come and go.

mod batch;
mod event;
mod peer;
mod request;
mod threads;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

pub use self::event::{Event, PeerMessage};
pub use self::peer::Peer;
pub use self::request::Request;
use self::threads::Threads;
use super::runtime::Runtime;
use crate::bootstrap::{self, Address, Directory};
use crate::memory::Writers;
use crate::worker::Worker;
use crate::{Error, Memory, Region, Result, Settings};

/// A place at which [`Peer`]s that are not known at the start can reach this process's regions, and it theirs.
///
/// No call that connects, attaches, posts, cancels or drops waits for a peer, and the loss of one concerns no other.
/// What happens meanwhile is told by [`Event`]s. The endpoint's [descriptor](AsFd) is readable while there are any.
///
/// ```
/// use persica::{Endpoint, Settings};
///
/// let settings = Settings::from_env()?.set("secret", "known to both")?.set("interface", "lo")?;
/// let (server, client) = (Endpoint::new(settings.clone())?, Endpoint::new(settings)?);
/// let cache = server.register(b"one two six ten ".to_vec())?;
///
/// let peer = client.connect(&server.address())?;
/// let (mine, theirs) = (client.register(vec![0; 8])?, peer.attach(&cache.handle())?);
/// peer.read_pages(&mine, &[0, 1], &theirs, &[3, 0], 4, Some(b"thanks"))?.wait(None)?;
///
/// let mut pages = [0; 8];
/// mine.read(0, &mut pages)?;
/// assert_eq!(&pages, b"ten one ");
/// assert_eq!(server.receive(None)?.data, b"thanks");
/// # Ok::<(), persica::Error>(())
/// ```
pub struct Endpoint {
    directory: Arc<Directory>,
    bell: Arc<OwnedFd>,
    /// Set under the worker's lock.
    is_closed: AtomicBool,
    threads: Mutex<Option<Threads>>,
    runtime: Arc<Runtime>,
}

impl Endpoint {
    /// Starts to listen. Peers need the same secret: that of the settings, or else the key file's.
    pub fn new(settings: Settings) -> Result<Self> {
        Self::on(&Runtime::alone(settings.clone())?, &settings)
    }

    pub(crate) fn on(runtime: &Arc<Runtime>, settings: &Settings) -> Result<Self> {
        runtime.check_process()?;
        let (directory, listeners) = bootstrap::listen(settings, &runtime.directory)?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let bell = Arc::new(bell.map_err(|error| Error::io("open an endpoint", &error.into()))?);
        let directory = Arc::new(directory);
        let threads = Mutex::new(Some(Threads::start(runtime, &directory, listeners, &bell)?));
        Ok(Self { directory, bell, is_closed: AtomicBool::new(false), threads, runtime: Arc::clone(runtime) })
    }

    /// The bytes with which others [connect](Self::connect) to it. They hold no secret, and may travel any way.
    pub fn address(&self) -> Vec<u8> {
        self.directory.own_address().map(Address::to_bytes).unwrap_or_default()
    }

    /// The peer at `address`, which makes no call for this. Work can be posted at once, and fails with
    /// [`Error::PeerLost`] if no connection comes about.
    ///
    /// Two endpoints have one connection, whichever has called. So this gives the same peer until that is lost or
    /// closed.
    pub fn connect(&self, address: &[u8]) -> Result<Peer> {
        self.check_open()?;
        let address = Address::from_bytes(address)?;
        if self.directory.is_own(&address) {
            return Err(Error::invalid("an endpoint cannot connect to itself: the address is its own"));
        }
        let state = self
            .runtime
            .progress
            .post(|worker| self.check_open().and_then(|()| worker.connect_to(address)))?;
        Ok(Peer::new(&self.runtime, state))
    }

    /// The CUDA ordinal of this process's GPU, chosen as by [`Job::local_gpu`](crate::Job::local_gpu).
    pub fn local_gpu(&self) -> Result<usize> {
        self.runtime.local_gpu()
    }

    /// Allocates a region of `len` zeros, for all peers. Those of this host map it.
    pub fn alloc(&self, len: usize, memory: Memory) -> Result<Region> {
        self.region(|runtime| Region::allocate(runtime, len, memory))
    }

    /// Makes a region of `bytes`, where they are.
    pub fn register(&self, bytes: Vec<u8>) -> Result<Region> {
        self.region(|runtime| Region::adopt(runtime, bytes))
    }

    /// Makes a region of memory that the caller keeps. For GPU memory, `start` is the device pointer.
    ///
    /// # Safety
    /// The `len` bytes at `start` are of the kind named, and stay readable and writable until the region has been
    /// dropped and then *released*. [`Event::Released`] says when, and so does the drop of what the region is
    /// [holding](Region::holding). No Rust reference to them is used while an operation may be writing them.
    #[allow(unsafe_code)]
    pub unsafe fn register_raw(&self, start: *mut u8, len: usize, memory: Memory) -> Result<Region> {
        // SAFETY: the caller's promise is passed on, and a region is released after its storage has gone.
        self.region(|runtime| unsafe { Region::borrow(runtime, start, len, memory, Writers::AnyRank) })
    }

    /// Like [`register_raw`](Self::register_raw), for memory that no call of any process may write.
    ///
    /// # Safety
    /// As for [`register_raw`](Self::register_raw), except that the bytes need not be writable.
    #[allow(unsafe_code)]
    pub unsafe fn register_read_only(&self, start: *const u8, len: usize, memory: Memory) -> Result<Region> {
        // SAFETY: as above.
        self.region(|runtime| unsafe { Region::borrow(runtime, start, len, memory, Writers::Nobody) })
    }

    fn region(&self, make: impl FnOnce(&Arc<Runtime>) -> Result<Region>) -> Result<Region> {
        self.check_open()?;
        make(&self.runtime).map(Region::of_endpoint)
    }

    /// Waits for the oldest message from any peer, and leaves other events where they are. A loss does not end the
    /// wait, unless it is that of this process's own place in its job, or of its GPU.
    ///
    /// A long wait sleeps, and takes no CPU.
    pub fn receive(&self, timeout: Option<Duration>) -> Result<PeerMessage> {
        let message = self.wait(timeout, "a message", |worker| worker.take_peer_message(None))?;
        Ok(PeerMessage::new(&self.runtime, message))
    }

    /// Waits for the oldest event.
    pub fn next_event(&self, timeout: Option<Duration>) -> Result<Event> {
        Ok(Event::new(&self.runtime, self.wait(timeout, "an event", Worker::take_news)?))
    }

    /// Takes all events that have come, oldest first, and does not wait.
    pub fn events(&self) -> Result<Vec<Event>> {
        let take_all = |worker: &mut Worker| {
            let all = Vec::from_iter(std::iter::from_fn(|| worker.take_news()));
            (!all.is_empty() || worker.failure().is_none()).then_some(all)
        };
        let all = self.wait(Some(Duration::ZERO), "", take_all)?;
        Ok(all.into_iter().map(|news| Event::new(&self.runtime, news)).collect())
    }

    fn wait<T>(
        &self,
        timeout: Option<Duration>,
        what: &str,
        mut take: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Result<T> {
        self.check_open()?;
        wait(
            &self.runtime,
            timeout,
            || what.into(),
            |worker| match self.check_open() {
                Ok(()) => take(worker).map(Ok).or_else(|| worker.failure().map(Err)),
                Err(closed) => Some(Err(closed)),
            },
        )
    }

    /// Stops listening, cancels all requests and closes all peers, as dropping it does. Messages that have not left yet
    /// are dropped, and so are unread events.
    ///
    /// After `Ok`, all dropped regions are released, and any other is released by its drop. It waits for no peer, so it
    /// gives [`Error::Busy`] while one can still reach memory: GPU memory that it has mapped, or that of requests on
    /// libfabric. The endpoint is closed all the same, and a later call says whether that has ended.
    pub fn close(&self) -> Result<()> {
        self.runtime.check_process()?;
        // Held to the end, so that a second caller does not return early.
        let mut threads = self.threads.lock();
        if let Some(threads) = threads.take() {
            let mut worker = self.runtime.progress.enter();
            self.is_closed.store(true, Ordering::Relaxed);
            let door = worker.close_endpoint();
            drop((worker, door));
            // It fails only when the count is full, and then it is readable already.
            let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
            threads.stop();
        }
        self.runtime.wait_until_tidy();
        if self.runtime.progress.peek().has_mappings_to_close() {
            self.runtime.close_idle_mappings();
        }
        let awaited = || "its NICs and GPUs to stop".into();
        match self.runtime.progress.wait_for(awaited, Worker::has_given_back_memory) {
            true => Ok(()),
            false => Err(Error::Busy {
                problem: "a peer has yet to let go of the closed endpoint's memory".into(),
            }),
        }
    }

    /// Whether it has been [closed](Self::close).
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    fn check_open(&self) -> Result<()> {
        self.runtime.check_process()?;
        if self.is_closed() { Err(Error::invalid("the endpoint is closed")) } else { Ok(()) }
    }
}

/// The wait of all that belongs to an endpoint.
pub(super) fn wait<T>(
    runtime: &Runtime,
    timeout: Option<Duration>,
    what: impl FnOnce() -> String,
    inspect: impl FnMut(&mut Worker) -> Option<Result<T>>,
) -> Result<T> {
    runtime.check_process()?;
    let timed_out = || Err(Error::TimedOut { what: what(), waited: timeout.unwrap_or_default() });
    runtime.progress.wait_for_news(timeout, inspect).unwrap_or_else(timed_out)
}

/// The descriptor is readable while there are [events](Endpoint::events), and once the endpoint is closed. It is only
/// to be polled, never read.
impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        if self.check_open().is_ok() {
            self.runtime.progress.post(Worker::watch_events);
        }
        self.bell.as_fd()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // A late release may be what drops it, and must not wait for itself. What a peer can still reach is kept alive.
        if !self.is_closed() {
            let _ = self.close();
        }
        // Only a child of fork still has them, and it has no threads to join.
        std::mem::forget(self.threads.get_mut().take());
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Endpoint").finish_non_exhaustive()
    }
}
