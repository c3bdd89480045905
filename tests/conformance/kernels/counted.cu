// Kernels of one call each, whose instructions, fences and registers are counted.
#include "persica.cuh"

using namespace persica;

struct Ends {
    Stream stream;
    Local from, arrived;
    Remote to, word;
    uint64_t len;
};

// registers: at most 34
extern "C" __global__ void put_once(Ends ends) { put(ends.stream, ends.from, ends.to, ends.len); }

// registers: at most 34
extern "C" __global__ void put_signal_once(Ends ends) {
    put_signal(ends.stream, ends.from, ends.to, ends.len, ends.word, add(1));
}

extern "C" __global__ void wait_once(Ends ends) { wait(ends.stream, ends.arrived, at_least(1)); }
