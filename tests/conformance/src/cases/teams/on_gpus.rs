//! Collective calls in stream order, in graphs and from kernels.

#![allow(unsafe_code)]

use persica::{Collective, Error, GpuTeam, Memory, Operator, Reduction, Region, Stream, Wait, twin};
use persica_kernel_shim::cuda::{self, Gpu, Graph};
use zerocopy::IntoBytes;

use super::RANK_COUNTS;
use super::reference::{TYPED_LEN, Trial};
use crate::case;
use crate::cases::streams::counts::{counted, wait_for_all_kernels};
use crate::cases::streams::script::load;
use crate::cases::streams::{direct_and_staged, gpu_paths, within_a_host};
use crate::cases::support::{A_WHILE, KIB, MIB, assert_fails, assert_holds, promptly};
use crate::harness::{Case, Outcome, Rank};

pub const CASES: &[Case] = &[
    case!(gpu_collectives_match_the_reference)
        .ranks(RANK_COUNTS)
        .on(|path| path.name == "gpu_ipc")
        .with(WEAK),
    case!(gpu_collectives_match_the_reference_on_any_path).ranks(&[3]).in_lab_at_least(3).on(gpu_paths),
    case!(gpu_reductions_know_every_type).ranks(&[3]).on(|path| path.name == "gpu_ipc"),
    case!(long_gpu_collectives_take_two_phases).ranks(&[3]).on(direct_and_staged),
    case!(gpu_collectives_replay_in_graphs).ranks(&[3]).on(direct_and_staged),
    case!(kernels_make_collective_calls_in_every_scope).ranks(&[3]).on(direct_and_staged),
    case!(a_gpu_allreduce_is_one_launch_with_no_copy_or_synchronisation).on(within_a_host).needs_simulator(),
    case!(a_loss_ends_a_gpu_collective).ranks(&[3]).on(direct_and_staged).alone(),
    case!(a_member_that_drops_a_gpu_team_ends_the_others_call).on(direct_and_staged),
    case!(gpu_collectives_that_disagree_fail_on_every_member).ranks(&[3]).on(direct_and_staged),
    case!(a_gpu_collective_keeps_its_streams_time_limit).on(direct_and_staged),
    case!(gpu_collectives_with_bad_arguments_launch_nothing).on(|path| path.name == "gpu_ipc"),
];

const WEAK: crate::paths::Variables = &[("SIM_GPU_SEED", "1")];

/// Small enough that a call of some kilobytes takes several rounds.
const WORKSPACE: usize = 256 * KIB;

fn set_up(rank: &Rank, workspace_len: usize) -> Outcome<(GpuTeam, Stream)> {
    let job = rank.job();
    Ok((job.world().on_gpu(job.local_gpu()?, Some(workspace_len))?, job.stream()?))
}

fn try_calls(
    rank: &Rank,
    workspace_len: usize,
    len: usize,
    calls: impl FnOnce(&Trial<'_>) -> Outcome,
) -> Outcome {
    let (team, stream) = set_up(rank, workspace_len)?;
    let make = |call: Collective<'_>| Ok(team.enqueue(call, &stream).and_then(|()| stream.synchronize())?);
    calls(&Trial::new(rank, len, &make)?)?;
    Ok(rank.job().barrier()?)
}

fn sum(data: &Region) -> Collective<'_> {
    Collective::allreduce_in_place(data.span(..), Reduction::of::<u64>(Operator::Sum))
}

fn ones(rank: &Rank, count: usize) -> Outcome<Region> {
    let data = rank.region(rank.job(), 8 * count)?;
    data.write(0, vec![1_u64; count].as_bytes())?;
    Ok(data)
}

fn gpu_collectives_match_the_reference(rank: &Rank) -> Outcome {
    try_calls(rank, WORKSPACE, 9 * KIB, |trial| {
        [0, 61, 8 * KIB + 5].into_iter().try_for_each(|len| trial.every_call(len))
    })
}

fn gpu_collectives_match_the_reference_on_any_path(rank: &Rank) -> Outcome {
    let len = rank.scaled(8 * KIB + 5, KIB + 5);
    try_calls(rank, WORKSPACE, len, |trial| trial.every_call(len))
}

