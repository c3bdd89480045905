//! What a start costs: allocations, doorbells, system calls and work requests.

use std::sync::Barrier;
use std::thread;

use persica::{Block, Chain, Job, Mechanism, Transport, Until, Update};

use super::shape::{self, Shape};
use crate::case;
use crate::cases::support::{KIB, assert_holds, main_paths, payload};
use crate::harness::doubles::nic_count;
use crate::harness::{Case, Outcome, Rank, Shared, sends, usage};

pub const CASES: &[Case] = &[
    case!(starting_a_chain_allocates_nothing).on(main_paths),
    case!(a_start_that_waits_for_the_lock_allocates_nothing).on(|path| path.name == "tcp").alone(),
    case!(a_halo_rings_one_doorbell_a_peer)
        .on(|path| path.is_one_of(&["lab_strict_nic", "lab_gpu_dmabuf"]))
        .in_lab_at_least(3),
    case!(a_halo_costs_one_send_a_peer)
        .ranks(&[3])
        .on(|path| path.is_local() && path.transport() == Transport::Tcp)
        .alone(),
    case!(wide_rows_share_one_send).on(|path| path.name == "tcp").alone(),
    case!(gather_lists_take_fewer_work_requests_than_rows)
        .on(|path| path.is_one_of(&["lab_strict_nic", "lab_gpu_dmabuf"])),
];

fn grid_len(edge: usize) -> usize {
    8 * (edge + 2).pow(3)
}

/// The six faces of a cube of doubles with one layer of ghosts, each with the ghosts that it fills.
fn faces(edge: usize) -> Vec<(Shape, Shape)> {
    let (row, plane) = (8 * (edge + 2), 8 * (edge + 2).pow(2));
    let layer = |axis, index: usize| match axis {
        0 => Shape { planes: (edge, plane), ..Shape::rows(8 * index + row + plane, 8, edge, row) },
        1 => Shape::rows(8 + row * index + plane, 8 * edge, edge, plane),
        _ => Shape::rows(8 + row + plane * index, 8 * edge, edge, row),
    };
    (0..3)
        .flat_map(|axis| {
            [(1, edge + 1), (edge, 0)].map(|(inner, ghost)| (layer(axis, inner), layer(axis, ghost)))
        })
        .collect()
}

/// Deals the puts out among the other ranks, with a signal after each.
fn dealt(rank: &Rank, job: &Job, shared: &Shared, puts: &[(Shape, Shape)]) -> Outcome<Chain> {
    let mut chain = Chain::builder(job);
    for (&(from, to), target) in puts.iter().zip(Vec::from_iter(rank.others()).into_iter().cycle()) {
        chain.put(shared.region.block(from.block()), shared.handles[target].block(to.block()));
        chain.signal(shared.signals.on(target, 0)?, Update::Add(1));
    }
    Ok(chain.prepare()?)
}

/// How much `count` grows on rank 0 from a start until the others say that they have its data. They get `None`.
///
/// Heartbeats and credits count too, but are seldom, so the quietest start shows the chain alone.
fn cost(
    rank: &Rank,
    job: &Job,
    len: usize,
    puts: &[(Shape, Shape)],
    count: fn() -> u64,
) -> Outcome<Option<u64>> {
    let (shared, source) = (rank.share_in(job, len)?, payload(0, 0, len));
    let mine = Vec::from_iter(puts.iter().skip(rank.me.saturating_sub(1)).step_by(rank.size - 1));
    let (chain, mut costs, mut expected) = (dealt(rank, job, &shared, puts)?, Vec::new(), vec![0; len]);
    if rank.me == 0 {
        shared.region.write(0, &source)?;
    }
    let (mut queue, answer) = (job.queue(), shared.signals.on(0, 1)?);
    for round in 1..=8 {
        if rank.me == 0 {
            let before = count();
            chain.start()?;
            shared.signals.get(1)?.wait(Until::Equal(round * (rank.size as u64 - 1)))?;
            costs.push(count() - before);
            chain.wait()?;
        } else {
            shared.signals.get(0)?.wait(Until::Equal(round * mine.len() as u64))?;
            queue.signal(answer, Update::Add(1))?;
        }
    }
    if rank.me != 0 {
        mine.into_iter().for_each(|&(from, to)| shape::copy(&source, from, &mut expected, to));
        assert_holds(&shared.region, 0, &expected);
    }
    job.barrier()?;
    println!("the starts cost {costs:?} for\n{chain}");
    Ok(costs.into_iter().min().filter(|_| rank.me == 0))
}

