//! What the members of a team tell each other outside their channels: where those are, and why a call hangs.

mod call;
mod id;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::call::{Call, Kind, Stamp};
pub(crate) use self::id::TeamId;
use super::RegionName;
use crate::Error;
use crate::protocol::FlowId;

/// How many dropped teams are remembered, for members that turn up later.
const REMEMBERED: usize = 4096;

/// An inbox for the receiver to write to.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) region: RegionName,
    pub(crate) offset: usize,
    pub(crate) slot_capacity: usize,
    /// A digest of the members, as the sender knows them.
    pub(crate) digest: u64,
}

/// Why a member has given up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Failure {
    Lost { rank: usize, cause: String },
    Left { rank: usize },
    Mismatch(String),
    TimedOut { what: String, waited: Duration },
    Other { rank: usize, error: String },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum TeamMessage {
    Offer(Offer),
    /// The sender has waited long for the receiver, in this call.
    Waiting(Call),
    Failed(Failure),
    /// The answer of a rank that makes no more calls on the team. All that it has sent is in place.
    Finishing(Call),
}

/// A message to send.
pub(crate) struct Letter {
    pub(crate) rank: usize,
    pub(crate) team: TeamId,
    pub(crate) message: TeamMessage,
    /// The flow of the team's data, if the message would fail a call for which that data may be on its way.
    pub(crate) after: Option<FlowId>,
}

/// By the rank that sent it. An offer may come before the team is made here.
#[derive(Default)]
struct Mail {
    offers: BTreeMap<usize, Offer>,
    waiting: BTreeMap<usize, Call>,
    failures: BTreeMap<usize, Failure>,
    finishing: BTreeMap<usize, Call>,
    /// The ranks that have made an offer or been made one. No other can be waiting for this one.
    partners: BTreeSet<usize>,
}

/// This rank's side of all its teams.
#[derive(Default)]
pub(crate) struct Teams {
    me: usize,
    mail: BTreeMap<TeamId, Mail>,
    dropped: VecDeque<(TeamId, FlowId)>,
    /// The only team on which this rank will make more calls, once it has said so.
    last: Option<TeamId>,
    outbox: Vec<Letter>,
}

impl Teams {
    pub(crate) fn new(me: usize) -> Self {
        Self { me, ..Self::default() }
    }

    pub(crate) fn take_outbox(&mut self) -> Vec<Letter> {
        std::mem::take(&mut self.outbox)
    }

    fn send(&mut self, rank: usize, team: TeamId, message: TeamMessage, after: Option<FlowId>) {
        self.outbox.push(Letter { rank, team, message, after });
    }

    /// For a team whose members reach each other with no offers.
    pub(crate) fn add_partners(&mut self, team: TeamId, ranks: impl IntoIterator<Item = usize>) {
        self.mail.entry(team).or_default().partners.extend(ranks);
    }

    pub(crate) fn make_offer(&mut self, team: TeamId, rank: usize, offer: Offer) {
        self.mail.entry(team).or_default().partners.insert(rank);
        self.send(rank, team, TeamMessage::Offer(offer), None);
    }

    pub(crate) fn take_offer(&mut self, team: TeamId, rank: usize) -> Option<Offer> {
        self.mail.get_mut(&team)?.offers.remove(&rank)
    }

    pub(crate) fn report_waiting(&mut self, team: TeamId, rank: usize, call: Call) {
        self.send(rank, team, TeamMessage::Waiting(call), None);
    }

    /// The last call in which each rank said that it was waiting for this one.
    pub(crate) fn waiting_calls(&self, team: TeamId) -> impl Iterator<Item = (usize, Call)> {
        self.mail.get(&team).into_iter().flat_map(|mail| &mail.waiting).map(|(&rank, &call)| (rank, call))
    }

    /// Tells every rank that is or will be waiting for this one in `team`.
    pub(crate) fn give_up(&mut self, team: TeamId, flow: FlowId, cause: &Error) {
        let failure = match cause.clone() {
            Error::PeerLost { rank, cause } => Failure::Lost { rank, cause },
            Error::PeerLeft { rank } => Failure::Left { rank },
            Error::Mismatch { problem } => Failure::Mismatch(problem),
            Error::TimedOut { what, waited } => Failure::TimedOut { what, waited },
            other => Failure::Other { rank: self.me, error: other.to_string() },
        };
        let mail = self.mail.entry(team).or_default();
        mail.failures.insert(self.me, failure.clone());
        for rank in std::mem::take(&mut mail.partners) {
            self.send(rank, team, TeamMessage::Failed(failure.clone()), Some(flow));
        }
    }

