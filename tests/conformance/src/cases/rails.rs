//! Long transfers are spread over two NICs, and the memory model holds across them.

use std::time::Duration;

use persica::{Block, Chain, Job, Memory, Until, Update};

use super::support::{KIB, PATIENCE, assert_holds, assert_puts_and_gets_arrive, payload, warnings};
use crate::case;
use crate::harness::doubles::nic_count;
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(long_transfers_take_both_rails_and_short_ones_the_first).on(two_rails),
    case!(no_signal_fence_flush_or_ticket_overtakes_a_slow_second_rail).on(two_rails),
    case!(no_stripe_overtakes_a_fence_on_a_slow_first_rail).on(host_on_two_rails),
    case!(each_rail_flushes_the_gpu_before_a_signal).on(gpu_on_two_rails),
    case!(staged_puts_take_both_rails_and_get_their_slots_back).on(gpu_on_two_rails),
    case!(a_rank_with_one_rail_meets_one_with_two_on_the_subnet_that_they_share)
        .on(host_on_two_rails)
        .alone(),
    case!(a_first_rail_that_cannot_connect_is_dropped_with_one_warning).on(host_on_two_rails),
    case!(a_second_rail_that_cannot_connect_is_dropped_with_one_warning).on(host_on_two_rails),
    case!(a_source_comes_back_from_a_striped_chain_that_was_issued_after_its_drop).on(host_on_two_rails),
];

/// Long enough to be striped, and short enough for rank 1 to register in one piece.
const LONG: usize = 200 * KIB;

/// Far longer than a transfer takes, and shorter than a packet may go unanswered.
const SLOW: Duration = Duration::from_millis(200);

fn host_on_two_rails(path: &Path) -> bool {
    path.name == "lab_two_rails"
}

fn gpu_on_two_rails(path: &Path) -> bool {
    path.name == "lab_gpu_two_rails"
}

fn two_rails(path: &Path) -> bool {
    host_on_two_rails(path) || gpu_on_two_rails(path)
}

/// The bytes that `work` has written or read on the first rail and on the second.
fn by_rail(counter: &str, work: impl FnOnce() -> Outcome) -> Outcome<[usize; 2]> {
    let counts = || ["rxe0", "rxe1"].map(|rail| nic_count(&format!("{rail}_{counter}")) as usize);
    let before = counts();
    work()?;
    Ok([0, 1].map(|rail| counts()[rail] - before[rail]))
}

#[track_caller]
fn assert_shared(bytes: [usize; 2], len: usize) {
    assert!(bytes.iter().all(|&part| part > len / 5), "{len} bytes went as {bytes:?}");
}

/// Rank 1's regions are also too long for one registration.
fn long_transfers_take_both_rails_and_short_ones_the_first(rank: &Rank) -> Outcome {
    const LEN: usize = 600 * KIB;
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(4 * LEN)?);
    let (mut queue, next) = (job.queue(), &handles[rank.next()]);
    region.write(0, &payload(rank.me, 0, LEN))?;
    job.barrier()?;
    let short = by_rail("bytes_written", || {
        queue.put(region.span(..128 * KIB), next.at(LEN))?;
        Ok(queue.flush()?)
    })?;
    assert_eq!(short[1], 0);
    let put = || Ok(queue.put(region.span(..LEN), next.at(LEN)).and_then(|()| queue.flush())?);
    assert_shared(by_rail("bytes_written", put)?, LEN);
    let get = || Ok(queue.get(next.at(0), region.span(2 * LEN..3 * LEN)).and_then(|()| queue.flush())?);
    assert_shared(by_rail("bytes_read", get)?, LEN);
    let rows = next.block(Block::new(3 * LEN, 30 * KIB).rows(10, 60 * KIB));
    let block = || Ok(queue.put_block(region.span(..LEN / 2), rows).and_then(|()| queue.flush())?);
    assert_shared(by_rail("bytes_written", block)?, LEN / 2);
    job.barrier()?;

    let sent = payload(rank.previous(), 0, LEN);
    let spaced = sent[..LEN / 2].chunks(30 * KIB).flat_map(|row| [row, &[0; 30 * KIB]]).collect::<Vec<_>>();
    assert_holds(&region, LEN, &[&sent[..], &payload(rank.next(), 0, LEN), &spaced.concat()].concat());
    Ok(())
}

