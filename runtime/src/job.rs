//! A fixed set of ranks, and everything that is made from it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use persica_kernel_shim::cuda;

use crate::api::runtime::Runtime;
use crate::collective::team::JobTeam;
use crate::memory::Writers;
use crate::{
    Chain, ChainBuilder, Counters, CpuWork, Endpoint, Error, Handle, Heap, JobId, Memory, Message, Queue,
    QueueOptions, Region, Result, Settings, Signals, Stream, Team, Wait,
};

/// This process's place among a fixed set of ranks. A process may hold several.
///
/// The rank leaves once the job and everything made from it have been dropped. That completes its own
/// operations, but does not wait for what other ranks have yet to do: meet at a [barrier](Self::barrier)
/// first if they still need this rank's regions.
///
/// In a child of `fork`, calls on the job and on all that was made from it are refused, and drops do nothing.
///
/// Every rank makes the *collective* calls ([`exchange`](Self::exchange), [`signals`](Self::signals),
/// [`heap`](Self::heap) and [`barrier`](Self::barrier)) in the same order, or else gets an [`Error::Mismatch`].
pub struct Job {
    world: Team,
    collectives: JobTeam,
    pub(crate) runtime: Arc<Runtime>,
}

impl Job {
    /// Joins the job that the environment describes, or makes one of a single rank if it describes none.
    pub fn join() -> Result<Self> {
        Self::join_with(Settings::from_env()?)
    }

    /// Joins the job that `settings` describe. Returns once every rank has shown up.
    pub fn join_with(settings: Settings) -> Result<Self> {
        Self::start(settings, None)
    }

    fn start(settings: Settings, id: Option<&JobId>) -> Result<Self> {
        let (runtime, listeners) = Runtime::meet(settings, id)?;
        // Its region has to exist before any other rank can ask for it.
        let world = Team::world(&runtime);
        let collectives = JobTeam::new(&world)?;
        runtime.open(listeners)?;
        Ok(Self { world, collectives, runtime })
    }

    /// Joins the job that `id` names, as `rank` of `size`. Returns once every rank has shown up.
    ///
    /// It leaves the launcher alone, so it suits a program that also uses MPI. The rank, size, rendezvous
    /// and secret in `settings` are ignored.
    pub fn join_by_id(settings: Settings, id: &JobId, rank: usize, size: usize) -> Result<Self> {
        let job = Self::start(settings.with_rank(rank, size)?, Some(id));
        if rank == 0 {
            id.release();
        }
        job
    }

    /// Like [`join_by_id`](Self::join_by_id), with the id spread by the caller's all-gather.
    ///
    /// `all_gather(mine, all)` is called once on every rank, with `mine` of the same length. It fills `all`
    /// with the ranks' contributions in order, as `MPI_Allgather` does. The timeout does not bound it.
    pub fn join_by_all_gather(
        settings: Settings,
        rank: usize,
        size: usize,
        all_gather: impl FnMut(&[u8], &mut [u8]) -> io::Result<()>,
    ) -> Result<Self> {
        let settings = settings.with_rank(rank, size)?;
        let id = JobId::by_all_gather(&settings, rank, size, all_gather)?;
        Self::join_by_id(settings, &id, rank, size)
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.runtime.directory.rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.runtime.directory.size()
    }

    /// Whether `rank` runs on this host's kernel. It sends nothing, so it is a cheap way to find the only ranks
    /// for which [`Handle::as_ptr`] may give an address.
    pub fn is_local(&self, rank: usize) -> bool {
        self.runtime.directory.is_local(rank)
    }

    /// The CUDA ordinal of this rank's GPU: the first that it has used, or else `PERSICA_GPU`, or else the calling
    /// thread's current one. Failing those, the ranks of a host take its GPUs in turn.
    ///
    /// A rank may use other GPUs too.
    pub fn local_gpu(&self) -> Result<usize> {
        self.runtime.local_gpu()
    }

    /// Allocates a region of `len` zeros. Allocated regions get the best paths.
    pub fn alloc(&self, len: usize, memory: Memory) -> Result<Region> {
        Region::allocate(&self.runtime, len, memory)
    }

