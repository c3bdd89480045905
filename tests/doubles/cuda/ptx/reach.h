// The global memory that a GPU's kernels can reach, and where its bytes really are.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "../cuda_api.h"

namespace ptx {

// A run of addresses whose bytes lie together.
struct Span {
    uint64_t begin = 0, len = 0;
    char *bytes = nullptr;
    // Local memory has other bytes for each lane.
    size_t lane_stride = 0;
    bool is_global = false, is_host = false, has_atomics = true;

    bool holds(uint64_t address, size_t size) const { return address - begin < len && size <= len - (address - begin); }
};

// Remembers the driver's answers, so that a kernel takes the lock only after memory has come or gone.
class Reach {
public:
    explicit Reach(CUdevice device) : device(device) {}

    // The span around `address`. If there is none, it is empty and `why_not` gets the reason.
    Span find(uint64_t address, const char *&why_not);
    // Whether memory has come or gone since the last `forget`.
    bool is_stale() const;
    // Until then, the bytes of every span that was found stay mapped.
    void forget();
    // The same, but what `is_stale` says does not change.
    void let_go();
    // A quick guess, without the lock.
    static bool is_on_a_device(uint64_t address);
    // No memory comes or goes while the result lives.
    [[nodiscard]] static std::unique_lock<std::mutex> freeze();

private:
    const CUdevice device;
    uint64_t version = 0;
    std::vector<Span> spans;
    std::vector<std::shared_ptr<const void>> holds;
};

}  // namespace ptx
