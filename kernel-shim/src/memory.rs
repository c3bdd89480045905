//! Host memory: private mappings, and sealed memory files that processes of one host can share.

mod room;
mod statics;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::{io, ptr};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};

pub use self::room::Need;
use self::room::Place;
pub use self::statics::move_to_file;
use crate::Window;
use crate::limits::{Size, check_file_size, explain, reword};
use crate::process::off_standard_streams;

/// The size of the host's pages, in bytes.
pub fn page_size() -> usize {
    rustix::param::page_size()
}

/// The size of a huge page where pages have 4 KiB.
pub const HUGE_PAGE: usize = 2 << 20;

/// Asks for the whole huge pages inside `memory` to be backed as such, which commits them. The bytes stay.
///
/// It takes a few milliseconds for each that is new. Linux before 6.1 refuses, and so may any later one.
pub fn use_huge_pages(memory: Window<'_>) {
    // Not in every C library's headers yet.
    const MADV_COLLAPSE: libc::c_int = 25;
    let memory = memory.skip(memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE);
    let len = memory.len() - memory.len() % HUGE_PAGE;
    // SAFETY: the range lies in the window, and neither advice changes what it holds.
    let advise = |advice| unsafe { libc::madvise(memory.as_ptr().cast(), len, advice) } == 0;
    // A huge page's worth with no page at all is refused.
    let _ = len > 0 && advise(libc::MADV_POPULATE_WRITE) && advise(MADV_COLLAPSE);
}

/// Page-aligned memory that is unmapped on drop.
#[derive(Debug)]
pub struct Mapping {
    address: usize,
    len: usize,
    _place: Place,
}

/// Where a mapping is to lie: with its page number `page` at a multiple of `bytes`, rounded up to a power of two.
#[derive(Clone, Copy, Default)]
pub struct Alignment {
    /// The page that is aligned, counted from 0.
    pub page: usize,
    /// To how many bytes.
    pub bytes: usize,
}

impl Mapping {
    /// Maps `len` zeroed bytes that no other process sees.
    pub fn private(len: usize) -> io::Result<Self> {
        Self::private_aligned(len, Alignment::default())
    }

    /// Like [`private`](Self::private), at a chosen alignment.
    pub fn private_aligned(len: usize, alignment: Alignment) -> io::Result<Self> {
        check_fits_in_memory(len)?;
        Self::new(None, len, alignment, Need::Required).map_err(|cause| cannot_map(len, cause))
    }

    /// Maps the first `len` bytes of a [`SharedFile`], ours or another process's. `fd` may then be closed.
    ///
    /// A file that is too short, or could become so, is refused: touching it would raise `SIGBUS`.
    pub fn shared(fd: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        Self::shared_aligned(fd, len, Alignment::default(), Need::Required)
    }

