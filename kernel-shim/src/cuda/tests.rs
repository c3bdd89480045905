//! The wrappers on the simulated driver, which `make doubles` builds.

use std::env;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use cudarc::driver::sys::{
    CUmemAllocationHandleType as HandleType, CUmemAllocationProp, CUmemAllocationType, CUmemLocation,
    CUmemLocationType, CUresult,
};

use super::*;

const GRANULE: usize = 2 << 20;

/// Runs `body` in a process of its own, since the driver reads its settings once. The toolkit's stub comes
/// first on that process's path.
fn simulated(settings: &[(&str, &str)], body: impl FnOnce()) {
    const INSIDE: &str = "TEST_ON_SIMULATED_GPU";
    if env::var_os(INSIDE).is_some() {
        return body();
    }
    let doubles = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/doubles");
    let stubs = doubles.join("stubs");
    assert!(stubs.join("libcuda.so").exists(), "the simulated driver is not built: run `make doubles`");
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env_clear().env(INSIDE, "1");
    command.env("LD_LIBRARY_PATH", env::join_paths([stubs, doubles]).unwrap()).envs(settings.iter().copied());
    let output = command.output().unwrap();
    let said = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success() && said[0].contains(" 1 passed"), "{}{}", said[0], said[1]);
}

fn count(counter: &std::ffi::CStr) -> u64 {
    // SAFETY: the function is as `simulated_gpu.h` declares it, and the library is never unloaded.
    unsafe {
        let library = libloading::Library::new("libcuda.so.1").unwrap();
        library.get::<extern "C" fn(*const libc::c_char) -> u64>("simulated_gpu_count").unwrap()(
            counter.as_ptr(),
        )
    }
}

fn copy(gpu: &Arc<Gpu>, to: u64, from: u64, len: usize) -> Result<()> {
    let stream = Stream::new(gpu)?;
    // SAFETY: the callers' host memory outlives the copy, and the driver checks the rest.
    unsafe { stream.copy(to, from, len) }.and_then(|()| stream.synchronize())
}

fn read(gpu: &Arc<Gpu>, address: u64) -> Result<[u8; 4]> {
    let mut bytes = [0xff; 4];
    copy(gpu, bytes.as_mut_ptr().expose_provenance() as u64, address, 4).map(|()| bytes)
}

fn write(gpu: &Arc<Gpu>, address: u64, bytes: &[u8]) {
    copy(gpu, address, bytes.as_ptr().expose_provenance() as u64, bytes.len()).unwrap();
}

/// As a program's own allocator would: a chunk of a granule for each of `kinds`, and then a hole.
fn map_chunks(gpu: &Arc<Gpu>, kinds: &[HandleType]) -> u64 {
    let location = CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: 0 };
    let (type_, mut start, mut handle) = (CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED, 0, 0);
    // SAFETY: the results are writable, and zeros are valid properties.
    let mapped = gpu.in_context(|| unsafe {
        call!(cuMemAddressReserve(&mut start, (kinds.len() + 1) * GRANULE, 0, 0, 0))?;
        for (address, &kind) in (start..).step_by(GRANULE).zip(kinds) {
            let properties =
                CUmemAllocationProp { type_, location, requestedHandleTypes: kind, ..std::mem::zeroed() };
            call!(cuMemCreate(&mut handle, GRANULE, &properties, 0))?;
            call!(cuMemMap(address, GRANULE, 0, handle, 0))?;
            call!(cuMemRelease(handle))?;
        }
        Ok(())
    });
    mapped.and_then(|()| gpu.gain_access(start, kinds.len() * GRANULE)).unwrap();
    start
}

#[test]
fn asking_what_the_program_has_chosen_does_not_start_the_driver() {
    simulated(&[("SIM_GPU_COUNT", "2")], || {
        let is_loaded = || std::fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda");
        assert!(!is_initialised() && current_ordinal() == Ok(None) && !is_loaded());
        assert_eq!(driver_version(), Ok(12000));
        assert!(!is_initialised() && current_ordinal() == Ok(None) && is_loaded());
        visible_pci_addresses();
        assert_eq!(count(c"initialisations"), 0);

        let gpu = Gpu::open(1).unwrap();
        assert!(is_initialised());
        assert_eq!([current_ordinal(), gpu.in_context(current_ordinal)], [Ok(None), Ok(Some(1))]);
        let stream = Stream::new(&gpu).unwrap();
        // SAFETY: one stream is live, and the other is the default.
        let ordinals = [stream.as_raw(), std::ptr::null_mut()].map(|raw| unsafe { ordinal_of_stream(raw) });
        assert_eq!(ordinals, [Ok(Some(1)), Ok(None)]);
    });
}

