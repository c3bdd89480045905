//! Kernels' waits for signals: the proxy watches those in host memory, and says when any wait has to fail.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::twins::size;
use super::{Queue, Timeline};
use crate::base::signal::SPACING;
use crate::gpu::layout::{Question, kind};
use crate::memory::Extent;
use crate::worker::Worker;
use crate::{Error, Result, Until};

/// A wait for one signal in host memory, or for all of a set.
pub(super) struct HostWait {
    words: Extent,
    until: Until,
    since: Instant,
}

impl HostWait {
    pub(super) fn describe(&self) -> String {
        format!("a signal to be {:?} on the GPU", self.until)
    }
}

impl Worker {
    /// `None` for signals in the GPU's own memory, which are entered in its table for the kernel to watch.
    pub(super) fn begin_wait(
        &mut self,
        gpu: usize,
        Question { request, .. }: &Question,
        now: Instant,
    ) -> Result<Option<HostWait>> {
        let (is_for_all, offset) = (request.kind == kind::WAIT_NEXT, size(request.local.offset));
        let (_, words) = self.local_of(request.local, (!is_for_all).then_some(size_of::<u64>()))?;
        let until = Until::decode(request.how, request.value)?;
        let misaligned = |len| Err(Error::Misaligned { offset, len });
        if words.storage().is_gpu_signals() {
            return match words.storage().gpu() {
                Some(other) if other != gpu => Err(Error::signal_on_another_gpu(gpu, other)),
                _ if !offset.is_multiple_of(SPACING)
                    || (!is_for_all && words.storage().len() - offset < SPACING) =>
                {
                    misaligned(SPACING)
                }
                _ if request.is_retry != 0 => Err(Error::too_many_twins()),
                _ => self.enter_region(gpu, request.local).map(|()| None),
            };
        }
        let window = words.window().ok_or_else(Error::word_on_gpu)?;
        if (0..window.len()).step_by(SPACING).any(|offset| window.word(offset).is_none()) {
            return misaligned(size_of::<u64>());
        }
        let next_round = || Until::AtLeast(words.storage().rounds.fetch_add(1, Ordering::Relaxed) + 1);
        let until = if is_for_all { next_round() } else { until };
        Ok(Some(HostWait { words, until, since: now }))
    }

    /// The value, once the signals are as wanted.
    pub(super) fn look_at(
        &mut self,
        wait: &HostWait,
        question: &Question,
        queue: &Queue,
        now: Instant,
        timeline: &Timeline,
    ) -> Result<Option<u64>> {
        // The words are read after the departures, so a signal sent before one is never missed.
        let sender_error = self.sender_error(queue.senders(question.senders));
        let signals =
            (0..wait.words.len()).step_by(SPACING).filter_map(|offset| wait.words.window()?.word(offset));
        let late = signals
            .map(|word| word.load(Ordering::Acquire))
            .try_fold(0, |_, value| if wait.until.holds(value) { Ok(value) } else { Err(value) });
        match late {
            Ok(value) => Ok(Some(value)),
            Err(value) => {
                let (what, waited) = (|| format!("{}; it is {value}", wait.describe()), now - wait.since);
                let is_late = timeline.time_left(question.timeout, question.deadline, waited).is_zero();
                sender_error
                    .or_else(|| self.why_else_it_ends(question, queue, what, is_late.then_some(waited)))
                    .map_or(Ok(None), Err)
            }
        }
    }

    /// For how many nanoseconds a kernel may go on watching signals in GPU memory. At 0 it looks once more, and then
    /// gives up, which is an error.
    pub(super) fn review_wait(
        &mut self,
        question: &Question,
        queue: &Queue,
        timeline: &Timeline,
    ) -> Result<u64> {
        let (request, waited) = (&question.request, Duration::from_nanos(question.request.len));
        let until = Until::decode(request.how, request.value)?;
        let sender_error = self.sender_error(queue.senders(question.senders));
        let team = queue.set(question.senders).and_then(|senders| senders.team);
        let what = || match self.remote_of(request.remote, 0) {
            Ok(member) => format!("rank {} to take part in a collective call on the GPU", member.id.rank),
            Err(_) if request.local.id == 0 => "a kernel's condition to hold".into(),
            Err(_) => format!("a signal to be {until:?} on the GPU; it is {}", request.expected),
        };
        let left = timeline.time_left(question.timeout, question.deadline, waited);
        match sender_error
            .or_else(|| self.why_team_waits_in_vain(team.filter(|_| request.remote.id != 0)?, request))
            .or_else(|| self.why_else_it_ends(question, queue, what, left.is_zero().then_some(waited)))
        {
            Some(error) if request.kind == kind::GIVE_UP => Err(error),
            Some(_) => Ok(0),
            None => Ok(left.as_nanos().try_into().unwrap_or(u64::MAX)),
        }
    }

    /// A reason other than its senders. `overdue` is how long it has lasted, if that is too long.
    fn why_else_it_ends(
        &self,
        question: &Question,
        queue: &Queue,
        what: impl Fn() -> String,
        overdue: Option<Duration>,
    ) -> Option<Error> {
        let dropped = || Error::invalid(format!("the stream was dropped while it waited for {}", what()));
        let signals = Some(question.request.local).filter(|twin| twin.id != 0);
        (signals.and_then(|twin| self.local_of(twin, Some(0)).err()))
            .or_else(|| overdue.map(|waited| Error::TimedOut { what: what(), waited }))
            .or_else(|| queue.waits_end.then(dropped))
    }

    /// Has the kernels that watch signals in GPU memory ask, if their wait may have to end.
    pub(super) fn alert_waits(&mut self, queue: &mut Queue) {
        if queue.failure().is_some() {
            self.break_teams(queue);
            if let Some(gpu) = self.proxy.gpus.get_mut(&queue.ring.gpu()) {
                gpu.table.erase(queue.id);
            }
        } else if queue.waits_end {
            queue.ring.alert(u64::MAX);
        } else if self.has_anyone_gone() {
            let sets = 0..=queue.senders.len() as u64;
            let failing = sets.filter(|&set| self.sender_error(queue.senders(set)).is_some());
            queue.ring.alert(failing.fold(0, |bits, set| bits | 1 << set.min(63)));
        }
    }
}
