//! Lets the GPUs of one host load and store in each other's memory.

#![allow(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, LazyLock};

use persica_kernel_shim::cuda::{self, Chunk, Gpu, IpcHandle, IpcMapping, MappedMemory, Pointer, Uuid};

use crate::memory::{Export, Sharing, Storage};

/// Another rank's GPU memory, as one of this rank's GPUs reaches it.
pub(crate) struct Mapping {
    pub(crate) storage: Arc<Storage>,
    pub(crate) rights: Rights,
    /// Whether the owner must not free the memory until the mapping is closed.
    pub(crate) binds_owner: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Rights {
    /// Whether that GPU's atomics on it are atomic with its owner's.
    pub(crate) takes_atomics: bool,
    /// Whether a late store could land in new data or in no memory, so that kernels have to say when they store.
    pub(crate) needs_guard: bool,
}

/// Tells processes apart, which their ids do not across containers.
fn process_token() -> u64 {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SEED.hash_one(std::process::id())
}

/// The attempt decides and not the driver's attribute, which some versions get wrong.
pub(super) fn export(
    gpu: &Gpu,
    storage: &Storage,
    pointer: &Pointer,
) -> Result<(Export, Vec<OwnedFd>), String> {
    if pointer.managed {
        return Err("CUDA does not share managed memory; cuMemAlloc gives a kind that it does".into());
    }
    let address = storage.address();
    let (sharing, offset, files) = match gpu.export_chunks(address, storage.len().max(1)) {
        Ok((chunks, offset)) => {
            let (files, lens) = chunks.into_iter().map(|chunk| (chunk.file, chunk.len)).unzip();
            (Sharing::Chunks(lens), offset, files)
        }
        Err(cuda::Error::NotMapped { .. }) => {
            let (handle, offset) = gpu.export_ipc(address).map_err(|error| {
                format!("CUDA IPC shares only memory from cuMemAlloc, and refuses this ({error})")
            })?;
            (Sharing::Ipc(handle.0.to_vec()), offset, Vec::new())
        }
        Err(error) => return Err(format!("{error}; memory from cuMemAlloc needs no descriptor")),
    };
    let (process, gpu, is_callers) = (process_token(), gpu.properties().uuid.0, storage.owner().is_none());
    Ok((Export { sharing, offset, process, address, gpu, is_callers }, files))
}

/// Maps `len` bytes for `gpu`, or says why not. `files` are those that came with the export.
pub(super) fn import(
    gpu: &Arc<Gpu>,
    export: &Export,
    files: &[OwnedFd],
    len: usize,
) -> Result<Mapping, String> {
    let describe = |error: cuda::Error| error.to_string();
    let (ordinal, owner) = (gpu.ordinal(), cuda::ordinal_of_uuid(Uuid(export.gpu)).map_err(describe)?);
    // Opening a handle can succeed between GPUs whose loads and stores then fail. Of a GPU that this process
    // does not see, only the attempt can tell.
    if let Some(owner) = owner
        && !cuda::can_access_peer(ordinal, owner).map_err(describe)?
    {
        return Err(format!("GPU {ordinal} has no peer access to GPU {owner}"));
    }
    let takes_atomics = owner.is_some_and(|owner| cuda::has_native_atomics(ordinal, owner) == Ok(true));
    // SAFETY: the owner frees the memory only after this rank has dropped the storage and said so.
    let at = |address: u64| unsafe { Storage::borrowed(address, len, Some(ordinal)) };
    // Freeing memory from cuMemAlloc, and closing a mapping of it, wait for the kernels of one GPU.
    let (storage, waits_for_kernels, binds_owner) = match &export.sharing {
        sharing if export.process == process_token() => {
            let owner = owner.ok_or("its GPU is not one of this process's")?;
            let is_plain = matches!(sharing, Sharing::Ipc(_));
            match is_plain {
                _ if owner == ordinal => Ok(()),
                true => Gpu::open(owner).and_then(|owner| gpu.enable_peer_access(&owner)),
                false => gpu.gain_access(export.address, len.max(1)),
            }
            .map_err(describe)?;
            (at(export.address), is_plain && owner == ordinal, false)
        }
        Sharing::Ipc(handle) => {
            let handle = handle.as_slice().try_into().map_err(|_| "the CUDA IPC handle is damaged")?;
            let mapping = IpcMapping::open(gpu, &IpcHandle(handle)).map_err(describe)?;
            (at(mapping.address() + export.offset).owned_by(mapping), true, true)
        }
        Sharing::Chunks(lens) => {
            let chunk = |(file, &len): (&OwnedFd, &usize)| Ok(Chunk { file: file.try_clone()?, len });
            let chunks: io::Result<Vec<Chunk>> = files.iter().zip(lens).map(chunk).collect();
            let mapping =
                MappedMemory::import(gpu, &chunks.map_err(|error| error.to_string())?).map_err(describe)?;
            if export.offset.saturating_add(len as u64) > mapping.mapped_len() as u64 {
                return Err("its chunks are shorter than the region".into());
            }
            (at(mapping.address() + export.offset).owned_by(mapping), false, false)
        }
    };
    let rights = Rights { takes_atomics, needs_guard: export.is_callers || !waits_for_kernels };
    Ok(Mapping { storage: Arc::new(storage), rights, binds_owner })
}
