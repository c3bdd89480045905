//! Tells a loop that does nothing but poll from a program that polls between pieces of work.
//!
//! Only the first keeps the progress thread away. The second would serve other ranks far less often than that does.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// Polls are a loop once they have come for so long, with no gap longer than this.
const LOOP_AFTER: Duration = Duration::from_micros(200);
const LONGEST_GAP: Duration = Duration::from_micros(100);

/// Nanoseconds from `epoch`. They are only hints, so relaxed.
pub(super) struct Polls {
    epoch: Instant,
    first: AtomicU64,
    latest: AtomicU64,
}

impl Polls {
    pub(super) fn new(epoch: Instant) -> Self {
        Self { epoch, first: AtomicU64::new(0), latest: AtomicU64::new(0) }
    }

    /// Counts a poll, and says whether it is one of a loop.
    pub(super) fn begin(&self, now: Instant) -> bool {
        let since = |word: &AtomicU64| {
            Duration::from_nanos(self.at(now).saturating_sub(word.load(Ordering::Relaxed)))
        };
        if since(&self.latest) > LONGEST_GAP {
            self.first.store(self.at(now), Ordering::Relaxed);
        }
        self.end(now);
        since(&self.first) >= LOOP_AFTER
    }

    /// The time that a poll itself takes is no gap.
    pub(super) fn end(&self, now: Instant) {
        self.latest.store(self.at(now), Ordering::Relaxed);
    }

    fn at(&self, now: Instant) -> u64 {
        (now - self.epoch).as_nanos() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Job, Memory, Settings, Until};

    #[test]
    fn only_polls_that_follow_each_other_closely_are_a_loop() {
        let epoch = Instant::now();
        let in_loop = |at: fn(u64) -> u64| {
            let polls = Polls::new(epoch);
            (0..1000).filter(|&poll| polls.begin(epoch + Duration::from_micros(at(poll)))).count()
        };
        assert_eq!(in_loop(|poll| poll * 10), 980);
        assert_eq!(in_loop(|poll| poll * 500), 0);
        assert_eq!(in_loop(|poll| poll / 10 * 500 + poll % 10), 0);
    }

    #[test]
    fn polls_between_pieces_of_work_leave_the_progress_thread_at_work() {
        let job = Job::join_with(Settings::default().set("size", "1").unwrap()).unwrap();
        let (region, ticket) = (job.alloc(8, Memory::Host).unwrap(), job.queue().ticket());
        let polls: [&dyn Fn(); 3] = [
            &|| job.poll().unwrap(),
            &|| assert_eq!(region.signal(0).unwrap().test(Until::Equal(1)), Ok(None)),
            &|| assert_eq!(ticket.test(), Ok(true)),
        ];
        let before = job.runtime.progress.activity();
        for poll in polls.iter().cycle().take(30) {
            std::thread::sleep(Duration::from_micros(500));
            poll();
        }
        assert_eq!(job.runtime.progress.activity(), before);
    }
}
