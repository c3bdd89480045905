//! Puts and gets between pairs of ranks, whose every byte is checked where it lands.

use std::fmt;
use std::time::Duration;

use persica::survey::interface_to;
use persica::{Error, Handle, Job, Memory, Path, Region, Transport};
use serde::{Deserialize, Serialize};

type Result<T, E = Error> = std::result::Result<T, E>;

/// Long enough to be staged in several slots and striped over rails.
pub const LEN: usize = 1 << 20;

/// The first word travels alone, since NICs treat short transfers differently.
const SHORT: usize = 8;

/// The two halves of a rank's region.
const SOURCE: usize = 0;
const LANDING: usize = LEN;

/// A kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Host,
    Gpu,
}

/// What came of one rank's put to another and get from it.
#[derive(Serialize, Deserialize)]
pub struct Pair {
    pub from: usize,
    pub to: usize,
    pub memory: Kind,
    pub transport: Option<String>,
    pub mechanism: Option<String>,
    pub reason: Option<String>,
    /// The one by which it leaves `from`, if the transport is TCP.
    pub interface: Option<String>,
    pub problem: Option<String>,
}

/// A rank that has no memory of one kind to offer.
#[derive(Serialize, Deserialize)]
pub struct Absentee {
    pub rank: usize,
    pub memory: Kind,
    pub reason: String,
    /// Having no GPU is no failure, but having one that cannot be used is.
    pub failed: bool,
}

/// What is known to one rank, or to all.
#[derive(Default, Serialize, Deserialize)]
pub struct Trials {
    pub pairs: Vec<Pair>,
    pub untried: Vec<Absentee>,
    /// What targets have found wrong with puts, until that is settled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    wrong: Vec<Pair>,
}

impl Trials {
    /// Takes the findings of higher ranks.
    pub fn absorb(&mut self, other: Self) {
        self.pairs.extend(other.pairs);
        self.untried.extend(other.untried);
        self.wrong.extend(other.wrong);
    }

    /// Adds the targets' accounts to the initiators', which say more if both have a problem. A target's
    /// alone says nothing, since the put may never have been made.
    pub fn settle(&mut self) {
        let key = |pair: &Pair| (pair.memory, pair.from, pair.to);
        self.pairs.sort_by_key(key);
        for wrong in std::mem::take(&mut self.wrong) {
            if let Ok(index) = self.pairs.binary_search_by_key(&key(&wrong), key) {
                self.pairs[index].problem = self.pairs[index].problem.take().or(wrong.problem);
            }
        }
    }

    /// Each failure, as who had it and what it was.
    pub fn failures(&self) -> impl Iterator<Item = String> {
        let ranks = self.untried.iter().filter(|absentee| absentee.failed);
        let ranks =
            ranks.map(|Absentee { rank, memory, reason, .. }| format!("{memory}, rank {rank}: {reason}"));
        let line = |pair: &Pair| Some(format!("{}, {pair}: {}", pair.memory, pair.problem.as_ref()?));
        ranks.chain(self.pairs.iter().filter_map(line))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Gpu { "GPU memory" } else { "Host memory" })
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}->{}", self.from, self.to)
    }
}

/// Bytes that differ with the rank and with every word's place.
fn pattern(rank: usize) -> Vec<u8> {
    let word =
        |index: usize| (!((rank * LEN + index) as u64)).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
    Vec::from_iter((0..LEN / 8).map(word)).into_flattened()
}

/// This rank's region, or why it has none.
pub fn prepare(job: &Job, kind: Kind) -> Result<Region, Absentee> {
    let absent = |reason, failed| Absentee { rank: job.rank(), memory: kind, reason, failed };
    let memory = match kind {
        Kind::Host => Memory::Host,
        Kind::Gpu => Memory::Gpu(job.local_gpu().map_err(|error| match error {
            Error::NoGpu { reason, .. } => absent(reason, false),
            other => absent(other.to_string(), true),
        })?),
    };
    let filled = |region: Region| region.write(SOURCE, &pattern(job.rank())).map(|()| region);
    job.alloc(2 * LEN, memory).and_then(filled).map_err(|error| absent(error.to_string(), true))
}

