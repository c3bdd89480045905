//! What a rank says about itself: its counters, its summary, and its long waits.

use persica::{Chain, Counters, Job, Mechanism, Until, Update, Wait};

use super::support::{KIB, MIB, main_paths, sleep_until};
use crate::case;
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::{Kind, Variables};

/// A wait counts as long after a third of the timeout.
const TALKATIVE: Variables = &[("PERSICA_LOG", "warn"), ("PERSICA_TIMEOUT", "6")];

pub const CASES: &[Case] = &[
    case!(counters_show_each_operation_on_the_path_that_it_took).on(main_paths),
    case!(operations_that_wait_for_a_stopped_rank_count_as_stalls).on(|path| path.name == "tcp").alone(),
    case!(the_summary_is_printed_only_when_asked_for).on(|path| path.name == "tcp").alone(),
    case!(a_long_wait_logs_once_for_what_and_for_whom).on(|path| path.name == "gpu_ipc").with(TALKATIVE),
];

/// Operations, bytes, staged bytes and stalls.
fn sums(job: &Job, matters: impl Fn(&Counters) -> bool) -> [u64; 4] {
    let entries = Vec::from_iter(job.counters().into_iter().filter(matters));
    let sum = |field: fn(&Counters) -> u64| entries.iter().map(field).sum();
    [sum(|it| it.operations), sum(|it| it.bytes), sum(|it| it.staged_bytes), sum(|it| it.stalls)]
}

fn printed() -> String {
    std::fs::read_to_string("/proc/self/fd/2").expect("the rank's own output")
}

fn counters_show_each_operation_on_the_path_that_it_took(rank: &Rank) -> Outcome {
    const LONG: usize = 16 * KIB;
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(3 * LONG)?);
    if rank.me == 0 {
        let path = (1, rank.path.transport(), rank.path.mechanism());
        // libfabric relays short puts between host memories.
        let relayed = rank.path.is_libfabric_on_host().then_some((1, path.1, Mechanism::Relayed));
        let read = || {
            let ways = [Some(path), relayed];
            sums(job, |entry| ways.contains(&Some((entry.rank, entry.transport, entry.mechanism))))
        };
        let (before, mut queue, mut chain) = (read(), job.queue(), Chain::builder(job));
        queue.put(region.span(..8), handles[1].at(0))?;
        queue.put(region.span(..LONG), handles[1].at(LONG))?;
        queue.get(handles[1].at(2 * LONG), region.span(2 * LONG..))?;
        queue.flush()?;
        // Its counts outlive it.
        drop(queue);
        chain.put(region.span(..100), handles[1].at(0));
        let chain = chain.prepare()?;
        chain.start()?;
        chain.wait()?;

        let (after, bytes) = (read(), 2 * LONG as u64 + 108);
        let is_staged_here = rank.path.mechanism() == Mechanism::Staged && rank.path.kind(0) == Kind::Gpu;
        let grown = [0, 1, 2].map(|field| after[field] - before[field]);
        assert_eq!(grown, [4, bytes, if is_staged_here { bytes } else { 0 }], "{:?}", job.counters());
    }
    Ok(job.barrier()?)
}

fn operations_that_wait_for_a_stopped_rank_count_as_stalls(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(MIB)?);
    rank.meet();
    if rank.me == 0 {
        rank.hear(1, "stopped");
        let (stalls, mut queue) = (|| sums(job, |entry| entry.rank == 1)[3], job.queue());
        assert_eq!(stalls(), 0);
        (0..64).try_for_each(|_| queue.put(region.span(..), handles[1].at(0)))?;
        assert!((1..64).contains(&stalls()), "{:?}", job.counters());
        rank.resume(1);
        queue.flush()?;
    } else {
        rank.stop();
    }
    Ok(job.barrier()?)
}

fn the_summary_is_printed_only_when_asked_for(rank: &Rank) -> Outcome {
    for (setting, times) in [("off", 0), ("on", 1)] {
        let job = rank.join(&[("summary", setting)])?;
        job.barrier()?;
        drop(job);
        let line = format!(
            "persica: rank {} to rank {}, relayed over tcp: 1 operations, 8 bytes",
            rank.me,
            rank.next()
        );
        assert_eq!(printed().matches(&line).count(), times, "{}", printed());
    }
    Ok(())
}

/// Rank 1 does nothing until a thread, a stream, a barrier and a team of rank 0 have each complained.
fn a_long_wait_logs_once_for_what_and_for_whom(rank: &Rank) -> Outcome {
    const COMPLAINTS: [&str; 4] = [
        "for a signal to be AtLeast(1); it is 0 (from rank 1)",
        "for a signal to be AtLeast(1) on the GPU (from any rank)",
        "for rank 1 to take part in the job's barrier",
        "for rank 1 to take part in the team's barrier (call 1)",
    ];
    let (job, Shared { signals, .. }) = (rank.job(), rank.share(8)?);
    if rank.me == 1 {
        rank.hear(0, "complained");
        job.queue().signal(signals.on(0, 0)?, Update::Set(1))?;
        job.world().barrier()?;
        return Ok(job.barrier()?);
    }
    let (signal, stream) = (signals.get(0)?, job.stream()?);
    signal.wait_on(Until::AtLeast(1), &stream)?;
    std::thread::scope(|scope| {
        scope.spawn(|| signal.wait_with(Until::AtLeast(1), Wait::new().senders(&[1])).expect("a signal"));
        scope.spawn(|| job.barrier().expect("a barrier"));
        scope.spawn(|| job.world().barrier().expect("a barrier"));
        sleep_until(|| Ok(COMPLAINTS.iter().all(|complaint| printed().contains(complaint))));
        rank.announce("complained");
    });
    stream.synchronize()?;
    assert_eq!(COMPLAINTS.map(|complaint| printed().matches(complaint).count()), [1; 4], "{}", printed());
    Ok(())
}
