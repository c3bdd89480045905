//! The passing of the worker's work between the program's threads and the progress thread.

use std::sync::Arc;

use crate::check::{holds, spawn};
use crate::shipped::handover::{Bell, Handover};
use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;

/// An eventfd: it stays rung until it is read.
#[derive(Default)]
struct Count(AtomicU64);

impl Bell for Count {
    fn ring(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// The worker is the number of jobs that wait in it.
type Progress = Handover<u32, Count>;

/// Does one job a turn, as `take_over` does, and returns where the progress thread would sleep with the bell silent.
fn help_until_asleep(progress: &Progress) {
    loop {
        let sleep = progress.run_in_background(|jobs| {
            let is_idle = *jobs == 0;
            *jobs = jobs.saturating_sub(1);
            is_idle.then_some(())
        });
        if sleep.is_some() && progress.bell.0.swap(0, Relaxed) == 0 {
            return;
        }
    }
}

fn submit(progress: &Progress) {
    *progress.enter() += 1;
}

/// A poll can leave work too, such as a reply that the pipe had no room for.
fn poll(progress: &Progress) {
    if let Some(mut jobs) = progress.try_drive() {
        *jobs += 1;
    }
}

fn leaves_no_work_behind(threads: [fn(&Progress); 2]) {
    let progress = Arc::new(Progress::new(0, Count::default()));
    let threads = threads.map(|work| spawn(&progress, work));
    help_until_asleep(&progress);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    if progress.bell.0.swap(0, Relaxed) > 0 {
        help_until_asleep(&progress);
    }
    assert_eq!(*progress.peek(), 0, "work is left behind a sleeping progress thread");
}

#[test]
fn no_work_is_left_behind_a_sleeping_progress_thread() {
    holds((|| leaves_no_work_behind([submit, poll]), None));
    holds((|| leaves_no_work_behind([submit, submit]), None));
    holds((|| leaves_no_work_behind([submit, |progress| drop(progress.peek())]), None));
}

#[test]
fn the_progress_thread_notices_threads_that_drive_at_once() {
    let model = || {
        let progress = Arc::new(Progress::new(0, Count::default()));
        let (before, other) = (progress.activity(), spawn(&progress, poll));
        poll(&progress);
        other.join().unwrap();
        assert_ne!(progress.activity(), before);
    };
    holds((model, None));
}
