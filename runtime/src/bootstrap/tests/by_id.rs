use std::sync::Barrier;

use parking_lot::Mutex;

use super::*;
use crate::Job;

fn patient() -> Settings {
    Settings { timeout: PATIENCE, ..Settings::default() }
}

/// Runs `join` for each rank, checks that the ranks can talk, and gives the job's number.
fn meet(size: usize, join: impl Fn(usize) -> Result<Job> + Sync) -> u64 {
    let run = |rank| {
        let job = join(rank).unwrap();
        assert_eq!((job.rank(), job.size()), (rank, size));
        job.barrier().unwrap();
        job.runtime.directory.job_id()
    };
    let numbers: Vec<_> = thread::scope(|scope| {
        let ranks: Vec<_> = (0..size).map(|rank| scope.spawn(move || run(rank))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    });
    assert_eq!(numbers, vec![numbers[0]; size]);
    numbers[0]
}

#[test]
fn two_ids_make_two_jobs_at_once() {
    let ids = [(); 2].map(|()| JobId::new().unwrap().to_bytes());
    let jobs = ids.map(|bytes| {
        thread::spawn(move || {
            meet(3, |rank| Job::join_by_id(patient(), &JobId::from_bytes(&bytes)?, rank, 3))
        })
    });
    let [first, second] = jobs.map(|job| job.join().unwrap());
    assert_ne!(first, second);
}

#[test]
fn an_id_wins_over_the_settings() {
    let (id, venue) = (JobId::new().unwrap(), Venue::new());
    let other_job = |rank: usize| venue.settings(5, 7).set("secret", &rank.to_string());
    meet(2, |rank| Job::join_by_id(other_job(rank)?, &id, rank, 2));
}

#[test]
fn ranks_meet_through_an_all_gather() {
    for size in [1, 3] {
        let (contributions, filled) = (Mutex::new(vec![Vec::new(); size]), Barrier::new(size));
        meet(size, |rank| {
            Job::join_by_all_gather(patient(), rank, size, |mine, all| {
                contributions.lock()[rank] = mine.to_vec();
                filled.wait();
                all.copy_from_slice(&contributions.lock().concat());
                Ok(())
            })
        });
    }
}

#[test]
fn an_all_gather_that_fails_or_gathers_nothing_is_an_error() {
    let failed = Job::join_by_all_gather(patient(), 0, 2, |_, _| Err(io::Error::other("MPI_ERR_COMM")));
    assert_mentions(failed.unwrap_err(), &["all-gather", "MPI_ERR_COMM"]);
    let idle = Job::join_by_all_gather(patient(), 1, 2, |_, _| Ok(()));
    assert_mentions(idle.unwrap_err(), &["nothing from rank 0"]);
}

#[test]
fn an_impossible_rank_or_size_is_refused() {
    let refusal = |rank, size| Job::join_by_all_gather(patient(), rank, size, |_, _| panic!()).unwrap_err();
    assert_mentions(refusal(2, 2), &["no rank 2"]);
    assert_mentions(refusal(0, 0), &["not 0"]);
    assert_mentions(refusal(0, usize::MAX), &["from 1 to 65536"]);
}

#[test]
fn a_rank_that_never_comes_is_named() {
    let hasty = Settings { timeout: Duration::from_millis(50), ..Settings::default() };
    let error = Job::join_by_id(hasty, &JobId::new().unwrap(), 0, 2).unwrap_err();
    assert_mentions(error, &["rank 1 did not arrive"]);
}
