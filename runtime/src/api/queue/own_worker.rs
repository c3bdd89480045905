//! Which worker takes an operation of a queue that has its own.
//!
//! A queue has work for a rank on one worker at a time, so that its fences and signals need no order between two links.

use super::Queue;
use crate::api::runtime::Runtime;
use crate::api::workers::DedicatedWorker;
use crate::memory::Storage;
use crate::worker::Attachment;
use crate::worker::progress::Progress;
use crate::{Handle, Mechanism, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Via {
    DefaultWorker,
    OwnWorker,
}

impl Via {
    #[inline(always)]
    pub(super) fn of<'a>(self, runtime: &'a Runtime, own: Option<&'a DedicatedWorker>) -> &'a Progress {
        match own {
            Some(own) if self == Self::OwnWorker => &own.progress,
            _ => &runtime.progress,
        }
    }
}

/// What an operation does with this rank's memory.
#[derive(Clone, Copy)]
pub(super) enum Local<'a> {
    /// Nothing, or nothing but host memory.
    Host,
    /// It moves dense bytes of this storage.
    Dense(&'a Storage),
    /// It may need copies by a GPU, which only the default worker makes.
    GpuCopies,
}

impl Local<'_> {
    /// For bytes of `storage` that may have gaps, or come in a frame.
    pub(super) fn any_of(storage: &Storage) -> Self {
        if storage.on_gpu() { Self::GpuCopies } else { Self::Host }
    }
}

impl Queue {
    #[inline(always)]
    pub(super) fn progress(&self, via: Via) -> &Progress {
        via.of(&self.runtime, self.own_worker.as_deref())
    }

    /// The worker for an operation on two handles of one rank, and their attachments on that worker.
    #[inline]
    pub(super) fn choose_worker<'a>(
        &mut self,
        handles: [&'a Handle; 2],
        local: Local<'_>,
    ) -> Result<(Via, [&'a Attachment; 2])> {
        let default: [&Attachment; 2] = [handles[0].attachment()?, handles[1].attachment()?];
        if self.own_worker.is_none() {
            return Ok((Via::DefaultWorker, default));
        }
        let rank = handles[0].rank();
        let under_way = self.find(rank).ok().map(|index| (index, self.pending[index]));
        let may_use_own = under_way.is_none_or(|(_, pending)| pending.via == Via::OwnWorker)
            && default.iter().all(|attachment| attachment.is_open());
        if may_use_own && let Some(own) = self.attach_on_own_worker(handles, default[0], local)? {
            return Ok((Via::OwnWorker, own));
        }
        if let Some((index, pending)) = under_way.filter(|(_, pending)| pending.via == Via::OwnWorker) {
            self.wait_for_operation(pending, pending.last)?;
            self.pending.remove(index);
        }
        Ok((Via::DefaultWorker, default))
    }

    fn attach_on_own_worker<'a>(
        &mut self,
        handles: [&'a Handle; 2],
        default: &Attachment,
        local: Local<'_>,
    ) -> Result<Option<[&'a Attachment; 2]>> {
        let needs_no_copies = |attachment: &Attachment| match local {
            Local::Host => true,
            Local::Dense(storage) => {
                !storage.on_gpu() || attachment.route(storage).mechanism == Mechanism::Rdma
            }
            Local::GpuCopies => false,
        };
        let (rank, Some(own)) = (handles[0].rank(), &mut self.own_worker) else { return Ok(None) };
        if rank == self.runtime.directory.rank()
            || !needs_no_copies(default)
            || !own.reaches(&self.runtime, rank)
        {
            return Ok(None);
        }
        let attachments =
            [handles[0].attachment_on(&own.progress)?, handles[1].attachment_on(&own.progress)?];
        // Its link may have fallen back to a lesser transport than the default worker's.
        Ok(needs_no_copies(attachments[0]).then_some(attachments))
    }

    /// The workers on which this queue has operations under way.
    pub(super) fn busy_workers(&self) -> impl Iterator<Item = Via> + use<> {
        let is_busy = |via| self.pending.iter().any(|pending| pending.via == via);
        [Via::OwnWorker, Via::DefaultWorker].map(|via| is_busy(via).then_some(via)).into_iter().flatten()
    }

    pub(super) fn points(&self, via: Via) -> impl Iterator<Item = (usize, u64)> {
        self.pending
            .iter()
            .filter(move |pending| pending.via == via)
            .map(|pending| (pending.rank, pending.last))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;
    use std::time::Duration;

    use super::*;
    use crate::{Atomic, Job, JobId, Memory, QueueOptions, Region, Settings, Update};

    fn work(queue: &mut Queue, local: &Region, remote: &Handle) -> Result<u64> {
        queue.put_bytes(&[1; 8], remote.at(16))?;
        queue.fence();
        queue.put_signal(local.span(..), remote.at(16), remote.at(8), Update::Add(1))?;
        queue.ticket().wait()?;
        queue.get(remote.at(16), local.span(..))?;
        queue.flush()?;
        queue.fetch_atomic(remote.at(0), Atomic::Add(1))
    }

    #[test]
    fn a_queue_with_its_own_worker_goes_on_while_every_other_lock_is_held() {
        for transport in ["tcp", "shm"] {
            let id = JobId::new().unwrap();
            let join = |rank| Job::join_by_id(Settings::default().set("transport", transport)?, &id, rank, 2);
            let (job, other) = thread::scope(|scope| {
                let other = scope.spawn(|| join(1).unwrap());
                (join(0).unwrap(), other.join().unwrap())
            });
            let target = other.register(vec![0; 1 << 20]).unwrap();
            let (local, remote) =
                (job.alloc(1 << 19, Memory::Host).unwrap(), job.attach(&target.handle()).unwrap());
            let [mut queue, mut rival] =
                [(); 2].map(|()| job.queue_with(QueueOptions::new().own_worker(true)).unwrap());
            assert_eq!(work(&mut queue, &local, &remote), Ok(0));
            assert_eq!(work(&mut rival, &local, &remote), Ok(1));

            let (done, result) = mpsc::channel();
            thread::scope(|scope| {
                let runtime = &job.runtime;
                let held =
                    (runtime.progress.peek(), rival.progress(Via::OwnWorker).peek(), runtime.stores.lock());
                scope.spawn(|| done.send(work(&mut queue, &local, &remote)));
                let outcome = result.recv_timeout(Duration::from_secs(20));
                drop(held);
                assert_eq!(outcome, Ok(Ok(2)), "over {transport}");
            });
        }
    }
}
