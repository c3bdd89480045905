//! What operations cost, in things that can be counted: doorbells, copies, allocations and memory.

use std::time::Instant;

use persica::{Chain, Mechanism, Until, Update};

use super::support::{A_WHILE, KIB, MIB, assert_holds, main_paths, payload, sleep_until};
use crate::case;
use crate::harness::doubles::{gpu_count, nic_count};
use crate::harness::{Case, Outcome, Rank, Shared, usage};
use crate::paths::{Kind, Path};

pub const CASES: &[Case] = &[
    case!(a_small_put_with_signal_rings_one_doorbell).on(counted_rdma),
    case!(one_completion_serves_32_small_puts).on(|path| path.name == "lab_strict_nic"),
    case!(only_the_staged_path_copies_payload_through_the_host)
        .on(|path| path.kinds == [Kind::Gpu])
        .needs_simulator(),
    case!(small_messages_allocate_nothing).on(main_paths),
    case!(a_fence_of_a_chain_costs_nothing_for_the_ranks_not_written_next)
        .ranks(&[8])
        .on(|path| path.is_one_of(&["shm_ring", "tcp"])),
    case!(a_long_get_is_cut_into_short_reads).on(|path| path.name == "lab_strict_nic"),
    // A libfabric provider has pools of its own, of up to 80 MB.
    case!(an_idle_rank_holds_under_16_mb)
        .on(|path| main_paths(path) && !path.is_libfabric())
        .alone()
        .needs_simulator(),
];

fn counted_rdma(path: &Path) -> bool {
    path.strict_nic && path.mechanism() == Mechanism::Rdma
}

fn gpu_needs_flush(path: &Path) -> bool {
    path.is_one_of(&["lab_gpu_flushed", "lab_gpu_two_rails", "nic_gpu_c2c", "nic_gpu_reordering"])
}

/// How much each counter grows during `work`.
fn growth<const N: usize>(
    count: fn(&str) -> u64,
    counters: [&str; N],
    work: impl FnOnce() -> Outcome,
) -> Outcome<[u64; N]> {
    let before = counters.map(count);
    work()?;
    Ok(std::array::from_fn(|index| count(counters[index]) - before[index]))
}

/// Counts from the call until the target has the data. Heartbeats and credits ring the doorbell too, but
/// seldom, so the quietest round shows the put alone.
fn a_small_put_with_signal_rings_one_doorbell(rank: &Rank) -> Outcome {
    let (Shared { region, handles, signals }, mut queue) = (rank.share(8)?, rank.job().queue());
    let mut rounds = Vec::new();
    for round in 1..=8 {
        let (bytes, event) = (payload(0, round, 8), format!("arrived-{round}"));
        if rank.me == 0 {
            region.write(0, &bytes)?;
            rounds.push(growth(nic_count, ["doorbells", "writes", "reads", "sends"], || {
                queue.put_signal(region.span(..), handles[1].at(0), signals.on(1, 0)?, Update::Add(1))?;
                rank.hear(1, &event);
                Ok(())
            })?);
        } else {
            sleep_until(|| Ok(signals.get(0)?.value() == round as u64));
            assert_holds(&region, 0, &bytes);
            rank.announce(&event);
        }
    }
    assert!(rank.me != 0 || rounds.iter().min() == Some(&[1, 1, 0, 1]), "{rounds:?}");
    Ok(rank.job().barrier()?)
}

fn one_completion_serves_32_small_puts(rank: &Rank) -> Outcome {
    const PUTS: u64 = 512;
    let (Shared { region, handles, .. }, mut queue) = (rank.share(16)?, rank.job().queue());
    let [inline, signalled] = growth(nic_count, ["inline_requests", "signalled_requests"], || {
        (0..PUTS).try_for_each(|_| queue.put(region.span(..8), handles[rank.next()].at(8)))?;
        Ok(queue.flush()?)
    })?;
    assert!(inline >= PUTS && signalled <= PUTS / 32, "{inline} inline and {signalled} signalled");
    Ok(rank.job().barrier()?)
}

