//! Words that tell a rank that data has arrived, and waits for them.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use persica::{Signals, Until, Update};
use zerocopy::TryFromBytes;

use self::persica_until_kind::*;
use self::persica_update_kind::*;
use crate::arguments::{given, known, offer, rank_list};
use crate::boundary::{call, create, destroy};
use crate::error::{Result, persica_status};
use crate::job::persica_job;
use crate::limits::{Limits, persica_limits};
use crate::place::{persica_local, persica_remote};
use crate::region::persica_memory;

/// Some signals on every rank. Any aligned 64-bit word of a host region can serve as a signal too.
pub struct persica_signals(pub(crate) Signals);

/// The ways to change a signal.
#[derive(Clone, Copy, TryFromBytes)]
#[repr(i32)]
pub enum persica_update_kind {
    /// Stores the value.
    PERSICA_UPDATE_SET = 0,
    /// Adds the value, wrapping around. Additions from any ranks on any paths are atomic.
    PERSICA_UPDATE_ADD = 1,
}

/// What an operation does to a signal, from `persica_set` or `persica_add`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct persica_update {
    /// How it changes the signal.
    pub kind: MaybeUninit<persica_update_kind>,
    /// The operand.
    pub value: u64,
}

impl persica_update {
    #[inline]
    pub(crate) fn check(self) -> Result<Update> {
        Ok(match known(self.kind)? {
            PERSICA_UPDATE_SET => Update::Set(self.value),
            PERSICA_UPDATE_ADD => Update::Add(self.value),
        })
    }
}

/// The ways to compare a signal with a value, without sign.
#[derive(Clone, Copy, TryFromBytes)]
#[repr(i32)]
pub enum persica_until_kind {
    /// The signal is the value or more.
    PERSICA_UNTIL_AT_LEAST = 0,
    /// The signal is the value or less.
    PERSICA_UNTIL_AT_MOST = 1,
    /// The signal is the value.
    PERSICA_UNTIL_EQUAL = 2,
    /// The signal is any other value.
    PERSICA_UNTIL_NOT_EQUAL = 3,
}

/// What a wait wants of a signal, from `persica_at_least`, `persica_at_most`, `persica_equal` or
/// `persica_not_equal`.
#[repr(C)]
pub struct persica_until {
    /// How it compares.
    pub kind: MaybeUninit<persica_until_kind>,
    /// What it compares with.
    pub value: u64,
}

impl persica_until {
    #[inline]
    pub(crate) fn check(self) -> Result<Until> {
        Ok(match known(self.kind)? {
            PERSICA_UNTIL_AT_LEAST => Until::AtLeast(self.value),
            PERSICA_UNTIL_AT_MOST => Until::AtMost(self.value),
            PERSICA_UNTIL_EQUAL => Until::Equal(self.value),
            PERSICA_UNTIL_NOT_EQUAL => Until::NotEqual(self.value),
        })
    }
}

/// Makes `count` signals on this rank, all zero, and learns where the other ranks' are.
///
/// Order: collective. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_signals_create(
    job: Option<&persica_job>,
    count: usize,
    signals: Option<&mut MaybeUninit<*mut persica_signals>>,
) -> persica_status {
    create(signals, || Ok(persica_signals(given(job, "job")?.0.signals(count)?)))
}

/// Like `persica_signals_create`, in `memory`, which may differ among the ranks. Signals in GPU memory are for
/// waits on that GPU: other GPUs of the host and NICs update them, and kernels read them, with no CPU in between.
/// A thread can wait for one too, slowly. They take no atomics, and a set must not race with another rank's update.
///
/// Order: collective. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_signals_create_in(
    job: Option<&persica_job>,
    count: usize,
    memory: persica_memory,
    signals: Option<&mut MaybeUninit<*mut persica_signals>>,
) -> persica_status {
    create(signals, || Ok(persica_signals(given(job, "job")?.0.signals_in(count, memory.check()?)?)))
}

/// This rank's signal `index`, to wait on. The call that is given the place checks it.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_signals_get(signals: *const persica_signals, index: usize) -> persica_local {
    persica_local::in_signals(signals, index)
}

/// Signal `index` of `rank`, for a signal or an atomic. The call that is given the place checks it.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_signals_on(
    signals: *const persica_signals,
    rank: c_int,
    index: usize,
) -> persica_remote {
    persica_remote::in_signals(signals, rank, index)
}