/// Collective: each rank tries those at `distances` above it. After an error, `trials` has what was found.
pub fn run(
    job: &Job,
    (kind, region): (Kind, Result<Region, Absentee>),
    distances: &[usize],
    patience: Duration,
    trials: &mut Trials,
) -> Result<()> {
    let (me, size) = (job.rank(), job.size());
    let region = region.or_else(|absentee| {
        trials.untried.push(absentee);
        job.alloc(0, Memory::Host)
    })?;
    let handles = job.exchange(&region)?;
    let both_have = |peer: usize| !region.is_empty() && !handles[peer].is_empty();
    for distance in distances {
        let (from, to) = ((me + size - distance) % size, (me + distance) % size);
        if both_have(to) {
            let path = handles[to].path(&region);
            let moved = path.clone().and_then(|_| {
                transfer(job, &region, &handles[to], Direction::Get, patience)?;
                check(&region, to, "get")
            });
            let is_tcp = path.as_ref().is_ok_and(|path| path.transport == Transport::Tcp);
            let interface = is_tcp.then(|| interface_to(job, to)).flatten();
            trials.pairs.push(Pair { interface, ..Pair::new(me, to, kind, path.ok(), moved) });
        }
        job.barrier()?;
        if let Some(pair) = trials.pairs.last_mut().filter(|pair| both_have(to) && pair.problem.is_none()) {
            let put = transfer(job, &region, &handles[to], Direction::Put, patience);
            pair.problem = put.err().map(|error| error.to_string());
        }
        job.barrier()?;
        if both_have(from)
            && let outcome @ (Ok(Some(_)) | Err(_)) = check(&region, from, "put")
        {
            trials.wrong.push(Pair::new(from, me, kind, None, outcome));
        }
    }
    Ok(())
}

impl Pair {
    fn new(
        from: usize,
        to: usize,
        memory: Kind,
        path: Option<Path>,
        outcome: Result<Option<String>>,
    ) -> Self {
        Self {
            from,
            to,
            memory,
            transport: path.as_ref().map(|path| path.transport.to_string()),
            mechanism: path.as_ref().map(|path| path.mechanism.to_string()),
            reason: path.map(|path| path.reason),
            interface: None,
            problem: outcome.unwrap_or_else(|error| Some(error.to_string())),
        }
    }
}

enum Direction {
    Put,
    Get,
}

fn transfer(
    job: &Job,
    region: &Region,
    peer: &Handle,
    direction: Direction,
    patience: Duration,
) -> Result<()> {
    let mut queue = job.queue();
    for (start, end) in [(0, SHORT), (SHORT, LEN)] {
        match direction {
            Direction::Put => {
                queue.put(region.span(SOURCE + start..SOURCE + end), peer.at(LANDING + start))?
            }
            Direction::Get => {
                queue.get(peer.at(SOURCE + start), region.span(LANDING + start..LANDING + end))?
            }
        }
    }
    queue.flush_timeout(patience)
}

/// Says what is wrong with the bytes that have landed from `sender`, and clears them.
fn check(region: &Region, sender: usize, operation: &str) -> Result<Option<String>> {
    let (mut landed, sent) = (vec![0; LEN], pattern(sender));
    region.read(LANDING, &mut landed)?;
    region.write(LANDING, &vec![0; LEN])?;
    if landed == sent {
        return Ok(None);
    }
    let mut wrong = (0..LEN).filter(|&at| landed[at] != sent[at]);
    Ok(wrong.next().map(|first| {
        format!(
            "a {operation} completed with {} of its bytes wrong, the first at offset {first}",
            wrong.count() + 1
        )
    }))
}

#[cfg(test)]
mod tests {
    use persica::{JobId, Settings};

    use super::*;

    #[test]
    fn one_wrong_byte_fails_the_pairs_that_carry_it() {
        let id = JobId::new().unwrap();
        let rank = |rank| {
            let job =
                Job::join_by_id(Settings::default().set("transport", "shm").unwrap(), &id, rank, 3).unwrap();
            let (region, mut trials) = (prepare(&job, Kind::Host).ok().unwrap(), Trials::default());
            if rank == 1 {
                region.write(SOURCE + LEN - 1, &[!pattern(1)[LEN - 1]]).unwrap();
            }
            run(&job, (Kind::Host, Ok(region)), &[1], Duration::from_secs(120), &mut trials).unwrap();
            trials
        };
        let mut all = Trials::default();
        std::thread::scope(|scope| {
            for thread in [0, 1, 2].map(|me| scope.spawn(move || rank(me))) {
                all.absorb(thread.join().unwrap());
            }
        });
        all.settle();
        let wrong =
            |by| Some(format!("a {by} completed with 1 of its bytes wrong, the first at offset {}", LEN - 1));
        let found = Vec::from_iter(all.pairs.into_iter().map(|pair| (pair.from, pair.to, pair.problem)));
        assert_eq!(found, [(0, 1, wrong("get")), (1, 2, wrong("put")), (2, 0, None)]);
    }
}
