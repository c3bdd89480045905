//! A connection or rail that fails while both ranks live costs no error, no wrong byte, and no lost or doubled add.

use std::os::fd::BorrowedFd;
use std::thread;
use std::time::Duration;

use persica::{Atomic, Chain, Error, Job, Mechanism, Memory, Queue, QueueOptions, Until, Update, Wait};
use socket2::SockRef;

use super::support::{KIB, MIB, PATIENCE, assert_fails, assert_holds, payload, read, sleep_until, warnings};
use crate::case;
use crate::harness::doubles::{self, nic_count};
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(a_hundred_resets_lose_and_repeat_nothing)
        .on(|path| path.is_one_of(&["tcp", "gpu_staged_tcp"]))
        .alone(),
    case!(the_link_of_an_own_worker_survives_resets).on(|path| path.name == "tcp").alone(),
    case!(a_reset_waits_for_a_rank_that_is_stopped).on(|path| path.name == "tcp").alone(),
    case!(each_rail_in_turn_is_cut_and_used_again)
        .on(|path| path.is_one_of(&["lab_two_rails", "lab_gpu_two_rails"]))
        .alone(),
    case!(a_link_moves_to_tcp_and_back).on(on_one_software_rail).alone(),
    case!(refused_posts_lose_and_repeat_nothing)
        .on(|path| path.is_one_of(&["lab_strict_nic", "lab_gpu_staged_on_1", "lab_two_rails"]))
        .alone(),
    case!(failed_queue_pairs_lose_and_repeat_nothing).on(on_one_software_rail).alone(),
    case!(the_link_of_an_own_worker_survives_refused_posts)
        .on(|path| path.is_one_of(&["lab_strict_nic", "lab_gpu_dmabuf"]))
        .alone(),
    case!(an_idle_own_worker_hears_of_a_failure_at_the_other_end)
        .on(|path| path.is_on_software_nic() && path.name == "lab_strict_nic")
        .alone(),
    case!(a_get_that_is_made_during_an_outage_needs_no_staging)
        .on(|path| path.is_on_software_nic() && path.name == "lab_gpu_dmabuf")
        .alone(),
    case!(a_put_that_landed_long_ago_is_not_done_again).on(|path| path.name == "lab_strict_nic").alone(),
    case!(an_add_by_the_nic_with_no_answer_is_an_error_that_says_so)
        .on(|path| path.is_on_software_nic() && path.name == "lab_gpu_dmabuf")
        .alone(),
];

fn on_one_software_rail(path: &Path) -> bool {
    path.is_on_software_nic()
        && path.is_one_of(&[
            "lab_strict_nic",
            "lab_gpu_dmabuf",
            "lab_gpu_staged_verbs",
            "lab_gpu_staged_on_1",
        ])
}

/// Two ranks that put, get, add and run chains to each other, and check all of it.
struct Traffic<'a> {
    rank: &'a Rank,
    shared: Shared,
    queue: Queue,
    chain: Chain,
    len: usize,
    rounds: u64,
    /// The same on both ranks.
    rng: fastrand::Rng,
}

/// The parts of each rank's region, in units of its `len`.
const SOURCE: usize = 0;
const INBOX: usize = 1;
const CONSTANT: usize = 2;
const GOT: usize = 3;
const WORD: usize = 4;

/// The signals.
const ARRIVED: usize = 0;
const FREE: usize = 1;
const LAST_ROUND: usize = 2;

const CHAIN_ROWS: usize = 8;

impl<'a> Traffic<'a> {
    fn new(rank: &'a Rank, job: &Job, queue: Queue) -> Outcome<Self> {
        let len = rank.scaled(MIB + 64 * KIB, 320 * KIB);
        let shared = rank.share_in(job, WORD * len + 8)?;
        let Shared { region, handles, signals } = &shared;
        region.write(CONSTANT * len, &payload(rank.me, 0, len))?;
        let mut builder = Chain::builder(job);
        // In reverse, so that they are not merged into one.
        for row in (0..CHAIN_ROWS).rev().map(|row| row * KIB) {
            let to = handles[rank.next()].at(INBOX * len + row);
            builder.put(region.span(SOURCE + 2 * row..SOURCE + 2 * row + KIB), to);
        }
        let chain = builder.signal(signals.on(rank.next(), ARRIVED)?, Update::Add(1)).prepare()?;
        job.barrier()?;
        let rng = fastrand::Rng::with_seed(rank.seed()?);
        Ok(Self { rank, shared, queue, chain, len, rounds: 0, rng })
    }

