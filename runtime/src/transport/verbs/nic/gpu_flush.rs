//! Makes what peers have written through one NIC visible to this rank's running kernels.
//!
//! That takes a read of the GPU by the same NIC. A peer asks for one by marking a message with the key of what it
//! wrote, and the message is held until the read has returned. Reads go in rounds of one for each GPU, so one serves
//! all the messages that have arrived on any link since the last.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use persica_kernel_shim::verbs::Remote;

use super::Nic;
use super::loopback::{Loopback, PATIENCE};
use crate::Settings;
use crate::transport::Broken;

#[derive(Default)]
pub(in crate::transport::verbs) struct GpuFlusher {
    state: Mutex<State>,
    /// The latest round that has returned. Rounds are numbered from 1.
    finished: AtomicU64,
}

#[derive(Default)]
struct State {
    /// `None` until it is needed, and after a failure.
    loopback: Option<Loopback>,
    failure: String,
    /// The GPU and the first byte of each registration, by its key.
    places: BTreeMap<u32, (usize, Remote)>,
    /// What the next round reads.
    wanted: Vec<(usize, Remote)>,
    started: u64,
}

/// While it lives, peers may ask for a flush by one key. It has to be dropped before that registration.
pub(super) struct Flushable {
    flusher: Arc<GpuFlusher>,
    key: u32,
}

impl State {
    fn want(&mut self, place @ (gpu, _): (usize, Remote)) {
        if self.wanted.iter().all(|&(wanted, _)| wanted != gpu) {
            self.wanted.push(place);
        }
    }

    fn fail(&mut self, cause: String) {
        (self.loopback, self.failure) = (None, cause);
    }
}

impl Nic {
    /// `None` if the port cannot read from itself. Peers then do the reading.
    pub(super) fn offer_flushes(&self, gpu: usize, place: Remote, settings: &Settings) -> Option<Flushable> {
        let flusher = Arc::clone(&self.gpu_flusher);
        if !flusher.open(self, settings) {
            return None;
        }
        flusher.state.lock().places.insert(place.key, (gpu, place));
        Some(Flushable { flusher, key: place.key })
    }

    /// For a new link: an outage that has broken the earlier ones may have broken the loopback too.
    pub(crate) fn mend_flushes(&self, settings: &Settings) {
        if !self.gpu_flusher.state.lock().places.is_empty() {
            self.gpu_flusher.open(self, settings);
        }
    }
}

impl GpuFlusher {
    /// Says whether there is a loopback now.
    fn open(&self, nic: &Nic, settings: &Settings) -> bool {
        let state = self.state.lock();
        // A port that has never read from itself is not waited for again.
        if state.loopback.is_some() || (state.started == 0 && !state.failure.is_empty()) {
            return state.loopback.is_some();
        }
        drop(state);
        let (opened, mut state) = (Loopback::new(nic, settings), self.state.lock());
        match opened {
            _ if state.loopback.is_some() => {}
            Err(cause) => state.fail(cause),
            Ok(loopback) => {
                state.loopback = Some(loopback);
                // These stand in for a round that was lost with the last loopback.
                Vec::from_iter(state.places.values().copied()).into_iter().for_each(|it| state.want(it));
            }
        }
        state.loopback.is_some()
    }

    /// Returns the round that flushes the GPU that has `key`: 0 if that memory is gone.
    pub(in crate::transport::verbs) fn request(&self, key: u32) -> u64 {
        let mut state = self.state.lock();
        let Some(&place) = state.places.get(&key) else { return 0 };
        state.want(place);
        state.started + 1
    }

    /// Works towards that round having returned, and says whether it has.
    #[inline]
    pub(in crate::transport::verbs) fn has_finished(&self, round: u64) -> Result<bool, Broken> {
        let has_finished = || self.finished.load(Ordering::Acquire) >= round;
        Ok(has_finished() || self.advance(&mut self.state.lock())? || has_finished())
    }

    /// Says whether nothing is left to read.
    #[inline(never)]
    fn advance(&self, state: &mut State) -> Result<bool, Broken> {
        while let Some(loopback) = &mut state.loopback {
            match loopback.is_idle() {
                Ok(false) => return Ok(false),
                // A round that was lost counts as finished only with the next one.
                Ok(true) if !state.failure.is_empty() && !state.wanted.is_empty() => state.failure.clear(),
                Ok(true) => self.finished.store(state.started, Ordering::Release),
                Err(error) => {
                    state.fail(error.to_string());
                    break;
                }
            }
            if state.wanted.is_empty() {
                return Ok(true);
            }
            state.wanted.drain(..).for_each(|(_, place)| loopback.read(place, 1));
            state.started += 1;
        }
        Err(Broken::Failed(format!("what it wrote to this rank's GPU cannot be flushed: {}", state.failure)))
    }
}

impl Drop for Flushable {
    /// A read under a revoked key would fail the loopback, so those that may use this one are seen to their end.
    fn drop(&mut self) {
        let (mut state, started) = (self.flusher.state.lock(), Instant::now());
        state.places.remove(&self.key);
        loop {
            let is_late = started.elapsed() > PATIENCE;
            match self.flusher.advance(&mut state) {
                Ok(false) if is_late => state.fail(format!("no answer in {PATIENCE:?}")),
                Ok(false) => std::thread::yield_now(),
                Ok(true) | Err(_) => break,
            }
        }
        state.wanted.retain(|(_, place)| place.key != self.key);
    }
}
