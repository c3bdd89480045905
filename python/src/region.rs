//! `persica.Region`: a region, or a slice of one.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;

use persica::{Memory, Span};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};

use crate::chain::{Block, Repeat, Side};
use crate::element::Element;
use crate::errors::refuse;
use crate::ownership::{Closable, Shared};
use crate::tensor::{Access, Tensor, dlpack};
use crate::{slicing, waiting};

pub struct Registration {
    // Before the tensor, which has to outlive it.
    pub region: persica::Region,
    access: Access,
    tensor: Option<Arc<Tensor>>,
}

#[pyclass(module = "persica", frozen)]
#[derive(Clone)]
pub struct Region {
    registration: Arc<Closable<Registration>>,
    /// It is still wanted after the region is closed, for its event.
    id: u64,
    pub range: Range<usize>,
}

/// A region's slice for the length of a call, during which it cannot be closed.
pub struct OpenRegion {
    registration: Shared<Registration>,
    pub range: Range<usize>,
}

impl OpenRegion {
    pub fn region(&self) -> &persica::Region {
        &self.registration.region
    }

    pub fn span(&self) -> Span<'_> {
        self.region().span(self.range.clone())
    }

    pub fn element(&self) -> Element {
        self.registration.tensor.as_ref().map_or(Element::Other, |tensor| tensor.element)
    }

    fn start(&self) -> *mut u8 {
        self.region().as_ptr().wrapping_add(self.range.start)
    }

    fn is_read_only(&self) -> bool {
        self.registration.access == Access::Read
    }
}

pub fn memory(gpu: Option<usize>) -> Memory {
    gpu.map_or(Memory::Host, Memory::Gpu)
}

impl Region {
    pub fn allocated(region: persica::Region) -> Self {
        Self::new(Registration { region, access: Access::Write, tensor: None })
    }

    /// Keeps `tensor` until the drop of `region` has returned. Whoever needs it for longer keeps a clone.
    pub fn registered(region: persica::Region, tensor: Arc<Tensor>, access: Access) -> Self {
        Self::new(Registration { region, access, tensor: Some(tensor) })
    }

    fn new(registration: Registration) -> Self {
        let (id, range) = (registration.region.id(), 0..registration.region.len());
        Self { registration: Arc::new(Closable::new("region", registration)), id, range }
    }

    pub fn open(&self) -> PyResult<OpenRegion> {
        Ok(OpenRegion { registration: self.registration.get()?, range: self.range.clone() })
    }

    pub fn open_whole(&self) -> PyResult<OpenRegion> {
        let open = self.open()?;
        slicing::require_whole(&self.range, open.region().len(), "region")?;
        Ok(open)
    }
}

#[pymethods]
impl Region {
    fn __len__(&self) -> usize {
        self.range.len()
    }

    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self { range: slicing::slice(&self.range, key)?, ..self.clone() })
    }

    fn __repr__(&self) -> String {
        format!("<persica.Region of {} bytes>", self.range.len())
    }

    #[getter]
    fn gpu(&self) -> PyResult<Option<usize>> {
        Ok(if let Memory::Gpu(gpu) = self.open()?.region().memory() { Some(gpu) } else { None })
    }

    #[getter]
    fn id(&self) -> u64 {
        self.id
    }

    #[getter]
    fn address(&self) -> PyResult<usize> {
        Ok(self.open()?.start().addr())
    }

    fn handle<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.open_whole()?.region().handle()))
    }

    #[pyo3(signature = (width, rows, planes=None))]
    fn block(&self, width: usize, rows: Repeat, planes: Option<Repeat>) -> PyResult<Block> {
        Block::new(Side::Here(self.clone()), width, rows, planes)
    }

    fn read<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let open = self.open()?;
        PyBytes::new_with(py, open.range.len(), |into| {
            waiting::call(py, || open.region().read(open.range.start, into))
        })
    }

    fn write(&self, py: Python<'_>, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let open = self.open()?;
        let tensor = Tensor::borrow(data, Access::Read)?;
        if tensor.memory != Memory::Host || tensor.len > open.range.len() {
            return Err(refuse(format!(
                "the data must be on the host, and at most {} bytes",
                open.range.len()
            )));
        }
        // SAFETY: the tensor keeps that much host memory in place.
        let bytes = unsafe { std::slice::from_raw_parts(tensor.start(), tensor.len) };
        // The data may be a view of this very region.
        let overlaps = tensor.start().addr().abs_diff(open.start().addr()) < tensor.len;
        let copy = overlaps.then(|| bytes.to_vec());
        waiting::call(py, || open.region().write(open.range.start, copy.as_deref().unwrap_or(bytes)))
    }

    fn close(&self) {
        self.registration.close();
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close();
    }

    fn __dlpack_device__(&self) -> PyResult<(i32, i32)> {
        Ok(dlpack::device(self.open()?.region().memory()))
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        // A region belongs to no stream, so there is nothing for the consumer's to wait for.
        let _ = stream;
        let open = self.open()?;
        let memory = open.region().memory();
        if copy == Some(true) || dl_device.is_some_and(|device| device != dlpack::device(memory)) {
            return Err(PyBufferError::new_err("a region is lent only where it is, with no copy"));
        }
        let bytes = dlpack::Bytes {
            start: open.start(),
            len: open.range.len(),
            memory,
            is_read_only: open.is_read_only(),
            keeper: Box::new(open),
        };
        dlpack::lend(py, bytes, max_version)
    }

    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        // SAFETY: the view is Python's.
        unsafe { Lender::__getbuffer__(Bound::new(this.py(), Lender(this.get().open()?))?, view, flags) }
    }

    /// NumPy keeps the view only of an object that has this method.
    unsafe fn __releasebuffer__(&self, _view: *mut ffi::Py_buffer) {}
}

/// The object of a buffer, which keeps its region open. torch releases a view at once, and keeps only this.
#[pyclass(module = "persica", frozen)]
struct Lender(OpenRegion);

#[pymethods]
impl Lender {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let Self(open) = this.get();
        if open.region().memory() != Memory::Host {
            return Err(PyBufferError::new_err("a region on a GPU has no buffer. Use DLPack, or read()"));
        }
        let (len, read_only) = (isize::try_from(open.range.len())?, open.is_read_only().into());
        // SAFETY: Python gives a view to fill, which then holds the lender.
        match unsafe {
            ffi::PyBuffer_FillInfo(view, this.as_ptr(), open.start().cast(), len, read_only, flags)
        } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
