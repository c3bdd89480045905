//! The fuzz target for frames: a real link, with real regions, whose peer says anything.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::sync::Arc;

use super::frame::Frame;
use super::{FlowId, Link, Operation, Reach, Step, Target};
use crate::base::atomic::{Change, Verb};
use crate::fuzzing::{Guarded, Input, Script};
use crate::gpu::Staging;
use crate::memory::{Accumulation, Cursor, Extent, Pattern, Registry};
use crate::transport::{AnyPipe, Broken, RemoteAddress};
use crate::{Transport, Update};

/// The second is long enough for a payload to be read straight into it.
const LENS: [usize; 2] = [256, 5000];

/// The bytes that this end's own get asks for.
const AWAITED: usize = 24;

/// Whatever arrives: nothing outside a region is read or written, and how the stream is cut changes nothing.
pub fn frames(input: &[u8]) -> bool {
    let input = &mut Input(input);
    let (transport, fragment) = (input.pick(&[Transport::Shm, Transport::Tcp]), 1 + input.below(100));
    let mut stream = Vec::new();
    while !input.is_empty() && stream.len() < 16 << 10 {
        let mut bytes = frame(input);
        input.damage(&mut bytes, 16);
        stream.append(&mut bytes);
    }
    let [whole, cut, with_other_guards] = [(usize::MAX, 0xa5), (fragment, 0xa5), (fragment, 0x5a)]
        .map(|(fragment, guard)| serve(&stream, &Script::new(transport, fragment), guard));
    assert!(cut == with_other_guards, "a read has left its region");
    assert_eq!((&whole.ending, &whole.memory, &whole.messages), (&cut.ending, &cut.memory, &cut.messages));
    whole.ending.is_ok()
}

/// A control message as it travels.
pub(crate) fn framed_message(message: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    Frame::Control { len: message.len() }.encode(&mut bytes);
    [&bytes, message].concat()
}

fn cursor(input: &mut Input<'_>, edge: usize) -> Cursor {
    let start = input.size(edge);
    if input.one_in(2) {
        return Cursor::dense(start);
    }
    let [position, width, rows, row_pitch, plane_pitch] = [(); 5].map(|()| input.size(edge));
    let [width, rows] = [width, rows].map(|count| NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN));
    Cursor { start, position, pattern: Some(Pattern { width, rows, row_pitch, plane_pitch }) }
}

fn group_of_puts(input: &mut Input<'_>, region: u64, edge: usize) -> Vec<u8> {
    let (mut list, mut payloads, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..input.below(4) {
        let (offset, len) = (input.size(edge / 2), input.size(edge / 2));
        list.extend([region, offset as u64, len as u64].into_iter().flat_map(u64::to_le_bytes));
        payloads.resize(payloads.len() + len.min(edge), input.byte());
    }
    Frame::Puts { len: list.len() }.encode(&mut bytes);
    [bytes, list, payloads].concat()
}

/// One frame, with whatever follows it.
fn frame(input: &mut Input<'_>) -> Vec<u8> {
    let region = if input.one_in(32) { input.word() } else { input.below(LENS.len()) as u64 };
    let edge = LENS[region as usize % LENS.len()];
    let len = input.size(edge);
    let frame = match input.below(32) {
        8 => return group_of_puts(input, region, edge),
        ..8 => Frame::Put { region, at: cursor(input, edge), len },
        9..12 => match Accumulation::numbered(input.pick(&[0x48, 0x92, 0x5b, 0])) {
            Some(accumulation) if input.one_in(4) => {
                Frame::Accumulate { region, at: cursor(input, edge), len, accumulation }
            }
            Some(accumulation) => Frame::Accumulate {
                region,
                at: Cursor::dense(input.size(edge) & !7),
                len: len & !7,
                accumulation,
            },
            None => Frame::Message { len },
        },
        12..18 => {
            let into = RemoteAddress::from_words([0, 0]).filter(|_| input.one_in(16));
            Frame::Get { region, at: cursor(input, edge), len, into }
        }
        18..24 => {
            let verb = Verb::numbered(input.byte() % 8).unwrap_or(Verb::Add);
            let change = Change { verb, len: input.pick(&[4, 8]), operand: input.word(), expected: 0 };
            let offset = if input.one_in(8) { len } else { len & !7 };
            Frame::Change { region, offset, change, fetches: input.one_in(2) }
        }
        24 => Frame::Fence,
        25 => Frame::AckRequest,
        26 | 27 => Frame::Reply { len },
        28 => Frame::Fetched { len },
        29 => Frame::Ack { requests: len as u64 },
        _ => Frame::Control { len },
    };
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    if let Frame::Put { len, .. }
    | Frame::Accumulate { len, .. }
    | Frame::Reply { len }
    | Frame::Fetched { len }
    | Frame::Control { len }
    | Frame::Message { len } = frame
    {
        let first = input.byte();
        bytes.extend((first..=u8::MAX).chain(0..first).cycle().take(len.min(2 * edge)));
    }
    bytes
}

#[derive(PartialEq)]
struct Outcome {
    ending: Result<(), Broken>,
    memory: [Vec<u8>; 4],
    messages: Vec<Vec<u8>>,
    sent: Vec<u8>,
}

fn serve(stream: &[u8], peer: &Script, guard: u8) -> Outcome {
    let memory = [LENS[0], LENS[1], AWAITED, 8].map(|len| Guarded::new(len, guard));
    let [exposed @ .., got, fetched] = &memory;
    let (mut link, mut regions) = (Link::new(AnyPipe::new(peer.clone())), Registry::new());
    let staging = &mut Staging::default();
    exposed.iter().for_each(|memory| _ = regions.insert(Arc::clone(&memory.storage)));

    // Requests of its own, so that replies have somewhere to go.
    let all = |memory: &Guarded| Extent::front_of(&memory.storage, usize::MAX);
    let from =
        Target { region: 0, on_gpu: false, at: Cursor::dense(0), reach: Reach::Relay, accumulation: None };
    let change = Update::Add(1).into();
    link.submit(FlowId::SHARED, Cow::Owned(Operation::Other(Step::Get { from, into: all(got) })), staging);
    let fetch = Step::Change { region: 0, offset: 0, change, fetch_into: Some(all(fetched)) };
    link.submit(FlowId::SHARED, Cow::Owned(Operation::Other(fetch)), staging);
    link.transmit(staging).unwrap();

    peer.say(stream);
    let mut ending = Ok(());
    while let unread @ 1.. = peer.unread()
        && ending.is_ok()
    {
        ending = link.receive(&regions, staging).and_then(|_| link.transmit(staging)).map(drop);
        assert!(peer.unread() < unread, "the link has stopped reading");
    }
    let messages = std::iter::from_fn(|| link.next_control()).collect();
    Outcome { ending, memory: memory.each_ref().map(Guarded::contents), messages, sent: peer.sent() }
}
