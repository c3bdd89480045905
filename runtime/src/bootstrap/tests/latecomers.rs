//! Ranks that come to the rendezvous of a job that has formed.

use super::*;
use crate::Job;

fn job_at(venue: &Venue, secret: &str, guest_is_early: bool) -> [Job; 2] {
    let join = |rank| {
        if rank == 0 && guest_is_early {
            thread::sleep(Duration::from_millis(100));
        }
        Job::join_with(venue.settings(rank, 2).set("secret", secret)?)
    };
    thread::scope(|scope| {
        [0, 1].map(|rank| scope.spawn(move || join(rank))).map(|it| it.join().unwrap().unwrap())
    })
}

#[test]
fn a_late_or_restarted_rank_is_told_that_the_job_has_formed() {
    let venue = Venue::new();
    let job = job_at(&venue, "swordfish", false);
    let again = |rank| join(&Settings { timeout: Duration::from_millis(200), ..venue.settings(rank, 2) });
    // On a loaded machine, the time may be up before any answer has come.
    let told =
        |rank, words| eventually(|| again(rank).unwrap_err().to_string().contains(words).then_some(()));
    told(1, "has already formed, and takes no rank");
    told(0, "If rank 0 was restarted");
    thread::scope(|scope| job.iter().for_each(|rank| _ = scope.spawn(|| rank.barrier().unwrap())));
}

#[test]
fn a_job_that_lives_on_makes_way_for_the_next_whatever_its_secret() {
    let venue = Venue::new();
    let jobs = ["one", "one", "another"].map(|secret| job_at(&venue, secret, true));
    thread::scope(|scope| jobs.iter().flatten().for_each(|rank| _ = scope.spawn(|| rank.barrier().unwrap())));
}
