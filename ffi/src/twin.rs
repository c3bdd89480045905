//! Twins, for kernels. `persica_twins.h` declares their types.

use std::mem::MaybeUninit;

use persica::twin::{
    Chain as persica_chain_twin, Handle as persica_handle_twin, Region as persica_region_twin,
    Stream as persica_stream_twin, Team as persica_gpu_team_twin,
};

use crate::arguments::given;
use crate::boundary::call;
use crate::chain::persica_chain;
use crate::error::{Result, persica_status};
use crate::gpu_team::persica_gpu_team;
use crate::place::{persica_local, persica_remote};
use crate::signal::persica_signals;
use crate::stream::persica_stream;

fn make<T>(twin: Option<&mut MaybeUninit<T>>, body: impl FnOnce() -> Result<T>) -> persica_status {
    call(|| {
        given(twin, "twin")?.write(body()?);
        Ok(())
    })
}

/// Gives the `persica::Stream` through which kernels communicate. They may run on any stream of this GPU.
///
/// Order: it has the limits on waits that the stream has now. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_twin_of_stream(
    stream: Option<&persica_stream>,
    twin: Option<&mut MaybeUninit<persica_stream_twin>>,
) -> persica_status {
    make(twin, || Ok(given(stream, "stream")?.0.twin()))
}

/// Gives the `persica::Local` of a place in a region, or of one signal.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_twin_of_local(
    place: persica_local,
    twin: Option<&mut MaybeUninit<persica_region_twin>>,
) -> persica_status {
    make(twin, || place.twin())
}

/// Gives the `persica::Remote` of a place in a handle, or of one signal.
///
/// Order: attaches the handle, if this is its first use. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_twin_of_remote(
    place: persica_remote,
    twin: Option<&mut MaybeUninit<persica_handle_twin>>,
) -> persica_status {
    make(twin, || Ok(place.word()?.twin()?))
}

/// Gives the `persica::Local` with which a kernel waits for the next round of a set of signals.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_twin_of_signals(
    signals: Option<&persica_signals>,
    twin: Option<&mut MaybeUninit<persica_region_twin>>,
) -> persica_status {
    make(twin, || Ok(given(signals, "signals")?.0.twin()))
}

/// Gives the `persica::Chain` by which a kernel starts a chain.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_twin_of_chain(
    chain: Option<&persica_chain>,
    twin: Option<&mut MaybeUninit<persica_chain_twin>>,
) -> persica_status {
    make(twin, || Ok(given(chain, "chain")?.chain.twin()))
}

/// Gives the `persica::Team` with which kernels make a team's calls, as part of the stream's queue.
///
/// Order: it has the limits on waits that the stream has now. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_twin_of_gpu_team(
    team: Option<&persica_gpu_team>,
    stream: Option<&persica_stream>,
    twin: Option<&mut MaybeUninit<persica_gpu_team_twin>>,
) -> persica_status {
    make(twin, || Ok(given(team, "team")?.0.twin(&given(stream, "stream")?.0)?))
}
