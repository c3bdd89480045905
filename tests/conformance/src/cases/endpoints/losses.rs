//! Peers that stop, die and come back, and the memory that they had.

use std::sync::Arc;
use std::thread::sleep;

use persica::{Cancellation, Endpoint, Error, Event, Mechanism, Memory, Peer, Place, Request, Span};

use super::{IN_TIME, Server, at_once, await_event, await_loss, region, settings};
use crate::case;
use crate::cases::support::{
    A_WHILE, KIB, MIB, assert_fails, assert_holds, payload, promptly, read, sleep_until,
};
use crate::harness::{Case, Outcome, Rank};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(a_stopped_peer_holds_up_no_call_and_no_other_peer)
        .ranks(&[3])
        .in_lab_at_least(3)
        .on(each_way)
        .alone(),
    case!(a_stopped_peer_that_is_written_leaves_slots_to_others).ranks(&[3]).on(staged_for_a_nic).alone(),
    case!(a_stopped_peer_that_is_read_leaves_slots_to_others).ranks(&[3]).on(staged_for_a_nic).alone(),
    case!(a_jobs_region_is_given_back_after_its_stopped_peer_is_aborted)
        .on(|path| path.name == "libfabric_like_efa")
        .alone(),
    case!(no_byte_lands_after_a_cancel).on(each_way).alone(),
    case!(a_dead_peer_fails_its_own_requests_alone).ranks(&[3]).in_lab_at_least(3).on(each_way).alone(),
    case!(a_peer_that_falls_silent_is_lost).on(|path| path.is_one_of(&["shm", "tcp"])).alone(),
    case!(nothing_of_a_peer_lands_after_an_abort).on(|path| path.is_one_of(&["shm_ring", "tcp"])).alone(),
    case!(a_restarted_endpoint_is_a_new_peer).on(|path| path.is_one_of(&["shm", "tcp", "lab_strict_nic"])),
    case!(nothing_lands_in_memory_that_has_been_released)
        .on(|path| path.is_one_of(&["shm_ring", "tcp", "lab_strict_nic"]))
        .alone(),
    case!(gpu_memory_is_released_only_once_a_stopped_peer_has_unmapped_it)
        .on(|path| path.name == "gpu_ipc")
        .alone(),
    case!(gpu_memory_is_released_only_once_a_closed_peers_copies_are_done)
        .ranks(&[1])
        .on(|path| path.name == "gpu_peers")
        .needs_simulator()
        .with(&[("SIM_GPU_COPY_DELAY_US", "50000")]),
    case!(a_write_that_has_landed_is_withdrawn_while_its_message_waits).on(|path| path.name == "tcp"),
];

fn each_way(path: &Path) -> bool {
    let local = ["shm", "shm_ring", "tcp", "gpu_ipc", "gpu_staged_tcp"];
    path.is_one_of(&local) || path.is_one_of(&["lab_strict_nic", "lab_gpu_dmabuf", "libfabric_like_efa"])
}

/// On this path a stopped peer completes nothing, as one behind a dead link does on others.
fn staged_for_a_nic(path: &Path) -> bool {
    path.name == "libfabric_gpu_staged"
}

