//! GPU memory: making regions of it, sharing it, and copying to and from it without the worker calling CUDA.

mod allocator;
mod cells;
mod choice;
mod copier;
mod device;
mod job;
pub(crate) mod layout;
mod mailbox;
mod protocol_1;
mod ring;
mod sharing;
mod staging;
mod table;
pub(crate) mod team;
mod units;

pub(crate) use choice::{local_ordinal, locations};
pub(crate) use device::{Device, Purpose, STAGED_BY_SETTING, StreamCall, Width, flush_for};
pub(crate) use job::Job;
pub(crate) use mailbox::{Mailbox, Room, StreamRing};
pub(crate) use sharing::{Mapping, Rights};
pub(crate) use staging::{Pool, Staging};
pub(crate) use table::{Description, Table};

/// The threads in a block of the runtime's kernels.
const THREADS: u32 = 256;
