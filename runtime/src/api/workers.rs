//! Starts a rank's workers, and keeps the dedicated ones between the queues that have them.
//!
//! A dedicated worker lives until the rank leaves, so a program that makes and drops such queues connects only once.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::runtime::Runtime;
use crate::base::notice;
use crate::base::twin::Tag;
use crate::bootstrap::{Directory, NoLink};
use crate::transport::Interface;
use crate::worker::Worker;
use crate::worker::progress::{Patience, Progress, ProgressThread};
use crate::{Error, Result, Settings};

/// Puts a worker under its lock, and starts its progress thread.
pub(super) fn start(
    directory: &Directory,
    settings: &Settings,
    interface: &Interface,
) -> io::Result<(Arc<Progress>, ProgressThread)> {
    persica_kernel_shim::process::hold_closed_standard_streams();
    let worker = Worker::new(directory, settings, Tag::fresh(), interface.clone())?;
    let crowded = directory.is_crowded();
    let progress = Arc::new(Progress::new(
        worker,
        crowded,
        settings.progress,
        Patience::new(directory.rank(), settings),
    ));
    let thread = ProgressThread::start(&progress)?;
    Ok((progress, thread))
}

/// One queue has it at a time.
pub(crate) struct DedicatedWorker {
    pub(super) progress: Arc<Progress>,
    number: u32,
    interface: Interface,
    /// For each rank that it has called, whether that has made a link.
    reached: BTreeMap<usize, bool>,
    thread: ProgressThread,
}

#[derive(Default)]
pub(super) struct DedicatedWorkers {
    idle: Mutex<Vec<DedicatedWorker>>,
}

impl DedicatedWorker {
    /// Connects on first use, and says whether there is a link.
    pub(super) fn reaches(&mut self, runtime: &Runtime, rank: usize) -> bool {
        if let Some(&is_reached) = self.reached.get(&rank) {
            return is_reached;
        }
        let outcome = self.connect(runtime, rank);
        if let Err(NoLink::Peer(cause) | NoLink::Shortage(cause)) = &outcome {
            static SHARING: notice::Once = notice::Once::new();
            let me = runtime.directory.rank();
            SHARING.slower_path(format_args!(
                "a queue of rank {me} has to share the default worker's link to rank {rank}: {cause}"
            ));
        }
        self.reached.insert(rank, outcome.is_ok());
        outcome.is_ok()
    }

    fn connect(&self, runtime: &Runtime, rank: usize) -> Result<(), NoLink> {
        let dialler = self.progress.peek().dialler();
        let dialler = dialler.ok_or_else(|| NoLink::Peer("the job has ended".into()))?;
        let pipe = runtime.negotiate(rank, dialler.call_as_guest(rank, self.number)?, &self.interface)?;
        self.progress.enter().add_extra_link(rank, self.number, pipe)
    }
}

impl DedicatedWorkers {
    pub(super) fn take(&self, runtime: &Runtime) -> Result<DedicatedWorker> {
        runtime.check_process()?;
        if let Some(idle) = self.idle.lock().pop() {
            return Ok(idle);
        }
        let refused = |error| Error::io("start a worker", &error);
        let directory = &runtime.directory;
        let interface =
            Interface::further(runtime.nic.as_ref().ok(), directory.size() - 1).map_err(refused)?;
        let (progress, thread) = start(directory, &runtime.settings, &interface).map_err(refused)?;
        let number = {
            let mut all = runtime.dedicated_progress.lock();
            all.push(Arc::clone(&progress));
            all.len() as u32
        };
        // The only place that holds two workers' locks. No queue has the new one yet.
        runtime.progress.peek().adopt(&mut progress.peek(), number);
        Ok(DedicatedWorker { progress, number, interface, reached: BTreeMap::new(), thread })
    }

    pub(super) fn give_back(&self, worker: DedicatedWorker) {
        self.idle.lock().push(worker);
    }

    pub(super) fn stop(&mut self) {
        for DedicatedWorker { progress, thread, .. } in self.idle.get_mut().drain(..) {
            drop(thread);
            let links = progress.peek().dismantle();
            drop(links);
        }
    }
}

impl Runtime {
    pub(super) fn dedicated_workers(&self) -> Vec<Arc<Progress>> {
        self.dedicated_progress.lock().clone()
    }

    /// For a rank that is leaving, whose handles are all dropped: waits until their operations are complete.
    pub(super) fn drain_dedicated_workers(&self) {
        for progress in self.dedicated_workers() {
            let awaited = || "the last operations of a queue with its own worker".into();
            progress.wait_for(awaited, |worker| (!worker.has_imports()).then_some(()));
        }
    }
}
