//! A stretch of host or GPU memory, with whatever keeps it alive and lets a NIC reach it.

#![allow(unsafe_code)]

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use persica_kernel_shim::Window;
use persica_kernel_shim::cuda::{DeviceMemory, IpcMapping, PinnedMemory};
use persica_kernel_shim::verbs::{self, Access, Device, Registration};
use serde::{Deserialize, Serialize};

use super::SharedPages;
use super::keys::{Keys, Pieces};
use crate::transport::verbs::nic::Rails;

/// How another process on this host reaches GPU memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct IpcExport {
    pub(crate) handle: Vec<u8>,
    pub(crate) offset: u64,
    /// A process cannot open its own handle, so ranks that share one use `address` instead.
    pub(crate) process: u64,
    pub(crate) address: u64,
    pub(crate) ordinal: usize,
}

/// What was found out about GPU memory when it became a region.
pub(crate) struct GpuFacts {
    /// Whether a running kernel may miss what the NIC wrote until the NIC has read from the GPU.
    pub(crate) needs_flush: bool,
    pub(crate) ipc: Result<IpcExport, String>,
    /// How it was registered with the NIC, or why not.
    pub(crate) registered: String,
}

/// Memory is registered on all of a rank's rails or on none, since any of them can be a link's first.
struct Registered {
    local: Keys,
    remote: Keys,
    _registrations: Vec<Registration>,
}

pub(crate) struct Storage {
    address: u64,
    len: usize,
    on_gpu: bool,
    pub(crate) facts: Option<GpuFacts>,
    /// For a set of signals: how many waits for their next round there have been, from host and GPU.
    pub(crate) rounds: AtomicU64,
    // Before the owners, so that the NIC lets go of the memory before it is freed.
    registered: Option<Registered>,
    shared: Option<SharedPages>,
    _owner: Option<Arc<dyn Any + Send + Sync>>,
}

impl Storage {
    /// The caller's own memory.
    ///
    /// # Safety
    /// The bytes are valid for as long as the storage lives, and no Rust reference to them is in use.
    pub(crate) unsafe fn borrowed(address: u64, len: usize, on_gpu: bool) -> Self {
        let rounds = AtomicU64::new(0);
        Self { address, len, on_gpu, facts: None, rounds, registered: None, shared: None, _owner: None }
    }

    pub(crate) fn owned_by(self, owner: impl Any + Send + Sync) -> Self {
        Self { _owner: Some(Arc::new(owner)), ..self }
    }

    /// Leaves the memory allocated until the process ends. Its registration still goes with the storage.
    pub(crate) fn never_free(&self) {
        std::mem::forget(self._owner.clone());
    }

    pub(crate) fn shared(pages: SharedPages) -> Self {
        let window = pages.view().window();
        // SAFETY: the storage owns the mapping.
        let storage = unsafe { Self::borrowed(window.address(), window.len(), false) };
        Self { shared: Some(pages), ..storage }
    }

    pub(crate) fn vector(mut bytes: Vec<u8>) -> Self {
        let address = bytes.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: the storage owns the vector, whose buffer does not move with it and is never borrowed.
        unsafe { Self::borrowed(address, bytes.len(), false) }.owned_by(bytes)
    }

    /// At most `len` bytes of `memory`, from `offset`.
    pub(crate) fn pinned(memory: &Arc<PinnedMemory>, offset: usize, len: usize) -> Self {
        let window = memory.window().skip(offset).take(len);
        // SAFETY: the storage keeps the allocation alive.
        unsafe { Self::borrowed(window.address(), window.len(), false) }.owned_by(Arc::clone(memory))
    }

    pub(crate) fn device(memory: DeviceMemory, len: usize) -> Self {
        // SAFETY: the storage owns the allocation.
        unsafe { Self::borrowed(memory.address(), len, true) }.owned_by(memory)
    }

    /// Another rank's GPU memory: through `mapping`, or at its own address if it is in this process.
    pub(crate) fn imported(export: &IpcExport, mapping: Option<IpcMapping>, len: usize) -> Self {
        let address = mapping.as_ref().map_or(export.address, |mapping| mapping.address() + export.offset);
        // SAFETY: the owner frees the memory only after this rank has dropped the storage and said so.
        unsafe { Self::borrowed(address, len, true) }.owned_by(mapping)
    }

    /// Registers by address: host memory, or GPU memory through nvidia-peermem.
    pub(crate) fn register(&mut self, rails: &Rails, access: Access) -> verbs::Result<()> {
        // SAFETY: the registrations are dropped before the memory.
        self.register_with(rails, |device, address, len| unsafe {
            Registration::new(device, address, len, access)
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
        self.on_gpu
    }

    /// The bytes, unless they are on a GPU.
    #[inline]
    pub(crate) fn window(&self) -> Option<Window<'_>> {
        let start = std::ptr::with_exposed_provenance_mut(self.address as usize);
        // SAFETY: every constructor vouches for host memory for as long as `self` lives.
        (!self.on_gpu).then(|| unsafe { Window::from_raw(start, self.len) })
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
