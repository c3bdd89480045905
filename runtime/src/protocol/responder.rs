//! Carries out a peer's requests, and acknowledges them in order.

use std::collections::VecDeque;

use super::CREDIT;
use super::backlog::{Backlog, Work};
use super::frame::Frame;
use super::group::Group;
use super::outbox::{Outbox, Reach, Target};
use crate::base::atomic::Change;
use crate::base::signal::SPACING;
use crate::gpu::{Pool, Staging};
use crate::memory::{Cursor, Extent};
use crate::transport::{Broken, Release, RemoteAddress};

/// A write that could not finish as it arrived.
enum Deferred {
    /// With the slot in which an atomic leaves the value that it fetches.
    Copy(u64, Option<Extent>),
    Change {
        word: Extent,
        change: Change,
        fetches: bool,
    },
    /// A signal in GPU memory, whose job starts once all before it are done.
    GpuSignal(Extent, Change),
}

/// Follows the last byte of a get in the backlog.
struct Answered;

#[derive(Default)]
pub(super) struct Responder {
    received: u64,
    acknowledged: u64,
    asked_for: u64,
    /// The writes and the gets that are not finished, each with the number of requests before it.
    deferred: VecDeque<(u64, Deferred)>,
    unanswered: VecDeque<u64>,
    replies: Backlog<Answered>,
    /// The gets among so many requests that want RDMA writes name keys of an earlier pipe. The peer has done them
    /// again.
    redone: u64,
}

fn apply(word: &Extent, change: Change, fetches: bool, outbox: &mut Outbox) {
    let old = word.window().and_then(|window| change.apply(window)).unwrap_or_default();
    if fetches {
        outbox.push_bytes(Frame::Fetched { len: change.len() }, &old.to_le_bytes()[..change.len()]);
    }
}

impl Responder {
    pub(super) fn received(&self) -> u64 {
        self.received
    }

    pub(super) fn is_idle(&self) -> bool {
        self.deferred.is_empty() && self.replies.is_empty()
    }

    pub(super) fn owes_acknowledgement(&self) -> bool {
        self.asked_for > self.acknowledged || self.received - self.acknowledged >= CREDIT / 2
    }

    pub(super) fn is_writing(&self) -> bool {
        !self.deferred.is_empty()
    }

    #[inline]
    pub(super) fn check_credit(&self) -> Result<(), Broken> {
        if self.received - self.acknowledged >= CREDIT {
            return Err(Broken::protocol(format!("more than {CREDIT} requests are unacknowledged")));
        }
        Ok(())
    }

    /// Counts a put whose payload has arrived, and is in place after GPU copy `copy`, or now if that is 0.
    pub(super) fn count_put(&mut self, copy: u64) {
        if copy != 0 {
            self.deferred.push_back((self.received, Deferred::Copy(copy, None)));
        }
        self.received += 1;
    }

    pub(super) fn get(
        &mut self,
        from: Extent,
        into: Option<RemoteAddress>,
        outbox: &mut Outbox,
    ) -> Result<(), Broken> {
        self.check_credit()?;
        if from.is_empty() || (into.is_some() && !outbox.has_rma && self.received >= self.redone) {
            return Err(Broken::protocol("a get is empty, or wants RDMA where there is none"));
        }
        let reach = into.map_or(Reach::Relay, Reach::Nic);
        let to = Target { region: 0, on_gpu: false, at: Cursor::dense(0), reach, accumulation: None };
        self.replies.push(Work::Bytes { from, to });
        self.replies.push(Work::Other(Answered));
        self.unanswered.push_back(self.received);
        self.received += 1;
        Ok(())
    }

