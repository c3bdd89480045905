//! A server's cost follows the peers that it has now. Process 0 serves, and process 1 makes an endpoint for each
//! client.

use persica::{Endpoint, Event, Region};

use super::{IN_TIME, Server, region, settings};
use crate::case;
use crate::cases::support::{KIB, MIB, assert_holds, payload, sleep_until};
use crate::harness::{Case, Outcome, Rank, usage};

pub const CASES: &[Case] = &[
    case!(a_thousand_peers_come_and_go_and_leave_nothing).on(|path| path.is_one_of(&["shm", "tcp"])).alone(),
    case!(many_peers_need_no_more_threads_than_one).on(|path| path.is_one_of(&["shm", "tcp"])).alone(),
];

/// Reads the server's page, and sends it a handle to do the same.
fn visit(rank: &Rank, server: &Server) -> Outcome<(Endpoint, Region)> {
    let endpoint = Endpoint::new(settings(rank)?)?;
    let (own, peer) = (region(rank, &endpoint, 4 * KIB)?, endpoint.connect(&server.addresses[0])?);
    let theirs = peer.attach(&server.handles[0])?;
    peer.read(&[(own.span(..), theirs.at(0))], Some(&own.handle()))?;
    assert_eq!(peer.receive(IN_TIME)?.data, b"done");
    assert_holds(&own, 0, &payload(0, 0, 4 * KIB));
    Ok((endpoint, own))
}

/// Until so many have been served, and so many lost.
fn serve(server: &Server, mut visits: usize, mut losses: usize) -> Outcome {
    while visits + losses > 0 {
        match server.endpoint.next_event(IN_TIME)? {
            Event::Message(message) => {
                let theirs = message.peer.attach(&message.data)?;
                message.peer.write(&[(server.region.span(..), theirs.at(0))], Some(b"done"))?;
                visits -= 1;
            }
            Event::Lost { .. } => losses -= 1,
            _ => {}
        }
    }
    Ok(())
}

fn start(rank: &Rank) -> Outcome<Server> {
    let server = Server::start(rank, 4 * KIB)?;
    server.region.write(0, &payload(0, 0, 4 * KIB))?;
    Ok(server)
}

fn a_thousand_peers_come_and_go_and_leave_nothing(rank: &Rank) -> Outcome {
    let server = start(rank)?;
    let counts = || (usage::threads(), usage::open_descriptors());
    let (at_first, mut after_a_hundred) = (counts(), None);
    rank.meet();
    for count in [100, 900] {
        if rank.me == 0 {
            serve(&server, count, count)?;
        } else {
            (0..count).try_for_each(|_| visit(rank, &server).map(drop))?;
        }
        sleep_until(|| Ok(counts() == at_first));
        server.endpoint.events()?;
        let (heap, resident) = (usage::heap_bytes(), usage::resident_bytes());
        println!("{heap} bytes of heap, {resident} resident");
        let before = *after_a_hundred.get_or_insert((heap, resident));
        assert!(heap < before.0 + 16 * KIB && resident < before.1 + MIB, "there were {before:?}");
        rank.meet();
    }
    Ok(())
}

fn many_peers_need_no_more_threads_than_one(rank: &Rank) -> Outcome {
    let server = start(rank)?;
    let (alone, mut clients) = (usage::threads(), Vec::new());
    rank.meet();
    for count in [1, 255] {
        if rank.me == 0 {
            serve(&server, count, 0)?;
            sleep_until(|| Ok(usage::threads() == alone));
        } else {
            clients.extend((0..count).map(|_| visit(rank, &server)).collect::<Outcome<Vec<_>>>()?);
        }
        rank.meet();
    }
    if rank.me == 0 {
        serve(&server, 0, 256)?;
    }
    drop(clients);
    rank.meet();
    Ok(())
}
