//! What goes into the state machine, and what comes out.

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::bootstrap::NoLink;
use crate::control::loss::Loss;
use crate::control::view::Leavers;

/// What the state machines of two ranks say to each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// A sign of life that needs no answer. It is also the first message on a link.
    Heartbeat,
    Ping,
    /// Every control message up to a `Ping` has arrived.
    Pong,
    /// Whether the sender takes the receiver for its neighbour in the tree.
    Neighbour(bool),
    Lost(Vec<Loss>),
    Left(Vec<Leavers>),
    /// The sender cannot reach this rank. Whoever knows that it has left answers with `Left`.
    Missing(usize),
    /// Of two neighbours, only the one that has the turn may go.
    WantTurn,
    YourTurn,
    /// The receiver is known to have left, and may close the link.
    Goodbye,
    /// That rank has ended the job.
    Ended {
        rank: usize,
        status: i32,
    },
}

#[derive(Debug)]
pub(crate) enum Event {
    /// The connection manager is running, so ranks can be dialled.
    Start,
    /// The program has something to send to this rank, whose link is not open.
    Needed(usize),
    /// A pair has a link, whichever rank dialled. A local link is a Unix socket.
    Connected {
        rank: usize,
        is_local: bool,
    },
    /// No link has come about. This report may arrive after the rank's own call has made one.
    DialFailed {
        rank: usize,
        why: NoLink,
    },
    /// The other end has closed or reset the link, and all that came before has been read.
    HungUp(usize),
    /// The link has ended in another way.
    LinkFailed {
        rank: usize,
        cause: String,
    },
    /// A link between a dedicated worker of one of the two ranks and the other has ended.
    ExtraLinkFailed {
        rank: usize,
        cause: String,
    },
    Received {
        rank: usize,
        message: Message,
    },
    /// Bytes have come from this rank since the last timer.
    Heard(usize),
    /// Since the last timer, the program has sent something on this link or waited for its rank.
    InUse(usize),
    /// The time that [`Control::next_timer`](super::Control::next_timer) gave has come.
    Timer,
    /// The program leaves, having finished so many collective calls.
    Leave {
        collectives: u64,
    },
    /// After `Leave`: every import is closed, and no rank has a region of this one attached.
    Settled,
    /// This rank drops out at once. The others are given `cause`, and its own calls get `error`.
    Abandon {
        cause: String,
        error: Error,
    },
    /// The program ends the job for all ranks.
    End {
        status: i32,
    },
}

#[derive(Debug)]
pub(crate) enum Action {
    Dial(usize),
    /// To be written at once: a program that exits on an error must not get ahead of the news.
    Send {
        rank: usize,
        message: Message,
    },
    /// The link can carry the program's control messages, first of all those that have waited for it.
    Open(usize),
    /// Drops a link that was never open. The pair is as it was before, so either rank may dial.
    Unlink(usize),
    /// The rank has left, so neither has anything of the other's attached. Its link may stay for a moment.
    Left(usize),
    /// The rank is lost, so its regions are not to be used. It is cut off by `Close`.
    Lost(usize),
    /// Ends the link or the wait for one, for good. `has_ended` is set only if the rank's process is known to have.
    Close {
        rank: usize,
        has_ended: bool,
    },
    /// The rank `by` has counted this one as lost, so it can no longer take part.
    GivenUp {
        by: usize,
        cause: String,
    },
    /// This rank can no longer take part, for a reason of its own.
    Fail(Error),
}

#[cfg(test)]
impl Message {
    /// The news that `witness` has seen the connection of `rank` close.
    pub(crate) fn hung_up(rank: usize, witness: usize) -> Self {
        Self::Lost(vec![Loss { rank, witness, cause: crate::control::loss::Cause::HungUp }])
    }
}
