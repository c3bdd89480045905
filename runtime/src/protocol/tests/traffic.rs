//! What two well-behaved ends promise each other.

use fastrand::Rng;

use super::{BYTE_BY_BYTE, CALM, Weather, flush, pair, random_bytes, run_until, target};
use crate::memory::Cursor;
use crate::protocol::frame::MAX_PAYLOAD;
use crate::protocol::{Across, CREDIT, Completion, FlowId, Step};
use crate::{Atomic, Block, Update};

const START: Cursor = Cursor { start: 0, position: 0, pattern: None };

/// A random block of the given width, rows and planes in `len` bytes, with the offset of each row.
fn place([width, rows, planes]: [usize; 3], len: usize, rng: &mut Rng) -> (Cursor, Vec<usize>) {
    if rng.bool() {
        let start = rng.usize(..=len - width * rows * planes);
        return (Cursor::dense(start), (0..rows * planes).map(|row| start + row * width).collect());
    }
    let row_pitch = width + rng.usize(..9);
    let plane_pitch = rows * row_pitch + rng.usize(..9);
    let start = rng.usize(..=len - planes * plane_pitch);
    let (at, _) =
        Block::new(start, width).rows(rows, row_pitch).planes(planes, plane_pitch).cursor().unwrap();
    (at, (0..rows * planes).map(|row| start + row / rows * plane_pitch + row % rows * row_pitch).collect())
}

/// Scalars, thin rows, and rows on either side of each threshold for gathering and unpacking.
fn shape(rng: &mut Rng) -> [usize; 3] {
    match rng.u8(..8) {
        0..3 => [rng.usize(1..=16), 1, 1],
        3..5 => [rng.usize(1..=24), rng.usize(1..200), rng.usize(1..5)],
        5..7 => [rng.usize(4000..4200), rng.usize(1..8), rng.usize(1..4)],
        _ => [rng.usize(30_000..40_000), rng.usize(1..4), rng.usize(1..3)],
    }
}

/// Each end has a region that is only read, one that the peer puts to, and one that it gets into.
#[test]
fn random_puts_and_gets_of_blocks_in_both_directions_match_a_model() {
    const LEN: usize = 256 << 10;
    const SOURCE: u64 = 0;
    const PUT_TO: u64 = 1;
    const GOT: u64 = 2;
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let mut ends = pair(Weather::random(rng), rng);
        let mut model = [(); 2].map(|()| [(); 3].map(|()| random_bytes(LEN, rng)));
        for (end, regions) in ends.iter_mut().zip(&model) {
            regions.iter().for_each(|bytes| _ = end.region(bytes.clone()));
        }
        for _ in 0..3 {
            // Nothing but a flush orders gets, so each end makes one between two flushes.
            let mut may_get = [true; 2];
            for _ in 0..20 {
                let (me, shape @ [width, ..]) = (rng.usize(..2), shape(rng));
                let (end, len) = (&mut ends[me], shape.iter().product());
                let ((from, read), (to, written)) = (place(shape, LEN, rng), place(shape, LEN, rng));
                let (reads, writes, region) = if rng.u8(..4) == 0 && std::mem::take(&mut may_get[me]) {
                    end.submit(Step::Get { from: target(SOURCE, from), into: end.extent(GOT, to, len) });
                    (1 - me, me, GOT)
                } else {
                    end.put(end.extent(SOURCE, from, len), target(PUT_TO, to));
                    end.submit(Step::Fence(Across::AllDomains));
                    (me, 1 - me, PUT_TO)
                };
                for (from, to) in read.into_iter().zip(written) {
                    let row = model[reads][SOURCE as usize][from..][..width].to_vec();
                    model[writes][region as usize][to..][..width].copy_from_slice(&row);
                }
                (0..rng.u8(..4)).for_each(|_| _ = ends[rng.usize(..2)].serve().unwrap());
            }
            flush(&mut ends);
            for (end, regions) in ends.iter().zip(&model) {
                let is_right = regions.iter().zip(0..).all(|(bytes, region)| end.contents(region) == *bytes);
                assert!(is_right, "seed {seed}");
            }
        }
    }
}

#[test]
fn a_transfer_of_several_frames_arrives_whole_around_control_messages() {
    let rng = &mut Rng::with_seed(1);
    let (mut ends, bytes) = (pair(CALM, rng), random_bytes(2 * MAX_PAYLOAD + 3, rng));
    let [source, got] = [bytes.clone(), vec![0; bytes.len()]].map(|bytes| ends[0].region(bytes));
    let copy = ends[1].region(vec![0; bytes.len()]);
    ends[0].put(ends[0].extent(source, START, bytes.len()), target(copy, START));
    let messages = [0, 1, 100_000].map(|len| random_bytes(len, rng));
    for message in &messages {
        ends[0].serve().unwrap();
        ends[0].link.send_control(message);
    }
    flush(&mut ends);
    ends[0].submit(Step::Get { from: target(copy, START), into: ends[0].extent(got, START, bytes.len()) });
    flush(&mut ends);
    assert!(ends[0].contents(got) == bytes);
    assert!(std::iter::from_fn(|| ends[1].link.next_control()).eq(messages));
}