#[test]
fn a_gpu_is_described_and_found_by_its_uuid_under_any_ordinal() {
    let settings = [
        ("SIM_GPU_COUNT", "3"),
        ("CUDA_VISIBLE_DEVICES", "2,0"),
        ("SIM_GPU_COMPUTE_CAPABILITY", "10.3"),
        ("SIM_GPU_C2C", "1"),
        ("SIM_GPU_RESIDENT_BLOCKS", "5"),
    ];
    simulated(&settings, || {
        let second = properties(1).unwrap();
        assert_eq!((second.compute_capability, second.c2c, second.multiprocessors), ((10, 3), true, 5));
        assert_eq!([second.uuid, Uuid([0; 16])].map(ordinal_of_uuid), [Ok(Some(1)), Ok(None)]);
        assert_eq!(visible_pci_addresses().unwrap(), ["0000:a3:00.0", "0000:a1:00.0"]);
    });
}

#[test]
fn peer_access_may_be_enabled_again() {
    simulated(&[("SIM_GPU_COUNT", "2"), ("SIM_GPU_PEER_ATOMICS", "0")], || {
        let [first, second] = [0, 1].map(|ordinal| Gpu::open(ordinal).unwrap());
        assert_eq!([can_access_peer(0, 1), has_native_atomics(0, 1)], [Ok(true), Ok(false)]);
        assert_eq!([&second, &second, &first].map(|peer| first.enable_peer_access(peer)), [Ok(()); 3]);
    });
}

#[test]
fn with_no_peer_access_a_gpu_reaches_only_itself_and_a_failed_import_leaves_nothing() {
    simulated(&[("SIM_GPU_COUNT", "2"), ("SIM_GPU_PEER_ACCESS", "0")], || {
        let [first, second] = [0, 1].map(|ordinal| Gpu::open(ordinal).unwrap());
        assert_eq!([can_access_peer(0, 1), can_access_peer(1, 1)], [Ok(false), Ok(true)]);
        assert!(first.enable_peer_access(&second).is_err());
        let memory = MappedMemory::zeroed(&first, 1).unwrap();
        let (chunks, _) = first.export_chunks(memory.address(), 1).unwrap();
        assert!(MappedMemory::import(&second, &chunks).is_err());
        assert_eq!([count(c"live_chunks"), count(c"live_allocations")], [1, 1]);
    });
}

#[test]
fn memory_is_described_on_a_thread_with_no_context() {
    simulated(&[("SIM_GPU_COUNT", "2")], || {
        let gpu = Gpu::open(1).unwrap();
        let memory = DeviceMemory::zeroed(&gpu, 8).unwrap();
        let expected = Pointer { ordinal: 1, managed: false, rdma_capable: true, ipc_capable: true };
        assert_eq!(gpu.describe(memory.address(), 8), Ok(Some(expected)));
        assert_eq!(gpu.describe((&raw const memory).addr() as u64, 8), Ok(None));
    });
}

#[test]
fn work_on_another_thread_spoils_no_capture_and_leaves_its_mode_as_it_was() {
    simulated(&[], || {
        let gpu = Gpu::open(0).unwrap();
        let work = || {
            let memory = DeviceMemory::zeroed(&gpu, 4).unwrap();
            assert_eq!(read(&gpu, memory.address()), Ok([0; 4]));
            drop((memory, PinnedMemory::new(&gpu, 4).unwrap(), MappedMemory::zeroed(&gpu, 4).unwrap()));
            let mut mode = 0_u32;
            // SAFETY: `mode` has the enum's size.
            unsafe { call!(cuThreadExchangeStreamCaptureMode((&raw mut mode).cast())) }.unwrap();
            assert_eq!(mode, 0);
        };
        let on_another_thread = || std::thread::scope(|scope| drop(scope.spawn(work)));
        Graph::capture(&Stream::new(&gpu).unwrap(), on_another_thread).unwrap();
    });
}

