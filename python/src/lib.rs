//! `persica._native`, which the package `persica` exports. `_native.pyi` has the types and the reference.
//!
//! The first group of modules needs no job. No lock is taken and nothing of the runtime's is dropped while the GIL is
//! held, since either may wait for another rank.

mod batch;
mod element;
mod errors;
mod handle;
mod ownership;
mod pages;
mod region;
mod settings;
mod slicing;
mod tensor;
mod waiting;

mod chain;
mod command;
mod endpoint;
mod job;
mod joining;
mod queue;
mod signals;
mod stream;
mod team;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        chain::{Block, Chain},
        command::run_command,
        endpoint::Endpoint,
        endpoint::event::{Ended, Lost, Message, Released},
        endpoint::peer::Peer,
        endpoint::request::{Alarm, Request},
        handle::Handle,
        job::Job,
        queue::Queue,
        region::Region,
        signals::{RemoteSignal, Signals},
        stream::Stream,
        team::Team,
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
