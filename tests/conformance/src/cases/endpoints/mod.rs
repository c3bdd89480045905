//! Endpoints. Here a rank is only a process of the test: there is no job, unless a case joins one.

pub mod closing;
pub mod crowds;
pub mod events;
pub mod losses;
pub mod requests;

use std::time::{Duration, Instant};

use persica::{Endpoint, Event, Handle, Job, Memory, Peer, Region, Settings};

use super::support::PATIENCE;
use crate::harness::{Outcome, Rank};
use crate::paths::{Kind, Path};

const IN_TIME: Option<Duration> = Some(PATIENCE);

/// Those on which any two processes are reached alike.
fn uniform_paths(path: &Path) -> bool {
    path.lab_ranks.is_none_or(|ranks| ranks == 2)
}

fn settings(rank: &Rank) -> Outcome<Settings> {
    let interface = if rank.path.is_in_lab() { "" } else { "lo" };
    Ok(Settings::from_env()?.set("secret", "of the test's endpoints")?.set("interface", interface)?)
}

/// A region of zeros, of the kind that the path gives this process.
#[allow(unsafe_code)]
fn region(rank: &Rank, endpoint: &Endpoint, len: usize) -> Outcome<Region> {
    Ok(match rank.path.kind(rank.me) {
        Kind::Host => endpoint.alloc(len, Memory::Host)?,
        Kind::Gpu => endpoint.alloc(len, Memory::Gpu(endpoint.local_gpu()?))?,
        Kind::Vector => endpoint.register(vec![0; len])?,
        // SAFETY: the memory is never freed, and no reference to it is kept.
        Kind::Raw => unsafe { endpoint.register_raw(vec![0; len].leak().as_mut_ptr(), len, Memory::Host) }?,
    })
}

/// An endpoint with one region, and what every process has published.
struct Server {
    endpoint: Endpoint,
    region: Region,
    addresses: Vec<Vec<u8>>,
    handles: Vec<Vec<u8>>,
}

impl Server {
    /// Collective.
    fn start(rank: &Rank, len: usize) -> Outcome<Self> {
        Self::on(rank, Endpoint::new(settings(rank)?)?, len)
    }

    /// Process 0 is a job by itself.
    fn of_a_job_and_an_outsider(rank: &Rank, len: usize) -> Outcome<(Option<Job>, Self)> {
        let job = rank.invite(0..1, &[("open_nic", "always")])?.settings.map(Job::join_with).transpose()?;
        let endpoint = match &job {
            Some(job) => job.endpoint(settings(rank)?)?,
            None => Endpoint::new(settings(rank)?)?,
        };
        Ok((job, Self::on(rank, endpoint, len)?))
    }

    fn on(rank: &Rank, endpoint: Endpoint, len: usize) -> Outcome<Self> {
        let region = region(rank, &endpoint, len)?;
        let (addresses, handles) = (rank.gather(&endpoint.address()), rank.gather(&region.handle()));
        Ok(Self { endpoint, region, addresses, handles })
    }

    /// Waits for nothing.
    fn connect(&self, other: usize) -> Outcome<(Peer, Handle)> {
        let peer = self.endpoint.connect(&self.addresses[other])?;
        let handle = peer.attach(&self.handles[other])?;
        Ok((peer, handle))
    }

    /// The same once a byte has been read into the region's last.
    fn reach(&self, other: usize) -> Outcome<(Peer, Handle)> {
        let ((peer, handle), last) = (self.connect(other)?, self.region.len() - 1);
        peer.read(&[(self.region.span(last..), handle.at(last))], None)?.wait(IN_TIME)?;
        Ok((peer, handle))
    }
}

/// Passes over the events of which `choose` makes nothing.
fn await_event<T>(endpoint: &Endpoint, mut choose: impl FnMut(Event) -> Option<T>) -> Outcome<T> {
    loop {
        if let Some(chosen) = choose(endpoint.next_event(IN_TIME)?) {
            return Ok(chosen);
        }
    }
}

fn await_loss(endpoint: &Endpoint) -> Outcome<Peer> {
    await_event(endpoint, |event| if let Event::Lost { peer, .. } = event { Some(peer) } else { None })
}

/// Runs a call while a peer is stopped. Had it waited for that, it would have taken the whole timeout.
#[track_caller]
fn at_once<T>(what: &str, call: impl FnOnce() -> T) -> T {
    let (started, outcome) = (Instant::now(), call());
    println!("{what}: {:.1?}", started.elapsed());
    assert!(started.elapsed() < PATIENCE / 5, "{what} has waited");
    outcome
}
