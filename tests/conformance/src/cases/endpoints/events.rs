//! The ways to learn what has happened with no polling: the descriptor, and futures.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use persica::{Endpoint, Error, Event, Memory};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{IN_TIME, Server, settings};
use crate::case;
use crate::cases::support::{
    A_WHILE, KIB, MIB, PATIENCE, assert_fails, assert_holds, each_transport, payload, sleep_until,
};
use crate::harness::{Case, Outcome, Rank};

pub const CASES: &[Case] = &[
    case!(the_descriptor_is_readable_while_there_are_events).on(each_transport),
    case!(a_request_wakes_the_task_that_awaits_it).on(each_transport).alone(),
    case!(closing_an_endpoint_ends_the_waits_of_other_threads).on(|path| path.name == "shm"),
    case!(the_end_of_its_job_ends_an_endpoints_waits).on(|path| path.name == "shm").alone(),
];

fn is_readable(endpoint: &Endpoint, within: Duration) -> Outcome<bool> {
    Ok(poll(&mut [PollFd::new(endpoint, PollFlags::IN)], Some(&Timespec::try_from(within)?))? == 1)
}

#[allow(unsafe_code)]
fn the_descriptor_is_readable_while_there_are_events(rank: &Rank) -> Outcome {
    let server = Server::start(rank, KIB)?;
    let endpoint = &server.endpoint;
    let take_one = || -> Outcome<Event> {
        assert!(is_readable(endpoint, PATIENCE)? && is_readable(endpoint, Duration::ZERO)?);
        let mut events = endpoint.events()?;
        assert!(events.len() == 1 && !is_readable(endpoint, Duration::ZERO)?, "{events:?}");
        Ok(events.remove(0))
    };
    // The request that this has waited for leaves no event.
    let (peer, handle) = server.reach(rank.next())?;
    assert!(!is_readable(endpoint, Duration::ZERO)? && endpoint.events()?.is_empty());

    // One that has only said that it is done does.
    let request = peer.write(&[(server.region.span(..), handle.at(0))], None)?;
    sleep_until(|| Ok(request.done()));
    let id = request.id();
    drop(request);
    assert!(
        matches!(take_one()?, Event::Ended { peer: to, request, outcome: Ok(()), .. } if request == id && to == peer)
    );
    // SAFETY: the bytes are static.
    let id = unsafe { endpoint.register_read_only(b"bytes".as_ptr(), 5, Memory::Host) }?.id();
    assert!(matches!(take_one()?, Event::Released { region, .. } if region == id));
    rank.meet();
    peer.send(b"hello")?;
    assert!(
        matches!(take_one()?, Event::Message(message) if message.peer == peer && message.data == b"hello")
    );
    rank.meet();
    if rank.me == 0 {
        peer.close();
        assert!(!is_readable(endpoint, A_WHILE)?);
    } else {
        assert!(matches!(take_one()?, Event::Lost { peer: lost, .. } if lost == peer));
    }
    rank.meet();
    Ok(())
}

#[derive(Default)]
struct Task(AtomicUsize);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

fn a_request_wakes_the_task_that_awaits_it(rank: &Rank) -> Outcome {
    let server = Server::start(rank, 2 * MIB)?;
    if rank.me == 1 {
        server.region.write(0, &payload(1, 0, 2 * MIB))?;
        rank.stop();
    } else {
        rank.hear(1, "stopped");
        let (peer, handle) = server.connect(1)?;
        let [read, cancelled] = [(); 2].map(|()| peer.read(&[(server.region.span(..), handle.at(0))], None));
        let (mut read, cancelled, task) = (pin!(read?), cancelled?, Arc::new(Task::default()));
        let waker = Waker::from(Arc::clone(&task));
        let context = &mut Context::from_waker(&waker);
        assert!(read.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        assert!(read.as_mut().poll(context).is_pending() && pin!(&cancelled).poll(context).is_pending());

        cancelled.cancel();
        sleep_until(|| Ok(task.0.load(Ordering::Relaxed) == 1));
        assert!(matches!(pin!(&cancelled).poll(context), Poll::Ready(Err(Error::Cancelled { .. }))));
        rank.resume(1);
        sleep_until(|| Ok(task.0.load(Ordering::Relaxed) == 2));
        assert_eq!(read.poll(context), Poll::Ready(Ok(())));
        assert_holds(&server.region, 0, &payload(1, 0, 2 * MIB));
    }
    rank.meet();
    Ok(())
}

fn closing_an_endpoint_ends_the_waits_of_other_threads(rank: &Rank) -> Outcome {
    let server = Server::start(rank, KIB)?;
    let (peer, _) = server.reach(rank.next())?;
    assert_fails!(server.endpoint.receive(Some(A_WHILE / 10)), Error::TimedOut { .. });
    rank.meet();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_fails!(server.endpoint.receive(IN_TIME), Error::Invalid { .. }));
        scope.spawn(|| assert_fails!(peer.receive(IN_TIME), Error::PeerLost { .. }));
        std::thread::sleep(A_WHILE / 4);
        assert_eq!(server.endpoint.close(), Ok(()));
    });
    Ok(())
}

/// Rank 1 is stopped until rank 0 has given it up.
fn the_end_of_its_job_ends_an_endpoints_waits(rank: &Rank) -> Outcome {
    let job = rank.join(&[("timeout", "1")])?;
    let endpoint = job.endpoint(settings(rank)?)?;
    assert!(!is_readable(&endpoint, Duration::ZERO)?);
    job.barrier()?;
    if rank.me == 1 {
        rank.stop();
        assert!(is_readable(&endpoint, PATIENCE)?);
        assert_fails!(endpoint.receive(None), Error::PeerLost { .. });
        assert_fails!(endpoint.events(), Error::PeerLost { .. });
    } else {
        rank.hear(1, "stopped");
        assert_fails!(job.barrier(), Error::PeerLost { .. });
        rank.resume(1);
    }
    rank.meet();
    Ok(())
}
