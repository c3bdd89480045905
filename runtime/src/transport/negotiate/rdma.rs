//! Finds the best set of rails that works between two ranks, and connects its queue pairs.
//!
//! The best set is tried first. If none of it answers, all the others are scouted at once.

use std::time::Duration;

use persica_kernel_shim::verbs::{Remote, Route};
use serde::{Deserialize, Serialize};

use super::{Negotiation, Setback};
use crate::base::limits::MAX_QUEUE_PAIRS;
use crate::base::party::Party;
use crate::transport::Broken;
use crate::transport::verbs::nic::{Choice, Nic, Offer, Rails, Way, pair_rails};
use crate::transport::verbs::{Endpoint, History, Patience, Rail, Role, Terms, Trial};
use crate::{Settings, Transport};

/// Ethernet's switches and bonds keep a queue pair on one path, so a link with one rail gets this many.
const QUEUE_PAIRS_ON_ETHERNET: usize = 2;

/// What a rank says first.
#[derive(Serialize, Deserialize)]
struct Opening {
    ports: Vec<Offer>,
    strict_ordering: bool,
    queue_pairs: Option<usize>,
}

/// What it says of each queue pair.
#[derive(Serialize, Deserialize)]
struct End {
    queue_pair: u32,
    control: (u64, u32),
    receive_window: u8,
    is_suspect: bool,
}

/// One of this rank's ports, with its number, and the way from it to one of the peer's.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    number: usize,
    nic: &'a Nic,
    way: Way,
    max_message: usize,
    /// The MTU that the two ports have, which may be more than the way's.
    port_mtu: u32,
    has_answered: bool,
}

/// For each candidate, how far it has got, or why it has dropped out.
type Outcomes<T> = Vec<Result<T, String>>;

struct Search<'a> {
    rails: &'a Rails,
    settings: &'a Settings,
    keeps_order: bool,
    queue_pairs: Option<usize>,
    /// The ports that have dropped out, each with why.
    failures: Vec<(usize, String)>,
}

impl<'a> Search<'a> {
    /// Long enough to send a lost packet again, and thrice that if there is nothing else to try.
    fn patience(&self, way: &Way, is_last_hope: bool) -> Patience {
        let for_more = (way.retry_interval() * 3 / 2).max(Duration::from_secs(1));
        let for_any = if is_last_hope { 3 * for_more } else { for_more };
        let most = self.settings.timeout / if is_last_hope { 2 } else { 4 };
        Patience { for_any: for_any.min(most), for_more: for_more.min(most) }
    }

    fn queue_pairs_for(&self, set: &[Candidate<'_>]) -> Vec<Role> {
        let usual =
            if matches!(set, [only] if only.nic.is_on_ethernet()) { QUEUE_PAIRS_ON_ETHERNET } else { 1 };
        let mut roles =
            vec![Role::Lane; set.len() * self.queue_pairs.unwrap_or(usual).clamp(1, MAX_QUEUE_PAIRS)];
        roles[..set.len()].fill(Role::Other);
        roles[0] = Role::First;
        roles
    }

    /// The candidate with the MTU that has passed, if any has.
    fn review<T>(
        &mut self,
        tried: Candidate<'a>,
        outcome: &Result<(T, u32), String>,
    ) -> Option<Candidate<'a>> {
        tried.nic.record_trial(&tried.way, outcome.is_ok());
        let &(_, mtu) =
            outcome.as_ref().inspect_err(|&why| self.failures.push((tried.number, why.clone()))).ok()?;
        let way = tried.way.with_mtu(mtu);
        Some(Candidate { way, has_answered: true, ..tried })
    }

