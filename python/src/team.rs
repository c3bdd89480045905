//! `persica.Team`: collective calls, made by this thread or enqueued on a stream.

#![allow(unsafe_code)]

use persica::{Collective, GpuTeam, Input, Memory, Output};
use pyo3::prelude::*;

use crate::element::{Element, reduction};
use crate::errors::refuse;
use crate::ownership::Shared;
use crate::region::{OpenRegion, Region};
use crate::stream::Stream;
use crate::tensor::{Access, Tensor};
use crate::waiting;

#[pyclass(module = "persica", frozen)]
pub struct Team(pub Kind);

pub enum Kind {
    World(Shared<persica::Job>),
    OnHost(Shared<persica::Team>),
    OnGpu { team: Shared<GpuTeam>, stream: Shared<persica::Stream>, gpu: usize },
}

/// The input or output of a call.
enum Data {
    Region(OpenRegion),
    Tensor(Tensor),
}

impl Data {
    fn element(&self) -> Element {
        match self {
            Self::Region(region) => region.element(),
            Self::Tensor(tensor) => tensor.element,
        }
    }

    fn input(&self) -> Input<'_> {
        match self {
            Self::Region(region) => region.span().into(),
            // SAFETY: the tensor keeps its memory in place, and `Team::data` has checked where that lies.
            Self::Tensor(tensor) => unsafe { Input::from_raw(tensor.start(), tensor.len) },
        }
    }

    fn output(&self) -> Output<'_> {
        match self {
            Self::Region(region) => region.span().into(),
            // SAFETY: as above, and a tensor that the call writes has been borrowed for writing.
            Self::Tensor(tensor) => unsafe { Output::from_raw(tensor.start(), tensor.len) },
        }
    }
}

impl Team {
    fn on_host(&self) -> PyResult<&persica::Team> {
        match &self.0 {
            Kind::World(job) => Ok(job.world()),
            Kind::OnHost(team) => Ok(team),
            Kind::OnGpu { .. } => {
                Err(refuse("a team on a GPU does not have this call. Use the one it was made from"))
            }
        }
    }

    fn data(&self, object: &Bound<'_, PyAny>, access: Access) -> PyResult<Data> {
        if let Ok(region) = object.cast::<Region>() {
            return Ok(Data::Region(region.get().open()?));
        }
        let tensor = Tensor::borrow(object, access)?;
        match self.0 {
            _ if tensor.len == 0 => {}
            Kind::OnGpu { gpu, .. } if tensor.memory != Memory::Gpu(gpu) => {
                return Err(refuse(format!("a team on GPU {gpu} takes only tensors of that GPU")));
            }
            Kind::World(_) | Kind::OnHost(_) if tensor.memory != Memory::Host => {
                return Err(refuse(
                    "the tensor is on a GPU. Use a team from on_gpu(), or register the tensor",
                ));
            }
            _ => {}
        }
        Ok(Data::Tensor(tensor))
    }

    fn both(&self, data: &Bound<'_, PyAny>, out: &Bound<'_, PyAny>) -> PyResult<(Data, Data)> {
        Ok((self.data(data, Access::Read)?, self.data(out, Access::Write)?))
    }

    /// A `Collective` is not `Send`, so it is made once the GIL is released.
    fn call<'a>(
        &self,
        py: Python<'_>,
        make: impl FnOnce() -> PyResult<Collective<'a>> + Send,
    ) -> PyResult<()> {
        waiting::collective(py, || {
            let collective = match make() {
                Ok(collective) => collective,
                Err(refusal) => return Ok(Err(refusal)),
            };
            match &self.0 {
                Kind::World(job) => job.world().call(collective),
                Kind::OnHost(team) => team.call(collective),
                // SAFETY: the tensors are of this GPU. As with any kernel, the caller keeps them until it has run.
                Kind::OnGpu { team, stream, .. } => unsafe { team.enqueue_raw(collective, stream) },
            }
            .map(Ok)
        })?
    }
}

#[pymethods]
impl Team {
    #[getter]
    fn rank(&self) -> usize {
        match &self.0 {
            Kind::World(job) => job.rank(),
            Kind::OnHost(team) => team.rank(),
            Kind::OnGpu { team, .. } => team.rank(),
        }
    }

