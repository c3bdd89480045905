//! The part of libibverbs's binary interface that we use, under the names of `verbs.h`.
//!
//! Declaring it here lets Persica build with no RDMA headers and no libclang. `tests/verbs-layout` compiles
//! `declarations.rs` with macros of its own, which compare every size, offset and constant with the header's.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;

use super::Zeroed;

/// Structures and unions that we fill in or read whole.
macro_rules! layouts {
    ($($kind:tt $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub $kind $name { $(pub $field: $type,)* }

        // SAFETY: it holds only integers, raw pointers and aggregates of them.
        unsafe impl Zeroed for $name {}
    )*};
}

/// The first fields of structures that the library allocates, and that we reach only through its pointers.
macro_rules! prefixes {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[repr(C)]
        pub struct $name { $(pub $field: $type,)* }
    )*};
}

/// The members of C enumerations, as integers: a newer library may return values that we do not know.
macro_rules! constants {
    ($($($enumeration:ident)? { $($name:ident = $value:expr,)* })*) => {$($(
        pub const $name: c_uint = $value;
    )*)*};
}

include!("declarations.rs");

// rdma-sys leaves these two out, so nothing compares them.
pub const IBV_LINK_LAYER_ETHERNET: u8 = 2;
pub const IBV_QPF_GRH_REQUIRED: u8 = 1;

// `verbs.h` makes the calls of the data path inline, through the provider's table. So do we.

/// # Safety
/// `pair` is live, and the list and its inline bytes are valid during the call.
#[inline(always)]
pub unsafe fn ibv_post_send(pair: *mut ibv_qp, first: *mut ibv_send_wr) -> c_int {
    // SAFETY: the caller vouches for the arguments, and a queue pair's context outlives it.
    unsafe { ((*(*pair).context).ops.post_send)(pair, first, MaybeUninit::uninit().as_mut_ptr()) }
}

/// # Safety
/// `pair` is live, the list is valid during the call, and its buffers are until they complete.
#[inline(always)]
pub unsafe fn ibv_post_recv(pair: *mut ibv_qp, first: *mut ibv_recv_wr) -> c_int {
    // SAFETY: as in `ibv_post_send`.
    unsafe { ((*(*pair).context).ops.post_recv)(pair, first, &mut std::ptr::null_mut()) }
}

/// # Safety
/// As for `ibv_post_recv`.
#[inline(always)]
pub unsafe fn ibv_post_srq_recv(queue: *mut ibv_srq, first: *mut ibv_recv_wr) -> c_int {
    // SAFETY: the caller vouches for the arguments, and a queue's context outlives it.
    unsafe { ((*(*queue).context).ops.post_srq_recv)(queue, first, &mut std::ptr::null_mut()) }
}

/// # Safety
/// `queue` is live, and `room` has space for `count` completions.
#[inline(always)]
pub unsafe fn ibv_poll_cq(queue: *mut ibv_cq, count: c_int, room: *mut ibv_wc) -> c_int {
    // SAFETY: the caller vouches for the arguments, and a queue's context outlives it.
    unsafe { ((*(*queue).context).ops.poll_cq)(queue, count, room) }
}

/// # Safety
/// `queue` is live.
#[inline]
pub unsafe fn ibv_req_notify_cq(queue: *mut ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: as in `ibv_poll_cq`.
    unsafe { ((*(*queue).context).ops.req_notify_cq)(queue, solicited_only) }
}
