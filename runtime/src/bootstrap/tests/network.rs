//! `PERSICA_PORTS` and `PERSICA_INTERFACE`. `tests/scripts/hosts` has the networks and firewalls.

use rustix::io::Errno;

use super::*;

#[test]
fn ranks_listen_in_the_range_or_say_that_it_is_full() {
    let (venue, spare) = (Venue::new(), Venue::new());
    let only_port = spare.address.port();
    let host = venue.start(0, 2);
    let bounded = || venue.settings(1, 2).set("ports", &only_port.to_string()).unwrap();
    let job = finish(vec![host, start(bounded())]);
    assert_eq!(job[1].1.contact.port, only_port);

    let full = join(&bounded()).unwrap_err();
    assert_eq!(full.raw_os_error(), Some(Errno::ADDRINUSE.raw_os_error()));
    assert_mentions(full, &[&format!("PERSICA_PORTS={only_port}-{only_port}"), "Widen"]);
}

#[test]
fn no_rank_takes_the_port_of_the_rendezvous() {
    let venue = Venue::new();
    let settings = venue.settings(1, 2).set("ports", &venue.address.port().to_string()).unwrap();
    assert_mentions(join(&settings).unwrap_err(), &["PERSICA_PORTS"]);
}

#[test]
fn an_id_follows_the_settings() {
    let settings = |name, value| Settings::default().set(name, value).unwrap();
    let id = JobId::under(&settings("interface", "127.0.0.0/8")).inspect(JobId::release).unwrap();
    assert_mentions(id.what_to_check(), &["no address but loopback"]);
    assert_mentions(
        JobId::under(&settings("interface", "absent0")).unwrap_err(),
        &["PERSICA_INTERFACE", "absent0"],
    );
}

#[test]
fn a_rendezvous_on_loopback_is_named_as_such_with_the_code_of_the_failure() {
    let hasty =
        |rank| join(&Settings { timeout: Duration::from_millis(50), ..Venue::new().settings(rank, 2) });
    assert_mentions(hasty(0).unwrap_err(), &["rank 0 listens on loopback only"]);
    eventually(|| {
        (hasty(1).unwrap_err().raw_os_error() == Some(Errno::CONNREFUSED.raw_os_error())).then_some(())
    });
}
