//! The time against which kernels' waits are limited. It leaves out the spells for which the process was stopped.
//!
//! A GPU's own clock runs on meanwhile. The proxy has a turn about every millisecond, so it knows a spell by the gap.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::base::clock::LONGEST_SLEEP;

const REMEMBERED: usize = 64;

pub(super) struct Timeline {
    /// What deadlines count from.
    pub(super) epoch: Instant,
    last_turn: Instant,
    /// The end and the length of each of the latest spells.
    spells: VecDeque<(Instant, Duration)>,
}

impl Timeline {
    pub(super) fn new(epoch: Instant) -> Self {
        Self { epoch, last_turn: epoch, spells: VecDeque::new() }
    }

    #[inline]
    pub(super) fn count_turn(&mut self, now: Instant) {
        if now > self.last_turn + 2 * LONGEST_SLEEP {
            self.spells.truncate(REMEMBERED);
            self.spells.push_front((now, now - self.last_turn - LONGEST_SLEEP));
        }
        self.last_turn = self.last_turn.max(now);
    }

    /// How much longer a wait that has lasted `waited` may go on. Its limits are in nanoseconds, or `u64::MAX`.
    pub(super) fn time_left(&self, timeout: u64, deadline: u64, waited: Duration) -> Duration {
        let within = self.spells.iter().take_while(|&&(end, _)| self.last_turn - end < waited);
        let stopped: Duration = within.map(|&(_, len)| len).sum();
        let left = |limit: u64, spent: Duration| match limit {
            u64::MAX => Duration::MAX,
            limit => Duration::from_nanos(limit).saturating_sub(spent.saturating_sub(stopped)),
        };
        left(timeout, waited).min(left(deadline, self.last_turn - self.epoch))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_spells_within_a_wait_are_left_out_of_it() {
        let (epoch, seconds) = (Instant::now(), Duration::from_secs);
        let mut timeline = Timeline::new(epoch);
        for tenths in (0..=10).chain(111..=120).chain(221..=230) {
            timeline.count_turn(epoch + tenths * LONGEST_SLEEP);
        }
        let limit = 30_000_000_000;
        assert_eq!(timeline.time_left(limit, u64::MAX, seconds(23)), seconds(27));
        assert_eq!(timeline.time_left(limit, u64::MAX, seconds(11)), seconds(29));
        assert_eq!(timeline.time_left(u64::MAX, limit, seconds(11)), seconds(17));
        assert_eq!(timeline.time_left(u64::MAX, limit, Duration::ZERO), seconds(7));
    }
}