    /// Says how the link falls short of what this rank's ports promised, if it does.
    fn report(&self, used: &[Candidate<'_>], peer: Party) -> String {
        let mut remarks = Vec::new();
        let is_missed = |&number: &usize| {
            let is_spare = self.rails[number].choice != Choice::Best;
            !is_spare && used.iter().all(|candidate| candidate.number != number)
        };
        let names = |numbers: &[usize]| {
            Vec::from_iter(numbers.iter().map(|&it| self.rails[it].to_string())).join(" and ")
        };
        if let Some((first, why)) = self.failures.iter().find(|(number, _)| is_missed(number)) {
            let has_failed = |&number: &usize| self.failures.iter().any(|failure| failure.0 == number);
            let missed = Vec::from_iter((0..self.rails.len()).filter(is_missed).filter(has_failed));
            let unused =
                format!("{} {} not used", names(&missed), if missed.len() == 1 { "is" } else { "are" });
            let instead = names(&Vec::from_iter(used.iter().map(|candidate| candidate.number)));
            self.rails[*first].dropped.slower_path(format_args!(
                "{unused} to reach {peer}, only {instead}: {why}. PERSICA_NIC can name the ports that work."
            ));
            remarks.push(format!("{unused}, only {instead}: {why}"));
        }
        if let Some(narrow) = used.iter().find(|candidate| candidate.way.route.mtu < candidate.port_mtu) {
            let (nic, mtu, port_mtu) = (narrow.nic, narrow.way.route.mtu, narrow.port_mtu);
            let remark =
                format!("{nic} uses an MTU of {mtu} and not {port_mtu}, since longer packets get lost");
            nic.lowered_mtu.slower_path(format_args!(
                "{remark} on the way to {peer}. Give the switches the ports' MTU."
            ));
            remarks.push(remark);
        }
        remarks.join("; ")
    }
}

impl Negotiation<'_> {
    /// Returns the rail that carries frames, and the others.
    pub(super) fn connect_rdma(
        &mut self,
        rails: Result<&Rails, &String>,
        settings: &Settings,
    ) -> Result<(Rail, Vec<Rail>), Setback> {
        if !self.both_allow(Transport::Verbs) {
            return Err(Setback::NoRdma("PERSICA_TRANSPORT does not allow verbs".into()));
        }
        let Settings { strict_ordering, queue_pairs, .. } = *settings;
        let offered = rails.map(|rails| (rails, rails.offers())).map_err(String::clone);
        let ((rails, mine), theirs) =
            self.agree(offered, |(_, ports)| Opening { ports: ports.clone(), strict_ordering, queue_pairs })?;
        let mut search = Search {
            rails,
            settings,
            keeps_order: strict_ordering && theirs.strict_ordering,
            queue_pairs: queue_pairs.into_iter().chain(theirs.queue_pairs).min(),
            failures: Vec::new(),
        };
        let sets = self.possible_sets(&mut search, &mine, &theirs.ports)?;
        if let Some((best, others)) = sets.split_first() {
            if let Some(connected) = self.connect_set(&mut search, best.clone(), others.is_empty())? {
                return Ok(connected);
            }
            for set in self.scout(&mut search, others)? {
                if let Some(connected) = self.connect_set(&mut search, set, true)? {
                    return Ok(connected);
                }
            }
        }
        let mut reasons =
            Vec::from_iter(search.failures.iter().map(|(it, why)| format!("{}: {why}", rails[*it])));
        reasons.sort();
        reasons.dedup();
        Err(Setback::NoRdma(reasons.join("; ")))
    }

