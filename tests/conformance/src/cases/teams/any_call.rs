//! Every collective call on the host, waited for or beside other work.

use persica::{Collective, Error, Operator, Reduction};

use super::reference::{TYPED_LEN, Trial};
use super::{RANK_COUNTS, further_paths, local_transports};
use crate::case;
use crate::cases::support::{A_WHILE, KIB, assert_fails, sleep_until};
use crate::harness::{Case, Outcome, Rank};

pub const CASES: &[Case] = &[
    case!(every_collective_matches_the_reference).ranks(RANK_COUNTS).on(local_transports),
    case!(every_collective_matches_the_reference_on_any_path).ranks(&[3]).on(further_paths),
    case!(started_collectives_go_on_unattended_and_in_order).ranks(&[3]).on(local_transports),
    case!(a_started_collective_reports_a_loss).on(local_transports).alone(),
    case!(collectives_with_bad_arguments_send_nothing).on(|path| path.name == "shm"),
];

/// Every second member starts the calls that the others wait for.
fn try_lens(rank: &Rank, lens: &[usize]) -> Outcome {
    let world = rank.job().world();
    let make = |call: Collective<'_>| {
        Ok(if rank.me.is_multiple_of(2) { world.call(call) } else { world.overlap(call, |_| ()) }?)
    };
    let trial = Trial::new(rank, lens.iter().copied().fold(TYPED_LEN, usize::max), &make)?;
    lens.iter().try_for_each(|&len| trial.every_call(len))?;
    trial.every_type()
}

fn every_collective_matches_the_reference(rank: &Rank) -> Outcome {
    try_lens(rank, &[0, 4, 61, 9 * KIB + 1, 70 * KIB])
}

fn every_collective_matches_the_reference_on_any_path(rank: &Rank) -> Outcome {
    try_lens(rank, &[61, 9 * KIB + 1])
}

fn started_collectives_go_on_unattended_and_in_order(rank: &Rank) -> Outcome {
    let (world, sum) = (rank.job().world(), Reduction::of::<usize>(Operator::Sum));
    let (mut first, mut second) = ([1_usize], [rank.me]);
    if rank.me != 0 {
        rank.hear(0, "started");
    }
    let third = world.overlap(Collective::allreduce_in_place(&mut first, sum), |pending| {
        if rank.me == 0 {
            assert!(!pending.test()?);
            rank.announce("started");
            rank.hear(1, "ended");
        }
        sleep_until(|| Ok(pending.test()?));
        rank.announce("ended");
        world.overlap(Collective::broadcast(2, &mut second), |_| world.allreduce_one(5, Operator::Sum))?
    })??;
    assert_eq!((first, second, third), ([3], [2], 15));
    Ok(())
}

fn a_started_collective_reports_a_loss(rank: &Rank) -> Outcome {
    let world = rank.job().world();
    rank.meet();
    if rank.me == 1 {
        std::thread::sleep(A_WHILE / 4);
        rank.die();
    }
    assert_fails!(world.overlap(Collective::barrier(), |_| ()), Error::PeerLost { rank: 1, .. });
    Ok(())
}

fn collectives_with_bad_arguments_send_nothing(rank: &Rank) -> Outcome {
    let (world, sum) = (rank.job().world(), Reduction::of::<u32>(Operator::Sum));
    let (from, mut into, own) = ([1_u32; 4], [7_u32; 4], |_: &mut [u8], _: &[u8]| ());
    if rank.me == 0 {
        let refuse = |call: Collective<'_>| assert_fails!(world.call(call), Error::Invalid { .. });
        refuse(Collective::reduce(2, &from, &mut into, sum));
        refuse(Collective::reduce(0, &from, &mut into[..3], sum));
        refuse(Collective::reduce_scatter(&from, &mut into, sum));
        refuse(Collective::reduce_scatter_varying(&from, &mut into[..1], vec![4], sum));
        refuse(Collective::reduce_scatter_varying(&from, &mut into[..1], vec![4, usize::MAX], sum));
        refuse(Collective::reduce_scatter_varying(&from, &mut [0_u8; 6], vec![6, 10], sum));
        refuse(Collective::all_to_all_varying(&from, vec![8, 8], &mut into, vec![8, 4]));
        let custom = Collective::allreduce(&from, &mut into, Reduction::custom(4, &own));
        assert_fails!(world.overlap(custom, |_| ()), Error::Invalid { .. });
    }
    assert_eq!((into, world.allreduce_one(1, Operator::Sum)?), ([7; 4], 2));
    Ok(())
}
