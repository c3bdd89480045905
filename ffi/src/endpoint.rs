//! Endpoints and their events.

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};

use persica::{Endpoint, Event, PeerMessage};

use self::persica_event_kind::*;
use crate::arguments::{array, c_string, given, int};
use crate::boundary::{call, create, destroy, query};
use crate::error::persica_status::{self, PERSICA_OK};
use crate::error::{Result, invalid, status_of};
use crate::job::persica_job;
use crate::limits::{Limits, persica_limits};
use crate::peer::persica_peer;
use crate::region::{persica_memory, persica_region};
use crate::settings::persica_settings;

/// A place at which peers that come and go can reach this process's regions, and it theirs. No call that connects,
/// attaches, posts, cancels or destroys waits for a peer, and the loss of one concerns no other.
pub struct persica_endpoint(Endpoint);

/// Where an endpoint listens. The first `len` bytes hold no secret, and may travel any way.
#[repr(C)]
pub struct persica_address {
    /// How many of the bytes count.
    pub len: usize,
    /// What `persica_endpoint_connect` takes.
    pub bytes: [u8; 1024],
}

impl persica_address {
    pub(crate) fn new(address: &[u8]) -> Result<Self> {
        let mut bytes = [0; 1024];
        bytes
            .get_mut(..address.len())
            .ok_or_else(|| invalid("the address is too long"))?
            .copy_from_slice(address);
        Ok(Self { len: address.len(), bytes })
    }
}

/// What an event tells. A later release may add more.
#[repr(i32)]
pub enum persica_event_kind {
    /// `peer` has sent the `len` bytes at `data`.
    PERSICA_EVENT_MESSAGE = 0,
    /// The request `id` to `peer` has ended with `status`. The event is withdrawn if the request is destroyed after it
    /// has told its outcome itself.
    PERSICA_EVENT_ENDED = 1,
    /// The caller's own memory in the destroyed region `id` is the caller's again.
    PERSICA_EVENT_RELEASED = 2,
    /// `peer` has closed, died, fallen silent or been cut off. Its messages come first.
    PERSICA_EVENT_LOST = 3,
}

/// What has happened at an endpoint. Only the library makes one, and may add fields at the end. What it points to lives
/// as long as it does, and the fields that its kind does not name are zero.
#[repr(C)]
pub struct persica_event {
    /// What it tells.
    pub kind: persica_event_kind,
    /// How the request has ended, or `PERSICA_ERROR_PEER_LOST` for a loss.
    pub status: persica_status,
    /// Why, for people. It is empty if the status is `PERSICA_OK`.
    pub description: *const c_char,
    /// That of the request or the region.
    pub id: u64,
    /// `persica_peer_copy` keeps it for longer.
    pub peer: *const persica_peer,
    /// The message.
    pub data: *const u8,
    /// Its length.
    pub len: usize,
}

impl persica_event {
    fn new(event: Event) -> Result<Self> {
        let (kind, id, outcome, peer, data) = match event {
            Event::Message(message) => {
                (PERSICA_EVENT_MESSAGE, 0, Ok(()), Some(message.peer), Some(message.data))
            }
            Event::Ended { peer, request, outcome, .. } => {
                (PERSICA_EVENT_ENDED, request, outcome, Some(peer), None)
            }
            Event::Released { region, .. } => (PERSICA_EVENT_RELEASED, region, Ok(()), None, None),
            Event::Lost { peer, .. } => (PERSICA_EVENT_LOST, 0, peer.check(), Some(peer), None),
            other => return Err(invalid(format_args!("C has no name for {other:?}"))),
        };
        Ok(Self {
            kind,
            status: outcome.as_ref().map_or_else(|error| status_of(error).0, |()| PERSICA_OK),
            description: outcome.map_or_else(c_string, |()| CString::default()).into_raw(),
            id,
            peer: peer.map_or(std::ptr::null(), |peer| Box::into_raw(Box::new(persica_peer(peer)))),
            len: data.as_ref().map_or(0, Vec::len),
            data: data.map_or(std::ptr::null(), |data| Box::into_raw(data.into_boxed_slice()).cast()),
        })
    }

