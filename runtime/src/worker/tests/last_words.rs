//! What a rank does with what others send, above all when it is told that one is lost.

use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;

use crate::Transport;
use crate::control::machine::Message;
use crate::control::message::ControlMessage;
use crate::fuzzing::{Guarded, Script};
use crate::gpu::Staging;
use crate::memory::{Alarm, Cursor};
use crate::protocol::fuzzing::framed_message;
use crate::protocol::{FlowId, Link, Reach, Target};
use crate::transport::{AnyPipe, Broken, Pipe};
use crate::worker::Worker;

/// A script with a socket, whose other end shows when it is closed.
struct Watched(Script, UnixStream);

impl Pipe for Watched {
    fn transport(&self) -> Transport {
        self.0.transport()
    }

    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
        self.0.send(pieces)
    }

    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        self.0.receive(into)
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.1.as_fd())
    }
}

fn say(peer: &Script, message: Message) {
    peer.say(&framed_message(&ControlMessage::Membership(message).encode()));
}

/// Rank 0 of four, with open links to ranks 1 and 2.
fn linked() -> (Worker, [(Script, UnixStream); 2]) {
    let mut worker = super::worker(4);
    let peers = [1, 2].map(|rank| {
        let (peer, (near, far)) = (Script::new(Transport::Tcp, 64), UnixStream::pair().unwrap());
        far.set_nonblocking(true).unwrap();
        worker.connect(rank, Ok(AnyPipe::new(Watched(peer.clone(), near))));
        say(&peer, Message::Heartbeat);
        worker.serve(rank, true);
        (peer, far)
    });
    (worker, peers)
}

/// The frames of a put to the start of a region.
fn put(region: u64, bytes: &[u8]) -> Vec<u8> {
    let (pipe, staging) = (Script::new(Transport::Tcp, usize::MAX), &mut Staging::default());
    let mut link = Link::new(AnyPipe::new(pipe.clone()));
    let to = Target { region, on_gpu: false, at: Cursor::dense(0), reach: Reach::Relay, accumulation: None };
    assert_eq!(link.put_bytes(FlowId::SHARED, bytes, &to, staging), bytes.len());
    link.dispatch(true, staging).unwrap();
    pipe.sent()
}

#[test]
fn what_a_rank_has_sent_lands_before_the_news_of_its_end() {
    let ((mut worker, [(witness, _a), (dead, _b)]), memory) = (linked(), Guarded::new(1000, 0xa5));
    dead.say(&put(worker.add_region(&memory.storage).unwrap(), &[7; 1000]));
    say(&witness, Message::hung_up(2, 1));
    worker.serve(1, true);
    assert!(worker.error_for(2).is_some());
    assert_eq!(memory.contents(), [7; 1000]);
}

#[test]
fn a_loss_wakes_those_who_sleep_until_a_message() {
    let (mut worker, [(witness, _a), _b]) = linked();
    worker.wake_for_news(std::thread::current());
    say(&witness, Message::hung_up(2, 1));
    worker.serve(1, true);
    assert!(worker.error_for(2).is_some() && worker.sleepers.is_empty());
}

#[test]
fn a_poll_beside_a_sleeping_progress_thread_wakes_the_waiters() {
    let (mut worker, peer, memory) =
        (super::worker(2), Script::new(Transport::Shm, 64), Guarded::new(8, 0xa5));
    worker.interface.alarm = Alarm::shared();
    worker.connect(1, Ok(AnyPipe::new(peer.clone())));
    say(&peer, Message::Heartbeat);
    peer.say(&put(worker.add_region(&memory.storage).unwrap(), &[7; 8]));
    let setting = worker.interface.alarm.set();
    assert!(worker.poll_memory(Instant::now()));
    assert_eq!(memory.contents(), [7; 8]);
    assert!(worker.interface.alarm.sleep(setting, Duration::ZERO));
}

#[test]
fn a_lost_rank_that_blames_a_bystander_is_not_believed() {
    let (mut worker, [(bystander, _a), (lost, _b)]) = linked();
    say(&bystander, Message::hung_up(2, 3));
    say(&lost, Message::hung_up(1, 2));
    worker.serve(2, true);
    assert!(worker.error_for(1).is_none() && worker.error_for(2).is_some());
}

#[test]
fn a_bystander_does_not_hang_up_on_a_rank_that_may_be_alive() {
    let (mut worker, [(witness, _a), (_lost, mut socket)]) = linked();
    say(&witness, Message::hung_up(2, 1));
    worker.serve(1, true);
    assert!(worker.error_for(2).is_some());
    assert_eq!(socket.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    drop(worker.dismantle());
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_put_to_a_read_only_region_ends_the_link_and_moves_nothing() {
    let ((mut worker, [(peer, _a), _b]), mut memory) = (linked(), Guarded::new(8, 0xa5));
    std::sync::Arc::get_mut(&mut memory.storage).unwrap().writers = crate::memory::Writers::Owner;
    peer.say(&put(worker.add_region(&memory.storage).unwrap(), &[7; 8]));
    worker.serve(1, true);
    assert!(worker.error_for(1).is_some_and(|error| error.to_string().contains("read-only")));
    assert_eq!(memory.contents(), [0; 8]);
}
