//! The cases, a file for each subject.
//!
//! To add one, write a function named for its promise and list it in its file's `CASES`; a new file also
//! takes a line below. A case starts from [`Rank::share`](crate::harness::Rank::share), which checks the
//! path, and ends with a barrier, so that no region goes while it is needed. Where it can, each rank sends
//! to the next: that works for any number of ranks, and tries a lopsided path both ways.

mod allocators;
mod atomics;
mod bad_input;
mod chains;
mod confinement;
mod costs;
mod endpoints;
mod endurance;
mod fabrics;
mod failover;
mod fairness;
mod faults;
mod forks;
mod gpu;
mod gpu_hosts;
mod insight;
pub mod libfabric;
mod messages;
mod nics;
mod ordering;
mod own_workers;
mod progress;
mod rails;
mod random;
mod read_only;
mod reordering;
mod retirement;
mod scale;
mod streams;
mod strides;
mod support;
mod suspension;
mod teams;
mod threads;
mod transfers;
mod waiting;
mod words;

use crate::harness::Case;

pub static CASES: &[&[Case]] = &[
    transfers::CASES,
    ordering::CASES,
    words::CASES,
    strides::CASES,
    messages::CASES,
    endpoints::requests::CASES,
    endpoints::events::CASES,
    endpoints::losses::CASES,
    endpoints::closing::CASES,
    endpoints::crowds::CASES,
    progress::CASES,
    waiting::CASES,
    threads::CASES,
    fairness::CASES,
    own_workers::CASES,
    random::CASES,
    bad_input::CASES,
    read_only::CASES,
    retirement::CASES,
    suspension::CASES,
    faults::CASES,
    failover::CASES,
    fabrics::CASES,
    libfabric::CASES,
    rails::CASES,
    nics::CASES,
    reordering::CASES,
    scale::CASES,
    confinement::CASES,
    forks::CASES,
    endurance::chaos::CASES,
    endurance::soak::CASES,
    endurance::crowd::CASES,
    gpu::CASES,
    gpu_hosts::CASES,
    costs::CASES,
    insight::CASES,
    allocators::CASES,
    atomics::CASES,
    chains::blocks::CASES,
    chains::preparing::CASES,
    chains::random::CASES,
    chains::lives::CASES,
    chains::costs::CASES,
    streams::order::CASES,
    streams::kernels::CASES,
    streams::deadlocks::CASES,
    streams::failures::CASES,
    streams::gpu_signals::CASES,
    streams::fences::CASES,
    streams::counts::CASES,
    streams::independence::CASES,
    teams::moves::CASES,
    teams::reductions::CASES,
    teams::any_call::CASES,
    teams::on_gpus::CASES,
    teams::members::CASES,
    teams::hosts::CASES,
    teams::failures::CASES,
    teams::disagreements::CASES,
    teams::limits::CASES,
    teams::heap::CASES,
    teams::costs::CASES,
];