    pub(crate) fn of_message(message: PeerMessage) -> Result<Self> {
        Self::new(Event::Message(message))
    }
}

impl Drop for persica_event {
    fn drop(&mut self) {
        // SAFETY: `new` made each pointer that is not null with `into_raw`.
        unsafe {
            drop(CString::from_raw(self.description.cast_mut()));
            if !self.peer.is_null() {
                drop(Box::from_raw(self.peer.cast_mut()));
            }
            if !self.data.is_null() {
                drop(Box::from_raw(std::ptr::slice_from_raw_parts_mut(self.data.cast_mut(), self.len)));
            }
        }
    }
}

/// Starts to listen. Peers need the same secret: that of the settings, or else the key file's. With null `settings`, it
/// reads them from the environment.
///
/// Order: none. Threads: any, while none changes the environment.
#[unsafe(no_mangle)]
pub extern "C" fn persica_endpoint_create(
    settings: Option<&persica_settings>,
    endpoint: Option<&mut MaybeUninit<*mut persica_endpoint>>,
) -> persica_status {
    create(endpoint, || Ok(persica_endpoint(Endpoint::new(persica_settings::or_environment(settings)?)?)))
}

/// Like `persica_endpoint_create`, on this rank's regions, so that it can serve processes outside the job. A rank has
/// one at a time. Only the secret, interfaces, ports and transports of `settings` count.
///
/// Order: none. Threads: any, while none changes the environment.
#[unsafe(no_mangle)]
pub extern "C" fn persica_endpoint_create_in_job(
    job: Option<&persica_job>,
    settings: Option<&persica_settings>,
    endpoint: Option<&mut MaybeUninit<*mut persica_endpoint>>,
) -> persica_status {
    create(endpoint, || {
        Ok(persica_endpoint(given(job, "job")?.0.endpoint(persica_settings::or_environment(settings)?)?))
    })
}

/// Gives the bytes with which others connect to it.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_endpoint_address(
    endpoint: Option<&persica_endpoint>,
    address: Option<&mut MaybeUninit<persica_address>>,
) -> persica_status {
    call(|| {
        given(address, "address")?.write(persica_address::new(&given(endpoint, "endpoint")?.0.address())?);
        Ok(())
    })
}

/// Gives the peer whose address is the `len` bytes at `address`, and which makes no call for this. Work can be posted
/// at once, and fails if no connection comes about. Two endpoints have one connection, whichever has called.
///
/// Order: does not wait. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_endpoint_connect(
    endpoint: Option<&persica_endpoint>,
    address: *const c_void,
    len: usize,
    peer: Option<&mut MaybeUninit<*mut persica_peer>>,
) -> persica_status {
    create(peer, || {
        // SAFETY: the header's rule for pointers.
        let address = unsafe { array(address.cast(), len, "bytes") }?;
        Ok(persica_peer(given(endpoint, "endpoint")?.0.connect(address)?))
    })
}

/// Gives the CUDA ordinal of this process's GPU, as `persica_job_local_gpu` does.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_endpoint_local_gpu(
    endpoint: Option<&persica_endpoint>,
    ordinal: Option<&mut MaybeUninit<c_int>>,
) -> persica_status {
    call(|| {
        given(ordinal, "ordinal")?.write(int(given(endpoint, "endpoint")?.0.local_gpu()?));
        Ok(())
    })
}

/// Allocates a region of `len` zeros, for all peers. Destroying an endpoint's region waits for none of them.
///
/// Order: on a GPU, CUDA may wait for running kernels. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_endpoint_alloc(
    endpoint: Option<&persica_endpoint>,
    len: usize,
    memory: persica_memory,
    region: Option<&mut MaybeUninit<*mut persica_region>>,
) -> persica_status {
    create(region, || Ok(persica_region(given(endpoint, "endpoint")?.0.alloc(len, memory.check()?)?)))
}

