// What a kernel reaches of a peer's memory, of chunks, and of the host's over a coherent link.
#include "launching.h"
#include "line.h"
#include "mapping.h"

namespace {

// Leaves the second device current, and gives a word of the first.
CUdeviceptr word_of_a_peer() {
    set("SIM_GPU_COUNT", "2");
    CUcontext first = start();
    CUdeviceptr word = zeroed_word();
    use_device(1);
    OK(cuCtxEnablePeerAccess(first, 0));
    return word;
}

// The same through IPC, from a process that ends with this one.
CUdeviceptr word_of_another_process() {
    set("SIM_GPU_COUNT", "2");
    Line line;
    spawn_with_line(line, [](Line importer) {
        start();
        CUipcMemHandle handle;
        OK(cuIpcGetMemHandle(&handle, zeroed_word()));
        importer.send(handle);
        pause();
    });
    set("CUDA_VISIBLE_DEVICES", "1");
    start();
    CUdeviceptr word;
    OK(cuIpcOpenMemHandle_v2(&word, line.receive<CUipcMemHandle>(), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    return word;
}

}  // namespace

TEST(a_kernel_adds_to_a_peers_word) {
    CUdeviceptr word = word_of_a_peer();
    run("add", 1, 3, word, 1);
    CHECK(read_word(word) == 3);
}

TEST(a_kernel_adds_to_the_word_of_a_peer_in_another_process) {
    CUdeviceptr word = word_of_another_process();
    run("add", 1, 3, word, 1);
    CHECK(read_word(word) == 3);
}

TEST_ABORTS(an_atomic_on_a_peer_that_has_none_aborts, "atomic on another GPU's memory") {
    set("SIM_GPU_PEER_ATOMICS", "0");
    run("add", 1, 1, word_of_another_process(), 1);
}

TEST_ABORTS(a_kernel_cannot_reach_what_opened_in_spite_of_the_topology, "has no peer access") {
    set("SIM_GPU_PEER_ACCESS", "0");
    set("SIM_GPU_IPC_IGNORES_TOPOLOGY", "1");
    run("number_threads", 1, 1, word_of_another_process());
}

TEST_ABORTS(peer_access_does_not_go_the_other_way, "peer access is not enabled") {
    word_of_a_peer();
    CUdeviceptr word = zeroed_word();
    use_device(0);
    run("add", 1, 1, word, 1);
}

TEST(over_c2c_a_kernel_adds_to_host_memory) {
    set("SIM_GPU_C2C", "1");
    start();
    auto *word = pinned<unsigned>();
    run("add", 1, 3, word, 1);
    CHECK(*word == 3);
}

TEST(a_kernel_copies_across_the_seam_of_a_peers_chunks) {
    set("SIM_GPU_COUNT", "2");
    start();
    CUdeviceptr range = reserve(2), seam = range + granule;
    for (CUdeviceptr address : {range, seam}) map_new_chunk(address);
    use_device(1);
    OK(set_access(range, 1, 2 * granule));
    run("copy_vectors", 1, 32, seam - 16, pinned_memory(32, 'k'), 2);
    CHECK(read_byte(seam - 1) == 'k' && read_byte(seam) == 'k');
}

TEST_ABORTS(a_kernel_cannot_reach_a_chunk_that_is_not_open_to_it, "cuMemSetAccess has not opened") {
    start();
    CUdeviceptr address = reserve(1);
    OK(cuMemMap(address, granule, 0, new_chunk(), 0));
    run("add", 1, 1, address, 1);
}

TEST_ABORTS(a_kernel_cannot_reach_a_chunk_unmapped_since_it_last_did, "has no memory mapped") {
    start();
    CUdeviceptr address = reserve(1);
    map_new_chunk(address);
    run("add", 1, 1, address, 1);
    OK(cuMemUnmap(address, granule));
    run("add", 1, 1, address, 1);
}
