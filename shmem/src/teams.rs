//! Teams, and their numbering of PEs.

use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use persica::{Job, Operator, Result};

use crate::call::{Call, Out};
use crate::world::World;

const NUM_CONTEXTS: i64 = 1;

/// They set these teams apart from the active sets.
const WORLD_TAG: u64 = u64::MAX;
const SHARED_TAG: u64 = u64::MAX - 1;

/// `shmem_team_t`: one of the constants, or the address of a live [`Team`].
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct TeamHandle(*const Team);

/// `shmem_team_config_t`. It is only remembered, since any number of contexts can be made.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Config {
    num_contexts: i32,
}

pub(crate) struct Team {
    pub(crate) members: persica::Team,
    config: Config,
}

pub(crate) struct Teams {
    pub(crate) world: Arc<Team>,
    shared: OnceLock<Arc<Team>>,
    made: Mutex<HashMap<usize, Arc<Team>>>,
}

impl Teams {
    pub(crate) fn new(job: &Job) -> Result<Self> {
        let world = Team::plain(job.team(0..job.size(), WORLD_TAG)?);
        Ok(Self { world, shared: OnceLock::new(), made: Mutex::default() })
    }
}

impl Team {
    fn plain(members: persica::Team) -> Arc<Self> {
        Arc::new(Self { members, config: Config::default() })
    }
}

/// Found on first use, since that connects to every PE of the host.
fn shared(world: &World, call: Call) -> &Arc<Team> {
    world.teams.shared.get_or_init(|| {
        let is_mapped = |&pe: &usize| world.job.is_local(pe) && call.check(world.heap.map(pe)).is_some();
        Team::plain(call.check(world.job.team((0..world.job.size()).filter(is_mapped), SHARED_TAG)))
    })
}

impl TeamHandle {
    pub(crate) const INVALID: Self = Self(ptr::null());
    pub(crate) const WORLD: Self = Self(ptr::without_provenance(1));
    const SHARED: Self = Self(ptr::without_provenance(2));

    #[inline]
    pub(crate) fn get(self, call: Call) -> Option<&'static Team> {
        match call.world() {
            world if self == Self::WORLD => Some(&world.teams.world),
            world if self == Self::SHARED => Some(shared(world, call)),
            // SAFETY: the program does not use a team that it has destroyed.
            _ => unsafe { self.0.as_ref() },
        }
    }

    pub(crate) fn share(self, call: Call) -> Option<Arc<Team>> {
        match call.world() {
            world if self == Self::WORLD => Some(Arc::clone(&world.teams.world)),
            world if self == Self::SHARED => Some(Arc::clone(shared(world, call))),
            world => world.teams.made.lock().get(&self.0.addr()).cloned(),
        }
    }

    /// For a collective call.
    #[inline]
    pub(crate) fn members(self, call: Call) -> &'static persica::Team {
        &self.get(call).unwrap_or_else(|| call.fail("the team is SHMEM_TEAM_INVALID")).members
    }
}

impl Config {
    fn read(config: Option<&Self>, mask: i64) -> Option<Self> {
        match mask {
            0 => Some(Self::default()),
            NUM_CONTEXTS => config.copied().filter(|config| config.num_contexts >= 0),
            _ => None,
        }
    }
}

fn subset(parent: &Team, pes: impl Iterator<Item = usize>, config: Config, call: Call) -> TeamHandle {
    call.check(parent.members.subset(pes)).map_or(TeamHandle::INVALID, |members| {
        let team = Arc::new(Team { members, config });
        let handle = TeamHandle(Arc::as_ptr(&team));
        call.world().teams.made.lock().insert(handle.0.addr(), team);
        handle
    })
}

/// Collective: the PEs may give different configurations, and all must fail if any does.
fn on_all<T>(parent: &Team, config: Option<T>, call: Call) -> Option<T> {
    let verdict = call.check(parent.members.allreduce_one(u8::from(config.is_some()), Operator::Min));
    config.filter(|_| verdict == 1)
}

#[allow(clippy::too_many_arguments)]
pub(crate) fn split_strided(
    parent: TeamHandle,
    start: i32,
    stride: i32,
    size: i32,
    config: Option<&Config>,
    mask: i64,
    team: Out<'_, TeamHandle>,
    call: Call,
) -> i32 {
    let pe = |index: i32| (i64::from(start) + i64::from(stride) * i64::from(index)) as usize;
    let fits = |parent: &&Team| {
        size > 0 && (stride != 0 || size == 1) && pe(0).max(pe(size - 1)) < parent.members.size()
    };
    let made = parent.get(call).filter(fits).and_then(|parent| {
        let config = on_all(parent, Config::read(config, mask), call)?;
        Some(subset(parent, (0..size).map(pe), config, call))
    });
    call.give("new_team", team, made.unwrap_or(TeamHandle::INVALID));
    made.is_none().into()
}

#[allow(clippy::too_many_arguments)]
pub(crate) fn split_2d(
    parent: TeamHandle,
    width: i32,
    row_config: Option<&Config>,
    row_mask: i64,
    row: Out<'_, TeamHandle>,
    column_config: Option<&Config>,
    column_mask: i64,
    column: Out<'_, TeamHandle>,
    call: Call,
) -> i32 {
    let made = parent.get(call).filter(|_| width > 0).and_then(|parent| {
        let configs = Config::read(row_config, row_mask).zip(Config::read(column_config, column_mask));
        let (row_config, column_config) = on_all(parent, configs, call)?;
        let (me, size, width) = (parent.members.rank(), parent.members.size(), width as usize);
        let (x, first) = (me % width, me - me % width);
        let row = subset(parent, first..size.min(first + width), row_config, call);
        Some((row, subset(parent, (x..size).step_by(width), column_config, call)))
    });
    call.give("xaxis_team", row, made.map_or(TeamHandle::INVALID, |made| made.0));
    call.give("yaxis_team", column, made.map_or(TeamHandle::INVALID, |made| made.1));
    made.is_none().into()
}

pub(crate) fn destroy(team: TeamHandle, call: Call) {
    if team != TeamHandle::INVALID && !crate::life::is_child() {
        let doomed = call.world().teams.made.lock().remove(&team.0.addr());
        if doomed.is_none() {
            call.fail(format_args!("team {:p} is predefined, or destroyed already", team.0));
        }
        call.world().contexts.destroy_those_of(team, call);
    }
}

pub(crate) fn my_pe(team: TeamHandle, call: Call) -> i32 {
    team.get(call).map_or(-1, |team| team.members.rank() as i32)
}

pub(crate) fn n_pes(team: TeamHandle, call: Call) -> i32 {
    team.get(call).map_or(-1, |team| team.members.size() as i32)
}

pub(crate) fn get_config(team: TeamHandle, mask: i64, config: Out<'_, Config>, call: Call) -> i32 {
    match (team.get(call), mask, config) {
        (Some(_), 0, _) => {}
        (Some(team), NUM_CONTEXTS, Some(config)) => _ = config.write(team.config),
        _ => return 1,
    }
    0
}

pub(crate) fn translate_pe(from: TeamHandle, pe: i32, to: TeamHandle, call: Call) -> i32 {
    let translated = || to.get(call)?.members.rank_of(from.get(call)?.members.job_rank(pe as usize)?);
    translated().map_or(-1, |pe| pe as i32)
}
