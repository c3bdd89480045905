//! The running job: its images, their heaps, and which of them have stopped or failed.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use parking_lot::Mutex;
use persica::{Heap, Job, Memory, Place, Signal, Signals, Wait};

use crate::access::Access;
use crate::failure::{FAILED_IMAGE, Failure, Result, STOPPED_IMAGE, misuse};
use crate::server::{self, Server};
use crate::teams::Teams;

/// An image that stops adds this to its signal on every other, above the count of their `sync images`.
pub(crate) const HAS_STOPPED: u64 = 1 << 62;

static RUNNING: AtomicPtr<Images> = AtomicPtr::new(std::ptr::null_mut());

pub(crate) struct Images {
    pub(crate) me: usize,
    pub(crate) access: Mutex<Access>,
    pub(crate) teams: Teams,
    pub(crate) server: Server,
    /// One for each image, and how many `sync images` this image has had with it.
    pub(crate) syncs: Signals,
    pub(crate) sync_counts: Vec<AtomicU64>,
    pub(crate) heap: Heap,
    /// The addresses of each image's part of the heap.
    heaps: Vec<Range<usize>>,
    pub(crate) job: Job,
}

fn heap_len() -> Result<usize> {
    let text = std::env::var_os("CAF_HEAP_SIZE").unwrap_or("256M".into());
    let text = text.to_string_lossy();
    let len = parse_size::Config::new()
        .with_binary()
        .parse_size(text.trim())
        .ok()
        .and_then(|len| len.try_into().ok());
    // The library's own blocks come on top.
    let len =
        len.and_then(|len: usize| len.checked_add(2 * server::MAILBOX_LEN)?.checked_next_multiple_of(4096));
    len.ok_or_else(|| {
        misuse(format_args!("CAF_HEAP_SIZE is '{text}': give a number, which K, M, G or T may follow"))
    })
}

impl Images {
    #[inline]
    pub(crate) fn running() -> Option<&'static Self> {
        // SAFETY: it is freed only as the program ends, when no other statement runs.
        unsafe { RUNNING.load(Ordering::Acquire).as_ref() }
    }

    /// The first call joins the job. It comes before the main program, if that has a coarray that is not allocatable.
    #[inline]
    pub(crate) fn get() -> Result<&'static Self> {
        Self::running().map_or_else(Self::start, Ok)
    }

    #[cold]
    fn start() -> Result<&'static Self> {
        let (len, job) = (heap_len()?, Job::join()?);
        let (heap, mut starts) = (job.heap(len, Memory::Host)?, vec![0; job.size()]);
        job.world().allgather(&[heap.region().as_ptr().expose_provenance()], &mut starts)?;
        let images = Box::leak(Box::new(Self {
            me: job.rank(),
            access: Mutex::new(Access::new(&job)),
            teams: Teams::default(),
            server: Server::new(&heap)?,
            syncs: job.signals(job.size())?,
            sync_counts: starts.iter().map(|_| AtomicU64::new(0)).collect(),
            heaps: starts.iter().map(|&start| start..start + len).collect(),
            heap,
            job,
        }));
        RUNNING.store(images, Ordering::Release);
        crate::memory::note_heap(images.heaps[images.me].clone());
        images.teams.start(images)?;
        images.server.start(images)?;
        Ok(images)
    }

    /// Leaves the job.
    ///
    /// # Safety
    /// Nothing uses the images now or later.
    pub(crate) unsafe fn leave() {
        let images = RUNNING.swap(std::ptr::null_mut(), Ordering::AcqRel);
        if !images.is_null() {
            // SAFETY: it came from a box, and the caller's promise.
            drop(unsafe { Box::from_raw(images) });
        }
    }

    pub(crate) fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.job.size()).filter(|&rank| rank != self.me)
    }

    /// The offset of an image's `address`, if that is in its heap.
    #[inline]
    pub(crate) fn offset_of(&self, rank: usize, address: usize) -> Option<usize> {
        let heap = &self.heaps[rank];
        heap.contains(&address).then(|| address - heap.start)
    }

    #[inline]
    pub(crate) fn place(&self, rank: usize, address: usize) -> Option<Place<'_>> {
        Some(self.heap.handles()[rank].at(self.offset_of(rank, address)?))
    }

    /// The place of a lock, an event or an atomic variable.
    pub(crate) fn word(&self, rank: usize, address: usize) -> Result<Place<'_>> {
        self.place(rank, address).ok_or_else(|| misuse("the variable is not in a coarray"))
    }

    pub(crate) fn own_signal(&self, address: usize) -> Result<Signal<'_>> {
        Ok(self.heap.region().signal(address.wrapping_sub(self.heaps[self.me].start))?)
    }

    /// Takes `len` bytes of this image's heap, and gives their address.
    pub(crate) fn allocate(&self, len: usize) -> Result<usize> {
        Ok(self.heaps[self.me].start + self.heap.alloc_alone(len.max(1))?)
    }

    pub(crate) fn free(&self, address: usize) -> Result {
        Ok(self.heap.free_alone(address.wrapping_sub(self.heaps[self.me].start))?)
    }

    pub(crate) fn has_stopped(&self, rank: usize) -> bool {
        self.syncs.get(rank).is_ok_and(|signal| signal.value() >= HAS_STOPPED)
    }

    /// What `image_status` says.
    pub(crate) fn status_of(&self, rank: usize) -> c_int {
        let is_lost = rank != self.me && self.job.poll_from(&[rank]).map_err(Failure::from).is_err();
        match (self.has_stopped(rank), is_lost) {
            (true, _) => STOPPED_IMAGE,
            (false, true) => FAILED_IMAGE,
            (false, false) => 0,
        }
    }

    /// Runs `wait` until it ends with anything but a loss. It is told which other images are left.
    pub(crate) fn outlast_losses<T>(
        &self,
        wait: impl Fn(Wait<'_>, &[usize]) -> persica::Result<T>,
    ) -> Result<T> {
        let mut left = Vec::from_iter(self.others());
        loop {
            match wait(Wait::new().senders(&[&left[..], &[self.me]].concat()), &left) {
                Err(persica::Error::PeerLost { rank, .. } | persica::Error::PeerLeft { rank, .. })
                    if left.contains(&rank) =>
                {
                    left.retain(|&other| other != rank);
                }
                outcome => return Ok(outcome?),
            }
        }
    }
}
