//! Checks, warms up, times and checks again one size of a benchmark.
//!
//! An iteration may take nanoseconds or a second, so the timing goes in rounds: rank 0 sizes each by the
//! one before, and tells the others the count.

use std::time::{Duration, Instant};

use crate::Result;
use crate::benchmarks::Benchmark;
use crate::cpu_work::{self, CpuWork};
use crate::stopwatch::{Stopwatch, percentile};
use crate::team::Team;

const WARM_UP: Duration = Duration::from_millis(30);
const TIMING: Duration = Duration::from_secs(1);
const ROUND: Duration = Duration::from_millis(100);

/// A round has at most this many times the iterations of the last, which may have been lucky.
const GROWTH: u64 = 16;

/// Only rank 0 has figures. All ranks have the verdict.
#[derive(Default)]
pub(crate) struct Measured {
    /// Seconds an iteration.
    pub(crate) median: f64,
    pub(crate) p99: f64,
    pub(crate) iterations: u64,
    pub(crate) verified: bool,
    pub(crate) cpu_work: CpuWork,
}

/// Collective. Iterations are timed in batches that take at least about `sample`.
pub(crate) fn measure(
    team: &Team,
    benchmark: &mut dyn Benchmark,
    count: Option<u64>,
    sample: Duration,
) -> Result<Measured> {
    let before = check(team, benchmark, 1)?;
    let figures = if team.leads() { lead(team, benchmark, count, sample)? } else { follow(team, benchmark)? };
    let cpu_work = cpu_work::count(team, benchmark)?;
    let during = benchmark.payload().is_intact(1)?;
    let after = check(team, benchmark, 2)?;
    Ok(Measured { verified: !team.any(!(before && during && after))?, cpu_work, ..figures })
}

/// Sends a fresh payload, and says whether this rank's target is then as it should be.
fn check(team: &Team, benchmark: &mut dyn Benchmark, round: u64) -> Result<bool> {
    benchmark.payload().refill(round)?;
    team.job.barrier()?;
    benchmark.run(&mut Stopwatch::untimed(benchmark.payload().iterations()))?;
    team.job.barrier()?;
    Ok(benchmark.payload().is_intact(round)?)
}

fn lead(
    team: &Team,
    benchmark: &mut dyn Benchmark,
    count: Option<u64>,
    sample: Duration,
) -> Result<Measured> {
    let mut pace = Pace { round: 1, batch: 1, sample };
    let started = Instant::now();
    while started.elapsed() < WARM_UP {
        pace.run_round(team, benchmark, pace.round)?;
    }
    let (started, mut samples, mut iterations) = (Instant::now(), Vec::new(), 0);
    loop {
        let round = count.map_or(pace.round, |count| pace.round.min(count - iterations));
        samples.extend(pace.run_round(team, benchmark, round)?);
        iterations += round;
        if count.map_or(started.elapsed() >= TIMING, |count| iterations == count) {
            break;
        }
    }
    team.sum(0)?;
    let (median, p99) = (percentile(&mut samples, 50), percentile(&mut samples, 99));
    Ok(Measured { median, p99, iterations, ..Measured::default() })
}

/// Runs the rounds that rank 0 announces, until one is empty.
fn follow(team: &Team, benchmark: &mut dyn Benchmark) -> Result<Measured> {
    while let iterations @ 1.. = team.sum(0)? {
        benchmark.run(&mut Stopwatch::untimed(iterations))?;
    }
    Ok(Measured::default())
}

/// How many iterations make a round, and how many a sample.
struct Pace {
    round: u64,
    batch: u64,
    sample: Duration,
}

impl Pace {
    /// Returns the samples, and learns from them.
    fn run_round(&mut self, team: &Team, benchmark: &mut dyn Benchmark, iterations: u64) -> Result<Vec<f64>> {
        let mut stopwatch = Stopwatch::new(iterations, self.batch);
        team.sum(iterations)?;
        let started = Instant::now();
        benchmark.run(&mut stopwatch)?;
        let fitting = ROUND.div_duration_f64(started.elapsed()) * iterations as f64;
        self.round = (fitting as u64).clamp(1, iterations * GROWTH);
        let batch = self.sample.as_secs_f64() / percentile(&mut stopwatch.samples, 50);
        self.batch = (batch.ceil() as u64).clamp(1, self.round);
        Ok(stopwatch.samples)
    }
}

#[cfg(test)]
mod tests {
    use persica::{Job, Queue, Settings};

    use super::*;
    use crate::buffers::{Buffers, Flow};
    use crate::payload::Payload;

    const LEN: usize = 300_000;

    /// What the nth run puts: its offset in the source, and its length.
    type Slip = fn(u64) -> (usize, usize);

    struct Sloppy {
        buffers: Buffers,
        queue: Queue,
        slip: Slip,
        runs: u64,
    }

    impl Benchmark for Sloppy {
        fn payload(&self) -> &dyn Payload {
            &self.buffers
        }

        fn run(&mut self, stopwatch: &mut Stopwatch) -> Result<()> {
            let (offset, len) = (self.slip)(self.runs);
            self.runs += 1;
            stopwatch.time(|| {
                self.queue
                    .put(self.buffers.source.span(offset..offset + len), self.buffers.far_target.at(0))?;
                self.queue.flush()
            })
        }

        fn figure(&self, seconds: f64) -> f64 {
            seconds
        }
    }

    fn verifies(slip: Slip) -> bool {
        let job = Job::join_with(Settings::default()).unwrap();
        let team = Team::new(&job).unwrap();
        let buffers = Buffers::new(&team, "host".parse().unwrap(), Flow::BothWays, 0..LEN).unwrap();
        let mut sloppy = Sloppy { buffers, queue: job.queue(), slip, runs: 0 };
        measure(&team, &mut sloppy, Some(3), Duration::ZERO).unwrap().verified
    }

    #[test]
    fn only_the_exact_payload_verifies() {
        assert!(verifies(|_| (0, LEN)));
        assert!(!verifies(|_| (0, LEN - 1)), "the last byte is missing");
        assert!(!verifies(|_| (0, LEN + 1)), "a byte too many");
        assert!(!verifies(|_| (8, LEN)), "shifted");
    }

    #[test]
    fn a_fault_before_during_or_after_the_timing_is_noticed() {
        assert!(!verifies(|run| (0, if run == 0 { 0 } else { LEN })), "nothing moves at first");
        assert!(!verifies(|run| (0, if run == 1 { LEN + 1 } else { LEN })), "one overrun in between");
        assert!(!verifies(|run| (0, if run == 0 { LEN } else { 0 })), "nothing moves any more");
    }
}
