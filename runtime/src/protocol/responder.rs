//! Carries out a peer's requests, and acknowledges them in order.

use std::collections::VecDeque;

use persica_kernel_shim::verbs::Remote;

use super::CREDIT;
use super::backlog::{Backlog, Cargo};
use super::frame::Frame;
use super::outbox::{Reach, Target, Wire};
use crate::base::atomic::Change;
use crate::base::signal::SPACING;
use crate::gpu::{Pool, Staging};
use crate::memory::{Cursor, Extent};
use crate::transport::{Broken, Far};

/// A write that could not finish as it arrived.
enum Late {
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
    /// Each with the number of requests before it, as are the gets.
    late: VecDeque<(u64, Late)>,
    unanswered: VecDeque<u64>,
    replies: Backlog<Answered>,
}

fn apply(word: &Extent, change: Change, fetches: bool, wire: &mut Wire) {
    let old = word.window().and_then(|window| change.apply(window)).unwrap_or_default();
    if fetches {
        wire.push_bytes(Frame::Fetched { len: change.len() }, &old.to_le_bytes()[..change.len()]);
    }
}

impl Responder {
    pub(super) fn received(&self) -> u64 {
        self.received
    }

    pub(super) fn is_idle(&self) -> bool {
        self.late.is_empty() && self.replies.is_empty()
    }

    pub(super) fn owes_acknowledgement(&self) -> bool {
        self.asked_for > self.acknowledged || self.received - self.acknowledged >= CREDIT / 2
    }

    pub(super) fn is_writing(&self) -> bool {
        !self.late.is_empty()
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
            self.late.push_back((self.received, Late::Copy(copy, None)));
        }
        self.received += 1;
    }

    pub(super) fn get(&mut self, from: Extent, into: Option<Remote>, wire: &mut Wire) -> Result<(), Broken> {
        self.check_credit()?;
        if from.is_empty() || (into.is_some() && wire.nic().is_none()) {
            return Err(Broken::protocol("a get is empty, or wants RDMA where there is none"));
        }
        let reach = into.map_or(Reach::Relay, |start| Reach::Nic(start, Far::Lent));
        let to = Target { region: 0, on_gpu: false, at: Cursor::dense(0), reach };
        self.replies.push(Cargo::Bytes { from, to });
        self.replies.push(Cargo::Other(Answered));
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
        wire: &mut Wire,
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
            self.late.push_back((self.received, Late::GpuSignal(word, change)));
        } else if word.storage().on_gpu() {
            let Some(slot) = staging.slot(Pool::Landing, change.len()) else { return Ok(false) };
            let old = fetches.then(|| slot.clone());
            self.late.push_back((self.received, Late::Copy(staging.change(word, change, Some(slot)), old)));
        } else if self.is_writing() {
            self.late.push_back((self.received, Late::Change { word, change, fetches }));
        } else {
            apply(&word, change, fetches, wire);
        }
        self.received += 1;
        Ok(true)
    }

    pub(super) fn ask(&mut self) {
        self.asked_for = self.received;
    }

    /// Finishes the writes that the GPU has caught up with.
    pub(super) fn finish(&mut self, wire: &mut Wire, staging: &mut Staging) -> bool {
        let before = self.late.len();
        while let Some((_, late)) = self.late.front_mut() {
            match late {
                Late::Copy(copy, _) if !staging.has_done(*copy) => break,
                Late::Copy(_, None) => {}
                Late::Copy(_, Some(old)) => drop(wire.push_front_of(old, |len| Frame::Fetched { len })),
                Late::Change { word, change, fetches } => apply(word, *change, *fetches, wire),
                Late::GpuSignal(word, change) => {
                    if staging.has_room() {
                        *late = Late::Copy(staging.change(word.clone(), *change, None), None);
                    }
                    break;
                }
            }
            self.late.pop_front();
        }
        self.late.len() < before
    }

    /// Sends one piece of a reply, if it can.
    #[inline]
    pub(super) fn step(&mut self, wire: &mut Wire, staging: &mut Staging) -> bool {
        !self.replies.is_empty() && self.reply(wire, staging)
    }

    #[inline(never)]
    fn reply(&mut self, wire: &mut Wire, staging: &mut Staging) -> bool {
        let Some(cargo) = self.replies.front(Pool::Replies, wire, staging) else { return false };
        let Cargo::Bytes { from, to } = cargo else {
            self.unanswered.pop_front();
            self.replies.pop();
            return true;
        };
        let count = match (to.remote(), wire.has_room(), wire.nic()) {
            (Some((remote, far)), _, Some(nic)) => nic.write(from, usize::MAX, remote, far, true),
            (None, true, _) => wire.push_front_of(from, |len| Frame::Reply { len }),
            _ => 0,
        };
        to.at.advance(count);
        if from.is_empty() {
            self.replies.pop();
        }
        count > 0
    }

    /// Acknowledges when asked to, or when the peer has used half of its credit.
    pub(super) fn acknowledge(&mut self, wire: &mut Wire) {
        let oldest = [self.late.front().map(|(before, _)| before), self.unanswered.front()];
        let complete = oldest.into_iter().flatten().copied().min().unwrap_or(self.received);
        let fresh = complete - self.acknowledged;
        if fresh >= CREDIT / 2 || (fresh > 0 && self.asked_for > self.acknowledged) {
            wire.push(Frame::Ack { requests: complete });
            self.acknowledged = complete;
        }
    }
}
