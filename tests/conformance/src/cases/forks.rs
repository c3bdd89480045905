//! A child of `fork` can neither harm its parent, nor keep it alive in the other ranks' eyes.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use persica::{
    Atomic, Block, Chain, Error, Heap, Job, Memory, Operator, Queue, QueueOptions, Settings, Stream, Team,
    Ticket, Until, Update, Wait,
};

use super::support::{
    KIB, PATIENCE, assert_fails, assert_holds, assert_puts_and_gets_arrive, each_transport, main_paths,
    payload, promptly,
};
use crate::case;
use crate::harness::{Case, Outcome, Rank, Shared, child};

pub const CASES: &[Case] = &[
    case!(a_childs_calls_are_refused_and_its_drops_do_nothing).on(main_paths).alone(),
    case!(a_child_does_not_hide_its_parents_death).on(each_transport).alone(),
    case!(a_child_does_not_hold_up_leaving).ranks(&[4]).on(each_transport).alone(),
    case!(a_child_may_join_a_job_of_its_own).on(|path| path.is_one_of(&["shm", "tcp"])).alone(),
];

#[track_caller]
fn assert_refused<T: Debug>(result: persica::Result<T>) {
    assert_fails!(result, Error::Invalid { ref problem, .. } if problem.contains("child of fork"));
}

/// One of each kind of object, all of them in use.
struct Belongings {
    stream: Option<Stream>,
    chain: Chain,
    ticket: Ticket,
    queues: [Queue; 2],
    heap: Heap,
    team: Team,
    shared: Shared,
    job: Job,
}

impl Belongings {
    fn new(rank: &Rank) -> Outcome<Self> {
        let job = rank.join(&[])?;
        let shared = rank.share_in(&job, 4 * KIB)?;
        let (region, next) = (&shared.region, &shared.handles[rank.next()]);
        region.write(0, &payload(rank.me, 0, KIB))?;
        let (team, heap) = (job.team(0..rank.size, 0)?, job.heap(KIB, Memory::Host)?);
        team.barrier()?;
        let chain = Chain::builder(&job).put(region.span(..KIB), next.at(KIB)).prepare()?;
        let stream = (region.memory() != Memory::Host).then(|| job.stream()).transpose()?;
        let mut queues = [job.queue(), job.queue_with(QueueOptions::new().own_worker(true))?];
        let ticket = queues[0].ticket();
        for queue in &mut queues {
            queue.put(region.span(..KIB), next.at(2 * KIB))?;
        }
        Ok(Self { stream, chain, ticket, queues, heap, team, shared, job })
    }

    /// Whatever got through would write the first bytes of a region, or a signal.
    fn try_every_call(&mut self, rank: &Rank) -> Outcome {
        let Self { stream, chain, ticket, queues, heap, team, shared, job } = self;
        let Shared { region, handles, signals } = &*shared;
        let (span, signal) = (region.span(3 * KIB..3 * KIB + 8), signals.on(rank.next(), 0)?);
        for queue in queues.iter_mut().chain([&mut job.queue()]) {
            for place in [handles[rank.next()].at(0), handles[rank.me].at(0)] {
                assert_refused(queue.put(span, place));
                assert!(!queue.put_at_once(span, place) && !queue.put_inline(span, place));
                assert_refused(queue.put_bytes(&[0; 8], place));
                assert_refused(queue.put_block(region.block(Block::new(3 * KIB, 4).rows(2, 8)), place));
                assert_refused(queue.put_signal(span, place, signal, Update::Add(1)));
                assert_refused(queue.get(place, region.span(..8)));
                assert_refused(queue.get_bytes(place, &mut [0; 8]));
                assert_refused(queue.atomic(place, Atomic::Add(1_u64)));
                assert_refused(queue.fetch_atomic(place, Atomic::Add(1_u64)));
                assert_refused(place.twin());
            }
            assert_refused(queue.signal(signal, Update::Add(1)));
            queue.fence();
            assert_refused(queue.flush().and_then(|()| queue.ticket().wait()));
        }
        assert_refused(ticket.test());
        assert_refused(region.write(0, &[0; 8]));
        assert_refused(region.read(0, &mut [0; 8]));
        assert_refused(signals.get(0)?.wait(Until::Equal(1)));
        assert_refused(signals.get(0)?.test(Until::Equal(1)));
        assert_refused(signals.wait_next());
        assert_refused(chain.start());
        assert_refused(chain.wait());
        assert_refused(Chain::builder(job).prepare());
        assert_refused(team.allreduce_one(1, Operator::Sum));
        assert_refused(team.subset([0, 1]));
        assert_refused(heap.alloc(8));
        assert_refused(job.alloc(8, region.memory()));
        assert_refused(job.register(vec![0; 8]));
        assert_refused(job.attach(&region.handle()));
        assert_refused(job.exchange(region));
        assert_refused(job.signals(1));
        assert_refused(job.heap(KIB, Memory::Host));
        assert_refused(job.queue_with(QueueOptions::new().own_worker(true)));
        assert_refused(job.stream());
        assert_refused(job.poll());
        assert_refused(job.barrier());
        if let Some(stream) = stream {
            assert_refused(stream.put(span, handles[rank.next()].at(0)));
            assert_refused(chain.start_on(stream));
            assert_refused(stream.flush());
            assert_refused(stream.synchronize());
        }
        team.make_last();
        job.close_mappings();
        assert_eq!((job.counters().len(), job.cpu_work().host_requests), (0, 0));
        let nothing = (persica::twin::Region::default(), persica::twin::Chain::default());
        assert_eq!(format!("{:?}", (region.twin(0), chain.twin())), format!("{nothing:?}"));
        Ok(())
    }
}

