//! The benchmarks: a file each, and an entry in [`Test`].

mod allreduce;
mod atomics;
mod bandwidth;
mod barrier;
mod halo;
mod pages;
mod pingpong;
mod rate;
mod strided;
mod window;

use clap::ValueEnum;
use persica::Handle;

use self::allreduce::Allreduce;
use self::atomics::Atomics;
pub(crate) use self::bandwidth::Bandwidth;
use self::barrier::Barrier;
use self::halo::Halo;
use self::pages::Pages;
use self::pingpong::PingPong;
use self::rate::Rate;
use self::strided::Strided;
use crate::Result;
use crate::payload::Payload;
use crate::plan::{Op, Origin, Plan};
use crate::sizes::Sizes;
use crate::stopwatch::Stopwatch;
use crate::team::Team;

/// One rank's part in a benchmark of one size.
pub(crate) trait Benchmark {
    /// What the iterations move.
    fn payload(&self) -> &dyn Payload;

    /// Does this rank's part, if it has one, in the stopwatch's iterations, and leaves nothing under way.
    fn run(&mut self, stopwatch: &mut Stopwatch) -> Result<()>;

    /// The figure, in the test's unit, for an iteration that took `seconds`.
    fn figure(&self, seconds: f64) -> f64;
}

/// The handle of the rank half-way round the job, which is the likeliest to be on another host.
fn furthest(handles: &[Handle], rank: usize) -> &Handle {
    &handles[(rank + handles.len() / 2) % handles.len()]
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Test {
    /// Latency: half a round trip of puts with signals, or one get and its flush
    Pingpong,
    /// Bytes a second: up to 64 operations on one buffer, then a flush
    Bandwidth,
    /// Operations a second: up to 256 at distinct offsets, then a flush
    Rate,
    /// Time for all ranks to exchange the six faces of a cube of doubles; the size is its edge, in cells
    Halo,
    /// Bytes a second: 1024 rows with gaps, then a flush; the size is a row's width
    Strided,
    /// Bytes a second: a list of up to 256 scattered pages, then a flush; the size is a page's length
    Pages,
    /// The latency of a fetch-add and the rate of adds, on a word of 4 or 8 bytes
    Atomics,
    /// Time for one barrier of all ranks
    Barrier,
    /// Time for all ranks to sum their doubles; the size is the bytes of each rank
    Allreduce,
}

impl Test {
    /// Collective.
    pub(crate) fn set_up<'a>(
        self,
        team: &Team<'a>,
        plan: &Plan,
        op: Op,
        size: usize,
    ) -> Result<Box<dyn Benchmark + 'a>> {
        Ok(match self {
            Self::Pingpong => Box::new(PingPong::new(team, plan, op, size)?),
            Self::Bandwidth => Box::new(Bandwidth::new(team, plan, op, size)?),
            Self::Rate => Box::new(Rate::new(team, plan, op, size)?),
            Self::Halo => Box::new(Halo::new(team, plan, size)?),
            Self::Strided => Box::new(Strided::new(team, plan, op, size)?),
            Self::Pages => Box::new(Pages::new(team, plan, op, size)?),
            Self::Atomics => Box::new(Atomics::new(team, plan, op, size)?),
            Self::Barrier => Box::new(Barrier::new(team.job, plan)?),
            Self::Allreduce => Box::new(Allreduce::new(team.job, plan, size)?),
        })
    }

    pub(crate) fn unit(self, op: Op) -> &'static str {
        match self {
            Self::Pingpong | Self::Halo | Self::Barrier | Self::Allreduce => "us",
            Self::Bandwidth | Self::Strided | Self::Pages => "GB/s",
            Self::Atomics if op == Op::FetchAdd => "us",
            Self::Rate | Self::Atomics => "M/s",
        }
    }

    pub(crate) fn ops(self) -> &'static [Op] {
        match self {
            Self::Halo => &[Op::Put],
            Self::Atomics => &[Op::FetchAdd, Op::Add],
            Self::Barrier => &[Op::Wait],
            Self::Allreduce => &[Op::Sum],
            _ => &[Op::Put, Op::Get],
        }
    }

    pub(crate) fn default_ops(self) -> &'static [Op] {
        if self == Self::Atomics { self.ops() } else { &self.ops()[..1] }
    }

    pub(crate) fn default_sizes(self) -> Sizes {
        match self {
            Self::Pingpong | Self::Bandwidth => Sizes::doubling(1, 4 << 20),
            Self::Rate => Sizes::doubling(1, 4 << 10),
            Self::Halo => Sizes::of(&[8, 32, 128]),
            Self::Strided => Sizes::doubling(8, 4 << 10),
            Self::Pages => Sizes::doubling(1 << 10, 1 << 20),
            Self::Atomics => Sizes::of(&[4, 8]),
            Self::Barrier => Sizes::of(&[0]),
            Self::Allreduce => Sizes::doubling(8, 4 << 20),
        }
    }

    /// What a size has to be, if `size` is not that. The limits keep a region within 4 GiB.
    pub(crate) fn objection(self, size: usize) -> Option<&'static str> {
        match self {
            Self::Halo if size > 512 => Some("the cube's edge in cells, at most 512"),
            Self::Strided if size > 2 << 20 => Some("a row's width, at most 2M"),
            Self::Pages if size > 2 << 30 => Some("a page's length, at most 2G"),
            Self::Atomics if size != 4 && size != 8 => Some("the word's length, 4 or 8"),
            Self::Barrier if size != 0 => Some("always 0, so leave `--sizes` out"),
            Self::Allreduce if !size.is_multiple_of(8) => Some("the bytes of whole doubles, a multiple of 8"),
            _ => None,
        }
    }

    pub(crate) fn runs_from(self, origin: Origin) -> bool {
        match self {
            Self::Pingpong | Self::Bandwidth | Self::Rate | Self::Halo => true,
            Self::Barrier | Self::Allreduce => origin != Origin::Kernel,
            Self::Strided | Self::Pages | Self::Atomics => origin == Origin::Host,
        }
    }

    /// Whether a rank may be its own partner, which shows the cost of the runtime with no peer to wait for.
    pub(crate) fn runs_alone(self) -> bool {
        matches!(self, Self::Pingpong | Self::Halo)
    }
}