fn gpu_reductions_know_every_type(rank: &Rank) -> Outcome {
    try_calls(rank, WORKSPACE, TYPED_LEN, |trial| trial.every_type())
}

fn long_gpu_collectives_take_two_phases(rank: &Rank) -> Outcome {
    try_calls(rank, MIB, 272 * KIB, |trial| trial.every_call(272 * KIB))
}

fn gpu_collectives_replay_in_graphs(rank: &Rank) -> Outcome {
    let ((team, stream), data, gpu) =
        (set_up(rank, WORKSPACE)?, ones(rank, 5)?, Gpu::open(rank.job().local_gpu()?)?);
    // SAFETY: the stream is of this GPU, and is dropped later.
    let under = unsafe { cuda::Stream::borrowed(&gpu, stream.as_raw()) };
    let (graph, captured) = Graph::capture(&under, || team.enqueue(sum(&data), &stream))?;
    captured?;
    for _ in 0..2 {
        // SAFETY: the team, the data and the stream outlive the synchronisation.
        (0..3).try_for_each(|_| unsafe { graph.launch(&under) })?;
        team.enqueue(sum(&data), &stream)?;
    }
    stream.synchronize()?;
    assert_holds(&data, 0, [3_u64.pow(8); 5].as_bytes());
    Ok(rank.job().barrier()?)
}

/// The parameter of the kernels in `teams.cu`.
#[repr(C)]
struct Sums {
    team: twin::Team,
    data: *mut u8,
    status: *mut u8,
    count: usize,
    rounds: u64,
}

fn kernels_make_collective_calls_in_every_scope(rank: &Rank) -> Outcome {
    const COUNT: usize = 45;
    let ((team, stream), gpu) = (set_up(rank, WORKSPACE)?, Gpu::open(rank.job().local_gpu()?)?);
    let (data, status, module) = (ones(rank, COUNT)?, ones(rank, 1)?, load(&gpu, "teams")?);
    // SAFETY: the stream is of this GPU, and is dropped later.
    let under = unsafe { cuda::Stream::borrowed(&gpu, stream.as_raw()) };
    let sums = Sums {
        team: team.twin(&stream)?,
        data: data.as_ptr(),
        status: status.as_ptr(),
        count: COUNT,
        rounds: 2,
    };
    let scopes = [(c"sum_by_thread", 1), (c"sum_by_warp", 32), (c"sum_by_block", 70)];
    // Members may differ in their scopes.
    for (name, threads) in scopes.into_iter().cycle().skip(rank.me).take(2) {
        data.write(0, std::array::from_fn::<_, COUNT, _>(|index| (index + rank.me) as f64).as_bytes())?;
        // SAFETY: that is the kernel's parameter, and its memory outlives the synchronisation.
        unsafe { module.kernel(name)?.launch(&under, 1, threads, &sums) }?;
        stream.synchronize()?;
        assert_holds(&status, 0, &[0; 4]);
        assert_holds(
            &data,
            0,
            std::array::from_fn::<_, COUNT, _>(|index| 9.0 * (index + 1) as f64).as_bytes(),
        );
    }
    Ok(rank.job().barrier()?)
}

fn a_gpu_allreduce_is_one_launch_with_no_copy_or_synchronisation(rank: &Rank) -> Outcome {
    let ((team, stream), gpu) = (set_up(rank, WORKSPACE)?, Gpu::open(rank.job().local_gpu()?)?);
    for data in &[ones(rank, 1)?, ones(rank, 20 * KIB)?] {
        // The first use enters the twins, by a kernel that may go on for a moment.
        team.enqueue(sum(data), &stream)?;
        stream.synchronize()?;
        wait_for_all_kernels(&gpu)?;
        let reduce = || Ok((0..3).try_for_each(|_| team.enqueue(sum(data), &stream))?);
        let costs = counted(["launches", "copies"], || {
            assert_eq!(counted(["synchronizations"], reduce)?, [0]);
            wait_for_all_kernels(&gpu)
        })?;
        assert_eq!(costs, [3, 0]);
        assert_holds(data, 0, vec![16_u64; data.len() / 8].as_bytes());
    }
    Ok(rank.job().barrier()?)
}

