//! The loops of `bench.cu`: what each is given, and how many threads run it.

use std::ffi::CStr;
use std::sync::Arc;

use persica::twin;
use persica_kernel_shim::cuda::{self, Gpu, Kernel, Module};

pub(crate) const PTX: &str = include_str!("../kernels/bench.ptx");

/// The launch bound in `bench.cu`. While they wait, these threads share the runtime's copies.
pub(crate) const THREADS: u32 = 256;

/// A thread moves a message of up to this many bytes in less time than a block's barriers take.
const LONGEST_BY_THREAD: u64 = 64;

const WARP: u64 = 32;

/// The most that a thread moves with one load and one store.
const WIDEST_ACCESS: u64 = 16;

/// All are fetched before any runs, since loading a kernel may wait for one that is running.
pub(crate) struct Kernels {
    rally_by_thread: Kernel,
    rally_by_block: Kernel,
    window_by_threads: Kernel,
    window_by_blocks: Kernel,
    exchange: Kernel,
}

impl Kernels {
    pub(crate) fn load(gpu: &Arc<Gpu>) -> cuda::Result<Self> {
        let module = Module::load(gpu, PTX)?;
        let kernel = |name: &CStr| module.kernel(name);
        Ok(Self {
            rally_by_thread: kernel(c"bench_rally_by_thread")?,
            rally_by_block: kernel(c"bench_rally_by_block")?,
            window_by_threads: kernel(c"bench_window_by_threads")?,
            window_by_blocks: kernel(c"bench_window_by_blocks")?,
            exchange: kernel(c"bench_exchange")?,
        })
    }
}

pub(crate) struct Launch<'a> {
    pub(crate) kernel: &'a Kernel,
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
}

/// Whole warps, and no more of them than a message of `len` bytes has work for.
fn threads_for(len: u64) -> u32 {
    len.div_ceil(WIDEST_ACCESS).next_multiple_of(WARP).min(THREADS.into()) as u32
}

/// A kernel's parameter: the iterations from `first` up to `end`, which it leaves out.
#[repr(C)]
pub(crate) struct Batch<W> {
    pub(crate) stream: twin::Stream,
    pub(crate) first: u64,
    pub(crate) end: u64,
    pub(crate) work: W,
}

/// What a kernel repeats. Each has the layout of the struct of its name in `bench.cu`.
pub(crate) trait Work: Copy {
    fn launch<'a>(&self, kernels: &'a Kernels) -> Launch<'a>;
}

/// A put with a signal and a wait for the other side's, in that order if `serves` is 1.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Rally {
    pub(crate) from: twin::Region,
    pub(crate) to: twin::Handle,
    pub(crate) len: u64,
    pub(crate) mine: twin::Region,
    pub(crate) theirs: twin::Handle,
    pub(crate) serves: u64,
}

impl Work for Rally {
    fn launch<'a>(&self, kernels: &'a Kernels) -> Launch<'a> {
        if self.len <= LONGEST_BY_THREAD {
            Launch { kernel: &kernels.rally_by_thread, blocks: 1, threads: 1 }
        } else {
            Launch { kernel: &kernels.rally_by_block, blocks: 1, threads: threads_for(self.len) }
        }
    }
}

/// Puts or gets that are all made at once, each by a thread or by blocks of its own, and a flush.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Window {
    local: twin::Region,
    remote: twin::Handle,
    len: u64,
    stride: u64,
    slice_len: u64,
    operations: u32,
    slices: u32,
    gets: u64,
}

impl Window {
    pub(crate) fn of_one(local: twin::Region, remote: twin::Handle, len: usize, gets: bool) -> Self {
        let (len, gets) = (len as u64, gets.into());
        Self { local, remote, len, stride: 0, slice_len: len, operations: 1, slices: 1, gets }
    }

    /// `operations` is at most [`THREADS`].
    pub(crate) fn repeated(self, operations: usize, stride: usize) -> Self {
        Self { operations: operations as u32, stride: stride as u64, ..self }
    }

    /// Cuts the operations into slices if that is what it takes to give about so many `blocks` work.
    pub(crate) fn spread_over(self, blocks: u32) -> Self {
        let slices = (blocks / self.operations).max(1);
        let slice_len = self.len.div_ceil(slices.into()).max(1).next_multiple_of(WARP * WIDEST_ACCESS);
        Self { slice_len, slices: self.len.div_ceil(slice_len) as u32, ..self }
    }
}

impl Work for Window {
    fn launch<'a>(&self, kernels: &'a Kernels) -> Launch<'a> {
        if self.len <= LONGEST_BY_THREAD {
            Launch { kernel: &kernels.window_by_threads, blocks: 1, threads: self.operations }
        } else {
            let blocks = self.operations * self.slices;
            Launch { kernel: &kernels.window_by_blocks, blocks, threads: threads_for(self.len) }
        }
    }
}

/// A start of the chain whose turn it is, and a wait for the next round of signals.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Exchange {
    pub(crate) chains: [twin::Chain; 2],
    pub(crate) arrived: twin::Region,
}

impl Work for Exchange {
    fn launch<'a>(&self, kernels: &'a Kernels) -> Launch<'a> {
        Launch { kernel: &kernels.exchange, blocks: 1, threads: THREADS }
    }
}
