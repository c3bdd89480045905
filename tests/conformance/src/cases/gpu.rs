//! What is special to GPU memory: late and failing copies, the caller's own memory, and the choice of path.

use persica::{Block, Error, Job, Mechanism, Memory, Settings, Until, Update, Wait};

use super::support::{
    A_WHILE, KIB, MIB, PATIENCE, assert_fails, assert_holds, give_back_gpu_memory, main_paths, payload,
    repeat_until_error, warnings,
};
use crate::case;
use crate::harness::{Case, Outcome, Rank, Shared, doubles, reserve_port};
use crate::paths::{Kind, Path};

pub const CASES: &[Case] = &[
    case!(a_signal_waits_for_the_copies_of_either_rank)
        .on(|path| main_paths(path) && copies(path))
        .needs_simulator(),
    case!(a_failed_copy_fails_both_ranks)
        .on(|path| path.is_local() && copies(path))
        .with(&[("SIM_GPU_FAIL_COPY", "9")])
        .needs_simulator(),
    case!(mapped_memory_outlives_a_silent_importer)
        .on(|path| path.name == "gpu_ipc")
        .alone()
        .needs_simulator(),
    case!(mapped_memory_is_freed_after_a_dead_importer)
        .on(|path| path.name == "gpu_ipc")
        .alone()
        .needs_simulator(),
    case!(memory_outlives_the_own_copies_of_a_rank_that_is_given_up)
        .on(|path| path.name == "gpu_ipc")
        .alone()
        .needs_simulator(),
    case!(staging_slots_come_back_when_they_end_in_a_few_bytes).on(|path| path.name == "lab_gpu_staged_on_0"),
    case!(the_middle_of_an_allocation_can_be_a_region)
        .on(|path| all_on_gpus(path) && (main_paths(path) || path.name == "lab_gpu_peermem")),
    case!(a_demand_for_a_direct_path_is_met_or_refused).on(|path| {
        path.is_one_of(&[
            "gpu_ipc",
            "gpu_ipc_refused",
            "gpu_staged_tcp",
            "lab_gpu_dmabuf",
            "lab_gpu_staged_on_0",
        ])
    }),
    case!(ranks_of_one_process_may_use_different_gpus)
        .on(|path| path.name == "gpu_ipc")
        .with(&[("SIM_GPU_COUNT", "2")])
        .needs_simulator(),
    case!(a_region_too_large_for_the_bar_is_staged_alone)
        .on(|path| path.name == "lab_gpu_dmabuf")
        .with(&[("STRICT_NIC_BAR_BYTES", "524288")]),
];

fn all_on_gpus(path: &Path) -> bool {
    path.kinds == [Kind::Gpu]
}

/// Whether a GPU's copy engine moves the bytes, and not the NIC.
fn copies(path: &Path) -> bool {
    all_on_gpus(path) && path.mechanism() != Mechanism::Rdma
}

fn a_signal_waits_for_the_copies_of_either_rank(rank: &Rank) -> Outcome {
    let (Shared { region, handles, signals }, mut queue) = (rank.share(KIB)?, rank.job().queue());
    // With IPC, the target's GPU has no part in it.
    let copiers = if rank.path.mechanism() == Mechanism::CudaIpc { 1 } else { 2 };
    for held in 0..copiers {
        let bytes = payload(0, held, KIB);
        if rank.me == 0 {
            region.write(0, &bytes)?;
        }
        doubles::hold_copies(rank.me == held);
        rank.meet();
        if rank.me == 0 {
            queue.put_signal(region.span(..), handles[1].at(0), signals.on(1, held)?, Update::Set(1))?;
            assert_fails!(queue.flush_timeout(A_WHILE), Error::TimedOut { .. });
        }
        rank.meet();
        assert_eq!(signals.get(held)?.value(), 0);
        rank.meet();
        doubles::hold_copies(false);
        queue.flush()?;
        signals.get(held)?.wait(Until::Equal(rank.me as u64))?;
        assert_holds(&region, 0, &bytes);
        rank.job().barrier()?;
    }
    Ok(())
}

