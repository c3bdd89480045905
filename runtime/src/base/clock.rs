//! The clock of time limits. It stands still while the process does, as when a scheduler suspends the whole job.
//!
//! Linux does not tell a process that it was stopped. So whoever waits with a limit reads this clock at least every
//! [`LONGEST_SLEEP`], and a much longer gap between any two readings counts as a short one.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, MutexGuard};

/// The longest that a thread may sleep while a time limit of its own runs.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// About 67 ms, so that 32 bits of ticks last for nine years.
const TICK: Duration = Duration::from_nanos(1 << 26);

/// The most that one gap counts for.
const LONGEST_GAP: u32 = 3;

/// The tick of the latest reading, and above it the ticks that were left out. They change together.
#[derive(Default)]
struct Gaps(AtomicU64);

impl Gaps {
    fn leave_out(&self, real_time: impl Fn() -> Duration) -> Duration {
        loop {
            // Loaded first, so that the gaps are never those of a later time.
            let state = self.0.load(Ordering::Acquire);
            let (latest, left_out, real) = (state as u32, (state >> 32) as u32, real_time());
            let tick = (real.as_nanos() / TICK.as_nanos()) as u32;
            let left_out = left_out + tick.saturating_sub(latest).saturating_sub(LONGEST_GAP);
            let next = u64::from(left_out) << 32 | u64::from(tick);
            if tick <= latest
                || self.0.compare_exchange(state, next, Ordering::Release, Ordering::Relaxed).is_ok()
            {
                return real.saturating_sub(TICK * left_out);
            }
        }
    }
}

/// A reading of the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instant(Duration);

impl Instant {
    pub(crate) fn now() -> Self {
        Self::read(std::time::Instant::now)
    }

    fn read(real_time: impl Fn() -> std::time::Instant) -> Self {
        static EPOCH: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
        static GAPS: Gaps = Gaps(AtomicU64::new(0));
        Self(GAPS.leave_out(|| real_time() - *EPOCH))
    }

    pub(crate) fn elapsed(self) -> Duration {
        Self::now() - self
    }

    pub(crate) fn saturating_duration_since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    /// How long a thread that waits until then may sleep now.
    pub(crate) fn next_nap(self) -> Duration {
        (self - Self::now()).min(LONGEST_SLEEP)
    }

    /// Waits until then, or until `is_pending` no longer holds.
    pub(crate) fn wait_while<T>(
        self,
        changed: &Condvar,
        guard: &mut MutexGuard<'_, T>,
        mut is_pending: impl FnMut(&mut T) -> bool,
    ) {
        while is_pending(guard) && Self::now() < self {
            changed.wait_for(guard, self.next_nap());
        }
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.saturating_duration_since(earlier)
    }
}

/// A time limit that has begun to run.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    started: Instant,
    pub(crate) limit: Duration,
}

impl Deadline {
    pub(crate) fn after(limit: Duration) -> Self {
        Self { started: Instant::now(), limit }
    }

    pub(crate) fn left(self) -> Duration {
        self.limit.saturating_sub(self.started.elapsed())
    }

    /// The same for a caller that has just read the system's clock. A stale reading can only give more time.
    pub(crate) fn left_at(self, now: std::time::Instant) -> Duration {
        self.limit.saturating_sub(Instant::read(|| now) - self.started)
    }

    pub(crate) fn has_passed(self) -> bool {
        self.left().is_zero()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_of_a_wait_counts_and_little_of_a_suspension() {
        let (gaps, hour) = (Gaps::default(), Duration::from_secs(3600));
        for naps in 0..1000 {
            assert_eq!(gaps.leave_out(|| naps * LONGEST_SLEEP), naps * LONGEST_SLEEP);
        }
        let resumed = gaps.leave_out(|| hour);
        assert!((999 * LONGEST_SLEEP..=1002 * LONGEST_SLEEP).contains(&resumed), "{resumed:?}");
        assert_eq!(gaps.leave_out(|| hour + LONGEST_SLEEP), resumed + LONGEST_SLEEP);
    }
}