    /// Like [`alloc`](Self::alloc), for a region that handles can only read. This rank writes it as any other.
    pub fn alloc_read_only(&self, len: usize, memory: Memory) -> Result<Region> {
        Region::allocate_with(&self.runtime, len, memory, 1, Writers::Owner)
    }

    /// Makes a region of `bytes`, where they are. Other ranks of this host cannot map it, so this rank's worker moves
    /// its bytes.
    pub fn register(&self, bytes: Vec<u8>) -> Result<Region> {
        Region::adopt(&self.runtime, bytes)
    }

    /// Makes a region of memory that the caller keeps. For GPU memory, `start` is the device pointer.
    ///
    /// Memory that is not of the kind named, or host memory that is read-only, is refused.
    ///
    /// # Safety
    /// The `len` bytes at `start` are of the kind named, and stay readable and writable until the region
    /// has been dropped, which waits until every other rank has let go or been cut off. No Rust reference to
    /// them is used while an operation may be writing them. A CUDA IPC mapping cannot be revoked: if a rank
    /// of this host is lost to a timeout, GPU memory that it had attached must stay allocated and unused.
    ///
    /// After the drop, GPU memory may be used again at once. CUDA also wants memory from `cuMemAlloc` unmapped before
    /// it is freed, which the ranks of this host that have used it do in [`close_mappings`](Self::close_mappings).
    #[allow(unsafe_code)]
    pub unsafe fn register_raw(&self, start: *mut u8, len: usize, memory: Memory) -> Result<Region> {
        // SAFETY: the caller's promise is passed on.
        unsafe { Region::borrow(&self.runtime, start, len, memory, Writers::AnyRank) }
    }

    /// Like [`register_raw`](Self::register_raw), for memory that no call of any rank may write, such as a file that is
    /// mapped read-only.
    ///
    /// # Safety
    /// As for [`register_raw`](Self::register_raw), except that the bytes need not be writable.
    #[allow(unsafe_code)]
    pub unsafe fn register_read_only(&self, start: *const u8, len: usize, memory: Memory) -> Result<Region> {
        // SAFETY: the caller's promise is passed on.
        unsafe { Region::borrow(&self.runtime, start, len, memory, Writers::Nobody) }
    }

    /// Makes a region of the program's own variables, which the ranks of this host can map as they can an
    /// [allocated](Self::alloc) one. The bytes and their addresses stay, and a child of `fork` gets its own copy.
    ///
    /// A process can do it for one range of whole pages. It is refused for pages that hold this library's own
    /// variables, as an executable's do if the library is linked into it, and in a library that `dlopen` has loaded.
    /// [`register_raw`](Self::register_raw) still takes those.
    ///
    /// # Safety
    /// The bytes stay mapped until the process ends. No other thread or device writes them during the call, which rules
    /// out the state of an allocator, and no device has them pinned. No Rust reference to them is used while an
    /// operation may be writing them, and a rank that is storing as the region is dropped may do so just afterwards.
    #[allow(unsafe_code)]
    pub unsafe fn share_static(&self, start: *mut u8, len: usize) -> Result<Region> {
        // SAFETY: the caller's promise is passed on.
        unsafe { Region::of_static(&self.runtime, start, len) }
    }

    /// Attaches the region that `bytes`, from [`Region::handle`] on any rank, name.
    pub fn attach(&self, bytes: &[u8]) -> Result<Handle> {
        Handle::decode(&self.runtime, bytes)
    }

    /// Collective: gives every rank's `region` to all, as one handle a rank. They may differ in size and kind.
    ///
    /// Each handle is attached when it is first used, so ranks that never talk cost nothing.
    pub fn exchange(&self, region: &Region) -> Result<Vec<Handle>> {
        self.collectives.call(|team| team.exchange(region))
    }

    /// Collective: makes `count` signals on this rank, all zero, and learns where the other ranks' are.
    pub fn signals(&self, count: usize) -> Result<Signals> {
        self.signals_in(count, Memory::Host)
    }

