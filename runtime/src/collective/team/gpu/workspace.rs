//! The GPU memory of a team: a description for its kernels, an inbox, and an outbox for members that are not mapped.
//!
//! Each box has, for every lane, two sets of slots that are used in turn, with one slot for each member.

use zerocopy::IntoBytes;

use super::{GpuTeam, Team};
use crate::gpu::team::{LINE, MAX_LANES, MEMBERS_AT, Member, Workspace};
use crate::{Operator, Reduction, Result, Transport};

const USUAL_LEN: usize = 64 << 20;

/// Over a network each lane's round costs the proxy a request for every member, and fewer lanes fill a link.
const LANES_BETWEEN_HOSTS: usize = 8;

/// Lanes are given up before pieces get shorter than the first. Beyond the second, a round's signals cost nothing.
const SHORTEST_GOOD_PIECE: usize = 4 << 10;
const LONGEST_PIECE: usize = 256 << 10;

/// The same on all members.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    size: usize,
    pub(super) lanes: usize,
    pub(super) longest_piece: usize,
}

impl Layout {
    /// Collective: the largest that suits every member.
    pub(super) fn agree(
        team: &Team,
        len: Option<usize>,
        multiprocessors: usize,
        is_one_host: bool,
    ) -> Result<Self> {
        // Half of the GPU is left for the kernels that the lanes may be waiting for.
        let lanes = (multiprocessors / 2).clamp(1, if is_one_host { MAX_LANES } else { LANES_BETWEEN_HOSTS });
        let mut least = [len.unwrap_or(USUAL_LEN), lanes];
        team.allreduce_in_place(&mut least, Reduction::of::<usize>(Operator::Min))?;
        let ([len, lanes], size) = (least, team.size());
        // Two boxes, two sets, and two pieces in a slot.
        let all_lanes_pieces = len / (8 * size);
        let lanes = (all_lanes_pieces / SHORTEST_GOOD_PIECE).clamp(1, lanes);
        let longest_piece = (all_lanes_pieces / lanes / LINE * LINE).clamp(LINE, LONGEST_PIECE);
        Ok(Self { size, lanes, longest_piece })
    }

    fn inbox(self) -> usize {
        (MEMBERS_AT + self.size * size_of::<Member>()).next_multiple_of(LINE)
    }

    fn box_len(self) -> usize {
        self.lanes * 2 * self.size * (2 * self.longest_piece + LINE)
    }

    pub(super) fn len(self) -> usize {
        self.inbox() + 2 * self.box_len()
    }

    pub(super) fn signal_count(self) -> usize {
        self.lanes * self.size
    }
}

impl GpuTeam {
    /// Attaches the other members' memory, writes where it is, and says whether any is not mapped.
    pub(super) fn describe_to_kernels(&self) -> Result<bool> {
        let members = (0..self.size()).map(|member| self.describe(member)).collect::<Result<Vec<_>>>()?;
        let head = Workspace {
            me: self.rank as u64,
            size: self.size() as u64,
            longest_piece: self.layout.longest_piece as u64,
            inbox: self.layout.inbox() as u64,
            outbox: (self.layout.inbox() + self.layout.box_len()) as u64,
            signals: self.signals.region.storage().address(),
            signals_id: self.signals.twin().id,
        };
        self.workspace.write(0, head.as_bytes())?;
        self.workspace.write(MEMBERS_AT, members.as_bytes())?;
        Ok(members.iter().any(|member| member.workspace == 0))
    }

    fn describe(&self, member: usize) -> Result<Member> {
        let handles = [&self.workspaces[member], self.signals.on(member, 0)?.handle];
        let rank = handles[0].rank() as u64;
        if member == self.rank {
            return Ok(Member { workspace: self.workspace.storage().address(), rank, ..Member::default() });
        }
        let mapped = handles[0].as_gpu_ptr(self.gpu)?.zip(handles[1].as_gpu_ptr(self.gpu)?);
        let (workspace, signals) =
            mapped.map_or((0, 0), |(data, signals)| (data.addr() as u64, signals.addr() as u64));
        Ok(Member {
            workspace,
            signals,
            workspace_id: handles[0].at(0).twin()?.id,
            signals_id: handles[1].at(0).twin()?.id,
            rank,
            is_far: (handles[0].attachment()?.transport() != Transport::Shm).into(),
        })
    }
}
