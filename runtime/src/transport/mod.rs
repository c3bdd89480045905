//! How bytes get from one rank to another. No call blocks, once a link is connected.
//!
//! Every transport gives a link a [`Pipe`]: a reliable, ordered stream of bytes. One whose hardware reaches the peer's
//! memory adds [`Rma`], which declares what it keeps in order. The links of a worker share an [`Interface`].

mod adapter;
mod any_pipe;
mod failover;
mod interface;
pub(crate) mod libfabric;
mod loopback;
mod negotiate;
mod rma;
mod shm;
mod tcp;
pub(crate) mod verbs;
mod waker;

use std::fmt::Display;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;

pub(crate) use self::adapter::Adapter;
pub(crate) use self::any_pipe::{AnyPipe, Effort, PLAIN_LEN};
pub(crate) use self::failover::{Grade, Request, Unfinished};
pub(crate) use self::interface::Interface;
pub(crate) use self::loopback::Loopback;
pub(crate) use self::negotiate::negotiate;
pub(crate) use self::rma::{Inline, Ordering, Release, RemoteAddress, RemoteKey, RemoteRegion, Rma};
pub(crate) use self::verbs::WriteList;
pub(crate) use self::waker::Waker;
use crate::Transport;
use crate::memory::Alarm;

/// Why a pipe can carry nothing more.
#[derive(Debug, PartialEq)]
pub(crate) enum Broken {
    /// The other end has closed or reset the connection.
    HungUp,
    Failed(String),
    /// The peer has sent what it must not. No other pipe would do better.
    Violation(String),
}

impl Broken {
    pub(crate) fn protocol(problem: impl Display) -> Self {
        Self::Violation(format!("it broke the protocol: {problem}"))
    }
}

impl Display for Broken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::HungUp => {
                "its connection closed before it left the job, so its process has most likely ended"
            }
            Self::Failed(cause) | Self::Violation(cause) => cause,
        })
    }
}

impl From<io::Error> for Broken {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe | io::ErrorKind::UnexpectedEof => {
                Self::HungUp
            }
            _ => Self::Failed(format!("its connection failed: {error}")),
        }
    }
}

impl From<persica_kernel_shim::verbs::Error> for Broken {
    fn from(error: persica_kernel_shim::verbs::Error) -> Self {
        Self::Failed(format!("RDMA to it failed: {error}"))
    }
}

/// Says whether requests of a pipe that has been dropped are still under way.
pub(crate) type Remains = Box<dyn Fn() -> bool + Send>;

pub(crate) trait Pipe: Send {
    fn transport(&self) -> Transport;

    /// Why no better transport is used, if there is a better one, or how this one falls short of its best.
    fn fallback_reason(&self) -> &str {
        ""
    }

    /// How good it is, if another pipe can take its place.
    fn grade(&self) -> Option<Grade> {
        None
    }

    /// What wakes the peer's waiters after a store into its memory.
    fn alarm(&self) -> Option<Alarm> {
        None
    }

    /// Whether it is one socket to another host.
    fn gains_from_more_sockets(&self) -> bool {
        false
    }

    /// Works towards starting no more RMA requests, and then gives those that may not be complete, oldest first.
    fn stop(&mut self) -> Option<Vec<Unfinished>> {
        Some(Vec::new())
    }

    /// For a pipe whose requests do not end with it.
    fn remains(&self) -> Option<Remains> {
        None
    }

    /// Makes room, so that sending and receiving need not allocate.
    fn reserve(&mut self) {}

    /// Gives the pipe a way to report arrivals and completions that its socket does not.
    fn set_waker(&mut self, _waker: &Waker) {}

    /// Takes what it can of the pieces, in order, and returns how many bytes that is. The next call offers the rest
    /// again, and windows in the same place.
    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken>;

    /// Starts whatever has been held back to share a doorbell.
    fn commit(&mut self) -> Result<(), Broken> {
        Ok(())
    }

    /// Takes the completions that [`Interface::poll`] has found, before a round of reading, and says whether there were
    /// any.
    fn poll(&mut self) -> Result<bool, Broken> {
        Ok(false)
    }

    /// Delivers what has arrived and fits. The end of the stream is an error, once all before it is read.
    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken>;

    /// The same, into each of the windows in turn.
    fn receive_scattered(&mut self, into: &[Window<'_>]) -> Result<usize, Broken> {
        fill_in_turn(into, |window| self.receive(window))
    }

    /// The connection's socket, which becomes readable when the peer goes away.
    fn socket(&self) -> Option<BorrowedFd<'_>>;

    /// Those whose closing the peer would see.
    fn connections(&self) -> Vec<BorrowedFd<'_>> {
        Vec::from_iter(self.socket())
    }

    /// Deals with a readable socket, for a pipe whose bytes travel another way.
    fn tend_socket(&mut self) {}

    /// Has the next arrival wake the link or make its socket readable. False if there may be work already.
    fn arm(&mut self) -> bool {
        true
    }

    /// Passes descriptors, ahead of the control message that announces them. Counts them even at an error.
    fn send_files(&mut self, _files: &[BorrowedFd<'_>]) -> (usize, io::Result<()>) {
        (0, Err(io::ErrorKind::Unsupported.into()))
    }

    fn take_file(&mut self) -> io::Result<OwnedFd> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn rma(&mut self) -> Option<&mut dyn Rma> {
        None
    }
}

/// Stops at the first window that `fill` leaves short. An error after some bytes is left for the next call to meet.
fn fill_in_turn(
    windows: &[Window<'_>],
    mut fill: impl FnMut(Window<'_>) -> Result<usize, Broken>,
) -> Result<usize, Broken> {
    let mut total = 0;
    for &window in windows {
        let count = fill(window).or_else(|broken| if total > 0 { Ok(0) } else { Err(broken) })?;
        total += count;
        if count < window.len() {
            break;
        }
    }
    Ok(total)
}

/// Copies as much of `piece` as fits, and returns how much that is.
fn copy_piece(into: Window<'_>, piece: Piece<'_>, skip: usize) -> usize {
    match piece {
        Piece::Bytes(bytes) => into.write(bytes.get(skip..).unwrap_or_default()),
        Piece::Window(window) => into.copy_from(window.skip(skip)),
    }
}

/// Copies the pieces into `into`, leaving out their first `skip` bytes, and returns how many fitted.
fn gather(into: Window<'_>, pieces: &[Piece<'_>], mut skip: usize) -> usize {
    let mut filled = 0;
    for &piece in pieces {
        filled += copy_piece(into.skip(filled), piece, skip);
        skip = skip.saturating_sub(piece.len());
    }
    filled
}

fn total_len(pieces: &[Piece<'_>]) -> usize {
    pieces.iter().map(|piece| piece.len()).sum()
}
