//! The `sync` statements, which go on working among the images that are left.

use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::time::Duration;

use parking_lot::Mutex;
use persica::{Atomic, Team, Until, Update, Wait};

use crate::failure::{Failure, Result, STOPPED_IMAGE, Status, misuse};
use crate::images::{HAS_STOPPED, Images};
use crate::memory::{WORD, note_bounds};

/// The images of one or more teams.
pub(crate) struct Group {
    /// Their ranks in the job.
    pub(crate) ranks: Vec<usize>,
    pub(crate) me: usize,
    /// An image that stops drops it, which ends the others' calls.
    team: Mutex<Option<Team>>,
    /// The address, in each image, of how many times it has come to synchronise them.
    arrivals: Vec<usize>,
}

/// The worse of two outcomes. The standard puts an image that has stopped before one that has failed.
fn worse(one: Result, other: Result) -> Result {
    match (&one, &other) {
        (Err(failure), Err(next)) if failure.is_gone() && (next.code == STOPPED_IMAGE || !next.is_gone()) => {
            other
        }
        _ => one.and(other),
    }
}

impl Group {
    /// Collective among `ranks`.
    pub(crate) fn new(images: &Images, ranks: Vec<usize>) -> Result<Self> {
        let (team, count) = (images.job.team(ranks.iter().copied(), 0)?, images.allocate(WORD)?);
        // SAFETY: the block is new, and is never freed.
        unsafe { (count as *mut u64).write(0) };
        let mut group = Self { me: team.rank(), team: Mutex::new(Some(team)), ranks, arrivals: Vec::new() };
        group.arrivals = group.gather(images, count)?;
        Ok(group)
    }

    #[inline]
    pub(crate) fn rank_of(&self, image: c_int) -> Result<usize> {
        let rank = self.ranks.get((image as usize).wrapping_sub(1)).copied();
        rank.ok_or_else(|| {
            misuse(format_args!("there is no image {image}: they are 1 to {}", self.ranks.len()))
        })
    }

    pub(crate) fn close(&self) {
        self.team.lock().take();
    }

    /// Makes a collective call, and blames a failure on any image that is gone.
    #[inline]
    pub(crate) fn call(&self, images: &Images, call: impl FnOnce(&Team) -> persica::Result<()>) -> Result {
        let outcome = call(self.team.lock().as_ref().ok_or_else(|| misuse("this image has stopped"))?);
        outcome.map_err(Failure::from).or_else(|failure| {
            let of = |&rank| {
                Some(images.status_of(rank))
                    .filter(|&code| code != 0)
                    .map_or(Ok(()), |code| Err(Failure::gone(code, rank)))
            };
            self.ranks.iter().map(of).fold(Ok(()), worse).and(Err(failure))
        })
    }

    /// Collective: each image's `value`.
    pub(crate) fn gather(&self, images: &Images, value: usize) -> Result<Vec<usize>> {
        let mut values = vec![0; self.ranks.len()];
        self.call(images, |team| team.allgather(&[value], &mut values)).map(|()| values)
    }

    /// `sync all`. If the program `goes_on` after a failure, the images that are left have still met.
    pub(crate) fn sync(&self, images: &Images, goes_on: bool) -> Result {
        images.access.lock().complete()?;
        // SAFETY: it is an aligned word of the heap, which is never freed.
        let arrivals = unsafe { AtomicU64::from_ptr(self.arrivals[self.me] as *mut u64) };
        let count = arrivals.load(Ordering::Relaxed) + 1;
        arrivals.store(count, Ordering::Release);
        match self.call(images, Team::barrier) {
            Err(failure) if failure.is_gone() && goes_on => {
                let wait = |(&rank, &address)| wait_for_arrival(images, rank, address, count);
                self.ranks.iter().zip(&self.arrivals).map(wait).fold(Ok(()), worse)
            }
            outcome => outcome,
        }
    }
}

/// It asks, since an image may have come through the barrier before that broke.
fn wait_for_arrival(images: &Images, rank: usize, address: usize, count: u64) -> Result {
    loop {
        let has_stopped = images.has_stopped(rank);
        if images.access.lock().queue.fetch_atomic(images.word(rank, address)?, Atomic::<u64>::Fetch)?
            >= count
        {
            return Ok(());
        }
        if has_stopped {
            return Err(Failure::gone(STOPPED_IMAGE, rank));
        }
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// These statements pass a pointer to their message's address.
///
/// # Safety
/// The arguments are as the compiler passes them.
unsafe fn status(stat: *mut c_int, message: Option<&*mut c_char>, message_len: usize) -> Status {
    // SAFETY: the caller's promise.
    unsafe { Status::new(stat, message.copied().unwrap_or_default(), message_len) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_sync_all(
    stat: *mut c_int,
    message: Option<&*mut c_char>,
    message_len: usize,
) {
    note_bounds();
    // SAFETY: the compiler passes the statement's own variables.
    let status = unsafe { status(stat, message, message_len) };
    status.run("sync all", |images| images.teams.current().group.sync(images, status.is_given()));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_sync_memory(
    stat: *mut c_int,
    message: Option<&*mut c_char>,
    message_len: usize,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe { status(stat, message, message_len) }
        .run("sync memory", |images| images.access.lock().complete());
    fence(Ordering::SeqCst);
    crate::teams::learn_of_stops();
}

/// A `count` of -1 means all.
#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_sync_images(
    count: c_int,
    list: *const c_int,
    stat: *mut c_int,
    message: Option<&*mut c_char>,
    message_len: usize,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe { status(stat, message, message_len) }.run("sync images", |images| {
        let group = images.teams.current().group;
        let mut ranks: Vec<usize> = match count {
            ..0 => group.ranks.clone(),
            _ => (0..count as usize)
                // SAFETY: as above.
                .map(|index| group.rank_of(unsafe { list.add(index).read() }))
                .collect::<Result<_>>()?,
        };
        ranks.sort_unstable();
        if let Some(pair) = ranks.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(misuse(format_args!("image {} is named twice", pair[0] + 1)));
        }
        ranks.retain(|&rank| rank != images.me);
        sync_with(images, &ranks)
    });
}

fn sync_with(images: &Images, ranks: &[usize]) -> Result {
    let mut access = images.access.lock();
    if let &[only] = ranks { access.complete_for(only) } else { access.complete() }?;
    for &rank in ranks {
        // The wait tells of a loss.
        let _ = access.queue.signal(images.syncs.on(rank, images.me)?, Update::Add(1));
    }
    drop(access);
    let wait = |&rank: &usize| {
        let count = images.sync_counts[rank].fetch_add(1, Ordering::Relaxed) + 1;
        let value = images.syncs.get(rank)?.wait_with(Until::AtLeast(count), Wait::new().senders(&[rank]))?;
        if value % HAS_STOPPED < count { Err(Failure::gone(STOPPED_IMAGE, rank)) } else { Ok(()) }
    };
    ranks.iter().map(wait).fold(Ok(()), worse)
}
