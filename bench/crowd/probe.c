// One rank of a crowd: puts a word to every other rank, and then sleeps.
// It prints the seconds that the round took, and the cores that its process used while it slept.
#define _POSIX_C_SOURCE 200809L
#include <persica.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { SETTLE_SECONDS = 3, SLEEP_SECONDS = 5 };

static void check(persica_status status) {
    if (status != PERSICA_OK) {
        fprintf(stderr, "crowd: %s\n", persica_error_message());
        exit(1);
    }
}

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(void) {
    persica_job *job;
    persica_region *word;
    persica_handles *words;
    persica_queue *queue;
    check(persica_job_join(NULL, &job));
    check(persica_region_alloc(job, 8, persica_host(), &word));
    check(persica_handles_exchange(job, word, &words));
    check(persica_queue_create(job, &queue));
    int rank = persica_job_rank(job), size = persica_job_size(job);
    check(persica_job_barrier(job, NULL));

    double started = seconds(CLOCK_MONOTONIC);
    for (int step = 1; step < size; step++) {
        persica_remote place = persica_handle_at(persica_handles_get(words, (rank + step) % size), 0);
        check(persica_queue_put(queue, persica_region_at(word, 0), place, 8));
    }
    check(persica_queue_flush(queue, NULL));
    check(persica_job_barrier(job, NULL));
    double round = seconds(CLOCK_MONOTONIC) - started;

    // The pauses before and after keep the other ranks' barriers out of the measurement.
    sleep(SETTLE_SECONDS);
    double used = seconds(CLOCK_PROCESS_CPUTIME_ID);
    sleep(SLEEP_SECONDS);
    printf("%f %f\n", round, (seconds(CLOCK_PROCESS_CPUTIME_ID) - used) / SLEEP_SECONDS);
    sleep(1);

    check(persica_job_barrier(job, NULL));
    persica_queue_destroy(queue);
    persica_handles_destroy(words);
    persica_region_destroy(word);
    persica_job_destroy(job);
    return 0;
}
