//! The two forms in which a collective call takes data, behind one face.

use persica::{Input, Output, Region};

use crate::cases::support::{KIB, assert_holds, assert_same, read};
use crate::harness::{Outcome, Rank};

/// Either side of each switch of protocol: what shares a line with its flag, what fits a slot, a scattered
/// broadcast, and more parts than are granted at once.
pub fn lens(rank: &Rank) -> &'static [usize] {
    rank.scaled(
        &[0, 1, 56, 57, 257, 8 * KIB, 8 * KIB + 1, 65 * KIB + 3, 128 * KIB, 700 * KIB],
        &[56, 57, 9 * KIB + 3],
    )
}

/// Whether this rank gives spans: in one run all do, and in the other every second rank gives slices.
/// The lab has time only for the second.
pub fn forms(rank: &Rank) -> impl Iterator<Item = bool> + use<> {
    [true, rank.me % 2 == 1].into_iter().skip(rank.scaled(0, 1))
}

/// Bytes that must stay as they are on both sides of the data. They leave it unaligned.
const GUARD: [u8; 3] = [0xa5; 3];

pub struct Buffer {
    bytes: Vec<u8>,
    region: Option<Region>,
}

impl Buffer {
    pub fn new(rank: &Rank, is_span: bool, data: &[u8]) -> Outcome<Self> {
        let bytes = [&GUARD, data, &GUARD].concat();
        let region = is_span.then(|| rank.region(rank.job(), bytes.len())).transpose()?;
        region.iter().try_for_each(|region| region.write(0, &bytes))?;
        Ok(Self { bytes, region })
    }

    pub fn blank(rank: &Rank, is_span: bool, len: usize) -> Outcome<Self> {
        Self::new(rank, is_span, &vec![0xee; len])
    }

    fn range(&self) -> std::ops::Range<usize> {
        GUARD.len()..self.bytes.len() - GUARD.len()
    }

    pub fn input(&self) -> Input<'_> {
        let range = self.range();
        self.region.as_ref().map_or(self.bytes[range.clone()].into(), |region| region.span(range).into())
    }

    pub fn output(&mut self) -> Output<'_> {
        let range = self.range();
        match &self.region {
            Some(region) => region.span(range).into(),
            None => (&mut self.bytes[range]).into(),
        }
    }

    pub fn data(&self) -> Outcome<Vec<u8>> {
        let range = self.range();
        self.region
            .as_ref()
            .map_or(Ok(self.bytes[range.clone()].to_vec()), |region| read(region, range.start, range.len()))
    }

    #[track_caller]
    pub fn assert_holds(&self, data: &[u8]) {
        let expected = [&GUARD, data, &GUARD].concat();
        match &self.region {
            Some(region) => assert_holds(region, 0, &expected),
            None => assert_same(&self.bytes, &expected),
        }
    }
}
