//! Status codes, and each thread's record of its last failure.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::fmt::Display;

use persica::Error;

use self::persica_status::*;

/// How a call ended. A later release may add codes. `persica_error_message` has the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum persica_status {
    /// It succeeded.
    PERSICA_OK = 0,
    /// A pointer is null, a value is unknown, or the arguments do not go together.
    PERSICA_ERROR_INVALID = 1,
    /// A range does not lie inside its region.
    PERSICA_ERROR_OUT_OF_RANGE = 2,
    /// The word of a signal or an atomic is not aligned.
    PERSICA_ERROR_MISALIGNED = 3,
    /// A block overlaps itself, or a chain writes a byte twice with no fence between.
    PERSICA_ERROR_WRITTEN_TWICE = 4,
    /// An entry of a chain cannot be carried out. See `persica_error_entry` and `persica_error_cause`.
    PERSICA_ERROR_BAD_ENTRY = 5,
    /// The job has no such rank.
    PERSICA_ERROR_NO_SUCH_RANK = 6,
    /// A set of signals has no such index.
    PERSICA_ERROR_NO_SUCH_SIGNAL = 7,
    /// The handle's region was destroyed by its owner.
    PERSICA_ERROR_STALE_HANDLE = 8,
    /// The bytes are not a handle of this job.
    PERSICA_ERROR_BAD_HANDLE = 9,
    /// A handle, an id, a peer or a field of a struct comes from another release.
    PERSICA_ERROR_VERSION = 10,
    /// A rank or peer has died, fallen silent or been cut off, or a peer has closed. See `persica_error_rank`.
    PERSICA_ERROR_PEER_LOST = 11,
    /// A rank has left the job in good order. See `persica_error_rank`.
    PERSICA_ERROR_PEER_LEFT = 12,
    /// A wait reached its limit. The work goes on, and its buffers are still in use.
    PERSICA_ERROR_TIMED_OUT = 13,
    /// A direct path was demanded, and there is none.
    PERSICA_ERROR_NO_DIRECT_PATH = 14,
    /// There is no driver, or no such GPU.
    PERSICA_ERROR_NO_GPU = 15,
    /// A setting has a name or value that cannot be used.
    PERSICA_ERROR_SETTING = 16,
    /// The ranks could not form a job.
    PERSICA_ERROR_JOIN = 17,
    /// The operating system, the NIC or the GPU refused or failed.
    PERSICA_ERROR_SYSTEM = 18,
    /// A bug in Persica. Do nothing more with the job but destroy its objects.
    PERSICA_ERROR_INTERNAL = 19,
    /// The ranks of a collective call do not agree on the call or its arguments.
    PERSICA_ERROR_MISMATCH = 20,
    /// A heap has no room for an allocation.
    PERSICA_ERROR_HEAP_FULL = 21,
    /// A rank has ended the job. See `persica_error_rank` and `persica_error_end_status`.
    PERSICA_ERROR_ENDED = 22,
    /// A peer has as much work outstanding as it may. Nothing was posted.
    PERSICA_ERROR_BUSY = 23,
    /// The request was cancelled.
    PERSICA_ERROR_CANCELLED = 24,
}

/// A failure that has been recorded for this thread. It is small, so the paths that succeed carry little.
#[derive(Debug)]
pub(crate) struct Failed(pub(crate) persica_status);

pub(crate) type Result<T = ()> = std::result::Result<T, Failed>;

const MESSAGE_LEN: usize = 2048;
const NONE: c_int = -1;

// None of these has a destructor, so they still work in `atexit` handlers and C++ static destructors.
thread_local! {
    static MESSAGE: Cell<[u8; MESSAGE_LEN]> = const { Cell::new([0; MESSAGE_LEN]) };
    static CAUSE: Cell<persica_status> = const { Cell::new(PERSICA_OK) };
    static RANK: Cell<c_int> = const { Cell::new(NONE) };
    static ENTRY: Cell<c_int> = const { Cell::new(NONE) };
    static OS_CODE: Cell<c_int> = const { Cell::new(0) };
    static END_STATUS: Cell<c_int> = const { Cell::new(0) };
}

#[cold]
#[inline(never)]
pub(crate) fn fail(status: persica_status, message: impl Display) -> Failed {
    let (text, mut message) = (message.to_string(), [0; MESSAGE_LEN]);
    let len = (0..MESSAGE_LEN).rfind(|&len| text.is_char_boundary(len)).unwrap_or(0);
    message[..len].copy_from_slice(&text.as_bytes()[..len]);
    MESSAGE.set(message);
    CAUSE.set(status);
    RANK.set(NONE);
    ENTRY.set(NONE);
    OS_CODE.set(0);
    Failed(status)
}

#[cold]
#[inline(never)]
pub(crate) fn invalid(message: impl Display) -> Failed {
    fail(PERSICA_ERROR_INVALID, message)
}

