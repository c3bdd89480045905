//! The executable, whose variables are symmetric, and which PEs have the same one.
//!
//! A variable is found on another PE by its offset. In another build that is some other variable, so such PEs have only
//! their heaps in common.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::{ptr, slice};

use libc::Elf64_Phdr;
use persica::{Job, Operator, Reduction, Result};
use persica_kernel_shim::limits;
use persica_kernel_shim::memory::page_size;

/// Code that names variables by other offsets differs all through, so the start of a long segment will do.
const MOST_CODE_READ: u64 = 4 << 20;

/// The addresses of the executable. Shared libraries have no symmetric variables.
#[derive(Default)]
pub(crate) struct Image {
    /// Whole pages.
    pub(crate) writable: Vec<Range<usize>>,
    pub(crate) constant: Vec<Range<usize>>,
    headers: Vec<Elf64_Phdr>,
    /// The start of the linker's build id, or 0.
    build_id: u64,
}

/// How the executables of a job compare.
pub(crate) struct Likeness {
    /// The most writable ranges that any has.
    pub(crate) most_ranges: usize,
    /// For each PE, whether its executable is unlike this one's. Empty if all are one build.
    unlike: Vec<bool>,
}

impl Likeness {
    #[inline]
    pub(crate) fn differs_on(&self, pe: usize) -> bool {
        self.unlike.get(pe) == Some(&true)
    }
}

impl Image {
    pub(crate) fn of_program() -> Self {
        unsafe extern "C" fn read_first(
            object: *mut libc::dl_phdr_info,
            _: usize,
            image: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes a loaded object and its headers, and passes on the pointer given below.
            unsafe {
                let headers = slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
                *image.cast::<Image>() = Image::read((*object).dlpi_addr, headers);
            }
            1
        }
        let mut image = Self::default();
        // SAFETY: the callback is given the type that it expects.
        unsafe { libc::dl_iterate_phdr(Some(read_first), (&raw mut image).cast()) };
        image
    }

    /// # Safety
    /// The headers are those of an object that is loaded at `base`.
    unsafe fn read(base: u64, headers: &[Elf64_Phdr]) -> Self {
        let range = |it: &Elf64_Phdr| (base + it.p_vaddr) as usize..(base + it.p_vaddr + it.p_memsz) as usize;
        let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);
        // The loader makes this start of a writable segment read-only once it has relocated it.
        let sealed = of_type(libc::PT_GNU_RELRO).next().map_or(0..0, range);
        let mut image = Self { constant: vec![sealed.clone()], headers: headers.into(), ..Self::default() };
        for header in of_type(libc::PT_LOAD) {
            let Range { start, end } = range(header);
            let start = if sealed.contains(&start) { sealed.end } else { start };
            if start < end && header.p_flags & libc::PF_W != 0 {
                image.writable.push(start - start % page_size()..end.next_multiple_of(page_size()));
            } else if start < end {
                image.constant.push(start..end);
            }
        }
        let is_loaded = |notes: &Range<usize>| {
            image.constant.iter().any(|it| it.start <= notes.start && notes.end <= it.end)
        };
        let build_id = of_type(libc::PT_NOTE).map(range).filter(is_loaded).find_map(|notes| {
            // SAFETY: the notes lie in a read-only segment of the object.
            build_id(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(notes.start), notes.len()) })
        });
        Self { build_id: build_id.unwrap_or(0), ..image }
    }

    /// Whether the executable has its own `malloc`, as under a sanitizer. Every thread then writes its variables.
    pub(crate) fn has_allocator(&self) -> bool {
        self.constant.iter().any(|code| code.contains(&(libc::malloc as *const ()).addr()))
    }

    /// Collective: compares the build ids, and only if those do not settle it, the code.
    pub(crate) fn compare(&self, job: &Job) -> Result<Likeness> {
        let mut most = [self.writable.len() as u64, self.build_id, !self.build_id];
        job.world().allreduce_in_place(&mut most, Reduction::of::<u64>(Operator::Max))?;
        let [most_ranges, highest, lowest_inverted] = most;
        let mut digests = Vec::<u64>::new();
        if highest == 0 || highest != !lowest_inverted {
            digests.resize(job.size(), 0);
            job.world().allgather(&[self.digest()], &mut digests[..])?;
        }
        let unlike = digests.iter().map(|&digest| digest != digests[job.rank()]).collect();
        Ok(Likeness { most_ranges: most_ranges as usize, unlike })
    }

    /// Of the layout and the code, so that builds which differ only in their debug information are alike.
    fn digest(&self) -> u64 {
        let of_type = |kind| self.headers.iter().filter(move |header| header.p_type == kind);
        // The file's header and the build id may share a segment with the code, and come before it.
        let notes_end =
            of_type(libc::PT_NOTE).map(|notes| notes.p_offset + notes.p_filesz).max().unwrap_or(0);
        let mut hasher = DefaultHasher::new();
        for segment in of_type(libc::PT_LOAD) {
            (segment.p_vaddr, segment.p_memsz).hash(&mut hasher);
            if segment.p_flags & libc::PF_X != 0 {
                let start = if segment.p_offset == 0 { notes_end } else { segment.p_offset };
                read_file(start..segment.p_offset + segment.p_filesz).hash(&mut hasher);
            }
        }
        hasher.finish()
    }
}

/// Whether the process has only this thread, and no pages that it has locked or that a device has pinned.
pub(crate) fn is_undisturbed() -> bool {
    ["Threads:", "VmLck:", "VmPin:"].map(limits::status) == [Some(1), Some(0), Some(0)]
}

/// From the file, since a debugger puts its breakpoints into the memory.
fn read_file(range: Range<u64>) -> Option<Vec<u8>> {
    let (mut file, mut bytes) = (File::open("/proc/self/exe").ok()?, Vec::new());
    file.seek(SeekFrom::Start(range.start)).ok()?;
    file.take(range.end.saturating_sub(range.start).min(MOST_CODE_READ)).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// A note is three words: the lengths of its name and its content, and its type. Those follow, each padded to a word.
fn build_id(mut notes: &[u8]) -> Option<u64> {
    const NT_GNU_BUILD_ID: usize = 3;
    loop {
        let word = |index: usize| Some(u32::from_ne_bytes(*notes.get(4 * index..)?.first_chunk()?) as usize);
        let (name_len, content_len, kind) = (word(0)?, word(1)?, word(2)?);
        let (name, rest) = notes[12..].split_at_checked(name_len.next_multiple_of(4))?;
        let (content, rest) = rest.split_at_checked(content_len.next_multiple_of(4))?;
        if kind == NT_GNU_BUILD_ID && name == b"GNU\0" {
            return content.first_chunk().copied().map(u64::from_ne_bytes);
        }
        notes = rest;
    }
}