/// Process 0 has a link to the stopped process from one endpoint, and tries to make one from another.
fn a_stopped_peer_holds_up_no_call_and_no_other_peer(rank: &Rank) -> Outcome {
    let len = rank.scaled(16 * MIB, 2 * MIB);
    let server = Server::start(rank, len)?;
    let (endpoint, region) = (&server.endpoint, &server.region);
    if rank.me == 1 {
        server.reach(0)?;
        rank.hear(0, "attached");
        rank.stop();
    } else if rank.me == 0 {
        let ((peer, handle), newcomer) = (server.reach(1)?, Endpoint::new(settings(rank)?)?);
        rank.announce("attached");
        rank.hear(1, "stopped");
        let unanswered = at_once("connect", || newcomer.connect(&server.addresses[1]))?;
        let waiting = at_once("post unconnected", || unanswered.write(&[], Some(b"hello")))?;
        assert_eq!(at_once("cancel unconnected", || waiting.cancel()), Cancellation::Withdrawn);
        assert_fails!(waiting.wait(None), Error::Cancelled { .. });
        unanswered.check()?;

        let write = at_once("post", || peer.write(&[(region.span(..), handle.at(0))], Some(b"hello")))?;
        let ungranted = at_once("attach", || peer.attach(&server.handles[1]))?;
        let behind = at_once("post behind", || peer.read(&[(region.span(..), ungranted.at(0))], None))?;
        at_once("send", || peer.send(b"hello"))?;
        at_once("drop handles", || drop((handle, ungranted)));

        let ((other, theirs), spare) = (server.reach(2)?, super::region(rank, endpoint, len)?);
        spare.write(0, &payload(0, 0, len))?;
        other.write(&[(spare.span(..), theirs.at(0))], Some(b"served"))?.wait(IN_TIME)?;
        assert!(!write.done() && !behind.done());
        assert_eq!(at_once("cancel behind", || behind.cancel()), Cancellation::Withdrawn);
        assert_eq!(at_once("cancel", || write.cancel()), Cancellation::ClosedLink);
        assert_eq!(await_loss(endpoint)?, peer);
        assert_fails!(peer.send(b""), Error::PeerLost { cause, .. } if cause.contains("cancel"));
        other.write(&[], Some(b"still"))?.wait(IN_TIME)?;
        at_once("drop an endpoint", || drop((waiting, unanswered, newcomer)));
        rank.resume(1);
        assert_fails!(write.wait(IN_TIME), Error::Cancelled { .. });
    } else {
        assert_eq!(endpoint.receive(IN_TIME)?.data, b"served");
        assert_holds(region, 0, &payload(0, 0, len));
    }
    rank.meet();
    Ok(())
}

type Post = fn(&Peer, &[(Span<'_>, Place<'_>)], Option<&[u8]>) -> persica::Result<Request>;

fn leaves_slots_to_others(rank: &Rank, post: Post) -> Outcome {
    let mut server = Server::start(rank, 8 * MIB)?;
    // The NIC reaches only host memory.
    let on_host = server.endpoint.alloc(8 * MIB, Memory::Host)?;
    server.handles = rank.gather(&on_host.handle());
    if rank.me == 1 {
        rank.hear(0, "attached");
        rank.stop();
    } else if rank.me == 0 {
        let ((peer, handle), (other, theirs)) = (server.reach(1)?, server.reach(2)?);
        rank.announce("attached");
        rank.hear(1, "stopped");
        let stuck = post(&peer, &[(server.region.span(..4 * MIB), handle.at(0))], None)?;
        assert_fails!(stuck.wait(Some(A_WHILE)), Error::TimedOut { .. });
        post(&other, &[(server.region.span(4 * MIB..), theirs.at(0))], None)?.wait(IN_TIME)?;
        rank.resume(1);
        stuck.wait(IN_TIME)?;
    }
    rank.meet();
    Ok(())
}

fn a_stopped_peer_that_is_written_leaves_slots_to_others(rank: &Rank) -> Outcome {
    leaves_slots_to_others(rank, Peer::write)
}

fn a_stopped_peer_that_is_read_leaves_slots_to_others(rank: &Rank) -> Outcome {
    leaves_slots_to_others(rank, Peer::read)
}

/// The drop of a job's region waits, and the provider cannot take the read back.
#[allow(unsafe_code)]
fn a_jobs_region_is_given_back_after_its_stopped_peer_is_aborted(rank: &Rank) -> Outcome {
    let (job, server) = Server::of_a_job_and_an_outsider(rank, MIB)?;
    let (peer, handle) = server.reach(rank.next())?;
    rank.meet();
    if let Some(job) = &job {
        // SAFETY: the memory is never freed, and no reference to it is kept.
        let lent = unsafe { job.register_raw(vec![0; MIB].leak().as_mut_ptr(), MIB, Memory::Host) }?;
        rank.hear(1, "stopped");
        let request = peer.read(&[(lent.span(..), handle.at(0))], None)?;
        peer.abort();
        drop(lent);
        assert_fails!(request.wait(IN_TIME), Error::Cancelled { .. });
        rank.resume(1);
    } else {
        rank.stop();
    }
    rank.meet();
    Ok(())
}

