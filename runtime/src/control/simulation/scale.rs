//! A large job starts, loses one rank in a hundred, and leaves.

use super::{Incident, PROMPTLY, World, millis};

fn start_lose_and_leave(size: usize) {
    let mut world = World::new(size, 0);
    world.ranks_per_host = 8;
    world.within(millis(100), 0..size, Incident::Start);
    for rank in 0..size {
        world.at_once(rank, Incident::SendTo((rank + 1) % size));
    }
    world.run_for(millis(500));
    assert!(world.ranks.iter().all(|process| process.control.has_joined() == Some(Ok(()))));

    let victims = world.rng.choose_multiple(1..size, size / 100);
    world.within(millis(500), victims.clone(), Incident::Die);
    world.run_for(millis(500) + PROMPTLY);
    for &victim in &victims {
        world.assert_all_have_lost(victim);
    }

    let survivors = Vec::from_iter(world.members());
    assert_eq!(survivors.len(), size - victims.len());
    world.within(millis(100), survivors.clone(), Incident::Leave);
    world.run_for(PROMPTLY);
    assert!(survivors.iter().all(|&rank| world.ranks[rank].has_left));

    let mut bytes = Vec::from_iter(world.ranks.iter().map(|process| process.sent_bytes));
    let by_rank_0 = bytes[0];
    bytes.sort_unstable();
    let (median, most) = (bytes[size / 2], bytes[size - 1]);
    println!("NOTE bytes sent: {by_rank_0} by rank 0, {median} at the median and {most} at most");
    println!("NOTE {} dials, and at most {} links of a rank in the tree", world.dials, world.most_tree_links);
    assert!(by_rank_0 <= 10 * median);
}

#[test]
fn a_thousand_ranks_start_lose_some_and_leave() {
    start_lose_and_leave(1024);
}

#[test]
#[ignore = "long: `make check-simulation` runs it"]
fn sixteen_thousand_ranks_start_lose_some_and_leave() {
    start_lose_and_leave(16_384);
}
