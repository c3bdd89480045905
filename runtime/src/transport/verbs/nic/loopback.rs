//! Finds out whether a port's transfers reach the GPU. Under ACS or an IOMMU, memory can register and then
//! fail every transfer, which would cost a link.

use std::sync::Arc;
use std::time::{Duration, Instant};

use persica_kernel_shim::verbs::{
    Access, Action, Buffer, CompletionChannel, CompletionQueue, Local, Payload, QueuePair, QueuePairConfig,
    Remote, Work,
};

use super::Nic;
use crate::Settings;

const PATIENCE: Duration = Duration::from_secs(5);

/// A queue pair that is connected to itself.
struct Loopback {
    pair: QueuePair,
    completions: Arc<CompletionQueue>,
    landing: Buffer,
}

impl Nic {
    /// Reads one byte of GPU memory. The memory may be the caller's, so nothing is written to it.
    pub(super) fn try_gpu(&self, memory: Remote, settings: &Settings) -> Result<(), String> {
        match Loopback::new(self, settings) {
            Ok(mut loopback) => loopback.read(memory).map_err(|cause| {
                format!(
                    "it registers with {self}, but a test read of it fails ({cause}). PCIe ACS or an IOMMU \
                     most likely stands between the NIC and the GPU: see `persica doctor`"
                )
            }),
            Err(cause) => {
                tracing::debug!(
                    "{self} cannot read from itself, so its way to the GPU goes untried: {cause}"
                );
                Ok(())
            }
        }
    }
}

impl Loopback {
    /// Also reads host memory, so that a later failure is known to be the GPU's.
    fn new(nic: &Nic, settings: &Settings) -> Result<Self, Box<dyn std::error::Error>> {
        let (port, pkey_index) = (nic.port.number, nic.pkey_index);
        let config = QueuePairConfig { port, pkey_index, send_depth: 1, pieces: 1, inline: 0 };
        let completions = CompletionQueue::new(&CompletionChannel::new(&nic.device)?, 1)?;
        let mut pair = QueuePair::new(&completions, None, config)?;
        pair.connect(&nic.route_to(&nic.address(), pair.number(), true, settings)?)?;
        let landing = Buffer::new(&nic.device, 2, Access::Remote)?;
        let host = Remote { address: landing.window().address() + 1, key: landing.rkey() };
        let mut loopback = Self { pair, completions, landing };
        loopback.read(host)?;
        Ok(loopback)
    }

    fn read(&mut self, from: Remote) -> Result<(), Box<dyn std::error::Error>> {
        let into = [Local { address: self.landing.window().address(), len: 1, key: self.landing.lkey() }];
        let (action, payload) = (Action::Read(from), Payload::Registered(&into));
        self.pair.push(Work { id: 1, action, payload, signalled: true, fenced: false });
        self.pair.ring()?;
        let started = Instant::now();
        loop {
            // The clock is read before the poll, so that a process that was stopped polls once more.
            let waited = started.elapsed();
            let mut outcome = None;
            self.completions.poll(|completion| outcome = Some(completion.failure))?;
            match outcome {
                Some(None) => return Ok(()),
                Some(Some(failure)) => return Err(failure.into()),
                None if waited > PATIENCE => return Err(format!("no answer in {PATIENCE:?}").into()),
                None => std::thread::sleep(Duration::from_micros(50).max(waited / 8)),
            }
        }
    }
}
