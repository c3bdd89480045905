//! Where operations are issued, ordered and completed.
//!
//! Each operation first tries shared memory, with no lock and no call. A [`short`] put then tries to
//! leave at once. Anything else, every error included, goes the long way round, through [`slow_path`].

mod atomics;
mod blocks;
mod completion;
mod messages;
mod options;
mod own_worker;
mod plain;
mod room;
mod short;
mod slow_path;
mod strided;
mod ticket;

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use persica_kernel_shim::Window;

pub use self::options::QueueOptions;
use self::own_worker::Via;
pub use self::ticket::Ticket;
pub(crate) use self::ticket::wait_for_points;
use crate::api::buffer::Scratch;
use crate::api::runtime::Runtime;
use crate::api::workers::DedicatedWorker;
use crate::base::clock::Deadline;
use crate::base::counters::Stores;
use crate::memory::{SharedView, Storage};
use crate::protocol::{Completion, FlowId, FlowLease};
use crate::worker::Attachment;
use crate::{Place, Region, Result, Span, Update};

/// Issues one-sided operations: they complete with no further call from either rank.
///
/// Operations are unordered, except that a [`fence`](Self::fence) orders writes to each rank, and that a
/// signal follows every earlier put to its rank. A queue is used by one thread at a time; queues are not
/// ordered with each other. Dropping one lets its operations complete.
///
/// An operation returns before it is complete, and waits only when very many are under way or a handle is
/// used for the first time. If its arguments are refused, it has moved nothing.
pub struct Queue {
    /// The ranks for which the worker has work of this queue that is not known to be complete, in order.
    pending: Vec<Pending>,
    /// Where gets into plain slices land.
    scratch: Option<Region>,
    /// Where a plain slice waits for its turn.
    spare: Option<Arc<Storage>>,
    /// Where bytes with gaps are packed.
    packing: Scratch,
    /// That of the collective call which uses the queue.
    pub(crate) deadline: Option<Deadline>,
    stores: Stores,
    flow: FlowLease,
    own_worker: Option<Box<DedicatedWorker>>,
    runtime: Arc<Runtime>,
}

#[derive(Clone, Copy)]
struct Pending {
    rank: usize,
    via: Via,
    /// The numbers, on that rank's link, of the last operation and of the last one before a fence.
    last: u64,
    fenced: u64,
    /// Whether the worker has yet to hear of that fence.
    fence_due: bool,
    /// The last signal or atomic on mapped memory that was relayed, and whether its completion has been asked for.
    last_change: u64,
    requested: bool,
}

impl Queue {
    pub(crate) fn new(runtime: &Arc<Runtime>) -> Self {
        Self::in_flow(runtime, FlowLease::new())
    }

    pub(crate) fn with_options(runtime: &Arc<Runtime>, options: QueueOptions) -> Result<Self> {
        let mut queue = Self::new(runtime);
        if options.own_worker {
            queue.own_worker = Some(Box::new(runtime.dedicated.take(runtime)?));
        }
        Ok(queue)
    }

    /// Another queue, whose relayed operations keep their order with this one's.
    pub(crate) fn sibling(&self) -> Self {
        Self::in_flow(&self.runtime, self.flow.clone())
    }

    pub(crate) fn flow(&self) -> FlowId {
        self.flow.id()
    }

    fn in_flow(runtime: &Arc<Runtime>, flow: FlowLease) -> Self {
        Self {
            pending: Vec::new(),
            scratch: None,
            spare: None,
            packing: Scratch::default(),
            deadline: None,
            stores: Stores::default(),
            flow,
            own_worker: None,
            runtime: Arc::clone(runtime),
        }
    }

    /// Copies `from` to the place `to`. The source must stay unchanged until a flush.
    #[inline]
    pub fn put(&mut self, from: Span<'_>, to: Place<'_>) -> Result<()> {
        // Asked in turn, so that a length known when compiling stays known for the copy.
        if let Some(source) = self.own(from) {
            if let Some(target) = self.writable(to, from.len) {
                target.copy_from(source);
                self.count_store(to, from.len);
                return Ok(());
            }
            if self.put_short(source, to) {
                return Ok(());
            }
        }
        self.issue_put(from, to, None)
    }

    /// For the C interface: does a put only if that takes no call, and says whether it did.
    #[doc(hidden)]
    #[inline(always)]
    pub fn put_at_once(&mut self, from: Span<'_>, to: Place<'_>) -> bool {
        if self.pending.is_empty()
            && from.len <= Window::COPIED_WITH_NO_CALL
            && let Some((_, target)) = self.mapped_to_write(to, from.len)
            && let Some(source) = self.own(from)
            && self.stores.try_add(to.handle.rank(), from.len)
        {
            target.copy_from(source);
            to.handle.wake();
            return true;
        }
        false
    }

