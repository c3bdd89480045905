//! What a launcher and its ranks need of processes and signals, beyond the standard library.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, mem, ptr};

use libloading::os::unix::Library;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// The lowest descriptor that is not stdin, stdout or stderr.
const FIRST_OTHER: RawFd = 3;

/// Has the kernel kill the process that `command` starts when the thread that started it ends.
pub fn die_with_parent(command: &mut Command) {
    let parent = getpid();
    let arrange = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // No signal comes for a parent that has died already.
        if getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: between fork and exec the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(arrange) };
}

/// Whether this process ignores `signal`, as it does `SIGHUP` under `nohup`.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`.
    let mut current: libc::sigaction = unsafe { mem::zeroed() };
    // SAFETY: with no new action, the call only writes the current one to `current`.
    let status = unsafe { libc::sigaction(signal.as_raw(), ptr::null(), &raw mut current) };
    status == 0 && current.sa_sigaction == libc::SIG_IGN
}

/// Makes this process, and those that it starts from now on, ignore `signal`.
pub fn ignore(signal: Signal) -> io::Result<()> {
    // SAFETY: ignoring a signal installs no code.
    match unsafe { libc::signal(signal.as_raw(), libc::SIG_IGN) } {
        libc::SIG_ERR => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Runs `spawn` with signals blocked, as they then stay in any thread that it starts.
///
/// A program's handlers, masks and `sigwait` expect only its own threads to take signals.
pub fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: the sets are plain data, and the calls touch nothing else but this thread's mask.
    unsafe {
        let (mut blocked, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&raw mut blocked);
        // These concern only the thread that causes them.
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGPROF] {
            libc::sigdelset(&raw mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut before);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
        spawned
    }
}

/// Asks that this thread run as soon as it wakes, even on a busy core, and for a shorter time. Its share stays the
/// same.
///
/// Linux before 6.12 ignores it. A thread with any policy but the usual one is left as it is.
pub fn prefer_short_slices() {
    const SHORTEST_NANOSECONDS: u64 = 100_000;
    // SAFETY: all zeros is a valid `sched_attr`, and both calls are given its size.
    unsafe {
        let mut wish: libc::sched_attr = mem::zeroed();
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut wish, size_of_val(&wish), 0) == 0;
        if is_known && wish.sched_policy == libc::SCHED_OTHER as u32 {
            wish.sched_runtime = SHORTEST_NANOSECONDS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const wish, 0);
        }
    }
}

/// A copy of a descriptor that this process was started with. The original stays open.
pub fn copy_inherited(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call accepts any number, and leaves the descriptor of that number as it is.
    match unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, FIRST_OTHER) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the copy is new, so nobody else owns it.
        copy => Ok(unsafe { OwnedFd::from_raw_fd(copy) }),
    }
}

/// A descriptor that acts as a closed one does: reads and writes fail with `EBADF`, and `exec` does not pass it on.
pub(crate) fn open_placeholder() -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

/// Takes for good the numbers of any standard streams that are closed.
///
/// Otherwise a descriptor of ours or of a driver would get one, and with it all that the program prints.
pub fn hold_closed_standard_streams() {
    while let Some(placeholder) = open_placeholder().ok().filter(|fd| fd.as_raw_fd() < FIRST_OTHER) {
        mem::forget(placeholder);
    }
}

/// Moves a new descriptor that has got the number of a standard stream, which the program has closed since it joined.
pub fn off_standard_streams<T: Into<OwnedFd> + From<OwnedFd>>(new: T) -> io::Result<T> {
    let fd: OwnedFd = new.into();
    Ok(if fd.as_raw_fd() < FIRST_OTHER { rustix::io::fcntl_dupfd_cloexec(fd, FIRST_OTHER)? } else { fd }
        .into())
}

/// Whether this process holds an MPI library, and has called `MPI_Init`.
pub fn mpi_has_started() -> bool {
    let mut started = 0;
    // SAFETY: the signature is the MPI standard's, which allows this call at any time and on any thread.
    unsafe {
        if let Ok(initialized) =
            Library::this().get::<unsafe extern "C" fn(*mut c_int) -> c_int>("MPI_Initialized")
        {
            initialized(&raw mut started);
        }
    }
    started != 0
}
