//! The messages that were sent before a peer is closed still arrive.

use std::sync::Barrier;
use std::thread::{self, sleep};

use persica::Endpoint;

use super::{IN_TIME, Server, settings};
use crate::case;
use crate::cases::failover::reset_connections;
use crate::cases::support::{A_WHILE, KIB};
use crate::harness::{Case, Outcome, Rank};

pub const CASES: &[Case] = &[
    case!(a_closed_peer_that_pauses_gets_every_message).on(|path| path.is_one_of(&["shm", "tcp"])).alone(),
    case!(a_closed_peer_that_reads_for_longer_than_the_timeout_gets_every_message)
        .on(|path| path.name == "shm")
        .alone(),
    case!(a_closed_peer_that_was_calling_too_gets_its_message).ranks(&[1]).on(|path| path.name == "shm"),
];

/// They are more than a ring holds. A socket takes them all, and is then reset.
fn a_closed_peer_that_pauses_gets_every_message(rank: &Rank) -> Outcome {
    let server = Server::start(rank, KIB)?;
    let (peer, _) = server.reach(rank.next())?;
    rank.meet();
    if rank.me == 1 {
        rank.stop();
        (0..8).try_for_each(|number| {
            peer.receive(IN_TIME).map(|message| assert_eq!(message.data[0], number))
        })?;
    } else {
        rank.hear(1, "stopped");
        (0..8).try_for_each(|number| peer.send(&[number; 64 * KIB]))?;
        peer.close();
        assert!(rank.path.name == "shm" || reset_connections());
        sleep(10 * A_WHILE);
        rank.resume(1);
    }
    rank.meet();
    Ok(())
}

fn a_closed_peer_that_reads_for_longer_than_the_timeout_gets_every_message(rank: &Rank) -> Outcome {
    let server = Server::on(rank, Endpoint::new(settings(rank)?.set("timeout", "2")?)?, KIB)?;
    let (peer, _) = server.reach(rank.next())?;
    rank.meet();
    for number in 0..100 {
        if rank.me == 0 {
            peer.send(&[number; 64 * KIB])?;
        } else {
            assert_eq!(peer.receive(IN_TIME)?.data[0], number);
            sleep(A_WHILE / 5);
        }
    }
    peer.close();
    rank.meet();
    Ok(())
}

fn a_closed_peer_that_was_calling_too_gets_its_message(rank: &Rank) -> Outcome {
    for _ in 0..50 {
        let (sender, receiver) = (Endpoint::new(settings(rank)?)?, Endpoint::new(settings(rank)?)?);
        let (addresses, start) = ([sender.address(), receiver.address()], Barrier::new(2));
        thread::scope(|scope| {
            scope.spawn(|| {
                start.wait();
                receiver.connect(&addresses[0]).unwrap();
            });
            start.wait();
            let peer = sender.connect(&addresses[1])?;
            peer.send(b"only this").map(|()| peer.close())
        })?;
        assert_eq!(receiver.receive(IN_TIME)?.data, b"only this");
    }
    Ok(())
}
