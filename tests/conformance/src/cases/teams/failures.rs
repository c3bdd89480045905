//! A member that dies, leaves or makes another call gives the others an error, and never a hang.

use persica::{Error, Operator, Reduction, Result, Team};
use rustix::process::{Signal, getpid, kill_process};

use super::{local_transports, plain_paths};
use crate::case;
use crate::cases::fairness::QUEUES_FOR_EVERY_FLOW;
use crate::cases::support::{
    A_WHILE, KIB, MIB, assert_fails, assert_holds, assert_same, each_transport, payload, repeat_until_error,
};
use crate::harness::{Case, Outcome, Rank, Shared};

pub const CASES: &[Case] = &[
    case!(a_killed_member_ends_every_call_and_the_survivors_form_a_team)
        .ranks(&[5])
        .in_lab_at_least(3)
        .on(each_transport)
        .alone(),
    case!(a_member_killed_amid_long_messages_is_named).ranks(&[3]).on(plain_paths).alone(),
    case!(a_member_that_drops_the_team_over_a_loss_is_not_blamed).ranks(&[3]).on(local_transports).alone(),
    case!(a_member_that_leaves_is_named_only_by_later_calls).ranks(&[5]).on(local_transports),
    case!(a_member_passes_on_a_broadcast_whose_root_has_left).ranks(&[4]).on(|path| path.name == "tcp"),
    case!(members_that_disagree_are_told_so).ranks(&[2, 5]).on(local_transports),
    case!(members_that_all_wait_for_another_root_are_told_so).on(local_transports),
    case!(a_member_that_drops_the_team_ends_the_others_call).ranks(&[3]).on(local_transports),
    case!(a_member_that_drops_the_team_after_a_call_fails_nobody_however_full_the_link)
        .on(|path| path.is_one_of(&["shm_ring", "tcp", "nic_strict_nic"]))
        .alone(),
    case!(a_member_that_drops_an_unused_team_ends_the_others_call).on(local_transports),
    case!(a_member_that_is_finishing_ends_only_the_calls_that_it_has_not_made).on(local_transports).alone(),
    case!(a_member_that_outlives_a_panic_ends_the_others_call).on(local_transports),
];

type Call<'a> = &'a dyn Fn(&Team) -> Result<()>;

fn a_killed_member_ends_every_call_and_the_survivors_form_a_team(rank: &Rank) -> Outcome {
    let (job, sum) = (rank.job(), Reduction::of::<u8>(Operator::Sum));
    let calls: [Call<'_>; 5] = [
        &Team::barrier,
        &|team| team.broadcast(0, &mut [0_u8; 8]),
        &|team| team.allreduce_in_place(&mut [0_u8; 20 * KIB], sum),
        &|team| team.allgather(&[0_u8], &mut vec![0_u8; rank.size]),
        &|team| team.all_to_all(&vec![0_u8; rank.size], &mut vec![0_u8; rank.size]),
    ];
    // For each call, a team whose members have talked and one whose members have not.
    let mut teams = Vec::new();
    for call in calls {
        teams.extend([(call, job.team(0..rank.size, 0)?), (call, job.team(0..rank.size, 0)?)]);
        call(&teams[teams.len() - 1].1)?;
    }
    let heap = job.heap(KIB, persica::Memory::Host)?;
    rank.meet();
    if rank.me == 0 {
        std::thread::sleep(A_WHILE / 4);
        rank.die();
    }
    for (call, team) in &teams {
        assert_fails!(call(team), Error::PeerLost { rank: 0, .. });
        assert_fails!(team.barrier(), Error::PeerLost { rank: 0, .. });
    }
    assert_fails!(heap.alloc(8), Error::PeerLost { rank: 0, .. });
    assert_eq!(job.team(1..rank.size, 0)?.allreduce_one(1, Operator::Sum)?, rank.size - 1);
    Ok(())
}