fn assert_one_a_peer(rank: &Rank, job: &Job, count: fn() -> u64) -> Outcome {
    // Between GPUs even thin rows go by the NIC, and those of a larger face would not fit one send queue.
    let is_gpudirect = rank.path.uses_gpu() && rank.path.mechanism() == Mechanism::Rdma;
    for edge in [8, if is_gpudirect { 16 } else { 32 }] {
        if let Some(cost) = cost(rank, job, grid_len(edge), &faces(edge), count)? {
            assert_eq!(cost, rank.size as u64 - 1, "with an edge of {edge}");
        }
    }
    Ok(())
}

fn a_halo_rings_one_doorbell_a_peer(rank: &Rank) -> Outcome {
    assert_one_a_peer(rank, &rank.join(&[("transport", "verbs")])?, || nic_count("doorbells"))
}

fn a_halo_costs_one_send_a_peer(rank: &Rank) -> Outcome {
    sends::start_counting();
    assert_one_a_peer(rank, rank.job(), sends::count)
}

fn wide_rows_share_one_send(rank: &Rank) -> Outcome {
    sends::start_counting();
    let rows = (Shape::rows(0, 4 * KIB, 24, 5 * KIB), Shape::dense(0, 96 * KIB));
    assert!(matches!(cost(rank, rank.job(), 120 * KIB, &[rows], sends::count)?, None | Some(1)));
    Ok(())
}

fn gather_lists_take_fewer_work_requests_than_rows(rank: &Rank) -> Outcome {
    assert_eq!(rank.path.mechanism(), Mechanism::Rdma);
    let (rows, dense) = (Shape::rows(0, KIB, 32, KIB + 8), Shape::dense(0, 32 * KIB));
    let writes = |put| cost(rank, rank.job(), 40 * KIB, &[put], || nic_count("writes"));
    if let (Some(scattered), Some(gathered)) = (writes((dense, rows))?, writes((rows, dense))?) {
        assert!(scattered == 32 && (1..=4).contains(&gathered), "{scattered} and {gathered} writes");
    }
    Ok(())
}

/// The job is new, so nothing has grown yet. The last starts come faster than they can leave.
fn starting_a_chain_allocates_nothing(rank: &Rank) -> Outcome {
    let (job, edge, starts) =
        (rank.join(&[])?, rank.scaled(32, 8), rank.scaled(if rank.path.uses_gpu() { 40 } else { 150 }, 4));
    let (shared, spare) = (rank.share_in(&job, grid_len(edge))?, rank.region(&job, 8 * KIB)?);
    let halo = dealt(rank, &job, &shared, &faces(edge))?;
    let (column, mut fetch) =
        (shared.handles[rank.next()].block(Block::new(0, 8).rows(100, 80)), Chain::builder(&job));
    let fetch = fetch
        .get(column, spare.span(..800))
        .get(shared.handles[rank.next()].at(0), spare.span(KIB..))
        .prepare()?;
    for (name, chain) in [("halo", &halo), ("fetch", &fetch)] {
        for start in 1..=starts {
            let before = usage::allocations_by_this_thread();
            chain.start()?;
            assert_eq!(usage::allocations_by_this_thread(), before, "start {start} of the {name}");
        }
        chain.wait()?;
    }
    shared.signals.get(0)?.wait(Until::Equal(6 * starts))?;
    Ok(job.barrier()?)
}

/// There are so many threads that a table of those that have slept for a lock has to grow.
fn a_start_that_waits_for_the_lock_allocates_nothing(rank: &Rank) -> Outcome {
    const THREADS: usize = 48;
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(16 * THREADS)?);
    let (next, all_are_here) = (&handles[rank.next()], Barrier::new(THREADS));
    let count_allocations = |index: usize| -> persica::Result<u64> {
        let chain = Chain::builder(job)
            .put(region.span(16 * index..16 * index + 8), next.at(16 * index + 8))
            .prepare();
        all_are_here.wait();
        let before = usage::allocations_by_this_thread();
        let started = chain.and_then(|chain| (0..100).try_for_each(|_| chain.start()).map(|()| chain));
        let allocations = usage::allocations_by_this_thread() - before;
        all_are_here.wait();
        started?.wait().map(|()| allocations)
    };
    let allocations: Vec<u64> = thread::scope(|scope| {
        let threads: Vec<_> =
            (0..THREADS).map(|index| scope.spawn(move || count_allocations(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<persica::Result<_>>()
    })?;
    assert_eq!(allocations, [0; THREADS]);
    Ok(job.barrier()?)
}
