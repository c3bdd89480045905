//! `persica.Job`.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Instant;

use persica_kernel_shim::cuda;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyTuple};

use crate::chain::Chain;
use crate::endpoint::Endpoint;
use crate::errors::{OrRaise, refuse};
use crate::handle::Handle;
use crate::ownership::{Closable, Shared};
use crate::queue::Queue;
use crate::region::{Region, memory};
use crate::signals::{RemoteSignal, Signals};
use crate::stream::Stream;
use crate::team::{Kind, Team};
use crate::tensor::{Access, Tensor};
use crate::{joining, settings, waiting};

#[pyclass(module = "persica", frozen)]
pub struct Job {
    job: Closable<persica::Job>,
    #[pyo3(get)]
    rank: usize,
    #[pyo3(get)]
    size: usize,
}

#[pymethods]
impl Job {
    #[new]
    #[pyo3(signature = (*, all_gather=None, **settings))]
    fn new(
        py: Python<'_>,
        all_gather: Option<&Bound<'_, PyAny>>,
        settings: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let settings = settings::from_keywords(settings)?;
        let job = match all_gather {
            Some(all_gather) => joining::join_by_all_gather(py, settings, all_gather.as_unbound())?,
            None => joining::join(py, settings)?,
        };
        Ok(Self { rank: job.rank(), size: job.size(), job: Closable::new("job", job) })
    }

    fn __repr__(&self) -> String {
        format!("<persica.Job, rank {} of {}>", self.rank, self.size)
    }

    fn local_gpu(&self, py: Python<'_>) -> PyResult<usize> {
        let job = self.job.get()?;
        waiting::call(py, || job.local_gpu())
    }

    #[pyo3(signature = (len, *, gpu=None))]
    fn alloc(&self, py: Python<'_>, len: usize, gpu: Option<usize>) -> PyResult<Region> {
        let job = self.job.get()?;
        waiting::call(py, || job.alloc(len, memory(gpu))).map(Region::allocated)
    }

    #[pyo3(signature = (tensor, *, read_only=false))]
    fn register(&self, py: Python<'_>, tensor: &Bound<'_, PyAny>, read_only: bool) -> PyResult<Region> {
        let job = self.job.get()?;
        let access = if read_only { Access::Read } else { Access::Write };
        let tensor = Tensor::hold(tensor, access)?;
        // SAFETY: the tensor keeps its memory in place, with that access, and outlives the region.
        let region = waiting::call(py, || unsafe {
            match access {
                Access::Read => job.register_read_only(tensor.start(), tensor.len, tensor.memory),
                Access::Write => job.register_raw(tensor.start(), tensor.len, tensor.memory),
            }
        })?;
        Ok(Region::registered(region, Arc::new(tensor), access))
    }

    #[pyo3(signature = (**settings))]
    fn endpoint(&self, py: Python<'_>, settings: Option<&Bound<'_, PyDict>>) -> PyResult<Endpoint> {
        let (job, settings) = (self.job.get()?, settings::from_keywords(settings)?);
        waiting::call(py, || job.endpoint(settings)).map(Shared::new).map(Endpoint)
    }

    fn attach(&self, py: Python<'_>, handle: PyBackedBytes) -> PyResult<Handle> {
        let job = self.job.get()?;
        waiting::on_another_thread(py, move || job.attach(&handle)).map(Handle::new)
    }

    fn exchange(&self, py: Python<'_>, region: &Region) -> PyResult<Vec<Handle>> {
        let (job, open) = (self.job.get()?, region.open_whole()?);
        Ok(waiting::collective(py, || job.exchange(open.region()))?.into_iter().map(Handle::new).collect())
    }

    #[pyo3(signature = (count=1, *, gpu=None))]
    fn signals(&self, py: Python<'_>, count: usize, gpu: Option<usize>) -> PyResult<Signals> {
        let job = self.job.get()?;
        Ok(Signals(Shared::new(waiting::collective(py, || job.signals_in(count, memory(gpu)))?)))
    }

    fn queue(&self, py: Python<'_>) -> PyResult<Queue> {
        let job = self.job.get()?;
        Ok(Queue::new(py.detach(|| job.queue())))
    }

    #[pyo3(signature = (*, put=None, get=None, signal=None))]
    fn chain(
        &self,
        py: Python<'_>,
        put: Option<&Bound<'_, PyAny>>,
        get: Option<&Bound<'_, PyAny>>,
        signal: Option<Vec<RemoteSignal>>,
    ) -> PyResult<Chain> {
        Chain::prepare(py, &*self.job.get()?, put, get, signal.unwrap_or_default())
    }

    #[pyo3(signature = (cuda_stream=None, *, gpu=None, timeout=None))]
    fn stream(
        &self,
        py: Python<'_>,
        cuda_stream: Option<usize>,
        gpu: Option<usize>,
        timeout: Option<f64>,
    ) -> PyResult<Stream> {
        let (job, limit) = (self.job.get()?, waiting::limit(timeout)?);
        if cuda_stream.is_some() && gpu.is_some() {
            return Err(refuse("a CUDA stream has its own GPU, so give cuda_stream or gpu, not both"));
        }
        waiting::call(py, || {
            let (mut stream, gpu) = match cuda_stream.map(std::ptr::with_exposed_provenance_mut::<c_void>) {
                // SAFETY: the caller vouches for the number, as with `torch.cuda.ExternalStream`.
                Some(raw) => unsafe {
                    let stream = job.stream_from_raw(raw)?;
                    (stream, if raw.is_null() { None } else { cuda::ordinal_of_stream(raw).ok().flatten() })
                },
                None => (gpu.map_or_else(|| job.stream(), |gpu| job.stream_on(gpu))?, gpu),
            };
            stream.limit_waits(limit)?;
            let gpu = gpu.map_or_else(|| job.local_gpu(), Ok)?;
            Ok(Stream { stream: Shared::new(stream), gpu })
        })
    }

    #[getter]
    fn world(&self) -> PyResult<Team> {
        Ok(Team(Kind::World(self.job.get()?)))
    }

    #[pyo3(signature = (ranks, tag=0))]
    fn team(&self, py: Python<'_>, ranks: Vec<usize>, tag: u64) -> PyResult<Team> {
        let job = self.job.get()?;
        Ok(Team(Kind::OnHost(Shared::new(waiting::call(py, || job.team(ranks, tag))?))))
    }

    #[pyo3(signature = (timeout=None))]
    fn barrier(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        let job = self.job.get()?;
        waiting::refuse_within_a_collective()?;
        let outcome = waiting::wait(py, timeout, |slice| {
            let started = Instant::now();
            match job.barrier_timeout(slice) {
                // Not the slice's end: another rank's limit has failed the job's calls for good.
                Err(error @ persica::Error::TimedOut { .. }) if started.elapsed() < slice / 2 => {
                    Ok(Err(error))
                }
                outcome => outcome.map(Ok),
            }
        });
        outcome?.or_raise()
    }

    fn close_mappings(&self, py: Python<'_>) -> PyResult<()> {
        let job = self.job.get()?;
        py.detach(|| job.close_mappings());
        Ok(())
    }

    fn close(&self) {
        self.job.close();
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close();
    }
}
