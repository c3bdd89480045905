//! Making teams, and using several at once.

use persica::{Error, Operator, Reduction, Team};

use super::{RANK_COUNTS, local_transports};
use crate::case;
use crate::cases::support::{KIB, assert_fails, assert_holds, each_transport, payload};
use crate::harness::{Case, Outcome, Rank};

pub const CASES: &[Case] = &[
    case!(teams_have_the_members_that_were_asked_for).ranks(RANK_COUNTS).on(local_transports),
    case!(only_its_members_need_to_make_a_team).ranks(&[5]).on(local_transports),
    case!(threads_use_different_teams_at_once).ranks(&[3]).on(each_transport),
    case!(refused_arguments_leave_the_team_usable).on(|path| path.is_one_of(&["shm", "gpu_ipc"])),
];

#[track_caller]
fn assert_members(rank: &Rank, team: &Team, members: &[usize]) {
    assert_eq!((team.size(), members[team.rank()]), (members.len(), rank.me));
    assert_eq!(Vec::from_iter((0..).map_while(|member| team.job_rank(member))), members);
    for other in 0..=rank.size {
        assert_eq!(team.rank_of(other), members.iter().position(|&member| member == other));
    }
    let mut gathered = vec![usize::MAX; team.size()];
    team.allgather(&[rank.me], &mut gathered).expect("an allgather");
    assert_eq!(gathered, members);
}

fn teams_have_the_members_that_were_asked_for(rank: &Rank) -> Outcome {
    let (job, all) = (rank.job(), Vec::from_iter(0..rank.size));
    assert_members(rank, job.world(), &all);

    let half = job.world().split(rank.me % 2, rank.size - rank.me)?;
    let members = Vec::from_iter((0..rank.size).rev().filter(|other| other % 2 == rank.me % 2));
    assert_members(rank, &half, &members);

    let rest = half.subset(1..half.size())?;
    assert_eq!(rest.is_some(), half.rank() > 0);
    drop(half);
    rest.iter().for_each(|rest| assert_members(rank, rest, &members[1..]));

    let row = all.chunks(3).nth(rank.me / 3).expect("a row");
    assert_members(rank, &job.world().subset(row.iter().copied())?.expect("a member"), row);

    let mut shuffled = all.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    let team = job.world().subset(shuffled.clone())?.expect("a member");
    assert_members(rank, &team, &shuffled);

    let (region, mut queue) = (rank.region(job, KIB)?, job.queue());
    let (next, previous) = ((team.rank() + 1) % rank.size, (team.rank() + rank.size - 1) % rank.size);
    let handles = team.exchange(&region)?;
    queue.put_bytes(&payload(rank.me, 0, KIB), handles[next].at(0))?;
    queue.flush()?;
    team.barrier()?;
    assert_holds(&region, 0, &payload(shuffled[previous], 0, KIB));
    Ok(())
}

/// The teams overlap, and their members make them in different orders.
fn only_its_members_need_to_make_a_team(rank: &Rank) -> Outcome {
    let (job, lists) = (rank.job(), [&[0, 2, 4][..], &[4, 1, 2], &[2, 4], &[0, 2, 4]]);
    let mut own = Vec::from_iter(lists.into_iter().zip(0..).filter(|(list, _)| list.contains(&rank.me)));
    for _ in 0..3 {
        fastrand::shuffle(&mut own);
        let mut teams = Vec::new();
        for &(list, tag) in &own {
            teams.push((tag, list, job.team(list.iter().copied(), tag)?));
        }
        teams.sort_by_key(|(tag, ..)| *tag);
        teams.iter().for_each(|(_, list, team)| assert_members(rank, team, list));
    }
    Ok(job.barrier()?)
}

fn threads_use_different_teams_at_once(rank: &Rank) -> Outcome {
    let (job, me, size, rounds) = (rank.job(), rank.me, rank.size, rank.scaled(60, 6));
    let work = |tag: usize| -> Outcome {
        let team = job.team(0..size, tag as u64)?;
        for round in 0..rounds {
            let mut data = vec![me + tag * round; [1, 500, 5000][round % 3]];
            team.allreduce_in_place(&mut data, Reduction::of::<usize>(Operator::Sum))?;
            assert!(data.iter().all(|&sum| sum == size * (size - 1) / 2 + size * tag * round));
        }
        Ok(())
    };
    std::thread::scope(|scope| (1..=3).for_each(|tag| _ = scope.spawn(move || work(tag))));
    Ok(())
}

/// Only rank 0 errs, so the calls that follow show that it has sent nothing.
fn refused_arguments_leave_the_team_usable(rank: &Rank) -> Outcome {
    let (job, other_job) = (rank.job(), rank.join(&[])?);
    let (world, region, foreign) = (job.world(), rank.region(job, 64)?, rank.region(&other_job, 64)?);
    let (span, sum) = (|range| region.span(range), Reduction::of::<u64>(Operator::Sum));
    if rank.me == 0 {
        assert_fails!(world.broadcast(0, span(60..65)), Error::OutOfRange { .. });
        let nothing = |_: &mut [u8], _: &[u8]| {};
        for (refused, words) in [
            (world.broadcast(2, span(0..8)), "no rank 2"),
            (world.broadcast(0, foreign.span(..)), "another job"),
            (world.allreduce(span(0..8), span(8..24), sum), "the output has 16 bytes"),
            (world.allreduce(span(0..16), span(8..24), sum), "overlaps"),
            (world.allreduce_in_place(span(0..12), sum), "whole number of elements"),
            (world.allreduce_in_place(span(0..8), Reduction::custom(0, &nothing)), "elements of 0 bytes"),
            (world.allreduce_one(1.0, Operator::Xor).map(drop), "not defined for floating-point"),
            (world.allgather(span(0..8), span(8..16)), "the members' parts 16"),
            (world.allgather(span(8..16), span(0..16)), "overlaps"),
            (world.allgather_varying(span(0..8), span(8..16), &[8]), "1 lengths for a team of 2"),
            (world.allgather_varying(span(0..8), span(8..16), &[4, 4]), "listed with 4"),
            (world.allgather_varying(span(0..8), span(8..16), &[8, usize::MAX]), "overflows"),
            (world.all_to_all(span(0..7), span(8..15)), "shared evenly"),
            (world.all_to_all(span(0..8), span(0..8)), "overlaps"),
            (world.subset([0, 2]).map(drop), "no rank 2"),
            (world.subset([0, 1, 0]).map(drop), "listed twice"),
            (world.exchange(&foreign).map(drop), "another job"),
            (job.team([1], 0).map(drop), "not a member"),
        ] {
            assert_fails!(refused, Error::Invalid { ref problem, .. } if problem.contains(words));
        }
    }
    assert_members(rank, world, &[0, 1]);
    assert_members(rank, &world.subset([1, 0])?.expect("a member"), &[1, 0]);
    Ok(())
}
