//! Every collective call beside what it must give, for any way of making it.

use persica::{Collective, Element, Operator, Reduction, Region, bf16, f16};
use zerocopy::IntoBytes;

use crate::cases::support::{assert_holds, payload};
use crate::harness::{Outcome, Rank};

/// Bytes that must stay as they are around the output, which they leave aligned to no more than its elements.
const GUARD: [u8; 8] = [0xa5; 8];

pub type Make<'a> = &'a dyn Fn(Collective<'_>) -> Outcome;

/// One rank's input and output, in the path's kind of memory.
pub struct Trial<'a> {
    rank: &'a Rank,
    from: Region,
    into: Region,
    make: Make<'a>,
}

type Buffers<'a> = (persica::Span<'a>, persica::Span<'a>);

impl<'a> Trial<'a> {
    /// With room for parts of `len` bytes.
    pub fn new(rank: &'a Rank, len: usize, make: Make<'a>) -> Outcome<Self> {
        let region = || rank.region(rank.job(), rank.size * len + 64);
        Ok(Self { rank, from: region()?, into: region()?, make })
    }

    #[track_caller]
    fn check(
        &self,
        input: &[u8],
        expected: &[u8],
        call: impl FnOnce(Buffers<'_>) -> Collective<'_>,
    ) -> Outcome {
        self.check_over(input, &vec![0xee; expected.len()], expected, call)
    }

    #[track_caller]
    fn check_over(
        &self,
        input: &[u8],
        output: &[u8],
        expected: &[u8],
        call: impl FnOnce(Buffers<'_>) -> Collective<'_>,
    ) -> Outcome {
        self.from.write(0, input)?;
        self.into.write(0, &[&GUARD, output, &GUARD].concat())?;
        (self.make)(call((
            self.from.span(..input.len()),
            self.into.span(GUARD.len()..GUARD.len() + output.len()),
        )))?;
        assert_holds(&self.into, 0, &[&GUARD, expected, &GUARD].concat());
        assert_holds(&self.from, 0, input);
        Ok(())
    }

    /// Every kind of call, with parts of up to `len` bytes.
    pub fn every_call(&self, len: usize) -> Outcome {
        (self.make)(Collective::barrier())?;
        self.moves(len)?;
        self.sums(len / 4)
    }

    fn moves(&self, len: usize) -> Outcome {
        let (me, size) = (self.rank.me, self.rank.size);
        let join = |part: &dyn Fn(usize) -> Vec<u8>| Vec::from_iter((0..size).flat_map(part));
        let (root, mine) = (len % size, payload(me, 0, len));
        self.check_over(&[], &mine, &payload(root, 0, len), |(_, data)| Collective::broadcast(root, data))?;
        self.check(&mine, &join(&|rank| payload(rank, 0, len)), |(from, into)| {
            Collective::allgather(from, into)
        })?;
        let (sent, received) = (join(&|to| payload(me, to, len)), join(&|from| payload(from, me, len)));
        self.check(&sent, &received, |(from, into)| Collective::all_to_all(from, into))?;

        // Some are empty, and a pair's two directions differ.
        let between = |from: usize, to: usize| len * ((from + 2 * to + 1) % 4) / 3;
        let lens = Vec::from_iter((0..size).map(|rank| between(rank, 0)));
        let gathered = join(&|rank| payload(rank, 1, lens[rank]));
        self.check(&payload(me, 1, lens[me]), &gathered, |(from, into)| {
            Collective::allgather_varying(from, into, lens)
        })?;
        let (sent, received) = (
            join(&|to| payload(me, to, between(me, to))),
            join(&|from| payload(from, me, between(from, me))),
        );
        let lens = |len: &dyn Fn(usize) -> usize| Vec::from_iter((0..size).map(len));
        self.check(&sent, &received, |(from, into)| {
            Collective::all_to_all_varying(
                from,
                lens(&|to| between(me, to)),
                into,
                lens(&|from| between(from, me)),
            )
        })
    }

    fn sums(&self, count: usize) -> Outcome {
        let (me, size, sum) = (self.rank.me, self.rank.size, Reduction::of::<u32>(Operator::Sum));
        let term = |rank: usize, index: usize| {
            ((rank + 1) as u32).wrapping_mul(0x9e37_79b9).rotate_left(index as u32) ^ index as u32
        };
        let terms = Vec::from_iter((0..size * count).map(|index| term(me, index)));
        let sums = Vec::from_iter(
            (0..size * count).map(|index| (0..size).map(|rank| term(rank, index)).fold(0, u32::wrapping_add)),
        );
        let (terms, sums, len) = (terms.as_bytes(), sums.as_bytes(), 4 * count);
        self.check(&terms[..len], &sums[..len], |(from, into)| Collective::allreduce(from, into, sum))?;
        self.check_over(&[], terms, sums, |(_, data)| Collective::allreduce_in_place(data, sum))?;
        let (root, untouched) = (count % size, vec![0xee; terms.len()]);
        let expected = if me == root { sums } else { &untouched };
        self.check(terms, expected, |(from, into)| Collective::reduce(root, from, into, sum))?;
        self.check(terms, &sums[me * len..][..len], |(from, into)| {
            Collective::reduce_scatter(from, into, sum)
        })?;
        let lens = Vec::from_iter((0..size).map(|rank| 4 * (count * ((rank + 2) % 3) / 2)));
        let (start, total) = (lens[..me].iter().sum::<usize>(), lens.iter().sum());
        self.check(&terms[..total], &sums[start..][..lens[me]], |(from, into)| {
            Collective::reduce_scatter_varying(from, into, lens, sum)
        })
    }

    /// An allreduce of the elements `narrow(value(rank, index))`, which are combined before they are narrowed.
    fn reduce<T: Element + IntoBytes + zerocopy::Immutable, W: Copy>(
        &self,
        operator: Operator,
        value: impl Fn(usize, usize) -> W,
        combine: impl Fn(W, W) -> W,
        narrow: impl Fn(W) -> T,
    ) -> Outcome {
        let elements =
            |of: &dyn Fn(usize) -> W| Vec::from_iter((0..TYPED_COUNT).map(|index| narrow(of(index))));
        let terms = elements(&|index| value(self.rank.me, index));
        let results = elements(&|index| {
            (1..self.rank.size).map(|rank| value(rank, index)).fold(value(0, index), &combine)
        });
        let reduction = Reduction::of::<T>(operator);
        self.check(terms.as_bytes(), results.as_bytes(), |(from, into)| {
            Collective::allreduce(from, into, reduction)
        })
    }

    /// Each length and family of element, with the operators that tell them apart. It needs [`TYPED_LEN`].
    pub fn every_type(&self) -> Outcome {
        let number = |rank: usize, index: usize| ((rank * 37 + index * 11) % 61) as i8 - 30;
        macro_rules! integers {
            ($($type:ty),*) => {$(
                let value = |rank, index| number(rank, index) as $type;
                self.reduce(Operator::Sum, value, <$type>::wrapping_add, |it| it)?;
                self.reduce(Operator::Product, value, <$type>::wrapping_mul, |it| it)?;
                self.reduce(Operator::Min, value, <$type>::min, |it| it)?;
                self.reduce(Operator::Max, value, <$type>::max, |it| it)?;
            )*};
        }
        integers!(i8, u8, i16, u32, i64);
        let bits = |rank, index| number(rank, index) as u16;
        self.reduce(Operator::And, bits, |a, b| a & b, |it| it)?;
        self.reduce(Operator::Or, bits, |a, b| a | b, |it| it)?;
        self.reduce(Operator::Xor, bits, |a, b| a ^ b, |it| it)?;
        let real = |rank, index| f32::from(number(rank, index)) / 4.0;
        self.reduce(Operator::Sum, real, |a, b| a + b, |it| it)?;
        self.reduce(Operator::Min, real, f32::min, |it| it)?;
        self.reduce(Operator::Max, real, f32::max, f64::from)?;
        // Each small term alone would be lost in a sum that is rounded at every step.
        let skewed =
            |large: f32| move |rank: usize, index: usize| if rank == index % 3 { large } else { 1.0 };
        self.reduce(Operator::Sum, skewed(2048.0), |a, b| a + b, f16::from_f32)?;
        self.reduce(Operator::Sum, skewed(256.0), |a, b| a + b, bf16::from_f32)
    }
}

const TYPED_COUNT: usize = 37;
pub const TYPED_LEN: usize = 8 * TYPED_COUNT;
