// A child of fork, and a call that the system refuses.
#include "test.h"

#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

static void a_child_is_refused_and_destroys_nothing(Rank me) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        FAILS(INVALID, persica_queue_put(me.queue, me.from, me.to, 8));
        FAILS(INVALID, persica_job_barrier(me.job, NULL));
        SAYS("child of fork");
        persica_region_destroy(me.source);
        persica_region_destroy(me.target);
        persica_signals_destroy(me.signals);
        persica_handles_destroy(me.targets);
        persica_queue_destroy(me.queue);
        persica_job_destroy(me.job);
        _Exit(EXIT_SUCCESS);
    }
    ASSERT(waitpid(child, &status, 0) == child && status == 0);
    assert_that_nothing_moved(me);
}

static void an_error_keeps_its_errno(Rank me) {
    persica_region *region;
    FAILS(SYSTEM, persica_region_alloc(me.job, (size_t)1 << 60, persica_host(), &region));
    ASSERT(persica_error_os_code() == ENOMEM);
    FAILS(INVALID, persica_job_barrier(NULL, NULL));
    ASSERT(persica_error_os_code() == 0);
}

int main(void) {
    Rank me = set_up();
    // The handle is attached, so that the child's put would be a plain store.
    OK(persica_queue_put(me.queue, me.from, me.to, 0));
    a_child_is_refused_and_destroys_nothing(me);
    an_error_keeps_its_errno(me);
    tear_down(me);
}
