//! Every collective call, and attaching, can be given a time limit.

use std::time::{Duration, Instant};

use persica::{Error, Memory, Operator, Reduction, Result, Team, Wait};

use crate::case;
use crate::cases::fairness::QUEUES_FOR_EVERY_FLOW;
use crate::cases::support::{A_WHILE, KIB, MIB, PATIENCE, assert_fails, each_transport};
use crate::harness::{Case, Outcome, Rank, Shared};

pub const CASES: &[Case] = &[
    case!(every_call_of_a_team_or_heap_ends_at_its_limit_for_all).on(each_transport),
    case!(the_jobs_calls_and_attaching_end_at_its_limit).on(each_transport),
    case!(a_limit_holds_while_the_link_is_full_and_spares_earlier_calls)
        .on(|path| path.name == "tcp")
        .alone(),
];

type Call<'a> = &'a dyn Fn(&Team) -> Result<()>;

fn briefly() -> Wait<'static> {
    Wait::new().timeout(Duration::from_millis(20))
}

fn every_call_of_a_team_or_heap_ends_at_its_limit_for_all(rank: &Rank) -> Outcome {
    let (job, sum) = (rank.job(), Reduction::of::<u8>(Operator::Sum));
    let region = job.alloc(8, Memory::Host)?;
    let calls: [Call<'_>; 9] = [
        &Team::barrier,
        &|team| team.broadcast(0, &mut [0_u8; 200 * KIB]),
        &|team| team.allreduce_in_place(&mut [0_u8; 8], sum),
        &|team| team.allgather(&[0_u8], &mut [0_u8; 2]),
        &|team| team.all_to_all(&[0_u8; 2], &mut [0_u8; 2]),
        &|team| team.split(0, 0).map(drop),
        &|team| team.exchange(&region).map(drop),
        &|team| team.signals(1, Memory::Host).map(drop),
        &|team| team.heap(KIB, Memory::Host).map(drop),
    ];
    for (index, call) in calls.into_iter().enumerate() {
        let team = job.team(0..2, 0)?;
        // Every other team has its channel already, and a deadline in place of a timeout.
        let is_used = index % 2 == 1;
        if is_used {
            team.barrier()?;
        }
        if rank.me == 0 {
            team.limit_waits(if is_used {
                Wait::new().deadline(Instant::now() + A_WHILE / 10)
            } else {
                briefly()
            });
            assert_fails!(call(&team), Error::TimedOut { what, .. } if what.contains("rank 1"));
        }
        rank.meet();
        // The late member may find all that it needs for that one call.
        assert_fails!(call(&team).and_then(|()| team.barrier()), Error::TimedOut { .. });
    }
    let heap = job.heap(KIB, Memory::Host)?;
    if rank.me == 0 {
        heap.limit_waits(briefly());
        assert_fails!(heap.alloc(8), Error::TimedOut { .. });
    }
    rank.meet();
    assert_fails!(heap.alloc_zeroed(8), Error::TimedOut { .. });
    Ok(job.barrier()?)
}

fn the_jobs_calls_and_attaching_end_at_its_limit(rank: &Rank) -> Outcome {
    let job = rank.join(&[])?;
    let region = job.alloc(8, Memory::Host)?;
    let (handles, bytes, mut queue) = (job.exchange(&region)?, rank.gather(&region.handle()), job.queue());
    if rank.me == 0 {
        rank.hear(1, "stopped");
        job.limit_waits(briefly());
        assert_fails!(job.attach(&bytes[1]), Error::TimedOut { .. });
        assert_fails!(queue.put_bytes(&[1], handles[1].at(0)), Error::TimedOut { .. });
        assert_fails!(job.barrier(), Error::TimedOut { .. });
        assert_fails!(job.world().barrier(), Error::TimedOut { .. });
        rank.resume(1);
        job.limit_waits(Wait::new().timeout(PATIENCE));
    } else {
        rank.stop();
    }
    queue.put_bytes(&[1], handles[rank.next()].at(0))?;
    job.barrier()?;

    if rank.me == 0 {
        job.limit_waits(briefly());
        assert_fails!(job.signals(1), Error::TimedOut { .. });
    }
    rank.meet();
    assert_fails!(job.signals(1).and_then(|_| job.barrier()), Error::TimedOut { .. });
    rank.meet();
    Ok(())
}

/// Whichever flow the team has, its messages wait behind long puts. The word that rank 0 has given up does not.
fn a_limit_holds_while_the_link_is_full_and_spares_earlier_calls(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(2 * MIB)?);
    let (team, nothing) = (job.team(0..2, 0)?, &mut [0_u8; 0]);
    team.barrier()?;
    rank.meet();
    if rank.me == 0 {
        rank.hear(1, "stopped");
        let mut queues = Vec::from_iter((0..QUEUES_FOR_EVERY_FLOW).map(|_| job.queue()));
        for _ in 0..2 {
            queues.iter_mut().try_for_each(|queue| queue.put(region.span(..), handles[1].at(0)))?;
        }
        team.broadcast(0, &mut *nothing)?;
        team.limit_waits(briefly());
        assert_fails!(team.broadcast(0, &mut [0_u8; 8]), Error::TimedOut { .. });
        drop(team);
        rank.resume(1);
    } else {
        rank.stop();
        team.broadcast(0, nothing)?;
        assert_fails!(team.broadcast(0, &mut [0_u8; 8]), Error::TimedOut { .. });
    }
    Ok(job.barrier()?)
}
