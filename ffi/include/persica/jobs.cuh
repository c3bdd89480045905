// The jobs that the runtime publishes for any kernel to claim: staged copies, atomics, accumulates, and changes to the
// table of twins. Part of persica.cuh.
//
// Every loop that waits also carries out jobs. A kernel therefore never waits for work that is queued behind it.
#ifndef PERSICA_JOBS_CUH
#define PERSICA_JOBS_CUH

#include "arithmetic.cuh"
#include "call.cuh"

namespace persica {
namespace detail {

// Operands: the word's address, where its old value goes or else 0, and then what the verb needs.
inline __device__ __noinline__ void change_word(const Job &job) {
    const Word address = job.operands[0];
    Word old = 0;
    if (job.verb == set_signal || job.verb == add_signal) {
        update_signal(address, job.verb == add_signal, job.operands[2]);
    } else if (job.verb == enter_twin || job.verb == erase_twin) {
        // Kernels already count in a stream's entry as it is entered, so that leaves the words that are zero alone.
#pragma unroll 1
        for (unsigned i = 0; i < job.len / sizeof(Word); i++)
            if (job.verb == erase_twin || job.operands[2 + i] != 0) store(at<Word>(address)[i], job.operands[2 + i]);
    } else {
        old = apply(job.verb, address, job.len, job.operands[2], job.operands[3]);
    }
    if (job.operands[1] == 0) return;
    if (job.len == sizeof(unsigned)) *at<unsigned>(job.operands[1]) = unsigned(old);
    else *at<Word>(job.operands[1]) = old;
}

// Jobs are numbered from 1, and are claimed in any order.
inline __device__ bool claim(State &state, Word number) {
    if (atomicMax(&state.claims[number % job_count], number) >= number) return false;
    PERSICA_FENCE(sys, job_after_claim);
    return true;
}

inline __device__ __noinline__ void mark_done(Mailbox &mailbox, Word number) {
    PERSICA_FENCE(sys, job_before_done);
    store(mailbox.jobs[number % job_count].done, number);
}

// The run is the thread's next element.
template <class Scope, class GetJob> __device__ void accumulate_job(GetJob job, Run &run) {
    const auto code = [&] { return unsigned(job().verb >> 8); };
    for (run.done = Scope::index() * len_in(code()); run.done < job().len; run.done += Scope::size() * len_in(code())) {
        run.to = locate(job().copy.to, run);
        accumulate_element(code(), run.to, job().copy.from.origin + run.done);
    }
}

// Carries out the call's `job`.
template <class Scope> __device__ void carry_out(Call &call) {
    const auto job = [&]() -> const Job & { return mailbox_of(call.stream).jobs[call.job % job_count].job; };
    if (job().verb >= accumulate) {
        accumulate_job<Scope>(job, call.run);
    } else if (job().verb != move_bytes) {
        if (Scope::index() == 0) change_word(job());
    } else if (Scope::is_alone) {
        move_job_alone(job, call.run);
    } else {
        move_job_together<Scope>(job());
    }
    Scope::sync();
    if (Scope::index() == 0) mark_done(mailbox_of(call.stream), call.job);
}

constexpr Word is_ready = ~Word(0) - 1, is_closed = ~Word(0);

// Returns the number of a job that it has claimed, or 0, or `is_closed`.
inline __device__ __noinline__ Word look_for_job(Call &call, bool is_alone) {
    const persica_stream_twin &stream = call.stream;
    Lookout &lookout = call.lookout;
    // One thread copies slowly, so it gives the runtime's own kernel this long to come for a long copy.
    constexpr Word patience_ns = 500000, short_len = 256;
    Mailbox &mailbox = mailbox_of(stream);
    const Pair counts = load_pair(address_of(&mailbox.jobs_published));
    if (counts.first == is_closed) return is_closed;
    const Word number = lookout.next = max(lookout.next, counts.second + 1);
    if (number > counts.first) {
        lookout.since = 0;
    } else {
        const bool is_taken = load(state_of(stream).claims[number % job_count]) >= number;
        const bool suits = is_taken || !is_alone || load(mailbox.jobs[number % job_count].job.len) <= short_len;
        if (!suits && lookout.since == 0) lookout.since = nanoseconds();
        if (suits || nanoseconds() - lookout.since > patience_ns) {
            lookout.next++;
            return !is_taken && claim(state_of(stream), number) ? number : 0;
        }
    }
    __nanosleep(20);
    return 0;
}

// Carries out jobs until `has_come`, which only the first thread calls. False if this rank has left the job.
template <class Scope, bool (*has_come)(Call &)> __device__ __noinline__ bool work_until(Call &call) {
    for (call.lookout = {0, 0};;) {
        Word event = 0;
        while (Scope::index() == 0 && event == 0)
            event = has_come(call) ? is_ready : look_for_job(call, Scope::is_alone);
        call.job = Scope::share(event);
        if (call.job >= is_ready) return call.job == is_ready;
        carry_out<Scope>(call);
    }
}

} // namespace detail
} // namespace persica

#endif