fn a_member_killed_amid_long_messages_is_named(rank: &Rank) -> Outcome {
    let (world, region) = (rank.job().world(), rank.region(rank.job(), 2048 * KIB)?);
    let reduce = || world.allreduce_in_place(region.span(..), Reduction::of::<u64>(Operator::Sum));
    reduce()?;
    rank.meet();
    if rank.me == 1 {
        std::thread::scope(|scope| {
            scope.spawn(|| repeat_until_error(reduce));
            std::thread::sleep(A_WHILE / 4);
            rank.die();
        })
    }
    assert_fails!(repeat_until_error(reduce), Error::PeerLost { rank: 1, .. });
    Ok(())
}

/// Rank 1 learns of the loss outside the team, so it has no failed call to pass on.
fn a_member_that_drops_the_team_over_a_loss_is_not_blamed(rank: &Rank) -> Outcome {
    let (team, never) = (rank.job().team(0..rank.size, 0)?, rank.job().signals(1)?);
    team.broadcast(1, &mut [0_u8; 8][..])?;
    team.barrier()?;
    rank.meet();
    match rank.me {
        2 => rank.die(),
        1 => {
            assert_fails!(never.wait_next(), Error::PeerLost { rank: 2, .. });
            drop(team);
            rank.announce("dropped");
            rank.hear(0, "told");
        }
        _ => {
            rank.hear(1, "dropped");
            assert_fails!(team.broadcast(1, &mut [0_u8; 8][..]), Error::PeerLost { rank: 2, .. });
            rank.announce("told");
        }
    }
    Ok(())
}

/// The root has left before the late members look for its second message.
fn a_member_that_leaves_is_named_only_by_later_calls(rank: &Rank) -> Outcome {
    let job = rank.join(&[])?;
    for round in 0..2 {
        if rank.me > 0 && round == 1 {
            rank.hear(0, "left");
        }
        let mut data = payload(rank.me, round, KIB);
        job.world().broadcast(0, &mut data)?;
        assert_same(&data, &payload(0, round, KIB));
    }
    if rank.me == 0 {
        drop(job);
        rank.announce("left");
    } else {
        assert_fails!(job.world().barrier(), Error::PeerLeft { rank: 0, .. });
        rank.announce("told");
        (1..rank.size).for_each(|other| rank.hear(other, "told"));
    }
    Ok(())
}

/// The data fits a slot. Member 2 has sent the root a barrier's message, which nothing has acknowledged.
fn a_member_passes_on_a_broadcast_whose_root_has_left(rank: &Rank) -> Outcome {
    let job = rank.join(&[])?;
    let region = rank.region(&job, 32 * KIB)?;
    region.write(0, &payload(rank.me, 0, 32 * KIB))?;
    job.world().broadcast(0, region.span(..))?;
    job.world().barrier()?;
    if rank.me > 0 {
        rank.hear(0, "left");
    }
    region.write(0, &payload(rank.me, 1, 32 * KIB))?;
    job.world().broadcast(0, region.span(..))?;
    assert_holds(&region, 0, &payload(0, 1, 32 * KIB));
    if rank.me == 0 {
        drop((region, job));
        rank.announce("left");
    }
    rank.meet();
    Ok(())
}

