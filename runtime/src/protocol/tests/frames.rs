//! Frames as bytes, and bytes that a sound peer would never send.

use std::num::NonZeroUsize;

use fastrand::Rng;

use super::{CALM, End, pair, random_bytes, target};
use crate::base::atomic::{Change, Verb};
use crate::memory::{Cursor, Pattern};
use crate::protocol::frame::{Frame, MAX_FRAME, MAX_GET, MAX_PAYLOAD};
use crate::protocol::{CREDIT, Step};
use crate::transport::Broken;
use crate::transport::RemoteAddress;
use crate::{Atomic, Update};

const LEN: usize = 256;

fn encoded(frame: Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    bytes
}

fn rows(start: usize, position: usize, [width, rows, row_pitch, plane_pitch]: [usize; 4]) -> Cursor {
    let [width, rows] = [width, rows].map(|count| NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN));
    Cursor { start, position, pattern: Some(Pattern { width, rows, row_pitch, plane_pitch }) }
}

/// Mostly small enough to fit a region, and otherwise where sums and products overflow.
fn size(rng: &mut Rng) -> usize {
    match rng.u8(..16) {
        0 => usize::MAX - rng.usize(..LEN),
        1 => 1 << rng.u32(..usize::BITS),
        2..5 => rng.usize(..LEN),
        _ => rng.usize(..9),
    }
}

fn random_frame(rng: &mut Rng) -> Frame {
    let (region, len, start) = (size(rng) as u64 / 8, size(rng).min(MAX_PAYLOAD), size(rng));
    let at =
        if rng.bool() { Cursor::dense(start) } else { rows(start, size(rng), [(); 4].map(|()| size(rng))) };
    match rng.u8(..16) {
        0..4 => Frame::Put { region, at, len },
        4..7 => Frame::Get { region, at, len, into: None },
        7 => {
            Frame::Get { region, at, len, into: RemoteAddress::from_words([rng.u64(..), rng.u32(..).into()]) }
        }
        8..10 => {
            let verb = Verb::numbered(rng.u8(1..=7)).unwrap();
            let expected = if verb == Verb::CompareSwap { rng.u64(..) } else { 0 };
            let change = Change { verb, len: 4 << rng.u8(..2), operand: rng.u64(..), expected };
            Frame::Change { region, offset: start, change, fetches: rng.bool() }
        }
        10 => Frame::Fence,
        11 => Frame::AckRequest,
        12 => Frame::Reply { len },
        13 => Frame::Fetched { len },
        14 => Frame::Ack { requests: size(rng) as u64 },
        _ => Frame::Control { len },
    }
}

/// The length of the body or payload that follows the frame.
fn tail_len(frame: Frame) -> usize {
    match frame {
        Frame::Put { len, .. } | Frame::Reply { len } | Frame::Fetched { len } | Frame::Control { len } => {
            len
        }
        _ => 0,
    }
}

/// An end with one region, number 0, that awaits a reply and a fetched value, each of 8 bytes.
fn victim(rng: &mut Rng) -> End {
    let [mut end, _] = pair(CALM, rng);
    let region = end.region(vec![0; LEN]);
    let into = end.extent(region, Cursor::dense(0), 8);
    end.submit(Step::Get { from: target(0, Cursor::dense(0)), into: into.clone() });
    end.change(0, 0, Atomic::Add(1_u64), Some(into));
    end.serve().unwrap();
    end
}

fn swallow(end: &mut End) -> Result<(), Broken> {
    while !end.incoming.lock().is_empty() {
        end.serve()?;
    }
    Ok(())
}

#[test]
fn a_frame_is_parsed_as_it_was_written_and_not_before_it_is_all_there() {
    let rng = &mut Rng::with_seed(0);
    for _ in 0..5000 {
        let frame = random_frame(rng);
        let (head, tail) = (encoded(frame), random_bytes(tail_len(frame), rng));
        let (bytes, body) =
            ([&head, &tail[..]].concat(), if let Frame::Control { .. } = frame { &tail[..] } else { &[] });
        assert!(head.len() <= MAX_FRAME);
        assert_eq!(Frame::parse(&bytes), Ok(Some((frame, head.len() + body.len(), body))));
        for len in (0..head.len()).chain([head.len() + body.len() - 1]) {
            assert_eq!(Frame::parse(&bytes[..len]), Ok(None), "{len} bytes of {frame:?}");
        }
    }
}

