//! A reliable, connectionless endpoint with its completion queue and address vector.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::sys::*;
use super::{Domain, Error, Object, Result};
use crate::process::without_signals;

/// No provider's address is longer.
const MAX_NAME: usize = 256;

/// How many completions one poll takes.
const BATCH: usize = 32;

/// An endpoint closes once no request has ended for the first time, or after the second.
const QUIET_FOR: Duration = Duration::from_millis(1);
const LONGEST_DRAIN: Duration = Duration::from_millis(100);

/// An entry of an endpoint's address vector.
#[derive(Clone, Copy)]
pub struct Peer(u64);

/// Bytes of this process, for a request.
#[derive(Clone, Copy)]
pub struct Local {
    pub(super) address: u64,
    pub(super) len: usize,
    pub(super) descriptor: *mut c_void,
}

impl Local {
    /// Host memory, for a provider that does not need it registered.
    #[inline]
    pub fn unregistered(address: u64, len: usize) -> Self {
        Self { address, len, descriptor: ptr::null_mut() }
    }
}

/// A byte of a peer's registered memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Remote {
    /// An address or an offset, as the provider has it.
    pub address: u64,
    /// The key of its registration.
    pub key: u64,
}

/// What a request does with its local bytes.
#[derive(Clone, Copy)]
pub enum Operation {
    /// Takes a message from any peer.
    Receive,
    /// Completes once the bytes may be used again.
    Send(Peer),
    /// Completes once they are in the peer's memory.
    Write(Peer, Remote),
    /// Completes once they are in ours.
    Read(Peer, Remote),
}

struct Objects {
    // In the order in which they have to close.
    endpoint: Object<fid_ep>,
    addresses: Object<fid_av>,
    completions: Object<fid_cq>,
    domain: Arc<Domain>,
}

/// An endpoint, as far as registering memory needs it. It keeps the endpoint open.
#[derive(Clone)]
pub struct Binding(Arc<Objects>);

impl Binding {
    fn domain(&self) -> &Arc<Domain> {
        &self.0.domain
    }

    pub(super) fn object(&self) -> &Object<fid_ep> {
        &self.0.endpoint
    }
}

/// What libfabric knows a request by. The provider may use the first field until the request completes.
#[repr(C)]
struct Context<T> {
    scratch: fi_context2,
    cargo: Option<T>,
}

/// Each request carries a `T`, which keeps its memory alive. It comes back with the completion, and is otherwise
/// dropped with the endpoint: libfabric has no way to take back a request.
pub struct Endpoint<T> {
    binding: ManuallyDrop<Binding>,
    /// It never outgrows its first capacity, and is reached only by pointers. Those of `idle` are not with the provider.
    contexts: ManuallyDrop<Vec<Context<T>>>,
    idle: Vec<NonNull<Context<T>>>,
    depth: usize,
    wait_descriptor: Option<c_int>,
    reaches_gpus: Result<()>,
}

// SAFETY: it owns the contexts.
unsafe impl<T: Send> Send for Endpoint<T> {}

impl<T> Endpoint<T> {
    /// Opens one for about so many peers, with room for `depth` requests of all kinds.
    pub fn open(domain: &Arc<Domain>, peers: usize, depth: usize) -> Result<Self> {
        without_signals(|| {
            let (completions, wait_descriptor) = open_completions(domain, depth)?;
            let (library, parent, info) =
                (domain.library(), domain.domain.as_ptr(), domain.offer.info.as_ptr());
            let mut table = fi_av_attr { count: peers, ..fi_av_attr::default() };
            // SAFETY: the domain is open, and `Objects` keeps it so.
            let objects = unsafe {
                let calls = &*(*parent).ops;
                let addresses = Object::open(|out| (calls.av_open)(parent, &mut table, out, ptr::null_mut()))
                    .map_err(|code| library.error("open an address vector", code))?;
                let endpoint = Object::open(|out| (calls.endpoint)(parent, info, out, ptr::null_mut()))
                    .map_err(|code| library.error("open an endpoint", code))?;
                Objects { endpoint, addresses, completions, domain: Arc::clone(domain) }
            };
            let Objects { endpoint, addresses, completions, .. } = &objects;
            library.check("bind an address vector", endpoint.bind(addresses, 0))?;
            library.check("bind a completion queue", endpoint.bind(completions, FI_SEND | FI_RECV))?;
            let reaches_gpus = objects.forbid_cuda_calls();
            library.check("enable an endpoint", endpoint.enable())?;
            let binding = ManuallyDrop::new(Binding(Arc::new(objects)));
            let (contexts, idle) = (ManuallyDrop::new(Vec::with_capacity(depth)), Vec::with_capacity(depth));
            Ok(Self { binding, contexts, idle, depth, wait_descriptor, reaches_gpus })
        })
    }

