//! One-sided communication between GPUs, over RDMA, TCP and shared memory.
//!
//! A [`Job`] is a fixed set of ranks. Each makes [`Region`]s of host or GPU memory, which the others name
//! by [`Handle`]s. A [`Queue`] puts to them and gets from them, and a [`Signal`] tells a rank that its
//! data has arrived. A [`Chain`] is a list of such operations, strided in up to three dimensions, that is
//! prepared once and started from the CPU, a [`Stream`] or a kernel. The same program runs on every path,
//! from GPUDirect RDMA down to TCP.
//!
//! For PGAS layers and solvers there are also a symmetric [`Heap`], and [`Team`]s with collective calls. Servers that
//! start and stop on their own use [`Endpoint`]s in place of a job.
//!
//! ```
//! use persica::{Job, Memory, Until, Update};
//!
//! let job = Job::join()?;
//! let (mine, inbox) = (job.alloc(5, Memory::Host)?, job.alloc(5, Memory::Host)?);
//! let inboxes = job.exchange(&inbox)?;
//! let arrived = job.signals(1)?;
//!
//! let next = (job.rank() + 1) % job.size();
//! mine.write(0, b"hello")?;
//! job.queue().put_signal(mine.span(..), inboxes[next].at(0), arrived.on(next, 0)?, Update::Add(1))?;
//!
//! arrived.get(0)?.wait(Until::AtLeast(1))?;
//! let mut text = [0; 5];
//! inbox.read(0, &mut text)?;
//! assert_eq!(&text, b"hello");
//! # Ok::<(), persica::Error>(())
//! ```

mod api;
mod base;
mod bootstrap;
mod collective;
mod control;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod gpu;
mod job;
mod memory;
mod protocol;
#[doc(hidden)]
pub mod survey;
mod transport;
mod worker;

pub use api::block::{Block, LocalBlock, RemoteBlock};
pub use api::buffer::{Input, Output};
pub use api::chain::{Chain, ChainBuilder};
pub use api::endpoint::{Endpoint, Event, Peer, PeerMessage, Request};
pub use api::handle::{Handle, Place};
pub use api::message::Message;
pub use api::queue::{Queue, QueueOptions, Ticket};
pub use api::reduction::Reduction;
pub use api::region::{Memory, Region, Span};
pub use api::signal::{Signal, Signals, Wait};
pub use api::stream::Stream;
pub use api::strides::{Axis, Strides};
pub use base::atomic::{Atomic, Word};
pub use base::counters::{Counters, CpuWork};
pub use base::element::{Element, Operator};
pub use base::error::{Error, Result};
pub use base::path::{Mechanism, Path};
pub use base::settings::{Setting, Settings, Transport};
pub use base::signal::{Until, Update};
pub use base::twin;
pub use bootstrap::JobId;
pub use collective::heap::Heap;
pub use collective::team::{Collective, GpuTeam, Pending, Team};
pub use half::{bf16, f16};
pub use job::Job;
pub use worker::Cancellation;

#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Readme;
