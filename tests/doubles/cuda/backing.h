// The memfd that holds an allocation's bytes, and the driver's own mapping of it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>

// Names a memfd among all processes. It is also the file's name, so /proc shows what an fd holds.
struct BackingName {
    uint64_t driver_id, serial;

    bool operator==(const BackingName &other) const {
        return driver_id == other.driver_id && serial == other.serial;
    }
};

// An importer holds a POSIX read lock on the file. The kernel drops it when that process dies, before
// any peer can see its sockets close, and a child does not inherit it. But so does closing any fd of
// the file, so a process opens each one once.
class Backing {
public:
    // New memory, full of garbage.
    static std::shared_ptr<Backing> create(size_t len);
    // New memory, which costs nothing until it is used.
    static std::shared_ptr<Backing> create_empty(size_t len);
    // Another process's memory, which it holds as `fd`.
    static std::shared_ptr<Backing> import(pid_t owner, int fd, BackingName name, size_t len);
    // Whether `fd` is open on any backing.
    static bool is_one(int fd);
    // A new fd for the same file, with a position of its own.
    static int reopen(int fd);

    Backing(int fd, BackingName name, size_t len) : fd(fd), name(name), len(len) {}
    Backing(const Backing &) = delete;
    ~Backing();

    void fill_with_garbage(size_t offset, size_t size) const;
    // Keeps new importers out until the file is closed. Fails if there is one already.
    bool exclude_importers() const;

    const int fd;
    const BackingName name;
    const size_t len;
    char *bytes = nullptr;

private:
    void map();
};
