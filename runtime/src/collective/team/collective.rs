//! A collective call as a value, and the checks of its arguments.

use std::borrow::Cow;
use std::sync::Arc;

use super::algorithms::Blocks;
use super::{Buffer, Kind};
use crate::api::runtime::Runtime;
use crate::{Error, Input, Output, Reduction, Result};

/// One member's part in a collective call, with its arguments.
///
/// [`Team::call`](crate::Team::call) makes it, [`Team::overlap`](crate::Team::overlap) makes it beside other work, and
/// [`GpuTeam::enqueue`](crate::GpuTeam::enqueue) in stream order. Unless it says otherwise, its input and its output do
/// not overlap.
///
/// ```
/// use persica::{Collective, Job, Operator, Reduction};
///
/// let job = Job::join()?;
/// let (terms, mut share) = (vec![1.0; 2 * job.size()], [0.0; 2]);
/// job.world().call(Collective::reduce_scatter(&terms, &mut share, Reduction::of::<f64>(Operator::Sum)))?;
/// assert_eq!(share, [job.size() as f64; 2]);
/// # Ok::<(), persica::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a collective does nothing until a team is given it"]
pub struct Collective<'a> {
    pub(super) shape: Shape<'a>,
    pub(super) from: Buffer<'a>,
    pub(super) into: Buffer<'a>,
}

/// The bytes of each member's part.
pub(super) type Lens<'a> = Cow<'a, [usize]>;

