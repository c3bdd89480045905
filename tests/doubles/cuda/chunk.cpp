#include "chunk.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "context.h"

namespace {

size_t created[max_devices];

// A description's position. The offset and the size count granules.
struct Position {
    uint64_t offset : 24, size : 24, gpu : 8, rdma_capable : 1, unused : 5, is_chunk : 1, negative : 1;
};
static_assert(sizeof(Position) == sizeof(off_t));

Position position_of(int fd) {
    off_t value = Backing::is_one(fd) ? lseek(fd, 0, SEEK_CUR) : 0;
    Position position;
    memcpy(&position, &value, sizeof position);
    return position;
}

int duplicate(int fd) {
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    require(copy >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    return copy;
}

}  // namespace

std::shared_ptr<Chunk> Chunk::import(int fd) {
    require(is_one(fd));
    Position position = position_of(fd);
    auto chunk = std::make_shared<Chunk>(Gpu(position.gpu), position.size * granularity,
                                         bool(position.rdma_capable), CU_MEM_HANDLE_TYPE_NONE, true);
    chunk->fd = duplicate(fd);
    chunk->offset = position.offset * granularity;
    return chunk;
}

bool Chunk::is_one(int fd) { return position_of(fd).is_chunk; }

size_t Chunk::bytes_created_on(Gpu gpu) { return created[size_t(gpu)]; }

Chunk::Chunk(Gpu gpu, size_t size, bool rdma_capable, int handle_types, bool imported)
    : gpu(gpu), size(size), rdma_capable(rdma_capable), handle_types(handle_types), imported(imported) {
    if (!imported) created[size_t(gpu)] += size;
    counters.live_chunks++;
}

Chunk::~Chunk() {
    if (fd >= 0) close(fd);
    if (!imported) created[size_t(gpu)] -= size;
    counters.live_chunks--;
}

int Chunk::exported() {
    if (fd < 0) take_a_file_of_its_own();
    return duplicate(fd);
}

void Chunk::map_into(const Backing &reservation, size_t place) {
    if (fd < 0 && !take(reservation, place)) take_a_file_of_its_own();
    void *mapping = mmap(reservation.bytes + place, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
                         off_t(offset));
    require(mapping != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
}

bool Chunk::is_followed_by(const Chunk &next) const {
    struct stat own, other;
    if (fstat(fd, &own) != 0 || fstat(next.fd, &other) != 0) die("the descriptor of a chunk was closed");
    return own.st_ino == other.st_ino && offset + size == next.offset;
}

bool Chunk::take(const Backing &file, size_t place) {
    int opened = Backing::reopen(file.fd);
    struct flock range = {};
    range.l_type = F_WRLCK;
    range.l_start = off_t(place);
    range.l_len = off_t(size);
    if (fcntl(opened, F_OFD_SETLK, &range) != 0) {
        close(opened);
        return false;
    }
    fd = opened;
    offset = place;

    Position position{place / granularity, size / granularity, unsigned(gpu), rdma_capable, 0, true, false};
    off_t value;
    memcpy(&value, &position, sizeof value);
    if (lseek(fd, value, SEEK_SET) < 0) die("cannot set the position of a memfd");
    file.fill_with_garbage(place, size);
    return true;
}

void Chunk::take_a_file_of_its_own() {
    if (!take(*Backing::create_empty(size), 0)) die("cannot lock a new memfd");
}
