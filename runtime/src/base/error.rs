//! What can go wrong. Each message says what was tried, what happened and, where it can, what to do.

use std::io;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use persica_kernel_shim::limits;

use super::party::Party;

/// The result of a Persica call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A call that is refused for its arguments has moved no byte.
///
/// Where an endpoint or its peer is meant, a field `rank` has a number that no job has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A range does not lie inside its region.
    #[error("{len} bytes at offset {offset} do not fit in {}'s region of {region_len} bytes", Party(*rank))]
    #[non_exhaustive]
    OutOfRange {
        /// The region's owner.
        rank: usize,
        /// Where the range starts.
        offset: usize,
        /// The range's length.
        len: usize,
        /// The region's length.
        region_len: usize,
    },

    /// The word of a signal or an atomic is not aligned.
    #[error("the word at offset {offset} is not aligned to {len} bytes")]
    #[non_exhaustive]
    Misaligned {
        /// The word's offset in its region.
        offset: usize,
        /// The word's length.
        len: usize,
    },

    /// A block overlaps itself, or two entries of a chain write the same byte with no fence between them.
    #[error(
        "the byte at offset {offset} of rank {rank}'s region is written twice{}",
        other_entry.map(|entry| format!(": also by entry {entry}, with no fence between")).unwrap_or_default()
    )]
    #[non_exhaustive]
    WrittenTwice {
        /// The region's owner.
        rank: usize,
        /// One such byte.
        offset: usize,
        /// The earlier entry, unless one block writes the byte both times.
        other_entry: Option<usize>,
    },

    /// An entry of a chain cannot be carried out.
    #[error("entry {entry} of the chain: {cause}")]
    #[non_exhaustive]
    BadEntry {
        /// Its number, from 0. Fences count.
        entry: usize,
        /// What is wrong with it.
        cause: Box<Error>,
    },

    /// The job has no such rank.
    #[error("there is no rank {rank}: the job has ranks 0 to {}", size - 1)]
    #[non_exhaustive]
    NoSuchRank {
        /// The rank asked for.
        rank: usize,
        /// The number of ranks.
        size: usize,
    },

    /// A set of signals has no such index.
    #[error("there is no signal {index} on rank {rank}, which has {count}")]
    #[non_exhaustive]
    NoSuchSignal {
        /// The rank whose signal was asked for.
        rank: usize,
        /// The index asked for.
        index: usize,
        /// How many signals that rank has.
        count: usize,
    },

    /// The handle's region was dropped by its owner.
    #[error("the handle is stale: {} has dropped its region {region}", Party(*rank))]
    #[non_exhaustive]
    StaleHandle {
        /// The region's owner.
        rank: usize,
        /// The region's number on that rank.
        region: u64,
    },

    /// The bytes are not a handle of this job.
    #[error("cannot attach the handle: {problem}")]
    #[non_exhaustive]
    BadHandle {
        /// What is wrong with them.
        problem: String,
    },

    /// A handle or a peer comes from a Persica that speaks another version.
    #[error(
        "{what} has version {theirs}, and this Persica speaks version {ours}. Use one release on every rank."
    )]
    #[non_exhaustive]
    Version {
        /// What carries the version.
        what: String,
        /// Its version.
        theirs: u32,
        /// The version of this library.
        ours: u32,
    },

    /// The arguments do not go together, such as a region of one job on a queue of another.
    #[error("{problem}")]
    #[non_exhaustive]
    Invalid {
        /// What is wrong.
        problem: String,
    },

    /// The members of a team did not make the same collective call.
    #[error("the members of a team disagree: {problem}")]
    #[non_exhaustive]
    Mismatch {
        /// Who called what.
        problem: String,
    },

    /// A heap has no room for a block. It is unchanged, and in a collective call every rank gets this error.
    #[error("no room for {len} bytes in a heap of {heap_len} bytes, whose largest gap has {largest_gap}")]
    #[non_exhaustive]
    HeapFull {
        /// The length asked for.
        len: usize,
        /// The heap's length.
        heap_len: usize,
        /// The most free bytes in one piece.
        largest_gap: usize,
    },

    /// A rank or peer that the call depends on has died, fallen silent or been cut off. A peer may also have closed.
    #[error("{} is lost: {cause}", Party(*rank))]
    #[non_exhaustive]
    PeerLost {
        /// The lost rank.
        rank: usize,
        /// What was observed.
        cause: String,
    },

    /// A rank that the call depends on has left the job in good order.
    #[error("rank {rank} has left the job. Meet at a barrier before leaving if others still need a rank.")]
    #[non_exhaustive]
    PeerLeft {
        /// The rank that left.
        rank: usize,
    },

    /// A wait reached its deadline. The work goes on, and its buffers are still in use.
    #[error("gave up after {waited:.1?} of waiting for {what}")]
    #[non_exhaustive]
    TimedOut {
        /// What was waited for.
        what: String,
        /// For how long.
        waited: Duration,
    },

    /// A direct path was demanded, and there is none.
    #[error(
        "no direct path to {}: {reason}. Set PERSICA_GPU_PATH=auto to stage through host memory.",
        Party(*rank)
    )]
    #[non_exhaustive]
    NoDirectPath {
        /// The rank whose memory was to be reached.
        rank: usize,
        /// Why there is none.
        reason: String,
    },

    /// GPU memory was asked for, and there is no driver or no such GPU.
    #[error("cannot use GPU {gpu}: {reason}")]
    #[non_exhaustive]
    NoGpu {
        /// The CUDA ordinal asked for.
        gpu: usize,
        /// Why it cannot be used.
        reason: String,
    },

    /// A setting has a name or value that cannot be used.
    #[error("{name}: {problem}")]
    #[non_exhaustive]
    Setting {
        /// The setting's name in the environment.
        name: String,
        /// What is wrong, and the choices.
        problem: String,
    },

    /// The ranks could not form a job.
    #[error("cannot join the job: {problem}")]
    #[non_exhaustive]
    Join {
        /// What happened, and what to do.
        problem: String,
        #[doc(hidden)]
        source: Option<OsError>,
    },

    /// The operating system, the NIC or the GPU refused or failed.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        /// What was tried.
        action: String,
        /// What happened, and what to do.
        cause: String,
        #[doc(hidden)]
        source: Option<OsError>,
    },

    /// A rank has [ended](crate::Job::end) the job.
    #[error("rank {rank} has ended the job with status {status}")]
    #[non_exhaustive]
    Ended {
        /// The rank that ended it.
        rank: usize,
        /// The status that it gave.
        status: i32,
    },

    /// A [peer](crate::Peer) has as much work outstanding as it may. Nothing was posted.
    #[error("{problem}. Post more once some have ended.")]
    #[non_exhaustive]
    Busy {
        /// Which limit is reached.
        problem: String,
    },

    /// The [request](crate::Request) was cancelled. Any part of it may have been carried out.
    #[error("the request was cancelled")]
    #[non_exhaustive]
    Cancelled {},
}

