// Weak memory, as three levels of write-back caches that nothing keeps coherent: each thread's, each block's and the
// GPU's. Behind them is the real memory, which other GPUs, the CPU and NICs see.
//
// A release writes back the caches inside its scope, and an acquire brings them up to date. Both take along whatever
// else is in those caches, which gives cumulativity. A cached byte is never older than the one in a cache further in,
// unless that has been written, which gives coherence.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "program.h"
#include "reach.h"

namespace ptx {

constexpr uint64_t golden_ratio = 0x9E3779B97F4A7C15;

// SplitMix64.
class Random {
public:
    explicit Random(uint64_t seed) : state(seed) {}

    uint32_t next() {
        uint64_t mixed = state += golden_ratio;
        mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
        return uint32_t((mixed ^ mixed >> 27) * 0x94D049BB133111EB >> 32);
    }
    unsigned below(unsigned bound) { return unsigned(uint64_t(next()) * bound >> 32); }
    bool one_in(unsigned chances) { return below(chances) == 0; }

private:
    uint64_t state;
};

// Holds aligned words of 8 bytes. A set of bytes is a mask with all their bits.
class Cache {
public:
    // With no `outer`, memory comes next.
    Cache(unsigned index_bits, Cache *outer, Random &random);

    uint64_t read(uint64_t *address);
    void write(uint64_t *address, uint64_t value, uint64_t bytes);
    // Takes a word in before anything asks for it.
    void prefetch(uint64_t *address) { read(address); }
    // Writes one word back through every level.
    void write_through(uint64_t *address);
    // Brings one word up to date at every level.
    void read_through(uint64_t *address);

    void write_back();
    // Brings the bytes that were not written here up to date, from the next level out. Dropping them would be as
    // correct, but then the first load after an acquire could never be stale.
    void refresh();
    void drop_clean_words();
    template <class Body> void for_each_address(Body body) const {
        for (const Word &word : words)
            if (word.address) body(word.address);
    }

private:
    struct Word {
        uint64_t *address = nullptr;
        uint64_t value = 0, dirty = 0;
        // How many other words have wanted its place since the last refresh.
        unsigned rivals = 0;
    };

    Word &place_of(uint64_t *address) { return words[uint64_t(address) * salt >> index_shift]; }
    Word *find(uint64_t *address);
    Word *admit(uint64_t *address);
    void write_back(Word &word);
    void write_outside(uint64_t *address, uint64_t value, uint64_t bytes);
    uint64_t read_outside(uint64_t *address);

    std::vector<Word> words;
    unsigned index_shift;
    uint64_t salt;
    Cache *outer;
    Random &random;
    bool may_be_dirty = false, may_hold_words = false;
};

using Clock = std::chrono::steady_clock;

class GpuCache {
public:
    GpuCache(Reach &reach, uint64_t seed) : random(seed), words(10, nullptr, random), reach(reach) {}

    void start_kernel(const std::vector<char> &parameters);
    // Fetches the first words at `address`, if that is memory: a kernel that holds a pointer may soon follow it.
    void prefetch(uint64_t address);
    void publish();
    void acquire();
    void forget() { words.drop_clean_words(); }
    // True now and then. All caches are to be written back then, so that every store shows in the end.
    bool is_due_to_drain();
    template <class T> void shuffle(std::vector<T> &items) {
        for (unsigned left = unsigned(items.size()); left > 1; left--)
            std::swap(items[left - 1], items[random.below(left)]);
    }

    Random random;
    Cache words;

private:
    Reach &reach;
    Clock::time_point next_drain{};
};

// The caches of a block and of its threads.
class BlockCaches {
public:
    explicit BlockCaches(GpuCache &gpu) : random(gpu.random), gpu(gpu), block(8, &gpu.words, random) {}

    void start(unsigned thread_count);

    // `bytes` are aligned to `len`, which is at most 8. A strong access is one that is not weak.
    uint64_t load(unsigned thread, char *bytes, size_t len, bool is_strong);
    void store(unsigned thread, char *bytes, size_t len, uint64_t value, bool is_strong);
    // An atomic acts on the real memory, between these two.
    void before_atomic(unsigned thread, char *bytes);
    void after_atomic(unsigned thread, char *bytes);
    void release(unsigned warp, Lanes lanes, Scope scope);
    void acquire(unsigned warp, Lanes lanes, Scope scope);

    // Lets some of the strong stores land.
    void drain_some();
    void drain();
    void forget();
    // Whether the block stands still, to let others see that a strong write has overtaken earlier ones.
    bool is_stalled();

    Random &random;

private:
    bool perhaps_stall();

    GpuCache &gpu;
    Cache block;
    std::vector<Cache> threads;
    // Strong stores that may not have landed, by thread. Someone may be polling for them.
    std::vector<std::pair<unsigned, uint64_t *>> awaited;
    bool may_stall = true;
    std::optional<Clock::time_point> stalled_until;
};

}  // namespace ptx
