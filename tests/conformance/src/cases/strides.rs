//! Strided transfers of any depth and sign, accumulates, and gets into plain memory.

#![allow(unsafe_code)]

use persica::{Axis, Error, Operator, Reduction, Strides};
use zerocopy::IntoBytes;

use super::support::{KIB, assert_fails, assert_holds, assert_same, main_paths, payload};
use crate::case;
use crate::harness::{Case, Outcome, Rank, Shared};

pub const CASES: &[Case] = &[
    case!(strided_transfers_move_exactly_their_items).on(main_paths),
    case!(accumulates_of_all_ranks_are_atomic).ranks(&[3]).on(main_paths),
    case!(strided_accumulates_take_minima_and_maxima).on(main_paths),
    case!(started_gets_fill_plain_memory_by_a_flush_of_their_rank).on(main_paths),
    case!(bad_strides_and_accumulates_move_no_byte).on(|path| path.is_one_of(&["shm", "tcp"])),
];

const LEN: usize = 160 * KIB;

const fn axis(count: usize, local: isize, remote: isize) -> Axis {
    Axis { count, local, remote }
}

/// The width, the first item's local and remote offsets, and the axes.
const SECTIONS: &[(usize, [usize; 2], &[Axis])] = &[
    (13, [3, 5], &[]),
    (8, [0, 0], &[axis(0, 8, 8), axis(3, 64, 64)]),
    (4, [100, 8], &[axis(20, -4, 12)]),
    (3, [900, 700], &[axis(5, -7, -9), axis(4, -100, 64)]),
    (
        2,
        [1, 4000],
        &[axis(2, 2, 4), axis(3, 8, -16), axis(2, 32, 64), axis(3, 100, -200), axis(2, 400, 1000)],
    ),
    (8, [0, 0], &[axis(6, 8, 48), axis(6, 48, 8)]),
    // Longer than what is packed at once.
    (5000, [16, 24], &[axis(15, 5003, 10000)]),
    (8, [80000, 0], &[axis(9000, -8, 16)]),
];

/// Each item's local and remote offsets.
fn items(first: [usize; 2], axes: &[Axis]) -> Vec<[usize; 2]> {
    axes.iter().fold(vec![first], |items, axis| {
        let moved = |[local, remote]: [usize; 2], step: isize| {
            [local.wrapping_add_signed(step * axis.local), remote.wrapping_add_signed(step * axis.remote)]
        };
        (0..axis.count as isize).flat_map(|step| items.iter().map(move |&item| moved(item, step))).collect()
    })
}

fn strided_transfers_move_exactly_their_items(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(LEN)?);
    let (local, mut queue, source) = (rank.region(job, LEN)?, job.queue(), payload(rank.me, 0, LEN));
    let (theirs, zeros) = (payload(rank.previous(), 0, LEN), vec![0; LEN]);
    for (number, &(width, first, axes)) in SECTIONS[..rank.scaled(SECTIONS.len(), 6)].iter().enumerate() {
        let (strides, place) =
            (Strides::new(width, axes).starting_at(first[0]), handles[rank.next()].at(first[1]));
        let (mut put, mut got) = (zeros.clone(), zeros.clone());
        for [here, there] in items(first, axes) {
            put[there..there + width].copy_from_slice(&theirs[here..here + width]);
            got[here..here + width].copy_from_slice(&source[here..here + width]);
        }
        // A GPU's items that run backwards move one at a time.
        for is_span in [false, true].into_iter().take(if number + 1 == SECTIONS.len() { 1 } else { 2 }) {
            region.write(0, &zeros)?;
            local.write(0, &source)?;
            job.barrier()?;
            if is_span {
                queue.put_strided(local.span(..), place, strides)
            } else {
                queue.put_strided(&source, place, strides)
            }?;
            queue.flush()?;
            if is_span {
                local.write(0, &zeros)?;
                queue.get_strided(place, local.span(..), strides)?;
                queue.flush()?;
                assert_holds(&local, 0, &got);
            } else {
                let mut plain = zeros.clone();
                queue.get_strided(place, &mut plain, strides)?;
                assert_same(&plain, &got);
            }
            job.barrier()?;
            assert_holds(&region, 0, &put);
        }
    }
    Ok(())
}

