//! A wait on the GPU never holds up the transfer that it waits for, however CUDA lines up their work.

#![allow(unsafe_code)]

use std::thread;

use persica::{Memory, Stream, Until, Update};

use super::ring::Ring;
use super::script::{Cast, ONE_BLOCK, ONE_THREAD, Step, load};
use super::{gpu_paths, signal_memories};
use crate::case;
use crate::cases::support::{A_WHILE, KIB, MIB, assert_holds, payload};
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::{Path, Variables};

/// Each for the simulated driver and for a real one.
const ONE_QUEUE: Variables = &[("SIM_GPU_ONE_QUEUE", "1"), ("CUDA_DEVICE_MAX_CONNECTIONS", "1")];
const BLOCKING_TOO: Variables =
    &[ONE_QUEUE[0], ONE_QUEUE[1], ("SIM_GPU_BLOCKING_LAUNCH", "1"), ("CUDA_LAUNCH_BLOCKING", "1")];

pub const CASES: &[Case] = &[
    case!(stream_and_kernel_waits_survive_one_hardware_queue).on(local_gpu_paths).with(ONE_QUEUE),
    case!(stream_and_kernel_waits_survive_blocking_launches)
        .on(|path| local_gpu_paths(path) || path.name == "lab_gpu_staged_verbs")
        .with(BLOCKING_TOO),
    case!(stream_and_kernel_waits_survive_the_first_launch_of_a_kernel).on(local_gpu_paths),
    case!(stream_and_kernel_waits_survive_thousands_of_queued_launches).on(local_gpu_paths).with(ONE_QUEUE),
    case!(stream_waits_amid_staged_puts_survive_a_shared_queue)
        .on(|path| path.name == "gpu_staged_shm")
        .with(&[("SIM_GPU_ONE_QUEUE", "1")]),
    case!(a_long_broadcast_by_the_cpu_passes_a_stream_that_waits)
        .on(|path| path.name == "gpu_staged_tcp")
        .with(ONE_QUEUE),
];

/// More than a pool of staging slots holds.
const LONG: usize = 3 * MIB;

fn local_gpu_paths(path: &Path) -> bool {
    path.is_local() && gpu_paths(path)
}

/// The stream itself, and then a kernel in each scope, each with where its signals are.
fn waiters(rank: &Rank) -> Outcome<Vec<(Option<Cast>, Memory)>> {
    let with_each = |signals| [None, Some(ONE_BLOCK), Some(ONE_THREAD)].map(|waiter| (waiter, signals));
    Ok(signal_memories(rank)?.map(with_each).concat())
}

fn enqueue_wait(ring: &Ring<'_>, stream: &Stream, waiter: Option<Cast>) -> Outcome {
    match waiter {
        None => Ok(ring.arrived.wait_next_on(stream)?),
        Some(_) => ring.actors.launch(stream, &[Step::WaitNext(ring.arrived.twin())]),
    }
}

