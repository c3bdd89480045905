//! Children of `fork` that run on in the rank's code, as a data loader's workers do.

#![allow(unsafe_code)]

/// One that takes longer than this hangs.
const SECONDS_TO_LIVE: u32 = 60;

/// Dropping it waits for the child, and checks that it has ended well.
pub struct Child(libc::pid_t);

/// `None` in the child, which has to [`exit`].
pub fn fork() -> Option<Child> {
    // SAFETY: glibc's allocator works in the child, and Persica promises the rest.
    match unsafe { libc::fork() } {
        0 => {
            // SAFETY: it takes no pointer.
            unsafe { libc::alarm(SECONDS_TO_LIVE) };
            None
        }
        -1 => panic!("cannot fork: {}", std::io::Error::last_os_error()),
        child => Some(Child(child)),
    }
}

pub fn exit() -> ! {
    // SAFETY: it takes no pointer.
    unsafe { libc::_exit(0) }
}

impl Drop for Child {
    fn drop(&mut self) {
        let mut status = 0;
        // SAFETY: `status` is writable.
        assert_eq!(unsafe { libc::waitpid(self.0, &raw mut status, 0) }, self.0);
        assert_eq!(status, 0, "the child has failed");
    }
}
