//! Working out where a job meets: from an id, else from the settings, else from the launcher.
//!
//! A job that is half described is an error. Carrying on alone would turn one job of two ranks into two
//! jobs of one.

use super::launcher::{self, Invitation};
use super::rendezvous::{Place, Rendezvous};
use super::{JobId, cannot_join, key_file};
use crate::base::settings::{Endpoint, Launcher, Offer, Ports, Secret};
use crate::{Result, Settings};

/// Where the job that `id` names meets. The rendezvous and secret in `settings` do not count.
pub(super) fn rendezvous_of(settings: &Settings, id: &JobId) -> Result<Option<Rendezvous>> {
    let (rank, size) = (settings.rank.unwrap_or(0), settings.size.unwrap_or(1));
    rendezvous(settings, rank, size, Place::Id(Box::new(id.clone())), id.secret())
}

/// Where to meet the others, or `None` if there are none.
pub(super) fn find_rendezvous(settings: &Settings, launcher: Option<Launcher>) -> Result<Option<Rendezvous>> {
    match (settings.rank, settings.size, launcher) {
        (None, None, Some(launcher)) => under_launcher(settings, launcher),
        _ if settings.names_a_job() => from_settings(settings),
        _ => Ok(None),
    }
}

fn from_settings(settings: &Settings) -> Result<Option<Rendezvous>> {
    match (settings.rank, settings.size, &settings.rendezvous, &settings.secret) {
        (Some(rank), Some(size), ..) if rank >= size => Err(cannot_join(format!(
            "PERSICA_RANK is {rank}, but with PERSICA_SIZE={size} the ranks are 0 to {}",
            size - 1
        ))),
        (_, Some(1), ..) => Ok(None),
        (Some(rank), Some(size), Some(endpoint), Some(secret)) => {
            rendezvous(settings, rank, size, Place::Set(endpoint.clone()), secret.clone())
        }
        (rank, size, endpoint, secret) => {
            let needs = [
                (rank.is_none(), "PERSICA_RANK to this process's rank"),
                (size.is_none(), "PERSICA_SIZE to the number of ranks"),
                (endpoint.is_none(), "PERSICA_RENDEZVOUS to a host:port at which rank 0 can listen"),
                (secret.is_none(), "PERSICA_SECRET to the same random text on every rank"),
            ];
            let unmet: Vec<_> = needs.iter().filter(|(unset, _)| *unset).map(|&(_, need)| need).collect();
            Err(cannot_join(format!(
                "it is only partly described. Set {}; or start the ranks with `persica run`.",
                unmet.join(", and ")
            )))
        }
    }
}

fn under_launcher(settings: &Settings, launcher: Launcher) -> Result<Option<Rendezvous>> {
    let seat = launcher.rank.zip(launcher.size);
    let Invitation { rank, size, id } = match (launcher.offer, seat, &settings.rendezvous) {
        (_, Some((rank, size)), Some(endpoint)) => {
            return rendezvous(settings, rank, size, Place::Set(endpoint.clone()), users_secret(settings)?);
        }
        (_, None, Some(_)) => return from_settings(settings),
        (Offer::Master { endpoint: master, spans_hosts }, Some((rank, size)), None) => {
            // Jobs whose ports here happen to be the same must not mingle.
            let secret = users_secret(settings)?.and(&Secret::new(&master.port.to_string()));
            let place = Place::BesideMaster { endpoint: beside(master, settings.ports), spans_hosts };
            return rendezvous(settings, rank, size, place, secret);
        }
        (Offer::Pmi { fd }, Some((rank, size)), None) => launcher::ask_pmi(fd, rank, size, settings)?,
        (Offer::Pmix, _, None) => launcher::ask_pmix(launcher.size, settings)?,
        (Offer::Nothing(why), ..) => {
            let needs = if seat.is_some() { "" } else { "PERSICA_RANK, PERSICA_SIZE, PERSICA_SECRET, and " };
            return Err(cannot_join(format!(
                "{why}; or set {needs}PERSICA_RENDEZVOUS to a host:port at which rank 0 can listen. \
                 To run alone, set PERSICA_SIZE=1."
            )));
        }
        (Offer::Master { .. }, None, None) => {
            return Err(cannot_join("set both RANK and WORLD_SIZE to numbers."));
        }
        (Offer::Pmi { .. }, None, None) => {
            return Err(cannot_join(
                "PMI_FD is set, so PMI_RANK and PMI_SIZE must be numbers. Pass them on.",
            ));
        }
    };
    // Launchers pass values between hosts in the clear, so the user's own secret adds to the id's.
    let secret = settings.secret.as_ref().map_or_else(|| id.secret(), |own| id.secret().and(own));
    rendezvous(settings, rank, size, Place::Id(Box::new(id)), secret)
}

fn rendezvous(
    settings: &Settings,
    rank: usize,
    size: usize,
    place: Place,
    secret: Secret,
) -> Result<Option<Rendezvous>> {
    Settings::check_rank(rank, size)?;
    let (timeout, interfaces, ports) = (settings.timeout, settings.interfaces.clone(), settings.ports);
    Ok((size > 1).then_some(Rendezvous { rank, size, place, secret, timeout, interfaces, ports }))
}

pub(super) fn users_secret(settings: &Settings) -> Result<Secret> {
    settings.secret.clone().map_or_else(|| key_file::secret(std::env::home_dir().as_deref()), Ok)
}

/// Another port on the master's host, since `MASTER_PORT` belongs to torchrun's agent or to PyTorch. The
/// next one up is a poor choice: it is the next job's `MASTER_PORT`, or one that the kernel lends out.
fn beside(master: Endpoint, ports: Option<Ports>) -> Endpoint {
    let allowed = ports.and_then(|ports| ports.starting_at(master.port).find(|&port| port != master.port));
    Endpoint { port: allowed.unwrap_or(20_000 + master.port % 8_000), ..master }
}

#[test]
fn the_port_beside_the_master_is_never_its_own_and_keeps_to_the_range() {
    let ports = Settings::default().set("ports", "7471-7490").unwrap().ports;
    for port in 1..=u16::MAX {
        let [free, bounded] =
            [None, ports].map(|ports| beside(Endpoint { host: String::new(), port }, ports).port);
        assert!(free != port && bounded != port && (7471..=7490).contains(&bounded));
    }
}
