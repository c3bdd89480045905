//! Starting the ranks, each with its settings, its cores and its pipes.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use persica_kernel_shim::limits;
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use socket2::{Domain, Socket, Type};

use super::output::{Output, Stream};
use super::{Bind, Launch, cores};

/// Where the ranks meet, and how they know each other.
pub struct Venue {
    /// Bound and not listening: rank 0 may listen here, and the kernel gives the port to nobody else.
    _reservation: Socket,
    address: SocketAddr,
    secret: String,
}

impl Venue {
    pub fn reserve() -> Result<Self> {
        let (reservation, address) = reserve_port(Ipv4Addr::LOCALHOST.into())
            .or_else(|error| reserve_port(Ipv6Addr::LOCALHOST.into()).or(Err(error)))
            .context("cannot reserve a port on the loopback interface")?;
        let mut secret = [0; 16];
        getrandom(&mut secret, GetRandomFlags::empty()).context("cannot draw a secret")?;
        Ok(Self {
            _reservation: reservation,
            address,
            secret: format!("{:032x}", u128::from_ne_bytes(secret)),
        })
    }
}

fn reserve_port(ip: IpAddr) -> io::Result<(Socket, SocketAddr)> {
    let any_port = SocketAddr::new(ip, 0);
    let socket = Socket::new(Domain::for_address(any_port), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&any_port.into())?;
    let address = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
    Ok((socket, address))
}

/// Why a rank did not start.
pub struct NotStarted {
    pub message: String,
    /// As a shell gives it: 127 for a command that is not there, and 126 for one that cannot run.
    pub exit_code: u8,
}

/// Starts every rank, and says which process is which. After an error, the earlier ranks are running.
pub fn start(launch: &Launch, venue: &Venue, output: &mut Output) -> Result<HashMap<Pid, u32>, NotStarted> {
    let allowed = sched_getaffinity(None).ok().filter(|_| launch.bind == Bind::Cores);
    let shares = allowed.map(|allowed| cores::share(&allowed, launch.ranks as usize)).unwrap_or_default();
    // A child is born with this thread's affinity, so it never touches memory from the wrong core.
    // Binding is only for speed, and a sandbox that forbids it should still run the job.
    let move_to = |cpus: Option<_>| cpus.map(|cpus| sched_setaffinity(None, cpus));

    let started = (0..launch.ranks).map(|rank| {
        move_to(shares.get(rank as usize));
        let pid = start_one(launch, venue, rank, output).map_err(|error| explain(launch, rank, &error))?;
        Ok((pid, rank))
    });
    let started = started.collect();
    move_to(allowed.as_ref());
    started
}

fn start_one(launch: &Launch, venue: &Venue, rank: u32, output: &mut Output) -> io::Result<Pid> {
    let (stdout, its_stdout) = io::pipe()?;
    let (stderr, its_stderr) = io::pipe()?;
    let mut command = Command::new(&launch.command[0]);
    command
        .args(&launch.command[1..])
        .env("PERSICA_RANK", rank.to_string())
        .env("PERSICA_SIZE", launch.ranks.to_string())
        .env("PERSICA_RENDEZVOUS", venue.address.to_string())
        .env("PERSICA_SECRET", &venue.secret)
        .stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() })
        .stdout(its_stdout)
        .stderr(its_stderr);
    // The last resort, for when the launcher and the supervisor are killed together.
    persica_kernel_shim::process::die_with_parent(&mut command);
    let pid = Pid::from_child(&command.spawn()?);
    output.add(stdout, Stream::Out);
    output.add(stderr, Stream::Err);
    Ok(pid)
}

fn explain(launch: &Launch, rank: u32, error: &io::Error) -> NotStarted {
    let program = launch.command[0].display();
    let (message, exit_code) = match Errno::from_io_error(error) {
        Some(Errno::NOENT) => (format!("cannot run {program}: command not found"), 127),
        Some(Errno::MFILE) => {
            let limit = limits::open_files().unwrap_or(u64::MAX);
            let need = 2 * launch.ranks + 32;
            let remedy =
                format!("{} ranks need about {need}. Raise it with `ulimit -n {need}`.", launch.ranks);
            (format!("cannot start rank {rank}: the limit on open files is {limit}, and {remedy}"), 1)
        }
        Some(Errno::AGAIN | Errno::NOMEM | Errno::NFILE) => {
            (format!("cannot start rank {rank}: {}", limits::describe(error)), 1)
        }
        _ => (format!("cannot run {program}: {error}"), 126),
    };
    NotStarted { message, exit_code }
}
