//! The calls that only answer a question.

use std::ptr;

use crate::call::{Call, Out};
use crate::life;
use crate::teams::TeamHandle;

fn identity(call: Call) -> (i32, i32) {
    life::identity().unwrap_or_else(|| call.fail(life::why_not_running()))
}

pub(crate) fn my_pe(call: Call) -> i32 {
    identity(call).0
}

pub(crate) fn n_pes(call: Call) -> i32 {
    identity(call).1
}

pub(crate) fn pe_accessible(pe: i32, call: Call) -> i32 {
    (0..n_pes(call)).contains(&pe).into()
}

pub(crate) fn addr_accessible(address: *mut u8, pe: i32, call: Call) -> i32 {
    let world = call.world();
    let is_symmetric = world.find(address, 1).is_some() || world.is_constant(address, 1);
    pe_accessible(pe, call) & i32::from(is_symmetric && !world.is_lacking_on(pe as usize, address))
}

pub(crate) fn ptr(address: *mut u8, pe: i32, call: Call) -> *mut u8 {
    team_ptr(TeamHandle::WORLD, address, pe, call)
}

pub(crate) fn team_ptr(team: TeamHandle, address: *mut u8, pe: i32, call: Call) -> *mut u8 {
    let world = call.world();
    let mapped = || {
        let pe = team.get(call)?.members.job_rank(pe as usize).filter(|&pe| world.job.is_local(pe))?;
        match world.find(address, 1) {
            _ if world.is_lacking_on(pe, address) => None,
            Some(_) if pe == world.job.rank() => Some(address),
            Some((segment, offset)) => Some(call.check(segment.map(pe))?.wrapping_add(offset)),
            None => world.is_constant(address, 1).then_some(address),
        }
    };
    mapped().unwrap_or(ptr::null_mut())
}

pub(crate) fn thread_level(provided: Out<'_, i32>, call: Call) {
    call.give("provided", provided, call.world().thread_level);
}

pub(crate) fn version(major: Out<'_, i32>, minor: Out<'_, i32>, call: Call) {
    call.give("major", major, 1);
    call.give("minor", minor, 5);
}

pub(crate) unsafe fn name(name: *mut u8, call: Call) {
    const VENDOR: &[u8] = b"Persica\0";
    call.not_null("name", name);
    // SAFETY: the program's buffer has `SHMEM_MAX_NAME_LEN` bytes.
    unsafe { name.copy_from(VENDOR.as_ptr(), VENDOR.len()) };
}

/// The specification leaves it to profilers. On both architectures, the arguments after the level do no harm.
pub(crate) fn pcontrol(_level: i32, _: Call) {}

pub(crate) fn gpu_ordinal(call: Call) -> i32 {
    call.world().job.local_gpu().map_or(-1, |ordinal| ordinal as i32)
}
