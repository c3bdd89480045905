//! One sum of doubles over all ranks, from one region into another.

use persica::{Collective, Handle, Job, Mechanism, Memory, Operator, Path, Reduction, Region};

use super::Benchmark;
use crate::issuer::Collector;
use crate::payload::{Payload, noise};
use crate::stopwatch::Stopwatch;
use crate::{Plan, Result};

const DOUBLE: usize = size_of::<f64>();

/// So many doubles after the sums have to stay untouched.
const GUARD: usize = 8;

/// No sum has this value.
const POISON: f64 = -1.0;

pub(super) struct Allreduce<'a> {
    collector: Collector<'a>,
    job: &'a Job,
    terms: Region,
    sums: Region,
    far_sums: Vec<Handle>,
}

impl<'a> Allreduce<'a> {
    pub(super) fn new(job: &'a Job, plan: &Plan, len: usize) -> Result<Self> {
        let memory = plan.memory.like_rank(job, job.rank() % 2)?;
        let (terms, sums) = (job.alloc(len, memory)?, job.alloc(len + GUARD * DOUBLE, memory)?);
        Ok(Self {
            collector: Collector::new(job, plan.from)?,
            job,
            far_sums: job.exchange(&sums)?,
            terms,
            sums,
        })
    }
}

/// A whole number, so that a sum is exact in any order.
fn term(round: u64, rank: usize, index: usize) -> f64 {
    (noise(round, rank, index) >> 32) as f64
}

fn doubles(region: &Region, value: impl Fn(usize) -> f64) -> Vec<u8> {
    (0..region.len() / DOUBLE).flat_map(|index| value(index).to_ne_bytes()).collect()
}

impl Benchmark for Allreduce<'_> {
    fn payload(&self) -> &dyn Payload {
        self
    }

    fn run(&mut self, stopwatch: &mut Stopwatch) -> Result<()> {
        let (terms, sums) = (self.terms.span(..), self.sums.span(..self.terms.len()));
        self.collector
            .time(stopwatch, || Collective::allreduce(terms, sums, Reduction::of::<f64>(Operator::Sum)))
    }

    fn figure(&self, seconds: f64) -> f64 {
        seconds * 1e6
    }
}

impl Payload for Allreduce<'_> {
    fn path(&self) -> persica::Result<Path> {
        let mut path = super::furthest(&self.far_sums, self.job.rank()).path(&self.terms)?;
        if self.terms.memory() != Memory::Host && matches!(self.collector, Collector::Host(_)) {
            (path.mechanism, path.reason) = (Mechanism::Staged, "the sums are made by the CPU".into());
        }
        Ok(path)
    }

    fn refill(&self, round: u64) -> persica::Result<()> {
        self.terms.write(0, &doubles(&self.terms, |index| term(round, self.job.rank(), index)))?;
        self.sums.write(0, &doubles(&self.sums, |_| POISON))
    }

    fn is_intact(&self, round: u64) -> persica::Result<bool> {
        let (mut found, count) = (vec![0; self.sums.len()], self.terms.len() / DOUBLE);
        self.sums.read(0, &mut found)?;
        let sum = |index| (0..self.job.size()).map(|rank| term(round, rank, index)).sum();
        Ok(found == doubles(&self.sums, |index| if index < count { sum(index) } else { POISON }))
    }
}
