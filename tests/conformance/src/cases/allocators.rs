//! GPU memory from CUDA's other allocators works, and its path says why it is what it is.

#![allow(unsafe_code)]

use std::ptr;

use cudarc::driver::sys::{self, CUdeviceptr};
use persica::{Error, Mechanism, Memory, Transport};
use persica_kernel_shim::cuda::call;

use super::support::{KIB, MIB, assert_fails, assert_holds, give_back_gpu_memory, payload, warnings};
use crate::case;
use crate::harness::{Case, Outcome, Rank};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(memory_from_a_stream_ordered_pool_can_be_a_region).on(paths),
    case!(managed_memory_can_be_a_region).on(paths),
    case!(a_region_may_span_the_chunks_of_a_reserved_range_but_no_hole).on(paths),
];

const LEN: usize = 40 * KIB;
const CHUNK: usize = 2 * MIB;

fn paths(path: &Path) -> bool {
    path.is_one_of(&["gpu_ipc", "gpu_peers", "gpu_staged_tcp", "lab_gpu_dmabuf"])
}

/// Runs `work` in the primary context of this rank's GPU, and gives it the ordinal.
fn on_own_gpu(rank: &Rank, work: impl FnOnce(i32) -> Outcome) -> Outcome {
    let (ordinal, mut device, mut context) = (rank.job().local_gpu()?.try_into()?, 0, ptr::null_mut());
    // SAFETY: the job has started the driver, and the outputs are ours.
    unsafe {
        call!(cuDeviceGet(&mut device, ordinal))?;
        call!(cuDevicePrimaryCtxRetain(&mut context, device))?;
        call!(cuCtxPushCurrent_v2(context))?;
    }
    work(ordinal)?;
    // SAFETY: these undo the above.
    unsafe {
        call!(cuCtxPopCurrent_v2(&mut context))?;
        call!(cuDevicePrimaryCtxRelease_v2(device))?;
    }
    Ok(())
}

/// Puts and gets among `3 * LEN` bytes at `start`. Memory that is not `direct` is staged, with a warning.
fn assert_works(rank: &Rank, start: CUdeviceptr, direct: bool) -> Outcome {
    let job = rank.job();
    // SAFETY: the callers keep that much until this returns.
    let region = unsafe { job.register_raw(start as *mut u8, 3 * LEN, Memory::Gpu(job.local_gpu()?)) }?;
    region.write(0, &payload(rank.me, 0, LEN))?;
    let (handles, mut queue) = (job.exchange(&region)?, job.queue());
    let (next, transport) = (&handles[rank.next()], rank.path.transport());
    let (mechanism, reason) = match transport {
        Transport::Verbs if direct => (Mechanism::Rdma, "dma-buf"),
        Transport::Shm if direct => (Mechanism::CudaIpc, ""),
        Transport::Tcp => (Mechanism::Staged, "PERSICA_TRANSPORT"),
        _ => (Mechanism::Staged, "cuMemAlloc"),
    };
    let path = next.path(&region)?;
    assert!(
        (path.transport, path.mechanism) == (transport, mechanism) && path.reason.contains(reason),
        "{path}"
    );
    assert!(direct || transport == Transport::Tcp || warnings("will be staged") > 0);
    queue.put(region.span(..LEN), next.at(LEN))?;
    queue.get(next.at(0), region.span(2 * LEN..))?;
    queue.flush()?;
    job.barrier()?;
    assert_holds(&region, LEN, &[rank.previous(), rank.next()].map(|from| payload(from, 0, LEN)).concat());
    job.barrier()?;
    drop((handles, region));
    give_back_gpu_memory(job)
}

fn memory_from_a_stream_ordered_pool_can_be_a_region(rank: &Rank) -> Outcome {
    // SAFETY: the memory is ours, and is freed after its region.
    on_own_gpu(rank, |_| unsafe {
        let mut start = 0;
        call!(cuMemAllocAsync(&mut start, 3 * LEN, ptr::null_mut()))?;
        call!(cuStreamSynchronize(ptr::null_mut()))?;
        assert_works(rank, start, false)?;
        call!(cuMemFree_v2(start))?;
        Ok(())
    })
}

fn managed_memory_can_be_a_region(rank: &Rank) -> Outcome {
    // SAFETY: as above.
    on_own_gpu(rank, |_| unsafe {
        let mut start = 0;
        call!(cuMemAllocManaged(&mut start, 3 * LEN, sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32,))?;
        assert_works(rank, start, false)?;
        call!(cuMemFree_v2(start))?;
        Ok(())
    })
}

/// Two chunks are mapped, and a hole follows. The put lands across the seam between the two.
fn a_region_may_span_the_chunks_of_a_reserved_range_but_no_hole(rank: &Rank) -> Outcome {
    // SAFETY: as above. Zeros are valid properties, and the range with a hole is refused unread.
    on_own_gpu(rank, |ordinal| unsafe {
        let location =
            sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: ordinal };
        let type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        let mut properties = sys::CUmemAllocationProp { type_, location, ..std::mem::zeroed() };
        properties.requestedHandleTypes =
            sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        properties.allocFlags.gpuDirectRDMACapable = (!rank.path.is_local()).into();
        let (mut start, mut chunk) = (0, 0);
        call!(cuMemAddressReserve(&mut start, 3 * CHUNK, 0, 0, 0))?;
        let at = |offset: usize| start + offset as u64;
        for offset in [0, CHUNK] {
            call!(cuMemCreate(&mut chunk, CHUNK, &properties, 0))?;
            call!(cuMemMap(at(offset), CHUNK, 0, chunk, 0))?;
            call!(cuMemRelease(chunk))?;
        }
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        call!(cuMemSetAccess(start, 2 * CHUNK, &sys::CUmemAccessDesc { location, flags }, 1))?;

        assert_works(rank, at(CHUNK - 3 * LEN / 2 - 1), true)?;
        let gpu = Memory::Gpu(ordinal.try_into()?);
        assert_fails!(rank.job().register_raw(start as *mut u8, 2 * CHUNK + 1, gpu), Error::Invalid { .. });

        call!(cuMemUnmap(start, 2 * CHUNK))?;
        call!(cuMemAddressFree(start, 3 * CHUNK))?;
        Ok(())
    })
}
