//! What a waiter does between two looks that have found no answer.

use std::time::{Duration, Instant};

use crate::base::settings::Waiting;

/// After so long without progress, other threads get the core whenever they want it.
pub(super) const SPIN_FOR: Duration = Duration::from_micros(100);

/// After so long, the progress thread is left to serve and the waiter sleeps. Waking takes some tens of microseconds.
const POLL_FOR: Duration = Duration::from_micros(400);

/// The same while waits that outlast that end soon after, and while a GPU is copying, which rings no alarm.
const POLL_FOR_IF_SHORT: Duration = Duration::from_millis(2);
const POLL_FOR_COPIES: Duration = Duration::from_millis(20);

/// Not every store rings the alarm, so a sleep lasts only this fraction of the wait so far, up to a limit.
const NAP_FRACTION: u32 = 8;
const LONGEST_NAP: Duration = Duration::from_millis(8);

/// What a look at the worker has found.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    Work,
    Nothing,
    /// The copier may be bound to this same core.
    Copies,
    /// Another thread has the lock.
    Busy,
}

#[derive(Debug, PartialEq)]
pub(super) enum Pause {
    None,
    Yield,
    FallAsleep,
}

#[derive(Clone, Copy)]
pub(super) struct Habits {
    pub(super) waiting: Waiting,
    /// Whether ranks outnumber cores.
    pub(super) crowded: bool,
    pub(super) are_waits_short: bool,
}

pub(super) struct Idleness {
    habits: Habits,
    last_work: Instant,
    /// That, or the latest alarm.
    last_news: Instant,
    last_yield: Instant,
}

impl Idleness {
    #[inline]
    pub(super) fn new(habits: Habits, now: Instant) -> Self {
        Self { habits, last_work: now, last_news: now, last_yield: now }
    }

    #[inline]
    pub(super) fn length(&self, now: Instant) -> Duration {
        now - self.last_work
    }

    /// For a waiter that is polling.
    #[inline]
    pub(super) fn pause(&mut self, found: Found, now: Instant) -> Pause {
        if found == Found::Work {
            (self.last_work, self.last_news) = (now, now);
            return Pause::None;
        }
        let Habits { waiting, crowded, are_waits_short } = self.habits;
        let poll_for = match waiting {
            Waiting::Spin => Duration::MAX,
            Waiting::Sleep => Duration::ZERO,
            Waiting::Auto if found == Found::Copies && !crowded => POLL_FOR_COPIES,
            Waiting::Auto if are_waits_short => POLL_FOR_IF_SHORT,
            Waiting::Auto => POLL_FOR,
        };
        if now - self.last_news > poll_for {
            return Pause::FallAsleep;
        }
        let since =
            if waiting == Waiting::Spin { self.last_yield.max(self.last_work) } else { self.last_work };
        if found == Found::Nothing && !crowded && now - since <= SPIN_FOR {
            return Pause::None;
        }
        self.last_yield = now;
        Pause::Yield
    }

    pub(super) fn nap(&self, now: Instant) -> Duration {
        (self.length(now) / NAP_FRACTION).min(LONGEST_NAP)
    }

    pub(super) fn hear_alarm(&mut self, now: Instant) {
        self.last_news = now;
    }

    /// For a wait that has ended: whether longer polling would have spared it a sleep. `None` if it needed neither.
    #[inline]
    pub(super) fn was_short(&self, now: Instant) -> Option<bool> {
        Some(self.length(now)).filter(|&length| length > POLL_FOR).map(|length| length < POLL_FOR_IF_SHORT)
    }
}

#[test]
fn a_waiter_polls_for_under_a_fifth_of_five_milliseconds_unless_waits_are_shorter() {
    let started = Instant::now();
    let at = |microseconds| started + Duration::from_micros(microseconds);
    let falls_asleep_at = |waiting, are_waits_short| {
        let mut idleness = Idleness::new(Habits { waiting, crowded: false, are_waits_short }, started);
        (1..100_000).find(|&time| idleness.pause(Found::Nothing, at(time)) == Pause::FallAsleep)
    };
    assert_eq!(falls_asleep_at(Waiting::Auto, false), Some(401));
    assert_eq!(falls_asleep_at(Waiting::Auto, true), Some(2001));
    assert_eq!(falls_asleep_at(Waiting::Sleep, true), Some(1));
    assert_eq!(falls_asleep_at(Waiting::Spin, false), None);

    let idleness =
        Idleness::new(Habits { waiting: Waiting::Auto, crowded: false, are_waits_short: true }, started);
    assert_eq!([100, 1000, 5000].map(|time| idleness.was_short(at(time))), [None, Some(true), Some(false)]);
}
