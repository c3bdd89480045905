//! The descriptors that tell of new work: every link's socket, and those of the worker's NICs.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{Timespec, epoll};

use crate::transport::Interface;

/// Stands where a rank would in an event.
const NIC: u64 = u64::MAX;

pub(super) struct Events {
    pub(super) epoll: Arc<OwnedFd>,
}

impl Events {
    pub(super) fn new(interface: &Interface) -> io::Result<Self> {
        let events = Self { epoll: Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?) };
        for descriptor in interface.descriptors() {
            match events.add(descriptor, NIC) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                outcome => outcome?,
            }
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

    /// Calls `readable` with each rank whose socket is, and clears the NICs' events.
    pub(super) fn collect(&self, interface: &Interface, mut readable: impl FnMut(usize)) {
        let mut space = [MaybeUninit::uninit(); 64];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default())) else {
            return;
        };
        for event in events {
            match event.data.u64() {
                NIC => interface.clear_events(),
                rank => readable(rank as usize),
            }
        }
    }
}
