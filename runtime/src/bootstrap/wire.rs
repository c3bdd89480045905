//! Reading, writing and waiting on sockets that never block.

use std::io;
use std::os::fd::BorrowedFd;

use persica_kernel_shim::fork::private_socket;
use persica_kernel_shim::limits::explain;
use persica_kernel_shim::process::off_standard_streams;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, sockopt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{Domain, Socket, Type};

use super::interruption;
use crate::base::clock::Instant;
use crate::base::limits::MAX_MESSAGE;

/// A message follows its length, which is a little-endian `u32`.
const HEADER: usize = size_of::<u32>();

pub(super) fn stream_socket(domain: Domain) -> io::Result<Socket> {
    let kind = if domain == Domain::UNIX { "Unix" } else { "TCP" };
    let socket = adopt(|| Socket::new(domain, Type::STREAM.nonblocking(), None))
        .map_err(|error| explain(format_args!("make a {kind} socket"), error))?;
    if domain != Domain::UNIX {
        // A listener hands these on to the sockets that it accepts.
        socket.set_tcp_nodelay(true)?;
        avoid_bbr(&socket);
    }
    Ok(socket)
}

/// Takes a connection that is waiting.
pub(super) fn accept(listener: &Socket) -> io::Result<Socket> {
    // Socket types and the flags of accept4 share their bits.
    let flags = Type::from(0).nonblocking().cloexec().into();
    adopt(|| Ok(listener.accept4(flags)?.0))
}

/// Every socket of a job is made through this, so that neither a child of `fork` nor the program's output can reach it.
fn adopt(make: impl FnOnce() -> io::Result<Socket>) -> io::Result<Socket> {
    private_socket(|| off_standard_streams(make()?))
}

/// BBR spreads bursts out with a timer, which it leaves on once it has started. Reno is open to every user.
fn avoid_bbr(socket: &Socket) {
    if sockopt::tcp_congestion(socket).is_ok_and(|name| name.starts_with("bbr")) {
        let _ = sockopt::set_tcp_congestion(socket, "cubic")
            .or_else(|_| sockopt::set_tcp_congestion(socket, "reno"));
    }
}

/// Sends as much as the socket takes, and says how much that was.
pub(super) fn send_some(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::net::send(socket, bytes, SendFlags::NOSIGNAL)?)
}

/// Sends a few bytes on a socket that is too new to be full.
pub(super) fn send_now(socket: &Socket, bytes: &[u8]) -> io::Result<()> {
    if send_some(socket, bytes)? == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

pub(super) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(message, vec![0; HEADER]).map_err(io::Error::other)?;
    let len = checked_len(bytes.len() - HEADER)?;
    bytes[..HEADER].copy_from_slice(&len.to_le_bytes());
    Ok(bytes)
}

fn checked_len(len: usize) -> io::Result<u32> {
    u32::try_from(len).ok().filter(|_| len <= MAX_MESSAGE).ok_or_else(|| {
        let problem = format!("a message of {len} bytes is over the limit of {MAX_MESSAGE}");
        io::Error::new(io::ErrorKind::InvalidData, problem)
    })
}

/// Collects a message that may arrive in pieces. It never reads past the end of what it is asked for.
#[derive(Default)]
pub(super) struct Inbox(Vec<u8>);

impl Inbox {
    /// The first `len` bytes, once they have all arrived.
    pub(super) fn first(&mut self, socket: &Socket, len: usize) -> io::Result<Option<&[u8]>> {
        // Memory grows with what arrives, not with what was announced.
        let mut piece = [0; 4096];
        while self.0.len() < len {
            let wanted = piece.len().min(len - self.0.len());
            match rustix::net::recv(socket, &mut piece[..wanted], RecvFlags::empty()) {
                Ok((0, _)) => return Err(hung_up()),
                Ok((count, _)) => self.0.extend_from_slice(&piece[..count]),
                Err(Errno::AGAIN) => return Ok(None),
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(self.0.get(..len))
    }

    /// Takes a message that was made by [`encode`], once it has all arrived.
    pub(super) fn message<T: DeserializeOwned>(&mut self, socket: &Socket) -> io::Result<Option<T>> {
        let Some(&header) = self.first(socket, HEADER)?.and_then(<[u8]>::first_chunk) else {
            return Ok(None);
        };
        let len = checked_len(u32::from_le_bytes(header) as usize)? as usize;
        let Some(bytes) = self.first(socket, HEADER + len)? else { return Ok(None) };
        let message = postcard::from_bytes(&bytes[HEADER..]);
        self.0.clear();
        message.map(Some).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

pub(super) fn hung_up() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the other end closed the connection")
}

/// Whether the other end was there, and closed the connection.
pub(super) fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}

pub(super) fn is_shortage(error: &io::Error) -> bool {
    let code = persica_kernel_shim::limits::os_code(error).map(Errno::from_raw_os_error);
    matches!(code, Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM))
}

/// Sleeps until one of `fds` is ready, a signal arrives or the deadline passes. It may also wake early.
pub(super) fn poll(fds: &mut [PollFd<'_>], deadline: Option<Instant>) -> io::Result<()> {
    interruption::check()?;
    let left = deadline.and_then(|deadline| Timespec::try_from(deadline.next_nap()).ok());
    match rustix::event::poll(fds, left.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Polls `fds` for reading, and says which of them have something to read or to report.
pub(super) fn readable<'a>(
    fds: impl IntoIterator<Item = BorrowedFd<'a>>,
    deadline: Option<Instant>,
) -> io::Result<Vec<bool>> {
    let mut fds: Vec<_> = fds.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    poll(&mut fds, deadline)?;
    Ok(fds.iter().map(|fd| !fd.revents().is_empty()).collect())
}