    /// Sends this round's bytes in one of three ways, and returns what the other rank's come to.
    fn send(&mut self) -> Outcome<Vec<u8>> {
        let Self { rank, shared: Shared { region, handles, signals }, queue, .. } = self;
        let way = self.rng.u8(..4);
        let len = match way {
            0 => 2 * CHAIN_ROWS * KIB,
            1 => 8 * self.rng.usize(1..200),
            _ => self.rng.usize(1..=self.len) >> self.rng.u32(..8) | 1,
        }
        .min(self.len);
        let [mine, theirs] =
            [rank.me, rank.next()].map(|sender| payload(sender, 1 + self.rounds as usize, len));
        let (inbox, arrived) = (INBOX * self.len, signals.on(rank.next(), ARRIVED)?);
        region.write(SOURCE, &mine)?;
        match way {
            0 => self.chain.start().and_then(|()| self.chain.wait())?,
            1 => {
                for at in (0..len).step_by(8) {
                    queue.put(region.span(at..at + 8), handles[rank.next()].at(inbox + at))?;
                }
                queue.signal(arrived, Update::Add(1))?;
            }
            _ => queue.put_signal(
                region.span(..len),
                handles[rank.next()].at(inbox),
                arrived,
                Update::Add(1),
            )?,
        }
        queue.flush_local()?;
        // Whatever is sent again must not come from here.
        region.write(SOURCE, &vec![0xee; len])?;
        Ok(if way == 0 { Vec::from_iter(theirs.chunks(KIB).step_by(2)).concat() } else { theirs })
    }

    /// Says whether it was the last, which is for rank 0 to decide.
    fn round(&mut self, is_last: bool) -> Outcome<bool> {
        let expected = self.send()?;
        let Self { rank, shared: Shared { region, handles, signals }, queue, len, .. } = self;
        let (next, len, wait) = (&handles[rank.next()], *len, Wait::new().timeout(4 * PATIENCE));
        queue.atomic(next.at(WORD * len), Atomic::Add(1_u64))?;
        queue.fence();
        assert_eq!(queue.fetch_atomic(next.at(WORD * len), Atomic::Add(1))?, 2 * self.rounds + 1);
        self.rounds += 1;

        assert_eq!(signals.get(ARRIVED)?.wait_with(Until::AtLeast(self.rounds), wait)?, self.rounds);
        assert_holds(region, INBOX * len, &expected);
        let used = vec![0xaa; expected.len()];
        region.write(INBOX * len, &used)?;

        let (start, count) =
            (self.rng.usize(..len / 2), 1 + (self.rng.usize(..len / 2) >> self.rng.u32(..8)));
        queue.get(next.at(CONSTANT * len + start), region.span(GOT * len..GOT * len + count))?;
        queue.flush()?;
        assert_holds(region, GOT * len, &payload(rank.next(), 0, len)[start..start + count]);
        // A put that has been signalled is not done again.
        assert_holds(region, INBOX * len, &used);

        if is_last {
            queue.signal(signals.on(rank.next(), LAST_ROUND)?, Update::Set(self.rounds))?;
        }
        queue.signal(signals.on(rank.next(), FREE)?, Update::Add(1))?;
        signals.get(FREE)?.wait_with(Until::AtLeast(self.rounds), wait)?;
        Ok(is_last || signals.get(LAST_ROUND)?.value() == self.rounds)
    }

    /// Goes on until `is_enough` holds on rank 0.
    fn run_until(&mut self, mut is_enough: impl FnMut() -> bool) -> Outcome {
        while !self.round(self.rank.me == 0 && is_enough())? {}
        Ok(())
    }

    /// Rank 0 does `lead`, which runs rounds, and rank 1 keeps up with it.
    fn led_by(mut self, lead: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        if self.rank.me == 0 {
            lead(&mut self)?;
        }
        self.run_until(|| true)
    }

    /// For a leader.
    fn run_while(&mut self, mut is_wanted: impl FnMut() -> bool) -> Outcome {
        while is_wanted() {
            self.round(false)?;
        }
        Ok(())
    }
}

fn failovers(job: &Job) -> u64 {
    job.counters().iter().map(|counters| counters.failovers).max().unwrap_or(0)
}

