//! Introduces the two ends of a link to each other, and tries the way between them.

use std::sync::Arc;

use persica_kernel_shim::Window;
use persica_kernel_shim::libfabric::{Operation, Remote};
use persica_kernel_shim::socket::Piece;
use serde::{Deserialize, Serialize};

use super::Port;
use super::link::Far;

/// What one end tells the other.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Introduction {
    provider: String,
    address_format: u32,
    name: Vec<u8>,
    link: u64,
    sink: (u64, u64),
    /// Whether it has no wait descriptor.
    naps: bool,
}

/// A link's place in a port, which it gives up when it is dropped.
pub(crate) struct Connection {
    pub(super) port: Arc<Port>,
    pub(super) id: u64,
    pub(super) peer_naps: bool,
}

impl Connection {
    pub(crate) fn new(port: &Arc<Port>) -> Result<(Self, Introduction), String> {
        let connection = Self { id: port.add_link()?, port: Arc::clone(port), peer_naps: false };
        let (mut state, terms) = (port.lock(), port.domain.terms());
        let wire = port.wire(&mut state.wire)?;
        let sink = wire.remote_sink().ok_or("the endpoint has no registered memory")?;
        let introduction = Introduction {
            provider: terms.provider.clone(),
            address_format: terms.address_format,
            name: wire.endpoint.name().map_err(|error| error.to_string())?,
            link: connection.id,
            sink: (sink.address, sink.key),
            naps: wire.endpoint.wait_descriptor().is_none(),
        };
        drop(state);
        Ok((connection, introduction))
    }

    pub(crate) fn meet(&mut self, theirs: &Introduction) -> Result<(), String> {
        let terms = self.port.domain.terms();
        if terms.provider != theirs.provider {
            let (ours, theirs) = (&terms.provider, &theirs.provider);
            return Err(format!(
                "the provider is {ours}, and the peer's is {theirs}: set FI_PROVIDER alike on both"
            ));
        }
        if terms.address_format != theirs.address_format {
            return Err(format!("{} has another kind of address than the peer's", terms.domain));
        }
        self.peer_naps = theirs.naps;
        let state = &mut *self.port.lock();
        let peer = self.port.wire(&mut state.wire)?.find_peer(&theirs.name)?;
        if let Some(link) = state.links.get_mut(&self.id) {
            let (address, key) = theirs.sink;
            link.far = Some(Far { peer, link: theirs.link, sink: Remote { address, key } });
        }
        Ok(())
    }

    /// Takes the next step of the test, and says whether it has passed. Each end reads from the other, and then sends it
    /// one byte.
    pub(crate) fn has_answered(&self) -> Result<bool, String> {
        self.port.poll_from_outside();
        let mut state = self.port.lock();
        let has_passed = state.post(self.id, |link, wire, far| {
            if link.requests.posted() == 0 {
                let sink = wire.sink.clone();
                link.transfer(wire, Operation::Read(far.peer, far.sink), &sink, sink.len())?;
            } else if link.requests.completed() > 0 && link.stream.sent() == 0 {
                link.send(wire, far, &[Piece::Bytes(&[0])])?;
            }
            Ok(link.stream.sent() > 0 && link.stream.read(Window::from(&mut [0][..])) > 0)
        });
        state.links.get(&self.id).and_then(|link| link.failure.clone()).map_or(Ok(has_passed), Err)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.port.remove_link(self.id);
    }
}
