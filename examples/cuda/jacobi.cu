// Jacobi's method for Laplace's equation on a cylinder, with OpenSHMEM from kernels. Each PE has a band of rows.
// The host only enqueues: kernels send their edge rows, and wait for their neighbours'.
//
//     nvcc -arch=native jacobi.cu -o jacobi $(pkg-config --cflags --libs persica-shmem)
//     oshrun -n 2 ./jacobi
#include <math.h>
#include <shmemx.cuh>

#include <vector>

constexpr int COLUMNS = 64, ROWS_EACH = 8, STEPS = 10;

// The PE's rows lie between two that its neighbours write.
struct Band {
    double cells[2][ROWS_EACH + 2][COLUMNS];
    uint64_t from_above, from_below;
    double change;
};

#define CUDA(call) check(call, #call)

static void check(cudaError_t result, const char *what) {
    if (result == cudaSuccess) return;
    fprintf(stderr, "%s: %s\n", what, cudaGetErrorString(result));
    shmem_global_exit(1);
}

// The first and last columns keep their values.
__host__ __device__ double relaxed(const double *above, const double *row, const double *below, int column) {
    if (column == 0 || column == COLUMNS - 1) return row[column];
    return (above[column] + below[column] + row[column - 1] + row[column + 1]) / 4;
}

// One block a row, and one thread a cell.
__global__ void relax(Band *band, int step) {
    const int row = blockIdx.x + 1, column = threadIdx.x, me = shmem_my_pe(), size = shmem_n_pes();
    auto &old = band->cells[step % 2], &fresh = band->cells[1 - step % 2];
    if (column == 0 && row == 1) shmem_signal_wait_until(&band->from_above, SHMEM_CMP_GE, step);
    if (column == 0 && row == ROWS_EACH) shmem_signal_wait_until(&band->from_below, SHMEM_CMP_GE, step);
    __syncthreads();

    fresh[row][column] = relaxed(old[row - 1], old[row], old[row + 1], column);
    if (step == STEPS - 1) atomicAdd(&band->change, fabs(fresh[row][column] - old[row][column]));

    if (row == 1)
        shmemx_double_put_signal_block(fresh[ROWS_EACH + 1], fresh[row], COLUMNS, &band->from_below, 1,
                                       SHMEM_SIGNAL_ADD, (me + size - 1) % size);
    if (row == ROWS_EACH)
        shmemx_double_put_signal_block(fresh[0], fresh[row], COLUMNS, &band->from_above, 1, SHMEM_SIGNAL_ADD,
                                       (me + 1) % size);
}

static double initial(int row, int column) { return (row * 7 + column * 13) % 17; }

// The last step's change, from the whole grid on the CPU.
static double expected_change(int rows) {
    std::vector<double> old(rows * COLUMNS), fresh = old;
    for (int cell = 0; cell < rows * COLUMNS; cell++) old[cell] = initial(cell / COLUMNS, cell % COLUMNS);
    const auto row = [&](int number) { return &old[(number + rows) % rows * COLUMNS]; };
    double change = 0;
    for (int step = 0; step < STEPS; step++, old.swap(fresh)) {
        change = 0;
        for (int cell = 0; cell < rows * COLUMNS; cell++) {
            const int at = cell / COLUMNS;
            fresh[cell] = relaxed(row(at - 1), row(at), row(at + 1), cell % COLUMNS);
            change += fabs(fresh[cell] - old[cell]);
        }
    }
    return change;
}

int main() {
    shmem_init();
    const int me = shmem_my_pe(), rows = shmem_n_pes() * ROWS_EACH;
    Band *band = static_cast<Band *>(shmemx_gpu_malloc(sizeof(Band)));
    if (!band) shmem_global_exit(1);
    cudaStream_t stream;
    CUDA(cudaSetDevice(shmemx_gpu_ordinal()));
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

    static Band copy;
    for (int row = 0; row < ROWS_EACH + 2; row++)
        for (int column = 0; column < COLUMNS; column++)
            copy.cells[0][row][column] = initial((me * ROWS_EACH + row - 1 + rows) % rows, column);
    CUDA(cudaMemcpyAsync(band, &copy, sizeof copy, cudaMemcpyHostToDevice, stream));
    shmemx_barrier_all_on_stream(stream);

    for (int step = 0; step < STEPS; step++) relax<<<ROWS_EACH, COLUMNS, 0, stream>>>(band, step);
    shmemx_double_sum_reduce_on_stream(SHMEM_TEAM_WORLD, &band->change, &band->change, 1, stream);
    CUDA(cudaMemcpyAsync(&copy.change, &band->change, sizeof copy.change, cudaMemcpyDeviceToHost, stream));
    CUDA(cudaStreamSynchronize(stream));

    const bool is_right = fabs(copy.change / expected_change(rows) - 1) < 1e-12;
    if (me == 0) printf("change in step %d: %.6f (%s)\n", STEPS, copy.change, is_right ? "verified" : "WRONG");
    shmem_finalize();
    return is_right ? 0 : 1;
}
