//! A context's queue, with a buffer for the local memory that is not in any region.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use persica::{Job, Memory, Queue, Region, Result};

use crate::strided::Strided;

/// Enough to keep a link busy, and little to pin for each context that needs it.
pub(crate) const STAGE_LEN: usize = 256 << 10;

pub(crate) struct Lane {
    queue: Queue,
    stage: Option<Arc<Region>>,
    /// The bytes of the stage that are in use until the next flush.
    used: usize,
    /// What gets have fetched into the stage, by offset, and where the program wants it.
    deliveries: Vec<(usize, Strided)>,
}

impl Lane {
    pub(crate) fn new(queue: Queue) -> Self {
        Self { queue, stage: None, used: 0, deliveries: Vec::new() }
    }

    /// Takes up to [`STAGE_LEN`] bytes of the stage, and gives their offset.
    pub(crate) fn reserve(&mut self, job: &Job, len: usize) -> Result<(Arc<Region>, usize)> {
        if len > STAGE_LEN - self.used {
            self.complete()?;
        }
        let stage = match &mut self.stage {
            Some(stage) => stage,
            none => none.insert(job.alloc(STAGE_LEN, Memory::Host)?.into()),
        };
        let offset = self.used;
        self.used += len.next_multiple_of(size_of::<u64>());
        Ok((Arc::clone(stage), offset))
    }

    /// Takes room for the elements of `into`, which the next [`complete`](Self::complete) copies there.
    pub(crate) fn reserve_for(&mut self, job: &Job, into: Strided) -> Result<(Arc<Region>, usize)> {
        self.reserve(job, into.dense_len()).inspect(|&(_, offset)| self.deliveries.push((offset, into)))
    }

    pub(crate) fn complete(&mut self) -> Result<()> {
        self.queue.flush()?;
        if let Some(stage) = &self.stage {
            for (offset, into) in self.deliveries.drain(..) {
                // SAFETY: the program keeps a get's buffer until the quiet, and the stage holds its elements.
                unsafe { into.copy_from(into.dense_at(stage.as_ptr().add(offset))) };
            }
        }
        self.used = 0;
        Ok(())
    }
}

impl Deref for Lane {
    type Target = Queue;

    fn deref(&self) -> &Queue {
        &self.queue
    }
}

impl DerefMut for Lane {
    fn deref_mut(&mut self) -> &mut Queue {
        &mut self.queue
    }
}
