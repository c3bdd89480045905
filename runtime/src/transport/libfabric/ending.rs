//! The end of a link. A provider does not say when a peer has gone, so the link's socket does.
//!
//! That news can overtake the link's last messages. So the end that closes writes to the socket how many it has sent,
//! and keeps its endpoint going until the other end, having read them, closes the socket.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use persica_kernel_shim::Window;
use persica_kernel_shim::fork::private_socket;
use persica_kernel_shim::socket::{self, Piece};

/// How long either end waits for the other.
const PATIENCE: Duration = Duration::from_secs(1);

/// What the socket has said.
#[derive(Default)]
pub(super) struct Ending {
    since: Option<Instant>,
    /// How many messages the peer has sent. A process that ends does not say.
    messages: Option<u32>,
}

impl Ending {
    pub(super) fn listen(&mut self, socket: &OwnedFd) {
        let mut count = [0; size_of::<u32>()];
        match socket::receive(socket.as_fd(), Window::from(&mut count[..])) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return,
            Ok(len) if len == count.len() => self.messages = Some(u32::from_le_bytes(count)),
            _ => {}
        }
        self.since.get_or_insert_with(Instant::now);
    }

    #[inline]
    pub(super) fn has_begun(&self) -> bool {
        self.since.is_some()
    }

    /// Whether nothing more is to come after so many messages.
    #[inline]
    pub(super) fn is_over(&self, arrived: u32) -> bool {
        self.since.is_some_and(|since| {
            self.messages.is_none_or(|sent| sent == arrived) || since.elapsed() > PATIENCE
        })
    }
}

/// The sockets of closed links whose peers may still await messages.
#[derive(Default)]
pub(super) struct Lingering(Vec<(OwnedFd, Instant)>);

impl Lingering {
    pub(super) fn add(&mut self, socket: &OwnedFd, messages: u32) {
        if socket::send(socket.as_fd(), &[Piece::Bytes(&messages.to_le_bytes())]).is_ok() {
            self.0.extend(private_socket(|| socket.try_clone()).map(|socket| (socket, Instant::now())));
        }
    }

    /// Closes those that are done with, and says whether any is left.
    pub(super) fn has_any(&mut self) -> bool {
        self.0.retain(|(socket, since)| {
            let mut ending = Ending::default();
            ending.listen(socket);
            !ending.has_begun() && since.elapsed() < PATIENCE
        });
        !self.0.is_empty()
    }
}