    /// Like [`shared`](Self::shared), at a chosen alignment.
    pub fn shared_aligned(
        fd: BorrowedFd<'_>,
        len: usize,
        alignment: Alignment,
        need: Need,
    ) -> io::Result<Self> {
        let refuse = |reason| cannot_map(len, io::Error::new(io::ErrorKind::InvalidInput, reason));
        if !fs::fcntl_get_seals(fd).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(refuse("the file is not sealed against shrinking".into()));
        }
        let size = fs::fstat(fd).map_err(|cause| cannot_map(len, cause.into()))?.st_size;
        if !usize::try_from(size).is_ok_and(|size| size >= len) {
            return Err(refuse(format!("the file holds only {size} bytes")));
        }
        Self::new(Some(fd), len, alignment, need).map_err(|cause| cannot_map(len, cause))
    }

    fn new(file: Option<BorrowedFd<'_>>, len: usize, alignment: Alignment, need: Need) -> io::Result<Self> {
        const PRIVATE: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let too_large = || io::Error::from_raw_os_error(libc::ENOMEM);
        let multiple = alignment.bytes.max(page_size()).checked_next_power_of_two().ok_or_else(too_large)?;
        let pages = len.max(1).checked_next_multiple_of(page_size()).ok_or_else(too_large)?;
        let slack = multiple - page_size();
        let reserved = pages.checked_add(slack).ok_or_else(too_large)?;
        let place = Place::take(pages, need, file.is_none())?;
        let (flags, fd) = file.map_or((PRIVATE, -1), |file| (libc::MAP_SHARED, file.as_raw_fd()));
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: each call makes a new mapping, or replaces or unmaps a part of one that nothing else has seen.
        let address = unsafe {
            if slack == 0 {
                map(0, pages, access, flags, (fd, 0))?
            } else {
                let start = map(0, reserved, libc::PROT_NONE, PRIVATE, (-1, 0))?;
                let before = start.wrapping_add(alignment.page * page_size()).wrapping_neg() % multiple;
                let placed = map(start + before, pages, access, flags | libc::MAP_FIXED, (fd, 0));
                let address = placed.inspect_err(|_| unmap(start, reserved))?;
                unmap(start, before);
                unmap(address + pages, slack - before);
                address
            }
        };
        Ok(Self { address, len, _place: place })
    }

    /// Keeps the bytes out of this process's core file, which would hold every page, touched or not.
    pub fn leave_out_of_cores(&self) {
        self.advise(libc::MADV_DONTDUMP);
    }

    /// Keeps a child of `fork` from having the mapping.
    ///
    /// # Safety
    /// No such child uses or drops this value.
    pub unsafe fn leave_out_of_children(&self) {
        self.advise(libc::MADV_DONTFORK);
    }

    /// Nothing depends on it, so a sandbox may refuse it.
    fn advise(&self, advice: libc::c_int) {
        // SAFETY: the range is this mapping, and no advice that is given here changes what it holds.
        unsafe { libc::madvise(ptr::with_exposed_provenance_mut(self.address), self.len, advice) };
    }

    /// The mapped bytes.
    #[inline]
    pub fn window(&self) -> Window<'_> {
        // SAFETY: the bytes stay mapped, readable and writable, until `self` is dropped, and nothing
        // hands out a reference to them.
        unsafe { Window::from_raw(ptr::with_exposed_provenance_mut(self.address), self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no window outlives `self`.
        unsafe { unmap(self.address, self.len.max(1)) };
    }
}

/// # Safety
/// With `MAP_FIXED`, nothing uses the range.
unsafe fn map(
    at: usize,
    len: usize,
    access: i32,
    flags: i32,
    (fd, offset): (i32, usize),
) -> io::Result<usize> {
    // SAFETY: the caller's promise.
    match unsafe {
        libc::mmap(ptr::with_exposed_provenance_mut(at), len, access, flags, fd, offset as libc::off_t)
    } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start.expose_provenance()),
    }
}

/// # Safety
/// Nothing uses the range.
unsafe fn unmap(at: usize, len: usize) {
    if len > 0 {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(at), len) };
    }
}

/// A zeroed memory file of fixed size. It has no path, and vanishes with its last descriptor or mapping.
#[derive(Debug)]
pub struct SharedFile(OwnedFd);

