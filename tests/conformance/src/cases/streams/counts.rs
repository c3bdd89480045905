//! What calls from streams and kernels cost, as the simulated GPU and the runtime count it.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::thread::sleep;

use persica::{Stream, Update, twin};
use persica_kernel_shim::cuda::{self, Gpu};

use super::ring::Ring;
use super::script::{ONE_BLOCK, load};
use super::{on_gpu, within_a_host};
use crate::case;
use crate::cases::support::{A_WHILE, KIB, MIB, assert_holds, payload, sleep_until};
use crate::harness::{Case, Outcome, Rank, Shared, doubles, usage};

pub const CASES: &[Case] = &[
    case!(kernel_puts_and_satisfied_waits_stay_on_the_gpu).on(within_a_host).needs_simulator(),
    case!(stream_exchanges_are_one_launch_each).on(within_a_host).needs_simulator(),
    case!(streams_leave_dense_copies_to_the_copy_engines).on(within_a_host).needs_simulator(),
    case!(a_signal_holds_up_no_later_copy).on(within_a_host).alone().needs_simulator(),
    case!(stream_calls_keep_the_proxy_awake_until_they_run).on(|path| path.name == "gpu_staged_tcp").alone(),
];

/// How much each of the simulated GPU's counters grows during `work`.
pub fn counted<const N: usize>(counters: [&str; N], work: impl FnOnce() -> Outcome) -> Outcome<[u64; N]> {
    let before = counters.map(doubles::gpu_count);
    work()?;
    Ok(std::array::from_fn(|index| doubles::gpu_count(counters[index]) - before[index]))
}

pub fn wait_for_all_kernels(gpu: &Gpu) -> Outcome {
    // SAFETY: the call has no arguments.
    Ok(gpu.in_context(|| unsafe { cuda::call!(cuCtxSynchronize()) })?)
}

/// The parameter of the kernels in `counted.cu`.
#[repr(C)]
struct Ends {
    stream: twin::Stream,
    from: twin::Region,
    arrived: twin::Region,
    to: twin::Handle,
    word: twin::Handle,
    len: usize,
}

fn kernel_puts_and_satisfied_waits_stay_on_the_gpu(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(16)?);
    let (signals, stream, gpu) =
        (job.signals_in(1, on_gpu(rank)?)?, job.stream()?, Gpu::open(job.local_gpu()?)?);
    region.write(0, &payload(rank.me, 0, 8))?;
    let ends = Ends {
        stream: stream.twin(),
        from: region.twin(0),
        arrived: signals.get(0)?.twin(),
        to: handles[rank.next()].at(8).twin()?,
        word: signals.on(rank.next(), 0)?.twin()?,
        len: 8,
    };
    let module = load(&gpu, "counted")?;
    // SAFETY: the stream is of this GPU, and is dropped later.
    let under = unsafe { cuda::Stream::borrowed(&gpu, stream.as_raw()) };
    let costs_of = |name: &CStr| {
        let kernel = module.kernel(name)?;
        // SAFETY: that is the kernel's parameter, and it names only twins.
        let run = || Ok(unsafe { kernel.launch(&under, 1, 1, &ends) }.and_then(|()| under.synchronize())?);
        // The first use enters the twins, by a kernel that may go on for a moment.
        run()?;
        wait_for_all_kernels(&gpu)?;
        counted(["instructions", "system_fences", "host_accesses"], run)
    };
    let [instructions, fences, host_accesses] = costs_of(c"put_signal_once")?;
    println!("a put with a signal takes {instructions} instructions");
    assert!(instructions <= 100, "{instructions} instructions");
    assert_eq!((fences, host_accesses), (1, 0));
    job.barrier()?;
    assert_eq!(costs_of(c"wait_once")?[1..], [0, 0]);
    assert_holds(&region, 8, &payload(rank.previous(), 0, 8));
    stream.check()?;
    Ok(job.barrier()?)
}

fn stream_exchanges_are_one_launch_each(rank: &Rank) -> Outcome {
    const STEPS: u64 = 5;
    let (ring, stream) = (Ring::new(rank, ONE_BLOCK, 64 * KIB, on_gpu(rank)?)?, rank.job().stream()?);
    let [send, _] = ring.chains()?;
    let exchange = |steps| {
        (0..steps).try_for_each(|_| send.exchange_on(&ring.arrived, &stream))?;
        stream.synchronize()?;
        wait_for_all_kernels(&ring.actors.gpu)
    };
    exchange(1)?;
    let before = rank.job().cpu_work().host_requests;
    assert_eq!(counted(["launches", "copies"], || exchange(STEPS))?, [STEPS, 0]);
    assert_eq!(rank.job().cpu_work().host_requests, before);
    Ok(rank.job().barrier()?)
}

fn streams_leave_dense_copies_to_the_copy_engines(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(4 * MIB)?);
    let (_stream, mut queue) = (job.stream()?, job.queue());
    let put = || {
        queue.put(region.span(..2 * MIB), handles[rank.next()].at(2 * MIB))?;
        Ok(queue.flush()?)
    };
    let [launches, bytes] = counted(["launches", "bytes_on_device"], put)?;
    assert!(launches == 0 && bytes >= 2 * MIB as u64, "{launches} launches, and {bytes} bytes copied");
    Ok(job.barrier()?)
}

fn a_signal_holds_up_no_later_copy(rank: &Rank) -> Outcome {
    const PUTS: u64 = 10;
    let (job, Shared { region, handles, signals }) = (rank.job(), rank.share(2 * KIB)?);
    let (mut queue, before) = (job.queue(), doubles::gpu_count("queued_copies"));
    doubles::hold_copies(true);
    for _ in 0..PUTS {
        let (to, signal) = (handles[rank.next()].at(KIB), signals.on(rank.next(), 0)?);
        queue.put_signal(region.span(..KIB), to, signal, Update::Add(1))?;
    }
    sleep_until(|| Ok(doubles::gpu_count("queued_copies") - before == PUTS));
    rank.meet();
    assert_eq!(signals.get(0)?.value(), 0);
    rank.meet();
    doubles::hold_copies(false);
    queue.flush()?;
    job.barrier()?;
    assert_eq!(signals.get(0)?.value(), PUTS);
    Ok(())
}

/// A wait on a signal in GPU memory, which needs no proxy, stands for a long computation.
fn stream_calls_keep_the_proxy_awake_until_they_run(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(2 * KIB)?);
    let (gate, stream) = (job.signals_in(1, on_gpu(rank)?)?, job.stream()?);
    let sleeps_behind_the_gate = |enqueue: &dyn Fn(&Stream) -> persica::Result<()>| -> Outcome<u64> {
        gate.wait_next_on(&stream)?;
        enqueue(&stream)?;
        sleep(A_WHILE / 2);
        let before = usage::sleeps_of_the_progress_thread();
        sleep(A_WHILE);
        let sleeps = usage::sleeps_of_the_progress_thread() - before;
        job.queue().signal(gate.on(rank.me, 0)?, Update::Add(1))?;
        stream.synchronize()?;
        Ok(sleeps)
    };
    if rank.me == 0 {
        let idle = sleeps_behind_the_gate(&|_| Ok(()))?;
        let awaited = sleeps_behind_the_gate(&|stream| stream.put(region.span(..KIB), handles[1].at(KIB)))?;
        assert!(awaited < idle, "it sleeps {awaited} times, and {idle} times with nothing to wait for");
    }
    rank.meet();
    Ok(job.barrier()?)
}