    /// Copies `bytes`, which need no region and are free again on return, to the place `to`.
    #[inline]
    pub fn put_bytes(&mut self, bytes: &[u8], to: Place<'_>) -> Result<()> {
        if let Some(target) = self.writable(to, bytes.len()) {
            target.write(bytes);
            self.count_store(to, bytes.len());
            return Ok(());
        }
        if self.put_short_bytes(bytes, to) {
            return Ok(());
        }
        self.issue_bytes(bytes, to)
    }

    /// A [`put`](Self::put) and then a [`signal`](Self::signal) to the same rank, sent as one.
    #[inline]
    pub fn put_signal(
        &mut self,
        from: Span<'_>,
        to: Place<'_>,
        signal: Place<'_>,
        update: Update,
    ) -> Result<()> {
        if let (Some(source), Some(target)) = (self.own(from), self.writable(to, from.len))
            && let Some(word) = self.writable(signal, size_of::<u64>()).and_then(|word| word.word(0))
            && signal.handle.rank() == to.handle.rank()
        {
            target.copy_from(source);
            update.apply(word);
            self.count_store(to, from.len);
            self.count_store(signal, size_of::<u64>());
            return Ok(());
        }
        self.issue_put(from, to, Some((signal, update)))
    }

    /// Updates an aligned 64-bit word of a host region, or a signal [on a GPU](crate::Job::signals_in), once every
    /// earlier put of this queue to that rank is in place.
    #[inline]
    pub fn signal(&mut self, signal: Place<'_>, update: Update) -> Result<()> {
        if self.store_signal(signal, update) { Ok(()) } else { self.issue_signal(signal, update, true) }
    }

    /// The same for a signal that may share a write with what follows it, or leave at the next wait.
    #[inline]
    pub(crate) fn signal_unhurried(&mut self, signal: Place<'_>, update: Update) -> Result<()> {
        if self.store_signal(signal, update) { Ok(()) } else { self.issue_signal(signal, update, false) }
    }

    #[inline(always)]
    fn store_signal(&mut self, signal: Place<'_>, update: Update) -> bool {
        let word = self.writable(signal, size_of::<u64>()).and_then(|word| word.word(0));
        word.inspect(|word| update.apply(word))
            .inspect(|_| self.count_store(signal, size_of::<u64>()))
            .is_some()
    }

