//! The collective calls as callers see them: what each promises, and the checks of its arguments.

use super::algorithms::{self, Blocks};
use super::{Buffer, Element, Input, Kind, Operator, Output, Reduction, Team};
use crate::{Error, Result};

impl Team {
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
        let Output(data) = data.into();
        let data = if root == self.rank { self.checked(data) } else { self.checked_output(data) }?;
        self.members.check(root)?;
        self.run((Kind::Broadcast, data.len(), root as u64), |session| {
            algorithms::broadcast(session, root, data)
        })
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
        self.reduce(from.into().0, into.into().0, &reduction)
    }

    /// Collective: an [`allreduce`](Self::allreduce) whose result replaces its input.
    #[inline]
    pub fn allreduce_in_place<'a>(
        &self,
        data: impl Into<Output<'a>>,
        reduction: Reduction<'_>,
    ) -> Result<()> {
        let Output(data) = data.into();
        self.reduce(data, data, &reduction)
    }

    /// Collective: an [`allreduce`](Self::allreduce) of one value.
    #[inline]
    pub fn allreduce_one<T: Element>(&self, value: T, operator: Operator) -> Result<T> {
        let mut values = [value];
        self.allreduce_in_place(&mut values, Reduction::of::<T>(operator))?;
        Ok(values[0])
    }

    fn reduce(&self, from: Buffer<'_>, into: Buffer<'_>, reduction: &Reduction<'_>) -> Result<()> {
        let (from, into) = (self.checked(from)?, self.checked_output(into)?);
        check_len(into, Some(from.len()))?;
        check_apart(from, into, into)?;
        reduction.check(from.len())?;
        let call = (Kind::Allreduce, from.len(), reduction.code);
        self.run(call, |session| algorithms::allreduce(session, from, into, reduction))
    }

    /// Collective: fills `into` with every member's `from`, in the order of their ranks.
    ///
    /// All give the same length. A span `from` is this member's own part of `into`, or does not overlap it.
    pub fn allgather<'a>(&self, from: impl Into<Input<'a>>, into: impl Into<Output<'a>>) -> Result<()> {
        let (from, into) = (self.checked(from.into().0)?, self.checked_output(into.into().0)?);
        check_len(into, from.len().checked_mul(self.size()))?;
        self.gather(
            from,
            into,
            Blocks::even(self.size(), self.size(), from.len()),
            (Kind::Allgather, into.len(), 0),
        )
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
        let (from, into) = (self.checked(from.into().0)?, self.checked_output(into.into().0)?);
        let (count, size) = (lens.len(), self.size());
        if count != size {
            return Err(Error::invalid(format!("there are {count} lengths for a team of {size}")));
        }
        let (given, listed) = (from.len(), lens[self.rank]);
        if given != listed {
            return Err(Error::invalid(format!("the input has {given} bytes, and is listed with {listed}")));
        }
        check_len(into, lens.iter().try_fold(0_usize, |total, &len| total.checked_add(len)))?;
        let digest = lens.iter().fold(1_u64, |digest, &len| digest.wrapping_mul(31).wrapping_add(len as u64));
        self.gather(from, into, Blocks::Listed(lens), (Kind::Allgather, into.len(), digest))
    }

    pub(super) fn gather(
        &self,
        from: Buffer<'_>,
        into: Buffer<'_>,
        blocks: Blocks<'_>,
        call: (Kind, usize, u64),
    ) -> Result<()> {
        let own = into.part(blocks.bytes(self.rank..self.rank + 1));
        check_apart(from, into, own)?;
        self.run(call, |session| {
            own.copy_from(from)?;
            algorithms::allgather(session, into, blocks)
        })
    }

    /// Collective: sends each member a part of `from`, and fills `into` with a part from each.
    ///
    /// Both consist of one part for each member, in the order of their ranks and all of one length. They do
    /// not overlap.
    pub fn all_to_all<'a>(&self, from: impl Into<Input<'a>>, into: impl Into<Output<'a>>) -> Result<()> {
        let (from, into) = (self.checked(from.into().0)?, self.checked_output(into.into().0)?);
        let (len, size) = (from.len(), self.size());
        if !len.is_multiple_of(size) {
            return Err(Error::invalid(format!("{len} bytes cannot be shared evenly among {size} members")));
        }
        check_len(into, Some(len))?;
        check_apart(from, into, Buffer::empty())?;
        self.run((Kind::AllToAll, len, 0), |session| algorithms::all_to_all(session, from, into))
    }

    #[inline]
    fn checked<'a>(&self, buffer: Buffer<'a>) -> Result<Buffer<'a>> {
        buffer.check(&self.pool.runtime)
    }

    /// Other members write an output through a handle.
    #[inline]
    fn checked_output<'a>(&self, buffer: Buffer<'a>) -> Result<Buffer<'a>> {
        if let Buffer::Region(span) = buffer {
            span.region.name().check_writable(self.pool.runtime.directory.rank())?;
        }
        self.checked(buffer)
    }
}

/// `needed` is `None` if it overflows.
#[inline]
fn check_len(output: Buffer<'_>, needed: Option<usize>) -> Result<()> {
    match (output.len(), needed) {
        (len, Some(needed)) if len == needed => Ok(()),
        (len, Some(needed)) => {
            Err(Error::invalid(format!("the output has {len} bytes, and the result {needed}")))
        }
        (_, None) => Err(Error::invalid("the length of the result overflows")),
    }
}

#[inline]
fn check_apart(input: Buffer<'_>, output: Buffer<'_>, allowed: Buffer<'_>) -> Result<()> {
    if input.overlaps(output) && !input.is(allowed) {
        return Err(Error::invalid("the input of a collective call overlaps its output"));
    }
    Ok(())
}
