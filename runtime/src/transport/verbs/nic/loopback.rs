//! A queue pair that is connected to itself, and what a port can learn from one with no peer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use persica_kernel_shim::verbs::{
    self, Access, Action, Buffer, CompletionChannel, CompletionQueue, Local, Payload, QueuePair,
    QueuePairConfig, Remote, Route, Work,
};

use super::Nic;
use crate::Settings;

/// Enough for a frame's header and a small payload. With its own header it takes as much room as a full gather list.
const INLINE: u32 = 124;

/// One read for each of a rank's GPUs.
const DEPTH: u32 = 16;

pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// The words of a loopback's own memory.
const SOURCE: usize = 0;
const TARGET: usize = 8;
const LANDING: usize = 16;
const PATTERN: [u8; 8] = *b"loopback";

pub(super) struct Loopback {
    pair: QueuePair,
    completions: Arc<CompletionQueue>,
    memory: Buffer,
    outstanding: usize,
}

enum Setback {
    Failed(String),
    /// The port will not talk to itself, which says nothing of how it talks to others.
    NoLoopback(String),
}

impl From<verbs::Error> for Setback {
    fn from(error: verbs::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Setback {
    fn into_cause(self) -> String {
        let (Self::Failed(cause) | Self::NoLoopback(cause)) = self;
        cause
    }
}

impl Nic {
    /// Finds out, once, whether the port moves bytes, and how many of them inline. A device may list itself and have
    /// no reliable connections, or grant inline data and then ignore the flag.
    pub(super) fn try_out(&mut self, settings: &Settings) -> Result<(), String> {
        let attempt = |wish| {
            let mut granted = wish;
            let outcome = Loopback::connect(self, wish, settings).and_then(|mut loopback| {
                granted = loopback.pair.max_inline() as u32;
                loopback.echo(PATIENCE.min(settings.timeout / 8))
            });
            match outcome {
                Err(Setback::Failed(cause)) => return Err(cause),
                Err(Setback::NoLoopback(cause)) => tracing::debug!("{self} goes untried: {cause}"),
                Ok(()) => {}
            }
            Ok(granted)
        };
        self.inline = Some(self.inline.map_or_else(|| attempt(INLINE).or_else(|_| attempt(0)), Ok)?);
        Ok(())
    }

    /// Under ACS or an IOMMU, GPU memory can register and then fail every transfer, which would cost a link. This
    /// reads one byte of it. The memory may be the caller's, so nothing is written to it.
    pub(super) fn try_gpu(&self, memory: Remote, settings: &Settings) -> Result<(), String> {
        let mut loopback = match Loopback::new(self, settings) {
            Ok(loopback) => loopback,
            Err(cause) => {
                tracing::debug!(
                    "{self} cannot read from itself, so its way to the GPU goes untried: {cause}"
                );
                return Ok(());
            }
        };
        loopback.read(memory, 1);
        loopback.wait(PATIENCE).map_err(|setback| {
            format!(
                "it registers with {self}, but a test read of it fails ({}). PCIe ACS or an IOMMU most likely \
                 stands between the NIC and the GPU: see `persica doctor`",
                setback.into_cause()
            )
        })
    }
}

impl Loopback {
    /// One that has moved host memory, so that a later failure is known to be the GPU's.
    pub(super) fn new(nic: &Nic, settings: &Settings) -> Result<Self, String> {
        let mut loopback = Self::connect(nic, 0, settings).map_err(Setback::into_cause)?;
        loopback.echo(PATIENCE).map_err(Setback::into_cause)?;
        Ok(loopback)
    }

    fn connect(nic: &Nic, inline: u32, settings: &Settings) -> Result<Self, Setback> {
        let address = nic.address(settings).map_err(Setback::Failed)?;
        let way = address.way_to(&address, true, settings).map_err(|why| Setback::Failed(why.into()))?;
        let (port, send_depth) = (nic.number, DEPTH.min(nic.device.limits().max_qp_wr));
        let config = QueuePairConfig { port, pkey_index: way.pkey_index, send_depth, pieces: 1, inline };
        let completions = CompletionQueue::new(&CompletionChannel::new(&nic.device)?, send_depth)?;
        let mut pair = QueuePair::new(&completions, None, config)?;
        let memory = Buffer::new(&nic.device, LANDING + PATTERN.len(), Access::Remote)?;
        let route = Route { remote_qp: pair.number(), ..way.route };
        pair.connect(&route).map_err(|error| Setback::NoLoopback(error.to_string()))?;
        Ok(Self { pair, completions, memory, outstanding: 0 })
    }

    fn local(&self, offset: usize, len: usize) -> [Local; 1] {
        let address = self.memory.window().address() + offset as u64;
        [Local { address, len: len as u32, key: self.memory.lkey() }]
    }

    fn push(&mut self, action: Action, payload: Payload<'_>) {
        self.pair.push(Work { id: 1, action, payload, signalled: true, fenced: false });
        self.outstanding += 1;
    }

    /// Writes a word, inline if the queue pair has granted that, and reads it back.
    fn echo(&mut self, patience: Duration) -> Result<(), Setback> {
        self.memory.window().skip(SOURCE).write(&PATTERN);
        let source = self.local(SOURCE, PATTERN.len());
        let target = Remote { address: self.local(TARGET, 0)[0].address, key: self.memory.rkey() };
        let is_inline = self.pair.max_inline() >= PATTERN.len();
        let payload = if is_inline { Payload::Inline(&PATTERN) } else { Payload::Registered(&source) };
        self.push(Action::Write(target), payload);
        self.read(target, PATTERN.len());
        self.wait(patience)?;
        let mut echo = [0; PATTERN.len()];
        self.memory.window().skip(LANDING).read(&mut echo);
        if echo == PATTERN { Ok(()) } else { Err(Setback::Failed("it has written wrong bytes".into())) }
    }

    /// The read starts at the next [`Self::is_idle`].
    pub(super) fn read(&mut self, from: Remote, len: usize) {
        self.push(Action::Read(from), Payload::Registered(&self.local(LANDING, len)));
    }

    pub(super) fn is_idle(&mut self) -> verbs::Result<bool> {
        self.pair.ring()?;
        let mut failure = None;
        self.completions.poll(|completion| {
            self.outstanding = self.outstanding.saturating_sub(1);
            failure = failure.take().or(completion.failure);
        })?;
        failure.map_or(Ok(self.outstanding == 0), Err)
    }

    fn wait(&mut self, patience: Duration) -> Result<(), Setback> {
        let started = Instant::now();
        loop {
            // The clock is read before the poll, so that a process that was stopped polls once more.
            let waited = started.elapsed();
            match self.is_idle()? {
                true => return Ok(()),
                false if waited > patience => {
                    return Err(Setback::NoLoopback(format!("no answer in {patience:.1?}")));
                }
                false => std::thread::sleep(Duration::from_micros(50).max(waited / 8)),
            }
        }
    }
}