fn a_loss_ends_a_gpu_collective(rank: &Rank) -> Outcome {
    let ((team, stream), data) = (set_up(rank, WORKSPACE)?, ones(rank, 4 * KIB)?);
    team.enqueue(sum(&data), &stream)?;
    stream.synchronize()?;
    rank.meet();
    if rank.me == 1 {
        (0..rank.size).step_by(2).for_each(|other| rank.hear(other, "enqueued"));
        rank.die();
    }
    team.enqueue(sum(&data), &stream)?;
    rank.announce("enqueued");
    assert_fails!(promptly(rank, || stream.synchronize()), Error::PeerLost { rank: 1, .. });
    Ok(())
}

fn a_member_that_drops_a_gpu_team_ends_the_others_call(rank: &Rank) -> Outcome {
    let (team, stream) = set_up(rank, WORKSPACE)?;
    if rank.me == 0 {
        team.enqueue(Collective::barrier(), &stream)?;
        rank.announce("enqueued");
        assert_fails!(
            promptly(rank, || stream.synchronize()),
            Error::Mismatch { .. } | Error::StaleHandle { rank: 1, .. }
        );
    } else {
        rank.hear(0, "enqueued");
        drop(team);
    }
    Ok(rank.job().barrier()?)
}

fn gpu_collectives_that_disagree_fail_on_every_member(rank: &Rank) -> Outcome {
    let count = if rank.me == 2 { 4 * KIB } else { 1 };
    let ((team, stream), data) = (set_up(rank, WORKSPACE)?, ones(rank, count)?);
    team.enqueue(sum(&data), &stream)?;
    assert_fails!(promptly(rank, || stream.synchronize()), Error::Mismatch { .. });
    assert_holds(&data, 0, vec![1_u64; count].as_bytes());
    Ok(rank.job().barrier()?)
}

fn a_gpu_collective_keeps_its_streams_time_limit(rank: &Rank) -> Outcome {
    let (team, mut stream) = set_up(rank, WORKSPACE)?;
    if rank.me == 0 {
        stream.limit_waits(Wait::new().timeout(A_WHILE))?;
        team.enqueue(Collective::barrier(), &stream)?;
        assert_fails!(stream.synchronize(), Error::TimedOut { .. });
    }
    Ok(rank.job().barrier()?)
}

fn gpu_collectives_with_bad_arguments_launch_nothing(rank: &Rank) -> Outcome {
    let ((team, stream), data) = (set_up(rank, WORKSPACE)?, ones(rank, 4)?);
    let (host, own) = (rank.job().alloc(8, Memory::Host)?, |_: &mut [u8], _: &[u8]| ());
    let reduce = |span, reduction| team.enqueue(Collective::allreduce_in_place(span, reduction), &stream);
    if rank.me == 0 {
        assert_fails!(team.enqueue(sum(&host), &stream), Error::Invalid { .. });
        assert_fails!(team.enqueue(Collective::broadcast(0, &mut [0_u8]), &stream), Error::Invalid { .. });
        assert_fails!(reduce(data.span(..), Reduction::custom(8, &own)), Error::Invalid { .. });
        assert_fails!(reduce(data.span(..), Reduction::of::<u128>(Operator::Sum)), Error::Invalid { .. });
        assert_fails!(
            reduce(data.span(4..12), Reduction::of::<u64>(Operator::Sum)),
            Error::Misaligned { .. }
        );
        assert_fails!(reduce(data.span(..40), Reduction::of::<u64>(Operator::Sum)), Error::OutOfRange { .. });
    }
    team.enqueue(sum(&data), &stream)?;
    stream.synchronize()?;
    assert_holds(&data, 0, [2_u64; 4].as_bytes());
    // One member's failure is every member's.
    let gpu = if rank.me == 0 { 99 } else { rank.job().local_gpu()? };
    assert_fails!(
        rank.job().world().on_gpu(gpu, Some(WORKSPACE)),
        Error::NoGpu { .. } | Error::System { .. }
    );
    Ok(())
}
