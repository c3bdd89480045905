//! What the members of a team tell each other outside their channels: where those are, and why a call hangs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::Error;
use crate::api::handle::RegionName;
use crate::collective::team::{Call, TeamId};
use crate::control::message::ControlMessage;
use crate::protocol::Completion;

/// How many dropped teams are remembered, for members that turn up later.
const REMEMBERED: usize = 4096;

const DROPPED: &str = "has dropped the team";
const FINISHING: &str = "is finishing";

/// An inbox for the receiver to write to.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) region: RegionName,
    pub(crate) offset: usize,
    /// A digest of the members, as the sender knows them.
    pub(crate) roster: u64,
}

/// Why a member has given up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Failure {
    Lost { rank: usize, cause: String },
    Left { rank: usize },
    Mismatch(String),
    Other { rank: usize, error: String },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum TeamMessage {
    Offer(Offer),
    /// The sender has waited long for the receiver, in this call.
    Waiting(Call),
    Failed(Failure),
}

/// By the rank that sent it. An offer may come before the team is made here.
#[derive(Default)]
pub(super) struct Mail {
    offers: BTreeMap<usize, Offer>,
    waiting: BTreeMap<usize, Call>,
    failures: BTreeMap<usize, Failure>,
    /// The ranks that have made an offer or been made one. No other can be waiting for this one.
    partners: BTreeSet<usize>,
}

impl Engine {
    pub(crate) fn make_offer(&mut self, team: TeamId, rank: usize, offer: Offer) {
        self.teams.entry(team).or_default().partners.insert(rank);
        self.send_control(rank, &ControlMessage::Team(team, TeamMessage::Offer(offer)));
    }

    pub(crate) fn take_offer(&mut self, team: TeamId, rank: usize) -> Option<Offer> {
        self.teams.get_mut(&team)?.offers.remove(&rank)
    }

    pub(crate) fn confide(&mut self, team: TeamId, rank: usize, call: Call) {
        self.send_control(rank, &ControlMessage::Team(team, TeamMessage::Waiting(call)));
    }

    /// The last call in which each rank said that it was waiting for this one.
    pub(crate) fn confided(&self, team: TeamId) -> impl Iterator<Item = (usize, Call)> {
        self.teams.get(&team).into_iter().flat_map(|mail| &mail.waiting).map(|(&rank, &call)| (rank, call))
    }

    /// Tells every rank that is or will be waiting for this one in `team`.
    pub(crate) fn give_up(&mut self, team: TeamId, cause: &Error) {
        let failure = match cause.clone() {
            Error::PeerLost { rank, cause } => Failure::Lost { rank, cause },
            Error::PeerLeft { rank } => Failure::Left { rank },
            Error::Mismatch { problem } => Failure::Mismatch(problem),
            other => Failure::Other { rank: self.me, error: other.to_string() },
        };
        let mail = self.teams.entry(team).or_default();
        mail.failures.insert(self.me, failure.clone());
        let note = ControlMessage::Team(team, TeamMessage::Failed(failure));
        for rank in std::mem::take(&mut mail.partners) {
            self.send_control(rank, &note);
        }
    }

    /// Why `rank` has given up, if it has.
    pub(crate) fn failure_of(&self, team: TeamId, rank: usize) -> Option<Error> {
        Some(match self.teams.get(&team)?.failures.get(&rank)?.clone() {
            Failure::Lost { rank, cause } => Error::PeerLost { rank, cause },
            Failure::Left { rank } => Error::PeerLeft { rank },
            Failure::Mismatch(problem) => Error::Mismatch { problem },
            Failure::Other { rank, error } => {
                Error::system(format!("finish a collective call on rank {rank}"), error)
            }
        })
    }

    /// A team that failed here is remembered, for the members that have yet to make an offer.
    pub(crate) fn forget_team(&mut self, team: TeamId) {
        if self.failure_of(team, self.me).is_some() {
            return;
        }
        if self.dropped_teams.len() == REMEMBERED {
            self.dropped_teams.pop_front();
        }
        self.dropped_teams.push_back(team);
        let Mail { offers, waiting, .. } = self.teams.remove(&team).unwrap_or_default();
        offers
            .into_keys()
            .filter(|rank| waiting.contains_key(rank))
            .for_each(|rank| self.turn_away(team, rank, DROPPED));
    }

    /// Asks to hear when all that has been sent is in place, and gives the last operation to each rank.
    pub(crate) fn pursue_everything(&mut self) -> Vec<(usize, u64)> {
        let linked = self.linked.clone();
        let pursue = |rank| {
            let last = self.dispatch(rank, true).ok()?;
            self.pursue(rank, last, Completion::Remote);
            Some((rank, last))
        };
        linked.into_iter().filter_map(pursue).collect()
    }

    /// No other team gets another call, and all that they have sent is in place. So whoever still waits for
    /// this rank in one would wait for ever.
    pub(crate) fn keep_only_team(&mut self, last: TeamId) {
        self.last_team = Some(last);
        let others = self.teams.iter().filter(|(team, _)| **team != last);
        let waiting = others.flat_map(|(&team, mail)| mail.waiting.keys().map(move |&rank| (team, rank)));
        Vec::from_iter(waiting).into_iter().for_each(|(team, rank)| self.turn_away(team, rank, FINISHING));
    }

    /// For a waiting `rank` that no closing channel can tell.
    fn turn_away(&mut self, team: TeamId, rank: usize, excuse: &str) {
        let problem = format!("rank {} {excuse} without making the call", self.me);
        self.send_control(rank, &ControlMessage::Team(team, TeamMessage::Failed(Failure::Mismatch(problem))));
    }

    pub(super) fn read_team_message(&mut self, rank: usize, team: TeamId, note: TeamMessage) {
        match (note, self.teams.get_mut(&team)) {
            (TeamMessage::Offer(_), Some(mail)) if mail.failures.contains_key(&self.me) => {
                let failure = mail.failures[&self.me].clone();
                self.send_control(rank, &ControlMessage::Team(team, TeamMessage::Failed(failure)));
            }
            (TeamMessage::Offer(offer), _) => {
                let mail = self.teams.entry(team).or_default();
                mail.partners.insert(rank);
                mail.offers.insert(rank, offer);
            }
            (TeamMessage::Waiting(_), _) if self.dropped_teams.contains(&team) => {
                self.teams.remove(&team);
                self.turn_away(team, rank, DROPPED);
            }
            (TeamMessage::Waiting(_), _) if self.last_team.is_some_and(|last| last != team) => {
                self.turn_away(team, rank, FINISHING);
            }
            (TeamMessage::Waiting(call), Some(mail)) => _ = mail.waiting.insert(rank, call),
            (TeamMessage::Failed(failure), Some(mail)) => _ = mail.failures.insert(rank, failure),
            (TeamMessage::Waiting(_) | TeamMessage::Failed(_), None) => {}
        }
    }
}