/// Rank 0 does `work` with one of its rails slowed down.
fn with_slow_rail(rank: &Rank, rail: usize, work: impl FnOnce() -> Outcome) -> Outcome {
    if rank.me == 0 { rank.with_rail_delayed(rail, SLOW, work) } else { work() }
}

/// Each put is twice `LONG`, so that the second rail has a part of it whichever rail's turn it is.
fn no_signal_fence_flush_or_ticket_overtakes_a_slow_second_rail(rank: &Rank) -> Outcome {
    const LEN: usize = 2 * LONG;
    const WAYS: [&str; 4] = ["signal", "flush", "ticket", "fence"];
    let (job, Shared { region, handles, signals }) = (rank.job(), rank.share(LEN)?);
    let (mut queue, marks) = (job.queue(), || (0..LEN).step_by(32 * KIB));
    with_slow_rail(rank, 1, || {
        for (round, way) in WAYS.into_iter().enumerate() {
            println!("by {way}");
            let mut bytes = payload(0, round, LEN);
            if rank.me == 0 {
                region.write(0, &bytes)?;
                let before = nic_count("rxe1_bytes_written");
                queue.put(region.span(..), handles[1].at(0))?;
                match way {
                    "signal" => queue.signal(signals.on(1, 0)?, Update::Set(1))?,
                    "flush" => queue.flush()?,
                    "ticket" => queue.ticket().wait()?,
                    _ => {
                        queue.fence();
                        marks().try_for_each(|at| queue.put_bytes(&[0; 8], handles[1].at(at)))?;
                        queue.flush()?;
                    }
                }
                rank.announce(way);
                queue.flush()?;
                assert!(nic_count("rxe1_bytes_written") > before, "the slow rail had no part in it");
            } else {
                match way {
                    "signal" => drop(signals.get(0)?.wait(Until::Equal(1))?),
                    _ => rank.hear(0, way),
                }
                marks().filter(|_| way == "fence").for_each(|at| bytes[at..at + 8].fill(0));
                assert_holds(&region, 0, &bytes);
            }
            job.barrier()?;
        }
        Ok(())
    })
}

fn no_stripe_overtakes_a_fence_on_a_slow_first_rail(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(2 * LONG)?);
    let (mut queue, bytes) = (job.queue(), payload(0, 0, 2 * LONG));
    if rank.me == 0 {
        region.write(0, &bytes)?;
        let before = nic_count("rxe1_bytes_written");
        with_slow_rail(rank, 0, || {
            (0..2 * LONG).step_by(32 * KIB).try_for_each(|at| queue.put_bytes(&[0; 8], handles[1].at(at)))?;
            queue.fence();
            queue.put(region.span(..), handles[1].at(0))?;
            Ok(queue.flush()?)
        })?;
        assert!(nic_count("rxe1_bytes_written") > before, "the fast rail had no part in it");
    }
    job.barrier()?;
    assert_holds(&region, 0, &bytes);
    Ok(())
}

/// Counts the reads of the GPU, since with Soft-RoCE the simulated one shows every write at once.
fn each_rail_flushes_the_gpu_before_a_signal(rank: &Rank) -> Outcome {
    let (Shared { region, handles, signals }, mut queue) = (rank.share(2 * LONG)?, rank.job().queue());
    if rank.me == 0 {
        // Sharing has written host memory, and flushing that takes a read of its own.
        queue.put(region.span(..8), handles[1].at(0))?;
        queue.flush()?;
        let read = by_rail("bytes_read", || {
            queue.put_signal(region.span(..), handles[1].at(0), signals.on(1, 0)?, Update::Set(1))?;
            rank.hear(1, "arrived");
            Ok(())
        })?;
        assert_eq!(read, [1, 1]);
    } else {
        signals.get(0)?.wait(Until::Equal(1))?;
        rank.announce("arrived");
    }
    Ok(rank.job().barrier()?)
}

