//! Turns away kernels that were built with the first release's `persica.cuh`.
//!
//! They have the layout of their mailbox compiled in, and would wait in it for ever. So the front of today's
//! mailbox is kept for them, and every request there is answered with a failure.

use std::sync::atomic::{AtomicU64, Ordering};

use super::layout::Status;

/// Where each part starts, in words. A request has 16, and a reply 2.
const CLOSED: usize = 0;
const TAKEN: usize = 16;
const REQUESTS: usize = 32 + 512 * 16;
const REQUEST_COUNT: u64 = 1024;
const REPLIES: usize = REQUESTS + REQUEST_COUNT as usize * 16;
const REPLY_COUNT: u64 = 8192;

/// If a request has come, calls `refuse` with the id of its stream and then answers it.
pub(super) fn turn_away(mailbox: &[AtomicU64], refuse: impl FnOnce(u64)) -> bool {
    let ticket = mailbox[TAKEN].load(Ordering::Relaxed) + 1;
    let request = &mailbox[REQUESTS + (ticket % REQUEST_COUNT) as usize * 16..];
    if request[0].load(Ordering::Acquire) != ticket {
        return false;
    }
    refuse(request[2].load(Ordering::Relaxed));
    if let cell @ 1..=REPLY_COUNT = request[3].load(Ordering::Relaxed) {
        mailbox[REPLIES + (cell as usize - 1) * 2]
            .store(ticket << 8 | Status::Failed as u64, Ordering::Release);
    }
    mailbox[TAKEN].store(ticket, Ordering::Release);
    true
}

pub(super) fn close(mailbox: &[AtomicU64]) {
    mailbox[CLOSED].store(1, Ordering::Release);
}