/// Makes a region of the caller's `len` bytes at `start`, which on a GPU is the device pointer. They stay readable and
/// writable until the region has been destroyed and `PERSICA_EVENT_RELEASED` has come, or a close has succeeded.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_endpoint_register(
    endpoint: Option<&persica_endpoint>,
    start: *mut c_void,
    len: usize,
    memory: persica_memory,
    region: Option<&mut MaybeUninit<*mut persica_region>>,
) -> persica_status {
    create(region, || {
        let (endpoint, memory) = (given(endpoint, "endpoint")?, memory.check()?);
        // SAFETY: the caller's promise is passed on.
        Ok(persica_region(unsafe { endpoint.0.register_raw(start.cast(), len, memory) }?))
    })
}

/// Like `persica_endpoint_register`, for memory that no call of any process may write.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_endpoint_register_read_only(
    endpoint: Option<&persica_endpoint>,
    start: *const c_void,
    len: usize,
    memory: persica_memory,
    region: Option<&mut MaybeUninit<*mut persica_region>>,
) -> persica_status {
    create(region, || {
        let (endpoint, memory) = (given(endpoint, "endpoint")?, memory.check()?);
        // SAFETY: the caller's promise is passed on.
        Ok(persica_region(unsafe { endpoint.0.register_read_only(start.cast(), len, memory) }?))
    })
}

/// Waits for the oldest message from any peer, and leaves other events where they are. A loss does not end the wait.
///
/// Order: the writes of a message's request have landed, and its reads have been served. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_endpoint_receive(
    endpoint: Option<&persica_endpoint>,
    limits: *const persica_limits,
    message: Option<&mut MaybeUninit<*mut persica_event>>,
) -> persica_status {
    create(message, || {
        // SAFETY: the header's rule for pointers.
        let timeout = unsafe { Limits::timeout(limits) }?;
        persica_event::of_message(given(endpoint, "endpoint")?.0.receive(timeout)?)
    })
}

/// Waits for the oldest event. With a timeout of 0, `PERSICA_ERROR_TIMED_OUT` says that there is none.
///
/// Order: as `persica_endpoint_receive`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_endpoint_next_event(
    endpoint: Option<&persica_endpoint>,
    limits: *const persica_limits,
    event: Option<&mut MaybeUninit<*mut persica_event>>,
) -> persica_status {
    create(event, || {
        // SAFETY: the header's rule for pointers.
        let timeout = unsafe { Limits::timeout(limits) }?;
        persica_event::new(given(endpoint, "endpoint")?.0.next_event(timeout)?)
    })
}

/// A descriptor that is readable while there are events, and once the endpoint is closed. It is only to be polled, and
/// lives as long as the endpoint.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_endpoint_fileno(endpoint: Option<&persica_endpoint>) -> c_int {
    query(-1, || Ok(given(endpoint, "endpoint")?.0.as_fd().as_raw_fd()))
}

/// Stops listening, cancels all requests, closes all peers and ends other threads' waits. Messages that have not left
/// yet are dropped, and so are unread events.
///
/// Order: after `PERSICA_OK`, destroyed regions are released, and any other will be as it is destroyed. It waits for no
/// peer, and gives `PERSICA_ERROR_BUSY` while one can still reach GPU memory that it has mapped, or the memory of
/// requests on libfabric. It is closed all the same, and a later call says whether that has ended. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_endpoint_close(endpoint: Option<&persica_endpoint>) -> persica_status {
    call(|| Ok(given(endpoint, "endpoint")?.0.close()?))
}

/// Closes the endpoint, and frees it.
///
/// Order: as `persica_endpoint_close`. Threads: alone on `endpoint`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_endpoint_destroy(endpoint: Option<Box<persica_endpoint>>) {
    destroy(endpoint);
}

/// Frees the event, and all that it points to.
///
/// Order: none. Threads: alone on `event`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_event_destroy(event: Option<Box<persica_event>>) {
    destroy(event);
}
