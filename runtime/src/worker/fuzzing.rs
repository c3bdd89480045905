//! The fuzz target for control messages: a real worker, two of whose peers say anything.

use std::time::Instant;

use super::Worker;
use crate::base::twin::Tag;
use crate::bootstrap::fuzzing::directory;
use crate::control::machine::Message;
use crate::control::message::ControlMessage;
use crate::fuzzing::{Guarded, Input, Script};
use crate::protocol::fuzzing::framed_message;
use crate::transport::AnyPipe;
use crate::{Settings, Transport};

const RANKS: usize = 5;

/// Whatever peers say between this rank's own calls: the worker comes to rest, no control message changes a region,
/// and a region can be freed once the peers are cut off.
pub fn notes(input: &[u8]) -> bool {
    let input = &mut Input(input);
    let mut worker =
        Worker::new(&directory(RANKS), &Settings::default(), Tag::fresh(), Default::default()).unwrap();
    let memory = Guarded::new(64, 0xa5);
    let region = worker.add_region(&memory.storage).unwrap();
    let peers = [(1, Transport::Shm), (2, Transport::Tcp)].map(|(rank, transport)| {
        let peer = Script::new(transport, usize::MAX);
        worker.connect(rank, Ok(AnyPipe::new(peer.clone())));
        peer.say(&framed_message(&ControlMessage::Membership(Message::Heartbeat).encode()));
        (rank, peer)
    });
    let (mut imports, now) = (Vec::new(), Instant::now());
    while !input.is_empty() {
        let (rank, peer) = &peers[input.below(peers.len())];
        match input.below(16) {
            ..10 => peer.say(&framed_message(&message(input))),
            10 => peer.say(&framed_message(input.some_bytes(256))),
            11 | 12 => imports.extend(worker.attach(*rank, input.below(2) as u64).map(|(id, _)| id)),
            13 => imports.iter().for_each(|&id| drop(worker.take_answer(id, 0))),
            14 => imports.pop().into_iter().for_each(|id| worker.detach(id)),
            _ => worker.retire(region),
        }
        // No socket reports what has arrived.
        assert!((0..100).any(|_| !worker.run(now, false, true)), "the worker never comes to rest");
    }
    let were_accepted = peers.iter().all(|&(rank, _)| worker.error_for(rank).is_none());
    assert_eq!(memory.contents(), [0; 64]);
    let is_freed = memory.release();
    drop(worker.dismantle());
    worker.retire(region);
    assert!(worker.reclaim(region).is_some(), "a rank that was cut off still holds a region");
    assert!(is_freed(), "a message has made host memory leak");
    were_accepted
}

/// Postcard writes small numbers as single bytes, so a run of them is often a control message.
fn message(input: &mut Input<'_>) -> Vec<u8> {
    let mut bytes = match input.byte() % 17 {
        // The state machine's messages are the first kind, and have kinds of their own.
        kind @ 7.. => vec![0, kind - 7],
        kind => vec![kind],
    };
    bytes.extend(input.some_bytes(12).iter().map(|byte| byte % RANKS as u8));
    bytes.extend([0; 32]);
    input.damage(&mut bytes, 8);
    bytes
}
