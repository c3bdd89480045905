//! Other ranks' regions, and the paths to them.

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;

use persica::{Handle, Mechanism, Path, Transport};

use self::persica_mechanism::*;
use self::persica_transport::*;
use crate::arguments::{self, c_string, given};
use crate::boundary::{call, create, destroy, query};
use crate::error::persica_status::{self, PERSICA_ERROR_NO_SUCH_RANK};
use crate::error::{Result, fail, invalid};
use crate::job::persica_job;
use crate::region::{persica_handle_bytes, persica_region};

/// A region of some rank, this one included, that operations can name.
#[cfg_attr(true, repr(transparent))] // As for `persica_team`: a heap lends one.
pub struct persica_handle(pub(crate) Handle);

/// One handle for each rank.
pub struct persica_handles(pub(crate) Vec<persica_handle>);

/// A way for bytes to travel between two ranks. A later release may add more.
#[repr(i32)]
pub enum persica_transport {
    /// Shared memory, between ranks of one host.
    PERSICA_TRANSPORT_SHM = 0,
    /// RDMA on InfiniBand or RoCE.
    PERSICA_TRANSPORT_VERBS = 1,
    /// TCP sockets.
    PERSICA_TRANSPORT_TCP = 2,
    /// A provider of libfabric, such as that of AWS's EFA or of Slingshot.
    PERSICA_TRANSPORT_LIBFABRIC = 3,
}

/// What moves the bytes. A later release may add more.
#[repr(i32)]
pub enum persica_mechanism {
    /// This rank's own loads and stores, on a mapping of the peer's memory.
    PERSICA_MECHANISM_SHARED_MEMORY = 0,
    /// This rank's GPU, on a mapping of the peer's GPU memory.
    PERSICA_MECHANISM_CUDA_IPC = 1,
    /// The NICs, straight between the two regions. With GPU memory, this is GPUDirect RDMA.
    PERSICA_MECHANISM_RDMA = 2,
    /// The two ranks' runtimes, between regions of host memory.
    PERSICA_MECHANISM_RELAYED = 3,
    /// At least one side's GPU memory passes through pinned host memory.
    PERSICA_MECHANISM_STAGED = 4,
}

/// The way between a local region and a handle. Only the library makes one, and may add fields at the end.
#[repr(C)]
pub struct persica_path {
    /// The transport between the two ranks.
    pub transport: persica_transport,
    /// What moves the bytes.
    pub mechanism: persica_mechanism,
    /// How this path came about, or why there is no better one. The wording may change.
    pub reason: *const c_char,
    /// All of this in one line, for people.
    pub description: *const c_char,
}

pub(crate) fn in_c(
    transport: Transport,
    mechanism: Mechanism,
) -> Result<(persica_transport, persica_mechanism)> {
    let transport = match transport {
        Transport::Shm => PERSICA_TRANSPORT_SHM,
        Transport::Verbs => PERSICA_TRANSPORT_VERBS,
        Transport::Tcp => PERSICA_TRANSPORT_TCP,
        Transport::Libfabric => PERSICA_TRANSPORT_LIBFABRIC,
        other => return Err(invalid(format_args!("C has no name for {other}"))),
    };
    let mechanism = match mechanism {
        Mechanism::SharedMemory => PERSICA_MECHANISM_SHARED_MEMORY,
        Mechanism::CudaIpc => PERSICA_MECHANISM_CUDA_IPC,
        Mechanism::Rdma => PERSICA_MECHANISM_RDMA,
        Mechanism::Relayed => PERSICA_MECHANISM_RELAYED,
        Mechanism::Staged => PERSICA_MECHANISM_STAGED,
        other => return Err(invalid(format_args!("C has no name for {other}"))),
    };
    Ok((transport, mechanism))
}

impl persica_path {
    fn new(path: &Path) -> Result<Self> {
        let (transport, mechanism) = in_c(path.transport, path.mechanism)?;
        let (reason, description) = (c_string(&path.reason).into_raw(), c_string(path).into_raw());
        Ok(Self { transport, mechanism, reason, description })
    }
}

impl Drop for persica_path {
    fn drop(&mut self) {
        for text in [self.reason, self.description] {
            // SAFETY: `new` made it with `into_raw`.
            drop(unsafe { CString::from_raw(text.cast_mut()) });
        }
    }
}

/// Attaches the region that `bytes`, from `persica_region_handle` on any rank, name.
///
/// Order: waits for the owner's runtime, but for no call by the owner. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_handle_attach(
    job: Option<&persica_job>,
    bytes: Option<&persica_handle_bytes>,
    handle: Option<&mut MaybeUninit<*mut persica_handle>>,
) -> persica_status {
    create(handle, || Ok(persica_handle(given(job, "job")?.0.attach(&given(bytes, "bytes")?.bytes)?)))
}

