//! All that a rank needs to find a job, as bytes that a launcher or the program itself hands round.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::{fmt, io};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use socket2::{SockAddr, Socket};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::card::{Contact, kernel, namespace};
use super::interfaces::{MAX_ADDRESSES, Offered};
use super::listeners::bind_free_port;
use super::{cannot_join, random};
use crate::base::settings::Secret;
use crate::{Error, Result, Settings};

const MAGIC: [u8; 4] = *b"PRSJ";
const VERSION: u32 = 1;

/// The ports that ids name, held until their jobs have met. An id cannot own its port: it may be turned
/// into bytes and dropped long before then.
static RESERVED: Mutex<BTreeMap<[u8; 32], Socket>> = Mutex::new(BTreeMap::new());

/// An invitation to one job: where its rank 0 listens, and a fresh secret.
///
/// Rank 0 makes it and sends its bytes to the others, by `MPI_Bcast` for instance. Every rank then calls
/// [`Job::join_by_id`](crate::Job::join_by_id). Whoever holds the bytes can join, so keep them private.
///
/// ```
/// use persica::{Job, JobId, Settings};
///
/// let bytes = JobId::new()?.to_bytes();
/// let join = move |rank| Job::join_by_id(Settings::from_env()?, &JobId::from_bytes(&bytes)?, rank, 2);
/// let other = std::thread::spawn(move || join(1)?.barrier());
/// join(0)?.barrier()?;
/// # other.join().unwrap()?;
/// # Ok::<(), persica::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct JobId(Layout);

/// Every version keeps the magic, the version and the checksum where they are.
#[derive(Clone, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    magic: [u8; 4],
    version: U32,
    secret: [u8; 32],
    /// Stands for the kernel and network namespace in which the id was made.
    network: [u8; 8],
    port: U16,
    /// How many addresses have found no room.
    omitted: U16,
    reserved: [u8; 4],
    /// As IPv6 addresses, most promising first. The rest are zero.
    ips: [[u8; 16]; MAX_ADDRESSES],
    checksum: [u8; 8],
}

impl Layout {
    fn expected_checksum(&self) -> [u8; 8] {
        fingerprint(&self.as_bytes()[..std::mem::offset_of!(Self, checksum)])
    }
}

impl JobId {
    /// The length of an id as bytes.
    pub const LEN: usize = 320;

    /// Makes the id of a new job. Call it on rank 0, which holds a TCP port from now until it joins.
    ///
    /// The port and the addresses follow `PERSICA_PORTS` and `PERSICA_INTERFACE` in the environment.
    pub fn new() -> Result<Self> {
        Self::under(&Settings::network_from_env()?)
    }

    pub(super) fn under(settings: &Settings) -> Result<Self> {
        let failed = |error| Error::io("make a job id", &error);
        let (socket, bound) = bind_free_port(None, settings.ports, None, |_| Ok(())).map_err(failed)?;
        let offered = Offered::find(&settings.interfaces, bound.is_ipv6())?;
        let mut layout = Layout {
            magic: MAGIC,
            version: VERSION.into(),
            secret: random().map_err(failed)?,
            network: this_network(),
            port: bound.port().into(),
            omitted: u16::try_from(offered.omitted).unwrap_or(u16::MAX).into(),
            reserved: [0; 4],
            ips: [[0; 16]; MAX_ADDRESSES],
            checksum: [0; 8],
        };
        for (slot, ip) in layout.ips.iter_mut().zip(offered.ips()) {
            *slot = match ip {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                IpAddr::V6(ip) => ip.octets(),
            };
        }
        layout.checksum = layout.expected_checksum();
        RESERVED.lock().insert(layout.secret, socket);
        Ok(Self(layout))
    }

