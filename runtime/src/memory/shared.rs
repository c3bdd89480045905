//! Host memory that the ranks of one host map: a memfd of a header and then the bytes.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU64;

use persica_kernel_shim::Window;
use persica_kernel_shim::limits;
use persica_kernel_shim::memory::{Alignment, HUGE_PAGE, Mapping, Need, SharedFile, move_to_file, page_size};

use super::RegionLock;
use super::generation::Generation;

/// In the header, away from the generation, which every store reads.
const LOCK_AT: usize = 128;

/// Only one page of the header is ever touched. In a large region, the rest aligns the bytes for huge pages.
fn header_len(len: usize) -> usize {
    if len >= HUGE_PAGE { HUGE_PAGE } else { page_size() }
}

fn file_len(len: usize) -> io::Result<usize> {
    let pages = len.checked_next_multiple_of(page_size());
    pages.and_then(|pages| pages.checked_add(header_len(len))).ok_or(io::ErrorKind::OutOfMemory.into())
}

fn placement(len: usize, alignment: usize) -> Alignment {
    Alignment { page: header_len(len) / page_size(), bytes: alignment.max(header_len(len)) }
}

/// The least that a rank must be able to share, or else it uses the network: enough for the rings of a link.
pub(crate) const LEAST_SHARED: usize = 1 << 20;

/// Fails if a sandbox or a limit forbids this process to share memory at all.
pub(crate) fn check_sharing() -> io::Result<()> {
    match SharedFile::create("persica-trial", LEAST_SHARED) {
        Err(error) if limits::is_forbidden(&error) => Err(error),
        _ => Ok(()),
    }
}

/// One process's mapping.
pub(crate) struct SharedView {
    // Worked out once, since every small put reads both. They are lent for no longer than `self`.
    bytes: Window<'static>,
    generation: &'static AtomicU64,
    lock: &'static AtomicU64,
    mapping: Mapping,
}

impl SharedView {
    /// Maps another rank's region. If this fails, the region is reached through its owner.
    pub(crate) fn map(file: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        let mapping = Mapping::shared_aligned(file, file_len(len)?, placement(len, 1), Need::Optional)?;
        mapping.leave_out_of_cores();
        Self::new(mapping, len)
    }

    fn new(mapping: Mapping, len: usize) -> io::Result<Self> {
        // SAFETY: the pages stay where they are until `mapping` is dropped, with the views of them.
        let whole = unsafe { Window::from_raw(mapping.window().as_ptr(), mapping.window().len()) };
        let generation = whole.word(0).ok_or(io::ErrorKind::InvalidData)?;
        let lock = whole.word(LOCK_AT).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { bytes: whole.skip(header_len(len)).take(len), generation, lock, mapping })
    }

    #[inline]
    pub(crate) fn window(&self) -> Window<'_> {
        self.bytes
    }

    #[inline]
    pub(crate) fn generation(&self) -> Generation<'_> {
        Generation(self.generation)
    }

    pub(crate) fn lock(&self) -> RegionLock<'_> {
        RegionLock(self.lock)
    }
}

/// The owner's side. Dropping it gives the pages back even while others still map them.
pub(crate) struct SharedPages {
    view: SharedView,
    /// Or why there is none. The pages are then this process's alone.
    file: Result<SharedFile, String>,
    /// Whether they are the program's variables, which it goes on using.
    are_static: bool,
}

impl SharedPages {
    pub(crate) fn zeroed(len: usize, alignment: usize) -> io::Result<Self> {
        let (whole, placement) = (file_len(len)?, placement(len, alignment));
        let (mapping, file) = match SharedFile::create("persica-region", whole) {
            Ok(file) => (Mapping::shared_aligned(file.as_fd(), whole, placement, Need::Required)?, Ok(file)),
            Err(error) if limits::is_forbidden(&error) => {
                (Mapping::private_aligned(whole, placement)?, Err(error.to_string()))
            }
            Err(error) => return Err(error),
        };
        Ok(Self { view: SharedView::new(mapping, len)?, file, are_static: false })
    }

    /// # Safety
    /// As for [`move_to_file`].
    pub(crate) unsafe fn of_static(variables: Window<'_>) -> io::Result<Self> {
        let mut pages = Self::zeroed(variables.len(), 1)?;
        let file = pages.file.as_ref().map_err(|reason| io::Error::other(reason.clone()))?;
        // SAFETY: the caller's promise.
        unsafe { move_to_file(variables, (file, header_len(variables.len())), pages.view.window()) }?;
        pages.view.mapping.leave_out_of_cores();
        pages.are_static = true;
        Ok(pages)
    }

    pub(crate) fn view(&self) -> &SharedView {
        &self.view
    }

    pub(crate) fn file(&self) -> Result<BorrowedFd<'_>, &str> {
        self.file.as_ref().map(AsFd::as_fd).map_err(String::as_str)
    }
}

impl Drop for SharedPages {
    fn drop(&mut self) {
        self.view.generation().bump();
        let len = self.view.bytes.len().next_multiple_of(page_size());
        if len > 0
            && !self.are_static
            && let Ok(file) = &self.file
            && let Err(error) = file.punch_hole(header_len(self.view.bytes.len()), len)
        {
            tracing::debug!(%error, "a dropped region keeps its pages until every rank unmaps it");
        }
    }
}
