//! Waiting for room on a link, which other queues may be filling as fast as it empties.

use std::sync::Arc;
use std::time::Duration;

use super::own_worker::Local;
use super::{Queue, Via};
use crate::api::transfer::Direction;
use crate::base::clock::Deadline;
use crate::memory::{Extent, Registrar, Storage, Usage};
use crate::protocol::Completion;
use crate::worker::Worker;
use crate::{Error, Place, Result};

/// A caller that has found no room for so long takes a place in line.
const JOIN_LINE_AFTER: Duration = Duration::from_micros(200);

/// The most of a caller's slice that is set aside at once.
const SPARE_LEN: usize = 64 << 10;

impl Queue {
    /// Runs `submit` under the worker's lock until it finds room. It is told once all that was ahead of it has left.
    pub(super) fn with_room<T>(
        &self,
        via: Via,
        rank: usize,
        mut submit: impl FnMut(&mut Worker, bool) -> Result<Option<T>>,
    ) -> Result<T> {
        let progress = self.progress(via);
        progress.expect_work();
        let at_once = submit(&mut progress.enter(), false).transpose();
        let awaited = || format!("rank {rank} to take earlier operations");
        let soon =
            || progress.wait(Some(JOIN_LINE_AFTER), awaited, |worker| submit(worker, false).transpose());
        if let Some(outcome) = at_once.or_else(soon) {
            return outcome;
        }
        let ahead = progress.enter().join_line(rank, self.flow.id());
        let in_turn = |worker: &mut Worker| {
            let has_turn = worker.outcome(rank, ahead, Completion::Local).is_some();
            submit(worker, has_turn).transpose()
        };
        progress.wait(self.deadline.map(Deadline::left), awaited, in_turn).unwrap_or_else(|| {
            Err(Error::TimedOut {
                what: awaited(),
                waited: self.deadline.map_or(Duration::ZERO, |it| it.limit),
            })
        })
    }

    /// A slice cannot wait in the flow and take turns with the others, but a copy can. Returns how much has gone so.
    pub(super) fn put_copy(&mut self, bytes: &[u8], to: Place<'_>) -> Result<usize> {
        if self.spare.is_none() {
            let mut storage = Storage::vector(vec![0; SPARE_LEN]);
            let nic = self.runtime.nic.as_ref();
            let is_usable = nic.map_or(true, |nic| nic.register_host(&mut storage, Usage::Local).is_ok());
            self.spare = is_usable.then(|| Arc::new(storage));
        }
        let Some(spare) = &mut self.spare else { return Ok(0) };
        // The put before may still hold it.
        let Some(window) = Arc::get_mut(spare).and_then(|storage| storage.window()) else { return Ok(0) };
        let len = window.write(bytes);
        let copy = Extent::front_of(spare, len);
        self.submit([to.handle; 2], Local::Host, false, |worker, flow, [attachment, _]| {
            worker.submit(
                to.handle.rank(),
                flow,
                attachment.transfer(Direction::Put, copy.clone(), to.offset),
            );
            Ok(true)
        })?;
        Ok(len)
    }
}