/// Resets each TCP connection of this process, as `ss --kill` would, and says whether there was any.
#[allow(unsafe_code)]
pub(super) fn reset_connections() -> bool {
    // SAFETY: the number is only duplicated, which fails if it is not open.
    let copies = (3..128).filter_map(|fd| unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned().ok());
    let is_connected = |socket: &_| SockRef::from(socket).peer_addr().is_ok_and(|peer| !peer.is_unix());
    copies.filter(is_connected).filter(|socket| rustix::net::connect_unspec(socket).is_ok()).count() > 0
}

/// Rank 0 resets at random moments, some of which fall within a failover.
fn run_amid_resets(rank: &Rank, job: &Job, queue: Queue, resets: usize) -> Outcome {
    let mut traffic = Traffic::new(rank, job, queue)?;
    traffic.round(false)?;
    let resets = if rank.me == 0 { resets } else { 0 };
    let resetter = thread::spawn(move || {
        for _ in 0..resets {
            while !reset_connections() {
                thread::sleep(Duration::from_millis(1));
            }
            thread::sleep(Duration::from_micros(fastrand::u64(..50_000) >> fastrand::u32(..4)));
        }
    });
    traffic.run_until(|| resetter.is_finished())?;
    job.barrier()?;
    println!("{} rounds, {} failovers", traffic.rounds, failovers(job));
    assert!(failovers(job) > 0 && warnings("has a new link to rank") as u64 >= failovers(job));
    Ok(job.barrier()?)
}

fn a_hundred_resets_lose_and_repeat_nothing(rank: &Rank) -> Outcome {
    run_amid_resets(rank, rank.job(), rank.job().queue(), 100)
}

fn the_link_of_an_own_worker_survives_resets(rank: &Rank) -> Outcome {
    run_amid_resets(rank, rank.job(), rank.job().queue_with(QueueOptions::new().own_worker(true))?, 30)
}

/// It is stopped for longer than a dead rank takes to be named.
fn a_reset_waits_for_a_rank_that_is_stopped(rank: &Rank) -> Outcome {
    let job = rank.job();
    let mut traffic = Traffic::new(rank, job, job.queue())?;
    rank.meet();
    if rank.me == 0 {
        rank.hear(1, "stopped");
        assert!(reset_connections());
        rank.resume_after(1, Duration::from_millis(2500));
    } else {
        rank.stop();
    }
    traffic.run_until(|| true)?;
    sleep_until(|| Ok(failovers(job) > 0));
    Ok(job.barrier()?)
}

/// Cuts each of the rails until the link has moved, and then waits for it to carry bytes again.
fn cut_and_restore(rank: &Rank, rails: &[usize]) -> Outcome {
    let job = rank.join(&[("timeout", if rank.path.is_in_lab() { "10" } else { "4" })])?;
    let is_staged = rank.path.mechanism() == Mechanism::Staged;
    Traffic::new(rank, &job, job.queue())?.led_by(|traffic| {
        for &rail in rails {
            println!("cutting rail {rail}");
            let before = failovers(&job);
            rank.with_rails_cut(&[rail], || {
                traffic.run_while(|| failovers(&job) == before)?;
                (0..8).try_for_each(|_| traffic.round(false).map(drop))
            })?;
            // Far more than the trials of a rail write.
            let counter = if is_staged { "bytes_sent".into() } else { format!("rxe{rail}_bytes_written") };
            let carried = || nic_count(&counter);
            let enough = carried() + 256 * KIB as u64;
            traffic.run_while(|| carried() < enough)?;
        }
        Ok(())
    })?;
    Ok(job.barrier()?)
}

fn each_rail_in_turn_is_cut_and_used_again(rank: &Rank) -> Outcome {
    cut_and_restore(rank, &[0, 1])
}

fn a_link_moves_to_tcp_and_back(rank: &Rank) -> Outcome {
    cut_and_restore(rank, &[0])
}

fn run_amid_refusals(rank: &Rank, queue: Queue) -> Outcome {
    let job = rank.job();
    Traffic::new(rank, job, queue)?.led_by(|traffic| {
        // A refusal while a link is first made would only move it to TCP.
        traffic.round(false)?;
        (1..=12).try_for_each(|nth| {
            let before = failovers(job);
            doubles::fail_post(nth);
            traffic.run_while(|| failovers(job) == before)
        })
    })?;
    Ok(job.barrier()?)
}

fn refused_posts_lose_and_repeat_nothing(rank: &Rank) -> Outcome {
    run_amid_refusals(rank, rank.job().queue())
}

fn the_link_of_an_own_worker_survives_refused_posts(rank: &Rank) -> Outcome {
    run_amid_refusals(rank, rank.job().queue_with(QueueOptions::new().own_worker(true))?)
}

