//! Hosts as they differ: several GPUs, GPUs that do not reach each other, and those that a NIC reaches only in part.

use persica::{Mechanism, Memory, Until, Update};

use super::support::{KIB, assert_holds, assert_puts_and_gets_arrive, payload, warnings};
use crate::case;
use crate::harness::{Case, Outcome, Rank, Shared, doubles};

pub const CASES: &[Case] = &[
    case!(streams_of_one_rank_may_use_several_gpus).on(|path| path.name == "gpu_peers"),
    case!(attaching_gpu_memory_chooses_no_gpu).on(|path| path.name == "gpu_peers").alone(),
    case!(gpus_with_no_peer_access_stage_and_say_so)
        .on(|path| path.name == "gpu_peers")
        .with(&[("SIM_GPU_PEER_ACCESS", "0"), ("SIM_GPU_IPC_IGNORES_TOPOLOGY", "1")]),
    case!(sharing_a_small_region_shares_nothing_else)
        .on(|path| path.name == "gpu_ipc")
        .alone()
        .needs_simulator(),
    case!(joining_with_several_nics_does_not_start_cuda).on(|path| path.name == "nic_two_rails").alone(),
    case!(a_nic_that_takes_only_mapped_memory_gets_that)
        .on(|path| path.name == "nic_gpu_dmabuf")
        .with(&[("SIM_GPU_RDMA_NEEDS_VMM", "1")]),
    case!(only_data_is_registered_with_relaxed_ordering).on(|path| path.name == "nic_gpu_dmabuf"),
    case!(stream_gets_into_a_gpu_that_needs_a_flush_are_not_staged)
        .on(|path| path.is_one_of(&["nic_gpu_flushed", "nic_gpu_c2c"])),
];

/// Each of a rank's two GPUs sends to the next rank's other one.
fn streams_of_one_rank_may_use_several_gpus(rank: &Rank) -> Outcome {
    let (job, mut gpus) = (rank.job(), Vec::new());
    for gpu in 0..2 {
        let region = job.alloc(2 * KIB, Memory::Gpu(gpu))?;
        region.write(0, &payload(rank.me, gpu, KIB))?;
        let (handles, signals) = (job.exchange(&region)?, job.signals_in(1, Memory::Gpu(gpu))?);
        gpus.push((job.stream_on(gpu)?, Shared { region, handles, signals }));
    }
    let round = || -> Outcome<u64> {
        for (gpu, (stream, own)) in gpus.iter().enumerate() {
            let other = &gpus[1 - gpu].1;
            let (to, signal) = (other.handles[rank.next()].at(KIB), other.signals.on(rank.next(), 0)?);
            stream.put_signal(own.region.span(..KIB), to, signal, Update::Add(1))?;
        }
        for (gpu, (stream, own)) in gpus.iter().enumerate() {
            own.signals.wait_next_on(stream)?;
            stream.synchronize()?;
            assert_holds(&own.region, KIB, &payload(rank.previous(), 1 - gpu, KIB));
        }
        Ok(job.cpu_work().host_requests)
    };
    assert_eq!(round()?, round()?, "the second round needs no proxy");
    let refusal = gpus[0].1.signals.wait_next_on(&gpus[1].0).expect_err("a wait on the other GPU");
    assert!(refusal.to_string().contains("GPU 0"), "{refusal}");
    Ok(job.barrier()?)
}

/// Rank 1 would be given GPU 1.
fn attaching_gpu_memory_chooses_no_gpu(rank: &Rank) -> Outcome {
    let job = rank.job();
    let region = job.alloc(8, [Memory::Gpu(0), Memory::Host][rank.me])?;
    let (handles, mut queue) = (job.exchange(&region)?, job.queue());
    if rank.me == 1 {
        queue.put(region.span(..), handles[0].at(0))?;
        queue.flush()?;
        assert_eq!(doubles::gpu_count("initialisations"), 0);
        let _first = job.alloc(8, Memory::Gpu(0))?;
        assert_eq!(job.local_gpu()?, 0);
    }
    Ok(job.barrier()?)
}

fn gpus_with_no_peer_access_stage_and_say_so(rank: &Rank) -> Outcome {
    let job = rank.job();
    let (region, stream) = (rank.region(job, 2 * KIB)?, job.stream()?);
    let (handles, signals) = (job.exchange(&region)?, job.signals_in(1, region.memory())?);
    region.write(0, &payload(rank.me, 0, KIB))?;
    let (next, signal) = (&handles[rank.next()], signals.on(rank.next(), 0)?);
    stream.put_signal(region.span(..KIB), next.at(KIB), signal, Update::Add(1))?;
    signals.wait_next_on(&stream)?;
    stream.synchronize()?;
    assert_holds(&region, KIB, &payload(rank.previous(), 0, KIB));
    assert_eq!((next.path(&region)?.mechanism, warnings("no peer access")), (Mechanism::Staged, 1));
    Ok(job.barrier()?)
}

fn sharing_a_small_region_shares_nothing_else(rank: &Rank) -> Outcome {
    let _stream = rank.job().stream()?;
    assert_puts_and_gets_arrive(rank, rank.job(), KIB)?;
    assert!(doubles::gpu_count("ipc_opens") > 0);
    assert_eq!(doubles::gpu_count("ipc_bytes_shared_by_accident"), 0);
    Ok(())
}

/// The children of a process that has started CUDA cannot use it.
fn joining_with_several_nics_does_not_start_cuda(rank: &Rank) -> Outcome {
    assert_puts_and_gets_arrive(rank, rank.job(), KIB)?;
    assert_eq!(doubles::gpu_count("initialisations"), 0);
    Ok(())
}

fn a_nic_that_takes_only_mapped_memory_gets_that(rank: &Rank) -> Outcome {
    assert_puts_and_gets_arrive(rank, rank.job(), KIB)?;
    assert_eq!(warnings("staged"), 0);
    Ok(())
}

fn only_data_is_registered_with_relaxed_ordering(rank: &Rank) -> Outcome {
    let (job, relaxed) = (rank.job(), || doubles::nic_count("relaxed_registrations"));
    let (_first, before) = (rank.region(job, KIB)?, relaxed());
    let region = rank.region(job, KIB)?;
    assert_eq!(relaxed(), before + 1);
    let _signals = job.signals_in(1, region.memory())?;
    assert_eq!(relaxed(), before + 1);
    Ok(job.barrier()?)
}

fn stream_gets_into_a_gpu_that_needs_a_flush_are_not_staged(rank: &Rank) -> Outcome {
    let job = rank.join(&[("gpu_path", "direct")])?;
    let (Shared { region, handles, signals }, stream) = (rank.share_in(&job, 2 * KIB)?, job.stream()?);
    region.write(0, &payload(rank.me, 0, KIB))?;
    job.barrier()?;
    stream.get(handles[rank.next()].at(0), region.span(KIB..))?;
    stream.signal(signals.on(rank.next(), 0)?, Update::Set(1))?;
    signals.get(0)?.wait_on(Until::Equal(1), &stream)?;
    stream.synchronize()?;
    assert_holds(&region, KIB, &payload(rank.next(), 0, KIB));
    assert!(job.counters().iter().all(|counters| counters.staged_bytes == 0), "{:?}", job.counters());
    Ok(job.barrier()?)
}
