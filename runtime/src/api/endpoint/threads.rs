//! An endpoint's two threads: one takes connections, and one does the chores that would hold up the worker.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::thread::{self, JoinHandle};

use crate::api::runtime::{Core, Runtime};
use crate::base::threads;
use crate::bootstrap::{
    Channel, ConnectionHandler, ConnectionManager, Directory, Listeners, NoLink, Replacement, Unreached,
};
use crate::worker::{Chore, Door};
use crate::{Error, Result};

pub(super) struct Threads {
    connections: ConnectionManager,
    chores: JoinHandle<()>,
}

struct Handler {
    core: Arc<Core>,
    directory: Arc<Directory>,
}

impl Threads {
    pub(super) fn start(
        runtime: &Arc<Runtime>,
        directory: &Arc<Directory>,
        listeners: Listeners,
        bell: &Arc<OwnedFd>,
    ) -> Result<Self> {
        let ((sender, receiver), theirs) = (channel(), Arc::clone(runtime));
        let chores = threads::spawn("persica-chores", move || do_chores(&theirs, receiver));
        let chores = chores.map_err(|error| Error::io("start an endpoint's thread", &error))?;
        let handler = Arc::new(Handler { core: runtime.core(), directory: Arc::clone(directory) });
        // Held from before the first call can come in.
        let mut worker = runtime.progress.enter();
        if worker.has_endpoint() {
            return Err(Error::invalid("this rank has an endpoint already. Share it, or close it first."));
        }
        let timeout = runtime.settings.timeout;
        let connections = ConnectionManager::start(Arc::clone(directory), listeners, timeout, handler)?;
        let door = Door { directory: Arc::clone(directory), dialler: connections.dialler(), chores: sender };
        worker.open_endpoint(door, Arc::clone(bell));
        Ok(Self { connections, chores })
    }

    /// After the door has been dropped.
    pub(super) fn stop(self) {
        drop(self.connections);
        // What a region holds is dropped on that thread, and may hold the endpoint.
        if self.chores.thread().id() != thread::current().id() {
            let _ = self.chores.join();
        }
    }
}

fn do_chores(runtime: &Runtime, chores: Receiver<Chore>) {
    for chore in chores {
        match chore {
            Chore::Map(attachment, gpu) => runtime.map_for(&attachment, gpu),
            Chore::CloseMappings => _ = runtime.close_idle_mappings(),
            Chore::Release(release) => runtime.progress.post(release.finish()),
        }
        // The worker may have been waiting for this.
        drop(runtime.progress.enter());
        runtime.progress.hand_over();
    }
}

impl ConnectionHandler for Handler {
    fn connected(&self, peer: usize, channel: Channel) {
        let pipe = self.core.negotiate_with(
            &self.directory,
            peer,
            channel,
            self.core.nic.as_ref(),
            &self.core.interface,
        );
        self.core.progress.enter().connect_outsider(peer, pipe);
        self.core.progress.hand_over();
    }

    fn called_again(&self, peer: usize, call: Replacement, channel: Result<Channel, Unreached>) {
        self.core.replace_as_caller(&self.directory, peer, call, channel);
    }

    fn answered_again(&self, peer: usize, call: Replacement, channel: Channel) {
        self.core.replace_as_callee(&self.directory, peer, Replacement { worker: 0, ..call }, channel);
    }

    fn unreachable(&self, peer: usize, why: NoLink) {
        self.core.progress.post(|worker| worker.connect_outsider(peer, Err(why)));
    }
}
