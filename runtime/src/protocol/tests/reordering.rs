//! The protocol assumes no more order than a transport declares.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use fastrand::Rng;
use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;

use super::{CALM, End, FragmentingPipe, pair_with, run_until, target};
use crate::memory::{Cursor, Extent, Storage};
use crate::protocol::{Across, Completion, Reach, Step, Target};
use crate::transport::{
    AnyPipe, Broken, Ordering, Pipe, Release, RemoteAddress, RemoteKey, RemoteRegion, Rma,
};
use crate::{Transport, Update};

const LEN: usize = 64;

/// Lands its writes late and in any order, as a fabric that sprays packets over many routes may.
struct ReorderingFabric {
    frames: FragmentingPipe,
    declared: Ordering,
    memory: Arc<Storage>,
    /// Each with its number and offset, the oldest first.
    in_flight: Vec<(u64, usize, Vec<u8>)>,
    posted: u64,
    rng: Rng,
}

impl Pipe for ReorderingFabric {
    fn transport(&self) -> Transport {
        Transport::Verbs
    }

    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
        self.frames.send(pieces)
    }

    fn poll(&mut self) -> Result<bool, Broken> {
        if !self.in_flight.is_empty() && self.rng.bool() {
            let (_, offset, bytes) = self.in_flight.remove(self.rng.usize(..self.in_flight.len()));
            self.memory.window().unwrap().skip(offset).write(&bytes);
        }
        Ok(false)
    }

    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        self.frames.receive(into)
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn rma(&mut self) -> Option<&mut dyn Rma> {
        Some(self)
    }
}

impl Rma for ReorderingFabric {
    fn ordering(&self) -> Ordering {
        self.declared
    }

    fn write(&mut self, from: &mut Extent, limit: usize, to: RemoteAddress, _: Release) -> usize {
        let mut bytes = Vec::new();
        from.split_front(limit.min(LEN / 4)).window().unwrap().append_to(&mut bytes);
        self.write_bytes(&bytes, to)
    }

    fn write_bytes(&mut self, bytes: &[u8], to: RemoteAddress) -> usize {
        self.posted += 1;
        self.in_flight.push((self.posted, to.to_words()[0] as usize, bytes.into()));
        bytes.len()
    }

    fn signal(&mut self, signal: RemoteAddress, update: Update) -> bool {
        let Update::Set(value) = update else { unreachable!("this fabric takes no adds") };
        self.write_bytes(&value.to_le_bytes(), signal) > 0
    }

    fn is_ready_to_order(&mut self) -> bool {
        true
    }

    fn fence(&mut self) {}

    fn fence_frames(&mut self) {}

    fn flush(&mut self) -> u64 {
        self.posted
    }

    fn posted(&self) -> u64 {
        self.posted
    }

    fn completed(&self) -> u64 {
        self.in_flight.first().map_or(self.posted, |(number, ..)| number - 1)
    }

    fn reap(&mut self) -> Result<(), Broken> {
        self.poll().map(drop)
    }

    fn max_read(&self) -> usize {
        0
    }

    fn export(&self, _: &Storage) -> Option<RemoteKey> {
        None
    }

    fn import(&mut self, _: &RemoteKey, _: usize) -> Result<RemoteRegion, Broken> {
        unreachable!("addresses are offsets in its one region")
    }

    fn read(&mut self, _: RemoteAddress, _: usize, _: &mut Extent) -> usize {
        unreachable!("these tests make no gets")
    }

    fn send_registered(&mut self, _: &Extent) -> usize {
        unreachable!("these tests send no long frames")
    }
}

fn address(offset: usize) -> RemoteAddress {
    RemoteAddress::from_words([offset as u64, 0]).unwrap()
}

fn by_rma(offset: usize) -> Target {
    Target { reach: Reach::Nic(address(0)), ..target(0, Cursor::dense(offset)) }
}

/// End 0 puts `LEN` bytes, and has `announce` set the word after them. Counts the seeds with which the word came first.
fn overtakings(declared: Ordering, announce: fn(&mut End, Extent)) -> usize {
    let overtakes = |&seed: &u64| {
        let memory = Arc::new(Storage::vector(vec![0; LEN + 8]));
        let mut ends = pair_with(CALM, &mut Rng::with_seed(seed), |frames| {
            let (memory, rng) = (Arc::clone(&memory), Rng::with_seed(seed));
            AnyPipe::new(ReorderingFabric { frames, declared, memory, in_flight: Vec::new(), posted: 0, rng })
        });
        let (source, copy) = (ends[0].region(vec![0xff; LEN]), ends[1].regions.insert(memory));
        let word = ends[0].extent(source, Cursor::dense(0), 8);
        ends[0].put(ends[0].extent(source, Cursor::dense(0), LEN), by_rma(0));
        announce(&mut ends[0], word);
        run_until(&mut ends, |[_, end]| end.words(copy)[LEN / 8] != 0);
        let has_overtaken = ends[1].words(copy).contains(&0);
        ends[0].request_flush(Completion::Remote);
        run_until(&mut ends, |[end, _]| end.has_reached(Completion::Remote));
        assert!(!ends[1].words(copy).contains(&0), "a flush has ended early with seed {seed}");
        has_overtaken
    };
    (0..50).filter(overtakes).count()
}

fn assert_follows_the_data(announce: fn(&mut End, Extent)) {
    assert_eq!(overtakings(Ordering { write_after_write: false, frame_after_write: false }, announce), 0);
    let by_false_claim = overtakings(Ordering { write_after_write: true, frame_after_write: true }, announce);
    assert!(by_false_claim > 0, "the fabric has reordered nothing");
}

#[test]
fn a_put_after_a_fence_follows_the_data() {
    assert_follows_the_data(|end, word| {
        end.submit(Step::Fence(Across::AllDomains));
        end.put(word, by_rma(LEN));
    });
}

#[test]
fn a_signal_in_a_frame_follows_the_data() {
    assert_follows_the_data(|end, _| end.change(0, LEN, Update::Set(1), None));
}

#[test]
fn a_signal_by_the_nic_follows_the_data() {
    assert_follows_the_data(|end, _| {
        end.submit(Step::NicSignal { region: 0, offset: LEN, update: Update::Set(1), signal: address(LEN) });
    });
}
