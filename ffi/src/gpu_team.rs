//! Collective calls on GPUs.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use persica::GpuTeam;

use crate::any_collective::{self, persica_collective};
use crate::arguments::{given, natural};
use crate::boundary::{call, create, destroy};
use crate::error::persica_status;
use crate::stream::persica_stream;
use crate::team::persica_team;

/// A team whose collective calls run on its members' GPUs: in stream order, in graphs, and from kernels.
///
/// All members make its calls in the same order, and one ends on a GPU before the next begins there. A stream that
/// fails breaks every team that has been used on it, for all members.
pub struct persica_gpu_team(pub(crate) GpuTeam);

/// Makes a team of the same members, each with its GPU of that CUDA ordinal. It may outlive `team`. Each member
/// allocates about `workspace_len` bytes there, or 64 MiB for 0, through which all data passes.
///
/// Order: collective on `team`. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_gpu_team_create(
    team: Option<&persica_team>,
    gpu: c_int,
    workspace_len: usize,
    gpu_team: Option<&mut MaybeUninit<*mut persica_gpu_team>>,
) -> persica_status {
    create(gpu_team, || {
        let len = (workspace_len != 0).then_some(workspace_len);
        Ok(persica_gpu_team(given(team, "team")?.0.on_gpu(natural(gpu, "GPU's ordinal")?, len)?))
    })
}

/// Enqueues a call as one launch, which waits within the stream's limits. Its buffers are in regions of the team's GPU,
/// and the elements of a reduction are aligned.
///
/// Order: collective on `team`, in stream order. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_gpu_team_enqueue(
    team: Option<&persica_gpu_team>,
    collective: *const persica_collective,
    stream: Option<&persica_stream>,
) -> persica_status {
    call(|| {
        let (team, stream) = (&given(team, "team")?.0, &given(stream, "stream")?.0);
        // SAFETY: the header's rule for pointers.
        Ok(team.enqueue(unsafe { any_collective::read(collective, (team.rank(), team.size())) }?, stream)?)
    })
}

/// Frees the team.
///
/// Order: its calls that have yet to run fail. Threads: alone on `team`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_gpu_team_destroy(team: Option<Box<persica_gpu_team>>) {
    destroy(team);
}
