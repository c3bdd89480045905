//! Moves a program's own variables onto a memory file, at the addresses that they have, and keeps `fork` right for
//! them.
//!
//! A child must get its own copy, as it would have. So a snapshot is taken before each fork, and takes the shared
//! pages' place in the child.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, ptr, slice};

use rustix::fs::{SeekFrom, fstat, seek};

use super::{SharedFile, map, page_size, unmap};
use crate::Window;
use crate::process::{copy_inherited, without_signals};

const ACCESS: i32 = libc::PROT_READ | libc::PROT_WRITE;

struct Moved {
    start: usize,
    len: usize,
    file: OwnedFd,
    identity: (u64, u64),
    offset: usize,
}

impl Moved {
    /// `None` if the program has closed the descriptor, whose number may then be another file's.
    fn file(&self) -> Option<&OwnedFd> {
        Some(&self.file).filter(|file| identify(file).is_ok_and(|found| found == self.identity))
    }
}

fn identify(file: &OwnedFd) -> io::Result<(u64, u64)> {
    Ok(fstat(file).map(|status| (status.st_dev, status.st_ino))?)
}

static MOVED: OnceLock<Moved> = OnceLock::new();
static IS_SHARED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static SNAPSHOT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The program's own handlers use its variables. Registered before those, ours runs last before a fork and first after
/// it.
#[used]
#[unsafe(link_section = ".init_array")]
static WATCH_FORKS: extern "C" fn() = {
    extern "C" fn register() {
        // SAFETY: the C library forgets the handlers of a library that is unloaded. They make only system calls and
        // copies.
        unsafe { libc::pthread_atfork(Some(take_snapshot), Some(drop_snapshot), Some(use_snapshot)) };
    }
    register
};

/// Makes `pages` show `file` from `offset` on, with the same bytes, for as long as the process lives. `alias` is
/// another mapping of that part of the file, which is still zero. A process can do this once.
///
/// # Safety
/// `pages` are whole pages that stay mapped for ever. No other thread or device writes them during the call.
pub unsafe fn move_to_file(
    pages: Window<'_>,
    (file, offset): (&SharedFile, usize),
    alias: Window<'_>,
) -> io::Result<()> {
    std::hint::black_box(&WATCH_FORKS);
    let (start, len) = (pages.as_ptr().expose_provenance(), pages.len());
    let holds = |address: usize| (start..start + len).contains(&address);
    if holds((&raw const MOVED).addr()) || holds((&raw const start).addr()) {
        return Err(io::Error::other(
            "Persica's own threads use them, as in a program that is linked statically",
        ));
    }
    if alias.len() != len || !(start | len | offset).is_multiple_of(page_size()) {
        return Err(io::Error::other("they are not whole pages"));
    }
    if !was_loaded_at_start_up() {
        return Err(io::Error::other(
            "the library was loaded late, so the program's fork handlers may run before its own",
        ));
    }
    let file = copy_inherited(file.as_fd().as_raw_fd())?;
    let moved = Moved { start, len, identity: identify(&file)?, file, offset };
    let fd = moved.file.as_raw_fd();
    MOVED.set(moved).map_err(|_| io::Error::other("this process has shared some already"))?;
    // A signal's handler could write them between the two steps.
    without_signals(|| {
        for at in (0..len).step_by(page_size()) {
            // SAFETY: the page lies inside, and nothing writes it.
            let words =
                unsafe { slice::from_raw_parts(pages.as_ptr().add(at).cast::<u64>(), page_size() / 8) };
            // Pages of zeros go on costing nothing.
            if words.iter().fold(0, |bits, word| bits | word) != 0 {
                copy_words(alias.skip(at), pages.skip(at).take(page_size()));
            }
        }
        // SAFETY: the new pages hold what the old ones do.
        unsafe { map(start, len, ACCESS, libc::MAP_SHARED | libc::MAP_FIXED, (fd, offset)) }
    })?;
    IS_SHARED.store(true, Ordering::Release);
    Ok(())
}

/// The loader lists itself among the objects that it starts with, and all that `dlopen` adds after those.
fn was_loaded_at_start_up() -> bool {
    const OURS: c_int = 1;
    const LOADER: c_int = 2;
    unsafe extern "C" fn recognise(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded object and its headers.
        let (base, headers, loader) = unsafe {
            let headers = slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
            ((*object).dlpi_addr, headers, libc::getauxval(libc::AT_BASE))
        };
        let ours = ((&raw const MOVED).addr() as u64).wrapping_sub(base);
        match headers.iter().any(|it| (it.p_vaddr..it.p_vaddr + it.p_memsz).contains(&ours)) {
            true => OURS,
            false if base == loader => LOADER,
            false => 0,
        }
    }
    // SAFETY: the callback takes no data.
    unsafe { libc::dl_iterate_phdr(Some(recognise), ptr::null_mut()) == OURS }
}

/// Not by `memmove`, in which a sanitizer would report the guards that it keeps between the variables.
fn copy_words(to: Window<'_>, from: Window<'_>) {
    for (to, from) in to.words().iter().zip(from.words()) {
        to.store(from.load(Ordering::Relaxed), Ordering::Relaxed);
    }
}

fn shared() -> Option<&'static Moved> {
    MOVED.get().filter(|_| IS_SHARED.load(Ordering::Acquire))
}

extern "C" fn take_snapshot() {
    let Some(moved @ Moved { start, len, offset, .. }) = shared() else { return };
    // SAFETY: it is a new mapping.
    let Ok(copy) = (unsafe { map(0, *len, ACCESS, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, (-1, 0)) }) else {
        return;
    };
    // Reading a hole would fill it.
    let file = moved.file().ok_or(rustix::io::Errno::BADF);
    let find =
        |from: SeekFrom| seek(file?, from).map(|found| (found as usize).saturating_sub(*offset).min(*len));
    let mut done = 0;
    while done < *len {
        let data = match find(SeekFrom::Data((offset + done) as u64)) {
            Err(rustix::io::Errno::NXIO) => break,
            found => found.unwrap_or(done).max(done),
        };
        done = find(SeekFrom::Hole((offset + data) as u64)).ok().filter(|&end| end > data).unwrap_or(*len);
        let [from, to] = [*start, copy].map(|base| ptr::with_exposed_provenance_mut::<u8>(base + data));
        // SAFETY: both ranges lie in their mappings.
        unsafe { copy_words(Window::from_raw(to, done - data), Window::from_raw(from, done - data)) };
    }
    SNAPSHOT.set(Some(copy));
}

extern "C" fn drop_snapshot() {
    if let (Some(copy), Some(moved)) = (SNAPSHOT.take(), shared()) {
        // SAFETY: nothing else knows of it.
        unsafe { unmap(copy, moved.len) };
    }
}

extern "C" fn use_snapshot() {
    let Some(pages @ &Moved { start, len, offset, .. }) = shared() else { return };
    IS_SHARED.store(false, Ordering::Relaxed);
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    let pointer = ptr::with_exposed_provenance_mut::<c_void>;
    // SAFETY: the child has one thread, and the new pages hold what the old ones did.
    unsafe {
        let remap = |copy| libc::mremap(pointer(copy), len, len, flags, pointer(start));
        if SNAPSHOT.take().map(remap).is_none_or(|moved| moved == libc::MAP_FAILED)
            && let Some(file) = pages.file()
        {
            // With no memory for a snapshot, the child may see its parent's later writes, but cannot harm it.
            let _ = map(start, len, ACCESS, libc::MAP_PRIVATE | libc::MAP_FIXED, (file.as_raw_fd(), offset));
        }
    }
}