/// The rank that owns the handle's region, or -1 if a peer does.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_handle_rank(handle: Option<&persica_handle>) -> c_int {
    query(-1, || Ok(given(handle, "handle")?.0.rank().try_into().unwrap_or(-1)))
}

/// The length in bytes of the handle's region.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_handle_len(handle: Option<&persica_handle>) -> usize {
    query(0, || Ok(given(handle, "handle")?.0.len()))
}

/// Whether operations through the handle may only read its region.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_handle_is_read_only(handle: Option<&persica_handle>) -> bool {
    query(false, || Ok(given(handle, "handle")?.0.is_read_only()))
}

/// Gives the region's first byte in this process if it is host memory that is mapped here and not read-only, and
/// otherwise null. The pointer is valid while the handle lives.
///
/// Order: attaches the handle, if this is its first use. Stores through the pointer are not ordered with relayed
/// operations. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_handle_data(
    handle: Option<&persica_handle>,
    data: Option<&mut MaybeUninit<*mut c_void>>,
) -> persica_status {
    call(|| {
        given(data, "output")?.write(given(handle, "handle")?.0.as_ptr()?.unwrap_or_default().cast());
        Ok(())
    })
}

/// Wakes the owner's waits, after a store through `persica_handle_data` that one of them may be waiting for. Otherwise
/// a wait that has gone to sleep sees the store up to 8 ms later.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_handle_wake(handle: Option<&persica_handle>) -> persica_status {
    call(|| given(handle, "handle").map(|handle| handle.0.wake()))
}

/// Gives the region's first byte for the kernels of the GPU with this CUDA ordinal, or null unless it is writable GPU
/// memory that is mapped there. It is valid while the handle and the region both live.
///
/// Order: attaches the handle. Stores through it are not ordered with relayed operations. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_handle_gpu_data(
    handle: Option<&persica_handle>,
    gpu: c_int,
    data: Option<&mut MaybeUninit<*mut c_void>>,
) -> persica_status {
    call(|| {
        let (data, gpu) = (given(data, "output")?, crate::arguments::natural(gpu, "GPU's ordinal")?);
        data.write(given(handle, "handle")?.0.as_gpu_ptr(gpu)?.unwrap_or_default().cast());
        Ok(())
    })
}

/// Frees a handle from `persica_handle_attach` or `persica_peer_attach`. Chains keep their own hold on its region.
///
/// Order: operations already issued on it go on to complete. Threads: alone on `handle`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_handle_destroy(handle: Option<Box<persica_handle>>) {
    destroy(handle);
}

/// Gives every rank's `region` to all. They may differ in size and kind. Each handle is attached when it is
/// first used, so ranks that never talk cost nothing.
///
/// Order: collective. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_handles_exchange(
    job: Option<&persica_job>,
    region: Option<&persica_region>,
    handles: Option<&mut MaybeUninit<*mut persica_handles>>,
) -> persica_status {
    create(handles, || {
        let handles = given(job, "job")?.0.exchange(&given(region, "region")?.0)?;
        Ok(persica_handles(handles.into_iter().map(persica_handle).collect()))
    })
}

/// The handle of `rank`, which lives as long as `handles`, or null if there is no such rank.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_handles_get(
    handles: Option<&persica_handles>,
    rank: c_int,
) -> Option<&persica_handle> {
    query(None, || {
        let handles = &given(handles, "handles")?.0;
        handles.get(arguments::rank(rank)?).map(Some).ok_or_else(|| {
            let last = handles.len() - 1;
            fail(
                PERSICA_ERROR_NO_SUCH_RANK,
                format_args!("there is no rank {rank}: the job has ranks 0 to {last}"),
            )
        })
    })
}

/// Frees all the handles. Chains keep their own hold on the regions.
///
/// Order: operations already issued on them go on to complete. Threads: alone on all of `handles`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_handles_destroy(handles: Option<Box<persica_handles>>) {
    destroy(handles);
}

/// Finds how bytes travel between `region` and `handle`, and why.
///
/// Order: attaches the handle, if this is its first use. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_path_find(
    region: Option<&persica_region>,
    handle: Option<&persica_handle>,
    path: Option<&mut MaybeUninit<*mut persica_path>>,
) -> persica_status {
    create(path, || persica_path::new(&given(handle, "handle")?.0.path(&given(region, "region")?.0)?))
}

/// Frees the path and its strings.
///
/// Order: none. Threads: alone on `path`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_path_destroy(path: Option<Box<persica_path>>) {
    destroy(path);
}