/// With no lengths, all parts have the same.
#[derive(Debug)]
pub(super) enum Shape<'a> {
    Barrier,
    Broadcast {
        root: usize,
    },
    Allreduce(Reduction<'a>),
    Reduce {
        root: usize,
        reduction: Reduction<'a>,
    },
    ReduceScatter(Reduction<'a>, Option<Lens<'a>>),
    Allgather(Option<Lens<'a>>),
    /// With those of the input and of the output.
    AllToAll(Option<[Lens<'a>; 2]>),
}

impl<'a> Collective<'a> {
    #[inline]
    fn new(shape: Shape<'a>, from: impl Into<Input<'a>>, into: impl Into<Output<'a>>) -> Self {
        Self { shape, from: from.into().0, into: into.into().0 }
    }

    /// Ends once every member has come to it. It completes no operation.
    #[inline]
    pub fn barrier() -> Self {
        Self { shape: Shape::Barrier, from: Buffer::empty(), into: Buffer::empty() }
    }

    /// Copies the `data` of member `root`, which is only read, to that of all others.
    #[inline]
    pub fn broadcast(root: usize, data: impl Into<Output<'a>>) -> Self {
        let Output(data) = data.into();
        Self { shape: Shape::Broadcast { root }, from: data, into: data }
    }

    /// Sets each element of `into` to the combination of that element of all members' `from`. The two may be the same.
    #[inline]
    pub fn allreduce(
        from: impl Into<Input<'a>>,
        into: impl Into<Output<'a>>,
        reduction: Reduction<'a>,
    ) -> Self {
        Self::new(Shape::Allreduce(reduction), from, into)
    }

    /// An [`allreduce`](Self::allreduce) whose result replaces its input.
    #[inline]
    pub fn allreduce_in_place(data: impl Into<Output<'a>>, reduction: Reduction<'a>) -> Self {
        let Output(data) = data.into();
        Self { shape: Shape::Allreduce(reduction), from: data, into: data }
    }

    /// An [`allreduce`](Self::allreduce) whose result only member `root` gets. The others' `into` is ignored.
    #[inline]
    pub fn reduce(
        root: usize,
        from: impl Into<Input<'a>>,
        into: impl Into<Output<'a>>,
        reduction: Reduction<'a>,
    ) -> Self {
        Self::new(Shape::Reduce { root, reduction }, from, into)
    }

    /// Sets `into` to this member's part of the combination of all members' `from`, which has one such part for each.
    ///
    /// `into` may be this member's own part of `from`.
    #[inline]
    pub fn reduce_scatter(
        from: impl Into<Input<'a>>,
        into: impl Into<Output<'a>>,
        reduction: Reduction<'a>,
    ) -> Self {
        Self::new(Shape::ReduceScatter(reduction, None), from, into)
    }

    /// A [`reduce_scatter`](Self::reduce_scatter) of which member `rank` gets `lens[rank]` bytes. All give the same
    /// `lens`.
    #[inline]
    pub fn reduce_scatter_varying(
        from: impl Into<Input<'a>>,
        into: impl Into<Output<'a>>,
        lens: impl Into<Cow<'a, [usize]>>,
        reduction: Reduction<'a>,
    ) -> Self {
        Self::new(Shape::ReduceScatter(reduction, Some(lens.into())), from, into)
    }

    /// Fills `into` with every member's `from`, in the order of their ranks. All give the same length.
    ///
    /// `from` may be this member's own part of `into`.
    #[inline]
    pub fn allgather(from: impl Into<Input<'a>>, into: impl Into<Output<'a>>) -> Self {
        Self::new(Shape::Allgather(None), from, into)
    }

    /// An [`allgather`](Self::allgather) to which member `rank` gives `lens[rank]` bytes. All give the same `lens`.
    #[inline]
    pub fn allgather_varying(
        from: impl Into<Input<'a>>,
        into: impl Into<Output<'a>>,
        lens: impl Into<Cow<'a, [usize]>>,
    ) -> Self {
        Self::new(Shape::Allgather(Some(lens.into())), from, into)
    }

    /// Sends each member a part of `from`, and fills `into` with a part from each.
    ///
    /// Both consist of one part for each member, in the order of their ranks and all of one length.
    #[inline]
    pub fn all_to_all(from: impl Into<Input<'a>>, into: impl Into<Output<'a>>) -> Self {
        Self::new(Shape::AllToAll(None), from, into)
    }

    /// An [`all_to_all`](Self::all_to_all) that sends `from_lens[rank]` bytes to member `rank`, and expects
    /// `into_lens[rank]` from it.
    #[inline]
    pub fn all_to_all_varying(
        from: impl Into<Input<'a>>,
        from_lens: impl Into<Cow<'a, [usize]>>,
        into: impl Into<Output<'a>>,
        into_lens: impl Into<Cow<'a, [usize]>>,
    ) -> Self {
        Self::new(Shape::AllToAll(Some([from_lens.into(), into_lens.into()])), from, into)
    }

    #[inline]
    pub(super) fn reduction(&self) -> Option<&Reduction<'a>> {
        match &self.shape {
            Shape::Allreduce(reduction)
            | Shape::Reduce { reduction, .. }
            | Shape::ReduceScatter(reduction, _) => Some(reduction),
            Shape::Barrier | Shape::Broadcast { .. } | Shape::Allgather(_) | Shape::AllToAll(_) => None,
        }
    }

    /// Checks it for member `me` of `size`, and empties an output that is not written. Gives what all members must
    /// agree on: the kind, a length, and a digest of the rest.
    #[inline(always)]
    pub(super) fn check(
        &mut self,
        runtime: &Arc<Runtime>,
        (me, size): (usize, usize),
    ) -> Result<(Kind, usize, u64)> {
        match self.shape {
            Shape::Broadcast { root } if root == me => self.into = Buffer::empty(),
            Shape::Reduce { root, .. } if root != me => self.into = Buffer::empty(),
            _ => {}
        }
        let (from, into) = (self.from.check(runtime)?, self.into.check(runtime)?);
        // Other members write an output through a handle.
        if let Buffer::Region(span) = into {
            span.region.name().check_writable(runtime.directory.rank())?;
        }
        if let Some(reduction) = self.reduction() {
            reduction.check(from.len())?;
        }
        Ok(match &self.shape {
            Shape::Barrier => (Kind::Barrier, 0, 0),
            &Shape::Broadcast { root } => (Kind::Broadcast, from.len(), check_root(root, size)?),
            Shape::Allreduce(reduction) => {
                check_len(into, from.len())?;
                check_apart(from, into, from.is(into))?;
                (Kind::Allreduce, from.len(), reduction.code)
            }
            &Shape::Reduce { root, reduction } => {
                check_len(into, if root == me { from.len() } else { 0 })?;
                check_apart(from, into, from.is(into))?;
                (Kind::Reduce, from.len(), reduction.code + (check_root(root, size)? << 12))
            }
            Shape::ReduceScatter(reduction, lens) => {
                let digest = check_parts(from, into, lens.as_deref(), (me, size))?;
                lens.as_deref().unwrap_or(&[into.len()]).iter().try_for_each(|&len| reduction.check(len))?;
                (Kind::ReduceScatter, from.len(), digest.wrapping_add(reduction.code))
            }
            Shape::Allgather(lens) => {
                (Kind::Allgather, into.len(), check_parts(into, from, lens.as_deref(), (me, size))?)
            }
            Shape::AllToAll(None) => {
                let len = from.len();
                if !len.is_multiple_of(size) {
                    return Err(Error::invalid(format!(
                        "{len} bytes cannot be shared evenly among {size} members"
                    )));
                }
                check_len(into, len)?;
                check_apart(from, into, false)?;
                (Kind::AllToAll, len, 0)
            }
            Shape::AllToAll(Some([from_lens, into_lens])) => {
                check_sum(from, from_lens, size)?;
                check_sum(into, into_lens, size)?;
                check_apart(from, into, false)?;
                (Kind::AllToAll, 0, 1)
            }
        })
    }
}

/// The blocks of a buffer that has one for each of `size` members, of `part_len` bytes unless they are listed.
#[inline]
pub(super) fn blocks_of<'a>(lens: Option<&'a [usize]>, size: usize, part_len: usize) -> Blocks<'a> {
    lens.map_or(Blocks::even(size, size, part_len), Blocks::Listed)
}

