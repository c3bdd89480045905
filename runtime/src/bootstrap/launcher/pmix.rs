//! The exchange over PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` speak.

use std::io;

use persica_kernel_shim::pmix::Library;

use super::{Invitation, KEY, WITHOUT_LAUNCHER, new_id, read_id};
use crate::bootstrap::cannot_join;
use crate::{Result, Settings};

pub(super) fn exchange(claimed_size: Option<usize>, settings: &Settings) -> Result<Invitation> {
    let library = Library::open().map_err(|error| {
        cannot_join(format!(
            "the launcher speaks PMIx, but this rank {error}. Install it (Debian: libpmix2), add its folder \
             to LD_LIBRARY_PATH, or run srun with --mpi=pmi2. {WITHOUT_LAUNCHER}"
        ))
    })?;
    let failed = |error: io::Error| {
        cannot_join(format!(
            "{error}. Check that all ranks start, and that they can reach the launcher's PMIx server: a \
             container needs the launcher's network, /tmp and PMIX_ variables. {WITHOUT_LAUNCHER}"
        ))
    };
    let client = library.connect().map_err(failed)?;
    let (rank, size) = (client.rank() as usize, client.size().map_err(failed)? as usize);
    // A libpmix that finds no server may carry on as a job of one.
    if let Some(claimed) = claimed_size.filter(|_| size == 1) {
        return Err(failed(io::Error::other(format!("PMIx knows of 1 rank, and the launcher of {claimed}"))));
    }
    if rank == 0 {
        client.put(KEY, &new_id(settings)?).map_err(failed)?;
    }
    client.fence().map_err(failed)?;
    Ok(Invitation { rank, size, id: read_id(&client.get(0, KEY).map_err(failed)?)? })
}
