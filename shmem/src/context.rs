//! Contexts, and the choice between a plain access and the queue.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{self, AtomicBool, Ordering};

use parking_lot::Mutex;
use persica::{Job, Place, Queue, QueueOptions};

use crate::call::{Call, Out};
use crate::lane::Lane;
use crate::segment::Mapped;
use crate::teams::{Team, TeamHandle};
use crate::world::World;

/// All the options. The others than `SHMEM_CTX_PRIVATE` are promises that no path needs.
const OPTIONS: i64 = 7;
const PRIVATE: i64 = 2;

/// `shmem_ctx_t`: one of the constants, or the address of a live [`Context`].
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct Ctx(*const Context);

pub(crate) struct Context {
    /// Whether the queue has been used since the last quiet.
    is_busy: AtomicBool,
    /// Whether a fence has followed such a use. Stores then take the queue too, so that they overtake nothing.
    is_fenced: AtomicBool,
    /// Whose numbers it uses, if not the world's.
    team: Option<Arc<Team>>,
    team_handle: TeamHandle,
    lane: Mutex<Lane>,
}

pub(crate) struct Contexts {
    pub(crate) default: Context,
    made: Mutex<HashMap<usize, Box<Context>>>,
}

/// The far end of an operation.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) world: &'static World,
    pub(crate) context: &'static Context,
    /// In the world's numbers.
    pub(crate) pe: usize,
    pub(crate) call: Call,
}

impl Ctx {
    const INVALID: Self = Self(ptr::null());
    pub(crate) const DEFAULT: Self = Self(ptr::without_provenance(1));

    #[inline(always)]
    fn get(self, world: &'static World) -> Option<&'static Context> {
        // SAFETY: the program does not use a context that it has destroyed.
        if self == Self::DEFAULT { Some(&world.contexts.default) } else { unsafe { self.0.as_ref() } }
    }

    /// Where `pe` has the `len` bytes at `address`, if a plain access will do.
    ///
    /// This is the whole of the fast path. It has no failure: the slow path finds out what is wrong.
    #[inline(always)]
    pub(crate) fn shortcut(
        self,
        address: *mut u8,
        len: usize,
        pe: i32,
        local: *mut u8,
    ) -> Option<Mapped<'static>> {
        let world = World::get()?;
        let context = self.get(world)?;
        let pe = match &context.team {
            // The default context has no team. Saying so removes this arm from the calls that name no context.
            Some(team) if self != Self::DEFAULT => team.members.job_rank(pe as usize)?,
            _ => pe as usize,
        };
        if context.is_fenced.load(Ordering::Acquire) || local.is_null() || world.is_on_gpu(local) {
            return None;
        }
        world.mapped(address, len, pe)
    }

    #[inline]
    pub(crate) fn target(self, pe: i32, call: Call) -> Target {
        let world = call.world();
        let context = self.get(world).unwrap_or_else(|| call.fail("the context is SHMEM_CTX_INVALID"));
        let members = &context.team.as_ref().unwrap_or(&world.teams.world).members;
        let pe = members.job_rank(call.among("PE", pe, members.size())).unwrap_or_default();
        Target { world, context, pe, call }
    }
}

/// Symmetric bytes of another PE.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    pub(crate) handle: &'static persica::Handle,
    pub(crate) offset: usize,
    /// Their address, if a plain access will do.
    pub(crate) mapped: Option<*mut u8>,
}

impl Remote {
    pub(crate) fn place(self) -> Place<'static> {
        self.handle.at(self.offset)
    }
}

impl Target {
    #[inline]
    pub(crate) fn locate(self, address: *mut u8, len: usize) -> Remote {
        self.world.check_exists_on(self.pe, address, self.call);
        let (segment, offset) = self.world.symmetric(address, len, self.call);
        let start = self.call.check(segment.map(self.pe));
        let mapped = start.filter(|_| !self.context.is_fenced.load(Ordering::Acquire));
        Remote {
            handle: segment.handle(self.pe),
            offset,
            mapped: mapped.map(|start| start.wrapping_add(offset)),
        }
    }

    /// The same for bytes that are only read, which may be constants.
    #[inline]
    pub(crate) fn locate_source(self, address: *mut u8, len: usize) -> Result<Remote, *mut u8> {
        if self.is_constant(address, len) { Err(address) } else { Ok(self.locate(address, len)) }
    }

