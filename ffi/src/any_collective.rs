//! Any collective call as a value, to wait for or to leave running.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use persica::{Collective, Pending};
use zerocopy::TryFromBytes;

use self::persica_collective_kind::*;
use crate::arguments::{Growing, array, given, known, rank};
use crate::boundary::{call, create, destroy};
use crate::buffer::persica_buffer;
use crate::collective::{sum_of, total_len};
use crate::error::{Result, invalid, persica_status};
use crate::reduction::{persica_element, persica_operator, reduction};
use crate::team::persica_team;

/// The collective calls. A member's part has `count` elements, unless the call has lists.
#[derive(Clone, Copy, TryFromBytes)]
#[repr(i32)]
pub enum persica_collective_kind {
    /// Ends once every member has come to it.
    PERSICA_COLLECTIVE_BARRIER = 0,
    /// Copies the root's `into` to that of all others.
    PERSICA_COLLECTIVE_BROADCAST = 1,
    /// Sets `into` to the combination of all members' `from`. The two may be the same.
    PERSICA_COLLECTIVE_ALLREDUCE = 2,
    /// An allreduce whose result only the root gets.
    PERSICA_COLLECTIVE_REDUCE = 3,
    /// Sets `into` to this member's part of the combination of all members' `from`, which has a part for each. `into`
    /// may be its own part of `from`. It takes `from_counts`, which all members give alike.
    PERSICA_COLLECTIVE_REDUCE_SCATTER = 4,
    /// Fills `into` with every member's `from`, which may be its own part of `into`. It takes `into_counts`, which all
    /// members give alike.
    PERSICA_COLLECTIVE_ALLGATHER = 5,
    /// Sends each member a part of `from`, and fills `into` with a part from each. It takes both lists or neither.
    PERSICA_COLLECTIVE_ALL_TO_ALL = 6,
}

/// One member's part in a collective call, from `persica_collective_of`. It may grow.
#[repr(C)]
pub struct persica_collective {
    /// `sizeof(persica_collective)`.
    pub size: usize,
    /// Which call it is.
    pub kind: MaybeUninit<persica_collective_kind>,
    /// The type of what is counted.
    pub element: MaybeUninit<persica_element>,
    /// How a reduction combines them.
    pub operation: MaybeUninit<persica_operator>,
    /// The member from which a broadcast comes, or to which a reduce goes.
    pub root: c_int,
    /// The input.
    pub from: persica_buffer,
    /// The output. Unless the kind says otherwise, it does not overlap the input.
    pub into: persica_buffer,
    /// The number of elements in each member's part.
    pub count: usize,
    /// Null, or for each member the number of elements in its part of `from`. The parts have no gaps between them.
    pub from_counts: *const usize,
    /// The same for `into`.
    pub into_counts: *const usize,
}

// SAFETY: it is numbers and pointers with no padding, and has its size first.
unsafe impl Growing for persica_collective {
    const FIRST_SIZE: usize = 96;
}

