//! One thread's work does not hold up another's, and queues cost little.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use persica::{Atomic, Chain, Error, Mechanism, Memory, Until, Update, Wait};

use super::support::{A_WHILE, KIB, MIB, PATIENCE, assert_fails, sleep_until};
use crate::case;
use crate::harness::doubles::nic_count;
use crate::harness::{Case, Outcome, Rank, Shared};

pub const CASES: &[Case] = &[
    case!(a_condition_may_call_into_the_runtime).on(|path| path.name == "tcp"),
    case!(a_chains_long_copy_holds_no_lock).ranks(&[1]).on(|path| path.name == "shm"),
    case!(no_round_is_skipped_when_an_earlier_wait_times_out).on(|path| path.is_one_of(&["shm", "gpu_ipc"])),
    case!(signals_are_stores_again_though_their_queue_is_never_flushed).on(|path| path.name == "shm"),
    case!(a_queue_that_fetches_a_word_pins_little_memory).on(|path| path.name == "lab_strict_nic"),
];

fn a_condition_may_call_into_the_runtime(rank: &Rank) -> Outcome {
    let (job, started) = (rank.job(), Instant::now());
    job.wait_for(Wait::new(), || (job.poll().is_ok() && started.elapsed() > A_WHILE).then_some(()))?;
    Ok(job.barrier()?)
}

/// Looks for a call that takes the worker's lock, and that begins and ends while one copy is half done.
fn a_chains_long_copy_holds_no_lock(rank: &Rank) -> Outcome {
    const LEN: usize = 32 * MIB;
    const PROBES: [usize; 2] = [LEN / 8, LEN - LEN / 8];
    let job = rank.job();
    let (source, target) = (job.alloc(LEN, Memory::Host)?, job.alloc(LEN, Memory::Host)?);
    let handle = job.attach(&target.handle())?;
    let mut chain = Chain::builder(job);
    chain.put(source.span(..), handle.at(0));
    let (chain, is_over, started) = (chain.prepare()?, AtomicBool::new(false), Instant::now());
    let probes = [target.word(PROBES[0])?, target.word(PROBES[1])?];
    let copy = || -> Outcome {
        for round in (1..).take_while(|_| !is_over.load(Relaxed)) {
            for offset in PROBES {
                source.word(offset)?.store(round, Relaxed);
            }
            chain.start()?;
        }
        Ok(())
    };
    let has_overlapped = || {
        let before = probes.map(|word| word.load(Relaxed));
        let _ = job.cpu_work();
        before[0] != before[1] && before == probes.map(|word| word.load(Relaxed))
    };
    thread::scope(|scope| {
        scope.spawn(copy);
        let is_found = std::iter::repeat_with(has_overlapped)
            .take_while(|_| started.elapsed() < PATIENCE)
            .filter(|&has| has)
            .nth(100)
            .is_some();
        is_over.store(true, Relaxed);
        assert!(is_found, "the lock is never free during a copy");
    });
    Ok(())
}

fn no_round_is_skipped_when_an_earlier_wait_times_out(rank: &Rank) -> Outcome {
    let job = rank.job();
    let memory = if rank.path.uses_gpu() { Memory::Gpu(job.local_gpu()?) } else { Memory::Host };
    let signals = job.signals_in(1, memory)?;
    thread::scope(|scope| -> Outcome {
        let patient = scope.spawn(|| {
            thread::sleep(A_WHILE);
            signals.wait_next_with(Wait::new().timeout(PATIENCE))
        });
        assert_fails!(signals.wait_next_with(Wait::new().timeout(2 * A_WHILE)), Error::TimedOut { .. });
        rank.meet();
        job.queue().signal(signals.on(rank.next(), 0)?, Update::Add(1))?;
        assert_eq!(patient.join().expect("no panic")?, 1);
        Ok(())
    })?;
    Ok(job.barrier()?)
}

fn signals_are_stores_again_though_their_queue_is_never_flushed(rank: &Rank) -> Outcome {
    let (job, Shared { signals, .. }) = (rank.job(), rank.share(8)?);
    let unmappable = job.register(vec![0; 8])?;
    let (handles, mut queue) = (job.exchange(&unmappable)?, job.queue());
    let stores = || -> u64 {
        let counters = job.counters().into_iter();
        counters
            .filter(|count| count.mechanism == Mechanism::SharedMemory)
            .map(|count| count.operations)
            .sum()
    };
    queue.put_bytes(&[7; 8], handles[rank.next()].at(0))?;
    let before = stores();
    sleep_until(|| {
        queue.signal(signals.on(rank.next(), 0)?, Update::Add(1))?;
        Ok(stores() > before)
    });
    signals.get(0)?.wait(Until::AtLeast(1))?;
    assert_eq!(unmappable.word(0)?.load(Relaxed), u64::from_ne_bytes([7; 8]));
    Ok(job.barrier()?)
}

fn a_queue_that_fetches_a_word_pins_little_memory(rank: &Rank) -> Outcome {
    let (job, Shared { region: _region, handles, .. }) = (rank.job(), rank.share(8)?);
    let (mut queue, before) = (job.queue(), nic_count("pinned_bytes"));
    queue.fetch_atomic(handles[rank.next()].at(0), Atomic::Add(1_u64))?;
    let added = nic_count("pinned_bytes") - before;
    assert!((1..=128 * KIB as u64).contains(&added), "{added} bytes");
    Ok(job.barrier()?)
}
