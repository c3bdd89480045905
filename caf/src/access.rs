//! Reading and writing any image's memory, in the order of the program's statements.
//!
//! A write returns before it lands. Only an access that may touch the same bytes waits for it, or the segment's end.

use std::ops::Range;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use persica::{Input, Job, Output, Place, Queue, Strides, Update};

use crate::failure::{Failure, Result};
use crate::images::Images;
use crate::section::{Axes, Section, own_bytes, own_bytes_mut};

pub(crate) struct Access {
    pub(crate) queue: Queue,
    /// For each image, the addresses that hold all writes that may still be under way.
    written: Vec<Range<usize>>,
    /// The images that have any.
    writing_to: Vec<usize>,
}

impl Access {
    pub(crate) fn new(job: &Job) -> Self {
        Self { queue: job.queue(), written: vec![0..0; job.size()], writing_to: Vec::new() }
    }

    #[inline]
    fn may_be_written(&self, rank: usize, hull: &Range<usize>) -> bool {
        self.written[rank].start < hull.end && hull.start < self.written[rank].end
    }

    #[inline]
    fn before_write(&mut self, rank: usize, hull: Range<usize>) {
        if self.may_be_written(rank, &hull) {
            self.queue.fence();
        }
        let written = &mut self.written[rank];
        if written.end == 0 {
            self.writing_to.push(rank);
            *written = hull;
        } else {
            *written = written.start.min(hull.start)..written.end.max(hull.end);
        }
    }

    #[inline]
    pub(crate) fn before_read(&mut self, rank: usize, hull: Range<usize>) -> Result {
        if self.may_be_written(rank, &hull) {
            self.written[rank] = 0..0;
            self.writing_to.retain(|&other| other != rank);
            self.queue.flush_rank(rank)?;
        }
        Ok(())
    }

    /// Ends a segment. Writes to an image that has failed have no effect.
    pub(crate) fn complete(&mut self) -> Result {
        if self.writing_to.is_empty() {
            return Ok(());
        }
        self.writing_to.drain(..).for_each(|rank| self.written[rank] = 0..0);
        self.queue
            .flush()
            .map_err(Failure::from)
            .or_else(|failure| if failure.is_gone() { Ok(()) } else { Err(failure) })
    }

    /// Changes an event. One of this image has changed on return, and any other by the segment's end.
    pub(crate) fn signal(&mut self, images: &Images, rank: usize, address: usize, update: Update) -> Result {
        self.before_write(rank, address..address + 1);
        self.queue.signal(images.word(rank, address)?, update)?;
        if rank == images.me { self.before_read(rank, address..address + 1) } else { Ok(()) }
    }

    /// Like [`complete`](Self::complete), before a signal to `rank`, which itself follows the writes to that image.
    pub(crate) fn complete_for(&mut self, rank: usize) -> Result {
        if self.writing_to == [rank] { Ok(()) } else { self.complete() }
    }
}

/// The memory that `local` spans, and the strides from its start.
fn strides<'a>(local: &Section, axes: &'a Axes) -> (Range<usize>, Strides<'a>) {
    let hull = local.hull();
    (hull.clone(), Strides::new(local.width, axes).starting_at(local.address - hull.start))
}

