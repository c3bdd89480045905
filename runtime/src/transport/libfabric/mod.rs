//! RDMA on libfabric, for NICs with no reliable connections in verbs: AWS's EFA and HPE's Slingshot.
//!
//! A worker has one reliable, connectionless endpoint. A link's frames travel as messages, which may arrive in any order
//! and are put back in theirs. Reads and writes may pass each other and those messages, unless the provider says not.

mod choice;
mod connection;
mod ending;
mod link;
mod pipe;
mod port;
mod registration;
mod requests;
mod rma;
mod stream;
mod wire;

use std::fmt;
use std::sync::Arc;

use persica_kernel_shim::libfabric::{self, Binding, Domain, Terms};

pub(crate) use self::choice::is_worth_loading;
pub(super) use self::connection::Connection;
pub(super) use self::pipe::FabricPipe;
pub(super) use self::port::Port;
use crate::Settings;

/// A rank's provider and device.
pub(crate) struct Fabric {
    domain: Arc<Domain>,
    /// The endpoint of `first_port`, if the provider ties memory to one.
    binding: Option<Binding>,
    /// The default worker's.
    first_port: Arc<Port>,
    reaches_gpus: libfabric::Result<()>,
}

impl Fabric {
    /// `peers` is how many ranks it may come to reach. The error says why there is no provider that works.
    pub(crate) fn open(settings: &Settings, local_rank: usize, peers: usize) -> Result<Self, String> {
        let domain =
            Domain::open(choice::choose(settings, local_rank)?).map_err(|error| error.to_string())?;
        let first_port =
            Port::new(&domain, peers, true).map_err(|error| format!("cannot watch an endpoint: {error}"))?;
        let mut state = first_port.lock();
        let endpoint = &first_port.wire(&mut state.wire)?.endpoint;
        let (binding, reaches_gpus) = (endpoint.binding().cloned(), endpoint.reaches_gpus());
        drop(state);
        tracing::debug!("libfabric gives {:?}", domain.terms());
        Ok(Self { domain, binding, first_port, reaches_gpus })
    }

    pub(crate) fn terms(&self) -> &Terms {
        self.domain.terms()
    }

    /// The library's release.
    pub(crate) fn version(&self) -> String {
        self.domain.library().version()
    }

    /// Why GPU memory is staged, if it is.
    pub(crate) fn why_no_gpus(&self) -> Option<String> {
        self.reaches_gpus.as_ref().err().map(ToString::to_string)
    }

    pub(crate) fn has_wait_descriptor(&self) -> bool {
        self.first_port.lock().wire.as_ref().is_some_and(|wire| wire.endpoint.wait_descriptor().is_some())
    }

    pub(super) fn first_port(&self) -> Arc<Port> {
        Arc::clone(&self.first_port)
    }

    /// For another worker. None if that could not use the rank's regions, since they are tied to the first endpoint.
    pub(super) fn further_port(&self, peers: usize) -> std::io::Result<Option<Arc<Port>>> {
        let is_tied = self.binding.is_some();
        let needs_registrations = self.terms().needs_local_registration || self.reaches_gpus.is_ok();
        (!is_tied || !needs_registrations).then(|| Port::new(&self.domain, peers, !is_tied)).transpose()
    }
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "libfabric's {} provider on {}", self.terms().provider, self.terms().domain)
    }
}
