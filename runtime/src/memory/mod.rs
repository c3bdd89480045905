//! The memory behind regions and staging slots, and its lifetime.

mod accumulation;
mod alarm;
pub(crate) mod cursor;
mod extent;
mod generation;
mod gpu_facts;
pub(crate) mod ledger;
mod registrar;
mod registry;
mod shared;
mod storage;

pub(crate) use accumulation::{Accumulation, RegionLock};
pub(crate) use alarm::Alarm;
pub(crate) use cursor::{Cursor, Pattern};
pub(crate) use extent::Extent;
pub(crate) use gpu_facts::{Export, Flush, GpuFacts, Sharing};
pub(crate) use registrar::{Registrar, Registration, Usage};
pub(crate) use registry::Registry;
pub(crate) use shared::{LEAST_SHARED, SharedPages, SharedView, check_sharing};
pub(crate) use storage::{Owner, Storage, Writers};
