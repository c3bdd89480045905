//! How a statement fails: into its `stat=`, or else by error termination.

use std::ffi::{c_char, c_int};
use std::fmt::Display;
use std::io::Write;
use std::ptr::null_mut;

use persica::Error;

use crate::images::Images;

// The values of gfortran's `iso_fortran_env`.
pub(crate) const UNLOCKED: c_int = 0;
pub(crate) const LOCKED: c_int = 1;
pub(crate) const LOCKED_OTHER_IMAGE: c_int = 2;
pub(crate) const STOPPED_IMAGE: c_int = 6000;
pub(crate) const FAILED_IMAGE: c_int = 6001;

/// What gfortran's own `allocate` gives.
pub(crate) const NO_MEMORY: c_int = 5014;
const MISUSE: c_int = 3;

pub(crate) struct Failure {
    pub(crate) code: c_int,
    message: Box<str>,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    pub(crate) fn new(code: c_int, message: impl Display) -> Self {
        Self { code, message: message.to_string().into() }
    }

    /// `code` says whether the image with that rank has stopped or failed.
    pub(crate) fn gone(code: c_int, rank: usize) -> Self {
        Self::new(
            code,
            format_args!(
                "image {} has {}",
                rank + 1,
                if code == FAILED_IMAGE { "failed" } else { "stopped" }
            ),
        )
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.code == STOPPED_IMAGE || self.code == FAILED_IMAGE
    }
}

pub(crate) fn misuse(message: impl Display) -> Failure {
    Failure::new(MISUSE, message)
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        match error {
            // Another image has begun error termination, which no `stat=` holds up.
            Error::Ended { status, .. } => exit(status),
            Error::PeerLost { rank, .. } => Self::gone(FAILED_IMAGE, rank),
            Error::PeerLeft { rank, .. } => Self::gone(STOPPED_IMAGE, rank),
            Error::HeapFull { .. } => Self::new(NO_MEMORY, format_args!("{error}. Raise CAF_HEAP_SIZE.")),
            error => misuse(error),
        }
    }
}

/// A statement's `stat=` and `errmsg=`.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    code: *mut c_int,
    message: *mut c_char,
    message_len: usize,
}

impl Status {
    pub(crate) const NONE: Self = Self { code: null_mut(), message: null_mut(), message_len: 0 };

    /// # Safety
    /// Each pointer is null, or writable until the statement ends.
    pub(crate) unsafe fn new(code: *mut c_int, message: *mut c_char, message_len: usize) -> Self {
        Self { code, message, message_len }
    }

    /// # Safety
    /// As for [`new`](Self::new).
    pub(crate) unsafe fn of(code: *mut c_int) -> Self {
        Self { code, ..Self::NONE }
    }

    pub(crate) fn is_given(self) -> bool {
        !self.code.is_null()
    }

    /// Runs the statement called `name`.
    #[inline]
    pub(crate) fn run<T: Default>(
        self,
        name: &str,
        statement: impl FnOnce(&'static Images) -> Result<T>,
    ) -> T {
        let outcome = Images::get().and_then(statement);
        // SAFETY: the promise of whoever made this.
        if let Some(code) = unsafe { self.code.as_mut() } {
            *code = outcome.as_ref().map_or_else(|failure| failure.code, |_| 0);
        }
        outcome.unwrap_or_else(|failure| {
            self.report(name, &failure);
            T::default()
        })
    }

    #[cold]
    fn report(self, name: &str, Failure { code, message }: &Failure) {
        if *code == STOPPED_IMAGE {
            crate::teams::learn_of_stops();
        }
        if !self.is_given() {
            let image =
                Images::running().map(|images| format!(" on image {}", images.me + 1)).unwrap_or_default();
            say(format_args!("Fortran runtime error: {name}{image}: {message}"));
            terminate(1);
        }
        for (index, byte) in message.bytes().chain(std::iter::repeat(b' ')).take(self.message_len).enumerate()
        {
            if !self.message.is_null() {
                // SAFETY: the promise of whoever made this.
                unsafe { self.message.cast::<u8>().add(index).write(byte) };
            }
        }
    }
}

/// In one write, so that the images' lines do not mix.
pub(crate) fn say(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Error termination, of all images.
pub(crate) fn terminate(status: c_int) -> ! {
    if let Some(images) = Images::running() {
        images.job.end(status);
    }
    exit(status)
}

/// Writes out the program's files, and ends this image. It suits any thread, whatever the others are doing.
pub(crate) fn exit(status: c_int) -> ! {
    unsafe extern "C" {
        fn _gfortran_flush_i4(unit: *mut i32);
    }
    // SAFETY: it only ends the process.
    let vanish = move || unsafe { libc::_exit(status) };
    // A thread may hold a file for ever, if it is in the middle of a statement of input or output.
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        vanish()
    });
    // SAFETY: for both, null means every file.
    unsafe {
        _gfortran_flush_i4(null_mut());
        libc::fflush(null_mut());
    }
    vanish()
}
