// The kernels of collective calls in stream order. `make ptx` compiles them.
#include "persica.cuh"

using persica::Block;
using namespace persica::detail;

// What runtime/src/gpu/team.rs counts on.
constexpr unsigned max_varying_members = 192;
static_assert(sizeof(Workspace) == 512 && sizeof(Member) == 48 && sizeof(Blocks) == 40 && sizeof(Plan) == 112, "sizes");

struct CollectiveCall {
    persica::Team team;
    Word from_id, into_id, code;
    // Unless the number is 0, the launch leaves it in the stream's ring as it ends.
    Word number, ring;
    Plan plan;
};

struct VaryingCall {
    CollectiveCall call;
    Word starts[2 * (max_varying_members + 1)];
};

static __device__ void combine_by_code(unsigned code, const Terms &terms) {
    const bool is_integer = family_in(code) < floating;
    switch (len_in(code)) {
    case 1: return combine_runs<Block, Integer<1>>(code, terms);
    case 2:
        if (is_integer) return combine_runs<Block, Integer<2>>(code, terms);
        return family_in(code) == floating ? combine_runs<Block, Half>(code, terms)
                                           : combine_runs<Block, BrainFloat>(code, terms);
    case 4:
        return is_integer ? combine_runs<Block, Integer<4>>(code, terms)
                          : combine_runs<Block, Plain<float>>(code, terms);
    default:
        return is_integer ? combine_runs<Block, Integer<8>>(code, terms)
                          : combine_runs<Block, Plain<double>>(code, terms);
    }
}

// Each block is a lane.
__device__ __noinline__ void run_collective(const CollectiveCall &call) {
    bool is_last = false;
    const auto combine = [&](const Terms &terms) { combine_by_code(unsigned(call.code), terms); };
    const auto finish = [&] {
        // Once the stream has gone on, the program may drop the team. So the proxy must have issued all its puts.
        const unsigned status = complete<Block>(call.team.stream, flush_local);
        unsigned *const ended = &at<Workspace>(call.team.address)->ended_lanes;
        is_last = threadIdx.x == 0 && (gridDim.x == 1 || atomicInc(ended, gridDim.x - 1) == gridDim.x - 1);
        return status;
    };
    const unsigned status =
        run_lane<Block>(call.team, call.plan, call.from_id, call.into_id, blockIdx.x, gridDim.x, combine, finish);
    if (call.number != 0 && threadIdx.x == 0 && (is_last || status != 0))
        store(at<Ring>(call.ring)->ended, call.number);
}

extern "C" __global__ void __launch_bounds__(512) persica_collective(CollectiveCall given) {
    __shared__ CollectiveCall call;
    if (threadIdx.x == 0) call = given;
    __syncthreads();
    run_collective(call);
}

extern "C" __global__ void __launch_bounds__(512) persica_varying_collective(VaryingCall given) {
    __shared__ VaryingCall varying;
    for (unsigned i = threadIdx.x; i < 2 * (max_varying_members + 1); i += blockDim.x)
        varying.starts[i] = given.starts[i];
    if (threadIdx.x == 0) {
        varying.call = given.call;
        varying.call.plan.from.starts = varying.starts;
        varying.call.plan.into.starts = varying.starts + max_varying_members + 1;
    }
    __syncthreads();
    run_collective(varying.call);
}