/// Rank 0 is the first to reach the copy that fails, since each of its puts starts with one.
fn a_failed_copy_fails_both_ranks(rank: &Rank) -> Outcome {
    let (Shared { region, handles, signals }, mut queue) = (rank.share(KIB)?, rank.job().queue());
    rank.meet();
    if rank.me == 0 {
        let ending = repeat_until_error(|| queue.put(region.span(..), handles[1].at(0)).and(queue.flush()));
        assert_fails!(ending, Error::System { cause, .. } if cause.contains("ILLEGAL_ADDRESS"));
    } else {
        let waited = signals.get(0)?.wait_with(Until::Equal(1), Wait::new().timeout(PATIENCE));
        assert_fails!(waited, Error::PeerLost { rank: 0, cause, .. } if cause.contains("GPU"));
    }
    Ok(())
}

/// Has rank 0 lose rank 1, which has its region mapped, and says whether dropping that region frees it.
fn is_freed_after_loss(rank: &Rank, vanish: impl FnOnce()) -> Outcome<bool> {
    let job = rank.join(&[("timeout", "2")])?;
    let Shared { region, handles: _mapped, signals } = rank.share_in(&job, KIB)?;
    rank.meet();
    if rank.me == 1 {
        vanish();
    }
    let waited = signals.get(0)?.wait_with(Until::Equal(1), Wait::new().timeout(PATIENCE));
    assert_fails!(waited, Error::PeerLost { .. });
    let before = doubles::gpu_count("live_allocations");
    drop(region);
    Ok(doubles::gpu_count("live_allocations") < before)
}

fn mapped_memory_outlives_a_silent_importer(rank: &Rank) -> Outcome {
    let is_freed = is_freed_after_loss(rank, || rank.stop())?;
    if rank.me == 0 {
        assert!(!is_freed);
        rank.resume(1);
    }
    Ok(())
}

fn mapped_memory_is_freed_after_a_dead_importer(rank: &Rank) -> Outcome {
    assert!(is_freed_after_loss(rank, || rank.die())?);
    Ok(())
}

#[allow(unsafe_code)]
fn the_middle_of_an_allocation_can_be_a_region(rank: &Rank) -> Outcome {
    let (job, start, len) = (rank.job(), 70 * KIB + 3, 9 * KIB);
    let whole = rank.region(job, 2 * start)?;
    // SAFETY: the part lies inside the whole, which is dropped after it.
    let part = unsafe { job.register_raw(whole.as_ptr().wrapping_add(start), 2 * len, whole.memory()) }?;
    part.write(0, &payload(rank.me, 0, len))?;
    let (parts, mut queue) = (job.exchange(&part)?, job.queue());
    assert_eq!(parts[rank.next()].path(&part)?.mechanism, rank.path.mechanism());
    queue.put(part.span(..len), parts[rank.next()].at(len))?;
    queue.flush()?;
    job.barrier()?;
    let (own, arrived) = (payload(rank.me, 0, len), payload(rank.previous(), 0, len));
    assert_holds(&whole, 0, &[vec![0; start], own, arrived, vec![0; start - 2 * len]].concat());
    drop((parts, part));
    give_back_gpu_memory(job)
}

fn a_demand_for_a_direct_path_is_met_or_refused(rank: &Rank) -> Outcome {
    let job = rank.join(&[("gpu_path", "direct")])?;
    let region = rank.region(&job, 2 * KIB)?;
    region.write(0, &payload(rank.me, 0, KIB))?;
    let (handles, mut queue) = (job.exchange(&region)?, job.queue());
    let put = queue.put(region.span(..KIB), handles[rank.next()].at(KIB));
    queue.flush()?;
    job.barrier()?;
    if rank.path.mechanism() == Mechanism::Staged {
        assert_fails!(put, Error::NoDirectPath { rank: named, .. } if named == rank.next());
        assert_holds(&region, KIB, &[0; KIB]);
    } else {
        put?;
        assert_holds(&region, KIB, &payload(rank.previous(), 0, KIB));
    }
    Ok(())
}

