//! The symmetric heap.

use persica::{Error, Heap, Memory};

use super::{RANK_COUNTS, plain_paths};
use crate::case;
use crate::cases::support::{KIB, MIB, assert_fails, assert_holds, payload};
use crate::harness::{Case, Outcome, Rank};
use crate::paths::Kind;

pub const CASES: &[Case] = &[
    case!(one_rank_allocates_alone_and_symmetric_blocks_keep_clear)
        .on(|path| path.is_one_of(&["shm", "tcp"])),
    case!(a_block_has_the_same_offset_on_every_rank)
        .ranks(RANK_COUNTS)
        .on(|path| plain_paths(path) || path.name == "lab_gpu_dmabuf"),
    case!(a_resized_block_keeps_its_bytes).on(plain_paths),
    case!(a_block_is_aligned_in_memory).on(|path| path.is_one_of(&["shm", "gpu_and_host"])),
    case!(all_ranks_refuse_a_heap_call_or_none_does).ranks(&[3]).on(plain_paths),
    case!(a_heap_on_the_same_host_can_be_reached_by_a_pointer).on(plain_paths),
];

fn heap(rank: &Rank, len: usize) -> persica::Result<Heap> {
    let (job, on_gpu) = (rank.job(), rank.path.kind(rank.me) == Kind::Gpu);
    job.heap(len, if on_gpu { Memory::Gpu(job.local_gpu()?) } else { Memory::Host })
}

/// The blocks take used memory, and are written with no barrier but the one in the allocation.
fn a_block_has_the_same_offset_on_every_rank(rank: &Rank) -> Outcome {
    let (heap, mut queue, mut blocks) = (heap(rank, 64 * KIB)?, rank.job().queue(), Vec::new());
    for round in 0..rank.scaled(30, 6) {
        let len = 1 + round * 997 % 5000;
        let offset = heap.alloc_zeroed(2 * len)?;
        queue.put_bytes(&payload(rank.me, round, len), heap.on(rank.next(), offset)?)?;
        queue.flush()?;
        rank.job().world().barrier()?;
        blocks.push((offset, [payload(rank.previous(), round, len), vec![0; len]].concat()));
        blocks.iter().for_each(|(offset, bytes)| assert_holds(heap.region(), *offset, bytes));
        if blocks.len() > 3 {
            heap.free(blocks.swap_remove(round % 3).0)?;
        }
    }
    blocks.iter().try_for_each(|(offset, _)| heap.free(*offset))?;
    assert_eq!(heap.alloc(64 * KIB)?, 0);
    Ok(())
}

fn a_resized_block_keeps_its_bytes(rank: &Rank) -> Outcome {
    let (heap, bytes) = (heap(rank, 8 * MIB)?, payload(rank.me, 0, 2 * MIB + 1));
    let (before, block, _after) = (heap.alloc(KIB)?, heap.alloc(bytes.len())?, heap.alloc(KIB)?);
    heap.region().write(block, &bytes)?;
    heap.free(before)?;

    let slid = heap.resize(block, bytes.len() + KIB)?;
    assert_eq!(slid, before, "the new block overlaps the old");
    assert_holds(heap.region(), slid, &bytes);

    let moved = heap.resize(slid, 3 * MIB)?;
    let mut theirs = vec![0; bytes.len()];
    rank.job().queue().get_bytes(heap.on(rank.next(), moved)?, &mut theirs)?;
    assert!(moved > block && theirs == payload(rank.next(), 0, bytes.len()));

    assert_fails!(heap.resize(moved, 7 * MIB), Error::HeapFull { .. });
    assert_eq!([heap.resize(moved, 4 * MIB)?, heap.resize(moved, 100)?], [moved; 2]);
    assert_holds(heap.region(), moved, &bytes[..100]);
    Ok(())
}

fn a_block_is_aligned_in_memory(rank: &Rank) -> Outcome {
    let (heap, largest) = (heap(rank, 64 * MIB)?, if rank.path.uses_gpu() { 256 } else { 32 * MIB });
    for alignment in [1, 128, 256, largest] {
        let address = heap.region().as_ptr().addr() + heap.alloc_aligned(1, alignment)?;
        assert_eq!(address % alignment.max(64), 0);
    }
    for alignment in [0, 48, 128 * MIB] {
        assert_fails!(heap.alloc_aligned(1, alignment), Error::Invalid { .. });
    }
    Ok(())
}

fn all_ranks_refuse_a_heap_call_or_none_does(rank: &Rank) -> Outcome {
    let differ = |odd: usize, usual: usize| if rank.me == 1 { odd } else { usual };
    assert_fails!(heap(rank, differ(KIB, 2 * KIB)), Error::Mismatch { .. });
    assert_fails!(heap(rank, differ(1 << 60, KIB)), Error::System { .. });

    let heap = heap(rank, 4 * KIB)?;
    let block = heap.alloc(KIB)?;
    for len in [3 * KIB + 1, usize::MAX] {
        assert_fails!(heap.alloc(len), Error::HeapFull { largest_gap, .. } if largest_gap == 3 * KIB);
        assert_fails!(heap.alloc_zeroed(len), Error::HeapFull { .. });
    }
    assert_fails!(heap.free(block + 64), Error::Invalid { .. });
    assert_fails!(heap.resize(usize::MAX, 1), Error::Invalid { .. });
    assert_fails!(heap.on(rank.size, block), Error::NoSuchRank { .. });
    heap.free(block)?;
    assert_fails!(heap.free(block), Error::Invalid { .. });
    assert_fails!(heap.alloc(differ(8, 16)), Error::Mismatch { .. });
    Ok(rank.job().barrier()?)
}

#[allow(unsafe_code)]
fn a_heap_on_the_same_host_can_be_reached_by_a_pointer(rank: &Rank) -> Outcome {
    let heap = heap(rank, 4 * MIB)?;
    let pointer = heap.handles()[rank.next()].as_ptr()?;
    assert_eq!(pointer.is_some(), rank.path.name == "shm");
    if let Some(start) = pointer {
        // SAFETY: the byte lies in the heap, whose handles are alive, and nobody else uses it before the barrier.
        unsafe { start.add(4 * MIB - 1).write(1 + rank.me as u8) };
        rank.job().barrier()?;
        assert_holds(heap.region(), 4 * MIB - 1, &[1 + rank.previous() as u8]);
    }
    Ok(rank.job().barrier()?)
}

fn one_rank_allocates_alone_and_symmetric_blocks_keep_clear(rank: &Rank) -> Outcome {
    let heap = rank.job().heap(64 * KIB, persica::Memory::Host)?;
    let low = heap.alloc(16 * KIB)?;
    let own = (rank.me == 1).then(|| heap.alloc_alone(32 * KIB)).transpose()?;
    if let Some(own) = own {
        assert!(own >= low + 16 * KIB && own + 32 * KIB <= 64 * KIB && own % 64 == 0, "{own}");
        assert_fails!(heap.alloc_alone(32 * KIB), Error::HeapFull { .. });
        assert_fails!(heap.free_alone(low), Error::Invalid { .. });
    }
    // On the rank that has room too.
    assert_fails!(heap.alloc(32 * KIB), Error::HeapFull { .. });
    own.into_iter().try_for_each(|own| heap.free_alone(own))?;
    let high = heap.alloc(32 * KIB)?;
    assert_eq!(rank.gather(&high.to_le_bytes()), [high.to_le_bytes(); 2]);
    assert_fails!(heap.alloc_alone(32 * KIB), Error::HeapFull { .. });
    Ok(())
}
