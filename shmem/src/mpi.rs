//! Joining inside a program that has called `MPI_Init`, which may have taken the launcher's one connection.
//!
//! MPI's functions are looked up in the process, so one library serves both families of its ABI.

use std::ffi::{CStr, c_int, c_void};
use std::{io, mem};

use persica::{Job, Result, Settings};

/// An `int` for MPICH and a pointer for Open MPI. Either is passed in one register.
type Handle = usize;

type Flag = unsafe extern "C" fn(*mut c_int) -> c_int;
type Version = unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int;
type Query = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
type AllGather = unsafe extern "C" fn(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle) -> c_int;

/// `MPI_COMM_WORLD` and `MPI_BYTE`, as MPICH and its relatives have agreed them.
const MPICH_HANDLES: (Handle, Handle) = (0x4400_0000, 0x4c00_010d);
const MPICH_FAMILY: [&str; 3] = ["MPICH", "MVAPICH", "Intel(R) MPI"];

/// More than any `MPI_MAX_LIBRARY_VERSION_STRING`.
const VERSION_LEN: usize = 64 << 10;

struct Mpi {
    world: Handle,
    byte: Handle,
    rank: usize,
    size: usize,
    all_gather: AllGather,
}

fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|address| !address.is_null())
}

/// # Safety
/// `F` is the type of the function.
unsafe fn function<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    symbol(name).map(|address| unsafe { mem::transmute_copy(&address) })
}

impl Mpi {
    fn running() -> Option<Self> {
        // SAFETY: the types are the standard's, and the first three calls are allowed at any time. The rest
        // get the handles of the family that is running.
        unsafe {
            let flag = |name| {
                let mut value = 0;
                (function::<Flag>(name)?(&mut value) == 0).then_some(value != 0)
            };
            if !flag(c"MPI_Initialized")? || flag(c"MPI_Finalized")? {
                return None;
            }
            let mut version = vec![0; VERSION_LEN];
            function::<Version>(c"MPI_Get_library_version")?(version.as_mut_ptr(), &mut 0);
            let version = String::from_utf8_lossy(&version);
            let (world, byte) = match symbol(c"ompi_mpi_comm_world").zip(symbol(c"ompi_mpi_byte")) {
                Some((world, byte)) => (world.expose_provenance(), byte.expose_provenance()),
                None => MPICH_FAMILY.iter().any(|name| version.contains(name)).then_some(MPICH_HANDLES)?,
            };
            let query = |name| {
                let mut value = 0;
                (function::<Query>(name)?(world, &mut value) == 0).then_some(value as usize)
            };
            let (rank, size) = (query(c"MPI_Comm_rank")?, query(c"MPI_Comm_size")?);
            Some(Self { world, byte, rank, size, all_gather: function(c"MPI_Allgather")? })
        }
    }
}

/// It may then have lent the program's variables to a NIC or to another process.
pub(crate) fn is_running() -> bool {
    Mpi::running().is_some()
}

/// Joins through MPI if that is running, and otherwise as the environment says.
pub(crate) fn join() -> Result<Job> {
    // Under a launcher that it does not know, MPI makes each process a job of its own.
    let Some(Mpi { world, byte, rank, size, all_gather }) = Mpi::running().filter(|mpi| mpi.size > 1) else {
        return Job::join();
    };
    Job::join_by_all_gather(Settings::from_env()?, rank, size, |mine, all| {
        let len = mine.len() as c_int;
        // SAFETY: `all` has that length for each rank.
        match unsafe { all_gather(mine.as_ptr(), len, byte, all.as_mut_ptr(), len, byte, world) } {
            0 => Ok(()),
            code => Err(io::Error::other(format!("MPI_Allgather returned {code}"))),
        }
    })
}
