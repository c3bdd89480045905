//! Carries out a chain's actions in order, as far as each can go without waiting.

use std::borrow::Cow;
use std::sync::atomic::{Ordering, fence};

use super::long_copies::{Copying, MOST_UNDER_THE_LOCK, effort};
use super::{Action, Run};
use crate::protocol::{Completion, FlowId, Operation, Step};
use crate::worker::{Attachment, Direction, MappedCopy, Worker};
use crate::{Error, Result};

impl Worker {
    pub(super) fn advance(&mut self, run: &mut Run) -> bool {
        let (before, mut spent) = ((run.issued, run.next), 0);
        while run.is_busy() {
            let Some(action) = run.plan.actions.get(run.next) else {
                (run.issued, run.next) = (run.issued + 1, 0);
                continue;
            };
            let pauses = matches!(action, Action::LongCopies(_)) || spent > MOST_UNDER_THE_LOCK;
            run.copying = match run.copying {
                Copying::No if pauses => Copying::Due,
                Copying::No | Copying::Done => Copying::No,
                waiting => waiting,
            };
            if run.copying != Copying::No {
                break;
            }
            spent += effort(action);
            let mark = match run.plan.stops {
                true => Some(Completion::Remote),
                false => (run.issued < run.awaited).then_some(Completion::Local),
            };
            match self.act(action, &run.plan.peers, &mut run.last, mark) {
                Ok(true) => run.next += 1,
                Ok(false) => break,
                Err(error) => run.fail(error),
            }
        }
        if run.plan.near != 0 {
            for (rank, &last) in run.plan.peers.iter().zip(&run.last) {
                if let Some(latest) = self.proxy.near_points.get_mut(rank) {
                    *latest = last.max(*latest);
                }
            }
        }
        before != (run.issued, run.next)
    }

    fn count_store(&mut self, attachment: &Attachment, operations: u64, len: usize) {
        if let Some(peer) = self.peers.get_mut(&attachment.id.rank) {
            peer.stored.add_many(operations, len as u64);
        }
        attachment.alarm.ring();
    }

    /// Counts a copy that has been made. A get fails if its region was retired meanwhile.
    fn confirm_copy(&mut self, copy: &MappedCopy) -> Result<()> {
        let MappedCopy { direction, local, attachment, is_first, .. } = copy;
        self.count_store(attachment, u64::from(*is_first), local.len());
        if *direction == Direction::Get && attachment.view().is_some_and(|view| !view.generation().was_live())
        {
            return Err(attachment.why_closed(self));
        }
        Ok(())
    }

    /// False if the action has to wait. A `mark` goes with each send, which spares a second one later.
    fn act(
        &mut self,
        action: &Action,
        peers: &[usize],
        last: &mut [u64],
        mark: Option<Completion>,
    ) -> Result<bool> {
        match *action {
            Action::Copy(ref copy) => {
                copy.copy();
                self.confirm_copy(copy)?;
            }
            Action::LongCopies(ref copies) => copies.iter().try_for_each(|copy| self.confirm_copy(copy))?,
            Action::Signal { ref attachment, offset, update } => {
                let word = attachment.view().and_then(|view| view.window().word(offset));
                update.apply(word.ok_or(Error::Misaligned { offset, len: size_of::<u64>() })?);
                self.count_store(attachment, 1, size_of::<u64>());
            }
            Action::Submit { peer, ref operation } => {
                let rank = peers[peer];
                let is_gone = self.control.view().is_gone(rank);
                let Some(known) = self.peers.get_mut(&rank) else { return Ok(false) };
                let Some(link) = known.link().filter(|_| !is_gone) else {
                    return self.error_for(rank).map_or(Ok(false), Err);
                };
                if !link.initiator().has_room(FlowId::SHARED) {
                    return Ok(false);
                }
                last[peer] = link.submit(FlowId::SHARED, Cow::Borrowed(operation), &self.staging);
                if let Operation::Other(Step::Change { .. } | Step::NicSignal { .. }) = operation {
                    known.last_chain_signal = last[peer];
                }
            }
            Action::Send { peer } => {
                if let Some(completion) = mark {
                    self.request_flush(peers[peer], last[peer], completion);
                }
                self.dispatch(peers[peer], true)?;
            }
            Action::Fence => fence(Ordering::Release),
            Action::Stop(ref awaited) => {
                for &peer in awaited {
                    if self.outcome(peers[peer], last[peer], Completion::Remote).transpose()?.is_none() {
                        return Ok(false);
                    }
                }
                fence(Ordering::SeqCst);
            }
        }
        Ok(true)
    }
}