/// Both ranks wait on the GPU, and do `meanwhile`. Only then does another thread of each put and get.
fn transfer_behind_a_wait(
    rank: &Rank,
    (waiter, signals): (Option<Cast>, Memory),
    len: usize,
    meanwhile: impl Fn(&Ring<'_>, &Stream) -> Outcome,
) -> Outcome {
    let (ring, stream) = (Ring::new(rank, waiter.unwrap_or(ONE_BLOCK), len, signals)?, rank.job().stream()?);
    let done = rank.job().signals(1)?;
    let (region, next, previous) = (&ring.region, ring.next(), ring.previous());
    let (mut queue, arrived) = (rank.job().queue(), ring.arrived.on(rank.next(), 0)?);
    let (ready, previous_is_ready) = (done.on(rank.next(), 0)?, done.get(0)?);
    ring.actors.launch(&stream, &ring.produce())?;
    stream.synchronize()?;
    rank.job().barrier()?;
    thread::scope(|scope| {
        scope.spawn(move || -> Outcome {
            thread::sleep(A_WHILE / 2);
            queue.put(region.span(..len), next.at(len))?;
            queue.get(previous.at(0), region.span(2 * len..3 * len))?;
            queue.flush()?;
            // No wait on the GPU ends before the transfers of both ranks have.
            queue.signal(ready, Update::Set(1))?;
            previous_is_ready.wait(Until::Equal(1))?;
            Ok(queue.signal(arrived, Update::Add(1))?)
        });
        enqueue_wait(&ring, &stream, waiter)?;
        meanwhile(&ring, &stream)?;
        ring.actors.launch(&stream, &ring.consume())?;
        Outcome::Ok(stream.synchronize()?)
    })?;
    ring.finish(1)
}

/// Both ranks send from the GPU before either waits.
fn transfer_from_the_gpu(rank: &Rank, (waiter, signals): (Option<Cast>, Memory), len: usize) -> Outcome {
    let (ring, stream) = (Ring::new(rank, waiter.unwrap_or(ONE_BLOCK), len, signals)?, rank.job().stream()?);
    let (region, inbox, arrived) = (&ring.region, ring.next().at(len), ring.arrived.on(rank.next(), 0)?);
    ring.actors.launch(&stream, &ring.produce())?;
    if waiter.is_some() {
        let talk = [
            Step::PutSignal(region.twin(0), inbox.twin()?, len, arrived.twin()?),
            Step::WaitNext(ring.arrived.twin()),
            Step::Get(ring.previous().at(0).twin()?, region.twin(2 * len), len),
            Step::Flush,
        ];
        ring.actors.launch(&stream, &talk)?;
    } else {
        stream.put_signal(region.span(..len), inbox, arrived, Update::Add(1))?;
        ring.arrived.get(0)?.wait_on(Until::Equal(1), &stream)?;
        stream.get(ring.previous().at(0), region.span(2 * len..3 * len))?;
    }
    ring.actors.launch(&stream, &ring.consume())?;
    stream.synchronize()?;
    ring.finish(1)
}

fn transfer_both_ways(rank: &Rank) -> Outcome {
    for waiter in waiters(rank)? {
        // One simulated thread is slow to copy.
        let len = if matches!(waiter.0, Some(Cast::Threads(..))) {
            300 * KIB
        } else {
            rank.scaled(LONG, 300 * KIB)
        };
        transfer_behind_a_wait(rank, waiter, len, |_, _| Ok(()))?;
        transfer_from_the_gpu(rank, waiter, len)?;
    }
    Ok(())
}

/// No setting tells Persica that copies may be queued behind its waits, and the copy engines are busy as each comes.
fn stream_waits_amid_staged_puts_survive_a_shared_queue(rank: &Rank) -> Outcome {
    const ROUNDS: usize = 20;
    let (job, Shared { region, handles, signals }) = (rank.job(), rank.share(MIB)?);
    let (stream, mut queue) = (job.stream()?, job.queue());
    for round in 1..=ROUNDS as u64 {
        if rank.me == 0 {
            for index in 0..2 {
                queue.put_signal(
                    region.span(..),
                    handles[1].at(0),
                    signals.on(1, index)?,
                    Update::Set(round),
                )?;
            }
            queue.flush()?;
        } else {
            signals.get(0)?.wait(Until::AtLeast(round))?;
            signals.get(1)?.wait_on(Until::AtLeast(round), &stream)?;
            stream.synchronize()?;
        }
    }
    assert_eq!(signals.get(1)?.value(), (rank.me * ROUNDS) as u64);
    Ok(job.barrier()?)
}

fn stream_and_kernel_waits_survive_one_hardware_queue(rank: &Rank) -> Outcome {
    transfer_both_ways(rank)
}

fn stream_and_kernel_waits_survive_blocking_launches(rank: &Rank) -> Outcome {
    transfer_both_ways(rank)
}

/// Loads `count` anew during each wait, or once before them, and queues it so many times behind each.
fn launch_behind_waits(rank: &Rank, loads_late: bool, launches: usize) -> Outcome {
    let total = rank.region(rank.job(), 8)?;
    let gpu = persica_kernel_shim::cuda::Gpu::open(rank.job().local_gpu()?)?;
    let load = || Outcome::Ok(load(&gpu, "script")?.kernel(c"count")?);
    let early = load()?;
    for waiter in waiters(rank)? {
        transfer_behind_a_wait(rank, waiter, 300 * KIB, |ring, stream| {
            let (kernel, under) =
                (if loads_late { load()? } else { early.clone() }, ring.actors.under(stream));
            // SAFETY: that is the kernel's parameter, and the region outlives the stream.
            (0..launches).try_for_each(|_| unsafe { kernel.launch(&under, 1, 1, &total.as_ptr()) })?;
            Ok(under.synchronize()?)
        })?;
    }
    assert_holds(&total, 0, &(waiters(rank)?.len() * launches).to_ne_bytes());
    Ok(())
}

fn stream_and_kernel_waits_survive_the_first_launch_of_a_kernel(rank: &Rank) -> Outcome {
    launch_behind_waits(rank, true, 1)
}

/// A real driver's queue holds about a thousand, and then blocks whoever launches.
fn stream_and_kernel_waits_survive_thousands_of_queued_launches(rank: &Rank) -> Outcome {
    launch_behind_waits(rank, false, 3000)
}

/// Its length is that of a message which TCP sends with no grant.
fn a_long_broadcast_by_the_cpu_passes_a_stream_that_waits(rank: &Rank) -> Outcome {
    let (job, Shared { region, signals, .. }) = (rank.job(), rank.share(64 * KIB)?);
    let stream = job.stream()?;
    region.write(0, &payload(rank.me, 0, 64 * KIB))?;
    signals.get(0)?.wait_on(Until::Equal(1), &stream)?;
    job.world().broadcast(0, region.span(..))?;
    job.queue().signal(signals.on(rank.me, 0)?, Update::Set(1))?;
    stream.synchronize()?;
    assert_holds(&region, 0, &payload(0, 0, 64 * KIB));
    Ok(job.barrier()?)
}
