//! What requests and messages move, and what is refused.

use std::time::Duration;

use persica::{Cancellation, Endpoint, Error, Event, Memory, Message, Wait};

use super::{IN_TIME, Server, at_once, await_loss, settings, uniform_paths};
use crate::case;
use crate::cases::failover::reset_connections;
use crate::cases::support::{
    A_WHILE, KIB, MIB, assert_fails, assert_holds, assert_same, each_transport, payload, read,
};
use crate::harness::{Case, Outcome, Rank, child};

pub const CASES: &[Case] = &[
    case!(an_endpoints_requests_move_exactly_their_bytes).on(uniform_paths),
    case!(a_peers_messages_arrive_once_and_in_order).on(each_transport),
    case!(a_bad_request_is_refused_and_moves_nothing).on(|path| path.is_one_of(&["shm", "tcp"])),
    case!(an_endpoint_refuses_work_past_its_limits).on(|path| path.name == "shm"),
    case!(a_job_serves_outsiders_from_its_own_regions)
        .ranks(&[3])
        .in_lab_at_least(3)
        .on(|path| path.is_one_of(&["shm", "shm_ring", "tcp", "gpu_ipc", "lab_strict_nic"]))
        .alone(),
    case!(a_jobs_own_calls_wait_for_no_outsider).on(|path| path.name == "tcp").alone(),
    case!(requests_survive_a_reset_of_their_connection).on(|path| path.name == "tcp").alone(),
    case!(a_child_cannot_use_its_parents_endpoint).on(|path| path.is_one_of(&["shm", "tcp"])).alone(),
];

/// Both connect and post at once, before there is a link. Each half of a region is the source or the target.
fn an_endpoints_requests_move_exactly_their_bytes(rank: &Rank) -> Outcome {
    let half = rank.scaled(3 * MIB, 512 * KIB);
    let (server, mut random) = (Server::start(rank, 2 * half)?, fastrand::Rng::with_seed(rank.seed()?));
    let (region, other) = (&server.region, rank.next());
    let (own, theirs) = (payload(rank.me, 0, half), payload(other, 0, half));
    region.write(0, &own)?;
    rank.meet();
    let (peer, handle) = server.connect(other)?;
    let mut expected = vec![0; half];
    for (page_len, is_write) in
        [(4 * KIB, true), (4 * KIB, false), (32 * KIB, false), (32 * KIB, true), (8 * KIB, true)]
    {
        let pages = half / page_len;
        let [sources, targets] = [0, pages].map(|first| {
            let mut chosen = Vec::from_iter(first..first + pages);
            random.shuffle(&mut chosen);
            chosen.split_off(pages / 4)
        });
        for (source, target) in sources.iter().zip(&targets) {
            expected[(target - pages) * page_len..][..page_len]
                .copy_from_slice(&theirs[source * page_len..][..page_len]);
        }
        let request = match is_write {
            true => peer.write_pages(region, &sources, &handle, &targets, page_len, Some(b"pages"))?,
            false => peer.read_pages(region, &targets, &handle, &sources, page_len, Some(b"pages"))?,
        };
        let message = server.endpoint.receive(IN_TIME)?;
        assert_eq!((&message.peer, &message.data[..]), (&peer, &b"pages"[..]));
        if is_write {
            assert_holds(region, half, &expected);
        } else {
            // The message says that the other's reads have been served.
            region.write(0, &vec![0; half])?;
        }
        request.wait(IN_TIME)?;
        assert_holds(region, half, &expected);
        region.write(0, &own)?;
        rank.meet();
        if !rank.path.mixes_long_reads_and_writes() {
            return Ok(());
        }
    }

    let cuts = [0, 1, 9, 9, 3000, 70_000, half];
    let parts = cuts.windows(2).rev().map(|cut| (region.span(cut[0]..cut[1]), handle.at(half + cut[0])));
    peer.write(&Vec::from_iter(parts), None)?.wait(IN_TIME)?;
    rank.meet();
    assert_holds(region, half, &theirs);
    region.write(half, &vec![0; half])?;
    peer.read(&[(region.span(half..), handle.at(0))], None)?.wait(IN_TIME)?;
    assert_holds(region, half, &theirs);
    let path = handle.path(region)?;
    assert_eq!((path.transport, path.mechanism), (rank.path.route)(rank.me, other), "{path}");
    rank.meet();
    Ok(())
}

