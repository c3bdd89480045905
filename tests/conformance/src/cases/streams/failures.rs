//! Whatever ends a wait on the GPU, the kernel gets a status, the stream falls silent, and the host hears why.

use std::thread::sleep;
use std::time::{Duration, Instant};

use persica::{Chain, Error, Job, Memory, Stream, Until, Update, Wait};
use persica_kernel_shim::cuda;

use super::script::{Actors, Cast, ONE_BLOCK, ONE_THREAD, Step, beyond, status};
use super::{direct_and_staged, on_gpu, signal_memories, within_a_host};
use crate::case;
use crate::cases::support::{A_WHILE, KIB, PATIENCE, assert_fails, assert_holds, payload, promptly};
use crate::harness::{Case, Outcome, Rank, Shared};

pub const CASES: &[Case] = &[
    case!(stream_and_kernel_waits_end_when_a_sender_is_killed).ranks(&[3]).on(direct_and_staged).alone(),
    case!(stream_and_kernel_waits_on_the_gpu_end_when_a_sender_is_killed)
        .ranks(&[3])
        .on(direct_and_staged)
        .alone(),
    case!(stream_waits_end_when_their_sender_leaves).on(direct_and_staged),
    case!(stream_and_kernel_waits_end_at_their_timeout).on(direct_and_staged),
    case!(kernel_calls_refuse_stale_and_foreign_twins).on(direct_and_staged),
    case!(kernel_calls_check_twins_that_their_gpu_knows).on(within_a_host),
    case!(stream_calls_refuse_bad_input_at_once).on(|path| path.name == "gpu_ipc"),
    case!(stream_waits_end_when_the_stream_is_dropped).on(direct_and_staged),
    case!(a_dropped_stream_sends_what_its_kernels_have_posted).on(|path| path.name == "gpu_staged_tcp"),
    case!(stream_waits_end_when_their_signal_is_dropped).on(direct_and_staged),
    case!(kernel_waits_end_when_the_job_is_dropped).on(direct_and_staged),
];

const SHORT: Duration = Duration::from_millis(50);

/// A stream that waits for signal 0, by a call of its own or in a kernel, and then starts a chain.
struct Doomed {
    stream: Stream,
    actors: Option<Actors>,
}

impl Doomed {
    /// One of each kind.
    fn all(job: &Job, limits: Wait<'_>) -> Outcome<Vec<Self>> {
        let one = |cast: Option<Cast>| {
            let mut stream = job.stream()?;
            stream.limit_waits(limits)?;
            Ok(Self { stream, actors: cast.map(|cast| Actors::new(job, cast, 0)).transpose()? })
        };
        [None, Some(ONE_THREAD), Some(ONE_BLOCK)].into_iter().map(one).collect()
    }

    fn enqueue(&self, shared: &Shared, chain: &Chain) -> Outcome {
        let signal = shared.signals.get(0)?;
        let Some(actors) = &self.actors else {
            signal.wait_on(Until::AtLeast(1), &self.stream)?;
            // It is refused if the wait has failed already.
            assert!(chain.start_on(&self.stream).is_ok() || self.stream.check().is_err());
            return Ok(());
        };
        let steps = [Step::NextRound, Step::Wait(signal.twin()), Step::Start(chain.twin()), Step::Flush];
        actors.launch(&self.stream, &steps)
    }

    /// Returns the error, which every host call gives from now on.
    fn error(&self, chain: &Chain, status: u64) -> persica::Result<()> {
        let error = self.stream.synchronize();
        self.actors.iter().for_each(|actors| actors.assert_failed(2, status));
        for later in [self.stream.check(), self.stream.flush(), chain.start_on(&self.stream)] {
            assert_eq!(later, error);
        }
        error
    }
}

/// Collective: [`Rank::share_in`], with the signals in `memory`.
fn share_with(rank: &Rank, job: &Job, len: usize, memory: Memory) -> Outcome<Shared> {
    let shared = rank.share_in(job, len)?;
    Ok(Shared { signals: job.signals_in(4, memory)?, ..shared })
}

/// Puts the first half of the region into the second half of that of `target`, and adds to its signal 1.
fn chain_to(job: &Job, shared: &Shared, target: usize) -> Outcome<Chain> {
    shared.region.write(0, &payload(job.rank(), 0, KIB))?;
    let mut chain = Chain::builder(job);
    chain.put(shared.region.span(..KIB), shared.handles[target].at(KIB));
    Ok(chain.signal(shared.signals.on(target, 1)?, Update::Add(1)).prepare()?)
}