fn check_root(root: usize, size: usize) -> Result<u64> {
    let outside = || Error::invalid(format!("there is no rank {root}: the team has ranks 0 to {}", size - 1));
    (root < size).then_some(root as u64).ok_or_else(outside)
}

fn check_sum(buffer: Buffer<'_>, lens: &[usize], size: usize) -> Result<()> {
    if lens.len() != size {
        return Err(Error::invalid(format!("there are {} lengths for a team of {size}", lens.len())));
    }
    check_total(buffer, lens.iter().try_fold(0_usize, |total, &len| total.checked_add(len)))
}

fn check_total(buffer: Buffer<'_>, total: Option<usize>) -> Result<()> {
    match (buffer.len(), total) {
        (len, Some(total)) if len == total => Ok(()),
        (len, Some(total)) => {
            Err(Error::invalid(format!("a buffer has {len} bytes, and the members' parts {total}")))
        }
        (_, None) => Err(Error::invalid("the length of the members' parts overflows")),
    }
}

/// Checks that `whole` is one part for each member, and `part` as long as this one's. Gives a digest of the lengths.
fn check_parts(
    whole: Buffer<'_>,
    part: Buffer<'_>,
    lens: Option<&[usize]>,
    (me, size): (usize, usize),
) -> Result<u64> {
    match lens {
        Some(lens) => check_sum(whole, lens, size)?,
        None => check_total(whole, part.len().checked_mul(size))?,
    }
    let own = whole.part(blocks_of(lens, size, part.len()).bytes(me..me + 1));
    if own.len() != part.len() {
        let (given, listed) = (part.len(), own.len());
        return Err(Error::invalid(format!(
            "this member's part has {given} bytes, and is listed with {listed}"
        )));
    }
    check_apart(part, whole, part.is(own))?;
    let add = |digest: u64, &len: &usize| digest.wrapping_mul(31).wrapping_add(len as u64);
    Ok(lens.map_or(0, |lens| lens.iter().fold(1, add)))
}

#[inline]
fn check_len(output: Buffer<'_>, needed: usize) -> Result<()> {
    match output.len() {
        len if len == needed => Ok(()),
        len => Err(Error::invalid(format!("the output has {len} bytes, and the result {needed}"))),
    }
}

#[inline]
fn check_apart(one: Buffer<'_>, other: Buffer<'_>, is_in_place: bool) -> Result<()> {
    if one.overlaps(other) && !is_in_place {
        return Err(Error::invalid("the input of a collective call overlaps its output"));
    }
    Ok(())
}
