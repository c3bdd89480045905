//! A stream's ring of units, and the cells that take questions and replies.

use std::sync::Arc;

use crate::check::{Plain, hold_and_need_every_ordering, look_for, spawn};
use crate::kernel::{QuestionLink, StreamLink};

const UNITS: usize = 2;
const STATUS: u8 = 3;

struct Stream {
    link: StreamLink,
    /// What each of the calls sends.
    sources: [Plain; 4],
    /// loom never lets a load see a later store, as hardware may. So as the proxy reads a unit, it marks the ticket that
    /// has the place next, and a kernel that overwrites the unit too early shows as a race.
    is_vacated: [Plain; 5 + UNITS],
}

impl Stream {
    fn post(&self, call: u64) -> Option<(u64, u64)> {
        self.sources[call as usize].set(10 * call);
        let ticket = self.link.post(call, |ticket| _ = self.is_vacated[ticket as usize].get())?;
        Some((ticket, call))
    }

    fn take(&self) -> Option<(u64, u64)> {
        let (ticket, words) = (self.link.engine().taken() + 1, self.link.engine().peek()?);
        let [call, again] = words.map(|word| word << 1 >> 1);
        assert_eq!((again, self.sources[call as usize].get()), (call, 10 * call));
        self.is_vacated[ticket as usize + UNITS].set(1);
        self.link.engine().take();
        Some((ticket, call))
    }
}

/// The ring starts full, so both kernels wait for room.
fn units_of_several_kernels_are_taken_whole_and_in_order() {
    let (sources, is_vacated) = Default::default();
    let stream = Arc::new(Stream { link: StreamLink::new(UNITS), sources, is_vacated });
    let mut posted = Vec::from_iter([0, 1].map(|call| stream.post(call).unwrap()));
    let kernels = [2, 3].map(|call| spawn(&stream, move |stream| stream.post(call)));
    let mut taken = Vec::from_iter(std::iter::from_fn(|| look_for(|| stream.take())).take(4));
    posted.extend(kernels.into_iter().filter_map(|kernel| kernel.join().unwrap()));
    taken.extend(std::iter::from_fn(|| stream.take()));

    // A kernel that has given up leaves a gap, which nothing may pass.
    posted.sort_unstable();
    let in_order = posted.into_iter().zip(1..).take_while(|&((ticket, _), next)| ticket == next);
    assert_eq!(taken, Vec::from_iter(in_order.map(|(unit, _)| unit)));
}

fn each_question_gets_its_own_reply_from_a_cell_that_is_used_again() {
    let value_for = |word: u64| word << 40 | word;
    let mailbox = Arc::new((QuestionLink::new(), Plain::default()));
    let kernel = spawn(&mailbox, move |(link, data)| {
        for ticket in 1..=2 {
            let Some(reply) = link.ask(ticket, 10 + ticket) else { return };
            assert_eq!((reply, data.get()), ((STATUS.into(), value_for(10 + ticket)), ticket));
        }
    });
    let (link, data) = &*mailbox;
    for ticket in 1..=2 {
        let Some((cell, [word])) = look_for(|| link.engine().question(ticket)) else { break };
        data.set(ticket);
        link.engine().reply(cell, STATUS, value_for(word));
    }
    kernel.join().unwrap();
}

#[test]
fn requests_and_replies_arrive_whole() {
    hold_and_need_every_ordering(
        &[
            (units_of_several_kernels_are_taken_whole_and_in_order, Some(2)),
            (each_question_gets_its_own_reply_from_a_cell_that_is_used_again, None),
        ],
        7,
    );
}