/// The retirement is the first that rank 1 posts on that link, and is refused.
fn an_idle_own_worker_hears_of_a_failure_at_the_other_end(rank: &Rank) -> Outcome {
    let job = rank.join(&[("timeout", "600")])?;
    let Shared { region, handles, .. } = rank.share_in(&job, 8)?;
    let mut queue = job.queue_with(QueueOptions::new().own_worker(true))?;
    if rank.me == 0 {
        queue.put_bytes(&[1], handles[1].at(0)).and_then(|()| queue.flush())?;
    }
    rank.meet();
    if rank.me == 1 {
        doubles::fail_post(2);
        drop(region);
    }
    sleep_until(|| Ok(warnings("has a new link to rank") > 0));
    Ok(job.barrier()?)
}

/// A queue's own worker has no staging slots, and with no pipe it cannot see that the NIC reaches its GPU.
fn a_get_that_is_made_during_an_outage_needs_no_staging(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(128 * KIB)?);
    let mut queue = job.queue_with(QueueOptions::new().own_worker(true))?;
    region.write(0, &payload(rank.me, 0, 64 * KIB))?;
    queue.get(handles[rank.next()].at(0), region.span(64 * KIB..)).and_then(|()| queue.flush())?;
    job.barrier()?;
    if rank.me == 0 {
        doubles::fail_post(1);
        for half in [0, 32 * KIB] {
            queue.get(handles[1].at(half), region.span(64 * KIB + half..96 * KIB + half))?;
        }
        queue.flush_timeout(PATIENCE)?;
        assert_holds(&region, 64 * KIB, &payload(1, 0, 64 * KIB));
    }
    Ok(job.barrier()?)
}

/// Before each failure, rank 0's requests take effect for a while with no answer.
fn failed_queue_pairs_lose_and_repeat_nothing(rank: &Rank) -> Outcome {
    let job = rank.job();
    Traffic::new(rank, job, job.queue())?.led_by(|traffic| {
        for _ in 0..15 {
            let before = failovers(job);
            let breaker = thread::spawn(|| {
                thread::sleep(Duration::from_micros(fastrand::u64(..10_000)));
                doubles::fail_queue_pair_after_losing_answers(Duration::from_micros(fastrand::u64(..3_000)));
            });
            traffic.run_while(|| !breaker.is_finished() || failovers(job) == before)?;
        }
        Ok(())
    })?;
    Ok(job.barrier()?)
}

/// The put gives no completion, and no frame follows it.
fn a_put_that_landed_long_ago_is_not_done_again(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(16)?);
    let mut queue = job.queue();
    if rank.me == 0 {
        queue.put_bytes(&[1; 8], handles[1].at(0))?;
        rank.hear(1, "cleared");
        doubles::fail_post(1);
        queue.put_bytes(&[2; 8], handles[1].at(8))?;
        queue.flush()?;
        assert_eq!(failovers(job), 1);
    } else {
        sleep_until(|| Ok(read(&region, 0, 8)? == [1; 8]));
        region.write(0, &[0; 8])?;
        rank.announce("cleared");
    }
    job.barrier()?;
    if rank.me == 1 {
        assert_holds(&region, 0, [[0; 8], [2; 8]].as_flattened());
    }
    Ok(())
}

fn an_add_by_the_nic_with_no_answer_is_an_error_that_says_so(rank: &Rank) -> Outcome {
    // No heartbeat comes between the add and the failure, to show that the add has landed.
    let job = rank.join(&[("timeout", "600")])?;
    let (signals, mut queue) = (job.signals_in(2, Memory::Gpu(job.local_gpu()?))?, job.queue());
    let signal = signals.on(rank.next(), 0)?;
    queue.signal(signal, Update::Add(1)).and_then(|()| queue.flush())?;
    rank.meet();
    if rank.me == 0 {
        doubles::lose_answers(true);
        queue.signal(signal, Update::Add(1))?;
        rank.hear(1, "added");
        doubles::fail_queue_pair_after_losing_answers(Duration::ZERO);
        assert_fails!(queue.flush(), Error::PeerLost { rank: 1, cause, .. } if cause.contains("cannot be known"));
    } else {
        signals.get(0)?.wait(Until::Equal(2))?;
        rank.announce("added");
        let waited = signals.get(1)?.wait_with(Until::Equal(1), Wait::new().timeout(PATIENCE));
        assert_fails!(waited, Error::PeerLost { rank: 0, .. });
        assert_eq!(signals.get(0)?.value(), 2);
    }
    Ok(())
}
