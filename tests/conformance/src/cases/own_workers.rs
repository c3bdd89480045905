//! A queue with a worker of its own has its own links, and keeps every promise of a queue.

use std::thread;
use std::time::Instant;

use persica::{Atomic, Error, Job, Queue, QueueOptions, Transport, Until, Update, Wait};

use super::support::{
    KIB, MIB, PATIENCE, assert_fails, assert_holds, each_transport, main_paths, payload, promptly,
    repeat_until_error, sleep_until,
};
use crate::case;
use crate::harness::doubles::nic_count;
use crate::harness::{Case, Outcome, Rank, Shared, usage};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(threads_with_their_own_workers_keep_their_order).on(main_paths),
    case!(each_worker_connects_once_and_on_its_own).on(linked_paths).alone(),
    case!(a_dropped_region_is_retired_from_a_queues_own_worker).on(linked_paths),
    case!(leaving_completes_the_work_of_a_queues_own_worker).on(linked_paths),
    case!(a_queues_own_worker_hears_of_a_death).on(linked_paths).alone(),
    case!(a_queues_own_worker_gives_up_a_stopped_rank).on(|path| path.name == "tcp").alone(),
    case!(a_queues_own_link_with_no_rail_left_is_a_loss_at_both_ends)
        .on(|path| path.is_on_software_nic() && path.name == "lab_strict_nic")
        .alone(),
];

/// Those on which host memory needs a worker.
fn linked_paths(path: &Path) -> bool {
    (each_transport(path) && path.name != "shm") || path.name == "shm_ring"
}

fn own_queue(job: &Job) -> Outcome<Queue> {
    Ok(job.queue_with(QueueOptions::new().own_worker(true))?)
}

/// Where GPU memory is staged, each round moves from the queue's own worker to the default one and back.
fn threads_with_their_own_workers_keep_their_order(rank: &Rank) -> Outcome {
    const THREADS: usize = 3;
    let (job, len, rounds) = (rank.job(), 70 * KIB, rank.scaled(12, 3));
    let Shared { region, handles, signals } = rank.share(THREADS * rounds * len)?;
    let (me, next, previous, source) =
        (rank.me, rank.next(), rank.previous(), rank.region(job, region.len())?);
    let work = |thread: usize| -> Outcome {
        let mut queue = own_queue(job)?;
        for round in 0..rounds {
            let at = (thread * rounds + round) * len;
            source.write(at, &payload(me, at, len))?;
            queue.put_bytes(&vec![0xee; len], handles[next].at(at))?;
            queue.fence();
            queue.put(source.span(at..at + len), handles[next].at(at))?;
            queue.signal(signals.on(next, thread)?, Update::Add(1))?;
            queue.ticket().wait()?;
            source.write(at, &vec![0; len])?;
            queue.get(handles[next].at(at), source.span(at..at + len))?;
            queue.flush()?;
            assert_holds(&source, at, &payload(me, at, len));
            signals.get(thread)?.wait(Until::AtLeast(round as u64 + 1))?;
            assert_holds(&region, at, &payload(previous, at, len));
        }
        Ok(())
    };
    thread::scope(|scope| (0..THREADS).for_each(|thread| drop(scope.spawn(move || work(thread)))));
    Ok(job.barrier()?)
}

fn each_worker_connects_once_and_on_its_own(rank: &Rank) -> Outcome {
    let (job, Shared { region: _region, handles, .. }) = (rank.job(), rank.share(8)?);
    let has_nic = rank.path.transport() == Transport::Verbs;
    let pairs = || if has_nic { nic_count("live_queue_pairs") } else { 0 };
    let sent = || job.counters().iter().map(|count| count.operations).sum::<u64>();
    if rank.me == 0 {
        for new_links in [1, 0] {
            let mut queues = [own_queue(job)?, own_queue(job)?];
            for queue in &mut queues {
                let (before, pairs_before, sent_before) = (usage::descriptors(), pairs(), sent());
                queue.atomic(handles[1].at(0), Atomic::Add(1_u64))?;
                queue.flush()?;
                // A link on one RoCE port has two queue pairs.
                let new_pairs = if has_nic { 2 * new_links as u64 } else { 0 };
                assert_eq!(pairs() - pairs_before, new_pairs);
                // A provider opens descriptors of its own for an endpoint and for a peer.
                let most = if rank.path.is_libfabric() { 1 } else { usize::MAX };
                // The call that lost the race for the pair's own link may come and go this late.
                sleep_until(|| Ok(usage::descriptors().difference(&before).count().min(most) == new_links));
                assert_eq!(sent(), sent_before + 1);
            }
        }
        assert_eq!(job.queue().fetch_atomic(handles[1].at(0), Atomic::<u64>::Fetch)?, 4);
    }
    rank.meet();
    Ok(job.barrier()?)
}

