// The loops of `persica bench --from kernel`. Each ends early once its stream has failed.
// bench/src/kernels.rs and baselines/through_host.rs declare the same parameters.
#include "persica.cuh"

using namespace persica;

struct Rally {
    Local from;
    Remote to;
    uint64_t len;
    Local mine;
    Remote theirs;
    uint64_t serves;
};

// The operations lie `stride` apart. Where blocks make them, each is cut into slices, with a block for each.
struct Window {
    Local local;
    Remote remote;
    uint64_t len, stride, slice_len;
    uint32_t operations, slices;
    uint64_t gets;
};

struct Exchange {
    Chain chains[2];
    Local arrived;
};

// The iterations from `first` up to `end`, which it leaves out.
template <class Work> struct Batch {
    Stream stream;
    uint64_t first, end;
    Work work;
};

template <class Scope> __device__ void play(const Batch<Rally> &batch) {
    const Rally &rally = batch.work;
    for (uint64_t turn = batch.first + 1; turn <= batch.end; turn++) {
        if (!rally.serves && wait<Scope>(batch.stream, rally.mine, at_least(turn)) != Status::ok) return;
        put_signal<Scope>(batch.stream, rally.from, rally.to, rally.len, rally.theirs, set(turn));
        if (rally.serves && wait<Scope>(batch.stream, rally.mine, at_least(turn)) != Status::ok) return;
    }
}

extern "C" __global__ void __launch_bounds__(256) bench_rally_by_thread(Batch<Rally> batch) { play<Thread>(batch); }

extern "C" __global__ void __launch_bounds__(256) bench_rally_by_block(Batch<Rally> batch) { play<Block>(batch); }

template <class Scope> __device__ void transfer_and_flush(const Batch<Window> &batch, uint64_t offset, uint64_t len) {
    const Local local = at(batch.work.local, offset);
    const Remote remote = at(batch.work.remote, offset);
    for (uint64_t turn = batch.first; turn < batch.end; turn++) {
        if (batch.work.gets) get<Scope>(batch.stream, remote, local, len);
        else put<Scope>(batch.stream, local, remote, len);
        if (flush<Block>(batch.stream) != Status::ok) return;
    }
}

extern "C" __global__ void __launch_bounds__(256) bench_window_by_threads(Batch<Window> batch) {
    transfer_and_flush<Thread>(batch, threadIdx.x * batch.work.stride, batch.work.len);
}

extern "C" __global__ void __launch_bounds__(256) bench_window_by_blocks(Batch<Window> batch) {
    const Window &window = batch.work;
    const uint64_t operation = blockIdx.x / window.slices, skip = blockIdx.x % window.slices * window.slice_len;
    transfer_and_flush<Block>(batch, operation * window.stride + skip, min(window.slice_len, window.len - skip));
}

extern "C" __global__ void __launch_bounds__(256) bench_exchange(Batch<Exchange> batch) {
    const Chain even = batch.work.chains[0], odd = batch.work.chains[1];
    for (uint64_t step = batch.first; step < batch.end; step++) {
        start<Block>(batch.stream, step % 2 == 0 ? even : odd);
        if (wait_next<Block>(batch.stream, batch.work.arrived) != Status::ok) return;
    }
}

struct Faces {
    uint64_t cells, packed;
    uint32_t edge, unpacks;
};

// For the baseline, which uses no twins: packs a cube's six outermost layers, or unpacks its ghosts. A thread a cell.
extern "C" __global__ void __launch_bounds__(256) bench_faces(Faces faces) {
    const uint32_t edge = faces.edge, index = blockIdx.x * blockDim.x + threadIdx.x, face = index / (edge * edge);
    if (face >= 6) return;
    const uint32_t depth = face % 2 ? edge + faces.unpacks : 1 - faces.unpacks;
    const uint32_t outer = 1 + index / edge % edge, inner = 1 + index % edge, axis = face / 2;
    const uint64_t plane = axis == 0 ? depth : outer, row = axis == 0 ? outer : axis == 1 ? depth : inner;
    const uint64_t offset = (plane * (edge + 2) + row) * (edge + 2) + (axis == 2 ? depth : inner);
    uint64_t *cell = static_cast<uint64_t *>(__cvta_global_to_generic(faces.cells)) + offset;
    uint64_t *slot = static_cast<uint64_t *>(__cvta_global_to_generic(faces.packed)) + index;
    if (faces.unpacks) *cell = *slot;
    else *slot = *cell;
}
