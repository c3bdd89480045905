//! The descriptors that tell of new work: every link's socket, and each NIC's two channels.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use persica_kernel_shim::verbs::Device;
use rustix::event::{Timespec, epoll};

/// Stand where a rank would in an event.
const COMPLETIONS: u64 = u64::MAX;
const NIC_EVENTS: u64 = u64::MAX - 1;

pub(super) struct Events {
    pub(super) epoll: Arc<OwnedFd>,
    nics: Vec<Arc<Device>>,
}

impl Events {
    pub(super) fn new(nics: Vec<Arc<Device>>) -> io::Result<Self> {
        let events = Self { epoll: Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?), nics };
        for nic in &events.nics {
            events.add(nic.completion_fd(), COMPLETIONS)?;
            events.add(nic.async_fd(), NIC_EVENTS)?;
        }
        Ok(events)
    }

    fn add(&self, fd: BorrowedFd<'_>, source: u64) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, fd, epoll::EventData::new_u64(source), epoll::EventFlags::IN)?)
    }

    pub(super) fn watch(&self, socket: BorrowedFd<'_>, rank: usize) -> io::Result<()> {
        self.add(socket, rank as u64)
    }

    /// Closing the socket is not enough: a child of `fork` may hold a copy.
    pub(super) fn forget(&self, socket: BorrowedFd<'_>) {
        let _ = epoll::delete(&self.epoll, socket);
    }

    /// Calls `readable` with each rank whose socket is, and clears the NICs' channels.
    pub(super) fn collect(&self, mut readable: impl FnMut(usize)) {
        let mut space = [MaybeUninit::uninit(); 64];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default())) else {
            return;
        };
        for event in events {
            match event.data.u64() {
                COMPLETIONS => self.nics.iter().for_each(|nic| nic.clear_completion_events()),
                // One that is fatal also fails the work on each queue pair, and is reported from there.
                NIC_EVENTS => {
                    for event in
                        self.nics.iter().flat_map(|nic| std::iter::from_fn(|| nic.next_async_event()))
                    {
                        match event.fatal_to_device {
                            true => tracing::warn!("{}", event.description),
                            false => tracing::debug!("{}", event.description),
                        }
                    }
                }
                rank => readable(rank as usize),
            }
        }
    }
}
