//! The ranks of a benchmark, and how they agree on things outside the timed loops.

use std::cell::Cell;

use persica::{Job, Mechanism, Path, Result, Signals, Until, Update};

pub(crate) struct Team<'a> {
    pub(crate) job: &'a Job,
    /// Rank 0's holds the total of all sums so far.
    totals: Signals,
    last_total: Cell<u64>,
    /// Rank 0's counts the others' readings. Theirs count its own.
    readings: Signals,
    last_reading: Cell<u64>,
}

impl<'a> Team<'a> {
    pub(crate) fn new(job: &'a Job) -> Result<Self> {
        let (totals, readings) = (job.signals(1)?, job.signals(1)?);
        Ok(Self { job, totals, last_total: Cell::new(0), readings, last_reading: Cell::new(0) })
    }

    /// Whether this rank keeps the time and writes the report.
    pub(crate) fn leads(&self) -> bool {
        self.job.rank() == 0
    }

    /// The other one of ranks 0 and 1. Further ranks have none, and a lone rank has itself.
    pub(crate) fn partner(&self) -> Option<usize> {
        (self.job.rank() < 2).then(|| (1 - self.job.rank()) % self.job.size())
    }

    /// Collective: the sum of what the ranks pass.
    pub(crate) fn sum(&self, part: u64) -> Result<u64> {
        let (mut queue, place, mut total) = (self.job.queue(), self.totals.on(0, 0)?, [0; 8]);
        if part != 0 {
            queue.signal(place, Update::Add(part))?;
            queue.flush()?;
        }
        self.job.barrier()?;
        queue.get_bytes(place, &mut total)?;
        // Nobody adds to the next sum before everybody has read this one.
        self.job.barrier()?;
        let total = u64::from_ne_bytes(total);
        Ok(total.wrapping_sub(self.last_total.replace(total)))
    }

    /// Collective: calls `read` at a moment when nothing is on its way to this rank.
    pub(crate) fn at_rest<T>(&self, read: impl FnOnce() -> T) -> Result<T> {
        let (mut queue, mine, others) = (self.job.queue(), self.readings.get(0)?, 1..self.job.size());
        let number = self.last_reading.get() + 1;
        self.last_reading.set(number);
        self.job.barrier()?;
        if !self.leads() {
            let reading = read();
            queue.signal(self.readings.on(0, 0)?, Update::Add(1))?;
            mine.wait(Until::AtLeast(number))?;
            return queue.flush().map(|()| reading);
        }
        mine.wait(Until::AtLeast(number * others.len() as u64))?;
        let reading = read();
        for rank in others {
            queue.signal(self.readings.on(rank, 0)?, Update::Add(1))?;
        }
        // A signal that the NIC could give goes to the target's CPU while that has earlier work to acknowledge.
        queue.flush().map(|()| reading)
    }

    /// Collective: this rank's `path`, which counts as staged if any other rank's is.
    pub(crate) fn common_path(&self, mut path: Path) -> Result<Path> {
        let staged_here = path.mechanism == Mechanism::Staged;
        if self.any(staged_here)? && !staged_here {
            path.mechanism = Mechanism::Staged;
            path.reason = "what another rank sends is staged".into();
        }
        Ok(path)
    }

    /// Collective: whether any rank passes `true`.
    pub(crate) fn any(&self, here: bool) -> Result<bool> {
        Ok(self.sum(here.into())? > 0)
    }
}
