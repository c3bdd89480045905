//! Ranks as threads, on loopback.

mod by_id;
mod channel;
mod joining;
mod latecomers;
mod launchers;
mod network;
mod pairs;

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::*;
use crate::base::clock::Instant;

/// Longer than anything should take, even on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// A timeout that no test lives to see. Whatever ends under it has not waited for it.
const NEVER: Duration = Duration::from_secs(100_000);

type Joined = (Directory, Listeners);

/// A loopback port that is held, as a launcher holds it, and refuses connections.
struct Venue {
    reservation: Socket,
    address: SocketAddr,
}

impl Venue {
    fn new() -> Self {
        Self::at(Ipv4Addr::LOCALHOST.into()).unwrap()
    }

    fn at(ip: IpAddr) -> io::Result<Self> {
        let any_port = SocketAddr::new(ip, 0);
        let reservation = Socket::new(Domain::for_address(any_port), Type::STREAM, None)?;
        reservation.set_reuse_address(true)?;
        reservation.bind(&any_port.into())?;
        Ok(Self { address: reservation.local_addr()?.as_socket().unwrap(), reservation })
    }

    fn settings(&self, rank: usize, size: usize) -> Settings {
        let settings =
            Settings { rank: Some(rank), size: Some(size), timeout: PATIENCE, ..Settings::default() };
        settings.set("rendezvous", &self.address.to_string()).unwrap().set("secret", "swordfish").unwrap()
    }

    fn start(&self, rank: usize, size: usize) -> JoinHandle<Result<Joined>> {
        start(self.settings(rank, size))
    }

    fn job(&self, size: usize) -> Vec<Joined> {
        finish((0..size).map(|rank| self.start(rank, size)).collect())
    }
}

fn start(settings: Settings) -> JoinHandle<Result<Joined>> {
    thread::spawn(move || {
        let (directory, mut listeners) = join(&settings)?;
        // Only a connection manager would make way for the next job.
        listeners.sockets.retain(|listener| !listener.is_for_latecomers);
        Ok((directory, listeners))
    })
}

/// Waits for ranks that must all end up in one job.
fn finish(ranks: Vec<JoinHandle<Result<Joined>>>) -> Vec<Joined> {
    let job: Vec<_> = ranks.into_iter().map(|rank| rank.join().unwrap().unwrap()).collect();
    assert!(job.iter().all(|(directory, _)| directory.job_id() == job[0].0.job_id()));
    job
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Connects to a listener in order to close, say three bytes, babble, or stay silent.
fn loiter(address: SocketAddr) -> Vec<TcpStream> {
    let connect = || {
        eventually(|| {
            let mut stranger = TcpStream::connect(address).ok()?;
            stranger.set_read_timeout(Some(PATIENCE)).unwrap();
            // Once greeted, it is in the acceptor.
            stranger.read_exact(&mut [0; 44]).ok().map(|()| stranger)
        })
    };
    drop(connect());
    let speeches: [&[u8]; 3] = [b"per", b"GET / HTTP/1.1\r\n\r\n", b""];
    let strangers = speeches.map(|speech| {
        let mut stranger = connect();
        stranger.write_all(speech).unwrap();
        stranger
    });
    strangers.into()
}

#[track_caller]
fn assert_mentions(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not all in: {message}");
}
