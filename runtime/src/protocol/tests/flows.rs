//! Queues take fair turns on a link.

use std::borrow::Cow;

use fastrand::Rng;

use super::{CALM, End, Weather, pair, run_until, target};
use crate::Transport;
use crate::memory::Cursor;
use crate::protocol::frame::MAX_PAYLOAD;
use crate::protocol::{Completion, FlowId, Operation, Step};

fn put(end: &mut End, flow: FlowId, region: u64, len: usize) -> u64 {
    let start = Cursor::dense(0);
    let put = Operation::Bytes { from: end.extent(region, start, len), to: target(region, start) };
    end.link.submit(flow, Cow::Owned(put), &end.staging)
}

fn complete(ends: &mut [End; 2], operation: u64) {
    ends[0].link.request_flush(operation, Completion::Remote);
    run_until(ends, |[end, _]| end.link.initiator().has_reached(operation, Completion::Remote));
}

#[test]
fn a_short_put_and_its_flush_do_not_wait_for_the_long_put_of_another_flow() {
    const LONG: usize = 8 * MAX_PAYLOAD;
    let mut ends = pair(CALM, &mut Rng::with_seed(1));
    let [long, short] =
        [LONG, 8].map(|len| (ends[0].region(vec![0xff; len]), ends[1].region(vec![0; len])).0);
    let long_put = put(&mut ends[0], FlowId::SHARED, long, LONG);
    ends[0].link.request_flush(long_put, Completion::Remote);
    ends[0].serve().unwrap();
    let short_put = put(&mut ends[0], FlowId::OTHER, short, 8);
    let both = ends[0].link.initiator().submitted();

    complete(&mut ends, short_put);
    assert_eq!(ends[1].words(short), [u64::MAX]);
    assert_eq!(ends[1].words(long).last(), Some(&0));
    let completed = ends[0].link.initiator().completed();
    assert_eq!([short_put, long_put, both].map(|put| completed.covers(put)), [true, false, false]);

    complete(&mut ends, both);
    assert!(!ends[1].words(long).contains(&0));
}

#[test]
fn a_short_put_and_its_flush_wait_for_few_of_the_gets_of_another_flow() {
    const GETS: usize = 64;
    let mut ends = pair(CALM, &mut Rng::with_seed(3));
    let [source, short] =
        [MAX_PAYLOAD, 8].map(|len| (ends[0].region(vec![0; len]), ends[1].region(vec![1; len])).1);
    let landings = Vec::from_iter((0..GETS).map(|_| ends[0].region(vec![0; MAX_PAYLOAD])));
    for &landing in &landings {
        let into = ends[0].extent(landing, Cursor::dense(0), MAX_PAYLOAD);
        ends[0].submit(Step::Get { from: target(source, Cursor::dense(0)), into });
    }
    ends[0].serve().unwrap();
    let short_put = put(&mut ends[0], FlowId::OTHER, short, 8);
    complete(&mut ends, short_put);
    let has_landed = |&&landing: &&u64| ends[0].contents(landing)[0] == 1;
    assert!(landings.iter().filter(has_landed).count() < GETS / 2);
}

#[test]
fn a_flow_whose_backlog_is_full_leaves_room_for_others_and_has_its_own_once_that_is_empty() {
    const LEN: usize = 16 << 10;
    let mut ends = pair(CALM, &mut Rng::with_seed(2));
    let region = (ends[0].region(vec![1; LEN]), ends[1].region(vec![0; LEN])).0;
    while ends[0].link.initiator().has_room(FlowId::OTHER) {
        put(&mut ends[0], FlowId::OTHER, region, LEN);
    }
    assert!(ends[0].link.initiator().has_room(FlowId::SHARED));
    run_until(&mut ends, |[end, _]| end.link.initiator().has_room(FlowId::OTHER));
    assert!(!ends[0].link.initiator().has_backlog());
}

#[test]
fn on_a_socket_only_a_long_put_that_follows_a_flush_asks_for_its_acknowledgement() {
    const LEN: usize = 100 << 10;
    let mut ends = pair(Weather { transport: Transport::Tcp, ..CALM }, &mut Rng::with_seed(1));
    let (region, _) = (ends[0].region(vec![1; LEN]), ends[1].region(vec![0; LEN]));
    let asks = |ends: &mut [End; 2]| {
        let put = put(&mut ends[0], FlowId::SHARED, region, LEN);
        ends[0].link.dispatch(false, &mut ends[0].staging).unwrap();
        (put, ends[0].link.initiator().has_asked_for_all())
    };
    let (first, is_asked) = asks(&mut ends);
    assert!(!is_asked);
    complete(&mut ends, first);
    assert!(asks(&mut ends).1);
    run_until(&mut ends, |[end, _]| end.link.outbox.is_empty());
    assert!(!asks(&mut ends).1);
}
