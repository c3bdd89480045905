//! Ranks that differ in a call of the job's or a heap's, or fail in one alone, all get an error.

use persica::{Error, Job, Memory, Result};

use super::local_transports;
use crate::case;
use crate::cases::support::{A_WHILE, KIB, assert_fails};
use crate::harness::{Case, Outcome, Rank};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(ranks_that_differ_in_a_call_of_the_job_are_all_told)
        .ranks(&[5])
        .in_lab_at_least(4)
        .on(by_hosts_too),
    case!(signals_that_one_rank_cannot_make_fail_on_all).ranks(&[3]).on(by_hosts_too),
    case!(heap_calls_that_differ_in_any_way_fail_on_all).ranks(&[3]).on(by_hosts_too),
    case!(a_rank_that_is_finishing_turns_away_only_a_heap_that_it_has_not_made).on(local_transports),
];

type Call<'a> = &'a dyn Fn(&Job) -> Result<()>;

fn by_hosts_too(path: &Path) -> bool {
    local_transports(path) || path.name == "nic_three_transports"
}

/// Nobody leaves before all have their error, since that would end the others' calls too.
fn ranks_that_differ_in_a_call_of_the_job_are_all_told(rank: &Rank) -> Outcome {
    let calls: [Call<'_>; 4] = [
        &Job::barrier,
        &|job| job.exchange(&job.alloc(8, Memory::Host)?).map(drop),
        &|job| job.signals(1).map(drop),
        &|job| job.heap(KIB, Memory::Host).map(drop),
    ];
    for usual in 0..calls.len() {
        let (job, is_odd) = (rank.join(&[])?, rank.me == usual % rank.size);
        assert_fails!(calls[(usual + usize::from(is_odd)) % calls.len()](&job), Error::Mismatch { .. });
        assert_fails!(job.barrier(), Error::Mismatch { .. });
        rank.meet();
    }
    Ok(())
}

fn signals_that_one_rank_cannot_make_fail_on_all(rank: &Rank) -> Outcome {
    let (job, count) = (rank.job(), if rank.me == 1 { 1 << 50 } else { 1 });
    for outcome in [job.signals(count), job.world().signals(count, Memory::Host)] {
        assert_fails!(outcome, Error::System { cause, .. } if rank.me == 1 || cause.contains("rank 1"));
    }
    job.signals(1)?;
    job.world().barrier()?;
    Ok(job.barrier()?)
}

/// Each pair has the same digest, or would have with fewer bits.
fn heap_calls_that_differ_in_any_way_fail_on_all(rank: &Rank) -> Outcome {
    let (odd, heap) = (usize::from(rank.me == 1), || rank.job().world().heap(KIB, Memory::Host));
    let lens = [KIB + (odd << 32), (1 << 30) + odd * ((1 << 30) - 35)];
    for len in lens {
        assert_fails!(heap()?.alloc(len), Error::Mismatch { problem, .. } if problem.contains(&len.to_string()));
    }
    assert_fails!(heap()?.free(odd * 8191 * 64), Error::Mismatch { problem, .. } if problem.contains("different offset"));
    Ok(rank.job().barrier()?)
}

/// Rank 0 is late for the first heap, so rank 1 has said that it is waiting in a call of the job's.
fn a_rank_that_is_finishing_turns_away_only_a_heap_that_it_has_not_made(rank: &Rank) -> Outcome {
    let job = rank.join(&[])?;
    if rank.me == 0 {
        std::thread::sleep(6 * A_WHILE);
    }
    let _heap = job.heap(KIB, Memory::Host)?;
    if rank.me == 0 {
        job.world().make_last();
        std::thread::sleep(A_WHILE);
    }
    job.barrier()?;
    if rank.me == 1 {
        let outcome = job.heap(KIB, Memory::Host);
        assert_fails!(outcome, Error::Mismatch { problem, .. } if problem.contains("rank 0 is finishing"));
    }
    Ok(job.world().barrier()?)
}
