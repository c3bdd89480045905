//! Allreduce: its results, and that they are the same bits everywhere.

use std::fmt::Debug;

use persica::{Element, Operator, Reduction, Team};

use super::buffers::{Buffer, forms, lens};
use super::{RANK_COUNTS, further_paths, plain_paths};
use crate::case;
use crate::cases::support::{KIB, assert_same, payload};
use crate::harness::{Case, Outcome, Rank};

pub const CASES: &[Case] = &[
    case!(an_allreduce_counts_every_member_once).ranks(RANK_COUNTS).on(plain_paths),
    case!(an_allreduce_counts_every_member_once_on_any_path).ranks(&[3]).on(further_paths),
    case!(an_allreduce_halves_before_it_goes_round_a_circle).ranks(&[6]).on(|path| path.name == "shm"),
    case!(every_operator_works_on_every_type).ranks(&[3]).on(|path| path.name == "shm"),
    case!(custom_operators_get_whole_aligned_elements).ranks(&[2, 5]).on(plain_paths),
    case!(floating_point_sums_have_the_same_bits_whatever_the_path_or_timing)
        .ranks(&[3, 6, 8])
        .on(|path| path.is_one_of(&["shm", "gpu_and_host", "lab_shm_and_verbs"])),
];

/// The combination of all members' payloads, element by element.
fn combined(rank: &Rank, len: usize, element_len: usize, combine: impl Fn(&mut [u8], &[u8])) -> Vec<u8> {
    let mut result = payload(0, len, len);
    for theirs in (1..rank.size).map(|member| payload(member, len, len)) {
        result.chunks_mut(element_len).zip(theirs.chunks(element_len)).for_each(|(a, b)| combine(a, b));
    }
    result
}

fn add_u32(this: &mut [u8], that: &[u8]) {
    let word = |bytes: &[u8]| u32::from_ne_bytes(bytes.try_into().expect("a word"));
    this.copy_from_slice(&word(this).wrapping_add(word(that)).to_ne_bytes());
}

fn an_allreduce_counts_every_member_once(rank: &Rank) -> Outcome {
    let (world, sum) = (rank.job().world(), Reduction::of::<u32>(Operator::Sum));
    for len in lens(rank).iter().map(|len| len.next_multiple_of(4)) {
        let (own, expected) = (payload(rank.me, len, len), combined(rank, len, 4, add_u32));
        for is_span in forms(rank) {
            let (mut from, mut into) =
                (Buffer::new(rank, is_span, &own)?, Buffer::blank(rank, is_span, len)?);
            world.allreduce(from.input(), into.output(), sum)?;
            into.assert_holds(&expected);
            from.assert_holds(&own);
            world.allreduce_in_place(from.output(), sum)?;
            from.assert_holds(&expected);
        }
    }
    Ok(())
}

fn an_allreduce_counts_every_member_once_on_any_path(rank: &Rank) -> Outcome {
    an_allreduce_counts_every_member_once(rank)
}

fn an_allreduce_halves_before_it_goes_round_a_circle(rank: &Rank) -> Outcome {
    an_allreduce_counts_every_member_once(rank)
}

/// There are enough elements for whole vectors and some left over.
fn check<T: Element + PartialEq + Debug>(
    team: &Team,
    operator: Operator,
    value: impl Fn(u64) -> T,
    combine: fn(T, T) -> T,
) -> Outcome {
    let of = |member: usize, index: u64| value(fastrand::Rng::with_seed(index * 100 + member as u64).u64(..));
    let mut data = Vec::from_iter((0..70).map(|index| of(team.rank(), index)));
    team.allreduce_in_place(&mut data, Reduction::of::<T>(operator))?;
    let expected =
        (0..70).filter_map(|index| (0..team.size()).map(|member| of(member, index)).reduce(combine));
    assert_eq!(data, Vec::from_iter(expected), "{operator:?} of {}", std::any::type_name::<T>());
    Ok(())
}

