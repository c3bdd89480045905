//! The CUDA driver, opened at run time. Its absence is an error, never a panic.
//!
//! A call that needs a context borrows the GPU's primary one, which the CUDA runtime also uses, and
//! leaves the calling thread's current context as it was. No call spoils a graph that another stream
//! is capturing.

mod current;
mod device;
mod driver;
mod gpu;
mod graph;
mod kernel;
mod mapped;
mod memory;
mod pointer;
mod stream;
#[cfg(test)]
mod tests;
mod visible;

pub use current::{current_ordinal, ordinal_of_stream};
pub use device::{Properties, Uuid, can_access_peer, has_native_atomics, ordinal_of_uuid, properties};
#[doc(hidden)]
pub use driver::{Declared, Symbol, check};
pub use driver::{Error, Result, call, device_count, driver_version, is_initialised};
pub use gpu::{DmabufMapping, Gpu};
pub use graph::Graph;
pub use kernel::{Kernel, Module};
pub use mapped::{Chunk, MappedMemory};
pub use memory::{DeviceMemory, IPC_BLOCK, IpcHandle, IpcMapping, PinnedMemory};
pub use pointer::{Pointer, ordinal_of_address};
pub use stream::{Event, Stream};
pub use visible::visible_pci_addresses;
