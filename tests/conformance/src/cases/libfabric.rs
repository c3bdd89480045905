//! What is special to libfabric: its choice, its costs, and that the double shows a missing order.

use std::time::{Duration, Instant};

use persica::{Error, Job, Mechanism, QueueOptions, Transport, Until, Update};

use super::support::{
    KIB, MIB, PATIENCE, assert_fails, assert_holds, payload, read, repeat_until_error, warnings,
};
use crate::case;
use crate::harness::providers::provider_count;
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::{Kind, Path, Variables};

const FAULT: &str = "UNORDERED_FI_FAULT";

/// As on a host whose NIC verbs cannot use. The provider's name stands in for its device.
const NO_VERBS: Variables = &[("PERSICA_VERBS_LIBRARY", "/none"), ("FI_PROVIDER", "efa,tcp")];

pub const CASES: &[Case] = &[
    case!(no_signal_passes_its_data_although_requests_pass_each_other).on(Path::is_unordered),
    case!(a_signal_passes_its_data_if_the_provider_claims_an_order_that_it_lacks)
        .on(unordered_tcp)
        .with(&[(FAULT, "claims-order")]),
    case!(a_signal_passes_its_data_if_writes_complete_before_delivery)
        .on(unordered_tcp)
        .with(&[(FAULT, "completes-early")]),
    case!(a_short_put_shares_its_signals_message_and_a_flush_reads_nothing).on(unordered_tcp),
    case!(only_a_hardware_provider_is_chosen_unasked)
        .on(|path| path.is_one_of(&["libfabric_tcp", "libfabric_like_efa"]))
        .with(NO_VERBS),
    case!(a_provider_that_delivers_nothing_gives_way_to_tcp)
        .on(|path| path.name == "libfabric_like_efa")
        .with(&[(FAULT, "delivers-nothing")]),
    case!(a_rank_without_a_provider_is_reached_by_tcp).on(|path| path.name == "libfabric_tcp"),
    case!(a_missing_provider_is_named)
        .on(|path| path.name == "libfabric_tcp")
        .with(&[("FI_PROVIDER", "tpc")]),
    case!(a_failed_write_fails_both_ends).on(unordered_tcp).with(&[(FAULT, "fails-writes")]),
    case!(an_idle_rank_seldom_polls_its_provider)
        .on(|path| path.is_one_of(&["libfabric_like_efa", "libfabric_like_cxi"])),
    case!(the_callers_memory_comes_back_from_a_request_to_a_stopped_rank)
        .on(|path| path.is_one_of(&["libfabric_tcp", "libfabric_shm", "libfabric_like_efa"]))
        .alone(),
    case!(loading_libfabric_takes_none_of_the_programs_signals)
        .on(|path| path.name == "libfabric_tcp")
        .alone(),
    case!(only_a_gpu_that_needs_it_is_read_after_its_transfers).on(gpu_direct),
    case!(a_provider_that_would_call_cuda_is_given_no_gpu_memory)
        .on(gpu_direct)
        .with(&[(FAULT, "calls-cuda")]),
    case!(a_queue_shares_the_endpoint_that_gpu_memory_is_tied_to).on(gpu_direct),
];

fn unordered_tcp(path: &Path) -> bool {
    path.name == "libfabric_tcp_unordered"
}

fn gpu_direct(path: &Path) -> bool {
    path.is_one_of(&["libfabric_gpu_like_efa", "libfabric_gpu_like_cxi"])
}

/// How much each counter grows during `work`.
fn counted<const N: usize>(counters: [&str; N], work: impl FnOnce() -> Outcome) -> [u64; N] {
    let before = counters.map(provider_count);
    let Ok(()) = work();
    std::array::from_fn(|index| provider_count(counters[index]) - before[index])
}

/// Rank 0 puts and signals for so many rounds, or until rank 1 has seen a signal before its data. Both say whether it has.
fn sees_stale_data(rank: &Rank, rounds: u64) -> Outcome<bool> {
    const PART: usize = 5 * KIB;
    const STALE: u64 = u64::MAX;
    let (job, Shared { region, handles, signals }) = (rank.job(), rank.share(4 * PART)?);
    let (mut queue, mine, theirs) = (job.queue(), signals.get(0)?, signals.on(rank.next(), 0)?);
    let mut answer = 0;
    for round in 1..=rounds {
        let bytes = payload(0, round as usize, 4 * PART);
        if rank.me == 0 {
            region.write(0, &bytes)?;
            for at in (0..bytes.len()).step_by(PART) {
                queue.put(region.span(at..at + PART), handles[1].at(at))?;
            }
            queue.signal(theirs, Update::Set(round))?;
            answer = mine.wait(Until::AtLeast(round))?;
        } else {
            mine.wait(Until::AtLeast(round))?;
            answer = if read(&region, 0, bytes.len())? == bytes { round } else { STALE };
            queue.signal(theirs, Update::Set(answer))?;
        }
        queue.flush()?;
        if answer == STALE {
            break;
        }
    }
    // A write that has completed too early has to land before its target goes.
    std::thread::sleep(Duration::from_millis(100));
    job.barrier()?;
    Ok(answer == STALE)
}

