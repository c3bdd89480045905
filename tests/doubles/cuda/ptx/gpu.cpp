// A GPU: the grids that wait for places, and the blocks that have them.
//
// One thread runs all its blocks, in turns. That is the thread of whichever stream came first, and when its own grid
// has ended, that of another stream takes over.
#include <algorithm>
#include <condition_variable>
#include <utility>

#include "block.h"

namespace ptx {

namespace {

using std::chrono::microseconds;

// While all blocks wait, the thread rests after each round, a little longer every time.
constexpr microseconds rest_step{2}, longest_rest{200};

class Gpu {
public:
    explicit Gpu(CUdevice device) : reach(device) {
        if (settings.seed) cache = std::make_unique<GpuCache>(reach, *settings.seed * max_devices + device);
    }

    void run(Grid &grid) {
        Lock lock(mutex);
        arrivals.push_back(&grid);
        has_arrivals = true;
        arrived.notify_one();
        ended.wait(lock, [&] { return grid.has_ended || !is_driven; });
        if (grid.has_ended) return;
        is_driven = true;
        lock.unlock();
        // Only this thread sets it now.
        while (!grid.has_ended) run_round();
        lock.lock();
        is_driven = false;
        ended.notify_all();
    }

private:
    void run_round() {
        if (has_arrivals) admit_arrivals();
        fill_places();
        bool is_busy = false;
        if (cache) cache->shuffle(resident);
        for (auto &block : resident) {
            check_memory();
            bool has_failed = block->grid->context.sticky_error != CUDA_SUCCESS;
            if (!has_failed) is_busy |= block->take_turn();
            if (!has_failed && !block->has_ended()) continue;
            if (cache) block->caches->drain();
            block->grid->blocks_resident--;
            spare.push_back(std::move(block));
            is_busy = true;
        }
        std::erase(resident, nullptr);
        if (cache && cache->is_due_to_drain()) drain();
        is_busy |= std::erase_if(grids, [&](Grid *grid) { return end_if_done(*grid); }) > 0;
        if (is_busy) rest = {};
        else give_up_the_cpu();
    }

    void admit_arrivals() {
        Lock lock(mutex);
        std::vector<Grid *> admitted = std::exchange(arrivals, {});
        has_arrivals = false;
        lock.unlock();
        check_memory();
        for (Grid *grid : admitted) {
            auto lower = std::ranges::find_if(grids, [&](Grid *other) { return other->priority > grid->priority; });
            grids.insert(lower, grid);
            if (cache) cache->start_kernel(grid->parameters);
        }
    }

    void fill_places() {
        for (Grid *grid : grids)
            while (resident.size() < settings.resident_blocks && has_pending_blocks(*grid)) {
                if (spare.empty()) spare.push_back(std::make_unique<Block>(reach, cache.get()));
                resident.push_back(std::move(spare.back()));
                spare.pop_back();
                resident.back()->start(*grid);
                grid->blocks_started++;
                grid->blocks_resident++;
            }
    }

    static bool has_pending_blocks(const Grid &grid) {
        return grid.blocks_started < grid.blocks.count() && grid.context.sticky_error == CUDA_SUCCESS;
    }

    bool end_if_done(Grid &grid) {
        if (grid.blocks_resident > 0 || has_pending_blocks(grid)) return false;
        if (cache) cache->publish();
        // What the kernel used may be freed as soon as it has ended.
        if (resident.empty()) reach.let_go();
        counters.instructions += grid.instructions;
        counters.system_fences += grid.system_fences;
        counters.host_accesses += grid.host_accesses;
        Lock lock(mutex);
        grid.has_ended = true;
        ended.notify_all();
        return true;
    }

    void drain() {
        for (auto &block : resident)
            if (block) block->caches->drain();
        cache->publish();
    }

    void check_memory() {
        if (!reach.is_stale()) return;
        if (cache) {
            drain();
            for (auto &block : resident)
                if (block) block->caches->forget();
            cache->forget();
        }
        reach.forget();
    }

    void give_up_the_cpu() {
        rest = std::min(rest + rest_step, longest_rest);
        Lock lock(mutex);
        arrived.wait_for(lock, rest, [&] { return !arrivals.empty(); });
    }

    std::mutex mutex;
    std::condition_variable arrived, ended;
    std::vector<Grid *> arrivals;
    std::atomic<bool> has_arrivals = false;
    bool is_driven = false;

    // The rest belongs to the thread that drives.
    Reach reach;
    // Null unless memory is weak.
    std::unique_ptr<GpuCache> cache;
    // By priority, and then by arrival.
    std::vector<Grid *> grids;
    std::vector<std::unique_ptr<Block>> resident, spare;
    microseconds rest{};
};

}  // namespace

void run(Grid &grid) {
    static std::once_flag made[max_devices];
    static Gpu *gpus[max_devices];
    const CUdevice device = grid.context.device;
    std::call_once(made[device], [&] { gpus[device] = new Gpu(device); });
    gpus[device]->run(grid);
}

}  // namespace ptx
