//! Calling a rank that may be at any of several addresses.
//!
//! The addresses are tried in order, each with a head start on the next, and the first to finish the
//! handshake wins. So one that swallows packets costs a moment, and one where somebody else answers, nothing.
//! For as long as one swallows packets, those that refused are tried again: the callee may only be late.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::time::Duration;
use std::{fmt, io};

use rustix::io::Errno;
use socket2::{SockAddr, Socket};

use super::channel::Cancel;
use super::handshake::{Caller, Failure, Identity};
use super::wire;
use crate::base::clock::Instant;

/// What RFC 8305 recommends for the same race between a host's addresses.
const HEAD_START: Duration = Duration::from_millis(250);

const UNIX_SOCKET: &str = "its Unix socket";

/// The kind of a timeout on a connection that had been made.
const UNANSWERED: io::ErrorKind = io::ErrorKind::ResourceBusy;

/// What went wrong at each address.
#[derive(Debug, Default)]
pub(super) struct Failures(Vec<(String, Failure)>);

impl Failures {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Failure> {
        self.0.iter().map(|(_, failure)| failure)
    }

    /// Whether a listener was there, but too crowded to let us in.
    pub(super) fn is_busy(&self) -> bool {
        self.iter().any(|failure| match failure {
            Failure::Io(error) => wire::is_hang_up(error) || error.kind() == io::ErrorKind::WouldBlock,
            _ => false,
        })
    }

    /// Whether a listener took a connection, and had not answered when the time was up.
    pub(super) fn was_taken(&self) -> bool {
        self.iter().any(|failure| matches!(failure, Failure::Io(error) if error.kind() == UNANSWERED))
    }

    /// Whether nobody listens at `address`, or with `None` at any one.
    pub(super) fn was_refused(&self, address: Option<&SockAddr>) -> bool {
        self.0.iter().any(|(place, failure)| {
            address.is_none_or(|address| name(address) == *place)
                && matches!(failure, Failure::Io(error) if is_refusal(error))
        })
    }

    /// What this rank lacked to try an address, if anything.
    pub(super) fn shortage(&self) -> Option<&Failure> {
        self.iter().find(|failure| matches!(failure, Failure::Io(error) if wire::is_shortage(error)))
    }

    /// What went wrong at each address, with no advice.
    pub(super) fn list(&self) -> String {
        let each: Vec<_> = self.0.iter().map(|(place, failure)| format!("{place}: {failure}")).collect();
        if each.is_empty() { "it has no address".into() } else { each.join("; ") }
    }

    /// The last failure that was a system call's.
    pub(super) fn into_io(self) -> Option<io::Error> {
        self.0
            .into_iter()
            .rev()
            .find_map(|(_, failure)| if let Failure::Io(error) = failure { Some(error) } else { None })
    }

    /// Whether packets were dropped or had no route, which is not how a rank that has ended looks.
    fn seem_blocked(&self) -> bool {
        use io::ErrorKind::{HostUnreachable, NetworkUnreachable, PermissionDenied, TimedOut};
        self.0.iter().any(|(place, failure)| {
            let Failure::Io(error) = failure else { return false };
            place != UNIX_SOCKET
                && matches!(error.kind(), HostUnreachable | NetworkUnreachable | PermissionDenied | TimedOut)
        })
    }

    fn record(&mut self, address: &SockAddr, failure: impl Into<Failure>) {
        let place = name(address);
        self.0.retain(|(other, _)| *other != place);
        self.0.push((place, failure.into()));
    }
}

fn name(address: &SockAddr) -> String {
    address.as_socket().map_or_else(|| UNIX_SOCKET.into(), |address| address.to_string())
}

fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ConnectionRefused
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = "; if a firewall is in the way, set PERSICA_PORTS or PERSICA_INTERFACE";
        write!(f, "{}{}", self.list(), if self.seem_blocked() { advice } else { "" })
    }
}

struct Attempt<'a> {
    address: &'a SockAddr,
    socket: Socket,
    handshake: Caller,
}