// In all of these, memory that is named in this image is the program's, and the statement may use it so.
impl Images {
    #[inline]
    fn other_place(&self, rank: usize, address: usize) -> Option<Place<'_>> {
        self.place(rank, address).filter(|_| rank != self.me)
    }

    /// # Safety
    /// As above.
    #[inline]
    pub(crate) unsafe fn write_run(&self, rank: usize, address: usize, bytes: &[u8]) -> Result {
        if let Some(place) = self.other_place(rank, address) {
            let mut access = self.access.lock();
            access.before_write(rank, address..address + bytes.len());
            Ok(access.queue.put_bytes(bytes, place)?)
        } else if rank == self.me {
            // SAFETY: the caller's promise.
            unsafe { own_bytes_mut(address, bytes.len()) }.copy_from_slice(bytes);
            Ok(())
        } else {
            self.server.write(self, rank, address, bytes)
        }
    }

    /// # Safety
    /// As above.
    #[inline]
    pub(crate) unsafe fn read_run(&self, rank: usize, address: usize, into: &mut [u8]) -> Result {
        if let Some(place) = self.other_place(rank, address) {
            let mut access = self.access.lock();
            access.before_read(rank, address..address + into.len())?;
            Ok(access.queue.get_bytes(place, into)?)
        } else if rank == self.me {
            // SAFETY: the caller's promise.
            into.copy_from_slice(unsafe { own_bytes(address, into.len()) });
            Ok(())
        } else {
            self.server.read(self, rank, address, into)
        }
    }

    /// Copies `from` to another image in one operation, or gives `None` if they do not suit one. Both have elements.
    ///
    /// # Safety
    /// As above.
    #[inline]
    pub(crate) unsafe fn put(&self, from: &Section, rank: usize, to: &Section) -> Option<Result> {
        let place = self.other_place(rank, to.address)?;
        if let ((len, []), (other_len, [])) = (from.runs(), to.runs())
            && len == other_len
        {
            // SAFETY: the caller's promise.
            return Some(unsafe { self.write_run(rank, to.address, own_bytes(from.address, len)) });
        }
        let (axes, mut access) = (from.axes_to(to)?, self.access.lock());
        let (hull, strides) = strides(from, &axes);
        access.before_write(rank, to.hull());
        // SAFETY: the caller's promise.
        let input = unsafe { Input::from_raw(with_exposed_provenance(hull.start), hull.len()) };
        Some(access.queue.put_strided(input, place, strides).map_err(Failure::from))
    }

    /// The reverse of [`put`](Self::put), for sections with the same number of elements.
    ///
    /// # Safety
    /// As above.
    #[inline]
    pub(crate) unsafe fn get_into(&self, rank: usize, from: &Section, into: &Section) -> Option<Result> {
        let place = self.other_place(rank, from.address)?;
        if let ((len, []), (_, [])) = (from.runs(), into.runs()) {
            // SAFETY: the caller's promise.
            return Some(unsafe { self.read_run(rank, from.address, own_bytes_mut(into.address, len)) });
        }
        let (axes, mut access) = (into.axes_to(from)?, self.access.lock());
        let (hull, strides) = strides(into, &axes);
        // SAFETY: the caller's promise.
        let output = unsafe { Output::from_raw(with_exposed_provenance_mut(hull.start), hull.len()) };
        Some(
            access
                .before_read(rank, from.hull())
                .and_then(|()| Ok(access.queue.get_strided(place, output, strides)?)),
        )
    }

    /// Writes the packed elements of any section.
    ///
    /// # Safety
    /// As above.
    pub(crate) unsafe fn write(&self, rank: usize, to: &Section, bytes: &[u8]) -> Result {
        // SAFETY: the caller's promise.
        unsafe {
            self.put(&to.packed_at(bytes.as_ptr().expose_provenance()), rank, to)
                .unwrap_or_else(|| to.each_run(|address, run| self.write_run(rank, address, &bytes[run])))
        }
    }

    /// Reads the elements of any section, packed.
    ///
    /// # Safety
    /// As above.
    pub(crate) unsafe fn read(&self, rank: usize, from: &Section) -> Result<Vec<u8>> {
        let mut bytes = vec![0; from.count() * from.width];
        let packed = from.packed_at(bytes.as_mut_ptr().expose_provenance());
        // SAFETY: the caller's promise.
        unsafe {
            self.get_into(rank, from, &packed)
                .or_else(|| self.get_runs(rank, from, &mut bytes))
                .unwrap_or_else(|| {
                    from.each_run(|address, run| self.read_run(rank, address, &mut bytes[run]))
                })?;
        }
        Ok(bytes)
    }

    /// Has all runs of a section with vector subscripts under way at once.
    fn get_runs(&self, rank: usize, from: &Section, into: &mut [u8]) -> Option<Result> {
        let hull = from.hull();
        self.other_place(rank, hull.start)?;
        let (mut access, start) = (self.access.lock(), into.as_mut_ptr());
        let started = access.before_read(rank, hull).and_then(|()| {
            from.each_run(|address, run| {
                // SAFETY: the runs are apart and within `into`, and the flush follows whatever happens.
                Ok(unsafe {
                    access.queue.start_get_bytes(self.word(rank, address)?, start.add(run.start), run.len())
                }?)
            })
        });
        Some(started.and(access.queue.flush_rank(rank).map_err(Failure::from)))
    }
}
