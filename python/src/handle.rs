//! `persica.Handle`: a region of some rank, or a slice of one.

use std::ops::Range;

use persica::Place;
use pyo3::prelude::*;

use crate::chain::{Block, Repeat, Side};
use crate::ownership::Shared;
use crate::region::Region;
use crate::{slicing, waiting};

#[pyclass(module = "persica", frozen)]
#[derive(Clone)]
pub struct Handle {
    pub handle: Shared<persica::Handle>,
    pub range: Range<usize>,
}

impl Handle {
    pub fn new(handle: persica::Handle) -> Self {
        Self { range: 0..handle.len(), handle: Shared::new(handle) }
    }

    pub fn place(&self) -> Place<'_> {
        self.handle.at(self.range.start)
    }

    pub fn whole(&self) -> PyResult<&persica::Handle> {
        slicing::require_whole(&self.range, self.handle.len(), "handle")?;
        Ok(&self.handle)
    }
}

#[pymethods]
impl Handle {
    fn __len__(&self) -> usize {
        self.range.len()
    }

    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self { handle: self.handle.clone(), range: slicing::slice(&self.range, key)? })
    }

    fn __repr__(&self) -> String {
        format!("<persica.Handle of {} bytes>", self.range.len())
    }

    #[pyo3(signature = (width, rows, planes=None))]
    fn block(&self, width: usize, rows: Repeat, planes: Option<Repeat>) -> PyResult<Block> {
        Block::new(Side::There(self.clone()), width, rows, planes)
    }

    fn path(&self, py: Python<'_>, region: &Region) -> PyResult<String> {
        let open = region.open()?;
        Ok(waiting::call(py, || self.handle.path(open.region()))?.to_string())
    }
}