    /// Takes a signal or an atomic. False if it has to wait for room on the GPU.
    pub(super) fn change(
        &mut self,
        word: Extent,
        change: Change,
        fetches: bool,
        outbox: &mut Outbox,
        staging: &mut Staging,
    ) -> Result<bool, Broken> {
        self.check_credit()?;
        if !word.address().is_multiple_of(change.len.into()) {
            return Err(Broken::protocol("a signal or atomic is not aligned"));
        }
        if change.verb.is_for_gpu_signals() {
            let offset = word.cursor().start;
            let fits = offset.is_multiple_of(SPACING) && word.storage().len() - offset >= SPACING;
            if !word.storage().is_gpu_signals() || !fits || fetches {
                return Err(Broken::protocol("a signal is not one of a set in GPU memory"));
            }
            self.deferred.push_back((self.received, Deferred::GpuSignal(word, change)));
        } else if word.storage().on_gpu() {
            let Some(slot) = staging.slot(Pool::Landing, change.len()) else { return Ok(false) };
            let old = fetches.then(|| slot.clone());
            self.deferred
                .push_back((self.received, Deferred::Copy(staging.change(word, change, Some(slot)), old)));
        } else if self.is_writing() {
            self.deferred.push_back((self.received, Deferred::Change { word, change, fetches }));
        } else {
            apply(&word, change, fetches, outbox);
        }
        self.received += 1;
        Ok(true)
    }

    pub(super) fn skip_direct_replies_before(&mut self, requests: u64) {
        self.redone = requests;
    }

    pub(super) fn request_ack(&mut self) {
        self.asked_for = self.received;
    }

    /// Finishes the writes that the GPU has caught up with.
    pub(super) fn finish(&mut self, outbox: &mut Outbox, staging: &mut Staging) -> bool {
        let before = self.deferred.len();
        while let Some((_, deferred)) = self.deferred.front_mut() {
            match deferred {
                Deferred::Copy(copy, _) if !staging.has_done(*copy) => break,
                Deferred::Copy(_, None) => {}
                Deferred::Copy(_, Some(old)) => {
                    outbox.push_front_of(old, staging, |len| Frame::Fetched { len });
                }
                Deferred::Change { word, change, fetches } => apply(word, *change, *fetches, outbox),
                Deferred::GpuSignal(word, change) => {
                    if staging.has_room() {
                        *deferred = Deferred::Copy(staging.change(word.clone(), *change, None), None);
                    }
                    break;
                }
            }
            self.deferred.pop_front();
        }
        self.deferred.len() < before
    }

    /// Sends one piece of a reply, if it can.
    #[inline]
    pub(super) fn step(&mut self, outbox: &mut Outbox, staging: &mut Staging) -> bool {
        !self.replies.is_empty() && self.reply(outbox, staging)
    }

    #[inline(never)]
    fn reply(&mut self, outbox: &mut Outbox, staging: &mut Staging) -> bool {
        if !outbox.has_rma
            && outbox.has_room()
            && let Some(group) = Group::at_front(self.replies.unstaged(), |Answered| true)
        {
            outbox.push(Frame::Reply { len: group.len });
            for work in self.replies.drain(group.entries) {
                match work {
                    Work::Bytes { from, .. } => outbox.borrow(from),
                    Work::Other(Answered) => _ = self.unanswered.pop_front(),
                }
            }
            return true;
        }
        let Some(work) = self.replies.front(Pool::Replies, 0, outbox, staging) else { return false };
        let Work::Bytes { from, to } = work else {
            self.unanswered.pop_front();
            self.replies.pop();
            return true;
        };
        if to.remote().is_some() && self.unanswered.front().is_some_and(|&before| before < self.redone) {
            self.replies.pop();
            return true;
        }
        let count = match (to.remote(), outbox.has_room(), outbox.rma()) {
            (Some(remote), _, Some(_)) if staging.is_slot(from) => {
                outbox.write_slot(from, usize::MAX, remote)
            }
            (Some(remote), _, Some(rma)) => rma.write(from, usize::MAX, remote, Release::Promptly),
            (None, true, _) => outbox.push_front_of(from, staging, |len| Frame::Reply { len }),
            _ => 0,
        };
        to.at.advance(count);
        if from.is_empty() {
            self.replies.pop();
        }
        count > 0
    }

    /// Acknowledges when asked to, or when the peer has used half of its credit.
    pub(super) fn acknowledge(&mut self, outbox: &mut Outbox) {
        let oldest = [self.deferred.front().map(|(before, _)| before), self.unanswered.front()];
        let complete = oldest.into_iter().flatten().copied().min().unwrap_or(self.received);
        let fresh = complete - self.acknowledged;
        if fresh >= CREDIT / 2 || (fresh > 0 && self.asked_for > self.acknowledged) {
            outbox.confirm_all();
            outbox.push(Frame::Ack { requests: complete });
            self.acknowledged = complete;
        }
    }
}