    /// For registering memory, if the provider ties that to an endpoint.
    pub fn binding(&self) -> Option<&Binding> {
        self.binding.domain().terms().ties_memory_to_endpoint.then_some(&self.binding)
    }

    /// Whether the provider moves GPU memory with no call to CUDA, which could wait for a kernel that waits for it.
    pub fn reaches_gpus(&self) -> Result<()> {
        self.reaches_gpus.clone()
    }

    /// What peers [insert](Self::insert) to reach it.
    pub fn name(&self) -> Result<Vec<u8>> {
        let (endpoint, mut name, mut len) = (self.binding.object(), vec![0; MAX_NAME], MAX_NAME);
        // SAFETY: the endpoint is open, and the name has room for `len` bytes.
        let code = unsafe {
            ((*(*endpoint.as_ptr()).cm).getname)(endpoint.fid(), name.as_mut_ptr().cast(), &mut len)
        };
        self.binding.domain().library().check("find an endpoint's address", code)?;
        name.truncate(len);
        Ok(name)
    }

    /// Makes another endpoint of the same provider known.
    pub fn insert(&mut self, name: &[u8]) -> Result<Peer> {
        const ACTION: &str = "take the peer's address";
        // The provider reads as many bytes as its format has, or up to a zero.
        let mut padded = [0_u64; MAX_NAME / 8 + 1];
        if name.len() > MAX_NAME {
            return Err(Error::new(ACTION, "it is too long"));
        }
        let (table, mut peer) = (self.binding.0.addresses.as_ptr(), FI_ADDR_UNSPEC);
        // SAFETY: the name fits, and the address vector is open.
        let count = unsafe {
            ptr::copy_nonoverlapping(name.as_ptr(), padded.as_mut_ptr().cast(), name.len());
            ((*(*table).ops).insert)(table, padded.as_ptr().cast(), 1, &mut peer, 0, ptr::null_mut())
        };
        match count {
            1 => Ok(Peer(peer)),
            ..=-1 => Err(self.binding.domain().library().error(ACTION, count)),
            _ => Err(Error::new(ACTION, "the provider refuses it")),
        }
    }

    /// Sends a copy of a message that is short enough, with no completion. False if there is no room.
    #[inline]
    pub fn inject(&mut self, message: &[u8], to: Peer) -> Result<bool> {
        let endpoint = self.binding.object().as_ptr();
        // SAFETY: the endpoint is open, and the provider is done with the bytes when it returns.
        self.is_posted(unsafe {
            ((*(*endpoint).msg).inject)(endpoint, message.as_ptr().cast(), message.len(), to.0)
        })
    }

    /// Starts a request. If that fails the cargo comes back, with no error if there is just no room.
    ///
    /// # Safety
    /// The local bytes and their registration stay valid for as long as `cargo` exists, and no Rust reference to them
    /// is in use. They are registered if the provider needs that.
    #[inline]
    pub unsafe fn post(
        &mut self,
        operation: Operation,
        local: Local,
        cargo: T,
    ) -> std::result::Result<(), (T, Option<Error>)> {
        let Some(context) = self.idle.pop().or_else(|| self.add_context()) else { return Err((cargo, None)) };
        // SAFETY: the caller vouches for the bytes, and the context is left alone until the request completes.
        match self.is_posted(unsafe { self.binding.0.post(operation, local, context.as_ptr().cast()) }) {
            Ok(true) => {
                // SAFETY: the provider uses only the context's other field, and completions are read through `self`.
                unsafe { (*context.as_ptr()).cargo = Some(cargo) };
                Ok(())
            }
            refused => {
                self.idle.push(context);
                Err((cargo, refused.err()))
            }
        }
    }

    #[cold]
    fn add_context(&mut self) -> Option<NonNull<Context<T>>> {
        // The completion queue has no room for more.
        if self.contexts.len() == self.depth {
            return None;
        }
        self.contexts.push(Context { scratch: fi_context2::default(), cargo: None });
        NonNull::new(self.contexts.as_mut_ptr().wrapping_add(self.contexts.len() - 1))
    }

    fn contexts(&self) -> impl Iterator<Item = NonNull<Context<T>>> + use<T> {
        let first = self.contexts.as_ptr().cast_mut();
        (0..self.contexts.len()).filter_map(move |index| NonNull::new(first.wrapping_add(index)))
    }

