//! One rank's side of a test, and what a case can ask of it.

use std::cell::{Cell, OnceCell};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use persica::{Handle, Job, Memory, Region, Settings, Signals};
use rustix::process::{Signal, getpid, kill_process};
use socket2::{Domain, Socket, Type};

use super::crew::Order;
use super::{Board, Outcome, Test, doubles};
use crate::paths::{Kind, Path};

/// Runs the tests that arrive on stdin.
pub(super) fn serve(me: usize) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        // Unwinding would drop regions, which waits for ranks that may be waiting for this one.
        let _ = kill_process(getpid(), Signal::KILL);
    }));
    let (tests, job) = (Test::all(), Rc::default());
    for line in std::io::stdin().lines() {
        let order: Order = serde_json::from_str(&line.expect("an order")).expect("an order");
        let test = tests.iter().find(|test| test.name == order.test).expect("a known test");
        let (board, gatherings) = (Board::at(order.board), Cell::new(0));
        let rank = Rank {
            me,
            size: test.size,
            path: test.path,
            job: Rc::clone(&job),
            board,
            gatherings,
            programs: order.programs,
        };
        if let Ok(seed) = std::env::var("SIM_GPU_SEED") {
            println!("TEST_WEAK_MEMORY=1 TEST_SEED={seed}");
        }
        let Ok(()) = (test.case.body)(&rank);
        rank.board.post(&format!("done.{me}"), b"");
        if order.is_last {
            return;
        }
    }
}

/// `TEST_SEED`, or else the first party's random number.
pub(super) fn agree_on_seed(gather: impl FnOnce(&[u8]) -> Vec<Vec<u8>>) -> u64 {
    let mine = std::env::var("TEST_SEED").unwrap_or_else(|_| fastrand::u64(..).to_string());
    String::from_utf8_lossy(&gather(mine.as_bytes())[0]).parse().expect("TEST_SEED is a number")
}

/// Bound and not listening: a rank 0 may listen here, and the kernel gives the port to nobody else.
///
/// It is held on every address, as rank 0 may need it: a port that is free on one can be in use on another.
pub fn reserve_port() -> Outcome<(Socket, u16)> {
    let bind = |any: IpAddr| {
        let address = SocketAddr::new(any, 0);
        let reservation = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if any.is_ipv6() {
            reservation.set_only_v6(false)?;
        }
        reservation.bind(&address.into())?;
        // Only now, so that the kernel cannot choose a port that others share.
        reservation.set_reuse_address(true).map(|()| reservation)
    };
    let reservation = bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into()))?;
    let port = reservation.local_addr()?.as_socket().expect("an IP address").port();
    Ok((reservation, port))
}

pub(super) fn a_reserved_port_is_held_on_every_address() -> Outcome {
    let (_reservation, port) = reserve_port()?;
    let rival = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    assert!(rival.bind(&SocketAddr::from(([127, 0, 0, 2], port)).into()).is_err());
    Ok(())
}

pub struct Rank {
    pub me: usize,
    pub size: usize,
    pub path: &'static Path,
    job: Rc<OnceCell<Job>>,
    board: Board,
    gatherings: Cell<usize>,
    pub(super) programs: Option<PathBuf>,
}

/// What most cases start from: a region of the path's kind and some signals, on every rank.
pub struct Shared {
    pub region: Region,
    pub handles: Vec<Handle>,
    pub signals: Signals,
}

/// It holds the rendezvous port, so it has to outlive the joining.
pub struct Invitation {
    /// There are none for a rank that is not a member.
    pub settings: Option<Settings>,
    _reservation: Socket,
}

impl Rank {
    pub fn next(&self) -> usize {
        (self.me + 1) % self.size
    }

