//! The runtime's errors as the exceptions of `persica/_errors.py`.

use pyo3::prelude::*;

pyo3::import_exception!(persica._errors, Busy);
pyo3::import_exception!(persica._errors, Cancelled);
pyo3::import_exception!(persica._errors, Error);
pyo3::import_exception!(persica._errors, PeerLost);
pyo3::import_exception!(persica._errors, TimedOut);

pub fn exception(error: persica::Error) -> PyErr {
    let message = error.to_string();
    let mut cause = &error;
    while let persica::Error::BadEntry { cause: inner, .. } = cause {
        cause = inner;
    }
    match *cause {
        // A rank whose program raises leaves in good order, and is gone all the same.
        persica::Error::PeerLost { rank, .. } | persica::Error::PeerLeft { rank, .. } => {
            // An endpoint's peer has a number above any rank.
            PeerLost::new_err((message, u32::try_from(rank).ok()))
        }
        persica::Error::TimedOut { .. } => TimedOut::new_err(message),
        persica::Error::Busy { .. } => Busy::new_err(message),
        persica::Error::Cancelled { .. } => Cancelled::new_err(message),
        _ => Error::new_err(message),
    }
}

/// A refusal by the bindings themselves.
pub fn refuse(problem: impl Into<String>) -> PyErr {
    Error::new_err(problem.into())
}

/// A refusal because of another library's exception. One such as `KeyboardInterrupt` is left as it is.
pub fn refuse_because(py: Python<'_>, action: &str, cause: PyErr) -> PyErr {
    if !cause.is_instance_of::<pyo3::exceptions::PyException>(py) {
        return cause;
    }
    let error = refuse(format!("cannot {action}: {}", cause.value(py)));
    error.set_cause(py, Some(cause));
    error
}

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for persica::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}