    /// Why `rank` has given up, if it has.
    pub(crate) fn failure_of(&self, team: TeamId, rank: usize) -> Option<Error> {
        Some(match self.mail.get(&team)?.failures.get(&rank)?.clone() {
            Failure::Lost { rank, cause } => Error::PeerLost { rank, cause },
            Failure::Left { rank } => Error::PeerLeft { rank },
            Failure::Mismatch(problem) => Error::Mismatch { problem },
            Failure::TimedOut { what, waited } => Error::TimedOut { what, waited },
            Failure::Other { rank, error } => {
                Error::system(format!("finish a collective call on rank {rank}"), error)
            }
        })
    }

    /// Why some member has given up, this one before all others.
    pub(crate) fn any_failure(&self, team: TeamId) -> Option<Error> {
        let first = *self.mail.get(&team)?.failures.first_key_value()?.0;
        self.failure_of(team, self.me).or_else(|| self.failure_of(team, first))
    }

    /// A team that failed here is remembered, for the members that have yet to make an offer.
    pub(crate) fn forget(&mut self, team: TeamId, flow: FlowId) {
        if self.failure_of(team, self.me).is_some() {
            return;
        }
        if self.dropped.len() == REMEMBERED {
            self.dropped.pop_front();
        }
        self.dropped.push_back((team, flow));
        let Mail { offers, waiting, .. } = self.mail.remove(&team).unwrap_or_default();
        for rank in offers.into_keys().filter(|rank| waiting.contains_key(rank)) {
            self.turn_away(team, rank, flow);
        }
    }

    /// No other team gets another call, and all that they have sent is in place. So whoever still waits for
    /// this rank in one would wait for ever.
    pub(crate) fn keep_only(&mut self, last: TeamId) {
        self.last = Some(last);
        let others = self.mail.iter().filter(|(team, _)| **team != last);
        let waiting = others
            .flat_map(|(&team, mail)| mail.waiting.iter().map(move |(&rank, &call)| (team, rank, call)));
        for (team, rank, call) in Vec::from_iter(waiting) {
            self.send(rank, team, TeamMessage::Finishing(call), None);
        }
    }

    /// Whether `rank` has answered that it will do no more for `call`.
    pub(crate) fn is_finishing(&self, team: TeamId, rank: usize, call: Call) -> bool {
        self.mail.get(&team).is_some_and(|mail| mail.finishing.get(&rank) == Some(&call))
    }

    /// Fails the call of a waiting `rank` that has no channel to this one, and so cannot see a channel close.
    fn turn_away(&mut self, team: TeamId, rank: usize, flow: FlowId) {
        let problem = format!("rank {} has dropped the team without making the call", self.me);
        self.send(rank, team, TeamMessage::Failed(Failure::Mismatch(problem)), Some(flow));
    }

    pub(crate) fn receive(&mut self, rank: usize, team: TeamId, message: TeamMessage) {
        if matches!(message, TeamMessage::Waiting(_))
            && let Some(&(_, flow)) = self.dropped.iter().rfind(|(dropped, _)| *dropped == team)
        {
            self.mail.remove(&team);
            return self.turn_away(team, rank, flow);
        }
        match (message, self.mail.get_mut(&team)) {
            (TeamMessage::Offer(_), Some(mail)) if mail.failures.contains_key(&self.me) => {
                let failure = mail.failures[&self.me].clone();
                self.send(rank, team, TeamMessage::Failed(failure), None);
            }
            (TeamMessage::Offer(offer), _) => {
                let mail = self.mail.entry(team).or_default();
                mail.partners.insert(rank);
                mail.offers.insert(rank, offer);
            }
            (TeamMessage::Waiting(call), _) if self.last.is_some_and(|last| last != team) => {
                self.send(rank, team, TeamMessage::Finishing(call), None);
            }
            (TeamMessage::Waiting(call), Some(mail)) => _ = mail.waiting.insert(rank, call),
            (TeamMessage::Failed(failure), Some(mail)) => _ = mail.failures.insert(rank, failure),
            (TeamMessage::Finishing(call), Some(mail)) => _ = mail.finishing.insert(rank, call),
            (_, None) => {}
        }
    }
}