    /// Whether this PE's own copy of the bytes will do.
    #[inline]
    pub(crate) fn is_constant(self, address: *mut u8, len: usize) -> bool {
        self.world.is_constant(address, len) && !self.world.executables.differs_on(self.pe)
    }

    #[inline]
    pub(crate) fn issue<T>(self, operations: impl FnOnce(&mut Lane) -> persica::Result<T>) -> T {
        let mut lane = self.context.lane.lock();
        self.context.is_busy.store(true, Ordering::Relaxed);
        self.call.check(operations(&mut lane))
    }
}

impl Context {
    fn new(queue: Queue, team: Option<Arc<Team>>, team_handle: TeamHandle) -> Self {
        Self {
            is_busy: false.into(),
            is_fenced: false.into(),
            team,
            team_handle,
            lane: Lane::new(queue).into(),
        }
    }

    #[inline]
    pub(crate) fn quiet(&self, call: Call) {
        // Acquire: another thread's quiet may have completed this one's operations.
        if self.is_busy.load(Ordering::Acquire) {
            self.complete(call)
        } else {
            atomic::fence(Ordering::SeqCst)
        }
    }

    #[inline(never)]
    fn complete(&self, call: Call) {
        let mut lane = self.lane.lock();
        call.check(lane.complete());
        self.is_fenced.store(false, Ordering::Release);
        self.is_busy.store(false, Ordering::Release);
    }

    #[inline(never)]
    fn fence_queue(&self) {
        let mut lane = self.lane.lock();
        lane.fence();
        self.is_fenced.store(self.is_busy.load(Ordering::Relaxed), Ordering::Release);
    }
}

impl Contexts {
    pub(crate) fn new(job: &Job) -> Self {
        Self { default: Context::new(job.queue(), None, TeamHandle::WORLD), made: Mutex::default() }
    }

    pub(crate) fn quiet_all(&self, call: Call) {
        self.default.quiet(call);
        self.made.lock().values().for_each(|context| context.quiet(call));
    }

    pub(crate) fn destroy_those_of(&self, team: TeamHandle, call: Call) {
        let doomed = Vec::from_iter(self.made.lock().extract_if(|_, context| context.team_handle == team));
        doomed.iter().for_each(|(_, context)| context.quiet(call));
    }
}

pub(crate) fn fence(ctx: Ctx, call: Call) {
    atomic::fence(Ordering::Release);
    if let Some(context) = ctx.get(call.world()).filter(|context| context.is_busy.load(Ordering::Acquire)) {
        context.fence_queue();
    }
}

pub(crate) fn quiet(ctx: Ctx, call: Call) {
    if let Some(context) = ctx.get(call.world()) {
        context.quiet(call);
    }
}

pub(crate) fn create(options: i64, ctx: Out<'_, Ctx>, call: Call) -> i32 {
    create_in(TeamHandle::WORLD, options, ctx, call)
}

pub(crate) fn create_in(handle: TeamHandle, options: i64, ctx: Out<'_, Ctx>, call: Call) -> i32 {
    let world = call.world();
    let made = handle.share(call).filter(|_| options & !OPTIONS == 0).map(|team| {
        // A private context works as well on the default worker, if there is no thread or descriptor for another.
        let queue = world.job.queue_with(QueueOptions::new().own_worker(options & PRIVATE != 0));
        let queue = queue.unwrap_or_else(|_| world.job.queue());
        let context = Box::new(Context::new(queue, (handle != TeamHandle::WORLD).then_some(team), handle));
        let mut made = world.contexts.made.lock();
        Ctx(&raw const **made.entry((&raw const *context).addr()).or_insert(context))
    });
    call.give("ctx", ctx, made.unwrap_or(Ctx::INVALID));
    made.is_none().into()
}

pub(crate) fn destroy(ctx: Ctx, call: Call) {
    if ctx != Ctx::INVALID && !crate::life::is_child() {
        let context = call.world().contexts.made.lock().remove(&ctx.0.addr());
        let unknown = || call.fail(format_args!("context {:p} is predefined, or destroyed already", ctx.0));
        context.unwrap_or_else(unknown).quiet(call);
    }
}

pub(crate) fn get_team(ctx: Ctx, team: Out<'_, TeamHandle>, call: Call) -> i32 {
    let context = ctx.get(call.world());
    call.give("team", team, context.map_or(TeamHandle::INVALID, |context| context.team_handle));
    context.is_none().into()
}
