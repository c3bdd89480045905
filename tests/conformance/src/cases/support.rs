//! Payloads and checks that cases have in common.

use std::time::{Duration, Instant};

use persica::{Job, Region, Until, Update};

use crate::harness::{Outcome, Rank, Shared};
use crate::paths::Path;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// How long something that must happen may take. It is under the default `PERSICA_TIMEOUT`, so a loss that
/// is seen in this time was not seen by silence.
pub const PATIENCE: Duration = Duration::from_secs(25);

/// How long something that must not happen is watched for.
pub const A_WHILE: Duration = Duration::from_millis(200);

/// All local paths, and those of the lab that differ most. Lab time is short.
pub fn main_paths(path: &Path) -> bool {
    path.is_local() || path.is_one_of(&["lab_strict_nic", "lab_tcp", "lab_gpu_dmabuf"])
}

/// One path for each transport, for cases in which the kind of memory plays no part.
pub fn each_transport(path: &Path) -> bool {
    path.is_one_of(&["shm", "tcp", "lab_strict_nic", "lab_tcp"]) || path.is_libfabric_on_host()
}

/// The main paths, and those on which one job mixes transports.
pub fn main_and_mixed_paths(path: &Path) -> bool {
    main_paths(path) || path.lab_ranks > Some(2)
}

/// Bytes that differ from those of any other sender or round, and from themselves shifted.
pub fn payload(sender: usize, round: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(((sender as u64) << 48) + round as u64).fill(&mut bytes);
    bytes
}

pub fn read(region: &Region, offset: usize, len: usize) -> Outcome<Vec<u8>> {
    let mut bytes = vec![0; len];
    region.read(offset, &mut bytes)?;
    Ok(bytes)
}

#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8]) {
    assert_eq!(found.len(), expected.len());
    if found != expected {
        let wrong: Vec<usize> = (0..found.len()).filter(|&at| found[at] != expected[at]).collect();
        let (first, last, count, len) = (wrong[0], wrong[wrong.len() - 1], wrong.len(), found.len());
        let (found, expected) = (found[first], expected[first]);
        panic!(
            "{count} of {len} bytes are wrong, from {first} to {last}; the first is {found}, not {expected}"
        );
    }
}

#[track_caller]
pub fn assert_holds(region: &Region, offset: usize, expected: &[u8]) {
    let Ok(found) = read(region, offset, expected.len());
    assert_same(&found, expected);
}

/// Collective: each rank puts `len` bytes to the next, with a signal, and gets as many from it.
pub fn assert_puts_and_gets_arrive(rank: &Rank, job: &Job, len: usize) -> Outcome {
    let (Shared { region, handles, signals }, mut queue) = (rank.share_in(job, 3 * len)?, job.queue());
    let (next, arrived) = (&handles[rank.next()], signals.on(rank.next(), 0)?);
    region.write(0, &payload(rank.me, 0, len))?;
    queue.put_signal(region.span(..len), next.at(len), arrived, Update::Set(1))?;
    signals.get(0)?.wait(Until::Equal(1))?;
    assert_holds(&region, len, &payload(rank.previous(), 0, len));
    job.barrier()?;
    queue.get(next.at(0), region.span(2 * len..))?;
    queue.flush()?;
    assert_holds(&region, 2 * len, &payload(rank.next(), 0, len));
    Ok(job.barrier()?)
}

/// How many warnings with that text this process has logged. Its output goes to a file.
pub fn warnings(text: &str) -> usize {
    let log = std::fs::read_to_string("/proc/self/fd/2").expect("this rank's output");
    log.lines().filter(|line| line.contains("WARN") && line.contains(text)).count()
}

/// Sleeps until `condition` holds, with no call that would drive progress.
#[track_caller]
pub fn sleep_until(mut condition: impl FnMut() -> Outcome<bool>) {
    let started = Instant::now();
    while matches!(condition(), Ok(false)) {
        assert!(started.elapsed() < PATIENCE, "it has not happened in {PATIENCE:?}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Runs a wait for a rank that has been killed, which may take two seconds anywhere but in the lab.
#[track_caller]
pub fn promptly<T>(rank: &Rank, wait: impl FnOnce() -> T) -> T {
    let (started, outcome) = (Instant::now(), wait());
    let took = started.elapsed();
    assert!(took < rank.scaled(Duration::from_secs(2), PATIENCE), "the loss was noticed after {took:?}");
    outcome
}

/// Repeats `work` until it fails, and returns the error.
#[track_caller]
pub fn repeat_until_error(mut work: impl FnMut() -> persica::Result<()>) -> persica::Result<()> {
    let started = Instant::now();
    loop {
        work()?;
        assert!(started.elapsed() < PATIENCE, "it still succeeds after {PATIENCE:?}");
    }
}

/// Checks that a result is an error that matches the pattern.
macro_rules! assert_fails {
    ($result:expr, $pattern:pat $(if $guard:expr)?) => {
        match $result {
            Err($pattern) $(if $guard)? => {}
            other => panic!("expected {}, found {other:?}", stringify!($pattern $(if $guard)?)),
        }
    };
}
pub(super) use assert_fails;

/// Collective: closes the mappings of all regions that any rank has dropped, and frees what that allows.
pub fn give_back_gpu_memory(job: &Job) -> Outcome {
    for _ in 0..2 {
        job.barrier()?;
        job.close_mappings();
    }
    Ok(())
}