    #[inline]
    fn is_posted(&self, code: isize) -> Result<bool> {
        match code as c_int {
            0 => Ok(true),
            code if code == -FI_EAGAIN => Ok(false),
            code => Err(self.binding.domain().library().error("post a request", code)),
        }
    }

    /// Lets the provider work, and hands over the cargo of some requests that have ended: each with the length of a
    /// received message, or with its error.
    #[inline]
    pub fn poll(&mut self, mut ended: impl FnMut(T, Result<usize>)) -> Result<()> {
        let queue = self.binding.0.completions.as_ptr();
        let mut entries = [MaybeUninit::<fi_cq_msg_entry>::uninit(); BATCH];
        // SAFETY: the queue is open, and has entries of this format.
        match unsafe { ((*(*queue).ops).read)(queue, entries.as_mut_ptr().cast(), BATCH) } as c_int {
            code if code == -FI_EAGAIN || code == -FI_EINTR => Ok(()),
            code if code == -FI_EAVAIL => self.take_failure(ended),
            code @ ..0 => Err(self.binding.domain().library().error("read completions", code)),
            count => {
                for entry in entries.iter().take(count as usize) {
                    // SAFETY: the provider has filled in so many. A context in one is that of a request of ours.
                    unsafe {
                        let entry = entry.assume_init_ref();
                        if let Some(cargo) =
                            NonNull::new(entry.op_context).and_then(|it| self.unload(it.cast()))
                        {
                            ended(cargo, Ok(entry.len));
                        }
                    }
                }
                Ok(())
            }
        }
    }

    #[cold]
    fn take_failure(&mut self, mut ended: impl FnMut(T, Result<usize>)) -> Result<()> {
        let (queue, library) = (self.binding.0.completions.as_ptr(), self.binding.domain().library());
        let mut entry = fi_cq_err_entry::default();
        // SAFETY: the queue is open, and the entry has room for the fields of later releases.
        match unsafe { ((*(*queue).ops).readerr)(queue, &mut entry, 0) } as c_int {
            code if code == 0 || code == -FI_EAGAIN => return Ok(()),
            code @ ..0 => return Err(library.error("read a failed completion", code)),
            _ => {}
        }
        let mut error = library.error("complete a request", entry.err);
        if entry.prov_errno != 0 {
            error.cause += &format!(" (the provider's code is {})", entry.prov_errno);
        }
        // An injected message fails with no context, or with one of the provider's own.
        let context = self.contexts().find(|context| context.as_ptr().cast() == entry.op_context);
        // SAFETY: it is one of ours.
        match context.and_then(|context| unsafe { self.unload(context) }) {
            Some(cargo) => ended(cargo, Err(error)),
            None => tracing::debug!("libfabric reports a failure of no known request: {error}"),
        }
        Ok(())
    }

    /// # Safety
    /// `context` is one of this endpoint's, and the provider is done with it.
    #[inline]
    unsafe fn unload(&mut self, context: NonNull<Context<T>>) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe { (*context.as_ptr()).cargo.take() }.inspect(|_| self.idle.push(context))
    }

    /// The cargo of the requests under way.
    pub fn cargo(&self) -> impl Iterator<Item = &T> {
        // SAFETY: the provider does not touch this field.
        self.contexts().filter_map(|context| unsafe { (*context.as_ptr()).cargo.as_ref() })
    }

    /// Becomes readable when the provider has work, once [`Self::may_sleep`] has said so. Not every provider has one.
    pub fn wait_descriptor(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the completion queue owns it.
        self.wait_descriptor.map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) })
    }

    /// False if the provider has work that its descriptor would not show.
    pub fn may_sleep(&mut self) -> bool {
        let (fabric, mut queue) = (self.binding.domain().fabric.as_ptr(), self.binding.0.completions.fid());
        // SAFETY: both are open.
        self.wait_descriptor.is_none() || unsafe { ((*(*fabric).ops).trywait)(fabric, &mut queue, 1) } == 0
    }

    /// Takes what has arrived. `ofi_rxm` over verbs (1.17) crashes on a message that it meets only while closing: it
    /// posts the buffer again, to a connection that it has just freed.
    fn drain(&mut self) {
        let start = Instant::now();
        let mut last_end = start;
        loop {
            let now = Instant::now();
            let polled = self.poll(|_, _| last_end = Instant::now());
            if polled.is_err() || now - last_end > QUIET_FOR || now - start > LONGEST_DRAIN {
                return;
            }
        }
    }
}