/// Waits for the next round: the nth such wait returns once all this rank's signals are n or more, and gives
/// n unless `round` is null. Threads, streams and kernels share the count. A wait that fails does not count.
///
/// Order: as `persica_signal_wait`, for each signal. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_signals_wait_next(
    signals: Option<&persica_signals>,
    limits: *const persica_limits,
    round: Option<&mut MaybeUninit<u64>>,
) -> persica_status {
    call(|| {
        let signals = &given(signals, "signals")?.0;
        // SAFETY: the header's rule for pointers.
        offer(round, unsafe { Limits::with(limits, |wait| signals.wait_next_with(wait)) }?);
        Ok(())
    })
}

/// Retires this rank's signals, and frees its handles to the others'.
///
/// Order: as `persica_region_destroy`. Threads: alone on `signals`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_signals_destroy(signals: Option<Box<persica_signals>>) {
    destroy(signals);
}

/// Waits until a signal is as wanted, and gives its value unless `value` is null. It fails if a sender is
/// lost, or once all senders have left.
///
/// Order: afterwards, this thread sees every put that the signal's updates covered. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_signal_wait(
    signal: persica_local,
    until: persica_until,
    limits: *const persica_limits,
    value: Option<&mut MaybeUninit<u64>>,
) -> persica_status {
    call(|| {
        let (signal, until) = (signal.signal()?, until.check()?);
        // SAFETY: the header's rule for pointers.
        offer(value, unsafe { Limits::with(limits, |wait| signal.wait_with(until, wait)) }?);
        Ok(())
    })
}

/// Does any pending work once, and says whether a signal is as wanted. If so, it gives the value unless `value`
/// is null. If not, it fails when a wait would.
///
/// Order: if it is as wanted, as `persica_signal_wait`. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_signal_test(
    signal: persica_local,
    until: persica_until,
    done: Option<&mut MaybeUninit<bool>>,
    value: Option<&mut MaybeUninit<u64>>,
) -> persica_status {
    call(|| answer(done, value, || Ok(signal.signal()?.test(until.check()?)?)))
}

/// Like `persica_signal_test`, for a signal that is expected from the `count` ranks `senders`. The loss of another rank
/// is no error.
///
/// Order: if it is as wanted, as `persica_signal_wait`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_signal_test_from(
    signal: persica_local,
    until: persica_until,
    senders: *const c_int,
    count: usize,
    done: Option<&mut MaybeUninit<bool>>,
    value: Option<&mut MaybeUninit<u64>>,
) -> persica_status {
    // SAFETY: the header's rule for pointers.
    let senders = || unsafe { rank_list(senders, count) };
    call(|| answer(done, value, || Ok(signal.signal()?.test_from(until.check()?, &senders()?)?)))
}

fn answer(
    done: Option<&mut MaybeUninit<bool>>,
    value: Option<&mut MaybeUninit<u64>>,
    test: impl FnOnce() -> Result<Option<u64>>,
) -> Result {
    let done = given(done, "answer")?.write(false);
    if let Some(found) = test()? {
        *done = true;
        offer(value, found);
    }
    Ok(())
}

/// Gives a signal's value now.
///
/// Order: as `persica_signal_wait`, for the value given. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_signal_value(
    signal: persica_local,
    value: Option<&mut MaybeUninit<u64>>,
) -> persica_status {
    call(|| {
        given(value, "value")?.write(signal.signal()?.value());
        Ok(())
    })
}

/// Says whether a wait is over. It is called often, and under no lock. It does not throw or `longjmp`.
pub type persica_condition = Option<unsafe extern "C" fn(context: *mut c_void) -> bool>;

/// Like `persica_signal_wait`, until `condition` holds. It runs on this thread, and is passed `context`.
///
/// Order: as the loads that `condition` makes. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_job_wait_for(
    job: Option<&persica_job>,
    condition: persica_condition,
    context: *mut c_void,
    limits: *const persica_limits,
) -> persica_status {
    call(|| {
        let (job, condition) = (&given(job, "job")?.0, given(condition, "condition")?);
        // SAFETY: the context is the caller's own.
        let holds = || unsafe { condition(context) }.then_some(());
        // SAFETY: the header's rule for pointers.
        unsafe { Limits::with(limits, |wait| job.wait_for(wait, holds)) }
    })
}

/// Does any pending work once, for loops that poll memory. It fails if any rank is lost, or all others have left.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_job_poll(job: Option<&persica_job>) -> persica_status {
    call(|| Ok(given(job, "job")?.0.poll()?))
}

/// Like `persica_job_poll`, but fails only if one of the `count` ranks `senders` is lost, or all of them have left.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_job_poll_from(
    job: Option<&persica_job>,
    senders: *const c_int,
    count: usize,
) -> persica_status {
    // SAFETY: the header's rule for pointers.
    call(|| Ok(given(job, "job")?.0.poll_from(&unsafe { rank_list(senders, count) }?)?))
}
