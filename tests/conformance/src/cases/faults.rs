//! A rank that dies, stops or leaves gives the others an error that names it, and never a hang.

use persica::{Error, Mechanism, Memory, Until, Update, Wait};

use super::support::{
    A_WHILE, KIB, MIB, PATIENCE, assert_fails, assert_holds, each_transport, main_and_mixed_paths,
    main_paths, payload, promptly, repeat_until_error,
};
use crate::case;
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(a_killed_rank_ends_every_wait_and_the_survivors_go_on)
        .ranks(&[4])
        .on(|path| path.is_local() || path.lab_ranks > Some(2))
        .alone(),
    case!(survivors_poll_and_make_signals_and_heaps_among_themselves)
        .ranks(&[3])
        .on(|path| path.is_one_of(&["shm", "tcp", "gpu_ipc", "libfabric_like_efa"]))
        .alone(),
    case!(a_rank_killed_in_mid_transfer_is_named).on(main_paths).alone(),
    case!(a_flush_waits_for_a_stopped_target).on(|path| main_paths(path) && needs_the_target(path)),
    case!(hardware_reaches_a_stopped_target).on(|path| main_paths(path) && !needs_the_target(path)),
    case!(a_rank_stopped_past_the_timeout_is_lost).on(each_transport),
    case!(a_full_ring_does_not_make_a_live_rank_look_ended).on(|path| path.name == "gpu_ipc").alone(),
    case!(a_link_that_goes_dead_loses_the_rank_behind_it)
        .on(|path| path.is_in_lab() && path.is_one_of(&["lab_strict_nic", "lab_gpu_over_tcp"]))
        .alone(),
    case!(a_rank_that_leaves_completes_its_work_and_is_named).on(main_and_mixed_paths),
];

fn needs_the_target(path: &Path) -> bool {
    matches!(path.mechanism(), Mechanism::Relayed | Mechanism::Staged) || path.is_libfabric()
}

fn patiently() -> Wait<'static> {
    Wait::new().timeout(PATIENCE)
}

#[track_caller]
fn assert_lost<T: std::fmt::Debug>(result: persica::Result<T>, lost: usize) {
    assert_fails!(result, Error::PeerLost { rank, .. } if rank == lost);
}

/// Rank 0 is the root of the tree along which losses spread, so the others have to find a new one.
fn a_killed_rank_ends_every_wait_and_the_survivors_go_on(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, signals }) = (rank.job(), rank.share(2 * KIB)?);
    rank.meet();
    if rank.me == 0 {
        rank.die();
    }
    let mut queue = job.queue();
    rank.hear(0, "dying");
    assert_lost(promptly(rank, || signals.get(0)?.wait_with(Until::Equal(1), patiently())), 0);
    assert_lost(signals.get(0)?.test(Until::Equal(1)), 0);
    assert_lost(queue.put(region.span(..KIB), handles[0].at(KIB)), 0);
    assert_lost(queue.get_bytes(handles[0].at(0), &mut [0; 8]), 0);
    assert_lost(promptly(rank, || job.barrier()), 0);
    assert_lost(job.exchange(&region), 0);

    let survivors = rank.size - 1;
    let (next, previous) = (rank.me % survivors + 1, (rank.me + survivors - 2) % survivors + 1);
    region.write(0, &payload(rank.me, 0, KIB))?;
    queue.put_signal(region.span(..KIB), handles[next].at(KIB), signals.on(next, 1)?, Update::Set(1))?;
    queue.flush()?;
    signals.get(1)?.wait_with(Until::Equal(1), Wait::new().senders(&[previous]))?;
    assert_holds(&region, KIB, &payload(previous, 0, KIB));
    rank.announce("finished");
    (1..rank.size).for_each(|survivor| rank.hear(survivor, "finished"));
    Ok(())
}

fn survivors_poll_and_make_signals_and_heaps_among_themselves(rank: &Rank) -> Outcome {
    let (job, Shared { region, signals, .. }) = (rank.job(), rank.share(KIB)?);
    rank.meet();
    if rank.me == 0 {
        rank.die();
    }
    let (other, never) = (3 - rank.me, Until::Equal(1));
    assert_lost(repeat_until_error(|| job.poll()), 0);
    assert_lost(job.poll_from(&[0, other]), 0);
    assert_lost(signals.get(0)?.test_from(never, &[0]), 0);
    assert_fails!(job.poll_from(&[3]), Error::NoSuchRank { .. });
    job.poll_from(&[other])?;
    assert_eq!(signals.get(0)?.test_from(never, &[other])?, None);

    let (team, mut queue) = (job.team([2, 1], 0)?, job.queue());
    let (heap, member) = (team.heap(4 * KIB, region.memory())?, 1 - team.rank());
    for memory in [Memory::Host, region.memory()] {
        let (arrived, block) = (team.signals(1, memory)?, heap.alloc(KIB)?);
        assert_eq!(arrived.get(0)?.test(Until::Equal(2))?, None);
        queue.put_bytes(&payload(rank.me, block, KIB), heap.on(member, block)?)?;
        queue.signal(arrived.on(member, 0)?, Update::Add(1))?;
        assert_eq!(arrived.wait_next()?, 1);
        assert_holds(heap.region(), block, &payload(other, block, KIB));
        queue.flush()?;
        team.barrier()?;
    }

    let last = team.signals(1, Memory::Host)?;
    team.barrier()?;
    if rank.me == 1 {
        rank.hear(2, "ready");
        rank.die();
    }
    rank.announce("ready");
    assert_lost(last.wait_next(), 1);
    Ok(())
}

