//! Order holds where RDMA writes pass each other, and costs a round trip only where it has to.

use persica::{Chain, Job, Until, Update};

use super::support::{KIB, assert_holds, payload, read};
use crate::case;
use crate::harness::doubles::nic_count;
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(a_fence_keeps_a_write_from_passing_another).on(reorders),
    case!(a_chains_latest_start_wins).on(reorders),
    case!(a_fence_fails_on_a_fabric_that_is_wrongly_declared_strict).on(|path| path.name == "nic_reordering"),
    case!(strict_ordering_makes_a_fence_free).on(host).with(&[("SOFT_NIC_REORDER", "0")]).alone(),
    case!(a_local_flush_reads_nothing_and_needs_no_target).on(host).alone(),
    case!(the_target_flushes_its_gpu_once_for_a_batch_of_signals)
        .on(|path| path.is_on_software_nic() && path.is_one_of(&["nic_gpu_flushed", "nic_gpu_c2c"]))
        .with(&[("SOFT_NIC_HOLD_MS", "60000")]),
];

fn reorders(path: &Path) -> bool {
    path.is_one_of(&["nic_reordering", "nic_gpu_reordering"])
}

fn host(path: &Path) -> bool {
    path.is_on_software_nic() && path.name == "nic_strict_nic"
}

const WORDS: usize = 100;

/// Collective: each rank writes each word of the next twice, with a fence between. Counts those where the first stays.
fn overtaken_writes(rank: &Rank, job: &Job) -> Outcome<usize> {
    let (Shared { region, handles, .. }, mut queue) = (rank.share_in(job, 8 * WORDS)?, job.queue());
    for word in 0..WORDS {
        queue.put_bytes(&[1; 8], handles[rank.next()].at(8 * word))?;
        queue.fence();
        queue.put_bytes(&[2; 8], handles[rank.next()].at(8 * word))?;
    }
    queue.flush()?;
    job.barrier()?;
    Ok(read(&region, 0, 8 * WORDS)?.chunks(8).filter(|word| *word != [2; 8]).count())
}

fn a_fence_keeps_a_write_from_passing_another(rank: &Rank) -> Outcome {
    assert_eq!(overtaken_writes(rank, rank.job())?, 0);
    Ok(())
}

/// This shows that the case above can fail.
fn a_fence_fails_on_a_fabric_that_is_wrongly_declared_strict(rank: &Rank) -> Outcome {
    assert!(overtaken_writes(rank, &rank.join(&[("ordering", "strict")])?)? > 0);
    Ok(())
}

fn strict_ordering_makes_a_fence_free(rank: &Rank) -> Outcome {
    let counts = || ["fenced_requests", "relaxed_registrations"].map(nic_count);
    assert_eq!(overtaken_writes(rank, &rank.join(&[("ordering", "strict")])?)?, 0);
    assert!(counts() == [0, 0] && nic_count("reads") < 10, "{:?}", counts());
    assert_eq!(overtaken_writes(rank, rank.job())?, 0);
    assert!(counts()[0] >= WORDS as u64 && counts()[1] > 0, "{:?}", counts());
    Ok(())
}

fn a_chains_latest_start_wins(rank: &Rank) -> Outcome {
    const HALF: usize = 16 * WORDS;
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(2 * HALF)?);
    // The words lie unevenly, so that each is a write of its own.
    let words = || (0..WORDS).map(|word| 16 * word + word % 3);
    let mut builder = Chain::builder(job);
    for at in words() {
        builder.put(region.span(at..at + 8), handles[rank.next()].at(HALF + at));
    }
    let chain = builder.prepare()?;
    for start in 1..=4 {
        region.write(0, &[start; HALF])?;
        chain.start()?;
        chain.wait_local()?;
    }
    chain.wait()?;
    job.barrier()?;
    words().for_each(|at| assert_holds(&region, HALF + at, &[4; 8]));
    Ok(())
}

fn a_local_flush_reads_nothing_and_needs_no_target(rank: &Rank) -> Outcome {
    const LEN: usize = 64 * KIB;
    let (Shared { region, handles, signals }, mut queue) = (rank.share(LEN)?, rank.job().queue());
    let (arrived, bytes) = (signals.on(1, 0)?, payload(0, 0, LEN));
    queue.signal(arrived, Update::Add(0))?;
    queue.flush()?;
    rank.meet();
    if rank.me == 0 {
        rank.hear(1, "stopped");
        let before = nic_count("reads");
        queue.put(region.span(..8), handles[1].at(0))?;
        queue.flush_local()?;
        assert_eq!(nic_count("reads"), before);
        queue.flush()?;
        region.write(0, &bytes)?;
        queue.put_signal(region.span(..), handles[1].at(0), arrived, Update::Add(1))?;
        queue.flush_local()?;
        assert_eq!(nic_count("reads"), before + 1);
        region.write(0, &[0; LEN])?;
        rank.resume(1);
    } else {
        rank.stop();
        signals.get(0)?.wait(Until::Equal(1))?;
        assert_holds(&region, 0, &bytes);
    }
    Ok(rank.job().barrier()?)
}

/// Nothing but a read of the GPU lets the writes land.
fn the_target_flushes_its_gpu_once_for_a_batch_of_signals(rank: &Rank) -> Outcome {
    const BATCH: usize = 12;
    const LEN: usize = 16 * KIB;
    let (Shared { region, handles, signals }, mut queue) = (rank.share(BATCH * LEN)?, rank.job().queue());
    let (arrived, bytes) = (signals.on(1, 0)?, payload(0, 0, BATCH * LEN));
    queue.signal(arrived, Update::Add(0))?;
    queue.flush()?;
    rank.meet();
    let before = nic_count("reads");
    if rank.me == 0 {
        region.write(0, &bytes)?;
        rank.hear(1, "stopped");
        for at in (0..BATCH).map(|part| part * LEN) {
            queue.put_signal(region.span(at..at + LEN), handles[1].at(at), arrived, Update::Add(1))?;
        }
        queue.flush_local()?;
        rank.resume(1);
    } else {
        rank.stop();
        signals.get(0)?.wait(Until::Equal(BATCH as u64))?;
        assert_holds(&region, 0, &bytes);
    }
    let reads = nic_count("reads") - before;
    // The last signal may still have been on its way.
    assert!([0..=0, 1..=2][rank.me].contains(&reads), "{reads} reads");
    rank.meet();
    Ok(rank.job().barrier()?)
}
