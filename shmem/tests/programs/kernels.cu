// Each family of shmemx.cuh, in each scope, on a ring of PEs. With an argument, a kernel names a PE that does not
// exist.
#include <shmemx.cuh>

constexpr int LEN = 1100, THREADS = 64;

struct Shared {
    int from[LEN], into[4][LEN];
    uint64_t arrived;
    long count, flag;
    unsigned bits;
    double terms[3], results[3];
    short small;
};

__device__ int failed_line;
#define CHECK(condition) ((condition) ? 0 : atomicMax(&failed_line, __LINE__))

__device__ int next() { return (shmem_my_pe() + 1) % shmem_n_pes(); }
__device__ int previous() { return (shmem_my_pe() + shmem_n_pes() - 1) % shmem_n_pes(); }

__device__ bool is_from(const int *data, int len, int pe) {
    for (int index = threadIdx.x; index < len; index += blockDim.x)
        if (data[index] != pe * LEN + index) return false;
    return true;
}

__global__ void transfers(Shared *it) {
    __shared__ int scratch[LEN];
    for (int index = threadIdx.x; index < LEN; index += THREADS)
        scratch[index] = it->from[index] = shmem_my_pe() * LEN + index;
    shmemx_barrier_all_block();
    shmemx_int_put_block(it->into[0], scratch, LEN, next());
    shmemx_int_put_signal_nbi_block(it->into[1], it->from, LEN, &it->arrived, 1, SHMEM_SIGNAL_ADD, next());
    if (threadIdx.x < 32) shmemx_putmem_nbi_warp(it->into[2], it->from, sizeof it->from, next());
    shmem_p(&it->into[3][threadIdx.x], it->from[threadIdx.x], next());
    if (threadIdx.x == 0) CHECK(shmem_signal_wait_until(&it->arrived, SHMEM_CMP_GE, 1) == 1);
    __syncthreads();
    CHECK(is_from(it->into[1], LEN, previous()));
    shmemx_barrier_all_block();
    CHECK(is_from(it->into[0], LEN, previous()) && is_from(it->into[2], LEN, previous()));
    CHECK(is_from(it->into[3], THREADS, previous()));
    shmemx_int_get_block(scratch, it->from, LEN, next());
    CHECK(is_from(scratch, LEN, next()));
    const int *mapped = static_cast<int *>(shmem_ptr(it->from, next()));
    CHECK(shmem_ptr(it, shmem_my_pe()) == it && (!mapped || is_from(mapped, LEN, next())));
    shmemx_sync_all_block();
}

__global__ void words(Shared *it) {
    const int me = shmem_my_pe(), size = shmem_n_pes();
    int pair[2];
    shmem_int_get(pair, it->from + 1, 2, next());
    CHECK(pair[1] == next() * LEN + 2 && shmem_int_g(it->from + 5, next()) == next() * LEN + 5);
    shmem_short_p(&it->small, -7, next());
    shmem_fence();
    shmem_long_atomic_set(&it->flag, -1, next());
    shmem_long_wait_until(&it->flag, SHMEM_CMP_LT, 0);
    CHECK(it->small == -7 && shmem_long_test(&it->flag, SHMEM_CMP_EQ, -1) && shmem_short_g(&it->small, me) == -7);
    CHECK(shmem_long_atomic_fetch_inc(&it->count, 0) < size);
    shmem_uint_atomic_or(&it->bits, 1u << me, 0);
    shmem_barrier_all();
    CHECK(shmem_long_atomic_compare_swap(&it->count, 99, 0, 0) == size);
    CHECK(shmem_uint_atomic_fetch(&it->bits, 0) == (1u << size) - 1);
    for (int index = 0; index < 3; index++) it->terms[index] = me + index;
    shmem_double_max_reduce(SHMEM_TEAM_WORLD, it->results, it->terms, 3);
    CHECK(it->results[2] == size + 1);
}

__global__ void after_the_streams_calls(Shared *it, int *result) {
    CHECK(is_from(it->into[0], LEN, next()) && is_from(it->into[1], LEN, previous()));
    CHECK(it->results[0] == shmem_n_pes() * (shmem_n_pes() - 1) / 2);
    __syncthreads();
    *result = failed_line;
}

__global__ void misuse(Shared *it) {
    shmem_int_p(it->from, 1, shmem_n_pes());
    shmem_signal_wait_until(&it->arrived, SHMEM_CMP_EQ, 1);
}

int main(int argc, char **) {
    shmem_init();
    const int peer = (shmem_my_pe() + 1) % shmem_n_pes();
    int *result, line = -1;
    cudaStream_t stream;
    cudaSetDevice(shmemx_gpu_ordinal());
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(&result, sizeof *result);
    Shared *it = static_cast<Shared *>(shmemx_gpu_calloc(1, sizeof(Shared)));
    if (argc > 1) misuse<<<1, 1, 0, stream>>>(it);

    transfers<<<1, THREADS, 0, stream>>>(it);
    words<<<1, 1, 0, stream>>>(it);
    cudaMemsetAsync(it->into, 0, sizeof it->into, stream);
    shmemx_barrier_all_on_stream(stream);
    shmemx_int_get_on_stream(it->into[0], it->from, LEN, peer, stream);
    shmemx_int_put_signal_on_stream(it->into[1], it->from, LEN, &it->arrived, 5, SHMEM_SIGNAL_SET, peer, stream);
    shmemx_quiet_on_stream(stream);
    shmemx_signal_op_on_stream(&it->arrived, 1, SHMEM_SIGNAL_ADD, peer, stream);
    shmemx_signal_wait_until_on_stream(&it->arrived, SHMEM_CMP_EQ, 6, stream);
    shmemx_double_sum_reduce_on_stream(SHMEM_TEAM_WORLD, it->results, it->terms, 3, stream);
    after_the_streams_calls<<<1, THREADS, 0, stream>>>(it, result);
    cudaStreamSynchronize(stream);
    cudaMemcpy(&line, result, sizeof line, cudaMemcpyDeviceToHost);
    if (line != 0) fprintf(stderr, "PE %d: the check on line %d has failed\n", shmem_my_pe(), line);
    shmem_finalize();
    return line != 0;
}
