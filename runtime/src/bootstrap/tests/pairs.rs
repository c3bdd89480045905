use std::sync::{Arc, mpsc};

use super::*;

type Outcome = (usize, Result<Channel, String>);

struct Recorder(mpsc::Sender<Outcome>);

impl ConnectionHandler for Recorder {
    fn connected(&self, peer: usize, channel: Channel) {
        self.0.send((peer, Ok(channel))).unwrap();
    }

    fn unreachable(&self, peer: usize, why: NoLink) {
        let NoLink::Peer(cause) = why else { panic!("{why:?}") };
        self.0.send((peer, Err(cause))).unwrap();
    }
}

struct Rank {
    connection_manager: ConnectionManager,
    outcomes: mpsc::Receiver<Outcome>,
}

impl Rank {
    fn new(joined: Joined) -> Self {
        Self::with_timeout(joined, NEVER)
    }

    fn with_timeout((directory, listeners): Joined, timeout: Duration) -> Self {
        let (sender, outcomes) = mpsc::channel();
        let connection_manager =
            ConnectionManager::start(directory.into(), listeners, timeout, Arc::new(Recorder(sender)));
        Self { connection_manager: connection_manager.unwrap(), outcomes }
    }

    fn next(&self) -> Outcome {
        self.outcomes.recv_timeout(PATIENCE).unwrap()
    }

    /// Stops the connection_manager, which must have nothing more to report.
    fn stop(self) {
        drop(self.connection_manager);
        assert!(matches!(self.outcomes.try_recv(), Err(mpsc::TryRecvError::Disconnected)));
    }
}

fn two_ranks(transports: [&str; 2]) -> [Joined; 2] {
    let venue = Venue::new();
    let ranks = [0, 1].map(|rank| start(venue.settings(rank, 2).set("transport", transports[rank]).unwrap()));
    finish(ranks.into()).try_into().unwrap()
}

/// Has the first rank dial the second, and says whether they got a Unix socket.
fn connects_locally([caller, callee]: [Joined; 2]) -> bool {
    let (from, to) = (caller.0.rank(), callee.0.rank());
    let (caller, callee) = (Rank::new(caller), Rank::new(callee));
    caller.connection_manager.dial(to);
    let ((dialled, ours), (answered, theirs)) = (caller.next(), callee.next());
    assert_eq!((answered, dialled), (from, to));

    let (mut ours, mut theirs) = (ours.unwrap(), theirs.unwrap());
    ours.send(&"hello").unwrap();
    assert_eq!(theirs.receive::<String>().unwrap(), "hello");
    let local = ours.is_local();
    for channel in [ours, theirs] {
        assert_eq!(channel.local_ip().is_none(), local);
        let socket = Socket::from(channel.into_socket());
        assert!(socket.nonblocking().unwrap());
        assert!(local || socket.tcp_nodelay().unwrap());
        assert!(local || !rustix::net::sockopt::tcp_congestion(&socket).unwrap().starts_with("bbr"));
    }
    local
}

#[test]
fn a_pair_gets_a_unix_socket_only_if_both_allow_shared_memory() {
    assert!(connects_locally(two_ranks(["shm", "shm,tcp"])));
    assert!(!connects_locally(two_ranks(["shm,tcp", "tcp"])));
    assert!(!connects_locally(two_ranks(["verbs", "shm,verbs"])));
}

#[test]
fn tcp_is_used_when_the_unix_socket_is_out_of_reach() {
    let [callee, mut caller] = two_ranks(["shm,tcp"; 2]);
    caller.0.roster.cards[0].contact.local_name.as_mut().unwrap().push_str("-elsewhere");
    assert!(!connects_locally([caller, callee]));
}

#[test]
fn every_pair_gets_one_connection_when_all_dial_at_once() {
    let size = 5;
    for transport in ["shm", "tcp"].repeat(10) {
        let venue = Venue::new();
        let settings = |rank| venue.settings(rank, size).set("transport", transport).unwrap();
        let ranks: Vec<_> =
            finish((0..size).map(settings).map(start).collect()).into_iter().map(Rank::new).collect();
        let dial_all =
            || ranks.iter().for_each(|rank| (0..size).for_each(|peer| rank.connection_manager.dial(peer)));
        dial_all();

        let mut ends = Vec::new();
        for (me, rank) in ranks.iter().enumerate() {
            let outcomes: std::collections::BTreeMap<_, _> = (1..size).map(|_| rank.next()).collect();
            assert!(outcomes.keys().copied().eq((0..size).filter(|&peer| peer != me)));
            ends.extend(outcomes.into_iter().map(|(peer, channel)| (me, peer, channel.unwrap())));
        }
        dial_all();
        ends.iter_mut().for_each(|(me, peer, channel)| channel.send(&(*me, *peer)).unwrap());
        for (me, peer, mut channel) in ends {
            assert_eq!(channel.receive::<(usize, usize)>().unwrap(), (peer, me));
        }
        ranks.into_iter().for_each(Rank::stop);
    }
}

#[test]
fn a_silent_address_and_a_wrong_host_do_no_harm() {
    let [mut caller, callee] = two_ranks(["tcp"; 2]);
    let port = callee.1.contact.port;
    let [silent, wrong] = [2, 3].map(|host| IpAddr::from([127, 0, 0, host]));
    let _silent = listeners::listen_tcp(Some(silent), port).unwrap();

    // The same rank of another job, with the same secret.
    let [_, (directory, _)] = two_ranks(["tcp"; 2]);
    let sockets = vec![listeners::listen_tcp(Some(wrong), port).unwrap().0.into()];
    let bystander = Rank::new((directory, Listeners { sockets, ..Listeners::default() }));

    caller.0.roster.cards[1].contact.ips.splice(..0, [silent, wrong]);
    assert!(!connects_locally([caller, callee]));
    bystander.stop();
}

