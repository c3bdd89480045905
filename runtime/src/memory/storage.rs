//! A stretch of host or GPU memory, with whatever keeps it alive and lets a NIC reach it.

#![allow(unsafe_code)]

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use persica_kernel_shim::Window;
use persica_kernel_shim::cuda::{DeviceMemory, PinnedMemory};
use persica_kernel_shim::verbs::{self, Device, Options, Registration};

use super::keys::{Keys, Pieces};
use super::{GpuFacts, SharedPages};
use crate::transport::verbs::nic::Rails;

/// Keeps memory allocated or mapped. Dropping the last one may call CUDA.
pub(crate) type Owner = Arc<dyn Any + Send + Sync>;

/// Memory is registered on all of a rank's rails or on none, since any of them can be a link's first.
struct Registered {
    local: Keys,
    remote: Keys,
    _registrations: Vec<Registration>,
}

pub(crate) struct Storage {
    address: u64,
    len: usize,
    /// The GPU that holds the memory, or that has it mapped.
    gpu: Option<usize>,
    pub(crate) facts: Option<GpuFacts>,
    /// For a set of signals in host memory: how many waits for their next round there have been, from host and GPU.
    pub(crate) rounds: AtomicU64,
    // Before the owners, so that the NIC lets go of the memory before it is freed.
    registered: Option<Registered>,
    shared: Option<SharedPages>,
    owner: Option<Owner>,
}

impl Storage {
    /// The caller's own memory.
    ///
    /// # Safety
    /// The bytes are valid for as long as the storage lives, and no Rust reference to them is in use.
    pub(crate) unsafe fn borrowed(address: u64, len: usize, gpu: Option<usize>) -> Self {
        let rounds = AtomicU64::new(0);
        Self { address, len, gpu, facts: None, rounds, registered: None, shared: None, owner: None }
    }

    pub(crate) fn owned_by(self, owner: impl Any + Send + Sync) -> Self {
        Self { owner: Some(Arc::new(owner)), ..self }
    }

    /// Leaves the memory allocated until the process ends. Its registration still goes with the storage.
    pub(crate) fn never_free(&self) {
        std::mem::forget(self.owner.clone());
    }

    pub(crate) fn shared(pages: SharedPages) -> Self {
        let window = pages.view().window();
        // SAFETY: the storage owns the mapping.
        let storage = unsafe { Self::borrowed(window.address(), window.len(), None) };
        Self { shared: Some(pages), ..storage }
    }

    pub(crate) fn vector(mut bytes: Vec<u8>) -> Self {
        let address = bytes.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: the storage owns the vector, whose buffer does not move with it and is never borrowed.
        unsafe { Self::borrowed(address, bytes.len(), None) }.owned_by(bytes)
    }

    /// At most `len` bytes of `memory`, from `offset`.
    pub(crate) fn pinned(memory: &Arc<PinnedMemory>, offset: usize, len: usize) -> Self {
        let window = memory.window().skip(offset).take(len);
        // SAFETY: the storage keeps the allocation alive.
        unsafe { Self::borrowed(window.address(), window.len(), None) }.owned_by(Arc::clone(memory))
    }

    pub(crate) fn device(memory: DeviceMemory, gpu: usize, len: usize) -> Self {
        // SAFETY: the storage owns the allocation.
        unsafe { Self::borrowed(memory.address(), len, Some(gpu)) }.owned_by(memory)
    }

    /// Registers by address: host memory, or GPU memory through nvidia-peermem.
    pub(crate) fn register(&mut self, rails: &Rails, options: impl Into<Options>) -> verbs::Result<()> {
        let options = options.into();
        // SAFETY: the registrations are dropped before the memory.
        self.register_with(rails, |device, address, len| unsafe {
            Registration::new(device, address, len, options)
        })
    }

    /// Calls `register` with each rail's device, for the address and length of each piece.
    pub(crate) fn register_with(
        &mut self,
        rails: &Rails,
        register: impl Fn(&Arc<Device>, u64, usize) -> verbs::Result<Registration>,
    ) -> verbs::Result<()> {
        // Not every NIC registers an empty range.
        let (pieces, mut all) =
            (Pieces::new(self.address, self.len.max(1), rails.max_registration()), vec![]);
        for (address, len) in pieces.iter() {
            for nic in rails.iter() {
                all.push(register(&nic.device, address, len)?);
            }
        }
        let keys =
            |key: fn(&Registration) -> u32| Keys::new(pieces, rails.len(), all.iter().map(key).collect());
        let (local, remote) = (keys(Registration::lkey), keys(Registration::rkey));
        self.registered = Some(Registered { local, remote, _registrations: all });
        Ok(())
    }

    pub(crate) fn deregister(&mut self) {
        self.registered = None;
    }

    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn on_gpu(&self) -> bool {
        self.gpu.is_some()
    }

    #[inline]
    pub(crate) fn gpu(&self) -> Option<usize> {
        self.gpu
    }

    /// Whether it is a set of signals in GPU memory.
    pub(crate) fn is_gpu_signals(&self) -> bool {
        self.facts.as_ref().is_some_and(|facts| facts.is_signals)
    }

    /// The caller's own memory has none.
    pub(crate) fn owner(&self) -> Option<Owner> {
        self.owner.clone()
    }

    /// The bytes, unless they are on a GPU.
    #[inline]
    pub(crate) fn window(&self) -> Option<Window<'_>> {
        let start = std::ptr::with_exposed_provenance_mut(self.address as usize);
        // SAFETY: every constructor vouches for host memory for as long as `self` lives.
        (!self.on_gpu()).then(|| unsafe { Window::from_raw(start, self.len) })
    }

    pub(crate) fn pages(&self) -> Option<&SharedPages> {
        self.shared.as_ref()
    }

    #[inline]
    pub(crate) fn is_registered(&self) -> bool {
        self.registered.is_some()
    }

    /// The key for our own work requests on a rail, and for how many bytes from `address` it holds.
    #[inline]
    pub(crate) fn local_key(&self, rail: usize, address: u64) -> Option<(u32, usize)> {
        self.registered.as_ref()?.local.at(rail, address)
    }

    pub(crate) fn remote_keys(&self) -> Option<&Keys> {
        self.registered.as_ref().map(|registered| &registered.remote)
    }
}