/// Collective between this rank and `other`: that rank's chain has sent nothing.
fn assert_nothing_came(job: &Job, shared: &Shared, chain: &Chain, other: usize) -> Outcome {
    chain.wait()?;
    job.queue().signal(shared.signals.on(other, 2)?, Update::Set(1))?;
    shared.signals.get(2)?.wait_with(Until::Equal(1), Wait::new().senders(&[other]))?;
    assert_eq!(shared.signals.get(1)?.value(), 0);
    assert_holds(&shared.region, KIB, &[0; KIB]);
    Ok(())
}

fn stream_and_kernel_waits_end_when_a_sender_is_killed(rank: &Rank) -> Outcome {
    lose_a_sender(rank, Memory::Host)
}

fn stream_and_kernel_waits_on_the_gpu_end_when_a_sender_is_killed(rank: &Rank) -> Outcome {
    lose_a_sender(rank, on_gpu(rank)?)
}

fn lose_a_sender(rank: &Rank, signals: Memory) -> Outcome {
    let (job, shared) = (rank.job(), share_with(rank, rank.job(), 2 * KIB, signals)?);
    if rank.me == 2 {
        rank.meet();
        sleep(A_WHILE / 2);
        rank.die();
    }
    let (other, mut queue) = (1 - rank.me, job.queue());
    let (chain, spared) = (chain_to(job, &shared, other)?, Doomed::all(job, Wait::new().senders(&[other]))?);
    let doomed = Doomed::all(job, if rank.me == 0 { Wait::new() } else { Wait::new().senders(&[2]) })?;
    doomed.iter().try_for_each(|waiter| waiter.enqueue(&shared, &chain))?;
    rank.meet();
    rank.hear(2, "dying");
    promptly(rank, || {
        for waiter in &doomed {
            assert_fails!(waiter.error(&chain, status::PEER_GONE), Error::PeerLost { rank: 2, .. });
        }
    });
    assert_nothing_came(job, &shared, &chain, other)?;
    rank.announce("checked");
    rank.hear(other, "checked");

    // Waits that name only the survivor go on, and so does the chain.
    spared.iter().try_for_each(|waiter| waiter.enqueue(&shared, &chain))?;
    sleep(SHORT);
    queue.signal(shared.signals.on(other, 0)?, Update::Set(1))?;
    spared.iter().try_for_each(|waiter| waiter.stream.synchronize())?;
    spared.iter().flat_map(|waiter| &waiter.actors).for_each(|actors| actors.assert_content(1, 0));
    shared.signals.get(1)?.wait_with(Until::Equal(3), Wait::new().senders(&[other]))?;
    assert_holds(&shared.region, KIB, &payload(other, 0, KIB));
    rank.announce("finished");
    rank.hear(other, "finished");
    Ok(())
}

/// On CUDA IPC the waiter has the leaver's memory mapped, and cannot unmap it while its kernel runs.
fn stream_waits_end_when_their_sender_leaves(rank: &Rank) -> Outcome {
    signal_memories(rank)?.into_iter().try_for_each(|signals| see_a_sender_leave(rank, signals))
}

fn see_a_sender_leave(rank: &Rank, signals: Memory) -> Outcome {
    let job = rank.join(&[])?;
    let shared = share_with(rank, &job, KIB, signals)?;
    if rank.me == 1 {
        rank.meet();
        drop((shared, job));
        return Ok(());
    }
    let stream = job.stream()?;
    shared.signals.get(0)?.wait_on(Until::AtLeast(1), &stream)?;
    rank.meet();
    assert_fails!(stream.synchronize(), Error::PeerLeft { rank: 1, .. });
    Ok(())
}

fn stream_and_kernel_waits_end_at_their_timeout(rank: &Rank) -> Outcome {
    signal_memories(rank)?.into_iter().try_for_each(|signals| time_out(rank, signals))
}

