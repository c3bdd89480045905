//! What a child of `fork` may not have of its parent's: it has the memory and descriptors, but none of the threads.
//!
//! In the child, and before `fork` returns there:
//!
//! - every [`Origin`] that was made so far becomes inherited;
//! - every [private socket](private_socket) is closed, so that its peer sees it end when the parent lets go;
//! - every [flag](clear_in_children) is cleared, which shuts paths that are too short to ask an origin.

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};

use crate::process::open_placeholder;

/// How many forks lie between this process and the first that was watched.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// The standard library's lock, since `parking_lot` may hand its own to a waiter that the child does not have.
static PRIVATE: Mutex<Private> = Mutex::new(Private { sockets: Vec::new(), flags: Vec::new() });

thread_local! {
    /// Held by a thread while it forks. With no destructor, it serves in exit handlers too.
    static FORKING: Cell<ManuallyDrop<Option<MutexGuard<'static, Private>>>> =
        const { Cell::new(ManuallyDrop::new(None)) };
}

struct Private {
    /// For each descriptor, the inode of the last private socket that had its number.
    sockets: Vec<Option<u64>>,
    flags: Vec<Weak<AtomicBool>>,
}

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub struct Origin(u64);

impl Origin {
    /// This process.
    pub fn here() -> Self {
        watch_forks();
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this process descends from that one by `fork`.
    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }
}

/// Makes a socket that no child of `fork` holds. There its number is taken by a descriptor that does nothing.
///
/// `make` must not block: a fork waits for it, so that none comes between the making and the noting.
pub fn private_socket<T: AsFd>(make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    watch_forks();
    let mut private = lock();
    let socket = make()?;
    let fd = socket.as_fd().as_raw_fd();
    if private.sockets.len() <= fd as usize {
        private.sockets.resize(fd as usize + 1, None);
    }
    private.sockets[fd as usize] = socket_inode(fd);
    Ok(socket)
}

/// Makes `flag` false in every child of a later `fork`.
pub fn clear_in_children(flag: &Arc<AtomicBool>) {
    watch_forks();
    let flags = &mut lock().flags;
    if flags.len() == flags.capacity() {
        flags.retain(|flag| flag.strong_count() > 0);
        // The next sweep is then as far off as this one was long.
        flags.shrink_to(2 * flags.len());
        flags.reserve(flags.len());
    }
    flags.push(Arc::downgrade(flag));
}

fn lock() -> MutexGuard<'static, Private> {
    PRIVATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn watch_forks() {
    static WATCHING: Once = Once::new();
    // SAFETY: the handlers are never unloaded. The child's makes only system calls, and stores to memory.
    WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) });
}

extern "C" fn before() {
    FORKING.set(ManuallyDrop::new(Some(lock())));
}

fn end_forking() -> Option<MutexGuard<'static, Private>> {
    ManuallyDrop::into_inner(FORKING.take())
}

extern "C" fn in_parent() {
    drop(end_forking());
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    let Some(mut private) = end_forking() else { return };
    for flag in private.flags.iter().filter_map(Weak::upgrade) {
        flag.store(false, Ordering::Relaxed);
    }
    for (fd, inode) in (0..).zip(private.sockets.drain(..)) {
        // The socket may have been closed since, and its number may now be the program's.
        if inode.is_some() && inode == socket_inode(fd) {
            blank(fd);
        }
    }
}

fn socket_inode(fd: RawFd) -> Option<u64> {
    // SAFETY: all zeros is a valid `stat`, and the call accepts any number.
    let (status, stat) = unsafe {
        let mut stat: libc::stat = std::mem::zeroed();
        (libc::fstat(fd, &raw mut stat), stat)
    };
    (status == 0 && stat.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(stat.st_ino)
}

/// Closes a socket but keeps its number taken, since its owner's copy in this process may yet close it.
fn blank(fd: RawFd) {
    // SAFETY: the child has one thread, so nothing else can take the number meanwhile. Closing comes first because
    // the process may have no descriptor to spare.
    unsafe {
        libc::close(fd);
        match open_placeholder() {
            Ok(placeholder) if placeholder.as_raw_fd() == fd => std::mem::forget(placeholder),
            Ok(placeholder) => _ = libc::dup3(placeholder.as_raw_fd(), fd, libc::O_CLOEXEC),
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixDatagram, UnixStream};

    use super::*;

    /// `check` must not allocate or lock, since the other tests' threads are running.
    fn holds_in_a_child(check: impl FnOnce() -> bool) -> bool {
        let mut status = 0;
        // SAFETY: the child makes only system calls.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(i32::from(!check())),
                child => assert_eq!(libc::waitpid(child, &raw mut status, 0), child),
            }
        }
        status == 0
    }

    #[test]
    fn a_child_inherits_origins_and_loses_flags_and_private_sockets() {
        let (origin, flag) = (Origin::here(), Arc::new(AtomicBool::new(true)));
        clear_in_children(&flag);
        let private = private_socket(UnixDatagram::unbound).unwrap();
        let is_ours = || {
            [
                !origin.is_inherited(),
                flag.load(Ordering::Relaxed),
                socket_inode(private.as_raw_fd()).is_some(),
            ]
        };
        assert!(holds_in_a_child(|| is_ours() == [false; 3] && !Origin::here().is_inherited()));
        assert!(holds_in_a_child(|| rustix::io::fcntl_getfd(&private).is_ok()));
        assert_eq!(is_ours(), [true; 3]);
    }

    #[test]
    fn a_socket_of_the_program_is_left_alone_though_it_has_an_old_number() {
        let mut number = std::os::fd::OwnedFd::from(private_socket(UnixDatagram::unbound).unwrap());
        rustix::io::dup2(UnixStream::pair().unwrap().0, &mut number).unwrap();
        assert!(holds_in_a_child(|| socket_inode(number.as_raw_fd()).is_some()));
    }

    #[test]
    fn flags_that_are_gone_are_forgotten() {
        (0..10_000).for_each(|_| clear_in_children(&Arc::default()));
        assert!(lock().flags.capacity() < 100);
    }
}
