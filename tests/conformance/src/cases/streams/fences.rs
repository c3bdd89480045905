//! Messages that arrive wrong if an ordering of the device code is missing. `tests/scripts/fences` takes each away.
//!
//! In each, rank 0 sends a round's pattern and a flag, and waits for rank 1 to say that it has checked them.

use persica::{Memory, Stream, Update};

use super::ring::Ring;
use super::script::{ONE_BLOCK, ONE_THREAD, Step};
use super::{on_gpu, within_a_host};
use crate::case;
use crate::cases::support::KIB;
use crate::harness::{Case, Outcome, Rank};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(kernel_puts_land_before_their_signal).on(paths),
    case!(kernel_puts_land_before_their_signal_on_the_host).on(paths),
    case!(kernel_puts_land_before_what_follows_a_fence).on(paths),
    case!(kernel_puts_land_before_what_follows_a_flush).on(paths),
    case!(kernel_gets_read_what_is_there_now).on(within_a_host),
    case!(stream_puts_of_many_blocks_land_before_their_signal).on(within_a_host),
];

const ROUNDS: usize = 30;
const LEN: usize = 256;

fn paths(path: &Path) -> bool {
    within_a_host(path)
        || path.name == "gpu_staged_shm"
        || (path.name == "nic_gpu_dmabuf" && !path.is_in_lab())
}

/// Rank 0 follows `send` and rank 1 `receive`, in one launch each.
fn send_in_rounds(rank: &Rank, ring: &Ring<'_>, send: &[Step<'_>], receive: &[Step<'_>]) -> Outcome {
    let (stream, [next_round, fill]) = (rank.job().stream()?, ring.produce());
    let steps = match rank.me {
        0 => [&[next_round, fill], send, &[Step::Wait(ring.ready.get(0)?.twin())]].concat(),
        _ => [&[next_round], receive, &[ring.consume()[0], Step::Signal(ring.ready.on(0, 0)?.twin()?)]]
            .concat(),
    };
    ring.actors.repeat(&stream, ROUNDS, &steps)?;
    finish(rank, ring, &stream, ROUNDS)
}

fn finish(rank: &Rank, ring: &Ring<'_>, stream: &Stream, rounds: usize) -> Outcome {
    stream.synchronize()?;
    ring.actors.assert_content(rounds, rank.me * rounds);
    Ok(rank.job().barrier()?)
}

fn put_with_signal(rank: &Rank, signals: Memory) -> Outcome {
    let ring = Ring::new(rank, ONE_THREAD, LEN, signals)?;
    let (inbox, arrived) = (ring.next().at(LEN).twin()?, ring.arrived.on(rank.next(), 0)?.twin()?);
    let send = Step::PutSignal(ring.region.twin(0), inbox, LEN, arrived);
    send_in_rounds(rank, &ring, &[send], &[Step::Wait(ring.arrived.get(0)?.twin())])
}

fn kernel_puts_land_before_their_signal(rank: &Rank) -> Outcome {
    put_with_signal(rank, on_gpu(rank)?)
}

fn kernel_puts_land_before_their_signal_on_the_host(rank: &Rank) -> Outcome {
    put_with_signal(rank, Memory::Host)
}

/// The flag is a word of the region, to which an atomic adds.
fn put_and_count(rank: &Rank, order: Step<'_>) -> Outcome {
    let ring = Ring::new(rank, ONE_THREAD, LEN, on_gpu(rank)?)?;
    let put = Step::Put(ring.region.twin(0), ring.next().at(LEN).twin()?, LEN);
    let count = Step::Add(ring.next().at(3 * LEN).twin()?);
    // A kernel that only polls carries out no copies, which is no harm on a GPU that has room for another.
    send_in_rounds(rank, &ring, &[put, order, count], &[Step::Poll(&ring.region, 3 * LEN)])
}

fn kernel_puts_land_before_what_follows_a_fence(rank: &Rank) -> Outcome {
    put_and_count(rank, Step::Fence)
}

fn kernel_puts_land_before_what_follows_a_flush(rank: &Rank) -> Outcome {
    put_and_count(rank, Step::Flush)
}

fn kernel_gets_read_what_is_there_now(rank: &Rank) -> Outcome {
    let ring = Ring::new(rank, ONE_THREAD, LEN, on_gpu(rank)?)?;
    let count = Step::Add(ring.next().at(3 * LEN).twin()?);
    let get = Step::Get(ring.previous().at(0).twin()?, ring.region.twin(LEN), LEN);
    send_in_rounds(
        rank,
        &ring,
        &[Step::Fence, count],
        &[Step::Peek(&ring.region, 3 * LEN), get, Step::FlushLocal],
    )
}

fn stream_puts_of_many_blocks_land_before_their_signal(rank: &Rank) -> Outcome {
    const WIDE: usize = 64 * KIB;
    let (ring, stream, rounds) = (Ring::new(rank, ONE_BLOCK, WIDE, on_gpu(rank)?)?, rank.job().stream()?, 10);
    if rank.me == 1 {
        let (arrived, checked) = (ring.arrived.get(0)?.twin(), ring.ready.on(0, 0)?.twin()?);
        let steps = [Step::NextRound, Step::Wait(arrived), ring.consume()[0], Step::Signal(checked)];
        ring.actors.repeat(&stream, rounds, &steps)?;
    } else {
        for _ in 0..rounds {
            ring.actors.launch(&stream, &ring.produce())?;
            let (inbox, arrived) = (ring.next().at(WIDE), ring.arrived.on(1, 0)?);
            stream.put_signal(ring.region.span(..WIDE), inbox, arrived, Update::Add(1))?;
            ring.ready.wait_next_on(&stream)?;
        }
    }
    finish(rank, &ring, &stream, rounds)
}
