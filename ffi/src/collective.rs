//! The barrier, and the collective calls that only move data.

use std::ffi::c_int;

use crate::arguments::{self, array, given};
use crate::boundary::call;
use crate::buffer::persica_buffer;
use crate::error::{Result, invalid, persica_status};
use crate::team::persica_team;

#[inline]
pub(crate) fn total_len(len: Option<usize>) -> Result<usize> {
    len.ok_or_else(|| invalid("the length of the result overflows"))
}

pub(crate) fn sum_of(lens: &[usize]) -> Result<usize> {
    total_len(lens.iter().try_fold(0_usize, |total, &len| total.checked_add(len)))
}

/// Waits until every member has called it.
///
/// Order: collective on `team`. It completes no operation, but what a member has flushed before it, all see
/// after it. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_team_barrier(team: Option<&persica_team>) -> persica_status {
    call(|| Ok(given(team, "team")?.0.barrier()?))
}

/// Copies the `len` bytes of `data` of the member `root` to those of all others.
///
/// Order: collective on `team`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_team_broadcast(
    team: Option<&persica_team>,
    root: c_int,
    data: persica_buffer,
    len: usize,
) -> persica_status {
    call(|| Ok(given(team, "team")?.0.broadcast(arguments::rank(root)?, data.output(len)?)?))
}

/// Fills `into` with every member's `len` bytes `from`, in the order of their ranks. `from` is this member's own
/// part of `into`, or does not overlap it.
///
/// Order: collective on `team`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_team_allgather(
    team: Option<&persica_team>,
    from: persica_buffer,
    into: persica_buffer,
    len: usize,
) -> persica_status {
    call(|| {
        let team = &given(team, "team")?.0;
        let total = total_len(len.checked_mul(team.size()))?;
        Ok(team.allgather(from.input(len)?, into.output(total)?)?)
    })
}

/// Like `persica_team_allgather`, with `lens[rank]` bytes from the member `rank`. All give the same `lens`, with
/// one for each member.
///
/// Order: collective on `team`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_team_allgather_varying(
    team: Option<&persica_team>,
    from: persica_buffer,
    into: persica_buffer,
    lens: *const usize,
) -> persica_status {
    call(|| {
        let team = &given(team, "team")?.0;
        // SAFETY: the header's rule for pointers. They are copied, since they may lie in the output.
        let lens = unsafe { array(lens, team.size(), "lengths") }?.to_vec();
        Ok(team.allgather_varying(from.input(lens[team.rank()])?, into.output(sum_of(&lens)?)?, &lens)?)
    })
}

/// Sends each member a part of `from`, and fills `into` with a part from each. Both have one part of `part_len`
/// bytes for each member, in the order of their ranks, and they do not overlap.
///
/// Order: collective on `team`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_team_all_to_all(
    team: Option<&persica_team>,
    from: persica_buffer,
    into: persica_buffer,
    part_len: usize,
) -> persica_status {
    call(|| {
        let team = &given(team, "team")?.0;
        let len = total_len(part_len.checked_mul(team.size()))?;
        Ok(team.all_to_all(from.input(len)?, into.output(len)?)?)
    })
}
