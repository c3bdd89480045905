//! The provider of libfabric that a job would take.

use serde::Serialize;

use crate::transport::Adapter;
use crate::transport::libfabric::is_worth_loading;
use crate::{Settings, Transport};

/// What a job would make of libfabric.
#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct Libfabric {
    /// The one that the first rank of this host takes.
    pub provider: Option<Provider>,
    /// Why it takes none.
    pub problem: Option<String>,
}

/// One provider on one device.
#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct Provider {
    /// Such as `efa` or `tcp;ofi_rxm`.
    pub name: String,
    /// The device or interface.
    pub domain: String,
    /// The library's release.
    pub version: String,
    /// Whether a message follows earlier writes. Otherwise a signal waits for them to complete.
    pub sends_follow_writes: bool,
    /// Whether it can wake a sleeping rank. Otherwise an idle rank polls it between naps.
    pub wait_descriptor: bool,
    /// Why it is given no GPU memory.
    pub gpu_problem: Option<String>,
}

impl Libfabric {
    pub(super) fn find(settings: &Settings, adapter: Result<&Adapter, &String>) -> Self {
        let problem = match adapter {
            Ok(Adapter::Libfabric(fabric)) => {
                let terms = fabric.terms();
                let provider = Provider {
                    name: terms.provider.clone(),
                    domain: terms.domain.clone(),
                    version: fabric.version(),
                    sends_follow_writes: terms.granted.send_after_write,
                    wait_descriptor: fabric.has_wait_descriptor(),
                    gpu_problem: fabric.why_no_gpus(),
                };
                return Self { provider: Some(provider), problem: None };
            }
            _ if !settings.transports.allows(Transport::Libfabric) => {
                "PERSICA_TRANSPORT does not allow libfabric"
            }
            Ok(Adapter::Verbs(_)) => "verbs has a port that works",
            Err(reason) if is_worth_loading(settings) => reason,
            Err(_) => {
                "this host has no EFA or Slingshot device, and PERSICA_TRANSPORT asks for no other provider"
            }
        };
        Self { provider: None, problem: Some(problem.into()) }
    }
}
