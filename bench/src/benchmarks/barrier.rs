//! One barrier of all ranks.

use std::cell::Cell;
use std::time::Duration;

use persica::{Collective, Handle, Job, Memory, Path, Region, Update};

use super::Benchmark;
use crate::issuer::Collector;
use crate::payload::Payload;
use crate::stopwatch::Stopwatch;
use crate::{Plan, Result};

/// Far longer than it takes to leave a barrier that waits for nobody.
const LATENESS: Duration = Duration::from_millis(2);

/// The check has one rank come late, and write a word on every rank just before it does.
pub(super) struct Barrier<'a> {
    collector: Collector<'a>,
    job: &'a Job,
    word: Region,
    words: Vec<Handle>,
    /// The round that the next run checks, if it is a check.
    due: Cell<Option<u64>>,
    /// The word, as it was when this rank left the barrier of the last check.
    seen: u64,
}

impl<'a> Barrier<'a> {
    pub(super) fn new(job: &'a Job, plan: &Plan) -> Result<Self> {
        let word = job.alloc(size_of::<u64>(), Memory::Host)?;
        let collector = Collector::new(job, plan.from)?;
        Ok(Self { collector, job, words: job.exchange(&word)?, word, due: Cell::new(None), seen: 0 })
    }
}

impl Benchmark for Barrier<'_> {
    fn payload(&self) -> &dyn Payload {
        self
    }

    fn run(&mut self, stopwatch: &mut Stopwatch) -> Result<()> {
        let (world, check) = (self.job.world(), self.due.take());
        if let Some(round) = check.filter(|&round| round as usize % world.size() == world.rank()) {
            std::thread::sleep(LATENESS);
            let mut queue = self.job.queue();
            self.words.iter().try_for_each(|word| queue.signal(word.at(0), Update::Set(round)))?;
            queue.flush()?;
        }
        self.collector.time(stopwatch, Collective::barrier)?;
        if check.is_some() {
            self.seen = self.word.signal(0)?.value();
        }
        Ok(())
    }

    fn figure(&self, seconds: f64) -> f64 {
        seconds * 1e6
    }
}

impl Payload for Barrier<'_> {
    fn path(&self) -> persica::Result<Path> {
        super::furthest(&self.words, self.job.rank()).path(&self.word)
    }

    fn refill(&self, round: u64) -> persica::Result<()> {
        self.due.set(Some(round));
        Ok(())
    }

    fn is_intact(&self, round: u64) -> persica::Result<bool> {
        Ok(self.seen == round)
    }
}
