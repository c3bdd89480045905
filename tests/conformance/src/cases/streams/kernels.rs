//! Calls from a running kernel, which goes through all its rounds in one launch.

use std::time::Duration;

use persica::{Error, Memory, Until, Wait};

use super::ring::Ring;
use super::script::{Actors, Cast, ONE_BLOCK, ONE_THREAD, Step};
use super::{gpu_paths, on_gpu, signal_memories};
use crate::case;
use crate::cases::support::{KIB, assert_fails, assert_holds, payload};
use crate::harness::{Case, Outcome, Rank};

pub const CASES: &[Case] = &[
    case!(kernel_calls_work_from_one_thread).on(gpu_paths),
    case!(kernel_calls_work_from_one_block).on(gpu_paths),
    case!(kernel_calls_work_from_many_threads_at_once).on(gpu_paths),
    case!(kernel_calls_work_from_many_warps_at_once).on(gpu_paths),
    case!(kernel_calls_work_from_many_blocks_at_once).on(gpu_paths),
    case!(kernel_starts_chains_in_every_scope).on(gpu_paths),
    case!(kernel_puts_overrun_the_request_ring_a_hundred_times).on(|path| path.is_local() && gpu_paths(path)),
];

/// Each actor runs a ring with its namesakes on the other ranks.
fn exchange(rank: &Rank, cast: Cast, len: usize, rounds: usize) -> Outcome {
    signal_memories(rank)?.into_iter().try_for_each(|signals| exchange_with(rank, cast, len, rounds, signals))
}

fn exchange_with(rank: &Rank, cast: Cast, len: usize, rounds: usize, signals: Memory) -> Outcome {
    let (ring, stream) = (Ring::new(rank, cast, len, signals)?, rank.job().stream()?);
    let (here, there) = (|offset| ring.region.twin(offset), |offset| ring.next().at(offset).twin());
    let ([next_round, fill], half) = (ring.produce(), len / 2);
    let talk = [
        next_round,
        Step::Signal(ring.ready.on(rank.previous(), 0)?.twin()?),
        Step::Wait(ring.ready.get(0)?.twin()),
        fill,
        // Without the fence, these zeros could land last.
        Step::Put(here(3 * len), there(len)?, len),
        Step::Fence,
        Step::Put(here(0), there(len)?, half),
        Step::PutSignal(here(half), there(len + half)?, half, ring.arrived.on(rank.next(), 0)?.twin()?),
        Step::FlushLocal,
        Step::Wait(ring.arrived.get(0)?.twin()),
        Step::Get(ring.previous().at(0).twin()?, here(2 * len), len),
        Step::Flush,
    ];
    ring.actors.repeat(&stream, rounds, &[&talk[..], &ring.consume()].concat())?;
    stream.synchronize()?;
    assert!(ring.actors.notes().all(|notes| notes.value == rounds as u64), "a wait gives the value");
    ring.finish(rounds)
}

fn kernel_calls_work_from_one_thread(rank: &Rank) -> Outcome {
    exchange(rank, ONE_THREAD, 8, rank.scaled(10, 3))?;
    exchange(rank, ONE_THREAD, 40 * KIB, 2)
}

fn kernel_calls_work_from_one_block(rank: &Rank) -> Outcome {
    exchange(rank, ONE_BLOCK, 8, rank.scaled(10, 3))?;
    exchange(rank, ONE_BLOCK, rank.scaled(600, 40) * KIB, 2)
}

fn kernel_calls_work_from_many_threads_at_once(rank: &Rank) -> Outcome {
    exchange(rank, rank.scaled(Cast::Threads(2, 36), Cast::Threads(2, 4)), 600, 2)
}

fn kernel_calls_work_from_many_warps_at_once(rank: &Rank) -> Outcome {
    exchange(rank, Cast::Warps(3), 5000, 2)
}

fn kernel_calls_work_from_many_blocks_at_once(rank: &Rank) -> Outcome {
    exchange(rank, Cast::Blocks(rank.scaled(16, 2)), 12 * KIB, 3)
}

fn kernel_starts_chains_in_every_scope(rank: &Rank) -> Outcome {
    let gpu = on_gpu(rank)?;
    // One thread leaves the longer of its chains to the proxy.
    let starters = [
        (ONE_THREAD, 64, Memory::Host),
        (ONE_THREAD, 4, gpu),
        (Cast::Warps(1), 16, gpu),
        (ONE_BLOCK, 64, Memory::Host),
        (ONE_BLOCK, 64, gpu),
    ];
    for (cast, kib, signals) in starters {
        let (ring, stream, rounds) =
            (Ring::new(rank, cast, kib * KIB, signals)?, rank.job().stream()?, rank.scaled(4, 2));
        let ([send, fetch], [next_round, fill]) = (ring.chains()?, ring.produce());
        let talk = [
            next_round,
            Step::Signal(ring.ready.on(rank.previous(), 0)?.twin()?),
            Step::WaitNext(ring.ready.twin()),
            fill,
            Step::Start(send.twin()),
            Step::WaitNext(ring.arrived.twin()),
            Step::Start(fetch.twin()),
            Step::FlushLocal,
        ];
        ring.actors.repeat(&stream, rounds, &[&talk[..], &ring.consume()].concat())?;
        stream.synchronize()?;
        ring.finish(rounds)?;
        // The host shares the kernel's count, so its next round has not come.
        assert_fails!(
            ring.arrived.wait_next_with(Wait::new().timeout(Duration::ZERO)),
            Error::TimedOut { .. }
        );
        rank.job().barrier()?;
    }
    Ok(())
}

/// Rank 0's kernel makes so many ringfuls of signalled puts. Its threads' calls do not all fit the ring at once.
fn overrun(rank: &Rank, memory: Memory, ringfuls: usize) -> Outcome {
    const RING: usize = 2048;
    let (job, cast) = (rank.job(), Cast::Threads(5, 256));
    let (len, puts) = (8 * cast.actors(), ringfuls * RING / 2 / cast.actors());
    let (data, counts, bytes) = (job.alloc(len, memory)?, job.signals(cast.actors())?, payload(0, 0, len));
    let targets = job.exchange(&data)?;
    let (actors, stream) = (Actors::new(job, cast, 8)?, job.stream()?);
    if rank.me == 0 {
        data.write(0, &bytes)?;
        let put = Step::PutSignal(data.twin(0), targets[1].at(0).twin()?, 8, counts.on(1, 0)?.twin()?);
        actors.repeat(&stream, puts, &[put])?;
        stream.flush()?;
        stream.synchronize()?;
    } else {
        for actor in 0..cast.actors() {
            counts.get(actor)?.wait(Until::AtLeast(puts as u64))?;
        }
        assert_holds(&data, 0, &bytes);
    }
    job.barrier()?;
    for actor in 0..cast.actors() {
        assert_eq!(counts.get(actor)?.value(), (rank.me * puts) as u64);
    }
    Ok(())
}

/// The long run is on host memory, since a simulated copy costs two context switches.
fn kernel_puts_overrun_the_request_ring_a_hundred_times(rank: &Rank) -> Outcome {
    overrun(rank, Memory::Host, 100)?;
    overrun(rank, Memory::Gpu(rank.job().local_gpu()?), 4)
}
