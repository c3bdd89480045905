//! Seeded random sequences of operations leave what a simple model says. A failure prints its `TEST_SEED`.

mod model;

use persica::{Queue, Region, Until, Update};

use self::model::{Local, Model, Step};
use super::support::{KIB, assert_holds, assert_same};
use crate::case;
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::Kind;
use crate::paths::Path;

pub const CASES: &[Case] =
    &[case!(random_operations_agree_with_the_model).ranks(&[2, 3]).on(Path::mixes_long_reads_and_writes)];

/// Every rank runs every rank's model: its own to issue, and the others' to know what must arrive.
fn random_operations_agree_with_the_model(rank: &Rank) -> Outcome {
    let (seed, len) = (rank.seed()?, rank.scaled(600 * KIB, 40 * KIB));
    let (rounds, steps) = rank.scaled((10, 60), (3, 30));
    let shared = rank.share(rank.size * len)?;
    let mut models: Vec<Model> = (0..rank.size).map(|each| Model::new(seed, each, rank.size, len)).collect();
    let mut player = Player::new(rank, &shared, len)?;
    for round in 0..rounds {
        println!("round {round}");
        let mut plans: Vec<Vec<Step>> = models.iter_mut().map(|model| model.next_round(steps)).collect();
        plans.swap_remove(rank.me).into_iter().try_for_each(|step| player.play(step))?;
        for (sender, model) in models.iter().enumerate() {
            let stripe = &model.stripes[rank.me];
            assert_eq!(shared.signals.get(sender)?.wait(Until::AtLeast(stripe.signals))?, stripe.signals);
            assert_holds(&shared.region, sender * len, &stripe.bytes);
        }
        rank.job().barrier()?;
    }
    player.play(Step::Flush { by_ticket: false })?;
    Ok(rank.job().barrier()?)
}

/// Issues steps, and checks what gets fetch.
struct Player<'a> {
    me: usize,
    shared: &'a Shared,
    queue: Queue,
    source: Vec<u8>,
    /// Each holds the source, and then as much room for gets.
    host: Region,
    own_kind: Region,
    unchecked_gets: Vec<(Local, usize, Vec<u8>)>,
}

impl<'a> Player<'a> {
    fn new(rank: &Rank, shared: &'a Shared, len: usize) -> Outcome<Self> {
        let (job, source) = (rank.job(), model::source(rank.me, len));
        let (host, own_kind) = (Rank::region_of(Kind::Host, job, 2 * len)?, rank.region(job, 2 * len)?);
        host.write(0, &source)?;
        own_kind.write(0, &source)?;
        Ok(Self {
            me: rank.me,
            shared,
            queue: job.queue(),
            source,
            host,
            own_kind,
            unchecked_gets: Vec::new(),
        })
    }

    fn play(&mut self, step: Step) -> Outcome {
        let (queue, len, one) = (&mut self.queue, self.source.len(), Update::Add(1));
        let place = |target: usize, offset| self.shared.handles[target].at(self.me * len + offset);
        let signal = |target| self.shared.signals.on(target, self.me);
        let region = |local| if matches!(local, Local::HostRegion) { &self.host } else { &self.own_kind };
        match step {
            Step::Put { local: Local::Slice, from, target, to, signalled } => {
                queue.put_bytes(&self.source[from], place(target, to))?;
                if signalled {
                    queue.signal(signal(target)?, one)?;
                }
            }
            Step::Put { local, from, target, to, signalled: true } => {
                queue.put_signal(region(local).span(from), place(target, to), signal(target)?, one)?;
            }
            Step::Put { local, from, target, to, .. } => {
                queue.put(region(local).span(from), place(target, to))?
            }
            Step::Get { local: Local::Slice, target, from, expected, .. } => {
                let mut found = vec![0; expected.len()];
                queue.get_bytes(place(target, from), &mut found)?;
                assert_same(&found, &expected);
            }
            Step::Get { local, into, target, from, expected } => {
                let at = len + into;
                queue.get(place(target, from), region(local).span(at..at + expected.len()))?;
                self.unchecked_gets.push((local, at, expected));
            }
            Step::Signal { target } => queue.signal(signal(target)?, one)?,
            Step::Fence => queue.fence(),
            Step::FlushLocal => queue.flush_local()?,
            Step::Flush { by_ticket } => {
                if by_ticket { queue.ticket().wait() } else { queue.flush() }?;
                for (local, at, expected) in self.unchecked_gets.drain(..) {
                    assert_holds(region(local), at, &expected);
                }
            }
        }
        Ok(())
    }
}