/// An [`io::Error`] that is only a code, and so can be cloned and compared.
#[derive(Clone, Debug)]
pub struct OsError(Arc<AssertUnwindSafe<io::Error>>);

impl OsError {
    fn behind(cause: &io::Error) -> Option<Self> {
        Some(Self(Arc::new(AssertUnwindSafe(io::Error::from_raw_os_error(limits::os_code(cause)?)))))
    }
}

/// This makes the [`io::Error`] itself the source.
impl Deref for OsError {
    type Target = io::Error;

    fn deref(&self) -> &io::Error {
        &self.0
    }
}

impl PartialEq for OsError {
    fn eq(&self, other: &Self) -> bool {
        self.raw_os_error() == other.raw_os_error()
    }
}

impl Eq for OsError {}

impl Error {
    /// The `errno` of the system call that has failed, if that is the cause. The error's
    /// [`source`](std::error::Error::source) is then an [`io::Error`] with that code.
    pub fn raw_os_error(&self) -> Option<i32> {
        match self {
            Self::BadEntry { cause, .. } => cause.raw_os_error(),
            _ => limits::os_code(self),
        }
    }

    /// Gives a failure to join, or one of the system, the code of `cause`.
    pub(crate) fn caused_by(mut self, cause: &io::Error) -> Self {
        if let Self::Join { source, .. } | Self::System { source, .. } = &mut self {
            *source = OsError::behind(cause);
        }
        self
    }

    pub(crate) fn join(problem: impl Into<String>) -> Self {
        Self::Join { problem: problem.into(), source: None }
    }

    pub(crate) fn invalid(problem: impl Into<String>) -> Self {
        Self::Invalid { problem: problem.into() }
    }

    pub(crate) fn mismatch(problem: impl Into<String>) -> Self {
        Self::Mismatch { problem: problem.into() }
    }

    #[cold]
    pub(crate) fn of_another_job(what: &str) -> Self {
        Self::invalid(format!("the {what} belongs to another job or endpoint"))
    }

    #[cold]
    pub(crate) fn word_on_gpu() -> Self {
        Self::invalid(
            "signals and atomic views need a host region, and this one is on a GPU. `Job::signals_in` makes signals there",
        )
    }

    #[cold]
    pub(crate) fn signal_on_another_gpu(stream: usize, signal: usize) -> Self {
        Self::invalid(format!("a stream of GPU {stream} cannot wait for a signal on GPU {signal}"))
    }

    #[cold]
    pub(crate) fn too_many_twins() -> Self {
        Self::invalid(
            "a GPU's table has no room for another stream or set of signals: too many objects have twins",
        )
    }

    #[cold]
    pub(crate) fn signal_elsewhere(data: usize, signal: usize) -> Self {
        Self::invalid(format!("the data goes to rank {data}, but its signal to rank {signal}"))
    }

    pub(crate) fn io(action: impl Into<String>, cause: &io::Error) -> Self {
        Self::system(action, limits::describe(cause)).caused_by(cause)
    }

    pub(crate) fn system(action: impl Into<String>, cause: impl ToString) -> Self {
        Self::System { action: action.into(), cause: cause.to_string(), source: None }
    }
}

#[test]
fn an_error_keeps_the_code_of_the_system_call_behind_it() {
    use std::error::Error as _;

    let cause = limits::explain("open it", rustix::io::Errno::MFILE);
    for error in [Error::io("start", &cause), Error::join("no files").caused_by(&cause)] {
        let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
        assert_eq!(source.and_then(io::Error::raw_os_error), Some(24));
        assert_eq!(Error::BadEntry { entry: 0, cause: error.into() }.raw_os_error(), Some(24));
    }
    assert!(Error::io("start", &io::Error::other("no call")).source().is_none());
}
