//! What an endpoint has to tell.

use std::sync::Arc;

use crate::api::runtime::Runtime;
use crate::worker::{News, PeerState};
use crate::{Peer, Result};

/// What a peer has [sent](Peer::send), by itself or with a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerMessage {
    /// The peer that sent it, which can be answered although this end has not connected.
    pub peer: Peer,
    /// Its bytes.
    pub data: Vec<u8>,
}

/// From [`Endpoint::events`](crate::Endpoint::events).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A message has come.
    Message(PeerMessage),
    /// A request has ended. The event is withdrawn if the request is dropped after it has told its outcome itself.
    #[non_exhaustive]
    Ended {
        /// The peer to which it was posted.
        peer: Peer,
        /// Its [id](crate::Request::id).
        request: u64,
        /// What [waiting](crate::Request::wait) for it gives.
        outcome: Result<()>,
    },
    /// A dropped region of the caller's own memory is the caller's again.
    #[non_exhaustive]
    Released {
        /// Its [id](crate::Region::id).
        region: u64,
    },
    /// A peer has closed, died, fallen silent or been cut off, and [`Peer::check`] says which. Its messages come first.
    #[non_exhaustive]
    Lost {
        /// Nothing more of it lands here, as after [`Peer::abort`].
        peer: Peer,
    },
}

impl PeerMessage {
    pub(super) fn new(runtime: &Arc<Runtime>, (peer, data): (Arc<PeerState>, Vec<u8>)) -> Self {
        Self { peer: Peer::new(runtime, peer), data }
    }
}

impl Event {
    pub(super) fn new(runtime: &Arc<Runtime>, news: News) -> Self {
        match news {
            News::Message(peer, data) => Self::Message(PeerMessage::new(runtime, (peer, data))),
            News::Ended(peer, request, outcome) => {
                Self::Ended { peer: Peer::new(runtime, peer), request, outcome }
            }
            News::Released(region) => Self::Released { region },
            News::Lost(peer) => {
                runtime.wait_until_tidy();
                Self::Lost { peer: Peer::new(runtime, peer) }
            }
        }
    }
}
