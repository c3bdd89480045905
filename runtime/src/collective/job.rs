//! The barrier and the exchange of handles. Both take log₂(n) rounds: in round k, a rank sends to the one
//! 2^k below it and hears from the one 2^k above, so the two use the same links.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::api::runtime::Runtime;
use crate::base::signal::SPACING;
use crate::control::RegionName;
use crate::worker::{ControlMessage, Worker};
use crate::{Error, Handle, Memory, Queue, Region, Result, Update};

/// A rank that ends its process right after a collective call has still done its part in it. So the call
/// fails only if it is still waiting this long after a loss.
pub(crate) const GRACE: Duration = Duration::from_millis(300);

pub(crate) struct Collectives {
    /// For each round, the barrier region of the rank that is sent to.
    partners: Vec<Handle>,
    /// One signal a round, which holds the number of the last barrier that got so far.
    arrivals: Region,
    queue: Queue,
    barriers: u64,
    /// How many rounds of the current barrier have been sent, and how many heard.
    sent: usize,
    heard: usize,
    runtime: Arc<Runtime>,
}

/// The distance to the partners of each round.
fn distances(size: usize) -> impl Iterator<Item = usize> {
    (0..usize::BITS).map(|round| 1 << round).take_while(move |&distance| distance < size)
}

/// Watches for a rank whose absence would leave a collective call waiting for ever.
fn absence(runtime: &Runtime) -> impl FnMut(&Worker) -> Option<Error> {
    let mut noticed = None;
    move |worker| {
        let error = worker.absent_from(runtime.collectives.load(Ordering::Relaxed))?;
        (noticed.get_or_insert_with(Instant::now).elapsed() >= GRACE).then_some(error)
    }
}

impl Collectives {
    pub(crate) fn new(runtime: &Arc<Runtime>) -> Result<Self> {
        let (rank, size) = (runtime.directory.rank(), runtime.directory.size());
        let arrivals = Region::allocate(runtime, distances(size).count() * SPACING, Memory::Host)?;
        // It is every rank's first region, so all of them have the same name.
        let partner =
            |distance| Handle::unattached(runtime, (rank + size - distance) % size, arrivals.name());
        Ok(Self {
            partners: distances(size).map(partner).collect(),
            arrivals,
            queue: Queue::new(runtime),
            barriers: 0,
            sent: 0,
            heard: 0,
            runtime: Arc::clone(runtime),
        })
    }

    pub(crate) fn barrier(&mut self, timeout: Option<Duration>) -> Result<()> {
        let started = timeout.map(|timeout| (Instant::now(), timeout));
        let left = || started.map(|(started, timeout)| timeout.saturating_sub(started.elapsed()));
        let timed_out = || Error::TimedOut { what: "a barrier".into(), waited: timeout.unwrap_or_default() };
        let (number, mut absence) = (self.barriers + 1, absence(&self.runtime));
        while let Some(partner) = self.partners.get(self.heard) {
            let offset = self.heard * SPACING;
            if self.sent == self.heard {
                let explain = |symptom| root_cause(&self.runtime, symptom);
                if !partner.attach_within(left()).map_err(explain)? {
                    return Err(timed_out());
                }
                self.queue.signal(partner.at(offset), Update::Set(number)).map_err(explain)?;
                self.sent += 1;
            }
            let word = self.arrivals.word(offset)?;
            let arrived = || (word.load(Ordering::Acquire) >= number).then_some(Ok(()));
            let inspect = |worker: &mut Worker| arrived().or_else(|| absence(worker).map(Err));
            let directory = &self.runtime.directory;
            let above = || (directory.rank() + (1 << self.heard)) % directory.size();
            let awaited = || format!("rank {} to come to barrier {number}", above());
            self.runtime.progress.watch(left(), awaited, arrived, inspect).ok_or_else(timed_out)??;
            self.heard += 1;
        }
        (self.barriers, self.sent, self.heard) = (number, 0, 0);
        self.count_finished();
        Ok(())
    }

    pub(crate) fn exchange(&mut self, region: &Region) -> Result<Vec<Handle>> {
        if self.sent > 0 {
            // A barrier is also left unfinished when a rank has gone, and that is then the thing to say.
            let finished = self.runtime.collectives.load(Ordering::Relaxed);
            return Err(self.runtime.progress.peek().absent_from(finished).unwrap_or_else(|| {
                Error::invalid("a barrier that timed out has to finish before the next collective call")
            }));
        }
        let (runtime, mut absence) = (&self.runtime, absence(&self.runtime));
        let (rank, size) = (runtime.directory.rank(), runtime.directory.size());
        // Entry i is from the rank i above this one.
        let mut names: Vec<RegionName> = vec![region.name()];
        for distance in distances(size) {
            let (count, above) = (distance.min(size - distance), (rank + distance) % size);
            let message = ControlMessage::Gathered(names[..count].to_vec());
            runtime.progress.enter().send_control((rank + size - distance) % size, &message);
            let awaited = || format!("rank {above} to exchange handles");
            let heard = runtime.progress.wait_for(awaited, |worker| {
                worker.take_gathered(above).map(Ok).or_else(|| absence(worker).map(Err))
            })?;
            if heard.len() != count {
                return Err(Error::invalid(format!(
                    "rank {above} sent {} handles, not {count}",
                    heard.len()
                )));
            }
            names.extend(heard);
        }
        self.count_finished();
        names.rotate_right(rank);
        Ok(names
            .into_iter()
            .enumerate()
            .map(|(rank, name)| Handle::unattached(runtime, rank, name))
            .collect())
    }

    fn count_finished(&self) {
        // The caller's lock makes this the only writer.
        let count = &self.runtime.collectives;
        count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }
}

/// A partner that is out of reach is only a symptom if another rank went first and made it give up.
fn root_cause(runtime: &Runtime, symptom: Error) -> Error {
    let finished = runtime.collectives.load(Ordering::Relaxed);
    let cause = runtime.progress.wait(Some(GRACE), String::new, |worker| worker.absent_from(finished));
    // Its barrier region goes only with its job.
    cause.unwrap_or(match symptom {
        Error::StaleHandle { rank, .. } => Error::PeerLeft { rank },
        other => other,
    })
}
