//! However long a job runs, and however many a process joins, what it holds stays flat.

use std::time::{Duration, Instant};

use persica::{Job, Memory, Operator};

use super::traffic::Traffic;
use crate::case;
use crate::cases::support::{KIB, MIB, PATIENCE, give_back_gpu_memory};
use crate::harness::{Case, Outcome, Rank, is_at_length, usage};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(endurance_of_mixed_traffic_leaks_nothing).ranks(&[3]).on(paths).may_run_long(),
    case!(endurance_of_joining_and_leaving_leaks_nothing).ranks(&[3]).on(paths).may_run_long(),
];

fn paths(path: &Path) -> bool {
    path.is_one_of(&["shm", "tcp", "gpu_ipc", "gpu_staged_tcp"])
}

#[derive(Clone, Copy, Debug)]
struct Holdings {
    heap_bytes: usize,
    resident_bytes: usize,
    descriptors: usize,
    threads: usize,
}

impl Holdings {
    fn now() -> Self {
        Self {
            heap_bytes: usage::heap_bytes(),
            resident_bytes: usage::resident_bytes(),
            descriptors: usage::open_descriptors(),
            threads: usage::all_threads(),
        }
    }

    /// Waits until this process is back to these, since threads take a moment to end. `heap_slack` is for
    /// buffers that have grown to their bound, and `tidy` is called before each look.
    fn assert_regained(self, heap_slack: usize, tidy: impl Fn() -> Outcome) -> Outcome {
        let started = Instant::now();
        let resident_slack = RESIDENT_SLACK + if usage::simulates_a_gpu() { SIMULATED_WARPS } else { 0 };
        loop {
            tidy()?;
            let now = Self::now();
            let is_flat = now.heap_bytes <= self.heap_bytes + heap_slack
                && now.resident_bytes <= self.resident_bytes + resident_slack
                && now.descriptors <= self.descriptors
                && now.threads <= self.threads;
            assert!(is_flat || started.elapsed() < PATIENCE, "it has grown from {self:?} to {now:?}");
            if is_flat {
                println!("from {self:?} to {now:?}");
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// The allocator keeps some of what is freed, and pages of rings are touched only as they are needed.
const RESIDENT_SLACK: usize = 4 * MIB;

/// The simulated GPU keeps the registers of as many warps as it has had to run at once.
const SIMULATED_WARPS: usize = 24 * MIB;

/// Each spell has regions, handles, a team, a chain and a stream of its own.
fn endurance_of_mixed_traffic_leaks_nothing(rank: &Rank) -> Outcome {
    let (job, all, mut rng) =
        (rank.job(), Vec::from_iter(0..rank.size), fastrand::Rng::with_seed(rank.seed()?));
    let mut spell = || -> Outcome {
        let mut traffic = Traffic::new(rank, job, &all, rng.u64(..), rng.bool())?;
        (0..4).try_for_each(|_| traffic.round())?;
        job.barrier()?;
        drop(traffic);
        Ok(job.barrier()?)
    };
    let (warm_up, length) = if is_at_length() { (100, 600) } else { (8, 1) };
    (0..warm_up).try_for_each(|_| spell())?;
    let (before, started, mut spells) = (Holdings::now(), Instant::now(), 0);
    while job.world().allreduce_one(started.elapsed().as_secs(), Operator::Min)? < length || spells < 8 {
        spell()?;
        spells += 1;
        // Long enough for the helper to take over and fall asleep.
        std::thread::sleep(Duration::from_millis(if is_at_length() { 200 } else { 5 }));
    }
    println!("{spells} spells");
    // Memory for which a drop has not waited is freed by a later allocation.
    give_back_gpu_memory(job)?;
    before.assert_regained(256 * KIB, || {
        job.close_mappings();
        Ok(job.alloc(0, Memory::Host).map(drop)?)
    })?;
    Ok(job.barrier()?)
}

fn endurance_of_joining_and_leaving_leaks_nothing(rank: &Rank) -> Outcome {
    let (invitation, all) = (rank.invite(0..rank.size, &[])?, Vec::from_iter(0..rank.size));
    let visit = |round: u64| -> Outcome {
        let job = Job::join_with(invitation.settings.clone().expect("a member"))?;
        let mut traffic = Traffic::new(rank, &job, &all, round, round.is_multiple_of(2))?;
        traffic.round()?;
        Ok(job.barrier()?)
    };
    // The simulated GPU's memory takes some hundred jobs to level off.
    let (warm_up, rounds) = if is_at_length() { (300, 1000) } else { (4, 8) };
    (0..warm_up).try_for_each(visit)?;
    let before = Holdings::now();
    (0..rounds).try_for_each(visit)?;
    // parking_lot's table grows with the most threads that there have been at once.
    before.assert_regained(4 * KIB, || Ok(()))
}
