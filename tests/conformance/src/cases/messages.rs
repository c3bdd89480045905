//! Messages between ranks, a flush of one rank, and ending a job.

use std::time::Duration;

use persica::{Error, Message, Until, Wait};

use super::support::{
    A_WHILE, KIB, assert_fails, assert_holds, assert_same, each_transport, payload, promptly,
};
use crate::case;
use crate::harness::{Case, Outcome, Rank, Shared};

pub const CASES: &[Case] = &[
    case!(messages_arrive_once_in_order_and_after_earlier_puts).ranks(&[3]).on(each_transport),
    case!(a_sender_waits_for_a_receiver_that_is_far_behind).on(each_transport),
    case!(messages_outlive_their_sender).on(each_transport).alone(),
    case!(a_flush_of_one_rank_does_not_wait_for_another).ranks(&[3]).on(|path| path.name == "tcp").alone(),
    case!(ending_the_job_ends_every_ranks_wait).ranks(&[4]).in_lab_at_least(4).on(each_transport).alone(),
];

fn messages_arrive_once_in_order_and_after_earlier_puts(rank: &Rank) -> Outcome {
    const LENS: [usize; 5] = [0, 1, Message::MAX_LEN, 300, 9 * KIB];
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(rank.size * KIB)?);
    let (mut queue, mut received) = (job.queue(), vec![0; rank.size]);
    for (to, handle) in handles.iter().enumerate() {
        queue.put_bytes(&payload(rank.me, 9, KIB), handle.at(rank.me * KIB))?;
        for (round, len) in LENS.into_iter().enumerate() {
            queue.send(to, &payload(rank.me, round, len), Wait::new())?;
        }
    }
    let last = [rank.size - 1];
    for number in 0..rank.size * LENS.len() {
        let is_choosy = number < LENS.len();
        let Message { sender, data, .. } =
            job.receive(if is_choosy { Wait::new().senders(&last) } else { Wait::new() })?;
        assert!(!is_choosy || sender == last[0]);
        assert_same(&data, &payload(sender, received[sender], LENS[received[sender]]));
        assert_holds(&region, sender * KIB, &payload(sender, 9, KIB));
        received[sender] += 1;
    }
    assert_fails!(queue.send(0, &[0; Message::MAX_LEN + 1], Wait::new()), Error::Invalid { .. });
    assert_fails!(queue.send(rank.size, &[], Wait::new()), Error::NoSuchRank { .. });
    queue.flush()?;
    job.barrier()?;
    assert_fails!(job.receive(Wait::new().timeout(Duration::ZERO)), Error::TimedOut { .. });
    Ok(job.barrier()?)
}

fn a_sender_waits_for_a_receiver_that_is_far_behind(rank: &Rank) -> Outcome {
    const COUNT: usize = 40;
    let (job, message) = (rank.job(), |number| payload(0, number, Message::MAX_LEN));
    if rank.me == 0 {
        let mut queue = job.queue();
        let sent = (0..COUNT)
            .take_while(|&number| queue.send(1, &message(number), Wait::new().timeout(A_WHILE)).is_ok())
            .count();
        assert!(sent <= 16, "{sent} messages are held");
        rank.announce("held up");
        (sent..COUNT).try_for_each(|number| queue.send(1, &message(number), Wait::new()))?;
    } else if rank.me == 1 {
        rank.hear(0, "held up");
        for number in 0..COUNT {
            assert_same(&job.receive(Wait::new())?.data, &message(number));
        }
    }
    Ok(job.barrier()?)
}

fn messages_outlive_their_sender(rank: &Rank) -> Outcome {
    let (job, mut queue) = (rank.job(), rank.job().queue());
    if rank.me == 0 {
        queue.send(1, b"last words", Wait::new())?;
        queue.flush()?;
        rank.meet();
        rank.die();
    }
    rank.meet();
    assert_fails!(job.barrier(), Error::PeerLost { rank: 0, .. });
    if rank.me == 1 {
        assert_eq!(job.receive(Wait::new())?.data, b"last words");
    }
    assert_fails!(job.receive(Wait::new()), Error::PeerLost { rank: 0, .. });
    assert_fails!(
        queue.send(0, &[], Wait::new()).and_then(|()| queue.flush()),
        Error::PeerLost { rank: 0, .. }
    );
    Ok(())
}

fn a_flush_of_one_rank_does_not_wait_for_another(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(8)?);
    match rank.me {
        0 => {
            let mut queue = job.queue();
            rank.hear(2, "stopped");
            (1..3).try_for_each(|to| queue.put_bytes(b"flushed!", handles[to].at(0)))?;
            queue.flush_rank(1)?;
            rank.announce("flushed");
            assert_fails!(queue.flush_timeout(A_WHILE / 4), Error::TimedOut { .. });
            rank.resume(2);
            queue.flush_rank(2)?;
        }
        1 => {
            rank.hear(0, "flushed");
            assert_holds(&region, 0, b"flushed!");
        }
        _ => rank.stop(),
    }
    Ok(job.barrier()?)
}

fn ending_the_job_ends_every_ranks_wait(rank: &Rank) -> Outcome {
    let (job, signals) = (rank.job(), rank.job().signals(1)?);
    let signal = signals.get(0)?;
    rank.meet();
    let wait = || match rank.me {
        0 => job.world().barrier(),
        1 => signal.wait(Until::AtLeast(1)).map(drop),
        2 => job.receive(Wait::new()).map(drop),
        _ => {
            std::thread::sleep(A_WHILE / 4);
            job.end(42);
            job.barrier()
        }
    };
    assert_fails!(promptly(rank, wait), Error::Ended { rank: 3, status: 42, .. });
    assert_fails!(job.barrier(), Error::Ended { rank: 3, status: 42, .. });
    Ok(())
}