/// The call of member `me` of `size`. It refers to the buffers, and to nothing else of the caller's.
///
/// # Safety
/// `collective` is null, or is as the header describes, and its buffers last for `'a`.
pub(crate) unsafe fn read<'a>(
    collective: *const persica_collective,
    (me, size): (usize, usize),
) -> Result<Collective<'a>> {
    // SAFETY: the caller's promise is passed on.
    let (it, _) =
        unsafe { persica_collective::read(given(NonNull::new(collective.cast_mut()), "collective")?) }?;
    let (reduction, element_len) = reduction(known(it.element)?, known(it.operation)?);
    let len_of = |count: usize| total_len(count.checked_mul(element_len));
    let lens_of = |counts: *const usize| -> Result<Option<Vec<usize>>> {
        // SAFETY: as above.
        let list = (!counts.is_null()).then(|| unsafe { array(counts, size, "counts") }).transpose()?;
        list.map(|counts| counts.iter().map(|&count| len_of(count)).collect()).transpose()
    };
    let (from, into, part) = (it.from, it.into, len_of(it.count)?);
    let whole = || total_len(part.checked_mul(size));
    Ok(match (known(it.kind)?, lens_of(it.from_counts)?, lens_of(it.into_counts)?) {
        (PERSICA_COLLECTIVE_BARRIER, None, None) => Collective::barrier(),
        (PERSICA_COLLECTIVE_BROADCAST, None, None) => {
            Collective::broadcast(rank(it.root)?, into.output(part)?)
        }
        (PERSICA_COLLECTIVE_ALLREDUCE, None, None) => {
            Collective::allreduce(from.input(part)?, into.output(part)?, reduction)
        }
        (PERSICA_COLLECTIVE_REDUCE, None, None) => {
            let root = rank(it.root)?;
            Collective::reduce(
                root,
                from.input(part)?,
                into.output(if root == me { part } else { 0 })?,
                reduction,
            )
        }
        (PERSICA_COLLECTIVE_REDUCE_SCATTER, None, None) => {
            Collective::reduce_scatter(from.input(whole()?)?, into.output(part)?, reduction)
        }
        (PERSICA_COLLECTIVE_REDUCE_SCATTER, Some(lens), None) => Collective::reduce_scatter_varying(
            from.input(sum_of(&lens)?)?,
            into.output(lens[me])?,
            lens,
            reduction,
        ),
        (PERSICA_COLLECTIVE_ALLGATHER, None, None) => {
            Collective::allgather(from.input(part)?, into.output(whole()?)?)
        }
        (PERSICA_COLLECTIVE_ALLGATHER, None, Some(lens)) => {
            Collective::allgather_varying(from.input(lens[me])?, into.output(sum_of(&lens)?)?, lens)
        }
        (PERSICA_COLLECTIVE_ALL_TO_ALL, None, None) => {
            Collective::all_to_all(from.input(whole()?)?, into.output(whole()?)?)
        }
        (PERSICA_COLLECTIVE_ALL_TO_ALL, Some(from_lens), Some(into_lens)) => {
            let (from, into) = (from.input(sum_of(&from_lens)?)?, into.output(sum_of(&into_lens)?)?);
            Collective::all_to_all_varying(from, from_lens, into, into_lens)
        }
        _ => {
            return Err(invalid(
                "only a reduce-scatter takes from_counts, an allgather into_counts, and an all-to-all both",
            ));
        }
    })
}

/// A collective call that has been started.
pub struct persica_pending(Pending<'static>);

/// Makes any collective call, and waits for its end.
///
/// Order: collective on `team`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_team_call(
    team: Option<&persica_team>,
    collective: *const persica_collective,
) -> persica_status {
    call(|| {
        let team = &given(team, "team")?.0;
        // SAFETY: the header's rule for pointers.
        Ok(team.call(unsafe { read(collective, (team.rank(), team.size())) }?)?)
    })
}

/// Starts a collective call, which a thread of the team's carries out. The team and the buffers are in use until it has
/// ended. Members may differ in whether they start a call or wait for it.
///
/// Order: collective on `team`, in its place among the team's other calls. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_team_start(
    team: Option<&'static persica_team>,
    collective: *const persica_collective,
    pending: Option<&mut MaybeUninit<*mut persica_pending>>,
) -> persica_status {
    create(pending, || {
        let team = &given(team, "team")?.0;
        // SAFETY: the header's rule for pointers, and the caller keeps the team and the buffers until the end.
        Ok(persica_pending(unsafe { team.start(read(collective, (team.rank(), team.size()))?) }?))
    })
}

/// Says whether the call has ended, or gives its failure.
///
/// Order: if it has ended, its output is there. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_pending_test(
    pending: Option<&persica_pending>,
    done: Option<&mut MaybeUninit<bool>>,
) -> persica_status {
    call(|| {
        given(done, "answer")?.write(given(pending, "pending call")?.0.test()?);
        Ok(())
    })
}

/// Waits for the call's end, within the team's limits.
///
/// Order: its output is there. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_pending_wait(pending: Option<&persica_pending>) -> persica_status {
    call(|| Ok(given(pending, "pending call")?.0.wait()?))
}

/// Waits for the call's end, and frees the object.
///
/// Order: the buffers are free again. Threads: alone on `pending`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_pending_destroy(pending: Option<Box<persica_pending>>) {
    destroy(pending);
}
