//! Calls that release the GIL. All but the first answer Ctrl-C, each for one kind of wait.

use std::cell::{Cell, RefCell};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use persica::Wait;
use pyo3::prelude::*;

use crate::errors::{OrRaise, TimedOut, refuse};

/// How long Ctrl-C may go unanswered. A wait polls at the start of each slice, which costs CPU.
const SLICE: Duration = Duration::from_millis(200);

/// Seconds, from Python. One too long to count is no limit.
pub fn duration(timeout: Option<f64>) -> PyResult<Option<Duration>> {
    match timeout {
        None => Ok(None),
        Some(seconds) if seconds >= 0.0 => Ok(Duration::try_from_secs_f64(seconds).ok()),
        Some(seconds) => Err(refuse(format!("a timeout is None, or 0 or more seconds, not {seconds}"))),
    }
}

pub fn limit(timeout: Option<f64>) -> PyResult<Wait<'static>> {
    Ok(duration(timeout)?.map_or(Wait::new(), |timeout| Wait::new().timeout(timeout)))
}

/// For a call that waits briefly, if at all.
pub fn call<T: Send>(py: Python<'_>, call: impl FnOnce() -> persica::Result<T> + Send) -> PyResult<T> {
    py.detach(call).or_raise()
}

/// For a wait that can be taken up again: `attempt` waits for the time given, and then gives `Error::TimedOut`.
pub fn wait<T: Send>(
    py: Python<'_>,
    timeout: Option<f64>,
    mut attempt: impl FnMut(Duration) -> persica::Result<T> + Send,
) -> PyResult<T> {
    let timeout = duration(timeout)?;
    let mut left = timeout.unwrap_or(Duration::MAX);
    loop {
        let slice = left.min(SLICE);
        let what = match py.detach(|| attempt(slice)) {
            Err(persica::Error::TimedOut { what, .. }) => what,
            outcome => return outcome.or_raise(),
        };
        py.check_signals()?;
        // Slices are counted rather than the clock read, since the runtime's limits pause with a stopped process.
        left -= slice;
        if let (Some(timeout), Duration::ZERO) = (timeout, left) {
            return Err(TimedOut::new_err(format!("gave up after {timeout:.1?} of waiting for {what}")));
        }
    }
}

thread_local! {
    static NEXT_CHECK: Cell<Option<Instant>> = const { Cell::new(None) };
    static IS_IN_A_COLLECTIVE: Cell<bool> = const { Cell::new(false) };
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// For collective calls, which cannot be taken up again. Ctrl-C fails the call for all members.
pub fn collective<T: Send>(py: Python<'_>, call: impl FnOnce() -> persica::Result<T> + Send) -> PyResult<T> {
    refuse_within_a_collective()?;
    NEXT_CHECK.set(None);
    IS_IN_A_COLLECTIVE.set(true);
    let outcome = py.detach(|| persica::Team::interruptibly(has_handler_raised, call));
    IS_IN_A_COLLECTIVE.set(false);
    RAISED.take().map_or_else(|| outcome.or_raise(), Err)
}

/// A signal handler runs within a collective call that waits, which holds its team's lock.
pub fn refuse_within_a_collective() -> PyResult<()> {
    if IS_IN_A_COLLECTIVE.get() {
        return Err(refuse(
            "a signal handler cannot make a collective call during another. Set a flag, and make the call afterwards",
        ));
    }
    Ok(())
}

fn has_handler_raised() -> bool {
    let now = Instant::now();
    let due = NEXT_CHECK.get();
    if due.is_some_and(|due| now < due) {
        return false;
    }
    NEXT_CHECK.set(Some(now + SLICE));
    let raised = due.and_then(|_| Python::try_attach(|py| py.check_signals().err())?);
    raised.map(|error| RAISED.set(Some(error))).is_some()
}

/// For a call that nothing can end early. After Ctrl-C it goes on in the background, and its result is dropped.
pub fn on_another_thread<T: Send + 'static>(
    py: Python<'_>,
    call: impl FnOnce() -> persica::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (sender, mut receiver) = mpsc::channel();
    let thread = std::thread::Builder::new().name("persica-python".into());
    thread
        .spawn(move || drop(sender.send(call())))
        .map_err(|error| refuse(format!("cannot start a thread: {error}")))?;
    loop {
        // A receiver is not `Sync`, so only an exclusive reference may leave the GIL behind.
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SLICE)) {
            Ok(outcome) => return outcome.or_raise(),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => return Err(refuse("a thread has ended with no answer")),
        }
    }
}
