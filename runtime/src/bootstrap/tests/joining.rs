use std::net::Ipv6Addr;

use super::*;
use crate::base::settings::Transports;
use crate::bootstrap::card::Contact;
use crate::bootstrap::rendezvous::{Answer, Request};

const BRIEFLY: Duration = Duration::from_millis(300);

#[test]
fn with_no_settings_a_process_is_a_job_of_one() {
    let (directory, listeners) = join(&Settings::default()).unwrap();
    assert_eq!((directory.rank(), directory.size(), directory.local_rank()), (0, 1, 0));
    assert!(listeners.sockets.is_empty());
}

#[test]
fn a_job_that_is_half_described_is_an_error() {
    let refusal = |settings| find_rendezvous(&settings, None).unwrap_err();
    let whole = Venue::new().settings(1, 2);
    for name in ["PERSICA_RANK", "PERSICA_SIZE", "PERSICA_RENDEZVOUS", "PERSICA_SECRET"] {
        assert_mentions(refusal(whole.clone().set(name, "").unwrap()), &[name]);
    }
    assert_mentions(refusal(whole.set("rank", "2").unwrap()), &["PERSICA_RANK is 2", "0 to 1"]);
}

#[test]
fn a_crowd_of_local_ranks_forms_one_job_on_loopback() {
    let size = 128;
    for (rank, (directory, listeners)) in Venue::new().job(size).iter().enumerate() {
        assert_eq!((directory.rank(), directory.size()), (rank, size));
        assert_eq!(directory.local_rank(), rank);
        assert!(directory.all_share_memory());
        assert_eq!(listeners.contact.ips, [Ipv4Addr::LOCALHOST]);
        assert!(listeners.sockets[0].socket.local_addr().unwrap().as_socket().unwrap().ip().is_loopback());
    }
}

#[test]
fn a_large_roster_comes_along_a_tree_and_gets_past_a_rank_that_does_not_hand_it_on() {
    let (venue, size, idler) = (Venue::new(), 70, 2);
    let others = (0..size).filter(|&rank| rank != idler).map(|rank| venue.start(rank, size)).collect();

    let (listener, bound) = listeners::listen_tcp(Some(venue.address.ip()), 0).unwrap();
    let contact = Contact { ips: vec![bound.ip()], ..Contact::default() };
    let card = Card { contact, relay_port: bound.port(), ..Card::of_this_thread(Transports::ALL) };
    let me = handshake::Identity { secret: Secret::new("swordfish"), job_id: Roster::NO_JOB, rank: idler };
    let deadline = Instant::now() + PATIENCE;
    let socket = eventually(|| call::call(&me, 0, &[venue.address.into()], deadline, None).ok());
    let mut host = Channel::new(socket, PATIENCE, None);
    host.send(&Request { size, card }).unwrap();

    assert!(matches!(host.receive().unwrap(), Answer::Relayed { .. }));
    let _its_parents_call = eventually(|| listener.accept().ok());
    assert!(matches!(host.receive().unwrap(), Answer::Roster(_)));
    assert!(finish(others).iter().all(|(directory, _)| directory.size() == size));
}

#[test]
fn ranks_meet_over_ipv6() {
    let Ok(venue) = Venue::at(Ipv6Addr::LOCALHOST.into()) else {
        return eprintln!("skipped: this kernel has no IPv6 loopback");
    };
    assert_eq!(venue.job(2)[1].0.roster.cards[0].contact.ips, [Ipv6Addr::LOCALHOST]);
}

#[test]
fn ranks_start_in_any_order() {
    let venue = Venue::new();
    let ranks = [2, 0, 1].map(|rank| {
        thread::sleep(Duration::from_millis(50));
        venue.start(rank, 3)
    });
    assert_eq!(finish(ranks.into()).len(), 3);
}

/// Passes bytes on late, and a few at a time.
fn dribble(mut from: &TcpStream, mut to: &TcpStream) {
    let mut bytes = [0; 7];
    while let Ok(len @ 1..) = from.read(&mut bytes) {
        thread::sleep(Duration::from_millis(5));
        to.write_all(&bytes[..len]).unwrap();
    }
}

