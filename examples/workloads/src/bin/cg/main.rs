//! The NAS conjugate-gradient benchmark: an eigenvalue of a random sparse matrix, by inverse iteration.
//!
//! Each rank holds some rows of the matrix, and the same part of every vector. A product with the matrix needs
//! the whole vector, which is an allgather. A dot product is an allreduce. On a GPU, a whole iteration runs in stream
//! order.
//!
//! `persica run -n 4 -- cg --class W`

mod gpu;
mod host;
mod matrix;
mod vectors;

use anyhow::Result;
use clap::Parser;
use persica::{Job, Memory};
use persica_workloads::gpu::Gpu;
use persica_workloads::{Class, Common, Report, Stopwatch, Verdict, progress, share};

use crate::gpu::{KERNELS, OnGpu};
use crate::host::OnHost;
use crate::matrix::{Problem, Rows};
use crate::vectors::Scalar::{Curvature, NextRho, Rho, XDotZ, ZDotZ};
use crate::vectors::Vector::{P, Q, R, X, Z};
use crate::vectors::{Factor, Vectors};

/// Runs the NAS conjugate-gradient benchmark
#[derive(Parser)]
#[command(name = "cg", version)]
struct Arguments {
    /// The size of the problem: 1,400, 7,000 or 14,000 rows
    #[arg(long, value_enum, ignore_case = true, default_value = "S")]
    class: Class,
    #[command(flatten)]
    common: Common,
}

const ITERATIONS: usize = 15;
const GRADIENT_STEPS: usize = 25;

const NONE: Factor = Factor::of(0.0);
const ALL: Factor = Factor::of(1.0);

fn main() -> Result<()> {
    let Arguments { class, common } = Arguments::parse();
    let (problem, published_zeta) = match class {
        Class::S => (Problem { order: 1400, nonzeros: 7, shift: 10.0 }, 8.5971775078648),
        Class::W => (Problem { order: 7000, nonzeros: 8, shift: 12.0 }, 10.362595087124),
        Class::A => (Problem { order: 14000, nonzeros: 11, shift: 20.0 }, 17.130235054029),
    };

    let job = Job::join()?;
    let rows_of = |rank| share(problem.order, job.size(), rank);
    let rows = Rows::generate(&problem, rows_of(job.rank()));
    let lens = Vec::from_iter((0..job.size()).map(|rank| rows_of(rank).len() * size_of::<f64>()));
    let gpu = (common.memory(&job)? != Memory::Host).then(|| Gpu::load(&job, KERNELS)).transpose()?;
    let mut vectors: Box<dyn Vectors> = match &gpu {
        None => Box::new(OnHost::new(job.world(), rows, lens)),
        Some(gpu) => Box::new(OnGpu::new(&job, gpu, &rows, lens)?),
    };

    let (watch, mut zeta) = (Stopwatch::start(&job)?, 0.0);
    for _ in progress(&job, "iterations", ITERATIONS) {
        solve(&mut *vectors)?;
        vectors.dot(XDotZ, X, Z)?;
        vectors.dot(ZDotZ, Z, Z)?;
        let (scalars, communication) = vectors.finish()?;
        watch.add(communication);
        zeta = problem.shift + 1.0 / scalars[XDotZ as usize];
        vectors.update(X, NONE, Factor::of(1.0 / scalars[ZDotZ as usize].sqrt()), Z)?;
    }

    Report::new("cg", "zeta", zeta, Verdict::absolute(zeta, published_zeta, 1e-10))
        .with("class", format!("{class:?}"))
        .finish(&job, &common, watch.stop(&job)?)
}

/// Solves A z = x, nearly, by conjugate gradients.
fn solve(vectors: &mut dyn Vectors) -> Result<()> {
    let (mut rho, mut next_rho) = (Rho, NextRho);
    vectors.update(Z, NONE, NONE, X)?;
    vectors.update(R, NONE, ALL, X)?;
    vectors.update(P, NONE, ALL, X)?;
    vectors.dot(rho, R, R)?;
    for _ in 0..GRADIENT_STEPS {
        vectors.multiply(Q, P)?;
        vectors.dot(Curvature, P, Q)?;
        vectors.update(Z, ALL, Factor(1.0, rho, Curvature), P)?;
        vectors.update(R, ALL, Factor(-1.0, rho, Curvature), Q)?;
        vectors.dot(next_rho, R, R)?;
        vectors.update(P, Factor(1.0, next_rho, rho), ALL, R)?;
        (rho, next_rho) = (next_rho, rho);
    }
    Ok(())
}