fn no_signal_passes_its_data_although_requests_pass_each_other(rank: &Rank) -> Outcome {
    assert!(!sees_stale_data(rank, 200)?);
    assert!(rank.me != 0 || provider_count("overtakings") > 0);
    Ok(())
}

fn a_signal_passes_its_data_if_the_provider_claims_an_order_that_it_lacks(rank: &Rank) -> Outcome {
    assert!(sees_stale_data(rank, 20_000)?);
    Ok(())
}

fn a_signal_passes_its_data_if_writes_complete_before_delivery(rank: &Rank) -> Outcome {
    assert!(sees_stale_data(rank, 20_000)?);
    Ok(())
}

fn a_short_put_shares_its_signals_message_and_a_flush_reads_nothing(rank: &Rank) -> Outcome {
    const ROUNDS: u64 = 200;
    let (job, Shared { region, handles, signals }) = (rank.job(), rank.share(MIB)?);
    let (mut queue, next, mine) = (job.queue(), &handles[rank.next()], signals.get(0)?);
    let [messages, writes] = counted(["messages", "writes"], || {
        for round in 1..=ROUNDS {
            mine.wait(Until::AtLeast(round - 1 + rank.me as u64))?;
            queue.put_signal(
                region.span(..8),
                next.at(8),
                signals.on(rank.next(), 0)?,
                Update::Set(round),
            )?;
        }
        Ok(())
    });
    // The rest are heartbeats.
    assert!((ROUNDS..ROUNDS * 5 / 4).contains(&messages) && writes == 0, "{messages} and {writes}");
    let long = counted(["writes", "reads"], || {
        queue.put(region.span(..MIB / 2), next.at(MIB / 2))?;
        Ok(queue.flush()?)
    });
    assert_eq!(long, [1, 0]);
    Ok(job.barrier()?)
}

/// Collective: puts to the next rank, and returns the path that this took.
fn path_of_a_put(rank: &Rank, job: &Job) -> Outcome<persica::Path> {
    const LEN: usize = 20 * KIB;
    let (region, mut queue) = (rank.region(job, 2 * LEN)?, job.queue());
    let next = &job.exchange(&region)?[rank.next()];
    region.write(0, &payload(rank.me, 0, LEN))?;
    queue.put(region.span(..LEN), next.at(LEN))?;
    queue.flush()?;
    job.barrier()?;
    assert_holds(&region, LEN, &payload(rank.previous(), 0, LEN));
    let path = next.path(&region)?;
    job.barrier()?;
    Ok(path)
}

fn only_a_hardware_provider_is_chosen_unasked(rank: &Rank) -> Outcome {
    let path = path_of_a_put(rank, &rank.join(&[("transport", "verbs,libfabric,tcp")])?)?;
    match rank.path.is_unordered() {
        true => assert_eq!((path.transport, path.mechanism), (Transport::Libfabric, Mechanism::Rdma)),
        false => {
            assert!(path.transport == Transport::Tcp && path.reason.contains("no EFA or Slingshot"), "{path}")
        }
    }
    Ok(())
}

fn a_provider_that_delivers_nothing_gives_way_to_tcp(rank: &Rank) -> Outcome {
    let path = path_of_a_put(rank, &rank.join(&[("transport", "libfabric,tcp"), ("timeout", "6")])?)?;
    assert!(path.transport == Transport::Tcp && path.reason.contains("a test read got no answer"), "{path}");
    Ok(())
}

fn a_rank_without_a_provider_is_reached_by_tcp(rank: &Rank) -> Outcome {
    let mut settings = vec![("transport", "libfabric,tcp")];
    if rank.me == 1 {
        settings = vec![("transport", "verbs,libfabric,tcp"), ("verbs_library", "/none")];
    }
    let path = path_of_a_put(rank, &rank.join(&settings)?)?;
    assert_eq!(path.transport, Transport::Tcp);
    assert!(path.reason.contains("on rank 1") && path.reason.contains("/none"), "{path}");
    Ok(())
}

fn a_missing_provider_is_named(rank: &Rank) -> Outcome {
    let invitation = rank.invite(0..rank.size, &[])?;
    let joined = Job::join_with(invitation.settings.clone().expect("a member")).map(drop);
    assert_fails!(joined, Error::Join { problem, .. } if problem.contains("FI_PROVIDER=tpc"));
    rank.meet();
    Ok(())
}

