//! A stretch of symmetric memory: a heap, or some of the program's static data.

use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{fmt, ptr};

use persica::{Handle, Heap, Job, Memory, Region, Result, Span};

enum Backing {
    Heap(Box<Heap>),
    Data { handles: Vec<Handle>, region: Region },
}

pub(crate) struct Segment {
    start: *mut u8,
    len: usize,
    parts: Box<[Part]>,
    backing: Backing,
}

/// What the fast path needs of one PE's part.
struct Part {
    /// Where it is mapped here. Null if it is not, or before it has been looked for.
    start: AtomicPtr<u8>,
    /// One of the backing's, which never move.
    handle: *const Handle,
}

/// Bytes of another PE that are mapped here.
#[derive(Clone, Copy)]
pub(crate) struct Mapped<'a> {
    pub(crate) start: *mut u8,
    pub(crate) owner: &'a Handle,
}

impl Segment {
    pub(crate) fn of_heap(job: &Job, heap: Heap) -> Self {
        Self::new(job, Backing::Heap(heap.into()))
    }

    /// Collective: exposes one of the writable ranges of [`Image`](crate::image::Image). If `may_share`, no other
    /// thread writes it.
    pub(crate) fn of_data(job: &Job, range: &Range<usize>, may_share: bool) -> Result<Self> {
        let (start, len) = (ptr::with_exposed_provenance_mut(range.start), range.len());
        // SAFETY: the program's writable data lasts as long as the process.
        let region = unsafe {
            match may_share.then(|| job.share_static(start, len)) {
                Some(Ok(region)) => region,
                None | Some(Err(_)) => job.register_raw(start, len, Memory::Host)?,
            }
        };
        Ok(Self::new(job, Backing::Data { handles: job.world().exchange(&region)?, region }))
    }

    fn new(job: &Job, backing: Backing) -> Self {
        let mut segment = Self { start: ptr::null_mut(), len: 0, parts: Box::default(), backing };
        let part = |pe| Part { start: AtomicPtr::default(), handle: segment.handle(pe) };
        segment.parts = (0..job.size()).map(part).collect();
        (segment.start, segment.len) = (segment.region().as_ptr(), segment.region().len());
        if !segment.is_on_gpu() {
            segment.parts[job.rank()].start = segment.start.into();
        }
        segment
    }

    pub(crate) fn heap(&self) -> Option<&Heap> {
        if let Backing::Heap(heap) = &self.backing { Some(heap) } else { None }
    }

    #[inline]
    pub(crate) fn region(&self) -> &Region {
        match &self.backing {
            Backing::Heap(heap) => heap.region(),
            Backing::Data { region, .. } => region,
        }
    }

    #[inline]
    pub(crate) fn handle(&self, pe: usize) -> &Handle {
        match &self.backing {
            Backing::Heap(heap) => &heap.handles()[pe],
            Backing::Data { handles, .. } => &handles[pe],
        }
    }

    pub(crate) fn is_on_gpu(&self) -> bool {
        self.region().memory() != Memory::Host
    }

    pub(crate) fn at(&self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset)
    }

    /// The offset of the `len` bytes at `address`, if they all lie inside.
    #[inline(always)]
    pub(crate) fn offset(&self, address: *mut u8, len: usize) -> Option<usize> {
        let offset = address.addr().wrapping_sub(self.start.addr());
        (offset < self.len && len <= self.len - offset).then_some(offset)
    }

    #[inline]
    pub(crate) fn span(&self, offset: usize, len: usize) -> Span<'_> {
        self.region().span(offset..offset + len)
    }

    /// Where `pe` has the `len` bytes at `address`, if they lie inside and are known to be mapped here.
    #[inline(always)]
    pub(crate) fn mapped(&self, address: *mut u8, len: usize, pe: usize) -> Option<Mapped<'_>> {
        let (offset, part) = (self.offset(address, len)?, self.parts.get(pe)?);
        // SAFETY: the segment owns the handle.
        let (start, owner) = (part.start.load(Ordering::Acquire), unsafe { &*part.handle });
        (!start.is_null()).then(|| Mapped { start: start.wrapping_add(offset), owner })
    }

    /// The start of the part of `pe`, if it is mapped here. It attaches that part.
    pub(crate) fn map(&self, pe: usize) -> Result<Option<*mut u8>> {
        let known = self.parts[pe].start.load(Ordering::Acquire);
        if !known.is_null() {
            return Ok(Some(known));
        }
        // Accesses through the mapping are checked against this PE's length.
        let start = self.handle(pe).as_ptr()?.filter(|_| self.handle(pe).len() == self.len);
        Ok(start.inspect(|&start| self.parts[pe].start.store(start, Ordering::Release)))
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.backing {
            Backing::Heap(_) if self.is_on_gpu() => "the GPU heap",
            Backing::Heap(_) => "the heap",
            Backing::Data { .. } => "static data",
        };
        write!(f, "{name} is {:p} to {:p}", self.start, self.at(self.len - 1))
    }
}