/// They are more than the receiver holds, and some wait for their reads.
fn a_peers_messages_arrive_once_and_in_order(rank: &Rank) -> Outcome {
    const COUNT: usize = 120;
    let message = |number| payload(0, number, [0, 1, Message::MAX_LEN, 300, 9 * KIB][number % 5]);
    let server = Server::start(rank, 64 * KIB)?;
    if rank.me == 0 {
        let (peer, handle) = server.connect(1)?;
        let parts = [(server.region.span(..), handle.at(0))];
        let post = |number| match number % 3 {
            0 => peer.send(&message(number)).map(|()| None),
            1 => peer.read(&parts, Some(&message(number))).map(Some),
            _ => peer.write(&parts, Some(&message(number))).map(Some),
        };
        let requests =
            (0..COUNT).filter_map(|number| post(number).transpose()).collect::<Result<Vec<_>, _>>()?;
        assert_fails!(requests[requests.len() - 1].wait(Some(A_WHILE)), Error::TimedOut { .. });
        rank.announce("held up");
        requests.iter().try_for_each(|request| request.wait(IN_TIME))?;
        assert_eq!(peer.receive(IN_TIME)?.data, b"all here");
        peer.send(b"last words")?;
        peer.close();
    } else {
        rank.hear(0, "held up");
        let mut sender = None;
        for number in 0..COUNT {
            let received = server.endpoint.receive(IN_TIME)?;
            assert_same(&received.data, &message(number));
            assert_eq!(received.peer, *sender.get_or_insert_with(|| received.peer.clone()));
        }
        let peer = sender.expect("a message");
        assert_eq!(peer.address(), server.addresses[0]);
        peer.write(&[], Some(b"all here"))?;
        assert_eq!(peer.receive(IN_TIME)?.data, b"last words");
        assert_fails!(peer.receive(IN_TIME), Error::PeerLost { cause, .. } if cause.contains("closed"));
    }
    rank.meet();
    Ok(())
}