/// The drops are of a source and of a target. Each would take its full second if a worker did not let go.
fn a_dropped_region_is_retired_from_a_queues_own_worker(rank: &Rank) -> Outcome {
    let job = rank.job();
    let mut fastest = [std::time::Duration::MAX; 2];
    let mut queue = own_queue(job)?;
    for _ in 0..3 {
        let (Shared { region, handles, .. }, source) = (rank.share(64 * KIB)?, rank.region(job, 64 * KIB)?);
        queue.put(source.span(..), handles[rank.next()].at(0))?;
        for (fastest, region) in fastest.iter_mut().zip([source, region]) {
            let started = Instant::now();
            drop(region);
            *fastest = started.elapsed().min(*fastest);
            rank.meet();
        }
        let put = || queue.put_bytes(&[1], handles[rank.next()].at(0));
        assert_fails!(repeat_until_error(put), Error::StaleHandle { .. });
        queue.flush()?;
    }
    assert!(fastest.iter().all(|time| time.as_millis() < 900), "{fastest:?}");
    Ok(job.barrier()?)
}

fn leaving_completes_the_work_of_a_queues_own_worker(rank: &Rank) -> Outcome {
    let (job, len) = (rank.join(&[])?, rank.scaled(4 * MIB, 200 * KIB));
    let Shared { region, handles, signals } = rank.share_in(&job, len)?;
    if rank.me == 0 {
        region.write(0, &payload(0, 0, len))?;
        own_queue(&job)?.put(region.span(..), handles[1].at(0))?;
        return Ok(());
    }
    assert_fails!(signals.get(0)?.wait(Until::Equal(1)), Error::PeerLeft { rank: 0, .. });
    assert_holds(&region, 0, &payload(0, 0, len));
    Ok(())
}

fn a_queues_own_worker_hears_of_a_death(rank: &Rank) -> Outcome {
    let job = rank.join(&[])?;
    let (Shared { region: _region, handles, .. }, mut queue) = (rank.share_in(&job, 8)?, own_queue(&job)?);
    let mut add = || queue.fetch_atomic(handles[rank.next()].at(0), Atomic::Add(1_u64)).map(drop);
    add()?;
    rank.meet();
    if rank.me == 1 {
        rank.die();
    }
    assert_fails!(promptly(rank, || repeat_until_error(add)), Error::PeerLost { rank: 1, .. });
    Ok(())
}

fn a_queues_own_worker_gives_up_a_stopped_rank(rank: &Rank) -> Outcome {
    let job = rank.join(&[("timeout", "3")])?;
    let (Shared { region: _region, handles, .. }, mut queue) = (rank.share_in(&job, 8)?, own_queue(&job)?);
    let mut add = || queue.fetch_atomic(handles[rank.next()].at(0), Atomic::Add(1_u64)).map(drop);
    add()?;
    rank.meet();
    if rank.me == 1 {
        rank.stop();
        assert_fails!(repeat_until_error(add), Error::PeerLost { rank: 0, .. });
    } else {
        assert_fails!(repeat_until_error(add), Error::PeerLost { rank: 1, .. });
        rank.resume(1);
    }
    rank.meet();
    Ok(())
}

fn a_queues_own_link_with_no_rail_left_is_a_loss_at_both_ends(rank: &Rank) -> Outcome {
    let job = rank.join(&[("timeout", "2")])?;
    let (Shared { region, handles, signals }, mut queue) = (rank.share_in(&job, KIB)?, own_queue(&job)?);
    let mut put = || queue.put(region.span(..), handles[rank.next()].at(0)).and_then(|()| queue.flush());
    put()?;
    rank.meet();
    if rank.me == 0 {
        rank.with_node_unplugged(|| assert_fails!(repeat_until_error(put), Error::PeerLost { rank: 1, .. }))?;
    }
    let ending = signals.get(0)?.wait_with(Until::Equal(1), Wait::new().timeout(PATIENCE));
    assert_fails!(ending, Error::PeerLost { rank: lost, .. } if lost == rank.next());
    Ok(())
}
