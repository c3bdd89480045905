//! A handle's import on one worker: asking the owner for the region, and letting go of it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use crate::Result;
use crate::base::settings::GpuPath;
use crate::control::RegionName;
use crate::worker::progress::Progress;
use crate::worker::{Attachment, ImportId};

#[derive(Default)]
pub(super) struct Import {
    /// Apart, since a large job has a handle for every rank and attaches few.
    pub(super) attachment: OnceLock<Arc<Attachment>>,
    /// The request to the owner, which outlives a wait that timed out.
    request: Mutex<Option<(ImportId, Arc<AtomicBool>)>>,
}

impl Import {
    /// Says whether it was attached in time.
    #[cold]
    pub(super) fn attach(
        &self,
        progress: &Progress,
        (rank, name): (usize, RegionName),
        gpu_path: GpuPath,
        limit: Option<Duration>,
    ) -> Result<bool> {
        let mut request = self.request.lock();
        if self.attachment.get().is_some() {
            return Ok(true);
        }
        let (id, open) = match request.take() {
            Some(asked) => asked,
            None => progress.enter().attach(rank, name.number)?,
        };
        let awaited = || format!("rank {rank} to grant its region {}", name.number);
        let answer = progress.wait(limit, awaited, |worker| worker.take_answer(id, name.number));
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