    /// The id as bytes, which mean the same on every host.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        zerocopy::transmute!(self.0.clone())
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the bytes are not an id or are damaged, and [`Error::Version`] if they come
    /// from a release that writes ids differently.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let bad = |problem: &str| {
            let len = Self::LEN;
            Error::invalid(format!("cannot read the job id: {problem}. Send all {len} bytes from rank 0."))
        };
        let layout =
            Layout::read_from_bytes(bytes).map_err(|_| bad(&format!("it has {} bytes", bytes.len())))?;
        if layout.magic != MAGIC {
            return Err(bad("it does not start as an id does"));
        }
        if layout.checksum != layout.expected_checksum() {
            return Err(bad("it is damaged, and its checksum is wrong"));
        }
        if layout.version != VERSION {
            return Err(Error::Version {
                what: "the job id".into(),
                theirs: layout.version.get(),
                ours: VERSION,
            });
        }
        Ok(Self(layout))
    }

    /// Spreads a new id through the caller's all-gather.
    pub(crate) fn by_all_gather(
        settings: &Settings,
        rank: usize,
        size: usize,
        mut all_gather: impl FnMut(&[u8], &mut [u8]) -> io::Result<()>,
    ) -> Result<Self> {
        // If rank 0 fails it still takes part, or the others would wait in the caller's code for ever.
        let made = (rank == 0).then(|| Self::under(settings)).transpose();
        let own = made.as_ref().ok().and_then(Option::as_ref);
        let mut all = vec![0; size * Self::LEN];
        if let Err(error) = all_gather(&own.map_or([0; Self::LEN], Self::to_bytes), &mut all) {
            own.inspect(|id| id.release());
            return Err(cannot_join(format!("the caller's all-gather failed: {error}")).caused_by(&error));
        }
        made?;
        match all.first_chunk::<{ Self::LEN }>() {
            Some(first) if first != &[0; Self::LEN] => Self::from_bytes(first),
            _ => Err(cannot_join(
                "the all-gather brought nothing from rank 0. See rank 0's error, and check that the \
                 all-gather puts the contributions in order of rank.",
            )),
        }
    }

    /// Gives the port back, if this process holds it.
    pub(crate) fn release(&self) {
        RESERVED.lock().remove(&self.0.secret);
    }

    pub(super) fn secret(&self) -> Secret {
        Secret::new(&hex::encode(self.0.secret))
    }

    pub(super) fn port(&self) -> u16 {
        self.0.port.get()
    }

    pub(super) fn is_from_this_network(&self) -> bool {
        self.0.network == this_network()
    }

    fn ips(&self) -> Vec<IpAddr> {
        let ips = self.0.ips.iter().map(|&ip| Ipv6Addr::from(ip)).filter(|ip| !ip.is_unspecified());
        ips.map(|ip| ip.to_canonical()).collect()
    }

    /// Completes "Check that", for ranks that have not met.
    pub(super) fn what_to_check(&self) -> String {
        match self.0.omitted.get() {
            _ if self.ips().iter().all(IpAddr::is_loopback) => {
                "every rank is on rank 0's host, which offers no address but loopback".into()
            }
            0 => "no firewall stands between the hosts (PERSICA_PORTS keeps the ranks to the ports that one allows)".into(),
            omitted => format!(
                "PERSICA_INTERFACE names the network to use, since rank 0's host has {omitted} more addresses than \
                 the {MAX_ADDRESSES} that it can offer"
            ),
        }
    }

    /// The addresses of rank 0 that are worth trying from here. On its own host, loopback is the surest.
    pub(super) fn addresses(&self) -> Vec<SockAddr> {
        let mut ips = self.ips();
        let same_network = self.is_from_this_network();
        if same_network && ips.iter().any(IpAddr::is_loopback) {
            ips.retain(IpAddr::is_loopback);
        }
        Contact { ips, port: self.port(), ..Contact::default() }.tcp_addresses(same_network)
    }
}

/// Shows nothing of the secret.
impl fmt::Debug for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobId").field("port", &self.port()).finish_non_exhaustive()
    }
}

fn this_network() -> [u8; 8] {
    fingerprint(format!("{} {}", kernel(), namespace("net")).as_bytes())
}

pub(super) fn fingerprint(bytes: &[u8]) -> [u8; 8] {
    let digest = Sha256::digest(bytes);
    std::array::from_fn(|index| digest[index])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Job;

    #[test]
    fn any_flipped_bit_or_other_length_is_noticed() {
        let id = JobId::new().unwrap();
        assert_eq!(JobId::from_bytes(&id.to_bytes()), Ok(id.clone()));
        for bit in 0..8 * JobId::LEN {
            let mut bytes = id.to_bytes();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(JobId::from_bytes(&bytes), Err(Error::Invalid { .. })), "bit {bit}");
        }
        assert!(JobId::from_bytes(&id.to_bytes()[1..]).unwrap_err().to_string().contains("319 bytes"));
    }

    #[test]
    fn another_version_is_named_as_such() {
        let mut id = JobId::new().unwrap();
        id.0.version += 1;
        id.0.checksum = id.0.expected_checksum();
        let error = JobId::from_bytes(&id.to_bytes()).unwrap_err();
        assert!(matches!(error, Error::Version { theirs: 2, ours: 1, .. }), "{error}");
    }

    #[test]
    fn rank_0_refuses_an_id_from_another_host() {
        let mut id = JobId::new().unwrap();
        id.0.network[0] ^= 1;
        let error = Job::join_by_id(Settings::default(), &id, 0, 2).unwrap_err();
        assert!(error.to_string().contains("Make it on rank 0"), "{error}");
    }

    #[test]
    fn the_port_is_held_until_rank_0_has_joined() {
        let id = JobId::from_bytes(&JobId::new().unwrap().to_bytes()).unwrap();
        assert!(RESERVED.lock().contains_key(&id.0.secret));
        Job::join_by_id(Settings::default(), &id, 0, 1).unwrap();
        assert!(!RESERVED.lock().contains_key(&id.0.secret));
    }
}
