//! What `--baseline` times beside a benchmark on GPU memory.

mod copy;
mod through_host;

use std::sync::Arc;

use clap::ValueEnum;
use persica::{Job, Mechanism, Memory, Path, Region, Transport};
use persica_kernel_shim::cuda::{Gpu, PinnedMemory};

use self::copy::DriverCopy;
use self::through_host::HaloThroughHost;
use crate::benchmarks::{Benchmark, Test};
use crate::placement::Placement;
use crate::plan::{Op, Origin, Plan};
use crate::team::Team;
use crate::{Result, cuda_failed};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Baseline {
    /// The driver's copy within one GPU, which bounds CUDA IPC.
    DeviceCopy,
    /// The driver's copy to pinned memory, which bounds staging on one host.
    PinnedCopy,
    /// The same benchmark from the host on host memory, which bounds any path over a network.
    HostMemory,
    /// A halo exchange as it is written for a library that knows no GPU.
    ThroughHost,
}

impl Baseline {
    /// Collective: the one that suits rank 0's `path`.
    pub(crate) fn choose(team: &Team, test: Test, path: &Path) -> Result<Self> {
        let on_rank_0 = |holds| team.any(team.leads() && holds);
        Ok(if test == Test::Halo {
            Self::ThroughHost
        } else if on_rank_0(path.transport != Transport::Shm)? {
            Self::HostMemory
        } else if on_rank_0(path.mechanism == Mechanism::Staged)? {
            Self::PinnedCopy
        } else {
            Self::DeviceCopy
        })
    }

    /// Collective.
    pub(crate) fn set_up<'a>(
        self,
        team: &Team<'a>,
        plan: &Plan,
        op: Op,
        size: usize,
    ) -> Result<Box<dyn Benchmark + 'a>> {
        Ok(match self {
            Self::DeviceCopy | Self::PinnedCopy => {
                Box::new(DriverCopy::new(team, size, self == Self::PinnedCopy)?)
            }
            Self::ThroughHost => Box::new(HaloThroughHost::new(team.job, size)?),
            Self::HostMemory => {
                let mut plan = plan.clone();
                plan.memory = Placement::HOST;
                plan.from = Origin::Host;
                plan.test.set_up(team, &plan, op, size)?
            }
        })
    }
}

/// A host region that the GPU's copy engines reach, and the memory under it.
///
/// # Safety
/// The region is dropped before the memory.
#[allow(unsafe_code)]
unsafe fn pinned_region(job: &Job, gpu: &Arc<Gpu>, len: usize) -> Result<(Region, PinnedMemory)> {
    let memory = PinnedMemory::new(gpu, len).map_err(cuda_failed)?;
    // SAFETY: the bytes are host memory, to which there is no reference. The caller keeps them long enough.
    let region = unsafe { job.register_raw(memory.window().as_ptr(), len, Memory::Host) }?;
    Ok((region, memory))
}

fn address(region: &Region, offset: usize) -> u64 {
    (region.as_ptr().expose_provenance() + offset) as u64
}
