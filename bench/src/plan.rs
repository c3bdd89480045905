//! What to measure, as the command line says it.

use std::time::Duration;

use clap::{Args, ValueEnum};
use persica::Memory;

use crate::Error;
use crate::benchmarks::Test;
use crate::placement::Placement;
use crate::sizes::Sizes;

/// A benchmark, and how to run it.
#[derive(Args, Clone, Debug)]
#[command(after_help = "\
In halo, barrier and allreduce all ranks work. Elsewhere ranks 0 and 1 do, and any others wait. Pingpong and \
halo also run on one rank, which then talks to itself: `persica run -n 1 -- persica bench halo`.

Each row has the median and the 99th percentile of the time that an iteration takes; for a rate, the latter \
is the figure that 99% of samples reach. Iterations shorter than 5 microseconds (2 milliseconds from a \
stream or kernel) are timed in batches of about that long, and a sample is then the mean of its batch.

Each row also counts, for one iteration and all ranks together, the requests that streams and kernels make of \
their hosts, and the operations that a target's CPU carries out.

Fresh payloads are sent by the same operations and checked before and after the timing. Wrong bytes give a \
failing exit status.")]
pub struct Plan {
    /// What to measure
    #[arg(value_enum, ignore_case = true)]
    pub(crate) test: Test,

    /// The operation that rank 0 issues [default: put; for atomics, fetch-add and then add; for
    /// barrier, wait; for allreduce, sum]
    #[arg(long, value_enum, ignore_case = true)]
    op: Option<Op>,

    /// Who issues the operations of pingpong, bandwidth, rate and halo
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub(crate) from: Origin,

    /// Where the data lives: `host`, `gpu`, or one for each of ranks 0 and 1, as in `host,gpu`
    #[arg(long, default_value = "host")]
    pub(crate) memory: Placement,

    /// Sizes, as in `8,4K,1M`; a range such as `1:64M` doubles [default: 1:4M; rate 1:4K; halo 8,32,128;
    /// strided 8:4K; pages 1K:1M; atomics 4,8; allreduce 8:4M]
    #[arg(long)]
    sizes: Option<Sizes>,

    /// Timed iterations for each size [default: as many as take a second]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(crate) iterations: Option<u64>,

    /// For bandwidth and halo on GPU memory: also time a baseline, and give the ratio
    #[arg(long)]
    pub(crate) baseline: bool,

    /// Have an idle CUDA stream open on every rank, as a program that also communicates in stream order has
    #[arg(long)]
    pub(crate) with_stream: bool,

    /// Print one JSON object a line, instead of a table
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Op {
    Put,
    Get,
    FetchAdd,
    Add,
    Wait,
    Sum,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum Origin {
    /// A thread
    #[default]
    Host,
    /// A CUDA stream, with no synchronisation between iterations
    Stream,
    /// A running kernel, which holds the loop
    Kernel,
}

impl Origin {
    /// How long a sample has to be for the cost of taking it to be about 1% or less.
    pub(crate) fn shortest_sample(self) -> Duration {
        match self {
            // Reading the clock takes some 30 ns.
            Self::Host => Duration::from_micros(5),
            // A launch and a synchronisation take tens of microseconds at most.
            Self::Stream | Self::Kernel => Duration::from_millis(2),
        }
    }
}

/// A choice as it is typed.
pub(crate) fn name(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

impl Plan {
    /// Refuses options that do not go together. It needs no job.
    pub fn check(&self) -> Result<(), Error> {
        let (test, refuse) = (name(&self.test), |problem| Err(Error::Unsuitable(problem)));
        if !self.test.runs_from(self.from) {
            let from = name(&self.from);
            let tests =
                Vec::from_iter(Test::value_variants().iter().filter(|it| it.runs_from(self.from)).map(name));
            let (last, others) =
                tests.split_last().map_or(("", String::new()), |(last, others)| (last, others.join(", ")));
            return refuse(format!(
                "{test} does not run from a {from}. `--from {from}` is for {others} and {last}."
            ));
        }
        if self.test == Test::Allreduce
            && self.from != Origin::Host
            && !(self.memory.on_gpu(0) && self.memory.on_gpu(1))
        {
            return refuse("an allreduce on a stream sums GPU memory, so add `--memory gpu`.".into());
        }
        if self.test == Test::Barrier && self.from == Origin::Host && self.uses_gpu() {
            return refuse("barrier moves no data, so leave `--memory` out.".into());
        }
        let has_baseline = matches!(self.test, Test::Bandwidth | Test::Halo) && self.memory == Placement::GPU;
        if self.baseline && !has_baseline {
            return refuse("`--baseline` is for bandwidth and halo, with `--memory gpu`.".into());
        }
        for (op, size) in self.rows() {
            if !self.test.ops().contains(&op) {
                let choices = Vec::from_iter(self.test.ops().iter().map(name)).join(" or ");
                return refuse(format!("{test} has no `--op {}`. It takes {choices}.", name(&op)));
            }
            if let Some(meaning) = self.test.objection(size) {
                return refuse(format!("{test} has no size {size}. Its size is {meaning}."));
            }
        }
        Ok(())
    }

    /// Whether any rank needs a GPU.
    pub fn uses_gpu(&self) -> bool {
        self.from != Origin::Host || self.with_stream || self.memory.on_gpu(0) || self.memory.on_gpu(1)
    }

    /// Where this rank has the signals that announce data in `memory`: on the GPU, if that is who waits for them.
    pub(crate) fn signals_for(&self, memory: Memory) -> Memory {
        if self.from == Origin::Host { Memory::Host } else { memory }
    }

    /// The operation and the size of each row of the report.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (Op, usize)> {
        let ops = if self.op.is_some() { self.op.as_slice() } else { self.test.default_ops() };
        ops.iter().flat_map(|&op| self.sizes().into_iter().map(move |size| (op, size)))
    }

    fn sizes(&self) -> Sizes {
        self.sizes.clone().unwrap_or_else(|| self.test.default_sizes())
    }
}
