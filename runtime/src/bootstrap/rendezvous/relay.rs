//! Handing the roster of a large job on from rank to rank, so that rank 0 need not send it to each.
//!
//! Each guest has a listener for this alone, at which its parent calls. It tells rank 0 once it has the roster. Should
//! those reports stop, rank 0 sends the roster to the rest itself. So a rank that has died, is stopped or cannot be
//! called costs the others only a moment.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use socket2::Socket;

use super::tree::roster_children;
use super::{Answer, Rendezvous};
use crate::base::clock::Instant;
use crate::bootstrap::acceptor::Acceptor;
use crate::bootstrap::call::call;
use crate::bootstrap::card::{Contact, Roster};
use crate::bootstrap::handshake::Identity;
use crate::bootstrap::{Channel, wire};

const LONGEST_PATIENCE: Duration = Duration::from_secs(1);

/// A guest's word to rank 0 that it has the roster.
#[derive(Serialize, Deserialize)]
struct Receipt;

impl Rendezvous {
    /// How long one step of the relay may take.
    fn patience(&self) -> Duration {
        LONGEST_PATIENCE.min(self.timeout / 8)
    }

    fn identity_in(&self, job_id: u64) -> Identity {
        Identity { job_id, ..self.identity() }
    }

    /// On rank 0: starts the relay, and gives back the guests that it has not reached.
    pub(super) fn lead_relay(&self, roster: &Roster, guests: Vec<(usize, Channel)>) -> Vec<(usize, Channel)> {
        let children = roster_children(0, self.size);
        let (children, mut waiting): (Vec<_>, Vec<_>) =
            guests.into_iter().partition(|(rank, _)| children.contains(rank));
        waiting.retain_mut(|(_, channel)| channel.send(&Answer::Relayed { job_id: roster.job_id }).is_ok());
        super::host::announce(&Answer::Roster(roster.clone()), children);

        let mut unreached = Vec::new();
        let mut deadline = Instant::now() + self.patience();
        while !waiting.is_empty() && Instant::now() < deadline {
            let fds = waiting.iter().map(|(_, channel)| channel.as_fd());
            let Ok(readable) = wire::readable(fds, Some(deadline)) else { break };
            for (mut guest, spoke) in std::mem::take(&mut waiting).into_iter().zip(readable) {
                match if spoke { guest.1.try_receive() } else { Ok(None) } {
                    Ok(Some(Receipt)) => deadline = Instant::now() + self.patience(),
                    Ok(None) => waiting.push(guest),
                    // Its time ran out just as the last rank arrived, and it can no longer send.
                    Err(_) => unreached.push(guest),
                }
            }
        }
        unreached.extend(waiting);
        unreached
    }

    /// On a guest: waits for the answer, from its parent at `listener` or else from rank 0.
    pub(super) fn await_relay(
        &self,
        job_id: u64,
        listener: Socket,
        host: &mut Channel,
    ) -> io::Result<Answer> {
        let mut acceptor = Acceptor::new(vec![listener.into()], self.identity_in(job_id), 1, self.timeout);
        let deadline = Instant::now() + self.timeout;
        host.timeout = self.timeout;
        while Instant::now() < deadline {
            let Ok(news) = acceptor.wait(&[host.as_fd()], Some(deadline)) else { return host.receive() };
            if news.readable[0] {
                return host.receive();
            }
            for (_, socket) in news.admitted {
                if let Ok(answer) = Channel::new(socket, self.patience(), None).receive() {
                    // If rank 0 has gone since, the job finds that out.
                    let _ = host.send(&Receipt);
                    return Ok(answer);
                }
            }
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "it has not sent the list of ranks"))
    }

    /// On a guest: sends the roster to its children. Rank 0 makes up for any failure.
    pub(super) fn relay(&self, roster: &Roster) {
        let children = roster_children(self.rank, roster.cards.len());
        if children.is_empty() {
            return;
        }
        let Ok(bytes) = wire::encode(&Answer::Roster(roster.clone())) else { return };
        for child in children {
            let card = &roster.cards[child];
            let contact = Contact { port: card.relay_port, ..card.contact.clone() };
            let addresses = contact.tcp_addresses(card.shares_network_with(&roster.cards[self.rank]));
            let deadline = Instant::now() + self.patience();
            let sent = call(&self.identity_in(roster.job_id), child, &addresses, deadline, None)
                .map_err(|failures| io::Error::other(failures.to_string()))
                .and_then(|socket| Channel::new(socket, self.patience(), None).send_encoded(&bytes));
            if let Err(error) = sent {
                tracing::debug!("rank {} cannot hand the roster on to rank {child}: {error}", self.rank);
            }
        }
    }
}
