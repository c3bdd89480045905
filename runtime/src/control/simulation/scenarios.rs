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
fn a_dial_that_fails_only_once_loses_nobody() {
    for_seeds(0..100, |seed| {
        let mut world = World::started(13, seed);
        world.network.firewalls.insert((12, 11));
        world.at_once(12, Incident::SendTo(11));
        world.run_for(millis(80));
        world.network.firewalls.clear();
        world.run_for(PROMPTLY);
        assert_eq!(world.error_at(12, 11), None);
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

#[test]
fn a_death_is_seen_first_hand_on_its_host_whoever_tells_of_it_first() {
    for_seeds(0..100, |seed| {
        let mut world = all_linked(6, seed);
        world.at_once(1, Incident::Die);
        world.run_for(PROMPTLY);
        assert_eq!(world.ranks[0].seen_to_end, [1]);
    });
}

#[test]
fn the_death_of_a_whole_host_is_known_promptly_though_its_ranks_watched_each_other() {
    for_seeds(0..20, |seed| {
        let mut world = World::started(32, seed);
        world.within(millis(1), 8..16, Incident::Die);
        world.run_for(PROMPTLY);
        for lost in 8..16 {
            world.assert_all_have_lost(lost);
        }
    });
}

#[test]
fn a_paused_rank_does_not_hold_up_news_of_a_death() {
    for_seeds(0..20, |seed| {
        let mut world = World::started(16, seed);
        for rank in 0..16 {
            world.at_once(rank, Incident::SendTo((rank + 1) % 16));
        }
        world.run_for(PROMPTLY);
        world.at_once(8, Incident::Pause(TIMEOUT - millis(1100)));
        world.at_once(13, Incident::Die);
        world.at_once(3, Incident::Die);
        world.run_for(PROMPTLY);
        world.assert_all_have_lost(3);
        world.assert_all_have_lost(13);
    });
}

/// Ranks 1 and 7 are far apart in the tree, so their link has no heartbeats.
#[test]
fn a_link_that_dies_outside_the_tree_is_noticed_when_it_is_used() {
    for (cut, used) in [(1, Incident::SendTo(7)), (7, Incident::SendTo(7)), (7, Incident::WaitFor(7))] {
        for_seeds(0..20, |seed| {
            let mut world = all_linked(8, seed);
            world.at_once(cut, Incident::Cut(8 - cut));
            world.at_once(1, used);
            world.run_for(TIMEOUT_AT_THE_LATEST);
            world.assert_all_have_lost(7);
            assert!(world.ranks[7].has_failed);
        });
    }
}

#[test]
fn a_wait_for_a_stopped_rank_ends_at_the_timeout_though_its_neighbours_have_stopped_too() {
    for_seeds(0..20, |seed| {
        let mut world = all_linked(8, seed);
        world.within(millis(1), 4..8, Incident::Pause(10 * TIMEOUT));
        world.at_once(1, Incident::WaitFor(7));
        world.run_for(TIMEOUT_AT_THE_LATEST);
        assert!(matches!(world.error_at(1, 7), Some(Error::PeerLost { .. })));
    });
}

#[test]
fn the_end_of_a_dedicated_workers_link_is_a_loss_unless_there_is_a_better_reason() {
    for_seeds(0..20, |seed| {
        let mut world = all_linked(6, seed);
        world.at_once(0, Incident::FailExtraLink(1));
        world.at_once(0, Incident::FailExtraLink(4));
        world.at_once(1, Incident::Die);
        world.run_for(PROMPTLY);
        world.assert_all_have_lost(4);
        assert_eq!(world.ranks[0].seen_to_end, [1]);
    });
}

#[test]
fn idle_links_carry_nothing() {
    let mut world = all_linked(48, 0);
    let before = Vec::from_iter(world.ranks.iter().map(|process| process.sends));
    world.run_for(10 * millis(500));
    assert!(world.ranks.iter().zip(before).all(|(process, before)| process.sends - before <= 3 * 10));
}

#[test]
fn sends_for_leaving_grow_no_faster_than_the_links() {
    for size in [8, 32, 96] {
        // All together, and one by one.
        for span in [millis(1), millis(200 * size as u64)] {
            let mut world = all_linked(size, 0);
            let sends = |world: &World| world.ranks.iter().map(|process| process.sends).sum::<usize>();
            let before = sends(&world);
            world.within(span, 0..size, Incident::Leave);
            world.run_for(span + PROMPTLY);
            assert!(world.ranks.iter().all(|process| process.has_left));
            let for_each_link = (sends(&world) - before) as f64 / (size * (size - 1)) as f64;
            println!("NOTE {size} ranks within {span:?}: {for_each_link:.1} sends for each link");
            assert!(for_each_link < 6.0);
        }
    }
}
