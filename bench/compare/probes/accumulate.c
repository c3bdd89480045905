// Times a sum of 8 KiB of doubles into rank 1, with its flush: on Persica, or with -DWITH_MPI by MPI_Accumulate.
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { COUNT = 1024, ROUNDS = 5000 };
static double terms[COUNT], *sums;
static int rank;

#ifdef WITH_MPI
#include <mpi.h>
static MPI_Win window;

static void start(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_allocate(sizeof terms, sizeof *terms, MPI_INFO_NULL, MPI_COMM_WORLD, &sums, &window);
    MPI_Win_lock_all(0, window);
}
static void meet(void) { MPI_Win_sync(window), MPI_Barrier(MPI_COMM_WORLD), MPI_Win_sync(window); }
static void accumulate(void) {
    MPI_Accumulate(terms, COUNT, MPI_DOUBLE, 1, 0, COUNT, MPI_DOUBLE, MPI_SUM, window);
    MPI_Win_flush(1, window);
}
static void finish(void) { MPI_Win_unlock_all(window), MPI_Win_free(&window), MPI_Finalize(); }
#else
#include <persica.h>
static persica_job *job;
static persica_heap *heap;
static persica_queue *queue;

static void check(persica_status status) {
    if (status == PERSICA_OK) return;
    fprintf(stderr, "%s\n", persica_error_message());
    exit(EXIT_FAILURE);
}
static void start(void) {
    check(persica_job_join(NULL, &job));
    check(persica_heap_create(job, sizeof terms, persica_host(), &heap));
    check(persica_queue_create(job, &queue));
    rank = persica_job_rank(job);
    sums = persica_region_data(persica_heap_region(heap));
}
static void meet(void) { check(persica_job_barrier(job, NULL)); }
static void accumulate(void) {
    check(persica_queue_accumulate(queue, persica_bytes(terms), persica_handle_at(persica_heap_handle(heap, 1), 0),
                                   COUNT, PERSICA_ELEMENT_DOUBLE, PERSICA_OPERATOR_SUM));
    check(persica_queue_flush_rank(queue, 1));
}
static void finish(void) { persica_queue_destroy(queue), persica_heap_destroy(heap), persica_job_destroy(job); }
#endif

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(void) {
    start();
    for (int index = 0; index < COUNT; index++) terms[index] = index, sums[index] = 0;
    // The first warms up.
    for (int pass = 0; pass < 2; pass++) {
        meet();
        const double started = microseconds();
        for (int round = 0; round < ROUNDS && rank == 0; round++) accumulate();
        if (rank == 0 && pass == 1) printf("accumulate_8KiB %g\n", (microseconds() - started) / ROUNDS);
    }
    meet();
    const int is_wrong = rank == 1 && sums[COUNT - 1] != 2.0 * ROUNDS * (COUNT - 1);
    finish();
    return is_wrong;
}
