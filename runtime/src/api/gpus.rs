//! The GPUs that a rank uses, and the allocating and giving back of their memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::runtime::Runtime;
use crate::Result;
use crate::gpu::{self, Device, Purpose};
use crate::memory::Storage;
use crate::worker::{Attachment, Worker};

/// How long a call waits for other ranks or a GPU to let go of memory. After that, a later call gives it back.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

/// How long a rank that leaves waits for others to unmap its memory. After that, it stays until the process ends.
const LAST_PATIENCE: Duration = Duration::from_millis(300);

/// In the order of their first use.
#[derive(Default)]
pub(crate) struct Gpus {
    open: RwLock<Vec<Arc<Device>>>,
    opening: Mutex<()>,
}

impl Runtime {
    /// The GPU that this rank has used first, if any.
    pub(crate) fn first_gpu(&self) -> Option<usize> {
        self.gpus.open.read().first().map(|device| device.ordinal())
    }

    pub(crate) fn local_gpu(&self) -> Result<usize> {
        self.check_process()?;
        self.first_gpu().map_or_else(|| gpu::local_ordinal(&self.settings, self.directory.local_rank()), Ok)
    }

    /// Opens it on first use.
    pub(crate) fn gpu(&self, ordinal: usize) -> Result<Arc<Device>> {
        self.check_process()?;
        let find = || self.gpus.open.read().iter().find(|device| device.ordinal() == ordinal).cloned();
        if let Some(device) = find() {
            return Ok(device);
        }
        let _alone = self.gpus.opening.lock();
        if let Some(device) = find() {
            return Ok(device);
        }
        let (device, staging) = Device::open(ordinal, self.nic.as_ref().ok(), self.first_gpu().is_none())?;
        let device = Arc::new(device);
        self.progress.enter().add_gpu(staging, device.mailbox());
        self.gpus.open.write().push(Arc::clone(&device));
        Ok(device)
    }

    pub(crate) fn allocate_on_gpu(&self, ordinal: usize, len: usize, purpose: Purpose) -> Result<Storage> {
        let (device, started) = (self.gpu(ordinal)?, Instant::now());
        loop {
            // Read first, so that memory which is unmapped meanwhile gets one more try.
            let may_get_more = self.progress.peek().awaits_unmapping() && started.elapsed() < PATIENCE;
            self.close_mappings();
            match device.allocate(len, purpose, self.nic.as_ref(), &self.settings) {
                Err(_) if may_get_more => self.wait_for_unmapping(PATIENCE / 10),
                outcome => return outcome,
            }
        }
    }

    /// Maps another rank's GPU memory for one of this rank's GPUs, if it is of this host. It calls CUDA.
    pub(crate) fn map_for(&self, attachment: &Attachment, gpu: usize) {
        attachment.map_once(gpu, |export| {
            let files = self.progress.enter().begin_mapping(attachment.id)?;
            let len = attachment.name.len;
            let import = || self.gpu(gpu).map_err(|error| error.to_string())?.import(export, &files, len);
            // An idle mapping of memory that has been freed since can stand in the way of one at the same address.
            let mapping =
                import().or_else(|reason| if self.close_idle_mappings() { import() } else { Err(reason) });
            let mapped = match &mapping {
                Ok(mapping) => Ok((Arc::downgrade(&mapping.storage), mapping.rights)),
                Err(reason) => {
                    Device::warn_of_staging(len, reason);
                    Err(reason.clone())
                }
            };
            self.progress.enter().end_mapping(attachment.id, mapping.ok());
            Some(mapped)
        });
    }

    /// The id of an attachment's twin. A kernel cannot map memory, so the GPUs that have streams do that now.
    pub(crate) fn twin_of(&self, attachment: &Attachment) -> u64 {
        attachment.twin(|| {
            let gpus = self.progress.peek().gpus_with_streams();
            for gpu in gpus {
                self.map_for(attachment, gpu);
            }
            self.name_twin(|worker| worker.twin_of_import(attachment.id))
        })
    }

    /// Closes the mappings that this rank no longer uses, and frees what others have unmapped. That may wait for kernels.
    pub(crate) fn close_mappings(&self) {
        if self.is_inherited() {
            return;
        }
        let awaited = || "its GPUs to let go of other ranks' memory".into();
        self.progress.wait(Some(PATIENCE), awaited, |worker| (!worker.is_giving_up_mappings()).then_some(()));
        self.close_idle_mappings();
    }

    /// The same for what is idle already. Says whether a CUDA IPC mapping was among it.
    pub(crate) fn close_idle_mappings(&self) -> bool {
        let (memory, owners) = self.progress.peek().take_leftovers();
        drop(memory);
        for &(rank, region) in &owners {
            self.progress.enter().tell_of_unmapping(rank, region);
        }
        !owners.is_empty()
    }

    fn wait_for_unmapping(&self, limit: Duration) {
        self.progress.wait(Some(limit), String::new, |worker| (!worker.awaits_unmapping()).then_some(()));
    }

    /// For a rank that is about to leave.
    pub(super) fn give_back_gpu_memory(&self) {
        if self.first_gpu().is_some() {
            self.close_mappings();
            self.wait_for_unmapping(LAST_PATIENCE);
        }
    }

    /// Returns once no kernel can find a twin whose object has gone, or its GPU has had long enough.
    pub(crate) fn wait_for_erasure(&self, twin: u64) {
        if self.progress.peek().is_in_a_table(twin) {
            let awaited = || "a GPU to forget a twin".into();
            self.progress.wait(Some(PATIENCE), awaited, |worker| (!worker.is_in_a_table(twin)).then_some(()));
        }
    }

    /// Makes a twin's id under the worker's lock. Its first use on a GPU will need the proxy.
    pub(crate) fn name_twin(&self, name: impl FnOnce(&mut Worker) -> u64) -> u64 {
        if self.is_inherited() {
            return 0;
        }
        let id = name(&mut self.progress.peek());
        self.progress.wake_proxy();
        id
    }
}
