//! Two links joined by a pipe in memory, which takes and delivers bytes in seeded random fragments.

mod flows;
mod frames;
mod groups;
mod reordering;
mod traffic;

use std::borrow::Cow;
use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;

use super::{Completion, FlowId, Link, Operation, Reach, Step, Target};
use crate::Transport;
use crate::base::atomic::Change;
use crate::gpu::Staging;
use crate::memory::{Cursor, Extent, Registry, Storage};
use crate::transport::{AnyPipe, Broken, Pipe};

type Bytes = Arc<Mutex<VecDeque<u8>>>;

/// How a pipe behaves.
#[derive(Clone, Copy)]
struct Weather {
    /// Links gather wide rows only for TCP.
    transport: Transport,
    capacity: usize,
    longest_fragment: usize,
}

const CALM: Weather = Weather { transport: Transport::Shm, capacity: 1 << 16, longest_fragment: 1 << 16 };
const BYTE_BY_BYTE: Weather = Weather { capacity: 1, longest_fragment: 1, ..CALM };

impl Weather {
    fn random(rng: &mut Rng) -> Self {
        let transport = if rng.bool() { Transport::Tcp } else { Transport::Shm };
        Self { transport, capacity: 1 << rng.u32(6..20), longest_fragment: 1 << rng.u32(6..20) }
    }
}

struct FragmentingPipe {
    outgoing: Bytes,
    incoming: Bytes,
    weather: Weather,
    rng: Rng,
}

impl FragmentingPipe {
    /// Often nothing, and often only a few bytes.
    fn fragment(&mut self) -> usize {
        let longest = self.weather.longest_fragment;
        let limit = [0, longest.min(40), longest, longest][self.rng.usize(..4)];
        self.rng.usize(..=limit)
    }
}

impl Pipe for FragmentingPipe {
    fn transport(&self) -> Transport {
        self.weather.transport
    }

    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
        let free = self.weather.capacity - self.outgoing.lock().len();
        let (room, mut taken) = (self.fragment().min(free), Vec::new());
        for piece in pieces {
            let left = room - taken.len();
            match *piece {
                Piece::Bytes(bytes) => taken.extend_from_slice(&bytes[..left.min(bytes.len())]),
                Piece::Window(window) => window.take(left).append_to(&mut taken),
            }
        }
        self.outgoing.lock().extend(&taken);
        Ok(taken.len())
    }

    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        let (into, mut incoming) = (into.take(self.fragment()), self.incoming.lock());
        let count = into.write(incoming.as_slices().0);
        incoming.drain(..count);
        Ok(count)
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// A rank with no GPU.
struct End {
    link: Link,
    regions: Registry<Storage>,
    staging: Staging,
    incoming: Bytes,
}

fn pair(weather: Weather, rng: &mut Rng) -> [End; 2] {
    pair_with(weather, rng, AnyPipe::new)
}

fn pair_with(weather: Weather, rng: &mut Rng, wrap: impl Fn(FragmentingPipe) -> AnyPipe) -> [End; 2] {
    let [there, back] = [Bytes::default(), Bytes::default()];
    [(&there, &back), (&back, &there)].map(|(outgoing, incoming)| {
        let (outgoing, incoming) = (Arc::clone(outgoing), Arc::clone(incoming));
        let pipe = FragmentingPipe { outgoing, incoming: Arc::clone(&incoming), weather, rng: rng.fork() };
        End { link: Link::new(wrap(pipe)), regions: Registry::new(), staging: Staging::default(), incoming }
    })
}

fn random_bytes(len: usize, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

fn target(region: u64, at: Cursor) -> Target {
    Target { region, on_gpu: false, at, reach: Reach::Relay, accumulation: None }
}

impl End {
    fn region(&mut self, bytes: Vec<u8>) -> u64 {
        self.regions.insert(Arc::new(Storage::vector(bytes)))
    }

    fn window(&self, region: u64) -> Window<'_> {
        self.regions.get(region).unwrap().window().unwrap()
    }

    fn contents(&self, region: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.window(region).append_to(&mut bytes);
        bytes
    }

    fn words(&self, region: u64) -> Vec<u64> {
        self.contents(region).as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
    }

    fn extent(&self, region: u64, at: Cursor, len: usize) -> Extent {
        Extent::new(self.regions.get(region).unwrap(), at, len).unwrap()
    }

    fn put(&mut self, from: Extent, to: Target) {
        self.link.submit(FlowId::SHARED, Cow::Owned(Operation::Bytes { from, to }), &self.staging);
    }

    fn submit(&mut self, step: Step) {
        self.link.submit(FlowId::SHARED, Cow::Owned(Operation::Other(step)), &self.staging);
    }

    fn change(&mut self, region: u64, offset: usize, change: impl Into<Change>, fetch_into: Option<Extent>) {
        self.submit(Step::Change { region, offset, change: change.into(), fetch_into });
    }

    fn request_flush(&mut self, completion: Completion) {
        self.link.request_flush(self.link.initiator().submitted(), completion);
    }

    fn has_reached(&mut self, completion: Completion) -> bool {
        let initiator = self.link.initiator();
        initiator.has_reached(initiator.submitted(), completion)
    }

    /// One turn of the worker.
    fn serve(&mut self) -> Result<bool, Broken> {
        Ok(self.link.receive(&self.regions, &mut self.staging)? | self.link.transmit(&mut self.staging)?)
    }
}

/// Serves both ends in turn, and looks after every turn.
#[track_caller]
fn run_until(ends: &mut [End; 2], mut is_done: impl FnMut(&mut [End; 2]) -> bool) {
    let (mut side, mut idle_turns) = (0, 0);
    while !is_done(ends) {
        idle_turns = if ends[side].serve().unwrap() { 0 } else { idle_turns + 1 };
        assert!(idle_turns < 1000, "the links are stuck");
        side = 1 - side;
    }
}

#[track_caller]
fn flush(ends: &mut [End; 2]) {
    ends.iter_mut().for_each(|end| end.request_flush(Completion::Remote));
    run_until(ends, |ends| ends.iter_mut().all(|end| end.has_reached(Completion::Remote)));
}
