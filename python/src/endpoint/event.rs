//! `persica.Message`, `Ended`, `Released` and `Lost`.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::keeper;
use super::peer::Peer;
use crate::errors::{exception, refuse};

#[pyclass(module = "persica", frozen, get_all)]
pub struct Message {
    peer: Py<Peer>,
    data: Py<PyBytes>,
}

#[pyclass(module = "persica", frozen, get_all)]
pub struct Ended {
    peer: Py<Peer>,
    request: u64,
    error: Option<Py<PyAny>>,
}

#[pyclass(module = "persica", frozen, get_all)]
pub struct Released {
    region: u64,
}

#[pyclass(module = "persica", frozen, get_all)]
pub struct Lost {
    peer: Py<Peer>,
    error: Option<Py<PyAny>>,
}

impl Message {
    pub fn new(py: Python<'_>, message: persica::PeerMessage) -> PyResult<Self> {
        Ok(Self {
            peer: Py::new(py, Peer::new(message.peer))?,
            data: PyBytes::new(py, &message.data).unbind(),
        })
    }
}

pub fn to_python(py: Python<'_>, event: persica::Event) -> PyResult<Py<PyAny>> {
    let error_of =
        |outcome: persica::Result<()>| outcome.err().map(|error| exception(error).into_value(py).into_any());
    match event {
        persica::Event::Message(message) => Message::new(py, message)?.into_py_any(py),
        persica::Event::Ended { peer, request, outcome, .. } => {
            Ended { peer: Py::new(py, Peer::new(peer))?, request, error: error_of(outcome) }.into_py_any(py)
        }
        persica::Event::Released { region, .. } => {
            keeper::let_go(py);
            Released { region }.into_py_any(py)
        }
        persica::Event::Lost { peer, .. } => {
            Lost { error: error_of(peer.check()), peer: Py::new(py, Peer::new(peer))? }.into_py_any(py)
        }
        other => Err(refuse(format!("Python has no name for {other:?}"))),
    }
}
