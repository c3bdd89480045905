//! What is found out about GPU memory when it becomes a region.

use std::os::fd::OwnedFd;

use serde::{Deserialize, Serialize};

pub(crate) struct GpuFacts {
    pub(crate) flush: Flush,
    /// How other GPUs of this host reach it, with the descriptors of its chunks, or why they do not.
    pub(crate) export: Result<(Export, Vec<OwnedFd>), String>,
    /// How it was registered with the NIC, or why not.
    pub(crate) registered: String,
    /// Whether it is a set of signals.
    pub(crate) is_signals: bool,
}

/// When a NIC has to read from the GPU before kernels are sure to see what it has written there.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Flush {
    Never,
    /// Unless the kernel hears of the data by a later write to the same GPU.
    BeforeHostWrites,
    Always,
}

/// How another rank of this host reaches GPU memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Export {
    pub(crate) sharing: Sharing,
    /// Of the first byte, in what is shared.
    pub(crate) offset: u64,
    /// A process cannot open its own handle, so ranks that share one use `address` instead.
    pub(crate) process: u64,
    pub(crate) address: u64,
    /// The UUID of the GPU that holds it.
    pub(crate) gpu: [u8; 16],
    /// Whether the program may use it for something else as soon as its region has been dropped.
    pub(crate) is_callers: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Sharing {
    /// By this CUDA IPC handle.
    Ipc(Vec<u8>),
    /// By a descriptor for each chunk of memory from `cuMemMap`. These are their lengths.
    Chunks(Vec<usize>),
}