#[test]
fn a_silent_address_does_not_hide_a_rank_that_listens_late() {
    let ([(caller, _), (callee, _)], late, silent) = (two_ranks(["tcp"; 2]), Venue::new(), Venue::new());
    silent.reservation.listen(1).unwrap();
    let (addresses, deadline) = ([late.address.into(), silent.address.into()], Instant::now() + PATIENCE);
    let calling = thread::spawn(move || call::call(&caller.identity(), 1, &addresses, deadline, None));
    let _first_has_refused = silent.reservation.accept().unwrap();

    let sockets = vec![listeners::listen_tcp(Some(late.address.ip()), late.address.port()).unwrap().0.into()];
    let _callee = Rank::new((callee, Listeners { sockets, ..Listeners::default() }));
    calling.join().unwrap().unwrap();
}

#[test]
fn a_running_job_turns_away_a_wrong_secret_and_another_version() {
    let [(caller, _), callee] = two_ranks(["shm,tcp"; 2]);
    let port = SocketAddr::new(callee.1.contact.ips[0], callee.1.contact.port);
    let callee = Rank::new(callee);
    let impostor = handshake::Identity { secret: Secret::new("guess"), ..caller.identity() };
    for address in [port.into(), caller.local_address(1).unwrap()] {
        let refusal = call::call(&impostor, 1, &[address], Instant::now() + PATIENCE, None).unwrap_err();
        assert_mentions(refusal, &["another PERSICA_SECRET"]);
    }

    // All that it gets is the greeting, which tells it our version.
    let (mut newer, mut heard) = (TcpStream::connect(port).unwrap(), Vec::new());
    newer.write_all(&[b"persica\0".as_slice(), &(PROTOCOL_VERSION + 1).to_le_bytes()].concat()).unwrap();
    newer.read_to_end(&mut heard).unwrap();
    assert_eq!((heard.len(), &heard[8..12]), (44, &PROTOCOL_VERSION.to_le_bytes()[..]));
    callee.stop();
}

#[test]
fn strangers_do_not_delay_a_dial() {
    let [caller, callee] = two_ranks(["tcp"; 2]);
    let address = SocketAddr::new(callee.1.contact.ips[0], callee.1.contact.port);
    let (caller, callee) = (Rank::new(caller), Rank::new(callee));
    let _strangers = loiter(address);
    caller.connection_manager.dial(1);
    assert!(caller.next().1.is_ok() && callee.next().1.is_ok());
    callee.stop();
}

#[test]
fn a_rank_that_has_gone_is_unreachable_at_once() {
    let [mut caller, _] = two_ranks(["shm,tcp"; 2]);
    // Another test might be given the port that rank 1 has just let go.
    let closed = Venue::new();
    caller.0.roster.cards[1].contact.port = closed.address.port();
    let caller = Rank::new(caller);
    caller.connection_manager.dial(1);
    assert_mentions(caller.next().1.err().unwrap(), &[&closed.address.to_string(), "refused"]);
    caller.stop();
}

#[test]
fn a_rank_that_never_answers_is_unreachable_at_the_timeout() {
    let [caller, _listening] = two_ranks(["shm,tcp"; 2]);
    let caller = Rank::with_timeout(caller, Duration::from_millis(100));
    caller.connection_manager.dial(1);
    assert_mentions(caller.next().1.err().unwrap(), &["no answer in time"]);
}

#[test]
fn dropping_the_switchboard_cancels_dials_and_blocked_operators() {
    struct Listener(mpsc::Sender<bool>);
    impl ConnectionHandler for Listener {
        fn connected(&self, _: usize, mut channel: Channel) {
            self.0.send(channel.is_cancelled()).unwrap();
            self.0.send(channel.receive::<u8>().is_err() && channel.is_cancelled()).unwrap();
        }

        fn unreachable(&self, _: usize, _: NoLink) {
            self.0.send(false).unwrap();
        }
    }

    let [(directory, listeners), silent, _never_answers] = Venue::new().job(3).try_into().unwrap();
    let silent = Rank::new(silent);
    let (sender, cancelled) = mpsc::channel();
    let connection_manager =
        ConnectionManager::start(directory.into(), listeners, NEVER, Arc::new(Listener(sender))).unwrap();
    connection_manager.dial(2);
    connection_manager.dial(1);
    let _open = silent.next();
    assert_eq!(cancelled.recv_timeout(PATIENCE), Ok(false));

    drop(connection_manager);
    assert_eq!(cancelled.try_iter().collect::<Vec<_>>(), [true]);
}

#[test]
fn an_operator_may_drop_its_own_switchboard() {
    struct Owner(parking_lot::Mutex<Option<ConnectionManager>>, mpsc::Sender<()>);
    impl ConnectionHandler for Owner {
        fn connected(&self, _: usize, _: Channel) {
            drop(self.0.lock().take());
            self.1.send(()).unwrap();
        }

        fn unreachable(&self, _: usize, _: NoLink) {}
    }

    let [caller, (directory, listeners)] = two_ranks(["shm"; 2]);
    let (sender, dropped) = mpsc::channel();
    let owner = Arc::new(Owner(None.into(), sender));
    *owner.0.lock() =
        Some(ConnectionManager::start(directory.into(), listeners, NEVER, owner.clone()).unwrap());
    let caller = Rank::new(caller);
    caller.connection_manager.dial(1);
    assert_eq!(dropped.recv_timeout(PATIENCE), Ok(()));
}
