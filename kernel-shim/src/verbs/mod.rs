//! RDMA verbs on reliable connections, through a libibverbs that is opened at run time.
//!
//! Each object holds its parent, so teardown always runs in the order that verbs demands.

mod batch;
mod completion_queue;
mod data_direct;
mod device;
mod error;
mod events;
mod library;
mod port;
mod queue_pair;
mod receive_queue;
mod registration;
mod route;
mod sys;

pub use batch::{Action, Local, Payload, Remote, Work, Write};
pub use completion_queue::{Completion, CompletionChannel, CompletionQueue, Finished};
pub use device::{Atomics, Device, Limits, Protocol};
pub use error::{Error, Result};
pub use library::Library;
pub use port::{Gid, GidKind, Port};
pub use queue_pair::{QueuePair, QueuePairConfig};
pub use receive_queue::ReceiveQueue;
pub use registration::{Access, Buffer, Options, Registration};
pub use route::{GlobalRoute, Route};

/// A C structure for which all zeros is a valid value, and means "not set".
///
/// # Safety
/// All zeros must be a valid value of the type.
unsafe trait Zeroed: Sized {
    #[inline]
    fn zeroed() -> Self {
        // SAFETY: the implementer vouches for it.
        unsafe { std::mem::zeroed() }
    }
}
