//! On RDMA, a rank's cost follows its traffic and not the size of its job, and no link starves the others.

use std::time::Duration;

use persica::{Job, Until, Update, Wait};
use serde::{Deserialize, Serialize};

use super::support::{A_WHILE, KIB, MIB, PATIENCE, assert_holds, payload, sleep_until};
use crate::case;
use crate::harness::doubles::{hold_copies, nic_count};
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::{Path, Variables};

const ONLY_VERBS: Variables = &[("PERSICA_TRANSPORT", "verbs")];

/// More peers than the shared pools give a full window each.
const CROWD: usize = 10;

pub const CASES: &[Case] = &[
    case!(a_link_among_32_ranks_costs_what_one_among_8_does).on(host).in_lab_at_least(32).with(ONLY_VERBS),
    case!(a_link_among_256_ranks_costs_what_one_among_8_does)
        .on(host)
        .in_lab_at_least(256)
        .with(&[("PERSICA_TRANSPORT", "verbs"), ("PERSICA_TIMEOUT", "300")])
        .may_run_long(),
    case!(a_stream_of_a_million_puts_stays_on_the_fast_path).on(host).in_lab_at_least(8).with(ONLY_VERBS),
    case!(sends_that_find_no_shared_receive_arrive_later).on(host).in_lab_at_least(CROWD).with(ONLY_VERBS),
    case!(a_link_goes_on_while_others_hold_all_bounce_buffers)
        .on(host)
        .in_lab_at_least(CROWD)
        .with(ONLY_VERBS),
    case!(links_that_wait_for_the_gpu_leave_the_shared_receives_to_the_others)
        .on(|path| path.is_on_software_nic() && path.name == "nic_gpu_staged_verbs")
        .in_lab_at_least(16)
        .with(ONLY_VERBS),
];

fn host(path: &Path) -> bool {
    path.is_on_software_nic() && path.name == "nic_strict_nic"
}

/// One rank's, in a job whose ranks have all talked.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Cost {
    polls_in_a_turn: u64,
    pinned_bytes: u64,
    sends_to_leave: u64,
}

fn a_link_among_32_ranks_costs_what_one_among_8_does(rank: &Rank) -> Outcome {
    const FEW: usize = 8;
    let (few, many) = (greatest_cost(rank, FEW)?, greatest_cost(rank, rank.size)?);
    if rank.me == 0 {
        let (few_links, many_links) = (FEW as u64 - 1, rank.size as u64 - 1);
        let pinned_a_peer = (many.pinned_bytes - few.pinned_bytes) / (many_links - few_links);
        println!("{few:?} among {FEW}, {many:?} among {}: {pinned_a_peer} bytes a peer", rank.size);
        assert_eq!([few.polls_in_a_turn, many.polls_in_a_turn], [1, 1]);
        assert!(pinned_a_peer <= 64 * KIB as u64);
        // Messages that happen to wait for the same turn share a send, so the count for a link varies from 7 to 11.
        assert!(many.sends_to_leave / many_links <= few.sends_to_leave / few_links + 4);
    }
    Ok(())
}

fn a_link_among_256_ranks_costs_what_one_among_8_does(rank: &Rank) -> Outcome {
    a_link_among_32_ranks_costs_what_one_among_8_does(rank)
}

/// The most that any rank pays in a job of the first `size`.
fn greatest_cost(rank: &Rank, size: usize) -> Outcome<Cost> {
    let invitation = rank.invite(0..size, &[])?;
    let job = invitation.settings.clone().map(Job::join_with).transpose()?;
    let own = job.map_or(Ok(Cost::default()), |job| talk_to_all_and_leave(rank, job))?;
    let mut greatest = Cost::default();
    for note in rank.gather(&serde_json::to_vec(&own)?) {
        let cost: Cost = serde_json::from_slice(&note)?;
        greatest.polls_in_a_turn = greatest.polls_in_a_turn.max(cost.polls_in_a_turn);
        greatest.pinned_bytes = greatest.pinned_bytes.max(cost.pinned_bytes);
        greatest.sends_to_leave = greatest.sends_to_leave.max(cost.sends_to_leave);
    }
    Ok(greatest)
}

fn talk_to_all_and_leave(rank: &Rank, job: Job) -> Outcome<Cost> {
    let (signals, mut queue, size) = (job.signals(1)?, job.queue(), job.size());
    for step in 1..size {
        queue.signal(signals.on((rank.me + step) % size, 0)?, Update::Add(1))?;
    }
    queue.flush()?;
    signals.get(0)?.wait(Until::Equal(size as u64 - 1))?;
    job.barrier()?;
    assert!(nic_count("live_queue_pairs") >= size as u64 - 1);

    // A call takes no turn while the progress thread has the lock.
    let mut polls_in_a_turn = 0;
    sleep_until(|| {
        let before = nic_count("completion_polls");
        job.poll()?;
        polls_in_a_turn = nic_count("completion_polls") - before;
        Ok(polls_in_a_turn > 0)
    });
    let pinned_bytes = nic_count("pinned_bytes");
    job.barrier()?;

    let before = nic_count("sends");
    drop((queue, signals, job));
    assert_eq!(nic_count("pinned_bytes"), 0);
    Ok(Cost { polls_in_a_turn, pinned_bytes, sends_to_leave: nic_count("sends") - before })
}