#[test]
fn a_signal_follows_its_data_and_a_scalar_never_tears() {
    let mut ends = pair(BYTE_BY_BYTE, &mut Rng::with_seed(2));
    let source = ends[0].region(vec![0xff; 40]);
    let [scalar, data, signal] = [8, 40, 8].map(|len| ends[1].region(vec![0; len]));
    ends[0].put(ends[0].extent(source, START, 8), target(scalar, START));
    ends[0].put(ends[0].extent(source, START, 40), target(data, START));
    ends[0].change(signal, 0, Update::Set(1), None);
    run_until(&mut ends, |[_, end]| {
        assert!(matches!(end.words(scalar)[..], [0 | u64::MAX]));
        end.words(signal) == [1]
    });
    assert_eq!(ends[1].contents(data), [0xff; 40]);
}

#[test]
fn a_source_is_free_after_a_local_flush_and_the_data_there_after_a_remote_one() {
    for (seed, len) in (0..).zip([8, 4096, 4097, 300_000]) {
        let rng = &mut Rng::with_seed(seed);
        let (mut ends, bytes) = (pair(Weather::random(rng), rng), random_bytes(len, rng));
        let (source, copy) = (ends[0].region(bytes.clone()), ends[1].region(vec![0; len]));
        ends[0].put(ends[0].extent(source, START, len), target(copy, START));
        ends[0].request_flush(Completion::Local);
        run_until(&mut ends, |[end, _]| end.has_reached(Completion::Local));
        ends[0].window(source).write(&vec![0; len]);
        assert!(!ends[0].has_reached(Completion::Remote));
        flush(&mut ends);
        assert!(ends[1].contents(copy) == bytes, "{len} bytes");
    }
}

#[test]
fn each_atomic_fetches_what_the_one_before_it_left() {
    use Atomic::{Add, And, CompareSwap, Fetch, Or, Swap, Xor};
    let swap_if = |expected| CompareSwap { expected, new: 5 };
    let atomics = [Swap(u32::MAX), Add(13), Or(3), And(6), Xor(1), swap_if(8), swap_if(7), Fetch];
    let mut ends = pair(BYTE_BY_BYTE, &mut Rng::with_seed(3));
    let (fetched, word) = (ends[0].region(vec![0; 8 * 9]), ends[1].region(vec![0; 8]));
    for (index, atomic) in atomics.into_iter().enumerate() {
        ends[0].change(word, 0, atomic, Some(ends[0].extent(fetched, Cursor::dense(8 * index), 4)));
        ends[0].submit(Step::Fence(Across::AllDomains));
    }
    ends[0].change(word, 0, Add(1_u64 << 40), Some(ends[0].extent(fetched, Cursor::dense(8 * 8), 8)));
    flush(&mut ends);
    assert_eq!(ends[0].words(fetched), [0, u32::MAX.into(), 12, 15, 6, 7, 7, 5, 5]);
    assert_eq!(ends[1].words(word), [(1 << 40) + 5]);
}

/// Gets and fetches need replies, which must flow while neither end may send another request.
#[test]
fn both_ends_may_run_out_of_credit_at_once() {
    const COUNT: usize = 2 * CREDIT as usize;
    for seed in 0..4 {
        let rng = &mut Rng::with_seed(seed);
        let mut ends = pair(Weather::random(rng), rng);
        for end in &mut ends {
            let [counter, source, fetched, got] = [(0, 8), (7, 64), (0, 8 * COUNT), (0, 64 * COUNT)]
                .map(|(byte, len)| end.region(vec![byte; len]));
            for index in 0..COUNT {
                let old = end.extent(fetched, Cursor::dense(8 * index), 8);
                end.change(counter, 0, Atomic::Add(1_u64), Some(old));
                let into = end.extent(got, Cursor::dense(64 * index), 64);
                end.submit(Step::Get { from: target(source, START), into });
            }
            // It takes on all that it has credit for before it reads anything.
            end.link.transmit(&mut end.staging).unwrap();
            assert!(end.link.initiator().has_backlog());
        }
        flush(&mut ends);
        for end in &ends {
            let mut fetched = end.words(2);
            fetched.sort_unstable();
            assert!(
                fetched.into_iter().eq(0..COUNT as u64) && end.contents(3) == [7; 64 * COUNT],
                "seed {seed}"
            );
        }
        run_until(&mut ends, |ends| ends.iter().all(|end| end.link.is_quiet()));
    }
}

#[test]
fn a_peer_that_does_not_read_bounds_what_is_copied_for_it() {
    let [mut end, _] = pair(CALM, &mut Rng::with_seed(4));
    let (bytes, mut taken) = (vec![1; 10_000], 0);
    for _ in 0..1000 {
        taken += end.link.put_bytes(FlowId::SHARED, &bytes, &target(0, START), &mut end.staging);
        end.serve().unwrap();
    }
    assert!((CALM.capacity..512 << 10).contains(&taken), "{taken}");
}
