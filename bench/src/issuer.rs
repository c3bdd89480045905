//! Who issues a benchmark's operations: a thread, a CUDA stream or a running kernel.

#![allow(unsafe_code)]

use persica::{Collective, GpuTeam, Job, Stream};
use persica_kernel_shim::cuda::{self, Gpu};

use crate::kernels::{Batch, Kernels, Launch, Work};
use crate::plan::Origin;
use crate::stopwatch::Stopwatch;
use crate::{Result, cuda_failed};

/// Declare it before what its work names, so that on an error that work has ended when those are dropped.
pub(crate) enum Issuer {
    Host,
    Stream(StreamLoop),
    Kernel(KernelLoop),
}

impl Issuer {
    pub(crate) fn new(job: &Job, origin: Origin) -> Result<Self> {
        Ok(match origin {
            Origin::Host => Self::Host,
            Origin::Stream => Self::Stream(StreamLoop(job.stream()?)),
            Origin::Kernel => Self::Kernel(KernelLoop::new(job)?),
        })
    }
}

pub(crate) struct StreamLoop(Stream);

impl StreamLoop {
    /// Times the calls that `iteration` enqueues, with one synchronisation a batch.
    pub(crate) fn time(
        &self,
        stopwatch: &mut Stopwatch,
        mut iteration: impl FnMut(&Stream) -> persica::Result<()>,
    ) -> Result<()> {
        stopwatch.time_batches(|count| {
            (0..count).try_for_each(|_| iteration(&self.0))?;
            Ok(self.0.synchronize()?)
        })?;
        finish(&self.0)
    }
}

/// Who makes the collective calls of all ranks.
pub(crate) enum Collector<'a> {
    Host(&'a Job),
    Stream(StreamLoop, Box<GpuTeam>),
}

impl<'a> Collector<'a> {
    /// Collective.
    pub(crate) fn new(job: &'a Job, origin: Origin) -> Result<Self> {
        Ok(match origin {
            Origin::Host => Self::Host(job),
            _ => {
                Self::Stream(StreamLoop(job.stream()?), Box::new(job.world().on_gpu(job.local_gpu()?, None)?))
            }
        })
    }

    pub(crate) fn time<'b>(
        &self,
        stopwatch: &mut Stopwatch,
        call: impl Fn() -> Collective<'b>,
    ) -> Result<()> {
        match self {
            Self::Host(job) => stopwatch.time(|| job.world().call(call())),
            Self::Stream(stream, team) => stream.time(stopwatch, |stream| team.enqueue(call(), stream)),
        }
    }
}

pub(crate) struct KernelLoop {
    stream: Stream,
    /// The same stream, as the driver knows it.
    launches: cuda::Stream,
    kernels: Kernels,
}

impl KernelLoop {
    fn new(job: &Job) -> Result<Self> {
        let (stream, gpu) = (job.stream()?, Gpu::open(job.local_gpu()?).map_err(cuda_failed)?);
        let kernels = Kernels::load(&gpu).map_err(cuda_failed)?;
        // SAFETY: the stream is of this GPU's primary context, and is used only while `self` holds it.
        let launches = unsafe { cuda::Stream::borrowed(&gpu, stream.as_raw()) };
        Ok(Self { stream, launches, kernels })
    }

    /// Times `work`, with one launch a batch. `done` counts the iterations of all runs.
    pub(crate) fn time<W: Work>(&self, stopwatch: &mut Stopwatch, done: &mut u64, work: W) -> Result<()> {
        let Launch { kernel, blocks, threads } = work.launch(&self.kernels);
        stopwatch.time_batches(|count| {
            let batch = Batch { stream: self.stream.twin(), first: *done, end: *done + count, work };
            *done = batch.end;
            // SAFETY: that is the kernel's parameter. It uses only twins, which the runtime checks.
            unsafe { kernel.launch(&self.launches, blocks, threads, &batch) }.map_err(cuda_failed)?;
            Ok(self.stream.synchronize()?)
        })?;
        finish(&self.stream)
    }
}

fn finish(stream: &Stream) -> Result<()> {
    stream.flush()?;
    Ok(stream.synchronize()?)
}