    /// None of them is empty.
    fn possible_sets<'a>(
        &self,
        search: &mut Search<'a>,
        mine: &[Offer],
        theirs: &[Offer],
    ) -> Result<Vec<Vec<Candidate<'a>>>, Setback> {
        let (leads, rails, settings) = (self.is_lower_rank(), search.rails, search.settings);
        let problems =
            mine.iter().enumerate().filter_map(|(it, port)| Some((it, port.address.clone().err()?)));
        search.failures.extend(problems);
        let mut candidate = |(number, peer): (usize, usize)| {
            let (own, peer) = (mine[number].address.as_ref().ok()?, theirs[peer].address.as_ref().ok()?);
            let way = own.way_to(peer, leads, settings);
            let way = way.inspect_err(|&why| search.failures.push((number, why.into()))).ok()?;
            let (max_message, port_mtu) = (own.max_message.min(peer.max_message) as usize, way.route.mtu);
            Some(Candidate { number, nic: &rails[number], way, max_message, port_mtu, has_answered: false })
        };
        let sets = pair_rails(mine, theirs, leads).map_err(Setback::NoRdma)?.into_iter();
        let sets = sets.map(|pairs| Vec::from_iter(pairs.into_iter().filter_map(&mut candidate)));
        Ok(sets.filter(|set| !set.is_empty()).collect())
    }

    /// Returns the sets without the rails that do not answer.
    fn scout<'a>(
        &mut self,
        search: &mut Search<'a>,
        sets: &[Vec<Candidate<'a>>],
    ) -> Result<Vec<Vec<Candidate<'a>>>, Setback> {
        let all = Vec::from_iter(sets.iter().flatten().map(|&candidate| (candidate, Role::Lane)));
        let Some((first, _)) = all.first() else { return Ok(Vec::new()) };
        let mut outcomes = self.connect_each(search, &all, search.patience(&first.way, true))?.into_iter();
        let mut review = |&candidate: &Candidate<'a>| search.review(candidate, &outcomes.next()?);
        Ok(sets.iter().map(|set| set.iter().filter_map(&mut review).collect()).collect())
    }

    /// `None` if no rail of the set works.
    fn connect_set<'a>(
        &mut self,
        search: &mut Search<'a>,
        mut set: Vec<Candidate<'a>>,
        is_last_hope: bool,
    ) -> Result<Option<(Rail, Vec<Rail>)>, Setback> {
        while let Some(first) = set.first() {
            let patience = search.patience(&first.way, is_last_hope || first.has_answered);
            let all = Vec::from_iter(set.iter().copied().cycle().zip(search.queue_pairs_for(&set)));
            let outcomes = self.connect_each(search, &all, patience)?;
            let (mut rails, mut is_settled) = (Vec::new(), true);
            set.clear();
            for ((candidate, role), outcome) in all.into_iter().zip(outcomes) {
                let is_stuck = outcome.as_ref().is_ok_and(|&(_, mtu)| mtu < candidate.way.route.mtu);
                if role != Role::Lane {
                    set.extend(search.review(candidate, &outcome));
                    // Only the first rail can carry frames. If it has failed, those that work are connected again.
                    is_settled &= !is_stuck && (role == Role::Other || outcome.is_ok());
                }
                let has_rail = set.iter().any(|rail| rail.number == candidate.number);
                rails.extend(outcome.ok().filter(|_| has_rail && !is_stuck).map(|(rail, _)| rail));
            }
            if is_settled {
                let mut first = rails.remove(0);
                first.remark = search.report(&set, Party(self.peer));
                return Ok(Some((first, rails)));
            }
        }
        Ok(None)
    }

    /// Each comes with the MTU that passes both ways.
    fn connect_each(
        &mut self,
        search: &Search<'_>,
        candidates: &[(Candidate<'_>, Role)],
        patience: Patience,
    ) -> Result<Outcomes<(Rail, u32)>, Setback> {
        let open = |&(Candidate { number, nic, way, .. }, role): &(Candidate<'_>, Role)| {
            if role != Role::Lane {
                search.rails.employ(number)?;
                nic.mend_flushes(search.settings);
            }
            let endpoint = Endpoint::new(nic, number, way.pkey_index, &self.interface.nics[number], role);
            Ok((endpoint.map_err(|error| error.to_string())?, nic.is_suspect(&way)))
        };
        let opened =
            self.agree_on_each(candidates.iter().map(open).collect(), |(endpoint, is_suspect)| {
                let Remote { address, key } = endpoint.control();
                End {
                    queue_pair: endpoint.queue_pair(),
                    control: (address, key),
                    receive_window: endpoint.receive_window(),
                    is_suspect: *is_suspect,
                }
            })?;
        let connect = |candidate: &Candidate<'_>, (endpoint, is_suspect): (Endpoint, bool), peer: End| {
            let terms = Terms {
                route: Route { remote_qp: peer.queue_pair, ..candidate.way.route },
                control: Remote { address: peer.control.0, key: peer.control.1 },
                receive_window: endpoint.receive_window().min(peer.receive_window),
                max_message: candidate.max_message,
                keeps_order: search.keeps_order,
            };
            let history = match candidate.has_answered {
                true => History::default(),
                false => History {
                    was_silent: is_suspect || peer.is_suspect,
                    was_narrow: candidate.nic.lowered_mtu.has_happened(),
                },
            };
            Ok((endpoint.connect(&terms).map_err(|error| error.to_string())?, terms.route.mtu, history))
        };
        let connected = (candidates.iter().zip(opened))
            .map(|((candidate, _), ends)| ends.and_then(|(mine, peer)| connect(candidate, mine, peer)));
        // Only after this do both know that the other is ready to be written to.
        let ready = self.agree_on_each(connected.collect(), |_| ())?.into_iter();
        let trials =
            ready.map(|both| both.and_then(|((rail, mtu, history), ())| Trial::start(rail, mtu, history)));
        let tried = Trial::finish_all(trials.collect(), patience, || self.channel.is_cancelled());
        let agreed = self.agree_on_each(tried, |&(_, mtu)| mtu)?.into_iter();
        Ok(agreed.map(|both| both.map(|((rail, mine), theirs)| (rail, mine.min(theirs)))).collect())
    }

    /// Tells the peer how a step went on each rail. One goes on only if it went well at both ends.
    fn agree_on_each<T, Shared: Serialize + serde::de::DeserializeOwned>(
        &mut self,
        outcomes: Outcomes<T>,
        share: impl Fn(&T) -> Shared,
    ) -> Result<Outcomes<(T, Shared)>, Setback> {
        self.channel.send(&Vec::from_iter(outcomes.iter().map(|outcome| outcome.as_ref().map(&share))))?;
        let theirs: Outcomes<Shared> = self.channel.receive()?;
        if theirs.len() != outcomes.len() {
            return Err(Setback::Fatal(Broken::protocol("it has paired other rails")));
        }
        // A reason from an earlier step already names its rank.
        let on = |party: Party| {
            move |why: String| if why.starts_with("on ") { why } else { format!("on {party}, {why}") }
        };
        let both = |(mine, theirs): (Result<T, String>, Result<Shared, String>)| {
            Ok((mine.map_err(on(self.directory.me()))?, theirs.map_err(on(Party(self.peer)))?))
        };
        Ok(outcomes.into_iter().zip(theirs).map(both).collect())
    }
}