/// It takes more slots than there are, and the rows leave a request that is not a slot's last on each rail.
fn staged_puts_take_both_rails_and_get_their_slots_back(rank: &Rank) -> Outcome {
    const ROW: usize = 50 * KIB;
    const ROWS: usize = 46;
    let job = rank.join(&[("gpu_path", "staged")])?;
    let (source, target) = (rank.region(&job, ROWS * ROW)?, job.alloc(ROWS * (ROW + 8), Memory::Host)?);
    let (handles, mut queue, bytes) = (job.exchange(&target)?, job.queue(), payload(0, 0, ROWS * ROW));
    if rank.me == 0 {
        source.write(0, &bytes)?;
        let rows = handles[1].block(Block::new(0, ROW).rows(ROWS, ROW + 8));
        let put =
            || Ok(queue.put_block(source.span(..), rows).and_then(|()| queue.flush_timeout(PATIENCE))?);
        assert_shared(by_rail("bytes_written", put)?, ROWS * ROW);
    }
    job.barrier()?;
    for (number, row) in bytes.chunks(ROW).enumerate().filter(|_| rank.me == 1) {
        assert_holds(&target, number * (ROW + 8), row);
    }
    Ok(())
}

/// Puts and gets in a job of its own, and returns the bytes that each rail has written.
fn written_in(rank: &Rank, job: &Job) -> Outcome<[usize; 2]> {
    by_rail("bytes_written", || assert_puts_and_gets_arrive(rank, job, LONG))
}

/// Alone, since the heartbeats of the common job earn a byte of credit on the first rail now and then.
fn a_rank_with_one_rail_meets_one_with_two_on_the_subnet_that_they_share(rank: &Rank) -> Outcome {
    let job = rank.join(&[("nic", ["", rank.path.device(1)][rank.me])])?;
    let [first, second] = written_in(rank, &job)?;
    assert!(first == 0 && second >= LONG, "the rails wrote {first} and {second} bytes");
    Ok(())
}

fn join_with_device_1_dead(rank: &Rank, order: [usize; 2]) -> Outcome {
    let nics = order.map(|device| rank.path.device(device)).join(",");
    let dropped = || warnings(&format!("{} is not used to reach rank", rank.path.device(1)));
    let before = dropped();
    rank.with_rails_cut(&[1], || {
        let [first, second] = written_in(rank, &rank.join(&[("nic", &nics)])?)?;
        assert!(first >= LONG && second == 0, "the rails wrote {first} and {second} bytes");
        Ok(())
    })?;
    assert_eq!(dropped() - before, 1);
    Ok(())
}

fn a_first_rail_that_cannot_connect_is_dropped_with_one_warning(rank: &Rank) -> Outcome {
    join_with_device_1_dead(rank, [1, 0])
}

fn a_second_rail_that_cannot_connect_is_dropped_with_one_warning(rank: &Rank) -> Outcome {
    join_with_device_1_dead(rank, [0, 1])
}

/// The first chain fills the backlog, so the second is issued after the drop has asked for a completion.
#[allow(unsafe_code)]
fn a_source_comes_back_from_a_striped_chain_that_was_issued_after_its_drop(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(LONG + 8)?);
    let mut bytes = payload(0, 0, LONG);
    if rank.me == 0 {
        // SAFETY: the bytes outlive the region, and are not touched meanwhile.
        let source = unsafe { job.register_raw(bytes.as_mut_ptr(), LONG, Memory::Host) }?;
        let filler = Chain::builder(job).put(region.span(..8), handles[1].at(LONG)).prepare()?;
        let striped = Chain::builder(job).put(source.span(..), handles[1].at(0)).prepare()?;
        (0..4000).try_for_each(|_| filler.start())?;
        striped.start()?;
        drop(source);
        filler.wait()?;
    }
    job.barrier()?;
    if rank.me == 1 {
        assert_holds(&region, 0, &bytes);
    }
    Ok(())
}