    pub fn previous(&self) -> usize {
        (self.me + self.size - 1) % self.size
    }

    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let me = self.me;
        (0..self.size).filter(move |&rank| rank != me)
    }

    /// Ranks on two nodes get less to do, since their NICs are software, and the lab's CPUs too.
    pub fn scaled<T>(&self, here: T, in_lab: T) -> T {
        if self.path.is_local() { here } else { in_lab }
    }

    /// Collective on first use: the job that the cases of this process have in common.
    pub fn job(&self) -> &Job {
        self.job.get_or_init(|| {
            let Ok(job) = self.join(&[]);
            job
        })
    }

    /// Collective: a job of the case's own, with more settings.
    pub fn join(&self, more: &[(&str, &str)]) -> Outcome<Job> {
        let invitation = self.invite(0..self.size, more)?;
        Ok(Job::join_with(invitation.settings.clone().expect("a member"))?)
    }

    /// Collective among all ranks: the settings for a job of `members`. Each may name the job that it is in.
    pub fn invite(&self, members: Range<usize>, more: &[(&str, &str)]) -> Outcome<Invitation> {
        let (reservation, rendezvous, secret) = self.agree_on_rendezvous(members.start)?;
        if !members.contains(&self.me) {
            return Ok(Invitation { settings: None, _reservation: reservation });
        }

        let (me, size) = ((self.me - members.start).to_string(), members.len().to_string());
        let place = [("rank", &*me), ("size", &size), ("rendezvous", &rendezvous), ("secret", &secret)];
        let mut settings = Settings::from_env()?;
        for (name, value) in place.iter().chain(more) {
            settings = settings.set(name, value)?;
        }
        Ok(Invitation { settings: Some(settings), _reservation: reservation })
    }

    /// Collective: the address at which rank `host` may listen while it keeps the socket, and a secret.
    pub(super) fn agree_on_rendezvous(&self, host: usize) -> Outcome<(Socket, String, String)> {
        let (reservation, port) = reserve_port()?;
        let address = if self.path.is_in_lab() { "node0" } else { "127.0.0.1" };
        let offer = format!("{address}:{port} {:x}", fastrand::u128(..));
        let offer = String::from_utf8(self.gather(offer.as_bytes()).swap_remove(host))?;
        let (rendezvous, secret) = offer.split_once(' ').expect("two words");
        Ok((reservation, rendezvous.into(), secret.into()))
    }

    /// A region of zeros, of the kind that the path gives this rank.
    pub fn region(&self, job: &Job, len: usize) -> Outcome<Region> {
        Self::region_of(self.path.kind(self.me), job, len)
    }

    #[allow(unsafe_code)]
    pub fn region_of(kind: Kind, job: &Job, len: usize) -> Outcome<Region> {
        Ok(match kind {
            Kind::Host => job.alloc(len, Memory::Host)?,
            Kind::Gpu => job.alloc(len, Memory::Gpu(job.local_gpu()?))?,
            Kind::Vector => job.register(vec![0; len])?,
            // SAFETY: the memory is never freed, and no reference to it is kept.
            Kind::Raw => unsafe { job.register_raw(vec![0; len].leak().as_mut_ptr(), len, Memory::Host) }?,
        })
    }

    /// Collective: shares `len` bytes and four signals in the common job.
    pub fn share(&self, len: usize) -> Outcome<Shared> {
        self.share_in(self.job(), len)
    }

    /// Collective: the same in any job. Checks that every other rank is reached as the path claims.
    pub fn share_in(&self, job: &Job, len: usize) -> Outcome<Shared> {
        let registered = || self.path.registered_by.map(doubles::nic_count);
        let before = registered();
        let region = self.region(job, len)?;
        assert!(before.is_none() || registered() > before, "no more {:?}", self.path.registered_by);
        let (handles, signals) = (job.exchange(&region)?, job.signals(4)?);
        for other in self.others() {
            let path = handles[other].path(&region)?;
            let claimed = (self.path.route)(self.me, other);
            assert_eq!((path.transport, path.mechanism), claimed, "rank {other} is reached by {path}");
        }
        job.barrier()?;
        Ok(Shared { region, handles, signals })
    }

    /// Collective, and without Persica: every rank's `note`.
    pub fn gather(&self, note: &[u8]) -> Vec<Vec<u8>> {
        let number = self.gatherings.replace(self.gatherings.get() + 1);
        self.board.gather(&format!("gathering-{number}"), self.me, self.size, note)
    }

    /// A barrier that makes no call to Persica.
    pub fn meet(&self) {
        self.gather(b"");
    }

    /// Tells the ranks that [`hear`](Self::hear), without Persica.
    pub fn announce(&self, event: &str) {
        self.board.post(&format!("{event}.{}", self.me), b"");
    }

    /// Sleeps until `rank` has announced `event`.
    pub fn hear(&self, rank: usize, event: &str) {
        self.board.wait_for(&format!("{event}.{rank}"));
    }

    pub fn has_heard(&self, rank: usize, event: &str) -> bool {
        self.board.has(&format!("{event}.{rank}"))
    }

    /// Collective: the seed of a random case.
    pub fn seed(&self) -> Outcome<u64> {
        let seed = agree_on_seed(|mine| self.gather(mine));
        println!("TEST_SEED={seed}");
        Ok(seed)
    }

    /// Ends this process as a crash would, without failing the test.
    pub fn die(&self) -> ! {
        self.announce("dying");
        kill_process(getpid(), Signal::KILL).expect("a signal to this process");
        unreachable!("SIGKILL was survived");
    }

    /// Stops every thread of this process until another rank [resumes](Self::resume) it. The others can
    /// hear the event `stopped`.
    pub fn stop(&self) {
        kill_process(getpid(), Signal::STOP).expect("a signal to this process");
        self.hear(self.me, "resume");
    }

    pub fn resume(&self, rank: usize) {
        self.resume_after(rank, Duration::ZERO);
    }

    /// Has `rank` resumed once it has been stopped for `pause`.
    pub fn resume_after(&self, rank: usize, pause: Duration) {
        self.board.post(&format!("resume.{rank}"), &serde_json::to_vec(&pause).expect("a duration"));
    }
}
