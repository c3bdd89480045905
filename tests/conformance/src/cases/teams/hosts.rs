//! Collective calls go first within a host, and then between hosts.

use std::ops::Range;
use std::time::Duration;

use persica::{Error, Job, Operator, Reduction, Update};

use crate::case;
use crate::cases::support::{KIB, assert_fails, assert_same, payload};
use crate::harness::{Case, Outcome, Rank};

pub const CASES: &[Case] = &[
    case!(collectives_cross_between_unequal_hosts_once).ranks(&[9]).on(|path| path.name == "shm"),
    case!(collectives_cross_between_equal_hosts_once).on(|path| path.name == "lab_shm_and_verbs"),
];

/// A rank that shares no memory is a host of its own, and parts those before it from those after it.
fn collectives_cross_between_unequal_hosts_once(rank: &Rank) -> Outcome {
    let job = rank.join(if rank.me == 3 { &[("transport", "tcp")] } else { &[] })?;
    let host = [0..3, 3..4, 4..9].into_iter().find(|host| host.contains(&rank.me)).expect("a host");
    only_leaders_leave(rank, &job, host, || Ok(()))
}

fn collectives_cross_between_equal_hosts_once(rank: &Rank) -> Outcome {
    let (job, first) = (rank.join(&[])?, rank.me / 2 * 2);
    only_leaders_leave(rank, &job, first..first + 2, || {
        assert_eq!(job.world().allreduce_one(1 << rank.me, Operator::Sum)?, 15);
        Ok(())
    })
}

/// Of the members of this rank's `host`, only the first sends anything beyond it, in the usual calls and in `more`.
fn only_leaders_leave(rank: &Rank, job: &Job, host: Range<usize>, more: impl Fn() -> Outcome) -> Outcome {
    let (world, lens) = (job.world(), [5, 2 * KIB, 70 * KIB]);
    let signals = job.signals(1)?;
    job.barrier()?;
    world.barrier()?;
    more()?;
    for len in lens {
        broadcast_from(rank, job, 0, len)?;
        let parts = Vec::from_iter((0..rank.size).map(|member| payload(member, len, len * (member % 3))));
        let mut all = vec![0; parts.concat().len()];
        world.allgather_varying(
            &parts[rank.me][..],
            &mut all[..],
            &Vec::from_iter(parts.iter().map(Vec::len)),
        )?;
        assert_same(&all, &parts.concat());
    }
    let leaves_the_host = job.counters().iter().any(|counters| !host.contains(&counters.rank));
    assert_eq!(leaves_the_host, rank.me == host.start, "{:?}", job.counters());

    let mut queue = job.queue();
    for late in 0..rank.size {
        broadcast_from(rank, job, late, lens[late % lens.len()])?;
        if rank.me != late {
            assert_fails!(job.barrier_timeout(Duration::from_millis(2)), Error::TimedOut { .. });
        }
        rank.meet();
        for member in (0..rank.size).filter(|_| rank.me == late) {
            queue.signal(signals.on(member, 0)?, Update::Add(1))?;
        }
        queue.flush()?;
        job.barrier()?;
        assert_eq!(signals.get(0)?.value(), late as u64 + 1);
    }
    let mut sums = vec![1_u32 << rank.me; 10 * KIB + 1];
    world.allreduce_in_place(&mut sums, Reduction::of::<u32>(Operator::Sum))?;
    assert!(sums.iter().all(|&sum| sum == (1 << rank.size) - 1));
    Ok(job.barrier()?)
}

fn broadcast_from(rank: &Rank, job: &Job, root: usize, len: usize) -> Outcome {
    let mut data = payload(rank.me, len, len);
    job.world().broadcast(root, &mut data[..])?;
    assert_same(&data, &payload(root, len, len));
    Ok(())
}
