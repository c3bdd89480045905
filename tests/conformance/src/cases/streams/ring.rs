//! What most of these cases start from: each rank sends the round's pattern to the next, and fetches that of
//! the one before.

use persica::{Block, Chain, Handle, Memory, Region, Signals, Update};

use super::script::{Actors, Cast, Step, pattern};
use crate::cases::support::assert_holds;
use crate::harness::{Outcome, Rank, Shared};

pub struct Ring<'a> {
    rank: &'a Rank,
    pub len: usize,
    /// For each actor: its outbox, its inbox, what it has fetched, and zeros. Each is `len` long.
    pub region: Region,
    handles: Vec<Handle>,
    /// A signal an actor: the next rank has finished with the last round.
    pub ready: Signals,
    pub arrived: Signals,
    pub actors: Actors,
}

impl<'a> Ring<'a> {
    pub fn new(rank: &'a Rank, cast: Cast, len: usize, signals: Memory) -> Outcome<Self> {
        let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(cast.actors() * 4 * len)?);
        let (ready, arrived) =
            (job.signals_in(cast.actors(), signals)?, job.signals_in(cast.actors(), signals)?);
        let actors = Actors::new(job, cast, 4 * len)?;
        // Attaching asks the owner, which a graph's capture is no time for.
        ready.on(rank.previous(), 0)?.twin()?;
        arrived.on(rank.next(), 0)?.twin()?;
        job.barrier()?;
        Ok(Self { rank, len, region, handles, ready, arrived, actors })
    }

    pub fn next(&self) -> &Handle {
        &self.handles[self.rank.next()]
    }

    pub fn previous(&self) -> &Handle {
        &self.handles[self.rank.previous()]
    }

    pub fn produce(&self) -> [Step<'_>; 2] {
        [Step::NextRound, Step::Fill(&self.region, 0, self.len, self.rank.me)]
    }

    pub fn consume(&self) -> [Step<'_>; 2] {
        [1, 2].map(|part| Step::Check(&self.region, part * self.len, self.len, self.rank.previous()))
    }

    /// A chain that puts the outbox as thin and wide rows and then signals, and one that fetches in the same way.
    pub fn chains(&self) -> Outcome<[Chain; 2]> {
        let (len, job) = (self.len, self.rank.job());
        let columns = |start| {
            [(0, 8), (8, 2040)].map(|(at, width)| Block::new(start + at, width).rows(len / 2048, 2048))
        };
        let (mut send, mut fetch) = (Chain::builder(job), Chain::builder(job));
        for ((outbox, inbox), fetched) in columns(0).into_iter().zip(columns(len)).zip(columns(2 * len)) {
            send.put(self.region.block(outbox), self.next().block(inbox));
            fetch.get(self.previous().block(outbox), self.region.block(fetched));
        }
        send.signal(self.arrived.on(self.rank.next(), 0)?, Update::Add(1));
        Ok([send.prepare()?, fetch.prepare()?])
    }

    /// Collective: checks the kernels' notes and, from the host, the last round's bytes.
    pub fn finish(&self, rounds: usize) -> Outcome {
        self.actors.assert_content(rounds, 2 * rounds);
        self.rank.job().barrier()?;
        let share = |actor| {
            let [own, theirs] =
                [self.rank.me, self.rank.previous()].map(|writer| pattern(writer, rounds, actor, self.len));
            [own, theirs.clone(), theirs, vec![0; self.len]].concat()
        };
        assert_holds(&self.region, 0, &Vec::from_iter((0..self.actors.notes().count()).map(share)).concat());
        Ok(self.rank.job().barrier()?)
    }
}