impl<T> Drop for Endpoint<T> {
    fn drop(&mut self) {
        self.drain();
        // Registrations that are tied to the endpoint have to close before it, and hardware lets go of their memory then.
        if self.binding().is_some() {
            for context in self.contexts() {
                // SAFETY: the provider does not touch this field.
                drop(unsafe { (*context.as_ptr()).cargo.take() });
            }
        }
        // SAFETY: the binding is not used again.
        let Binding(objects) = unsafe { ManuallyDrop::take(&mut self.binding) };
        // If something else still keeps the endpoint open, the provider may go on using the contexts.
        if Arc::into_inner(objects).map(drop).is_some() {
            // SAFETY: the provider no longer knows them, and they are not used again.
            unsafe { ManuallyDrop::drop(&mut self.contexts) };
        }
    }
}

impl Objects {
    fn forbid_cuda_calls(&self) -> Result<()> {
        if !self.domain.terms().granted.gpu_memory {
            return Err(Error::new("use GPU memory", "the provider does not offer FI_HMEM"));
        }
        let (is_permitted, option) = (false, FI_OPT_CUDA_API_PERMITTED);
        // SAFETY: the endpoint is open, and the option is a `bool`.
        let code = unsafe {
            let set = (*(*self.endpoint.as_ptr()).ops).setopt;
            set(
                self.endpoint.fid(),
                FI_OPT_ENDPOINT,
                option,
                (&raw const is_permitted).cast(),
                size_of::<bool>(),
            )
        };
        self.domain.library().check("have the provider move GPU memory without calling CUDA", code)
    }

    /// # Safety
    /// The local bytes and the context are valid until the request completes.
    #[inline]
    unsafe fn post(&self, operation: Operation, mut local: Local, context: *mut c_void) -> isize {
        let (endpoint, desc) = (self.endpoint.as_ptr(), &raw mut local.descriptor);
        let bytes =
            iovec { iov_base: ptr::with_exposed_provenance_mut(local.address as usize), iov_len: local.len };
        let msg_iov = &raw const bytes;
        // SAFETY: the endpoint is open. Without the mode `FI_ASYNC_IOV`, the provider copies the lists.
        unsafe {
            match operation {
                Operation::Receive => ((*(*endpoint).msg).recv)(
                    endpoint,
                    bytes.iov_base,
                    local.len,
                    *desc,
                    FI_ADDR_UNSPEC,
                    context,
                ),
                Operation::Send(Peer(addr)) => {
                    let message = fi_msg { msg_iov, desc, iov_count: 1, addr, context, data: 0 };
                    ((*(*endpoint).msg).sendmsg)(endpoint, &message, FI_COMPLETION)
                }
                Operation::Write(Peer(addr), remote) | Operation::Read(Peer(addr), remote) => {
                    let far = fi_rma_iov { addr: remote.address, len: local.len, key: remote.key };
                    let (rma_iov, calls) = (&raw const far, &*(*endpoint).rma);
                    let request = fi_msg_rma {
                        msg_iov,
                        desc,
                        iov_count: 1,
                        addr,
                        rma_iov,
                        rma_iov_count: 1,
                        context,
                        data: 0,
                    };
                    match operation {
                        Operation::Read(..) => (calls.readmsg)(endpoint, &request, FI_COMPLETION),
                        _ => (calls.writemsg)(endpoint, &request, FI_COMPLETION | FI_DELIVERY_COMPLETE),
                    }
                }
            }
        }
    }
}

/// With a wait descriptor, if the provider has one. That of `tcp` is left out: it nests epoll sets around each socket,
/// which adds a fifth to every message's latency.
fn open_completions(domain: &Domain, size: usize) -> Result<(Object<fid_cq>, Option<c_int>)> {
    let parent = domain.domain.as_ptr();
    let open = |wait_obj: c_uint| {
        let mut attributes = fi_cq_attr { size, format: FI_CQ_FORMAT_MSG, wait_obj, ..fi_cq_attr::default() };
        // SAFETY: the domain is open, and the caller keeps it so.
        unsafe {
            Object::open(|out| ((*(*parent).ops).cq_open)(parent, &mut attributes, out, ptr::null_mut()))
        }
    };
    if !domain.terms().provider.starts_with("tcp")
        && let Ok(queue) = open(FI_WAIT_FD)
    {
        let mut descriptor: c_int = -1;
        // SAFETY: the queue is open, and its kind of wait object is an `int`.
        let code =
            unsafe { ((*(*queue.fid()).ops).control)(queue.fid(), FI_GETWAIT, (&raw mut descriptor).cast()) };
        if code == 0 && descriptor >= 0 {
            return Ok((queue, Some(descriptor)));
        }
    }
    let queue = open(FI_WAIT_NONE).map_err(|code| domain.library().error("open a completion queue", code))?;
    Ok((queue, None))
}