    /// Collective: like [`signals`](Self::signals), in `memory`, which may differ among the ranks.
    ///
    /// Signals in GPU memory are for waits on that GPU. Other GPUs of the host and NICs update them, and kernels read
    /// them, with no CPU in between. A thread can wait for one too, slowly. They take no atomics, and a
    /// [set](crate::Update::Set) must not race with another rank's update.
    pub fn signals_in(&self, count: usize, memory: Memory) -> Result<Signals> {
        self.collectives.call(|team| team.signals(count, memory))
    }

    /// The team of all ranks. Its calls are ordered among themselves, and not with the job's own.
    #[inline]
    pub fn world(&self) -> &Team {
        &self.world
    }

    /// Makes a team of `ranks`, in that order, among which is this one. Only they call it, and it sends nothing.
    ///
    /// Teams of the same ranks and `tag` pair up in the order in which each member makes them. Threads that
    /// make them at once use different tags.
    pub fn team(&self, ranks: impl IntoIterator<Item = usize>, tag: u64) -> Result<Team> {
        self.world.among(ranks, tag)
    }

    /// Collective: makes a symmetric heap of `len` zeros on every rank. All give the same length.
    pub fn heap(&self, len: usize, memory: Memory) -> Result<Heap> {
        let team = self.collectives.call(|team| team.for_heap())?;
        Heap::new(team, len, memory)
    }

    /// Makes a queue. It is cheap, so each thread can have its own: it takes a small region only once it fetches
    /// into plain memory from a rank that is not mapped.
    pub fn queue(&self) -> Queue {
        Queue::new(&self.runtime)
    }

    /// Like [`queue`](Self::queue), with options. It fails if they need a thread or descriptor that cannot be had.
    pub fn queue_with(&self, options: QueueOptions) -> Result<Queue> {
        Queue::with_options(&self.runtime, options)
    }