#[test]
fn mapped_memory_reaches_a_nic_where_plain_memory_does_not() {
    simulated(&[("SIM_GPU_RDMA_NEEDS_VMM", "1"), ("SIM_GPU_C2C", "1")], || {
        let gpu = Gpu::open(0).unwrap();
        assert!(gpu.export_dmabuf(DeviceMemory::zeroed(&gpu, 8).unwrap().address(), 8).is_err());
        let memory = MappedMemory::zeroed(&gpu, GRANULE + 1).unwrap();
        assert_eq!(memory.mapped_len(), 2 * GRANULE);
        assert_eq!(read(&gpu, memory.address() + 2 * GRANULE as u64 - 4), Ok([0; 4]));
        gpu.export_dmabuf(memory.address(), 8).unwrap();
        gpu.export_dmabuf_as(memory.address(), 8, DmabufMapping::Pcie).unwrap();
        assert_eq!([count(c"dmabuf_exports"), count(c"dmabuf_pcie_exports")], [2, 1]);
        drop(memory);
        assert_eq!([count(c"live_chunks"), count(c"live_allocations")], [0, 0]);
        assert!(MappedMemory::zeroed(&gpu, usize::MAX).is_err());
    });
}

#[test]
fn a_range_over_several_chunks_is_imported_as_one() {
    simulated(&[("SIM_GPU_COUNT", "2")], || {
        let [owner, importer] = [0, 1].map(|ordinal| Gpu::open(ordinal).unwrap());
        let start = map_chunks(&owner, &[HandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR; 3]);
        let across_a_seam = start + 2 * GRANULE as u64 - 2;
        let (chunks, offset) = owner.export_chunks(across_a_seam, 4).unwrap();
        assert_eq!((chunks.len(), offset), (2, GRANULE as u64 - 2));
        let imported = MappedMemory::import(&importer, &chunks).unwrap();
        drop(chunks);
        write(&importer, imported.address() + offset, b"seam");
        assert_eq!(read(&owner, across_a_seam), Ok(*b"seam"));
        drop(imported);
        assert_eq!(count(c"live_chunks"), 3);

        assert!(read(&importer, across_a_seam).is_err());
        importer.gain_access(across_a_seam, 4).unwrap();
        assert_eq!([&importer, &owner].map(|gpu| read(gpu, across_a_seam)), [Ok(*b"seam"); 2]);
    });
}

#[test]
fn an_export_says_which_address_it_cannot_share_and_why() {
    simulated(&[], || {
        let (gpu, shareable) = (Gpu::open(0).unwrap(), HandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        let start = map_chunks(&gpu, &[shareable, HandleType::CU_MEM_HANDLE_TYPE_NONE, shareable]);
        let at = |granules: usize| start + (granules * GRANULE) as u64;
        let refusal = |address, len| gpu.export_chunks(address, len).unwrap_err();
        assert_eq!(refusal(start, GRANULE + 1), Error::NotExportable { address: at(1), handle_types: 0 });
        assert_eq!(refusal(at(2), usize::MAX), Error::NotMapped { address: at(3) });
        let plain = DeviceMemory::zeroed(&gpu, 8).unwrap();
        assert_eq!(refusal(plain.address(), 8), Error::NotMapped { address: plain.address() });

        let (mut chunks, _) = gpu.export_chunks(start, GRANULE).unwrap();
        chunks[0].len *= 2;
        assert!(MappedMemory::import(&gpu, &chunks).unwrap_err().is(CUresult::CUDA_ERROR_INVALID_VALUE));
        assert_eq!(count(c"live_chunks"), 3);
    });
}

#[test]
fn a_stream_of_the_highest_priority_outranks_a_plain_one() {
    simulated(&[], || {
        let gpu = Gpu::open(0).unwrap();
        let (mut lowest, mut highest, mut given) = (0, 0, 0);
        let stream = Stream::with_highest_priority(&gpu).unwrap();
        // SAFETY: the results are writable, and the stream is live.
        let asked = gpu.in_context(|| unsafe {
            call!(cuCtxGetStreamPriorityRange(&mut lowest, &mut highest))?;
            call!(cuStreamGetPriority(stream.raw(), &mut given))
        });
        assert!(asked.is_ok() && given == highest && given < lowest, "{asked:?}, {given}");
    });
}
