//! The rendezvous, as rank 0 sees it.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use persica_kernel_shim::limits;
use socket2::Socket;

use super::{Answer, Clock, Place, Rendezvous, Request, tree};
use crate::base::clock::Instant;
use crate::bootstrap::acceptor::Acceptor;
use crate::bootstrap::call::call;
use crate::bootstrap::card::{Card, Roster};
use crate::bootstrap::handshake::Failure;
use crate::bootstrap::interfaces::is_link_local;
use crate::bootstrap::listeners::listen_tcp;
use crate::bootstrap::{Channel, cannot_join, wire};
use crate::{Error, Result};

/// How long the holder of the port has to answer, each time that it is asked to make way.
const ASK_FOR: Duration = Duration::from_secs(1);

pub(super) fn gather(rendezvous: &Rendezvous, card: Card, clock: Clock) -> Result<(Roster, Option<Socket>)> {
    let Rendezvous { size, ref place, timeout, .. } = *rendezvous;
    if matches!(place, Place::Id(id) if !id.is_from_this_network()) {
        return Err(cannot_join(
            "the job id was made on another host or in another container. Make it on rank 0.",
        ));
    }
    let listener = listen(rendezvous, clock).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::AddrInUse => {
                ". Check that only one process is rank 0, or choose another port with PERSICA_RENDEZVOUS."
            }
            _ => "",
        };
        cannot_join(format!("rank 0 cannot listen at {place}: {}{advice}", limits::describe(&error)))
            .caused_by(&error)
    })?;
    let mut acceptor = Acceptor::new(vec![listener.into()], rendezvous.identity(), size, timeout);
    let mut gathering =
        Gathering { rendezvous, cards: vec![None; size], guests: Vec::new(), departed: BTreeSet::new() };
    gathering.cards[0] = Some(card);

    let outcome = gathering.fill(&mut acceptor, clock);
    let listener = outcome.is_ok().then(move || acceptor.into_listener()).flatten();
    let seated = gathering.guests.into_iter().filter(|guest| guest.seated);
    let mut guests = Vec::from_iter(seated.map(|guest| (guest.rank, guest.channel)));
    if let Ok(roster) = &outcome
        && tree::is_used_for(size)
    {
        guests = rendezvous.lead_relay(roster, guests);
    }
    let answer = match &outcome {
        Ok(roster) => Answer::Roster(roster.clone()),
        Err(Error::Join { problem, .. }) => Answer::Failed(problem.clone()),
        Err(error) => Answer::Failed(error.to_string()),
    };
    announce(&answer, guests);
    Ok((outcome?, listener))
}

pub(super) fn announce(answer: &Answer, guests: Vec<(usize, Channel)>) {
    let encoded = wire::encode(answer);
    for (rank, mut channel) in guests {
        // The others will find this rank lost when they first call it.
        if !encoded.as_ref().is_ok_and(|bytes| channel.send_encoded(bytes).is_ok()) {
            tracing::warn!("cannot tell rank {rank} how start-up ended");
        }
    }
}

fn listen(rendezvous: &Rendezvous, clock: Clock) -> io::Result<Socket> {
    // A link-local address cannot be bound without its link.
    let mut ip = rendezvous.place.literal().filter(|&ip| !is_link_local(ip));
    let mut may_make_way = true;
    loop {
        let error = match listen_tcp(ip, rendezvous.place.port()) {
            Ok((listener, _)) => return Ok(listener),
            Err(error) => error,
        };
        match error.kind() {
            // The others may know this host by an address that a NAT translates.
            io::ErrorKind::AddrNotAvailable if ip.is_some_and(|ip| !ip.is_loopback()) => ip = None,
            // The job before this one may still be gathering, or keep the port for its latecomers.
            io::ErrorKind::AddrInUse if clock.pause() => {
                may_make_way = may_make_way && ask_to_make_way(rendezvous, ip, clock);
            }
            _ => return Err(error),
        }
    }
}

/// Calls the port on this host as rank 0, at which a job that has formed lets go of it. False if something else has it.
fn ask_to_make_way(rendezvous: &Rendezvous, ip: Option<IpAddr>, clock: Clock) -> bool {
    let ips = ip.map_or(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()], |ip| vec![ip]);
    let addresses =
        Vec::from_iter(ips.into_iter().map(|ip| SocketAddr::new(ip, rendezvous.place.port()).into()));
    let deadline = clock.deadline().min(Instant::now() + ASK_FOR);
    let outcome = call(&rendezvous.identity(), 0, &addresses, deadline, None);
    !outcome.is_err_and(|failures| {
        failures.iter().any(|it| matches!(it, Failure::Stranger | Failure::Version(_)))
    })
}

struct Gathering<'a> {
    rendezvous: &'a Rendezvous,
    /// A seat for each rank, taken once it holds a card.
    cards: Vec<Option<Card>>,
    guests: Vec<Guest>,
    /// The ranks that have given up a seat.
    departed: BTreeSet<usize>,
}

struct Guest {
    rank: usize,
    channel: Channel,
    seated: bool,
}

