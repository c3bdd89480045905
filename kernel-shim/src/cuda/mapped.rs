//! Memory from `cuMemMap`: chunks of a GPU's memory, mapped side by side and shared by file descriptor.
//!
//! A chunk lives until its last mapping and descriptor have gone, in whichever process. So its maker need not
//! wait for its importers, as it must with CUDA IPC.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{
    CUdevice_attribute as Attribute, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationHandleType as HandleType, CUmemAllocationProp, CUmemAllocationType,
    CUmemGenericAllocationHandle, CUmemLocation, CUmemLocationType, CUresult,
};

use super::Gpu;
use super::device::attribute;
use super::driver::{Error, Result, call, log_failed_release};
use super::gpu::own_exported;
use super::memory::zero;

const DESCRIPTOR: HandleType = HandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// What one `cuMemCreate` made, in the form that goes to another process of the host.
#[derive(Debug)]
pub struct Chunk {
    /// Keeps the memory alive.
    pub file: OwnedFd,
    /// In bytes. The importer has no other way to learn it.
    pub len: usize,
}

/// A range of addresses with chunks mapped in all of it.
///
/// Dropping it may wait for running kernels, but need not: no queued work may still use it.
#[derive(Debug)]
pub struct MappedMemory {
    address: u64,
    len: usize,
    /// The lengths of the chunks that are mapped so far, in order.
    mapped: Vec<usize>,
    gpu: Arc<Gpu>,
}

impl MappedMemory {
    /// Allocates at least `len` bytes, as one chunk of whole granules, which are usually 2 MiB. They are zero
    /// on return. Where the GPU allows, a NIC can reach them and they can be exported.
    pub fn zeroed(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let properties = shareable_properties(gpu)?;
        let memory = gpu.in_context(|| {
            let granule = granularity(&properties)?;
            // A length that overflows stays absurd, for the driver to refuse.
            let len = len.max(1).checked_next_multiple_of(granule).unwrap_or(usize::MAX);
            let mut raw = 0;
            // SAFETY: `raw` is writable.
            unsafe { call!(cuMemCreate(&mut raw, len, &properties, 0)) }?;
            let handle = Handle(raw);
            let mut memory = Self::reserve(gpu, len, granule)?;
            memory.map_next(&handle, len)?;
            set_access(gpu, memory.address, len).map(|()| memory)
        })?;
        // SAFETY: the range is ours.
        unsafe { zero(gpu, memory.address, memory.len) }?;
        Ok(memory)
    }

    /// Maps what [`Gpu::export_chunks`] gave, in that order, for `gpu` to read and write. It needs the
    /// descriptors no longer. It fails if the chunks lie on a GPU that `gpu` cannot access.
    pub fn import(gpu: &Arc<Gpu>, chunks: &[Chunk]) -> Result<Self> {
        let properties = shareable_properties(gpu)?;
        let len = chunks.iter().fold(0_usize, |sum, chunk| sum.saturating_add(chunk.len));
        gpu.in_context(|| {
            let mut memory = Self::reserve(gpu, len, granularity(&properties)?)?;
            for chunk in chunks {
                let file = ptr::without_provenance_mut::<c_void>(chunk.file.as_raw_fd() as usize);
                let mut raw = 0;
                // SAFETY: `raw` is writable, and the driver checks the descriptor, which it takes by value.
                unsafe { call!(cuMemImportFromShareableHandle(&mut raw, file, DESCRIPTOR)) }?;
                memory.map_next(&Handle(raw), chunk.len)?;
            }
            set_access(gpu, memory.address, len).map(|()| memory)
        })
    }

    /// The first byte's address, which the CPU must not touch.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The length of all its chunks together.
    pub fn mapped_len(&self) -> usize {
        self.len
    }

    fn reserve(gpu: &Arc<Gpu>, len: usize, alignment: usize) -> Result<Self> {
        let mut address = 0;
        // SAFETY: `address` is writable.
        unsafe { call!(cuMemAddressReserve(&mut address, len, alignment, 0, 0)) }?;
        Ok(Self { address, len, mapped: Vec::new(), gpu: gpu.clone() })
    }

    fn map_next(&mut self, handle: &Handle, len: usize) -> Result<()> {
        let next = self.address + self.mapped.iter().sum::<usize>() as u64;
        // SAFETY: the reservation is ours, and the driver checks the length against it and the chunk.
        unsafe { call!(cuMemMap(next, len, 0, handle.0, 0)) }?;
        self.mapped.push(len);
        Ok(())
    }
}

impl Drop for MappedMemory {
    fn drop(&mut self) {
        // SAFETY: the mappings and the reservation are ours, and are not used again.
        log_failed_release(self.gpu.in_context(|| unsafe {
            let mut next = self.address;
            for &len in &self.mapped {
                call!(cuMemUnmap(next, len))?;
                next += len as u64;
            }
            call!(cuMemAddressFree(self.address, self.len))
        }));
    }
}

