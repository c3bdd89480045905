//! The rendezvous, as the ranks other than 0 see it.

use std::io;
use std::time::Duration;

use persica_kernel_shim::limits;

use super::{Answer, Clock, Rendezvous, Request, tree};
use crate::bootstrap::call::call;
use crate::bootstrap::card::{Card, Roster};
use crate::bootstrap::handshake::Failure;
use crate::bootstrap::listeners::listen_for_ranks;
use crate::bootstrap::{Channel, PROTOCOL_VERSION, cannot_join};
use crate::{Error, Result};

/// How long past the timeout a guest waits to hear who is missing.
const LAST_WORD: Duration = Duration::from_secs(2);

/// A rank that is only early for its next job seldom waits for longer.
const WARN_AFTER: Duration = Duration::from_secs(1);

/// Why one visit brought no roster.
enum Setback {
    /// Rank 0 is not there, or not yet. The error is that of a system call.
    Absent(String, Option<io::Error>),
    /// Rank 0's job has no place for us.
    NotNow(String),
    Final(Error),
}

pub(super) fn gather(rendezvous: &Rendezvous, card: &Card, clock: Clock) -> Result<Roster> {
    let Rendezvous { rank, place, timeout, .. } = rendezvous;
    let (mut absence, mut refusal, mut has_warned) = (None, None, false);
    loop {
        match visit(rendezvous, card, clock) {
            Ok(roster) => return Ok(roster),
            Err(Setback::Final(error)) => return Err(error),
            // A visit that the deadline cut short says less than the one before.
            Err(Setback::Absent(..)) if absence.is_some() && clock.left().is_zero() => {}
            Err(Setback::Absent(words, cause)) => absence = Some((words, cause)),
            Err(Setback::NotNow(reason)) => {
                if !has_warned && clock.started.elapsed() > WARN_AFTER {
                    tracing::warn!("rank {rank} waits for the next job at {place}: {reason}");
                    has_warned = true;
                }
                refusal = Some(reason);
            }
        }
        if !clock.pause() {
            break;
        }
    }
    if let Some(refusal) = refusal {
        return Err(cannot_join(refusal));
    }
    let (words, cause) = absence.unwrap_or_default();
    let error = cannot_join(format!(
        "rank 0 did not answer at {place} within {timeout:.1?} ({words}). Check that it has started and that {}, \
         or raise PERSICA_TIMEOUT.",
        place.what_to_check()
    ));
    Err(match cause {
        Some(cause) => error.caused_by(&cause),
        None => error,
    })
}

fn absent(error: io::Error) -> Setback {
    Setback::Absent(limits::describe(&error), Some(error))
}

fn visit(rendezvous: &Rendezvous, card: &Card, clock: Clock) -> Result<Roster, Setback> {
    let mut channel = connect(rendezvous, clock)?;
    let host_ip = channel.peer_ip();

    let mut card = card.clone();
    card.contact.prefer(channel.local_ip());
    let mut listener = None;
    if tree::is_used_for(rendezvous.size) {
        let (socket, bound) = listen_for_ranks(rendezvous).map_err(Setback::Final)?;
        card.relay_port = bound.port();
        listener = Some(socket);
    }
    let answer = ask(&mut channel, &Request { size: rendezvous.size, card }).map_err(absent)?;
    let answer = match (answer, listener) {
        (Answer::Relayed { job_id }, Some(listener)) => {
            rendezvous.await_relay(job_id, listener, &mut channel).map_err(absent)?
        }
        (answer, _) => answer,
    };
    match answer {
        Answer::Roster(mut roster) => {
            if tree::is_used_for(rendezvous.size) {
                rendezvous.relay(&roster);
            }
            if let Some(host) = roster.cards.first_mut() {
                host.contact.prefer(host_ip);
            }
            Ok(roster)
        }
        Answer::NotNow(reason) => Err(Setback::NotNow(reason)),
        Answer::Failed(problem) => Err(Setback::Final(cannot_join(problem))),
        Answer::Relayed { .. } => Err(Setback::Absent("it does not speak Persica's protocol".into(), None)),
    }
}

fn connect(rendezvous: &Rendezvous, clock: Clock) -> Result<Channel, Setback> {
    let place = &rendezvous.place;
    // A name that does not resolve yet may belong to a container that is still starting.
    let addresses = place.addresses().map_err(absent)?;
    let failures = match call(&rendezvous.identity(), 0, &addresses, clock.deadline(), None) {
        Ok(socket) => return Ok(Channel::new(socket, clock.left(), None)),
        Err(failures) => failures,
    };
    let answer = failures.iter().find_map(|failure| match *failure {
        Failure::Formed => Some(Setback::NotNow(format!(
            "the job at {place} has already formed, and takes no rank that is late or was restarted. Start all \
             its ranks again."
        ))),
        Failure::Secret => Some(Setback::Final(cannot_join(format!(
            "rank 0 at {place} has another secret. {}",
            place.cure_for_another_secret()
        )))),
        Failure::Version(theirs) => Some(Setback::Final(Error::Version {
            what: format!("rank 0 at {place}"),
            theirs,
            ours: PROTOCOL_VERSION,
        })),
        _ => None,
    });
    Err(answer.unwrap_or_else(|| Setback::Absent(failures.list(), failures.into_io())))
}

fn ask(channel: &mut Channel, request: &Request) -> io::Result<Answer> {
    channel.send(request)?;
    match channel.receive() {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            channel.finish_sending()?;
            channel.timeout = LAST_WORD;
            channel.receive()
        }
        answer => answer,
    }
}