/// A put on the fast path rings its own doorbell, and those that were held back share one.
fn a_stream_of_a_million_puts_stays_on_the_fast_path(rank: &Rank) -> Outcome {
    const PUTS: u64 = 1_000_000;
    let job = rank.job();
    let region = rank.region(job, 8)?;
    let (handles, mut queue) = (job.exchange(&region)?, job.queue());
    if rank.me == 0 {
        region.write(0, &payload(0, 0, 8))?;
        let before = nic_count("doorbells");
        for _ in 0..PUTS {
            queue.put(region.span(..), handles[1].at(0))?;
        }
        queue.flush()?;
        let doorbells = nic_count("doorbells") - before;
        // A busy host can keep the software NIC from running for longer than a put waits for a send slot.
        assert!(doorbells >= PUTS / 10 * 9, "{doorbells} doorbells");
    }
    job.barrier()?;
    if rank.me == 1 {
        assert_holds(&region, 0, &payload(0, 0, 8));
    }
    Ok(())
}

fn sends_that_find_no_shared_receive_arrive_later(rank: &Rank) -> Outcome {
    const SIGNALS: u64 = 40;
    let (Shared { signals, .. }, mut queue) = (rank.share(8)?, rank.job().queue());
    queue.signal(signals.on(0, 0)?, Update::Add(0))?;
    queue.flush()?;
    rank.meet();
    if rank.me == 0 {
        rank.stop();
        signals.get(0)?.wait(Until::Equal(SIGNALS * (rank.size as u64 - 1)))?;
    } else {
        rank.hear(0, "stopped");
        (0..SIGNALS).try_for_each(|_| queue.signal(signals.on(0, 0)?, Update::Add(1)))?;
        rank.announce("sent");
        if rank.me == 1 {
            (1..rank.size).for_each(|sender| rank.hear(sender, "sent"));
            rank.resume_after(0, A_WHILE);
        }
    }
    Ok(rank.job().barrier()?)
}

/// Each of the first puts takes all the buffers that one link may have.
fn a_link_goes_on_while_others_hold_all_bounce_buffers(rank: &Rank) -> Outcome {
    let (Shared { region, handles, .. }, mut queue) = (rank.share(128 * KIB)?, rank.job().queue());
    let bytes_for = |peer| payload(0, peer, if peer < 8 { 128 * KIB } else { 8 * KIB });
    if rank.me == 0 {
        let before = nic_count("inline_requests");
        rank.with_rail_delayed(0, Duration::from_secs(2), || {
            Ok(rank.others().try_for_each(|peer| queue.put_bytes(&bytes_for(peer), handles[peer].at(0)))?)
        })?;
        assert!(nic_count("inline_requests") - before >= 128, "the last puts have not gone inline in pieces");
        queue.flush()?;
    }
    rank.job().barrier()?;
    if rank.me > 0 {
        assert_holds(&region, 0, &bytes_for(rank.me));
    }
    Ok(())
}

/// A blocked link has at least half a window of unread messages, so fourteen of them would fill the shared queue.
fn links_that_wait_for_the_gpu_leave_the_shared_receives_to_the_others(rank: &Rank) -> Outcome {
    const LEN: usize = 2 * MIB;
    let Shared { region, handles, signals } = rank.share(rank.size * LEN)?;
    let mut queue = rank.job().queue();
    region.write(0, &payload(rank.me, 0, LEN))?;
    queue.signal(signals.on(0, 0)?, Update::Add(0))?;
    queue.flush()?;
    if rank.me == 0 {
        hold_copies(true);
    }
    rank.meet();
    match rank.me {
        0 => {
            signals.get(0)?.wait_with(Until::Equal(1), Wait::new().timeout(PATIENCE))?;
            hold_copies(false);
        }
        1 => {
            (2..rank.size).for_each(|sender| rank.hear(sender, "blocked"));
            queue.signal(signals.on(0, 0)?, Update::Add(1))?;
        }
        _ => {
            queue.put(region.span(..LEN), handles[0].at(rank.me * LEN))?;
            assert!(queue.flush_timeout(5 * A_WHILE).is_err());
            rank.announce("blocked");
        }
    }
    queue.flush()?;
    rank.job().barrier()?;
    if rank.me == 0 {
        (2..rank.size).for_each(|sender| assert_holds(&region, sender * LEN, &payload(sender, 0, LEN)));
    }
    Ok(())
}
