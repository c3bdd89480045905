//! Joining a job, and what it says of itself.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;

use persica::{Job, JobId};

use crate::arguments::{self, given, int, natural};
use crate::boundary::{call, create, destroy, query};
use crate::error::persica_status;
use crate::limits::{Limits, persica_limits};
use crate::settings::persica_settings;

/// This process's place among a fixed set of ranks. A process may hold several.
pub struct persica_job(pub(crate) Job);

/// An invitation to one job, as bytes that mean the same on every host. Whoever has them can join.
#[repr(C)]
pub struct persica_job_id {
    bytes: [u8; 320],
}

/// Fills `all` with every rank's `len` bytes at `mine`, in order of rank, as `MPI_Allgather` does. It returns
/// 0 if it succeeds, and does not throw or `longjmp`.
pub type persica_all_gather = Option<
    unsafe extern "C" fn(mine: *const c_void, all: *mut c_void, len: usize, context: *mut c_void) -> c_int,
>;

/// Joins the job that the settings or the launcher describe, or makes one of a single rank if they describe
/// none. With null `settings`, it reads them from the environment.
///
/// Order: collective. Threads: any, while none changes the environment.
#[unsafe(no_mangle)]
pub extern "C" fn persica_job_join(
    settings: Option<&persica_settings>,
    job: Option<&mut MaybeUninit<*mut persica_job>>,
) -> persica_status {
    create(job, || Ok(persica_job(Job::join_with(persica_settings::or_environment(settings)?)?)))
}

/// Makes the id of a new job. Call it on rank 0, which holds a TCP port from now until it joins.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_job_make_id(id: Option<&mut MaybeUninit<persica_job_id>>) -> persica_status {
    call(|| {
        given(id, "id")?.write(persica_job_id { bytes: JobId::new()?.to_bytes() });
        Ok(())
    })
}

/// Joins the job that `id` names, as `rank` of `size`. It leaves the launcher alone, so it suits a program that
/// also uses MPI. With null `settings`, it reads them from the environment.
///
/// Order: collective. Threads: any, while none changes the environment.
#[unsafe(no_mangle)]
pub extern "C" fn persica_job_join_by_id(
    settings: Option<&persica_settings>,
    id: Option<&persica_job_id>,
    rank: c_int,
    size: c_int,
    job: Option<&mut MaybeUninit<*mut persica_job>>,
) -> persica_status {
    create(job, || {
        let (settings, id) = (persica_settings::or_environment(settings)?, given(id, "id")?);
        let (rank, size) = (arguments::rank(rank)?, natural(size, "size")?);
        Ok(persica_job(Job::join_by_id(settings, &JobId::from_bytes(&id.bytes)?, rank, size)?))
    })
}

/// Like `persica_job_join_by_id`, with the id spread by one call of `all_gather` on this thread, which is
/// passed `context`. No timeout bounds that call.
///
/// Order: collective. Threads: any, while none changes the environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_job_join_by_all_gather(
    settings: Option<&persica_settings>,
    all_gather: persica_all_gather,
    context: *mut c_void,
    rank: c_int,
    size: c_int,
    job: Option<&mut MaybeUninit<*mut persica_job>>,
) -> persica_status {
    create(job, || {
        let (settings, all_gather) =
            (persica_settings::or_environment(settings)?, given(all_gather, "all-gather")?);
        let gather = |mine: &[u8], all: &mut [u8]| {
            // SAFETY: the buffers are as the function's type describes them, and the context is the caller's.
            match unsafe { all_gather(mine.as_ptr().cast(), all.as_mut_ptr().cast(), mine.len(), context) } {
                0 => Ok(()),
                code => Err(io::Error::other(format!("it returned {code}"))),
            }
        };
        let (rank, size) = (arguments::rank(rank)?, natural(size, "size")?);
        Ok(persica_job(Job::join_by_all_gather(settings, rank, size, gather)?))
    })
}

/// This rank's number, from 0.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_job_rank(job: Option<&persica_job>) -> c_int {
    query(-1, || Ok(int(given(job, "job")?.0.rank())))
}

/// The number of ranks.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_job_size(job: Option<&persica_job>) -> c_int {
    query(-1, || Ok(int(given(job, "job")?.0.size())))
}

/// Whether `rank` runs on this host's kernel. Only for such a rank may `persica_handle_data` give an address.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_job_is_local(job: Option<&persica_job>, rank: c_int) -> bool {
    query(false, || Ok(given(job, "job")?.0.is_local(arguments::rank(rank)?)))
}

/// Gives the CUDA ordinal of this rank's GPU: the first that it has used, or `PERSICA_GPU`, or the calling thread's
/// current one, or else the ranks of a host take its GPUs in turn.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_job_local_gpu(
    job: Option<&persica_job>,
    ordinal: Option<&mut MaybeUninit<c_int>>,
) -> persica_status {
    call(|| {
        given(ordinal, "ordinal")?.write(int(given(job, "job")?.0.local_gpu()?));
        Ok(())
    })
}

/// Closes this rank's mappings of GPU memory whose handles or regions have been destroyed. Until then, the owner
/// cannot give that memory back. Allocating or destroying a GPU region does it too, and so does leaving.
///
/// Order: like `cudaFree`, it may wait for running kernels. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_job_close_mappings(job: Option<&persica_job>) -> persica_status {
    call(|| {
        given(job, "job")?.0.close_mappings();
        Ok(())
    })
}

/// Waits until every rank has called it. After a timeout, the next call goes on waiting for the same barrier.
///
/// Order: collective. It completes no operation, but what a rank has flushed before it, all see after it.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_job_barrier(
    job: Option<&persica_job>,
    limits: *const persica_limits,
) -> persica_status {
    call(|| {
        // SAFETY: the header's rule for pointers.
        let (job, timeout) = (&given(job, "job")?.0, unsafe { Limits::timeout(limits) }?);
        Ok(timeout.map_or_else(|| job.barrier(), |timeout| job.barrier_timeout(timeout))?)
    })
}

/// Sets the time limit of each later collective call, and of attaching a handle: by `persica_handle_attach` or at its
/// first use. A team or heap may have its own. Null lifts it. After a timeout, attaching and `persica_job_barrier` may
/// be tried again. Any other collective call has failed for all ranks, and so do the later ones of that job, team or
/// heap.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn persica_job_limit_waits(
    job: Option<&persica_job>,
    limits: *const persica_limits,
) -> persica_status {
    call(|| {
        let job = &given(job, "job")?.0;
        // SAFETY: the header's rule for pointers.
        unsafe { Limits::set(limits, |wait| job.limit_waits(wait)) }
    })
}

/// Frees the job. The rank leaves once everything made from the job has been destroyed too.
///
/// Order: leaving completes this rank's operations, and does not wait for what other ranks have yet to do.
/// Meet at a barrier first if they still need this rank's regions.
/// Threads: alone on `job`.
#[unsafe(no_mangle)]
pub extern "C" fn persica_job_destroy(job: Option<Box<persica_job>>) {
    destroy(job);
}

/// Ends the job for all ranks: their waits, and all later calls that need a rank, give `PERSICA_ERROR_ENDED`. It
/// returns once the news is on its way. No process exits because of it: that is for the caller, and for whoever gets
/// the error.
///
/// Order: operations under way may never complete. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_job_end(job: Option<&persica_job>, status: c_int) -> persica_status {
    call(|| given(job, "job").map(|job| job.0.end(status)))
}