    /// Makes a CUDA stream on this rank's GPU, on which to communicate in stream order or from kernels. It has the
    /// highest priority.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_on(self.local_gpu()?)
    }

    /// Like [`stream`](Self::stream), on the GPU with this CUDA ordinal.
    pub fn stream_on(&self, gpu: usize) -> Result<Stream> {
        let device = self.runtime.gpu(gpu)?;
        Stream::new(&self.runtime, device.new_stream()?, device)
    }

    /// Like [`stream`](Self::stream), on the caller's own `CUstream` or `cudaStream_t`, and so on its GPU. Call it
    /// before any capture begins.
    ///
    /// # Safety
    /// `raw` is null, for the default stream of this rank's GPU, or a stream in a GPU's primary context, which is the
    /// context that the CUDA runtime uses. It outlives the result.
    #[allow(unsafe_code)]
    pub unsafe fn stream_from_raw(&self, raw: *mut std::ffi::c_void) -> Result<Stream> {
        let own = self.local_gpu()?;
        // SAFETY: the caller's promise is passed on.
        let found = if raw.is_null() { Ok(None) } else { unsafe { cuda::ordinal_of_stream(raw) } };
        let device = self
            .runtime
            .gpu(found.map_err(|error| Error::system("find a stream's GPU", error))?.unwrap_or(own))?;
        // SAFETY: as above, and the stream is of that GPU.
        Stream::new(&self.runtime, unsafe { device.borrow_stream(raw) }, device)
    }

    /// Closes this rank's mappings of GPU memory whose handles or regions have been dropped. Like `cudaFree`, it may
    /// wait for running kernels.
    ///
    /// Allocating or dropping a GPU region from [`alloc`](Self::alloc) does this too, and so does leaving. Until then,
    /// the owner cannot give that memory back.
    pub fn close_mappings(&self) {
        self.runtime.close_mappings();
    }

    /// Waits until `condition` has an answer, as [`Signal::wait_with`](crate::Signal::wait_with) does for a word.
    ///
    /// It suits words of other sizes, and many at once. `condition` is called often, and under no lock.
    #[inline]
    pub fn wait_for<T>(&self, wait: Wait<'_>, condition: impl Fn() -> Option<T>) -> Result<T> {
        wait.until(&self.runtime, condition, || "a condition to hold".into())
    }

    /// Does any pending work once, for loops that poll memory. Fails if any rank is lost, or all others have left.
    pub fn poll(&self) -> Result<()> {
        self.poll_with(Wait::new())
    }

    /// Like [`poll`](Self::poll), but fails only if one of `senders` is lost, or all of them have left.
    pub fn poll_from(&self, senders: &[usize]) -> Result<()> {
        self.poll_with(Wait::new().senders(senders))
    }

    fn poll_with(&self, wait: Wait<'_>) -> Result<()> {
        let sender_error = wait.poll(&self.runtime)?;
        self.runtime.progress.give_way_if_crowded();
        sender_error.map_or(Ok(()), Err)
    }

    /// Waits for the oldest message that has been [sent](Queue::send) to this rank, by any rank or by the senders of
    /// `wait`.
    ///
    /// It fails as [a wait for a signal](crate::Signal::wait_with) does, once no such message is left. A long wait
    /// sleeps, and takes no CPU.
    pub fn receive(&self, wait: Wait<'_>) -> Result<Message> {
        Message::receive(&self.runtime, wait)
    }

    /// Opens an endpoint on this rank's regions, so that it can serve processes outside the job. Its peers can attach
    /// any of them, and its requests can use them. A rank has one at a time.
    ///
    /// Only the secret, interfaces, ports and transports of `settings` count. It has RDMA if the job has opened a NIC:
    /// see `PERSICA_OPEN_NIC`. The drop of a region that the job has made waits for these peers as it does for ranks.
    pub fn endpoint(&self, settings: Settings) -> Result<Endpoint> {
        Endpoint::on(&self.runtime, &settings)
    }

    /// Ends the job for all ranks: their waits, and all later calls that need a rank, give [`Error::Ended`] with
    /// `status`. Operations under way may never complete.
    ///
    /// It returns once the news is on its way, within about a second. No process exits because of it: that is for
    /// the caller, and for whoever gets the error.
    pub fn end(&self, status: i32) {
        if !self.runtime.is_inherited() {
            let progress = &self.runtime.progress;
            progress.enter().end(status);
            progress.wait_for(
                || "the other ranks to hear of the end".into(),
                |worker| worker.has_left().then_some(()),
            );
        }
    }

    /// What this rank has sent so far: one entry for each rank and path that it has used, in the order of ranks.
    ///
    /// Loads and stores through [`Handle::as_ptr`] are not counted, nor what streams and kernels do by themselves.
    pub fn counters(&self) -> Vec<Counters> {
        self.runtime.counters()
    }

    /// What this rank's CPU has done so far for its GPUs and for other ranks.
    pub fn cpu_work(&self) -> CpuWork {
        if self.runtime.is_inherited() {
            return CpuWork { host_requests: 0, target_cpu_operations: 0 };
        }
        self.runtime.progress.peek().cpu_work()
    }

    /// Sets the time limit of each later collective call, and of attaching a handle: by [`attach`](Self::attach) or at
    /// its first use. A [team](Team::limit_waits) or heap may have its own. `Wait::new()` lifts it, and senders are
    /// ignored.
    ///
    /// After [`Error::TimedOut`], attaching and the job's [`barrier`](Self::barrier) may be tried again. Any other
    /// collective call has failed for all ranks, and so do the later ones of that job, team or heap.
    pub fn limit_waits(&self, wait: Wait<'_>) {
        self.runtime.limit.set(wait);
    }

    /// Collective: returns once every rank has called it.
    ///
    /// It completes no operation. What a rank has [flushed](Queue::flush) before it, all ranks see after it.
    pub fn barrier(&self) -> Result<()> {
        self.collectives.barrier(None)
    }

    /// Like [`barrier`](Self::barrier), but gives up after `timeout`. The next call then goes on waiting
    /// for the same barrier.
    pub fn barrier_timeout(&self, timeout: Duration) -> Result<()> {
        self.collectives.barrier(Some(timeout))
    }
}

impl Chain {
    /// Begins an empty chain.
    pub fn builder(job: &Job) -> ChainBuilder<'_> {
        ChainBuilder::new(&job.runtime)
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
