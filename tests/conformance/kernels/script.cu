// The suite's kernels. They follow a script, which cases/streams/script.rs writes.
//
// An actor is a thread, a warp or a block, as the scope says. Each has its own share of the memory, its own signals
// and its own notes.
#include "persica.cuh"

using namespace persica;

enum class Verb : uint64_t {
    next_round, fill, check, put, get, signal, put_signal, start, fence, flush, flush_local, wait, wait_next,
    add, fetch_add, poll, peek
};

struct Step {
    Verb verb;
    Local local;
    Remote remote, word;
    Chain chain;
    uint64_t address, len, writer;
};

struct Notes {
    uint64_t round, checks, wrong_round, failures, status, value;
};

struct Script {
    Stream stream;
    uint64_t notes, repeats, stride, count;
    Step steps[20];
};

constexpr uint64_t signal_spacing = 64;

// As a program's own code would wait for a word of its GPU.
__device__ void poll(uint64_t address, uint64_t least) {
    for (uint64_t seen = 0; seen < least;)
        asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(seen) : "l"(address) : "memory");
}

__device__ uint64_t pattern(uint64_t writer, uint64_t round, uint64_t actor, uint64_t index) {
    return (writer + 1) << 60 | round << 40 | actor << 24 | index;
}

template <class Scope> __device__ void follow(const Script &script, uint64_t actor) {
    volatile Notes &notes = static_cast<Notes *>(__cvta_global_to_generic(script.notes))[actor];
    // The first thread does a call's work, so the last one is the better witness of its result.
    const bool takes_notes = Scope::index() + 1 == Scope::size();
    const Stream stream = script.stream;
    const uint64_t shift = actor * script.stride, word_shift = actor * signal_spacing;
    uint64_t round = notes.round, checks = 0, value = 0;
    Scope::sync();

    for (uint64_t number = 0; number < script.repeats * script.count; number++) {
        const Step &step = script.steps[number % script.count];
        const Local local = at(step.local, shift);
        const Remote remote = at(step.remote, shift), word = at(step.word, word_shift);
        Status status = Status::ok;
        switch (step.verb) {
        case Verb::next_round: round++; break;
        case Verb::fill:
        case Verb::check: {
            uint64_t *const words = static_cast<uint64_t *>(__cvta_global_to_generic(step.address + shift));
            for (uint64_t i = Scope::index(); i < step.len / sizeof(uint64_t); i += Scope::size()) {
                const uint64_t expected = pattern(step.writer, round, actor, i);
                if (step.verb == Verb::fill) words[i] = expected;
                else if (words[i] != expected) notes.wrong_round = round;
            }
            checks += step.verb == Verb::check;
            break;
        }
        case Verb::put: put<Scope>(stream, local, remote, step.len); break;
        case Verb::get: get<Scope>(stream, remote, local, step.len); break;
        case Verb::signal: persica::signal<Scope>(stream, word, set(round)); break;
        case Verb::put_signal: put_signal<Scope>(stream, local, remote, step.len, word, add(1)); break;
        case Verb::start: start<Scope>(stream, step.chain); break;
        case Verb::fence: fence<Scope>(stream); break;
        case Verb::flush: status = flush<Scope>(stream); break;
        case Verb::flush_local: status = flush_local<Scope>(stream); break;
        case Verb::wait: status = persica::wait<Scope>(stream, at(step.local, word_shift), at_least(round), &value); break;
        case Verb::wait_next: status = wait_next<Scope>(stream, step.local); break;
        case Verb::add: atomic<Scope>(stream, remote, Op::add, uint64_t(1)); break;
        case Verb::fetch_add: status = fetch_atomic<Scope>(stream, remote, &value, Op::add, 1); break;
        case Verb::poll: poll(step.address + shift, round); break;
        case Verb::peek:
            while (*static_cast<volatile uint64_t *>(__cvta_global_to_generic(step.address + shift)) < round) {}
            break;
        }
        if (status != Status::ok && takes_notes) {
            notes.failures = notes.failures + 1;
            notes.status = static_cast<uint64_t>(status);
        }
    }
    if (takes_notes) {
        notes.round = round;
        notes.checks = notes.checks + checks;
        notes.value = value;
    }
}

extern "C" __global__ void __launch_bounds__(256) as_threads(Script script) {
    follow<Thread>(script, blockIdx.x * blockDim.x + threadIdx.x);
}

extern "C" __global__ void __launch_bounds__(256) as_warps(Script script) { follow<Warp>(script, threadIdx.x / 32); }

extern "C" __global__ void __launch_bounds__(256) as_blocks(Script script) { follow<Block>(script, blockIdx.x); }

// Adds one to a word.
extern "C" __global__ void count(uint64_t address) { ++*static_cast<uint64_t *>(__cvta_global_to_generic(address)); }
