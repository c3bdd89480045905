//! `persica.Stream`.

use persica::Until;
use pyo3::prelude::*;

use crate::chain::Chain;
use crate::ownership::Shared;
use crate::signals::{RemoteSignal, Signals, update};
use crate::{batch, waiting};

#[pyclass(module = "persica", frozen)]
pub struct Stream {
    pub stream: Shared<persica::Stream>,
    pub gpu: usize,
}

#[pymethods]
impl Stream {
    #[getter]
    fn cuda_stream(&self) -> usize {
        self.stream.as_raw().addr()
    }

    fn put(&self, py: Python<'_>, pairs: &Bound<'_, PyAny>) -> PyResult<()> {
        let pairs = batch::pairs(pairs)?;
        waiting::call(py, || {
            pairs.iter().try_for_each(|pair| self.stream.put(pair.here.span(), pair.there.place()))
        })
    }

    fn get(&self, py: Python<'_>, pairs: &Bound<'_, PyAny>) -> PyResult<()> {
        let pairs = batch::pairs(pairs)?;
        waiting::call(py, || {
            pairs.iter().try_for_each(|pair| self.stream.get(pair.there.place(), pair.here.span()))
        })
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
        waiting::call(py, || self.stream.signal(signal.place()?, update))
    }

    fn start(&self, py: Python<'_>, chain: &Chain) -> PyResult<()> {
        waiting::call(py, || chain.chain.start_on(&self.stream))
    }

    #[pyo3(signature = (signals, at_least, index=0))]
    fn wait(&self, py: Python<'_>, signals: &Signals, at_least: u64, index: usize) -> PyResult<()> {
        waiting::call(py, || signals.0.get(index)?.wait_on(Until::AtLeast(at_least), &self.stream))
    }

    fn wait_next(&self, py: Python<'_>, signals: &Signals) -> PyResult<()> {
        waiting::call(py, || signals.0.wait_next_on(&self.stream))
    }

    fn fence(&self, py: Python<'_>) -> PyResult<()> {
        waiting::call(py, || self.stream.fence())
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        waiting::call(py, || self.stream.flush())
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        let stream = self.stream.clone();
        waiting::on_another_thread(py, move || stream.synchronize())
    }
}
