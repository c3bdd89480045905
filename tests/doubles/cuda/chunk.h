// What cuMemCreate makes: memory with no address, which lives while any process maps it or holds it.
//
// A chunk is a range of some memfd, held through an open file description of its own. The description's
// position says what the chunk is, and its lock says that the range is taken. An exported descriptor shares
// the description, so the kernel does the counting across processes.
//
// A NIC needs a range of addresses as one piece of one memfd. So a chunk gets its bytes only when it is first
// mapped, and then takes those of its place in the reservation's memfd, if they are free.
#pragma once

#include <memory>

#include "backing.h"
#include "topology.h"

constexpr size_t granularity = 2 << 20;

class Chunk {
public:
    // Refuses a descriptor that `exported` did not make.
    static std::shared_ptr<Chunk> import(int fd);
    static bool is_one(int fd);
    // What the live chunks that this process has created take of a GPU's memory.
    static size_t bytes_created_on(Gpu gpu);

    Chunk(Gpu gpu, size_t size, bool rdma_capable, int handle_types, bool imported = false);
    Chunk(const Chunk &) = delete;
    ~Chunk();

    // A new descriptor.
    int exported();
    // Puts the bytes at `place` in the reservation's own mapping.
    void map_into(const Backing &reservation, size_t place);
    // Whether `next` carries on in the same memfd where this one ends.
    bool is_followed_by(const Chunk &next) const;

    const Gpu gpu;
    const size_t size;
    const bool rdma_capable;
    const int handle_types;
    const bool imported;
    const unsigned long long handle = uintptr_t(new_handle<Chunk *>());
    // Where the bytes are, once there are any.
    int fd = -1;
    size_t offset = 0;

private:
    bool take(const Backing &file, size_t place);
    void take_a_file_of_its_own();
};
