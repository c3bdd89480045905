//! Limits on waits.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use persica::Wait;
use rustix::time::{ClockId, clock_gettime};

use crate::arguments::{Growing, Ranks, array, rank};
use crate::error::Result;

/// A timeout that never passes.
pub const PERSICA_FOREVER: u64 = 0xFFFF_FFFF_FFFF_FFFF;

/// Limits on a wait. Start from `persica_timeout`. Wherever a call takes limits, null means none. A thread's wait
/// during which the process is stopped goes on afterwards for about the time that it had left.
#[repr(C)]
pub struct persica_limits {
    /// `sizeof(persica_limits)`.
    pub size: usize,
    /// Gives up with `PERSICA_ERROR_TIMED_OUT` after this many nanoseconds, which may be `PERSICA_FOREVER`.
    pub timeout_ns: u64,
    /// Unless it is 0, also gives up when `CLOCK_MONOTONIC` reaches this many nanoseconds.
    pub deadline_ns: u64,
    /// The ranks that a signal is expected from, so that the loss of another does not end the wait. Null means
    /// all. Waits for anything but signals know their ranks, and ignore this.
    pub senders: *const c_int,
    /// How many `senders` there are.
    pub sender_count: usize,
}

// SAFETY: it is five words of numbers and pointers, with its size first.
unsafe impl Growing for persica_limits {
    const FIRST_SIZE: usize = 40;
}

/// The limits, checked.
pub(crate) struct Limits {
    timeout: Option<Duration>,
    deadline: Option<Instant>,
    senders: Option<Ranks>,
}

impl Limits {
    /// # Safety
    /// `limits` and its senders are as the header describes.
    unsafe fn read(limits: NonNull<persica_limits>) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        let (limits, _) = unsafe { persica_limits::read(limits) }?;
        // SAFETY: as above.
        let senders = unsafe { array(limits.senders, limits.sender_count, "senders") }?;
        let senders = senders.iter().map(|&sender| rank(sender)).collect::<Result<_>>()?;
        Ok(Self {
            timeout: (limits.timeout_ns != PERSICA_FOREVER).then(|| Duration::from_nanos(limits.timeout_ns)),
            deadline: (limits.deadline_ns != 0).then(|| instant(limits.deadline_ns)).flatten(),
            senders: (!limits.senders.is_null()).then_some(senders),
        })
    }

    /// For a wait that takes only a timeout.
    ///
    /// # Safety
    /// `limits` is null, or it and its senders are as the header describes.
    #[inline]
    pub(crate) unsafe fn timeout(limits: *const persica_limits) -> Result<Option<Duration>> {
        let Some(limits) = NonNull::new(limits.cast_mut()) else { return Ok(None) };
        // SAFETY: the caller's promise is passed on.
        let Self { timeout, deadline, .. } = unsafe { Self::read(limits) }?;
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        Ok(timeout.into_iter().chain(left).min())
    }

    /// For limits that are kept for later calls.
    ///
    /// # Safety
    /// As for [`timeout`](Self::timeout).
    pub(crate) unsafe fn set(limits: *const persica_limits, set: impl FnOnce(Wait<'_>)) -> Result {
        let set = |wait: Wait<'_>| {
            set(wait);
            Ok(())
        };
        // SAFETY: the caller's promise is passed on.
        unsafe { Self::with(limits, set) }
    }

    /// For a wait for signals.
    ///
    /// # Safety
    /// As for [`timeout`](Self::timeout).
    #[inline]
    pub(crate) unsafe fn with<T>(
        limits: *const persica_limits,
        body: impl FnOnce(Wait<'_>) -> persica::Result<T>,
    ) -> Result<T> {
        let Some(limits) = NonNull::new(limits.cast_mut()) else { return Ok(body(Wait::new())?) };
        // SAFETY: the caller's promise is passed on.
        let (limits, wait) = (unsafe { Self::read(limits) }?, Wait::new());
        let wait = limits.timeout.map_or(wait, |timeout| wait.timeout(timeout));
        let wait = limits.deadline.map_or(wait, |deadline| wait.deadline(deadline));
        Ok(body(limits.senders.as_deref().map_or(wait, |senders| wait.senders(senders)))?)
    }
}

/// A reading of `CLOCK_MONOTONIC`, unless it is too far off to tell from never.
fn instant(nanoseconds: u64) -> Option<Instant> {
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    Instant::now().checked_add(Duration::from_nanos(nanoseconds).saturating_sub(now))
}
