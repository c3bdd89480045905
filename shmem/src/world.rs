//! Everything that exists between `shmem_init` and `shmem_finalize`.

use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use persica::{Job, Memory, Operator, Result};

use crate::active_sets::ActiveSets;
use crate::call::Call;
use crate::context::Contexts;
use crate::ending::Notices;
use crate::image::{Image, Likeness};
use crate::kernels::Kernels;
use crate::segment::{Mapped, Segment};
use crate::teams::Teams;

/// Static data beyond this is likely to be sparse. Moving it reads every page, and shared pages cost memory once read.
const MOST_SHARED: usize = 512 << 20;

static WORLD: AtomicPtr<World> = AtomicPtr::new(ptr::null_mut());

/// The fields are dropped in this order, so operations complete before their memory goes.
pub(crate) struct World {
    pub(crate) kernels: OnceLock<Kernels>,
    pub(crate) contexts: Contexts,
    pub(crate) teams: Teams,
    pub(crate) active_sets: ActiveSets,
    pub(crate) heap: Segment,
    pub(crate) gpu_heap: OnceLock<Segment>,
    data: Vec<Segment>,
    constants: Vec<Range<usize>>,
    pub(crate) executables: Likeness,
    pub(crate) notices: Notices,
    pub(crate) thread_level: i32,
    pub(crate) job: Job,
}

impl World {
    /// If `may_share`, nothing else uses the program's static data, and the program has not forbidden its mapping.
    pub(crate) fn join(job: Job, heap_len: usize, thread_level: i32, may_share: bool) -> Result<Self> {
        let (notices, image) = (Notices::new(&job)?, Image::of_program());
        let heap = Segment::of_heap(&job, job.heap(heap_len, Memory::Host)?);
        let executables = image.compare(&job)?;
        let has_neighbours = (0..job.size()).any(|pe| pe != job.rank() && job.is_local(pe));
        let worth_sharing =
            image.writable.iter().filter(|range| range.len() <= MOST_SHARED).max_by_key(|range| range.len());
        let shared = worth_sharing.filter(|_| may_share && has_neighbours && !image.has_allocator());
        let expose = |range| Segment::of_data(&job, range, Some(range) == shared);
        let data = image.writable.iter().map(expose).collect::<Result<_>>()?;
        // Another executable may have more ranges, and each exchange takes every PE.
        for _ in image.writable.len()..executables.most_ranges {
            job.world().exchange(&job.register(Vec::new())?)?;
        }
        let active_sets = ActiveSets::new(job.world().allreduce_one(thread_level, Operator::Max)?);
        let (contexts, teams, gpu_heap) = (Contexts::new(&job), Teams::new(&job)?, OnceLock::new());
        let constants = image.constant;
        Ok(Self {
            kernels: OnceLock::new(),
            contexts,
            teams,
            active_sets,
            heap,
            gpu_heap,
            data,
            constants,
            executables,
            notices,
            thread_level,
            job,
        })
    }

    pub(crate) fn publish(self) -> &'static Self {
        let world = Box::leak(Box::new(self));
        WORLD.store(world, Ordering::Release);
        world
    }

    #[inline(always)]
    pub(crate) fn get() -> Option<&'static Self> {
        // SAFETY: it is freed only by `shmem_finalize`, which is the program's last call.
        unsafe { WORLD.load(Ordering::Acquire).as_ref() }
    }

    /// Makes later calls fail, and gives the box's pointer if there was one.
    pub(crate) fn withdraw() -> *mut Self {
        WORLD.swap(ptr::null_mut(), Ordering::AcqRel)
    }

    #[inline]
    pub(crate) fn segments(&self) -> impl Iterator<Item = &Segment> {
        [&self.heap].into_iter().chain(&self.data).chain(self.gpu_heap.get())
    }

    /// Where `pe` has the `len` bytes at `address`, if they are in host memory and known to be mapped here.
    #[inline(always)]
    pub(crate) fn mapped(&self, address: *mut u8, len: usize, pe: usize) -> Option<Mapped<'_>> {
        self.heap.mapped(address, len, pe).or_else(|| self.data.last()?.mapped(address, len, pe))
    }

    /// The segment and offset of the `len` bytes at `address`, if they are symmetric and writable.
    #[inline]
    pub(crate) fn find(&self, address: *mut u8, len: usize) -> Option<(&Segment, usize)> {
        match self.heap.offset(address, len) {
            Some(offset) => Some((&self.heap, offset)),
            None => self.segments().find_map(|segment| Some((segment, segment.offset(address, len)?))),
        }
    }

    #[inline]
    pub(crate) fn symmetric(&self, address: *mut u8, len: usize, call: Call) -> (&Segment, usize) {
        self.find(address, len).unwrap_or_else(|| self.not_symmetric(address, len, call))
    }

    #[cold]
    fn not_symmetric(&self, address: *mut u8, len: usize, call: Call) -> ! {
        let what = if self.is_constant(address, len) { "constant" } else { "not symmetric" };
        match len {
            1 => call.fail(format_args!("the byte at {address:p} is {what}: {}", self.layout())),
            _ => call.fail(format_args!("the {len} bytes at {address:p} are {what}: {}", self.layout())),
        }
    }

    /// Whether `address` is in the executable, and so means nothing on a PE that has another.
    #[inline]
    pub(crate) fn is_lacking_on(&self, pe: usize, address: *mut u8) -> bool {
        self.executables.differs_on(pe)
            && (self.is_constant(address, 1)
                || self.data.iter().any(|data| data.offset(address, 1).is_some()))
    }

    #[inline]
    pub(crate) fn check_exists_on(&self, pe: usize, address: *mut u8, call: Call) {
        if self.is_lacking_on(pe, address) {
            call.fail(format_args!(
                "address {address:p} is static data, and PE {pe} runs another executable. Give every PE the same \
                 build, or keep the variable in the heap"
            ))
        }
    }

    /// Checks a variable that this PE's CPU is to watch.
    #[inline(always)]
    pub(crate) fn watchable(&self, address: *mut u8, len: usize, width: usize, call: Call) {
        call.aligned(address, width);
        if self.heap.offset(address, len).is_none() && self.symmetric(address, len, call).0.is_on_gpu() {
            call.fail(format_args!(
                "address {address:p} is on the GPU, and must be on the host: {}",
                self.layout()
            ))
        }
    }

    pub(crate) fn layout(&self) -> String {
        Vec::from_iter(self.segments().map(Segment::to_string)).join(", ")
    }

    /// Whether these are read-only bytes of the executable. Every PE that runs it has the same, so they are read here.
    pub(crate) fn is_constant(&self, address: *mut u8, len: usize) -> bool {
        self.constants
            .iter()
            .any(|range| range.contains(&address.addr()) && len <= range.end - address.addr())
    }

    #[inline(always)]
    pub(crate) fn is_on_gpu(&self, address: *mut u8) -> bool {
        self.gpu_heap.get().is_some_and(|heap| heap.offset(address, 0).is_some())
    }

    /// The segment and offset of a local buffer, if the CPU cannot touch it.
    #[inline]
    pub(crate) fn on_gpu(&self, address: *mut u8, len: usize, call: Call) -> Option<(&Segment, usize)> {
        self.is_on_gpu(address).then(|| self.symmetric(address, len, call))
    }
}
