//! One fault at a time, each with the promise that it puts to the test.

use super::{Incident, PROMPTLY, TIMEOUT, TIMEOUT_AT_THE_LATEST, World, for_seeds, millis};
use crate::Error;

/// A job in which every pair has a link.
fn all_linked(size: usize, seed: u64) -> World {
    let mut world = World::started(size, seed);
    for peer in 0..size {
        world.within(millis(50), (0..size).filter(|&rank| rank != peer), Incident::SendTo(peer));
    }
    world.run_for(PROMPTLY);
    world
}

#[test]
fn every_rank_hears_promptly_of_a_death() {
    for_seeds(0..100, |seed| {
        let mut world = World::started(13, seed);
        let victim = world.rng.usize(..13);
        world.at_once(victim, Incident::Die);
        world.run_for(PROMPTLY);
        world.assert_all_have_lost(victim);
    });
}

#[test]
fn a_stopped_rank_is_lost_after_the_timeout_and_harms_nobody_when_it_wakes() {
    for_seeds(0..100, |seed| {
        let mut world = all_linked(6, seed);
        let victim = world.rng.usize(..6);
        world.at_once(victim, Incident::Pause(2 * TIMEOUT));
        world.run_for(TIMEOUT - millis(600));
        assert!(world.members().all(|rank| world.error_at(rank, victim).is_none()));
        world.run_for(TIMEOUT_AT_THE_LATEST - TIMEOUT + millis(600));
        world.assert_all_have_lost(victim);
        world.run_for(2 * TIMEOUT);
        assert!(world.ranks[victim].has_failed);
    });
}

/// Ranks 0 and 1 share a host, so rank 1 may have rank 0's GPU memory mapped. The world checks the rest.
#[test]
fn a_reset_elsewhere_is_not_taken_for_the_end_of_a_process() {
    for_seeds(0..100, |seed| {
        let mut world = all_linked(4, seed);
        world.at_once(1, Incident::Reset(2));
        world.run_for(PROMPTLY);
        assert!(world.error_at(0, 1).or(world.error_at(0, 2)).is_some());
    });
}

#[test]
fn a_failed_dial_that_is_reported_late_leaves_the_link_alone() {
    for_seeds(0..300, |seed| {
        let mut world = World::new(2, seed);
        world.network.firewalls.insert((0, 1));
        world.within(millis(1), 0..2, Incident::Start);
        world.run_for(2 * TIMEOUT);
        assert_eq!(world.error_at(0, 1).or(world.error_at(1, 0)), None);
    });
}

#[test]
fn the_tree_stays_narrow_when_every_other_rank_leaves() {
    let mut world = World::started(128, 0);
    for rank in (2..128).step_by(2) {
        world.at_once(rank, Incident::Leave);
        world.run_for(millis(100));
    }
    world.run_for(PROMPTLY);
    assert!(world.members().all(|rank| world.error_at(rank, 126) == Some(Error::PeerLeft { rank: 126 })));
}