/// Makes one authenticated connection to `callee`. Fails as soon as every address has.
pub(super) fn call(
    me: &Identity,
    callee: usize,
    addresses: &[SockAddr],
    deadline: Instant,
    cancel: Option<&Cancel>,
) -> Result<Socket, Failures> {
    let mut next_start = Instant::now();
    // However short the timeout, every address gets a turn.
    let turns = u32::try_from(addresses.len() + 1).unwrap_or(u32::MAX);
    let head_start = HEAD_START.min(deadline.saturating_duration_since(next_start) / turns);
    let mut untried = VecDeque::from_iter(addresses);
    let (mut attempts, mut refused) = (Vec::new(), Vec::new());
    let mut next_retry = next_start + HEAD_START;
    let mut failures = Failures::default();

    let ending = loop {
        if !attempts.is_empty() && Instant::now() >= next_retry {
            untried.extend(refused.drain(..));
            next_retry = Instant::now() + HEAD_START;
        }
        while (attempts.is_empty() || Instant::now() >= next_start)
            && let Some(address) = untried.pop_front()
        {
            match connect(address) {
                Ok(socket) => {
                    attempts.push(Attempt { address, socket, handshake: Caller::default() });
                    next_start = Instant::now() + head_start;
                }
                Err(error) => {
                    refused.extend(is_refusal(&error).then_some(address));
                    failures.record(address, error);
                }
            }
        }
        if attempts.is_empty() {
            return Err(failures);
        }

        // The callee speaks first, so a connection that is made and one that fails both become readable.
        let fds = attempts.iter().map(|attempt| attempt.socket.as_fd()).chain(cancel.map(AsFd::as_fd));
        let wake = match (untried.is_empty(), refused.is_empty()) {
            (false, _) => next_start.min(deadline),
            (true, false) => next_retry.min(deadline),
            (true, true) => deadline,
        };
        let readable = match wire::readable(fds, Some(wake)) {
            Ok(readable) => readable,
            Err(error) => break error.to_string(),
        };
        for (mut attempt, readable) in std::mem::take(&mut attempts).into_iter().zip(readable) {
            match if readable { attempt.handshake.advance(&attempt.socket, me, callee) } else { Ok(false) } {
                Ok(true) => return Ok(attempt.socket),
                Ok(false) => attempts.push(attempt),
                Err(failure) => {
                    if matches!(&failure, Failure::Io(error) if is_refusal(error)) {
                        refused.push(attempt.address);
                    }
                    failures.record(attempt.address, failure);
                    next_start = Instant::now();
                }
            }
        }
        if Instant::now() >= deadline || cancel.is_some_and(Cancel::is_set) {
            break "no answer in time".into();
        }
    };
    for attempt in attempts {
        let kind = if attempt.socket.peer_addr().is_ok() { UNANSWERED } else { io::ErrorKind::TimedOut };
        failures.record(attempt.address, io::Error::new(kind, ending.as_str()));
    }
    Err(failures)
}

fn connect(address: &SockAddr) -> io::Result<Socket> {
    let socket = wire::stream_socket(address.domain())?;
    match socket.connect(address) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => return Err(error),
        _ => {}
    }
    // If nobody listens on a local port, the kernel may lend us that very port, and TCP connects to itself.
    if !address.is_unix() && socket.local_addr()?.as_socket() == address.as_socket() {
        socket.set_linger(Some(Duration::ZERO))?;
        return Err(Errno::CONNREFUSED.into());
    }
    Ok(socket)
}

#[test]
fn a_refusal_at_an_address_that_every_host_has_says_nothing_of_the_callee() {
    use super::Unreached;

    let [own, bridge] =
        ["192.0.2.2:7", "172.17.0.1:7"].map(|it| it.parse::<std::net::SocketAddr>().unwrap().into());
    let verdict = |at_own: Errno| {
        let mut failures = Failures::default();
        failures.record(&own, io::Error::from(at_own));
        failures.record(&bridge, io::Error::from(Errno::CONNREFUSED));
        Unreached::of(&failures, Some(&own))
    };
    assert!(matches!(verdict(Errno::TIMEDOUT), Unreached::Unreachable));
    assert!(matches!(verdict(Errno::CONNREFUSED), Unreached::Refused));
}
