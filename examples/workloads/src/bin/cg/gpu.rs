//! The steps on a GPU. Kernels and collective calls follow each other on one stream, and the host only enqueues them.

use std::time::Duration;

use anyhow::Result;
use persica::{Collective, GpuTeam, Job, Memory, Operator, Reduction, Region};
use persica_workloads::gpu::{Argument, At, Gpu, StreamWatch, blocks_for};
use persica_workloads::region_of;
use zerocopy::IntoBytes;

use crate::matrix::Rows;
use crate::vectors::{Factor, SCALARS, Scalar, VECTORS, Vector, Vectors};

pub const KERNELS: &str = include_str!("../../../kernels/cg.ptx");

/// Enough for the longest vector to go in one round.
const WORKSPACE: usize = 4 << 20;

pub struct OnGpu<'a> {
    gpu: &'a Gpu,
    watch: StreamWatch<'a>,
    team: GpuTeam,
    /// The bytes in each rank's part of a vector.
    lens: Vec<usize>,
    count: usize,
    starts: Region,
    columns: Region,
    values: Region,
    parts: Vec<Region>,
    whole: Region,
    block_sums: Region,
    scalars: Region,
}

impl<'a> OnGpu<'a> {
    /// Collective.
    pub fn new(job: &Job, gpu: &'a Gpu, rows: &Rows, lens: Vec<usize>) -> Result<Self> {
        let (count, memory) = (rows.count(), Memory::Gpu(job.local_gpu()?));
        Ok(Self {
            gpu,
            watch: StreamWatch::new(gpu),
            team: job.world().on_gpu(job.local_gpu()?, Some(WORKSPACE))?,
            count,
            starts: region_of(job, &rows.starts, memory)?,
            columns: region_of(job, &rows.columns, memory)?,
            values: region_of(job, &rows.values, memory)?,
            parts: (0..VECTORS)
                .map(|_| region_of(job, &vec![1f64; count], memory))
                .collect::<Result<_, _>>()?,
            whole: job.alloc(lens.iter().sum(), memory)?,
            block_sums: job.alloc(blocks_for(count) * size_of::<f64>(), memory)?,
            scalars: region_of(job, &[1f64; SCALARS], memory)?,
            lens,
        })
    }

    /// A `Factor` of `kernels/cg.cu`.
    fn factor(&self, Factor(times, over, under): Factor) -> impl Argument + use<> {
        let address = |scalar| (self.scalars.as_ptr().addr() + offset_of(scalar)) as u64;
        [times.to_bits(), address(over), address(under)]
    }
}

fn offset_of(scalar: Scalar) -> usize {
    scalar as usize * size_of::<f64>()
}

impl Vectors for OnGpu<'_> {
    fn update(&mut self, target: Vector, keep: Factor, scale: Factor, other: Vector) -> Result<()> {
        let (target, other) = (&self.parts[target as usize], &self.parts[other as usize]);
        self.gpu.launch_over(
            "update",
            self.count,
            &[&self.count, target, &self.factor(keep), &self.factor(scale), other],
        )
    }

    fn dot(&mut self, product: Scalar, left: Vector, right: Vector) -> Result<()> {
        let (left, right) = (&self.parts[left as usize], &self.parts[right as usize]);
        let (blocks, offset) = (blocks_for(self.count), offset_of(product));
        self.gpu.launch("dot", blocks, &[&self.count, left, right, &self.block_sums])?;
        self.gpu.launch("add_up", 1, &[&blocks, &self.block_sums, &At(&self.scalars, offset)])?;
        let own = self.scalars.span(offset..offset + size_of::<f64>());
        let sum = Collective::allreduce_in_place(own, Reduction::of::<f64>(Operator::Sum));
        self.watch.communicate(|stream| self.team.enqueue(sum, stream))
    }

    fn multiply(&mut self, product: Vector, factor: Vector) -> Result<()> {
        let Self { gpu, watch, team, lens, count, starts, columns, values, parts, whole, .. } = self;
        let gather =
            Collective::allgather_varying(parts[factor as usize].span(..), whole.span(..), &lens[..]);
        watch.communicate(|stream| team.enqueue(gather, stream))?;
        gpu.launch_over(
            "multiply",
            *count,
            &[count, starts, columns, values, whole, &parts[product as usize]],
        )
    }

    fn finish(&mut self) -> Result<([f64; SCALARS], Duration)> {
        let (mut scalars, communication) = ([0.0; SCALARS], self.watch.take()?);
        self.scalars.read(0, scalars.as_mut_bytes())?;
        Ok((scalars, communication))
    }
}

impl Drop for OnGpu<'_> {
    /// The kernels have to end before their regions go.
    fn drop(&mut self) {
        let _ = self.gpu.synchronize();
    }
}
