//! The first connection between two endpoints. [`Outsiders`](crate::bootstrap::outsiders::Outsiders) has the rule.
//!
//! ```text
//! caller -> callee   Meeting   its address, and its number for the callee
//! callee -> caller             its number for the caller, unless the pair has another connection
//! caller -> callee             whether it still wants this one
//! ```

use std::io;
use std::time::Duration;

use persica_kernel_shim::limits;

use super::{ConnectionHandler, Dialler, NoLink, Purpose, Shared};
use crate::base::clock::Instant;
use crate::bootstrap::{Address, Channel};

/// How long a caller that was turned down waits for the other's call.
const CALL_AGAIN_AFTER: Duration = Duration::from_millis(10);

impl Dialler {
    /// Has a new outsider called. The handler hears how it went, within the timeout.
    pub(crate) fn meet(&self, peer: usize) {
        self.0.request(peer, self.0.timeout, None);
    }
}

impl Shared {
    pub(super) fn call_outsider(&self, peer: usize, deadline: Instant, handler: &dyn ConnectionHandler) {
        let mut has_claimed = false;
        let is_unclaimed = || self.directory.outsiders().is_unclaimed(peer) && !self.cancel.is_set();
        let cause = loop {
            let mut channel = match self.reach(peer, deadline) {
                Ok(socket) => self.channel(socket, self.timeout),
                Err(failures) => break failures.to_string(),
            };
            match self.offer_meeting(peer, &mut channel, &mut has_claimed) {
                Ok(true) => return handler.connected(peer, channel),
                Ok(false) => drop(channel),
                Err(error) => break limits::describe(&error),
            }
            // The other's call makes a new peer if the program has closed this one, whose messages are still to go.
            self.cancel.sleep(CALL_AGAIN_AFTER);
            if !is_unclaimed() || Instant::now() >= deadline {
                break "it chose a connection of its own, which never arrived".into();
            }
        };
        // The claim keeps a call that comes now from being given to a peer that is about to be lost.
        if has_claimed || self.directory.outsiders().claim(peer) {
            let host = self.directory.host_name(peer);
            handler.unreachable(peer, NoLink::Peer(format!("it cannot be reached on {host} ({cause})")));
        }
    }

    /// Whether this connection becomes the pair's.
    fn offer_meeting(&self, peer: usize, channel: &mut Channel, has_claimed: &mut bool) -> io::Result<bool> {
        let Some(address) = self.directory.own_address() else { return Ok(false) };
        if self.directory.goes_first(peer) {
            *has_claimed = self.directory.outsiders().claim(peer);
            if !*has_claimed {
                return Ok(false);
            }
        }
        channel.send(&Purpose::Meeting { address: Box::new(address.clone()), number: peer })?;
        let Some(their_number) = channel.receive()? else { return Ok(false) };
        let mut outsiders = self.directory.outsiders();
        *has_claimed = *has_claimed || outsiders.claim(peer);
        if *has_claimed {
            outsiders.note_their_number(peer, their_number);
        }
        drop(outsiders);
        channel.send(has_claimed).map(|()| *has_claimed)
    }

    pub(super) fn answer_outsider(
        &self,
        (address, their_number): (Address, usize),
        mut channel: Channel,
        handler: &dyn ConnectionHandler,
    ) {
        let admitted = self.directory.outsiders().admit(address, their_number);
        let answered = channel.send(&admitted);
        let Some(peer) = admitted else { return };
        let cause = match answered.and_then(|()| channel.receive()) {
            Ok(true) => return handler.connected(peer, channel),
            Ok(false) => "it has closed the connection".into(),
            Err(error) => format!("its call has broken off: {}", limits::describe(&error)),
        };
        handler.unreachable(peer, NoLink::Peer(cause));
    }
}
