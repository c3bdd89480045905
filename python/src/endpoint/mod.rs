//! `persica.Endpoint`.

#![allow(unsafe_code)]

pub mod event;
mod keeper;
pub mod peer;
pub mod request;

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyTuple};

use self::event::Message;
use self::keeper::Keeper;
use self::peer::Peer;
use crate::ownership::Shared;
use crate::region::{Region, memory};
use crate::tensor::{Access, Tensor};
use crate::{settings, waiting};

#[pyclass(module = "persica", frozen)]
pub struct Endpoint(pub Shared<persica::Endpoint>);

#[pymethods]
impl Endpoint {
    #[new]
    #[pyo3(signature = (**settings))]
    fn new(py: Python<'_>, settings: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let settings = settings::from_keywords(settings)?;
        waiting::call(py, || persica::Endpoint::new(settings)).map(Shared::new).map(Self)
    }

    fn address(&self) -> Vec<u8> {
        self.0.address()
    }

    fn connect(&self, py: Python<'_>, address: PyBackedBytes) -> PyResult<Peer> {
        waiting::call(py, || self.0.connect(&address)).map(Peer::new)
    }

    fn local_gpu(&self, py: Python<'_>) -> PyResult<usize> {
        waiting::call(py, || self.0.local_gpu())
    }

    #[pyo3(signature = (len, *, gpu=None))]
    fn alloc(&self, py: Python<'_>, len: usize, gpu: Option<usize>) -> PyResult<Region> {
        waiting::call(py, || self.0.alloc(len, memory(gpu))).map(Region::allocated)
    }

    #[pyo3(signature = (tensor, *, read_only=false))]
    fn register(&self, py: Python<'_>, tensor: &Bound<'_, PyAny>, read_only: bool) -> PyResult<Region> {
        keeper::let_go(py);
        let access = if read_only { Access::Read } else { Access::Write };
        let tensor = Arc::new(Tensor::hold(tensor, access)?);
        // SAFETY: the tensor keeps its memory in place, with that access, and the region holds it until its release.
        let region = waiting::call(py, || unsafe {
            match access {
                Access::Read => self.0.register_read_only(tensor.start(), tensor.len, tensor.memory),
                Access::Write => self.0.register_raw(tensor.start(), tensor.len, tensor.memory),
            }
        })?;
        Ok(Region::registered(region.holding(Keeper::new(&tensor)), tensor, access))
    }

    #[pyo3(signature = (timeout=None))]
    fn receive(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Message> {
        Message::new(py, waiting::wait(py, timeout, |slice| self.0.receive(Some(slice)))?)
    }

    #[pyo3(signature = (timeout=None))]
    fn next_event(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        event::to_python(py, waiting::wait(py, timeout, |slice| self.0.next_event(Some(slice)))?)
    }

    fn events(&self, py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
        waiting::call(py, || self.0.events())?.into_iter().map(|event| event::to_python(py, event)).collect()
    }

    fn fileno(&self, py: Python<'_>) -> i32 {
        py.detach(|| self.0.as_fd().as_raw_fd())
    }

    fn __aiter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, PyAny>> {
        this.py().import("persica._asyncio")?.call_method1("events", (this,))
    }

    #[getter]
    fn closed(&self) -> bool {
        self.0.is_closed()
    }

    fn close(&self, py: Python<'_>) {
        // A tensor that a peer can still reach stays held.
        let _ = py.detach(|| self.0.close());
        keeper::let_go(py);
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) {
        self.close(py);
    }
}
