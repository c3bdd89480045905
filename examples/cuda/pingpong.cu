// Ping-pong from inside a kernel. Each rank launches once, and its kernel adds one to every word of a message
// and passes it on. With more than two ranks, the message goes round a ring.
//
//     nvcc -arch=sm_75 pingpong.cu -o pingpong $(pkg-config --cflags --libs persica)
//     persica run -n 2 -- ./pingpong
//
// That program runs on every later GPU too. A V100 needs nvcc 12 and -arch=sm_70.
#include <persica.cuh>

#include "../c/check.h"

// Few rounds, since ranks that share a GPU take turns on it.
constexpr unsigned rounds = 20, words = 128;
constexpr size_t message_len = words * sizeof(unsigned);

struct Ends {
    persica::Stream stream;
    persica::Local outbox, arrived;
    persica::Remote next_inbox, next_arrived;
};

__global__ void play(Ends ends, bool serves, const volatile unsigned *inbox, unsigned *outbox) {
    using namespace persica;
    for (unsigned round = 1; round <= rounds; round++) {
        // The rank that serves is a round ahead. After a failure, the host's next call says what happened.
        if (wait<Block>(ends.stream, ends.arrived, at_least(round - serves)) != Status::ok) return;
        outbox[threadIdx.x] = inbox[threadIdx.x] + 1;
        put_signal<Block>(ends.stream, ends.outbox, ends.next_inbox, message_len, ends.next_arrived, add(1));
        if (flush_local<Block>(ends.stream) != Status::ok) return;
    }
    wait<Block>(ends.stream, ends.arrived, at_least(rounds));
}

static void check_cuda(cudaError_t error) {
    if (error == cudaSuccess) return;
    fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
    exit(EXIT_FAILURE);
}

int main() {
    persica_job *job;
    int gpu;
    CHECK(persica_job_join(nullptr, &job));
    CHECK(persica_job_local_gpu(job, &gpu));
    check_cuda(cudaSetDevice(gpu));
    int rank = persica_job_rank(job), size = persica_job_size(job), next = (rank + 1) % size;

    persica_region *inbox, *outbox;
    persica_handles *inboxes;
    persica_signals *arrived;
    persica_stream *stream;
    CHECK(persica_region_alloc(job, message_len, persica_gpu(gpu), &inbox));
    CHECK(persica_region_alloc(job, message_len, persica_gpu(gpu), &outbox));
    CHECK(persica_handles_exchange(job, inbox, &inboxes));
    CHECK(persica_signals_create_in(job, 1, persica_gpu(gpu), &arrived));
    CHECK(persica_stream_create(job, &stream));

    Ends ends;
    CHECK(persica_twin_of_stream(stream, &ends.stream));
    CHECK(persica_twin_of_local(persica_region_at(outbox, 0), &ends.outbox));
    CHECK(persica_twin_of_local(persica_signals_get(arrived, 0), &ends.arrived));
    CHECK(persica_twin_of_remote(persica_handle_at(persica_handles_get(inboxes, next), 0), &ends.next_inbox));
    CHECK(persica_twin_of_remote(persica_signals_on(arrived, next, 0), &ends.next_arrived));

    auto data = [](persica_region *region) { return static_cast<unsigned *>(persica_region_data(region)); };
    play<<<1, words, 0, persica_stream_raw(stream)>>>(ends, rank == 0, data(inbox), data(outbox));
    check_cuda(cudaGetLastError());
    CHECK(persica_stream_synchronize(stream));

    unsigned message[words], right = 0, hops = rank == 0 ? rounds * size : (rounds - 1) * size + rank;
    CHECK(persica_region_read(inbox, 0, message, message_len));
    for (unsigned word : message) right += word == hops;
    printf("rank %d: %u of %u words have made %u hops\n", rank, right, words, hops);

    CHECK(persica_job_barrier(job, nullptr));
    persica_stream_destroy(stream);
    persica_signals_destroy(arrived);
    persica_handles_destroy(inboxes);
    persica_region_destroy(outbox);
    persica_region_destroy(inbox);
    persica_job_destroy(job);
    return right == words ? EXIT_SUCCESS : EXIT_FAILURE;
}
