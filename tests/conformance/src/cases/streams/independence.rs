//! What one stream, kernel, thread or rank does on a GPU holds up no other's communication.

#![allow(unsafe_code)]

use std::thread;
use std::time::Duration;

use persica::{Error, Memory, Until, Update, Wait};
use persica_kernel_shim::cuda::{self, DeviceMemory, Gpu, Graph};

use super::script::{Actors, Cast, ONE_THREAD, Step};
use super::{on_gpu, signal_memories};
use crate::case;
use crate::cases::support::{
    A_WHILE, KIB, PATIENCE, assert_fails, assert_holds, give_back_gpu_memory, payload, promptly,
};
use crate::harness::{Case, Outcome, Rank, Shared};

pub const CASES: &[Case] = &[
    case!(kernels_that_fill_the_gpus_stop_no_dense_put)
        .on(|path| path.is_one_of(&["gpu_ipc", "gpu_peers", "gpu_staged_shm", "gpu_staged_tcp"]))
        .needs_simulator(),
    case!(stream_waits_hold_up_no_drop_of_the_callers_memory)
        .on(|path| path.name == "gpu_ipc")
        .with(&[("SIM_GPU_BLOCKING_FREE", "1")]),
    case!(stream_captures_survive_calls_on_another_thread).on(|path| path.name == "gpu_ipc"),
    case!(streams_that_are_held_up_hold_up_no_other).on(|path| path.name == "gpu_staged_tcp").alone(),
];

/// Both ranks' kernels take every place on their GPUs, and poll a word that only the put brings.
fn kernels_that_fill_the_gpus_stop_no_dense_put(rank: &Rank) -> Outcome {
    const LEN: usize = 600 * KIB;
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(2 * LEN + 8)?);
    let (stream, mut queue, next) = (job.stream()?, job.queue(), &handles[rank.next()]);
    let places = Gpu::open(job.local_gpu()?)?.properties().multiprocessors;
    let actors = Actors::new(job, Cast::Threads(places, 1), 0)?;
    region.write(0, &payload(rank.me, 0, LEN))?;
    actors.launch(&stream, &[Step::NextRound, Step::Poll(&region, 2 * LEN)])?;
    thread::sleep(A_WHILE / 4);
    job.barrier()?;
    queue.put(region.span(..LEN), next.at(LEN))?;
    queue.flush_timeout(PATIENCE)?;
    job.barrier()?;
    assert!(!actors.under(&stream).is_idle()?);
    job.barrier()?;
    queue.put(region.span(..8), next.at(2 * LEN))?;
    queue.flush_timeout(PATIENCE)?;
    stream.synchronize()?;
    assert_holds(&region, LEN, &payload(rank.previous(), 0, LEN));
    Ok(job.barrier()?)
}

/// Closing a mapping waits for the GPU's kernels, and rank 0's is waiting for what rank 1 does after its drop.
fn stream_waits_hold_up_no_drop_of_the_callers_memory(rank: &Rank) -> Outcome {
    let job = rank.job();
    let memory = DeviceMemory::zeroed(&Gpu::open(job.local_gpu()?)?, 2 * KIB)?;
    for signals in signal_memories(rank)? {
        // SAFETY: the memory outlives the region, and every mapping of it.
        let region = unsafe { job.register_raw(memory.address() as *mut u8, 2 * KIB, on_gpu(rank)?) }?;
        let (handles, signals, stream) = (job.exchange(&region)?, job.signals_in(1, signals)?, job.stream()?);
        stream.put(region.span(..KIB), handles[rank.next()].at(KIB))?;
        stream.signal(signals.on(rank.next(), 0)?, Update::Add(1))?;
        signals.wait_next_on(&stream)?;
        stream.synchronize()?;
        if rank.me == 0 {
            signals.wait_next_on(&stream)?;
        }
        job.barrier()?;
        if rank.me == 1 {
            promptly(rank, || drop(region));
            stream.signal(signals.on(0, 0)?, Update::Add(1))?;
        }
        stream.synchronize()?;
        job.barrier()?;
    }
    give_back_gpu_memory(job)
}

fn stream_captures_survive_calls_on_another_thread(rank: &Rank) -> Outcome {
    let (job, memory) = (rank.job(), on_gpu(rank)?);
    let capturing = cuda::Stream::new(&Gpu::open(job.local_gpu()?)?)?;
    let use_a_region = || -> Outcome {
        let region = job.alloc(KIB, memory)?;
        region.write(0, &payload(0, 0, KIB))?;
        assert_holds(&region, 0, &payload(0, 0, KIB));
        Ok(())
    };
    Graph::capture(&capturing, || thread::scope(|scope| drop(scope.spawn(use_a_region))))?;
    Ok(job.barrier()?)
}

/// The first stream has more calls for a stopped rank than the link and its ring hold.
fn streams_that_are_held_up_hold_up_no_other(rank: &Rank) -> Outcome {
    const COUNT: usize = 8000;
    let (job, Shared { region, handles, signals }) = (rank.job(), rank.share(KIB)?);
    let add_one = Step::PutSignal(region.twin(0), handles[1].at(0).twin()?, 0, signals.on(1, 0)?.twin()?);
    rank.meet();
    if rank.me == 1 {
        rank.stop();
        signals.get(0)?.wait_with(Until::Equal(COUNT as u64), Wait::new().timeout(PATIENCE))?;
        return Ok(job.barrier()?);
    }
    let (actors, held_up, mut other) = (Actors::new(job, ONE_THREAD, 0)?, job.stream()?, job.stream()?);
    let word = job.alloc(8, Memory::Host)?;
    rank.hear(1, "stopped");
    actors.repeat(&held_up, COUNT, &[add_one])?;
    let mut requests = 0;
    while requests == 0 || requests < job.cpu_work().host_requests {
        requests = job.cpu_work().host_requests;
        thread::sleep(A_WHILE);
    }
    other.limit_waits(Wait::new().timeout(Duration::from_millis(1)))?;
    word.signal(0)?.wait_on(Until::Equal(1), &other)?;
    assert_fails!(promptly(rank, || other.synchronize()), Error::TimedOut { .. });
    assert!(!actors.under(&held_up).is_idle()?);
    rank.resume(1);
    held_up.synchronize()?;
    Ok(job.barrier()?)
}
