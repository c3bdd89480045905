//! A device's asynchronous events. Whichever thread takes one passes it on to the queue pairs that it concerns.

use std::collections::BTreeMap;
use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::error::{Error, check};
use super::library::text;
use super::sys::{self, ibv_async_event, ibv_qp};
use super::{Device, Zeroed};

/// What is kept for one queue pair.
#[derive(Default)]
pub(super) struct Watcher {
    /// The addresses of its completion queue and of its shared receive queue, by which events name those.
    pub queues: [usize; 2],
    pub took_last_receive: bool,
    pub on_failure: Option<Box<dyn Fn(Error) + Send>>,
}

#[derive(Default)]
pub(super) struct Heard {
    /// By the queue pair's number.
    pub watchers: BTreeMap<u32, Watcher>,
    port_changes: u64,
}

#[derive(Default)]
pub(super) struct Events(Mutex<Heard>);

impl Events {
    pub fn lock(&self) -> MutexGuard<'_, Heard> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Events")
    }
}

/// What an event means to us.
enum Meaning {
    PairFailed(u32),
    QueueFailed(usize),
    DeviceFailed,
    LastReceive(u32),
    PortChanged,
    Nothing,
}

impl Device {
    /// Becomes readable when there is something for [`Self::take_events`].
    pub fn async_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context, and so its descriptor, lives as long as `self`.
        unsafe { BorrowedFd::borrow_raw((*self.context.as_ptr()).async_fd) }
    }

    /// Takes all events, and [fails](super::QueuePair::on_failure) the queue pairs to which one is fatal.
    ///
    /// Returns how often the state, addresses or partitions of a port have changed since the device was opened.
    pub fn take_events(&self) -> u64 {
        let mut heard = self.events.lock();
        while let Some((kind, meaning)) = self.next_event() {
            // SAFETY: the call takes any value, and returns a static string.
            let words = unsafe { text((self.library.ibv_event_type_str)(kind)) };
            match kind {
                sys::IBV_EVENT_PORT_ERR => tracing::warn!("a port of {} has gone down", self.name()),
                sys::IBV_EVENT_DEVICE_FATAL => tracing::warn!("{}: {words}", self.name()),
                _ => tracing::debug!("{}: {words}", self.name()),
            }
            let fail = |watcher: &Watcher| {
                if let Some(report) = &watcher.on_failure {
                    report(Error::event(self.name(), kind, &words));
                }
            };
            match meaning {
                Meaning::PairFailed(number) => {
                    if let Some(watcher) = heard.watchers.get(&number) {
                        fail(watcher);
                    }
                }
                Meaning::QueueFailed(queue) => {
                    heard.watchers.values().filter(|watcher| watcher.queues.contains(&queue)).for_each(fail);
                }
                Meaning::DeviceFailed => heard.watchers.values().for_each(fail),
                Meaning::LastReceive(number) => {
                    heard.watchers.entry(number).and_modify(|watcher| watcher.took_last_receive = true);
                }
                Meaning::PortChanged => heard.port_changes += 1,
                Meaning::Nothing => {}
            }
        }
        heard.port_changes
    }

    fn next_event(&self) -> Option<(u32, Meaning)> {
        let mut event = ibv_async_event::zeroed();
        // SAFETY: the context is open, and `event` is writable.
        check(unsafe { (self.library.ibv_get_async_event)(self.context.as_ptr(), &mut event) }).ok()?;
        // SAFETY: it is called for events of a queue pair, which is destroyed only once they are acknowledged.
        let number = || unsafe { (*event.element.cast::<ibv_qp>()).qp_num };
        let meaning = match event.event_type {
            sys::IBV_EVENT_QP_FATAL | sys::IBV_EVENT_QP_REQ_ERR | sys::IBV_EVENT_QP_ACCESS_ERR => {
                Meaning::PairFailed(number())
            }
            sys::IBV_EVENT_CQ_ERR | sys::IBV_EVENT_SRQ_ERR => Meaning::QueueFailed(event.element.addr()),
            sys::IBV_EVENT_DEVICE_FATAL => Meaning::DeviceFailed,
            sys::IBV_EVENT_QP_LAST_WQE_REACHED => Meaning::LastReceive(number()),
            sys::IBV_EVENT_PORT_ACTIVE
            | sys::IBV_EVENT_PORT_ERR
            | sys::IBV_EVENT_LID_CHANGE
            | sys::IBV_EVENT_PKEY_CHANGE
            | sys::IBV_EVENT_SM_CHANGE
            | sys::IBV_EVENT_CLIENT_REREGISTER
            | sys::IBV_EVENT_GID_CHANGE => Meaning::PortChanged,
            _ => Meaning::Nothing,
        };
        // SAFETY: the event was received, and is acknowledged once.
        unsafe { (self.library.ibv_ack_async_event)(&mut event) };
        Some((event.event_type, meaning))
    }
}