impl Gpu {
    /// Exports the whole chunks that hold a range of memory from `cuMemMap`, and gives the range's offset in
    /// the first. Other memory gives [`Error::NotMapped`].
    pub fn export_chunks(&self, address: u64, len: usize) -> Result<(Vec<Chunk>, u64)> {
        self.in_context(|| {
            let mappings = mappings_around(address, len)?;
            let chunks = mappings.iter().map(Mapping::export).collect::<Result<_>>()?;
            Ok((chunks, mappings.first().map_or(0, |first| address - first.address)))
        })
    }

    /// Lets this GPU read and write the whole chunks that hold a range of memory from `cuMemMap`, until they
    /// are unmapped. Other GPUs keep what access they have. It may wait for running kernels.
    pub fn gain_access(&self, address: u64, len: usize) -> Result<()> {
        self.in_context(|| {
            for mapping in mappings_around(address, len)? {
                set_access(self, mapping.address, mapping.len)?;
            }
            Ok(())
        })
    }
}

/// One reference to a chunk.
struct Handle(CUmemGenericAllocationHandle);

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the reference is ours. Mappings and descriptors hold their own.
        log_failed_release(unsafe { call!(cuMemRelease(self.0)) });
    }
}

/// What one `cuMemMap` mapped.
struct Mapping {
    handle: Handle,
    address: u64,
    len: usize,
}

impl Mapping {
    fn around(inner: u64) -> Result<Self> {
        let (mut raw, mut address, mut len) = (0, 0, 0);
        // SAFETY: `raw` is writable, and the driver only looks the address up.
        match unsafe {
            call!(cuMemRetainAllocationHandle(&mut raw, ptr::without_provenance_mut(inner as usize)))
        } {
            Err(error) if error.is(CUresult::CUDA_ERROR_INVALID_VALUE) => {
                return Err(Error::NotMapped { address: inner });
            }
            result => result?,
        }
        let handle = Handle(raw);
        // SAFETY: both results are writable.
        unsafe { call!(cuMemGetAddressRange_v2(&mut address, &mut len, inner)) }?;
        Ok(Self { handle, address, len })
    }

    fn export(&self) -> Result<Chunk> {
        let mut properties = MaybeUninit::<CUmemAllocationProp>::zeroed();
        // SAFETY: `properties` is writable. A newer driver's values may violate its enums, so only this
        // field, an integer, is ever read.
        let handle_types = unsafe {
            call!(cuMemGetAllocationPropertiesFromHandle(properties.as_mut_ptr(), self.handle.0))?;
            (*properties.as_ptr()).requestedHandleTypes.0
        };
        if handle_types & DESCRIPTOR.0 == 0 {
            return Err(Error::NotExportable { address: self.address, handle_types });
        }
        let mut fd = -1;
        // SAFETY: this kind of handle is a new file descriptor.
        let file = unsafe {
            call!(cuMemExportToShareableHandle((&raw mut fd).cast(), self.handle.0, DESCRIPTOR, 0))?;
            own_exported(fd)
        };
        Ok(Chunk { file, len: self.len })
    }
}

/// At least one, even for an empty range.
fn mappings_around(address: u64, len: usize) -> Result<Vec<Mapping>> {
    let end = address.saturating_add(len as u64);
    let (mut mappings, mut next) = (Vec::new(), address);
    loop {
        let mapping = Mapping::around(next)?;
        next = mapping.address + mapping.len as u64;
        mappings.push(mapping);
        if next >= end {
            return Ok(mappings);
        }
    }
}

fn location(gpu: &Gpu) -> CUmemLocation {
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: gpu.ordinal() as c_int }
}

fn shareable_properties(gpu: &Gpu) -> Result<CUmemAllocationProp> {
    let has = |which| attribute(gpu.device(), which).map(|value| value != 0);
    // SAFETY: zero is a value of every field.
    let mut properties: CUmemAllocationProp = unsafe { std::mem::zeroed() };
    properties.type_ = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = location(gpu);
    if has(Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)? {
        properties.requestedHandleTypes = DESCRIPTOR;
    }
    properties.allocFlags.gpuDirectRDMACapable =
        has(Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)?.into();
    Ok(properties)
}

fn granularity(properties: &CUmemAllocationProp) -> Result<usize> {
    let (minimum, mut granule) = (CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM, 0);
    // SAFETY: `granule` is writable.
    unsafe { call!(cuMemGetAllocationGranularity(&mut granule, properties, minimum)) }?;
    Ok(granule)
}

fn set_access(gpu: &Gpu, address: u64, len: usize) -> Result<()> {
    let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    let access = CUmemAccessDesc { location: location(gpu), flags };
    // SAFETY: there is one description, and the driver checks the range.
    unsafe { call!(cuMemSetAccess(address, len, &access, 1)) }
}
