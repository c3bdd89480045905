//! The sockets on which a rank listens.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use persica_kernel_shim::limits;
use socket2::{Domain, Socket};

use super::card::Contact;
use super::interfaces::interface_addresses;
use super::rendezvous::Place;
use super::{random, wire};

/// The kernel lowers this to its own limit.
const BACKLOG: i32 = i32::MAX;

/// Where other ranks call this one. Their calls queue here until the connection manager starts.
#[derive(Debug, Default)]
pub(crate) struct Listeners {
    pub(super) sockets: Vec<Socket>,
    pub(super) contact: Contact,
}

impl Listeners {
    pub(super) fn open(rendezvous: &Place, allow_shm: bool) -> io::Result<Self> {
        let (tcp, bound) = listen_for_ranks(rendezvous)?;
        let loopback = Some(bound.ip()).filter(IpAddr::is_loopback);
        let ips = loopback.map_or_else(|| interface_addresses(bound.is_ipv6()), |ip| vec![ip]);
        let contact = Contact { local_name: None, ips, port: bound.port() };
        let mut listeners = Self { sockets: vec![tcp], contact };

        if allow_shm && let Err(error) = listeners.listen_locally() {
            tracing::warn!("no shared memory: cannot listen on a Unix socket: {}", limits::describe(&error));
            listeners.contact.local_name = None;
        }
        Ok(listeners)
    }

    fn listen_locally(&mut self) -> io::Result<()> {
        self.contact.local_name = Some(format!("persica-{:032x}", u128::from_ne_bytes(random()?)));
        let socket = wire::stream_socket(Domain::UNIX)?;
        socket.bind(&self.contact.local_address().ok_or(io::ErrorKind::InvalidInput)?)?;
        socket.listen(BACKLOG)?;
        self.sockets.push(socket);
        Ok(())
    }
}

/// Listens on every interface, unless the rendezvous says outright that the job stays on loopback.
/// A name that resolves to loopback does not say so: Debian gives a host's own name 127.0.1.1.
pub(super) fn listen_for_ranks(rendezvous: &Place) -> io::Result<(Socket, SocketAddr)> {
    let loopback = rendezvous.literal().filter(IpAddr::is_loopback);
    let (socket, bound) = listen_tcp(loopback, 0)?;
    // Rank 0 is about to need its port, which is held until we have another.
    if bound.port() == rendezvous.port() { listen_tcp(loopback, 0) } else { Ok((socket, bound)) }
}

pub(super) fn listen_tcp(ip: Option<IpAddr>, port: u16) -> io::Result<(Socket, SocketAddr)> {
    let (socket, bound) = bind_tcp(ip, port)?;
    socket.listen(BACKLOG)?;
    Ok((socket, bound))
}

/// Binds to `ip`, or with `None` to every address of both families. Port 0 stands for any free port.
pub(super) fn bind_tcp(ip: Option<IpAddr>, port: u16) -> io::Result<(Socket, SocketAddr)> {
    let Some(ip) = ip else {
        return bind_tcp(Some(Ipv6Addr::UNSPECIFIED.into()), port).or_else(|error| match error.kind() {
            io::ErrorKind::AddrInUse => Err(error),
            _ => bind_tcp(Some(Ipv4Addr::UNSPECIFIED.into()), port),
        });
    };
    let address = SocketAddr::new(ip, port);
    let socket = wire::stream_socket(Domain::for_address(address))?;
    if ip.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // A fixed port may be reserved by the launcher, or still remembered from the last job.
    socket.set_reuse_address(port != 0)?;
    socket.bind(&address.into())?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, bound))
}
