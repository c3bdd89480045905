//! Finds out what this process may do with a range of its addresses, without touching them.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;

use crate::memory::page_size;
use crate::process::off_standard_streams;

/// Not in the process's own folder, which is empty once its first thread has ended.
const MAPS: &str = "/proc/thread-self/maps";

/// Up to so many bytes, faulting the pages in is cheaper than a look at the mappings, and needs no descriptor.
const PROBED: usize = 256 << 10;

/// What memory allows. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    /// It is not mapped, or every access faults.
    None,
    /// Loads.
    Read,
    /// Loads and stores.
    Write,
}

impl Protection {
    fn of(is_readable: bool, is_writable: bool) -> Self {
        match (is_readable, is_writable) {
            (_, true) => Self::Write,
            (true, false) => Self::Read,
            (false, false) => Self::None,
        }
    }
}

/// A range of addresses, and what it allows.
type Mapping = (Range<usize>, Protection);

/// A quick way to tell that a range is sound, for a process that asks often. A child of `fork` must not use it.
#[derive(Default)]
pub struct Mappings(OnceLock<Option<File>>);

impl Mappings {
    /// Whether one mapping holds all the `len` bytes at `start`, and allows `needed`. If not, [`first_lacking`] knows
    /// more.
    pub fn surely_allow(&self, start: usize, len: usize, needed: Protection) -> bool {
        let open = || {
            File::open(MAPS).and_then(|maps| off_standard_streams(OwnedFd::from(maps))).ok().map(File::from)
        };
        let found = self.0.get_or_init(open).as_ref().and_then(|maps| query(maps, start).ok()?);
        found.is_some_and(|(mapping, allowed)| allowed >= needed && len <= mapping.end - start)
    }
}

/// The first of the `len` bytes at `start` that allows less than `needed`, and what it allows. `None` if there is no
/// such byte, or no `/proc` to say.
pub fn first_lacking(start: usize, len: usize, needed: Protection) -> Option<(usize, Protection)> {
    let range = start..start.saturating_add(len);
    if len == 0 || (len <= PROBED && can_populate(&range, needed)) {
        return None;
    }
    let maps = File::open(MAPS).ok()?;
    let mut lines = BufReader::new(&maps).split(b'\n');
    let mut next = range.start;
    while next < range.end {
        match query(&maps, next).or_else(|_| read_on(&mut lines, next)).ok()? {
            Some((mapping, allowed)) if allowed >= needed => next = mapping.end,
            found => return Some((next, found.map_or(Protection::None, |(_, allowed)| allowed))),
        }
    }
    None
}

/// Asks for the mapping that has `address`, at a cost that does not grow with their number. Linux 6.11 added that.
fn query(maps: &File, address: usize) -> io::Result<Option<Mapping>> {
    /// `struct procmap_query` of `linux/fs.h`.
    #[repr(C)]
    #[derive(Default)]
    struct Query {
        size: u64,
        flags: u64,
        address: u64,
        start: u64,
        end: u64,
        rights: u64,
        unused: [u64; 7],
    }
    const PROCMAP_QUERY: libc::Ioctl = libc::_IOWR::<Query>(b'f' as u32, 17);
    let mut query = Query { size: size_of::<Query>() as u64, address: address as u64, ..Query::default() };
    // SAFETY: the kernel writes only the struct, which names no other buffer.
    if unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, &raw mut query) } != 0 {
        let error = io::Error::last_os_error();
        return if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) };
    }
    Ok(Some((
        query.start as usize..query.end as usize,
        Protection::of(query.rights & 1 != 0, query.rights & 2 != 0),
    )))
}

/// The same from the rest of the list, which is in the order of addresses.
fn read_on(lines: impl Iterator<Item = io::Result<Vec<u8>>>, address: usize) -> io::Result<Option<Mapping>> {
    for line in lines {
        let (range, allowed) = parse(&String::from_utf8_lossy(&line?)).ok_or(io::ErrorKind::InvalidData)?;
        if range.end > address {
            return Ok(range.contains(&address).then_some((range, allowed)));
        }
    }
    Ok(None)
}

/// A failure proves nothing: Linux before 5.14 lacks this advice, and a device's mappings refuse it.
fn can_populate(range: &Range<usize>, needed: Protection) -> bool {
    let advice =
        if needed == Protection::Write { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    let first = range.start - range.start % page_size();
    // SAFETY: the advice changes no byte, and the kernel checks the range.
    unsafe { libc::madvise(std::ptr::without_provenance_mut(first), range.end - first, advice) == 0 }
}

/// A line such as `7f00-7f20 rw-p ...`.
fn parse(line: &str) -> Option<Mapping> {
    let (addresses, rest) = line.split_once(' ')?;
    let (start, end) = addresses.split_once('-')?;
    let allowed = Protection::of(rest.starts_with('r'), rest.get(1..2) == Some("w"));
    Some((usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?, allowed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_page_that_lacks_a_right_is_found_in_a_range_of_any_length() {
        for len in [4 * page_size(), 4 * PROBED] {
            let memory = crate::memory::Mapping::private(len).unwrap();
            let (start, middle) = (memory.window().as_ptr().addr(), memory.window().skip(len / 2).as_ptr());
            let find = |needed| first_lacking(start + 1, len - 1, needed);
            // SAFETY: nothing else uses the mapping.
            let protect =
                |rights| assert_eq!(unsafe { libc::mprotect(middle.cast(), page_size(), rights) }, 0);
            assert_eq!(find(Protection::Write), None);
            protect(libc::PROT_READ);
            assert_eq!(find(Protection::Write), Some((middle.addr(), Protection::Read)));
            assert_eq!(find(Protection::Read), None);
            protect(libc::PROT_NONE);
            assert_eq!(find(Protection::Read), Some((middle.addr(), Protection::None)));
        }
        assert_eq!(first_lacking(8, 8, Protection::Read), Some((8, Protection::None)));
    }

    #[test]
    fn the_list_of_mappings_serves_a_kernel_that_takes_no_query() {
        let list = "1000-2000 rw-p 0 0:0 0\n2000-3000 r--s 0 0:0 0 /a b\n5000-6000 ---p 0 0:0 0\n";
        let find = |address| {
            read_on(
                list.as_bytes().split_inclusive(|&byte| byte == b'\n').map(|line| Ok(line.into())),
                address,
            )
            .unwrap()
        };
        assert_eq!(find(0x1fff), Some((0x1000..0x2000, Protection::Write)));
        assert_eq!(find(0x2000), Some((0x2000..0x3000, Protection::Read)));
        assert_eq!(find(0x5000), Some((0x5000..0x6000, Protection::None)));
        assert_eq!([find(0x3000), find(0x6000)], [None, None]);
    }
}