#[allow(unsafe_code)]
fn a_bad_request_is_refused_and_moves_nothing(rank: &Rank) -> Outcome {
    let (server, stranger) =
        (Server::start(rank, 4 * KIB)?, Endpoint::new(settings(rank)?.set("secret", "other")?)?);
    let (endpoint, region) = (&server.endpoint, &server.region);
    // SAFETY: the bytes are static.
    let constant = unsafe { endpoint.register_read_only(b"constant".as_ptr(), 8, Memory::Host) }?;
    let (dropped, constants) = (endpoint.alloc(8, Memory::Host)?.handle(), rank.gather(&constant.handle()));
    let dropped = rank.gather(&dropped);
    region.write(0, &payload(rank.me, 0, KIB))?;
    let (peer, handle) = server.reach(rank.next())?;
    let good = (region.span(..KIB), handle.at(KIB));

    let beyond = peer.write(&[good, (region.span(..KIB), handle.at(3 * KIB + 1))], None);
    assert_fails!(beyond, ref error @ Error::OutOfRange { .. } if error.to_string().contains("peer"));
    let beyond = peer.read(&[(region.span(KIB..5 * KIB), handle.at(0))], None);
    assert_fails!(beyond, ref error @ Error::OutOfRange { .. } if error.to_string().contains("this endpoint's"));
    for pages in [[1, 4], [1, usize::MAX]] {
        assert_fails!(
            peer.write_pages(region, &[0, 0], &handle, &pages, KIB, None),
            Error::OutOfRange { .. }
        );
    }
    assert_fails!(peer.write_pages(region, &[0, 0], &handle, &[1], KIB, None), Error::Invalid { .. });
    let too_many = vec![0; MIB + 1];
    assert_fails!(peer.read_pages(region, &too_many, &handle, &too_many, 1, None), Error::Invalid { .. });
    assert_fails!(peer.write(&[good], Some(&[0; Message::MAX_LEN + 1])), Error::Invalid { .. });
    let (theirs, foreign) = (peer.attach(&constants[rank.next()])?, stranger.alloc(8, Memory::Host)?);
    assert_fails!(peer.write(&[good, (region.span(..8), theirs.at(0))], None), Error::Invalid { .. });
    assert_fails!(peer.read(&[(constant.span(..), handle.at(0))], None), Error::Invalid { .. });
    assert_fails!(peer.write(&[(foreign.span(..), handle.at(0))], None), Error::Invalid { .. });
    let stale = peer.attach(&dropped[rank.next()])?;
    let request = peer.write(&[good, (region.span(..8), stale.at(0))], Some(b"never"))?;
    assert_fails!(request.wait(IN_TIME), Error::StaleHandle { .. });
    assert_eq!(request.cancel(), Cancellation::TooLate);
    assert_fails!(peer.attach(&region.handle()), Error::BadHandle { .. });
    assert_fails!(endpoint.connect(&endpoint.address()), Error::Invalid { .. });
    assert_fails!(endpoint.connect(&region.handle()), Error::Invalid { .. });

    let refusing = stranger.connect(&server.addresses[rank.next()])?;
    assert_fails!(refusing.receive(IN_TIME), Error::PeerLost { cause, .. } if cause.contains("PERSICA_SECRET"));
    assert_eq!(await_loss(&stranger)?, refusing);

    peer.read(&[(region.span(2 * KIB..2 * KIB + 8), theirs.at(0))], Some(b"only this"))?.wait(IN_TIME)?;
    assert_eq!(endpoint.receive(IN_TIME)?.data, b"only this");
    assert_eq!(read(region, KIB, KIB + 8)?, [&[0; KIB][..], b"constant"].concat());
    rank.meet();
    let _ = endpoint.close();
    assert_fails!(endpoint.receive(None), Error::Invalid { problem, .. } if problem.contains("closed"));
    assert_fails!(peer.send(b""), Error::PeerLost { .. });
    Ok(())
}

fn an_endpoint_refuses_work_past_its_limits(rank: &Rank) -> Outcome {
    let server = Server::start(rank, KIB)?;
    let (peer, _) = server.reach(rank.next())?;
    let len = [Message::MAX_LEN, 100][rank.me];
    let sent = (0..).take_while(|&number| peer.send(&payload(0, number, len)).is_ok()).count();
    // Besides those that the peer has room for.
    assert_eq!(sent - MIB / (len + 64), [256, 16_384][rank.me]);
    assert_fails!(peer.write(&[], Some(&vec![0; len])), Error::Busy { .. });
    let counts = rank.gather(&sent.to_le_bytes());
    let their_len = [Message::MAX_LEN, 100][rank.next()];
    for number in 0..usize::from_le_bytes(counts[rank.next()][..].try_into()?) {
        assert_same(&peer.receive(IN_TIME)?.data, &payload(0, number, their_len));
    }
    rank.meet();
    peer.write(&[], Some(b"room again"))?.wait(IN_TIME)?;
    rank.meet();
    Ok(())
}

