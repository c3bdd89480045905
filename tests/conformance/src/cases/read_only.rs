//! Regions that handles can only read, and memory that is not what its owner says.

#![allow(unsafe_code)]

use persica::{Atomic, Block, Chain, Error, Handle, Job, Memory, Region, Update};
use persica_kernel_shim::memory::Mapping;

use super::streams::script::{Actors, ONE_BLOCK, Step};
use super::support::{KIB, MIB, assert_fails, assert_holds, assert_same, main_paths, payload};
use crate::case;
use crate::harness::{Case, Outcome, Rank};
use crate::paths::{Kind, Path};

pub const CASES: &[Case] = &[
    case!(a_read_only_region_is_read_and_never_written).on(main_paths),
    case!(read_only_pages_serve_as_a_source_and_nothing_else).on(|path| main_paths(path) && !path.uses_gpu()),
    case!(memory_of_another_kind_is_refused).on(|path| path.name == "gpu_ipc"),
    case!(kernels_read_and_never_write_a_read_only_region).on(where_kernels_could_write),
];

const LEN: usize = 40 * KIB;

fn where_kernels_could_write(path: &Path) -> bool {
    path.is_one_of(&["gpu_ipc", "gpu_staged_tcp", "nic_gpu_dmabuf"])
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: persica::Result<T>) {
    let result =
        result.map_err(|error| if let Error::BadEntry { cause, .. } = error { *cause } else { error });
    assert_fails!(result, Error::Invalid { problem, .. } if problem.contains("read-only"));
}

/// Collective. Each rank's `region` holds its payload.
fn assert_is_only_read(rank: &Rank, job: &Job, region: &Region) -> Outcome {
    let (mut queue, own, exchanged) = (job.queue(), rank.region(job, LEN)?, job.exchange(region)?);
    let attached = job.attach(&rank.gather(&region.handle())[rank.next()])?;
    for handle in [&exchanged[rank.next()], &exchanged[rank.me], &attached] {
        // The reads come first, so that the writes meet the fast paths.
        let (expected, mut bytes) = (payload(handle.rank(), 0, LEN), vec![0; LEN]);
        queue.get(handle.at(0), own.span(..))?;
        queue.get_bytes(handle.at(0), &mut bytes)?;
        queue.flush()?;
        assert_holds(&own, 0, &expected);
        assert_same(&bytes, &expected);
        assert!(handle.is_read_only() && handle.as_ptr()?.is_none());
        assert_takes_no_write(job, &own, handle);
    }
    assert_refused(job.world().allgather(own.span(..8), region.span(..8 * rank.size)));
    job.barrier()?;
    assert_holds(region, 0, &payload(rank.me, 0, LEN));
    Ok(job.barrier()?)
}

fn assert_takes_no_write(job: &Job, own: &Region, handle: &Handle) {
    let (mut queue, to) = (job.queue(), handle.at(0));
    assert!(!queue.put_at_once(own.span(..8), to) && !queue.put_inline(own.span(..8), to));
    for len in [8, LEN] {
        assert_refused(queue.put(own.span(..len), to));
        assert_refused(queue.put_bytes(&vec![1; len], to));
    }
    assert_refused(queue.put_block(own.span(..2), handle.block(Block::new(0, 1).rows(2, 8))));
    assert_refused(queue.put_pages(own, &[0], handle, &[1], 8));
    assert_refused(queue.signal(to, Update::Add(1)));
    assert_refused(queue.atomic(to, Atomic::Add(1_u64)));
    assert_refused(queue.fetch_atomic(to, Atomic::Add(1_u64)));
    assert_refused(Chain::builder(job).put(own.span(..), to).prepare());
    assert_refused(Chain::builder(job).signal(to, Update::Set(1)).prepare());
}

fn allocate(rank: &Rank) -> Outcome<Region> {
    let (job, on_gpu) = (rank.job(), rank.path.kind(rank.me) == Kind::Gpu);
    let region =
        job.alloc_read_only(LEN, if on_gpu { Memory::Gpu(job.local_gpu()?) } else { Memory::Host })?;
    region.write(0, &payload(rank.me, 0, LEN))?;
    Ok(region)
}

fn a_read_only_region_is_read_and_never_written(rank: &Rank) -> Outcome {
    assert_is_only_read(rank, rank.job(), &allocate(rank)?)
}

fn read_only_pages_serve_as_a_source_and_nothing_else(rank: &Rank) -> Outcome {
    let (job, pages) = (rank.job(), Mapping::private(MIB)?);
    let start = pages.window().as_ptr();
    pages.window().write(&payload(rank.me, 0, LEN));
    // SAFETY: the pages outlive the region, and nothing else uses them.
    let region = unsafe {
        assert_eq!(libc::mprotect(start.cast(), MIB, libc::PROT_READ), 0);
        assert_refused(job.register_raw(start, LEN, Memory::Host));
        assert_refused(job.register_raw(start, MIB, Memory::Host));
        job.register_read_only(start, LEN, Memory::Host)?
    };
    let (shared, mut queue) = (rank.share(LEN)?, job.queue());
    let next = shared.handles[rank.next()].at(0);
    queue.put(region.span(..), next)?;
    queue.flush()?;
    assert_refused(queue.get(next, region.span(..)));
    assert_refused(queue.fetch_atomic_into(next, Atomic::<u64>::Fetch, region.span(..8)));
    assert_refused(region.write(0, &[1]));
    assert_refused(region.word(0));
    assert_is_only_read(rank, job, &region)?;
    assert_holds(&shared.region, 0, &payload(rank.previous(), 0, LEN));
    Ok(())
}

fn memory_of_another_kind_is_refused(rank: &Rank) -> Outcome {
    let (job, on_gpu) = (rank.job(), rank.region(rank.job(), MIB)?);
    for (start, words) in
        [(on_gpu.as_ptr(), "memory of GPU"), (std::ptr::without_provenance_mut(8), "not mapped")]
    {
        for len in [8, MIB] {
            // SAFETY: they are refused.
            let outcomes = unsafe {
                [job.register_raw(start, len, Memory::Host), job.register_read_only(start, len, Memory::Host)]
            };
            for outcome in outcomes {
                assert_fails!(outcome, Error::Invalid { problem, .. } if problem.contains(words));
            }
        }
    }
    Ok(())
}

/// Each kernel first reads, so that its GPU knows both twins when it comes to write.
fn kernels_read_and_never_write_a_read_only_region(rank: &Rank) -> Outcome {
    let (job, region) = (rank.job(), allocate(rank)?);
    let (handles, own) = (job.exchange(&region)?, rank.region(job, LEN)?);
    let (here, there) = (own.twin(0), handles[rank.next()].at(0).twin()?);
    let stream = job.stream()?;
    assert_refused(stream.put(own.span(..), handles[rank.next()].at(0)));
    stream.get(handles[rank.next()].at(0), own.span(..))?;
    stream.synchronize()?;
    assert_holds(&own, 0, &payload(rank.next(), 0, LEN));
    own.write(0, &[0; LEN])?;
    for write in [Step::Put(own.twin(8), there, 8), Step::Add(there)] {
        let (stream, actors) = (job.stream()?, Actors::new(job, ONE_BLOCK, 0)?);
        actors.launch(&stream, &[Step::Get(there, here, 8), Step::Flush, write, Step::Flush])?;
        assert_refused(stream.synchronize());
    }
    assert_holds(&own, 0, &payload(rank.next(), 0, 8));
    job.barrier()?;
    assert_holds(&region, 0, &payload(rank.me, 0, LEN));
    Ok(job.barrier()?)
}
