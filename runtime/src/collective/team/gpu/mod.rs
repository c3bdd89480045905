//! Teams whose calls run on their members' GPUs. `ffi/include/persica/teams.cuh` has the algorithm.

mod plan;
mod workspace;

use std::sync::Arc;

use self::plan::{Plain, Planned};
use self::workspace::Layout;
use super::{Collective, Kind, Team, TeamId};
use crate::api::runtime::Runtime;
use crate::control::teams::Call;
use crate::gpu::team::{CollectiveCall, TeamKernels};
use crate::{Error, Handle, Memory, Operator, Region, Result, Signals, Stream, twin};

/// A team whose collective calls run on its members' GPUs: in stream order, in graphs, and from kernels.
///
/// A call is one launch, which does its own arithmetic. Within a host no CPU has a part in it. Elements are combined
/// in the order of the members' ranks, so the results have the same bits everywhere and in every run.
///
/// All members make its calls in the same order, and one call ends on a GPU before the next begins there. A stream
/// that fails breaks every team that has been used on it, for all members. Dropping it fails its calls that have yet
/// to run.
pub struct GpuTeam {
    // First: a kernel that finds it alive uses all the others.
    workspace: Region,
    workspaces: Vec<Handle>,
    signals: Signals,
    layout: Layout,
    kernels: TeamKernels,
    id: TeamId,
    rank: usize,
    /// The job's ranks of the other members.
    others: Vec<usize>,
    gpu: usize,
    needs_proxy: bool,
}

impl Team {
    /// Collective: makes a team of the same members, each with its GPU of that CUDA ordinal. It may outlive this one.
    ///
    /// Each member connects to all others, and allocates about `workspace_len` bytes on its GPU, or else 64 MiB. All
    /// data passes through there, so a smaller one makes more rounds of a long call.
    pub fn on_gpu(&self, gpu: usize, workspace_len: Option<usize>) -> Result<GpuTeam> {
        self.agree((Kind::MakeGpuTeam, 0, 0))?;
        let (runtime, id) = (self.runtime(), self.next_child());
        let others =
            Vec::from_iter((0..self.size()).filter(|&it| it != self.rank).map(|it| self.members.at(it)));
        // Before any member can have made the team, and failed.
        runtime.progress.peek().with_teams(|teams| teams.add_partners(id, others.iter().copied()));
        self.make_gpu_team(id, others, gpu, workspace_len)
            .inspect_err(|_| runtime.progress.enter().forget_gpu_team(id))
    }

    fn make_gpu_team(
        &self,
        id: TeamId,
        others: Vec<usize>,
        gpu: usize,
        len: Option<usize>,
    ) -> Result<GpuTeam> {
        let (runtime, memory) = (self.runtime(), Memory::Gpu(gpu));
        let device =
            runtime.gpu(gpu).and_then(|device| Ok((device.team_kernels()?, device.multiprocessors())));
        let (kernels, multiprocessors) = self.on_all(device, "use its GPU")?;
        let is_one_host = others.iter().all(|&rank| runtime.directory.is_local(rank));
        let layout = Layout::agree(self, len, multiprocessors, is_one_host)?;
        let workspace =
            self.on_all(Region::allocate(runtime, layout.len(), memory), "allocate its workspace")?;
        let (workspaces, signals) =
            (self.exchange(&workspace)?, self.signals(layout.signal_count(), memory)?);
        let mut team = GpuTeam {
            workspace,
            workspaces,
            signals,
            layout,
            kernels,
            id,
            rank: self.rank,
            others,
            gpu,
            needs_proxy: false,
        };
        team.needs_proxy = self.on_all(team.describe_to_kernels(), "reach the other members")?;
        Ok(team)
    }

    /// Collective: `outcome`, unless another member's is an error. That one would otherwise be waited for.
    fn on_all<T>(&self, outcome: Result<T>, action: &str) -> Result<T> {
        let failed = self.allreduce_one(if outcome.is_err() { self.rank } else { usize::MAX }, Operator::Min);
        match (outcome?, self.job_rank(failed?)) {
            (_, Some(rank)) => {
                Err(Error::system("make a team on GPUs", format!("rank {rank} cannot {action}")))
            }
            (value, None) => Ok(value),
        }
    }
}

impl GpuTeam {
    /// This rank's number in the team.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.workspaces.len()
    }

    /// Collective: enqueues a call, which waits within the [stream's time limits](Stream::limit_waits). Later work on
    /// the stream sees its result.
    ///
    /// Its buffers are spans of this GPU's memory, and the elements of a reduction are aligned and have at most 64
    /// bits.
    pub fn enqueue(&self, collective: Collective<'_>, stream: &Stream) -> Result<()> {
        self.launch(collective, stream, Plain::IsOnHost)
    }

    /// For the Python package: like [`enqueue`](Self::enqueue), but a buffer that is not a span is GPU memory. It needs
    /// no region, since only this rank's kernel touches it.
    ///
    /// # Safety
    /// Such a buffer is made from a device pointer of this team's GPU, and is valid whenever the call runs.
    #[doc(hidden)]
    #[allow(unsafe_code)]
    pub unsafe fn enqueue_raw(&self, collective: Collective<'_>, stream: &Stream) -> Result<()> {
        self.launch(collective, stream, Plain::IsOnGpu)
    }

    fn launch(&self, mut collective: Collective<'_>, stream: &Stream, plain: Plain) -> Result<()> {
        let (kind, len, detail) = collective.check(self.runtime(), (self.rank, self.size()))?;
        let Planned { plan, lanes, buffer_ids, starts } =
            self.plan(&collective, Call { number: 0, kind, len, detail }, plain)?;
        let team = self.twin_on(stream, stream.plain_twin())?;
        let code = collective.reduction().map_or(0, |reduction| reduction.code);
        stream.enqueue_waiting(self.needs_proxy, |on, numbered| {
            let call = CollectiveCall { team, buffer_ids, code, numbered, plan };
            self.kernels.launch(on, lanes, &call, starts.as_deref())
        })
    }

    /// The twin with which kernels make its calls, as part of `stream`'s queue and within its present limits.
    pub fn twin(&self, stream: &Stream) -> Result<twin::Team> {
        self.twin_on(stream, stream.twin())
    }

    fn twin_on(&self, stream: &Stream, twin: twin::Stream) -> Result<twin::Team> {
        stream.check_job(self.runtime())?;
        stream.check()?;
        if stream.gpu() != self.gpu {
            let (ours, theirs) = (self.gpu, stream.gpu());
            return Err(Error::invalid(format!(
                "a stream of GPU {theirs} cannot make a call of a team on GPU {ours}"
            )));
        }
        let stream = self.runtime().progress.peek().twin_for_team(twin, self.id, &self.others)?;
        Ok(twin::Team { stream, id: self.workspace.twin(0).id, address: self.workspace.storage().address() })
    }

    fn runtime(&self) -> &Arc<Runtime> {
        self.workspace.runtime()
    }
}

impl Drop for GpuTeam {
    fn drop(&mut self) {
        let runtime = self.runtime();
        if runtime.is_inherited() {
            return;
        }
        // A member that finds the workspace gone stops waiting, so the last signals have to be there first.
        if self.needs_proxy {
            runtime.complete_all();
        }
        runtime.progress.enter().forget_gpu_team(self.id);
    }
}

impl std::fmt::Debug for GpuTeam {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("GpuTeam")
            .field("rank", &self.rank)
            .field("size", &self.size())
            .field("gpu", &self.gpu)
            .finish()
    }
}