#[test]
fn start_up_messages_may_come_late_and_in_pieces() {
    let (venue, detour) = (Venue::new(), Venue::new());
    detour.reservation.listen(1).unwrap();
    let ranks = vec![venue.start(0, 2), detour.start(1, 2)];
    let guest = TcpStream::from(detour.reservation.accept().unwrap().0);
    let host = eventually(|| TcpStream::connect(venue.address).ok());
    thread::scope(|scope| {
        scope.spawn(|| dribble(&guest, &host));
        scope.spawn(|| dribble(&host, &guest));
        finish(ranks);
    });
}

#[test]
fn jobs_follow_each_other_at_one_address() {
    let venue = Venue::new();
    // Rank 2 sits out every other job, so it is always early for its next.
    let sizes = [2, 3].repeat(15);
    let job_ids = |rank| -> Vec<_> {
        let joined =
            sizes.iter().map(|&size| (rank < size).then(|| join(&venue.settings(rank, size)).unwrap()));
        joined.map(|joined| joined.map(|(directory, _)| directory.job_id())).collect()
    };
    let [first, second, third] = thread::scope(|scope| {
        [0, 1, 2].map(|rank| scope.spawn(move || job_ids(rank))).map(|t| t.join().unwrap())
    });
    assert_eq!(first, second);
    assert!(first.iter().zip(&third).skip(1).step_by(2).all(|(ours, theirs)| ours == theirs));
    assert_eq!(first.iter().collect::<std::collections::HashSet<_>>().len(), sizes.len());
}

#[test]
fn one_process_joins_two_jobs_at_once() {
    let venue = Venue::new();
    let ranks = [1, 1, 0, 0, 2, 2].map(|rank| venue.start(rank, 3));
    let mut seats =
        ranks.map(|rank| rank.join().unwrap().unwrap().0).map(|joined| (joined.job_id(), joined.rank()));
    seats.sort_unstable();
    assert_eq!(seats.map(|(_, rank)| rank), [0, 1, 2, 0, 1, 2]);
}

#[test]
fn when_rank_0_times_out_everyone_learns_who_is_missing() {
    // On a loaded machine rank 0 may give up before it has heard rank 1, so it gets ever more time.
    let mut timeout = BRIEFLY;
    let (host, guest) = eventually(|| {
        let venue = Venue::new();
        timeout *= 2;
        let guest = start(Settings { timeout: timeout * 4, ..venue.settings(1, 6) });
        let host = join(&Settings { timeout, ..venue.settings(0, 6) }).unwrap_err();
        host.to_string().contains("ranks 2-5 did not arrive").then_some((host, guest))
    });
    assert_eq!(guest.join().unwrap().unwrap_err(), host);
}

#[test]
fn a_guest_that_times_out_first_learns_who_is_missing_and_may_come_back() {
    let venue = Venue::new();
    let host = venue.start(0, 3);
    eventually(|| {
        let error = join(&Settings { timeout: BRIEFLY, ..venue.settings(1, 3) }).unwrap_err();
        error.to_string().contains("job: rank 2 did not arrive").then_some(())
    });
    finish(vec![host, venue.start(1, 3), venue.start(2, 3)]);
}

#[test]
fn a_missing_rank_0_is_named() {
    let venue = Venue::new();
    let error = join(&Settings { timeout: BRIEFLY, ..venue.settings(1, 2) }).unwrap_err();
    assert_mentions(error, &["rank 0 did not answer", &venue.address.to_string()]);
}

#[test]
fn a_wrong_secret_or_size_is_refused_and_the_job_goes_on() {
    let venue = Venue::new();
    let host = venue.start(0, 2);
    assert_mentions(join(&venue.settings(1, 2).set("secret", "guess").unwrap()).unwrap_err(), &["secret"]);
    assert_mentions(join(&venue.settings(1, 3)).unwrap_err(), &["PERSICA_SIZE=3", "rank 0 has 2"]);
    finish(vec![host, venue.start(1, 2)]);
}

#[test]
fn of_two_processes_with_one_rank_the_second_is_refused() {
    let venue = Venue::new();
    let host = venue.start(0, 3);
    let twins = [1, 2].map(|pid| {
        let settings = venue.settings(1, 3);
        let card = Card { process: (0, pid), ..Card::of_this_thread(Transports::ALL) };
        thread::spawn(move || find_rendezvous(&settings, None)?.unwrap().gather(card))
    });
    eventually(|| twins.iter().any(JoinHandle::is_finished).then_some(()));
    finish(vec![host, venue.start(2, 3)]);

    let refusals: Vec<_> = twins.into_iter().filter_map(|twin| twin.join().unwrap().err()).collect();
    assert_eq!(refusals.len(), 1);
    assert_mentions(&refusals[0], &["rank 1 is already taken"]);
}

