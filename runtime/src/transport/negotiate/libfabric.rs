//! Joins two ranks' libfabric endpoints, if a test read and a test message get through both ways.

use std::time::{Duration, Instant};

use super::{Negotiation, Setback};
use crate::base::party::Party;
use crate::transport::libfabric::Connection;
use crate::transport::{Adapter, Broken};
use crate::{Settings, Transport};

impl Negotiation<'_> {
    /// `no_verbs` says why the pair does not use verbs.
    pub(super) fn connect_libfabric(
        &mut self,
        adapter: Result<&Adapter, &String>,
        no_verbs: String,
        settings: &Settings,
    ) -> Result<Connection, Setback> {
        let has_provider = adapter.is_ok_and(|adapter| adapter.fabric().is_some());
        if !self.both_allow(Transport::Libfabric) {
            let forbidden = || "PERSICA_TRANSPORT does not allow libfabric on both".into();
            return Err(Setback::NoRdma(if has_provider { forbidden() } else { no_verbs }));
        }
        if has_provider && self.interface.port.is_none() {
            let cause = "the provider ties memory to one endpoint, which the default worker has";
            return Err(Setback::Fatal(Broken::Failed(cause.into())));
        }
        let provider = match adapter {
            Ok(_) if has_provider => Ok(()),
            Ok(_) => Err("it uses verbs".into()),
            Err(reason) => Err(reason.clone()),
        };
        match self.agree(provider, |()| ()) {
            Ok(_) => self.introduce_and_test(settings.timeout / 2).inspect_err(|setback| {
                if let Setback::NoRdma(reason) = setback {
                    let (me, peer) = (self.directory.me(), Party(self.peer));
                    tracing::warn!("{me} and {peer} cannot use libfabric: {reason}");
                }
            }),
            // That reason already tells what became of this rank's search for a provider.
            Err(Setback::NoRdma(_)) if !has_provider && self.both_allow(Transport::Verbs) => {
                Err(Setback::NoRdma(no_verbs))
            }
            Err(setback) => Err(setback),
        }
    }

    fn introduce_and_test(&mut self, patience: Duration) -> Result<Connection, Setback> {
        let opened =
            self.interface.port.as_ref().ok_or_else(|| "it has no endpoint".into()).and_then(Connection::new);
        let ((mut connection, _), theirs) = self.agree(opened, |(_, introduction)| introduction.clone())?;
        // EFA takes reads and writes only from an address that it knows, so both have to be past this.
        self.agree(connection.meet(&theirs), |()| ())?;
        let tested = self.test_connection(&connection, patience);
        self.agree(tested, |()| ())?;
        Ok(connection)
    }

    fn test_connection(&self, connection: &Connection, patience: Duration) -> Result<(), String> {
        let started = Instant::now();
        loop {
            // The clock is read before the poll, so that a process that was stopped polls once more.
            let waited = started.elapsed();
            if connection.has_answered().map_err(|cause| format!("a test read failed: {cause}"))? {
                return Ok(());
            }
            if waited > patience || self.channel.is_cancelled() {
                return Err(format!("a test read got no answer in {waited:.1?}"));
            }
            std::thread::sleep((waited / 8).clamp(Duration::from_micros(50), Duration::from_millis(5)));
        }
    }
}
