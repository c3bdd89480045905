//! A dropped region harms nobody: its handles go stale, work under way completes, and its memory comes back.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use persica::{Error, Memory, Until, Update};

use super::support::{
    KIB, MIB, assert_fails, assert_holds, each_transport, give_back_gpu_memory, main_paths, payload,
    repeat_until_error, sleep_until,
};
use crate::case;
use crate::harness::{Case, Outcome, Rank, Shared, doubles, usage};

pub const CASES: &[Case] = &[
    case!(the_handles_of_a_dropped_region_go_stale).on(main_paths),
    case!(a_region_may_be_dropped_under_fire)
        .on(|path| path.lab_ranks <= Some(2) && path.mixes_long_reads_and_writes()),
    case!(the_callers_memory_is_left_alone_once_its_region_is_dropped).on(each_transport),
    case!(work_outlives_its_source_handle_and_queue).on(main_paths),
    case!(a_get_keeps_its_destination_alive).on(|path| path.name == "lab_gpu_staged_on_0"),
    case!(dropped_regions_give_everything_back).on(main_paths).needs_simulator(),
];

fn the_handles_of_a_dropped_region_go_stale(rank: &Rank) -> Outcome {
    let (job, owner) = (rank.job(), rank.next());
    let Shared { region, handles, signals } = rank.share(KIB)?;
    let (never_used, bytes) = (job.exchange(&region)?, rank.gather(&region.handle()));
    drop(region);
    // It may well get the same address.
    let (successor, source) = (rank.region(job, KIB)?, rank.region(job, KIB)?);
    source.write(0, &payload(rank.me, 0, KIB))?;
    job.barrier()?;

    let mut queue = job.queue();
    let assert_stale = |result: persica::Result<()>| {
        assert_fails!(result, Error::StaleHandle { rank, .. } if rank == owner);
    };
    assert_stale(repeat_until_error(|| queue.put(source.span(..), handles[owner].at(0))));
    for place in [handles[owner].at(0), never_used[owner].at(0)] {
        assert_stale(queue.put_signal(source.span(..), place, signals.on(owner, 0)?, Update::Set(1)));
        assert_stale(queue.put_bytes(&[1; 8], place));
        assert_stale(queue.get(place, source.span(..)));
        assert_stale(queue.get_bytes(place, &mut [0; 8]));
    }
    assert_stale(job.attach(&bytes[owner]).map(drop));
    queue.flush()?;
    job.barrier()?;
    assert_holds(&successor, 0, &[0; KIB]);
    assert_holds(&source, 0, &payload(rank.me, 0, KIB));
    assert_eq!(signals.get(0)?.value(), 0);
    Ok(())
}

/// One stale key would kill the queue pair, and a late write would land in the region's successor.
fn a_region_may_be_dropped_under_fire(rank: &Rank) -> Outcome {
    let (job, len) = (rank.job(), rank.scaled(300 * KIB, 20 * KIB));
    for round in 0..rank.scaled(6, 2) {
        let (Shared { region, handles, signals }, owner) = (rank.share(2 * len)?, round % 2);
        if rank.me == owner {
            signals.get(0)?.wait(Until::AtLeast(2))?;
            drop(region);
            let successor = rank.region(job, 2 * len)?;
            job.barrier()?;
            assert_holds(&successor, 0, &vec![0; 2 * len]);
        } else {
            let (mut queue, target) = (job.queue(), &handles[owner]);
            region.write(0, &payload(rank.me, round, len))?;
            let mut earlier = queue.ticket();
            let ending = repeat_until_error(|| {
                queue.put_signal(region.span(..len), target.at(0), signals.on(owner, 0)?, Update::Add(1))?;
                queue.get(target.at(len), region.span(len..))?;
                std::mem::replace(&mut earlier, queue.ticket()).wait()
            });
            assert_fails!(ending, Error::StaleHandle { rank, .. } if rank == owner);
            queue.flush()?;
            job.barrier()?;
        }
    }
    Ok(())
}

