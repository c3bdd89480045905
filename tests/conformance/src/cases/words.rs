//! Signals are atomic among all ranks and threads, scalars never tear, and waits end as they say.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use persica::{Error, Until, Update, Wait};

use super::support::{A_WHILE, KIB, assert_fails, assert_holds, each_transport, main_paths, payload};
use crate::case;
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(additions_by_every_path_and_by_the_owner_are_atomic).ranks(&[3]).on(host_paths),
    case!(aligned_scalars_never_tear).on(host_paths),
    case!(threads_with_their_own_queues_do_not_disturb_each_other).on(main_paths),
    case!(a_wait_ends_at_its_condition_or_its_deadline).on(each_transport),
    case!(a_barrier_that_timed_out_counts_as_an_arrival).on(each_transport),
    case!(a_barrier_holds_every_rank_until_the_last).ranks(&[2, 5]).on(each_transport),
];

fn host_paths(path: &Path) -> bool {
    !path.uses_gpu() && (main_paths(path) || path.lab_ranks > Some(2))
}

/// The owner adds with its CPU for as long as the others' additions are arriving.
fn additions_by_every_path_and_by_the_owner_are_atomic(rank: &Rank) -> Outcome {
    let (job, each) = (rank.job(), rank.scaled(50_000, 150));
    let Shared { region, handles, signals } = rank.share(8)?;
    let mut queue = job.queue();
    for _ in 0..each {
        queue.signal(handles[0].at(0), Update::Add(1))?;
    }
    queue.fence();
    queue.signal(signals.on(0, 0)?, Update::Add(1))?;
    if rank.me == 0 {
        let (word, finished, mut own) = (region.word(0)?, signals.get(0)?, 0);
        while finished.value() < rank.size as u64 {
            word.fetch_add(1, Relaxed);
            own += 1;
            // On one core, the additions arrive only when the helper gets a turn.
            if own % 1024 == 0 {
                std::thread::yield_now();
            }
        }
        assert_eq!(word.load(Relaxed), own + each * rank.size as u64);
    }
    Ok(job.barrier()?)
}

/// Every value that is ever stored has eight equal bytes.
fn aligned_scalars_never_tear(rank: &Rank) -> Outcome {
    let Shared { region, handles, signals } = rank.share(16)?;
    let (mut queue, next, word) = (rank.job().queue(), &handles[rank.next()], region.word(0)?);
    let assert_whole = |bytes: [u8; 8]| assert_eq!(bytes, [bytes[0]; 8], "a torn value");
    for round in 0..rank.scaled(20_000_usize, 200) {
        queue.put_bytes(&[round as u8; 8], next.at(0))?;
        assert_whole(word.load(Relaxed).to_ne_bytes());
        region.word(8)?.store(u64::from_ne_bytes([round as u8; 8]), Relaxed);
        if round % 100 == 0 {
            let mut fetched = [0; 8];
            queue.get_bytes(next.at(8), &mut fetched)?;
            assert_whole(fetched);
        }
    }
    queue.signal(signals.on(rank.next(), 0)?, Update::Set(1))?;
    while signals.get(0)?.value() == 0 {
        assert_whole(word.load(Relaxed).to_ne_bytes());
        std::thread::yield_now();
    }
    Ok(rank.job().barrier()?)
}

fn threads_with_their_own_queues_do_not_disturb_each_other(rank: &Rank) -> Outcome {
    const THREADS: usize = 3;
    let (job, len, rounds) = (rank.job(), 5 * KIB, rank.scaled(40, 4));
    let Shared { region, handles, signals } = rank.share(THREADS * rounds * len)?;
    let (me, next, previous, source) =
        (rank.me, rank.next(), rank.previous(), rank.region(job, region.len())?);
    let work = |thread: usize| -> Outcome {
        let mut queue = job.queue();
        for round in 0..rounds {
            let at = (thread * rounds + round) * len;
            source.write(at, &payload(me, at, len))?;
            let (from, to) = (source.span(at..at + len), handles[next].at(at));
            queue.put_signal(from, to, signals.on(next, thread)?, Update::Add(1))?;
            signals.get(thread)?.wait(Until::AtLeast(round as u64 + 1))?;
            assert_holds(&region, at, &payload(previous, at, len));
        }
        Ok(queue.flush()?)
    };
    std::thread::scope(|scope| (0..THREADS).for_each(|thread| drop(scope.spawn(move || work(thread)))));
    Ok(job.barrier()?)
}

fn a_wait_ends_at_its_condition_or_its_deadline(rank: &Rank) -> Outcome {
    let Shared { signals, .. } = rank.share(8)?;
    let (mut queue, signal, briefly) = (rank.job().queue(), signals.get(0)?, Duration::from_millis(20));
    queue.signal(signals.on(rank.next(), 0)?, Update::Set(u64::MAX))?;
    queue.fence();
    queue.signal(signals.on(rank.next(), 0)?, Update::Add(6))?;
    for met in [Until::Equal(5), Until::AtLeast(5), Until::AtMost(5), Until::NotEqual(0)] {
        assert_eq!((signal.wait(met)?, signal.test(met)?), (5, Some(5)));
    }
    for unmet in [Until::Equal(4), Until::AtLeast(6), Until::AtMost(4), Until::NotEqual(5)] {
        assert_eq!(signal.test(unmet)?, None);
        let started = Instant::now();
        assert_fails!(signal.wait_with(unmet, Wait::new().timeout(briefly)), Error::TimedOut { .. });
        let deadline = Wait::new().deadline(started + 2 * briefly);
        assert_fails!(signal.wait_with(unmet, deadline), Error::TimedOut { .. });
        assert!(started.elapsed() >= 2 * briefly);
    }
    Ok(rank.job().barrier()?)
}

fn a_barrier_holds_every_rank_until_the_last(rank: &Rank) -> Outcome {
    let job = rank.job();
    for last in [0, rank.size - 1] {
        if rank.me != last {
            assert_fails!(job.barrier_timeout(A_WHILE), Error::TimedOut { .. });
        }
        rank.meet();
        job.barrier()?;
    }
    Ok(())
}

fn a_barrier_that_timed_out_counts_as_an_arrival(rank: &Rank) -> Outcome {
    let job = rank.join(&[])?;
    let region = rank.region(&job, 8)?;
    if rank.me == 0 {
        assert_fails!(job.barrier_timeout(5 * A_WHILE), Error::TimedOut { .. });
        assert_fails!(job.exchange(&region), Error::Invalid { .. });
    }
    for turn in [1, 0] {
        rank.meet();
        if rank.me == turn {
            job.barrier()?;
        }
    }
    assert_eq!(job.exchange(&region)?.len(), 2);
    Ok(job.barrier()?)
}
