//! Making teams.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use persica::Team;

use crate::arguments::{self, given, int, natural, rank_list};
use crate::boundary::{call, create, destroy, query};
use crate::error::persica_status;
use crate::handle::{persica_handle, persica_handles};
use crate::job::persica_job;
use crate::limits::{Limits, persica_limits};
use crate::region::{persica_memory, persica_region};
use crate::signal::persica_signals;

/// Some of a job's ranks, numbered from 0, that make collective calls together.
///
/// All members make a team's collective calls in the same order, with arguments that agree. Different teams
/// are independent. A call that is refused for its arguments has sent nothing. Any other failure leaves the
/// output undefined and the team broken: later calls give the same error.
#[cfg_attr(true, repr(transparent))] // Out of cbindgen's sight, which would then not keep the type opaque.
pub struct persica_team(pub(crate) Team);

/// The team of all ranks, which lives as long as `job`.
///
/// Order: its calls are ordered among themselves, and not with the job's own. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_job_world(job: Option<&persica_job>) -> Option<&persica_team> {
    // SAFETY: the wrapper is transparent.
    query(None, || Ok(Some(unsafe { &*std::ptr::from_ref(given(job, "job")?.0.world()).cast() })))
}

/// Makes a team of the job's `count` `ranks`, in that order, among which is this one. Only they call it.
///
/// Order: it does not wait. Teams of the same ranks and `tag` pair up in the order in which each member makes
/// them. Threads: any, each with its own `tag`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_team_create(
    job: Option<&persica_job>,
    ranks: *const c_int,
    count: usize,
    tag: u64,
    team: Option<&mut MaybeUninit<*mut persica_team>>,
) -> persica_status {
    // SAFETY: the header's rule for pointers.
    create(team, || Ok(persica_team(given(job, "job")?.0.team(unsafe { rank_list(ranks, count) }?, tag)?)))
}

/// Makes a team of the `count` members `ranks` of `parent`, in that order. Whoever is not among them gets null.
/// Members may give different lists, provided that everyone on a list gives that list.
///
/// Order: collective on `parent`, but it does not wait. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_team_subset(
    parent: Option<&persica_team>,
    ranks: *const c_int,
    count: usize,
    team: Option<&mut MaybeUninit<*mut persica_team>>,
) -> persica_status {
    call(|| {
        let team = given(team, "output")?.write(std::ptr::null_mut());
        // SAFETY: the header's rule for pointers.
        if let Some(subset) = given(parent, "team")?.0.subset(unsafe { rank_list(ranks, count) }?)? {
            *team = Box::into_raw(Box::new(persica_team(subset)));
        }
        Ok(())
    })
}

/// Makes a team of the members of `parent` that give the same `colour`, which is not negative, in the order of
/// their `key`s and then of their ranks.
///
/// Order: collective on `parent`. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_team_split(
    parent: Option<&persica_team>,
    colour: c_int,
    key: c_int,
    team: Option<&mut MaybeUninit<*mut persica_team>>,
) -> persica_status {
    let key = key.abs_diff(c_int::MIN) as usize;
    create(team, || Ok(persica_team(given(parent, "team")?.0.split(natural(colour, "colour")?, key)?)))
}

/// This rank's number in the team.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_team_rank(team: Option<&persica_team>) -> c_int {
    query(-1, || Ok(int(given(team, "team")?.0.rank())))
}

/// The number of members.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_team_size(team: Option<&persica_team>) -> c_int {
    query(-1, || Ok(int(given(team, "team")?.0.size())))
}

/// The job's number for the member `rank`, or -1 if there is no such member.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_team_job_rank(team: Option<&persica_team>, rank: c_int) -> c_int {
    query(-1, || Ok(given(team, "team")?.0.job_rank(arguments::rank(rank)?).map_or(-1, int)))
}

/// The team's number for the job's rank `job_rank`, or -1 if that is no member.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_team_rank_of(team: Option<&persica_team>, job_rank: c_int) -> c_int {
    query(-1, || Ok(given(team, "team")?.0.rank_of(arguments::rank(job_rank)?).map_or(-1, int)))
}

/// Like `persica_handles_exchange`, with one handle for each member, by its number in the team.
///
/// Order: collective on `team`. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_team_exchange(
    team: Option<&persica_team>,
    region: Option<&persica_region>,
    handles: Option<&mut MaybeUninit<*mut persica_handles>>,
) -> persica_status {
    create(handles, || {
        let handles = given(team, "team")?.0.exchange(&given(region, "region")?.0)?;
        Ok(persica_handles(handles.into_iter().map(persica_handle).collect()))
    })
}

/// Like `persica_signals_create_in`, among the members and by their numbers in the team. A thread that waits for one
/// expects it from the members, so the loss of another rank does not end the wait.
///
/// Order: collective on `team`. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_team_signals(
    team: Option<&persica_team>,
    count: usize,
    memory: persica_memory,
    signals: Option<&mut MaybeUninit<*mut persica_signals>>,
) -> persica_status {
    create(signals, || Ok(persica_signals(given(team, "team")?.0.signals(count, memory.check()?)?)))
}

/// Sets the time limit of each later collective call on `team`, in place of the job's. Null goes back to the job's. A
/// call that reaches it breaks the team for all members.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_team_limit_waits(
    team: Option<&persica_team>,
    limits: *const persica_limits,
) -> persica_status {
    call(|| {
        let team = &given(team, "team")?.0;
        // SAFETY: the header's rule for pointers.
        unsafe { Limits::set(limits, |wait| team.limit_waits(wait)) }
    })
}

/// Frees a team other than the job's world.
///
/// Order: each member may do so in its own time. Threads: alone on `team`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_team_destroy(team: Option<Box<persica_team>>) {
    destroy(team);
}
