//! A halo exchange by hand: pack, copy out, synchronise, send, wait, copy in, unpack.
//!
//! It is written as well as that can be: one kernel and one copy each way for all six faces, through pinned memory.

#![allow(unsafe_code)]

use persica::{Handle, Job, Memory, Queue, Region, Signals, Update};
use persica_kernel_shim::cuda::{self, Gpu, Kernel, Module, PinnedMemory, Stream};

use super::{address, pinned_region};
use crate::benchmarks::Benchmark;
use crate::grid::{BLOCKS, Face, Grid};
use crate::kernels::{PTX, THREADS};
use crate::payload::Payload;
use crate::stopwatch::Stopwatch;
use crate::{Result, cuda_failed};

/// The parameter of `bench_faces` in `bench.cu`.
#[repr(C)]
struct Faces {
    cells: u64,
    packed: u64,
    edge: u32,
    unpacks: u32,
}

pub(super) struct HaloThroughHost {
    stream: Stream,
    kernel: Kernel,
    queue: Queue,
    grid: Grid,
    /// The six faces side by side, on the GPU.
    packed: Region,
    everyone: Vec<Handle>,
    /// As much for each block's arrivals, and then for what leaves.
    boxes: Region,
    /// After the region that lies in it.
    _pinned: PinnedMemory,
    arrived: Signals,
    edge: usize,
    step: usize,
}

impl HaloThroughHost {
    pub(super) fn new(job: &Job, edge: usize) -> Result<Self> {
        let gpu = Gpu::open(job.local_gpu()?).map_err(cuda_failed)?;
        let kernel = Module::load(&gpu, PTX).and_then(|it| it.kernel(c"bench_faces")).map_err(cuda_failed)?;
        let (stream, memory) = (Stream::new(&gpu).map_err(cuda_failed)?, Memory::Gpu(gpu.ordinal()));
        let grid = Grid::new(job, memory, edge)?;
        let packed = job.alloc(Face::COUNT * edge * edge * size_of::<f64>(), memory)?;
        let arrived = job.signals(Face::COUNT)?;
        let (_pinned, boxes);
        // SAFETY: `boxes` is dropped first, here and in `Self`.
        (boxes, _pinned) = unsafe { pinned_region(job, &gpu, (BLOCKS + 1) * packed.len()) }?;
        let (everyone, queue) = (job.exchange(&boxes)?, job.queue());
        Ok(Self { stream, kernel, queue, grid, packed, everyone, boxes, _pinned, arrived, edge, step: 0 })
    }

    fn launch(&self, block: usize, unpacks: bool) -> cuda::Result<()> {
        let Self { ref grid, ref packed, edge, .. } = *self;
        let cells = address(&grid.cells, block * grid.cells.len() / BLOCKS);
        let faces = Faces { cells, packed: address(packed, 0), edge: edge as u32, unpacks: unpacks.into() };
        let blocks = ((Face::COUNT * edge * edge) as u32).div_ceil(THREADS);
        // SAFETY: that is the kernel's parameter, and `run` synchronises before either region can go.
        unsafe { self.kernel.launch(&self.stream, blocks, THREADS, &faces) }
    }

    fn exchange(&mut self) -> Result<()> {
        let (block, len, packed) = (self.step % BLOCKS, self.packed.len(), address(&self.packed, 0));
        let (inbox, outbox, face_len) = (block * len, BLOCKS * len, len / Face::COUNT);
        self.step += 1;

        self.launch(block, false).map_err(cuda_failed)?;
        // SAFETY: both ranges lie within their regions, and `run` synchronises before those can go.
        unsafe { self.stream.copy(address(&self.boxes, outbox), packed, len) }.map_err(cuda_failed)?;
        self.stream.synchronize().map_err(cuda_failed)?;

        for face in Face::all() {
            let (rank, theirs) = (self.grid.beyond(face).rank(), face.opposite().index());
            let start = outbox + face.index() * face_len;
            let (from, to) =
                (self.boxes.span(start..start + face_len), self.everyone[rank].at(inbox + theirs * face_len));
            self.queue.put(from, to)?;
        }
        // After all the puts, so that small faces can travel together.
        for face in Face::all() {
            let signal = self.arrived.on(self.grid.beyond(face).rank(), face.opposite().index())?;
            self.queue.signal(signal, Update::Add(1))?;
        }
        self.arrived.wait_next()?;
        self.queue.flush_local()?;

        // SAFETY: as for the copy out.
        unsafe { self.stream.copy(packed, address(&self.boxes, inbox), len) }.map_err(cuda_failed)?;
        self.launch(block, true).map_err(cuda_failed)
    }
}

impl Benchmark for HaloThroughHost {
    fn payload(&self) -> &dyn Payload {
        &self.grid
    }

    fn run(&mut self, stopwatch: &mut Stopwatch) -> Result<()> {
        stopwatch.time_batches(|count| {
            let exchanged = (0..count).try_for_each(|_| self.exchange());
            exchanged.and(self.stream.synchronize().map_err(cuda_failed))
        })?;
        Ok(self.queue.flush()?)
    }

    fn figure(&self, seconds: f64) -> f64 {
        seconds * 1e6
    }
}
