//! Time for which the whole job is suspended counts against no limit.

use std::thread;
use std::time::Duration;

use persica::{Memory, Until, Update, Wait};
use rustix::process::{Signal, getpid, kill_process};

use super::support::A_WHILE;
use crate::case;
use crate::harness::{Case, Outcome, Rank};

pub const CASES: &[Case] = &[
    case!(a_suspended_job_goes_on_with_its_waits_and_dials)
        .ranks(&[4])
        .in_lab_at_least(4)
        .on(|path| path.is_one_of(&["shm", "tcp", "nic_strict_nic"]))
        .alone(),
    case!(a_suspended_job_goes_on_with_the_waits_of_its_streams)
        .ranks(&[3])
        .on(|path| path.name == "gpu_ipc")
        .alone(),
];

const LIMIT: Duration = Duration::from_secs(3);

/// Stops every rank for longer than the limit, while the others `work`. Rank 1 stops first and goes on last.
fn suspend_amid(rank: &Rank, work: impl FnOnce() -> Outcome) -> Outcome {
    rank.meet();
    rank.resume_after(rank.me, LIMIT + if rank.me == 1 { 4 * A_WHILE } else { A_WHILE });
    thread::scope(|scope| {
        if rank.me == 1 {
            rank.stop();
        } else {
            rank.hear(1, "stopped");
            scope.spawn(|| {
                thread::sleep(A_WHILE);
                kill_process(getpid(), Signal::STOP).expect("a signal to this process");
            });
        }
        work()
    })?;
    rank.meet();
    Ok(())
}

/// Rank 0 dials rank 1, rank 2 waits for its signal, and rank 3 for its part in a collective call.
fn a_suspended_job_goes_on_with_its_waits_and_dials(rank: &Rank) -> Outcome {
    let (job, limit) = (rank.join(&[("timeout", &LIMIT.as_secs().to_string())])?, Wait::new().timeout(LIMIT));
    let region = job.alloc(8, Memory::Host)?;
    let handles = rank.gather(&region.handle());
    job.limit_waits(limit);
    suspend_amid(rank, || {
        match rank.me {
            0 => drop(job.attach(&handles[1])?),
            1 => job.queue().signal(job.attach(&handles[2])?.at(0), Update::Set(1))?,
            2 => _ = region.signal(0)?.wait_with(Until::Equal(1), limit)?,
            _ => {}
        }
        Ok(job.world().barrier()?)
    })
}

/// Rank 0's stream waits for a signal in host memory, and rank 2's for one on its GPU.
fn a_suspended_job_goes_on_with_the_waits_of_its_streams(rank: &Rank) -> Outcome {
    let job = rank.job();
    let signals =
        job.signals_in(1, if rank.me == 0 { Memory::Host } else { Memory::Gpu(job.local_gpu()?) })?;
    let (mut stream, mut queue) = (job.stream()?, job.queue());
    stream.limit_waits(Wait::new().timeout(LIMIT))?;
    if rank.me != 1 {
        signals.get(0)?.wait_on(Until::Equal(1), &stream)?;
    }
    suspend_amid(rank, || {
        if rank.me == 1 {
            rank.others().try_for_each(|other| queue.signal(signals.on(other, 0)?, Update::Set(1)))?;
            queue.flush()?;
        }
        Ok(stream.synchronize()?)
    })
}