fn a_childs_calls_are_refused_and_its_drops_do_nothing(rank: &Rank) -> Outcome {
    let mut own = Belongings::new(rank)?;
    // Another thread takes the worker's lock over and over, so that some children inherit it held.
    let (is_done, mut queue) = (Arc::new(AtomicBool::new(false)), own.job.queue());
    let source = own.job.register(vec![0; 8])?;
    let target = own.job.attach(&source.handle())?;
    let must_stop = Arc::clone(&is_done);
    let mut rival = Some(thread::spawn(move || {
        while !must_stop.load(Ordering::Relaxed) {
            queue.put_bytes(&[1; 8], target.at(0)).and_then(|()| queue.flush()).expect("a put");
        }
        drop(source);
    }));
    for round in (0..6).rev() {
        // The last child has the last of the job's objects.
        if let Some(rival) = rival.take_if(|_| round == 0) {
            is_done.store(true, Ordering::Relaxed);
            rival.join().expect("the puts succeed");
        }
        let Some(child) = child::fork() else {
            let Ok(()) = own.try_every_call(rank);
            drop(own);
            child::exit()
        };
        drop(child);
    }

    own.chain.start()?;
    own.chain.wait()?;
    own.queues.iter_mut().try_for_each(Queue::flush)?;
    own.team.barrier()?;
    own.heap.alloc(8)?;
    let sent = [rank.me, rank.previous(), rank.previous()].map(|sender| payload(sender, 0, KIB));
    assert_holds(&own.shared.region, 0, &sent.concat());
    assert_eq!(own.shared.signals.get(0)?.value(), 0);
    if let Some(stream) = &own.stream {
        stream.flush()?;
        stream.synchronize()?;
    }
    assert_puts_and_gets_arrive(rank, &own.job, KIB)
}

fn a_child_does_not_hide_its_parents_death(rank: &Rank) -> Outcome {
    let Shared { signals, .. } = rank.share(KIB)?;
    rank.meet();
    if rank.me == 1 {
        let Some(_child) = child::fork() else {
            rank.hear(0, "noticed");
            rank.announce("child-ends");
            child::exit()
        };
        rank.die();
    }
    rank.hear(1, "dying");
    let wait = || signals.get(0)?.wait_with(Until::Equal(1), Wait::new().timeout(PATIENCE));
    assert_fails!(promptly(rank, wait), Error::PeerLost { rank: 1, .. });
    rank.announce("noticed");
    rank.hear(1, "child-ends");
    Ok(())
}

/// With this timeout, a rank that waited for a child's copy of a socket to close would outlast the test's.
fn a_child_does_not_hold_up_leaving(rank: &Rank) -> Outcome {
    for round in 0..4 {
        let (job, left) = (rank.join(&[("timeout", "600")])?, format!("left-{round}"));
        job.barrier()?;
        let Some(child) = child::fork() else {
            (0..rank.size).for_each(|parent| rank.hear(parent, &left));
            child::exit()
        };
        drop(job);
        rank.announce(&left);
        drop(child);
    }
    Ok(())
}

fn a_child_may_join_a_job_of_its_own(rank: &Rank) -> Outcome {
    let (parents, invitation) = (rank.job(), rank.invite(0..rank.size, &[])?);
    let swap = |settings: Settings| -> Outcome {
        let job = Job::join_with(settings)?;
        assert_eq!(job.world().allreduce_one(rank.me + 1, Operator::Sum)?, 3);
        Ok(())
    };
    let Some(child) = child::fork() else {
        let Ok(()) = swap(invitation.settings.clone().expect("a member"));
        assert_refused(parents.barrier());
        child::exit()
    };
    drop(child);
    assert_puts_and_gets_arrive(rank, parents, KIB)
}
