//! Finds out what lies behind a range of addresses.

use std::ops::Range;

use cudarc::driver::sys::{CUmemorytype, CUpointer_attribute as Attribute, CUresult};

use super::Gpu;
use super::driver::{Result, call, initialise};

/// What a range of GPU memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    /// The GPU that holds its first byte.
    pub ordinal: usize,
    /// Whether any of it is managed memory, which moves between host and GPUs.
    pub managed: bool,
    /// Whether all of it lies on one GPU, where a NIC can reach it.
    pub rdma_capable: bool,
    /// Whether it lies in one allocation that [`Gpu::export_ipc`] accepts.
    pub ipc_capable: bool,
}

/// The GPU that holds `address`, or `None` unless it is of device or managed memory. This needs no context.
pub fn ordinal_of_address(address: u64) -> Result<Option<usize>> {
    initialise()?;
    let Some(kind) = query(Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)? else { return Ok(None) };
    let managed = query(Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED, address)?.is_some_and(|is| is != 0);
    if !managed && kind != CUmemorytype::CU_MEMORYTYPE_DEVICE as u64 {
        return Ok(None);
    }
    Ok(query(Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)?.map(|ordinal| ordinal as usize))
}

impl Gpu {
    /// Describes a range, or gives `None` unless all of it is device or managed memory, of any GPU.
    pub fn describe(&self, address: u64, len: usize) -> Result<Option<Pointer>> {
        match address.checked_add(len as u64) {
            Some(end) => self.in_context(|| walk(address..end, chunk_at)),
            None => Ok(None),
        }
    }
}

/// Memory that is alike throughout. A range from `cuMemMap` may have several, with holes between them.
struct Chunk {
    pointer: Pointer,
    end: u64,
}

fn walk(range: Range<u64>, chunk_at: impl Fn(u64) -> Result<Option<Chunk>>) -> Result<Option<Pointer>> {
    let Some(Chunk { mut pointer, mut end }) = chunk_at(range.start)? else { return Ok(None) };
    while end < range.end {
        let Some(next) = chunk_at(end)?.filter(|next| next.end > end) else { return Ok(None) };
        pointer.managed |= next.pointer.managed;
        pointer.rdma_capable &= next.pointer.rdma_capable && next.pointer.ordinal == pointer.ordinal;
        pointer.ipc_capable = false;
        end = next.end;
    }
    Ok(Some(pointer))
}

fn chunk_at(address: u64) -> Result<Option<Chunk>> {
    let get = |attribute| query(attribute, address);
    let is_set = |attribute| get(attribute).map(|value| value.is_some_and(|value| value != 0));
    let end_of =
        |start, size| Ok(get(start)?.zip(get(size)?).and_then(|(start, size)| start.checked_add(size)));

    let Some(ordinal) = ordinal_of_address(address)? else { return Ok(None) };
    let managed = is_set(Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED)?;
    if !managed && get(Attribute::CU_POINTER_ATTRIBUTE_MAPPED)? == Some(0) {
        return Ok(None);
    }
    // The range is the longer for a reservation that is mapped in parts, and the mapping for a small
    // allocation that shares a block with others.
    let ends: [Option<u64>; 2] = [
        end_of(Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE)?,
        end_of(
            Attribute::CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
            Attribute::CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
        )?,
    ];
    let Some(end) = ends.into_iter().flatten().filter(|&end| end > address).min() else { return Ok(None) };
    let pointer = Pointer {
        ordinal,
        managed,
        rdma_capable: is_set(Attribute::CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE)?,
        ipc_capable: is_set(Attribute::CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)?,
    };
    Ok(Some(Chunk { pointer, end }))
}

/// `None` if the driver does not know the address, or has no such attribute for it.
fn query(attribute: Attribute, address: u64) -> Result<Option<u64>> {
    const UNKNOWN: [CUresult; 3] = [
        CUresult::CUDA_ERROR_INVALID_VALUE,
        CUresult::CUDA_ERROR_INVALID_CONTEXT,
        CUresult::CUDA_ERROR_NOT_SUPPORTED,
    ];
    // CUDA's hosts are little-endian, so a narrower value lands in the low bytes.
    let mut value = 0_u64;
    // SAFETY: no attribute that we ask for is wider than `value`, and the driver checks the address.
    match unsafe { call!(cuPointerGetAttribute((&raw mut value).cast(), attribute, address)) } {
        Ok(()) => Ok(Some(value)),
        Err(error) if UNKNOWN.into_iter().any(|code| error.is(code)) => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Pointer = Pointer { ordinal: 0, managed: false, rdma_capable: true, ipc_capable: true };

    /// Two chunks on GPU 0, one on GPU 1, a hole, and one more on GPU 0.
    fn describe(range: Range<u64>) -> Option<Pointer> {
        let chunks = [(0..10, 0), (10..20, 0), (20..30, 1), (40..50, 0)];
        let chunk_at = |address| {
            let found = chunks.iter().find(|(range, _)| range.contains(&address));
            Ok(found.map(|(range, ordinal)| Chunk {
                pointer: Pointer { ordinal: *ordinal, ..PLAIN },
                end: range.end,
            }))
        };
        walk(range, chunk_at).unwrap()
    }

    #[test]
    fn a_range_can_do_only_what_all_its_chunks_can_do_together() {
        assert_eq!(describe(3..10), Some(PLAIN));
        assert_eq!(describe(3..11), Some(Pointer { ipc_capable: false, ..PLAIN }));
        assert_eq!(describe(3..21), Some(Pointer { ipc_capable: false, rdma_capable: false, ..PLAIN }));
    }

    #[test]
    fn a_range_with_a_hole_anywhere_is_not_gpu_memory() {
        assert_eq!([39..45, 25..45, 45..51].map(describe), [None; 3]);
    }
}
