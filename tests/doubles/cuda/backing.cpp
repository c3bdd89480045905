#include "backing.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "driver.h"

namespace {

constexpr char prefix[] = "simulated-gpu:";

// The middle of a huge allocation stays sparse, so that it costs no memory until it is used.
constexpr size_t garbage_at_each_end = 16 << 20;

std::string file_name(BackingName name) {
    return prefix + std::to_string(name.driver_id) + ":" + std::to_string(name.serial) + ":";
}

std::string fd_path(const std::string &process, int fd) {
    return "/proc/" + process + "/fd/" + std::to_string(fd);
}

bool is_memfd_named(const std::string &path, const std::string &start) {
    char target[128] = {};
    if (readlink(path.c_str(), target, sizeof target - 1) < 0) return false;
    return std::string(target).rfind("/memfd:" + start, 0) == 0;
}

bool lock_file(int fd, short type) {
    struct flock whole = {};
    whole.l_type = type;
    return fcntl(fd, F_SETLK, &whole) == 0;
}

}  // namespace

std::shared_ptr<Backing> Backing::create(size_t len) {
    auto backing = create_empty(len);
    backing->fill_with_garbage(0, len);
    return backing;
}

std::shared_ptr<Backing> Backing::create_empty(size_t len) {
    static uint64_t serial = 0;
    BackingName name{driver_id, ++serial};
    int fd = memfd_create(file_name(name).c_str(), MFD_CLOEXEC);
    require(fd >= 0, CUDA_ERROR_OUT_OF_MEMORY);
    auto backing = std::make_shared<Backing>(fd, name, len);
    require(ftruncate(fd, off_t(len)) == 0, CUDA_ERROR_OUT_OF_MEMORY);
    backing->map();
    return backing;
}

std::shared_ptr<Backing> Backing::import(pid_t owner, int fd, BackingName name, size_t len) {
    std::string path = fd_path(std::to_string(owner), fd);
    require(is_memfd_named(path, file_name(name)), CUDA_ERROR_INVALID_HANDLE);
    int opened = open(path.c_str(), O_RDWR | O_CLOEXEC);
    require(opened >= 0, CUDA_ERROR_MAP_FAILED);
    auto backing = std::make_shared<Backing>(opened, name, len);
    // The owner may have freed it just before the lock was taken.
    require(lock_file(opened, F_RDLCK) && is_memfd_named(path, file_name(name)), CUDA_ERROR_INVALID_HANDLE);
    backing->map();
    return backing;
}

bool Backing::is_one(int fd) { return is_memfd_named(fd_path("self", fd), prefix); }

Backing::~Backing() {
    if (bytes) munmap(bytes, len);
    close(fd);
}

void Backing::fill_with_garbage(size_t offset, size_t size) const {
    static unsigned fills = 0;
    const std::string garbage(64 << 10, char(0x81 + ++fills % 0x7E));
    // Through the file, since a reservation's mapping shows whichever chunks are in it.
    auto fill = [&](size_t from, size_t to) {
        for (; from < to; from += garbage.size()) {
            size_t step = std::min(garbage.size(), to - from);
            require(pwrite(fd, garbage.data(), step, off_t(from)) == ssize_t(step), CUDA_ERROR_OUT_OF_MEMORY);
        }
    };
    size_t head = std::min(size, garbage_at_each_end), tail = std::min(size - head, garbage_at_each_end);
    fill(offset, offset + head);
    fill(offset + size - tail, offset + size);
}

int Backing::reopen(int fd) {
    int opened = open(fd_path("self", fd).c_str(), O_RDWR | O_CLOEXEC);
    require(opened >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    return opened;
}

bool Backing::exclude_importers() const { return lock_file(fd, F_WRLCK); }

void Backing::map() {
    void *mapping = mmap(nullptr, len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(mapping != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    bytes = static_cast<char *>(mapping);
}