/// What a guest makes of a rank 0 that sends `reply`, whatever it hears.
fn answered_with(reply: &[u8], timeout: Duration) -> Error {
    let venue = Venue::new();
    venue.reservation.listen(8).unwrap();
    let guest = start(Settings { timeout, ..venue.settings(1, 2) });
    let (mut socket, _) = venue.reservation.accept().unwrap();
    let _ = socket.write_all(reply);
    guest.join().unwrap().unwrap_err()
}

#[test]
fn another_protocol_version_is_refused() {
    let greeting = [b"persica\0".as_slice(), &7u32.to_le_bytes()].concat();
    let error = answered_with(&greeting, PATIENCE);
    assert!(matches!(error, Error::Version { theirs: 7, ours: PROTOCOL_VERSION, .. }), "{error}");
}

#[test]
fn a_rank_0_without_the_secret_is_not_believed() {
    let greeting_and_admission =
        [b"persica\0".as_slice(), &PROTOCOL_VERSION.to_le_bytes(), &[0; 65]].concat();
    eventually(|| {
        let error = answered_with(&greeting_and_admission, BRIEFLY);
        error.to_string().contains("does not speak Persica's protocol").then_some(())
    });
}

#[test]
fn strangers_delay_nobody_and_the_oldest_are_put_out() {
    let venue = Venue::new();
    let host = start(Settings { timeout: NEVER, ..venue.settings(0, 2) });
    let mut strangers: Vec<_> = (0..acceptor::SPARE_PLACES).flat_map(|_| loiter(venue.address)).collect();
    assert_eq!(strangers[2].read(&mut [0]).unwrap(), 0);
    finish(vec![venue.start(1, 2), host]);
}

fn directories(cards: &[Card]) -> impl Iterator<Item = Directory> {
    (0..cards.len())
        .map(|rank| Directory::new(rank, Roster::new(cards.into()).unwrap(), Secret::new("")).unwrap())
}

fn card_on(kernel: &str, cpus: &[u64]) -> Card {
    Card { kernel: kernel.into(), cpus: cpus.into(), quota: None, ..Card::of_this_thread(Transports::ALL) }
}

#[test]
fn neighbours_are_told_by_kernel_and_not_by_name() {
    let cards = [card_on("a", &[1]), card_on("b", &[1]), card_on("a", &[0, 1]), card_on("b", &[1])];
    let found = directories(&cards).map(|directory| (directory.local_rank(), directory.is_crowded()));
    assert_eq!(Vec::from_iter(found), [(0, false), (0, true), (1, false), (1, true)]);
}

#[test]
fn ranks_that_see_the_same_gpus_or_share_a_container_are_numbered_in_a_row() {
    let local_ranks = |seats: [(u64, u64); 4]| {
        let cards =
            seats.map(|(gpus, network_namespace)| Card { gpus, network_namespace, ..card_on("a", &[1]) });
        Vec::from_iter(directories(&cards).map(|directory| directory.local_rank()))
    };
    assert_eq!(local_ranks([(0, 7), (0, 5), (0, 7), (0, 5)]), [0, 2, 1, 3]);
    assert_eq!(local_ranks([(9, 0), (3, 0), (9, 0), (3, 0)]), [0, 2, 1, 3]);
    assert_eq!(local_ranks([(0, 4), (0, 3), (0, 2), (0, 1)]), [0, 1, 2, 3]);
}

#[test]
fn ranks_are_crowded_where_they_outnumber_their_groups_quota() {
    let quotas = [Some((1, 1500)), Some((1, 1500)), Some((2, 1500)), Some((3, 500)), None];
    let cards = quotas.map(|quota| Card { quota, ..card_on("a", &[0xff]) });
    assert!(directories(&cards).map(|directory| directory.is_crowded()).eq([true, true, false, true, false]));
}

#[test]
fn loopback_is_not_tried_from_another_host() {
    let ips = ["127.0.1.1", "192.0.2.1"].map(|ip| ip.parse().unwrap());
    let contact = Contact { ips: ips.into(), port: 7, ..Contact::default() };
    assert_eq!(contact.tcp_addresses(false), [SocketAddr::new(ips[1], 7).into()]);
    assert_eq!(contact.tcp_addresses(true).len(), 2);
}
