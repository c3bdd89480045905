//! Joins a job. The runtime itself ends that wait at Ctrl-C.

use std::io;

use persica::{Job, Settings};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::errors::refuse;
use crate::waiting;

pub fn join(py: Python<'_>, settings: Settings) -> PyResult<Job> {
    let job = waiting::call(py, || Job::join_with(settings));
    job.or_else(|error| py.check_signals().and(Err(error)))
}

pub fn join_by_all_gather(py: Python<'_>, settings: Settings, all_gather: &Py<PyAny>) -> PyResult<Job> {
    let number = |name| settings.get(name).ok()??.parse::<usize>().ok();
    let (rank, size) =
        number("rank").zip(number("size")).ok_or_else(|| refuse("all_gather needs a rank and a size"))?;
    let mut raised = None;
    let job = waiting::call(py, || {
        Job::join_by_all_gather(settings, rank, size, |mine, all| {
            raised = Python::attach(|py| gather(all_gather.bind(py), mine, all)).err();
            if raised.is_some() { Err(io::Error::other("it raised an exception")) } else { Ok(()) }
        })
    });
    job.or_else(|error| py.check_signals().and(Err(raised.unwrap_or(error))))
}

fn gather(all_gather: &Bound<'_, PyAny>, mine: &[u8], all: &mut [u8]) -> PyResult<()> {
    let parts: Vec<PyBackedBytes> = all_gather.call1((PyBytes::new(all_gather.py(), mine),))?.extract()?;
    let size = all.len() / mine.len();
    if parts.len() != size || parts.iter().any(|part| part.len() != mine.len()) {
        return Err(refuse(format!("all_gather must return the bytes of each of the {size} ranks")));
    }
    for (place, part) in all.chunks_exact_mut(mine.len()).zip(parts) {
        place.copy_from_slice(&part);
    }
    Ok(())
}