#[allow(unsafe_code)]
fn the_callers_memory_is_left_alone_once_its_region_is_dropped(rank: &Rank) -> Outcome {
    let (job, words) = (rank.job(), [const { AtomicU64::new(0) }; 64]);
    // SAFETY: the words outlive the region, and are only used atomically.
    let region =
        unsafe { job.register_raw(words.as_ptr().cast_mut().cast(), size_of_val(&words), Memory::Host) }?;
    let handles = job.exchange(&region)?;
    if rank.me == 0 {
        sleep_until(|| Ok(words[63].load(Relaxed) != 0));
        drop(region);
        words.iter().for_each(|word| word.store(0, Relaxed));
        job.barrier()?;
        assert!(words.iter().all(|word| word.load(Relaxed) == 0));
    } else {
        let mut queue = job.queue();
        let ending = repeat_until_error(|| queue.put_bytes(&[1; 512], handles[0].at(0)));
        assert_fails!(ending, Error::StaleHandle { rank: 0, .. });
        queue.flush()?;
        job.barrier()?;
    }
    Ok(())
}

fn work_outlives_its_source_handle_and_queue(rank: &Rank) -> Outcome {
    let (job, len) = (rank.job(), rank.scaled(4 * MIB, 100 * KIB));
    let (Shared { region, handles, signals }, source) = (rank.share(len)?, rank.region(job, len)?);
    let (mut queue, arrived) = (job.queue(), signals.on(rank.next(), 0)?);
    source.write(0, &payload(rank.me, 0, len))?;
    queue.put_signal(source.span(..), handles[rank.next()].at(0), arrived, Update::Set(1))?;
    drop((queue, handles, source));
    rank.region(job, len)?.write(0, &vec![1; len])?;
    signals.get(0)?.wait(Until::Equal(1))?;
    assert_holds(&region, 0, &payload(rank.previous(), 0, len));
    Ok(job.barrier()?)
}

/// Rank 0 is staged, so its NIC writes the reply into rank 1's GPU, and only once its copies may run.
fn a_get_keeps_its_destination_alive(rank: &Rank) -> Outcome {
    let job = rank.join(&[])?;
    let (Shared { region: _source, handles, .. }, mut queue) = (rank.share_in(&job, KIB)?, job.queue());
    let destination = rank.region(&job, KIB)?;
    doubles::hold_copies(rank.me == 0);
    rank.meet();
    if rank.me == 1 {
        queue.get(handles[0].at(0), destination.span(..))?;
        drop(destination);
    }
    rank.meet();
    doubles::hold_copies(false);
    queue.flush()?;
    Ok(job.barrier()?)
}

fn dropped_regions_give_everything_back(rank: &Rank) -> Outcome {
    let job = rank.job();
    let held = || {
        let on_gpu = |counter| if rank.path.uses_gpu() { doubles::gpu_count(counter) } else { 0 };
        let registered = if rank.path.strict_nic { doubles::nic_count("live_registrations") } else { 0 };
        [
            usage::open_descriptors() as u64,
            registered,
            on_gpu("live_allocations"),
            on_gpu("live_ipc_mappings"),
        ]
    };
    let use_once = || -> Outcome {
        let (Shared { region, handles, .. }, mut queue) = (rank.share(2 * KIB)?, job.queue());
        queue.put(region.span(..KIB), handles[rank.next()].at(KIB))?;
        queue.flush()?;
        Ok(job.barrier()?)
    };
    // The first use opens the GPU and the links, which stay.
    use_once()?;
    give_back_gpu_memory(job)?;
    let before = held();
    (0..rank.scaled(20, 4)).try_for_each(|_| use_once())?;
    give_back_gpu_memory(job)?;
    sleep_until(|| {
        // Memory for which a drop has not waited is freed by a later allocation.
        drop(job.alloc(0, Memory::Host)?);
        job.close_mappings();
        Ok(held().iter().zip(&before).all(|(now, before)| now <= before))
    });
    Ok(job.barrier()?)
}