/// Ranks 0 and 1 are the job. The outsider writes to rank 0, which passes that on, and then dies.
fn a_job_serves_outsiders_from_its_own_regions(rank: &Rank) -> Outcome {
    let invitation = rank.invite(0..2, &[("open_nic", "always")])?;
    let Some(own_settings) = invitation.settings.clone() else {
        let server = Server::start(rank, MIB)?;
        let (peer, handle) = server.connect(0)?;
        server.region.write(0, &payload(2, 0, MIB))?;
        peer.write(&[(server.region.span(..), handle.at(0))], Some(&server.region.handle()))?
            .wait(IN_TIME)?;
        assert_eq!(handle.path(&server.region)?.transport, rank.path.transport());
        rank.hear(0, "served");
        rank.die();
    };
    let job = persica::Job::join_with(own_settings)?;
    let (region, mut queue) = (rank.region(&job, MIB)?, job.queue());
    let (endpoint, handles) = (job.endpoint(settings(rank)?)?, job.exchange(&region)?);
    assert_fails!(job.endpoint(settings(rank)?), Error::Invalid { .. });
    rank.gather(&endpoint.address());
    rank.gather(&region.handle());
    if rank.me == 0 {
        let message = endpoint.receive(IN_TIME)?;
        assert_fails!(job.receive(Wait::new().timeout(Duration::ZERO)), Error::TimedOut { .. });
        let theirs = message.peer.attach(&message.data)?;
        assert_fails!(queue.put(region.span(..8), theirs.at(0)), Error::Invalid { .. });
        assert_fails!(
            message.peer.write(&[(region.span(..), handles[1].at(0))], None),
            Error::Invalid { .. }
        );
        message.peer.read(&[(region.span(..), theirs.at(0))], None)?.wait(IN_TIME)?;
        rank.announce("served");
        assert_eq!(await_loss(&endpoint)?, message.peer);
        queue.put(region.span(..), handles[1].at(0))?;
        queue.flush()?;
        assert!(job.counters().iter().all(|counters| counters.rank < 2));
    }
    job.barrier()?;
    assert_holds(&region, 0, &payload(2, 0, MIB));
    drop(endpoint);
    job.endpoint(settings(rank)?)?;
    Ok(job.barrier()?)
}

fn a_jobs_own_calls_wait_for_no_outsider(rank: &Rank) -> Outcome {
    let (job, server) = Server::of_a_job_and_an_outsider(rank, KIB)?;
    let (peer, _) = server.reach(rank.next())?;
    rank.meet();
    if let Some(job) = &job {
        rank.hear(1, "stopped");
        peer.send(b"unconfirmed")?;
        at_once("make the last team", || job.world().make_last());
        rank.resume(1);
    } else {
        rank.stop();
    }
    rank.meet();
    Ok(())
}

fn requests_survive_a_reset_of_their_connection(rank: &Rank) -> Outcome {
    let server = Server::start(rank, 8 * MIB)?;
    let (region, (peer, handle)) = (&server.region, server.reach(rank.next())?);
    let [sources, targets] = [0..1024, 1024..2048].map(|pages| Vec::from_iter(pages.rev()));
    for round in 0..6 {
        region.write(0, &payload(rank.me, round, 4 * MIB))?;
        rank.meet();
        let request = match round % 3 {
            0 => peer.read_pages(region, &targets, &handle, &sources, 4 * KIB, Some(&[round as u8]))?,
            _ => peer.write_pages(region, &sources, &handle, &targets, 4 * KIB, Some(&[round as u8]))?,
        };
        assert!(round % 2 != rank.me || reset_connections());
        request.wait(IN_TIME)?;
        assert_eq!(peer.receive(IN_TIME)?.data, [round as u8]);
        assert_holds(region, 4 * MIB, &payload(rank.next(), round, 4 * MIB));
        rank.meet();
    }
    assert!(
        server.endpoint.events()?.iter().all(|event| matches!(event, Event::Ended { outcome: Ok(()), .. }))
    );
    rank.meet();
    Ok(())
}

fn a_child_cannot_use_its_parents_endpoint(rank: &Rank) -> Outcome {
    let server = Server::start(rank, KIB)?;
    let (peer, handle) = server.reach(rank.next())?;
    let request = peer.write(&[], Some(b"before"))?;
    let Some(child) = child::fork() else {
        let refusals =
            [peer.send(b"child"), server.endpoint.events().map(drop), peer.receive(None).map(drop)];
        assert!(refusals.iter().all(|it| it.as_ref().is_err_and(|error| error.to_string().contains("fork"))));
        peer.close();
        request.cancel();
        drop((request, handle, peer, server));
        child::exit();
    };
    drop(child);
    peer.write(&[(server.region.span(..), handle.at(0))], Some(b"after"))?.wait(IN_TIME)?;
    assert_eq!([peer.receive(IN_TIME)?.data, peer.receive(IN_TIME)?.data], [&b"before"[..], b"after"]);
    rank.meet();
    Ok(())
}