fn no_byte_lands_after_a_cancel(rank: &Rank) -> Outcome {
    let len = rank.scaled(16 * MIB, 2 * MIB);
    let server = Server::start(rank, len)?;
    if rank.me == 1 {
        server.region.write(0, &payload(1, 0, len))?;
        rank.announce("ready");
        rank.hear(0, "attached");
        rank.stop();
    } else {
        rank.hear(1, "ready");
        let (region, zeros) = (&server.region, vec![0; len]);
        for is_stopped in [false, false, true] {
            let (peer, handle) = server.reach(1)?;
            if is_stopped {
                rank.announce("attached");
                rank.hear(1, "stopped");
            }
            let request = peer.read(&[(region.span(..), handle.at(0))], Some(b"read"))?;
            let cancellation = at_once("cancel", || request.cancel());
            assert!(request.done() || rank.path.is_libfabric());
            if is_stopped {
                assert_ne!(cancellation, Cancellation::TooLate);
                rank.resume_after(1, A_WHILE / 4);
            }
            let outcome = request.wait(IN_TIME);
            assert_eq!(
                matches!(outcome, Err(Error::Cancelled { .. })),
                cancellation != Cancellation::TooLate
            );
            region.write(0, &zeros)?;
            sleep(A_WHILE);
            assert_holds(region, 0, &zeros);
            assert_eq!(peer.check().is_err(), cancellation == Cancellation::ClosedLink);
        }
    }
    rank.meet();
    Ok(())
}

fn a_dead_peer_fails_its_own_requests_alone(rank: &Rank) -> Outcome {
    let server = Server::start(rank, MIB)?;
    let (endpoint, region) = (&server.endpoint, &server.region);
    if rank.me == 1 {
        server.reach(0)?.0.write(&[], Some(b"last words"))?.wait(IN_TIME)?;
        rank.hear(0, "posted");
        rank.die();
    } else if rank.me == 0 {
        let ((peer, handle), (other, theirs)) = (server.reach(1)?, server.reach(2)?);
        let parts = [(region.span(..), handle.at(0))];
        // Process 1 receives none, so the last have no room.
        let requests =
            (0..20).map(|_| peer.write(&parts, Some(&[0; 64 * KIB]))).collect::<Result<Vec<_>, _>>()?;
        rank.announce("posted");
        rank.hear(1, "dying");
        let ending = promptly(rank, || requests[19].wait(IN_TIME));
        assert_fails!(ending, ref error @ Error::PeerLost { .. } if error.to_string().starts_with(&format!("peer {}", peer.id())));
        let is_news = |event: &Event| !matches!(event, Event::Ended { .. });
        let news = Vec::from_iter(endpoint.events()?.into_iter().filter(is_news));
        assert!(
            matches!(&news[..], [Event::Message(last), Event::Lost { peer: lost, .. }] if last.peer == peer && *lost == peer)
        );
        assert_fails!(peer.write(&parts, None), Error::PeerLost { .. });
        assert_fails!(peer.attach(&server.handles[1]), Error::PeerLost { .. });
        assert_fails!(endpoint.connect(&server.addresses[1])?.receive(IN_TIME), Error::PeerLost { .. });
        other.write(&[(region.span(..), theirs.at(0))], Some(b"as before"))?.wait(IN_TIME)?;
        rank.announce("finished");
    } else {
        assert_eq!(endpoint.receive(IN_TIME)?.data, b"as before");
        rank.hear(0, "finished");
    }
    Ok(())
}

/// Nothing is posted to it, and yet its loss is an event.
fn a_peer_that_falls_silent_is_lost(rank: &Rank) -> Outcome {
    let server = Server::on(rank, Endpoint::new(settings(rank)?.set("timeout", "2")?)?, KIB)?;
    let (peer, _) = server.reach(rank.next())?;
    rank.meet();
    if rank.me == 1 {
        rank.stop();
    }
    assert_eq!(await_loss(&server.endpoint)?, peer);
    if rank.me == 0 {
        assert_fails!(peer.check(), Error::PeerLost { cause, .. } if cause.contains("PERSICA_TIMEOUT"));
        rank.resume(1);
    }
    rank.meet();
    Ok(())
}