fn a_region_too_large_for_the_bar_is_staged_alone(rank: &Rank) -> Outcome {
    let (job, small) = (rank.job(), rank.share(KIB)?);
    let large = rank.region(job, MIB)?;
    assert_eq!((warnings("staged"), warnings("BAR1")), (1, 1));
    let (handles, mut queue) = (job.exchange(&large)?, job.queue());
    assert_eq!(handles[rank.next()].path(&small.region)?.mechanism, Mechanism::Staged);
    assert_eq!(small.handles[rank.next()].path(&small.region)?.mechanism, Mechanism::Rdma);
    small.region.write(0, &payload(rank.me, 0, KIB))?;
    queue.put(small.region.span(..), handles[rank.next()].at(MIB - KIB))?;
    queue.flush()?;
    job.barrier()?;
    assert_holds(&large, MIB - KIB, &payload(rank.previous(), 0, KIB));
    Ok(())
}

/// Each process runs a job of two threads. A block is copied by a kernel, which reaches only its own GPU.
fn ranks_of_one_process_may_use_different_gpus(_: &Rank) -> Outcome {
    let (_reservation, port) = reserve_port()?;
    let rendezvous = format!("127.0.0.1:{port}");
    let settings = Settings::from_env()?.set("size", "2")?.set("rendezvous", &rendezvous)?;
    let settings = settings.set("secret", &format!("{:x}", fastrand::u128(..)))?;
    let be_rank = |me: usize| -> Outcome {
        let job = Job::join_with(settings.clone().set("rank", &me.to_string())?)?;
        let (region, mut queue) = (job.alloc(8, Memory::Gpu(me))?, job.queue());
        region.write(0, &[1, 2])?;
        let handles = job.exchange(&region)?;
        queue.put_block(region.span(..2), handles[1 - me].block(Block::new(4, 1).rows(2, 2)))?;
        queue.flush()?;
        job.barrier()?;
        assert_holds(&region, 0, &[1, 2, 0, 0, 1, 0, 2, 0]);
        Ok(())
    };
    std::thread::scope(|scope| {
        scope.spawn(|| be_rank(1));
        be_rank(0)
    })
}

/// The put is to rank 1's own handle, which holds only an address.
fn memory_outlives_the_own_copies_of_a_rank_that_is_given_up(rank: &Rank) -> Outcome {
    let job = rank.join(&[("timeout", "2")])?;
    let (Shared { region: source, signals, .. }, region) =
        (rank.share_in(&job, KIB)?, rank.region(&job, KIB)?);
    let own = job.attach(&region.handle())?;
    rank.meet();
    if rank.me == 0 {
        rank.hear(1, "stopped");
        assert_fails!(job.barrier(), Error::PeerLost { rank: 1, .. });
        rank.resume(1);
        return Ok(());
    }
    doubles::hold_copies(true);
    job.queue().put(source.span(..), own.at(0))?;
    rank.stop();
    assert_fails!(signals.get(0)?.wait(Until::Equal(1)), Error::PeerLost { .. });
    doubles::hold_copies(false);
    let before = doubles::gpu_count("live_allocations");
    drop(region);
    assert_eq!(doubles::gpu_count("live_allocations"), before);
    Ok(())
}

/// Each slot's last request goes inline. Unless that asks for a completion, only 24 s of heartbeats bring one.
fn staging_slots_come_back_when_they_end_in_a_few_bytes(rank: &Rank) -> Outcome {
    const ROW: usize = 256 * KIB - 16;
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(9 * 256 * KIB)?);
    if rank.me == 0 {
        let mut queue = job.queue();
        queue.put_block(region.span(..9 * ROW), handles[1].block(Block::new(0, ROW).rows(9, 256 * KIB)))?;
        queue.flush_timeout(PATIENCE / 2)?;
    }
    Ok(job.barrier()?)
}