fn a_failed_write_fails_both_ends(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, signals }) = (rank.job(), rank.share(16 * KIB)?);
    rank.meet();
    if rank.me == 0 {
        let mut queue = job.queue();
        let failed =
            repeat_until_error(|| queue.put(region.span(..), handles[1].at(0)).and_then(|()| queue.flush()));
        assert_fails!(failed, Error::PeerLost { rank: 1, cause, .. } if cause.contains("Input/output error"));
    } else {
        assert_fails!(signals.get(0)?.wait(Until::Equal(1)), Error::PeerLost { rank: 0, .. });
    }
    rank.meet();
    Ok(())
}

/// A rank that polled at the progress thread's shortest nap would do so 5,000 times a second.
fn an_idle_rank_seldom_polls_its_provider(rank: &Rank) -> Outcome {
    let _shared = rank.share(KIB)?;
    std::thread::sleep(Duration::from_millis(300));
    let started = Instant::now();
    let [polls] = counted(["polls"], || {
        std::thread::sleep(Duration::from_secs(2));
        Ok(())
    });
    let rate = polls as f64 / started.elapsed().as_secs_f64();
    let most = if rank.path.name == "libfabric_like_efa" { 1500.0 } else { 750.0 };
    assert!(rate < most, "it polls {rate:.0} times a second");
    rank.meet();
    Ok(rank.job().barrier()?)
}

/// The provider cannot take the read back, and the drop of such a region waits for as long as anything uses it.
fn the_callers_memory_comes_back_from_a_request_to_a_stopped_rank(rank: &Rank) -> Outcome {
    let job = rank.join(&[("timeout", "3")])?;
    let (shared, own) = (rank.share_in(&job, MIB)?, Rank::region_of(Kind::Raw, &job, MIB)?);
    job.queue().signal(shared.signals.on(rank.next(), 1)?, Update::Set(1))?;
    rank.meet();
    if rank.me == 1 {
        rank.stop();
        rank.die();
    }
    rank.hear(1, "stopped");
    let mut queue = job.queue();
    queue.get(shared.handles[1].at(0), own.span(..))?;
    queue.signal(shared.signals.on(1, 0)?, Update::Set(1))?;
    assert_fails!(queue.flush(), Error::PeerLost { rank: 1, .. });
    let started = Instant::now();
    drop((queue, own));
    assert!(started.elapsed() < PATIENCE);
    rank.resume(1);
    Ok(())
}

fn loading_libfabric_takes_none_of_the_programs_signals(rank: &Rank) -> Outcome {
    let caught = || -> Outcome<u32> {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t")).expect("a mask");
        // The higher ones include glibc's own, which it sets up with the first thread.
        Ok(u64::from_str_radix(mask, 16)? as u32 & 0x7fff_ffff)
    };
    let before = caught()?;
    let _shared = rank.share(KIB)?;
    assert_eq!(caught()?, before);
    Ok(rank.job().barrier()?)
}

fn only_a_gpu_that_needs_it_is_read_after_its_transfers(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, signals }) = (rank.job(), rank.share(64 * KIB)?);
    let (mut queue, flushes) = (job.queue(), u64::from(rank.path.name == "libfabric_gpu_like_cxi"));
    if rank.me == 0 {
        let after_puts = counted(["settled_byte_reads", "reads"], || {
            for at in [0, 8 * KIB, 16 * KIB] {
                queue.put(region.span(..KIB), handles[1].at(at))?;
            }
            queue.signal(signals.on(1, 0)?, Update::Set(1))?;
            signals.get(0)?.wait(Until::Equal(1))?;
            Ok(())
        });
        let after_gets = counted(["settled_byte_writes", "writes"], || {
            for at in [0, 8 * KIB, 16 * KIB] {
                queue.get(handles[1].at(0), region.span(at..at + KIB))?;
            }
            Ok(queue.flush()?)
        });
        assert_eq!([after_puts, after_gets], [[flushes; 2]; 2]);
    } else {
        signals.get(0)?.wait(Until::Equal(1))?;
        queue.signal(signals.on(0, 0)?, Update::Set(1))?;
    }
    Ok(job.barrier()?)
}

fn a_provider_that_would_call_cuda_is_given_no_gpu_memory(rank: &Rank) -> Outcome {
    let path = path_of_a_put(rank, rank.job())?;
    assert!(path.mechanism == Mechanism::Staged && path.reason.contains("without calling CUDA"), "{path}");
    Ok(())
}

fn a_queue_shares_the_endpoint_that_gpu_memory_is_tied_to(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(16 * KIB)?);
    let mut queue = job.queue_with(QueueOptions::new().own_worker(true))?;
    region.write(0, &payload(rank.me, 0, 8 * KIB))?;
    queue.put(region.span(..8 * KIB), handles[rank.next()].at(8 * KIB))?;
    queue.flush()?;
    job.barrier()?;
    assert_holds(&region, 8 * KIB, &payload(rank.previous(), 0, 8 * KIB));
    assert_eq!(
        warnings("ties memory to one endpoint"),
        usize::from(rank.path.name == "libfabric_gpu_like_cxi")
    );
    Ok(job.barrier()?)
}
