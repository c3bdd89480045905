//! Where rank 0 listens, and who said so. The remedy for a failure depends on the latter.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::{fmt, io};

use socket2::SockAddr;

use crate::JobId;
use crate::base::settings::Endpoint;
use crate::bootstrap::interfaces::ways_to;

#[derive(Debug)]
pub(in crate::bootstrap) enum Place {
    /// `PERSICA_RENDEZVOUS`.
    Set(Endpoint),
    /// A port that follows from torchrun's `MASTER_PORT`, at `MASTER_ADDR`. In a job that is known to span hosts, only
    /// the ranks of rank 0's can have been given a loopback address.
    BesideMaster { endpoint: Endpoint, spans_hosts: bool },
    /// A port that rank 0 has chosen, at every address of its host.
    Id(Box<JobId>),
}

impl Place {
    pub(in crate::bootstrap) fn port(&self) -> u16 {
        match self {
            Self::Set(endpoint) | Self::BesideMaster { endpoint, .. } => endpoint.port,
            Self::Id(id) => id.port(),
        }
    }

    /// The one address at which rank 0 is to listen, if one was given and it takes no resolver to know it.
    pub(super) fn literal(&self) -> Option<IpAddr> {
        match self {
            Self::BesideMaster { endpoint, spans_hosts: true } => {
                endpoint.literal().filter(|ip| !ip.is_loopback())
            }
            Self::Set(endpoint) | Self::BesideMaster { endpoint, .. } => endpoint.literal(),
            Self::Id(_) => None,
        }
    }

    /// That address, if it says outright that the job stays on loopback. A name that resolves to loopback does not say
    /// so: Debian gives a host's own name 127.0.1.1.
    pub(in crate::bootstrap) fn loopback(&self) -> Option<IpAddr> {
        self.literal().filter(IpAddr::is_loopback)
    }

    pub(super) fn addresses(&self) -> io::Result<Vec<SockAddr>> {
        match self {
            Self::Set(endpoint) | Self::BesideMaster { endpoint, .. } => resolve(endpoint),
            Self::Id(id) => Ok(id.addresses()),
        }
    }

    /// Completes "Check that", for ranks that have not met.
    pub(super) fn what_to_check(&self) -> String {
        let stays_here = |name| {
            format!(
                "every rank is on this host: with {name} at a loopback address, rank 0 listens on loopback only. For \
                 several hosts, give every rank an address of rank 0's host that all can reach"
            )
        };
        match self {
            Self::Set(_) if self.loopback().is_some() => stays_here("PERSICA_RENDEZVOUS"),
            Self::BesideMaster { .. } if self.loopback().is_some() => stays_here("MASTER_ADDR"),
            Self::Set(endpoint) => format!("PERSICA_RENDEZVOUS={endpoint} leads to rank 0's host"),
            Self::BesideMaster { endpoint, .. } => {
                format!("MASTER_ADDR leads to rank 0's host, where port {} is open", endpoint.port)
            }
            Self::Id(id) => id.what_to_check(),
        }
    }

    pub(super) fn cure_for_another_secret(&self) -> &'static str {
        match self {
            Self::Set(_) => {
                "Give every rank the same PERSICA_SECRET, and each job its own PERSICA_RENDEZVOUS."
            }
            Self::BesideMaster { .. } => {
                "Copy ~/.persica-key to every host, or give every rank the same PERSICA_SECRET. If another \
                 job has that port, choose one with PERSICA_RENDEZVOUS."
            }
            Self::Id(_) => "Give every rank the same PERSICA_SECRET or none, and use a job id only once.",
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set(endpoint) | Self::BesideMaster { endpoint, .. } => endpoint.fmt(f),
            Self::Id(id) => write!(f, "port {}", id.port()),
        }
    }
}

fn resolve(endpoint: &Endpoint) -> io::Result<Vec<SockAddr>> {
    Ok(match endpoint.literal() {
        Some(ip) => ways_to(SocketAddr::new(ip, endpoint.port)),
        None => (endpoint.host.as_str(), endpoint.port).to_socket_addrs()?.flat_map(ways_to).collect(),
    })
}
