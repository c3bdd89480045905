//! How an image starts, stops and fails.

use std::ffi::{c_char, c_int, c_void};
use std::hash::{BuildHasher, RandomState};
use std::ptr::null_mut;

use persica::{Until, Update, Wait};

use crate::descriptor::Descriptor;
use crate::failure::{self, Failure, Status, say};
use crate::images::{HAS_STOPPED, Images};

/// Every image has set its coarrays' initial values before any goes on.
#[unsafe(no_mangle)]
extern "C" fn _gfortran_caf_init(_: *mut c_int, _: *mut c_void) {
    Status::NONE.run("starting", |images| images.teams.current().group.sync(images, false));
}

/// Normal termination. The image's coarrays stay within reach until all others have stopped or failed.
#[unsafe(no_mangle)]
extern "C" fn _gfortran_caf_finalize() {
    let Some(images) = Images::running() else { return };
    // Only the end of the job counts here, which the conversion acts on.
    let overlook = |outcome: persica::Result<()>| _ = outcome.map_err(Failure::from);
    let mut access = images.access.lock();
    let _ = access.complete();
    for rank in images.others() {
        overlook(
            images.syncs.on(rank, images.me).and_then(|it| access.queue.signal(it, Update::Add(HAS_STOPPED))),
        );
    }
    overlook(access.queue.flush());
    drop(access);
    images.teams.close();
    for rank in images.others() {
        let wait = |signal: persica::Signal<'_>| {
            signal.wait_with(Until::AtLeast(HAS_STOPPED), Wait::new().senders(&[rank]))
        };
        overlook(images.syncs.get(rank).and_then(wait).map(drop));
    }
    images.server.stop(images);
    // SAFETY: the program has ended, and so has the server.
    unsafe { Images::leave() };
}

fn stop(code: c_int) -> ! {
    _gfortran_caf_finalize();
    std::process::exit(code)
}

/// # Safety
/// `text` is null, or has `len` bytes.
unsafe fn announce(statement: &str, text: *const c_char, len: usize) {
    // SAFETY: the caller's promise.
    let text = if text.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(text.cast(), len) } };
    say(format_args!("{statement} {}", String::from_utf8_lossy(text)));
}

#[unsafe(no_mangle)]
extern "C" fn _gfortran_caf_stop_numeric(code: c_int, is_quiet: bool) -> ! {
    if !is_quiet {
        say(format_args!("STOP {code}"));
    }
    stop(code)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_stop_str(text: *const c_char, len: usize, is_quiet: bool) -> ! {
    if !is_quiet && !text.is_null() {
        // SAFETY: the compiler passes a string and its length.
        unsafe { announce("STOP", text, len) };
    }
    stop(0)
}

#[unsafe(no_mangle)]
extern "C" fn _gfortran_caf_error_stop(code: c_int, is_quiet: bool) -> ! {
    if !is_quiet {
        say(format_args!("ERROR STOP {code}"));
    }
    failure::terminate(code)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_error_stop_str(text: *const c_char, len: usize, is_quiet: bool) -> ! {
    if !is_quiet {
        // SAFETY: the compiler passes a string and its length.
        unsafe { announce("ERROR STOP", text, len) };
    }
    failure::terminate(1)
}

/// With any other status, a launcher would end the other images.
#[unsafe(no_mangle)]
extern "C" fn _gfortran_caf_fail_image() -> ! {
    // What it has sent still arrives, unless its target is gone too.
    let _ = Images::running().map(|images| images.access.lock().queue.flush());
    failure::exit(0)
}

#[unsafe(no_mangle)]
extern "C" fn _gfortran_caf_random_init(is_repeatable: bool, is_distinct: bool) {
    unsafe extern "C" {
        fn _gfortran_random_seed_i4(size: *mut i32, put: *mut Descriptor, get: *mut Descriptor);
    }
    Status::NONE.run("random_init", |images| {
        let mut state = match (is_repeatable, is_distinct) {
            (true, _) => 0,
            (false, true) => RandomState::new().hash_one(0),
            // Each image's nth such call gives the same seed, with no communication.
            (false, false) => images.teams.next_common_seed(),
        };
        state ^= if is_distinct { (images.me as u64 + 1) << 32 } else { 0 };
        let mut size = 0;
        // SAFETY: with only its first argument, it gives the number of integers in a seed.
        unsafe { _gfortran_random_seed_i4(&mut size, null_mut(), null_mut()) };
        let mut seed = Vec::from_iter((0..size).map(|_| {
            // Knuth's linear congruential generator, of whose bits the high ones are good.
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 32) as i32
        }));
        // SAFETY: the descriptor describes the seed, which outlives the call.
        unsafe { _gfortran_random_seed_i4(null_mut(), &mut Descriptor::of_integers(&mut seed), null_mut()) };
        Ok(())
    });
}
