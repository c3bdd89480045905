//! Calls in stream order, between kernels that produce and consume, with no wait on the host.

#![allow(unsafe_code)]

use persica::{Chain, Memory, Stream, Until, Update};
use persica_kernel_shim::cuda::{self, Graph};

use super::ring::Ring;
use super::script::{ONE_BLOCK, pattern};
use super::{direct_and_staged, gpu_paths, on_gpu, signal_memories};
use crate::case;
use crate::cases::support::{KIB, assert_holds, payload};
use crate::harness::{Case, Outcome, Rank, Shared};

pub const CASES: &[Case] = &[
    case!(stream_calls_run_between_producer_and_consumer).on(gpu_paths),
    case!(stream_chains_run_between_producer_and_consumer).ranks(&[3]).on(gpu_paths),
    case!(stream_calls_run_on_the_callers_own_stream).on(direct_and_staged),
    case!(stream_graphs_replay_any_number_of_times).on(gpu_paths),
    case!(stream_flush_completes_puts_at_their_target).on(gpu_paths),
    case!(stream_signals_outlive_their_handles).on(|path| path.name == "gpu_staged_tcp"),
    case!(stream_calls_move_host_memory_too).on(|path| path.name == "gpu_and_host"),
];

fn round_of_calls(rank: &Rank, ring: &Ring<'_>, stream: &Stream) -> Outcome {
    let (region, len, arrived) = (&ring.region, ring.len, ring.arrived.on(rank.next(), 0)?);
    stream.signal(ring.ready.on(rank.previous(), 0)?, Update::Add(1))?;
    ring.ready.wait_next_on(stream)?;
    ring.actors.launch(stream, &ring.produce())?;
    // Without the fence, these zeros could land last.
    stream.put(region.span(3 * len..), ring.next().at(len))?;
    stream.fence()?;
    stream.put(region.span(..len / 2), ring.next().at(len))?;
    stream.put_signal(region.span(len / 2..len), ring.next().at(len + len / 2), arrived, Update::Add(1))?;
    ring.arrived.wait_next_on(stream)?;
    stream.get(ring.previous().at(0), region.span(2 * len..3 * len))?;
    ring.actors.launch(stream, &ring.consume())
}

fn round_of_chains(rank: &Rank, ring: &Ring<'_>, [send, fetch]: &[Chain; 2], stream: &Stream) -> Outcome {
    stream.signal(ring.ready.on(rank.previous(), 0)?, Update::Add(1))?;
    ring.ready.wait_next_on(stream)?;
    ring.actors.launch(stream, &ring.produce())?;
    send.exchange_on(&ring.arrived, stream)?;
    fetch.start_on(stream)?;
    ring.actors.launch(stream, &ring.consume())
}

fn stream_calls_run_between_producer_and_consumer(rank: &Rank) -> Outcome {
    for (len, rounds) in rank.scaled([(16, 6), (600 * KIB, 2)], [(16, 3), (40 * KIB, 2)]) {
        for signals in signal_memories(rank)? {
            let (ring, stream) = (Ring::new(rank, ONE_BLOCK, len, signals)?, rank.job().stream()?);
            (0..rounds).try_for_each(|_| round_of_calls(rank, &ring, &stream))?;
            stream.synchronize()?;
            ring.finish(rounds)?;
        }
    }
    Ok(())
}

fn stream_chains_run_between_producer_and_consumer(rank: &Rank) -> Outcome {
    for signals in signal_memories(rank)? {
        let (ring, stream) =
            (Ring::new(rank, ONE_BLOCK, rank.scaled(320, 64) * KIB, signals)?, rank.job().stream()?);
        let (chains, rounds) = (ring.chains()?, rank.scaled(4, 2));
        (0..rounds).try_for_each(|_| round_of_chains(rank, &ring, &chains, &stream))?;
        stream.synchronize()?;
        ring.finish(rounds)?;
    }
    Ok(())
}

