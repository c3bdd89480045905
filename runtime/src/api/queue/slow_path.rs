//! The slow path of an operation: check everything, attach, and hand it to the worker.

use super::own_worker::Local;
use super::{Pending, Queue, Via};
use crate::api::transfer::{Direction, Transfer};
use crate::protocol::{Across, Completion, FlowId, Operation, Step};
use crate::worker::{Attachment, Worker};
use crate::{Handle, Place, Result, Span, Update};

impl Pending {
    pub(super) fn new(rank: usize, via: Via, last: u64) -> Self {
        Self { rank, via, last, fenced: 0, fence_due: false, last_change: 0, requested: false }
    }

    pub(super) fn announce_fence(&mut self, worker: &mut Worker, flow: FlowId) {
        if std::mem::take(&mut self.fence_due) {
            worker.submit(self.rank, flow, Operation::Other(Step::Fence(Across::AllDomains)));
        }
    }
}

impl Queue {
    fn check_transfer<'a>(
        &self,
        direction: Direction,
        local: Span<'a>,
        place: Place<'a>,
    ) -> Result<&'a Attachment> {
        Ok(Transfer::check(&self.runtime, direction, local.into(), place.into())?.attach()?)
    }

    /// Hands operations for one rank to the worker, all or none. `fill` is given the handles' attachments on that
    /// worker, and says whether it found room.
    pub(super) fn submit(
        &mut self,
        handles: [&Handle; 2],
        local: Local<'_>,
        urgent: bool,
        mut fill: impl FnMut(&mut Worker, FlowId, [&Attachment; 2]) -> Result<bool>,
    ) -> Result<()> {
        self.submit_in_turn(handles, local, urgent, |worker, flow, used, _| fill(worker, flow, used))
    }

    /// The same, with `fill` also told whether it has waited its turn.
    pub(super) fn submit_in_turn(
        &mut self,
        handles: [&Handle; 2],
        local: Local<'_>,
        urgent: bool,
        mut fill: impl FnMut(&mut Worker, FlowId, [&Attachment; 2], bool) -> Result<bool>,
    ) -> Result<()> {
        let (via, used) = self.choose_worker(handles, local)?;
        let (rank, flow) = (used[0].id.rank, self.flow.id());
        let index = self.find(rank);
        let mut pending = index.map_or(Pending::new(rank, via, 0), |at| self.pending[at]);
        pending.last = self.with_room(via, rank, |worker, has_turn| {
            if let Some(closed) = used.iter().find(|attachment| !attachment.is_open()) {
                return Err(closed.why_closed(worker));
            }
            // The fence needs no room, so it is submitted at the first try, which has woken the progress thread.
            pending.announce_fence(worker, flow);
            if !(has_turn || worker.has_room(rank, flow)) || !fill(worker, flow, used, has_turn)? {
                return Ok(None);
            }
            Ok(Some(flow.narrow(worker.dispatch(rank, urgent)?)))
        })?;
        self.keep(index, pending);
        Ok(())
    }

    #[inline(never)]
    pub(super) fn issue_put(
        &mut self,
        from: Span<'_>,
        to: Place<'_>,
        signal: Option<(Place<'_>, Update)>,
    ) -> Result<()> {
        let (data, rank) = (self.check_transfer(Direction::Put, from, to)?, to.handle.rank());
        let word = signal.map_or(Ok(data), |(place, _)| place.check_signal(&self.runtime))?;
        signal.map_or(Ok(()), |(place, _)| place.check_follows(to))?;
        if let (Some(source), Some(view)) = (from.window()?, data.view()) {
            self.prepare_store([data, word])?;
            view.window().skip(to.offset).copy_from(source);
            self.count_store(to, from.len);
        } else if from.len > 0 {
            let handles = [to.handle, signal.map_or(to, |(place, _)| place).handle];
            let local = Local::Dense(from.region.storage());
            return self.submit(handles, local, signal.is_some(), |worker, flow, [data, word]| {
                worker.submit(rank, flow, data.transfer(Direction::Put, from.extent()?, to.offset));
                if let Some((place, update)) = signal {
                    worker.submit(rank, flow, word.signal(place.offset, update));
                }
                Ok(true)
            });
        }
        signal.map_or(Ok(()), |(place, update)| self.issue_signal(place, update, true))
    }

    /// A store cannot be held back, so it waits here for what a fence has put before it.
    pub(super) fn prepare_store(&mut self, used: [&Attachment; 2]) -> Result<()> {
        if let Ok(index) = self.find(used[0].id.rank)
            && let Pending { rank, via, last, fenced: fenced @ 1.., .. } = self.pending[index]
        {
            self.wait_for_operation(self.pending[index], fenced)?;
            self.pending[index] = Pending::new(rank, via, last);
            if last == fenced {
                self.pending.remove(index);
            }
        }
        match used.iter().find(|attachment| !attachment.is_open()) {
            Some(closed) => Err(closed.why_closed(&self.runtime.progress.peek())),
            None => Ok(()),
        }
    }

    #[inline(never)]
    pub(super) fn issue_signal(&mut self, signal: Place<'_>, update: Update, urgent: bool) -> Result<()> {
        let attachment = signal.check_signal(&self.runtime)?;
        self.forget_completed(attachment);
        if self.store_signal(signal, update) {
            return Ok(());
        }
        // Behind work in the worker, even a mapped signal is relayed, so that the caller need not wait.
        self.submit_change(signal.handle, Local::Host, urgent, |attachment| {
            attachment.signal(signal.offset, update)
        })
    }

    /// Lets signals and atomics on mapped memory be stores again, if all before them is known to be complete.
    pub(super) fn forget_completed(&mut self, attachment: &Attachment) {
        if attachment.view().is_some()
            && let Ok(index) = self.find(attachment.id.rank)
            && let Pending { rank, via, last, requested: true, .. } = self.pending[index]
            && self.progress(via).peek().outcome(rank, last, Completion::Remote) == Some(Ok(()))
        {
            self.pending.remove(index);
        }
    }

    /// Hands a signal or an atomic to the worker.
    ///
    /// One on mapped memory is relayed only because of what came before it. The second such in a row asks for its
    /// completion, so that a queue which is never flushed does not need the target's CPU for ever.
    pub(super) fn submit_change(
        &mut self,
        handle: &Handle,
        local: Local<'_>,
        urgent: bool,
        mut change: impl FnMut(&Attachment) -> Operation,
    ) -> Result<()> {
        let rank = handle.rank();
        let is_mapped = handle.attachment()?.view().is_some();
        let before = self.find(rank).ok().map(|index| self.pending[index]);
        let requests = is_mapped && before.is_some_and(|pending| pending.last_change == pending.last);
        self.submit([handle; 2], local, urgent, |worker, flow, [attachment, _]| {
            let number = worker.submit(rank, flow, change(attachment));
            if requests {
                worker.request_flush(rank, number, Completion::Remote);
            }
            Ok(true)
        })?;
        if is_mapped && let Ok(index) = self.find(rank) {
            let pending = &mut self.pending[index];
            pending.last_change = pending.last;
            pending.requested = requests;
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn issue_get(&mut self, from: Place<'_>, into: Span<'_>) -> Result<()> {
        self.check_transfer(Direction::Get, into, from)?;
        if let (Some((view, source)), Some(target)) = (self.mapped(from, into.len), self.own(into)) {
            target.copy_from(source);
            return self.confirm_read(view, from, into.len);
        }
        if into.len == 0 {
            return Ok(());
        }
        self.submit(
            [from.handle; 2],
            Local::Dense(into.region.storage()),
            false,
            |worker, flow, [attachment, _]| {
                worker.submit(
                    from.handle.rank(),
                    flow,
                    attachment.transfer(Direction::Get, into.extent()?, from.offset),
                );
                Ok(true)
            },
        )
    }
}
