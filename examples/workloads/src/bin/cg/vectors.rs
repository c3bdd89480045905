//! The steps of the method, which a CPU takes at once and a GPU in stream order.

use std::time::Duration;

use anyhow::Result;

/// The vectors, by their usual names. Each rank holds a part of each, and all start as ones.
#[derive(Clone, Copy)]
pub enum Vector {
    X,
    Z,
    R,
    P,
    Q,
}

/// The numbers that stay beside the vectors, so that no step waits for the host. All start as ones.
#[derive(Clone, Copy)]
pub enum Scalar {
    One,
    Rho,
    NextRho,
    Curvature,
    XDotZ,
    ZDotZ,
}

pub const VECTORS: usize = 5;
pub const SCALARS: usize = 6;

/// A number, times one scalar, over another.
#[derive(Clone, Copy)]
pub struct Factor(pub f64, pub Scalar, pub Scalar);

impl Factor {
    pub const fn of(number: f64) -> Self {
        Self(number, Scalar::One, Scalar::One)
    }
}

pub trait Vectors {
    /// `target` ← `keep` × `target` + `scale` × `other`
    fn update(&mut self, target: Vector, keep: Factor, scale: Factor, other: Vector) -> Result<()>;
    /// Collective: `product` ← `left` · `right`
    fn dot(&mut self, product: Scalar, left: Vector, right: Vector) -> Result<()>;
    /// Collective: `product` ← the matrix × `factor`
    fn multiply(&mut self, product: Vector, factor: Vector) -> Result<()>;
    /// Waits for the steps since the last call. Gives the scalars, and the time that those steps spent communicating.
    fn finish(&mut self) -> Result<([f64; SCALARS], Duration)>;
}
