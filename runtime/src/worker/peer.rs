//! What the engine keeps for each rank that it has had dealings with.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::imports::Import;
use crate::Transport;
use crate::api::handle::RegionName;
use crate::base::counters::{Count, Traffic};
use crate::bootstrap::NoLink;
use crate::control::message::ControlMessage;
use crate::protocol::Link;

pub(super) enum Connection {
    Dialling,
    /// A dial has failed. News that the rank has left in good order, or its own call, may be on its way.
    Suspect {
        since: Instant,
        why: NoLink,
    },
    Linked(Box<Link>),
    /// With the last operation that was known to be complete.
    Closed {
        reached: u64,
    },
}

pub(super) struct Peer {
    pub(super) connection: Connection,
    /// The control messages that wait for the link.
    unsent: Vec<Vec<u8>>,
    /// Whether its socket has had an event since it was last read.
    pub(super) readable: bool,
    pub(super) silence: Duration,
    pub(super) owes_echo: bool,
    pub(super) is_leaving: bool,
    /// The latest operation that was a chain's signal.
    pub(super) last_chain_signal: u64,
    /// What chains have stored and loaded on its memory, and what its link had carried when it closed.
    pub(super) stored: Count,
    pub(super) past_traffic: Option<(Transport, Traffic)>,
    pub(super) imports: BTreeMap<u64, Import>,
    pub(super) gathered: VecDeque<Vec<RegionName>>,
}

impl Peer {
    pub(super) fn new() -> Self {
        Self {
            connection: Connection::Dialling,
            unsent: Vec::new(),
            readable: false,
            silence: Duration::ZERO,
            owes_echo: false,
            is_leaving: false,
            last_chain_signal: 0,
            stored: Count::default(),
            past_traffic: None,
            imports: BTreeMap::new(),
            gathered: VecDeque::new(),
        }
    }

    #[inline(always)]
    pub(super) fn link(&mut self) -> Option<&mut Link> {
        match &mut self.connection {
            Connection::Linked(link) => Some(link),
            _ => None,
        }
    }

    pub(super) fn connect(&mut self, mut link: Box<Link>) {
        self.unsent.drain(..).for_each(|note| link.send_control(&note));
        self.connection = Connection::Linked(link);
    }

    /// Whether a control message can still get there.
    pub(super) fn is_open(&self) -> bool {
        matches!(self.connection, Connection::Dialling | Connection::Linked(_))
    }

    pub(super) fn send(&mut self, note: &ControlMessage) {
        match &mut self.connection {
            Connection::Dialling | Connection::Suspect { .. } => self.unsent.push(note.encode()),
            Connection::Linked(link) => link.send_control(&note.encode()),
            Connection::Closed { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Staging;
    use crate::memory::Registry;
    use crate::transport::Loopback;

    #[test]
    fn no_note_is_lost_when_a_rank_that_could_not_be_dialled_calls_itself() {
        let (mut peer, staging) = (Peer::new(), &mut Staging::default());
        peer.send(&ControlMessage::Leaving);
        peer.connection = Connection::Suspect { since: Instant::now(), why: NoLink::Peer("refused".into()) };
        peer.send(&ControlMessage::Echo);
        peer.connect(Box::new(Link::new(Box::new(Loopback::default()))));

        let link = peer.link().unwrap();
        link.transmit(staging).unwrap();
        link.receive(&Registry::new(), staging).unwrap();
        assert!(
            std::iter::from_fn(|| link.next_control())
                .eq([ControlMessage::Leaving.encode(), ControlMessage::Echo.encode()])
        );
    }
}
