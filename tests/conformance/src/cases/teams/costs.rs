//! What collective calls and teams cost, in things that can be counted.

use persica::{Operator, Reduction};

use super::local_transports;
use crate::case;
use crate::cases::support::{KIB, MIB};
use crate::harness::doubles::gpu_count;
use crate::harness::{Case, Outcome, Rank, sends, usage};

pub const CASES: &[Case] = &[
    case!(small_collectives_allocate_nothing).ranks(&[3]).on(local_transports),
    case!(a_small_collective_takes_one_send_a_round).ranks(&[8]).on(|path| path.name == "tcp").alone(),
    case!(a_long_allreduce_moves_less_than_twice_its_data)
        .ranks(&[5, 8])
        .on(|path| path.name == "gpu_staged_shm")
        .needs_simulator(),
    case!(dropped_teams_leave_nothing_behind).ranks(&[3]).on(local_transports).alone(),
];

/// Heartbeats allocate, and any thread may be the one that sends them. So the quietest batch counts.
fn small_collectives_allocate_nothing(rank: &Rank) -> Outcome {
    let (world, mut batches) = (rank.job().world(), Vec::with_capacity(8));
    for _ in 0..8 {
        let before = usage::allocations_by_this_thread();
        for _ in 0..10 {
            world.barrier()?;
            world.allreduce_one(1.0, Operator::Sum)?;
            world.broadcast(0, &mut [0_u8; KIB])?;
            world.allgather(&[0_u64], &mut [0_u64; 3])?;
            world.all_to_all(&[0_u64; 3], &mut [0_u64; 3])?;
        }
        batches.push(usage::allocations_by_this_thread() - before);
    }
    assert!(batches.contains(&0), "{batches:?}");
    Ok(())
}

/// Eight ranks take three rounds. A tenth more is allowed for credit.
fn a_small_collective_takes_one_send_a_round(rank: &Rank) -> Outcome {
    const CALLS: u64 = 50;
    sends::start_counting();
    let (world, mut batches) = (rank.job().world(), Vec::new());
    for _ in 0..4 {
        let (before, started) = (sends::count(), std::time::Instant::now());
        for _ in 0..CALLS / 2 {
            world.barrier()?;
            world.allreduce_one(1.0, Operator::Sum)?;
        }
        // Twice a second, each of up to seven links carries a ping and the answer to the other end's.
        let for_liveness = 14 * (started.elapsed().as_millis() as u64).div_ceil(500);
        batches.push((sends::count() - before, for_liveness));
    }
    let is_lean =
        |(sends, for_liveness): &(u64, u64)| (3 * CALLS..=33 * CALLS / 10 + for_liveness).contains(sends);
    assert!(batches.iter().any(is_lean), "{batches:?}");
    Ok(())
}

/// On this path, whatever a rank sends is first copied from its GPU. So is its own side of each combination,
/// which is less than the data once more.
fn a_long_allreduce_moves_less_than_twice_its_data(rank: &Rank) -> Outcome {
    let (world, region) = (rank.job().world(), rank.region(rank.job(), MIB)?);
    let before = gpu_count("bytes_to_host");
    world.allreduce_in_place(region.span(..), Reduction::of::<u64>(Operator::Sum))?;
    let copied = (gpu_count("bytes_to_host") - before) as usize;
    assert!((2 * MIB..3 * MIB).contains(&copied), "{copied}");
    Ok(())
}

fn dropped_teams_leave_nothing_behind(rank: &Rank) -> Outcome {
    let churn = |count: usize| -> Outcome<(usize, usize)> {
        for round in 0..count {
            let (team, mut data) = (rank.job().team(0..rank.size, 0)?, [round; KIB]);
            team.allreduce_in_place(&mut data, Reduction::of::<usize>(Operator::Sum))?;
            assert_eq!(data, [round * rank.size; KIB]);
        }
        Ok((usage::open_descriptors(), usage::resident_bytes()))
    };
    let (before, after) = (churn(50)?, churn(500)?);
    assert!(after.0 <= before.0 + 2 && after.1 < before.1 + 2 * MIB, "from {before:?} to {after:?}");
    Ok(rank.job().barrier()?)
}