impl Failed {
    /// Blames the failure on an entry of a chain, as the runtime does for those that it finds.
    pub(crate) fn in_entry(self, entry: usize) -> Self {
        let (message, rank, os_code) = (MESSAGE.get(), RANK.get(), OS_CODE.get());
        let cause = String::from_utf8_lossy(message.split(|&byte| byte == 0).next().unwrap_or_default());
        let failed = fail(PERSICA_ERROR_BAD_ENTRY, format_args!("entry {entry} of the chain: {cause}"));
        CAUSE.set(self.0);
        RANK.set(rank);
        OS_CODE.set(os_code);
        ENTRY.set(entry.try_into().unwrap_or(NONE));
        failed
    }
}

/// With the rank that the error is about.
pub(crate) fn status_of(error: &Error) -> (persica_status, Option<usize>) {
    match *error {
        Error::BadEntry { .. } => (PERSICA_ERROR_BAD_ENTRY, None),
        Error::Invalid { .. } => (PERSICA_ERROR_INVALID, None),
        Error::OutOfRange { rank, .. } => (PERSICA_ERROR_OUT_OF_RANGE, Some(rank)),
        Error::Misaligned { .. } => (PERSICA_ERROR_MISALIGNED, None),
        Error::WrittenTwice { rank, .. } => (PERSICA_ERROR_WRITTEN_TWICE, Some(rank)),
        Error::NoSuchRank { .. } => (PERSICA_ERROR_NO_SUCH_RANK, None),
        Error::NoSuchSignal { rank, .. } => (PERSICA_ERROR_NO_SUCH_SIGNAL, Some(rank)),
        Error::StaleHandle { rank, .. } => (PERSICA_ERROR_STALE_HANDLE, Some(rank)),
        Error::BadHandle { .. } => (PERSICA_ERROR_BAD_HANDLE, None),
        Error::Version { .. } => (PERSICA_ERROR_VERSION, None),
        Error::PeerLost { rank, .. } => (PERSICA_ERROR_PEER_LOST, Some(rank)),
        Error::PeerLeft { rank, .. } => (PERSICA_ERROR_PEER_LEFT, Some(rank)),
        Error::TimedOut { .. } => (PERSICA_ERROR_TIMED_OUT, None),
        Error::NoDirectPath { rank, .. } => (PERSICA_ERROR_NO_DIRECT_PATH, Some(rank)),
        Error::NoGpu { .. } => (PERSICA_ERROR_NO_GPU, None),
        Error::Setting { .. } => (PERSICA_ERROR_SETTING, None),
        Error::Join { .. } => (PERSICA_ERROR_JOIN, None),
        Error::System { .. } => (PERSICA_ERROR_SYSTEM, None),
        Error::Mismatch { .. } => (PERSICA_ERROR_MISMATCH, None),
        Error::HeapFull { .. } => (PERSICA_ERROR_HEAP_FULL, None),
        Error::Ended { rank, .. } => (PERSICA_ERROR_ENDED, Some(rank)),
        Error::Busy { .. } => (PERSICA_ERROR_BUSY, None),
        Error::Cancelled { .. } => (PERSICA_ERROR_CANCELLED, None),
        // tests/header.rs fails while a variant lacks its code.
        _ => (PERSICA_ERROR_INTERNAL, None),
    }
}

impl From<Error> for Failed {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        if let Error::BadEntry { entry, cause, .. } = error {
            return Self::from(*cause).in_entry(entry);
        }
        let (status, rank) = status_of(&error);
        let failed = fail(status, &error);
        if let Error::Ended { status, .. } = error {
            END_STATUS.set(status);
        }
        OS_CODE.set(error.raw_os_error().unwrap_or(0));
        RANK.set(rank.and_then(|rank| rank.try_into().ok()).unwrap_or(NONE));
        failed
    }
}

/// What this thread's last failed call tried, what happened and what to do. It is never null, and stays
/// until the thread fails again or ends. The wording is for people, and may change.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_error_message() -> *const c_char {
    MESSAGE.with(Cell::as_ptr).cast()
}

/// The rank that this thread's last failure is about, or -1: one that is lost or has left, or else the owner
/// of the memory.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_error_rank() -> c_int {
    RANK.get()
}

/// The index of the chain's entry that this thread's last failure is about, or -1.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_error_entry() -> c_int {
    ENTRY.get()
}

/// The `errno` of the system call behind this thread's last failure, or 0. It is `EINTR` if Ctrl-C has ended a join.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_error_os_code() -> c_int {
    OS_CODE.get()
}

/// The status of this thread's last failure. After `PERSICA_ERROR_BAD_ENTRY`, what is wrong with the entry.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_error_cause() -> persica_status {
    CAUSE.get()
}

/// The status that was given to `persica_job_end`, if that is the cause of this thread's last failure, or else 0.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_error_end_status() -> c_int {
    if CAUSE.get() == PERSICA_ERROR_ENDED { END_STATUS.get() } else { 0 }
}
