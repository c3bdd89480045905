//! The interfaces on which this host takes TCP.

use std::net::IpAddr;

use serde::Serialize;

use crate::bootstrap::Offered;
use crate::{Job, Settings};

/// What a rank here would offer to others.
#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct Network {
    /// In the order in which they are tried.
    pub addresses: Vec<Address>,
    /// How many more have found no room.
    pub omitted: usize,
    /// Why there are none.
    pub problem: Option<String>,
}

/// One address of one interface.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Address {
    /// The interface's name.
    pub interface: String,
    /// The address.
    pub ip: IpAddr,
}

impl Network {
    pub(super) fn find(settings: &Settings) -> Self {
        match Offered::find(&settings.interfaces, true) {
            Ok(Offered { addresses, omitted }) => {
                let addresses =
                    addresses.into_iter().map(|it| Address { interface: it.interface, ip: it.ip });
                Self { addresses: addresses.collect(), omitted, problem: None }
            }
            Err(error) => Self { problem: Some(error.to_string()), ..Self::default() },
        }
    }
}

/// The interface by which this rank's connection to `peer` leaves, if they have one and it is TCP.
pub fn interface_to(job: &Job, peer: usize) -> Option<String> {
    job.runtime.directory.interface_to(peer)
}