fn members_that_disagree_are_told_so(rank: &Rank) -> Outcome {
    let is_odd = rank.me == rank.size - 1;
    let reduce = |team: &Team, len, operator| {
        team.allreduce_in_place(&mut vec![0_u8; len], Reduction::of::<u8>(operator))
    };
    let differ = |odd: usize, usual: usize| if is_odd { odd } else { usual };
    let calls: [(Call<'_>, &str); 4] = [
        (&|team| reduce(team, differ(9, 8), Operator::Sum), "allreduce of 9 bytes"),
        (&|team| reduce(team, 8, if is_odd { Operator::Max } else { Operator::Sum }), "different operator"),
        (&|team| reduce(team, differ(40 * KIB, 50 * KIB), Operator::Sum), "allreduce of 40960 bytes"),
        (
            &|team| if is_odd { team.allgather(&[0_u8], &mut vec![0_u8; rank.size]) } else { team.barrier() },
            "allgather",
        ),
    ];
    for (call, words) in calls {
        let team = rank.job().team(0..rank.size, 0)?;
        for outcome in [call(&team), team.barrier()] {
            assert_fails!(outcome, Error::Mismatch { ref problem, .. } if problem.contains(words));
        }
    }
    Ok(rank.job().world().barrier()?)
}

/// Neither sends, so no message shows the mistake.
fn members_that_all_wait_for_another_root_are_told_so(rank: &Rank) -> Outcome {
    let outcome = rank.job().team(0..2, 0)?.broadcast(rank.next(), &mut [0_u8]);
    assert_fails!(outcome, Error::Mismatch { ref problem, .. } if problem.contains("different root"));
    Ok(rank.job().barrier()?)
}

fn a_member_that_drops_the_team_ends_the_others_call(rank: &Rank) -> Outcome {
    let team = rank.job().team(0..rank.size, 0)?;
    team.barrier()?;
    if rank.me > 0 {
        assert_fails!(team.barrier(), Error::Mismatch { ref problem, .. } if problem.contains("rank 0 has dropped"));
    }
    drop(team);
    Ok(rank.job().barrier()?)
}

/// Before the other member's offer, after it, and after that member has said that it is waiting.
fn a_member_that_drops_an_unused_team_ends_the_others_call(rank: &Rank) -> Outcome {
    for delay in [0, 1, 7] {
        let team = rank.job().team(0..2, 0)?;
        if rank.me == 0 {
            std::thread::sleep(delay * A_WHILE);
        } else {
            assert_fails!(team.barrier(), Error::Mismatch { ref problem, .. } if problem.contains("rank 0 has dropped"));
        }
        drop(team);
        rank.job().barrier()?;
    }
    Ok(())
}

/// Rank 0 is late, so rank 1 has said that it is waiting in the broadcast, which has to succeed all the same.
fn a_member_that_is_finishing_ends_only_the_calls_that_it_has_not_made(rank: &Rank) -> Outcome {
    let (job, mut data) = (rank.job(), payload(rank.me, 0, KIB));
    let (used, heap) = (job.team(0..2, 0)?, job.heap(KIB, persica::Memory::Host)?);
    used.barrier()?;
    if rank.me == 0 {
        std::thread::sleep(6 * A_WHILE);
    }
    used.broadcast(0, &mut data)?;
    assert_same(&data, &payload(0, 0, KIB));
    if rank.me == 0 {
        job.world().make_last();
    } else {
        for outcome in [used.barrier(), heap.alloc(8).map(drop)] {
            assert_fails!(outcome, Error::Mismatch { ref problem, .. } if problem.contains("rank 0 is finishing"));
        }
    }
    Ok(job.world().barrier()?)
}

fn a_member_that_outlives_a_panic_ends_the_others_call(rank: &Rank) -> Outcome {
    let team = rank.job().team(0..2, 0)?;
    team.barrier()?;
    if rank.me == 0 {
        // Unwinds without the hook, which would fail the test.
        let worker = std::thread::spawn(move || {
            let _held = team;
            std::panic::resume_unwind(Box::new(()))
        });
        assert!(worker.join().is_err());
    } else {
        assert_fails!(team.barrier(), Error::PeerLost { rank: 0, .. });
    }
    Ok(rank.job().barrier()?)
}

/// Rank 1 has said that it is waiting, and is then stopped. So rank 0's part and its drop both meet a full link.
fn a_member_that_drops_the_team_after_a_call_fails_nobody_however_full_the_link(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(MIB)?);
    let (team, heap) = (job.team(0..2, 0)?, job.heap(KIB, persica::Memory::Host)?);
    let block = heap.alloc(8)?;
    team.barrier()?;
    std::thread::scope(|scope| -> Outcome {
        if rank.me == 0 {
            rank.hear(1, "stopped");
            let mut queues = Vec::from_iter((0..QUEUES_FOR_EVERY_FLOW).map(|_| job.queue()));
            for _ in 0..4 {
                queues.iter_mut().try_for_each(|queue| queue.put(region.span(..), handles[1].at(0)))?;
            }
            rank.resume_after(1, A_WHILE);
        } else {
            scope.spawn(|| {
                std::thread::sleep(6 * A_WHILE);
                kill_process(getpid(), Signal::STOP).expect("a signal to this process");
            });
        }
        let freeing = scope.spawn(move || heap.free(block));
        team.barrier()?;
        drop(team);
        Ok(freeing.join().expect("a thread")?)
    })?;
    Ok(job.barrier()?)
}