fn time_out(rank: &Rank, signals: Memory) -> Outcome {
    let (job, shared) = (rank.job(), share_with(rank, rank.job(), 2 * KIB, signals)?);
    let chain = chain_to(job, &shared, rank.next())?;
    for has_deadline in [false, true] {
        let started = Instant::now();
        let limits =
            if has_deadline { Wait::new().deadline(started + SHORT) } else { Wait::new().timeout(SHORT) };
        for waiter in Doomed::all(job, limits)? {
            let started = if has_deadline { started } else { Instant::now() };
            waiter.enqueue(&shared, &chain)?;
            assert_fails!(waiter.error(&chain, status::TIMED_OUT), Error::TimedOut { .. });
            assert!(started.elapsed() >= SHORT);
        }
    }
    assert_eq!(shared.signals.get(0)?.value(), 0, "a failed wait leaves its signal alone");
    assert_nothing_came(job, &shared, &chain, rank.next())?;
    Ok(job.barrier()?)
}

fn kernel_calls_refuse_stale_and_foreign_twins(rank: &Rank) -> Outcome {
    let (job, shared, other_job) = (rank.job(), rank.share(2 * KIB)?, rank.join(&[])?);
    let (foreign, dropped, retired) =
        (rank.share_in(&other_job, 2 * KIB)?, rank.share(2 * KIB)?, rank.share(KIB)?);
    let twins = |job, shared: &Shared| -> Outcome<_> {
        let chain = chain_to(job, shared, rank.next())?;
        Ok((shared.region.twin(0), shared.handles[rank.next()].at(KIB).twin()?, shared.signals.twin(), chain))
    };
    let (here, there, _, chain) = twins(job, &shared)?;
    let (foreign_here, foreign_there, foreign_signals, foreign_chain) = twins(&other_job, &foreign)?;
    let (dropped_here, dropped_there, dropped_signals, dropped_chain) = twins(job, &dropped)?;
    let (dropped_start, retired_there) =
        (Step::Start(dropped_chain.twin()), retired.handles[rank.next()].at(0).twin()?);
    let (near_end, signal) = (2 * KIB - 4, |target| shared.signals.on(target, 1)?.twin());
    job.barrier()?;
    drop((dropped_chain, dropped, retired.region));
    job.barrier()?;

    let refusals = [
        (Step::Put(foreign_here, there, 8), "another job"),
        (Step::Put(here, foreign_there, 8), "another job"),
        (Step::WaitNext(foreign_signals), "another job"),
        (Step::Start(foreign_chain.twin()), "another job"),
        (Step::Put(Default::default(), Default::default(), 8), "another job"),
        (Step::Get(there, dropped_here, 8), "stale"),
        (Step::Wait(dropped_signals), "stale"),
        (Step::Put(here, retired_there, 8), "stale"),
        (Step::Put(here, dropped_there, 8), "has been dropped"),
        (dropped_start, "has been dropped"),
        (Step::Put(shared.region.twin(near_end), there, 8), "do not fit"),
        (Step::Put(here, there, KIB + 1), "do not fit"),
        (Step::Get(there, here, usize::MAX), "do not fit"),
        (Step::Signal(there), "host region"),
        (Step::Wait(here), "host region"),
        (Step::PutSignal(here, there, 8, signal(rank.me)?), "but its signal"),
    ];
    for (number, (step, words)) in refusals.into_iter().enumerate() {
        let (actors, stream) = (Actors::new(job, [ONE_THREAD, ONE_BLOCK][number % 2], 0)?, job.stream()?);
        actors.launch(&stream, &[step, Step::Start(chain.twin()), Step::Flush])?;
        let error = stream.synchronize().expect_err(words).to_string();
        assert!(error.contains(words), "refusal {number}: {error}");
        actors
            .assert_failed(1 + u64::from(matches!(step, Step::Wait(_) | Step::WaitNext(_))), status::FAILED);
    }

    // The twin of a stream that is gone harms no other.
    let (actors, stream, gone) = (Actors::new(job, ONE_BLOCK, 0)?, job.stream()?, job.stream()?.twin());
    actors.launch_on(&actors.under(&stream), gone, 1, &[Step::Start(chain.twin()), Step::Flush])?;
    stream.synchronize()?;
    actors.assert_failed(1, status::FAILED);
    assert_nothing_came(job, &shared, &chain, rank.next())?;
    Ok(job.barrier()?)
}