fn accumulates_of_all_ranks_are_atomic(rank: &Rank) -> Outcome {
    let (count, rounds) = if rank.path.uses_gpu() { (300, 6) } else { rank.scaled((9 * KIB, 20), (300, 6)) };
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(12 * count)?);
    let (halves, mut queue) = (rank.region(job, 8 * count)?, job.queue());
    halves.write(0, vec![0.5_f64; count].as_bytes())?;
    for _ in 0..rounds {
        queue.accumulate(halves.span(..), handles[0].at(0), Reduction::of::<f64>(Operator::Sum))?;
        queue.accumulate(
            &vec![-3_i32; count],
            handles[0].at(8 * count),
            Reduction::of::<i32>(Operator::Sum),
        )?;
    }
    queue.flush()?;
    job.barrier()?;
    if rank.me == 0 {
        let terms = rounds * rank.size as i32;
        assert_holds(&region, 0, vec![f64::from(terms) / 2.0; count].as_bytes());
        assert_holds(&region, 8 * count, vec![-3 * terms; count].as_bytes());
    }
    Ok(())
}

fn strided_accumulates_take_minima_and_maxima(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(48)?);
    let (mut queue, next) = (job.queue(), &handles[rank.next()]);
    let (every_other, backwards) = ([axis(3, 4, 8)], [axis(3, 8, -8)]);
    queue.accumulate_strided(
        &[-1.5_f32, 2.0, -4.0],
        next.at(0),
        Strides::new(4, &every_other),
        Reduction::of::<f32>(Operator::Min),
    )?;
    queue.accumulate_strided(
        &[7_i64, -7, 9],
        next.at(40),
        Strides::new(8, &backwards),
        Reduction::of::<i64>(Operator::Max),
    )?;
    // A fence orders them after puts, as it does puts.
    queue.put_bytes(5_u32.as_bytes(), next.at(4))?;
    queue.fence();
    queue.accumulate(&[u32::MAX], next.at(4), Reduction::of::<u32>(Operator::Sum))?;
    queue.flush()?;
    job.barrier()?;
    assert_holds(&region, 0, [-1.5, f32::from_bits(4), 0.0, 0.0, -4.0, 0.0].as_bytes());
    assert_holds(&region, 24, [9_i64, 0, 7].as_bytes());
    Ok(())
}

fn started_gets_fill_plain_memory_by_a_flush_of_their_rank(rank: &Rank) -> Outcome {
    let len = rank.scaled(LEN, 5 * KIB);
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(len)?);
    let (mut queue, mut plain) = (job.queue(), vec![0; len]);
    region.write(0, &payload(rank.me, 0, len))?;
    job.barrier()?;
    let start = plain.as_mut_ptr();
    for part in [0..1, 1..1, 1..70, 70..len] {
        // SAFETY: the parts are apart, and nothing else uses them before the flush.
        unsafe {
            queue.start_get_bytes(handles[rank.next()].at(part.start), start.add(part.start), part.len())
        }?;
    }
    queue.flush_rank(rank.next())?;
    assert_same(&plain, &payload(rank.next(), 0, len));
    Ok(job.barrier()?)
}

fn bad_strides_and_accumulates_move_no_byte(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(64)?);
    let (mut queue, next, mut ones) = (job.queue(), &handles[rank.next()], [1_u64; 8]);
    let mut put = |axis: Axis| queue.put_strided(&ones, next.at(8), Strides::new(8, &[axis]));
    assert_fails!(put(axis(8, 8, 8)), Error::OutOfRange { .. });
    assert_fails!(put(axis(3, 8, -8)), Error::OutOfRange { .. } | Error::Invalid { .. });
    assert_fails!(put(axis(2, -8, 8)), Error::OutOfRange { .. } | Error::Invalid { .. });
    assert_fails!(put(axis(usize::MAX, 0, isize::MAX)), Error::OutOfRange { .. } | Error::Invalid { .. });
    assert_fails!(put(axis(2, 8, 4)), Error::WrittenTwice { .. });
    assert_fails!(
        queue.get_strided(next.at(0), &mut ones, Strides::new(8, &[axis(2, 0, 8)])),
        Error::WrittenTwice { .. }
    );
    let sum = Reduction::of::<u64>(Operator::Sum);
    assert_fails!(queue.accumulate(&ones[..1], next.at(4), sum), Error::Misaligned { .. });
    assert_fails!(queue.accumulate(&[1_u32], next.at(0), sum), Error::Invalid { .. });
    assert_fails!(
        queue.accumulate(&ones, next.at(0), Reduction::of::<u64>(Operator::Xor)),
        Error::Invalid { .. }
    );
    assert_fails!(
        queue.accumulate(&ones, next.at(0), Reduction::of::<u8>(Operator::Sum)),
        Error::Invalid { .. }
    );
    assert_fails!(queue.flush_rank(2), Error::NoSuchRank { .. });
    queue.flush()?;
    job.barrier()?;
    assert_holds(&region, 0, &[0; 64]);
    assert_eq!(ones, [1; 8]);
    Ok(())
}