impl Gathering<'_> {
    /// Seats guests until every rank is present, or says why that did not happen.
    fn fill(&mut self, acceptor: &mut Acceptor, clock: Clock) -> Result<Roster> {
        let Rendezvous { size, timeout, .. } = *self.rendezvous;
        let broken = |error| {
            cannot_join(format!("rank 0 cannot gather {size} ranks: {}", limits::describe(&error)))
                .caused_by(&error)
        };
        while self.cards.iter().any(Option::is_none) {
            if clock.left().is_zero() {
                return Err(cannot_join(self.absences()));
            }
            let fds: Vec<_> = self.guests.iter().map(|guest| guest.channel.as_fd()).collect();
            let news = acceptor.wait(&fds, Some(clock.deadline())).map_err(broken)?;

            for (mut guest, spoke) in std::mem::take(&mut self.guests).into_iter().zip(news.readable) {
                match if spoke { self.hear(&mut guest) } else { Ok(()) } {
                    Ok(()) => self.guests.push(guest),
                    // A guest who has gone needs no answer.
                    Err(answer) => drop(guest.channel.send(&answer)),
                }
            }
            self.guests.extend(news.admitted.into_iter().map(|(rank, socket)| Guest {
                rank,
                channel: Channel::new(socket, timeout, None),
                seated: false,
            }));
        }
        let mut cards = Vec::from_iter(self.cards.drain(..).flatten());
        self.share_way_in(&mut cards);
        Roster::new(cards).map_err(broken)
    }

    /// The ranks of this host may have come by loopback, and so not know which of its addresses other hosts can reach.
    fn share_way_in(&self, cards: &mut [Card]) {
        let own = cards[0].clone();
        let mut from_afar =
            self.guests.iter().filter(|it| it.seated && !cards[it.rank].shares_network_with(&own));
        let way_in = from_afar.find_map(|guest| guest.channel.local_ip().filter(|ip| !ip.is_loopback()));
        for card in cards.iter_mut().filter(|card| card.shares_network_with(&own)) {
            card.contact.prefer(way_in);
        }
    }

    /// Deals with what a guest has sent. An error is the answer with which it is sent away.
    fn hear(&mut self, guest: &mut Guest) -> Result<(), Answer> {
        if guest.seated {
            // All that a seated guest ever says is that it gives up.
            let absences = self.absences();
            self.cards[guest.rank] = None;
            self.departed.insert(guest.rank);
            return Err(Answer::Failed(absences));
        }
        let unreadable = |error| Answer::Failed(format!("rank 0 cannot read this rank's request: {error}"));
        if let Some(request) = guest.channel.try_receive().map_err(unreadable)? {
            self.seat(guest.rank, request)?;
            guest.seated = true;
        }
        Ok(())
    }

    fn seat(&mut self, rank: usize, Request { size, card }: Request) -> Result<(), Answer> {
        let ours = self.rendezvous.size;
        let (size_is, rank_name) = match self.rendezvous.place {
            Place::Set(_) => ("PERSICA_SIZE=", "PERSICA_RANK"),
            _ => ("a size of ", "rank"),
        };
        let other_size =
            || format!("rank {rank} has {size_is}{size}, and rank 0 has {ours}. Give every rank the same.");
        let duplicate = |holder: &Card| {
            format!(
                "rank {rank} is already taken, by process {} on {}. Give each process its own {rank_name}.",
                holder.process.1, holder.host_name
            )
        };
        let reason = match self.cards.get_mut(rank) {
            // A larger job may come next, and so may a second job of a process that is already here.
            None => return Err(Answer::NotNow(other_size())),
            Some(Some(holder)) if holder.shares_process_with(&card) => {
                return Err(Answer::NotNow(duplicate(holder)));
            }
            Some(_) if size != ours => other_size(),
            Some(Some(holder)) => duplicate(holder),
            Some(seat) => {
                *seat = Some(card);
                return Ok(());
            }
        };
        tracing::warn!("refused a process on {}: {reason}", card.host_name);
        Err(Answer::Failed(reason))
    }

    fn absences(&self) -> String {
        let absent = (0..self.cards.len()).filter(|&rank| self.cards[rank].is_none());
        let (left, missing): (Vec<_>, Vec<_>) = absent.partition(|rank| self.departed.contains(rank));
        let clauses = [(missing, "did not arrive in time"), (left, "came and left again")];
        let clauses = clauses.iter().filter(|(ranks, _)| !ranks.is_empty());
        let clauses: Vec<_> = clauses.map(|(ranks, did)| format!("{} {did}", name_ranks(ranks))).collect();
        if clauses.is_empty() {
            return "this rank's time ran out just as the last rank arrived. Raise PERSICA_TIMEOUT.".into();
        }
        let is_alone = self.departed.is_empty() && self.cards.iter().flatten().count() == 1;
        let if_restarted = " If rank 0 was restarted, the job has already formed: start all its ranks again.";
        format!(
            "{}. Check that all {} ranks start and that {}, or raise PERSICA_TIMEOUT.{}",
            clauses.join(", and "),
            self.rendezvous.size,
            self.rendezvous.place.what_to_check(),
            if is_alone { if_restarted } else { "" }
        )
    }
}

/// Such as "rank 2", or "ranks 1, 4-7".
fn name_ranks(ranks: &[usize]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        short => short.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
    });
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.collect::<Vec<_>>().join(", "))
}
