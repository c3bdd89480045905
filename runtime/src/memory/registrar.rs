//! How memory is made known to a rank's NICs. What a transport keeps for that is opaque here.

use std::any::Any;
use std::fmt::Display;

use persica_kernel_shim::cuda::Gpu;

use super::Storage;

/// Whatever a transport needs to reach a [`Storage`]. Dropping it revokes the NICs' access.
pub(crate) type Registration = Box<dyn Any + Send + Sync>;

/// What memory is used for, which decides the rights and the ordering that it is registered with.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Usage {
    /// Only this rank's own requests.
    Local,
    /// Peers' reads and writes too.
    Data,
    /// Host memory that is only read, by this rank and by peers. Its pages need not be writable.
    Constant,
    /// Signals, which must land after the data that was written before them.
    Signals,
}

/// A rank's NICs, which it shows as their names.
pub(crate) trait Registrar: Display {
    /// The error says why not, and what to do.
    fn register_host(&self, storage: &mut Storage, usage: Usage) -> Result<(), String>;

    /// Says how the NICs reach the memory, or why they do not.
    fn register_gpu(&self, storage: &mut Storage, gpu: &Gpu, usage: Usage) -> Result<&'static str, String>;
}
