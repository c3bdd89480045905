//! The sockets on which a rank listens.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use persica_kernel_shim::limits;
use rustix::io::Errno;
use socket2::{Domain, Socket};

use super::card::Contact;
use super::interfaces::{Offered, is_link_local};
use super::rendezvous::Rendezvous;
use super::{random, wire};
use crate::base::settings::{Ports, Selector};
use crate::{Error, Result, Settings};

/// The kernel lowers this to its own limit.
const BACKLOG: i32 = i32::MAX;

/// Where other ranks call this one. Their calls queue here until the connection manager starts.
#[derive(Debug, Default)]
pub(crate) struct Listeners {
    pub(super) sockets: Vec<Listener>,
    pub(super) contact: Contact,
}

#[derive(Debug)]
pub(super) struct Listener {
    pub(super) socket: Socket,
    /// Whether it is the rendezvous of a job that has formed. That stays open only to tell latecomers so, and is
    /// given up to the next job that asks for it.
    pub(super) is_for_latecomers: bool,
}

impl From<Socket> for Listener {
    fn from(socket: Socket) -> Self {
        Self { socket, is_for_latecomers: false }
    }
}

impl Listeners {
    pub(super) fn open(rendezvous: &Rendezvous) -> Result<Self> {
        Self::around(listen_for_ranks(rendezvous)?, &rendezvous.interfaces)
    }

    pub(super) fn for_endpoint(settings: &Settings) -> Result<Self> {
        let listen = |socket: &Socket| socket.listen(BACKLOG);
        let tcp = bind_free_port(only_address(&settings.interfaces)?, settings.ports, None, listen);
        Self::around(tcp.map_err(|error| Error::io("listen for peers", &error))?, &settings.interfaces)
    }

    fn around((tcp, bound): (Socket, SocketAddr), interfaces: &[Selector]) -> Result<Self> {
        let ips = match bound.ip() {
            any if any.is_unspecified() => Offered::find(interfaces, any.is_ipv6())?.ips(),
            one => vec![one],
        };
        let is_fixed = !bound.ip().is_unspecified() || !interfaces.is_empty();
        let contact = Contact { local_name: None, ips, is_fixed, port: bound.port() };
        Ok(Self { sockets: vec![tcp.into()], contact })
    }

    /// Adds the Unix socket over which ranks of one host share memory.
    pub(super) fn listen_locally(&mut self) -> io::Result<()> {
        let local_name = Some(format!("persica-{:032x}", u128::from_ne_bytes(random()?)));
        let contact = Contact { local_name, ..self.contact.clone() };
        let socket = wire::stream_socket(Domain::UNIX)?;
        socket.bind(&contact.local_address().ok_or(io::ErrorKind::InvalidInput)?)?;
        socket.listen(BACKLOG)?;
        self.sockets.push(socket.into());
        self.contact = contact;
        Ok(())
    }
}

/// Listens on every interface, unless the job stays on loopback or the settings leave only one address.
pub(super) fn listen_for_ranks(rendezvous: &Rendezvous) -> Result<(Socket, SocketAddr)> {
    let Rendezvous { place, interfaces, ports, .. } = rendezvous;
    let ip = match place.loopback() {
        None => only_address(interfaces)?,
        loopback => loopback,
    };
    let listen = |socket: &Socket| socket.listen(BACKLOG);
    bind_free_port(ip, *ports, Some(place.port()), listen)
        .map_err(|error| Error::io("listen for other ranks", &error))
}

/// The one address that `interfaces` leave, if they leave only one.
fn only_address(interfaces: &[Selector]) -> Result<Option<IpAddr>> {
    if interfaces.is_empty() {
        return Ok(None);
    }
    Ok(match Offered::find(interfaces, true)?.ips()[..] {
        // A link-local address cannot be bound without its link.
        [only] if !is_link_local(only) => Some(only),
        _ => None,
    })
}

pub(super) fn listen_tcp(ip: Option<IpAddr>, port: u16) -> io::Result<(Socket, SocketAddr)> {
    // A fixed port may be reserved by the launcher, or still remembered from the last job.
    let (socket, bound) = bind_tcp(ip, port, port != 0)?;
    socket.listen(BACKLOG)?;
    Ok((socket, bound))
}

/// Binds to one of `ports`, or with `None` to any, but never to the one that rank 0 is about to need. `finish` may
/// still find the port in use.
pub(super) fn bind_free_port(
    ip: Option<IpAddr>,
    ports: Option<Ports>,
    rendezvous: Option<u16>,
    finish: impl Fn(&Socket) -> io::Result<()>,
) -> io::Result<(Socket, SocketAddr)> {
    let bind = |port, may_share| {
        let (socket, bound) = bind_tcp(ip, port, may_share)?;
        // From now on the kernel lends the port to nobody, and yet the next listener may have it: that of the
        // rendezvous, or that of a later job while this one's connections are remembered.
        socket.set_reuse_address(true)?;
        finish(&socket).map(|()| (socket, bound))
    };
    let Some(ports) = ports else {
        let first = bind(0, false)?;
        // The first is held until there is another.
        return if Some(first.1.port()) == rendezvous { bind(0, false) } else { Ok(first) };
    };
    // A random start keeps the ranks of a host from all trying the same ports.
    let offset = u16::from_ne_bytes(random()?);
    // A port that can only be shared may be the reserved rendezvous of another job, so those come last.
    for may_share in [false, true] {
        for port in ports.starting_at(offset).filter(|&port| Some(port) != rendezvous) {
            match bind(port, may_share) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                outcome => {
                    return outcome.map_err(|error| {
                        limits::explain(format_args!("use port {port} of PERSICA_PORTS"), error)
                    });
                }
            }
        }
    }
    let problem = format!(
        "every port of PERSICA_PORTS={ports} is taken. Widen it to two ports for each rank of a host, and one more"
    );
    Err(limits::reword(problem, Errno::ADDRINUSE))
}

/// Binds to `ip`, or with `None` to every address of both families. Port 0 stands for any free port.
fn bind_tcp(ip: Option<IpAddr>, port: u16, may_share: bool) -> io::Result<(Socket, SocketAddr)> {
    let Some(ip) = ip else {
        let bind = |any: IpAddr| bind_tcp(Some(any), port, may_share);
        return bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
            io::ErrorKind::AddrInUse => Err(error),
            _ => bind(Ipv4Addr::UNSPECIFIED.into()),
        });
    };
    let address = SocketAddr::new(ip, port);
    let socket = wire::stream_socket(Domain::for_address(address))?;
    if ip.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(may_share)?;
    socket.bind(&address.into())?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, bound))
}
