//! What is special to signals in GPU memory, and to atomics from streams and kernels.

use std::time::Duration;

use persica::{Atomic, Error, Memory, Until, Update, Wait};

use super::script::{Actors, Cast, ONE_BLOCK, ONE_THREAD, Step};
use super::{direct_and_staged, gpu_paths, on_gpu};
use crate::case;
use crate::cases::support::{KIB, assert_fails, assert_holds, payload};
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::{Kind, Path, Variables};

const NO_PEER_ATOMICS: Variables = &[("SIM_GPU_PEER_ATOMICS", "0")];

pub const CASES: &[Case] = &[
    case!(a_thread_signals_and_waits_in_gpu_memory).on(every_way_to_a_gpu),
    case!(stream_and_kernel_adds_from_all_ranks_sum_up).ranks(&[3]).in_lab_at_least(3).on(every_way_to_a_gpu),
    case!(stream_and_kernel_adds_need_no_atomics_between_gpus)
        .ranks(&[3])
        .on(|path| path.name == "gpu_peers")
        .with(NO_PEER_ATOMICS),
    case!(kernel_atomics_fetch_every_value_once).on(gpu_paths),
    case!(signals_in_gpu_memory_refuse_what_they_cannot_do).on(direct_and_staged),
    case!(ranks_may_keep_one_set_of_signals_in_different_memory).on(|path| path.name == "gpu_and_host"),
];

fn every_way_to_a_gpu(path: &Path) -> bool {
    path.kinds == [Kind::Gpu] && (!path.is_in_lab() || path.name == "lab_gpu_dmabuf")
}

fn a_thread_signals_and_waits_in_gpu_memory(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(2 * KIB)?);
    let (signals, mut queue) = (job.signals_in(2, on_gpu(rank)?)?, job.queue());
    let (mine, theirs) = (signals.get(1)?, signals.on(rank.next(), 1)?);
    let updates = [(Update::Add(5), 5), (Update::Set(3), 3), (Update::Add(u64::MAX), 2), (Update::Set(0), 0)];
    for (round, (update, value)) in updates.into_iter().enumerate() {
        region.write(0, &payload(rank.me, round, KIB))?;
        queue.put_signal(region.span(..KIB), handles[rank.next()].at(KIB), theirs, update)?;
        assert_eq!(mine.wait(Until::Equal(value))?, value);
        assert_holds(&region, KIB, &payload(rank.previous(), round, KIB));
        assert_eq!((signals.get(0)?.value(), mine.value()), (0, value));
        queue.flush()?;
        job.barrier()?;
    }
    let briefly = Wait::new().timeout(Duration::from_millis(5));
    assert_fails!(signals.wait_next_with(briefly), Error::TimedOut { .. });
    job.barrier()?;
    for index in 0..2 {
        queue.signal(signals.on(rank.next(), index)?, Update::Add(1))?;
    }
    assert_eq!(signals.wait_next()?, 1, "the wait that failed has not counted");
    Ok(job.barrier()?)
}

/// A thread, a stream and a kernel of every rank add to one signal and one word of rank 0, all at once. Between
/// nodes, that mixes a NIC's adds with GPUs'.
fn stream_and_kernel_adds_from_all_ranks_sum_up(rank: &Rank) -> Outcome {
    const ROUNDS: usize = 8;
    let job = rank.job();
    let (region, signals) = (rank.region(job, 8)?, job.signals_in(1, on_gpu(rank)?)?);
    let handles = job.exchange(&region)?;
    let (word, signal) = (handles[0].at(0), signals.on(0, 0)?);
    let (actors, streams, mut queue) =
        (Actors::new(job, ONE_THREAD, 0)?, [job.stream()?, job.stream()?], job.queue());
    let add = Step::PutSignal(region.twin(0), word.twin()?, 0, signal.twin()?);
    actors.repeat(&streams[0], ROUNDS, &[Step::Add(word.twin()?), Step::Fence, add])?;
    for _ in 0..ROUNDS {
        streams[1].atomic(word, Atomic::Add(1_u64))?;
        streams[1].fence()?;
        streams[1].signal(signal, Update::Add(1))?;
        queue.atomic(word, Atomic::Add(1_u64))?;
        queue.fence();
        queue.signal(signal, Update::Add(1))?;
    }
    let total = (3 * ROUNDS * rank.size) as u64;
    if rank.me == 0 {
        signals.get(0)?.wait_on(Until::AtLeast(total), &streams[0])?;
        streams[0].synchronize()?;
        assert_holds(&region, 0, &total.to_ne_bytes());
    }
    for stream in &streams {
        stream.flush()?;
        stream.synchronize()?;
    }
    queue.flush()?;
    job.barrier()?;
    assert_eq!(signals.get(0)?.value(), if rank.me == 0 { total } else { 0 });
    Ok(job.barrier()?)
}

fn stream_and_kernel_adds_need_no_atomics_between_gpus(rank: &Rank) -> Outcome {
    stream_and_kernel_adds_from_all_ranks_sum_up(rank)
}

fn kernel_atomics_fetch_every_value_once(rank: &Rank) -> Outcome {
    let job = rank.job();
    for memory in [on_gpu(rank)?, Memory::Host] {
        for cast in [Cast::Threads(1, 5), Cast::Warps(2), ONE_BLOCK] {
            let (region, actors, stream) = (job.alloc(8, memory)?, Actors::new(job, cast, 0)?, job.stream()?);
            let handles = job.exchange(&region)?;
            actors.launch(&stream, &[Step::FetchAdd(handles[0].at(0).twin()?)])?;
            stream.synchronize()?;
            let mine = Vec::from_iter(actors.notes().map(|notes| notes.value as u8));
            let mut fetched = rank.gather(&mine).concat();
            fetched.sort_unstable();
            assert_eq!(fetched, Vec::from_iter(0..(rank.size * cast.actors()) as u8), "{cast:?}");
            job.barrier()?;
        }
    }
    Ok(())
}

fn signals_in_gpu_memory_refuse_what_they_cannot_do(rank: &Rank) -> Outcome {
    let job = rank.job();
    let (signals, stream, mut queue) = (job.signals_in(1, on_gpu(rank)?)?, job.stream()?, job.queue());
    let theirs = signals.on(rank.next(), 0)?;
    assert_fails!(queue.atomic(theirs, Atomic::Add(1_u64)), Error::Invalid { .. });
    assert_fails!(stream.atomic(theirs, Atomic::Add(1_u64)), Error::Invalid { .. });
    queue.flush()?;
    job.barrier()?;
    assert_eq!(signals.get(0)?.value(), 0);
    Ok(job.barrier()?)
}

fn ranks_may_keep_one_set_of_signals_in_different_memory(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(2 * KIB)?);
    let (signals, stream) = (job.signals_in(1, region.memory())?, job.stream()?);
    region.write(0, &payload(rank.me, 0, KIB))?;
    let (to, signal) = (handles[rank.next()].at(KIB), signals.on(rank.next(), 0)?);
    stream.put_signal(region.span(..KIB), to, signal, Update::Add(1))?;
    signals.wait_next_on(&stream)?;
    stream.synchronize()?;
    assert_holds(&region, KIB, &payload(rank.previous(), 0, KIB));
    Ok(job.barrier()?)
}
