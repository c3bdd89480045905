// Memory from cuMemCreate: its references, its mappings, and its way to other processes.
#include "line.h"
#include "mapping.h"

namespace {

void fill(CUdeviceptr address, char value, size_t len = 1) {
    OK(cuMemsetD8_v2(address, value, len));
    OK(cuCtxSynchronize());
}

CUresult try_retain(ChunkHandle &chunk, CUdeviceptr address) {
    return cuMemRetainAllocationHandle(&chunk, reinterpret_cast<void *>(address));
}

CUresult try_import(ChunkHandle &chunk, int fd) {
    return cuMemImportFromShareableHandle(&chunk, reinterpret_cast<void *>(intptr_t(fd)),
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

int export_at(CUdeviceptr address) {
    ChunkHandle chunk;
    OK(try_retain(chunk, address));
    int fd = export_chunk(chunk);
    OK(cuMemRelease(chunk));
    return fd;
}

// Leaves the mapping as this process's only reference.
void import_at(CUdeviceptr address, int fd) {
    ChunkHandle chunk;
    OK(try_import(chunk, fd));
    close(fd);
    map_and_open(address, chunk);
    OK(cuMemRelease(chunk));
}

}  // namespace

TEST(a_chunk_keeps_its_bytes_wherever_and_however_often_it_is_mapped) {
    start();
    CUdeviceptr first = reserve(1), second = reserve(3) + granule;
    ChunkHandle chunk = new_chunk();
    map_and_open(first, chunk);
    CHECK(read_byte(first) != 0);
    fill(first + 5, 'a');
    map_and_open(second, chunk);
    OK(cuMemUnmap(first, granule));
    map_new_chunk(first);
    fill(first + 5, 'b');
    CHECK(read_byte(second + 5) == 'a');
    map_and_open(second + granule, chunk);
    fill(second + 5, 'c');
    CHECK(read_byte(second + granule + 5) == 'c' && read_byte(first + 5) == 'b');
}

TEST(a_chunk_takes_memory_until_its_last_handle_and_mapping_have_gone) {
    set("SIM_GPU_MEMORY", "2097152");
    start();
    CUdeviceptr address = reserve(1), plain;
    ChunkHandle chunk = new_chunk(), retained;
    map_and_open(address, chunk);
    OK(cuMemRelease(chunk));
    OK(try_retain(retained, address + 9));
    CHECK(retained == chunk);
    REFUSED(cuMemAddressFree(address, granule), INVALID_VALUE);
    OK(cuMemUnmap(address, granule));
    REFUSED(cuMemAlloc_v2(&plain, 1), OUT_OF_MEMORY);
    CHECK(count("live_chunks") == 1);
    OK(cuMemRelease(retained));
    CHECK(count("live_chunks") == 0);
    OK(cuMemAlloc_v2(&plain, 1));
}

TEST_ABORTS(releasing_a_handle_once_too_often_aborts, "which has been released") {
    start();
    ChunkHandle chunk = new_chunk();
    map_and_open(reserve(1), chunk);
    OK(cuMemRelease(chunk));
    cuMemRelease(chunk);
}

TEST(only_a_mapped_address_leads_to_a_chunk) {
    start();
    CUdeviceptr range = reserve(3), base;
    for (CUdeviceptr address : {range, range + granule}) map_new_chunk(address);
    size_t size;
    OK(cuMemGetAddressRange_v2(&base, &size, range + granule + 1));
    CHECK(base == range + granule && size == granule);
    REFUSED(cuMemGetAddressRange_v2(&base, &size, range + 2 * granule), NOT_FOUND);
    ChunkHandle chunk;
    for (CUdeviceptr address : {range + 2 * granule, device_memory(8)})
        REFUSED(try_retain(chunk, address), INVALID_VALUE);
}

TEST(a_copy_needs_every_chunk_mapped_and_open_to_its_device) {
    start();
    CUdeviceptr range = reserve(2), seam = range + granule;
    map_new_chunk(range);
    REFUSED(cuMemsetD8_v2(seam - 1, 0, 2), INVALID_VALUE);
    REFUSED(set_access(range, 0, 2 * granule), INVALID_VALUE);
    OK(cuMemMap(seam, granule, 0, new_chunk(), 0));
    REFUSED(cuMemsetD8_v2(seam - 1, 0, 2), INVALID_VALUE);
    OK(set_access(seam, 0));
    fill(seam - 1, 's', 2);
    CHECK(read_byte(seam - 1) == 's' && read_byte(seam) == 's');
    OK(set_access(seam, 0, granule, CU_MEM_ACCESS_FLAGS_PROT_NONE));
    REFUSED(cuMemsetD8_v2(seam, 0, 1), INVALID_VALUE);
}

TEST(a_mapping_is_made_and_ended_whole) {
    start();
    CUdeviceptr range = reserve(3);
    CUmemAllocationProp properties = shareable_on(0);
    ChunkHandle chunk;
    REFUSED(cuMemCreate(&chunk, granule + 4096, &properties, 0), INVALID_VALUE);
    OK(cuMemCreate(&chunk, 2 * granule, &properties, 0));
    REFUSED(cuMemMap(range + 2 * granule, 2 * granule, 0, chunk, 0), INVALID_VALUE);
    OK(cuMemMap(range, 2 * granule, 0, chunk, 0));
    REFUSED(cuMemMap(range + granule, granule, 0, new_chunk(), 0), INVALID_VALUE);
    for (size_t len : {granule, 3 * granule}) REFUSED(cuMemUnmap(range, len), INVALID_VALUE);
    OK(cuMemUnmap(range, 2 * granule));
}

TEST_ABORTS(unmapping_under_queued_work_aborts, "while queued work still uses them") {
    start();
    CUdeviceptr address = reserve(1);
    map_new_chunk(address);
    simulated_gpu_hold_copies(1);
    OK(cuMemsetD8Async(address, 0, 8, nullptr));
    cuMemUnmap(address, granule);
}

TEST(only_a_chunk_that_was_made_shareable_here_is_exported) {
    start();
    CUmemAllocationProp properties = shareable_on(0);
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
    ChunkHandle imported;
    OK(try_import(imported, export_chunk(new_chunk())));
    for (ChunkHandle chunk : {new_chunk(properties), imported}) {
        int fd;
        REFUSED(cuMemExportToShareableHandle(&fd, chunk, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
                INVALID_VALUE);
    }
    REFUSED(try_import(imported, STDERR_FILENO), INVALID_VALUE);
    CHECK(count("chunk_imports") == 1);
}

TEST(importing_fails_where_ipc_is_off) {
    set("SIM_GPU_IPC", "0");
    start();
    ChunkHandle imported;
    REFUSED(try_import(imported, export_chunk(new_chunk())), NOT_SUPPORTED);
}

TEST(another_process_maps_chunks_in_its_own_order_and_keeps_them_after_their_maker) {
    set("SIM_GPU_COUNT", "2");
    Line line;
    pid_t importer = spawn_with_line(line, [](Line maker) {
        set("CUDA_VISIBLE_DEVICES", "1");
        start();
        CUdeviceptr range = reserve(2);
        for (CUdeviceptr address : {range + granule, range}) import_at(address, maker.take_descriptor());
        fill(range + granule - 1, 'i', 2);
        maker.wake();
        maker.wait();
        CHECK(read_byte(range + granule) == 'i');
    });
    start();
    CUdeviceptr range = reserve(2);
    for (CUdeviceptr address : {range, range + granule}) {
        map_new_chunk(address);
        line.give_descriptor(export_at(address));
    }
    line.wait();
    CHECK(read_byte(range) == 'i' && read_byte(range + 2 * granule - 1) == 'i');
    OK(cuMemUnmap(range, 2 * granule));
    map_new_chunk(range);
    fill(range, 'm');
    line.wake();
    CHECK(join(importer) == 0);
}
