//! A small call waits for a bounded amount of other threads' work.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use persica::{Block, Chain, Operator, Until, Update};

use super::support::{KIB, assert_holds, payload, sleep_until};
use crate::case;
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(small_calls_get_through_beside_a_stream_of_puts).on(each_kind_of_link),
    case!(a_small_chain_gets_through_beside_a_long_one).on(|path| path.is_one_of(&["shm_ring", "tcp"])),
];

/// A link has fewer flows than this, so some of so many queues share one with any other queue.
pub(super) const QUEUES_FOR_EVERY_FLOW: usize = 28;

fn each_kind_of_link(path: &Path) -> bool {
    path.is_one_of(&["shm_ring", "tcp", "nic_strict_nic", "nic_tight_nic"])
}

/// The stream gives up after sixteen times what a flow holds back, counted from when the latest small call began.
fn small_calls_get_through_beside_a_stream_of_puts(rank: &Rank) -> Outcome {
    const MOST_PUTS: usize = 16 * 1024;
    let (job, len) = (rank.job(), rank.scaled(64 * KIB, 4 * KIB));
    let Shared { region, handles, .. } = rank.share(len + QUEUES_FOR_EVERY_FLOW * 16)?;
    let (puts, is_done, mut stream) = (AtomicUsize::new(0), AtomicBool::new(false), job.queue());
    let word = |index: usize| len + 16 * index;
    job.world().barrier()?;
    std::thread::scope(|scope| -> Outcome {
        if rank.me == 0 {
            scope.spawn(|| -> Outcome {
                while !is_done.load(Relaxed) {
                    stream.put(region.span(..len), handles[1].at(0))?;
                    assert!(puts.fetch_add(1, Relaxed) < MOST_PUTS, "a small call is starved");
                }
                Ok(stream.flush()?)
            });
            sleep_until(|| Ok(puts.load(Relaxed) > 1024));
            let mut queues = Vec::from_iter((0..QUEUES_FOR_EVERY_FLOW).map(|_| job.queue()));
            for (index, queue) in queues.iter_mut().enumerate() {
                puts.store(0, Relaxed);
                queue.put_bytes(&payload(0, index, 8), handles[1].at(word(index)))?;
                queue.put_block(
                    region.span(..2),
                    handles[1].block(Block::new(word(index) + 8, 1).rows(2, 2)),
                )?;
                queue.flush()?;
            }
        }
        puts.store(0, Relaxed);
        assert_eq!(job.world().allreduce_one(1, Operator::Sum)?, 2);
        is_done.store(true, Relaxed);
        Ok(())
    })?;
    if rank.me == 1 {
        (0..QUEUES_FOR_EVERY_FLOW)
            .for_each(|index| assert_holds(&region, word(index), &payload(0, index, 8)));
    }
    Ok(job.barrier()?)
}

/// The long chain's starts pile up while their target is stopped.
fn a_small_chain_gets_through_beside_a_long_one(rank: &Rank) -> Outcome {
    const STARTS: u64 = 50_000;
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(32)?);
    rank.meet();
    if rank.me == 0 {
        let long = Chain::builder(job).signal(handles[1].at(0), Update::Add(1)).prepare()?;
        let small = Chain::builder(job).get(handles[1].at(0), region.span(8..16)).prepare()?;
        rank.hear(1, "stopped");
        (0..STARTS).try_for_each(|_| long.start())?;
        small.start()?;
        rank.resume(1);
        small.wait()?;
        long.wait()?;
        assert!(region.signal(8)?.value() < STARTS, "the small chain came last");
    } else {
        rank.stop();
        region.signal(0)?.wait(Until::Equal(STARTS))?;
    }
    Ok(job.barrier()?)
}
