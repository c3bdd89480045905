//! `persica.Queue`.

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::handle::Handle;
use crate::ownership::Shared;
use crate::region::Region;
use crate::signals::{RemoteSignal, update};
use crate::{batch, pages, waiting};

#[pyclass(module = "persica", frozen)]
pub struct Queue(Shared<Mutex<persica::Queue>>);

impl Queue {
    pub fn new(queue: persica::Queue) -> Self {
        Self(Shared::new(Mutex::new(queue)))
    }

    fn post(
        &self,
        py: Python<'_>,
        post: impl FnOnce(&mut persica::Queue) -> persica::Result<()> + Send,
    ) -> PyResult<()> {
        waiting::call(py, || post(&mut self.0.lock()))
    }
}

#[pymethods]
impl Queue {
    fn put(&self, py: Python<'_>, pairs: &Bound<'_, PyAny>) -> PyResult<()> {
        let pairs = batch::pairs(pairs)?;
        self.post(py, |queue| {
            pairs.iter().try_for_each(|pair| queue.put(pair.here.span(), pair.there.place()))
        })
    }

    fn get(&self, py: Python<'_>, pairs: &Bound<'_, PyAny>) -> PyResult<()> {
        let pairs = batch::pairs(pairs)?;
        self.post(py, |queue| {
            pairs.iter().try_for_each(|pair| queue.get(pair.there.place(), pair.here.span()))
        })
    }

    fn put_pages(
        &self,
        py: Python<'_>,
        here: &Region,
        here_pages: &Bound<'_, PyAny>,
        there: &Handle,
        there_pages: &Bound<'_, PyAny>,
        page_len: usize,
    ) -> PyResult<()> {
        let (here, there) = (here.open_whole()?, there.whole()?);
        let (here_pages, there_pages) = (pages::numbers(here_pages)?, pages::numbers(there_pages)?);
        self.post(py, |queue| queue.put_pages(here.region(), &here_pages, there, &there_pages, page_len))
    }

    fn get_pages(
        &self,
        py: Python<'_>,
        here: &Region,
        here_pages: &Bound<'_, PyAny>,
        there: &Handle,
        there_pages: &Bound<'_, PyAny>,
        page_len: usize,
    ) -> PyResult<()> {
        let (here, there) = (here.open_whole()?, there.whole()?);
        let (here_pages, there_pages) = (pages::numbers(here_pages)?, pages::numbers(there_pages)?);
        self.post(py, |queue| queue.get_pages(there, &there_pages, here.region(), &here_pages, page_len))
    }

    #[pyo3(signature = (signal, *, add=None, set=None))]
    fn signal(
        &self,
        py: Python<'_>,
        signal: &RemoteSignal,
        add: Option<u64>,
        set: Option<u64>,
    ) -> PyResult<()> {
        let update = update(add, set)?;
        self.post(py, |queue| queue.signal(signal.place()?, update))
    }

    fn fence(&self, py: Python<'_>) {
        py.detach(|| self.0.lock().fence());
    }

    #[pyo3(signature = (timeout=None))]
    fn flush(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        waiting::wait(py, timeout, |slice| self.0.lock().flush_timeout(slice))
    }
}