#[test]
fn a_bad_frame_is_refused_with_no_access_and_no_large_allocation() {
    const HUGE: usize = usize::MAX;
    let put = |region, at, len| encoded(Frame::Put { region, at, len });
    let get = |region, at, len| encoded(Frame::Get { region, at, len, into: None });
    let add = |region, offset| {
        encoded(Frame::Change { region, offset, change: Update::Add(1).into(), fetches: true })
    };
    let patched = |mut bytes: Vec<u8>, at: usize, byte| {
        bytes[at] = byte;
        bytes
    };
    let (start, absent) = (Cursor::dense(0), "do not exist");
    let mut cases = vec![
        (put(0, start, MAX_PAYLOAD + 1), "over the limit"),
        (put(0, start, HUGE), "over the limit"),
        (get(0, rows(0, 0, [1, 1, 0, 0]), MAX_GET + 1), "over the limit"),
        (encoded(Frame::Control { len: HUGE }), "over the limit"),
        (get(0, start, 0), "a get is empty"),
        (
            encoded(Frame::Get { region: 0, at: start, len: 8, into: RemoteAddress::from_words([0, 0]) }),
            "RDMA",
        ),
        (add(1, 0), absent),
        (add(0, LEN), absent),
        (add(0, HUGE - 7), absent),
        (add(0, 4), "not aligned"),
        (patched(add(0, 0), 2, 99), "no atomic 99"),
        (patched(add(0, 0), 4, 16), "of 16 bytes"),
        (patched(put(0, rows(0, 0, [1, 1, 0, 0]), 8), 40, 0), "no width"),
        (patched(encoded(Frame::AckRequest), 0, 0), "no frame of kind 0"),
        (encoded(Frame::Reply { len: 9 }), "no get awaits"),
        (encoded(Frame::Fetched { len: 4 }), "no atomic awaits"),
        (encoded(Frame::Ack { requests: 3 }), "3 of 2 requests"),
    ];
    for (region, at, len) in [
        (1, start, 8),
        (u64::MAX, start, 8),
        (0, start, LEN + 1),
        (0, start, MAX_PAYLOAD),
        (0, Cursor::dense(LEN - 7), 8),
        (0, Cursor::dense(HUGE - 3), 8),
        (0, rows(0, 0, [8, 2, LEN - 7, 0]), 16),
        (0, rows(0, 0, [1, 3, HUGE / 2 + 1, 0]), 3),
        (0, rows(0, 0, [1, 1, 0, HUGE / 2 + 1]), 3),
        (0, rows(8, 0, [1, 2, HUGE - 7, 0]), 2),
        (0, rows(0, HUGE, [1, 1, 0, 0]), 2),
        (0, rows(0, 0, [HUGE, 1, 0, 0]), 8),
    ] {
        cases.extend([(put(region, at, len), absent), (get(region, at, len), absent)]);
    }
    for (bytes, complaint) in cases {
        let (mut end, mut outcome) = (victim(&mut Rng::with_seed(0)), Ok(()));
        end.incoming.lock().extend([&bytes[..], &[0xff; 2 * LEN]].concat());
        let allocated = allocation_counter::measure(|| outcome = swallow(&mut end));
        assert!(
            outcome.as_ref().is_err_and(|broken| broken.to_string().contains(complaint)),
            "{bytes:?}: {outcome:?}"
        );
        assert!(allocated.bytes_max < 4096, "{bytes:?}: {allocated:?}");
        assert_eq!(end.contents(0), [0; LEN], "{bytes:?}");
    }
}

#[test]
fn a_length_that_is_only_announced_takes_no_memory() {
    let everywhere = rows(0, 0, [LEN, 1, 0, 0]);
    let endless_get = Frame::Get { region: 0, at: everywhere, len: MAX_GET, into: None };
    for (frame, limit) in [(Frame::Control { len: MAX_PAYLOAD }, 4096), (endless_get, 2 << 20)] {
        let mut end = victim(&mut Rng::with_seed(0));
        end.incoming.lock().extend(encoded(frame));
        let allocated = allocation_counter::measure(|| (0..100).for_each(|_| _ = end.serve().unwrap()));
        assert!(end.incoming.lock().is_empty() && allocated.bytes_max < limit, "{frame:?}: {allocated:?}");
    }
}

#[test]
fn requests_beyond_the_credit_are_refused() {
    let mut end = victim(&mut Rng::with_seed(0));
    // Its reply is never read, so neither it nor any later request is acknowledged.
    let endless_get = Frame::Get { region: 0, at: rows(0, 0, [LEN, 1, 0, 0]), len: MAX_GET, into: None };
    let add = encoded(Frame::Change { region: 0, offset: 8, change: Update::Add(1).into(), fetches: false });
    end.incoming.lock().extend([encoded(endless_get), add.repeat(CREDIT as usize)].concat());
    assert!(swallow(&mut end).is_err_and(|broken| broken.to_string().contains("unacknowledged")));
    assert_eq!(end.words(0)[1], CREDIT - 1);
}

/// Pure noise seldom gets past the first header, so most of this is frames with a few bytes damaged.
#[test]
fn no_bytes_make_a_link_panic() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..20_000 {
        let rng = &mut Rng::with_seed(seed);
        let mut end = victim(rng);
        for _ in 0..8 {
            let frame = random_frame(rng);
            let mut bytes = [encoded(frame), random_bytes(tail_len(frame).min(4 * LEN), rng)].concat();
            let len = bytes.len();
            match rng.u8(..16) {
                0 => rng.fill(&mut bytes),
                1..4 => bytes[rng.usize(..len)] = rng.u8(..),
                _ => {}
            }
            assert!(!matches!(Frame::parse(&bytes), Ok(Some((_, parsed, _))) if parsed > len), "seed {seed}");
            end.incoming.lock().extend(bytes);
            if swallow(&mut end).is_err() {
                refused += 1;
                break;
            }
            accepted += 1;
        }
    }
    assert!(accepted > 10_000 && refused > 10_000, "{accepted} accepted, {refused} refused");
}
