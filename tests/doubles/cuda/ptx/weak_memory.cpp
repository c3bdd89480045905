#include "weak_memory.h"

#include <atomic>
#include <cstring>

#include "warp.h"

namespace ptx {

namespace {

using std::chrono::microseconds, std::chrono::milliseconds;

constexpr unsigned prefetched_words = 8;

uint64_t *word_around(char *bytes) { return reinterpret_cast<uint64_t *>(uintptr_t(bytes) & ~uintptr_t(7)); }
unsigned shift_in_word(char *bytes) { return uintptr_t(bytes) % 8 * 8; }
uint64_t low_bytes(size_t len) { return ~uint64_t(0) >> (64 - 8 * len); }
uint64_t blend(uint64_t old, uint64_t value, uint64_t bytes) { return (old & ~bytes) | (value & bytes); }

// Stores the bytes in pieces that are as wide as can be, since a scalar store must not tear.
template <class Piece> void store_pieces(char *to, uint64_t value, uint64_t bytes) {
    if (Piece(bytes) == Piece(~0ull))
        return __atomic_store_n(reinterpret_cast<Piece *>(to), Piece(value), __ATOMIC_RELAXED);
    if constexpr (sizeof(Piece) > 1) {
        using Half = std::conditional_t<sizeof(Piece) == 8, uint32_t,
                                        std::conditional_t<sizeof(Piece) == 4, uint16_t, uint8_t>>;
        store_pieces<Half>(to, value, bytes);
        store_pieces<Half>(to + sizeof(Half), value >> 8 * sizeof(Half), bytes >> 8 * sizeof(Half));
    }
}

}  // namespace

Cache::Cache(unsigned index_bits, Cache *outer, Random &random)
    : words(1u << index_bits), index_shift(64 - index_bits), salt((random.next() | 1) * golden_ratio), outer(outer),
      random(random) {}

Cache::Word *Cache::find(uint64_t *address) {
    Word &word = place_of(address);
    return word.address == address ? &word : nullptr;
}

// Each rival for a place has the same chance to keep it. A long message thus leaves a fair sample of its words, and
// reading it again does not push them all out before their turn.
Cache::Word *Cache::admit(uint64_t *address) {
    Word &word = place_of(address);
    if (word.address == address) return &word;
    if (word.address && !random.one_in(++word.rivals + 1)) return nullptr;
    write_back(word);
    word.value = read_outside(address);
    word.address = address;
    may_hold_words = true;
    return &word;
}

uint64_t Cache::read_outside(uint64_t *address) {
    return outer ? outer->read(address) : __atomic_load_n(address, __ATOMIC_RELAXED);
}

void Cache::write_outside(uint64_t *address, uint64_t value, uint64_t bytes) {
    if (outer) outer->write(address, value, bytes);
    else store_pieces<uint64_t>(reinterpret_cast<char *>(address), value, bytes);
}

uint64_t Cache::read(uint64_t *address) {
    Word *word = admit(address);
    return word ? word->value : read_outside(address);
}

void Cache::write(uint64_t *address, uint64_t value, uint64_t bytes) {
    Word *word = admit(address);
    if (!word) return write_outside(address, value, bytes);
    word->value = blend(word->value, value, bytes);
    word->dirty |= bytes;
    may_be_dirty = true;
}

void Cache::write_back(Word &word) {
    if (word.dirty) write_outside(word.address, word.value, word.dirty);
    word.dirty = 0;
}

void Cache::write_through(uint64_t *address) {
    if (Word *word = find(address)) write_back(*word);
    if (outer) outer->write_through(address);
}

void Cache::read_through(uint64_t *address) {
    if (outer) outer->read_through(address);
    if (Word *word = find(address)) word->value = blend(read_outside(address), word->value, word->dirty);
}

void Cache::write_back() {
    if (!may_be_dirty) return;
    for (Word &word : words) write_back(word);
    may_be_dirty = false;
}

void Cache::refresh() {
    if (!may_hold_words) return;
    for (Word &word : words) {
        word.rivals = 0;
        if (!word.address) continue;
        const Word *known = nullptr;
        for (Cache *level = outer; level && !known; level = level->outer) known = level->find(word.address);
        // Only the GPU's cache may look at memory unasked, since only it knows that the memory is still there.
        if (known) word.value = blend(known->value, word.value, word.dirty);
        else if (!outer || word.dirty) word.value = blend(read_outside(word.address), word.value, word.dirty);
        else word.address = nullptr;
    }
}

void Cache::drop_clean_words() {
    if (!may_hold_words) return;
    for (Word &word : words)
        if (!word.dirty) word = {};
    may_hold_words = may_be_dirty;
}

void GpuCache::start_kernel(const std::vector<char> &parameters) {
    acquire();
    for (size_t offset = 0; offset + 8 <= parameters.size(); offset += 8) {
        uint64_t value;
        memcpy(&value, &parameters[offset], 8);
        prefetch(value);
    }
}

void GpuCache::prefetch(uint64_t address) {
    if (!Reach::is_on_a_device(address)) return;
    const char *why_not;
    Span span = reach.find(address, why_not);
    for (unsigned i = 0; i < prefetched_words && span.holds(address + 8 * i, 1); i++)
        words.prefetch(word_around(span.bytes + (address + 8 * i - span.begin)));
}

void GpuCache::publish() {
    words.write_back();
    std::atomic_thread_fence(std::memory_order_seq_cst);
}

void GpuCache::acquire() {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    auto frozen = Reach::freeze();
    if (reach.is_stale()) words.drop_clean_words();
    words.refresh();
}

bool GpuCache::is_due_to_drain() {
    const Clock::time_point now = Clock::now();
    if (now < next_drain) return false;
    next_drain = now + milliseconds(20 + random.below(60));
    return true;
}

void BlockCaches::start(unsigned thread_count) {
    while (threads.size() > thread_count) threads.pop_back();
    while (threads.size() < thread_count) threads.emplace_back(3, &block, random);
    forget();
    gpu.words.for_each_address([&](uint64_t *address) { block.prefetch(address); });
    may_stall = true;
    stalled_until.reset();
}

uint64_t BlockCaches::load(unsigned thread, char *bytes, size_t len, bool is_strong) {
    Cache &cache = threads[thread];
    if (is_strong && random.one_in(2)) {
        cache.write_through(word_around(bytes));
        cache.read_through(word_around(bytes));
    }
    uint64_t value = cache.read(word_around(bytes)) >> shift_in_word(bytes) & low_bytes(len);
    if (len == 8) gpu.prefetch(value);
    return value;
}

void BlockCaches::store(unsigned thread, char *bytes, size_t len, uint64_t value, bool is_strong) {
    Cache &cache = threads[thread];
    cache.write(word_around(bytes), value << shift_in_word(bytes), low_bytes(len) << shift_in_word(bytes));
    if (is_strong ? perhaps_stall() : random.one_in(16)) cache.write_through(word_around(bytes));
    else if (is_strong) awaited.emplace_back(thread, word_around(bytes));
}

void BlockCaches::before_atomic(unsigned thread, char *bytes) { threads[thread].write_through(word_around(bytes)); }

void BlockCaches::after_atomic(unsigned thread, char *bytes) {
    threads[thread].read_through(word_around(bytes));
    perhaps_stall();
}

void BlockCaches::release(unsigned warp, Lanes lanes, Scope scope) {
    for_each_lane(lanes, [&](unsigned lane) { threads[warp * warp_size + lane].write_back(); });
    if (scope == Scope::cta) return;
    block.write_back();
    if (scope == Scope::sys) gpu.publish();
    may_stall = true;
}

void BlockCaches::acquire(unsigned warp, Lanes lanes, Scope scope) {
    if (scope == Scope::sys) gpu.acquire();
    if (scope != Scope::cta) block.refresh();
    for_each_lane(lanes, [&](unsigned lane) { threads[warp * warp_size + lane].refresh(); });
}

void BlockCaches::drain_some() {
    std::erase_if(awaited, [&](const auto &store) {
        if (!random.one_in(2)) return false;
        threads[store.first].write_through(store.second);
        return true;
    });
}

void BlockCaches::drain() {
    for (auto [thread, address] : awaited) threads[thread].write_through(address);
    awaited.clear();
    for (Cache &cache : threads) cache.write_back();
    block.write_back();
}

void BlockCaches::forget() {
    for (Cache &cache : threads) cache.drop_clean_words();
    block.drop_clean_words();
}

// The next release, or the end of the kernel, would hide the overtaking before another process got a core.
bool BlockCaches::perhaps_stall() {
    if (!may_stall || !random.one_in(3)) return false;
    may_stall = false;
    stalled_until = Clock::now() + microseconds(64 << random.below(6));
    return true;
}

bool BlockCaches::is_stalled() {
    if (stalled_until && Clock::now() >= *stalled_until) stalled_until.reset();
    return stalled_until.has_value();
}

}  // namespace ptx