fn a_rank_killed_in_mid_transfer_is_named(rank: &Rank) -> Outcome {
    let len = rank.scaled(MIB, 64 * KIB);
    let (Shared { region, handles, signals }, mut queue) = (rank.share(2 * len)?, rank.job().queue());
    let (next, started) = (&handles[rank.next()], signals.on(rank.next(), 0)?);
    let ending = repeat_until_error(|| {
        queue.put_signal(region.span(..len), next.at(len), started, Update::Add(1))?;
        queue.get(next.at(0), region.span(len..))?;
        if rank.me == 1 && signals.get(0)?.value() >= 2 {
            rank.die();
        }
        queue.flush()
    });
    assert_lost(ending, 1);
    Ok(())
}

/// Rank 0 puts to rank 1 while that is stopped, and flushes with `flush`.
fn put_to_a_stopped_target(rank: &Rank, flush: impl FnOnce(&mut persica::Queue) -> Outcome) -> Outcome {
    let (Shared { region, handles, .. }, bytes) = (rank.share(20 * KIB)?, payload(0, 0, 20 * KIB));
    rank.meet();
    if rank.me == 0 {
        let mut queue = rank.job().queue();
        region.write(0, &bytes)?;
        rank.hear(1, "stopped");
        queue.put(region.span(..), handles[1].at(0))?;
        flush(&mut queue)?;
        rank.resume(1);
        queue.flush()?;
    } else {
        rank.stop();
    }
    rank.job().barrier()?;
    assert_holds(&region, 0, &bytes);
    Ok(())
}

fn a_flush_waits_for_a_stopped_target(rank: &Rank) -> Outcome {
    put_to_a_stopped_target(rank, |queue| {
        assert_fails!(queue.flush_timeout(A_WHILE), Error::TimedOut { what, .. } if what.contains("rank 1"));
        assert!(!queue.ticket().test()?);
        Ok(())
    })
}

fn hardware_reaches_a_stopped_target(rank: &Rank) -> Outcome {
    put_to_a_stopped_target(rank, |queue| Ok(queue.flush_timeout(PATIENCE)?))
}

fn a_rank_stopped_past_the_timeout_is_lost(rank: &Rank) -> Outcome {
    let job = rank.join(&[("timeout", rank.scaled("2", "3"))])?;
    let (Shared { signals, .. }, mut queue) = (rank.share_in(&job, KIB)?, job.queue());
    rank.meet();
    if rank.me == 0 {
        rank.hear(1, "stopped");
        let ending =
            repeat_until_error(|| queue.signal(signals.on(1, 0)?, Update::Add(1)).and(queue.flush()));
        assert_fails!(ending, Error::PeerLost { rank: 1, cause, .. } if cause.contains("PERSICA_TIMEOUT"));
        rank.resume(1);
    } else {
        rank.stop();
    }
    assert_lost(signals.get(1)?.wait_with(Until::Equal(1), patiently()), rank.next());
    assert_lost(job.barrier(), rank.next());
    Ok(())
}

/// Rank 1 would free GPU memory that rank 0 has mapped. The news that it is given up finds no room in their ring.
fn a_full_ring_does_not_make_a_live_rank_look_ended(rank: &Rank) -> Outcome {
    let job = rank.join(&[("timeout", "2")])?;
    let Shared { region: _region, handles: _mapped, signals } = rank.share_in(&job, KIB)?;
    let unmappable = job.register(vec![0; 2048 * KIB])?;
    let relayed = job.exchange(&unmappable)?;
    relayed[rank.next()].path(&unmappable)?;
    rank.meet();
    if rank.me == 0 {
        rank.hear(1, "stopped");
        let mut queue = job.queue();
        assert_lost(queue.put(unmappable.span(..), relayed[1].at(0)).and_then(|()| queue.flush()), 1);
        rank.resume(1);
    } else {
        rank.stop();
        let error = signals.get(0)?.wait_with(Until::Equal(1), patiently()).expect_err("nobody signals");
        assert!(error.to_string().contains("silent"), "{error}");
    }
    rank.meet();
    Ok(())
}

fn a_link_that_goes_dead_loses_the_rank_behind_it(rank: &Rank) -> Outcome {
    let job = rank.join(&[("timeout", "3")])?;
    let (Shared { region, handles, .. }, mut queue) = (rank.share_in(&job, 2 * KIB)?, job.queue());
    rank.meet();
    rank.with_node_unplugged(|| {
        let put = || queue.put(region.span(..KIB), handles[rank.next()].at(KIB)).and(queue.flush());
        assert_lost(repeat_until_error(put), rank.next());
    })?;
    rank.meet();
    Ok(())
}

fn a_rank_that_leaves_completes_its_work_and_is_named(rank: &Rank) -> Outcome {
    let (job, len) = (rank.join(&[])?, rank.scaled(2 * MIB, 64 * KIB));
    let (Shared { region, handles, signals }, mut queue) = (rank.share_in(&job, len)?, job.queue());
    if rank.me == 0 {
        region.write(0, &payload(0, 0, len))?;
        return rank.others().try_for_each(|other| Ok(queue.put(region.span(..), handles[other].at(0))?));
    }
    let waited = signals.get(0)?.wait_with(Until::Equal(1), patiently().senders(&[0]));
    assert_fails!(waited, Error::PeerLeft { rank: 0, .. });
    assert_holds(&region, 0, &payload(0, 0, len));
    assert_fails!(queue.put(region.span(..), handles[0].at(0)), Error::PeerLeft { rank: 0, .. });
    assert_fails!(job.barrier(), Error::PeerLeft { rank: 0, .. });
    Ok(())
}