    /// Lets `read` see the `len` bytes at `from` where they are, if they are mapped here. It attaches the handle.
    pub(crate) fn read_in_place(
        &mut self,
        from: Place<'_>,
        len: usize,
        read: impl FnOnce(Window<'_>) -> Result<()>,
    ) -> Result<bool> {
        from.check(&self.runtime, len)?;
        let Some((view, source)) = self.mapped(from, len) else { return Ok(false) };
        read(source)?;
        self.confirm_read(view, from, len).map(|()| true)
    }

    /// Fills `into` from the place `from`. The bytes are there after a [`flush`](Self::flush).
    #[inline]
    pub fn get(&mut self, from: Place<'_>, into: Span<'_>) -> Result<()> {
        if let (Some((view, source)), Some(target)) = (self.mapped(from, into.len), self.own(into))
            && into.region.storage().is_writable()
        {
            target.copy_from(source);
            return self.confirm_read(view, from, into.len);
        }
        self.issue_get(from, into)
    }

    /// Fills `into`, which needs no region, from the place `from`, and waits for that.
    #[inline]
    pub fn get_bytes(&mut self, from: Place<'_>, into: &mut [u8]) -> Result<()> {
        if let Some((view, source)) = self.mapped(from, into.len()) {
            source.read(into);
            return self.confirm_read(view, from, into.len());
        }
        self.fetch(from, into)
    }

    /// Makes later puts, atomics and signals to each rank land after the earlier ones to that rank. It does not wait.
    #[inline]
    pub fn fence(&mut self) {
        fence(Ordering::Release);
        for pending in &mut self.pending {
            pending.fence_due |= pending.fenced < pending.last;
            pending.fenced = pending.last;
        }
    }

    /// Waits until every earlier operation is complete: puts are in their targets' memory, and gets in ours.
    ///
    /// If a rank was lost with work outstanding, that is reported once, after the work for the other ranks
    /// is complete. The queue can then go on being used.
    #[inline]
    pub fn flush(&mut self) -> Result<()> {
        self.complete(Completion::Remote, None)
    }

    /// Like [`flush`](Self::flush), but gives up after `timeout`. The operations go on.
    pub fn flush_timeout(&mut self, timeout: Duration) -> Result<()> {
        self.complete(Completion::Remote, Some(timeout))
    }

    /// Like [`flush`](Self::flush), for the operations on one rank. Those on others go on.
    pub fn flush_rank(&mut self, rank: usize) -> Result<()> {
        self.runtime.check_process()?;
        self.runtime.check_rank(rank)?;
        fence(Ordering::SeqCst);
        let Ok(index) = self.find(rank) else { return Ok(()) };
        let pending = self.pending.remove(index);
        self.wait_for_operation(pending, pending.last)
    }

    /// Waits only until the sources of earlier puts may be written again.
    #[inline]
    pub fn flush_local(&mut self) -> Result<()> {
        self.complete(Completion::Local, self.deadline.map(Deadline::left))
    }

    /// Marks this point, so that the operations before it can be waited for while later ones go on.
    pub fn ticket(&mut self) -> Ticket {
        fence(Ordering::SeqCst);
        if !self.runtime.is_inherited() {
            self.request_completion(Completion::Remote);
        }
        let own = self
            .own_worker
            .as_ref()
            .map(|own| (Arc::clone(&own.progress), self.points(Via::OwnWorker).collect()));
        Ticket::new(&self.runtime, self.points(Via::DefaultWorker).collect(), own)
    }

    #[inline]
    fn complete(&mut self, completion: Completion, limit: Option<Duration>) -> Result<()> {
        if completion == Completion::Remote {
            // Stores to shared memory are in place only once they have left this core.
            fence(Ordering::SeqCst);
        }
        if self.pending.is_empty() { Ok(()) } else { self.wait_for_pending(completion, limit) }
    }

    /// The span's bytes, if they are sound and in host memory.
    #[inline(always)]
    fn own<'a>(&self, span: Span<'a>) -> Option<Window<'a>> {
        let window = span.region.storage().window()?.part(span.offset, span.len)?;
        Arc::ptr_eq(span.region.runtime(), &self.runtime).then_some(window)
    }

    /// The `len` bytes at `place`, if they are sound and mapped here.
    #[inline(always)]
    fn mapped<'a>(&self, place: Place<'a>, len: usize) -> Option<(&'a SharedView, Window<'a>)> {
        self.mapped_if(place, len, Attachment::is_imported)
    }

    /// The same, unless they are read-only.
    #[inline(always)]
    fn mapped_to_write<'a>(&self, place: Place<'a>, len: usize) -> Option<(&'a SharedView, Window<'a>)> {
        self.mapped_if(place, len, Attachment::takes_writes)
    }

    #[inline(always)]
    fn mapped_if<'a>(
        &self,
        place: Place<'a>,
        len: usize,
        is_allowed: impl Fn(&Attachment) -> bool,
    ) -> Option<(&'a SharedView, Window<'a>)> {
        let attachment = place.handle.attached()?;
        let view = attachment.view()?;
        let window = view.window().part(place.offset, len)?;
        let is_open = is_allowed(attachment) && view.generation().is_live();
        (is_open && place.handle.is_of(&self.runtime)).then_some((view, window))
    }

    /// The same, provided that a store there cannot overtake anything.
    #[inline(always)]
    pub(crate) fn writable<'a>(&self, place: Place<'a>, len: usize) -> Option<Window<'a>> {
        let (_, window) = self.mapped_to_write(place, len)?;
        self.is_clear(place.handle.rank()).then_some(window)
    }

    #[inline]
    fn is_clear(&self, rank: usize) -> bool {
        self.pending.is_empty() || self.find(rank).is_err()
    }

    #[inline]
    fn confirm_read(&mut self, view: &SharedView, from: Place<'_>, len: usize) -> Result<()> {
        self.count_access(from, len);
        self.check_was_live(view, from)
    }

    #[inline]
    fn check_was_live(&self, view: &SharedView, from: Place<'_>) -> Result<()> {
        match from.handle.attached() {
            Some(attachment) if !view.generation().was_live() => {
                Err(attachment.why_closed(&self.runtime.progress.peek()))
            }
            _ => Ok(()),
        }
    }

    /// Counts a write that was done by stores, and wakes whoever waits for it.
    #[inline(always)]
    pub(crate) fn count_store(&mut self, place: Place<'_>, len: usize) {
        place.handle.wake();
        self.count_access(place, len);
    }

    #[inline(always)]
    fn count_access(&mut self, place: Place<'_>, len: usize) {
        if !self.stores.try_add(place.handle.rank(), len) {
            self.count_first_store(place.handle.rank(), len);
        }
    }

    #[cold]
    #[inline(never)]
    fn count_first_store(&mut self, rank: usize, len: usize) {
        let mut ledger = self.runtime.stores.lock();
        ledger.close(&self.stores);
        self.stores = ledger.open(rank);
        self.stores.try_add(rank, len);
    }

    /// Notes a rank's entry where [`Self::find`] has said.
    #[inline(always)]
    fn keep(&mut self, index: Result<usize, usize>, pending: Pending) {
        match index {
            Ok(index) => self.pending[index] = pending,
            Err(index) => self.pending.insert(index, pending),
        }
    }

    #[inline(always)]
    fn find(&self, rank: usize) -> Result<usize, usize> {
        match self.pending[..] {
            [] => Err(0),
            [only] if only.rank == rank => Ok(0),
            _ => self.pending.binary_search_by_key(&rank, |pending| pending.rank),
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.runtime.is_inherited() {
            return std::mem::forget((self.own_worker.take(), self.spare.take()));
        }
        self.runtime.stores.lock().close(&self.stores);
        if let Some(worker) = self.own_worker.take() {
            self.runtime.dedicated.give_back(*worker);
        }
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Queue").field("rank", &self.runtime.directory.rank()).finish_non_exhaustive()
    }
}
