// The state of a call that takes the long way. Part of persica.cuh.
//
// A kernel is given the registers of its deepest chain of calls, however rarely it makes them. So the long way keeps
// its state here, in local memory, and its functions are not inlined, nest little, and hold only this pointer.
#ifndef PERSICA_CALL_CUH
#define PERSICA_CALL_CUH

#include "memory.cuh"

namespace persica {
namespace detail {

// What the table says of a twin that a call names. `address` includes the offset, and is 0 unless it is mapped.
struct Found {
    Word address, facts, owner, limit;
};

// A wait for the signals in GPU memory from `next` up to `end`, with the value of the one that was read last.
struct Watch {
    Word next, end, value;
    Word since, due;
};

// How far a waiting thread has looked among the jobs, and since when it has left a long copy to others.
struct Lookout {
    Word next, since;
};

// Only the first thread's copy has more than the arguments.
struct Call {
    persica_stream_twin stream;
    Request request;
    Found local, remote, word;
    Watch watch;
    Lookout lookout;
    // The job that is being carried out.
    Word job;
    Run run;
    // What is to be posted, and the ticket of the last unit.
    unsigned unit_count;
    Unit units[4];
    Word ticket;
    // What is being asked, in which cell, and the reply.
    unsigned question, cell, status;
    Word answer;

    __device__ Call(const persica_stream_twin &twin, Kind kind) {
        clear(kind);
        stream = twin;
    }

    // Out of line, so that the compiler cannot mix the long way's first stores with the short way's last loads.
    __device__ __noinline__ void clear(Kind kind) {
        request = {kind};
        unit_count = 0;
    }
};

} // namespace detail
} // namespace persica

#endif
