//! Turns a collective call into what its kernel does: which blocks go where, and in how many lanes and phases.

use super::super::collective::Shape;
use super::super::{Buffer, Collective};
use super::GpuTeam;
use crate::base::limits::MAX_VARYING_MEMBERS;
use crate::control::teams::Call;
use crate::gpu::team::{Blocks, EVERYONE, LINE, LISTED, NOBODY, Plan, Starts};
use crate::{Error, Result};

/// Up to so many bytes from one member, sending them all to everyone beats a second step.
const ONE_STEP: usize = 512 << 10;

/// What a block moves in about the time that a round's signals take. It is the least that is worth a further lane.
const BYTES_A_LANE: usize = 8 << 10;

/// Where a buffer lies that is not a span.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Plain {
    IsOnHost,
    IsOnGpu,
}

pub(super) struct Planned {
    pub(super) plan: Plan,
    pub(super) lanes: usize,
    pub(super) buffer_ids: [u64; 2],
    pub(super) starts: Option<Box<Starts>>,
}

impl Blocks {
    fn cut(self, step: usize) -> Self {
        Self { step: step as u64, ..self }
    }

    fn only(self, only: u32) -> Self {
        Self { only, ..self }
    }
}

impl GpuTeam {
    /// `collective` has been checked, and `call` is what that gave.
    pub(super) fn plan(&self, collective: &Collective<'_>, call: Call, plain: Plain) -> Result<Planned> {
        let (me, size, len) = (self.rank as u32, self.size(), call.len);
        let element_len = match collective.reduction() {
            Some(reduction) if reduction.is_custom() || reduction.element_len > size_of::<u64>() => {
                return Err(Error::invalid("a GPU combines only the built-in types of up to 64 bits"));
            }
            reduction => reduction.map_or(1, |reduction| reduction.element_len),
        };
        let (from, from_id) = self.locate(collective.from, element_len, plain)?;
        let (into, into_id) = self.locate(collective.into, element_len, plain)?;
        let stamp = call.stamp().0;
        let mut plan =
            Plan { from, into, stamp, longest: len as u64, piece: 0, source: NOBODY, gatherer: NOBODY };
        let is_one_step = size <= 2 || len.saturating_mul(size - 1) <= ONE_STEP;
        // Each member makes the result for one block, and in a second phase passes that on.
        let share_out = |plan: &mut Plan, gatherer| {
            let step = len.div_ceil(size).next_multiple_of(LINE);
            (plan.from, plan.into) = (plan.from.cut(step), plan.into.cut(step));
            (plan.longest, plan.gatherer) = (step as u64, gatherer);
        };
        let mut lists = [None, None];
        match &collective.shape {
            Shape::Barrier => {}
            &Shape::Broadcast { root } => {
                let root = root as u32;
                plan.from = from.only(if root == me { EVERYONE } else { NOBODY });
                if is_one_step {
                    plan.into = into.only(root);
                } else {
                    plan.source = root;
                    share_out(&mut plan, EVERYONE);
                }
            }
            Shape::Allreduce(_) | Shape::Reduce { .. } => {
                let gatherer =
                    if let Shape::Reduce { root, .. } = collective.shape { root as u32 } else { EVERYONE };
                plan.source = EVERYONE;
                if is_one_step { plan.from = from.only(gatherer) } else { share_out(&mut plan, gatherer) }
            }
            Shape::ReduceScatter(_, lens) => {
                (plan.from, plan.longest, plan.source) =
                    (from.cut(len / size), (len / size) as u64, EVERYONE);
                lists[0] = lens.as_deref();
            }
            Shape::Allgather(lens) => {
                (plan.into, plan.longest) = (into.cut(len / size), (len / size) as u64);
                lists[1] = lens.as_deref();
            }
            Shape::AllToAll(lens) => {
                (plan.from, plan.into, plan.longest) =
                    (from.cut(len / size), into.cut(len / size), (len / size) as u64);
                lists = lens.as_ref().map_or(lists, |lens| lens.each_ref().map(|lens| Some(&**lens)));
            }
        }
        let starts =
            lists.iter().any(Option::is_some).then(|| list_starts(&mut plan, lists, size)).transpose()?;
        let lanes = self.choose_lanes(&mut plan);
        Ok(Planned { plan, lanes, buffer_ids: [from_id, into_id], starts })
    }

    /// The whole buffer as every member's block, and the id of its region's twin.
    fn locate(&self, buffer: Buffer<'_>, element_len: usize, plain: Plain) -> Result<(Blocks, u64)> {
        let (address, len) = (buffer.address(), buffer.len() as u64);
        let blocks = Blocks { address, len, step: 0, starts: 0, only: EVERYONE, unused: 0 };
        match buffer {
            _ if len == 0 => Ok((blocks, 0)),
            Buffer::Region(span) if span.region.storage().gpu() == Some(self.gpu) => {
                if !address.is_multiple_of(element_len as u64) {
                    return Err(Error::Misaligned { offset: span.offset, len: element_len });
                }
                Ok((blocks, span.region.twin(0).id))
            }
            Buffer::Plain(_) if plain == Plain::IsOnGpu => match address as usize % element_len {
                0 => Ok((blocks, 0)),
                offset => Err(Error::Misaligned { offset, len: element_len }),
            },
            _ => Err(Error::invalid(format!("a call on GPU {} takes only spans of its memory", self.gpu))),
        }
    }

    /// Sets the length of a piece too. All members must come to the same choice.
    fn choose_lanes(&self, plan: &mut Plan) -> usize {
        let (most, longest_piece) = (self.layout.lanes, self.layout.longest_piece);
        // Then each member knows only its own lengths.
        if plan.from.step == LISTED && plan.into.step == LISTED {
            plan.piece = longest_piece.min(2 * BYTES_A_LANE) as u64;
            return most;
        }
        let longest = plan.longest as usize;
        let lanes = longest.div_ceil(BYTES_A_LANE.min(longest_piece)).clamp(1, most);
        plan.piece = longest.div_ceil(lanes).next_multiple_of(LINE).clamp(LINE, longest_piece) as u64;
        lanes
    }
}

fn list_starts(plan: &mut Plan, lists: [Option<&[usize]>; 2], size: usize) -> Result<Box<Starts>> {
    if size > MAX_VARYING_MEMBERS {
        let problem = format!(
            "a call with varying lengths on GPUs takes at most {MAX_VARYING_MEMBERS} members, not {size}"
        );
        return Err(Error::invalid(problem));
    }
    let mut starts = Box::new([[0; MAX_VARYING_MEMBERS + 1]; 2]);
    plan.longest = lists.iter().flatten().flat_map(|lens| lens.iter()).max().map_or(0, |&len| len as u64);
    for ((blocks, lens), starts) in [&mut plan.from, &mut plan.into].into_iter().zip(lists).zip(&mut *starts)
    {
        let Some(lens) = lens else { continue };
        blocks.step = LISTED;
        for (member, &len) in lens.iter().enumerate() {
            starts[member + 1] = starts[member] + len as u64;
        }
    }
    Ok(starts)
}