impl SharedFile {
    /// Creates a file of `len` bytes. `name` only labels it in `/proc`.
    pub fn create(name: &str, len: usize) -> io::Result<Self> {
        check_fits_in_memory(len)?;
        let failed = |call: &str, cause: io::Error| {
            explain(format_args!("create {} of shared memory: {call}", Size(len as u64)), cause)
        };
        check_file_size(len as u64).map_err(|cause| failed("ftruncate", cause))?;
        let fd = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
        let fd = fd
            .map_err(Into::into)
            .and_then(off_standard_streams)
            .map_err(|cause| failed("memfd_create", cause))?;
        fs::ftruncate(&fd, len as u64).map_err(|cause| failed("ftruncate", cause.into()))?;
        fs::fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)
            .map_err(|cause| failed("fcntl", cause.into()))?;
        Ok(Self(fd))
    }

    /// Gives a range's pages back to the system. Every mapping of them stays valid, and reads zeros.
    pub fn punch_hole(&self, offset: usize, len: usize) -> io::Result<()> {
        if len == 0 {
            return Ok(());
        }
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        rustix::io::retry_on_intr(|| fs::fallocate(&self.0, mode, offset as u64, len as u64))
            .map_err(|cause| explain(format_args!("release {} of shared memory", Size(len as u64)), cause))
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn cannot_map(len: usize, cause: io::Error) -> io::Error {
    explain(format_args!("map {}", Size(len as u64)), cause)
}

/// Pages are found only when first touched, and a shortage then kills the process.
fn check_fits_in_memory(len: usize) -> io::Result<()> {
    // SAFETY: all zeros is a valid `sysinfo`, and the call only fills it.
    let (status, system) = unsafe {
        let mut system: libc::sysinfo = std::mem::zeroed();
        (libc::sysinfo(&raw mut system), system)
    };
    let total = u64::saturating_add(system.totalram, system.totalswap).saturating_mul(system.mem_unit.into());
    if status != 0 || len as u64 <= total {
        return Ok(());
    }
    let (len, total) = (Size(len as u64), Size(total));
    let message = format!("cannot allocate {len}: this host has {total} of memory and swap");
    Err(reword(message, rustix::io::Errno::NOMEM))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents(window: Window<'_>) -> Vec<u8> {
        let mut bytes = Vec::new();
        window.append_to(&mut bytes);
        bytes
    }

    #[test]
    fn new_memory_is_zeroed_and_page_aligned_at_any_length() {
        for len in [0, 1, page_size() + 1] {
            let file = SharedFile::create("test", len).unwrap();
            for mapping in [Mapping::private(len).unwrap(), Mapping::shared(file.as_fd(), len).unwrap()] {
                assert_eq!(contents(mapping.window()), vec![0; len]);
                assert_eq!(mapping.window().address() % page_size() as u64, 0);
            }
        }
    }

    #[test]
    fn mappings_of_one_file_share_its_bytes_and_its_holes() {
        let page = page_size();
        let file = SharedFile::create("test", 2 * page).unwrap();
        let [ours, theirs] = [(); 2].map(|()| Mapping::shared(file.as_fd(), 2 * page).unwrap());
        ours.window().write(&vec![7; 2 * page]);
        file.punch_hole(page, page).unwrap();
        drop(file);
        assert_eq!(contents(theirs.window()), [vec![7; page], vec![0; page]].concat());
    }

    #[test]
    fn an_aligned_mapping_shows_the_file_from_its_start() {
        let (page, alignment) = (page_size(), 1 << 24);
        let file = SharedFile::create("test", 3 * page).unwrap();
        let bytes = Vec::from_iter((0..3 * page).map(|index| (index % 251) as u8));
        Mapping::shared(file.as_fd(), 3 * page).unwrap().window().write(&bytes);
        let wish = Alignment { page: 1, bytes: alignment };
        let mapping = Mapping::shared_aligned(file.as_fd(), 3 * page, wish, Need::Required).unwrap();
        assert_eq!((mapping.window().as_ptr().addr() + page) % alignment, 0);
        assert_eq!(contents(mapping.window()), bytes);
    }

    #[test]
    fn a_file_that_is_short_or_could_shrink_is_refused() {
        let short = SharedFile::create("test", 8).unwrap();
        assert!(fs::ftruncate(&short, 0).is_err());
        assert!(Mapping::shared(short.as_fd(), 9).unwrap_err().to_string().contains("only 8 bytes"));

        let unsealed = fs::memfd_create("test", MemfdFlags::CLOEXEC).unwrap();
        fs::ftruncate(&unsealed, 8).unwrap();
        assert!(Mapping::shared(unsealed.as_fd(), 8).unwrap_err().to_string().contains("not sealed"));
    }

    #[test]
    fn more_than_the_host_has_is_refused_at_once() {
        for len in [1 << 60, usize::MAX] {
            assert_eq!(SharedFile::create("test", len).unwrap_err().kind(), io::ErrorKind::OutOfMemory);
            assert_eq!(Mapping::private(len).unwrap_err().kind(), io::ErrorKind::OutOfMemory);
        }
    }
}
