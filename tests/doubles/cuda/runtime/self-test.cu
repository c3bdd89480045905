// An ordinary CUDA program. It is built against NVIDIA's runtime and headers, and run on the simulated ones.
#include <cstdio>
#include <cstdlib>

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #condition), exit(1)
#define OK(call) CHECK((call) == cudaSuccess)

constexpr unsigned count = 96;
constexpr size_t len = count * sizeof(unsigned);

__device__ unsigned step = 2;

template <unsigned factor> __global__ void add_mirrored(unsigned *words) {
    extern __shared__ unsigned indices[];
    indices[threadIdx.x] = threadIdx.x;
    __syncthreads();
    words[blockIdx.x * blockDim.x + threadIdx.x] += factor * step * indices[blockDim.x - 1 - threadIdx.x];
}

__global__ void fail() { __trap(); }

static void check_sums(const unsigned *words, unsigned factor) {
    for (unsigned i = 0; i < count; i++) CHECK(words[i] == 0x01010101 + factor * 2 * (31 - i % 32));
}

static void launch_on_each_device() {
    int devices, current;
    OK(cudaGetDeviceCount(&devices));
    CHECK(devices == 2);
    for (int device = 0; device < devices; device++) {
        unsigned *words, copied[count];
        OK(cudaSetDevice(device));
        OK(cudaGetDevice(&current));
        CHECK(current == device);
        OK(cudaMalloc(&words, len));
        OK(cudaMemset(words, 1, len));
        add_mirrored<3><<<count / 32, 32, 32 * sizeof(unsigned)>>>(words);
        OK(cudaMemcpy(copied, words, len, cudaMemcpyDeviceToHost));
        check_sums(copied, 3);
        OK(cudaFree(words));
    }
}

static void use_streams_events_and_a_graph() {
    cudaStream_t computing, copying;
    cudaEvent_t computed;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    unsigned *words, *pinned;
    OK(cudaStreamCreateWithPriority(&computing, cudaStreamNonBlocking, -1));
    OK(cudaStreamCreateWithFlags(&copying, cudaStreamNonBlocking));
    OK(cudaEventCreateWithFlags(&computed, cudaEventDisableTiming));
    OK(cudaMallocHost(&pinned, len));
    OK(cudaMallocAsync(&words, len, computing));
    OK(cudaMemsetAsync(words, 1, len, computing));

    OK(cudaStreamBeginCapture(computing, cudaStreamCaptureModeGlobal));
    add_mirrored<3><<<count / 32, 32, 32 * sizeof(unsigned), computing>>>(words);
    OK(cudaStreamEndCapture(computing, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    for (int i = 0; i < 2; i++) OK(cudaGraphLaunch(executable, computing));

    OK(cudaEventRecord(computed, computing));
    OK(cudaStreamWaitEvent(copying, computed));
    OK(cudaMemcpyAsync(pinned, words, len, cudaMemcpyDefault, copying));
    OK(cudaFreeAsync(words, copying));
    OK(cudaStreamSynchronize(copying));
    OK(cudaEventQuery(computed));
    check_sums(pinned, 6);
    OK(cudaFreeHost(pinned));
}

static void make_mistakes() {
    OK(cudaGetLastError());
    CHECK(cudaSetDevice(2) == cudaErrorInvalidDevice);
    fail<<<1, 1025>>>();
    CHECK(cudaPeekAtLastError() == cudaErrorInvalidConfiguration);
    CHECK(cudaGetLastError() == cudaErrorInvalidConfiguration);
    OK(cudaGetLastError());
    fail<<<1, 1>>>();
    CHECK(cudaDeviceSynchronize() == cudaErrorLaunchFailure);
}

int main() {
    launch_on_each_device();
    use_streams_events_and_a_graph();
    make_mistakes();
    printf("ok      a program for CUDA %d runs\n", CUDART_VERSION / 1000);
}
