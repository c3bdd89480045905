//! A stretch of host or GPU memory, with whatever keeps it alive and lets a NIC reach it.

#![allow(unsafe_code)]

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use persica_kernel_shim::Window;
use persica_kernel_shim::cuda::{DeviceMemory, PinnedMemory};

use super::{Export, GpuFacts, RegionLock, Registration, SharedPages, Sharing};

/// Keeps memory allocated or mapped. Dropping the last one may call CUDA.
pub(crate) type Owner = Arc<dyn Any + Send + Sync>;

/// Who may write memory through Persica.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Writers {
    AnyRank,
    /// Only calls that name its region, and none through a handle.
    Owner,
    /// Its pages may be read-only.
    Nobody,
}

pub(crate) struct Storage {
    address: u64,
    len: usize,
    /// The GPU that holds the memory, or that has it mapped.
    gpu: Option<usize>,
    pub(crate) writers: Writers,
    pub(crate) facts: Option<GpuFacts>,
    /// For a set of signals in host memory: how many waits for their next round there have been, from host and GPU.
    pub(crate) rounds: AtomicU64,
    // Before the owners, so that the NIC lets go of the memory before it is freed.
    registration: Option<Registration>,
    shared: Option<SharedPages>,
    owner: Option<Owner>,
}

impl Storage {
    /// The caller's own memory.
    ///
    /// # Safety
    /// The bytes are valid for as long as the storage lives, and no Rust reference to them is in use.
    pub(crate) unsafe fn borrowed(address: u64, len: usize, gpu: Option<usize>) -> Self {
        let (rounds, writers) = (AtomicU64::new(0), Writers::AnyRank);
        Self {
            address,
            len,
            gpu,
            writers,
            facts: None,
            rounds,
            registration: None,
            shared: None,
            owner: None,
        }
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

    /// # Safety
    /// As for [`SharedPages::of_static`].
    pub(crate) unsafe fn shared_static(variables: Window<'_>) -> std::io::Result<Self> {
        // SAFETY: the caller's promise, by which they also outlive the storage.
        let (pages, storage) = unsafe {
            (SharedPages::of_static(variables)?, Self::borrowed(variables.address(), variables.len(), None))
        };
        Ok(Self { shared: Some(pages), ..storage })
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

    pub(crate) fn set_registration(&mut self, registration: Registration) {
        self.registration = Some(registration);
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

    /// Whether this rank's own calls may write it.
    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        self.writers != Writers::Nobody
    }

    /// Whether operations through a handle may only read it.
    #[inline]
    pub(crate) fn is_read_only(&self) -> bool {
        self.writers != Writers::AnyRank
    }

    /// Whether data on a GPU may be used again or unmapped after its drop, with no wait for running kernels.
    pub(crate) fn can_vanish_under_a_kernel(&self) -> bool {
        let is_chunks =
            |facts: &GpuFacts| matches!(facts.export, Ok((Export { sharing: Sharing::Chunks(_), .. }, _)));
        self.facts
            .as_ref()
            .is_some_and(|facts| !facts.is_signals && (self.owner().is_none() || is_chunks(facts)))
    }

    /// Whether it is a set of signals in GPU memory.
    pub(crate) fn is_gpu_signals(&self) -> bool {
        self.facts.as_ref().is_some_and(|facts| facts.is_signals)
    }

    /// Whether it is the caller's own memory.
    pub(crate) fn is_borrowed(&self) -> bool {
        self.owner.is_none() && self.shared.is_none()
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

    /// Only memory that others map has one. All else is combined by the worker alone.
    pub(crate) fn lock(&self) -> Option<RegionLock<'_>> {
        Some(self.pages()?.view().lock())
    }

    #[inline]
    pub(crate) fn is_registered(&self) -> bool {
        self.registration.is_some()
    }

    /// For the transport that made it.
    #[inline]
    pub(crate) fn registration(&self) -> Option<&(dyn Any + Send + Sync)> {
        self.registration.as_deref()
    }
}