/// The host waits with CUDA's own call, so only the progress thread serves the stream.
fn stream_calls_run_on_the_callers_own_stream(rank: &Rank) -> Outcome {
    let ring = Ring::new(rank, ONE_BLOCK, 4 * KIB, Memory::Host)?;
    let own = cuda::Stream::new(&ring.actors.gpu)?;
    for raw in [own.as_raw(), std::ptr::null_mut()] {
        // SAFETY: one is the default stream, and the other outlives the loop.
        let stream = unsafe { rank.job().stream_from_raw(raw) }?;
        assert_eq!(stream.as_raw(), raw);
        (0..3).try_for_each(|_| round_of_calls(rank, &ring, &stream))?;
        ring.actors.under(&stream).synchronize()?;
        stream.check()?;
    }
    assert!(own.is_idle()?, "the stream is still the caller's");
    ring.finish(6)
}

fn stream_graphs_replay_any_number_of_times(rank: &Rank) -> Outcome {
    signal_memories(rank)?.into_iter().try_for_each(|signals| replay_a_graph(rank, signals))
}

fn replay_a_graph(rank: &Rank, signals: Memory) -> Outcome {
    let (ring, stream) = (Ring::new(rank, ONE_BLOCK, 8 * KIB, signals)?, rank.job().stream()?);
    let (chains, under, replays) = (ring.chains()?, ring.actors.under(&stream), rank.scaled(10, 3));
    let (graph, Ok(())) = Graph::capture(&under, || {
        round_of_calls(rank, &ring, &stream)?;
        round_of_chains(rank, &ring, &chains, &stream)
    })?;
    stream.synchronize()?;
    rank.job().barrier()?;
    assert_eq!((ring.ready.get(0)?.value(), ring.arrived.get(0)?.value()), (0, 0), "a capture runs nothing");
    rank.job().barrier()?;
    for _ in 0..2 {
        // SAFETY: the ring and the stream outlive the synchronisation.
        (0..replays / 2).try_for_each(|_| unsafe { graph.launch(&under) })?;
        round_of_calls(rank, &ring, &stream)?;
    }
    stream.synchronize()?;
    ring.finish(2 * (2 * (replays / 2) + 1))
}

/// The target hears of the put only outside Persica. The producer overwrites the source straight after it.
fn stream_flush_completes_puts_at_their_target(rank: &Rank) -> Outcome {
    let (ring, stream) =
        (Ring::new(rank, ONE_BLOCK, rank.scaled(600, 40) * KIB, on_gpu(rank)?)?, rank.job().stream()?);
    ring.actors.launch(&stream, &ring.produce())?;
    stream.put(ring.region.span(..ring.len), ring.next().at(ring.len))?;
    ring.actors.launch(&stream, &ring.produce())?;
    stream.flush()?;
    stream.synchronize()?;
    rank.meet();
    assert_holds(&ring.region, ring.len, &pattern(rank.previous(), 1, 0, ring.len));
    Ok(rank.job().barrier()?)
}

/// The host waits with CUDA's own call, which does none of the proxy's work.
fn stream_signals_outlive_their_handles(rank: &Rank) -> Outcome {
    let (job, ring) = (rank.job(), Ring::new(rank, ONE_BLOCK, 8, Memory::Host)?);
    let (words, stream) = (job.alloc(8, Memory::Host)?, job.stream()?);
    let theirs = rank.gather(&words.handle()).swap_remove(rank.next());
    for _ in 0..20 {
        let handle = job.attach(&theirs)?;
        stream.signal(handle.at(0), Update::Add(1))?;
        ring.actors.under(&stream).synchronize()?;
    }
    stream.synchronize()?;
    words.signal(0)?.wait(Until::Equal(20))?;
    Ok(job.barrier()?)
}

fn stream_calls_move_host_memory_too(rank: &Rank) -> Outcome {
    const LEN: usize = 300 * KIB + 1;
    let (Shared { region, handles, signals }, stream) = (rank.share(3 * LEN)?, rank.job().stream()?);
    let (next, bytes) = (&handles[rank.next()], payload(rank.previous(), 0, LEN));
    region.write(0, &payload(rank.me, 0, LEN))?;
    stream.put_signal(region.span(..LEN), next.at(LEN), signals.on(rank.next(), 2)?, Update::Set(7))?;
    signals.get(2)?.wait_on(Until::Equal(7), &stream)?;
    stream.get(handles[rank.previous()].at(0), region.span(2 * LEN..))?;
    stream.synchronize()?;
    assert_holds(&region, LEN, &bytes.repeat(2));
    Ok(rank.job().barrier()?)
}
