//! `persica.Signals`, and one signal of some rank.

use std::time::Duration;

use persica::{Place, Until, Update, Wait};
use pyo3::prelude::*;

use crate::errors::{OrRaise, refuse};
use crate::ownership::Shared;
use crate::waiting;

#[pyclass(module = "persica", frozen)]
pub struct Signals(pub Shared<persica::Signals>);

#[pyclass(module = "persica", frozen, from_py_object)]
#[derive(Clone)]
pub struct RemoteSignal {
    signals: Shared<persica::Signals>,
    rank: usize,
    index: usize,
}

impl RemoteSignal {
    pub fn place(&self) -> persica::Result<Place<'_>> {
        self.signals.on(self.rank, self.index)
    }
}

pub fn update(add: Option<u64>, set: Option<u64>) -> PyResult<Update> {
    match (add, set) {
        (add, None) => Ok(Update::Add(add.unwrap_or(1))),
        (None, Some(value)) => Ok(Update::Set(value)),
        (Some(_), Some(_)) => Err(refuse("a signal is added to or set, not both")),
    }
}

fn within(slice: Duration, senders: Option<&[usize]>) -> Wait<'_> {
    let wait = Wait::new().timeout(slice);
    senders.map_or(wait, |senders| wait.senders(senders))
}

#[pymethods]
impl Signals {
    #[pyo3(signature = (rank, index=0))]
    fn on(&self, rank: usize, index: usize) -> PyResult<RemoteSignal> {
        self.0.on(rank, index).or_raise()?;
        Ok(RemoteSignal { signals: self.0.clone(), rank, index })
    }

    #[pyo3(signature = (at_least, index=0, *, timeout=None, senders=None))]
    fn wait(
        &self,
        py: Python<'_>,
        at_least: u64,
        index: usize,
        timeout: Option<f64>,
        senders: Option<Vec<usize>>,
    ) -> PyResult<u64> {
        waiting::wait(py, timeout, |slice| {
            self.0.get(index)?.wait_with(Until::AtLeast(at_least), within(slice, senders.as_deref()))
        })
    }

    #[pyo3(signature = (*, timeout=None, senders=None))]
    fn wait_next(&self, py: Python<'_>, timeout: Option<f64>, senders: Option<Vec<usize>>) -> PyResult<u64> {
        waiting::wait(py, timeout, |slice| self.0.wait_next_with(within(slice, senders.as_deref())))
    }
}
