//! Registered host or GPU memory.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use persica::{Memory, Region};
use zerocopy::TryFromBytes;

use self::persica_memory_kind::{PERSICA_MEMORY_GPU, PERSICA_MEMORY_HOST};
use crate::arguments::{array, array_mut, given, int, known, natural};
use crate::boundary::{call, create, destroy, query};
use crate::error::{Result, invalid, persica_status};
use crate::job::persica_job;

/// Host or GPU memory that other ranks can read and write at any time.
#[cfg_attr(true, repr(transparent))] // As for `persica_team`: a heap lends one.
pub struct persica_region(pub(crate) Region);

/// The kinds of memory.
#[derive(Clone, Copy, TryFromBytes)]
#[repr(i32)]
pub enum persica_memory_kind {
    /// The host's.
    PERSICA_MEMORY_HOST = 0,
    /// A GPU's.
    PERSICA_MEMORY_GPU = 1,
}

/// Where a region lives, from `persica_host` or `persica_gpu`.
#[repr(C)]
pub struct persica_memory {
    /// The kind of memory.
    pub kind: MaybeUninit<persica_memory_kind>,
    /// The CUDA ordinal, if it is a GPU's.
    pub ordinal: c_int,
}

impl persica_memory {
    pub(crate) fn check(self) -> Result<Memory> {
        Ok(match known(self.kind)? {
            PERSICA_MEMORY_HOST => Memory::Host,
            PERSICA_MEMORY_GPU => Memory::Gpu(natural(self.ordinal, "GPU's ordinal")?),
        })
    }
}

/// Names a region to `persica_handle_attach`, as bytes that may travel any way.
#[repr(C)]
pub struct persica_handle_bytes {
    pub(crate) bytes: [u8; 64],
}

/// Allocates a region of `len` zeros. Allocated regions get the best paths.
///
/// Order: on a GPU, CUDA may wait for running kernels. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_region_alloc(
    job: Option<&persica_job>,
    len: usize,
    memory: persica_memory,
    region: Option<&mut MaybeUninit<*mut persica_region>>,
) -> persica_status {
    create(region, || Ok(persica_region(given(job, "job")?.0.alloc(len, memory.check()?)?)))
}

/// Like `persica_region_alloc`, for a region that handles can only read. This rank writes it as any other.
///
/// Order: on a GPU, CUDA may wait for running kernels. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_region_alloc_read_only(
    job: Option<&persica_job>,
    len: usize,
    memory: persica_memory,
    region: Option<&mut MaybeUninit<*mut persica_region>>,
) -> persica_status {
    create(region, || Ok(persica_region(given(job, "job")?.0.alloc_read_only(len, memory.check()?)?)))
}

/// Makes a region of the caller's `len` bytes at `start`, which on a GPU is the device pointer. They stay
/// readable and writable until `persica_region_destroy` has returned. Memory that is not of the kind named, or host
/// memory that is read-only, is refused.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_region_register(
    job: Option<&persica_job>,
    start: *mut c_void,
    len: usize,
    memory: persica_memory,
    region: Option<&mut MaybeUninit<*mut persica_region>>,
) -> persica_status {
    create(region, || {
        let (job, memory) = (given(job, "job")?, memory.check()?);
        // SAFETY: the caller's promise is passed on.
        Ok(persica_region(unsafe { job.0.register_raw(start.cast(), len, memory) }?))
    })
}

/// Like `persica_region_register`, for memory that no call of any rank may write, such as a file that is mapped
/// read-only.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_region_register_read_only(
    job: Option<&persica_job>,
    start: *const c_void,
    len: usize,
    memory: persica_memory,
    region: Option<&mut MaybeUninit<*mut persica_region>>,
) -> persica_status {
    create(region, || {
        let (job, memory) = (given(job, "job")?, memory.check()?);
        // SAFETY: the caller's promise is passed on.
        Ok(persica_region(unsafe { job.0.register_read_only(start.cast(), len, memory) }?))
    })
}

/// The region's first byte. On a GPU, the device pointer.
///
/// Order: accesses through it are ordered with other ranks' only by signals, flushes and barriers.
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_region_data(region: Option<&persica_region>) -> *mut c_void {
    query(std::ptr::null_mut(), || Ok(given(region, "region")?.0.as_ptr().cast()))
}

/// The region's length in bytes.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_region_len(region: Option<&persica_region>) -> usize {
    query(0, || Ok(given(region, "region")?.0.len()))
}

/// The number by which errors and events name the region.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_region_id(region: Option<&persica_region>) -> u64 {
    query(0, || Ok(given(region, "region")?.0.id()))
}

/// Says where the region lives.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_region_memory(
    region: Option<&persica_region>,
    memory: Option<&mut MaybeUninit<persica_memory>>,
) -> persica_status {
    call(|| {
        let (kind, ordinal) = match given(region, "region")?.0.memory() {
            Memory::Host => (PERSICA_MEMORY_HOST, 0),
            Memory::Gpu(ordinal) => (PERSICA_MEMORY_GPU, int(ordinal)),
            other => return Err(invalid(format_args!("C has no name for {other:?}"))),
        };
        given(memory, "memory")?.write(persica_memory { kind: MaybeUninit::new(kind), ordinal });
        Ok(())
    })
}

/// Gives the bytes that name this region to any rank of its job, or to a peer.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_region_handle(
    region: Option<&persica_region>,
    bytes: Option<&mut MaybeUninit<persica_handle_bytes>>,
) -> persica_status {
    call(|| {
        given(bytes, "bytes")?.write(persica_handle_bytes { bytes: given(region, "region")?.0.handle() });
        Ok(())
    })
}

/// Copies the `len` bytes at `offset` to the host memory `into`.
///
/// Order: complete on return. On a GPU, CUDA may wait for running kernels. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_region_read(
    region: Option<&persica_region>,
    offset: usize,
    into: *mut c_void,
    len: usize,
) -> persica_status {
    // SAFETY: the header's rule for pointers.
    call(|| Ok(given(region, "region")?.0.read(offset, unsafe { array_mut(into.cast(), len, "bytes") }?)?))
}

/// Copies `len` bytes from the host memory `from` to `offset`.
///
/// Order: complete on return. On a GPU, CUDA may wait for running kernels. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_region_write(
    region: Option<&persica_region>,
    offset: usize,
    from: *const c_void,
    len: usize,
) -> persica_status {
    // SAFETY: the header's rule for pointers.
    call(|| Ok(given(region, "region")?.0.write(offset, unsafe { array(from.cast(), len, "bytes") }?)?))
}

/// Retires the region. Its handles go stale, and chains that name it can no longer be started.
///
/// Order: operations under way complete first. For memory that a job has registered, it returns once nobody can touch
/// it. Threads: alone on `region`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_region_destroy(region: Option<Box<persica_region>>) {
    destroy(region);
}