/// Each rank puts and gets `LEN` bytes, so twice as many leave each GPU, and twice as many reach it.
fn only_the_staged_path_copies_payload_through_the_host(rank: &Rank) -> Outcome {
    const LEN: usize = 64 * KIB;
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(3 * LEN)?);
    let (mut queue, next, mut by_nic) = (job.queue(), &handles[rank.next()], [0; 2]);
    let nic: fn(&str) -> u64 = if rank.path.strict_nic { nic_count } else { |_| 0 };
    region.write(0, &payload(rank.me, 0, LEN))?;
    let through_host = growth(gpu_count, ["bytes_to_host", "bytes_to_device"], || {
        by_nic = growth(nic, ["gpu_bytes", "bytes_sent"], || {
            job.barrier()?;
            queue.put(region.span(..LEN), next.at(LEN))?;
            queue.get(next.at(0), region.span(2 * LEN..))?;
            queue.flush()?;
            Ok(job.barrier()?)
        })?;
        Ok(())
    })?;
    assert_holds(&region, LEN, &[payload(rank.previous(), 0, LEN), payload(rank.next(), 0, LEN)].concat());

    // Where one rank's GPU is out of its NIC's reach, the other's is still reached directly.
    let is_spared = rank.path.name == ["lab_gpu_staged_on_1", "lab_gpu_staged_on_0"][rank.me];
    let is_staged = rank.path.mechanism() == Mechanism::Staged && !is_spared;
    assert_eq!(through_host, [if is_staged { 2 * LEN as u64 } else { 0 }; 2]);
    if counted_rdma(rank.path) {
        let [from_gpu_memory, in_messages] = by_nic;
        // The NIC flushes what a get has brought by reading one byte of the GPU.
        let expected = 2 * LEN as u64 + u64::from(gpu_needs_flush(rank.path));
        assert!(from_gpu_memory == expected && in_messages < 4 * KIB as u64, "{by_nic:?}");
    }
    Ok(())
}

/// All threads count. Both ranks dial as they join, and the call that loses may end late, with some twenty
/// allocations in all. It cannot spoil all three batches.
fn small_messages_allocate_nothing(rank: &Rank) -> Outcome {
    let (Shared { region, handles, signals }, mut queue) = (rank.share(32)?, rank.job().queue());
    let (next, rounds, mut sent) = (&handles[rank.next()], rank.scaled(300, 40), 0);
    let mut exchange = || -> Outcome {
        sent += 1;
        queue.put_bytes(&[1; 8], next.at(8))?;
        queue.fence();
        queue.put_signal(region.span(..8), next.at(16), signals.on(rank.next(), 0)?, Update::Add(1))?;
        queue.get(next.at(0), region.span(24..))?;
        queue.flush()?;
        signals.get(0)?.wait(Until::AtLeast(sent))?;
        Ok(())
    };
    // Queues and buffers grow to their working size.
    (0..rounds / 4).try_for_each(|_| exchange())?;
    let mut batches = [(0, 0); 3];
    for batch in &mut batches {
        let (started, before) = (Instant::now(), usage::allocations());
        (0..rounds).try_for_each(|_| exchange())?;
        // A heartbeat allocates at both ends, twice a second, and a buffer may still double.
        *batch = (usage::allocations() - before, 12 + 4 * started.elapsed().as_secs());
    }
    assert!(batches.iter().any(|(made, allowed)| made <= allowed), "made and allowed: {batches:?}");
    Ok(rank.job().barrier()?)
}

/// The count includes this program's own needs, and a small region.
fn an_idle_rank_holds_under_16_mb(rank: &Rank) -> Outcome {
    let (Shared { region, handles, .. }, mut queue) = (rank.share(MIB / 4)?, rank.job().queue());
    queue.put(region.span(..MIB / 8), handles[rank.next()].at(MIB / 8))?;
    queue.flush()?;
    rank.job().barrier()?;
    std::thread::sleep(A_WHILE);
    let held = usage::resident_bytes();
    assert!(held < 16_000_000, "{held} bytes");
    Ok(rank.job().barrier()?)
}

fn a_long_get_is_cut_into_short_reads(rank: &Rank) -> Outcome {
    let (Shared { region, handles, .. }, mut queue) = (rank.share(MIB / 2)?, rank.job().queue());
    if rank.me == 0 {
        let before = nic_count("reads");
        queue.get(handles[1].at(0), region.span(..))?;
        queue.flush()?;
        assert!(nic_count("reads") - before >= 4);
    }
    Ok(rank.job().barrier()?)
}

fn a_fence_of_a_chain_costs_nothing_for_the_ranks_not_written_next(rank: &Rank) -> Outcome {
    const PUTS: usize = 2000;
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(8 * PUTS)?);
    if rank.me == 0 {
        let prepare = |peers: usize| -> Outcome<(Chain, usize)> {
            let mut builder = Chain::builder(job);
            for index in 0..PUTS {
                builder.put(region.span(..8), handles[1 + index % peers].at(8 * index)).fence();
            }
            let before = usage::heap_bytes();
            Ok((builder.prepare()?, usage::heap_bytes().saturating_sub(before)))
        };
        // The first chain on a link makes room there.
        let [(_first, _), (_narrow, with_one), (_wide, with_all)] = [prepare(7)?, prepare(1)?, prepare(7)?];
        assert!(with_all < with_one * 3 / 2, "{with_one} bytes with one peer, and {with_all} with seven");
    }
    Ok(job.barrier()?)
}