/// Process 1 stops with its writes under way, and with a message still to confirm.
fn nothing_of_a_peer_lands_after_an_abort(rank: &Rank) -> Outcome {
    let server = Server::start(rank, 16 * MIB)?;
    let ((peer, handle), zeros) = (server.reach(rank.next())?, vec![0; 16 * MIB]);
    rank.meet();
    if rank.me == 1 {
        server.region.write(0, &payload(1, 0, 16 * MIB))?;
        let post = |_| peer.write(&[(server.region.span(..), handle.at(0))], None);
        let requests = (0..32).map(post).collect::<Result<Vec<_>, _>>()?;
        rank.stop();
        assert_fails!(requests[31].wait(IN_TIME), Error::PeerLost { .. });
        rank.announce("finished");
    } else {
        rank.hear(1, "stopped");
        peer.send(b"unconfirmed")?;
        at_once("abort", || peer.abort());
        server.region.write(0, &zeros)?;
        rank.resume(1);
        rank.hear(1, "finished");
        assert_holds(&server.region, 0, &zeros);
    }
    rank.meet();
    Ok(())
}

fn a_restarted_endpoint_is_a_new_peer(rank: &Rank) -> Outcome {
    let first = Server::start(rank, KIB)?;
    let (old_peer, old_handle) = first.reach(rank.next())?;
    rank.meet();
    if rank.me == 1 {
        first.endpoint.close()?;
    }
    let second = Server::start(rank, KIB)?;
    if rank.me == 0 {
        assert_eq!(await_loss(&first.endpoint)?, old_peer);
        let peer = first.endpoint.connect(&second.addresses[1])?;
        assert_ne!(peer, old_peer);
        assert_fails!(peer.attach(&first.handles[1]), Error::BadHandle { problem, .. } if problem.contains("stale"));
        assert_fails!(peer.write(&[(first.region.span(..), old_handle.at(0))], None), Error::Invalid { .. });
        peer.send(b"one")?;
        peer.close();
        let again = first.endpoint.connect(&second.addresses[1])?;
        assert_ne!(again, peer);
        again.write(&[], Some(b"two"))?.wait(IN_TIME)?;
    } else {
        let [one, other] = [second.endpoint.receive(IN_TIME)?, second.endpoint.receive(IN_TIME)?];
        assert!(one.peer != other.peer && one.data != other.data);
    }
    rank.meet();
    Ok(())
}

/// Process 1 stops in the middle of its writes.
#[allow(unsafe_code)]
fn nothing_lands_in_memory_that_has_been_released(rank: &Rank) -> Outcome {
    let (endpoint, len) = (Endpoint::new(settings(rank)?)?, rank.scaled(16 * MIB, MIB));
    let start = vec![0_u8; len].leak().as_mut_ptr();
    // SAFETY: the memory is never freed, and is looked at only after its release.
    let lent = unsafe { endpoint.register_raw(start, len, Memory::Host) }?;
    let (addresses, handles) = (rank.gather(&endpoint.address()), rank.gather(&lent.handle()));
    if rank.me == 1 {
        lent.write(0, &payload(1, 0, len))?;
        let peer = endpoint.connect(&addresses[0])?;
        let handle = peer.attach(&handles[0])?;
        let post = || peer.write(&[(lent.span(..), handle.at(0))], Some(b""));
        post()?.wait(IN_TIME)?;
        let requests = (0..32).map(|_| post()).collect::<Result<Vec<_>, _>>()?;
        rank.stop();
        assert_fails!(requests[31].wait(IN_TIME), Error::PeerLost { .. } | Error::StaleHandle { .. });
    } else {
        let (peer, id, owner) = (endpoint.receive(IN_TIME)?.peer, lent.id(), Arc::new(()));
        rank.hear(1, "stopped");
        at_once("drop a region", || drop(lent.holding(Arc::clone(&owner))));
        sleep(A_WHILE);
        assert!(endpoint.events()?.iter().all(|event| matches!(event, Event::Message(_))));
        assert_eq!(Arc::strong_count(&owner), 2);
        at_once("close", || peer.close());
        await_event(&endpoint, |event| {
            matches!(event, Event::Released { region, .. } if region == id).then_some(())
        })?;
        assert_eq!(Arc::strong_count(&owner), 1);
        // SAFETY: it is this process's again.
        unsafe { start.write_bytes(0, len) };
        rank.resume(1);
        rank.hear(1, "finished");
        // SAFETY: as above.
        assert!(unsafe { std::slice::from_raw_parts(start, len) }.iter().all(|&byte| byte == 0));
    }
    rank.announce("finished");
    Ok(())
}

