//! `persica.Request`, and what lets an event loop await one. `persica/_asyncio.py` has the loop's side.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake, Waker};

use parking_lot::Mutex;
use persica::Cancellation;
use pyo3::prelude::*;

use crate::ownership::Shared;
use crate::waiting;

#[pyclass(module = "persica", frozen)]
pub struct Request {
    request: Shared<persica::Request>,
    listeners: OnceLock<Arc<Listeners>>,
}

/// The alarms of the loops that await one request.
struct Listeners {
    request: u64,
    alarms: Mutex<Vec<Arc<Bell>>>,
}

/// Tells one loop which requests have ended, with no need for the GIL.
#[pyclass(module = "persica._native", frozen)]
pub struct Alarm(Arc<Bell>);

struct Bell {
    ended: Mutex<Vec<u64>>,
    rung: UnixStream,
    heard: UnixStream,
}

impl Request {
    pub fn new(request: persica::Request) -> Self {
        Self { request: Shared::new(request), listeners: OnceLock::new() }
    }
}

#[pymethods]
impl Request {
    #[getter]
    fn id(&self) -> u64 {
        self.request.id()
    }

    fn __repr__(&self) -> String {
        format!("<persica.Request {}>", self.request.id())
    }

    fn done(&self, py: Python<'_>) -> bool {
        py.detach(|| self.request.done())
    }

    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        waiting::wait(py, timeout, |slice| self.request.wait(Some(slice)))
    }

    fn cancel<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let name = match py.detach(|| self.request.cancel()) {
            Cancellation::Withdrawn => "WITHDRAWN",
            Cancellation::ClosedLink => "CLOSED_LINK",
            _ => "TOO_LATE",
        };
        py.import("persica._cancellation")?.getattr("Cancellation")?.getattr(name)
    }

    fn __await__(this: Bound<'_, Self>) -> PyResult<Bound<'_, PyAny>> {
        this.py().import("persica._asyncio")?.call_method1("wait", (this,))?.call_method0("__await__")
    }
}

impl Wake for Listeners {
    fn wake(self: Arc<Self>) {
        for bell in std::mem::take(&mut *self.alarms.lock()) {
            bell.ended.lock().push(self.request);
            // A full socket is readable already.
            let _ = (&bell.rung).write(&[0]);
        }
    }
}

#[pymethods]
impl Alarm {
    #[new]
    fn new() -> PyResult<Self> {
        let (rung, heard) = UnixStream::pair()?;
        rung.set_nonblocking(true)?;
        heard.set_nonblocking(true)?;
        Ok(Self(Arc::new(Bell { ended: Mutex::default(), rung, heard })))
    }

    fn fileno(&self) -> i32 {
        self.0.heard.as_raw_fd()
    }

    /// Says whether the request has yet to end, and will then be among [`Self::take_ended`].
    fn set(&self, py: Python<'_>, request: &Request) -> bool {
        py.detach(|| {
            let new = || Arc::new(Listeners { request: request.request.id(), alarms: Mutex::default() });
            let listeners = request.listeners.get_or_init(new);
            let mut alarms = listeners.alarms.lock();
            alarms.retain(|bell| !Arc::ptr_eq(bell, &self.0));
            alarms.push(Arc::clone(&self.0));
            drop(alarms);
            let waker = Waker::from(Arc::clone(listeners));
            pin!(&*request.request).poll(&mut Context::from_waker(&waker)).is_pending()
        })
    }

    fn take_ended(&self) -> PyResult<Vec<u64>> {
        // Silenced first, so that an end which this misses rings again.
        match (&self.0.heard).read(&mut [0; 4096]) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error.into()),
            _ => Ok(std::mem::take(&mut self.0.ended.lock())),
        }
    }
}
