//! One stream of bytes over several TCP sockets, for networks that limit each flow.
//!
//! The sockets take [`STRIPE`] bytes each in turn. Both ends know from their counts whose turn it is, so nothing is
//! added to the stream, and small messages stay on one socket for a long while.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::{MAX_PIECES, Piece};
use rustix::event::epoll;
use smallvec::SmallVec;

use super::{receive_scattered, send};
use crate::Transport;
use crate::transport::{Broken, Grade, Pipe, total_len};

/// Within a socket's first buffers, so that all flows fill at once from the start.
const STRIPE: usize = 64 << 10;

pub(in crate::transport) struct StripedPipe {
    sockets: Vec<OwnedFd>,
    sent: u64,
    received: u64,
    /// Watches only the socket that is read next. Bytes that wait in the others are no reason to wake.
    next_readable: OwnedFd,
    watched: usize,
    fallback_reason: String,
}

fn watch(epoll: &OwnedFd, socket: &OwnedFd) -> io::Result<()> {
    Ok(epoll::add(epoll, socket, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?)
}

/// The `len` bytes of the pieces that follow the first `skip`, each part made by `cut` from its start and its length.
fn clip<T: Copy>(
    pieces: &[T],
    (mut skip, mut len): (usize, usize),
    len_of: impl Fn(T) -> usize,
    cut: impl Fn(T, usize, usize) -> T,
) -> SmallVec<[T; MAX_PIECES]> {
    let mut clipped = SmallVec::new();
    for &piece in pieces {
        let start = skip.min(len_of(piece));
        let count = (len_of(piece) - start).min(len);
        skip -= start;
        len -= count;
        clipped.extend((count > 0).then(|| cut(piece, start, count)));
        if len == 0 {
            break;
        }
    }
    clipped
}

fn cut_window(window: Window<'_>, start: usize, len: usize) -> Window<'_> {
    window.skip(start).take(len)
}

fn cut_piece(piece: Piece<'_>, start: usize, len: usize) -> Piece<'_> {
    match piece {
        Piece::Bytes(bytes) => Piece::Bytes(&bytes[start..start + len]),
        Piece::Window(window) => Piece::Window(cut_window(window, start, len)),
    }
}

impl StripedPipe {
    /// Both ends give their sockets in the same order.
    pub(in crate::transport) fn new(
        first: OwnedFd,
        further: Vec<OwnedFd>,
        fallback_reason: String,
    ) -> io::Result<Self> {
        let next_readable = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        watch(&next_readable, &first)?;
        let sockets = std::iter::once(first).chain(further).collect();
        Ok(Self { sockets, sent: 0, received: 0, next_readable, watched: 0, fallback_reason })
    }

    /// The socket that carries the byte at `position`, and how many bytes of its turn are left.
    fn turn_at(&self, position: u64) -> (usize, usize) {
        let (stripe, used) = (position / STRIPE as u64, position % STRIPE as u64);
        ((stripe % self.sockets.len() as u64) as usize, STRIPE - used as usize)
    }

    fn watch_next_socket(&mut self) -> io::Result<()> {
        let (next, _) = self.turn_at(self.received);
        if next != self.watched {
            watch(&self.next_readable, &self.sockets[next])?;
            epoll::delete(&self.next_readable, &self.sockets[std::mem::replace(&mut self.watched, next)])?;
        }
        Ok(())
    }
}

/// A failure that follows some progress waits for the next call, which meets it again.
fn unless_progressed(total: usize, outcome: Result<usize, Broken>) -> Result<usize, Broken> {
    if total > 0 { outcome.or(Ok(0)) } else { outcome }
}

impl Pipe for StripedPipe {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn fallback_reason(&self) -> &str {
        &self.fallback_reason
    }

    fn grade(&self) -> Option<Grade> {
        Some(Grade { has_rma: false, lanes: self.sockets.len() as u8 })
    }

    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
        let (all, mut total) = (total_len(pieces), 0);
        while total < all {
            let (socket, room) = self.turn_at(self.sent);
            let outcome = send(&self.sockets[socket], &clip(pieces, (total, room), Piece::len, cut_piece));
            let count = unless_progressed(total, outcome)?;
            self.sent += count as u64;
            total += count;
            if count < room {
                break;
            }
        }
        Ok(total)
    }

    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        self.receive_scattered(&[into])
    }

    fn receive_scattered(&mut self, into: &[Window<'_>]) -> Result<usize, Broken> {
        let (start, all, mut total) = (self.received, into.iter().map(|window| window.len()).sum(), 0);
        while total < all {
            let (socket, room) = self.turn_at(self.received);
            let outcome =
                receive_scattered(&self.sockets[socket], &clip(into, (total, room), Window::len, cut_window));
            let count = unless_progressed(total, outcome)?;
            self.received += count as u64;
            total += count;
            if count < room {
                break;
            }
        }
        // The link does not count the bytes of a call that fails, so the next pipe brings them again.
        self.watch_next_socket()?;
        Ok((self.received - start) as usize)
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.next_readable.as_fd())
    }

    fn connections(&self) -> Vec<BorrowedFd<'_>> {
        self.sockets.iter().map(AsFd::as_fd).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    use super::*;

    fn pair() -> [StripedPipe; 2] {
        let ends = (0..3).map(|_| UnixStream::pair().unwrap());
        let sockets: (Vec<OwnedFd>, Vec<OwnedFd>) = ends.map(|(near, far)| (near.into(), far.into())).unzip();
        <[_; 2]>::from(sockets)
            .map(|mut sockets| StripedPipe::new(sockets.remove(0), sockets, String::new()).unwrap())
    }

    fn is_readable(pipe: &StripedPipe) -> bool {
        let mut watched = [PollFd::from_borrowed_fd(pipe.socket().unwrap(), PollFlags::IN)];
        poll(&mut watched, Some(&Timespec::default())).unwrap() == 1
    }

    #[test]
    fn bytes_keep_their_order_and_wake_the_reader_exactly_while_some_wait() {
        let ([mut near, mut far], mut rng) = (pair(), fastrand::Rng::with_seed(1));
        let mut bytes = vec![0; 40 * STRIPE];
        rng.fill(&mut bytes);
        let (mut arrived, mut sent, mut received) = (vec![0; bytes.len()], 0, 0);
        while received < bytes.len() {
            let rest = &bytes[sent..bytes.len().min(sent + rng.usize(..3 * STRIPE))];
            let (front, back) = rest.split_at(rng.usize(..=rest.len()));
            sent += near.send(&[Piece::Bytes(front), Piece::Bytes(back)]).unwrap();
            let room = Window::from(&mut arrived[received..]).take(rng.usize(..3 * STRIPE));
            received += far.receive(room).unwrap();
            assert_eq!(is_readable(&far), received < sent);
        }
        assert!(arrived == bytes);
    }

    #[test]
    fn the_stream_ends_only_after_the_bytes_on_every_socket() {
        let [mut near, mut far] = pair();
        assert_eq!(near.send(&[Piece::Bytes(&[7; 2 * STRIPE + 1])]), Ok(2 * STRIPE + 1));
        drop(near);
        let mut arrived = vec![0; 4 * STRIPE];
        assert_eq!(far.receive(Window::from(&mut arrived[..])), Ok(2 * STRIPE + 1));
        assert_eq!(far.receive(Window::from(&mut arrived[..])), Err(Broken::HungUp));
    }
}