fn gpu_memory_is_released_only_once_a_stopped_peer_has_unmapped_it(rank: &Rank) -> Outcome {
    let endpoint = Endpoint::new(settings(rank)?)?;
    let (memory, owner) = (region(rank, &endpoint, MIB)?, Arc::new(()));
    let (addresses, handles) = (rank.gather(&endpoint.address()), rank.gather(&memory.handle()));
    if rank.me == 1 {
        let peer = endpoint.connect(&addresses[0])?;
        let handle = peer.attach(&handles[0])?;
        peer.write(&[(memory.span(..), handle.at(0))], Some(b""))?.wait(IN_TIME)?;
        assert_eq!(handle.path(&memory)?.mechanism, Mechanism::CudaIpc);
        rank.stop();
        rank.hear(0, "released");
    } else {
        let peer = endpoint.receive(IN_TIME)?.peer;
        rank.hear(1, "stopped");
        at_once("drop and close", || (drop(memory.holding(Arc::clone(&owner))), peer.close()));
        // Past the time for which a closed peer is kept.
        sleep(10 * A_WHILE);
        assert_fails!(at_once("close the endpoint", || endpoint.close()), Error::Busy { .. });
        assert_eq!(Arc::strong_count(&owner), 2);
        rank.resume(1);
        sleep_until(|| Ok(endpoint.close().is_ok()));
        assert_eq!(Arc::strong_count(&owner), 1);
        rank.announce("released");
    }
    Ok(())
}

/// Both endpoints are in one process, so the writer has no mapping whose end the owner would wait for.
#[allow(unsafe_code)]
fn gpu_memory_is_released_only_once_a_closed_peers_copies_are_done(rank: &Rank) -> Outcome {
    let (owner, writer) = (Endpoint::new(settings(rank)?)?, Endpoint::new(settings(rank)?)?);
    let (source, backing) = (region(rank, &writer, KIB)?, region(rank, &writer, KIB)?);
    // SAFETY: the memory outlives the region's release.
    let lent = unsafe { owner.register_raw(backing.as_ptr(), KIB, backing.memory()) }?;
    let peer = writer.connect(&owner.address())?;
    let handle = peer.attach(&lent.handle())?;
    let parts = [(source.span(..), handle.at(0))];
    peer.write(&parts, Some(b""))?.wait(IN_TIME)?;
    assert_eq!(handle.path(&source)?.mechanism, Mechanism::CudaIpc);

    let requests = (0..40).map(|_| peer.write(&parts, None)).collect::<Result<Vec<_>, _>>()?;
    drop(lent);
    owner.receive(IN_TIME)?.peer.abort();
    await_event(&owner, |event| matches!(event, Event::Released { .. }).then_some(()))?;
    assert!(requests.iter().all(|request| request.done()));
    Ok(())
}

/// Process 1 receives none, so the last message has no room.
fn a_write_that_has_landed_is_withdrawn_while_its_message_waits(rank: &Rank) -> Outcome {
    let server = Server::start(rank, KIB)?;
    if rank.me == 0 {
        let (peer, handle) = server.reach(1)?;
        (0..16).try_for_each(|_| peer.send(&[0; 64 * KIB]))?;
        server.region.write(0, b"!")?;
        let request = peer.write(&[(server.region.span(..), handle.at(0))], Some(b"waits"))?;
        rank.hear(1, "landed");
        sleep(5 * A_WHILE);
        assert_eq!(request.cancel(), Cancellation::Withdrawn);
        peer.check()?;
    } else {
        sleep_until(|| Ok(read(&server.region, 0, 1)? == b"!"));
        // The request needs the region no longer.
        let owner = Arc::new(());
        drop(server.region.holding(Arc::clone(&owner)));
        sleep_until(|| Ok(Arc::strong_count(&owner) == 1));
        rank.announce("landed");
    }
    rank.meet();
    Ok(())
}
