//! What a team on GPUs shares with its kernels, as `ffi/include/persica/teams.cuh` has it, and their launching.

#![allow(unsafe_code)]

use std::sync::Arc;

use persica_kernel_shim::cuda::{self, Gpu, Kernel, Module};
use zerocopy::{Immutable, IntoBytes};

use super::layout::Numbered;
use crate::base::limits::MAX_VARYING_MEMBERS;
use crate::{Error, Result, twin};

/// The most blocks of a launch. Each is a lane, which talks only with the same lane of the other members.
pub(crate) const MAX_LANES: usize = 32;

/// Where the members follow the [`Workspace`], after the counts that kernels keep.
pub(crate) const MEMBERS_AT: usize = 512;

/// A slot is a piece, a header of this length, and another piece. Pieces are multiples of it.
pub(crate) const LINE: usize = 128;

/// These stand where a member's number would.
pub(crate) const EVERYONE: u32 = u32::MAX;
pub(crate) const NOBODY: u32 = u32::MAX - 1;

/// Stands for the step of blocks whose starts are listed.
pub(crate) const LISTED: u64 = u64::MAX;

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Workspace {
    pub(crate) me: u64,
    pub(crate) size: u64,
    pub(crate) longest_piece: u64,
    /// Offsets in the workspace.
    pub(crate) inbox: u64,
    pub(crate) outbox: u64,
    /// The address and the twin's id of this member's signals.
    pub(crate) signals: u64,
    pub(crate) signals_id: u64,
}

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Member {
    /// Both are 0 unless both are mapped.
    pub(crate) workspace: u64,
    pub(crate) signals: u64,
    pub(crate) workspace_id: u64,
    pub(crate) signals_id: u64,
    pub(crate) rank: u64,
    /// Not 0 if it is reached over a network, on which only adds keep their order for nothing.
    pub(crate) is_far: u64,
}

/// A buffer, as one block for each member.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Blocks {
    pub(crate) address: u64,
    pub(crate) len: u64,
    /// With 0, each block is the whole buffer.
    pub(crate) step: u64,
    /// For the kernel's own use.
    pub(crate) starts: u64,
    /// Whose block is used.
    pub(crate) only: u32,
    pub(crate) unused: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Plan {
    pub(crate) from: Blocks,
    pub(crate) into: Blocks,
    pub(crate) stamp: u64,
    /// The longest block, and how much of each a lane sends in a round.
    pub(crate) longest: u64,
    pub(crate) piece: u64,
    /// Whose pieces make this member's result: everyone's combined, or one member's. With nobody, they are only copied.
    pub(crate) source: u32,
    /// Who gets those results in a second phase. With nobody, they go straight to the output.
    pub(crate) gatherer: u32,
}

/// The parameter of `persica_collective`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct CollectiveCall {
    pub(crate) team: twin::Team,
    /// The twins of the input's and the output's regions, or 0.
    pub(crate) buffer_ids: [u64; 2],
    /// That of the reduction.
    pub(crate) code: u64,
    pub(crate) numbered: Numbered,
    pub(crate) plan: Plan,
}

/// Where each block starts, and the last one ends, in the input and in the output.
pub(crate) type Starts = [[u64; MAX_VARYING_MEMBERS + 1]; 2];

#[repr(C)]
struct VaryingCall(CollectiveCall, Starts);

#[derive(Clone)]
pub(crate) struct TeamKernels {
    even: Kernel,
    varying: Kernel,
}

impl TeamKernels {
    pub(super) fn load(gpu: &Arc<Gpu>) -> Result<Self> {
        let kernels = Module::load(gpu, include_str!("../../kernels/collectives.ptx")).and_then(|module| {
            Ok(Self {
                even: module.kernel(c"persica_collective")?,
                varying: module.kernel(c"persica_varying_collective")?,
            })
        });
        kernels.map_err(|error| Error::system("load the kernels of collective calls", error))
    }

    /// The plan's blocks lie in the regions that `call` names.
    pub(crate) fn launch(
        &self,
        on: &cuda::Stream,
        lanes: usize,
        call: &CollectiveCall,
        starts: Option<&Starts>,
    ) -> Result<()> {
        // A thread for 16 bytes of a piece, and enough for the staged copies that a waiting block carries out.
        let threads = (call.plan.piece / 16).next_power_of_two().clamp(128, 512) as u32;
        // SAFETY: those are the kernels' parameters. A kernel touches no memory before it has found its twin alive.
        let launched = unsafe {
            match starts {
                None => self.even.launch(on, lanes as u32, threads, call),
                Some(starts) => self.varying.launch(on, lanes as u32, threads, &VaryingCall(*call, *starts)),
            }
        };
        launched.map_err(|error| Error::system("enqueue a collective call on a CUDA stream", error))
    }
}
