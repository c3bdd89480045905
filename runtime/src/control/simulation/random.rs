//! Small jobs in which a seed chooses the size, the traffic, the faults and who leaves when.

use std::time::Duration;

use super::{Incident, PROMPTLY, TIMEOUT, TIMEOUT_AT_THE_LATEST, World, for_seeds, millis};
use crate::Error;

/// Longer than any chain of timeouts that a few faults can set off.
const IN_THE_END: Duration = TIMEOUT.saturating_mul(5);

fn run_job(seed: u64) {
    let size = fastrand::Rng::with_seed(seed).usize(2..=12);
    let mut world = World::new(size, seed);
    world.ranks_per_host = world.rng.usize(1..=4);
    // Everything happens within so long, from all at once to one thing at a time.
    let span = millis(2000 >> world.rng.u32(..11));
    let any_rank = |world: &mut World| world.rng.usize(..size);

    // A firewall in one direction does no harm to a link that both ends dial.
    let firewall = (any_rank(&mut world), any_rank(&mut world));
    let has_firewall = world.rng.u8(..8) == 0 && !world.share_a_host(firewall.0, firewall.1);
    if has_firewall {
        world.network.firewalls.insert(firewall);
    }
    world.within(millis(20), 0..size, Incident::Start);
    let is_started = world.rng.u8(..4) > 0;
    world.run_for(if is_started { millis(200) } else { Duration::ZERO });

    for _ in 0..world.rng.usize(..=size * size) >> world.rng.u32(..4) {
        let (rank, peer) = (any_rank(&mut world), any_rank(&mut world));
        if rank != peer {
            // A rank that the program cannot dial is lost.
            world.ranks[peer].may_be_lost |= has_firewall && firewall == (rank, peer);
            world.within(span, [rank], Incident::SendTo(peer));
        }
    }
    let (mut dead, mut paused, mut is_only_deaths) = (Vec::new(), Vec::new(), !has_firewall);
    for _ in 0..world.rng.usize(..=3) {
        let (rank, peer) = (any_rank(&mut world), any_rank(&mut world));
        let fault = match world.rng.u8(..8) {
            0 | 1 => Incident::Die,
            2 => Incident::Abandon,
            3 => Incident::Reset(peer),
            4 => Incident::Cut(peer),
            7 => Incident::FailExtraLink(peer),
            // Two pauses in a row could add up to the timeout.
            _ if paused.contains(&rank) => continue,
            5 => Incident::Pause(millis(world.rng.u64(..(TIMEOUT - millis(1100)).as_millis() as u64))),
            _ => Incident::Pause(2 * TIMEOUT),
        };
        match fault {
            Incident::Die => dead.push(rank),
            Incident::Pause(_) => paused.push(rank),
            _ => {}
        }
        is_only_deaths &= matches!(fault, Incident::Die);
        world.news_may_be_late = true;
        world.within(span, [rank], fault);
    }
    // A rank behind a firewall has to hear in time that it should dial, and a pause can hold that news up.
    world.ranks[firewall.1].may_be_lost |= has_firewall && !paused.is_empty();
    let leave_early = world.rng.u8(..=4);
    let leavers = Vec::from_iter((0..size).filter(|_| world.rng.u8(..4) < leave_early));
    world.within(span, leavers.clone(), Incident::Leave);

    world.run_for(span + PROMPTLY);
    if is_only_deaths {
        assert_all_know_of(&world, &dead);
    }
    world.run_for(IN_THE_END);
    assert_all_know_of(&world, &dead);
    assert_all_know_of(&world, &leavers);
    assert_members_agree(&world);

    world.within(span, 0..size, Incident::Leave);
    world.run_for(span + 2 * TIMEOUT_AT_THE_LATEST);
    assert_eq!(world.members().next(), None, "a rank cannot leave");
}

#[track_caller]
fn assert_all_know_of(world: &World, gone: &[usize]) {
    for rank in world.members().filter(|&rank| !world.ranks[rank].is_leaving) {
        for &other in gone {
            assert!(
                world.error_at(rank, other).is_some(),
                "rank {rank} does not know that rank {other} has gone"
            );
        }
    }
}

/// Members that have not given each other up have the same view, and have all that they sent each other.
fn assert_members_agree(world: &World) {
    let is_gone = |rank, other| world.error_at(rank, other).is_some();
    for rank in world.members() {
        for other in (0..world.ranks.len()).filter(|&other| !is_gone(rank, other)) {
            assert!(
                world.members().any(|member| member == other),
                "rank {rank} waits for rank {other} for ever"
            );
            assert!(world.undelivered.get(&(rank, other)).is_none_or(|&count| count == 0));
            for third in 0..world.ranks.len() {
                assert_eq!(
                    is_gone(rank, third),
                    is_gone(other, third),
                    "ranks {rank} and {other} on {third}"
                );
            }
        }
        for other in (0..world.ranks.len()).filter(|&other| !world.ranks[other].has_left) {
            let has_left = world.error_at(rank, other) == Some(Error::PeerLeft { rank: other });
            assert!(!has_left || world.ranks[other].is_leaving);
        }
    }
}

#[test]
fn small_jobs_keep_every_promise() {
    for_seeds(0..1000, run_job);
}

#[test]
#[ignore = "long: `make check-simulation` runs it"]
fn small_jobs_keep_every_promise_at_length() {
    for_seeds(0..50_000, run_job);
}
