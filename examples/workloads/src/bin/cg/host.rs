//! The steps on a CPU.

use std::time::{Duration, Instant};

use anyhow::Result;
use persica::{Operator, Team};

use crate::matrix::Rows;
use crate::vectors::{Factor, SCALARS, Scalar, VECTORS, Vector, Vectors};

pub struct OnHost<'a> {
    world: &'a Team,
    communication: Duration,
    rows: Rows,
    /// The bytes in each rank's part of a vector.
    lens: Vec<usize>,
    parts: [Vec<f64>; VECTORS],
    whole: Vec<f64>,
    scalars: [f64; SCALARS],
}

impl<'a> OnHost<'a> {
    pub fn new(world: &'a Team, rows: Rows, lens: Vec<usize>) -> Self {
        let (parts, order) =
            (std::array::from_fn(|_| vec![1.0; rows.count()]), lens.iter().sum::<usize>() / size_of::<f64>());
        Self {
            world,
            communication: Duration::ZERO,
            rows,
            lens,
            parts,
            whole: vec![0.0; order],
            scalars: [1.0; SCALARS],
        }
    }
}

impl Vectors for OnHost<'_> {
    fn update(&mut self, target: Vector, keep: Factor, scale: Factor, other: Vector) -> Result<()> {
        let [keep, scale] = [keep, scale].map(|Factor(times, over, under)| {
            times * self.scalars[over as usize] / self.scalars[under as usize]
        });
        let [target, other] = self.parts.get_disjoint_mut([target as usize, other as usize])?;
        target.iter_mut().zip(other).for_each(|(target, other)| *target = keep * *target + scale * *other);
        Ok(())
    }

    fn dot(&mut self, product: Scalar, left: Vector, right: Vector) -> Result<()> {
        let own = self.parts[left as usize].iter().zip(&self.parts[right as usize]).map(|(l, r)| l * r).sum();
        let started = Instant::now();
        self.scalars[product as usize] = self.world.allreduce_one(own, Operator::Sum)?;
        self.communication += started.elapsed();
        Ok(())
    }

    fn multiply(&mut self, product: Vector, factor: Vector) -> Result<()> {
        let started = Instant::now();
        self.world.allgather_varying(&self.parts[factor as usize], &mut self.whole, &self.lens)?;
        self.communication += started.elapsed();
        let Rows { starts, columns, values } = &self.rows;
        for (sum, ends) in self.parts[product as usize].iter_mut().zip(starts.windows(2)) {
            *sum = 0.0;
            for entry in ends[0] as usize..ends[1] as usize {
                *sum += values[entry] * self.whole[columns[entry] as usize];
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<([f64; SCALARS], Duration)> {
        Ok((self.scalars, std::mem::take(&mut self.communication)))
    }
}
