//! An endpoint's peers, and posting to them.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use persica::{Handle, Peer, Place, Region, Request, Span};

use crate::arguments::{array, given};
use crate::boundary::{call, create, destroy, query};
use crate::endpoint::{persica_address, persica_event};
use crate::error::{Result, persica_status};
use crate::handle::persica_handle;
use crate::limits::{Limits, persica_limits};
use crate::place::{persica_local, persica_remote};
use crate::region::{persica_handle_bytes, persica_region};
use crate::request::persica_request;

/// Another endpoint, for as long as one connection to it lasts. A call that posts to it returns at once, and gives
/// `PERSICA_ERROR_BUSY` past 16,384 requests and messages, or 16 MiB of messages.
pub struct persica_peer(pub(crate) Peer);

/// One read or write of a request.
#[repr(C)]
pub struct persica_part {
    /// In a region of this process.
    pub here: persica_local,
    /// In a handle from `persica_peer_attach`.
    pub there: persica_remote,
    /// The number of bytes.
    pub len: usize,
}

type Posted = persica::Result<Request>;
type PostParts = fn(&Peer, &[(Span<'_>, Place<'_>)], Option<&[u8]>) -> Posted;
type PostPages = fn(&Peer, &Region, &[usize], &Handle, &[usize], usize, Option<&[u8]>) -> Posted;

/// # Safety
/// `start` is null, for no message, or points to `len` bytes.
unsafe fn message<'a>((start, len): (*const c_void, usize)) -> Result<Option<&'a [u8]>> {
    // SAFETY: the caller's promise is passed on.
    let bytes = unsafe { array(start.cast(), len, "message's bytes") }?;
    Ok((!start.is_null()).then_some(bytes))
}

/// # Safety
/// The pointers follow the header's rule.
unsafe fn post_parts(
    post: PostParts,
    peer: Option<&persica_peer>,
    (parts, count): (*const persica_part, usize),
    notify: (*const c_void, usize),
) -> Result<persica_request> {
    // SAFETY: the caller's promise is passed on.
    let (parts, notify) = unsafe { (array(parts, count, "parts")?, message(notify)?) };
    let parts = parts.iter().map(|part| Ok((part.here.span(part.len)?, part.there.place()?)));
    Ok(persica_request(post(&given(peer, "peer")?.0, &parts.collect::<Result<Vec<_>>>()?, notify)?))
}

/// # Safety
/// The pointers follow the header's rule.
unsafe fn post_pages(
    post: PostPages,
    peer: Option<&persica_peer>,
    (here, my_pages): (Option<&persica_region>, *const usize),
    (there, their_pages): (Option<&persica_handle>, *const usize),
    (count, page_len): (usize, usize),
    notify: (*const c_void, usize),
) -> Result<persica_request> {
    let (peer, here, there) =
        (&given(peer, "peer")?.0, &given(here, "region")?.0, &given(there, "handle")?.0);
    // SAFETY: the caller's promise is passed on.
    let (mine, theirs, notify) =
        unsafe { (array(my_pages, count, "pages")?, array(their_pages, count, "pages")?, message(notify)?) };
    Ok(persica_request(post(peer, here, mine, there, theirs, page_len, notify)?))
}

/// The number by which errors name it, from 1. No other peer of this process has it, now or later.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_peer_id(peer: Option<&persica_peer>) -> u64 {
    query(0, || Ok(given(peer, "peer")?.0.id()))
}

/// Gives its address.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_peer_address(
    peer: Option<&persica_peer>,
    address: Option<&mut MaybeUninit<persica_address>>,
) -> persica_status {
    call(|| {
        given(address, "address")?.write(persica_address::new(&given(peer, "peer")?.0.address())?);
        Ok(())
    })
}

/// Fails with `PERSICA_ERROR_PEER_LOST` once the peer is lost or closed.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_peer_check(peer: Option<&persica_peer>) -> persica_status {
    call(|| Ok(given(peer, "peer")?.0.check()?))
}

/// Makes another object for the same peer.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_peer_copy(
    peer: Option<&persica_peer>,
    copy: Option<&mut MaybeUninit<*mut persica_peer>>,
) -> persica_status {
    create(copy, || Ok(persica_peer(given(peer, "peer")?.0.clone())))
}

/// Attaches the region of this peer that `bytes` name. The handle serves its requests, and no queue, chain or stream.
///
/// Order: does not wait. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_peer_attach(
    peer: Option<&persica_peer>,
    bytes: Option<&persica_handle_bytes>,
    handle: Option<&mut MaybeUninit<*mut persica_handle>>,
) -> persica_status {
    create(handle, || Ok(persica_handle(given(peer, "peer")?.0.attach(&given(bytes, "bytes")?.bytes)?)))
}