fn every_operator_works_on_every_type(rank: &Rank) -> Outcome {
    let world = rank.job().world();
    macro_rules! integers {
        ($($type:ty),*) => {$(
            let value = |bits: u64| bits as i64 as $type;
            check(world, Operator::Sum, value, <$type>::wrapping_add)?;
            check(world, Operator::Product, value, <$type>::wrapping_mul)?;
            check(world, Operator::Min, value, Ord::min)?;
            check(world, Operator::Max, value, Ord::max)?;
            check(world, Operator::And, value, |a, b| a & b)?;
            check(world, Operator::Or, value, |a, b| a | b)?;
            check(world, Operator::Xor, value, |a, b| a ^ b)?;
        )*};
    }
    integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
    macro_rules! floats {
        ($($type:ty),*) => {$(
            // Small enough for every sum and product to be exact.
            let value = |bits: u64| <$type>::from(bits as i8);
            check(world, Operator::Sum, value, |a, b| a + b)?;
            check(world, Operator::Product, value, |a, b| a * b)?;
            check(world, Operator::Min, value, <$type>::min)?;
            check(world, Operator::Max, value, <$type>::max)?;
            for (odd, operator) in (0..rank.size).flat_map(|odd| [(odd, Operator::Min), (odd, Operator::Max)]) {
                assert!(world.allreduce_one(if rank.me == odd { <$type>::NAN } else { 1.0 }, operator)?.is_nan());
            }
        )*};
    }
    floats!(f32, f64);
    Ok(())
}

/// Adds little-endian numbers of any length, so that a carry shows where an element starts.
fn add_long(this: &mut [u8], that: &[u8]) {
    let mut carry = 0;
    for (this, that) in this.iter_mut().zip(that) {
        [*this, carry] = (u16::from(*this) + u16::from(*that) + u16::from(carry)).to_le_bytes();
    }
}

/// The last two have fewer elements than members, and the last has elements that arrive in several parts.
fn custom_operators_get_whole_aligned_elements(rank: &Rank) -> Outcome {
    for (element_len, count) in [(16, 3), (24, 300), (24, 30_000), (5 * KIB, 2), (150 * KIB, 3)] {
        let combine = |these: &mut [u8], those: &[u8]| {
            assert!(these.len() == those.len() && these.len().is_multiple_of(element_len));
            assert_eq!((these.as_ptr().addr() % 64, those.as_ptr().addr() % 64), (0, 0));
            these.chunks_mut(element_len).zip(those.chunks(element_len)).for_each(|(a, b)| add_long(a, b));
        };
        let len = element_len * count;
        let mut data = Buffer::new(rank, rank.me.is_multiple_of(2), &payload(rank.me, len, len))?;
        rank.job().world().allreduce_in_place(data.output(), Reduction::custom(element_len, &combine))?;
        data.assert_holds(&combined(rank, len, element_len, add_long));
    }
    Ok(())
}

fn floating_point_sums_have_the_same_bits_whatever_the_path_or_timing(rank: &Rank) -> Outcome {
    let (over_tcp, sum) = (rank.join(&[("transport", "tcp")])?, Reduction::of::<f64>(Operator::Sum));
    for count in [100, 5000] {
        let terms = |member: usize| {
            let mut random = fastrand::Rng::with_seed(member as u64);
            Vec::from_iter((0..count).map(|_| (random.f64() - 0.5) * 2_f64.powi(random.i32(-8..8))))
        };
        let add = |a: Vec<f64>, b: Vec<f64>| Vec::from_iter(a.iter().zip(b).map(|(a, b)| a + b));
        let upwards = (0..rank.size).map(terms).reduce(add).expect("a member");
        assert_ne!(Some(&upwards), (0..rank.size).rev().map(terms).reduce(add).as_ref(), "the order matters");

        let mut sums = terms(rank.me);
        over_tcp.world().allreduce_in_place(&mut sums, sum)?;
        assert!(sums.iter().zip(upwards).all(|(found, expected)| (found - expected).abs() < 1e-11));
        let bytes = |values: Vec<f64>| Vec::from_iter(values.into_iter().flat_map(f64::to_ne_bytes));
        let expected = rank.gather(&bytes(sums)).swap_remove(0);
        for late in 0..rank.size {
            let mut data = Buffer::new(rank, (rank.me + late).is_multiple_of(2), &bytes(terms(rank.me)))?;
            if rank.me == late {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            rank.job().world().allreduce_in_place(data.output(), sum)?;
            assert_same(&data.data()?, &expected);
        }
    }
    Ok(())
}
