#include "reach.h"

#include "../allocation.h"

namespace ptx {

Span Reach::find(uint64_t address, const char *&why_not) {
    for (size_t i = 0; i < spans.size(); i++) {
        if (!spans[i].holds(address, 1)) continue;
        // Those in use move to the front.
        std::swap(spans[i], spans[i / 2]);
        return spans[i / 2];
    }
    Piece piece = reach_from(device, address);
    why_not = piece.unreachable;
    if (why_not) return {};
    holds.push_back(piece.hold);
    spans.push_back({piece.begin, piece.len, piece.bytes, 0, true, piece.place == Piece::Place::host, piece.atomics});
    return spans.back();
}

bool Reach::is_stale() const { return version != allocations_version; }

void Reach::forget() {
    version = allocations_version;
    let_go();
}

void Reach::let_go() {
    spans.clear();
    holds.clear();
}

bool Reach::is_on_a_device(uint64_t address) { return is_device_address(address); }

std::unique_lock<std::mutex> Reach::freeze() { return Lock(driver_mutex); }

}  // namespace ptx
