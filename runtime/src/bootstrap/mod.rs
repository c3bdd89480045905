//! How ranks find each other, and how a pair of them gets its connection.
//!
//! [`join`] opens this rank's listeners, describes them on a card, and trades that card for everyone's at
//! the rendezvous. The [`ConnectionManager`] then connects pairs as they are needed. Every connection begins with
//! the handshake, in which both ends prove that they know the job's secret.
//!
//! Nothing of a job is global, so a process may be several ranks of several jobs.

mod acceptor;
mod call;
mod card;
mod channel;
mod connection_manager;
mod directory;
mod find;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod handshake;
mod id;
mod interfaces;
mod key_file;
mod launcher;
mod listeners;
mod rendezvous;
#[cfg(test)]
mod tests;
mod wire;

use std::io;

use card::{Card, Roster};
pub(crate) use channel::Channel;
pub(crate) use connection_manager::{ConnectionHandler, ConnectionManager, Dialler, NoLink};
pub(crate) use directory::Directory;
use find::{find_rendezvous, rendezvous_of};
pub use id::JobId;
pub(crate) use listeners::Listeners;
use rendezvous::Rendezvous;

use crate::base::settings::{Launcher, Secret};
use crate::{Error, Result, Settings, Transport};

/// The version of everything that ranks say to each other.
pub(crate) const PROTOCOL_VERSION: u32 = 2;

/// Meets the other ranks that `settings` or a launcher describe. If there are none, this is a job of one rank.
pub(crate) fn join(settings: &Settings) -> Result<(Directory, Listeners)> {
    settings.start_logging();
    meet(settings, find_rendezvous(settings, Launcher::of_this_process())?)
}

/// Meets the other ranks of the job that `id` names.
pub(crate) fn join_by_id(settings: &Settings, id: &JobId) -> Result<(Directory, Listeners)> {
    settings.start_logging();
    meet(settings, rendezvous_of(settings, id)?)
}

fn meet(settings: &Settings, rendezvous: Option<Rendezvous>) -> Result<(Directory, Listeners)> {
    let mut card = Card::of_this_thread(settings.transports);
    let Some(rendezvous) = rendezvous else {
        let roster = Roster::new(vec![card]).map_err(|error| Error::io("draw a job id", &error))?;
        return Ok((Directory::new(0, roster, Secret::new(""))?, Listeners::default()));
    };

    // Rank 0 needs a socket for each rank, and any rank may come to have a link to each.
    persica_kernel_shim::limits::raise_open_files();
    let listeners = Listeners::open(&rendezvous.place, settings.transports.allows(Transport::Shm))
        .map_err(|error| Error::io("listen for other ranks", &error))?;
    card.contact = listeners.contact.clone();
    let roster = rendezvous.gather(card)?;
    tracing::debug!("rank {} of {} has joined job {:016x}", rendezvous.rank, rendezvous.size, roster.job_id);
    Ok((Directory::new(rendezvous.rank, roster, rendezvous.secret)?, listeners))
}

fn cannot_join(problem: impl Into<String>) -> Error {
    Error::Join { problem: problem.into() }
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}
