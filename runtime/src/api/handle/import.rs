//! A handle's import on one worker: asking the owner for the region, and letting go of it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use crate::Result;
use crate::base::clock::{Deadline, LONGEST_SLEEP};
use crate::base::settings::GpuPath;
use crate::control::RegionName;
use crate::worker::progress::Progress;
use crate::worker::{Attachment, ImportId};

type Request = (ImportId, Arc<AtomicBool>);

#[derive(Default)]
pub(super) struct Import {
    /// Apart, since a large job has a handle for every rank and attaches few.
    pub(super) attachment: OnceLock<Arc<Attachment>>,
    /// The request to the owner, which outlives a wait that timed out.
    request: Mutex<Option<Request>>,
}

impl Import {
    /// Says whether it was attached in time.
    #[cold]
    pub(super) fn attach(
        &self,
        progress: &Progress,
        (rank, name): (usize, RegionName),
        gpu_path: GpuPath,
        deadline: Option<Deadline>,
    ) -> Result<bool> {
        let Some(mut request) = self.lock_request(deadline) else {
            return Ok(self.attachment.get().is_some());
        };
        if self.attachment.get().is_some() {
            return Ok(true);
        }
        let (id, open) = match request.take() {
            Some(asked) => asked,
            None => progress.enter().attach(rank, name.number)?,
        };
        let awaited = || format!("rank {rank} to grant its region {}", name.number);
        let answer = progress
            .wait(deadline.map(Deadline::left), awaited, |worker| worker.take_answer(id, name.number));
        let attach = |answer| Attachment::new(gpu_path, id, name, Arc::clone(&open), answer);
        let outcome = answer.map(|answer| answer.and_then(attach)).transpose();
        if let Some((attachment, files)) = outcome.inspect_err(|_| progress.enter().detach(id))? {
            let attachment = Arc::new(attachment);
            progress.enter().attached(Arc::clone(&attachment), files);
            self.attachment.get_or_init(|| attachment);
        }
        *request = Some((id, open));
        Ok(self.attachment.get().is_some())
    }

    /// Another thread may be attaching with no limit.
    fn lock_request(&self, deadline: Option<Deadline>) -> Option<MutexGuard<'_, Option<Request>>> {
        let Some(deadline) = deadline else { return Some(self.request.lock()) };
        loop {
            let request = self.request.try_lock_for(deadline.left().min(LONGEST_SLEEP));
            if request.is_some() || deadline.has_passed() {
                return request;
            }
        }
    }

    pub(super) fn detach(&mut self, progress: &Progress) {
        if let Some((id, _)) = self.request.get_mut().take() {
            progress.enter().detach(id);
        }
    }
}

/// The imports on dedicated workers: a list that only grows, so that it is read with no lock.
#[derive(Default)]
pub(super) struct DedicatedImports(OnceLock<Box<Entry>>);

struct Entry {
    progress: Arc<Progress>,
    import: Import,
    rest: DedicatedImports,
}

impl DedicatedImports {
    #[inline]
    pub(super) fn on(&self, progress: &Arc<Progress>) -> &Import {
        let new = || {
            Box::new(Entry {
                progress: Arc::clone(progress),
                import: Import::default(),
                rest: Self::default(),
            })
        };
        let mut entry = self.0.get_or_init(new);
        while !Arc::ptr_eq(&entry.progress, progress) {
            entry = entry.rest.0.get_or_init(new);
        }
        &entry.import
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.import.detach(&self.progress);
    }
}
