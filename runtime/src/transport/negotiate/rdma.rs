//! Connects a queue pair on each rail that two ranks have in common, and keeps those that carry a test read.

use std::time::{Duration, Instant};

use persica_kernel_shim::verbs::Remote;
use serde::{Deserialize, Serialize};

use super::{Negotiation, Setback};
use crate::transport::verbs::nic::{Address, Nic, Rails, pair_rails};
use crate::transport::verbs::{Endpoint, Rail, Role, Terms};
use crate::{Settings, Transport};

/// Once one rail has answered, the others have this long: enough to send a lost packet again twice.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Offer {
    queue_pair: u32,
    control: (u64, u32),
    receive_window: u8,
}

/// One of this rank's ports, with its number, and the peer's port that it is to reach.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    number: usize,
    nic: &'a Nic,
    peer: &'a Address,
}

/// For each candidate, how far it has got, or why it has dropped out.
type Outcomes<T> = Vec<Result<T, String>>;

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
        let (rails, theirs) = self.agree(rails.map_err(String::clone), |rails| rails.addresses())?;
        let paired = pair_rails(&rails.addresses(), &theirs, self.is_lower_rank());
        let candidate = |(number, peer)| Candidate { number, nic: &rails[number], peer: &theirs[peer] };
        let connected = match paired {
            Ok(pairs) => self.connect_any(pairs.into_iter().map(candidate).collect(), settings),
            Err(reason) => Err(Setback::NoRdma(reason.into())),
        };
        if let Err(Setback::NoRdma(reason)) = &connected {
            let (me, peer) = (self.directory.rank(), self.peer);
            tracing::warn!("ranks {me} and {peer} cannot use their NICs: {reason}");
        }
        connected
    }

    fn connect_any(
        &mut self,
        mut candidates: Vec<Candidate<'_>>,
        settings: &Settings,
    ) -> Result<(Rail, Vec<Rail>), Setback> {
        loop {
            let outcomes = self.connect_each(&candidates, settings)?;
            let failures = || outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
            if failures().count() == outcomes.len() {
                return Err(Setback::NoRdma(Vec::from_iter(failures().cloned()).join("; ")));
            }
            let mut reasons = outcomes.iter().map(|outcome| outcome.as_ref().err());
            candidates.retain(|candidate| {
                reasons.next().flatten().inspect(|why| candidate.nic.report_dropped(self.peer, why)).is_none()
            });
            // Only the first rail can carry frames. If it has failed, those that work are connected again.
            let mut outcomes = outcomes.into_iter();
            if let Some(Ok(first)) = outcomes.next() {
                return Ok((first, outcomes.flatten().collect()));
            }
        }
    }

    fn connect_each(
        &mut self,
        candidates: &[Candidate<'_>],
        settings: &Settings,
    ) -> Result<Outcomes<Rail>, Setback> {
        let open = |(index, candidate): (usize, &Candidate<'_>)| {
            let role = if index == 0 { Role::First } else { Role::Other };
            let queues = &self.interface.nics[candidate.number];
            Endpoint::new(candidate.nic, candidate.number, queues, role).map_err(|error| error.to_string())
        };
        let opened = self.agree_on_each(candidates.iter().enumerate().map(open).collect(), |endpoint| {
            let Remote { address, key } = endpoint.control();
            Offer {
                queue_pair: endpoint.queue_pair(),
                control: (address, key),
                receive_window: endpoint.receive_window(),
            }
        })?;
        let leads = self.is_lower_rank();
        let connect = |Candidate { nic, peer, .. }, (endpoint, offer): (Endpoint, Offer)| {
            let terms = Terms {
                route: nic.route_to(peer, offer.queue_pair, leads, settings)?,
                control: Remote { address: offer.control.0, key: offer.control.1 },
                receive_window: endpoint.receive_window().min(offer.receive_window),
                max_message: nic.port.max_message.min(peer.max_message) as usize,
            };
            endpoint.connect(&terms).map_err(|error| error.to_string())
        };
        let mut rails: Outcomes<Rail> = Vec::new();
        for (&candidate, opened) in candidates.iter().zip(opened) {
            rails.push(opened.and_then(|ends| connect(candidate, ends)));
        }
        // Only after this do both know that the other is ready to be read from.
        let mut rails = self.agree_on_rails(rails)?;
        self.test(&mut rails, settings.timeout / 2);
        self.agree_on_rails(rails)
    }

    fn agree_on_rails(&mut self, rails: Outcomes<Rail>) -> Result<Outcomes<Rail>, Setback> {
        Ok(self.agree_on_each(rails, |_| ())?.into_iter().map(|both| both.map(|(rail, ())| rail)).collect())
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
            return Err(Setback::Fatal(crate::transport::Broken::protocol("it has paired other rails")));
        }
        // A reason from an earlier step already names its rank.
        let on_rank = |rank: usize| {
            move |why: String| if why.starts_with("on rank") { why } else { format!("on rank {rank}, {why}") }
        };
        let both = |(mine, theirs): (Result<T, String>, Result<Shared, String>)| {
            Ok((mine.map_err(on_rank(self.directory.rank()))?, theirs.map_err(on_rank(self.peer))?))
        };
        Ok(outcomes.into_iter().zip(theirs).map(both).collect())
    }

    fn test(&self, rails: &mut Outcomes<Rail>, mut patience: Duration) {
        let (started, mut is_waiting) = (Instant::now(), true);
        while is_waiting {
            let waited = started.elapsed();
            let is_late = waited > patience || self.channel.is_cancelled();
            is_waiting = false;
            for outcome in rails.iter_mut() {
                match outcome.as_mut().map(Rail::has_answered) {
                    Ok(Ok(true)) => patience = patience.min(waited + GRACE),
                    Ok(Ok(false)) if !is_late => is_waiting = true,
                    Ok(Ok(false)) => *outcome = Err(format!("a test read got no answer in {waited:.1?}")),
                    Ok(Err(error)) => *outcome = Err(format!("a test read failed: {error}")),
                    Err(_) => {}
                }
            }
            if is_waiting {
                std::thread::sleep(Duration::from_micros(50).max(waited / 8));
            }
        }
    }
}
