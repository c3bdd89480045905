// Collective calls that a kernel makes itself.
#include "persica.cuh"

using namespace persica;

struct Sums {
    Team team;
    double *data;
    unsigned *status;
    uint64_t count, rounds;
};

// Each round's input is the result of the round before.
template <class Scope> __device__ void sum_in_rounds(const Sums &sums) {
    Status status = barrier<Scope>(sums.team);
    for (uint64_t round = 0; round < sums.rounds && status == Status::ok; round++)
        status = allreduce<Scope>(sums.team, sums.data, sums.data, sums.count, Operator::sum);
    if (Scope::index() == 0) *sums.status = unsigned(status);
}

extern "C" __global__ void sum_by_thread(Sums sums) { sum_in_rounds<Thread>(sums); }
extern "C" __global__ void sum_by_warp(Sums sums) { sum_in_rounds<Warp>(sums); }
extern "C" __global__ void sum_by_block(Sums sums) { sum_in_rounds<Block>(sums); }
