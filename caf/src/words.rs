//! Atomic variables, locks and events.

use std::ffi::{c_char, c_int};
use std::time::Duration;

use persica::{Atomic, Update};

use crate::failure::{
    FAILED_IMAGE, Failure, LOCKED, LOCKED_OTHER_IMAGE, Result, STOPPED_IMAGE, Status, UNLOCKED, misuse,
};
use crate::images::Images;
use crate::memory::{Token, WORD, allocated};

/// The rank and address of `len` bytes at `offset` in a coarray. Image 0 is this one.
fn locate(
    images: &Images,
    token: Token<'_>,
    offset: usize,
    len: usize,
    image: c_int,
) -> Result<(usize, usize)> {
    let coarray = allocated(token)?;
    let rank = match image {
        // Whichever team is current, all images take the same lock.
        _ if coarray.is_critical => {
            (0..images.me).find(|&rank| images.status_of(rank) != FAILED_IMAGE).unwrap_or(images.me)
        }
        0 => images.me,
        _ => images.teams.rank_of(image)?,
    };
    let address = coarray.address_in(rank).saturating_add(offset);
    coarray.check(rank, address..address.saturating_add(len)).map(|()| (rank, address))
}

/// gfortran's atomic integers and logicals have 4 bytes. It gives the old value.
fn atomic(
    name: &str,
    status: Status,
    (token, offset, image): (Token<'_>, usize, c_int),
    atomic: Atomic<u32>,
) -> Option<u32> {
    status.run(name, |images| {
        let ((rank, address), mut access) =
            (locate(images, token, offset, size_of::<u32>(), image)?, images.access.lock());
        access.before_read(rank, address..address + size_of::<u32>())?;
        Ok(Some(access.queue.fetch_atomic(images.word(rank, address)?, atomic)?))
    })
}

/// # Safety
/// `result` is null or writable.
unsafe fn give(result: *mut u32, value: Option<u32>) {
    if let Some(value) = value.filter(|_| !result.is_null()) {
        // SAFETY: the caller's promise.
        unsafe { result.write(value) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_atomic_define(
    token: Token<'_>,
    offset: usize,
    image: c_int,
    value: *const u32,
    stat: *mut c_int,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe { atomic("atomic_define", Status::of(stat), (token, offset, image), Atomic::Swap(*value)) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_atomic_ref(
    token: Token<'_>,
    offset: usize,
    image: c_int,
    value: *mut u32,
    stat: *mut c_int,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe { give(value, atomic("atomic_ref", Status::of(stat), (token, offset, image), Atomic::Fetch)) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_atomic_cas(
    token: Token<'_>,
    offset: usize,
    image: c_int,
    old: *mut u32,
    expected: *const u32,
    new: *const u32,
    stat: *mut c_int,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe {
        let swap = Atomic::CompareSwap { expected: *expected, new: *new };
        give(old, atomic("atomic_cas", Status::of(stat), (token, offset, image), swap));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_atomic_op(
    operator: c_int,
    token: Token<'_>,
    offset: usize,
    image: c_int,
    value: *const u32,
    old: *mut u32,
    stat: *mut c_int,
) {
    let operation = match operator {
        1 => Atomic::Add,
        2 => Atomic::And,
        3 => Atomic::Or,
        _ => Atomic::Xor,
    };
    // SAFETY: the compiler passes the statement's own variables.
    unsafe {
        give(old, atomic("an atomic operation", Status::of(stat), (token, offset, image), operation(*value)))
    };
}

/// A lock holds 0, or its holder's rank plus 1. This sets it to `new` if it holds `expected`, and gives what it held.
fn swap(images: &Images, (rank, address): (usize, usize), expected: usize, new: usize) -> Result<usize> {
    let (mut access, swap) =
        (images.access.lock(), Atomic::CompareSwap { expected: expected as u64, new: new as u64 });
    access.complete()?;
    Ok(access.queue.fetch_atomic(images.word(rank, address)?, swap)? as usize)
}

/// Says whether it has taken the lock. One whose holder has failed counts as free.
fn lock(images: &Images, lock: (usize, usize), may_wait: bool) -> Result<bool> {
    let (mut holder, mut pause) = (0, Duration::from_micros(1));
    loop {
        let status = (holder != 0).then(|| images.status_of(holder - 1));
        let expected = if status == Some(FAILED_IMAGE) { holder } else { 0 };
        match swap(images, lock, expected, images.me + 1)? {
            found if found == expected => return Ok(true),
            found if found == images.me + 1 => {
                return Err(Failure::new(LOCKED, "this image already holds the lock"));
            }
            found if found != holder => holder = found,
            _ if !may_wait => return Ok(false),
            found if status == Some(STOPPED_IMAGE) => return Err(Failure::gone(STOPPED_IMAGE, found - 1)),
            _ => {
                std::thread::sleep(pause);
                pause = (2 * pause).min(Duration::from_millis(1));
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_lock(
    token: Token<'_>,
    index: usize,
    image: c_int,
    acquired: *mut u32,
    stat: *mut c_int,
    message: *mut c_char,
    message_len: usize,
) {
    let take = |images| {
        lock(images, locate(images, token, index.saturating_mul(WORD), WORD, image)?, acquired.is_null())
    };
    // SAFETY: the compiler passes the statement's own variables.
    unsafe { give(acquired, Some(Status::new(stat, message, message_len).run("lock", take).into())) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_unlock(
    token: Token<'_>,
    index: usize,
    image: c_int,
    stat: *mut c_int,
    message: *mut c_char,
    message_len: usize,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe { Status::new(stat, message, message_len) }.run("unlock", |images| {
        match swap(images, locate(images, token, index.saturating_mul(WORD), WORD, image)?, images.me + 1, 0)?
        {
            // The image that kept a critical construct's lock may have failed meanwhile.
            holder if holder == images.me + 1 || allocated(token)?.is_critical => Ok(()),
            0 => Err(Failure::new(UNLOCKED, "the lock is not locked")),
            holder => Err(Failure::new(LOCKED_OTHER_IMAGE, format_args!("image {holder} holds the lock"))),
        }
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_event_post(
    token: Token<'_>,
    index: usize,
    image: c_int,
    stat: *mut c_int,
    message: *mut c_char,
    message_len: usize,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe { Status::new(stat, message, message_len) }.run("event post", |images| {
        let ((rank, address), mut access) =
            (locate(images, token, index.saturating_mul(WORD), WORD, image)?, images.access.lock());
        access.complete_for(rank)?;
        access.signal(images, rank, address, Update::Add(1))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_event_wait(
    token: Token<'_>,
    index: usize,
    until: c_int,
    stat: *mut c_int,
    message: *mut c_char,
    message_len: usize,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe { Status::new(stat, message, message_len) }.run("event wait", |images| {
        let ((me, address), count) =
            (locate(images, token, index.saturating_mul(WORD), WORD, 0)?, until.max(1) as u64);
        let event = images.own_signal(address)?;
        images.access.lock().complete()?;
        let has_come = event.value() >= count
            || images.outlast_losses(|wait, left| {
                images.job.wait_for(wait, || {
                    let is_alone = left.iter().all(|&rank| images.has_stopped(rank));
                    let has_come = event.value() >= count;
                    (has_come || is_alone).then_some(has_come)
                })
            })?;
        if !has_come {
            return Err(misuse("no image is left to post the event"));
        }
        images.access.lock().signal(images, me, address, Update::Add(count.wrapping_neg()))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_event_query(
    token: Token<'_>,
    index: usize,
    _image: c_int,
    count: *mut u32,
    stat: *mut c_int,
) {
    let query = |images: &Images| {
        // A program may spin on this.
        let _ = images.job.poll().map_err(Failure::from);
        let (_, address) = locate(images, token, index.saturating_mul(WORD), WORD, 0)?;
        Ok(Some(images.own_signal(address)?.value() as u32))
    };
    // SAFETY: the compiler passes the statement's own variables. After a failure, the count is -1.
    unsafe { give(count, Status::of(stat).run("event_query", query).or(Some(u32::MAX))) };
}
