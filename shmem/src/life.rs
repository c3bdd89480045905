//! Starting and finishing in good order.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};

use persica::Operator;

use crate::call::{Call, Out};
use crate::ending::Watcher;
use crate::world::World;
use crate::{image, mpi, settings};

pub(crate) const THREAD_MULTIPLE: i32 = 3;

static IDENTITY: OnceLock<(i32, i32)> = OnceLock::new();
static IS_CHILD: AtomicBool = AtomicBool::new(false);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// This PE's number and the number of PEs. They outlast `shmem_finalize`, since programs ask afterwards.
#[inline]
pub(crate) fn identity() -> Option<(i32, i32)> {
    IDENTITY.get().copied()
}

/// Whether this process comes of a PE's `fork`. Its exit handlers may free what the PE has made, which does nothing.
pub(crate) fn is_child() -> bool {
    IS_CHILD.load(Ordering::Relaxed)
}

pub(crate) fn why_not_running() -> &'static str {
    match identity() {
        None => "called before shmem_init",
        Some(_) if is_child() => "called in a child of fork, which is not a PE",
        Some(_) => "called after shmem_finalize",
    }
}

pub(crate) fn init(call: Call) {
    start(0, call);
}

pub(crate) fn start_pes(_: i32, call: Call) {
    start(0, call);
}

pub(crate) fn init_thread(requested: i32, provided: Out<'_, i32>, call: Call) -> i32 {
    if !(0..=THREAD_MULTIPLE).contains(&requested) {
        call.fail(format_args!("thread level {requested} is out of range: 0 to {THREAD_MULTIPLE}"));
    }
    let level = start(requested, call).thread_level;
    provided.map(|provided| provided.write(level));
    0
}

fn start(thread_level: i32, call: Call) -> &'static World {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let heap_len = settings::heap_len(settings::HEAP_SIZE, call);
        let may_share = settings::shares_static_data(call) && image::is_undisturbed() && !mpi::is_running();
        let job = call.check(mpi::join());
        IDENTITY.get_or_init(|| (job.rank() as i32, job.size() as i32));
        let world = call.check(World::join(job, heap_len, thread_level, may_share)).publish();
        Watcher::start(call);
        // SAFETY: the handlers are never unloaded. The second only stores to atomics, as a child may.
        unsafe {
            on_exit(note_status, ptr::null_mut());
            libc::pthread_atfork(None, None, Some(disown));
        }
        // Makes the linker keep it, in a static link too.
        std::hint::black_box(&FINISH_LAST);
        if world.job.rank() == 0 {
            let _ = std::io::stdout().write_all(settings::announcement().as_bytes());
        }
        if settings::get("SHMEM_DEBUG").is_some() {
            call.say(format_args!("process {}: {}", std::process::id(), world.layout()));
        }
    });
    call.world()
}

pub(crate) fn finalize(call: Call) {
    let Some(world) = World::get() else { return };
    world.contexts.quiet_all(call);
    world.kernels.get().inspect(|kernels| kernels.finish(call));
    Watcher::stop();
    let members = &world.teams.world.members;
    members.make_last();
    // No call of the program's is like this one, so a PE that is in a barrier instead is told of a mismatch.
    call.check(members.allreduce_one(0_u128, Operator::Or));
    let world = World::withdraw();
    if !world.is_null() {
        // SAFETY: it came from a box, the watcher has gone, and the program makes no more calls.
        drop(unsafe { Box::from_raw(world) });
    }
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

extern "C" fn disown() {
    IS_CHILD.store(true, Ordering::Relaxed);
    World::withdraw();
}

extern "C" fn note_status(status: c_int, _: *mut c_void) {
    HAS_FAILED.store(status != 0, Ordering::Relaxed);
}

/// It runs after the program's exit handlers and destructors, which may still make calls.
#[used]
#[unsafe(link_section = ".fini_array")]
static FINISH_LAST: extern "C" fn() = finish;

/// Finalizes for a program that has not. A PE that exits with a failure waits for nobody.
extern "C" fn finish() {
    if !HAS_FAILED.load(Ordering::Relaxed) && World::get().is_some() {
        // SAFETY: null means every stream.
        unsafe { libc::fflush(ptr::null_mut()) };
        finalize(Call::named(c"exit"));
    }
}

/// Moves that finalizing ahead of the exit handlers there are now, such as the GPU driver's.
pub(crate) fn finish_early() {
    extern "C" fn finish_now(status: c_int, argument: *mut c_void) {
        note_status(status, argument);
        finish();
    }
    // SAFETY: the handler is never unloaded.
    unsafe { on_exit(finish_now, ptr::null_mut()) };
}
