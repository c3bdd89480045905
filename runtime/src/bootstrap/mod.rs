//! How ranks find each other, and how a pair of them gets its connection.
//!
//! [`join`] opens this rank's listeners, describes them on a card, and trades that card for everyone's at
//! the rendezvous. The [`ConnectionManager`] then connects pairs as they are needed. Every connection begins with
//! the handshake, in which both ends prove that they know the job's secret.
//!
//! An endpoint meets nobody at first. It only [listens](listen), and its directory grows as peers come.
//!
//! Nothing of a job is global, so a process may be several ranks of several jobs.

mod acceptor;
mod address;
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
mod interruption;
mod key_file;
mod launcher;
mod listeners;
mod outsiders;
mod rendezvous;
mod replacement;
#[cfg(test)]
mod tests;
mod wire;

use std::io;

use persica_kernel_shim::{limits, process};

pub(crate) use address::Address;
use card::{Card, Roster};
pub(crate) use channel::Channel;
pub(crate) use connection_manager::{ConnectionHandler, ConnectionManager, Dialler, NoLink};
pub(crate) use directory::Directory;
use find::{find_rendezvous, rendezvous_of, users_secret};
pub use id::JobId;
pub(crate) use interfaces::Offered;
use listeners::Listener;
pub(crate) use listeners::Listeners;
use rendezvous::Rendezvous;
pub(crate) use replacement::{Replacement, Unreached};

use crate::base::notice;
use crate::base::party::{LONE_ENDPOINT, Party};
use crate::base::settings::{Launcher, Secret};
use crate::{Error, Result, Settings, Transport};

/// The version of everything that ranks say to each other.
pub(crate) const PROTOCOL_VERSION: u32 = 3;

/// Meets the other ranks that `settings` or a launcher describe. If there are none, this is a job of one rank.
pub(crate) fn join(settings: &Settings) -> Result<(Directory, Listeners)> {
    meet(settings, || find_rendezvous(settings, Launcher::of_this_process()))
}

/// Meets the other ranks of the job that `id` names.
pub(crate) fn join_by_id(settings: &Settings, id: &JobId) -> Result<(Directory, Listeners)> {
    meet(settings, || rendezvous_of(settings, id))
}

fn meet(
    settings: &Settings,
    find: impl FnOnce() -> Result<Option<Rendezvous>>,
) -> Result<(Directory, Listeners)> {
    prepare_process(settings);
    interruption::interruptible(|| {
        let card = Card::of_this_thread(settings.transports);
        match find()? {
            Some(rendezvous) => meet_at(rendezvous, card),
            None => Ok((of_one(card, Secret::new(""))?, Listeners::default())),
        }
    })
}

fn prepare_process(settings: &Settings) {
    process::hold_closed_standard_streams();
    settings.start_logging();
}

fn of_one(card: Card, secret: Secret) -> Result<Directory> {
    let roster = Roster::new(vec![card]).map_err(|error| Error::io("draw a job id", &error))?;
    Directory::new(0, roster, secret)
}

/// What stands for the job of an endpoint that is in none. It takes no notice of a launcher.
pub(crate) fn alone(settings: &Settings) -> Result<Directory> {
    prepare_process(settings);
    of_one(Card::of_this_thread(settings.transports), Secret::new(""))
}

/// Opens the listeners of an endpoint whose regions are those of this process in `job`.
pub(crate) fn listen(settings: &Settings, job: &Directory) -> Result<(Directory, Listeners)> {
    limits::raise_open_files();
    let mut card = Card { cpus: Vec::new(), ..Card::of_this_thread(settings.transports) };
    let mut listeners = Listeners::for_endpoint(settings)?;
    let opened = share_memory_if_possible(&mut listeners, &mut card, Party(LONE_ENDPOINT));
    let directory =
        opened.and_then(|()| of_one(card, users_secret(settings)?)).map_err(|error| match error {
            Error::Join { problem, source } => {
                Error::System { action: "open an endpoint".into(), cause: problem, source }
            }
            other => other,
        })?;
    Ok((directory.of_endpoint(job), listeners))
}

fn meet_at(rendezvous: Rendezvous, mut card: Card) -> Result<(Directory, Listeners)> {
    // Rank 0 needs a socket for each rank, and any rank may come to have a link to each.
    limits::raise_open_files();
    let mut listeners = Listeners::open(&rendezvous)?;
    share_memory_if_possible(&mut listeners, &mut card, Party(rendezvous.rank))?;
    let (roster, door) = rendezvous.gather(card)?;
    listeners.sockets.extend(door.map(|socket| Listener { socket, is_for_latecomers: true }));
    tracing::debug!("rank {} of {} has joined job {:016x}", rendezvous.rank, rendezvous.size, roster.job_id);
    Ok((Directory::new(rendezvous.rank, roster, rendezvous.secret)?, listeners))
}

/// Completes the listeners, and writes them on the card.
fn share_memory_if_possible(listeners: &mut Listeners, card: &mut Card, me: Party) -> Result<()> {
    if card.transports.allows(Transport::Shm)
        && let Err(error) = crate::memory::check_sharing().and_then(|()| listeners.listen_locally())
    {
        let cause = limits::describe(&error);
        if card.transports.to_string() == Transport::Shm.to_string() {
            let problem =
                format!("PERSICA_TRANSPORT allows only shm, which this process cannot use: {cause}");
            return Err(cannot_join(problem).caused_by(&error));
        }
        notice::slower_path(format_args!(
            "{me} shares no memory, and uses the network within its host: {cause}"
        ));
    }
    card.contact = listeners.contact.clone();
    Ok(())
}

fn cannot_join(problem: impl Into<String>) -> Error {
    Error::join(problem)
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| match error.raw_os_error() {
        Some(code) => io::Error::from_raw_os_error(code),
        None => io::Error::other(error.to_string()),
    })?;
    Ok(bytes)
}
