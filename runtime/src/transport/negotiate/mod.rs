//! Turns an authenticated connection into the best pipe that works between its two ranks.
//!
//! Both ends run the same steps and tell each other how each went, so they always reach the same choice.

mod libfabric;
mod rdma;
mod rings;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::libfabric::FabricPipe;
use super::tcp::{StripedPipe, TcpPipe};
use super::verbs::VerbsPipe;
use super::{Adapter, AnyPipe, Broken, Interface};
use crate::base::notice;
use crate::base::party::Party;
use crate::bootstrap::{Channel, Directory, NoLink};
use crate::transport::verbs::nic;
use crate::{Settings, Transport};

struct Negotiation<'a> {
    channel: Channel,
    directory: &'a Directory,
    interface: &'a Interface,
    peer: usize,
}

/// Why the two ends cannot go on with RDMA: for good, or with TCP still to try.
enum Setback {
    Fatal(Broken),
    NoRdma(String),
}

impl From<std::io::Error> for Setback {
    fn from(error: std::io::Error) -> Self {
        Self::Fatal(error.into())
    }
}

/// The pipe is for the worker that owns `interface`.
pub(crate) fn negotiate(
    peer: usize,
    channel: Channel,
    directory: &Directory,
    settings: &Settings,
    adapter: Result<&Adapter, &String>,
    interface: &Interface,
) -> Result<AnyPipe, NoLink> {
    let mut negotiation = Negotiation { channel, directory, interface, peer };
    if negotiation.channel.is_local() {
        return Ok(AnyPipe::new(negotiation.share_rings(settings.one_copy)?));
    }
    let on_libfabric = String::from("it uses libfabric");
    let rails = adapter.and_then(|adapter| adapter.rails().ok_or(&on_libfabric));
    let connected = match negotiation.connect_rdma(rails, settings) {
        Ok((first, others)) => {
            return Ok(AnyPipe::verbs(VerbsPipe::new(first, others, negotiation.channel.into_socket())));
        }
        Err(Setback::NoRdma(no_verbs)) => negotiation.connect_libfabric(adapter, no_verbs, settings),
        Err(fatal) => Err(fatal),
    };
    match connected {
        Ok(connection) => Ok(AnyPipe::new(FabricPipe::new(connection, negotiation.channel.into_socket()))),
        Err(Setback::Fatal(broken)) => Err(NoLink::Peer(broken.to_string())),
        Err(Setback::NoRdma(reason)) if negotiation.both_allow(Transport::Tcp) => {
            negotiation.tell_of_fall_to_tcp(adapter.err(), &reason);
            tcp_pipe(negotiation.channel, reason)
        }
        Err(Setback::NoRdma(reason)) => Err(NoLink::Peer(format!(
            "no transport reaches it: it shares no memory with this process, there is no RDMA ({reason}), and \
             PERSICA_TRANSPORT does not allow tcp on both"
        ))),
    }
}

fn tcp_pipe(mut channel: Channel, fallback_reason: String) -> Result<AnyPipe, NoLink> {
    let further = channel.take_further_sockets();
    if further.is_empty() {
        return Ok(AnyPipe::new(TcpPipe { socket: channel.into_socket(), fallback_reason }));
    }
    let pipe = StripedPipe::new(channel.into_socket(), further, fallback_reason);
    pipe.map(AnyPipe::new).map_err(|error| NoLink::Shortage(format!("cannot watch the connection: {error}")))
}

impl Negotiation<'_> {
    fn is_lower_rank(&self) -> bool {
        self.directory.goes_first(self.peer)
    }

    fn both_allow(&self, transport: Transport) -> bool {
        [self.directory.rank(), self.peer]
            .iter()
            .all(|&rank| self.directory.transports(rank).allows(transport))
    }

    /// It is no fall if the settings ask for TCP, or if this host has no RDMA device.
    fn tell_of_fall_to_tcp(&self, no_nic: Option<&String>, reason: &str) {
        static FALL: notice::Once = notice::Once::new();
        if self.both_allow(Transport::Verbs) && !no_nic.is_some_and(|why| nic::is_absent(why)) {
            let (me, peer, reason) = (self.directory.me(), Party(self.peer), reason.trim_end_matches('.'));
            FALL.slower_path(format_args!(
                "{me} reaches {peer} by TCP and not by RDMA: {reason}. See `persica doctor`."
            ));
        }
    }

    /// Tells the peer how a step went here, and goes on only if it went well at both ends.
    fn agree<T, Shared: Serialize + DeserializeOwned>(
        &mut self,
        outcome: Result<T, String>,
        share: impl FnOnce(&T) -> Shared,
    ) -> Result<(T, Shared), Setback> {
        self.channel.send(&outcome.as_ref().map(share))?;
        let theirs: Result<Shared, String> = self.channel.receive()?;
        let on = |party: Party| move |reason| Setback::NoRdma(format!("on {party}, {reason}"));
        Ok((outcome.map_err(on(self.directory.me()))?, theirs.map_err(on(Party(self.peer)))?))
    }
}
