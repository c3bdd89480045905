// Copies and fills. When a call returns follows "API synchronization behavior" in CUDA's manual.
#include <chrono>
#include <cstring>
#include <optional>
#include <thread>

#include "allocation.h"
#include "capture.h"

namespace {

// What a call's name says about one end of a copy.
enum class Side { host, device, either };

// The stream of an Async call. The other calls have none, and use the NULL stream.
using AsyncOn = std::optional<CUstream>;
constexpr AsyncOn synchronous = std::nullopt;

// One end of a copy.
struct End {
    Allocation *allocation;  // null for pageable memory
    char *bytes;
    std::vector<Uses *> uses = {};
    // Opened through IPC although the GPUs have no peer access.
    bool faults = false;

    bool pageable() const { return !allocation; }
    bool on_host() const { return pageable() || allocation->on_host(); }
    // Whether a synchronous call has finished with this end when it returns.
    bool makes_calls_wait() const {
        return allocation && (allocation->cpu_accessible() || allocation->sync_memops);
    }
    void count_use(int change) const {
        for (Uses *counts : uses) counts->queued += change;
    }
};

End resolve(const Stream &stream, CUdeviceptr address, size_t len, Side side) {
    Allocation *allocation = allocation_at(address);
    if (!allocation) {
        require(address && side != Side::device && !is_device_address(address));
        return {nullptr, reinterpret_cast<char *>(address)};
    }
    require(allocation->holds(address, len) && (side != Side::host || allocation->cpu_accessible()));
    const CUdevice device = stream.context.device;
    if (allocation->kind == Kind::reserved) {
        const auto mappings = allocation->mappings_under(address, len);
        require(!mappings.empty());
        for (const Mapping *mapping : mappings) require(mapping->open_to[device]);
    }
    // Between this process's own devices, a copy needs no peer access: the driver goes through the host.
    bool faults = allocation->kind == Kind::imported && !can_access(gpu_of(device), allocation->gpu);
    return {allocation, allocation->bytes_at(address), allocation->uses_of(address, len), faults};
}

// Queues `run`, and counts both ends as in use until it is over.
Mark enqueue_transfer(Stream &stream, End to, End from, std::function<CUresult()> run) {
    Work work;
    work.run = [run = std::move(run), faults = to.faults || from.faults] {
        std::this_thread::sleep_for(std::chrono::microseconds(settings.copy_delay_us));
        return faults ? CUDA_ERROR_ILLEGAL_ADDRESS : run();
    };
    work.finish = [to, from] {
        to.count_use(-1);
        from.count_use(-1);
    };
    Mark done = stream.enqueue(std::move(work));
    to.count_use(+1);
    from.count_use(+1);
    return done;
}

std::atomic<uint64_t> *byte_counter(End to, End from) {
    if (to.on_host()) return from.on_host() ? nullptr : &counters.bytes_to_host;
    return from.on_host() ? &counters.bytes_to_device : &counters.bytes_on_device;
}

bool next_async_copy_fails() {
    static uint64_t issued = 0;
    return ++issued == settings.failing_copy;
}

Mark enqueue_copy(Stream &stream, End to, End from, size_t len, std::shared_ptr<std::vector<char>> staged,
                  bool async) {
    counters.queued_copies++;
    bool fails = async && next_async_copy_fails();
    return enqueue_transfer(stream, to, from, [=, moved = byte_counter(to, from)] {
        if (fails) return CUDA_ERROR_ILLEGAL_ADDRESS;
        memmove(to.bytes, staged ? staged->data() : from.bytes, len);
        if (moved) *moved += len;
        counters.copies++;
        return CUDA_SUCCESS;
    });
}

Mark enqueue_fill(Stream &stream, End to, unsigned char value, size_t len) {
    return enqueue_transfer(stream, to, End{}, [=] {
        memset(to.bytes, value, len);
        return CUDA_SUCCESS;
    });
}

CUresult copy(CUdeviceptr to_address, Side to_side, CUdeviceptr from_address, Side from_side, size_t len,
              AsyncOn async) {
    return call([&](Lock &lock) {
        current_context();
        auto stream = await_turn(lock, async.value_or(nullptr));
        if (len == 0) return;
        End to = resolve(*stream, to_address, len, to_side);
        End from = resolve(*stream, from_address, len, from_side);
        auto replay = [=](Stream &on) {
            End target = resolve(on, to_address, len, to_side);
            End source = resolve(on, from_address, len, from_side);
            enqueue_copy(on, target, source, len, nullptr, true);
        };
        if (captured(*stream, replay)) return;

        // A pageable source is read during the call, once the stream is idle, and lands later.
        std::shared_ptr<std::vector<char>> staged;
        if (from.pageable() && !to.on_host()) {
            synchronize(lock, stream->context, stream->prerequisites());
            to = resolve(*stream, to_address, len, to_side);  // It may have been freed during the wait.
            staged = std::make_shared<std::vector<char>>(from.bytes, from.bytes + len);
        }

        Mark done = enqueue_copy(*stream, to, from, len, staged, async.has_value());

        bool always_waits = to.pageable() || (to.on_host() && from.on_host());
        if (always_waits || (!async && (to.makes_calls_wait() || from.makes_calls_wait())))
            synchronize(lock, stream->context, {done});
    });
}

CUresult fill(CUdeviceptr address, unsigned char value, size_t len, AsyncOn async) {
    return call([&](Lock &lock) {
        current_context();
        auto stream = await_turn(lock, async.value_or(nullptr));
        if (len == 0) return;
        End to = resolve(*stream, address, len, Side::device);
        auto replay = [=](Stream &on) {
            enqueue_fill(on, resolve(on, address, len, Side::device), value, len);
        };
        if (captured(*stream, replay)) return;
        Mark done = enqueue_fill(*stream, to, value, len);
        if (!async && to.makes_calls_wait()) synchronize(lock, stream->context, {done});
    });
}

}  // namespace

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t len) {
    return copy(to, Side::either, from, Side::either, len, synchronous);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t len) {
    return copy(to, Side::device, CUdeviceptr(from), Side::host, len, synchronous);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t len) {
    return copy(CUdeviceptr(to), Side::host, from, Side::device, len, synchronous);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t len) {
    return copy(to, Side::device, from, Side::device, len, synchronous);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t len, CUstream stream) {
    return copy(to, Side::either, from, Side::either, len, stream);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t len, CUstream stream) {
    return copy(to, Side::device, CUdeviceptr(from), Side::host, len, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t len, CUstream stream) {
    return copy(CUdeviceptr(to), Side::host, from, Side::device, len, stream);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t len, CUstream stream) {
    return copy(to, Side::device, from, Side::device, len, stream);
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t len) {
    return fill(to, value, len, synchronous);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t len, CUstream stream) {
    return fill(to, value, len, stream);
}
