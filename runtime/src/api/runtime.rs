//! This rank's place in a job, or a lone endpoint's in a job of one. Every public object holds it, and the rank
//! leaves when the last one goes.

use std::io::Write;
use std::mem::{forget, take};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use persica_kernel_shim::fork::Origin;
use persica_kernel_shim::protection::Mappings;

use super::gpus::Gpus;
use super::standing_limit::StandingLimit;
use super::workers::{self, DedicatedWorkers};
use crate::base::counters::Ledger;
use crate::base::party::LONE_ENDPOINT;
use crate::bootstrap::{
    self, Channel, ConnectionHandler, ConnectionManager, Directory, Listeners, NoLink, Replacement, Unreached,
};
use crate::protocol::Completion;
use crate::transport::verbs::nic;
use crate::transport::{Adapter, AnyPipe, Interface};
use crate::worker::progress::{Progress, ProgressThread};
use crate::{Counters, Error, JobId, Result, Settings, Transport, transport};

/// How many peers the NIC's pools of an endpoint are made for. More work too.
const USUAL_PEERS: usize = 256;

/// What the connection manager's threads share with the program's.
pub(crate) struct Core {
    pub(crate) progress: Arc<Progress>,
    pub(crate) settings: Settings,
    pub(crate) directory: Arc<Directory>,
    /// The RDMA ports or the libfabric provider, or why none is used.
    pub(crate) nic: Result<Adapter, String>,
    pub(super) interface: Interface,
    /// How errors name the owner of its regions.
    pub(super) me: usize,
    /// The dedicated workers, which are numbered from 1.
    pub(super) dedicated_progress: Mutex<Vec<Arc<Progress>>>,
}

pub(crate) struct Runtime {
    core: Arc<Core>,
    pub(super) origin: Origin,
    /// How many collective calls have finished here.
    pub(crate) collectives: AtomicU64,
    /// That of attaching, and of collective calls that have no other.
    pub(crate) limit: StandingLimit,
    pub(crate) stores: Mutex<Ledger>,
    pub(super) mappings: Mappings,
    pub(super) gpus: Gpus,
    pub(super) dedicated: DedicatedWorkers,
    progress_thread: Option<ProgressThread>,
}

impl std::ops::Deref for Runtime {
    type Target = Core;

    #[inline]
    fn deref(&self) -> &Core {
        &self.core
    }
}

impl Runtime {
    /// Meets the other ranks. None of them can reach this one until it is opened.
    pub(crate) fn meet(settings: Settings, id: Option<&JobId>) -> Result<(Arc<Self>, Listeners)> {
        let (directory, listeners) = match id {
            Some(id) => bootstrap::join_by_id(&settings, id)?,
            None => bootstrap::join(&settings)?,
        };
        let me = directory.rank();
        Ok((Self::start(settings, directory, me)?, listeners))
    }

    /// For an endpoint that is in no job.
    pub(super) fn alone(settings: Settings) -> Result<Arc<Self>> {
        let directory = bootstrap::alone(&settings)?;
        let runtime = Self::start(Settings { always_opens_nic: true, ..settings }, directory, LONE_ENDPOINT)?;
        runtime.open(Listeners::default()).map(|()| runtime)
    }

    fn start(settings: Settings, directory: Directory, me: usize) -> Result<Arc<Self>> {
        let peers = directory.size() - 1 + if settings.always_opens_nic { USUAL_PEERS } else { 0 };
        let nic = open_nic(&settings, &directory, peers).map_err(|problem| match me {
            LONE_ENDPOINT => Error::system("open an endpoint", problem),
            _ => Error::join(problem),
        })?;
        let refused = |error| Error::io("start the progress thread", &error);
        let interface = Interface::new(nic.as_ref().ok(), peers).map_err(refused)?;
        let (progress, progress_thread) =
            workers::start(&directory, &settings, &interface).map_err(refused)?;
        let core = Arc::new(Core {
            progress,
            settings,
            directory: Arc::new(directory),
            nic,
            interface,
            me,
            dedicated_progress: Mutex::default(),
        });
        let runtime = Self {
            core,
            origin: Origin::here(),
            collectives: AtomicU64::new(0),
            limit: StandingLimit::default(),
            stores: Mutex::default(),
            mappings: Mappings::default(),
            gpus: Gpus::default(),
            dedicated: DedicatedWorkers::default(),
            progress_thread: Some(progress_thread),
        };
        Ok(Arc::new(runtime))
    }

    pub(super) fn core(&self) -> Arc<Core> {
        Arc::clone(&self.core)
    }

    /// Starts to take connections, and waits until this rank's neighbours are watching it.
    pub(crate) fn open(&self, listeners: Listeners) -> Result<()> {
        // Held from before the first call can come in.
        let mut worker = self.progress.enter();
        let handler = Arc::clone(&self.core);
        worker.open(ConnectionManager::start(
            Arc::clone(&self.directory),
            listeners,
            self.settings.timeout,
            handler,
        )?);
        drop(worker);
        self.progress.wait_for(|| "links to its first neighbours".into(), |worker| worker.has_joined())
    }