/// A first call has entered each twin in the GPU's table, so no proxy sees the second before it could move a byte.
fn kernel_calls_check_twins_that_their_gpu_knows(rank: &Rank) -> Outcome {
    let (job, memory) = (rank.job(), on_gpu(rank)?);
    // Small regions share a block of GPU memory, which this one keeps, so that a stray store would land.
    let Shared { region, handles, signals } = share_with(rank, job, 2 * KIB, memory)?;
    let (dropped, retired, other) = (rank.region(job, KIB)?, rank.share(KIB)?, rank.region(job, KIB)?);
    let spare = job.attach(&rank.gather(&region.handle())[rank.next()])?;
    let (here, there, word) =
        (region.twin(0), handles[rank.next()].at(KIB).twin()?, signals.on(rank.next(), 0)?.twin()?);
    let (dropped_here, spare_there) = (dropped.twin(0), spare.at(KIB).twin()?);
    let (retired_there, own_word) =
        (retired.handles[rank.next()].at(0).twin()?, signals.on(rank.me, 0)?.twin()?);
    let (actors, stream) = (Actors::new(job, ONE_THREAD, 0)?, job.stream()?);
    let first_uses = [(here, there), (dropped_here, spare_there), (other.twin(0), retired_there)];
    actors.launch(&stream, &first_uses.map(|(from, to)| Step::Put(from, to, 8)))?;
    actors.launch(&stream, &[Step::Signal(word), Step::Signal(own_word), Step::Flush])?;
    stream.synchronize()?;
    job.barrier()?;
    for source in [&region, &dropped, &other] {
        source.write(0, &payload(rank.me, 0, KIB))?;
    }
    drop((dropped, retired.region, spare));
    job.barrier()?;

    let refusals = [
        (Step::PutSignal(dropped_here, there, 8, word), "stale"),
        (Step::PutSignal(here, retired_there, 8, word), "stale"),
        (Step::PutSignal(here, spare_there, 8, word), "has been dropped"),
        (Step::PutSignal(here, there, KIB + 1, word), "do not fit"),
        (Step::Put(other.twin(KIB - 4), there, 8), "do not fit"),
        (Step::Put(here, beyond(there, u64::MAX - KIB as u64), 8), "do not fit"),
        (Step::Get(there, here, usize::MAX), "do not fit"),
        (Step::PutSignal(here, there, 8, beyond(word, 4 * 64)), "do not fit"),
        (Step::PutSignal(here, there, 8, beyond(word, 8)), "align"),
        (Step::PutSignal(here, there, 8, own_word), "but its signal"),
        (Step::Signal(there), "host region"),
        (Step::Add(word), "takes no atomics"),
        (Step::Add(beyond(there, 4)), "align"),
    ];
    for (number, (step, words)) in refusals.into_iter().enumerate() {
        let cast = [ONE_THREAD, ONE_BLOCK, Cast::Warps(1)][number % 3];
        let (actors, stream) = (Actors::new(job, cast, 0)?, job.stream()?);
        actors.launch(&stream, &[Step::Put(here, there, 0), step, Step::PutSignal(here, there, 8, word)])?;
        let error = stream.synchronize().expect_err(words).to_string();
        assert!(error.contains(words), "refusal {number}: {error}");
    }
    job.barrier()?;
    assert_holds(&region, 0, &[payload(rank.me, 0, KIB), vec![0; KIB]].concat());
    assert_eq!(signals.get(0)?.value(), 0);
    Ok(job.barrier()?)
}

fn stream_calls_refuse_bad_input_at_once(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, signals }, other_job) =
        (rank.job(), rank.share(KIB)?, rank.join(&[])?);
    let (mut stream, next, foreign) = (job.stream()?, &handles[rank.next()], other_job.signals(1)?);
    assert_fails!(stream.put(region.span(..), next.at(1)), Error::OutOfRange { .. });
    assert_fails!(stream.get(next.at(0), region.span(1..=KIB)), Error::OutOfRange { .. });
    assert_fails!(stream.signal(next.at(0), Update::Add(1)), Error::Invalid { .. });
    let own_signal = signals.on(rank.me, 0)?;
    assert_fails!(
        stream.put_signal(region.span(..), next.at(0), own_signal, Update::Add(1)),
        Error::Invalid { .. }
    );
    assert_fails!(stream.signal(foreign.on(0, 0)?, Update::Add(1)), Error::Invalid { .. });
    assert_fails!(foreign.wait_next_on(&stream), Error::Invalid { .. });
    assert_fails!(Chain::builder(&other_job).prepare()?.start_on(&stream), Error::Invalid { .. });
    assert_fails!(stream.limit_waits(Wait::new().senders(&[2])), Error::NoSuchRank { rank: 2, .. });
    stream.flush()?;
    stream.synchronize()?;
    other_job.barrier()?;
    Ok(job.barrier()?)
}

