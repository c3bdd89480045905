//! Puts an arriving payload in its place: straight into host memory, or through slots into a GPU.

use persica_kernel_shim::Window;

use crate::gpu::{Pool, Staging};
use crate::memory::{Accumulation, Cursor, Extent};
use crate::transport::Broken;

/// From this size on, a read of its own is cheaper than a copy out of the inbox.
const LARGE: usize = 4 << 10;

/// The same for each row of a payload with gaps, which one read could otherwise fetch many of.
const LARGE_ROW: usize = 32 << 10;

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Put,
    Accumulate(Accumulation),
    Reply,
}

pub(super) struct Payload {
    /// What is neither in place nor with the GPU yet.
    rest: Extent,
    /// The slot being filled, and how far.
    slot: Option<(Extent, usize)>,
    last_copy: u64,
    purpose: Purpose,
}

impl Payload {
    pub(super) fn new(target: Extent, purpose: Purpose) -> Self {
        Self { rest: target, slot: None, last_copy: 0, purpose }
    }

    /// Goes on with the next target of a group, once it is complete.
    pub(super) fn go_on_with(&mut self, target: Extent) {
        self.rest = target;
    }

    /// The room for all the rest, if that is one piece of host memory.
    pub(super) fn plain_room(&self) -> Option<Window<'_>> {
        self.rest.window().filter(|_| !self.needs_unpacking())
    }

    /// Counts at most `count` bytes that have been put in that room, and returns how many.
    pub(super) fn advance(&mut self, count: usize) -> usize {
        let count = count.min(self.rest.len());
        self.rest.advance(count);
        count
    }

    pub(super) fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub(super) fn is_complete(&self) -> bool {
        self.rest.is_empty()
    }

    /// How it is combined with host memory, if it is. It then cannot be read straight into place.
    fn host_accumulation(&self) -> Option<Accumulation> {
        let Purpose::Accumulate(accumulation) = self.purpose else { return None };
        (!self.rest.storage().on_gpu()).then_some(accumulation)
    }

    /// The fewest bytes that it can take.
    pub(super) fn grain(&self) -> usize {
        self.host_accumulation().map_or(1, Accumulation::element_len)
    }

    pub(super) fn is_large(&self) -> bool {
        if self.host_accumulation().is_some() {
            return false;
        }
        if self.needs_unpacking() { self.rest.run() >= LARGE_ROW } else { self.rest.len() >= LARGE }
    }

    pub(super) fn needs_unpacking(&self) -> bool {
        (self.rest.has_gaps() && !self.rest.storage().on_gpu()) || self.host_accumulation().is_some()
    }

    /// The GPU copy after which all of it is in place; 0 if it needed none.
    pub(super) fn last_copy(&self) -> u64 {
        self.last_copy
    }

    /// Finds a slot if one is needed.
    pub(super) fn has_room(&mut self, staging: &mut Staging) -> bool {
        if self.rest.storage().on_gpu() && self.slot.is_none() {
            self.slot = staging.slot(Pool::Landing, self.rest.len()).map(|slot| (slot, 0));
            return self.slot.is_some();
        }
        true
    }

    /// Takes the next bytes from `arrived`, and returns how many: none while another holds the region's lock.
    pub(super) fn take_from(&mut self, arrived: Window<'_>, staging: &mut Staging) -> Result<usize, Broken> {
        if let Some(accumulation) = self.host_accumulation() {
            let count = self.rest.len().min(arrived.len() - arrived.len() % accumulation.element_len());
            let count = if self.accumulate(accumulation, arrived.take(count)) { count } else { 0 };
            self.rest.advance(count);
            return Ok(count);
        }
        if !self.needs_unpacking() {
            return Ok(self.fill(staging, |room| Ok(room.copy_from(arrived)))?.0);
        }
        let count = self.rest.copy_from((arrived, Cursor::dense(0)), arrived.len());
        self.rest.advance(count);
        Ok(count)
    }

    fn accumulate(&self, accumulation: Accumulation, elements: Window<'_>) -> bool {
        let storage = self.rest.storage();
        let held = storage.lock().map(|lock| lock.try_take(None));
        let Some(memory) = storage.window().filter(|_| !matches!(held, Some(None))) else { return false };
        accumulation.apply((memory, self.rest.cursor()), (elements, Cursor::dense(0)), elements.len());
        true
    }

    /// Lets `source` write the next bytes, and returns how many it wrote and how many it could have.
    pub(super) fn fill(
        &mut self,
        staging: &mut Staging,
        source: impl FnOnce(Window<'_>) -> Result<usize, Broken>,
    ) -> Result<(usize, usize), Broken> {
        let (extent, filled) = self.slot.as_ref().map_or((&self.rest, 0), |(slot, filled)| (slot, *filled));
        let Some(room) = extent.window().map(|window| window.skip(filled)) else { return Ok((0, 0)) };
        let (count, asked) = (source(room)?, room.len());
        match self.slot.take() {
            None => self.rest.advance(count),
            Some((slot, _)) if count < asked => self.slot = Some((slot, filled + count)),
            Some((slot, _)) => {
                let part = self.rest.split_front(slot.len());
                self.last_copy = match self.purpose {
                    Purpose::Accumulate(accumulation) => staging.accumulate(part, slot, accumulation),
                    Purpose::Put | Purpose::Reply => staging.copy(part, slot),
                };
            }
        }
        Ok((count, asked))
    }
}