    pub(crate) fn check_rank(&self, rank: usize) -> Result<()> {
        let size = self.directory.size();
        if rank < size { Ok(()) } else { Err(Error::NoSuchRank { rank, size }) }
    }

    /// Waits until all that the default worker has sent is in place. A loss is for a later call to report.
    pub(crate) fn complete_all(&self) {
        let sent = self.progress.enter().request_all_completions();
        for (rank, last) in sent {
            let awaited = || format!("rank {rank} to acknowledge the last messages");
            let _ = self.progress.wait_for(awaited, |worker| worker.outcome(rank, last, Completion::Remote));
        }
    }

    pub(crate) fn counters(&self) -> Vec<Counters> {
        if self.is_inherited() {
            return Vec::new();
        }
        let mut totals = self.stores.lock().totals();
        self.progress.peek().count_into(&mut totals);
        for progress in self.dedicated_workers() {
            progress.peek().count_into(&mut totals);
        }
        totals.into_list()
    }

    /// In one write, so that the ranks' lines stay whole.
    fn print_summary(&self) {
        let line = |counters| format!("persica: rank {} to {counters}\n", self.directory.rank());
        let _ =
            std::io::stderr().write_all(String::from_iter(self.counters().into_iter().map(line)).as_bytes());
    }
}

/// The outer error ends the join; the inner one only explains why RDMA is not used.
fn open_nic(
    settings: &Settings,
    directory: &Directory,
    peers: usize,
) -> Result<Result<Adapter, String>, String> {
    if !settings.transports.allows(Transport::Verbs) && !settings.transports.allows(Transport::Libfabric) {
        return Ok(Err("PERSICA_TRANSPORT does not allow verbs".into()));
    }
    if !settings.always_opens_nic && (directory.size() == 1 || directory.all_share_memory()) {
        return Ok(Err("all ranks are on one host, and PERSICA_OPEN_NIC is not `always`".into()));
    }
    let local_rank = directory.local_rank();
    match Adapter::open(settings, local_rank, peers, || nic::choose_for_rank(settings, local_rank)) {
        Err(reason) if nic::is_demanded(settings) => {
            Err(format!("the settings call for RDMA, but {reason}. See `persica doctor`."))
        }
        nic => Ok(nic),
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if self.is_inherited() {
            // The workers hold every region's memory, and every queue and socket.
            let workers = (Arc::clone(&self.core), self.progress_thread.take(), take(&mut self.dedicated));
            return forget((workers, take(&mut self.gpus)));
        }
        if std::thread::panicking() {
            let error = Error::PeerLeft { rank: self.directory.rank() };
            self.progress.enter().abandon("it panicked".into(), error);
        } else {
            self.drain_dedicated_workers();
            // A message names no region, so nothing else keeps this rank until it has arrived.
            if self.progress.peek().has_had_messages() {
                self.complete_all();
            }
            self.give_back_gpu_memory();
            self.progress.enter().leave(self.collectives.load(Ordering::Relaxed));
            let awaited = || "the ranks that it has links to, to let it leave".into();
            self.progress.wait_for(awaited, |worker| worker.has_left().then_some(()));
        }
        self.progress_thread = None;
        if self.settings.summary {
            self.print_summary();
        }
        self.dedicated.stop();
        let threads_and_memory = self.progress.peek().dismantle();
        drop(threads_and_memory);
    }
}

impl Core {
    /// Makes a connection into the best pipe for the worker that has `interface`.
    pub(super) fn negotiate(
        &self,
        peer: usize,
        channel: Channel,
        interface: &Interface,
    ) -> Result<AnyPipe, NoLink> {
        self.negotiate_with(&self.directory, peer, channel, self.nic.as_ref(), interface)
    }

    /// `directory` is the job's or an endpoint's.
    pub(super) fn negotiate_with(
        &self,
        directory: &Directory,
        peer: usize,
        channel: Channel,
        nic: Result<&Adapter, &String>,
        interface: &Interface,
    ) -> Result<AnyPipe, NoLink> {
        directory.note_route(peer, &channel);
        transport::negotiate(peer, channel, directory, &self.settings, nic, interface)
    }
}

impl ConnectionHandler for Core {
    fn connected(&self, peer: usize, channel: Channel) {
        let pipe = self.negotiate(peer, channel, &self.interface);
        self.progress.enter().connect(peer, pipe);
    }

    fn guest_connected(&self, peer: usize, worker: u32, channel: Channel) {
        // The caller sees a failure too, and deals with it.
        if let Ok(pipe) = self.negotiate(peer, channel, &self.interface) {
            let _ = self.progress.enter().add_extra_link(peer, worker, pipe);
        }
    }

    fn called_again(&self, peer: usize, call: Replacement, channel: Result<Channel, Unreached>) {
        self.replace_as_caller(&self.directory, peer, call, channel);
    }

    fn answered_again(&self, peer: usize, call: Replacement, channel: Channel) {
        self.replace_as_callee(&self.directory, peer, call, channel);
    }

    fn unreachable(&self, peer: usize, why: NoLink) {
        self.progress.enter().dial_failed(peer, why);
    }
}