fn stream_waits_end_when_the_stream_is_dropped(rank: &Rank) -> Outcome {
    signal_memories(rank)?.into_iter().try_for_each(|signals| drop_waiting_streams(rank, signals))
}

fn drop_waiting_streams(rank: &Rank, signals: Memory) -> Outcome {
    let (job, shared) = (rank.job(), share_with(rank, rank.job(), 2 * KIB, signals)?);
    let chain = chain_to(job, &shared, rank.next())?;
    for pause in [Duration::ZERO, SHORT] {
        for waiter in Doomed::all(job, Wait::new())? {
            waiter.enqueue(&shared, &chain)?;
            sleep(pause);
            drop(waiter.stream);
            waiter.actors.iter().for_each(|actors| actors.assert_failed(2, status::FAILED));
        }
    }
    assert_nothing_came(job, &shared, &chain, rank.next())?;
    job.barrier()?;

    // What needs no wait is still sent.
    chain.start_on(&job.stream()?)?;
    shared.signals.get(1)?.wait_with(Until::Equal(1), Wait::new().timeout(PATIENCE))?;
    assert_holds(&shared.region, KIB, &payload(rank.previous(), 0, KIB));
    Ok(job.barrier()?)
}

/// The target is stopped, and a link holds only 5120 operations. The rest outlast the kernel in its ring.
fn a_dropped_stream_sends_what_its_kernels_have_posted(rank: &Rank) -> Outcome {
    const COUNT: usize = 5600;
    let job = rank.join(&[])?;
    let Shared { region, handles, signals } = rank.share_in(&job, KIB)?;
    let add_one = Step::PutSignal(region.twin(0), handles[1].at(0).twin()?, 0, signals.on(1, 0)?.twin()?);
    rank.meet();
    if rank.me == 0 {
        let (actors, stream) = (Actors::new(&job, ONE_THREAD, 0)?, job.stream()?);
        rank.hear(1, "stopped");
        actors.repeat(&stream, COUNT, &[add_one])?;
        stream.synchronize()?;
        let dropping = std::thread::spawn(move || drop(stream));
        sleep(SHORT);
        rank.resume(1);
        dropping.join().expect("a drop");
    } else {
        rank.stop();
        signals.get(0)?.wait_with(Until::Equal(COUNT as u64), Wait::new().timeout(PATIENCE))?;
    }
    Ok(job.barrier()?)
}

fn stream_waits_end_when_their_signal_is_dropped(rank: &Rank) -> Outcome {
    let job = rank.job();
    for memory in signal_memories(rank)? {
        let (signals, stream) = (job.signals_in(1, memory)?, job.stream()?);
        signals.get(0)?.wait_on(Until::NotEqual(0), &stream)?;
        sleep(SHORT);
        drop(signals);
        assert_fails!(stream.synchronize(), Error::StaleHandle { .. });
    }
    Ok(job.barrier()?)
}

/// The kernel runs on a stream that Persica knows nothing of, and goes on calling.
fn kernel_waits_end_when_the_job_is_dropped(rank: &Rank) -> Outcome {
    for cast in [ONE_THREAD, ONE_BLOCK] {
        let job = rank.join(&[])?;
        let (actors, mut stream, words) =
            (Actors::new(&job, cast, 0)?, job.stream()?, job.alloc(8, Memory::Host)?);
        // The other rank may leave first.
        stream.limit_waits(Wait::new().senders(&[rank.me]))?;
        let elsewhere = cuda::Stream::new(&actors.gpu)?;
        actors.launch_on(&elsewhere, stream.twin(), 100, &[Step::NextRound, Step::Wait(words.twin(0))])?;
        sleep(SHORT);
        assert!(!elsewhere.is_idle()?);
        rank.meet();
        drop((job, stream, words));
        elsewhere.synchronize()?;
        let notes = actors.notes().next().expect("an actor");
        assert!(
            notes.failures == 100 && [status::FAILED, status::CLOSED].contains(&notes.status),
            "{notes:?}"
        );
    }
    Ok(())
}
