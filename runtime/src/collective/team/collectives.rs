//! The collective calls that a thread makes and waits for.

use super::algorithms::{self, Blocks};
use super::collective::{Shape, blocks_of};
use super::session::Session;
use super::{Buffer, Collective, Kind, Team};
use crate::{Element, Input, Operator, Output, Reduction, Result};

impl Team {
    /// Collective: makes any call, and returns when it has ended. The methods below are short for the usual ones.
    pub fn call(&self, collective: Collective<'_>) -> Result<()> {
        self.make(collective)
    }

    /// Inlined, so that a caller that knows the kind of call keeps only its code.
    #[inline(always)]
    fn make(&self, mut collective: Collective<'_>) -> Result<()> {
        let call = collective.check(self.runtime(), (self.rank, self.size()))?;
        self.run(
            call,
            #[inline(always)]
            |session| collective.run(session),
        )
    }

    /// Collective: returns once every member has called it.
    ///
    /// It completes no operation. What a member has [flushed](crate::Queue::flush) before it, all see after it.
    pub fn barrier(&self) -> Result<()> {
        self.agree((Kind::Barrier, 0, 0))
    }

    /// A barrier that fails unless all members describe their call alike.
    pub(crate) fn agree(&self, call: (Kind, usize, u64)) -> Result<()> {
        self.run(call, algorithms::barrier)
    }

    /// Collective: copies the `data` of member `root`, which is only read, to that of all others.
    pub fn broadcast<'a>(&self, root: usize, data: impl Into<Output<'a>>) -> Result<()> {
        self.call(Collective::broadcast(root, data))
    }

    /// Collective: sets each element of `into` to the combination of that element of all members' `from`.
    ///
    /// The two have the same length, and are the same span or do not overlap. The order of combination
    /// depends only on that length and the team's size. So floating-point results are the same on every
    /// member and in every run, whatever the path or the kind of memory.
    #[inline]
    pub fn allreduce<'a>(
        &self,
        from: impl Into<Input<'a>>,
        into: impl Into<Output<'a>>,
        reduction: Reduction<'_>,
    ) -> Result<()> {
        self.combine_everywhere(from.into().0, into.into().0, &reduction)
    }

    /// Collective: an [`allreduce`](Self::allreduce) whose result replaces its input.
    #[inline]
    pub fn allreduce_in_place<'a>(
        &self,
        data: impl Into<Output<'a>>,
        reduction: Reduction<'_>,
    ) -> Result<()> {
        let Output(data) = data.into();
        self.combine_everywhere(data, data, &reduction)
    }

    /// Collective: an [`allreduce`](Self::allreduce) of one value.
    #[inline]
    pub fn allreduce_one<T: Element>(&self, value: T, operator: Operator) -> Result<T> {
        let mut values = [value];
        self.allreduce_in_place(&mut values, Reduction::of::<T>(operator))?;
        Ok(values[0])
    }

    fn combine_everywhere(
        &self,
        from: Buffer<'_>,
        into: Buffer<'_>,
        reduction: &Reduction<'_>,
    ) -> Result<()> {
        self.make(Collective { shape: Shape::Allreduce(*reduction), from, into })
    }

    /// Collective: fills `into` with every member's `from`, in the order of their ranks.
    ///
    /// All give the same length. A span `from` is this member's own part of `into`, or does not overlap it.
    pub fn allgather<'a>(&self, from: impl Into<Input<'a>>, into: impl Into<Output<'a>>) -> Result<()> {
        self.call(Collective::allgather(from, into))
    }

    /// Collective: an [`allgather`](Self::allgather) to which member `rank` gives `lens[rank]` bytes.
    ///
    /// All give the same `lens`. Members that know only their own length can gather the lengths first.
    pub fn allgather_varying<'a>(
        &self,
        from: impl Into<Input<'a>>,
        into: impl Into<Output<'a>>,
        lens: &[usize],
    ) -> Result<()> {
        self.call(Collective {
            shape: Shape::Allgather(Some(lens.into())),
            from: from.into().0,
            into: into.into().0,
        })
    }

    /// Collective: sends each member a part of `from`, and fills `into` with a part from each.
    ///
    /// Both consist of one part for each member, in the order of their ranks and all of one length. They do
    /// not overlap.
    pub fn all_to_all<'a>(&self, from: impl Into<Input<'a>>, into: impl Into<Output<'a>>) -> Result<()> {
        self.call(Collective::all_to_all(from, into))
    }
}

impl Collective<'_> {
    /// It has been checked.
    #[inline(always)]
    pub(super) fn run(&self, session: &mut Session<'_>) -> Result<()> {
        let (from, into, (_, size)) = (self.from, self.into, session.place());
        match &self.shape {
            Shape::Barrier => algorithms::barrier(session),
            &Shape::Broadcast { root } => algorithms::broadcast(session, root, from),
            Shape::Allreduce(reduction) => algorithms::allreduce(session, from, into, reduction),
            &Shape::Reduce { root, ref reduction } => {
                algorithms::reduce(session, root, from, into, reduction)
            }
            Shape::ReduceScatter(reduction, lens) => {
                algorithms::reduce_scatter(session, from, into, lens.as_deref(), reduction)
            }
            Shape::Allgather(lens) => {
                gather(session, from, into, blocks_of(lens.as_deref(), size, from.len()))
            }
            Shape::AllToAll(None) => algorithms::all_to_all(session, from, into),
            Shape::AllToAll(Some([from_lens, into_lens])) => {
                algorithms::all_to_all_varying(session, (from, from_lens), (into, into_lens))
            }
        }
    }
}

pub(super) fn gather(
    session: &mut Session<'_>,
    from: Buffer<'_>,
    into: Buffer<'_>,
    blocks: Blocks<'_>,
) -> Result<()> {
    let (me, _) = session.place();
    into.part(blocks.bytes(me..me + 1)).copy_from(from)?;
    algorithms::allgather(session, into, blocks)
}