/// Posts a request that copies each part from here to there. Unless `notify` is null, a copy of its `notify_len` bytes
/// goes with it as a message.
///
/// Order: the message arrives after all parts have landed. Parts and requests are unordered. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_peer_write(
    peer: Option<&persica_peer>,
    parts: *const persica_part,
    count: usize,
    notify: *const c_void,
    notify_len: usize,
    request: Option<&mut MaybeUninit<*mut persica_request>>,
) -> persica_status {
    // SAFETY: the header's rule for pointers.
    create(request, || unsafe { post_parts(Peer::write, peer, (parts, count), (notify, notify_len)) })
}

/// Like `persica_peer_write`, from there to here.
///
/// Order: the message arrives after all parts have been read. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_peer_read(
    peer: Option<&persica_peer>,
    parts: *const persica_part,
    count: usize,
    notify: *const c_void,
    notify_len: usize,
    request: Option<&mut MaybeUninit<*mut persica_request>>,
) -> persica_status {
    // SAFETY: the header's rule for pointers.
    create(request, || unsafe { post_parts(Peer::read, peer, (parts, count), (notify, notify_len)) })
}

/// Like `persica_peer_write`, from each of `count` pages here to the page there in the same position of its list. Both
/// regions are cut into pages of `page_len` bytes, which are numbered from 0.
///
/// Order: as `persica_peer_write`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_peer_write_pages(
    peer: Option<&persica_peer>,
    here: Option<&persica_region>,
    my_pages: *const usize,
    there: Option<&persica_handle>,
    their_pages: *const usize,
    count: usize,
    page_len: usize,
    notify: *const c_void,
    notify_len: usize,
    request: Option<&mut MaybeUninit<*mut persica_request>>,
) -> persica_status {
    let (here, there) = ((here, my_pages), (there, their_pages));
    // SAFETY: the header's rule for pointers.
    create(request, || unsafe {
        post_pages(Peer::write_pages, peer, here, there, (count, page_len), (notify, notify_len))
    })
}

/// Like `persica_peer_write_pages`, from there to here.
///
/// Order: as `persica_peer_read`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_peer_read_pages(
    peer: Option<&persica_peer>,
    here: Option<&persica_region>,
    my_pages: *const usize,
    there: Option<&persica_handle>,
    their_pages: *const usize,
    count: usize,
    page_len: usize,
    notify: *const c_void,
    notify_len: usize,
    request: Option<&mut MaybeUninit<*mut persica_request>>,
) -> persica_status {
    let (here, there) = ((here, my_pages), (there, their_pages));
    // SAFETY: the header's rule for pointers.
    create(request, || unsafe {
        post_pages(Peer::read_pages, peer, here, there, (count, page_len), (notify, notify_len))
    })
}

/// Sends a copy of `len` bytes, at most `PERSICA_MAX_MESSAGE_LEN`.
///
/// Order: messages to one peer arrive once and in order, with a request or without. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_peer_send(
    peer: Option<&persica_peer>,
    data: *const c_void,
    len: usize,
) -> persica_status {
    // SAFETY: the header's rule for pointers.
    call(|| Ok(given(peer, "peer")?.0.send(unsafe { array(data.cast(), len, "bytes") }?)?))
}

/// Waits for this peer's oldest message. Once none is left, it fails as `persica_peer_check` does.
///
/// Order: as `persica_endpoint_receive`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_peer_receive(
    peer: Option<&persica_peer>,
    limits: *const persica_limits,
    message: Option<&mut MaybeUninit<*mut persica_event>>,
) -> persica_status {
    create(message, || {
        // SAFETY: the header's rule for pointers.
        let timeout = unsafe { Limits::timeout(limits) }?;
        persica_event::of_message(given(peer, "peer")?.0.receive(timeout)?)
    })
}

/// Cancels the peer's requests and ends the connection, which the other end sees as a loss.
///
/// Order: messages that have been sent still arrive while the endpoint is open, unless a request was under way or the
/// peer takes less than 256 KiB of them in a timeout. Until they have, it can still read and write this end's
/// regions. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_peer_close(peer: Option<&persica_peer>) -> persica_status {
    call(|| given(peer, "peer").map(|peer| peer.0.close()))
}

/// Like `persica_peer_close`, but drops the messages that have not left.
///
/// Order: nothing more of the peer's lands here, except in memory that it has mapped: regions of this host that are
/// allocated or on a GPU. libfabric cannot stop the writes that are under way. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_peer_abort(peer: Option<&persica_peer>) -> persica_status {
    call(|| given(peer, "peer").map(|peer| peer.0.abort()))
}

/// Frees this object, and leaves the connection as it is.
///
/// Order: none. Threads: alone on `peer`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_peer_destroy(peer: Option<Box<persica_peer>>) {
    destroy(peer);
}
