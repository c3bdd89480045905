//! How bytes travel between two regions, and why.

use std::fmt;

use crate::Transport;

/// What moves the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mechanism {
    /// This rank's own loads and stores, on a mapping of the peer's memory.
    SharedMemory,
    /// This rank's GPU, on a mapping of the peer's GPU memory.
    CudaIpc,
    /// The NICs, straight between the two regions. With GPU memory, this is GPUDirect RDMA.
    Rdma,
    /// The two ranks' runtimes, between regions of host memory.
    Relayed,
    /// At least one side's GPU memory passes through pinned host memory.
    Staged,
}

/// The way between a local region and a handle, from [`Handle::path`](crate::Handle::path).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Path {
    /// The transport between the two ranks.
    pub transport: Transport,
    /// What moves the bytes.
    pub mechanism: Mechanism,
    /// How this path came about, or why there is no better one. It is for people, and may change.
    pub reason: String,
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SharedMemory => "shared-memory",
            Self::CudaIpc => "cuda-ipc",
            Self::Rdma => "rdma",
            Self::Relayed => "relayed",
            Self::Staged => "staged",
        })
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} over {} ({})", self.mechanism, self.transport, self.reason)
    }
}
