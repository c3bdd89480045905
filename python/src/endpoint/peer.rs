//! `persica.Peer`.

use persica::{Place, Span};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use super::event::Message;
use super::request::Request;
use crate::errors::OrRaise;
use crate::handle::Handle;
use crate::ownership::Shared;
use crate::region::Region;
use crate::{batch, pages, waiting};

type Posted = persica::Result<persica::Request>;
type PostParts = fn(&persica::Peer, &[(Span<'_>, Place<'_>)], Option<&[u8]>) -> Posted;
type PostPages = fn(
    &persica::Peer,
    &persica::Region,
    &[usize],
    &persica::Handle,
    &[usize],
    usize,
    Option<&[u8]>,
) -> Posted;

#[pyclass(module = "persica", frozen)]
pub struct Peer(Shared<persica::Peer>);

impl Peer {
    pub fn new(peer: persica::Peer) -> Self {
        Self(Shared::new(peer))
    }

    fn post_parts(
        &self,
        post: PostParts,
        pairs: &Bound<'_, PyAny>,
        notify: Option<&[u8]>,
    ) -> PyResult<Request> {
        let checked = batch::pairs(pairs)?;
        let parts = Vec::from_iter(checked.iter().map(|pair| (pair.here.span(), pair.there.place())));
        waiting::call(pairs.py(), || post(&self.0, &parts, notify)).map(Request::new)
    }

    fn post_pages(
        &self,
        post: PostPages,
        (here, here_pages): (&Region, &Bound<'_, PyAny>),
        (there, there_pages): (&Handle, &Bound<'_, PyAny>),
        page_len: usize,
        notify: Option<&[u8]>,
    ) -> PyResult<Request> {
        let (here, there) = (here.open_whole()?, there.whole()?);
        let (mine, theirs) = (pages::numbers(here_pages)?, pages::numbers(there_pages)?);
        let post = || post(&self.0, here.region(), &mine, there, &theirs, page_len, notify);
        waiting::call(here_pages.py(), post).map(Request::new)
    }
}

#[pymethods]
impl Peer {
    #[getter]
    fn id(&self) -> u64 {
        self.0.id()
    }

    fn __eq__(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }

    fn __hash__(&self) -> u64 {
        self.0.id()
    }

    fn __repr__(&self) -> String {
        format!("<persica.Peer {}>", self.0.id())
    }

    fn address(&self) -> Vec<u8> {
        self.0.address()
    }

    fn check(&self) -> PyResult<()> {
        self.0.check().or_raise()
    }

    fn attach(&self, py: Python<'_>, handle: PyBackedBytes) -> PyResult<Handle> {
        waiting::call(py, || self.0.attach(&handle)).map(Handle::new)
    }

    #[pyo3(signature = (pairs, notify=None))]
    fn write(&self, pairs: &Bound<'_, PyAny>, notify: Option<PyBackedBytes>) -> PyResult<Request> {
        self.post_parts(persica::Peer::write, pairs, notify.as_deref())
    }

    #[pyo3(signature = (pairs, notify=None))]
    fn read(&self, pairs: &Bound<'_, PyAny>, notify: Option<PyBackedBytes>) -> PyResult<Request> {
        self.post_parts(persica::Peer::read, pairs, notify.as_deref())
    }

    #[pyo3(signature = (here, here_pages, there, there_pages, page_len, notify=None))]
    fn write_pages(
        &self,
        here: &Region,
        here_pages: &Bound<'_, PyAny>,
        there: &Handle,
        there_pages: &Bound<'_, PyAny>,
        page_len: usize,
        notify: Option<PyBackedBytes>,
    ) -> PyResult<Request> {
        self.post_pages(
            persica::Peer::write_pages,
            (here, here_pages),
            (there, there_pages),
            page_len,
            notify.as_deref(),
        )
    }

    #[pyo3(signature = (here, here_pages, there, there_pages, page_len, notify=None))]
    fn read_pages(
        &self,
        here: &Region,
        here_pages: &Bound<'_, PyAny>,
        there: &Handle,
        there_pages: &Bound<'_, PyAny>,
        page_len: usize,
        notify: Option<PyBackedBytes>,
    ) -> PyResult<Request> {
        self.post_pages(
            persica::Peer::read_pages,
            (here, here_pages),
            (there, there_pages),
            page_len,
            notify.as_deref(),
        )
    }

    fn send(&self, py: Python<'_>, data: PyBackedBytes) -> PyResult<()> {
        waiting::call(py, || self.0.send(&data))
    }

    #[pyo3(signature = (timeout=None))]
    fn receive(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Message> {
        Message::new(py, waiting::wait(py, timeout, |slice| self.0.receive(Some(slice)))?)
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.0.close());
    }

    fn abort(&self, py: Python<'_>) {
        py.detach(|| self.0.abort());
    }
}