    #[getter]
    fn size(&self) -> usize {
        match &self.0 {
            Kind::World(job) => job.size(),
            Kind::OnHost(team) => team.size(),
            Kind::OnGpu { team, .. } => team.size(),
        }
    }

    #[pyo3(signature = (stream, workspace_len=None))]
    fn on_gpu(&self, py: Python<'_>, stream: &Stream, workspace_len: Option<usize>) -> PyResult<Self> {
        let (team, gpu) = (self.on_host()?, stream.gpu);
        let team = waiting::collective(py, || team.on_gpu(gpu, workspace_len))?;
        Ok(Self(Kind::OnGpu { team: Shared::new(team), stream: stream.stream.clone(), gpu }))
    }

    fn limit_waits(&self, timeout: Option<f64>) -> PyResult<()> {
        self.on_host()?.limit_waits(waiting::limit(timeout)?);
        Ok(())
    }

    fn barrier(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, || Ok(Collective::barrier()))
    }

    fn broadcast(&self, py: Python<'_>, data: &Bound<'_, PyAny>, root: usize) -> PyResult<()> {
        let data = self.data(data, if root == self.rank() { Access::Read } else { Access::Write })?;
        self.call(py, || Ok(Collective::broadcast(root, data.output())))
    }

    #[pyo3(signature = (data, op="sum", *, dtype=None))]
    fn allreduce(
        &self,
        py: Python<'_>,
        data: &Bound<'_, PyAny>,
        op: &str,
        dtype: Option<&str>,
    ) -> PyResult<()> {
        let data = self.data(data, Access::Write)?;
        self.call(py, || {
            Ok(Collective::allreduce_in_place(data.output(), reduction(op, dtype, &[data.element()])?))
        })
    }

    #[pyo3(signature = (data, root, op="sum", *, dtype=None))]
    fn reduce(
        &self,
        py: Python<'_>,
        data: &Bound<'_, PyAny>,
        root: usize,
        op: &str,
        dtype: Option<&str>,
    ) -> PyResult<()> {
        let data = self.data(data, if root == self.rank() { Access::Write } else { Access::Read })?;
        self.call(py, || {
            Ok(Collective::reduce(
                root,
                data.input(),
                data.output(),
                reduction(op, dtype, &[data.element()])?,
            ))
        })
    }

    #[pyo3(signature = (data, out, op="sum", *, dtype=None, lens=None))]
    fn reduce_scatter(
        &self,
        py: Python<'_>,
        data: &Bound<'_, PyAny>,
        out: &Bound<'_, PyAny>,
        op: &str,
        dtype: Option<&str>,
        lens: Option<Vec<usize>>,
    ) -> PyResult<()> {
        let (data, out) = self.both(data, out)?;
        self.call(py, || {
            let reduction = reduction(op, dtype, &[data.element(), out.element()])?;
            Ok(match lens {
                None => Collective::reduce_scatter(data.input(), out.output(), reduction),
                Some(lens) => Collective::reduce_scatter_varying(data.input(), out.output(), lens, reduction),
            })
        })
    }

    #[pyo3(signature = (data, out, *, lens=None))]
    fn allgather(
        &self,
        py: Python<'_>,
        data: &Bound<'_, PyAny>,
        out: &Bound<'_, PyAny>,
        lens: Option<Vec<usize>>,
    ) -> PyResult<()> {
        let (data, out) = self.both(data, out)?;
        self.call(py, || match lens {
            None => Ok(Collective::allgather(data.input(), out.output())),
            Some(lens) => Ok(Collective::allgather_varying(data.input(), out.output(), lens)),
        })
    }

    #[pyo3(signature = (data, out, *, lens=None, out_lens=None))]
    fn all_to_all(
        &self,
        py: Python<'_>,
        data: &Bound<'_, PyAny>,
        out: &Bound<'_, PyAny>,
        lens: Option<Vec<usize>>,
        out_lens: Option<Vec<usize>>,
    ) -> PyResult<()> {
        let (data, out) = self.both(data, out)?;
        self.call(py, || match (lens, out_lens) {
            (None, None) => Ok(Collective::all_to_all(data.input(), out.output())),
            (Some(lens), Some(out_lens)) => {
                Ok(Collective::all_to_all_varying(data.input(), lens, out.output(), out_lens))
            }
            _ => Err(refuse("give both lens and out_lens, or neither")),
        })
    }
}
