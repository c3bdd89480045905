// Device memory shared between two processes.
#include <unistd.h>

#include "line.h"

namespace {

// Exports eight bytes of 'e' from the first GPU to a new process, which sees only `visible` and runs `import`.
struct Exporter {
    explicit Exporter(void (*import)(CUipcMemHandle, Line), const char *visible = "0") {
        importer = spawn_with_line(line, [&](Line exporter) {
            set("CUDA_VISIBLE_DEVICES", visible);
            start();
            import(exporter.receive<CUipcMemHandle>(), exporter);
        });

        start();
        address = device_memory(8);
        OK(cuMemsetD8_v2(address, 'e', 8));
        OK(cuCtxSynchronize());
        CUipcMemHandle handle;
        OK(cuIpcGetMemHandle(&handle, address));
        line.send(handle);
    }

    pid_t importer;
    Line line;
    CUdeviceptr address;
};

CUresult try_open(CUipcMemHandle handle) {
    CUdeviceptr address;
    return cuIpcOpenMemHandle_v2(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

CUdeviceptr open_handle(CUipcMemHandle handle) {
    CUdeviceptr address;
    OK(cuIpcOpenMemHandle_v2(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    return address;
}

void open_and_stay(CUipcMemHandle handle, Line exporter) {
    open_handle(handle);
    exporter.wake();
    exporter.wait();
}

}  // namespace

TEST(both_processes_see_the_same_bytes_at_different_addresses) {
    Exporter exporter([](CUipcMemHandle handle, Line line) {
        CUdeviceptr address = open_handle(handle);
        CHECK(read_byte(address + 7) == 'e');
        OK(cuMemsetD8_v2(address, 'i', 8));
        OK(cuCtxSynchronize());
        line.send(address);
    });
    CHECK(exporter.line.receive<CUdeviceptr>() != exporter.address);
    CHECK(read_byte(exporter.address) == 'i');
    CHECK(join(exporter.importer) == 0);
}

TEST(opens_are_counted_and_the_last_close_lets_the_exporter_free) {
    Exporter exporter([](CUipcMemHandle handle, Line line) {
        CUdeviceptr address = open_handle(handle);
        CHECK(open_handle(handle) == address);
        REFUSED(cuMemFree_v2(address), INVALID_VALUE);
        OK(cuIpcCloseMemHandle(address));
        CHECK(count("ipc_opens") == 2 && count("live_ipc_mappings") == 1);
        OK(cuIpcCloseMemHandle(address));
        CHECK(count("live_ipc_mappings") == 0);
        REFUSED(cuIpcCloseMemHandle(address), INVALID_VALUE);
        line.wake();
        line.wait();
    });
    exporter.line.wait();
    OK(cuMemFree_v2(exporter.address));
    exporter.line.wake();
    CHECK(join(exporter.importer) == 0);
}

TEST_ABORTS(freeing_under_a_live_importer_aborts, "open through IPC") {
    Exporter exporter(open_and_stay);
    exporter.line.wait();
    cuMemFree_v2(exporter.address);
}

TEST(a_killed_importer_holds_nothing_once_its_socket_closes) {
    Exporter exporter(open_and_stay);
    exporter.line.wait();
    kill(exporter.importer, SIGKILL);
    char byte;
    CHECK(read(exporter.line.fd, &byte, 1) == 0);
    OK(cuMemFree_v2(exporter.address));
    join(exporter.importer);
}

TEST(a_stale_handle_does_not_open_new_memory_at_its_address) {
    Exporter exporter([](CUipcMemHandle handle, Line line) {
        line.wait();
        REFUSED(try_open(handle), INVALID_HANDLE);
    });
    OK(cuMemFree_v2(exporter.address));
    CHECK(device_memory(8) == exporter.address);
    exporter.line.wake();
    CHECK(join(exporter.importer) == 0);
}

TEST(a_damaged_handle_is_refused) {
    Exporter exporter([](CUipcMemHandle handle, Line) {
        for (char &byte : handle.reserved) {
            byte ^= 1;
            REFUSED(try_open(handle), INVALID_HANDLE);
            byte ^= 1;
        }
    });
    CHECK(join(exporter.importer) == 0);
}

TEST(opening_fails_where_ipc_is_off) {
    set("SIM_GPU_IPC", "0");
    Exporter exporter([](CUipcMemHandle handle, Line) { REFUSED(try_open(handle), MAP_FAILED); });
    CHECK(join(exporter.importer) == 0);
}

TEST(a_process_cannot_open_its_own_handle) {
    start();
    CUipcMemHandle handle;
    OK(cuIpcGetMemHandle(&handle, device_memory(8)));
    REFUSED(try_open(handle), INVALID_CONTEXT);
}

TEST(only_the_base_of_plain_device_memory_is_exported) {
    start();
    CUdeviceptr managed, pooled;
    OK(cuMemAllocManaged(&managed, 8, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemAllocAsync(&pooled, 8, nullptr));
    CUipcMemHandle handle;
    for (CUdeviceptr address : {managed, pooled, device_memory(8) + 1})
        REFUSED(cuIpcGetMemHandle(&handle, address), INVALID_VALUE);
}

TEST(where_a_free_is_allowed_the_bytes_live_on_for_the_importer) {
    set("SIM_GPU_FREE_WHILE_OPEN", "1");
    Exporter exporter([](CUipcMemHandle handle, Line line) {
        CUdeviceptr address = open_handle(handle);
        line.wake();
        line.wait();
        CHECK(read_byte(address) == 'e');
        OK(cuIpcCloseMemHandle(address));
        REFUSED(try_open(handle), INVALID_HANDLE);
    });
    exporter.line.wait();
    OK(cuMemFree_v2(exporter.address));
    CHECK(device_memory(8) == exporter.address);
    exporter.line.wake();
    CHECK(join(exporter.importer) == 0);
}

TEST(a_handle_opens_on_a_peer_that_cannot_see_the_exporters_gpu) {
    set("SIM_GPU_COUNT", "2");
    Exporter exporter([](CUipcMemHandle handle, Line) { CHECK(read_byte(open_handle(handle)) == 'e'); }, "1");
    CHECK(join(exporter.importer) == 0);
}

TEST(a_handle_does_not_open_on_a_gpu_with_no_peer_access) {
    set("SIM_GPU_COUNT", "2");
    set("SIM_GPU_PEER_ACCESS", "0");
    Exporter exporter([](CUipcMemHandle handle, Line) { REFUSED(try_open(handle), PEER_ACCESS_UNSUPPORTED); },
                      "1");
    CHECK(join(exporter.importer) == 0);
}

TEST(where_opening_ignores_the_topology_the_first_copy_fails) {
    set("SIM_GPU_COUNT", "2");
    set("SIM_GPU_PEER_ACCESS", "0");
    set("SIM_GPU_IPC_IGNORES_TOPOLOGY", "1");
    auto import = [](CUipcMemHandle handle, Line) {
        OK(cuMemsetD8_v2(open_handle(handle), 'i', 8));
        REFUSED(cuCtxSynchronize(), ILLEGAL_ADDRESS);
    };
    Exporter exporter(import, "1");
    CHECK(join(exporter.importer) == 0 && read_byte(exporter.address) == 'e');
}

TEST(closing_waits_for_unrelated_work) {
    slow_copies();
    Exporter exporter([](CUipcMemHandle handle, Line) {
        CUdeviceptr address = open_handle(handle);
        OK(cuMemcpyHtoDAsync_v2(device_memory(8), pinned_memory(8, 1), 8, new_stream()));
        OK(cuIpcCloseMemHandle(address));
        CHECK(count("copies") == 1);
    });
    CHECK(join(exporter.importer) == 0);
}

TEST(a_handle_exposes_the_rest_of_its_block_unless_it_has_whole_blocks) {
    start();
    CUipcMemHandle handle;
    device_memory(100);
    OK(cuIpcGetMemHandle(&handle, device_memory(4 << 20)));
    CHECK(count("ipc_bytes_shared_by_accident") == 0);
    CUdeviceptr small = device_memory(64 << 10);
    for (int again = 0; again < 2; again++) OK(cuIpcGetMemHandle(&handle, small));
    CHECK(count("ipc_bytes_shared_by_accident") == 100);
    device_memory(7);
    CHECK(count("ipc_bytes_shared_by_accident") == 107);
}
