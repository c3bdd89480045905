//! Chooses between the ring and loans by timing both.
//!
//! A loan is one copy by one CPU, which also pins each page. The ring is two copies by two CPUs at once. Which is
//! faster depends on the size of the pages, on how near the CPUs are and on whether both are free, and all of that can
//! change.

use std::time::{Duration, Instant};

/// One way is timed for so many bytes. They are many rings' worth, since the first takes no wait.
const HEAT: usize = 4 << 20;

/// The slower way gets one heat in so many.
const RETRY_EVERY: u32 = 24;

#[derive(Default)]
pub(super) struct Contest {
    /// The ring's and the loans' time for a heat: the best of late, since a reader that pauses spoils some.
    times: [Option<Duration>; 2],
    uses_ring: bool,
    heats: u32,
    bytes: usize,
    elapsed: Duration,
    /// Since when bytes that could be lent have been waiting.
    waiting_since: Option<Instant>,
}

impl Contest {
    pub(super) fn favours_loans(&self) -> bool {
        !self.uses_ring
    }

    /// Counts a call that has sent `count` such bytes.
    pub(super) fn count(&mut self, now: Instant, count: usize, has_more: bool, is_in_a_loan: bool) {
        self.elapsed += self.waiting_since.map_or(Duration::ZERO, |since| now - since);
        self.waiting_since = has_more.then_some(now);
        self.bytes += count;
        if self.bytes >= HEAT && !is_in_a_loan {
            self.end_heat();
        }
    }

    fn end_heat(&mut self) {
        let time =
            std::mem::take(&mut self.elapsed).mul_f64(HEAT as f64 / std::mem::take(&mut self.bytes) as f64);
        let best = &mut self.times[usize::from(!self.uses_ring)];
        *best = Some(best.map_or(time, |best| time.min(best + best / 8)));
        self.heats = self.heats.wrapping_add(1);
        let [ring, loans] = self.times;
        // `None` is less than any time, so each gets a first heat.
        self.uses_ring = (ring < loans) != self.heats.is_multiple_of(RETRY_EVERY);
    }
}

#[test]
fn the_faster_way_gets_nearly_all_heats_and_a_change_is_noticed() {
    let (mut contest, mut now) = (Contest::default(), Instant::now());
    let mut share_of_loans = |[ring, loans]: [u64; 2]| {
        let heat = |_: &u32| {
            let is_loan = contest.favours_loans();
            now += Duration::from_secs(1);
            contest.count(now, 0, true, is_loan);
            now += Duration::from_micros(if is_loan { loans } else { ring });
            contest.count(now, HEAT, false, false);
            is_loan
        };
        (0..1000).filter(heat).count()
    };
    assert!((1..50).contains(&share_of_loans([100, 180])));
    assert!((900..1000).contains(&share_of_loans([300, 180])));
    assert!((1..100).contains(&share_of_loans([100, 180])));
}
