// The runtime's own kernels. `make ptx` compiles them.
#include "persica.cuh"

using persica::Block;
using namespace persica::detail;

// What runtime/src/gpu/layout.rs counts on.
static_assert(sizeof(Job) == 96 && sizeof(JobEntry) == 112 && sizeof(Cell) == 160 && sizeof(Ring) == 32896, "sizes");
static_assert(offsetof(Mailbox, jobs_published) == 384 << 10 && offsetof(Mailbox, jobs) == (384 << 10) + 384, "mailbox");
static_assert(sizeof(State) == (128 + 4096 + 512) << 10, "state");
static_assert(offsetof(State, entries) == 128 << 10 && sizeof(Entry) == 64 && sizeof(StreamEntry) == 64, "table");

struct Drain {
    Word mailbox, state, first, jobs_a_block;
};

// Carries out the jobs that no waiting kernel has claimed. The blocks take them in turn, and never wait.
extern "C" __global__ void __launch_bounds__(256) persica_drain(Drain drain) {
    Call call({drain.mailbox, drain.state}, flush);
    for (Word turn = 0; turn < drain.jobs_a_block; turn++) {
        const Word number = call.job = drain.first + turn * gridDim.x + blockIdx.x;
        Word event = 0;
        if (threadIdx.x == 0) {
            const Word published = load(mailbox_of(call.stream).jobs_published);
            event = published < number || published == is_closed ? is_closed : claim(state_of(call.stream), number);
        }
        event = Block::share(event);
        if (event == is_closed) return;
        if (event != 0) carry_out<Block>(call);
    }
}

struct StreamCall {
    persica::Stream stream;
    Request request;
    // The signals whose next round a chain's start goes on to wait for, unless the id is 0.
    persica::Local arrivals;
    // Which of the state's counts its blocks use. No other launch that may run at the same time has it.
    Word count;
    // Unless the number is 0, the launch leaves it in the stream's ring as it ends.
    Word number, ring;
};

// The last block of the launch to get here has then seen what all the others stored.
static __device__ Turn take_turn(const StreamCall &launch, Way way) {
    if (gridDim.x == 1) return Turn::last;
    // The high half counts the blocks that have not copied their share.
    constexpr unsigned gap = 1 << 16;
    Turn turn = Turn::early;
    if (threadIdx.x == 0) {
        unsigned *const count = &state_of(launch.stream).finished_blocks[launch.count];
        unsigned before;
        asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], %2; // order: blocks_before_last"
                     : "=r"(before)
                     : "l"(count), "r"(way == Way::by_threads ? 1 : 1 + gap)
                     : "memory");
        if (before % gap == gridDim.x - 1) {
            atomicExch(count, 0u);
            turn = before < gap ? Turn::last : Turn::last_with_gaps;
        }
    }
    return Turn(Block::share(Word(turn)));
}

// Each block checks the whole transfer and copies its share. Returns whether this is the last.
static __device__ bool share_transfer(const StreamCall &launch, Call &call) {
    Way way = Way::finished;
    if (threadIdx.x == 0) way = begin_transfer<Block>(call);
    way = Way(Block::share(Word(way)));
    if (way == Way::by_threads) {
        const Word len = call.request.len, share = (len / gridDim.x / 512 + 1) * 512;
        const Word skip = min(len, blockIdx.x * share);
        move_part<Block>(call, skip, min(share, len - skip));
    }
    const Turn turn = take_turn(launch, way);
    if (turn == Turn::early) return false;
    if (way != Way::finished && threadIdx.x == 0) {
        if (way == Way::by_threads && turn == Turn::last_with_gaps) add_transfer(call);
        end_transfer(call);
    }
    return true;
}

// One call in stream order. It holds the stream until its sources are read and its gets have landed.
extern "C" __global__ void __launch_bounds__(256, 4) persica_stream_call(StreamCall launch) {
    Call call(launch.stream, Kind(launch.request.kind));
    call.request = launch.request;
    const Kind kind = Kind(launch.request.kind);
    if (kind == wait || kind == wait_next) {
        wait_the_long_way<Block>(call);
    } else {
        if (kind == start) {
            if (!run_chain<Block>(call, blockIdx.x, gridDim.x, [&](Way way) { return take_turn(launch, way); })) return;
        } else if (has_data(kind) || has_signal(kind)) {
            if (!share_transfer(launch, call)) return;
        } else if (threadIdx.x == 0) {
            if (kind == atomic) change(call);
            if (kind == fence) order_writes(launch.stream);
        }
        // Once the stream has gone on, the program may drop what the call names. So the proxy must have issued it.
        const Kind how_far = kind == flush ? flush : flush_local;
        if (kind != fence && Block::share(threadIdx.x == 0 && flush_needs_proxy(launch.stream, how_far)))
            flush_by_proxy<Block>(call, how_far);
        if (launch.arrivals.id != 0) {
            call.request = {wait_next, 0, 0, call.request.launch, launch.arrivals};
            wait_the_long_way<Block>(call);
        }
    }
    if (threadIdx.x == 0 && launch.number != 0) store(at<Ring>(launch.ring)->ended, launch.number);
}
